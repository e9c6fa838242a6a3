"""What the searches and spot checks of one run have in common."""

from dataclasses import dataclass, field, replace
from functools import partial

from mgx_bisect.bisect import belief
from mgx_bisect.bisect.answers import Conclusion, Found, Question
from mgx_bisect.bisect.observations import KERNELS, Observation, Tally, Verdict
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.bisect.sampling import Standard, sample
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.watcher import Watcher
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.search.bisection import Bisection
from mgx_bisect.store.result import Section, Settings
from mgx_bisect.text import short


@dataclass(frozen=True)
class SearchOutcome:
    bisection: Bisection
    conclusion: Conclusion
    experiment: Experiment  # under which the conclusion's commits were compared
    sections: tuple[Section, ...] = ()

    def noting(self, note: str) -> "SearchOutcome":
        notes = (*self.conclusion.notes, note)
        return replace(self, conclusion=replace(self.conclusion, notes=notes))

    def tally(self, commit: str) -> Tally:
        planner = self.bisection.planner
        return planner.oracle.tally(planner.seen[commit])


@dataclass(frozen=True)
class Searcher:
    settings: Settings
    watcher: Watcher
    _afresh: set[str] = field(default_factory=set)

    def prepare(self, experiment: Experiment) -> None:
        experiment.prepare(Context(progress=partial(self.watcher.working, "")))
        self.watcher.working("", None)
        if self.settings.fresh and experiment.subject not in self._afresh:
            experiment.store.start_afresh(experiment.subject)
            self._afresh.add(experiment.subject)

    def search(
        self, experiment: Experiment, question: Question, oracle: Oracle | None = None
    ) -> SearchOutcome:
        self.prepare(experiment)
        bisection = Bisection(experiment, question, self.settings, self.watcher, oracle)
        return SearchOutcome(bisection, bisection.run(), experiment)

    def search_inside(self, experiment: Experiment, question: Question) -> SearchOutcome | None:
        """A search that finds its culprit without the good end, or else no more than an estimate.

        What it observed is stored, so a search that follows loses nothing.
        """
        self.prepare(experiment)
        bisection = Bisection(experiment, question, self.settings, self.watcher)
        if not bisection.planner.late_good_end:
            self.watcher.estimated(bisection.estimate(bisection.planner.step(self.settings.jobs)))
            return None
        found = bisection.run_inside()
        return SearchOutcome(bisection, found, experiment) if isinstance(found, Found) else None

    def observe(
        self, experiment: Experiment, commit: str, purpose: str, exact: bool = True
    ) -> Observation:
        context = Context(
            progress=lambda doing: self.watcher.working(commit, f"{purpose}: {doing}"),
            say=self.watcher.say,
        )
        try:
            return experiment.observe(commit, context, exact, kernels=True)
        finally:
            self.watcher.working(commit, None)

    def seen(
        self, experiment: Experiment, commit: str, purpose: str, exact: bool = True
    ) -> list[Observation]:
        """What is known of a commit, which is observed if nothing is. Kernels are compiled."""
        self.prepare(experiment)
        partial_runs = [] if exact else experiment.stored([commit])
        return (
            experiment.exact_runs(commit)
            or [each for each in partial_runs if KERNELS not in each.facts.items()]
            or [self.observe(experiment, commit, purpose, exact)]
        )

    def retest(
        self, outcome: SearchOutcome, experiment: Experiment, commit: str, purpose: str
    ) -> tuple[Verdict, list[Observation]]:
        """A commit under other conditions, judged as the search judged."""
        planner, seen = outcome.bisection.planner, self.seen(experiment, commit, purpose)
        standard = Standard(
            self.settings.confidence, belief.runs_at_failing_commits(planner.tallies())
        )
        observe = partial(self.observe, experiment, commit, purpose)
        verdict = sample(planner.oracle.tally, observe, seen, standard).verdict
        self.watcher.say(f"{short(commit)} {purpose}: {verdict}")
        return verdict, seen
