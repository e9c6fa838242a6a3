"""Takes a model down to the smallest that is seen to fail as it does, with no short cut."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from mgx_bisect.bisect.observations import Observation, Verdict
from mgx_bisect.bisect.sampling import Standard
from mgx_bisect.errors import BadInputError
from mgx_bisect.intake.draft import Draft
from mgx_bisect.reduce.formats.format import Written
from mgx_bisect.reduce.judge import CandidateJudge, learn, with_rate
from mgx_bisect.reduce.original import Original
from mgx_bisect.reduce.search import Candidate, ReductionSearch
from mgx_bisect.reduce.sides import Sides
from mgx_bisect.reduce.tries import OutOfTimeError, Tries, TryCount, names_in


@dataclass(frozen=True)
class Smallest:
    candidate: Candidate
    written: Written
    draft: Draft
    shown: Observation  # a run in which it fails
    judge: CandidateJudge
    tries: TryCount
    finished: bool  # False if the budget ran out


def shrink(
    original: Original, sides: Sides, standard: Standard, any_failure: bool, budget: float | None
) -> Smallest:
    """With short cuts first. What they lead to must fail without them, or they are given up."""
    counted, why, deadline = TryCount(), "", None
    for exact in (False, True):
        sides = sides.changed(purpose="the original", exact=exact)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: original.format)  # read while the original runs
            judge = learn(original, sides, standard, any_failure)
        if not judge:
            continue
        tries = Tries(original, sides, judge, counted)
        search = ReductionSearch(original.format, original.options, tries.verdict)
        if not search.start():
            why = "It fails in another way, or not at all, once it is written out anew."
            continue
        if deadline is None and budget is not None:
            deadline = time.monotonic() + budget
        finished = _shrink_until(deadline, search, tries)

        best, names = search.best, names_in(original, search.best)
        written = original.written(best, final=True)
        draft = original.draft(best, written)
        confirming = sides.changed(purpose="confirming", exact=True)
        with confirming.with_draft(draft, original.as_confirmed(draft.table)) as small:
            tally = judge.of_result(small, names)
        turned_flaky = tally.fails and tally.passes and not judge.flaky
        standard = with_rate(judge.standard, tally) if turned_flaky else judge.standard
        if turned_flaky and not exact:
            sides.workspace.say("It does not always fail. Starting again, with more runs.")
            continue
        if tally.verdict is Verdict.BAD and tally.shown:
            if expect := original.form.expect:
                draft.table["expect"] = judge.failure.expectation(expect, tally.shown, names)
            judge = replace(judge, standard=standard)
            return Smallest(best, written, draft, tally.shown, judge, counted, finished)
        why = f"What it came down to is {tally.verdict} when it is run again. {tally.reason}"
        if not exact:
            sides.workspace.say(f"{why.strip()}\nStarting again, with no short cuts.")
    raise BadInputError(f"{original.case.name} cannot be reduced. {why}".strip())


def _shrink_until(deadline: float | None, search: ReductionSearch, tries: Tries) -> bool:
    """Whether it came to its end. Weights and names are replaced even if it did not."""
    search.verdict = partial(tries.verdict, deadline=deadline)
    try:
        search.shrink()
    except OutOfTimeError:
        search.verdict = tries.verdict
        search.hide(thorough=False)
        return False
    return True
