"""Spares a search on the virtual GPU the values, where its bad end fails before any is read.

At each commit that passes, they would take the reference target's build and run, and the kernels'.
"""

from dataclasses import dataclass

from mgx_bisect.bisect.answers import Question
from mgx_bisect.bisect.observations import COMPUTED, Verdict
from mgx_bisect.bisect.reasons import Purpose
from mgx_bisect.cases.kinds.base import MigraphxForm
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.observer import Observer
from mgx_bisect.search import rocm_selection
from mgx_bisect.search.journal import CommitLog
from mgx_bisect.search.prober import Prober
from mgx_bisect.search.searcher import Searcher


@dataclass(frozen=True)
class WithoutValues:
    experiment: Experiment
    logs: dict[str, CommitLog]  # the run that showed it, if that is new


def without_values(
    searcher: Searcher, experiment: Experiment, question: Question
) -> WithoutValues | None:
    """None if the case is to be searched as it is."""
    case, bad = experiment.case, question.bad
    if not (case.virtual and isinstance(case.form, MigraphxForm) and case.recipe.relocatable):
        return None
    if not (case.form.checks_values or case.form.may_check_values) or bad in question.skipped:
        return None
    plain = experiment.with_case(case.changed(values=False))
    if plain.case.form.checks_values:
        return None
    oracle = plain.case.form.oracle(searcher.settings.any_failure)
    # As the search will observe its bad end, so that this run is not wasted.
    probing = Prober(rocm_selection.first_choice(plain, question), bad, oracle, jobs=1).experiment
    observer = Observer(probing, bad, Purpose.BAD_END, exact=False, kernels=True)
    known = observer.known()
    runs = known or [observer.observe()]
    tally = oracle.tally(runs)
    if tally.verdict not in (Verdict.BAD, Verdict.UNSETTLED):
        return None
    if any(COMPUTED in run.facts.items() for run in runs):
        return None
    if not known:
        experiment.workspace.watcher.observed(runs[0], tally, Purpose.BAD_END)
    return WithoutValues(plain, {} if known else {bad: CommitLog(Purpose.BAD_END, runs)})
