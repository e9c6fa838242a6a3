"""What the searches and spot checks of one run have in common."""

from dataclasses import dataclass, field

from mgx_bisect.bisect import belief
from mgx_bisect.bisect.answers import Found, Question
from mgx_bisect.bisect.observations import Observation, Verdict
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.bisect.sampling import Standard
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.observer import Observer
from mgx_bisect.options import Settings
from mgx_bisect.search.bisection import Bisection, EndInDoubtError
from mgx_bisect.search.outcome import SearchOutcome
from mgx_bisect.text import short


@dataclass(frozen=True)
class Searcher:
    settings: Settings
    _afresh: set[str] = field(default_factory=set)

    def prepare(self, experiment: Experiment) -> None:
        experiment.prepare()
        if self.settings.fresh and experiment.subject not in self._afresh:
            experiment.store.start_afresh(experiment.subject)
            self._afresh.add(experiment.subject)

    def search(
        self, experiment: Experiment, question: Question, oracle: Oracle | None = None
    ) -> SearchOutcome:
        self.prepare(experiment)
        return Bisection(experiment, question, self.settings, oracle).run()

    def search_inside(self, experiment: Experiment, question: Question) -> SearchOutcome | None:
        """A search that finds its culprit without the good end, or else no more than an estimate.

        What it observed is stored, so a search that follows loses nothing.
        """
        self.prepare(experiment)
        bisection = Bisection(experiment, question, self.settings)
        if not bisection.planner.late_good_end:
            estimate = bisection.estimator.estimate(bisection.preview())
            experiment.workspace.watcher.estimated(estimate)
            return None
        try:
            outcome = bisection.run(inside=True)
        except EndInDoubtError:
            return None
        return outcome if isinstance(outcome.conclusion, Found) else None

    def retest(
        self, outcome: SearchOutcome, experiment: Experiment, commit: str, purpose: str
    ) -> tuple[Verdict, list[Observation]]:
        """A commit under other conditions, judged as the search judged."""
        self.prepare(experiment)
        observer = Observer(experiment, commit, purpose)
        rate = belief.runs_at_failing_commits(outcome.tallies)
        seen = observer.known()
        tally = observer.sample(
            outcome.oracle.tally, Standard(self.settings.confidence, rate), seen
        )
        experiment.workspace.say(f"{short(commit)} {purpose}: {tally.verdict}")
        return tally.verdict, seen
