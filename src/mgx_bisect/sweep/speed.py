"""Sweeps a measured case, which fails by being slower than it was, or than its limit allows.

Only measurements taken since the head's first are compared, because a machine drifts.
"""

from dataclasses import dataclass, replace
from functools import partial

from mgx_bisect.bisect.answers import Direction, Question
from mgx_bisect.bisect.calibration import calibrate
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.bisect.sampling import Standard, sample
from mgx_bisect.oracles.speed import Metric, SpeedJudge
from mgx_bisect.store.sweep_records import SpeedBaseline
from mgx_bisect.store.sweep_status import ChangeKind, Outcome
from mgx_bisect.sweep.questions import TransitionSearch
from mgx_bisect.sweep.samples import Sample, Sampler
from mgx_bisect.sweep.transitions import Transition, not_a_commit, origin_of


@dataclass(frozen=True)
class SpeedComparison:
    sampler: Sampler
    metric: Metric
    after: int = 0  # the last observation that is too old to count

    def oracle(self) -> SpeedJudge:
        # Left open, the direction would make any change a change for the worse.
        metric = replace(self.metric, higher_is_better=bool(self.metric.higher_is_better))
        return SpeedJudge(self.sampler.experiment.case.form.rules(), metric)

    def past_limit(self, commit: str) -> bool | None:
        """None if it is too close to call."""
        runs = self.sampler.runs(commit, self.after)
        observe = partial(self.sampler.observe, commit, runs)
        verdict = sample(self.oracle().tally, observe, runs, Standard()).verdict
        return verdict is Verdict.BAD if verdict.testable else None

    def worse(self, commit: str, than: str) -> bool:
        if commit == than:
            return False
        seen = {each: self.sampler.runs(each, self.after) for each in (than, commit)}
        oracle, question = self.oracle(), Question(Graph({commit: (), than: ()}), commit, than)
        conclusion = calibrate(
            oracle, question, seen, lambda each: self.sampler.observe(each, seen[each])
        )
        return conclusion is None

    def too_slow(self, commit: str, speed: SpeedBaseline) -> bool | None:
        if self.metric.limit:
            return self.past_limit(commit)
        return self.worse(commit, than=speed.fast)

    def update(
        self, search: TransitionSearch, speed: SpeedBaseline | None, now: Sample, edited: bool
    ) -> tuple[SpeedBaseline, Transition | None]:
        head, baselines = now.commit, (speed.fast, speed.slow or speed.fast) if speed else ()
        usable = all(search.related(commit, head) for commit in baselines)
        old = self.sampler.read(baselines[-1]) if baselines and usable else None
        if not (speed and old and old.outcome is Outcome.PASSING):
            first = SpeedBaseline(fast=head, origin=origin_of(None))
            if self.metric.limit and self.past_limit(head):
                first.slow = head
                first.reason = self.oracle().tally(self.sampler.runs(head, self.after)).reason
            return first, None
        if not (kind := self._change(speed, head)):
            better = not speed.slow and self.worse(speed.fast, than=head)
            return speed.model_copy(update={"fast": head}) if better else speed, None
        at = replace(now, outcome=Outcome.PASSING if kind is ChangeKind.FIXED else Outcome.FAILING)
        transition = self._bisect(search, kind, old, at) or not_a_commit(kind, at, edited)
        origin, reason = origin_of(transition), transition.at.tally.reason
        if kind is ChangeKind.FIXED:
            return SpeedBaseline(fast=head, origin=origin), transition
        return SpeedBaseline(fast=speed.fast, slow=head, origin=origin, reason=reason), transition

    def _change(self, speed: SpeedBaseline, head: str) -> ChangeKind | None:
        if not speed.slow:
            return ChangeKind.BROKE if self.too_slow(head, speed) else None
        if self.worse(head, than=speed.slow):
            return ChangeKind.FAILS_DIFFERENTLY
        if self.metric.limit:
            return ChangeKind.FIXED if self.past_limit(head) is False else None
        recovered = self.worse(speed.slow, than=head) and not self.too_slow(head, speed)
        return ChangeKind.FIXED if recovered else None

    def _bisect(
        self, search: TransitionSearch, kind: ChangeKind, old: Sample, now: Sample
    ) -> Transition | None:
        """None if the old commit, measured today, is on the same side of the limit."""
        fixed, crossed = kind is ChangeKind.FIXED, kind is not ChangeKind.FAILS_DIFFERENTLY
        if crossed and self.metric.limit and self.past_limit(old.commit) is (not fixed):
            return None
        fast, slow = (now, old) if fixed else (old, now)
        if not self.worse(slow.commit, than=fast.commit):
            why = "It crossed its limit by too small a step to bisect."
            return Transition(kind, now, why, by_commit=True)
        result = search.search(self.oracle(), old, now, not fixed, after=self.after)
        why = "" if result.culprit else result.summary
        if (result.direction is Direction.FIX) is not fixed and result.candidates:
            why = "The branch was rewritten, and no longer has the commits that made it differ."
        at = replace(now, tally=replace(now.tally, reason=result.signature))
        return Transition(kind, at, why, result, True, old.commit)
