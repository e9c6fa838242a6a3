"""Takes a track from the head that it was last swept at to a new one."""

import time
from dataclasses import dataclass, field, replace

from mgx_bisect.standing import (
    Affected,
    Change,
    Footing,
    Head,
    Kind,
    Mark,
    Origin,
    Outcome,
    State,
    Track,
    seconds,
)
from mgx_bisect.sweep.reading import FAILURES_TO_LEARN, Reading, beyond_luck, streak_with
from mgx_bisect.sweep.tracing import Finding, OverturnedError, Tracer, kind_of
from mgx_bisect.text import count, short

_ATTEMPTS = 3
_ALARMING = (Kind.BROKE, Kind.FLAKY, Kind.FAILS_DIFFERENTLY)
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
        repository = self.tracer.experiment.repository
        if commit == now.commit:
            return now
        if not repository.find(commit):
            return None
        if not repository.graph(commit, now.commit).merge_base(commit, now.commit):
            return None
        return self.tracer.reader.read_again(commit, now, footing)

    def _not_a_commit(self, kind: Kind, at: Reading) -> Finding:
        cause = "the case or the toolchain" if self.edited else "something outside the repository"
        return Finding(kind, at, f"No commit is to blame: {cause} has changed.")

    def _unknowable(self, kind: Kind, now: Reading, commit: str) -> Finding:
        if self.edited:
            return self._not_a_commit(kind, now)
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
            return self._not_a_commit(kind, now)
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
        now = self.tracer.reader.read(now.commit)  # a search may have run it again
        if findings:
            self.findings += findings
            return self._stand_on(now, findings[-1])
        return self._carry_on(footing, now, luck)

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
            return self._not_a_commit(kind, old)
        if len(old.failures) < FAILURES_TO_LEARN:
            return Finding(kind, old, _too_rare(old))
        oldest = self.track.oldest
        if oldest == old.commit or not self.tracer.descends(old.commit, oldest):
            return Finding(kind, old, "It was flaky already when it was first swept.")
        return self.tracer.outcome(None, old, floor=oldest)

    def _stand_on(self, now: Reading, finding: Finding | None = None) -> None:
        flaky = bool(finding and finding.kind is Kind.FLAKY and now.failures)
        self.track.footing = Footing(
            commit=now.commit,
            outcome=Outcome.FLAKY if flaky else now.outcome,
            origin=origin_of(finding),
            fails=now.tally.fails,
            passes=max(now.tally.passes, flaky) if now.failures else 0,
        )

    def _carry_on(self, footing: Footing, now: Reading, luck: bool) -> None:
        """It passes as before, or fails in the same way, though perhaps more or less often."""
        footing.commit = now.commit
        if luck and now.outcome is Outcome.FAILING:
            footing.streak = streak_with(footing, now.streak)
            return
        if now.outcome is not footing.outcome:
            flaky = now.outcome is Outcome.FLAKY
            why = "It also passes at times." if flaky else "It was flaky, and now fails every time."
            self.findings.append(Finding(Kind.FLAKY if flaky else Kind.BROKE, now, why))
            footing.outcome, footing.fails, footing.passes = now.outcome, 0, 0
        footing.streak = 0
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
        if last or not track.head:
            origin = origin_of(last)
            track.marks.append(
                Mark(time=head.time, outcome=track.outcome, culprit=origin.culprit, run=origin.run)
            )
            track.news = _NEWS.get((last.kind, track.outcome)) if last else None
        if track.outcome is not Outcome.FLAKY or now.failures:
            track.reason = now.tally.reason[:300]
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


def origin_of(finding: Finding | None) -> Origin:
    if not (finding and finding.result):
        return Origin(since=time.time())
    result = finding.result
    if not (culprit := finding.culprit):
        left = result.candidates if finding.before else []
        return Origin(since=time.time(), candidates=left, run=result.run)
    commit = result.commits[culprit]
    return Origin(since=seconds(commit.date), culprit=culprit, commit=commit, run=result.run)


def change_of(finding: Finding, track: Track, past: bool = False) -> Change:
    """`track` is as the finding, and those found with it, have left it."""
    origin = origin_of(finding)
    still_failing = track.footing is not None and track.footing.outcome is not Outcome.PASSING
    alarming = finding.kind is Kind.UNBUILDABLE or (finding.kind in _ALARMING and still_failing)
    subject = track.model_dump(include={"case", "target", "arch"})
    return Change(
        **track.model_dump(include={"repository", "branch", "head"}),
        **{name: getattr(origin, name) for name in ("culprit", "commit", "candidates")},
        kind=finding.kind,
        regression=alarming and finding.by_commit and not past,
        past=past,
        why=finding.why,
        cases=[Affected(**subject, run=origin.run, reason=finding.at.tally.reason[:300])],
    )
