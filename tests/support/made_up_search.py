"""A search over a made-up history, with outputs looked up instead of builds run."""

from dataclasses import dataclass

from mgx_bisect.bisect.answers import Question
from mgx_bisect.bisect.choice import Guide
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.bisect.planner import Planner
from mgx_bisect.oracles.judge import Judge, Rules

OUTCOMES = {
    "G": (Stage.RUN, 0, "ok"),
    "B": (Stage.RUN, 1, "boom"),
    "D": (Stage.RUN, 1, "something else"),
    "U": (Stage.BUILD, 1, "error: no"),
}


def straight(length):
    return Graph({str(i): (str(i - 1),) if i else () for i in reversed(range(length))})


@dataclass
class Searched:
    conclusion: object
    runs: list  # (commit, exact), in order
    planner: Planner

    @property
    def probed(self):
        return list(dict.fromkeys(commit for commit, _ in self.runs))

    @property
    def notes(self):
        return " ".join(self.conclusion.notes)


def search(graph, state, good, bad, *, guide=None, rough=None, earlier=(), jobs=1, **asked):
    """`state` gives a commit's outcome. `rough`, if given, is what a short cut shows instead."""
    confirm, late = asked.pop("confirm", True), asked.pop("late", False)
    planner = Planner(
        Question(graph, bad, good, **asked),
        Judge(Rules(expect="boom")),
        [Observation(commit, *OUTCOMES[state(commit)]) for commit in earlier],
        guide=lambda *_: guide or Guide(rerun_share=0.02),
        confirm=confirm,
        late_good_end=late,
    )
    runs = []
    while (step := planner.step(jobs)).need:
        for commit in step.need.commits[:jobs]:
            exact = step.exact[commit] or not rough
            outcome = OUTCOMES[(state if exact else rough)(commit)]
            planner.record(Observation(commit, *outcome, exact=exact))
            runs.append((commit, exact))
        assert step.need.commits and len(runs) < 3000
    return Searched(step.conclusion, runs, planner)


def along(states, good=0, bad=-1, **options):
    good, bad = (None if i is None else str(i % len(states)) for i in (good, bad))
    return search(straight(len(states)), lambda c: states[int(c)], good, bad, **options)
