"""How far passes can be trusted.

The model: commits on one side of a gap never fail, and those on the other fail at some rate. Every
gap is equally likely beforehand, and a rate is likelier the lower it is (as 1 / rate), since it is
rare failures that mislead. A failure with the right signature is always real, so only passes are in
doubt. The rate is integrated out, so a case that has failed a few times in a row is not thereby
taken to fail always.
"""

import math
from collections.abc import Sequence

from mgx_bisect.bisect.observations import Tallies, Tally

# Failing, passing and failing again is more often a lucky pass than a bug that came back.
_ODDS_OF_A_RETURN = 0.05
# The rarest failure that the bad end is run often enough to show.
_RAREST_RATE = 0.2


def runs_to_clear(confidence: float) -> int:
    """How often the bad end must pass before the failure is called not reproduced."""
    return math.ceil(math.log((1 - confidence) / 10) / math.log(1 - _RAREST_RATE))


def runs_at_failing_commits(tallies: Tallies) -> tuple[int, int]:
    """The failures and the passes, over the commits that are known to have the bug."""
    failing = [tally for tally in tallies.values() if tally.fails]
    return sum(tally.fails for tally in failing), sum(tally.passes for tally in failing)


def chance_of_luck(run_of_passes: int, fails: int, passes: int) -> float:
    """The chance of so many passes in a row at commits that have the bug."""

    def log_beta(extra: int) -> float:
        return math.lgamma(1 + passes + extra) - math.lgamma(1 + fails + passes + extra)

    return math.exp(log_beta(run_of_passes) - log_beta(0))


def doubt(behind: Sequence[tuple[int, Tally]], gaps_ahead: int, fails: int, passes: int) -> float:
    """The chance that the last commit to pass has the bug after all.

    `behind` holds the position and tally of each tested commit up to that one, in order, and
    `gaps_ahead` counts the gaps from there to the next failure.
    """
    mass, lucky = 0.0, 0
    previous = [-1, *(position for position, _ in behind)]
    for i in reversed(range(len(behind))):
        position, tally = behind[i]
        lucky += 0 if tally.fails else tally.passes
        mass += (position - previous[i]) * chance_of_luck(lucky, fails, passes)
    returned = any(tally.fails for _, tally in behind)
    return mass / (mass + gaps_ahead * (_ODDS_OF_A_RETURN if returned else 1))
