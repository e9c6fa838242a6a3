"""Takes up a finished run again, to judge other commits and patches as it judged its own."""

from dataclasses import dataclass, replace

from mgx_bisect.bisect.answers import Concluded, Direction, Need, Question, Sought
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.bisect.observations import Observation, Tally, Verdict
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.bisect.sampling import Standard, sample
from mgx_bisect.errors import BadInputError
from mgx_bisect.git import Patch
from mgx_bisect.home import Home
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.local import LabFactory, LocalLab
from mgx_bisect.lab.watcher import Watcher
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.search.searcher import Searcher
from mgx_bisect.setup.arguments import open_experiment
from mgx_bisect.store.result import Result
from mgx_bisect.toolchains.toolchain import Target


def reopen(result: Result, home: Home, watcher: Watcher, lab: LabFactory = LocalLab) -> Experiment:
    """The experiment that a result rests on: its form, its ROCm and its architecture."""
    experiment = reopen_on_any_rocm(result, home, watcher, lab)
    # An operator that a trimmed build leaves out may be what does not build.
    experiment = replace(experiment, trimmed=result.sought is Sought.FAILURE)
    rocm = result.environment.get("rocm")
    return experiment.with_rocm(rocm) if experiment.own_rocms and rocm else experiment


def reopen_on_any_rocm(result: Result, home: Home, watcher: Watcher, lab: LabFactory) -> Experiment:
    settings = result.settings.changed(target=result.target)
    if result.target == Target.GPU and not (settings.gpu or settings.gpu_arch):
        settings = settings.changed(gpu=result.environment.get("architecture"))
    return open_experiment(settings, home, watcher, lab)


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


@dataclass(frozen=True)
class Rerun:
    experiment: Experiment
    result: Result
    watcher: Watcher

    @property
    def searcher(self) -> Searcher:
        # What the run observed must stay, even if the run itself began afresh.
        return Searcher(self.result.settings.changed(fresh=False), self.watcher)

    def beyond_the_pair(self) -> "Rerun":
        """The culprit and its parent share a ROCm. If the run needed others too, so will this."""
        rocms = {probe.facts["rocm"] for probe in self.result.probes if "rocm" in probe.facts}
        experiment = self.experiment.with_own_rocms() if len(rocms) > 1 else self.experiment
        return replace(self, experiment=experiment)

    def oracle_of_pair(self) -> Oracle:
        """One that knows the failure as it is at the culprit, or before the fix."""
        culprit, parent = str(self.result.culprit), str(self.result.parent)
        broke = self.result.direction is Direction.BREAK
        return self._oracle(*((parent, culprit) if broke else (culprit, parent)), any_failure=False)

    def oracle_of_ends(self) -> Oracle:
        """One that knows the failure as it is at the bad end."""
        good, bad = (end_of(self.result, side) for side in (Verdict.GOOD, Verdict.BAD))
        return self._oracle(good, str(bad), self.result.settings.any_failure)

    def _oracle(self, good: str | None, bad: str, any_failure: bool) -> Oracle:
        self.searcher.prepare(self.experiment)
        graph = Graph({bad: (good,), good: ()} if good else {bad: ()})
        question = Question(graph, bad, good, confidence=self.result.settings.confidence)
        oracle = self.experiment.case.form.oracle(any_failure)
        seen = {c: runs for c in graph.parents if (runs := self._known(c))}
        while True:
            try:
                oracle.calibrate(question, seen)
                return oracle
            except Need as need:
                commit = need.commits[0]
                observation = self._observe(self.experiment, commit, need.purpose, True)
                seen.setdefault(commit, []).append(observation)
            except Concluded as ended:
                why = getattr(ended.conclusion, "why", "")
                raise BadInputError(
                    f"The case no longer behaves as in run {self.result.run}. {why}".strip()
                ) from ended

    def _known(self, commit: str) -> list[Observation]:
        return self.experiment.exact_runs(commit) or self.experiment.stored([commit])

    def tally(
        self,
        oracle: Oracle,
        commit: str,
        purpose: str,
        patch: Patch | None = None,
        exact: bool = True,
    ) -> Tally:
        """The verdict on a commit, with the patch before the user's own."""
        experiment = self.experiment
        if patch:
            # What was set aside of the run's own commits is no better with a patch.
            after = experiment.store.fresh_start(experiment.subject)
            experiment = replace(experiment, patches=(patch, *experiment.patches), after=after)
        seen = experiment.exact_runs(commit) or ([] if exact else experiment.stored([commit]))
        return sample(
            oracle.tally,
            lambda: self._observe(experiment, commit, purpose, exact),
            seen,
            standard_of(self.result),
        )

    def _observe(self, experiment: Experiment, commit: str, why: str, exact: bool) -> Observation:
        context = Context(
            progress=lambda doing: self.watcher.working(commit, f"{why}: {doing}"),
            say=self.watcher.say,
        )
        try:
            return experiment.observe(commit, context, exact)
        finally:
            self.watcher.working(commit, None)
