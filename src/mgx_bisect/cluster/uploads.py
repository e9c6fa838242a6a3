"""Sends a worker the files that a call turns out to lack."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from mgx_bisect.cluster import file_transfer
from mgx_bisect.cluster.call_handler import CallHandler
from mgx_bisect.cluster.connection import Connection, WorkerFaultError, WorkerInfo
from mgx_bisect.cluster.file_transfer import FileSet
from mgx_bisect.cluster.messages import Client, MissingFilesError
from mgx_bisect.git import Repository
from mgx_bisect.home import Home, lock
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.text import digest

T = TypeVar("T")
_MOST_UPLOADS = 4


@dataclass(frozen=True)
class Upload:
    file_set: FileSet
    sender: WorkerInfo | None = None  # None for the client


@dataclass(frozen=True)
class Uploader:
    connection: Connection
    home: Home
    repository: Repository
    member: WorkerInfo
    context: Context

    def supplying(self, commit: str, uploads: Sequence[Upload], call: Callable[[], T]) -> T:
        """Calling first costs one round trip when the worker has everything, as it mostly does."""
        by_key = {each.file_set.key: each for each in uploads}
        for _ in range(_MOST_UPLOADS):
            try:
                return call()
            except MissingFilesError as missing:
                if missing.known is not None:
                    self._send_commit(commit, missing.known)
                for key in missing.keys:
                    self._send_once(by_key[key])
        raise WorkerFaultError(
            self.member,
            "Its cache cannot hold the files of one probe. Raise its MGX_BISECT_CACHE_GB.",
        )

    def _send_commit(self, commit: str, known: list[str]) -> None:
        with self.home.scratch() as scratch:
            (scratch / "pack").write_bytes(self.repository.pack(commit, known))
            file_set = FileSet.of_files("the sources", {"pack": scratch / "pack"})
            name = self._send_chunks(Upload(file_set))
        client = Client(self.connection.id, self.repository.location)
        self._call(self.member, CallHandler.take_commit, name, file_set, client, commit)

    def _send_once(self, upload: Upload) -> None:
        # Probes that start together must not each send the same model.
        lock_file = self.home.lock_file(f"send-{digest(self.member.address)}")
        with lock(lock_file, cancel=self.context.cancel):
            if not self._call(self.member, CallHandler.has, upload.file_set.key):
                name = self._send_chunks(upload)
                self._call(self.member, CallHandler.keep, name, upload.file_set)

    def _send_chunks(self, upload: Upload) -> str:
        """Returns the name under which the worker holds them."""
        name = uuid.uuid4().hex
        file_set = upload.file_set
        sent = 0
        for pieces in file_set.chunks():
            share = sent / file_set.size
            self.context.progress(f"sending {file_set.what} to {self.member.name}, {share:.0%}")
            if upload.sender:
                contents = self._call(upload.sender, CallHandler.read, pieces)
            else:
                contents = file_transfer.read(pieces)
            self._call(self.member, CallHandler.write, name, pieces, contents)
            sent += sum(piece.size for piece in pieces)
        return name

    def _call(self, member: WorkerInfo, method: Callable[..., T], *args: object) -> T:
        quiet = replace(self.context, progress=lambda _: None)
        return self.connection.call(member, quiet, {}, method, *args)
