"""Which worker takes the next piece of work, and with how much of its resources."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from mgx_bisect.cluster.connection import Connection, WorkerInfo
from mgx_bisect.cluster.worker import CORES, gpu_resource
from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.sandbox.commands import Context


@dataclass(frozen=True)
class WorkerRole:
    """What a worker must have for one part of a probe."""

    wording: str
    resource: str
    capacity: Callable[[WorkerInfo], int]


BUILDER = WorkerRole("cores to build with", CORES, lambda member: member.cores)


def replayer(arch: str, driver: str | None = None) -> WorkerRole:
    arch = arch.partition(":")[0]
    return WorkerRole(
        f"a {arch} GPU" if arch else "a GPU",
        gpu_resource(arch),
        lambda member: member.gpus.count(arch) if driver in (None, member.driver) else 0,
    )


def require(role: WorkerRole, connection: Connection) -> list[WorkerInfo]:
    """The workers fit for a role. Dask would wait for ever for a resource that nobody has."""
    members = connection.members()
    able = [each for each in members if role.capacity(each)]
    if fit := [each for each in able if not each.objection]:
        return fit
    if reasons := [f"{each.name}: {each.objection}" for each in able]:
        raise BrokenEnvironmentError("\n".join([f"No worker with {role.wording} fits:", *reasons]))
    there = "; ".join(f"{each.name} has {each.offer}" for each in members) or "none has joined"
    raise BrokenEnvironmentError(
        f"No worker has {role.wording} ({there}). "
        f"Run `mgx-bisect worker {connection.address}` on a host that does."
    )


@dataclass(frozen=True)
class Assignment:
    member: WorkerInfo
    role: WorkerRole
    sharers: int  # how many probes this worker is to take at once
    again: bool  # whether it has had this build spec before

    @property
    def cores(self) -> float:
        """Rounded down to a binary fraction, so that the shares never add up to too much."""
        return self.member.cores * 1024 // self.sharers / 1024

    @property
    def claim(self) -> dict[str, float]:
        if self.role is not BUILDER:
            return {self.role.resource: 1}
        # A rerun compiles nothing, and must not queue behind a build.
        return {} if self.again else {CORES: self.cores}


class Placement:
    """Which worker does what for this client, whatever the toolchain."""

    def __init__(self, connection: Connection, say: Callable[[str], None]) -> None:
        self.connection = connection
        self.say = say
        self.warm: dict[str, set[str]] = defaultdict(set)  # the commits that each worker has had
        self._busy: dict[tuple[str, str], list[Context]] = defaultdict(list)
        self._lock = threading.Lock()

    @contextmanager
    def assignment(
        self,
        role: WorkerRole,
        members: Sequence[WorkerInfo],
        commit: str,
        context: Context,
        last: str | None,
    ) -> Iterator[Assignment]:
        """The worker that had the build last. Otherwise the least busy, then the warmest cache."""
        share = context.sharers / sum(map(role.capacity, members))
        assignments = [
            Assignment(m, role, math.ceil(share * role.capacity(m)), m.id == last) for m in members
        ]
        with self._lock:
            assignment = min(assignments, key=lambda each: self._cost(each, commit))
            self.warm[assignment.member.id].add(commit)
            busy = self._busy[assignment.member.id, role.resource]
            busy.append(context)
        try:
            yield assignment
        finally:
            with self._lock:
                busy.remove(context)

    def _cost(self, assignment: Assignment, commit: str) -> tuple[float, ...]:
        member, warm = assignment.member, self.warm[assignment.member.id]
        busy = self._busy[member.id, assignment.role.resource]
        own = sum(not context.cancel.is_set() for context in busy)
        others = sum(self.connection.id not in call_id for call_id in member.doing)
        load = (own + others) / assignment.sharers
        size = assignment.role.capacity(member)
        # A host with GPUs looks warm from its replays, and should stay free for them.
        return not assignment.again, load, bool(member.gpus), commit not in warm, not warm, -size
