"""Searches by a noisy measurement. benchmarks/slowdown.py has the same simulation at full size."""

import random
import runpy
from pathlib import Path

import pytest

from mgx_bisect.bisect.answers import Need, Question
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.oracles.judge import Rules
from mgx_bisect.oracles.speed import Metric, SpeedJudge

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/slowdown.py"))
Scenario, search, trial = (SIMULATION[name] for name in ("Scenario", "search", "trial"))


def noisy(level, noise=0.01):
    chance = random.Random(1)
    return lambda commit: level(commit) * chance.gauss(1, noise)


@pytest.mark.parametrize(
    ("scenario", "outcome"),
    [(Scenario(0.2), "right"), (Scenario(0.2, spikes=0.05), "right"), (Scenario(0), "no culprit")],
)
def test_seeded_trials(scenario, outcome):
    assert {trial(scenario, seed)[0] for seed in range(12)} == {outcome}


def test_the_step_is_reported_with_its_interval():
    conclusion, _ = search(noisy(lambda commit: 15 if commit >= 70 else 10))
    assert conclusion.culprit == "70"
    step = conclusion.notes[-1]
    low, high = (float(w.strip("%).")) for w in step.partition("interval ")[2].split(" to "))
    assert step.startswith("70 takes it from") and 45 < low < 50 < high < 55


def test_a_rate_that_falls_is_found_too():
    assert search(noisy(lambda commit: 80 if commit >= 9 else 100))[0].culprit == "9"


def test_ends_that_cannot_be_told_apart_are_refused():
    conclusion, _ = search(lambda commit: 100 + commit / 200)
    assert conclusion.status == "not-reproduced" and "cannot be told apart" in conclusion.why


@pytest.mark.parametrize(
    "level", [lambda c: 1.1 ** ((c >= 30) + (c >= 90) + (c >= 150)), lambda c: 1.002**c]
)
def test_a_slowdown_in_several_steps_is_called_spread(level):
    assert any("spread over several commits" in note for note in search(noisy(level))[0].notes)


def run(commit, seconds, timed_out=False):
    output, code = ("", 137) if timed_out else (f"took {seconds}", 0)
    return Observation(commit, Stage.RUN, code, output, timed_out, run_seconds=seconds)


@pytest.mark.parametrize("bad_end_times_out", [False, True])
def test_a_probe_far_on_the_slow_side_is_stopped_early(bad_end_times_out):
    oracle = SpeedJudge(Rules(), Metric(r"took (\S+)"))
    question = Question(Graph({"c": ("b",), "b": ("a",), "a": ()}), "c", "a")
    seen = {"a": [run("a", 10)] * 6, "c": [run("c", 1000, bad_end_times_out)] * 6}
    with pytest.raises(Need):
        oracle.calibrate(question, {"a": seen["a"]})
    assert oracle.tally(seen["a"]).verdict == "unsettled"
    oracle.calibrate(question, seen)
    assert (oracle.patience("b"), oracle.patience("c")) == (100, None)
    stopped = [run("b", 100, timed_out=True)]
    assert [oracle.tally(stopped * n).verdict for n in (1, 2)] == ["unsettled", "bad"]
    with pytest.raises(Need, match="measuring the step"):
        oracle.calibrate(question, seen | {"b": stopped * 2})
    assert oracle.patience("b") is None


def test_a_limit_gives_a_verdict_without_ends():
    def verdict(*numbers, **metric):
        oracle = SpeedJudge(Rules(), Metric(r"took (\S+)", limit=10, **metric))
        return oracle.tally([run("a", number) for number in numbers]).verdict

    assert [verdict(5), verdict(5, 5.1, 5), verdict(20, 21, 20)] == ["unsettled", "good", "bad"]
    assert verdict(5, 5.1, 5, higher_is_better=True) == "bad"
    assert verdict(*[9, 11] * 20) == verdict("1,5") == verdict("nan") == "untestable"


def test_a_metric_that_a_command_prints(cli, repo):
    commits = repo.states([100, 101, 100, "none", 100, 140, 141])
    ends = ("--repo", repo, "--good", commits[0], "--bad", commits[-1], "--json")
    result = cli("run", *ends, "--metric", r"^(\d+)$", "--", "cat", "state", code=0).json
    assert result["culprit"] == commits[5]
    assert next(p["value"] for p in result["probes"] if p["commit"] == commits[5]) == 140
    assert any("from 100 to 140: +40.0%" in note for note in result["notes"])
