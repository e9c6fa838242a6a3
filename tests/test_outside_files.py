"""What a build leaves outside the clone does not decide another commit's verdict."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from test_work_tree import observe, snapshot, write

from mgx_bisect import find_culprit
from mgx_bisect.builders import outside
from mgx_bisect.sandbox import write_log
from mgx_bisect.sandbox.commands import Command, Context, run
from mgx_bisect.sandbox.host import Host


@pytest.fixture
def out(tmp_path):
    (tmp_path / "machine").mkdir()
    return tmp_path / "machine"


def test_each_way_to_write_is_logged_and_reading_is_not(out, tmp_path):
    write(out, {"old": "", "read": "", "log": "", "replaced": ""})
    (out / "link").symlink_to("old")
    script = (
        "cat read; echo > link; echo >> log; mkdir -p a/b; ln -s read soft; ln read hard; "
        "cd a; echo > '../odd\n\udcff'; mv ../hard ../replaced; yes | head -1; exit 7"
    )
    command = Command(["sh", "-c", script], out, write_log=tmp_path / "writes")
    done = run(Host(), command, Context())
    assert (done.exit_code, done.output) == (7, "y\n")
    entries = os.fsdecode((tmp_path / "writes").read_bytes()).replace(f"{out}/", " ").split("\0")
    new = {f"N {name}" for name in ("a", "a/b", "soft", "hard", "odd\n\udcff")}
    assert set(entries) == new | {"C old", "A log", "C replaced", ""}


def test_without_libseccomp_the_command_runs_as_it_is(tmp_path):
    program = Path(write_log.__file__).read_text().replace("libseccomp.so", "libmissing.so")
    argv = [sys.executable, "-I", "-c", program, tmp_path / "writes", shutil.which("env")]
    assert subprocess.check_output(argv, env={"A": "1"}) == b"A=1\n"
    assert not (tmp_path / "writes").exists()


def plugin_history(repo):
    """The culprit drops a part that the check needs, and only a later commit stops finding it."""
    commits = [repo.commit({"parts/needed": "", "parts/other": "", "where": "a"})]
    commits += [repo.commit({"parts/needed": None} if i == 2 else {}) for i in range(1, 9)]
    return [*commits, repo.commit({"where": "b"}), repo.commit()]


@pytest.mark.parametrize("jobs", [1, 3])
@pytest.mark.parametrize("url", ["", "file://"], ids=["clone", "copy"])
def test_a_file_that_an_older_commit_installed_does_not_hide_the_culprit(
    url, jobs, repo, home, out
):
    commits = plugin_history(repo)
    (out / "prefix").mkdir()
    build = f"mkdir -p {out}/prefix/$(cat where) && cp parts/* {out}/prefix/$(cat where)"
    observe(home, f"{url}{repo}", commits[0], "true", build)
    command = ["sh", "-c", f"test -e {out}/prefix/$(cat where)/needed"]
    result = find_culprit(
        command=command, build=build, repo=f"{url}{repo}", good=commits[0], bad="develop", jobs=jobs
    )
    assert result.culprit == commits[2] and (out / "prefix/a/needed").exists()


@pytest.mark.parametrize("built_before", [False, True])
def test_an_existing_build_folder_is_as_if_no_other_commit_had_used_it(built_before, repo, home):
    old, new = repo.commit({"parts/a": ""}), repo.commit({"parts/b": ""})
    folder = repo.path.parent / "build"
    write(folder, {"settings": "mine\n"} | ({"a": "", "b": ""} if built_before else {}))
    build = "cp parts/* ../build; sed -i s/x/x/ ../build/settings"
    look = "ls ../build; cat ../build/settings"
    assert observe(home, repo, new, look, build).output.split() == ["a", "b", "settings", "mine"]
    before = snapshot(folder)
    for _ in range(2):
        seen = observe(home, repo, old, look, build)
        assert (seen.output.split(), seen.exact) == (["a", "settings", "mine"], True)
    assert snapshot(folder) == before


def test_logs_caches_and_sockets_beside_a_hidden_file_stay_the_real_ones(repo, home, out):
    first, second = repo.states(["first", "second"])
    build = (
        f"cd {out}; test -e made || cat $OLDPWD/state > made; mkdir -p logs .cache/ccache; "
        "echo >> logs/builds; touch .cache/ccache/$MGX_COMMIT"
    )
    connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{out}/s')"
    command = f'cat {out}/made; ls {out}/.cache/ccache | wc -l; {sys.executable} -c "{connect}"'
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(out / "s"))
        server.listen()
        outputs = [observe(home, repo, c, command, build).output for c in (first, second)]
    assert outputs == ["first\n1\n", "second\n2\n"]
    assert (out / "logs/builds").read_text() == "\n\n"


def test_a_new_folder_is_emptied_where_its_parent_can_have_no_overlay(repo, home, out, monkeypatch):
    mount = type("Mount", (), {"mountpoint": str(out / "disk")})
    monkeypatch.setattr(outside.psutil, "disk_partitions", lambda all: [mount])
    build = f"mkdir -p {out}/made; touch {out}/made/$(cat state) {out}/file"
    seen = [observe(home, repo, c, f"ls {out}/made", build) for c in repo.states("ab")]
    assert [each.output for each in seen] == ["a\n", "b\n"]
    assert [each.facts.get("stale files") for each in seen] == [None, str(out / "file")]


def test_a_commit_that_builds_only_with_a_stale_file_is_named(repo, home, out):
    commits = repo.states(["ok", "ok", "bug", "bug"])
    build = f"test $(cat n) = 1 || echo > {out}/header; cat {out}/header"
    result = find_culprit(
        command=["grep", "ok", "state"], build=build, repo=repo.path, good=commits[0]
    )
    assert result.culprit == commits[2]
    [note] = [note for note in result.notes if "built apart" in note]
    assert note.startswith(commits[1][:10]) and str(out / "header") in note
