"""What counts as bad in a sweep's searches, where it may be any failure or not building at all."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mgx_bisect.bisect.answers import Sought
from mgx_bisect.bisect.observations import Observation, Tally, Verdict
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.bisect.reasons import Reason
from mgx_bisect.forms.form import Form
from mgx_bisect.oracles.judge import Judge
from mgx_bisect.oracles.signature import Signature, learn
from mgx_bisect.store.result import BUILD_FAILS, CANNOT_BE_TESTED
from mgx_bisect.store.sweep_status import Outcome
from mgx_bisect.sweep.lab import FAILED_BUILDS_TO_BELIEVE
from mgx_bisect.text import plain


def any_failure(form: Form) -> Oracle:
    """With no bad end to learn from, what the case expects is a failure whatever the exit code.

    A measured case passes here if it gives its number. What the number is comes after that.
    """
    if metric := form.measured():
        rules = form.rules()
        return Judge(replace(rules, success=rules.success or metric.pattern), any_failure=True)
    oracle = form.oracle(any_failure=True)
    if type(oracle) is Judge:
        return Judge(replace(oracle.rules, trust_exit=False), any_failure=True)
    return oracle


def outcome_of(tally: Tally, observations: Sequence[Observation]) -> Outcome | None:
    """None if it takes another run to say."""
    if tally.verdict is Verdict.UNSETTLED:
        return None
    if tally.verdict is Verdict.BUILD_FAILED:
        unsure = observations[0].exact and len(observations) < FAILED_BUILDS_TO_BELIEVE
        return None if unsure else Outcome.UNBUILDABLE
    if tally.verdict is Verdict.BAD:
        return Outcome.FLAKY if tally.passes else Outcome.FAILING
    return Outcome.PASSING if tally.verdict is Verdict.GOOD else Outcome.UNTESTABLE


@dataclass(frozen=True)
class SweptFailure:
    """One way to fail: the one that the case expects, or else one with a learned signature."""

    expect: str | None
    signature: Signature | None  # None for the expected one

    @classmethod
    def of(
        cls, expect: str | None, failures: Sequence[Observation], passes: Sequence[Observation]
    ) -> "SweptFailure":
        if any(map(cls(expect, None).matches, failures)):
            return cls(expect, None)
        return cls(expect, learn(failures, passes))

    def matches(self, observation: Observation) -> bool:
        expected = bool(self.expect and re.search(self.expect, plain(observation.output), re.M))
        if self.signature is None:
            return expected
        return not expected and not self.signature.likeness(observation).is_news

    def __str__(self) -> str:
        return str(self.signature or f"output that matches /{self.expect}/")


@dataclass(frozen=True)
class _Derived(Oracle):
    """An oracle that knows what it looks for from the start, and so learns nothing."""

    base: Oracle
    description: str

    def describe(self) -> str:
        return self.description


@dataclass(frozen=True)
class OneFailure(_Derived):
    """Bad is failing in one way. Good is passing, or failing in any other way."""

    like: SweptFailure | None = None  # None for any
    unlike: SweptFailure | None = None

    def _counts(self, failure: Observation) -> bool:
        excluded = self.unlike and self.unlike.matches(failure)
        return not excluded and (not self.like or self.like.matches(failure))

    def tally(self, observations: Sequence[Observation]) -> Tally:
        tally = self.base.tally(observations)
        if tally.verdict is not Verdict.BAD:
            return tally
        bad = [o for o in observations if any(map(self._counts, failures_among(self.base, [o])))]
        others = tally.passes + tally.fails - len(bad)
        if not bad:
            reason = Reason.ANOTHER_FAILURE(how=tally.reason)
            return Tally(Verdict.GOOD, others, 0, reason, tally.shown)
        return replace(self.base.tally(bad[:1] * 2), passes=max(others, 0), fails=len(bad))


@dataclass(frozen=True)
class AlwaysFails(_Derived):
    """For a case that was flaky before. Bad is failing so often in a row. Good is ever passing."""

    runs: int

    def tally(self, observations: Sequence[Observation]) -> Tally:
        tally = self.base.tally(observations)
        if tally.passes and tally.verdict.testable:
            return Tally(Verdict.GOOD, tally.passes, shown=tally.shown)
        if tally.verdict is Verdict.BAD and tally.fails < self.runs:
            return replace(tally, verdict=Verdict.UNSETTLED, fails=0)
        return tally


@dataclass(frozen=True)
class Testability(_Derived):
    """Bad is being unbuildable, or being untestable. Good is getting further than that."""

    block: Outcome

    @property
    def sought(self) -> Sought:
        return Sought(self.block.value)

    def describe(self) -> str:
        return BUILD_FAILS if self.sought is Sought.UNBUILDABLE else CANNOT_BE_TESTED

    def tally(self, observations: Sequence[Observation]) -> Tally:
        tally = self.base.tally(observations)
        outcome, runs = outcome_of(tally, observations), len(observations)
        if outcome is None:
            return replace(tally, verdict=Verdict.UNSETTLED, passes=0, fails=0)
        if outcome is self.block:
            return replace(tally, verdict=Verdict.BAD, passes=0, fails=runs)
        if outcome is Outcome.UNBUILDABLE:
            return tally
        return Tally(Verdict.GOOD, runs, shown=tally.shown)


def failures_among(oracle: Oracle, observations: Sequence[Observation]) -> list[Observation]:
    """As the oracle shows them, with the differences that it found added to their output."""
    # Each is judged twice over, because a time-out counts only once it has been repeated.
    tallies = (oracle.tally([each, each]) for each in observations)
    return [tally.shown for tally in tallies if tally.verdict is Verdict.BAD and tally.shown]
