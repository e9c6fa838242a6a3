"""What one sweep leaves for the next, and how that is shown.

Old stores must keep opening: add fields, with defaults, and remove none.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import ClassVar

from pydantic import BaseModel, ConfigDict, Field

from mgx_bisect.store.sweep_status import (
    Branch,
    CaseStatus,
    Head,
    Origin,
    Outcome,
    Release,
    State,
    Stretch,
    SweptCase,
    timestamp,
)

_PLAIN_STATES = {
    Outcome.PASSING: State.PASSING,
    Outcome.FAILING: State.KNOWN_FAILING,
    Outcome.FLAKY: State.FLAKY,
    Outcome.UNBUILDABLE: State.UNTESTABLE,
    Outcome.UNTESTABLE: State.UNTESTABLE,
}


class StretchStart(BaseModel):
    """The start of a stretch, by its head's time, which filling in the past does not change."""

    time: float
    outcome: Outcome
    culprit: str | None = None
    run: int | None = None


class LastTested(BaseModel):
    """What a case did at the last commit where it could be tested."""

    commit: str
    outcome: Outcome
    origin: Origin
    fails: int = 0  # runs since it began to fail
    passes: int = 0
    streak: int = 0  # of a flaky case: its latest passes in a row or, if negative, its failures


class SpeedBaseline(BaseModel):
    """What a measured case is compared with."""

    fast: str  # the fastest commit since it last passed, so that small slowdowns add up
    slow: str | None = None  # where it was last seen to be too slow, unless it has recovered
    origin: Origin
    reason: str = ""


class CaseRecord(SweptCase):
    """All that is remembered of a case on a branch from one sweep to the next."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)  # format 1's names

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
    last_tested: LastTested | None = Field(default=None, alias="footing")
    speed: SpeedBaseline | None = Field(default=None, alias="pace")
    failed_at: str | None = None  # the last commit where it was seen to fail
    passed_at: str | None = None
    news: State | None = None  # shown in place of the plain state, until the next sweep
    news_of: int = 0  # that sweep's number
    marks: list[StretchStart] = Field(default_factory=list)
    oldest: str = ""  # the commit that starts the first stretch
    releases: dict[str, Outcome] = Field(default_factory=dict)
    to_follow_up: list[int] = Field(default_factory=list)  # runs yet to be explained or reduced
    problem: str = ""  # why the last sweep could not try it
    retired: bool = False

    @property
    def key(self) -> str:
        return self.model_dump_json(include=self.NAMING)

    def status(self, times: Sequence[float], sweep: int) -> CaseStatus:
        """For display, given the times of the branch's heads and the latest sweep's number."""
        starts = [bisect_left(times, mark.time) for mark in self.marks]
        ends = [*starts[1:], bisect_left(times, self.time) + 1]
        history = [
            Stretch(first=i, last=j - 1, outcome=mark.outcome, culprit=mark.culprit, run=mark.run)
            for mark, i, j in zip(self.marks, starts, ends, strict=False)
            if i < j
        ]
        state = self.news if self.news and self.news_of == sweep else _PLAIN_STATES[self.outcome]
        return CaseStatus(
            **self.model_dump(include={"case", "target", "arch", "head", "releases"}),
            **dict(self.origin),
            state=State.UNTESTABLE if self.problem else state,
            reason=self.problem or self.reason,
            history=history,
        )


def branch_of(
    case_records: Sequence[CaseRecord], heads: list[Head], releases: list[Release], sweep: int
) -> Branch:
    times = [head.time for head in heads]
    order = list(State)
    cases = [record.status(times, sweep) for record in case_records]
    dates = list(accumulate((timestamp(head.date) for head in heads), max))
    for release in releases:
        release.position = bisect_left(dates, timestamp(release.date))
    return Branch(
        repository=case_records[0].repository,
        name=case_records[0].branch,
        heads=heads,
        releases=releases,
        cases=sorted(cases, key=lambda each: (order.index(each.state), each.label)),
    )
