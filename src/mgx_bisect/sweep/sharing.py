"""What the cases of one sweep have in common: its time, failed builds and the searches for them."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import Any

from mgx_bisect.builders.build import Order, Recipe
from mgx_bisect.builders.sandbox import Task
from mgx_bisect.errors import CancelledError
from mgx_bisect.observations import Observation, Stage
from mgx_bisect.result import Result
from mgx_bisect.runs.experiment import Experiment

# One failed build may be the machine's doing.
FAILED_BUILDS_TO_BELIEVE = 2


class OutOfTimeError(Exception):
    """The budget is spent."""


class Budget:
    """Stops work at a deadline, but lets one probe end first, so that every sweep gets further."""

    def __init__(self, seconds: float | None) -> None:
        self._deadline = time.monotonic() + min(seconds or threading.TIMEOUT_MAX, 10**9)
        self._advanced = False

    @contextmanager
    def spend(self, task: Task) -> Iterator[None]:
        left = self._deadline - time.monotonic()
        if self._advanced and left <= 0:
            raise OutOfTimeError
        alarm = threading.Timer(left, task.cancel.set)
        if self._advanced:
            alarm.start()
        try:
            yield
        except CancelledError:
            if time.monotonic() >= self._deadline:
                raise OutOfTimeError from None
            raise
        finally:
            alarm.cancel()
        self._advanced = True


@dataclass
class Shared:
    budget: Budget
    failed_builds: dict[Order, list[Observation]] = field(default_factory=dict)
    build_searches: dict[tuple[Order, str | None], Result] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class SweptExperiment(Experiment):
    shared: Shared
    about_builds: bool = False  # a slice says nothing of whether the whole library builds
    after: int = 0  # observations up to this number are too old to count

    @classmethod
    def of(cls, experiment: Experiment, **changes: Any) -> "SweptExperiment":
        values = {each.name: getattr(experiment, each.name) for each in fields(experiment)}
        return cls(**values | changes)

    def stored(self, commits: Sequence[str]) -> list[Observation]:
        return [each for each in super().stored(commits) if each.id > self.after]

    def observe(self, commit: str, task: Task, exact: bool = True) -> Observation:
        order = self.job(commit).order
        failed = self.shared.failed_builds.setdefault(order, [])
        if len(failed) >= FAILED_BUILDS_TO_BELIEVE:
            return self.store.add(self.subject, replace(failed[0], build_seconds=0))
        whole = self.about_builds and isinstance(order.recipe, Recipe)
        with self.shared.budget.spend(task):
            observation = super().observe(commit, task, exact or whole)
        if observation.stage is Stage.BUILD and observation.exact:
            failed.append(observation)
        return observation
