"""The history of a case: where its outcome changes, and what it does in between."""

from collections.abc import Sequence

from mgx_bisect.bisect.answers import Ambiguous, Conclusion, Direction, Found, OutcomeChange
from mgx_bisect.bisect.observations import Tallies, Verdict
from mgx_bisect.bisect.reasons import Reason, reason_of
from mgx_bisect.store.result import Period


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
    sides = [(each.before, each.after) for each in changes]
    if changes and all(each.direction is Direction.FIX for each in changes):
        changes, sides = changes[::-1], [(after, before) for before, after in reversed(sides)]

    def period(commit: str, change: OutcomeChange | None) -> Period:
        tally = tallies[commit]
        other = reason_of(tally.reason) is Reason.ANOTHER_FAILURE  # which a sweep counts as good
        passes = tally.verdict is Verdict.GOOD and not other
        return Period(
            since=change.commit if change else None,
            pinned=not change or len(change.commits) == 1,
            passes=passes,
            failure="" if passes else tally.reason,
        )

    first = [period(before, None) for before, _ in sides[:1]]
    return first + [period(after, each) for (_, after), each in zip(sides, changes, strict=True)]
