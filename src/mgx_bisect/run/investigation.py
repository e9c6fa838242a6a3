"""One search of one form of a case, stored as a run."""

import time

from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.search import rocm_selection
from mgx_bisect.search.notes import unapplied_patches
from mgx_bisect.search.outcome import SearchOutcome
from mgx_bisect.search.pin_search import pin_sections
from mgx_bisect.search.results import make_result
from mgx_bisect.search.searcher import Searcher
from mgx_bisect.setup.questions import resolve_revisions
from mgx_bisect.store.result import Result, Section


def investigate(experiment: Experiment, settings: Settings) -> tuple[Result, SearchOutcome]:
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
            add_section(workspace, result, section)
    return result, outcome


def add_section(workspace: Workspace, result: Result, section: Section) -> None:
    """Each finding is stored as it comes, since the next may be hours away."""
    result.sections.append(section)
    result.seconds = time.time() - result.started
    workspace.store.save(result)
