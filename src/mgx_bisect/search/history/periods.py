"""The history of a case: where its outcome changes, and what it does in between."""

from collections.abc import Sequence

from mgx_bisect.bisect.answers import Ambiguous, Conclusion, Direction, Found, OutcomeChange
from mgx_bisect.bisect.observations import Tallies, Tally, Verdict
from mgx_bisect.bisect.reasons import Reason, reason_of
from mgx_bisect.oracles.failure import is_alarm
from mgx_bisect.oracles.failure_text import normal_lines
from mgx_bisect.store.result import Period
from mgx_bisect.text import clip


def changes_of(conclusion: Conclusion, tallies: Tallies) -> tuple[OutcomeChange, ...]:
    """The changes of the failure, after the one from passing to failing if that was found."""
    pair = conclusion.rests_on[:2]
    if (
        not isinstance(conclusion, Found | Ambiguous)
        or tallies[pair[0]].verdict is not Verdict.GOOD
    ):
        return conclusion.changes
    first = OutcomeChange(pair[0], pair[1], conclusion.direction, conclusion.candidates)
    return (first, *conclusion.changes)


def periods_of(changes: Sequence[OutcomeChange], tallies: Tallies) -> list[Period]:
    """In the order of time. Of a way back to a fork and on again, only the second part."""
    forward = [each for each in changes if each.direction is Direction.BREAK]
    steps = [(each.before, each.after, each) for each in forward]
    steps = steps or [(each.after, each.before, each) for each in reversed(changes)]
    periods = [_period(tallies[old]) for old, _, _ in steps[:1]]
    for old, new, change in steps:
        period = _period(tallies[new], tallies[old])
        period.since, period.pinned = change.commit, len(change.commits) == 1
        periods.append(period)
    return periods


def _period(tally: Tally, previous: Tally | None = None) -> Period:
    other = reason_of(tally.reason) is Reason.ANOTHER_FAILURE  # which a sweep counts as good
    if tally.verdict is Verdict.GOOD and not other:
        return Period(since=None, passes=True)
    failure = tally.reason
    if previous and previous.reason == failure and previous.shown and tally.shown:
        old, new = normal_lines(previous.shown.output), normal_lines(tally.shown.output)
        if added := sorted((x for x in new if x not in old), key=lambda x: not is_alarm(x)):
            failure = f"the same, and it prints: {clip(new[added[0]].strip(), 300)}"
    return Period(since=None, passes=False, failure=failure)
