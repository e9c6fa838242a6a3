"""Spares a case on the virtual GPU its values, where it fails before any is read.

At each commit or try that passes, they would take the reference target's run, and the kernels'.
"""

from dataclasses import dataclass

from mgx_bisect.bisect.observations import COMPUTED, Observation, Verdict
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.lab.observer import Observer


@dataclass(frozen=True)
class WithoutValues:
    case: SelectedCase
    new_runs: list[Observation]  # those that were made to show it


def without_values(failing: Observer, any_failure: bool) -> WithoutValues | None:
    """None if the case is to stay as it is. `failing` observes it where it should fail."""
    case = failing.testbed.case
    if not (case.virtual and case.form.may_check_values and case.recipe.relocatable):
        return None
    if case.form.kind == "numbers" or (plain := case.changed(values=False)).form.checks_values:
        return None
    observer = failing.with_case(plain)
    known = observer.known()
    runs = known or [observer.observe()]
    verdict = plain.form.oracle(any_failure).tally(runs).verdict
    computed = any(COMPUTED in run.facts.items() for run in runs)
    if computed or verdict not in (Verdict.BAD, Verdict.UNSETTLED):
        return None
    failing.testbed.workspace.say("It fails before it reads a value, so no values are checked.")
    return WithoutValues(plain, [] if known else runs)
