"""The client's connection to the scheduler: its workers, and calls that never wait for ever."""

import asyncio
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

import dask
import distributed
from dask.utils import parse_timedelta

from mgx_bisect.cluster import VERSION, worker
from mgx_bisect.cluster.address import Address, connect_seconds
from mgx_bisect.cluster.call_handler import CallHandler
from mgx_bisect.errors import BrokenEnvironmentError, CancelledError
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.text import count

P = ParamSpec("P")
T = TypeVar("T")
_POLL_SECONDS = 0.5


class WorkerLostError(Exception):
    """A worker died, left or fell silent. What it was doing says nothing of the commit."""


@dataclass(frozen=True)
class WorkerInfo:
    """A worker, as the scheduler last saw it."""

    id: str  # new each time that it joins
    address: str
    name: str
    version: str
    cores: int
    gpus: tuple[str, ...]  # the architecture of each
    driver: str
    doing: Mapping[str, str]  # by each call's id

    @property
    def offer(self) -> str:
        return ", ".join([count(self.cores, "core"), *self.gpus])

    @property
    def objection(self) -> str | None:
        if self.version == VERSION:
            return None
        return f"it runs mgx-bisect {self.version}, and this is {VERSION}; install one on both"


class WorkerFaultError(BrokenEnvironmentError):
    """One worker's environment is broken. Another's may not be."""

    def __init__(self, member: WorkerInfo, cause: str) -> None:
        super().__init__(f"{member.name}: {cause}")
        self.member = member
        self.cause = cause


@dataclass(frozen=True)
class _Deferred:
    """Calls a function when it is unpickled. The scheduler opens every task that it is given, and
    this way finds only bytes in it, so it needs no mgx-bisect of its own."""

    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return worker.perform, self.arguments


async def _fetched(future: Any) -> bytes:
    """Dask fetches the results of several futures together, so cancelling one would cancel all."""
    if error := await future.exception():
        raise error
    response = await future.client.scheduler.gather(keys=[future.key])
    return bytes(response["data"][future.key])


class Connection:
    def __init__(self, address: Address, client: distributed.Client) -> None:
        self.address = address
        self.id = uuid.uuid4().hex
        self._client = client
        self._loop = client.loop.asyncio_loop  # type: ignore[union-attr]
        # A host that loses power closes no socket, and Dask would wait five minutes for it.
        self._timeout = float(parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp")))
        self._last_seen: dict[str, tuple[float, float]] = {}
        self._members: list[WorkerInfo] = []
        self._left: set[str] = set()  # known to be going before the scheduler says so
        self._ended = threading.Event()
        self._refresh()

    def members(self) -> list[WorkerInfo]:
        if self._ended.is_set():
            raise BrokenEnvironmentError(
                f"The scheduler at {self.address} was lost. Start it again, and the same command "
                "goes on from where it stopped."
            )
        present = (each for each in self._members if each.id not in self._left)
        return sorted(present, key=lambda member: member.name)

    def watch(self) -> None:
        try:
            # Whatever the fault, the waiting calls must hear of it.
            with suppress(Exception):
                while not self._ended.wait(_POLL_SECONDS) and self._client.status == "running":
                    self._refresh()
        finally:
            self.end()

    def end(self) -> None:
        self._ended.set()

    def _refresh(self) -> None:
        ask = self._client.scheduler.identity  # type: ignore[union-attr]
        seen = self._client.sync(ask, n_workers=-1, callback_timeout=self._timeout)["workers"]
        members = []
        for address, each in seen.items():
            offer = each.get(worker.NAME)
            if (
                offer
                and each["status"] == "running"
                and self._is_heard(offer["id"], each["last_seen"])
            ):
                member = WorkerInfo(
                    id=offer["id"],
                    address=address,
                    name=offer["name"],
                    version=offer["version"],
                    cores=offer["cores"],
                    gpus=tuple(offer["gpus"]),
                    driver=offer["driver"],
                    doing=each["metrics"].get(worker.NAME, {}),
                )
                members.append(member)
        self._members = members

    def _is_heard(self, key: str, last_seen: float) -> bool:
        """The scheduler's clock may differ from this one, so only a change in it counts."""
        if key not in self._last_seen or self._last_seen[key][0] != last_seen:
            self._last_seen[key] = last_seen, time.monotonic()
        return time.monotonic() - self._last_seen[key][1] < self._timeout

    def call(
        self,
        member: WorkerInfo,
        context: Context,
        claim: Mapping[str, float],
        function: Callable[Concatenate[CallHandler, Context, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Run a method of `CallHandler` on a worker, once the claimed resources are free there."""
        call_id = f"mgx-{self.id}-{uuid.uuid4().hex}"
        payload = pickle.dumps(_Deferred((call_id, context.may_build, function, args, kwargs)))
        with self._dask_errors(member):
            future = self._client.submit(
                pickle.loads,
                payload,
                key=call_id,
                pure=False,
                workers=[member.address],
                resources=dict(claim) or None,
            )
            answer = asyncio.run_coroutine_threadsafe(_fetched(future), self._loop)
        try:
            self._wait(answer, call_id, member, context)
        finally:
            answer.cancel()
            future.release()
            if context.cancel.is_set():
                self._stop(member, call_id)
        with self._dask_errors(member):
            pickled = answer.result()
        outcome: T | Exception = pickle.loads(pickled)
        if context.cancel.is_set():
            raise CancelledError
        if isinstance(outcome, CancelledError):
            self._left.add(member.id)
            raise WorkerLostError(member.name)
        if isinstance(outcome, BrokenEnvironmentError):
            raise WorkerFaultError(member, str(outcome))
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _wait(
        self, answer: Future[bytes], call_id: str, member: WorkerInfo, context: Context
    ) -> None:
        shown = None
        while not wait([answer], 0.05).done:
            if context.cancel.is_set():
                raise CancelledError
            now = next((each for each in self.members() if each.id == member.id), None)
            if now is None:
                raise WorkerLostError(member.name)
            if (doing := now.doing.get(call_id) or "waiting") != shown:
                context.progress(f"{doing} on {member.name}")
                shown = doing

    def _stop(self, member: WorkerInfo, call_id: str) -> None:
        """Wait for a cancelled call to end, so that its container is gone as it would be here."""
        with suppress(WorkerLostError, BrokenEnvironmentError):
            self.call(member, Context(), {}, CallHandler.stop, call_id)

    @contextmanager
    def _dask_errors(self, member: WorkerInfo) -> Iterator[None]:
        """Dask has many exceptions for a peer that went away, and ours never come as its."""
        try:
            yield
        except Exception as error:
            self._ended.wait(2 * _POLL_SECONDS)
            self.members()
            raise WorkerLostError(member.name) from error


@contextmanager
def connect(address: Address) -> Iterator[Connection]:
    worker.silence_dask()
    try:
        client = distributed.Client(
            str(address), security=address.security, timeout=connect_seconds(), set_as_default=False
        )
        connection = Connection(address, client)
    except (OSError, distributed.comm.core.FatalCommClosedError) as error:
        raise address.unreachable(error) from error
    threading.Thread(target=connection.watch, daemon=True).start()
    try:
        yield connection
    finally:
        connection.end()
        with suppress(OSError):
            client.close(timeout=5)  # Dask refuses 2 or less
