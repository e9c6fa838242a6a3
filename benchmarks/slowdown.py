"""How often a search by a noisy measurement is right: python benchmarks/slowdown.py [TRIALS]

The real search and the real oracle run on a line of 200 commits. Only the measurements are made up,
from a seeded generator.
"""

import random
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from mgx_bisect.bisect.answers import Conclusion, Found, Question
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.bisect.planner import Planner
from mgx_bisect.oracles.judge import Rules
from mgx_bisect.oracles.speed import Metric, SpeedJudge

LENGTH = 200


@dataclass(frozen=True)
class Scenario:
    slowdown: float
    noise: float = 0.05  # the standard deviation, as a share of the time
    spikes: float = 0.0  # the share of runs that take three times as long


SCENARIOS = {
    "20% slower, 5% noise": Scenario(0.20),
    "no slowdown, 5% noise": Scenario(0.0),
    "10% slower, 5% noise": Scenario(0.10),
    "20% slower, 5% noise, 1 run in 20 takes 3x": Scenario(0.20, spikes=0.05),
    "no slowdown, 5% noise, 1 run in 20 takes 3x": Scenario(0.0, spikes=0.05),
}


def search(measure: Callable[[int], float], length: int = LENGTH) -> tuple[Conclusion, int]:
    """The conclusion about the commits "0", "1" and so on, and the runs that it took."""
    graph = Graph({str(i): (str(i - 1),) if i else () for i in reversed(range(length))})
    oracle = SpeedJudge(Rules(), Metric(r"took (\S+)"))
    planner, runs = Planner(Question(graph, str(length - 1), "0"), oracle), 0
    while need := (step := planner.step()).need:
        commit, runs = need.commits[0], runs + 1
        planner.record(Observation(commit, Stage.RUN, 0, f"took {measure(int(commit))}\n"))
    assert step.conclusion
    return step.conclusion, runs


def trial(scenario: Scenario, seed: int) -> tuple[str, int]:
    chance = random.Random(seed)
    culprit = chance.randrange(1, LENGTH)

    def measure(commit: int) -> float:
        time = 1 + scenario.slowdown if commit >= culprit else 1
        spike = 3 if chance.random() < scenario.spikes else 1
        return time * spike * chance.gauss(1, scenario.noise)

    conclusion, runs = search(measure)
    if not isinstance(conclusion, Found):
        return "no culprit", runs
    return "right" if scenario.slowdown and conclusion.culprit == str(culprit) else "wrong", runs


def main(trials: int) -> None:
    print(f"{trials} trials each{'right':>36}{'wrong':>7}{'no culprit':>12}{'mean runs':>11}")
    for name, scenario in SCENARIOS.items():
        outcomes, runs = zip(*(trial(scenario, seed) for seed in range(trials)), strict=True)
        n = Counter(outcomes)
        row = f"{n['right']:>6}{n['wrong']:>7}{n['no culprit']:>12}{sum(runs) / trials:>11.0f}"
        print(f"{name:<45}{row}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
