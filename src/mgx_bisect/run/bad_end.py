"""Observes the bad end ahead of a search, as that search will, so that no run is wasted."""

from mgx_bisect.bisect.answers import Question
from mgx_bisect.bisect.reasons import Purpose
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.observer import Observer
from mgx_bisect.search import rocm_selection
from mgx_bisect.search.prober import Prober


def bad_end_observer(experiment: Experiment, question: Question, any_failure: bool) -> Observer:
    chosen = rocm_selection.first_choice(experiment, question)
    probing = Prober(chosen, question.bad, chosen.case.form.oracle(any_failure), jobs=1).experiment
    return Observer(probing, question.bad, Purpose.BAD_END, exact=False, kernels=True)
