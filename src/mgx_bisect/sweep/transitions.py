"""A change that a sweep saw in one case, and how it is put on record."""

import time
from dataclasses import dataclass

from mgx_bisect.store.result import Result
from mgx_bisect.store.sweep_records import CaseRecord, StretchStart
from mgx_bisect.store.sweep_status import (
    AffectedCase,
    Change,
    ChangeKind,
    Origin,
    Outcome,
    timestamp,
)
from mgx_bisect.sweep.samples import Sample

_ALARMING = (ChangeKind.BROKE, ChangeKind.FLAKY, ChangeKind.FAILS_DIFFERENTLY)


@dataclass(frozen=True)
class Transition:
    kind: ChangeKind
    at: Sample  # the first commit known to do the new thing
    why: str = ""  # there is no culprit
    result: Result | None = None
    by_commit: bool = False  # the history is to blame, even if no one commit was singled out
    before: str | None = None  # the last commit known not to do the new thing

    @property
    def culprit(self) -> str | None:
        return self.result.culprit if self.result and not self.why else None


def kind_of(before: Outcome, after: Outcome) -> ChangeKind:
    if after is Outcome.UNBUILDABLE:
        return ChangeKind.UNBUILDABLE
    if before is Outcome.UNBUILDABLE:
        return ChangeKind.BUILDS_AGAIN
    if Outcome.UNTESTABLE in (before, after):
        return ChangeKind.TESTABLE_AGAIN if after.testable else ChangeKind.UNTESTABLE
    if after is Outcome.PASSING:
        return ChangeKind.FIXED
    if before is Outcome.PASSING:
        return ChangeKind.FLAKY if after is Outcome.FLAKY else ChangeKind.BROKE
    return ChangeKind.FAILS_DIFFERENTLY


def not_a_commit(kind: ChangeKind, at: Sample, edited: bool) -> Transition:
    cause = "the case or the toolchain" if edited else "something outside the repository"
    return Transition(kind, at, f"No commit is to blame: {cause} has changed.")


def origin_of(transition: Transition | None) -> Origin:
    if not (transition and transition.result):
        return Origin(since=time.time())
    result = transition.result
    if not (culprit := transition.culprit):
        left = result.candidates if transition.before else []
        return Origin(since=time.time(), candidates=left, run=result.run)
    commit = result.commits[culprit]
    return Origin(since=timestamp(commit.date), culprit=culprit, commit=commit, run=result.run)


def stretch_start(time: float, outcome: Outcome, transition: Transition | None) -> StretchStart:
    origin = origin_of(transition)
    return StretchStart(time=time, outcome=outcome, culprit=origin.culprit, run=origin.run)


def change_of(transition: Transition, record: CaseRecord, past: bool = False) -> Change:
    """`record` is as the transition, and those found with it, have left it."""
    origin = origin_of(transition)
    passed = not record.last_tested or record.last_tested.outcome is Outcome.PASSING
    still_failing = not passed or record.outcome is Outcome.FAILING
    alarming = transition.kind is ChangeKind.UNBUILDABLE or (
        transition.kind in _ALARMING and still_failing
    )
    subject = record.model_dump(include={"case", "target", "arch"})
    return Change(
        **record.model_dump(include={"repository", "branch", "head"}),
        **{name: getattr(origin, name) for name in ("culprit", "commit", "candidates")},
        kind=transition.kind,
        regression=alarming and transition.by_commit and not past,
        past=past,
        why=transition.why,
        cases=[AffectedCase(**subject, run=origin.run, reason=transition.at.tally.reason[:300])],
    )
