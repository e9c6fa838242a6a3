"""One question, from its arguments to a stored result."""

import time
from functools import cache, partial

from mgx_bisect.errors import BadInputError
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.run.after_culprit import follow_up
from mgx_bisect.run.crosscheck import check_on_gpu
from mgx_bisect.search import rocm_selection
from mgx_bisect.search.notes import unapplied_patches
from mgx_bisect.search.outcome import SearchOutcome
from mgx_bisect.search.pin_search import pin_sections
from mgx_bisect.search.results import make_result
from mgx_bisect.search.searcher import Searcher
from mgx_bisect.setup.arguments import for_gpu_form, resolve
from mgx_bisect.setup.questions import resolve_revisions
from mgx_bisect.store.result import Result, Section


def run(settings: Settings, workspace: Workspace) -> Result:
    result, experiment, outcome = _find(settings, workspace)
    return follow_up(result, settings, workspace, experiment, outcome)


def _find(settings: Settings, workspace: Workspace) -> tuple[Result, Experiment, SearchOutcome]:
    """A case with two forms and no --target is searched on the host, and checked on a GPU."""
    setup = resolve(settings, workspace, searching=True)
    two_forms = setup.loaded and len(setup.loaded.forms) > 1 and not setup.settings.target
    # With no --target the GPU is optional, unless one was asked for.
    on_gpu = cache(partial(resolve, for_gpu_form(settings), workspace, loaded=setup.loaded))
    if workspace.is_local:
        (on_gpu() if two_forms and settings.gpu else setup).require_device()
    experiment = setup.open(workspace)
    result, outcome = _investigate(experiment, setup.settings)
    if not two_forms:
        return result, experiment, outcome

    section, disagrees = check_on_gpu(experiment, result, on_gpu)
    _add(workspace, result, section)
    if not disagrees:
        return result, experiment, outcome

    workspace.say(f"{section.text} Going on with the GPU form.")
    try:
        experiment = on_gpu().open(workspace)
        result, outcome = _investigate(experiment, on_gpu().settings)
    except BadInputError as error:
        raise BadInputError(f"{section.text}\nThe GPU form cannot be searched: {error}") from error
    text = f"{section.text} This result rests on the GPU form."
    _add(workspace, result, Section(title=section.title, text=text))
    return result, experiment, outcome


def _investigate(experiment: Experiment, settings: Settings) -> tuple[Result, SearchOutcome]:
    """Search, tell the source from the ROCm and the pins, and store the result as a run."""
    question, revisions = resolve_revisions(experiment, settings)
    workspace, case = experiment.workspace, experiment.case
    started, searcher = time.time(), Searcher(settings)
    for assumption in case.form.assumptions(case.files(workspace.home)):
        workspace.say(assumption)
    for name in unapplied_patches(experiment, [question.bad, question.far_end]):
        workspace.say(f"Warning: the patch {name} applies to neither end of the range.")
    searcher.prepare(rocm_selection.first_choice(experiment, question))
    with workspace.store.new_run(case.name) as number:
        outcome = rocm_selection.search(searcher, experiment, question)
        result = make_result(outcome, number, settings, revisions, started)
        workspace.store.save(result)
        for section in pin_sections(searcher, outcome):
            _add(workspace, result, section)
    return result, outcome


def _add(workspace: Workspace, result: Result, section: Section) -> None:
    """Each finding is stored as it comes, since the next may be hours away."""
    result.sections.append(section)
    result.seconds = time.time() - result.started
    workspace.store.save(result)
