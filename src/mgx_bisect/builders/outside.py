"""What a repository's builds write outside its tree, such as ../build or an install prefix.

Those files are the user's, so they are never removed. A build from nothing is given overlays in
which they are missing, and which take what it writes in their place.
"""

import os
import re
import stat
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from mgx_bisect.sandbox.mounts import Overlay
from mgx_bisect.sandbox.write_log import APPENDED, CHANGED, NEW
from mgx_bisect.text import digest

_CACHE = "K"  # in a log, the folder of a compiler cache
_SYSTEM = ("/dev/", "/proc/", "/sys/", "/run/")
# These and Python check what they keep against its source, so another commit's entries do no harm.
_CACHES = re.compile(r".*?/\.?s?ccache(?=/|$)")


@dataclass
class Written:
    new: set[Path] = field(default_factory=set)
    changed: set[Path] = field(default_factory=set)  # files that were there before any build
    logs: set[Path] = field(default_factory=set)  # files that were only appended to
    caches: set[Path] = field(default_factory=set)

    @property
    def kinds(self) -> dict[str, set[Path]]:
        return {NEW: self.new, CHANGED: self.changed, APPENDED: self.logs, _CACHE: self.caches}

    @property
    def outputs(self) -> set[Path]:
        """A folder is none if it holds a cache, or nothing but logs."""
        written = self.new | self.changed
        with_logs = _above(self.logs - written)
        return written - _above(self.caches) - (with_logs - _above(written - with_logs))


def _above(paths: Collection[Path]) -> set[Path]:
    return {folder for parent in {p.parent for p in paths} for folder in (parent, *parent.parents)}


def outermost(paths: Collection[Path]) -> list[Path]:
    return sorted(path for path in paths if not any(each in paths for each in path.parents))


@dataclass(frozen=True)
class Outside:
    """Each build has a log of its own, so that none is lost to a kill or to another build."""

    folder: Path  # of the logs
    inside: Sequence[Path]  # the clone and the tool's home
    env: Mapping[str, str]  # of the build

    def known(self) -> Written:
        """What all builds so far have written, and is still there."""
        written = self._read(list(self.folder.glob("*")), Written())
        for paths in written.kinds.values():
            paths -= {path for path in paths if not os.path.lexists(path)}
        return written

    @contextmanager
    def logging(self, written: Written) -> Iterator[Path]:
        """A log for one build. It is then read into `written`, and cut down to what is news."""
        self.folder.mkdir(parents=True, exist_ok=True)
        known, log = self.known(), self.folder / uuid.uuid4().hex
        try:
            yield log
        finally:
            kinds = self._read([log], written).kinds
            self._add({kind: kinds[kind] - paths for kind, paths in known.kinds.items()})
            log.unlink(missing_ok=True)

    def count_as_new(self, paths: set[Path]) -> None:
        self._add({NEW: paths})

    def _add(self, kinds: Mapping[str, set[Path]]) -> None:
        entries = [f"{kind}{p}\0" for kind in kinds for p in kinds[kind] if os.path.lexists(p)]
        if entries:
            (self.folder / uuid.uuid4().hex).write_bytes(os.fsencode("".join(entries)))

    def _read(self, logs: Sequence[Path], written: Written) -> Written:
        ignored = (*_SYSTEM, *(f"{path.resolve()}/" for path in self.inside))
        named = (self.env.get(name) for name in ("CCACHE_DIR", "SCCACHE_DIR"))
        caches = [str(Path(folder).resolve()) for folder in named if folder]
        for log in logs:
            try:
                entries = set(os.fsdecode(log.read_bytes()).split("\0")[:-1])
            except FileNotFoundError:
                continue
            for kind, path in ((entry[0], entry[1:]) for entry in entries):
                if f"{path}/".startswith(ignored) or "/__pycache__" in path:
                    continue
                holders = [each for each in caches if f"{path}/".startswith(f"{each}/")]
                if holders := holders or _CACHES.findall(path):
                    kind, path = _CACHE, holders[0]
                written.kinds[kind].add(Path(path))
        return written

    def overlays(self, covered: Sequence[Path], uppers: Path, work: Path) -> tuple[Overlay, ...]:
        """Through which logs, caches and sockets, and all that is inside, stay the real ones."""
        if not covered:
            return ()
        known = self.known()
        hidden = known.new & known.outputs
        real = {*(path.resolve() for path in self.inside), *_sockets(), *known.caches}
        real |= known.logs - known.outputs
        real = {p for p in real if os.path.lexists(p) and hidden.isdisjoint(p.parents)}
        return tuple(
            Overlay(
                folder,
                uppers / digest(folder),
                work / digest(folder),
                tuple(path for path in outermost(real) if folder in path.parents),
            )
            for folder in covered
        )


def _sockets() -> set[Path]:
    names = re.findall(rb"(?m) (/.*)$", Path("/proc/net/unix").read_bytes())
    return {Path(os.path.realpath(os.fsdecode(name))) for name in names}


def folders_to_cover(paths: Collection[Path]) -> list[Path]:
    """Where overlays must go to hold these paths. One cannot have another file system below it."""
    if not paths:
        return []
    blocked = _above([Path(each.mountpoint) for each in psutil.disk_partitions(all=True)])
    folders = {path if path.parent in blocked else path.parent for path in outermost(paths)}
    return outermost({f for f in folders - blocked if f.is_dir() and not f.is_symlink()})


def hide(paths: Collection[Path], overlays: Sequence[Overlay]) -> list[Path]:
    """Returns those that no overlay holds. Raises `OSError` if overlayfs cannot be used."""
    left = []
    for overlay in overlays:
        overlay.upper.mkdir(parents=True)
    for path in outermost(paths):
        if not (holder := next((o for o in overlays if path.is_relative_to(o.folder)), None)):
            left.append(path)
            continue
        for each in path.iterdir() if path == holder.folder else [path]:
            mark = holder.upper / each.relative_to(holder.folder)
            mark.parent.mkdir(parents=True, exist_ok=True)
            os.mknod(mark, stat.S_IFCHR)  # which overlayfs reads as a deletion
    return left
