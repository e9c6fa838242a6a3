"""What one candidate of a report has done so far, and where it can be tried."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mgx_bisect.errors import Error
from mgx_bisect.intake.bug_reports.candidates import ReportCandidate
from mgx_bisect.intake.bug_reports.fit import Fit
from mgx_bisect.intake.draft import Draft
from mgx_bisect.lab.observer import Observer
from mgx_bisect.setup.arguments import Setup
from mgx_bisect.toolchains.toolchain import Target

_MOST_ALIKE = 3


@dataclass(frozen=True)
class Venue:
    """One MIGraphX that a candidate can be tried on."""

    name: str  # with its preposition, such as "at develop"
    observer: Callable[[], Observer]
    revision: str | None = None  # if a search may start from it


@dataclass(eq=False)
class CandidateTry:
    """One form of one candidate, and the best that it has done."""

    candidate: ReportCandidate
    draft: Draft | None = None
    setup: Setup | None = None
    venues: Sequence[Venue] = ()
    obstacle: Error | None = None
    fit: Fit = Fit.UNTESTED
    where: str = ""
    what: str = ""
    expect: str | None = None
    is_broken: bool = False  # whether MIGraphX itself did not build
    revision: str | None = None
    venue: int = 0  # the number of that at which it did its best
    seen: list[tuple[Fit, str]] = field(default_factory=list)  # at each venue so far

    @property
    def is_hopeless(self) -> bool:
        """What goes wrong alike on several versions is a fault of the candidate itself."""
        latest = self.seen[-_MOST_ALIKE:]
        is_stuck = len(latest) == _MOST_ALIKE and len(set(latest)) == 1
        return bool(self.obstacle) or (is_stuck and latest[0][0] is not Fit.PASSES)

    @property
    def cost(self) -> tuple[bool, bool]:
        toolchain = self.setup.toolchain if self.setup else None
        return (toolchain.target is Target.GPU, toolchain.python) if toolchain else (False, False)
