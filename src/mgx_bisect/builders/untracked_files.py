"""Gives a checkout the untracked files of the user's clone, which stay as they are."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mgx_bisect.git.clone_checkout import CloneCheckout
from mgx_bisect.sandbox.mounts import Mount, MountedView
from mgx_bisect.text import digest

# A folder beyond either limit is mounted, not copied.
_MOST_BYTES = 16 * 2**20
_MOST_FILES = 200
# Once that many bytes are copied in all, files above this size are linked to, and are read-only.
_ALWAYS_COPIED = 64 * 2**10
# The date of every copy: before any checkout, so that `make` takes none to be up to date.
_LONG_AGO = 946_684_800


def is_environment(path: Path) -> bool:
    """Whether it is a Python environment, without which a build would install into another."""
    return any(os.path.lexists(path / name) for name in ("pyvenv.cfg", "conda-meta"))


def is_copy(path: Path) -> bool:
    """Whether it is one of the user's files, which no command has written since."""
    return os.path.lexists(path) and path.lstat().st_mtime == _LONG_AGO


def bring(
    paths: Iterable[Path], clone: Path, checkout: CloneCheckout, never_copied: Sequence[Path]
) -> MountedView:
    """Copy the small ones to the checkout, and return the view that has the others too."""
    mounts = [Mount(source, place) for place, source in checkout.borrowed_objects().items()]
    copier = _Copier(clone, checkout.git_dir / "clone")
    for path, copy in _not_tracked(sorted(paths), clone, checkout):
        if any(each.is_relative_to(path) for each in never_copied) or _is_large_folder(path):
            work = checkout.git_dir / "overlays" / digest(path)
            work.mkdir(parents=True, exist_ok=True)
            mounts.append(Mount(path, path, work=work))
        else:
            copier.copy(path, copy)
    if copier.has_linked:
        copier.originals.mkdir(exist_ok=True)
        mounts.append(Mount(clone, copier.originals))
    return MountedView(checkout.tree, clone, tuple(mounts))


def _not_tracked(
    paths: list[Path], clone: Path, checkout: CloneCheckout
) -> Iterator[tuple[Path, Path]]:
    """Each with its place in the checkout. Where the commit has a file, that one is used."""
    files = set(checkout.tracked() if paths else ())
    folders = {
        folder for parent in {f.parent for f in files} for folder in (parent, *parent.parents)
    }
    while paths:
        path = paths.pop()
        copy = checkout.tree / path.relative_to(clone)
        if copy in folders:
            if path.is_dir() and not path.is_symlink():
                paths += [child for child in path.iterdir() if child.name != ".git"]
        elif files.isdisjoint([copy, *copy.parents]):
            # A link that a build left in the tree may lead into the user's own clone.
            above = copy.parents[: len(path.relative_to(clone).parts) - 1]
            if not any(folder.is_symlink() for folder in above):
                yield path, copy


def _walk(path: Path) -> Iterator[Path]:
    yield path
    if path.is_dir() and not path.is_symlink():
        for child in path.iterdir():
            yield from _walk(child)


def _is_large_folder(path: Path) -> bool:
    size = 0
    with suppress(FileNotFoundError, PermissionError):
        for count, each in enumerate(_walk(path)):
            size += each.lstat().st_size
            if count and (size > _MOST_BYTES or count > _MOST_FILES):
                return True
    return False


@dataclass
class _Copier:
    clone: Path
    originals: Path  # where a command can read the clone, which its own path no longer leads to
    room: int = _MOST_BYTES
    has_linked: bool = False

    def copy(self, path: Path, copy: Path) -> None:
        """What a build has put in the place of a copy stays."""
        # The user may be at work in the clone, and a file that they cannot read is of no use.
        with suppress(FileNotFoundError, PermissionError, FileExistsError):
            if is_copy(copy) and (copy.is_symlink() or copy.is_file()):
                copy.unlink()
            if path.is_dir() and not path.is_symlink() and not copy.is_symlink():
                copy.mkdir(parents=True, exist_ok=True)
                for child in sorted(path.iterdir()):
                    self.copy(child, copy / child.name)
            elif (path.is_symlink() or path.is_file()) and not os.path.lexists(copy):
                copy.parent.mkdir(parents=True, exist_ok=True)
                self._copy_file(path, copy)
                os.utime(copy, (_LONG_AGO, _LONG_AGO), follow_symlinks=False)

    def _copy_file(self, path: Path, copy: Path) -> None:
        size = path.lstat().st_size
        if size > max(self.room, _ALWAYS_COPIED):
            copy.symlink_to(self.originals / path.relative_to(self.clone))
            self.has_linked = True
        else:
            shutil.copy(path, copy, follow_symlinks=False)
            self.room -= size
