"""One question, from its arguments to a stored result."""

import time
from functools import cache, partial

from mgx_bisect.bisect.answers import Question
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.errors import BadInputError
from mgx_bisect.home import Home
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.local import LabFactory, LocalLab
from mgx_bisect.lab.watcher import Watcher
from mgx_bisect.run.crosscheck import check_on_gpu
from mgx_bisect.run.follow_up import follow_up
from mgx_bisect.search import rocm_selection
from mgx_bisect.search.history_notes import unapplied_patches
from mgx_bisect.search.pin_search import pin_sections
from mgx_bisect.search.results import make_result
from mgx_bisect.search.searcher import Searcher
from mgx_bisect.setup.arguments import Setup, for_gpu_form, resolve
from mgx_bisect.setup.questions import resolve_revisions
from mgx_bisect.store.database import Store
from mgx_bisect.store.result import Result, Revision, Section, Settings


def investigate(
    experiment: Experiment,
    question: Question,
    revisions: dict[str, Revision],
    settings: Settings,
    watcher: Watcher,
) -> Result:
    """Search, tell the source from the ROCm and the pins, and store the result as a run."""
    started, searcher, store = time.time(), Searcher(settings, watcher), experiment.store
    for assumption in experiment.case.form.assumptions(experiment.case.files(store.home)):
        watcher.say(assumption)
    for name in unapplied_patches(experiment, [question.bad, question.far_end]):
        watcher.say(f"Warning: the patch {name} applies to neither end of the range.")
    searcher.prepare(rocm_selection.first_choice(experiment, question))
    with store.new_run(experiment.case.name) as number:
        outcome = rocm_selection.search(searcher, experiment, question)
        result = make_result(
            outcome.bisection, outcome.conclusion, number, settings, revisions, started
        )
        result = _extend(store, result, *outcome.sections)
        for section in pin_sections(searcher, outcome):
            result = _extend(store, result, section)
    return result


def _extend(store: Store, result: Result, *sections: Section) -> Result:
    """Each finding is stored as it comes, since the next may be hours away."""
    more = {"sections": [*result.sections, *sections], "seconds": time.time() - result.started}
    store.save(result := result.model_copy(update=more))
    return result


def answer(
    searcher: Searcher, experiment: Experiment, question: Question, oracle: Oracle
) -> Result:
    """One search for what the oracle calls bad, stored as a run."""
    started, ends = (
        time.time(),
        {"good": question.good, "bad": question.bad, "since": question.floor},
    )
    revisions = {name: Revision(given=c, commit=c, how="swept") for name, c in ends.items() if c}
    with experiment.store.new_run(experiment.case.name) as number:
        outcome = searcher.search(experiment, question, oracle)
        facts = number, searcher.settings, revisions, started
        return _extend(experiment.store, make_result(outcome.bisection, outcome.conclusion, *facts))


def run(
    settings: Settings, home: Home, watcher: Watcher | None = None, lab: LabFactory = LocalLab
) -> Result:
    watcher = watcher or Watcher()
    result = _find(settings, home, watcher, lab)
    steps = {"find_fix": settings.find_fix, "explain": settings.explain, "reduce": settings.reduce}
    return follow_up(result, home, watcher, lab, **steps)


def _find(settings: Settings, home: Home, watcher: Watcher, lab: LabFactory) -> Result:
    setup = resolve(settings, home, watcher, lab, searching=True)
    two_forms = setup.loaded and len(setup.loaded.forms) > 1 and not setup.settings.target
    # With no --target the GPU is optional, unless one was asked for.
    on_gpu = cache(partial(resolve, for_gpu_form(settings), home, loaded=setup.loaded))
    if lab is LocalLab:
        (on_gpu() if two_forms and settings.gpu else setup).require_device()
    experiment = setup.open(home, watcher, lab)

    def search(setup: Setup, experiment: Experiment) -> Result:
        question, revisions = resolve_revisions(experiment, setup.settings, watcher)
        return investigate(experiment, question, revisions, setup.settings, watcher)

    result = search(setup, experiment)
    if not two_forms:
        return result
    section, disagrees = check_on_gpu(experiment, result, on_gpu, watcher)
    result = _extend(experiment.store, result, section)
    if not disagrees:
        return result
    watcher.say(f"{section.text} Going on with the GPU form.")
    try:
        again = search(on_gpu(), on_gpu().open(home, watcher, lab))
    except BadInputError as error:
        raise BadInputError(f"{section.text}\nThe GPU form cannot be searched: {error}") from error
    text = f"{section.text} This result rests on the GPU form."
    return _extend(experiment.store, again, section.model_copy(update={"text": text}))
