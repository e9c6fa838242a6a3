"""What the searches and spot checks of one run have in common."""

from dataclasses import dataclass, field, replace
from functools import partial

from mgx_bisect.bisect.answers import Conclusion, Question
from mgx_bisect.builders.sandbox import Task
from mgx_bisect.observations import Observation, Tally, Verdict
from mgx_bisect.result import Section, Settings
from mgx_bisect.runs.bisection import Bisection
from mgx_bisect.runs.experiment import Experiment
from mgx_bisect.runs.watcher import Watcher
from mgx_bisect.text import short


@dataclass(frozen=True)
class Finding:
    bisection: Bisection
    conclusion: Conclusion
    experiment: Experiment  # under which the conclusion's commits were compared
    sections: tuple[Section, ...] = ()

    def noting(self, note: str) -> "Finding":
        notes = (*self.conclusion.notes, note)
        return replace(self, conclusion=replace(self.conclusion, notes=notes))

    def tally(self, commit: str) -> Tally:
        planner = self.bisection.planner
        return planner.oracle.tally(planner.seen[commit])


@dataclass(frozen=True)
class Inquiry:
    settings: Settings
    watcher: Watcher
    _afresh: set[str] = field(default_factory=set)

    def prepare(self, experiment: Experiment) -> None:
        experiment.prepare(Task(progress=partial(self.watcher.working, "")))
        self.watcher.working("", None)
        if self.settings.fresh and experiment.subject not in self._afresh:
            experiment.store.start_afresh(experiment.subject)
            self._afresh.add(experiment.subject)

    def search(self, experiment: Experiment, question: Question) -> Finding:
        self.prepare(experiment)
        bisection = Bisection(experiment, question, self.settings, self.watcher)
        return Finding(bisection, bisection.run(), experiment)

    def observe(self, experiment: Experiment, commit: str, purpose: str) -> Observation:
        task = Task(progress=lambda doing: self.watcher.working(commit, f"{purpose}: {doing}"))
        try:
            return experiment.observe(commit, task)
        finally:
            self.watcher.working(commit, None)

    def seen(self, experiment: Experiment, commit: str, purpose: str) -> list[Observation]:
        """What is known of a commit, which is observed if nothing is."""
        self.prepare(experiment)
        known = [each for each in experiment.stored([commit]) if each.exact]
        return known or [self.observe(experiment, commit, purpose)]

    def retest(
        self, finding: Finding, experiment: Experiment, commit: str, purpose: str
    ) -> tuple[Verdict, list[Observation]]:
        """A commit under other conditions, judged as the search judged. A pass takes as many runs
        as the search needed to believe one, in case the failure is flaky."""
        oracle = finding.bisection.planner.oracle
        passes = max(finding.tally(each).passes for each in finding.conclusion.rests_on[:2])
        seen = self.seen(experiment, commit, purpose)
        while (verdict := oracle.tally(seen).verdict) is Verdict.UNSETTLED or (
            verdict is Verdict.GOOD and len(seen) < passes
        ):
            seen.append(self.observe(experiment, commit, purpose))
        self.watcher.say(f"{short(commit)} {purpose}: {verdict}")
        return verdict, seen
