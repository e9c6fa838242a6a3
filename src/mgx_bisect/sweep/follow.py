"""Takes a track from the head that it was last swept at to a new one."""

from dataclasses import dataclass, field, replace

from mgx_bisect.standing import Head, Kind, Outcome, State
from mgx_bisect.sweep.findings import Finding, kind_of, not_a_commit, origin_of
from mgx_bisect.sweep.pace import Stopwatch
from mgx_bisect.sweep.reading import FAILURES_TO_LEARN, Reading, beyond_luck, streak_with
from mgx_bisect.sweep.tracing import OverturnedError, Tracer
from mgx_bisect.text import count, short
from mgx_bisect.tracks import Footing, Mark, Track

_ATTEMPTS = 3
_NEWS = {
    (Kind.BROKE, Outcome.FAILING): State.NEWLY_FAILING,
    (Kind.FAILS_DIFFERENTLY, Outcome.FAILING): State.FAILING_DIFFERENTLY,
    (Kind.FIXED, Outcome.PASSING): State.FIXED,
}


@dataclass
class Advance:
    """One attempt. It changes its own copy of the track, which is stored whole or not at all."""

    tracer: Tracer
    track: Track
    edited: bool  # whether the case or the toolchain has changed since the track's head
    findings: list[Finding] = field(default_factory=list)

    @classmethod
    def to(cls, head: Head, tracer: Tracer, track: Track, conditions: str) -> "Advance":
        attempts = 0
        while True:
            advance = cls(tracer, track.model_copy(deep=True), conditions != track.conditions)
            try:
                advance._reach(head)
            except OverturnedError:
                if (attempts := attempts + 1) == _ATTEMPTS:
                    raise
            else:
                advance.track.conditions = conditions
                return advance

    @classmethod
    def at(cls, head: Head, tracer: Tracer, like: Track) -> Track:
        """A new track for the same case, which starts at the head and asks nothing about before."""
        blank = Track(**like.model_dump(include={*Track.NAMING, "folder", "conditions"}))
        advance, now = cls(tracer, blank, False), tracer.reader.read(head.commit)
        if now.outcome.testable:
            advance._stand_on(now)
            advance._pace(now)
        advance._settle(head, now)
        return blank

    def _reach(self, head: Head) -> None:
        track = self.track
        now = self.tracer.reader.read(head.commit, track.footing)
        block = self._testability(now)
        if block and now.outcome.testable:
            self.findings.append(block)
            if not track.footing:
                self._stand_on(block.at)
        if now.outcome.testable:
            self._outcome(now)
            self._pace(now)
        elif block:
            self._up_to(block)
            self.findings.append(block)
        self._settle(head, now)

    def _up_to(self, block: Finding) -> None:
        """What changed before the case became untestable need not wait until that is mended."""
        footing = self.track.footing
        if block.before and (not footing or self.tracer.descends(block.before, footing.commit)):
            last = self.tracer.reader.read(block.before, footing)
            if last.outcome.testable:
                self._outcome(last)

    def _earlier(self, commit: str, now: Reading, footing: Footing | None = None) -> Reading | None:
        """None if a rewrite of the branch has left nothing to compare with."""
        if commit == now.commit:
            return now
        if not self.tracer.related(commit, now.commit):
            return None
        return self.tracer.reader.read_again(commit, now, footing)

    def _unknowable(self, kind: Kind, now: Reading, commit: str) -> Finding:
        if self.edited:
            return not_a_commit(kind, now, self.edited)
        return Finding(kind, now, f"The branch was rewritten, and {short(commit)} is gone.")

    def _testability(self, now: Reading) -> Finding | None:
        track = self.track
        if not track.head:
            unbuildable = now.outcome is Outcome.UNBUILDABLE
            return self.tracer.testability(None, now) if unbuildable else None
        if _equally_testable(track.outcome, now.outcome):
            return None
        old, kind = self._earlier(track.head, now), kind_of(track.outcome, now.outcome)
        if old and _equally_testable(old.outcome, now.outcome):
            return not_a_commit(kind, now, self.edited)
        if old or (track.outcome.testable and not self.edited):
            return replace(self.tracer.testability(old, now), kind=kind)
        return self._unknowable(kind, now, track.head)

    def _outcome(self, now: Reading) -> None:
        footing = self.track.footing
        if not footing:
            return self._stand_on(now)
        luck = footing.outcome is Outcome.FLAKY and not beyond_luck(footing, now.streak)
        if luck and not now.failures:
            footing.streak = streak_with(footing, now.streak)
            return None
        findings = self._changes(footing, now)
        if (footing.outcome, now.outcome) == (Outcome.FLAKY, Outcome.FAILING) and not luck:
            findings = findings or [self._worsening(footing, now)]
        now = self.tracer.reader.read(now.commit)  # a search may have run it again
        if findings:
            self.findings += findings
            return self._stand_on(now, findings[-1])
        return self._carry_on(footing, now)

    def _changes(self, footing: Footing, now: Reading) -> list[Finding]:
        reader, was = self.tracer.reader, footing.outcome
        kind = kind_of(was, now.outcome)
        if was is Outcome.PASSING and not now.failures:
            return []
        if was is Outcome.PASSING and len(now.failures) < FAILURES_TO_LEARN:
            return [Finding(kind, now, _too_rare(now))]
        both_fail = kind is Kind.FAILS_DIFFERENTLY
        known = both_fail and self.tracer.experiment.repository.find(footing.commit)
        if known and reader.alike(reader.read(footing.commit, footing), now):
            return []
        old = self._earlier(footing.commit, now, footing)
        if old and old.outcome.testable:
            return self._between(was, old, now)
        if both_fail:
            return []
        if now.failures and not (old or self.edited):
            return [self.tracer.outcome(None, now)]
        return [self._unknowable(kind, now, footing.commit)]

    def _worsening(self, footing: Footing, now: Reading) -> Finding:
        if footing.commit == now.commit or not self.tracer.related(footing.commit, now.commit):
            return self._unknowable(Kind.BROKE, now, footing.commit)
        old = self.tracer.reader.read(footing.commit, footing, after=now.seen[0].id)
        if not old.tally.passes:
            return not_a_commit(Kind.BROKE, now, self.edited)
        return self.tracer.worsening(old, now, footing)

    def _between(self, was: Outcome, old: Reading, now: Reading) -> list[Finding]:
        """`old` is the footing's commit as it does today, which may not be as it did."""
        findings = []
        if bool(old.failures) is (was is Outcome.PASSING):
            findings.append(self._drift(kind_of(was, old.outcome), old))
        if self.tracer.reader.alike(old, now):
            return findings
        if 0 < len(old.failures) < FAILURES_TO_LEARN:
            return [*findings, Finding(Kind.FIXED, now, _too_rare(old))]
        return findings + self.tracer.outcomes(old, now)

    def _drift(self, kind: Kind, old: Reading) -> Finding:
        """A flaky case may have passed earlier heads by luck, and so have begun before them."""
        if kind is not Kind.FLAKY or self.edited:
            return not_a_commit(kind, old, self.edited)
        if len(old.failures) < FAILURES_TO_LEARN:
            return Finding(kind, old, _too_rare(old))
        oldest = self.track.oldest
        if oldest == old.commit or not self.tracer.descends(old.commit, oldest):
            return Finding(kind, old, "It was flaky already when it was first swept.")
        return self.tracer.outcome(None, old, floor=oldest)

    def _pace(self, now: Reading) -> None:
        metric = self.tracer.experiment.repro.form.measured()
        if not metric:
            self.track.pace = None
        elif now.outcome is Outcome.PASSING:
            watch = Stopwatch(self.tracer.reader, metric, now.seen[0].id - 1)
            self.track.pace, finding = watch.follow(self.tracer, self.track.pace, now, self.edited)
            self.findings += filter(None, [finding])

    def _stand_on(self, now: Reading, finding: Finding | None = None) -> None:
        flaky = bool(finding and finding.kind is Kind.FLAKY and now.failures)
        self.track.footing = Footing(
            commit=now.commit,
            outcome=Outcome.FLAKY if flaky else now.outcome,
            origin=origin_of(finding),
            fails=now.tally.fails,
            passes=max(now.tally.passes, flaky) if now.failures else 0,
        )

    def _carry_on(self, footing: Footing, now: Reading) -> None:
        """It passes as before, or fails in the same way, though perhaps not every time."""
        if (footing.outcome, now.outcome) == (Outcome.FLAKY, Outcome.FAILING):
            footing.streak = streak_with(footing, now.streak)
            return
        if now.outcome is not footing.outcome:
            self.findings.append(Finding(Kind.FLAKY, now, "It also passes at times."))
            footing.outcome, footing.fails, footing.passes = now.outcome, 0, 0
        footing.commit, footing.streak = now.commit, 0
        if now.failures:
            footing.fails += now.tally.fails
            footing.passes += now.tally.passes

    def _settle(self, head: Head, now: Reading) -> None:
        track, last = self.track, self.findings[-1] if self.findings else None
        if now.outcome.testable:
            assert track.footing
            track.outcome, track.origin = track.footing.outcome, track.footing.origin
        elif last or not track.head:
            track.outcome, track.origin = now.outcome, origin_of(last)
        reason, pace = now.tally.reason[:300], track.pace
        if track.outcome is Outcome.PASSING and pace and pace.slow:
            track.outcome, track.origin, reason = Outcome.FAILING, pace.origin, pace.reason
        elif track.outcome is Outcome.PASSING and pace and pace.origin.run:
            track.origin = pace.origin
        if last or not track.head:
            origin = origin_of(last)
            track.marks.append(
                Mark(time=head.time, outcome=track.outcome, culprit=origin.culprit, run=origin.run)
            )
            track.news = _NEWS.get((last.kind, track.outcome)) if last else None
        if track.outcome is not Outcome.FLAKY or now.failures:
            track.reason = reason
        if now.failures:
            track.failed_at = now.commit
        elif track.outcome is Outcome.PASSING:
            track.passed_at = now.commit
        track.head, track.time, track.oldest = head.commit, head.time, track.oldest or head.commit


def _equally_testable(one: Outcome, other: Outcome) -> bool:
    return one is other or (one.testable and other.testable)


def _too_rare(reading: Reading) -> str:
    runs = count(len(reading.seen), "run")
    return f"It failed in {reading.tally.fails} of {runs}, which is too seldom to bisect."
