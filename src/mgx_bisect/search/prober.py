"""Carries out one search's probes, each with the build and the time that it needs."""

from dataclasses import replace

from mgx_bisect.bisect.loop import ProbeRequest
from mgx_bisect.bisect.observations import Observation
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.builders import speedups
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.observer import Observer


class Prober:
    def __init__(self, experiment: Experiment, bad: str, oracle: Oracle, jobs: int) -> None:
        probe = experiment.probe(bad, exact=False)
        # What is known of MIGraphX's files says nothing of a dependency's commits.
        self.slices = probe.sliceable and not (probe.exact or experiment.outer)
        if self.slices:
            covered = bad if speedups.enabled("coverage") else None
            experiment = replace(experiment, covered=covered, trimmed=True)
        self.experiment = experiment
        self.jobs = jobs
        self._oracle = oracle

    def stop_trimming(self) -> None:
        self.experiment = replace(self.experiment, trimmed=False)

    def experiment_at(self, commit: str) -> Experiment:
        """With a shorter time limit, where the oracle would be certain sooner."""
        case, limit = self.experiment.case, self._oracle.patience(commit)
        if limit and limit < case.form.timeout:
            return self.experiment.with_case(case.changed(timeout=limit))
        return self.experiment

    def observe(
        self, request: ProbeRequest, kernels: bool, changing: frozenset[str] = frozenset()
    ) -> Observation:
        return Observer(
            self.experiment_at(request.commit),
            request.commit,
            request.purpose,
            exact=request.exact,
            kernels=kernels,
            changing=changing,
            cancel=request.cancel,
            sharers=self.jobs,
        ).observe()
