"""A build's outputs stay in its view, and the user's settings, logs and results are real."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import need
from support.work_trees import observe, sh, snapshot, write

from mgx_bisect import find_culprit
from mgx_bisect.sandbox.mounts import Mount, in_namespace

CMAKE = Path(sysconfig.get_path("scripts")) / "cmake"


@pytest.fixture
def out(tmp_path):
    (tmp_path / "machine").mkdir()
    return tmp_path / "machine"


def search(repo, good, command, **options):
    return find_culprit(command=["sh", "-c", command], repo=repo, good=good, **options)


@pytest.mark.parametrize(("url", "jobs"), [("", 1), ("", 3), ("file://", 1)])
def test_a_file_that_an_older_commit_installed_does_not_hide_the_culprit(
    url, jobs, repo, home, out
):
    commits = [repo.commit({"parts/needed": "", "parts/other": "", "where": "a"})]
    commits += [repo.commit({"parts/needed": None} if i == 2 else {}) for i in range(1, 9)]
    commits += [repo.commit({"where": "b"}), repo.commit()]
    build = f"mkdir -p {out}/prefix/$(cat where) && cp parts/* {out}/prefix/$(cat where)"
    command = f"test -e {out}/prefix/$(cat where)/needed"
    result = search(f"{url}{repo}", commits[0], command, build=build, jobs=jobs)
    assert result.culprit == commits[2] and not list(out.iterdir())
    assert f"Not kept: what the build wrote to {out}/prefix." in result.notes


@pytest.mark.parametrize("folder", ["build", "../build", "{}/build"])
@pytest.mark.parametrize("in_command", [False, True])
def test_a_configured_folder_keeps_its_settings_and_stays_valid(
    folder, in_command, repo, home, out
):
    project = (
        'cmake_minimum_required(VERSION 3.20)\nproject(p NONE)\nset(W alpha CACHE STRING "")\n'
    )
    project += (
        'add_custom_target(o ALL COMMAND sh -c "grep -c ${W} ${CMAKE_SOURCE_DIR}/state > n; :"'
    )
    repo.commit({"CMakeLists.txt": f"{project} VERBATIM)\n", ".gitignore": "build\n"})
    commits = repo.states(["ok", "alpha", "alpha", "alpha beta", "alpha beta"])
    folder = folder.format(out)
    build, command = f"{CMAKE} -S . -B {folder} && make -sC {folder}", f"grep 0 {folder}/n"
    sh(f"{CMAKE} -S . -B {folder} -DW=beta; {build}", repo.path)
    before = snapshot(out.parent, but=home.data)
    how = {} if in_command else {"build": build}
    result = search(repo, commits[0], f"{build} >&- && {command}" if in_command else command, **how)
    assert result.culprit == commits[3]
    assert any("on top of your own" in note for note in result.notes)
    assert snapshot(out.parent, but=home.data) == before


def test_settings_that_a_build_would_replace_by_defaults_stay(repo, home):
    old = repo.commit({".gitignore": "b\n"})
    build = "test -e b/guard || { mkdir -p b; touch b/CACHEDIR.TAG; echo default > b/setting; }"
    build += "; echo > b/guard"
    sh(f"{build}; echo mine > b/setting", repo.path)
    for exact in (False, True):
        assert observe(home, repo, old, "cat b/setting", build, exact).output == "mine\n"


@pytest.mark.parametrize("ignored", ["", "lib.a\n", "lib.a\nsettings\n"])
def test_an_output_of_the_users_own_build_does_not_decide(ignored, repo, home):
    commits = [repo.commit({"parts/a": "", ".gitignore": ignored}), repo.commit()]
    commits += [repo.commit({"parts/bug": ""}), repo.commit()]
    build = "ar rcD lib.a settings parts/*"
    sh(f"echo mine > settings; {build}", repo.path)
    if "settings" in ignored:  # nothing builds without it, so only this shows what builds write
        observe(home, repo, commits[1], "true", build, exact=False)
    assert observe(home, repo, commits[0], "ar t lib.a", build).output.split() == ["settings", "a"]
    assert search(repo, commits[0], "! ar t lib.a | grep bug", build=build).culprit == commits[2]


def test_an_output_with_a_missing_dependency_does_not_decide_if_the_command_builds(repo, home):
    repo.commit({"Makefile": "app: Makefile\n\tcp state app\n", ".gitignore": "app\n"})
    commits = repo.states(["ok", "ok", "bug", "bug"])
    sh("make", repo.path)
    assert search(repo, commits[0], "make -s && grep ok app").culprit == commits[2]


def test_the_users_files_keep_the_order_of_their_times(repo, home):
    old = repo.commit({"Makefile": "mine made: default\n\tcp default $@\n", "default": "default\n"})
    repo.commit()
    write(repo.path, {"mine": "mine\n", "made": "stale\n"})
    os.utime(repo.path / "made", (0, 0))
    seen = observe(home, repo, old, "make -s mine made; cat mine made")
    assert seen.output.split() == ["mine", "default"]


@pytest.mark.parametrize("in_command", [False, True])
def test_builds_are_incremental_but_for_the_pair(in_command, repo, home, out):
    rules = (
        f"all: ../b/1.o ../b/2.o\n../b/%.o: %.c\n\tmkdir -p ../b; echo $< >> {out}/n; cp $< $@\n"
    )
    repo.commit({"Makefile": rules, "1.c": "", "2.c": ""})
    commits = repo.states(["ok"] * 11 + ["bug"] * 9)
    how = {} if in_command else {"build": "make"}
    result = search(repo, commits[0], "make -s && grep ok state", **how)
    assert result.culprit == commits[11] and not (out.parent / "b").exists()
    pair = sum(probe.runs for probe in result.probes if probe.commit in commits[10:12])
    assert (out / "n").read_text().split() == ["1.c", "2.c"] * (1 + (pair if in_command else 2))


def test_only_a_view_with_no_other_commits_outputs_is_exact(home, repo, out):
    a, b = repo.states(["a", "b"])
    build = f"cat state >> archive; echo >> {out}/builds"

    def probe(commit, exact):
        seen = observe(home, repo, commit, "cat archive", build, exact)
        return seen.output.split(), seen.exact, len((out / "builds").read_text())

    assert probe(a, False) == (["a"], True, 1)
    assert probe(b, False) == (["a", "b"], False, 2)
    assert probe(b, True) == (["b"], True, 3)
    assert probe(a, True) == (["a"], True, 4)
    assert probe(b, True) == (["b"], True, 4)


def test_what_a_later_build_changed_beyond_any_view_does_not_decide(home, repo, out, monkeypatch):
    monkeypatch.setenv("MGX_BISECT_SHARED", str(out))
    bad, good = repo.states(["bad", "good"])
    command, build = f"grep good {out}/loaded", f"cp state {out}/loaded"
    codes = [observe(home, repo, c, command, build).exit_code for c in (bad, good, bad, good)]
    assert codes == [1, 0, 1, 0]


def test_a_builds_log_is_kept_and_no_other_commit_reads_its_lines(repo, home, out):
    write(out, {"list": "mine\n"})
    build = f"cd {out}; cat $OLDPWD/state | tee -a new >> list"
    seen = [observe(home, repo, c, f"cd {out}; cat list new", build) for c in repo.states("abc")]
    assert [each.output.split() for each in seen] == [["mine", s, s] for s in "abc"]
    assert snapshot(out) == {out / "list": b"mine\na\nb\nc\n", out / "new": b"a\nb\nc\n"}


def test_the_commands_results_and_sockets_are_real_beside_a_builds_outputs(repo, home, out):
    beside = repo.path.parent
    connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{beside}/s')"
    command = (
        f'{sys.executable} -c "{connect}" && cp ../build/state {out}/$(cat state) && '
        f"cp state {beside}/last && cat state >> {beside}/all && echo >> results.csv"
    )
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(beside / "s"))
        server.listen()
        for commit in repo.states("ab"):
            seen = observe(home, repo, commit, command, "mkdir ../build; cp state ../build")
            assert (seen.output, seen.facts["command wrote"]) == ("", "results.csv")
    assert snapshot(out) == {out / "a": b"a\n", out / "b": b"b\n"}
    assert [(beside / name).read_text() for name in ("last", "all")] == ["b\n", "a\nb\n"]
    assert not (beside / "build").exists()


def test_a_build_may_remove_and_remake_the_users_folder(repo, home):
    write(folder := repo.path.parent / "build", {"old": ""})
    build = "rm -r ../build && mkdir ../build && touch ../build/new"
    assert observe(home, repo, repo.commit(), "ls ../build", build).output == "new\n"
    assert list(snapshot(folder)) == [folder / "old"]


def test_bytecode_of_another_commits_module_is_not_used(repo, home, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    command = f"touch -d @1000000000 mod.py; {sys.executable} -c 'import mod'"
    commits = [repo.commit({"mod.py": f"print({n})"}) for n in range(3)]
    seen = [observe(home, repo, commit, command, exact=False).output for commit in commits]
    assert seen == ["0\n", "1\n", "2\n"]


def test_a_user_with_no_privileges_gets_overlays_and_stays_who_they_are(tmp_path):
    need(shutil.which("unshare"), "needs unshare")
    for name in ("real", "upper", "work"):
        (tmp_path / name).mkdir()
    mount = Mount(tmp_path / "real", tmp_path / "real", ((tmp_path / "upper", tmp_path / "work"),))
    as_user = ["unshare", "--map-user=1234", "--map-group=1234"]
    command = [*as_user, *in_namespace([mount], mount.target), "sh", "-c", "touch a; id -u"]
    assert subprocess.check_output(command) == b"1234\n"
    assert list(snapshot(tmp_path / "upper")) == [tmp_path / "upper/a"]
    assert not snapshot(tmp_path / "real")


@pytest.mark.parametrize("is_built", [False, True])
def test_a_folder_that_only_a_makefile_names_stays_the_users(is_built, repo, home, out):
    repo.commit({"Makefile": f"{out}/o/app: state\n\tmkdir -p $(@D); cp state $@\n"})
    old, _ = repo.states(["old", "new"])
    sh("make" if is_built else "true", repo.path)
    before = snapshot(out)
    assert observe(home, repo, old, "make -s; cat $(sed 's/:.*//;q' Makefile)").output == "old\n"
    assert snapshot(out) == before


def test_a_command_may_remake_its_folder_beside_a_builds_output(repo, home, out):
    command = f"rm -r {out} && mkdir {out} && cat ../app"
    seen = [observe(home, repo, c, command, "cp state ../app") for c in repo.states("ab")]
    assert [each.output for each in seen] == ["a\n", "b\n"]


def test_a_result_beside_a_builds_output_is_real_while_the_command_runs(repo, home):
    result = repo.path.parent / "result"
    command = f"cp state {result}; cat /proc/{os.getpid()}/root{result}"
    seen = [observe(home, repo, c, command, "cp state ../app") for c in repo.states("ab")]
    assert [each.output for each in seen] == ["a\n", "b\n"]


def test_the_build_and_the_command_may_rename_a_folder(repo, home):
    rename = f"""{sys.executable} -c 'import os; os.rename("{{}}", "{{}}")'"""
    build, command = rename.format("a", "b"), rename.format("b", "c") + " && ls c"
    assert observe(home, repo, repo.commit({"a/file": ""}), command, build).output == "file\n"


def test_a_program_that_is_never_built_alike_does_not_decide(repo, home):
    rule = "app: Makefile\n\t(printf '\\177ELF'; date +%N; cat state) > app; date +%N >> journal\n"
    repo.commit({"Makefile": rule, ".gitignore": "app\njournal\n"})
    old, _ = repo.states(["old", "new"])
    sh("make", repo.path)
    assert observe(home, repo, old, "tail -n1 app", "make").output == "old\n"


def test_no_trial_runs_without_a_file_that_nothing_writes(repo, home, out, monkeypatch):
    monkeypatch.setenv("MGX_BISECT_SHARED", str(out))
    commit = repo.commit({".gitignore": ".env\n"})
    write(repo.path, {".env": "mine\n"})
    observe(home, repo, commit, f"(cat .env || echo default) >> {out}/seen")
    assert {*(out / "seen").read_text().split()} == {"mine"}


def test_a_hook_builds_in_the_view(repo, home):
    old, _ = repo.states(["old", "new"])
    write(repo.path, {"../build/app": "new\n", ".git/hooks/post-checkout": "cp state ../build/app"})
    (repo.path / ".git/hooks/post-checkout").chmod(0o755)
    assert observe(home, repo, old, "cat ../build/app", exact=False).output == "old\n"
    assert (repo.path / "../build/app").read_text() == "new\n"


def test_a_log_that_is_overwritten_has_the_last_builds_lines(repo, home, out):
    for commit in repo.states("ab"):
        observe(home, repo, commit, "true", f"cat state > {out}/build.log")
    assert (out / "build.log").read_text() == "b\n"


def test_notes_name_any_file_but_no_ordinary_output(repo, home):
    seen = observe(home, repo, repo.commit(), r"""touch "$(printf 'caf\351')" """, "touch app")
    assert seen.facts["command wrote"] == "caf\ufffd" and "build wrote" not in seen.facts


def test_a_link_out_of_the_view_is_named_as_a_cause(repo, home, out):
    seen = observe(home, repo, repo.states("a")[0], f"LC_ALL=C ln state {out}/state")
    assert seen.facts["refused"] == "cross-device link"
