"""Tests an end of the range with the culprit, or only some of its hunks, undone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from mgx_bisect.bisect.answers import Direction
from mgx_bisect.bisect.observations import Tally, Verdict
from mgx_bisect.explain.hunk_search import Causes
from mgx_bisect.explain.trials import TimeBudget
from mgx_bisect.git import Checkout, Patch
from mgx_bisect.git.hunks import Hunk, as_patch
from mgx_bisect.home import write_atomically
from mgx_bisect.search.reopening import Rerun, end_of
from mgx_bisect.store.explanation import Revert
from mgx_bisect.text import short

_DECISIVE = ("cures", "breaks-again")
_NOT_JUDGED = ("does-not-apply", "untestable")
_MOST_TRIES = 8


@dataclass(frozen=True)
class Reverted:
    outcome: str  # one of the words in `_outcome`, or "does-not-apply"
    text: str
    cure: Revert | None = None

    @property
    def is_decisive(self) -> bool:
        return self.outcome in _DECISIVE


def revert_hunks(rerun: Rerun, causes: Causes, budget: TimeBudget) -> Reverted | None:
    """Undoes the hunks that matter. Since the rest of the commit or later commits may need some of
    them, it goes on to undo fewer. None if the commit has no more to keep than a whole revert."""
    needed, *others = causes.sets
    singly = [[hunk] for hunk in needed]
    but_one = [[hunk for hunk in needed if hunk is not kept] for kept in needed]
    first, tries = None, 0
    for some in dict.fromkeys(map(tuple, filter(None, [needed, *singly, *but_one]))):
        undone = [*some, *chain(*others)]
        if not (kept := [hunk for hunk in causes.hunks if hunk not in undone]):
            continue
        reverted = revert(rerun, budget, kept)
        if len(some) == len(needed):
            first = reverted
        elif reverted.is_decisive:
            places = ", ".join(f"{h.path}:{h.line}" if h.line else h.path for h in undone)
            return replace(reverted, text=f"{reverted.text} It undoes only {places}.")
        if reverted.outcome != "does-not-apply":
            tries += 1
        # Where all of them are undone to no effect, fewer will have none either.
        if tries == _MOST_TRIES or (first and first.outcome not in _NOT_JUDGED):
            break
    return first


def revert(rerun: Rerun, budget: TimeBudget, kept: Sequence[Hunk] = ()) -> Reverted:
    """Undoes all hunks but those kept. A fix is undone at the good end, which should then fail."""
    result, experiment = rerun.result, rerun.experiment
    culprit, broke = str(result.culprit), result.direction is Direction.BREAK
    end = end_of(result, Verdict.BAD if broke else Verdict.GOOD) or culprit
    if not experiment.repository.holds(end, culprit):
        end = culprit  # it is on the other end's branch
    with experiment.home.scratch() as scratch:
        checkout = Checkout(experiment.repository, scratch)
        patches = [Patch("kept", as_patch(kept))] if kept else []
        undone, applied = checkout.patched(str(result.parent), patches)
        exactly = checkout.carry(culprit, undone, end) if len(applied) == len(patches) else None
        tree = exactly or (checkout.carry_loosely(culprit, undone, end) if applied else None)
        diff = checkout.diff(end, tree) if tree else b""
    why = "it is undone there already" if exactly else "later commits change the same lines"
    conflict = Reverted("does-not-apply", f"The revert does not apply to {short(end)}: {why}.")
    if not diff:
        return conflict
    patch = Patch(f"revert of {short(culprit)}", diff)
    tally = budget.tally(rerun, rerun.oracle_of_ends(), end, patch)
    outcome, text = _outcome(tally, short(end), broke)
    if outcome != "cures":
        return Reverted(outcome, text) if exactly or outcome in _DECISIVE else conflict
    file = experiment.home.data / "runs" / str(result.run) / "revert.patch"
    write_atomically(file, diff)
    shown = diff.decode(errors="replace")
    cure = Revert(commit=end, only_hunks=bool(kept), patch=shown, file=str(file))
    return Reverted(outcome, text, cure)


def _outcome(tally: Tally, end: str, broke: bool) -> tuple[str, str]:
    if not tally.verdict.testable:
        return "untestable", f"{end} cannot be judged then ({tally.verdict}): {tally.reason}"
    if tally.verdict is Verdict.GOOD:
        if broke:
            return "cures", f"{end} passes, so the revert cures it."
        return "still-fixed", f"{end} still passes, so a later commit fixes it too."
    if broke:
        return "does-not-cure", f"{end} still fails, so the revert does not cure it: {tally.reason}"
    return "breaks-again", f"{end} fails again, so that commit is what keeps it fixed."
