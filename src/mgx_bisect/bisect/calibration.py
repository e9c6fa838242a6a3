"""Teaches an oracle what failing looks like, where there is no search to do that."""

from collections.abc import Callable

from mgx_bisect.bisect.answers import Concluded, Conclusion, Need, Question
from mgx_bisect.bisect.observations import Observation, Observations
from mgx_bisect.bisect.planner import Oracle


def calibrate(
    oracle: Oracle,
    question: Question,
    seen: dict[str, list[Observation]],
    observe: Callable[[str], Observation],
    view: Callable[[list[Observation]], list[Observation]] = list,
) -> Conclusion | None:
    """Adds to `seen` each run that the oracle asks for, and shows it the `view` of each commit's.

    Returns a conclusion if the ends leave nothing to learn.
    """
    while True:
        shown: Observations = {commit: view(runs) for commit, runs in seen.items() if runs}
        try:
            oracle.calibrate(question, shown)
        except Need as need:
            commit = need.commits[0]
            seen.setdefault(commit, []).append(observe(commit))
        except Concluded as ended:
            return ended.conclusion
        else:
            return None
