"""What the commits that a conclusion rests on must show before they are named.

Each is run in this search, since an earlier run's observations may rest on something that has
changed. And one failure may be the machine's doing, so a failure must be seen twice.
"""

from collections.abc import Iterable

from mgx_bisect.bisect import belief
from mgx_bisect.bisect.observations import Tallies, Tally, Verdict
from mgx_bisect.bisect.sampling import FAILURES_TO_BE_SURE, Standard, needs_run

_FAILURES_TO_CONVICT = 2
_RUNS_OF_ANOTHER_FAILURE = 4
_MARGIN = 3


def _standard(tallies: Iterable[Tally], confidence: float) -> Standard:
    """For passes at a commit that has failed. A lone failure says nothing of the rate."""
    sure = {str(i): tally for i, tally in enumerate(tallies) if tally.fails >= _FAILURES_TO_CONVICT}
    return Standard(1 - (1 - confidence) / _MARGIN, belief.runs_at_failing_commits(sure))


def strays(tallies: Tallies, confidence: float) -> list[str]:
    """The commits that failed once, and have passed too often to have the bug."""
    standard = _standard(tallies.values(), confidence)
    once = {c: t for c, t in tallies.items() if t.fails == 1 and t.passes and standard.rate[0]}
    return [c for c, t in once.items() if not needs_run(Tally(Verdict.GOOD, t.passes), standard)]


def rests_on_too_few_runs(tally: Tally, runs: int, unsteady: bool) -> bool:
    """`runs` counts those of partial builds too, if they agree. `unsteady` says that the runs of
    some commit differ, so that another failure in several runs may yet be chance."""
    if tally.wording and not tally.passes:
        return runs < (FAILURES_TO_BE_SURE if unsteady else _RUNS_OF_ANOTHER_FAILURE)
    if tally.verdict is Verdict.DIFFERENT_FAILURE:
        return runs < _FAILURES_TO_CONVICT
    failures = _FAILURES_TO_CONVICT if tally.passes or runs < _FAILURES_TO_CONVICT else 1
    return tally.verdict is Verdict.BAD and needs_run(tally, Standard(failures=failures))


def contradicts(now: Tally, then: Tally, earlier: Tallies, confidence: float) -> bool:
    """Whether this search's runs of a commit disagree with earlier ones, beyond luck."""
    if Verdict.UNSETTLED in (now.verdict, then.verdict):
        return False
    flaky = any(tally.fails and tally.passes for tally in earlier.values())
    if flaky and {now.verdict, then.verdict} == {Verdict.GOOD, Verdict.BAD}:
        return now.verdict is Verdict.GOOD and not needs_run(
            now, _standard(earlier.values(), confidence)
        )
    return (now.verdict, bool(now.wording)) != (then.verdict, bool(then.wording))
