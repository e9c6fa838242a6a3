"""Keeps a record of what a repository's builds write outside its tree, as in ../build.

The record says what was there before them: nothing, or a file of which it has a copy. What the user
changes between two commands is the user's again, and leaves the record.
"""

import json
import math
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from mgx_bisect.home import lock, remove_tree, try_lock, write_atomically
from mgx_bisect.sandbox import write_log
from mgx_bisect.sandbox.write_log import APPENDED, CACHE, CHANGED, NEW

_SYSTEM = tuple(map(Path, ("/dev", "/proc", "/sys", "/run")))
# Of two kinds that logs give a path, the later here holds.
_PRECEDENCE = (*reversed(APPENDED), CHANGED, NEW, CACHE)
# How long a build that was killed may have gone on writing after the last entry of its log.
_SECONDS_AFTER_A_KILL = 60


class Record(dict[Path, str]):
    """The kind of each path, as in a write log."""

    def add(self, path: Path, kind: str) -> None:
        self[path] = max(kind, self.get(path, kind), key=_PRECEDENCE.index)

    def of(self, *kinds: str) -> set[Path]:
        return {path for path, kind in self.items() if kind in kinds}

    @property
    def made(self) -> set[Path]:
        """A folder does not count if it holds a cache, or nothing but logs."""
        new, with_logs = self.of(NEW), above(self.of(*APPENDED))
        return new - above(self.of(CACHE)) - (with_logs - above(new - with_logs))

    @property
    def outputs(self) -> set[Path]:
        return self.made | self.of(CHANGED)


def above(paths: Iterable[Path]) -> set[Path]:
    return {folder for parent in {p.parent for p in paths} for folder in (parent, *parent.parents)}


@dataclass(frozen=True)
class Outside:
    folder: Path
    inside: Sequence[Path]  # the clone and the tool's home
    env: Mapping[str, str]  # of the build

    @property
    def _file(self) -> Path:
        """Its time is that at which the last command ended."""
        return self.folder / "record.json"

    def record(self) -> Record:
        saved = json.loads(self._file.read_text()) if self._file.exists() else {}
        return Record({Path(path): kind for path, kind in saved.items()})

    def original(self, path: Path) -> Path:
        return self.folder / "originals" / write_log.name_of_copy(str(path))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """While a build or the user's command runs. What changes meanwhile is not the user's."""
        with ExitStack() as held:
            with self._editing():
                with try_lock(self.folder / "busy") as idle:
                    if idle:
                        self._catch_up()
                held.enter_context(lock(self.folder / "busy", shared=True))
            try:
                yield
            finally:
                with self._editing():
                    self._save(self.record())

    @contextmanager
    def logging(self, written: Record, *wanted: str) -> Iterator[Path]:
        """A write log for one command. What it logs is then added to `written` too."""
        (log := self.folder / "logs" / uuid.uuid4().hex).mkdir(parents=True)
        caches = filter(None, map(self.env.get, ("CCACHE_DIR", "SCCACHE_DIR")))
        plan = [
            *((write_log.IGNORED, os.path.realpath(path)) for path in (*_SYSTEM, *self.inside)),
            *((CACHE, os.path.realpath(path)) for path in caches),
            *((kind, path) for path, kind in self.record().items() if kind != CACHE),
            *((write_log.LOGGED, what) for what in wanted),
            (write_log.ORIGINALS, self.folder / "originals"),
        ]
        (log / write_log.PLAN).write_bytes(os.fsencode("".join(f"{k}{p}\0" for k, p in plan)))
        try:
            yield log
        finally:
            with self._editing():
                written |= self._take(log)
                remove_tree(log)

    @contextmanager
    def running(self, read: Record, watched: bool) -> Iterator[Path | None]:
        """For the user's command. If it is watched, `read` gets each file that it reads, of those
        that builds have only appended to."""
        with self.in_use(), ExitStack() as held:
            needed = watched and self.record().of(*APPENDED)
            yield held.enter_context(self.logging(read, write_log.READS)) if needed else None

    def take_running(self) -> None:
        """Add what the builds that are still running have written so far."""
        with self._editing():
            for log in self.folder.glob("logs/*"):
                self._take(log)

    def _editing(self) -> AbstractContextManager[None]:
        return lock(self.folder / "lock")

    def _take(self, log: Path) -> Record:
        written, file = Record(), log / write_log.LOG
        for entry in os.fsdecode(file.read_bytes() if file.exists() else b"").split("\0")[:-1]:
            written.add(Path(entry[1:]), entry[0])
        record = self.record()
        for path, kind in written.items():
            record.add(path, kind)
        self._save(record, [path for path in record if not os.path.lexists(path)])
        return written

    def _catch_up(self) -> None:
        """With the logs of builds that were killed, and with what the user has done since."""
        ended = self._file.stat().st_mtime if self._file.exists() else 0
        for log in list(self.folder.glob("logs/*")):
            last = max((each.stat().st_mtime for each in log.iterdir()), default=0)
            ended = max(ended, last + _SECONDS_AFTER_A_KILL)
            self._take(log)
            remove_tree(log)
        record = self.record()
        touched = {p for p in record.keys() - record.of(CACHE) if _changed_at(p) > ended}
        self._save(record, (touched | above(touched)) & record.keys())

    def _save(self, record: Record, without: Iterable[Path] = ()) -> None:
        for path in without:
            del record[path]
            self.original(path).unlink(missing_ok=True)
        if record:
            write_atomically(self._file, json.dumps({str(p): kind for p, kind in record.items()}))
        else:
            self._file.unlink(missing_ok=True)


def _changed_at(path: Path) -> float:
    with suppress(OSError):
        return path.lstat().st_ctime
    return math.inf
