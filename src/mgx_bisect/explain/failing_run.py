"""Records the failure on the search's own build: its backtrace, and the lines that run."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from mgx_bisect.bisect.observations import Stage
from mgx_bisect.builders.builder import ProbeSpec
from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.explain.trials import TimeBudget, ending_of_failure, needs_kernels
from mgx_bisect.home import write_atomically
from mgx_bisect.migraphx.build.backtrace import RecordedRun
from mgx_bisect.search.reopening import Rerun
from mgx_bisect.text import clip, digest, first_error, short, short_paths

_RUNS_IF_FLAKY = 10


class NotRecordedError(Exception):
    """The message says why."""


@dataclass(frozen=True)
class FailingRun:
    """At the culprit, or before the fix. It is no observation, and so has no part in a verdict."""

    rerun: Rerun
    budget: TimeBudget

    @cached_property
    def _probe(self) -> ProbeSpec:
        _, bad = self.rerun.result.good_and_bad
        probe = self.rerun.experiment.probe(bad, exact=False)
        kernels = needs_kernels(self.rerun)
        return replace(probe, coverage=True, line_tables=False, trimmed=False, kernels=kernels)

    @property
    def is_sliced(self) -> bool:
        """Only a slice can have line tables."""
        return self._probe.sliceable and not self._probe.exact

    @cached_property
    def compiled_files(self) -> frozenset[str]:
        """Those that the slice is made of. Empty if that is not known."""
        inputs = self.rerun.experiment.lab.profile(self._probe).inputs if self.is_sliced else {}
        return frozenset(path for paths in inputs.values() for path in paths)

    def _path(self, files: frozenset[str]) -> Path:
        experiment = self.rerun.experiment
        after = experiment.store.fresh_start(experiment.subject)
        key = digest(experiment.subject, after, self._probe.spec.commit, sorted(files))
        return experiment.home.cache / "coverage" / f"{key}.json"

    def is_stored(self, files: frozenset[str]) -> bool:
        return self._path(files).exists()

    def record(self, files: frozenset[str] = frozenset()) -> RecordedRun:
        """A source that reads one of these files is compiled again if it has no line tables."""
        if not self.rerun.experiment.case.recipe.sliceable:
            raise NotRecordedError("that takes one of the tool's own builds of MIGraphX")
        if not self.is_stored(files):
            with self.budget.trying():
                run = self._failing(replace(self._probe, changing=files))
            write_atomically(self._path(files), run.model_dump_json())
        return RecordedRun.model_validate_json(self._path(files).read_bytes())

    def _failing(self, probe: ProbeSpec) -> RecordedRun:
        expected = ending_of_failure(self.rerun)
        is_flaky = any(0 < each.fails < each.runs for each in self.rerun.result.probes)
        for _ in range(_RUNS_IF_FLAKY if is_flaky else 1):
            if (run := self._once(probe)).ending == expected or not expected:
                return run
        raise NotRecordedError(
            f"the recorded run at {short(probe.spec.commit)} ended otherwise ({run.ending}) "
            f"than the search's ({expected})"
        )

    def _once(self, probe: ProbeSpec) -> RecordedRun:
        experiment = self.rerun.experiment
        try:
            with experiment.workspace.working(probe.spec.commit, "recording") as context:
                seen = experiment.lab.observe(probe, context)
        except BrokenEnvironmentError as error:
            raise NotRecordedError(_reason(str(error))) from error
        if seen.stage is not Stage.RUN:
            raise NotRecordedError(_reason(seen.output))
        return RecordedRun.model_validate_json(seen.attachment)


def _reason(log: str) -> str:
    return clip(short_paths(first_error(log)), 200).removeprefix("First error: ").rstrip(".")
