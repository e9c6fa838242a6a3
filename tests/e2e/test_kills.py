"""`kill -9` at seeded moments. A moment is counted in the case's own steps, not in seconds."""

import json
import os
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import psutil
import pytest
from support import wait_for, write_case
from support.sweeping import table

from mgx_bisect.store.database import Store

KILLS = 50
# A build lasts long enough that a kill which follows its start always cuts it short.
BUILD = """
echo building >> "$STEPS-of-builds"; echo half > built; sleep 0.4
echo "$MGX_COMMIT" > built; echo built >> "$STEPS-of-builds"
"""
CHECK = """
[ "$(cat built)" = "$MGX_COMMIT" ] || echo half-made >> "$STEPS"
echo "ran-$MGX_BISECT_LAUNCH" >> "$STEPS"
grep -q pass state || { echo "error: the layout goes wrong"; exit 1; }
"""


class Trial:
    def __init__(self, home, folder):
        self.home, self.steps = home, folder / "steps"
        self.builds = folder / "steps-of-builds"
        self.steps.touch()
        self.builds.touch()
        self.random = random.Random(7)
        self.kills = 0
        self.printed = []
        self.kept = []  # how many observations each launch stored
        Store(home)

    def count(self, step=None):
        steps = (self.steps.read_text() + self.builds.read_text()).split()
        return sum(step in (None, each) for each in steps)

    def stored(self):
        with closing(sqlite3.connect(Store(self.home).path)) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            return set(db.execute('SELECT id, "commit", output FROM observations'))

    def to_the_end(self, *arguments):
        """Start the command again after each kill, until it ends by itself."""
        command = [sys.executable, "-m", "mgx_bisect", *map(str, arguments), "--json"]
        while True:
            before = self.stored()
            # A variable with this prefix is no part of an observation's key.
            env = os.environ | {"MGX_BISECT_LAUNCH": str(len(self.kept))}
            env["MGX_BISECT_SHARED"] = str(self.builds)  # so that a build's start shows at once
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            with subprocess.Popen(command, env=env, **pipes) as process:
                if self.kills < KILLS:
                    self._kill(process)
                out, err = process.communicate()
            wait_for(lambda: not self.children())
            after = self.stored()
            assert before <= after
            self.kept.append(len(after - before))
            self._require_runs_kept()
            if process.returncode != -9:
                assert out, err
                return process.returncode, json.loads(out)
            self.kills += 1
            last = Store(self.home).last_sweep()
            if last and last.announced and last.number not in self.printed:
                return None, json.loads(out)  # killed on its way out

    def _require_runs_kept(self):
        """Of every launch so far, since a run may be counted after its launch has ended.

        A process that is being started does not show its environment yet, so `children` can miss
        the run that was in flight.
        """
        for launch, kept in enumerate(self.kept):
            assert self.count(f"ran-{launch}") - kept in (0, 1), launch  # the one in flight

    def _kill(self, process):
        moment = self.count() + self.random.randint(1, 7)
        wait_for(lambda: self.count() >= moment or process.poll() is not None)
        time.sleep(self.random.uniform(0, 0.06))
        process.kill()

    def children(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                found += [process] * (process.environ().get("STEPS") == str(self.steps))
        return found


@pytest.mark.slow
def test_fifty_kills_lose_nothing_and_leave_nothing(repo, home, tmp_path):
    trial, heard = Trial(home, tmp_path), tmp_path / "heard"
    form = table(kind="shell", build=BUILD, command=CHECK, expect="layout goes wrong")
    case = write_case(tmp_path / "conv", f"[host]\n{form}[host.env]\nSTEPS = '{trial.steps}'")
    where = ["--repo", repo, "--builder", "local"]
    commits = repo.states(["pass"] * 37 + ["layout"] * 60 + ["pass"])
    ends = ["--good", commits[0], "--bad", commits[-2], "--skip-newest"]
    code, result = trial.to_the_end("run", case, *where, *ends)
    assert (code, result["culprit"]) == (0, commits[37])
    assert trial.kills >= 5

    def sweep():
        tell = ["--on-change", f"cat >> {heard}"]
        code, summary = trial.to_the_end("sweep", "--cases", case, *where, *tell)
        trial.printed.append(summary["sweep"]["number"])
        assert code in (None, any(change["regression"] for change in summary["changes"]))
        return [(change["kind"], change["culprit"]) for change in summary["changes"]]

    assert sweep() == []
    expected, old, new = [], "pass", "layout"
    while trial.kills < KILLS:
        culprit = repo.states([old] * 5 + [new] * 7)[5]
        expected.append(("fixed" if new == "pass" else "broke", culprit))
        assert sweep() == expected[-1:]
        old, new = new, old
    assert sweep() == []

    # A kill between a delivery and its record repeats that delivery, under the same id.
    told = {each["id"]: each for each in map(json.loads, heard.read_text().splitlines())}
    assert [(each["kind"], each["culprit"]) for each in told.values()] == expected
    assert trial.count("half-made") == 0 and trial.count("building") > trial.count("built")
    assert list((home.cache / "scratch").iterdir()) == []
    assert all((build / "build.json").is_file() for build in home.cache.glob("builds/*"))
    pages = [path for path in (home.data / "dashboard").rglob("*") if path.is_file()]
    assert {path.suffix for path in pages} == {".html", ".json"}


def test_a_build_folder_with_an_empty_head_is_made_again(cli, repo, home):
    commits = repo.states(["pass", "layout"])
    run = ("run", "--repo", repo, "--good", commits[0], "--bad", commits[1], "--fresh", "--json")
    run += ("--confidence", 0.5, "--build", "true", "--", "grep", "pass", "state")
    cli(*run, code=0)
    heads = list(home.cache.glob("slots/*/built/**/.git/HEAD"))
    for path in (*heads, *home.cache.glob("slots/*/state")):
        path.write_text("")
    assert heads
    assert cli(*run, code=0).json["culprit"] == commits[1]
