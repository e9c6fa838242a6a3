"""Copies a built tree, and puts it back, without upsetting the times that `make` goes by."""

import os
import shutil
import stat
from pathlib import Path

from mgx_bisect.home import remove_tree

# How overlayfs records that a folder was replaced. For a deletion it leaves a character device.
_OPAQUE = "user.overlay.opaque"


def sync_tree(source: Path, copy: Path) -> None:
    """Make one folder the same as another, times included, touching only what differs."""
    copy.mkdir(exist_ok=True)
    wanted = {entry.name: entry for entry in os.scandir(source)}
    for entry in os.scandir(copy):
        if entry.name not in wanted or _stamp(entry) != _stamp(wanted[entry.name]):
            remove(Path(entry))
    for name, entry in wanted.items():
        if entry.is_dir(follow_symlinks=False):
            sync_tree(Path(entry), copy / name)
            if is_opaque(entry):
                os.setxattr(copy / name, _OPAQUE, b"y")
        elif os.path.lexists(copy / name):
            continue
        elif entry.is_symlink() or entry.is_file():
            shutil.copy2(entry, copy / name, follow_symlinks=False)
        elif stat.S_ISCHR(entry.stat().st_mode):
            os.mknod(copy / name, stat.S_IFCHR)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
    else:
        path.unlink()


def is_opaque(folder: os.PathLike[str]) -> bool:
    try:
        return os.getxattr(folder, _OPAQUE) == b"y"
    except OSError:
        return False


def _stamp(entry: os.DirEntry[str]) -> tuple[int, ...]:
    if entry.is_dir(follow_symlinks=False):
        return (is_opaque(entry),)
    status = entry.stat(follow_symlinks=False)
    return status.st_mode, status.st_size, status.st_mtime_ns
