"""A change that a sweep saw in one case, and how it is put on record."""

import time
from dataclasses import dataclass

from mgx_bisect.result import Result
from mgx_bisect.standing import Affected, Change, Kind, Origin, Outcome, seconds
from mgx_bisect.sweep.reading import Reading
from mgx_bisect.tracks import Track

_ALARMING = (Kind.BROKE, Kind.FLAKY, Kind.FAILS_DIFFERENTLY)


@dataclass(frozen=True)
class Finding:
    kind: Kind
    at: Reading  # the first commit known to do the new thing
    why: str = ""  # there is no culprit
    result: Result | None = None
    by_commit: bool = False  # the history is to blame, even if no one commit was singled out
    before: str | None = None  # the last commit known not to do the new thing

    @property
    def culprit(self) -> str | None:
        return self.result.culprit if self.result and not self.why else None


def kind_of(before: Outcome, after: Outcome) -> Kind:
    if after is Outcome.UNBUILDABLE:
        return Kind.UNBUILDABLE
    if before is Outcome.UNBUILDABLE:
        return Kind.BUILDS_AGAIN
    if Outcome.UNTESTABLE in (before, after):
        return Kind.TESTABLE_AGAIN if after.testable else Kind.UNTESTABLE
    if after is Outcome.PASSING:
        return Kind.FIXED
    if before is Outcome.PASSING:
        return Kind.FLAKY if after is Outcome.FLAKY else Kind.BROKE
    return Kind.FAILS_DIFFERENTLY


def not_a_commit(kind: Kind, at: Reading, edited: bool) -> Finding:
    cause = "the case or the toolchain" if edited else "something outside the repository"
    return Finding(kind, at, f"No commit is to blame: {cause} has changed.")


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
    sound = not track.footing or track.footing.outcome is Outcome.PASSING
    still_failing = not sound or track.outcome is Outcome.FAILING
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
