"""What a command sees at the clone's path, and what it leaves behind."""

import shutil
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from support import Repo, need, wait_for
from support.work_trees import FROM_FILES, observe, snapshot, write

from mgx_bisect.bisect.observations import Stage
from mgx_bisect.builders import shell
from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.git import Patch
from mgx_bisect.home import Home
from mgx_bisect.sandbox import mounts
from mgx_bisect.sandbox.commands import Command, Context, run
from mgx_bisect.sandbox.container import Engine
from mgx_bisect.sandbox.host import Host
from mgx_bisect.toolchains.toolchain import SandboxKind, Toolchain

MANY = {f"data/{n}": f"{n}\n" for n in range(300)}


@pytest.mark.parametrize("builder", ["local", "docker"])
def test_the_commit_is_at_the_clones_path(request, monkeypatch, repo, builder):
    toolchain = Toolchain(builder=SandboxKind(builder))
    if builder == "docker":  # the base image serves, since nothing is compiled
        name = request.getfixturevalue("base_image")
        monkeypatch.setattr(Toolchain, "open", lambda _, home, c: Engine(home).image(name, c))
    old = repo.commit({"state": "old\n", "both/a": "tracked\n"})
    repo.commit({"state": "new\n", "both/a": None})
    write(repo.path, {"both/a": "mine\n", "both/b": "b\n", "notes": "notes\n", **MANY})
    write(repo.path, {"both/large": "x" * 17_000_000})
    home = Home.at(repo.path / "data/home")
    before = snapshot(repo.path, but=home.data)
    build = f"cp {repo}/state built; echo more >> both/b"
    command = "pwd; cat built both/a both/b notes data/7; echo x > notes; echo > $MGX_RESULT"
    command += "; wc -c < both/large; (echo >> both/large) 2>/dev/null"
    seen = observe(home, repo.path / "both", old, command, build, toolchain=toolchain)
    assert seen.output == f"{repo}\nold\ntracked\nb\nmore\nnotes\n7\n17000000\n"
    assert (next(home.cache.glob("slots/*")) / "source/both/large").is_symlink()
    assert seen.attachment
    assert snapshot(repo.path, but=home.data) == before


def test_a_large_folder_is_not_copied_and_takes_the_builds_changes(home, repo):
    commits = repo.states(["a", "b"])
    write(repo.path, MANY)
    before = snapshot(repo.path)
    build = "rm data/1; cp state data/2"
    for commit, state in zip([*commits, commits[0]], "aba", strict=True):
        seen = observe(home, repo, commit, "test ! -e data/1 && cat data/2 && rm data/3", build)
        assert (seen.exit_code, seen.output.strip()) == (0, state)
    assert not list(home.cache.glob("*/*/source/data/7"))
    assert snapshot(repo.path) == before


def test_git_works_in_a_linked_worktree_and_in_the_clone(home, repo, tmp_path):
    old, _ = repo.states(["old", "new"])
    repo.git("tag", "v1", old)
    repo.git("worktree", "add", "-q", "--detach", tmp_path / "linked")
    command = "pwd; git describe --tags; git show develop:state; git status -s; git branch mine"
    for place in (repo.path, repo.path, tmp_path / "linked"):
        assert observe(home, place, old, command).output.split() == [str(place), "v1", "new"]


def test_the_users_outputs_are_hidden_and_their_settings_are_not(home, repo):
    old = repo.commit({"state": "old\n", ".gitignore": "out\nsettings\n"})
    write(repo.path, {"out/built": "stale\n", "settings": "set\n", "archive": "stale\n"})
    build = "mkdir -p out; test -e out/built || cat state settings > out/built; cat state >>archive"
    seen = observe(home, repo, old, "cat out/built archive", build)
    assert (seen.output.split(), seen.exact) == (["old", "set", "old"], True)


def test_only_a_build_from_nothing_by_this_process_is_exact(home, repo, tmp_path, monkeypatch):
    a, b = repo.states(["a", "b"])
    build = f"cat state >> archive; echo >> {tmp_path}/builds"

    def probe(commit, exact):
        seen = observe(home, repo, commit, "cat archive", build, exact)
        return seen.output.split(), seen.exact, len((tmp_path / "builds").read_text())

    assert probe(a, False) == (["a"], True, 1)
    assert probe(b, False) == (["a", "b"], False, 2)
    assert probe(b, True) == (["b"], True, 3)
    assert probe(a, True) == (["a"], True, 3)
    monkeypatch.setattr(shell, "_THIS_PROCESS", "another")
    assert probe(a, False) == (["a"], False, 3)
    assert probe(a, True) == (["a"], True, 4)


def test_a_kept_tree_does_not_pass_on_what_another_commit_installed(home, repo, tmp_path):
    bad, good = repo.states(["bad", "good"])
    build = f"cp state {tmp_path}/installed"
    for command in (f"grep good {tmp_path}/installed", f"grep -q good {tmp_path}/installed"):
        codes = [observe(home, repo, c, command, build).exit_code for c in (bad, good, bad)]
        assert codes == [1, 0, 1]


def test_nested_submodules_come_from_the_clone(home, repo, tmp_path):
    inner, outer = Repo(tmp_path / "inner"), Repo(tmp_path / "outer")
    versions = inner.states(["one", "two"])
    outer.commit()
    outer.git(*FROM_FILES, "submodule", "add", "-q", "../inner", "inner")
    outer.git("-C", "inner", "checkout", "-q", versions[0])
    first = outer.commit()
    outer.git("-C", "inner", "checkout", "-q", versions[1])
    outer.commit()
    without = repo.commit()
    repo.git(*FROM_FILES, "submodule", "add", "-q", "../outer", "lib")
    repo.git(*FROM_FILES, "submodule", "update", "-q", "--init", "--recursive")
    commits = [repo.commit()]
    for pinned in (first, "1" * 40):
        repo.git("update-index", "--cacheinfo", f"160000,{pinned},lib")
        repo.git("commit", "-qm", "Move the submodule")
        commits.append(repo.git("rev-parse", "HEAD"))
    shutil.rmtree(inner.path)
    command = "git submodule -q update --init --recursive 2>/dev/null && cat lib/inner/state"
    two, one, missing = (observe(home, repo, commit, command) for commit in commits)
    assert (two.output, one.output) == ("two\n", "one\n")
    assert missing.stage is Stage.BUILD and "of the submodule lib" in missing.output
    assert observe(home, repo, without, "test ! -e lib").exit_code == 0


def test_lfs_files_come_from_the_clone(home, repo):
    need(shutil.which("git-lfs"), "needs git-lfs")
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "state")
    lost, kept = repo.states(["lost", "kept"])
    next(p for p, text in snapshot(repo.path / ".git/lfs").items() if text == b"lost\n").unlink()
    before = snapshot(repo.path)
    missing = observe(home, repo, lost, "cat state")
    assert missing.stage is Stage.BUILD and "git lfs fetch" in missing.output
    assert observe(home, repo, kept, "cat state; git status -s").output == "kept\n"
    assert snapshot(repo.path) == before


def test_without_a_namespace_it_refuses_with_the_cause(home, repo, tmp_path, monkeypatch):
    commit = repo.commit()
    write(tmp_path, {"unshare": "#!/bin/sh\necho 'Operation not permitted' >&2; exit 1"})
    (tmp_path / "unshare").chmod(0o755)
    monkeypatch.setattr(mounts, "_tool", lambda name: str(tmp_path / name))
    mounts._namespace.cache_clear()
    with pytest.raises(BrokenEnvironmentError, match="gives none: Operation not permitted"):
        observe(home, repo, commit, "true")
    assert observe(home, f"file://{repo}", commit, "true").exit_code == 0


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_daemon_that_sets_its_title_is_ended(tmp_path):
    daemon = """setsid perl -e '$0 = "x" x 99999; print "$$\\n"; close STDOUT; sleep 60'"""
    left = run(Host(), Command(["sh", "-c", f"echo $({daemon} &)"], tmp_path), Context())
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(left.output))
        wait_for(lambda: has_ended(process), 10)


def test_a_fetch_does_not_outlive_a_kill(home):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(120)
        url = f"git://127.0.0.1:{silent.getsockname()[1]}/repo"
        command = [sys.executable, "-m", "mgx_bisect", "run", "--repo", url, "--", "true"]
        with subprocess.Popen(command) as tool, silent.accept()[0]:
            children = psutil.Process(tool.pid).children(recursive=True)
            assert "git" in [child.name() for child in children]
            tool.kill()
            wait_for(lambda: all(map(has_ended, children)), 10)


def test_a_patch_saved_with_colours_is_read_as_a_clean_one(repo, tmp_path):
    repo.commit({"a": "one\r\n", "b": "one\n"})
    repo.commit({"a": "two \r\n", "b": "two\n"})
    repo.commit({"b": "\x1b[31mred\n"})

    def read(*options):
        repo.git("show", f"--output={tmp_path}/fix.diff", *options)
        return Patch.read(tmp_path / "fix.diff").diff

    assert read("--color=always", "HEAD^") == read("HEAD^")
    assert b"+\x1b[31mred" in read("HEAD")
