"""What a build leaves outside the clone does not decide another commit's verdict."""

import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.work_trees import observe, snapshot, write

from mgx_bisect import find_culprit
from mgx_bisect.builders import overlays
from mgx_bisect.builders.outside import Outside, Record
from mgx_bisect.sandbox import write_log
from mgx_bisect.sandbox.commands import Command, Context, run
from mgx_bisect.sandbox.host import Host


@pytest.fixture
def out(tmp_path):
    (tmp_path / "machine").mkdir()
    return tmp_path / "machine"


def test_each_way_to_write_is_logged_and_reading_is_not(out, tmp_path):
    write(out, {"old": "was", "read": "", "log": "", "replaced": "had"})
    (out / "link").symlink_to("old")
    script = (
        "cat read; echo > link; echo >> log; mkdir -p a/b; ln -s read soft; ln read hard; "
        "cd a; echo > '../odd\n\udcff'; mv ../hard ../replaced; yes | head -1; exit 7"
    )
    outside, written = Outside(tmp_path / "record", [], {}), Record()
    with outside.logging(written, write_log.WRITES) as log:
        done = run(Host(), Command(["sh", "-c", script], out, write_log=log), Context())
    assert (done.exit_code, done.output) == (7, "y\n")
    kinds = dict.fromkeys(("a", "a/b", "soft", "hard", "odd\n\udcff"), "N") | {"log": "c"}
    changed = dict.fromkeys(("old", "replaced"), "C")
    assert written == {out / name: kind for name, kind in (kinds | changed).items()}
    assert [outside.original(out / name).read_text() for name in changed] == ["was", "had"]


def test_without_libseccomp_the_command_runs_as_it_is(tmp_path):
    program = Path(write_log.__file__).read_text().replace("libseccomp.so", "libmissing.so")
    argv = [sys.executable, "-I", "-c", program, tmp_path, shutil.which("env"), "-u", "PWD"]
    assert subprocess.check_output(argv, env={"A": "1"}) == b"A=1\n"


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
    monkeypatch.setattr(overlays.psutil, "disk_partitions", lambda all: [mount])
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
    [note] = [note for note in result.notes if "kept apart" in note]
    assert note.startswith(commits[1][:10]) and str(out / "header") in note


@pytest.mark.parametrize("keep", ["cp .config old", "mv .config old"])
def test_every_clean_build_starts_from_the_users_own_settings(keep, repo, home, out):
    write(out, {".config": "mine\n"})
    build = (
        f"option=$(cat state); cd {out}; "
        f"grep -q $option .config || {{ {keep}; echo $option | cat old - > .config; }}"
    )
    commits = repo.states(["new", "mine", "other"])
    seen = [observe(home, repo, c, f"cat {out}/.config", build).output.split() for c in commits]
    assert seen == [["mine", "new"], ["mine"], ["mine", "other"]]


def test_what_the_user_changes_is_theirs_and_the_rest_outlasts_a_new_command(repo, home, out):
    first, second = repo.states("ab")
    build = f"mkdir -p {out}/b; touch {out}/b/$(cat state); test -e {out}/b/c || echo 0 > {out}/b/c"
    observe(home, repo, first, "true", build)
    time.sleep(0.02)  # file times are coarse
    write(out, {"b/c": "mine\n"})
    seen = observe(home, repo, second, f"ls {out}/b; cat {out}/b/c", f"{build}; true")
    assert seen.output.split() == ["b", "c", "mine"]


def test_what_the_command_writes_beside_a_prefix_is_kept(repo, home, out):
    build = f"mkdir -p {out}/prefix; cp state {out}/prefix/$(cat state); cp state {out}/file"
    command = f"mkdir -p {out}/results; cat {out}/prefix/* {out}/file >> {out}/results/log"
    for commit in repo.states("ab"):
        observe(home, repo, commit, command, build)
    assert (out / "results/log").read_text().split() == ["a", "a", "b", "b"]


@pytest.mark.parametrize("reader", ["build", "command"])
def test_a_file_that_builds_append_to_is_no_log_if_it_is_read(reader, repo, home, out):
    write(out, {"list": "mine\n"})
    build, command = f"cat state >> {out}/list", f"cat {out}/list"
    if reader == "build":
        build, command = f"{build}; {command} > copy", "cat copy"
    commits = repo.states("abc")
    for commit in commits:
        observe(home, repo, commit, command, build, exact=False)
    seen = [observe(home, repo, commit, command, build) for commit in commits]
    assert [each.output.split() for each in seen] == [["mine", state] for state in "abc"]


def test_a_build_that_fails_on_another_jobs_files_is_made_again(repo, home, out):
    commits = repo.states(["ok", "ok", "bug", "bug", "bug"])
    build = f"mkdir {out}/b && cp state {out}/b && sleep 0.3"
    command = ["grep", "ok", f"{out}/b/state"]
    result = find_culprit(command=command, build=build, repo=repo.path, good=commits[0], jobs=3)
    assert result.culprit == commits[2]
    assert all(probe.verdict in ("good", "bad") for probe in result.probes)


def test_the_log_of_a_build_that_was_killed_still_counts(tmp_path, out):
    outside = Outside(tmp_path / "record", [], {})
    with outside.logging(Record(), write_log.WRITES) as log:
        run(Host(), Command(["touch", "made"], out, write_log=log), Context())
        shutil.copytree(outside.folder, tmp_path / "killed")
    with (later := Outside(tmp_path / "killed", [], {})).in_use():
        assert later.record().made == {out / "made"}


def test_jobs_do_not_share_what_the_command_builds_beside_the_builds_outputs(repo, home, out):
    commits = repo.states(["ok"] * 5 + ["bug"] * 5)
    command = ["sh", "-c", f"cd {out}; cp object program; sleep 0.2; grep ok program"]
    options = {"build": f"cp state {out}/object", "repo": repo.path, "good": commits[0], "jobs": 3}
    assert find_culprit(command=command, **options).culprit == commits[5]
    assert not (out / "program").exists()


def test_bytecode_of_another_commits_module_is_not_used(repo, home, out, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    build = f"cp mod.py {out}; touch -d @1000000000 {out}/mod.py"
    command = f"cd {out}; {sys.executable} -c 'import mod'"
    commits = [repo.commit({"mod.py": f"print({n})"}) for n in range(3)]
    assert [observe(home, repo, c, command, build).output for c in commits] == ["0\n", "1\n", "2\n"]


@pytest.mark.parametrize(("program", "code"), [("missing", 127), ("text", 126), ("script", 0)])
def test_a_command_that_is_logged_starts_as_any_other(program, code, out, tmp_path):
    write(out, {"text": "", "script": "exit 0\n"})
    (out / "script").chmod(0o755)
    with Outside(tmp_path / "record", [], {}).logging(Record(), write_log.READS) as log:
        done = run(Host(), Command([f"./{program}"], out, write_log=log), Context())
    assert done.exit_code == code
