"""The lab of one sweep, whose cases share its time, its failed builds and the searches for them."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.builders.build import BuildSpec
from mgx_bisect.builders.builder import ProbeSpec
from mgx_bisect.errors import CancelledError
from mgx_bisect.git import Repository
from mgx_bisect.home import Home
from mgx_bisect.lab.local import Lab
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.store.result import Result

# One failed build may be the machine's doing.
FAILED_BUILDS_TO_BELIEVE = 2

BuildSearches = dict[tuple[BuildSpec, str | None], Result]  # by the new end and the old one


class BudgetSpentError(BaseException):
    """The budget is spent. Like an interrupt, it is no failure of the step that it ends."""


class Budget:
    """Stops work at a deadline, but lets one probe end first, so that every sweep gets further."""

    def __init__(self, seconds: float | None) -> None:
        self._deadline = time.monotonic() + min(seconds or threading.TIMEOUT_MAX, 10**9)
        self._probed = False

    @contextmanager
    def spend(self, context: Context) -> Iterator[None]:
        left = self._deadline - time.monotonic()
        if self._probed and left <= 0:
            raise BudgetSpentError
        alarm = threading.Timer(left, context.cancel.set)
        if self._probed:
            alarm.start()
        try:
            yield
        except CancelledError:
            if time.monotonic() >= self._deadline:
                raise BudgetSpentError from None
            raise
        finally:
            alarm.cancel()
        self._probed = True


@dataclass
class SharedByCases:
    budget: Budget
    failed_builds: dict[BuildSpec, list[Observation]] = field(default_factory=dict)
    build_searches: BuildSearches = field(default_factory=dict)


class SweepLab:
    """Another lab's probes, within the budget, and with no third try at a build that fails."""

    def __init__(self, lab: Lab, shared: SharedByCases) -> None:
        self._lab, self._shared = lab, shared

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lab, name)

    def observe(self, probe: ProbeSpec, context: Context) -> Observation:
        failed = self._shared.failed_builds.setdefault(probe.spec, [])
        if len(failed) >= FAILED_BUILDS_TO_BELIEVE:
            return replace(failed[0], build_seconds=0)
        with self._shared.budget.spend(context):
            observation = self._lab.observe(probe, context)
        if observation.stage is Stage.BUILD and observation.exact:
            failed.append(observation)
        return observation


def with_sweep_lab(workspace: Workspace, shared: SharedByCases) -> Workspace:
    def make_lab(home: Home, repository: Repository) -> Lab:
        return SweepLab(workspace.make_lab(home, repository), shared)

    return Workspace(workspace.home, workspace.watcher, make_lab)
