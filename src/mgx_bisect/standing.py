"""What sweeps have found, as stored, as shown and as printed by `--json`.

Programs read this, and old stores must keep opening: add fields, with defaults, and remove none.
Times are seconds since 1970.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import StrEnum
from itertools import accumulate
from typing import ClassVar

from pydantic import BaseModel

from mgx_bisect.result import CommitInfo


class Outcome(StrEnum):
    """What a case does at one commit."""

    PASSING = "passing"
    FAILING = "failing"
    OTHER_FAILURE = "other-failure"  # only of a release: it fails, but not with the case's bug
    FLAKY = "flaky"
    UNBUILDABLE = "unbuildable"
    UNTESTABLE = "untestable"

    @property
    def testable(self) -> bool:
        return self not in (Outcome.UNBUILDABLE, Outcome.UNTESTABLE)


class State(StrEnum):
    """Where a case stands, the most pressing first."""

    NEWLY_FAILING = "newly-failing"
    FAILING_DIFFERENTLY = "failing-differently"
    FIXED = "fixed"
    UNTESTABLE = "untestable"
    FLAKY = "flaky"
    KNOWN_FAILING = "known-failing"
    PASSING = "passing"


class Kind(StrEnum):
    """What a change did."""

    BROKE = "broke"
    FAILS_DIFFERENTLY = "fails-differently"
    UNBUILDABLE = "unbuildable"
    FLAKY = "flaky"
    UNTESTABLE = "untestable"
    FIXED = "fixed"
    BUILDS_AGAIN = "builds-again"
    TESTABLE_AGAIN = "testable-again"


class Subject(BaseModel):
    """A case as it is swept: in one form, on one architecture."""

    case: str
    target: str
    arch: str = ""  # empty on the host

    @property
    def label(self) -> str:
        where = self.arch or ("" if self.target == "host" else self.target)
        return f"{self.case} ({where})" if where else self.case


class Affected(Subject):
    run: int | None = None  # the bisection that shows it
    reason: str = ""  # the telling line of the failure


class Change(BaseModel):
    """One finding, with all the cases that have it in common."""

    id: int = 0  # the same however often it is delivered
    repository: str
    branch: str
    head: str
    kind: Kind
    regression: bool = False  # whether it makes the sweep exit 1
    past: bool = False  # found by --since
    culprit: str | None = None
    commit: CommitInfo | None = None  # the culprit's details
    candidates: list[str] = []  # where no probe could say which
    why: str = ""  # in a sentence, why there is no culprit
    cases: list[Affected] = []

    @staticmethod
    def of(group: Sequence["Change"]) -> "Change":
        return group[0].model_copy(update={"cases": [c for each in group for c in each.cases]})

    @property
    def summary(self) -> str:
        """The finding in one line."""
        names = [each.label for each in self.cases]
        cases = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
        what = f"{_HEADINGS[self.kind]} on {self.branch}: {cases}."
        if self.culprit and self.commit:
            return f"{what} Since {self.culprit[:10]} {self.commit.subject}"
        return f"{what} {self.why}".rstrip()


_HEADINGS = {
    Kind.BROKE: "Failing",
    Kind.FAILS_DIFFERENTLY: "Failing differently",
    Kind.UNBUILDABLE: "Does not build",
    Kind.FLAKY: "Flaky",
    Kind.UNTESTABLE: "Untestable",
    Kind.FIXED: "Fixed",
    Kind.BUILDS_AGAIN: "Builds again",
    Kind.TESTABLE_AGAIN: "Testable again",
}


def together(changes: Iterable[Change]) -> list[list[Change]]:
    """Groups of changes that are of one kind and have one cause, in the order they were found."""
    groups: dict[str, list[Change]] = {}
    for change in changes:
        key = change.model_dump_json(exclude={"id", "cases", "head", "commit"})
        groups.setdefault(key, []).append(change)
    return list(groups.values())


class Head(BaseModel):
    """A commit that a branch was swept at, or that `--since` filled in."""

    commit: str
    time: float  # when it was first swept; for a past one, when it was committed
    date: str  # the commit's own, in ISO 8601
    subject: str
    url: str | None = None


class Release(BaseModel):
    tag: str
    commit: str
    date: str
    position: int = 0  # of the first head that is not older; the number of heads if there is none


class Stretch(BaseModel):
    """Heads in a row with one outcome. Two failing stretches in a row fail differently."""

    first: int  # positions in the branch's heads, both included
    last: int
    outcome: Outcome
    culprit: str | None = None  # the commit that began it
    run: int | None = None


class Origin(BaseModel):
    """Since when, and by which commit, a case has stood as it does."""

    since: float
    culprit: str | None = None
    commit: CommitInfo | None = None
    candidates: list[str] = []
    run: int | None = None


class Standing(Subject, Origin):
    state: State
    head: str = ""  # the last commit that it was swept at
    reason: str = ""  # the telling line of the failure, or why it is untestable
    history: list[Stretch] = []
    releases: dict[str, Outcome] = {}  # by tag, from --releases


class Branch(BaseModel):
    repository: str
    name: str
    heads: list[Head] = []  # the oldest first
    releases: list[Release] = []  # the oldest first
    cases: list[Standing] = []  # the most pressing first

    @staticmethod
    def of(
        tracks: Sequence["Track"], heads: list[Head], releases: list[Release], sweep: int
    ) -> "Branch":
        times, order = [head.time for head in heads], list(State)
        cases = [track.standing(times, sweep) for track in tracks]
        dates = list(accumulate((seconds(head.date) for head in heads), max))
        for release in releases:
            release.position = bisect_left(dates, seconds(release.date))
        return Branch(
            repository=tracks[0].repository,
            name=tracks[0].branch,
            heads=heads,
            releases=releases,
            cases=sorted(cases, key=lambda each: (order.index(each.state), each.label)),
        )


def seconds(date: str) -> float:
    return datetime.fromisoformat(date).timestamp()


class Problem(BaseModel):
    """What kept a part of a sweep from being done."""

    message: str
    exit_code: int


class Sweep(BaseModel):
    number: int
    started: float
    ended: float | None = None  # None while it runs, or if it was killed
    announced: bool = False  # until it is, the next sweep takes over its number and its changes
    out_of_time: bool = False
    problems: list[Problem] = []
    undelivered: int = 0  # notifications that the next sweep will try again


class Board(BaseModel):
    """The whole state of the sweeps. `Store.board()` loads it."""

    version: int = 1
    sweep: Sweep | None = None  # the latest
    changes: list[Change] = []  # those that it found
    branches: list[Branch] = []


class Mark(BaseModel):
    """The start of a stretch, by its head's time, which holds still when the past is filled in."""

    time: float
    outcome: Outcome
    culprit: str | None = None
    run: int | None = None


class Footing(BaseModel):
    """What a case did at the last commit where it could be tested."""

    commit: str
    outcome: Outcome
    origin: Origin
    fails: int = 0  # runs since it began to fail
    passes: int = 0
    streak: int = 0  # of a flaky case: its latest passes in a row or, if negative, its failures


class Pace(BaseModel):
    """What a measured case is compared with."""

    fast: str  # the best commit since it last passed; staying put, it lets a slow creep show
    slow: str | None = None  # where it was last seen to be too slow, unless it has recovered
    origin: Origin
    reason: str = ""


class Track(Subject):
    """All that is remembered of a case on a branch from one sweep to the next."""

    NAMING: ClassVar[set[str]] = {"repository", "branch", "case", "target", "arch"}

    repository: str
    branch: str
    folder: str
    head: str = ""
    time: float = 0.0  # that head's
    conditions: str = ""  # a key for the case and the toolchain that it was swept with
    outcome: Outcome = Outcome.UNTESTABLE
    reason: str = ""
    origin: Origin = Origin(since=0)
    footing: Footing | None = None
    pace: Pace | None = None
    failed_at: str | None = None  # the last commit where it was seen to fail
    passed_at: str | None = None
    news: State | None = None  # shown in place of the plain state, until the next sweep
    news_of: int = 0  # that sweep's number
    marks: list[Mark] = []
    oldest: str = ""  # the first mark's commit
    releases: dict[str, Outcome] = {}
    problem: str = ""  # why the last sweep could not try it
    retired: bool = False

    @property
    def key(self) -> str:
        return self.model_dump_json(include=self.NAMING)

    def standing(self, times: Sequence[float], sweep: int) -> Standing:
        """For display, given the times of the branch's heads and the latest sweep's number."""
        starts = [bisect_left(times, mark.time) for mark in self.marks]
        ends = [*starts[1:], bisect_left(times, self.time) + 1]
        history = [
            Stretch(first=i, last=j - 1, outcome=mark.outcome, culprit=mark.culprit, run=mark.run)
            for mark, i, j in zip(self.marks, starts, ends, strict=False)
            if i < j
        ]
        state = (self.news_of == sweep and self.news) or _PLAIN_STATES[self.outcome]
        return Standing(
            **self.model_dump(include={"case", "target", "arch", "head", "releases"}),
            **dict(self.origin),
            state=State.UNTESTABLE if self.problem else state,
            reason=self.problem or self.reason,
            history=history,
        )


_PLAIN_STATES = {
    Outcome.PASSING: State.PASSING,
    Outcome.FAILING: State.KNOWN_FAILING,
    Outcome.FLAKY: State.FLAKY,
    Outcome.UNBUILDABLE: State.UNTESTABLE,
    Outcome.UNTESTABLE: State.UNTESTABLE,
}
