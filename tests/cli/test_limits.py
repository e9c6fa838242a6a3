"""Input that is too large, or that only looks like a fault."""

import os

import pytest

from mgx_bisect.builders.build import BuildError
from mgx_bisect.builders.steps import check
from mgx_bisect.cases.case import read_toml
from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.forms import pasted
from mgx_bisect.forms.execution import require_space
from mgx_bisect.git import repository
from mgx_bisect.intake import drafting
from mgx_bisect.intake.bug_reports import ends
from mgx_bisect.intake.draft import Report
from mgx_bisect.intake.inputs import diffs
from mgx_bisect.sandbox.commands import Command, Execution
from mgx_bisect.text import first_error

FULL = "No space left on device"
COSTLY = {
    "dotted key": ("a." * 20_000 + "a = 1", "16 parts"),
    "quoted parts": ("\"a\" . 'b' ." * 4_000 + "a = 1", "16 parts"),
    "header": ("[" + "a." * 20_000 + "a]", "16 parts"),
    "after strings": ("a = '''x''''\nb = \"\\\\\" # '''\n" + "c." * 99 + "c = 1", "16 parts"),
    "lists": ("a = " + "[" * 20_000, "16 deep"),
    "tables": ("a = " + "{a = " * 8_000, "16 deep"),
    "integer": ("a = " + "9_9" * 20_000, "255 characters"),
    "keys": ("".join(f"k{i}.a.a.a = 1\n" for i in range(20_000)), "50,000 keys"),
}


@pytest.mark.parametrize("name", COSTLY)
def test_costly_toml_is_refused_before_it_is_parsed(tmp_path, name):
    text, limit = COSTLY[name]
    (tmp_path / "case.toml").write_text(text)
    with pytest.raises(BadInputError, match=limit):
        read_toml(tmp_path / "case.toml")


def test_strings_and_comments_may_hold_anything(tmp_path):
    text = "a." * 99 + "[" * 99 + "9" * 999
    (tmp_path / "case.toml").write_text(f'# {text}\na = \'{text}\'\nb = """\n"{text}"""')
    assert read_toml(tmp_path / "case.toml") == {"a": text, "b": f'"{text}'}


@pytest.fixture
def disks(monkeypatch):
    """Every disk has room, but for those given here as free blocks of 4 KB and free inodes."""
    short = {}

    def statvfs(path):
        blocks, files = short.get(path, (2**30, 2**20))
        return os.statvfs_result((4096, 4096, 2**30, blocks, blocks, 2**20, files, files, 0, 255))

    monkeypatch.setattr(os, "statvfs", statvfs)
    return short


@pytest.mark.parametrize("free", [(10, 2**20), (2**30, 0)])
def test_the_disks_decide_whether_space_ran_out(home, tmp_path, disks, free):
    (tmp_path / "other").mkdir()
    command = Command(["test"], tmp_path)
    failed = Execution(1, f"cannot write '{tmp_path}/other/new/file': {FULL}\n", 1.0)
    require_space(home, command, failed)
    disks[tmp_path / "other"] = free
    for decide in (require_space, check):
        with pytest.raises(BrokenEnvironmentError, match="other has"):
            decide(home, command, failed)


@pytest.mark.parametrize(
    "output",
    [
        f"error: {FULL}",
        f"a.cpp:3:1: fatal error: {FULL}",
        "a.cpp:3: error: #error Cannot allocate memory",
        "\x1b[1ma.cpp:3:1: \x1b[35mwarning: \x1b[0mDownload failed",
        'a.cpp:3:1: error: no f\n  f("Could not resolve host");\n  ^~',
        "AssertionError: 'Connection timed out' != 'ok'",
    ],
)
def test_a_build_that_quotes_a_fault_of_the_machine_is_just_broken(home, tmp_path, disks, output):
    with pytest.raises(BuildError):
        check(home, Command(["make"], tmp_path), Execution(1, output, 1.0))


@pytest.mark.parametrize("before", ["", "CMake Error at a.txt:\n"])
def test_a_huge_error_line_keeps_its_ends(before):
    line = first_error(f"{before}error: {'x' * 3_000_000} the cause")
    assert len(line) <= 500
    assert "error: x" in line
    assert line.endswith("x the cause")


def test_a_diff_reads_the_same_in_colour(repo):
    repo.commit({"test/a.cpp": "int a;\nint b;\n"})
    repo.commit({"test/a.cpp": "int a;\nint c; \n"})
    coloured, bare = (repo.git("show", flag).encode() for flag in ("--color", "--no-color"))
    assert diffs.parse(pasted.decode(coloured, "diff")) == diffs.parse(bare.decode()) != []


def test_a_new_case_has_its_revisions_checked_if_a_repository_is_at_hand(
    repo, home, tmp_path, monkeypatch
):
    def notes(location=None, **values):
        report = Report(str(tmp_path / "repro.py"), repo=location, values=values)
        return " ".join(drafting.draft(report, home).notes)

    (tmp_path / "repro.py").write_text("import migraphx\n")
    repo.commit()
    for module in (ends, repository):
        monkeypatch.setattr(module, "UPSTREAM", f"file://{repo}")
    assert "not checked" in notes(good="nothing")
    assert not (home.cache / "repos").exists()
    with pytest.raises(BadInputError, match="--bad: 'nothing' is not a revision"):
        notes(str(repo), good="develop", bad="nothing")
    repository.Repository.open(None, home)
    with pytest.raises(BadInputError, match="--good: 'nothing' is not a revision"):
        notes(good="nothing")
    repo.path.rename(tmp_path / "gone")
    assert "not checked" not in notes(good="develop")
    assert "not checked" in notes(good="nothing")
