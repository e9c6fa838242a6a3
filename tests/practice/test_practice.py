"""The practice repository, checked with plain git, CMake and the host's compiler."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from mgx_bisect.practice import Practice, create
from mgx_bisect.practice.edits import Replace
from mgx_bisect.practice.history import OTHER_FAILURE, UNBUILDABLE
from mgx_bisect.practice.routine import COMMON_HEADERS, SLICE

# CMake and Ninja are installed beside this Python, which need not be on PATH.
TOOLS = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def attempt(*command: str | Path) -> subprocess.CompletedProcess[str]:
    env = {**os.environ, "PATH": TOOLS}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def run(*command: str | Path) -> str:
    result = attempt(*command)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def git(practice: Practice, *args: str) -> str:
    return run("git", "--git-dir", practice.repo, *args)


def changed_files(practice: Practice) -> list[set[str]]:
    log = git(
        practice, "log", "--name-only", "--format=tformat:@", f"{practice.commits[0]}..develop"
    )
    return [set(entry.split()) for entry in log.split("@")[1:]]


@pytest.fixture(scope="module")
def practice(tmp_path_factory: pytest.TempPathFactory) -> Practice:
    return create(tmp_path_factory.mktemp("practice"))


def test_commits_are_develop_oldest_first(practice: Practice) -> None:
    assert git(practice, "symbolic-ref", "--short", "HEAD") == "develop"
    assert tuple(git(practice, "rev-list", "--reverse", "develop").split()) == practice.commits
    assert len(practice.commits) >= 160


def test_history_says_that_it_is_generated(practice: Practice) -> None:
    assert "practice repository" in git(practice, "show", "develop:README.md")
    for line in git(practice, "log", "--all", "--format=%an <%ae> %s").splitlines():
        assert re.fullmatch(r"Practice Generator <practice@example\.invalid> .+ \(#\d+\)", line)


def test_shas_do_not_depend_on_the_user(
    practice: Practice, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    config = tmp_path / "gitconfig"
    config.write_text("[user]\nname = Someone\n[core]\nautocrlf = true\n[commit]\ngpgsign = true\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    assert create(tmp_path).commits == practice.commits


@pytest.mark.parametrize("series", ["0.1", "0.2"])
def test_releases_are_annotated_tags_off_develop(practice: Practice, series: str) -> None:
    tag = f"rocm-{series}.0"
    commit = git(practice, "rev-parse", f"{tag}^{{commit}}")
    assert git(practice, "cat-file", "-t", tag) == "tag"
    assert commit == git(practice, "rev-parse", f"release/rocm-rel-{series}")
    assert commit not in practice.commits


def test_a_backport_repeats_its_pull_request_number(practice: Practice) -> None:
    release = git(practice, "log", "--format=%s", "develop..rocm-0.2.0").splitlines()
    develop = git(practice, "log", "--format=%s", "rocm-0.2.0..develop").splitlines()
    assert len(set(release) & set(develop)) == 1


def test_changes_have_migraphx_proportions(practice: Practice) -> None:
    changes = changed_files(practice)
    docs = sum(all(path.endswith(".md") for path in paths) for paths in changes)
    common = sum(not paths.isdisjoint(COMMON_HEADERS) for paths in changes)
    in_slice = sum(not paths.isdisjoint(COMMON_HEADERS + SLICE) for paths in changes)
    assert all(changes)
    assert docs / len(changes) == pytest.approx(1 / 3, abs=0.02)
    assert common / len(changes) == pytest.approx(0.07, abs=0.02)
    assert in_slice / len(changes) == pytest.approx(0.16, abs=0.02)


def test_planted_commits_and_their_neighbours_are_testable(practice: Practice) -> None:
    bugs = {"fusion", "layout", "layout-fix", "number", "rename", "output", "test", "script"}
    bugs |= {"reduce", "kernel", "mlir", "value", "barrier", "bounds"}
    assert practice.planted.keys() == bugs
    for sha in practice.planted.values():
        at = practice.commits.index(sha)
        assert {at - 1, at, at + 1}.isdisjoint({*UNBUILDABLE, *OTHER_FAILURE})


def test_bulk_adds_sources_that_commits_touch(practice: Practice, tmp_path: Path) -> None:
    bulky = create(tmp_path, bulk=9)
    cmake = "develop:src/CMakeLists.txt"
    assert git(bulky, "show", cmake).count("\n") == git(practice, "show", cmake).count("\n") + 9
    assert any("blend" in path for paths in changed_files(bulky) for path in paths)


def test_an_edit_that_misses_is_an_error() -> None:
    with pytest.raises(ValueError, match=r"a\.cpp"):
        Replace("a.cpp", "absent", "new").apply({"a.cpp": "text"})


def build_core(practice: Practice, folder: Path, commit: str) -> subprocess.CompletedProcess[str]:
    source, build = folder / "source", folder / "build"
    source.mkdir(exist_ok=True)
    # A private index and no .git: the sha stays out of version.h, so rebuilds are incremental.
    checkout = ["git", "--git-dir", str(practice.repo), "--work-tree", str(source)]
    run(
        "env", f"GIT_INDEX_FILE={folder / 'index'}", *checkout, "read-tree", "-u", "--reset", commit
    )
    options = ["-DCMAKE_BUILD_TYPE=None", "-DMIGRAPHX_ENABLE_PYTHON=Off", "-DBUILD_TESTING=Off"]
    run("cmake", "-S", source, "-B", build, "-G", "Ninja", *options)
    return attempt("ninja", "-C", build, "migraphx")


def replay(folder: Path, case: Path) -> subprocess.CompletedProcess[str]:
    lib = folder / "build/lib"
    includes = [f"-I{folder / root / 'src/include'}" for root in ("source", "build")]
    flags = ["-std=c++17", "-DMIGRAPHX_HAS_EXECUTORS=0", *includes]
    link = [f"-L{lib}", f"-Wl,-rpath,{lib}", "-lmigraphx"]
    run("c++", *flags, case / "repro.cpp", *link, "-o", folder / "repro")
    return attempt(folder / "repro")


def test_the_fusion_case_breaks_at_its_planted_commit(practice: Practice, tmp_path: Path) -> None:
    case = practice.cases / "practice-fusion"
    expect = tomllib.loads((case / "case.toml").read_text())["host"]["expect"]
    culprit = practice.planted["fusion"]

    assert build_core(practice, tmp_path, f"{culprit}^").returncode == 0
    healthy = replay(tmp_path, case)
    assert (healthy.returncode, healthy.stdout) == (0, "ok\n")

    assert build_core(practice, tmp_path, culprit).returncode == 0
    broken = replay(tmp_path, case)
    assert broken.returncode != 0
    assert re.search(expect, broken.stderr)
