"""`run -- COMMAND` on real repositories: the part that replaces `git bisect run`."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from support import Repo, wait_for

from mgx_bisect.cli import _Interrupt

CHECK = """
case $(cat state) in
    good) exit 0 ;;
    bad) echo "error: the stride of output $$ is not standard"; exit 1 ;;
    other) echo "error: the parser met an unknown token"; exit 1 ;;
    skip) exit 125 ;;
    crash) kill -SEGV $$ ;;
    hang) sleep 600 ;;
esac
"""


@pytest.fixture
def bisect(cli, repo):
    def run(commits, *flags, script=CHECK, code=0, **more):
        ends = ("--good", commits[0], "--bad", commits[-1])
        command = ("--", "sh", "-c", script)
        return cli("run", "--json", "--repo", repo, *ends, *flags, *command, code=code, **more)

    return run


def verdicts(result):
    return {probe["commit"]: probe["verdict"] for probe in result["probes"]}


def test_it_learns_the_failure_and_leaves_the_clone_alone(bisect, repo):
    commits = repo.states(["good"] * 3 + ["other"] * 6 + ["good"] * 2 + ["bad"] * 4)
    (repo.path / "mine").write_text("not committed")

    def snapshot():
        return {p: p.read_bytes() for p in repo.path.rglob("*") if p.is_file()}

    before = snapshot()
    result = bisect(commits).json
    assert (result["status"], result["direction"]) == ("found", "break")
    assert result["candidates"] == [result["culprit"]] == [commits[11]]
    assert verdicts(result)[commits[7]] == "different-failure"
    assert [(e["label"], e["verdict"]) for e in result["evidence"]] == [
        ("culprit", "bad"),
        ("parent", "good"),
    ]
    assert snapshot() == before
    assert bisect(commits, "--any-failure").json["signature"] == "any failure"


def test_the_terminal_report_and_its_repeat_command(cli, repo):
    good = repo.commit({"state": "good"})
    repo.git("remote", "add", "origin", "git@github.com:example/project.git")
    repo.commit({"state": "bad"}, "Break [bold]it\x1b[2J (#77)")
    shown = cli("run", "--good", good, "--", "sh", "-c", CHECK, cwd=repo.path, code=0).out
    assert "Break [bold]it (#77)" in shown
    assert "https://github.com/example/project/pull/77" in shown
    assert "is not standard" in shown
    assert "mgx-bisect report 1" in shown
    repeat = cli("report", 1, code=0).out.partition("Repeat: mgx-bisect")[2].rpartition("\n\n")[0]
    again = subprocess.run(["sh", "-c", f"{sys.executable} -m mgx_bisect {repeat}"], cwd="/")
    assert again.returncode == 0
    assert [run["status"] for run in cli("runs", "--json").json["runs"]] == ["found", "found"]


def test_ambiguous_says_why_each_candidate_is_left(bisect, repo):
    commits = repo.states(["good", "skip", "other", "broken", "good", "bad", "bad"])
    build = ("--build", "! grep -q broken state || { echo 'a.c:1: error: no'; exit 2; }")
    result = bisect(commits, *build, "--skip", f"{commits[3]}..{commits[4]}", code=1).json
    assert (result["status"], result["culprit"]) == ("ambiguous", None)
    assert result["candidates"] == [*commits[3:6], *commits[1:3]]
    assert [why.partition(":")[0] for why in result["why_candidate"].values()] == [
        "build-failed",
        "skipped by hand",
        "today's failure begins here",
        "untestable",
        "it first fails here, but not as it does today",
    ]
    assert "a.c:1: error: no" in result["why_candidate"][commits[3]]


@pytest.mark.parametrize("state", ["good", "bad"])
def test_not_reproduced_shows_the_output(bisect, repo, state):
    result = bisect(repo.states([state] * 3), code=1).json
    assert result["status"] == "not-reproduced"
    assert [each["verdict"] for each in result["evidence"]] == [state]


def test_no_good_stops_at_since(cli, repo):
    commits = repo.states(["good"] + ["bad"] * 12)
    run = ("run", "--json", "--repo", repo)
    result = cli(*run, "--since", commits[2], "--", "sh", "-c", CHECK, code=1).json
    assert (result["status"], result["oldest_failing"]) == ("no-good", commits[2])
    assert cli(*run, "--", "sh", "-c", CHECK, code=0).json["culprit"] == commits[1]


def test_it_descends_into_a_merge(bisect, repo):
    base = repo.commit({"state": "good"})
    repo.git("checkout", "-qb", "topic")
    side = repo.states(["good", "good", "bad", "bad"])
    repo.git("checkout", "-q", "develop")
    repo.commit()
    repo.git("merge", "-q", "--no-ff", "-m", "Merge", "topic")
    assert bisect([base, repo.commit()]).json["culprit"] == side[2]


@pytest.mark.parametrize(("state", "signature"), [("crash", "SIGSEGV"), ("hang", "timed out")])
def test_a_signal_or_a_time_out_fails(bisect, repo, state, signature):
    commits = repo.states(["good", "good", state, state])
    result = bisect(commits, "--timeout", 1).json
    assert result["culprit"] == commits[2]
    assert signature in result["signature"]


def test_a_tool_that_exits_0_on_the_expected_failure(bisect, repo):
    commits = repo.states(["good", "good", "bad"])
    assert bisect(commits, "--expect", "bad", script="cat state").json["culprit"] == commits[2]


def test_a_failure_in_one_run_of_five_is_found(bisect, repo, tmp_path):
    commits = repo.states(["good"] * 5 + ["bad"] * 3)
    script = f"echo >> {tmp_path}/count; [ $(($(wc -l < {tmp_path}/count) % 5)) = 0 ] || exit 0\n"
    result = bisect(commits, script=script + CHECK).json
    assert result["culprit"] == commits[5]
    assert 0.1 < result["failure_rate"] < 0.4
    assert result["confidence"] >= 0.99


def all_but_the_pair_reused(found):
    new = {probe["commit"] for probe in found["probes"] if not probe["reused"]}
    return new == {found["culprit"], found["parent"]}


def test_results_are_reused_until_what_they_depend_on_changes(cli, repo, tmp_path):
    commits = [repo.commit({"n": str(n)}) for n in range(6)]
    script = tmp_path / "check.sh"

    def run(*flags, least="0"):
        ends = ("--good", commits[0], "--repo", repo)
        found = cli("run", "--json", *ends, *flags, "--", "sh", script, env={"ADD": least}).json
        return commits.index(found["culprit"]), all_but_the_pair_reused(found)

    script.write_text('test "$(cat n)" -lt $((2 + ADD))')
    assert run() == (2, False)
    assert run() == (2, True)
    assert run("--fresh") == (2, False)
    assert run(least="1") == (3, False)
    script.write_text('test "$(cat n)" -lt $((4 + ADD))')
    assert run() == (4, False)


def test_an_edit_to_a_helper_or_its_data_counts_and_a_growing_log_does_not(cli, repo, tmp_path):
    commits = [repo.commit({"n": str(n)}) for n in range(8)]
    tools = tmp_path / "tools"
    tools.mkdir()
    (tools / "check.sh").write_text('echo ran >> "$2"; . "$(dirname "$0")/helper.sh"')
    (tools / "log").touch()

    def run():
        command = ("sh", "-c", f"sh $TOOLS/check.sh {tools}/limit {tools}/log")
        where = {"cwd": repo.path, "env": {"TOOLS": str(tools)}}
        found = cli("run", "--json", "--good", commits[0], "--", *command, **where).json
        return commits.index(found["culprit"]), all_but_the_pair_reused(found)

    (tools / "helper.sh").write_text('test "$(cat n)" -lt "$(cat "$1")"')
    (tools / "limit").write_text("2")
    assert [run(), run()] == [(2, False), (2, True)]
    (tools / "limit").write_text("5")
    assert run() == (5, False)
    (tools / "helper.sh").write_text('test "$(cat n)" -le "$(cat "$1")"')
    assert run() == (6, False)


def test_a_missing_tool_is_not_held_against_commits_once_it_is_installed(bisect, repo, tmp_path):
    commits = repo.states(["good", "good", "bad"])
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert bisect(commits, "--build", "mytool", env=env, code=1).json["status"] == "not-reproduced"
    (tmp_path / "mytool").symlink_to(shutil.which("env"))
    assert bisect(commits, "--build", "mytool", env=env).json["culprit"] == commits[2]


def test_only_the_final_pair_is_built_twice_and_each_runs_in_its_own_tree(bisect, repo, tmp_path):
    commits = repo.states(["good"] * 11 + ["bad"] * 6)
    build = f"echo $MGX_COMMIT >> {tmp_path}/built; cp state copy"
    script = 'test ! -e litter && test $MGX_COMMIT = "$(git rev-parse HEAD)" || exit 125\n'
    script += "touch litter; cmp copy state || exit 125\n" + CHECK
    assert bisect(commits, "--build", build, script=script).json["culprit"] == commits[11]
    built = (tmp_path / "built").read_text().split()
    assert len(set(built)) == 2 + 4
    assert sorted(built) == sorted([*set(built), *commits[10:12]])


def test_leftovers_of_another_commit_cannot_change_the_answer(bisect, repo):
    commits = repo.states(["good"] * 5 + ["bad"] * 4)
    build = "test -e built || cp state built"
    script = CHECK.replace("cat state", "cat built")
    assert bisect(commits, "--build", build, script=script).json["culprit"] == commits[5]


@pytest.mark.parametrize("place", ["../build", "{}/prefix"])
def test_a_build_that_writes_outside_its_tree(bisect, repo, tmp_path, place):
    commits = repo.states(["good"] * 20 + ["bad"] * 12)
    place = place.format(tmp_path)
    build = f"mkdir -p {place} && cp -u state {place}/"
    script = CHECK.replace("cat state", f"cat {place}/state")
    assert bisect(commits, "--build", build, script=script).json["culprit"] == commits[20]


def test_a_build_that_hangs_is_untestable(bisect, repo):
    commits = repo.states(["good", "hang", "bad"])
    build = ("--build", "! grep -q hang state || sleep 600")
    result = bisect(commits, *build, env={"MGX_BISECT_BUILD_TIMEOUT": "2"}, code=1).json
    assert "did not end" in result["why_candidate"][commits[1]]


def test_git_works_in_the_tree_whatever_the_surroundings(bisect, repo, tmp_path):
    commits = repo.states(["good", "good", "bad"])
    repo.git("tag", "-am", "tag", "v1", commits[0])
    repo.git("config", "i18n.logOutputEncoding", "UTF-16")
    hook = {"GIT_DIR": str(Repo(tmp_path / "other").path / ".git")}
    assert bisect(commits, "--build", "git describe", env=hook).json["culprit"] == commits[2]


def test_watch_passes_over_other_commits(bisect, repo):
    commits = [repo.commit({"state": "good"}), *(repo.commit() for _ in range(20))]
    commits += [repo.commit({"state": "bad"}), *(repo.commit() for _ in range(9))]
    result = bisect(commits, "--watch", "state").json
    assert list(verdicts(result))[2:] in (commits[20:22], commits[21:19:-1])
    assert bisect(commits, "--watch", "docs/**", "--fresh").json["culprit"] == commits[21]


def test_dry_run_builds_nothing(bisect, repo, tmp_path):
    commits = [repo.commit({"state": "good"}), *(repo.commit() for _ in range(7))]
    commits += [repo.commit({"state": "bad"}), repo.commit()]
    flags = ("--build", f"echo >> {tmp_path}/built", "--suspect", "state")
    plan = bisect(commits, *flags, "--dry-run").json
    assert not (tmp_path / "built").exists()
    assert (plan["candidates"], list(plan["suspects"])) == (commits[1:], [commits[8]])
    assert plan["first_probes"] == list(verdicts(bisect(commits, *flags).json))[:3]
    assert bisect(commits, *flags, "--dry-run").json["candidates"] == [commits[8]]


@pytest.mark.parametrize(
    ("complaint", "remedy"),
    [
        ("cc1plus: No space left on device", "disk is full"),
        ("c++: fatal error: Killed signal terminated program cc1plus", "memory"),
        ("curl: (6) Could not resolve host: example.invalid", "download"),
    ],
)
def test_a_broken_machine_marks_no_commit(bisect, repo, tmp_path, complaint, remedy):
    commits = repo.states(["good", "good", "bad"])
    (tmp_path / "machine").mkdir()
    (tmp_path / "machine/broken").touch()
    build = f"cd {tmp_path}/machine; test ! -e broken || {{ echo '{complaint}'; exit 1; }}"
    assert remedy in bisect(commits, "--build", build, code=3).json["error"]
    (tmp_path / "machine/broken").unlink()
    assert set(verdicts(bisect(commits, "--build", build).json).values()) == {"good", "bad"}


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["llama-reshap"], 2, "'llama-reshape'"),
        ([], 2, "either a case"),
        (["--good", "devlop", "--", "true"], 2, "'develop'"),
        (["--good", "develop", "--", "true"], 2, "same commit"),
        (["--expect", "(", "--", "true"], 2, "not a regular expression"),
        (["--timeout", "0", "--", "true"], 2, "timeout"),
        (["--confidence", "1", "--", "true"], 2, "--confidence"),
        (["--repo", "~no-such-user/x", "--", "true"], 2, "no user"),
        (["--target", "host", "--rocm", "7.1", "--", "true"], 2, "--target host"),
        (["--repo", "nowhere", "--", "true"], 2, "not a git repository"),
        (["--repo", "file:///nowhere.git", "--", "true"], 3, "Cannot fetch"),
        (["--builder", "docker", "--", "true"], 3, "--builder local"),
    ],
)
def test_errors_name_the_cause(cli, repo, tmp_path, arguments, code, message):
    repo.states(["good", "bad"])
    no_engine = {"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    assert message in cli("run", *arguments, cwd=repo.path, env=no_engine, code=code).err


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_leaves_no_child_and_resumes(bisect, repo, tmp_path, number, code):
    commits = repo.states(["good"] * 11 + ["bad"] * 6)
    notes = tmp_path / "notes"
    notes.mkdir()
    script = (
        f"(cd {notes}; echo $MGX_COMMIT >> ran; if [ $MGX_COMMIT = {commits[12]} -a ! -e pid ]; "
        "then setsid sleep 600 & echo $! > new; mv new pid; wait; fi)\n" + CHECK
    )
    ends = ["--good", commits[0], "--bad", commits[-1], "--repo", str(repo)]
    tool = subprocess.Popen(
        [sys.executable, "-m", "mgx_bisect", "run", *ends, "--", "sh", "-c", script]
    )
    wait_for((notes / "pid").exists)
    child = psutil.Process(int((notes / "pid").read_text()))
    tool.send_signal(number)
    assert tool.wait(60) == code
    wait_for(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    before = set((notes / "ran").read_text().split())
    (notes / "ran").unlink()
    assert bisect(commits, script=script).json["culprit"] == commits[11]
    assert before & set((notes / "ran").read_text().split()) == {commits[12]}


def test_ctrl_c_that_is_held_down_counts_once():
    interrupt = _Interrupt()
    with pytest.raises(KeyboardInterrupt):
        interrupt()
    assert interrupt() is None


def test_two_runs_share_one_home(home, repo):
    commits = repo.states(["good"] * 6 + ["bad"] * 6)
    run = [sys.executable, "-m", "mgx_bisect", "run", "--repo", str(repo), "--good", commits[0]]
    run += ["--build", "cp state built", "--", "sh", "-c", CHECK.replace("cat state", "cat built")]
    both = [subprocess.Popen(run, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert all(commits[6] in each.communicate()[0] for each in both)


def test_the_store_is_one_whole_file_once_a_command_has_ended(cli, home, repo):
    good, _ = repo.states(["ok", "bug"])
    cli("run", "--repo", repo, "--good", good, "--", "grep", "ok", "state", env={}, code=0)
    assert [path.name for path in home.data.glob("store.sqlite*")] == ["store.sqlite"]


def test_candidates_that_do_not_build_come_with_a_way_on(cli, repo):
    commits = repo.states(["good", "broken", "bad"])
    flags = ("--good", commits[0], "--build", "! grep broken state", "--confidence", "0.5")
    assert "--patch FILE" in cli("run", *flags, "--", "sh", "-c", CHECK, cwd=repo.path, code=1).out
