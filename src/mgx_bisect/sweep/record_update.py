"""Takes a case's record from the head that it was last swept at to a new one."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from mgx_bisect.store.sweep_records import CaseRecord, LastTested
from mgx_bisect.store.sweep_status import ChangeKind, Head, Outcome, State
from mgx_bisect.sweep.force_pushes import replace_dropped_culprits
from mgx_bisect.sweep.questions import OverturnedError, TransitionSearch
from mgx_bisect.sweep.samples import Sample, beyond_luck, streak_with
from mgx_bisect.sweep.speed import SpeedComparison
from mgx_bisect.sweep.transitions import Transition, kind_of, not_a_commit, origin_of, stretch_start
from mgx_bisect.text import short

_ATTEMPTS = 3
_NEWS = {
    (ChangeKind.BROKE, Outcome.FAILING): State.NEWLY_FAILING,
    (ChangeKind.FAILS_DIFFERENTLY, Outcome.FAILING): State.FAILING_DIFFERENTLY,
    (ChangeKind.FIXED, Outcome.PASSING): State.FIXED,
}


@dataclass
class RecordUpdate:
    """One attempt. It changes its own copy of the record, which is stored whole or not at all."""

    search: TransitionSearch
    record: CaseRecord
    edited: bool  # whether the case or the toolchain has changed since the record's head
    transitions: list[Transition] = field(default_factory=list)

    @classmethod
    def to(
        cls, head: Head, search: TransitionSearch, record: CaseRecord, conditions: str
    ) -> "RecordUpdate":
        def attempt() -> RecordUpdate:
            copy = record.model_copy(update={"conditions": conditions}, deep=True)
            update = cls(search, copy, edited=conditions != record.conditions)
            update._move_to(head)
            return update

        for _ in range(_ATTEMPTS - 1):
            with suppress(OverturnedError):
                return attempt()
        return attempt()

    @classmethod
    def at(cls, head: Head, search: TransitionSearch, like: CaseRecord) -> CaseRecord:
        """A new record of the same case, which starts at the head and asks nothing about before."""
        blank = CaseRecord(**like.model_dump(include={*CaseRecord.NAMING, "folder", "conditions"}))
        update, now = cls(search, blank, False), search.sampler.read(head.commit)
        if now.outcome.testable:
            update._set_last_tested(now)
            update._speed(now)
        update._finish(head, now)
        return blank

    def _move_to(self, head: Head) -> None:
        now = self.search.sampler.read(head.commit, self.record.last_tested)
        testability = self._testability(now)
        if testability and now.outcome.testable:
            self.transitions.append(testability)
            if not self.record.last_tested:
                self._set_last_tested(testability.at)
        if now.outcome.testable:
            self._outcome(now)
            self._speed(now)
        elif testability:
            self._up_to(testability)
            self.transitions.append(testability)
        self._finish(head, now)
        replace_dropped_culprits(self.search, self.record, now)

    def _up_to(self, testability: Transition) -> None:
        """What changed before the case became untestable need not wait until that is fixed."""
        last_tested, before = self.record.last_tested, testability.before
        if before and (not last_tested or self.search.descends(before, last_tested.commit)):
            last = self.search.sampler.read(before, last_tested)
            if last.outcome.testable:
                self._outcome(last)

    def _earlier(
        self, commit: str, now: Sample, last_tested: LastTested | None = None
    ) -> Sample | None:
        """None if a rewrite of the branch has left nothing to compare with."""
        if commit == now.commit:
            return now
        if not self.search.related(commit, now.commit):
            return None
        return self.search.sampler.read_again(commit, now, last_tested)

    def _unknowable(self, kind: ChangeKind, now: Sample, commit: str) -> Transition:
        if self.edited:
            return not_a_commit(kind, now, self.edited)
        return Transition(kind, now, f"The branch was rewritten, and {short(commit)} is gone.")

    def _testability(self, now: Sample) -> Transition | None:
        record = self.record
        if not record.head:
            unbuildable = now.outcome is Outcome.UNBUILDABLE
            return self.search.testability(None, now) if unbuildable else None
        if _equally_testable(record.outcome, now.outcome):
            return None
        old, kind = self._earlier(record.head, now), kind_of(record.outcome, now.outcome)
        if old and _equally_testable(old.outcome, now.outcome):
            return not_a_commit(kind, now, self.edited)
        if old or (record.outcome.testable and not self.edited):
            return replace(self.search.testability(old, now), kind=kind)
        return self._unknowable(kind, now, record.head)

    def _outcome(self, now: Sample) -> None:
        last_tested = self.record.last_tested
        if not last_tested:
            return self._set_last_tested(now)
        luck = last_tested.outcome is Outcome.FLAKY and not beyond_luck(last_tested, now.streak)
        if luck and not now.failures:
            last_tested.streak = streak_with(last_tested, now.streak)
            return None
        transitions = self._changes(last_tested, now)
        if (last_tested.outcome, now.outcome) == (Outcome.FLAKY, Outcome.FAILING) and not luck:
            transitions = transitions or [self._worsening(last_tested, now)]
        now = self.search.sampler.read(now.commit)  # a search may have run it again
        if transitions:
            self.transitions += transitions
            return self._set_last_tested(now, transitions[-1])
        return self._unchanged(last_tested, now)

    def _changes(self, last_tested: LastTested, now: Sample) -> list[Transition]:
        search, commit, was = self.search, last_tested.commit, last_tested.outcome
        kind = kind_of(was, now.outcome)
        both_fail = kind is ChangeKind.FAILS_DIFFERENTLY
        if was is Outcome.PASSING and not now.failures:
            return []
        known = both_fail and search.experiment.repository.find(commit)
        if known and search.sampler.alike(search.sampler.read(commit, last_tested), now):
            return []
        # The last tested commit as it does today, which may not be as it did.
        old = self._earlier(commit, now, last_tested)
        if old and old.outcome.testable:
            moved = bool(old.failures) is (was is Outcome.PASSING)
            in_place = [self._changed_in_place(kind_of(was, old.outcome), old)] if moved else []
            return in_place + search.outcomes(old, now)
        if both_fail:
            return []
        if now.failures and not (old or self.edited):
            return [search.outcome(None, now)]
        return [self._unknowable(kind, now, commit)]

    def _worsening(self, last_tested: LastTested, now: Sample) -> Transition:
        commit = last_tested.commit
        if commit == now.commit or not self.search.related(commit, now.commit):
            return self._unknowable(ChangeKind.BROKE, now, commit)
        old = self.search.sampler.read(commit, last_tested, after=now.seen[0].id)
        if not old.tally.passes:
            return not_a_commit(ChangeKind.BROKE, now, self.edited)
        return self.search.worsening(old, now, last_tested)

    def _changed_in_place(self, kind: ChangeKind, old: Sample) -> Transition:
        """A flaky case may have passed earlier heads by luck, and so have begun before them."""
        if kind is not ChangeKind.FLAKY or self.edited:
            return not_a_commit(kind, old, self.edited)
        return self.search.outcome(None, old, floor=self.record.oldest)

    def _speed(self, now: Sample) -> None:
        record, metric = self.record, self.search.experiment.case.form.measured()
        if not metric:
            record.speed = None
        elif now.outcome is Outcome.PASSING:
            speed = SpeedComparison(self.search.sampler, metric, now.seen[0].id - 1)
            record.speed, transition = speed.update(self.search, record.speed, now, self.edited)
            self.transitions += filter(None, [transition])

    def _set_last_tested(self, now: Sample, transition: Transition | None = None) -> None:
        flaky = bool(transition and transition.kind is ChangeKind.FLAKY and now.failures)
        self.record.last_tested = LastTested(
            commit=now.commit,
            outcome=Outcome.FLAKY if flaky else now.outcome,
            origin=origin_of(transition),
            fails=now.tally.fails,
            passes=max(now.tally.passes, flaky) if now.failures else 0,
        )

    def _unchanged(self, last_tested: LastTested, now: Sample) -> None:
        """It passes as before, or fails in the same way, though perhaps not every time."""
        if (last_tested.outcome, now.outcome) == (Outcome.FLAKY, Outcome.FAILING):
            last_tested.streak = streak_with(last_tested, now.streak)
            return
        if now.outcome is not last_tested.outcome:
            self.transitions.append(Transition(ChangeKind.FLAKY, now, "It also passes at times."))
            last_tested.outcome, last_tested.fails, last_tested.passes = now.outcome, 0, 0
        last_tested.commit, last_tested.streak = now.commit, 0
        if now.failures:
            last_tested.fails += now.tally.fails
            last_tested.passes += now.tally.passes

    def _finish(self, head: Head, now: Sample) -> None:
        record, last = self.record, self.transitions[-1] if self.transitions else None
        if now.outcome.testable:
            assert record.last_tested
            record.outcome, record.origin = record.last_tested.outcome, record.last_tested.origin
        elif last or not record.head:
            record.outcome, record.origin = now.outcome, origin_of(last)
        reason, speed = now.tally.reason[:300], record.speed
        if record.outcome is Outcome.PASSING and speed and speed.slow:
            record.outcome, record.origin, reason = Outcome.FAILING, speed.origin, speed.reason
        elif record.outcome is Outcome.PASSING and speed and speed.origin.run:
            record.origin = speed.origin
        if last or not record.head:
            record.marks.append(stretch_start(head.time, record.outcome, last))
            record.news = _NEWS.get((last.kind, record.outcome)) if last else None
        if record.outcome is not Outcome.FLAKY or now.failures:
            record.reason = reason
        if now.failures:
            record.failed_at = now.commit
        elif record.outcome is Outcome.PASSING:
            record.passed_at = now.commit
        record.head, record.time = head.commit, head.time
        record.oldest = record.oldest or head.commit


def _equally_testable(one: Outcome, other: Outcome) -> bool:
    return one is other or (one.testable and other.testable)
