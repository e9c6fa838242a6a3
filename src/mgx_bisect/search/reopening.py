"""Takes up a finished run again, to judge other commits and patches as it judged its own."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from mgx_bisect.bisect.answers import Question, Sought
from mgx_bisect.bisect.calibration import calibrate
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.bisect.observations import Observation, Tally, Verdict
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.bisect.sampling import Standard
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.consent import consenting
from mgx_bisect.git import Patch
from mgx_bisect.git.command import GitError
from mgx_bisect.git.repository import Repository
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.observer import Observer, skipped_kernels
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.setup.arguments import for_gpu_form, open_experiment
from mgx_bisect.store.result import Result
from mgx_bisect.toolchains.toolchain import Target


def standard_of(result: Result) -> Standard:
    """How often a commit must pass, given how often the run's failing commits did."""
    failing = [probe for probe in result.probes if probe.fails]
    rate = sum(p.fails for p in failing), sum(p.runs - p.fails for p in failing)
    return Standard(result.settings.confidence, rate)


def end_of(result: Result, side: Verdict) -> str | None:
    """That end, or the commit nearest to it that was seen to behave as the end should."""
    alike = [probe for probe in result.probes if probe.verdict is side]
    if side in result.revisions and result.revisions[side].commit in (p.commit for p in alike):
        return result.revisions[side].commit
    placed = [(p.position, p.commit) for p in alike if p.position is not None]
    return (max if side is Verdict.BAD else min)(placed, default=(0, None))[1]


def _fetch_commits(result: Result, repository: Repository) -> None:
    """A mirror that was deleted with the cache comes back with only its branches and tags."""
    ends = (revision.commit for revision in result.revisions.values())
    for commit in filter(None, (*ends, result.culprit)):
        if repository.url and not repository.find(commit):
            with suppress(GitError):  # what needs the commit will say so
                repository.fetch(f"{commit}:refs/fetched/{commit}")


@dataclass(frozen=True)
class Rerun:
    result: Result
    experiment: Experiment
    as_asked: Experiment  # with its ROCm left open, if the user left it open

    @classmethod
    def of(cls, result: Result, as_asked: Experiment) -> "Rerun":
        """On the ROCm that the result rests on, and with the older failures undone."""
        # An operator that a trimmed build leaves out may be what does not build.
        experiment = replace(as_asked, trimmed=result.sought is Sought.FAILURE)
        rocm = result.environment.get("rocm")
        if experiment.own_rocms and rocm:
            experiment = experiment.with_rocm(rocm)
        if result.undoing:
            patches = (Patch.read(Path(result.undoing)), *experiment.patches)
            experiment = replace(experiment, patches=patches)
        return cls(result, experiment, as_asked)

    @classmethod
    def open(cls, result: Result, workspace: Workspace, gpu: str | None = None) -> "Rerun":
        """On the result's own form and architecture, or with its GPU form on `gpu`."""
        settings = result.settings.changed(target=result.target)
        if gpu:
            if result.target == Target.HOST and settings.case:
                settings = for_gpu_form(settings)
            settings = settings.changed(gpu=gpu, gpu_arch=None, target=Target.GPU.value)
        elif result.target == Target.GPU and not (settings.gpu or settings.gpu_arch):
            settings = settings.changed(gpu=result.environment.get("architecture"))
        with consenting(asdict(settings)):
            experiment = open_experiment(settings, workspace)
        _fetch_commits(result, experiment.repository)
        return cls.of(result, experiment)

    @property
    def workspace(self) -> Workspace:
        return self.experiment.workspace

    def save(self) -> None:
        self.workspace.store.save(self.result)

    def on_any_rocm(self) -> "Rerun":
        return replace(self, experiment=self.as_asked)

    def beyond_the_pair(self) -> "Rerun":
        """The culprit and its parent share a ROCm. If the run needed others too, so will this."""
        rocms = {probe.facts["rocm"] for probe in self.result.probes if "rocm" in probe.facts}
        experiment = self.experiment.with_own_rocms() if len(rocms) > 1 else self.experiment
        return replace(self, experiment=replace(experiment, patches=self.as_asked.patches))

    def oracle_of_pair(self) -> Oracle:
        """One that knows the failure as it is at the culprit, or before the fix."""
        good, bad = self.result.good_and_bad
        return self._oracle(good, bad, any_failure=False)

    def oracle_of_ends(self) -> Oracle:
        """One that knows the failure as it is at the bad end."""
        good, bad = (end_of(self.result, side) for side in (Verdict.GOOD, Verdict.BAD))
        return self._oracle(good, str(bad), self.result.settings.any_failure)

    def _oracle(self, good: str | None, bad: str, any_failure: bool) -> Oracle:
        experiment = self.experiment
        experiment.prepare()
        graph = Graph({bad: (good,), good: ()} if good else {bad: ()})
        question = Question(graph, bad, good, confidence=self.result.settings.confidence)
        oracle = experiment.case.form.oracle(any_failure)
        seen = {c: Observer(experiment, c, exact=False).known() for c in graph.parents}

        def observe(commit: str) -> Observation:
            # On the kind of build that the search has, so that none is made for this.
            known = seen.get(commit, [])
            exact, kernels = all(o.exact for o in known), not any(map(skipped_kernels, known))
            return Observer(experiment, commit, "learning the failure", exact, kernels).observe()

        if conclusion := calibrate(oracle, question, seen, observe):
            why = getattr(conclusion, "why", "")
            raise BadInputError(
                f"The case no longer behaves as in run {self.result.run}. {why}".strip()
            )
        return oracle

    def tally(self, oracle: Oracle, commit: str, purpose: str, exact: bool = True) -> Tally:
        observer = Observer(self.experiment, commit, purpose, exact)
        return observer.sample(oracle.tally, standard_of(self.result))
