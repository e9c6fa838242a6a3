"""Brings a worker what a call turns out to lack."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from mgx_bisect.builders.sandbox import Task
from mgx_bisect.cluster import parcels
from mgx_bisect.cluster.connection import Connection, Member, WorkerFaultError
from mgx_bisect.cluster.messages import LackingError, Visitor
from mgx_bisect.cluster.parcels import Parcel
from mgx_bisect.cluster.station import Station
from mgx_bisect.git import Repository
from mgx_bisect.home import Home, lock
from mgx_bisect.text import digest

T = TypeVar("T")
_DELIVERIES = 4


@dataclass(frozen=True)
class Delivery:
    parcel: Parcel
    sender: Member | None = None  # None for the client


@dataclass(frozen=True)
class Courier:
    connection: Connection
    home: Home
    repository: Repository
    member: Member
    task: Task

    @property
    def visitor(self) -> Visitor:
        return Visitor(self.connection.id, self.repository.location)

    @property
    def _quiet(self) -> Task:
        return replace(self.task, progress=lambda _: None)

    def supplying(self, commit: str, stock: Sequence[Delivery], call: Callable[[], T]) -> T:
        """Calling first costs one round trip when the worker has everything, as it mostly does."""
        by_key: Mapping[str, Delivery] = {each.parcel.key: each for each in stock}
        for _ in range(_DELIVERIES):
            try:
                return call()
            except LackingError as lacking:
                if lacking.known is not None:
                    self._send_commit(commit, lacking.known)
                for key in lacking.keys:
                    self._send(by_key[key])
        raise WorkerFaultError(
            self.member,
            "Its cache cannot hold the files of one probe. Raise its MGX_BISECT_CACHE_GB.",
        )

    def _send_commit(self, commit: str, known: list[str]) -> None:
        with self.home.scratch() as scratch:
            (scratch / "pack").write_bytes(self.repository.pack(commit, known))
            parcel = Parcel.of_files("the sources", {"pack": scratch / "pack"})
            arguments = self._upload(Delivery(parcel)), parcel, self.visitor, commit
        self.connection.call(self.member, self._quiet, {}, Station.take_commit, *arguments)

    def _send(self, delivery: Delivery) -> None:
        parcel, call = delivery.parcel, self.connection.call
        # Probes that start together must not each send the same model.
        turn = self.home.lock_file(f"send-{digest(self.member.address)}")
        with lock(turn, cancel=self.task.cancel):
            if not call(self.member, self._quiet, {}, Station.has, parcel.key):
                call(self.member, self._quiet, {}, Station.keep, self._upload(delivery), parcel)

    def _upload(self, delivery: Delivery) -> str:
        upload, parcel, sent = uuid.uuid4().hex, delivery.parcel, 0
        for pieces in parcel.chunks():
            self.task.progress(
                f"sending {parcel.what} to {self.member.name}, {sent / parcel.size:.0%}"
            )
            if delivery.sender:
                data = self.connection.call(delivery.sender, self._quiet, {}, Station.read, pieces)
            else:
                data = parcels.read(pieces)
            self.connection.call(self.member, self._quiet, {}, Station.write, upload, pieces, data)
            sent += sum(piece.size for piece in pieces)
        return upload
