"""The steps that follow a search's answer, listed in `STEPS`. None of them can lose it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from mgx_bisect.errors import Error
from mgx_bisect.explain import explanation, fix_search
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.run.newest_code import try_newest
from mgx_bisect.search.outcome import SearchOutcome
from mgx_bisect.search.reopening import Rerun
from mgx_bisect.store.database import Store
from mgx_bisect.store.result import (
    EXPLAINING_STOPPED,
    FIX_SEARCH_STOPPED,
    REDUCING_STOPPED,
    Result,
    Section,
)

_TRYING_STOPPED = "Trying the newest code stopped"


@dataclass(frozen=True)
class FollowUp:
    setting: str  # the switch that asks for it
    stopped: str  # the title of the section that says why it did not finish
    take: Callable[[Rerun], object]  # adds what it finds to the stored result
    needs_culprit: bool = True


def _explain(rerun: Rerun) -> None:
    explanation.explain(rerun, revert=True, hunks=True)


def _reduce(rerun: Rerun) -> None:
    from mgx_bisect.reduce.reduction import ReductionRequest, reduce_run  # which loads ONNX

    reduce_run(rerun, ReductionRequest())


STEPS = [
    FollowUp("find_fix", FIX_SEARCH_STOPPED, fix_search.find_fix, needs_culprit=False),
    FollowUp("explain", EXPLAINING_STOPPED, _explain),
    FollowUp("reduce", REDUCING_STOPPED, _reduce),
]


def follow_up(
    result: Result,
    settings: Settings,
    workspace: Workspace,
    experiment: Experiment | None = None,
    outcome: SearchOutcome | None = None,
) -> Result:
    """The run's result after the steps that these settings ask for. Unless it is given, the
    run's experiment is opened again. With the search's `outcome`, the newest code is tried too."""
    store = workspace.store

    @cache
    def announce() -> None:
        stored = f"This answer is stored as run {result.run}, so it is safe to stop now."
        workspace.say(f"{result.summary} {stored}")

    if outcome:
        settings = settings.changed(find_fix=result.settings.find_fix)  # as the search left it
        with _keeping_the_answer(store, result.run, _TRYING_STOPPED):
            try_newest(store.result(result.run), outcome, before_run=announce)
    for step in STEPS:
        if getattr(settings, step.setting) and (result.culprit or not step.needs_culprit):
            announce()
            workspace.say(f"{step.stopped.removesuffix(' stopped')}.")
            with _keeping_the_answer(store, result.run, step.stopped):
                stored = store.result(result.run)
                rerun = (
                    Rerun.of(stored, experiment) if experiment else Rerun.open(stored, workspace)
                )
                step.take(rerun)
    return store.result(result.run)


@contextmanager
def _keeping_the_answer(store: Store, run: int, title: str) -> Iterator[None]:
    """What goes wrong in the block becomes a section of the run's result."""
    try:
        yield
    except Exception as error:
        expected = isinstance(error, Error | OSError)
        if os.environ.get("MGX_BISECT_DEBUG") and not expected:
            raise
        why = str(error) if expected else f"A bug in mgx-bisect: {error!r}"
        stopped = store.result(run)
        stopped.add(Section(title=title, text=why))
        store.save(stopped)
