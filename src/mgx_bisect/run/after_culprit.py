"""The steps that follow a search's answer, listed in `STEPS`. None of them can lose it."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from mgx_bisect.errors import Error
from mgx_bisect.explain import explanation, fix_search
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.search.reopening import Rerun
from mgx_bisect.store.result import (
    EXPLAINING_STOPPED,
    FIX_SEARCH_STOPPED,
    REDUCING_STOPPED,
    Result,
    Section,
)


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
    result: Result, settings: Settings, workspace: Workspace, experiment: Experiment | None = None
) -> Result:
    """The run's result after the steps that these settings ask for. Unless it is given, the
    run's experiment is opened again."""
    store = workspace.store
    wanted = [step for step in STEPS if getattr(settings, step.setting)]
    steps = [step for step in wanted if result.culprit or not step.needs_culprit]
    if not steps:
        return result
    workspace.say(
        f"{result.summary} This answer is stored as run {result.run}, so it is safe to stop now."
    )
    for step in steps:
        workspace.say(f"{step.stopped.removesuffix(' stopped')}.")
        try:
            stored = store.result(result.run)
            step.take(Rerun.of(stored, experiment) if experiment else Rerun.open(stored, workspace))
        except Exception as error:
            expected = isinstance(error, Error | OSError)
            if os.environ.get("MGX_BISECT_DEBUG") and not expected:
                raise
            why = str(error) if expected else f"A bug in mgx-bisect: {error!r}"
            stopped = store.result(result.run)
            stopped.add(Section(title=step.stopped, text=why))
            store.save(stopped)
    return store.result(result.run)
