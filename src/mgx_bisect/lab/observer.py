"""The one way to observe a commit: from the store where that will do, and else by running it."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from mgx_bisect.bisect import sampling
from mgx_bisect.bisect.observations import KERNELS, Observation, Tally
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.sandbox.commands import Context


class Testbed(Protocol):
    """A case, and the MIGraphX that it runs on: one that is built, or one that is installed."""

    @property
    def workspace(self) -> Workspace: ...

    @property
    def case(self) -> SelectedCase: ...

    def with_case(self, case: SelectedCase) -> "Testbed": ...

    def stored(self, commits: Sequence[str]) -> list[Observation]: ...

    def observe(
        self, commit: str, context: Context, exact: bool, kernels: bool, changing: frozenset[str]
    ) -> Observation: ...


def skipped_kernels(observation: Observation) -> bool:
    return KERNELS in observation.facts.items()


@dataclass(frozen=True)
class Observer:
    testbed: Testbed
    commit: str = ""  # empty for a MIGraphX that is installed
    purpose: str = ""  # for the line of progress
    exact: bool = True  # False allows short cuts
    kernels: bool = False  # whether the virtual GPU compiles them even where short cuts are allowed
    changing: frozenset[str] = frozenset()  # the files that may differ at the next probe
    cancel: threading.Event | None = None
    may_build: bool = True  # False raises where it needs a new image, dependency or full build
    sharers: int = 1  # how many probes run at once
    label: str = ""  # of its line of progress, where the commit does not tell it from others
    before_run: Callable[[], None] = lambda: None  # may raise, to start no more runs

    def with_case(self, case: SelectedCase) -> "Observer":
        return replace(self, testbed=self.testbed.with_case(case))

    def known(self) -> list[Observation]:
        """The stored runs that will do. An exact one supersedes all that are not."""
        stored = self.testbed.stored([self.commit])
        exact = [each for each in stored if each.exact]
        if exact or self.exact:
            return exact
        return [each for each in stored if not (self.kernels and skipped_kernels(each))]

    def observe(self) -> Observation:
        """A new run, which is stored."""
        self.before_run()
        workspace, label = self.testbed.workspace, self.label or self.commit
        with workspace.working(label, self.purpose, self.cancel, self.sharers) as context:
            context.progress("starting")
            context = replace(context, may_build=self.may_build)
            return self.testbed.observe(
                self.commit, context, self.exact, self.kernels, self.changing
            )

    def runs(self) -> list[Observation]:
        """At least one."""
        return self.known() or [self.observe()]

    def sample(
        self,
        tally: Callable[[Sequence[Observation]], Tally],
        standard: sampling.Standard,
        seen: list[Observation] | None = None,
    ) -> Tally:
        """Add to the runs in `seen`, by default the known ones, until they meet the standard."""
        return sampling.sample(
            tally, self.observe, self.known() if seen is None else seen, standard
        )

    def replay(self, any_failure: bool = False) -> Tally:
        """A verdict from new runs alone. That takes one run, unless it times out."""
        oracle = self.testbed.case.form.oracle(any_failure)
        return self.sample(oracle.tally, sampling.Standard(), [])
