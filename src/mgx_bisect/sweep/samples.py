"""What a case does at one commit, on a full build, run as often as it takes to say."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

from mgx_bisect.bisect import belief, sampling
from mgx_bisect.bisect.observations import Observation, Tally, Verdict
from mgx_bisect.bisect.sampling import FAILURES_TO_BE_SURE, FAILURES_TO_LEARN, Standard
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.observer import Observer
from mgx_bisect.oracles.checks import CheckJudge
from mgx_bisect.store.sweep_records import LastTested
from mgx_bisect.store.sweep_status import Outcome
from mgx_bisect.sweep.oracles import SweptFailure, any_failure, failures_among, outcome_of

# A case that may be flaky is run at a head until a streak is less likely than this to be luck.
_LUCK = 0.002


class StaleError(Exception):
    """A commit no longer does what it was seen to do, so something outside the repository moved."""


@dataclass(frozen=True)
class Sample:
    commit: str
    outcome: Outcome
    tally: Tally
    seen: Sequence[Observation]
    failures: Sequence[Observation]

    @property
    def streak(self) -> int:
        """As `LastTested` counts it."""
        return 0 if self.outcome is Outcome.FLAKY else self.tally.passes - self.tally.fails


def streak_with(last_tested: LastTested, streak: int) -> int:
    return streak + (last_tested.streak if last_tested.streak * streak > 0 else 0)


def beyond_luck(last_tested: LastTested, streak: int) -> bool:
    """Whether a case that has been failing is unlikely to give such a streak, were it unchanged."""
    streak = streak_with(last_tested, streak)
    if streak > 0:
        return belief.chance_of_luck(streak, last_tested.fails, last_tested.passes) < _LUCK
    return belief.chance_of_luck(-streak, last_tested.passes, last_tested.fails) < _LUCK


def _standard(last_tested: LastTested | None, failures: int) -> Standard:
    """A case that has been failing is run until a change from that cannot be luck."""
    most = sampling.MOST_RUNS if failures else belief.runs_to_clear(0.99)
    standard = Standard(1 - _LUCK, failures=max(failures, FAILURES_TO_LEARN), most_runs=most)
    if not last_tested or last_tested.outcome is Outcome.PASSING:
        return standard
    streaks = range(1, sampling.MOST_RUNS + 1) if last_tested.outcome is Outcome.FLAKY else [0]
    in_a_row = next((n for n in streaks if beyond_luck(last_tested, -n)), streaks[-1])
    rate, earlier = (last_tested.fails, last_tested.passes), max(last_tested.streak, 0)
    return replace(standard, rate=rate, earlier_passes=earlier, failures_in_a_row=in_a_row)


def failures_beyond_doubt(last_tested: LastTested) -> int:
    """A streak that a flaky case is unlikely to give at any of the commits of a search."""
    luck = partial(belief.chance_of_luck, fails=last_tested.passes, passes=last_tested.fails)
    return next((runs for runs in range(1, 1000) if luck(runs) < _LUCK / 20), 1000)


class Sampler:
    def __init__(self, experiment: Experiment, passed: str | None) -> None:
        """`passed` is a commit where the case passed, whose output is no part of any failure."""
        self.experiment = experiment
        self.oracle = any_failure(experiment.case.form)
        self._passed = passed

    def of(self, experiment: Experiment) -> "Sampler":
        """One that judges another experiment's runs as this one would."""
        other = copy(self)
        other.experiment = experiment
        return other

    def compare_with(self, commits: Iterable[str]) -> None:
        """For a case that needs a good revision's output, take that of the first commit to run."""
        if isinstance(self.oracle, CheckJudge) and self.oracle.needs_good:
            for commit in filter(self.experiment.repository.find, commits):
                if ran := [o for o in self.read(commit).seen if o.exit_code == 0]:
                    self.oracle.compare_with(ran[0])
                    return

    def read(
        self,
        commit: str,
        last_tested: LastTested | None = None,
        *,
        failures: int = 0,
        after: int = 0,
    ) -> Sample:
        """Only observations numbered above `after` count."""
        seen = self.runs(commit, after)
        observe = partial(self.observe, commit, seen)
        sampling.sample(self._tally, observe, seen, _standard(last_tested, failures))
        found = self._sample(commit, seen)
        assert found
        return found

    def known(self, commit: str) -> Sample | None:
        """From what is stored alone."""
        return self._sample(commit, self.runs(commit))

    def runs(self, commit: str, after: int = 0) -> list[Observation]:
        return [each for each in Observer(self.experiment, commit).known() if each.id > after]

    def _tally(self, seen: Sequence[Observation]) -> Tally:
        tally = self.oracle.tally(seen)
        return tally if outcome_of(tally, seen) else Tally(Verdict.UNSETTLED)

    def read_again(self, commit: str, now: Sample, last_tested: LastTested | None = None) -> Sample:
        """An earlier commit as it does today. What it did in another sweep may no longer hold."""
        moment = now.seen[0].id
        then = self._sample(commit, [each for each in self.runs(commit) if each.id < moment])
        if then and then.outcome is not Outcome.FLAKY:
            today = self.read(commit, last_tested, after=moment)
            if today.outcome is not Outcome.FLAKY and not self.alike(then, today):
                raise StaleError
        return self.read(commit, last_tested)

    def alike(self, one: Sample, other: Sample) -> bool:
        """Whether both fail in the same way, however often, or neither fails and they agree."""
        if not (one.failures and other.failures):
            return one.outcome is other.outcome
        if min(len(one.failures), len(other.failures)) < FAILURES_TO_LEARN:
            return True
        return self._same_failure(one, other) or self._same_failure(*map(self.surer, (one, other)))

    def surer(self, sample: Sample) -> Sample:
        """With more failures, if its signature rests on text that may yet vary."""
        signature = self.failure(sample).signature
        if not (signature and signature.failure.lines):
            return sample
        return self.read(sample.commit, failures=FAILURES_TO_BE_SURE, after=sample.seen[0].id - 1)

    def _same_failure(self, one: Sample, other: Sample) -> bool:
        first, second = self.failure(one), self.failure(other)
        return any(map(first.matches, other.failures)) and any(map(second.matches, one.failures))

    def failure(self, sample: Sample) -> SweptFailure:
        usual = self.experiment.stored([self._passed]) if self._passed else []
        passes = [o for o in usual[:FAILURES_TO_LEARN] if not failures_among(self.oracle, [o])]
        expect = self.experiment.case.form.rules().expect
        return SweptFailure.of(expect, sample.failures[:FAILURES_TO_BE_SURE], passes)

    def _sample(self, commit: str, seen: Sequence[Observation]) -> Sample | None:
        if not seen or not (outcome := outcome_of(tally := self.oracle.tally(seen), seen)):
            return None
        failures = failures_among(self.oracle, seen) if tally.fails else []
        return Sample(commit, outcome, tally, tuple(seen), failures)

    def observe(self, commit: str, seen: Sequence[Observation]) -> Observation:
        name = self.experiment.case.name
        observation = Observer(self.experiment, commit, name).observe()
        tally = self.oracle.tally([*seen, observation])
        self.experiment.workspace.watcher.observed(observation, tally, name)
        return observation
