"""Shows a command the folders outside the tree as they were before any build, and changes none."""

import os
import re
import shutil
import stat
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from mgx_bisect.builders.outside import Outside, above
from mgx_bisect.builders.tree_sync import is_opaque
from mgx_bisect.sandbox.mounts import MountedView, Overlay
from mgx_bisect.sandbox.write_log import CHANGED, NEW
from mgx_bisect.text import digest

_MOST_MOUNTED_FILES = 8  # of one folder. More are given one overlay.


def outermost(paths: Collection[Path]) -> list[Path]:
    return sorted(path for path in paths if not any(each in paths for each in path.parents))


def folders_to_cover(paths: Collection[Path]) -> list[Path]:
    """Where overlays must go to hold these paths. One cannot have another file system below it."""
    blocked = above(Path(each.mountpoint) for each in psutil.disk_partitions(all=True))
    folders = {path if path.parent in blocked else path.parent for path in outermost(paths)}
    return outermost({f for f in folders - blocked if f.is_dir() and not f.is_symlink()})


def upper_of(folder: Path, uppers: Path) -> Path:
    return uppers / digest(folder)


def place_of(path: Path, covered: Sequence[Path], uppers: Path) -> Path | None:
    """Where its overlay keeps a path, if it is in one."""
    folder = next(filter(path.is_relative_to, covered), None)
    return folder and upper_of(folder, uppers) / path.relative_to(folder)


def hide(path: Path, place: Path, is_covered_folder: bool) -> None:
    marks = [place / each.name for each in path.iterdir()] if is_covered_folder else [place]
    for mark in marks:
        mark.parent.mkdir(parents=True, exist_ok=True)
        os.mknod(mark, stat.S_IFCHR)  # which overlayfs reads as a deletion


def restore(original: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(original, place, follow_symlinks=False)
    os.utime(place, ns=(0, place.lstat().st_mtime_ns), follow_symlinks=False)


def is_unread(place: Path) -> bool:
    """Of a file that was restored. An overlay records reading, whatever the disk's own options."""
    return os.path.lexists(place) and not place.lstat().st_atime


def for_a_build(
    outside: Outside, covered: Sequence[Path], uppers: Path, work: Path
) -> tuple[Overlay, ...]:
    return _overlays(outside, [(f, upper_of(f, uppers), False) for f in covered], work)


def for_a_run(
    outside: Outside, covered: Sequence[Path], uppers: Path, work: Path
) -> tuple[Overlay, ...]:
    """As narrow as can show what the build left, so that the command's own writes are kept."""
    parts = (part for folder in covered for part in _narrowed(folder, upper_of(folder, uppers)))
    return _overlays(outside, list(parts), work)


def _narrowed(path: Path, upper: Path) -> Iterator[tuple[Path, Path, bool]]:
    """Each part, where it is kept, and whether that is all of it."""
    if not upper.is_dir() or is_opaque(upper):
        yield path, upper, True
        return
    inner = [(path / each.name, each) for each in upper.iterdir()]
    files = sum(not kept.is_dir() for _, kept in inner)
    if files > _MOST_MOUNTED_FILES or not all(_can_be_mounted(*each) for each in inner):
        yield path, upper, False
    else:
        yield from (part for each in inner for part in _narrowed(*each))


def _can_be_mounted(path: Path, kept: Path) -> bool:
    kinds = {stat.S_IFMT(p.lstat().st_mode) if os.path.lexists(p) else 0 for p in (path, kept)}
    return kinds in ({stat.S_IFDIR}, {stat.S_IFREG})


def _overlays(
    outside: Outside, parts: Sequence[tuple[Path, Path, bool]], work: Path
) -> tuple[Overlay, ...]:
    """Through which logs, caches and sockets, and all that is inside, stay the real ones."""
    if not parts:
        return ()
    record = outside.record()
    made, real = record.made, record.keys() - record.of(NEW, CHANGED)
    real |= {*(path.resolve() for path in outside.inside), *_sockets()}
    kept = outermost({p for p in real if os.path.lexists(p) and made.isdisjoint(p.parents)})
    return tuple(
        Overlay(
            path,
            upper,
            None if whole else work / digest(path),
            tuple(each for each in kept if path in each.parents),
        )
        for path, upper, whole in parts
    )


def _sockets() -> set[Path]:
    names = re.findall(rb"(?m) (/.*)$", Path("/proc/net/unix").read_bytes())
    return {Path(os.path.realpath(os.fsdecode(name))) for name in names}


def with_overlays(
    view: MountedView | None, tree: Path, overlays: tuple[Overlay, ...]
) -> MountedView | None:
    return replace(view or MountedView(tree, tree), overlays=overlays) if overlays else view
