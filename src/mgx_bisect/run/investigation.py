"""One search of one form of a case, stored as a run."""

import time

from mgx_bisect.bisect.answers import Question
from mgx_bisect.bisect.reasons import Purpose
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.run.bad_end import bad_end_observer
from mgx_bisect.run.failing_revision import RevisionTrial
from mgx_bisect.run.host_search import HostSearch
from mgx_bisect.search import rocm_selection
from mgx_bisect.search.journal import CommitLog
from mgx_bisect.search.notes import unapplied_patches
from mgx_bisect.search.outcome import SearchOutcome
from mgx_bisect.search.pin_search import pin_sections
from mgx_bisect.search.results import make_result
from mgx_bisect.search.searcher import Searcher
from mgx_bisect.setup.questions import (
    failing_candidates,
    is_development,
    make_question,
    resolve_revisions,
)
from mgx_bisect.setup.without_values import WithoutValues, without_values
from mgx_bisect.store.result import Result, Section


def investigate(experiment: Experiment, settings: Settings) -> tuple[Result, SearchOutcome]:
    """Search, tell the source from the ROCm and the pins, and store the result as a run."""
    question, revisions = resolve_revisions(experiment, settings)
    workspace, case = experiment.workspace, experiment.case
    started, searcher = time.time(), Searcher(settings)
    for assumption in case.form.assumptions(case.files(workspace.home)):
        workspace.say(assumption)
    trial = RevisionTrial(searcher, experiment, question.good)
    trial.run(failing_candidates(settings, case, experiment.repository, refreshed=True))
    if trial.failing and trial.others:
        question, revisions = make_question(settings, case, experiment.repository, trial.failing)
        # The bug is gone from the newest code, so half of the answer is what fixed it.
        if any(is_development(experiment.repository, each.given) for each, _ in trial.others):
            settings = settings.changed(find_fix=True)
    for name in unapplied_patches(experiment, [question.bad, question.far_end]):
        workspace.say(f"Warning: the patch {name} applies to neither end of the range.")
    searcher.prepare(rocm_selection.first_choice(experiment, question))
    if plain := _without_values(experiment, question, settings):
        experiment, settings = experiment.with_case(plain.case), settings.changed(shapes_only=True)
    with workspace.store.new_run(case.name) as number:
        on_host = HostSearch(searcher, question)
        on_host.run(experiment)
        outcome = rocm_selection.search(searcher, experiment, question)
        outcome = trial.added_to(on_host.added_to(outcome))
        if plain and plain.new_runs:
            outcome = outcome.counting({question.bad: CommitLog(Purpose.BAD_END, plain.new_runs)})
        result = make_result(outcome, number, settings, revisions, started)
        if tried := trial.section():
            result.add(tried)
        workspace.store.save(result)
        for section in pin_sections(searcher, outcome):
            add_section(workspace, result, section)
    return result, outcome


def _without_values(
    experiment: Experiment, question: Question, settings: Settings
) -> WithoutValues | None:
    if not experiment.case.virtual or question.bad in question.skipped:
        return None
    bad_end = bad_end_observer(experiment, question, settings.any_failure)
    if (plain := without_values(bad_end, settings.any_failure)) and plain.new_runs:
        tally = plain.case.form.oracle(settings.any_failure).tally(plain.new_runs)
        experiment.workspace.watcher.observed(plain.new_runs[0], tally, Purpose.BAD_END)
    return plain


def add_section(workspace: Workspace, result: Result, section: Section) -> None:
    """Each finding is stored as it comes, since the next may be hours away."""
    result.sections.append(section)
    result.seconds = time.time() - result.started
    workspace.store.save(result)
