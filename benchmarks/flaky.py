"""Simulated flaky failures: the real search beside `git bisect` and git-bayesect.

Cost is counted in runs, and a commit's first probe also pays for its build. Every tool keeps its
builds and tests both ends. Usage: python benchmarks/flaky.py [TRIALS]
"""

import random
import sys
from statistics import mean

import numpy as np
from git_bayesect import Bisector

from mgx_bisect.bisect.answers import Found, Question
from mgx_bisect.bisect.choice import Guide
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.bisect.hints import spare_reruns, timings
from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.bisect.planner import Planner
from mgx_bisect.oracles.judge import Judge, Rules

COMMITS = 1000
BUILD = 50
CONFIDENCE = 0.99
GRAPH = Graph({str(i): (str(i - 1),) if i else () for i in reversed(range(COMMITS + 1))})


class World:
    def __init__(self, seed, rate):
        self.random, self.rate = random.Random(seed), rate
        self.culprit = self.random.randint(1, COMMITS)
        self.built, self.runs = set(), 0

    def fails(self, commit):
        self.built.add(commit)
        self.runs += 1
        return commit >= self.culprit and self.random.random() < self.rate

    @property
    def cost(self):
        return BUILD * len(self.built) + self.runs


def mgx_bisect(world, confidence=CONFIDENCE):
    planner = Planner(
        Question(GRAPH, bad=str(COMMITS), good="0", confidence=confidence),
        Judge(Rules(expect="boom")),
        guide=lambda _, seen: Guide(rerun_share=timings(seen)[1], spare_reruns=spare_reruns(seen)),
    )
    while (step := planner.step()).need:
        commit = step.need.commits[0]
        build = 0 if int(commit) in world.built else BUILD
        ending = (1, "boom") if world.fails(int(commit)) else (0, "ok")
        planner.record(Observation(commit, Stage.RUN, *ending, build_seconds=build, run_seconds=1))
    if isinstance(step.conclusion, Found):
        return int(step.conclusion.culprit), step.conclusion.confidence
    return None, None


def git_bisect(world):
    good, bad = 0, COMMITS
    world.fails(good), world.fails(bad)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if world.fails(middle) else (middle, bad)
    return bad, None


def git_bayesect(world):
    """It numbers commits from the newest, and names the oldest that has the new behaviour."""
    bisector = Bisector(np.ones(COMMITS + 1))
    for index in (0, COMMITS):
        bisector.record(index, world.fails(COMMITS - index))
    with np.errstate(all="ignore"):
        while bisector.distribution.max() < CONFIDENCE and world.runs < 5000:
            index = bisector.select()
            bisector.record(index, world.fails(COMMITS - index))
    return COMMITS - int(bisector.distribution.argmax()), bisector.distribution.max()


def measure(tool, rate, trials, *arguments):
    worlds = [World(seed, rate) for seed in range(trials)]
    answers = [tool(world, *arguments) for world in worlds]
    wrong = sum(answer != w.culprit for (answer, _), w in zip(answers, worlds, strict=True))
    claimed = sum(1 - confidence for _, confidence in answers if confidence is not None)
    return wrong, claimed, mean(w.cost for w in worlds), mean(len(w.built) for w in worlds)


def main(trials):
    steady = measure(mgx_bisect, 1.0, trials)[2]
    print(
        f"rate  tool          wrong of {trials}  expected by its claims  builds   cost  vs steady"
    )
    for rate in (1.0, 0.9, 0.5, 0.2):
        for tool in (mgx_bisect, git_bisect, git_bayesect):
            wrong, claimed, cost, builds = measure(tool, rate, trials)
            expected = "-" if tool is git_bisect else f"{claimed:.1f}"
            print(
                f"{rate:<5} {tool.__name__:<13} {wrong:12} {expected:>23} "
                f"{builds:7.1f} {cost:6.0f} {cost / steady:9.2f}x",
                flush=True,
            )
    print("\nCalibration, at rates drawn evenly from 0.2 to 1:")
    for confidence in (0.8, 0.9, 0.99):
        rates = np.linspace(0.2, 1, 10)
        rows = [measure(mgx_bisect, rate, trials // 5, confidence) for rate in rates]
        wrong, claimed = (sum(row[i] for row in rows) for i in (0, 1))
        print(f"  --confidence {confidence}: {wrong} wrong of {2 * trials}, {claimed:.1f} expected")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
