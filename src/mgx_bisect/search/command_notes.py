"""What a result says of the files that a user's own commands saw and wrote."""

from collections.abc import Iterator

from mgx_bisect.bisect.answers import Found
from mgx_bisect.bisect.observations import ISOLATED, LEFT_IN, STALE_FILES
from mgx_bisect.bisect.reasons import Reason
from mgx_bisect.search.outcome import SearchOutcome


def of_command(outcome: SearchOutcome) -> Iterator[str]:
    tallies = (outcome.tallies.get(commit) for commit in outcome.conclusion.rests_on[:2])
    shown = [tally.shown for tally in tallies if tally and tally.shown]
    for each in shown:
        if STALE_FILES in each.facts:
            yield Reason.STALE_FILES(commit=each.commit, paths=each.facts[STALE_FILES])
    if outcome.latest and LEFT_IN in outcome.latest.facts:
        yield Reason.LEFT_IN(paths=outcome.latest.facts[LEFT_IN])
    isolated = [each.facts[ISOLATED] for each in shown if ISOLATED in each.facts]
    if isolated and not isinstance(outcome.conclusion, Found):
        yield Reason.ISOLATED(paths=isolated[0])
