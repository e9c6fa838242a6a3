"""What a worker does for its clients, with a `LocalLab` in its own home."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from mgx_bisect.builders.build import Build, BuildError, Order
from mgx_bisect.builders.kept import Entry, KeptBuilds, size_cap
from mgx_bisect.builders.migraphx import open_build
from mgx_bisect.builders.sandbox import Task
from mgx_bisect.builders.toolchain import Toolchain
from mgx_bisect.cluster import parcels
from mgx_bisect.cluster.likeness import Likeness
from mgx_bisect.cluster.luggage import moved
from mgx_bisect.cluster.messages import Errand, Greeting, LackingError, Report, Shipment, Visitor
from mgx_bisect.cluster.parcels import Parcel, Piece
from mgx_bisect.errors import BadInputError, BrokenEnvironmentError, CancelledError
from mgx_bisect.git import Repository
from mgx_bisect.home import Home, remove_tree
from mgx_bisect.lab import Job, LocalLab
from mgx_bisect.observations import Observation, Stage
from mgx_bisect.text import digest, short

_STOP_SECONDS = 30
_ABANDONED_SECONDS = 3600
_SHUTDOWN_EXITS = (129, 130, 137, 143)
_RECENT_COMMITS = 200


_SHIPPED: ContextVar[Build | None] = ContextVar("shipped", default=None)


class _Lab(LocalLab):
    """Takes a build that another host made for its own, if the present call brought one."""

    @contextmanager
    def build(self, order: Order, task: Task) -> Iterator[Build]:
        shipped = _SHIPPED.get()
        with nullcontext(shipped) if shipped else super().build(order, task) as build:
            yield build


@dataclass
class _Call:
    cancel: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)
    doing: str = ""


class Station:
    """The methods that take a task are those that a client calls."""

    def __init__(self, home: Home, scratch: Path, say: Callable[[str], None]) -> None:
        self.home = home
        self.scratch = scratch
        self._say = say
        self._kept = KeptBuilds(home)
        self._calls: dict[str, _Call] = {}
        self._visits = lru_cache(16)(self._new_visit)

    def expect(self, ticket: str) -> None:
        self._calls.setdefault(ticket, _Call())

    def forget(self, ticket: str) -> None:
        self._calls.pop(ticket, None)

    @contextmanager
    def serving(self, ticket: str, may_build: bool) -> Iterator[Task]:
        call = self._calls.setdefault(ticket, _Call())
        try:
            yield Task(call.cancel, lambda doing: setattr(call, "doing", doing), 1, may_build)
        finally:
            self.forget(ticket)
            call.ended.set()
            # Whatever came of it, an exception too, may be the doing of this worker's end.
            if call.cancel.is_set():
                raise CancelledError

    def doing(self) -> dict[str, str]:
        return {ticket: call.doing for ticket, call in self._calls.copy().items()}

    def cancel(self, ticket: str) -> None:
        if call := self._calls.get(ticket):
            call.cancel.set()

    def cancel_all(self) -> None:
        for ticket in self._calls.copy():
            self.cancel(ticket)

    def close(self) -> None:
        self.cancel_all()
        for call in self._calls.copy().values():
            call.ended.wait(_STOP_SECONDS)

    def stop(self, task: Task, ticket: str) -> None:
        if call := self._calls.get(ticket):
            call.cancel.set()
            call.ended.wait(_STOP_SECONDS)

    def greet(self, task: Task, visitor: Visitor, toolchain: Toolchain) -> Greeting:
        lab, likeness = self._visits(visitor)
        self.home.require_space()
        size_cap()  # a bad setting shows now, and not in the middle of a probe
        lab.identity(toolchain, task)
        return Greeting(likeness(toolchain), lab.repository.received()[:_RECENT_COMMITS])

    def _new_visit(self, visitor: Visitor) -> tuple[LocalLab, Callable[[Toolchain], Likeness]]:
        folder = self.home.cache / "received" / f"{digest(visitor.repository)}.git"
        lab = _Lab(self.home, Repository(folder, visitor.repository))

        @cache
        def likeness(toolchain: Toolchain) -> Likeness:
            return Likeness.of(toolchain, lab.sandbox(toolchain, Task()), self.home, Task())

        return lab, likeness

    def has(self, task: Task, key: str) -> bool:
        return self._kept.find(key) is not None

    def read(self, task: Task, pieces: Sequence[Piece]) -> list[bytes]:
        return parcels.read(pieces)

    def write(self, task: Task, upload: str, pieces: list[Piece], contents: list[bytes]) -> None:
        self.home.require_space()
        parcels.write(self._upload(upload), pieces, contents)

    def keep(self, task: Task, upload: str, parcel: Parcel) -> None:
        def make(into: Path) -> dict[str, Any]:
            folder.rename(into / parcel.key)  # a build is known by the name of its folder
            return {"what": parcel.what}

        with self._arrived(upload, parcel) as folder, self._kept.use(parcel.key, make, task):
            pass

    def take_commit(
        self, task: Task, upload: str, parcel: Parcel, visitor: Visitor, commit: str
    ) -> None:
        with self._arrived(upload, parcel) as folder:
            pack = (folder / parcel.items[0].name).read_bytes()
        self._visits(visitor)[0].repository.unpack(commit, pack)

    def _upload(self, name: str) -> Path:
        folder = self.scratch / "uploads" / name
        folder.mkdir(parents=True, exist_ok=True)
        folder.touch()
        return folder

    @contextmanager
    def _arrived(self, upload: str, parcel: Parcel) -> Iterator[Path]:
        folder = self._upload(upload)
        try:
            parcel.complete(folder)
            yield folder
        finally:
            remove_tree(folder)
            for other in folder.parent.iterdir():
                with suppress(FileNotFoundError):
                    if other.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                        remove_tree(other)

    def check(self, task: Task, errand: Errand) -> None:
        self._lab(task, errand).bench(errand.luggage.job, task).require_health(task)

    def build(self, task: Task, errand: Errand) -> Report:
        lab, task = self._begin(task, errand, [], "building")
        job, began = errand.luggage.job, time.monotonic()
        try:
            with lab.build(job.order, task) as build:
                entry = self._kept.find(build.folder.name)
                assert entry
                parcel = Parcel.of_folder(f"the build of {short(job.order.commit)}", build.folder)
        except BuildError as error:
            facts = lab.facts(job, task)
            failure = error.observation(job.order.commit)
            _outlast_shutdown(failure, task)
            return Report(replace(failure, facts=facts, build_seconds=time.monotonic() - began))
        shipment = Shipment(parcel, entry.manifest)
        return Report(None, lab.profile(job), shipment, time.monotonic() - began)

    def observe(self, task: Task, errand: Errand) -> Report:
        shipment = errand.shipment
        needed = errand.luggage.parcels + ([shipment.parcel] if shipment else [])
        lab, task = self._begin(task, errand, needed, "probing")
        with ExitStack() as held:
            folders = self._hold(held, needed, task)
            job, moves = errand.luggage.unpack(folders)
            if shipment:
                build = open_build(Entry(folders[shipment.parcel.key], shipment.manifest, 0))
                held.callback(_SHIPPED.reset, _SHIPPED.set(build))
            before = None if errand.wants_profile else lab.profile(job)
            try:
                observation = lab.observe(job, task)
            finally:
                self._require_intact(errand, job)
            profile = lab.profile(job)
        _outlast_shutdown(observation, task)
        output = moved(observation.output, {new: old for old, new in moves.items()})
        return Report(replace(observation, output=output), None if profile == before else profile)

    def _require_intact(self, errand: Errand, job: Job) -> None:
        """The client cannot see what a probe does to this copy, which later commands would get."""
        if not errand.luggage.case_is_intact(job):
            if entry := self._kept.find(errand.luggage.case.key):
                remove_tree(entry.folder)
            raise BadInputError(
                f"The files of the case {job.repro.name} changed on a worker while it ran. "
                "A case must not write to its own folder."
            )

    def _lab(self, task: Task, errand: Errand) -> LocalLab:
        greeting = self.greet(task, errand.visitor, errand.luggage.job.order.toolchain)
        if greeting.likeness.identity != errand.identity:
            raise BrokenEnvironmentError("Its toolchain has changed since the command began.")
        return self._visits(errand.visitor)[0]

    def _begin(
        self, task: Task, errand: Errand, needed: list[Parcel], doing: str
    ) -> tuple[LocalLab, Task]:
        lab, job = self._lab(task, errand), errand.luggage.job
        received = lab.repository.received()
        known = None if job.order.commit in received else received[:3]
        keys = [parcel.key for parcel in needed if parcel.items and not self.has(task, parcel.key)]
        if keys or known is not None:
            raise LackingError(keys, known)
        self._say(f"{short(job.order.commit)}  {doing} for {job.repro.name}")
        sharers = round(len(os.sched_getaffinity(0)) / errand.cores) if errand.cores else 1
        return lab, replace(task, sharers=max(sharers, 1))

    def _hold(self, held: ExitStack, needed: Sequence[Parcel], task: Task) -> dict[str, Path]:
        """The folder of each parcel, safe from pruning."""

        def make(parcel: Parcel, into: Path) -> dict[str, Any]:
            if parcel.items:
                raise LackingError([parcel.key])
            return {"what": "no files"}

        uses = {each.key: self._kept.use(each.key, partial(make, each), task) for each in needed}
        return {key: held.enter_context(use).folder / key for key, use in uses.items()}


def _outlast_shutdown(observation: Observation, task: Task) -> None:
    """A host that shuts down may signal a probe just before its worker. That is no verdict."""
    signalled = observation.exit_code in _SHUTDOWN_EXITS and not observation.timed_out
    if signalled or observation.stage is not Stage.RUN:
        task.cancel.wait(2 if signalled else 0.5)
