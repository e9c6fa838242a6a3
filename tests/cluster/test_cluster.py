"""Real schedulers and workers, driven through the command line."""

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support import wait_for, write_case
from support.hosts import Hosts

import mgx_bisect
from mgx_bisect.cluster.address import parse
from mgx_bisect.cluster.call_handler import CallHandler
from mgx_bisect.cluster.connection import connect
from mgx_bisect.cluster.file_transfer import CHUNK_BYTES, FileSet
from mgx_bisect.errors import CancelledError
from mgx_bisect.sandbox.commands import Context

CHECK = ("--", "grep", "-q", "good", "state")


@pytest.fixture
def hosts(tmp_path, home):
    with Hosts(tmp_path / "hosts") as started:
        yield started.scheduler()


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two workers for the tests that harm neither."""
    with Hosts(tmp_path_factory.mktemp("pair") / "hosts") as started:
        yield started.scheduler().workers("ash", "birch")


@pytest.fixture
def commits(repo):
    return repo.states(["good"] * 9 + ["bad"] * 7)


@pytest.fixture
def ends(repo, commits):
    return "--repo", repo, "--good", commits[0], "--bad", commits[-1]


@pytest.fixture
def stall():
    """A build that hangs in the middle of the range while the file `stall` exists."""

    folder = Path(tempfile.mkdtemp(dir="/dev/shm"))  # which no view covers

    class Stall:
        flag = folder / "stall"
        flags = (
            "--build",
            f't="$(printf %s {str(folder)[1:]})"; n=$(cat n); '
            'if [ -e "/$t/stall" ] && [ $n -gt 0 ] && [ $n -lt 15 ]; then '
            'echo $WORKER $$ > "/$t/note"; mv "/$t/note" "/$t/stalled"; exec sleep 600; fi',
        )

        def wait(self, hosts):
            hosts.until((folder / "stalled").exists, "client")
            self.flag.unlink()
            name, pid = (folder / "stalled").read_text().split()
            return name, int(pid)

    Stall.flag.touch()
    yield Stall()
    shutil.rmtree(folder)


def workers_of(result):
    return {probe["facts"]["worker"] for probe in result["probes"]}


def test_a_workers_own_secret_does_not_reach_the_client(pair, cli, repo, commits):
    ends = ("--repo", repo, "--good", commits[8], "--bad", commits[9], "--confidence", 0.5)
    check = ("--", "sh", "-c", "echo using $WORKER_TOKEN; grep -q good state")
    result = cli("run", "--scheduler", pair.address, "--json", *ends, *check, code=0).json
    assert {each["output"] for each in result["evidence"]} == {"using REDACTED"}


def test_workers_share_a_search_and_the_store_stays_with_the_client(pair, cli, ends, commits):
    result = cli("run", "--scheduler", pair.address, "-j", 3, "--json", *ends, *CHECK, code=0).json
    assert result["culprit"] == commits[9]
    assert workers_of(result) == {"ash", "birch"}
    assert not [path for path in pair.home("ash").iterdir() if path.name != "cache"]
    again = cli("run", "--scheduler", pair.address, "--json", *ends, *CHECK, code=0)
    assert "Reusing" in again.err and again.json["culprit"] == commits[9]


def test_one_job_stays_on_the_warm_worker(pair, cli, ends):
    result = cli("run", "--scheduler", pair.address, "--json", *ends, *CHECK, code=0).json
    assert len(workers_of(result)) == 1


def test_a_named_script_runs_from_the_workers_own_copy(pair, cli, ends, commits, tmp_path):
    script = tmp_path / "my check.sh"
    script.write_text(
        '#!/bin/sh\ncase "$0" in "$MGX_BISECT_HOME"/*) ;; *) exit 125;; esac\n'
        '[ "$(git rev-parse HEAD)" = "$MGX_COMMIT" ] && git log > /dev/null || exit 125\n'
        "grep -q good state\n"
    )
    script.chmod(0o755)
    done = cli("run", "--scheduler", pair.address, "--json", *ends, "--", script, code=0)
    assert done.json["culprit"] == commits[9]


def test_a_case_and_its_large_file_reach_the_worker(pair, cli, ends, commits, tmp_path):
    model = tmp_path / "model.bin"
    model.write_bytes(random.Random(0).randbytes(20 * 2**20))
    digest = subprocess.check_output(["sha256sum", model], text=True).split()[0]
    case = write_case(
        tmp_path / "case",
        f"""[host]\nkind = "shell"\ncommand = 'sh "$MGX_CASE/check.sh"'\n"""
        f'files.model.path = "{model}"\n',
        check_sh='case "$MGX_FILE_MODEL" in "$MGX_BISECT_HOME"/*) ;; *) exit 125;; esac\n'
        'case "$0" in "$MGX_BISECT_HOME"/*) ;; *) exit 125;; esac\n'
        f'sha256sum "$MGX_FILE_MODEL" | grep -q {digest} || exit 125\ngrep -q good state\n',
    )
    done = cli("run", case, "--builder=local", "--scheduler", pair.address, "--json", *ends, code=0)
    assert done.json["culprit"] == commits[9]


@pytest.mark.slow
def test_one_worker_takes_all_of_a_searchs_measurements(pair, cli, ends, commits):
    measure = (
        "--metric",
        r"took (\d+)",
        "--",
        "sh",
        "-c",
        "grep -q good state; echo took $((100 + 100 * $?))",
    )
    result = cli(
        "run", "--scheduler", pair.address, "-j", 3, "--json", *ends, *measure, code=0
    ).json
    assert result["culprit"] == commits[9] and workers_of(result) == {"ash"}


def test_a_case_that_writes_to_its_folder_is_refused_and_leaves_nothing(pair, cli, ends, tmp_path):
    command = 'grep -q good state && touch "$MGX_CASE/left"; test -e "$MGX_CASE/left"'
    toml = f"""[host]\nkind = "shell"\ncommand = '{command}'\n"""
    case = write_case(tmp_path / "case", toml, data_txt="")
    done = cli("run", case, "--builder=local", "--scheduler", pair.address, *ends, code=2)
    assert "must not write to its own folder" in done.err
    assert not list(pair.folder.glob("*/cache/builds/**/left"))


def test_a_rerun_of_a_pass_borrows_its_build(pair, cli, repo, commits, tmp_path):
    log = tmp_path / "builds.log"
    flags = ("--repo", repo, "--good", commits[8], "--bad", commits[10], "--json", "--skip-newest")
    build = ("--build", f"echo $MGX_COMMIT >> {log}")
    result = cli("run", "--scheduler", pair.address, *flags, *build, *CHECK, code=0).json
    assert result["culprit"] == commits[9]
    built = log.read_text().split()
    assert set(built) == set(commits[8:11])
    # Only the final pair may be built again, from nothing.
    assert len(built) <= 3 + 2 < sum(probe["runs"] for probe in result["probes"])


def test_doctor_lists_the_workers(pair, cli, repo, commits):
    out = cli("doctor", "--scheduler", pair.address, "--repo", repo, code=0).out
    assert "worker ash" in out and "worker birch" in out and "core" in out


@pytest.mark.slow
def test_a_worker_killed_mid_build_leaves_the_answer_unchanged(hosts, practice, compiler_cache):
    for name in ("ash", "birch"):
        (hosts.home(name) / "cache").mkdir(parents=True)
        (hosts.home(name) / "cache/ccache").symlink_to(compiler_cache)
    hosts.workers("ash", "birch")
    case = practice.cases / "practice-fusion"
    hosts.client(case, "--repo", practice.repo, "--builder", "local", "--jobs", 2)
    victim = psutil.Process(hosts.processes["birch"].pid)

    def compiling():
        try:
            return any(each.name() == "ninja" for each in victim.children(recursive=True))
        except psutil.NoSuchProcess:
            return False

    hosts.until(lambda: "commits left" in hosts.log("client") and compiling(), "client")
    victim.kill()
    result = hosts.outcome()
    assert result["culprit"] == practice.planted["fusion"]
    assert "Lost the worker birch" in hosts.log("client")
    lost = hosts.log("birch").splitlines()[-1].split()[0]
    assert {p["facts"]["worker"] for p in result["probes"] if p["commit"].startswith(lost)} <= {
        "ash"
    }


@pytest.mark.slow
@pytest.mark.parametrize("how", ["killed", "shut down", "frozen"])
def test_a_lost_worker_costs_only_its_probe(hosts, ends, commits, stall, how):
    hosts.workers("ash", "birch")
    hosts.client(*ends, *stall.flags, *CHECK, env={"DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s"})
    name, build = stall.wait(hosts)
    if how == "shut down":
        os.kill(build, signal.SIGTERM)
        wait_for(lambda: not psutil.pid_exists(build))
    number = {"killed": signal.SIGKILL, "shut down": signal.SIGTERM, "frozen": signal.SIGSTOP}[how]
    hosts.processes[name].send_signal(number)
    result = hosts.outcome()
    assert result["culprit"] == commits[9]
    assert {probe["verdict"] for probe in result["probes"]} == {"good", "bad"}
    assert f"Lost the worker {name}" in hosts.log("client")


@pytest.mark.slow
def test_a_lost_scheduler_is_exit_3_and_the_run_resumes(hosts, ends, commits, stall):
    hosts.workers("ash").client(*ends, *stall.flags, *CHECK)
    _, build = stall.wait(hosts)
    hosts.processes["scheduler"].kill()
    assert f"The scheduler at {hosts.address} was lost" in hosts.outcome(3)["error"]
    wait_for(lambda: not psutil.pid_exists(build), 30)
    hosts.scheduler().joined("ash", times=2).client(*ends, *stall.flags, *CHECK)
    assert hosts.outcome()["culprit"] == commits[9]
    assert "Reusing what earlier runs saw at 2 commits" in hosts.log("client")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_client_that_ends_takes_its_probes_with_it(pair, home, ends, stall, number):
    client = pair.client(*ends, *stall.flags, *CHECK)
    _, build = stall.wait(pair)
    client.send_signal(number)
    if number == signal.SIGINT:
        pair.outcome(130)
    else:
        client.communicate()
        wait_for(lambda: not psutil.pid_exists(build), 30)
    assert not psutil.pid_exists(build)


@pytest.mark.slow
def test_workers_that_differ_are_left_out(hosts, ends, commits, tmp_path):
    old = shutil.copytree(Path(mgx_bisect.__file__).parent, tmp_path / "old/mgx_bisect")
    (old / "__init__.py").write_text("# Another commit with the same version.")
    hosts.client(*ends, *CHECK)
    assert "none has joined" in hosts.outcome(3)["error"]
    hosts.worker("aged", env={"PYTHONPATH": str(tmp_path / "old")})
    hosts.joined("aged").client(*ends, *CHECK)
    assert "aged: it runs mgx-bisect " in hosts.outcome(3)["error"]
    hosts.worker("alien", env={"CXXFLAGS": "-ffast-math"})
    hosts.worker("ailing", env={"MGX_BISECT_CACHE_GB": "plenty"})
    hosts.workers("birch", "cedar").joined("alien", "ailing").client("-j", 4, *ends, *CHECK)
    result = hosts.outcome()
    assert result["culprit"] == commits[9] and workers_of(result) <= {"birch", "cedar"}
    said = hosts.log("client")
    assert "alien: its toolchain differs: it has 'CXXFLAGS=-ffast-math'" in said
    assert "ailing: MGX_BISECT_CACHE_GB is 'plenty'" in said


@pytest.mark.slow
def test_namesakes_do_not_share_measurements(pair, cli, ends):
    pair.worker("twin", "--name", "ash")
    try:
        flags = ("--scheduler", pair.joined("twin").address, *ends, "--metric", r"(\d+)")
        assert "Give each its own --name" in cli("run", *flags, "--", "cat", "n", code=3).err
    finally:
        pair.processes["twin"].terminate()
        pair.processes["twin"].wait()


def test_a_stray_comma_among_architectures_is_bad_input(cli, ends):
    assert "a comma with no name" in cli("run", *ends, "--gpu-arch=gfx942,", *CHECK, code=2).err


@pytest.mark.slow
def test_workers_build_in_containers(pair, home, base_image, repo, commits):
    ends = ("--repo", repo, "--good", commits[7], "--bad", commits[10], "--base-image", base_image)
    pair.client("--builder", "docker", "--build", "cp state built", "-j", 2, *ends, *CHECK)
    result = pair.outcome()
    assert result["culprit"] == commits[9] and workers_of(result) == {"ash", "birch"}


@pytest.mark.parametrize("args", [["worker", "127.0.0.1:1"], ["run", "--scheduler", "127.0.0.1:1"]])
def test_without_the_extra_the_install_command_is_given(home, args):
    hidden = "import sys; sys.modules['distributed'] = None; import mgx_bisect.__main__"
    done = subprocess.run([sys.executable, "-c", hidden, *args], capture_output=True, text=True)
    assert done.returncode == 3 and "pip install '.[cluster]'" in done.stderr


@pytest.mark.slow
def test_a_cancelled_call_does_not_cost_its_neighbours_their_worker(pair, tmp_path):
    (tmp_path / "large").write_bytes(bytes(CHUNK_BYTES))
    pieces = next(FileSet.of_files("", {"large": tmp_path / "large"}).chunks())

    def fetch(number):
        context = Context()
        if number % 2:
            threading.Timer(number % 16 / 50, context.cancel.set).start()
        with suppress(CancelledError):
            return len(
                connection.call(connection.members()[0], context, {}, CallHandler.read, pieces)[0]
            )

    with connect(parse(pair.address, "client")) as connection, ThreadPoolExecutor(12) as pool:
        assert set(list(pool.map(fetch, range(48)))[::2]) == {CHUNK_BYTES}


def test_explain_builds_where_its_run_did(hosts, cli, repo, tmp_path):
    good = repo.commit({"state": "good\n"})
    repo.commit({"state": "bad\n"})
    repo.commit()
    ends, builders = ("--repo", repo, "--good", good), tmp_path / "builders"
    flags = ("--build", f"echo ${{WORKER:-client}} >> {builders}", "--confidence", "0.5")
    hosts.workers("ash").client(*ends, *flags, *CHECK)
    hosts.outcome()

    builders.unlink()
    assert cli("explain", "--revert", "--json", code=0).json["revert"] == "cures"
    assert set(builders.read_text().split()) == {"ash"}

    builders.unlink()
    hosts.processes["scheduler"].kill()
    assert "--local builds on this machine" in cli("explain", code=3).err
    assert cli("explain", "--revert", "--local", "--json", code=0).json["revert"] == "cures"
    assert set(builders.read_text().split()) == {"client"}
