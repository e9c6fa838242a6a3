"""How often a commit is run before its verdict is believed. Every command goes by `needs_run`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mgx_bisect.bisect import belief
from mgx_bisect.bisect.observations import Observation, Tally, Verdict

# Enough to see what varies in a failure, and whether it is flaky.
FAILURES_TO_LEARN = 3
# Before two failures are called different: what varies may just not have varied yet.
FAILURES_TO_BE_SURE = 12
MOST_RUNS = 100


@dataclass(frozen=True)
class Standard:
    """What is known of a failure, and how sure to be. The default believes the first verdict."""

    confidence: float = 0.99
    rate: tuple[int, int] = (0, 0)  # the failures and the passes at commits that have the bug
    earlier_passes: int = 0  # in a row, at the commits just before this one
    doubt: float | None = None  # the chance that a pass is luck, where a whole search gives it
    expects_failure: bool = False  # so that one that is rare gets its chance
    failures: int = 0  # how many to see, if one will not do
    failures_in_a_row: int = 0  # that show that a case which was flaky now always fails
    most_runs: int = MOST_RUNS  # to wait for more failures


def needs_run(tally: Tally | None, standard: Standard) -> bool:
    if tally is None or tally.verdict is Verdict.UNSETTLED:
        return True
    runs = tally.passes + tally.fails
    if tally.verdict is Verdict.BAD:
        unbroken = not tally.passes and runs < min(standard.failures_in_a_row, MOST_RUNS)
        return unbroken or (tally.fails < standard.failures and runs < standard.most_runs)
    if tally.verdict is not Verdict.GOOD:
        return False
    if standard.expects_failure:
        return runs < belief.runs_to_clear(standard.confidence)
    if standard.doubt is not None:
        return standard.doubt > 1 - standard.confidence
    luck = belief.chance_of_luck(runs + standard.earlier_passes, *standard.rate)
    return standard.rate[0] > 0 and runs < MOST_RUNS and luck > 1 - standard.confidence


def sample(
    tally: Callable[[Sequence[Observation]], Tally],
    observe: Callable[[], Observation],
    seen: list[Observation],
    standard: Standard,
) -> Tally:
    """Add to the runs of one commit until its verdict meets the standard."""
    while not seen or needs_run(tally(seen), standard):
        seen.append(observe())
    return tally(seen)
