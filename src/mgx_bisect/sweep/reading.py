"""What a case does at one commit, on a full build, run as often as it takes to say."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mgx_bisect.bisect import belief
from mgx_bisect.builders.sandbox import Task
from mgx_bisect.cases.checks import Checked
from mgx_bisect.observations import Observation, Tally
from mgx_bisect.runs.watcher import Watcher
from mgx_bisect.standing import Outcome
from mgx_bisect.sweep.oracles import Failure, any_failure, failures_among, outcome_of
from mgx_bisect.sweep.sharing import SweptExperiment
from mgx_bisect.tracks import Footing

# Enough to see what varies in a failure. One that does not come so often is too rare to bisect.
FAILURES_TO_LEARN = 3
# Before two failures are called different: what varies may just not have varied yet.
_FAILURES_TO_BE_SURE = 12
_RUNS_TO_FIND_FAILURES = belief.runs_to_clear(0.99)
# A case that may be flaky is run at a head until a streak is less likely than this to be luck.
_LUCK = 0.002
_MOST_RUNS = 100


class StaleError(Exception):
    """A commit no longer does what it was seen to do, so something outside the repository moved."""


@dataclass(frozen=True)
class Reading:
    commit: str
    outcome: Outcome
    tally: Tally
    seen: Sequence[Observation]
    failures: Sequence[Observation]

    @property
    def streak(self) -> int:
        """As a footing counts it."""
        return 0 if self.outcome is Outcome.FLAKY else self.tally.passes - self.tally.fails


def streak_with(footing: Footing, streak: int) -> int:
    return streak + (footing.streak if footing.streak * streak > 0 else 0)


def beyond_luck(footing: Footing, streak: int) -> bool:
    """Whether a case that has been failing is unlikely to give such a streak, were it unchanged."""
    streak = streak_with(footing, streak)
    if streak > 0:
        return belief.chance_of_luck(streak, footing.fails, footing.passes) < _LUCK
    return belief.chance_of_luck(-streak, footing.passes, footing.fails) < _LUCK


def failures_beyond_doubt(footing: Footing) -> int:
    """A streak that a flaky case is unlikely to give at any of the commits of a search."""
    chances = ((n, belief.chance_of_luck(n, footing.passes, footing.fails)) for n in range(1, 1000))
    return next((runs for runs, chance in chances if chance < _LUCK / 20), 1000)


class Reader:
    def __init__(self, experiment: SweptExperiment, watcher: Watcher, passed: str | None) -> None:
        """`passed` is a commit where the case passed, whose output is no part of any failure."""
        self.experiment = experiment
        self.oracle = any_failure(experiment.repro.form)
        self._watcher = watcher
        self._passed = passed

    def compare_with(self, commits: Iterable[str]) -> None:
        """For a case that needs a good revision's output, take that of the first commit to run."""
        if isinstance(self.oracle, Checked) and self.oracle.needs_good:
            for commit in filter(self.experiment.repository.find, commits):
                if ran := [o for o in self.read(commit).seen if o.exit_code == 0]:
                    self.oracle.compare_with(ran[0])
                    return

    def read(
        self, commit: str, footing: Footing | None = None, *, failures: int = 0, after: int = 0
    ) -> Reading:
        """Only observations numbered above `after` count."""
        seen = [each for each in self.experiment.stored([commit]) if each.exact and each.id > after]
        while True:
            reading = self._reading(commit, seen)
            if reading and not _wants_more(reading, footing, failures):
                return reading
            seen.append(self.observe(commit, seen))

    def read_again(self, commit: str, now: Reading, footing: Footing | None = None) -> Reading:
        """An earlier commit as it does today. What it did on another night may no longer hold."""
        moment = now.seen[0].id
        stored = self.experiment.stored([commit])
        then = self._reading(commit, [each for each in stored if each.exact and each.id < moment])
        if then and then.outcome is not Outcome.FLAKY:
            today = self.read(commit, footing, after=moment)
            if today.outcome is not Outcome.FLAKY and not self.alike(then, today):
                raise StaleError
        return self.read(commit, footing)

    def alike(self, one: Reading, other: Reading) -> bool:
        """Whether both fail in the same way, however often, or neither fails and they agree."""
        if not (one.failures and other.failures):
            return one.outcome is other.outcome
        if min(len(one.failures), len(other.failures)) < FAILURES_TO_LEARN:
            return True
        return self._same_failure(one, other) or self._same_failure(*map(self.surer, (one, other)))

    def surer(self, reading: Reading) -> Reading:
        """With more failures, if its signature rests on text that may yet vary."""
        signature = self.failure(reading).signature
        if not (signature and signature.templates):
            return reading
        return self.read(
            reading.commit, failures=_FAILURES_TO_BE_SURE, after=reading.seen[0].id - 1
        )

    def _same_failure(self, one: Reading, other: Reading) -> bool:
        first, second = self.failure(one), self.failure(other)
        return any(map(first.matches, other.failures)) and any(map(second.matches, one.failures))

    def failure(self, reading: Reading) -> Failure:
        usual = self.experiment.stored([self._passed]) if self._passed else []
        passes = [o for o in usual[:FAILURES_TO_LEARN] if not failures_among(self.oracle, [o])]
        expect = self.experiment.repro.form.rules().expect
        return Failure.of(expect, reading.failures[:_FAILURES_TO_BE_SURE], passes)

    def _reading(self, commit: str, seen: Sequence[Observation]) -> Reading | None:
        if not seen or not (outcome := outcome_of(tally := self.oracle.tally(seen), seen)):
            return None
        failures = failures_among(self.oracle, seen) if tally.fails else []
        return Reading(commit, outcome, tally, tuple(seen), failures)

    def observe(self, commit: str, seen: Sequence[Observation]) -> Observation:
        name = self.experiment.repro.name
        task = Task(progress=lambda doing: self._watcher.working(commit, f"{name}: {doing}"))
        task.progress("starting")
        try:
            observation = self.experiment.observe(commit, task)
        finally:
            self._watcher.working(commit, None)
        self._watcher.observed(observation, self.oracle.tally([*seen, observation]), name)
        return observation


def _wants_more(reading: Reading, footing: Footing | None, failures: int) -> bool:
    runs = len(reading.seen)
    if not reading.outcome.testable or runs >= _MOST_RUNS:
        return False
    if 0 < len(reading.failures) < max(failures, FAILURES_TO_LEARN):
        return bool(failures) or runs < _RUNS_TO_FIND_FAILURES
    if not footing or footing.outcome is Outcome.PASSING:
        return False
    return reading.outcome not in (footing.outcome, Outcome.FLAKY) and not beyond_luck(
        footing, reading.streak
    )
