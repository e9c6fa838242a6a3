"""What sweeps have found, as stored, as shown and as printed by `--json`.

Programs read this, and old stores must keep opening: add fields, with defaults, and remove none.
Times are seconds since 1970.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import StrEnum
from itertools import groupby

from pydantic import BaseModel

from mgx_bisect.store.result import CommitInfo, Result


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
    """What is shown of a case, the most pressing first."""

    NEWLY_FAILING = "newly-failing"
    FAILING_DIFFERENTLY = "failing-differently"
    FIXED = "fixed"
    UNTESTABLE = "untestable"
    FLAKY = "flaky"
    KNOWN_FAILING = "known-failing"
    PASSING = "passing"


class ChangeKind(StrEnum):
    """What a change did."""

    BROKE = "broke"
    FAILS_DIFFERENTLY = "fails-differently"
    UNBUILDABLE = "unbuildable"
    FLAKY = "flaky"
    UNTESTABLE = "untestable"
    FIXED = "fixed"
    BUILDS_AGAIN = "builds-again"
    TESTABLE_AGAIN = "testable-again"


class SweptCase(BaseModel):
    """A case as it is swept: in one form, on one architecture."""

    case: str
    target: str
    arch: str = ""  # empty on the host, and `virtual:ARCH` on the virtual GPU

    @property
    def label(self) -> str:
        where = self.arch or ("" if self.target == "host" else self.target)
        return f"{self.case} ({where})" if where else self.case


class AffectedCase(SweptCase):
    run: int | None = None  # the bisection that shows it
    reason: str = ""  # the failure's main line
    hunks: list[str] = []  # the culprit's lines that cause it, as FILE:LINE, if it was explained
    reduced: str | None = None  # the name of the smaller case, if it was reduced


class Change(BaseModel):
    """One change, with all the cases that have it in common."""

    id: int = 0  # the same however often it is delivered
    sweep: int = 0  # the number of the one that found it
    repository: str
    branch: str
    head: str
    kind: ChangeKind
    regression: bool = False  # whether it makes the sweep exit 1
    past: bool = False  # found by --since
    culprit: str | None = None
    commit: CommitInfo | None = None  # the culprit's details
    candidates: list[str] = []  # where no probe could say which
    why: str = ""  # in a sentence, why there is no culprit
    cases: list[AffectedCase] = []

    @staticmethod
    def of(group: Sequence["Change"]) -> "Change":
        return group[0].model_copy(update={"cases": [c for each in group for c in each.cases]})

    def blaming(self, origin: "Origin") -> "Change":
        """As it stands today, when a force-push may have put another commit in its place."""
        if not origin.first_run:
            return self
        now = {name: getattr(origin, name) for name in ("culprit", "commit", "candidates")}
        now["why"] = "" if origin.culprit else "The branch was rewritten since."
        now["cases"] = [c.model_copy(update={"run": origin.run, "hunks": []}) for c in self.cases]
        return self.model_copy(update=now)

    @property
    def evidence(self) -> str:
        """The command that shows it, if it was bisected."""
        run = next((each.run for each in self.cases if each.run), None)
        return f"Details: mgx-bisect report {run}" if run else ""

    @property
    def findings(self) -> list[str]:
        """What explaining and reducing it gave, in lines."""
        hunks = list(dict.fromkeys(place for each in self.cases for place in each.hunks))
        reduced = [each.reduced for each in self.cases if each.reduced]
        found = {"Caused by": hunks, "Reduced to the case": reduced}
        return [f"{what} {', '.join(names[:5])}" for what, names in found.items() if names]

    @property
    def summary(self) -> str:
        """The change in one line."""
        names = [each.label for each in self.cases]
        cases = ", ".join(names[:5])
        if len(names) > 5:
            cases += f" and {len(names) - 5} more"
        what = f"{_HEADINGS[self.kind]} on {self.branch}: {cases}."
        if self.culprit and self.commit:
            return f"{what} Since {self.culprit[:10]} {self.commit.subject}"
        return f"{what} {self.why}".rstrip()


_HEADINGS = {
    ChangeKind.BROKE: "Failing",
    ChangeKind.FAILS_DIFFERENTLY: "Failing differently",
    ChangeKind.UNBUILDABLE: "Does not build",
    ChangeKind.FLAKY: "Flaky",
    ChangeKind.UNTESTABLE: "Untestable",
    ChangeKind.FIXED: "Fixed",
    ChangeKind.BUILDS_AGAIN: "Builds again",
    ChangeKind.TESTABLE_AGAIN: "Testable again",
}


def group_changes(changes: Iterable[Change]) -> list[list[Change]]:
    """Groups of changes that are of one kind and have one cause, in the order they happened."""
    groups: dict[str, list[Change]] = {}
    changed_before = set()
    for change in changes:
        key = change.model_dump_json(exclude={"id", "cases", "head", "commit"})
        groups.setdefault(key, []).append(change)
        case = (change.branch, change.cases[0].label)
        if case in changed_before:
            groups[key] = groups.pop(key)  # another case may have begun the group too early
        changed_before.add(case)
    return list(groups.values())


class Head(BaseModel):
    """A commit that a branch was swept at, or that `--since` filled in."""

    commit: str
    time: float  # when it was first swept; for a past one, its date if that keeps the order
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
    """Since when, and by which commit, a case has had its outcome."""

    since: float
    culprit: str | None = None
    commit: CommitInfo | None = None
    candidates: list[str] = []
    run: int | None = None
    first_run: int | None = None  # the one that reported it, if a force-push dropped its culprit


class CaseStatus(SweptCase, Origin):
    state: State
    head: str = ""  # the last commit that it was swept at
    reason: str = ""  # the failure's main line, or why it is untestable
    history: list[Stretch] = []
    releases: dict[str, Outcome] = {}  # by tag, from --releases

    @property
    def fails(self) -> bool:
        return self.state not in (State.PASSING, State.FIXED, State.UNTESTABLE)

    @property
    def release_ranges(self) -> list[tuple[Outcome, list[str]]]:
        """Releases in a row with one outcome."""
        groups = groupby(by_version(self.releases), key=self.releases.__getitem__)
        return [(outcome, list(tags)) for outcome, tags in groups]


def by_version(tags: Iterable[str]) -> list[str]:
    """Dates would not do, since release branches overlap in time."""
    return sorted(tags, key=lambda tag: (list(map(int, re.findall(r"\d{1,9}", tag))), tag))


class Branch(BaseModel):
    repository: str
    name: str
    heads: list[Head] = []  # the oldest first
    releases: list[Release] = []  # the oldest first
    cases: list[CaseStatus] = []  # the most pressing first


def timestamp(date: str) -> float:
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


class RunSummary(BaseModel):
    run: int
    started: float
    summary: str
    culprit: str | None = None


class SweepStatus(BaseModel):
    """The whole state of the sweeps. `Store.sweep_status()` loads it."""

    version: int = 1
    sweep: Sweep | None = None  # the latest
    changes: list[Change] = []  # those that it found
    branches: list[Branch] = []
    unfixed: list[Change] = []  # earlier sweeps' regressions that are still there, the newest first
    runs: list[RunSummary] = []  # only where it is about one case, the newest first

    def about(self, case: str, results: Sequence[Result]) -> "SweepStatus":
        """What concerns one case, with its searches, whether a sweep or `run` made them."""

        def narrowed(each: Iterable[Change | Branch]) -> list[Change | Branch]:
            own = ((e, [c for c in e.cases if c.case == case]) for e in each)
            return [e.model_copy(update={"cases": cases}) for e, cases in own if cases]

        parts = {name: narrowed(getattr(self, name)) for name in ("changes", "unfixed", "branches")}
        runs = [RunSummary.model_validate(each, from_attributes=True) for each in results]
        return self.model_copy(update={**parts, "runs": runs})

    def failing_today(self, change: Change) -> list[str]:
        """Those of a change's cases that fail at their branch's head."""
        labels = {each.label for each in change.cases}
        place = (change.repository, change.branch)
        cases = (c for b in self.branches if (b.repository, b.name) == place for c in b.cases)
        return [case.label for case in cases if case.fails and case.label in labels]
