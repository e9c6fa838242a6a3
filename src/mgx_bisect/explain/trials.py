"""The runs that `explain` makes, within its budget of time. Stored ones cost nothing."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from mgx_bisect.bisect.observations import Observation, Stage, Tally
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.git import Patch
from mgx_bisect.lab.observer import Observer, skipped_kernels
from mgx_bisect.search.reopening import Rerun, standard_of

_TRACING_SLOWS_BY = 4


class NotTracedError(Exception):
    """The message is a sentence that says why."""


class NoTimeLeftError(Exception):
    """A new try was needed after the budget was spent."""


@dataclass
class TimeBudget:
    """It lets a try end, and always allows a first one, so that every command gets further."""

    seconds: float
    _began: float = field(default_factory=time.monotonic)
    _has_tried: bool = False

    @contextmanager
    def trying(self) -> Iterator[None]:
        if self._has_tried and time.monotonic() - self._began >= self.seconds:
            raise NoTimeLeftError
        yield
        self._has_tried = True

    def runs(self, observer: Observer, at_least: int = 1) -> list[Observation]:
        runs = observer.known()
        while len(runs) < at_least:
            with self.trying():
                runs = [*runs, observer.observe()]
        return runs

    def tally(
        self,
        rerun: Rerun,
        oracle: Oracle,
        commit: str,
        patch: Patch,
        exact: bool = True,
        changing: frozenset[str] = frozenset(),
    ) -> Tally:
        """With the patch before the user's own. `changing` files may differ at the next try."""
        experiment = rerun.experiment
        # What was set aside of the run's own commits is no better with a patch.
        after = experiment.store.fresh_start(experiment.subject)
        patched = replace(experiment, patches=(patch, *experiment.patches), after=after)
        observer = Observer(patched, commit, patch.name, exact, needs_kernels(rerun), changing)
        return observer.sample(oracle.tally, standard_of(rerun.result), self.runs(observer))


def tracer(rerun: Rerun, commit: str, kernels: bool, **tracing: int) -> Observer:
    """Of the case with these keys, on the build that the answer rests on."""
    case = rerun.experiment.case
    traced = case.changed(**tracing, timeout=case.form.timeout * _TRACING_SLOWS_BY)
    experiment = rerun.experiment.with_case(traced)
    experiment.prepare()
    return Observer(experiment, commit, "tracing", not rerun.result.provisional, kernels)


def trace_in(run: Observation, side: str) -> bytes:
    if run.stage is not Stage.RUN or not run.attachment:
        why = run.void or f"its {run.stage} step ended with {run.ending}"
        raise NotTracedError(f"The {side} could not be traced: {why}.")
    return run.attachment


def ending_of_failure(rerun: Rerun) -> str:
    """How the search saw the process end, at the culprit or before the fix."""
    result = rerun.result
    _, bad = result.good_and_bad
    shown = {each.observation for each in result.probes if each.commit == bad}
    # The evidence is as it was judged, so it may have an exit code for wrong values.
    endings = [each.ending for each in rerun.experiment.stored([bad]) if each.id in shown]
    endings += [each.ending for each in result.evidence if each.commit == bad]
    return endings[0] if endings else ""


def needs_kernels(rerun: Rerun) -> bool:
    """The virtual GPU may skip them only if the failure was seen without them."""
    _, bad = rerun.result.good_and_bad
    ending = ending_of_failure(rerun)
    without = filter(skipped_kernels, rerun.experiment.stored([bad]))
    return not any(each.exit_code and each.ending == ending for each in without)
