"""Estimates the time and disk that a search has yet to take, and corrects that by its probes."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import mean, median

from mgx_bisect.bisect.estimate import Forecast, Work
from mgx_bisect.bisect.graph import Line
from mgx_bisect.bisect.observations import BuildKind, Observation, Stage
from mgx_bisect.builders import speedups
from mgx_bisect.builders.build_cache import BuildCache, folder_size, size_cap
from mgx_bisect.builders.steps import compile_jobs
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.watcher import Estimate
from mgx_bisect.migraphx.workload import Workload, workloads

_RUNS_PER_PROBE = 3  # a pass is run again, in case it was luck
_SECONDS_PER_RUN = 0.5  # until one has been timed
_SECONDS_TO_LINK = 2.0  # and to check out and configure, when there is nothing to compile
_SECONDS_TO_SET_UP = 15.0  # a new build folder
_LEFT_BY_COVERAGE = 0.75  # of a search's work, on the scale model
_NEXT_COMMIT = 0.1  # the share of its parent's build that a culprit compiles again


@dataclass(frozen=True)
class Standing:
    """How far a search has come."""

    forecast: Forecast
    bracket: tuple[int, int] | None  # None once there is an answer to confirm
    observations: Sequence[Observation]  # in the order in which they were made
    unconfirmed: int  # how many commits are yet to get a whole build, if the rest get slices
    awaits_coverage: bool  # whether the lines that ran will yet guide the search


class Estimator:
    def __init__(self, experiment: Experiment, line: Line, jobs: int) -> None:
        self._experiment, self._line, self._jobs = experiment, line, jobs
        self._probe = experiment.probe(line.commits[-1], exact=False)

    def estimate(self, standing: Standing) -> Estimate:
        ran = [o for o in standing.observations if o.stage is Stage.RUN]
        sliced = self._probe.sliceable and not self._probe.exact
        sliced = sliced and not (ran and all(each.exact for each in ran))
        firsts: dict[int, Observation] = {}
        for each in ran:
            if each.commit in self._line.index and not (sliced and each.exact):
                firsts.setdefault(self._line.index[each.commit], each)
        left = self._work_left(standing, firsts.keys())
        confirming = standing.unconfirmed * sliced
        probes = round(left.probes) + confirming
        # Only MIGraphX's sources can be counted, not those of a user's command or a dependency.
        if self._experiment.outer_probe or not self._probe.spec.recipe.relocatable:
            # The first build is cold, and says little of those that follow it.
            times = [each.seconds for each in firsts.values()]
            rounds = left.probes / math.log2(self._jobs + 1) + 1
            return Estimate(probes, rounds * mean(times[1:][-4:] or times) if times else None)

        trims = sliced and speedups.enabled("trimming")
        whole = self._workloads[BuildKind.TRIMMED if trims else BuildKind.FULL]
        usual, compilers = self._workloads[BuildKind.SLICE] if sliced else whole, compile_jobs()
        builds = [each.build_seconds for each in firsts.values()]
        link, cold = min([_SECONDS_TO_LINK, *builds]), usual.seconds(compilers)
        set_up = min(_SECONDS_TO_SET_UP, builds[0] / 2.5 if builds else cold)
        done = standing.forecast.done(list(firsts))
        if builds:
            cold = (sum(builds) - set_up - link * (done.probes - 1)) / done.builds
        run = median(each.run_seconds for each in ran) if ran else _SECONDS_PER_RUN
        fixed = link + _RUNS_PER_PROBE * run
        searching = left.probes * fixed + left.builds * cold + set_up * (not builds)
        whole_builds = confirming * _NEXT_COMMIT + (confirming > 1) * (1 - _NEXT_COMMIT)
        whole_cold = cold * whole.seconds(compilers) / usual.seconds(compilers)
        seconds = max(searching + confirming * fixed + whole_builds * whole_cold, fixed)

        kept = (done.probes + left.probes) * usual.kept_bytes + 2 * sliced * whole.kept_bytes
        folders = self._jobs * usual.folder_bytes + sliced * whole.folder_bytes
        folders += (done.builds + left.builds) * usual.cached_bytes
        scale = self._size_of(firsts, usual) / usual.kept_bytes
        disk = min(kept * scale, size_cap()) + folders * scale
        disk += (self._jobs + sliced) * self._checkout_bytes if firsts else 0
        provisional = searching if confirming else None
        return Estimate(probes, seconds, provisional, int(disk), self._left_out())

    def _work_left(self, standing: Standing, probed: Collection[int]) -> Work:
        if not standing.bracket:
            return Work(0, 0)
        bad = len(self._line.commits) - 1
        left = standing.forecast.left(*standing.bracket, {*probed, bad})
        share = _LEFT_BY_COVERAGE if standing.awaits_coverage and left.probes > 3 else 1
        return Work(*(share * amount + (not probed) for amount in left))

    @cached_property
    def _workloads(self) -> dict[BuildKind, Workload]:
        spec = self._probe.spec
        return workloads(self._experiment.repository.files(spec.commit), spec)

    @cached_property
    def _checkout_bytes(self) -> int:
        trees = self._experiment.store.home.cache.glob("slots/*/source")
        latest = max(trees, key=lambda tree: tree.parent.stat().st_mtime, default=None)
        return folder_size(latest) if latest else 0

    def _size_of(self, probed: dict[int, Observation], expected: Workload) -> float:
        """The bytes that one probe's build takes."""
        commits = {each.commit for each in probed.values()}
        manifests = (each.manifest for each in BuildCache(self._experiment.store.home).entries())
        sizes = [each["bytes"] for each in manifests if each.get("commit") in commits]
        return float(min(sizes, default=expected.kept_bytes))

    def _left_out(self) -> str:
        toolchain = self._probe.spec.toolchain
        if not toolchain.has_pins:
            return ""
        return "pinned dependencies" + ", of which rocMLIR can take hours" * (not toolchain.light)
