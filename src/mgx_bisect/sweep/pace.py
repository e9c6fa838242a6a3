"""Follows a measured case, which fails by being slower than it was, or than its limit allows.

Only measurements taken since the head's first are compared, because a machine drifts.
"""

from dataclasses import dataclass, replace

from mgx_bisect.bisect.answers import Concluded, Direction, Need, Question
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.cases.speed import Measured, Metric
from mgx_bisect.observations import Observation, Verdict
from mgx_bisect.standing import Kind, Outcome
from mgx_bisect.sweep.findings import Finding, not_a_commit, origin_of
from mgx_bisect.sweep.reading import Reader, Reading
from mgx_bisect.sweep.tracing import Tracer
from mgx_bisect.tracks import Pace


@dataclass(frozen=True)
class Stopwatch:
    reader: Reader
    metric: Metric
    after: int = 0  # the last observation that is too old to count

    def oracle(self) -> Measured:
        # Left open, the direction would make any change a change for the worse.
        metric = replace(self.metric, higher_is_better=bool(self.metric.higher_is_better))
        return Measured(self.reader.experiment.repro.form.rules(), metric)

    def _runs(self, commit: str) -> list[Observation]:
        stored = self.reader.experiment.stored([commit])
        return [each for each in stored if each.exact and each.id > self.after]

    def past_limit(self, commit: str) -> bool | None:
        """None if it is too close to call."""
        oracle, runs = self.oracle(), self._runs(commit)
        while not runs or (verdict := oracle.tally(runs).verdict) is Verdict.UNSETTLED:
            runs.append(self.reader.observe(commit, runs))
        return verdict is Verdict.BAD if verdict.testable else None

    def worse(self, commit: str, than: str) -> bool:
        if commit == than:
            return False
        oracle, seen = self.oracle(), {each: self._runs(each) for each in (than, commit)}
        question = Question(Graph({commit: (), than: ()}), commit, than)
        while True:
            try:
                oracle.calibrate(question, {each: runs for each, runs in seen.items() if runs})
            except Need as need:
                runs = seen[need.commits[0]]
                runs.append(self.reader.observe(need.commits[0], runs))
            except Concluded:
                return False
            else:
                return True

    def too_slow(self, commit: str, pace: Pace) -> bool | None:
        if self.metric.limit:
            return self.past_limit(commit)
        return self.worse(commit, than=pace.fast)

    def follow(
        self, tracer: Tracer, pace: Pace | None, now: Reading, edited: bool
    ) -> tuple[Pace, Finding | None]:
        head, marks = now.commit, (pace.fast, pace.slow or pace.fast) if pace else ()
        usable = marks and all(tracer.related(commit, head) for commit in marks)
        old = self.reader.read(marks[-1]) if marks and usable else None
        if not (pace and old and old.outcome is Outcome.PASSING):
            slow = self.metric.limit and self.past_limit(head)
            reason = self.oracle().tally(self._runs(head)).reason if slow else ""
            origin = origin_of(None)
            return Pace(fast=head, slow=head if slow else None, origin=origin, reason=reason), None
        if not (kind := self._change(pace, head)):
            better = not pace.slow and self.worse(pace.fast, than=head)
            return pace.model_copy(update={"fast": head}) if better else pace, None
        at = replace(now, outcome=Outcome.PASSING if kind is Kind.FIXED else Outcome.FAILING)
        finding = self._trace(tracer, kind, old, at) or not_a_commit(kind, at, edited)
        origin, reason = origin_of(finding), finding.at.tally.reason
        if kind is Kind.FIXED:
            return Pace(fast=head, origin=origin), finding
        return Pace(fast=pace.fast, slow=head, origin=origin, reason=reason), finding

    def _change(self, pace: Pace, head: str) -> Kind | None:
        if not pace.slow:
            return Kind.BROKE if self.too_slow(head, pace) else None
        if self.worse(head, than=pace.slow):
            return Kind.FAILS_DIFFERENTLY
        if self.metric.limit:
            return Kind.FIXED if self.past_limit(head) is False else None
        recovered = self.worse(pace.slow, than=head) and not self.too_slow(head, pace)
        return Kind.FIXED if recovered else None

    def _trace(self, tracer: Tracer, kind: Kind, old: Reading, now: Reading) -> Finding | None:
        """None if the old commit, measured today, is on the same side of the limit."""
        fixed, crossed = kind is Kind.FIXED, kind is not Kind.FAILS_DIFFERENTLY
        if crossed and self.metric.limit and self.past_limit(old.commit) is (not fixed):
            return None
        fast, slow = (now, old) if fixed else (old, now)
        if not self.worse(slow.commit, than=fast.commit):
            why = "It crossed its limit by too small a step to bisect."
            return Finding(kind, now, why, by_commit=True)
        result = tracer.search(self.oracle(), old, now, not fixed, after=self.after)
        why = "" if result.culprit else result.summary
        if (result.direction is Direction.FIX) is not fixed and result.candidates:
            why = "The branch was rewritten, and no longer has the commits that made it differ."
        at = replace(now, tally=replace(now.tally, reason=result.signature))
        return Finding(kind, at, why, result, True, old.commit)
