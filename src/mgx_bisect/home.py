"""Where state lives, and how processes that share it keep out of each other's way."""

import fcntl
import os
import re
import shutil
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import platformdirs

from mgx_bisect.errors import BadInputError, BrokenEnvironmentError, CancelledError
from mgx_bisect.text import digest

_LEAST_FREE_BYTES = 200 * 2**20
_STAGING = ".staging-"
# Folders that stored runs need, and that earlier releases kept in the cache.
_ONCE_CACHED = {"cases": "report-cases", "downloads": "downloads"}


def packaged(name: str) -> Path:
    """A file from the repository's root, which a wheel carries under `data`."""
    package = Path(__file__).parent
    return (package / "data" if (package / "data").is_dir() else package.parents[1]) / name


@contextmanager
def try_lock(path: Path, *, shared: bool = False) -> Iterator[bool]:
    """Take a lock if it is free. The kernel drops it when its holder dies, however that happens."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            taken = True
        except BlockingIOError:
            taken = False
        yield taken


@contextmanager
def lock(
    path: Path, *, shared: bool = False, cancel: threading.Event | None = None
) -> Iterator[None]:
    """Wait for a lock, unless `cancel` is set first."""
    while True:
        with try_lock(path, shared=shared) as taken:
            if taken:
                yield
                return
        if (cancel or threading.Event()).wait(0.05):
            raise CancelledError


def remove_tree(folder: Path) -> None:
    """Remove a folder if it is there, even where a build or a case left parts of it read-only."""
    for parent, children, _ in os.walk(folder):
        for child in (Path(parent, name) for name in children):
            if not child.is_symlink() and not os.access(child, os.R_OK | os.W_OK | os.X_OK):
                child.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def number_from_environment(name: str, default: float) -> float:
    text = os.environ.get(name, "").strip()
    if text and not re.fullmatch(r"\d{1,12}(\.\d*)?([eE]-\d+)?", text):
        raise BrokenEnvironmentError(f"{name} is '{text}', which is not a plain number.")
    return float(text or default)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, with its permissions, once it is written whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The draft's name is fixed, so that one left by a killed process is not left for ever.
    draft = path.with_name(f".{digest(path.name)}.draft")
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
        os.close(folder)


def write_atomically(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@dataclass(frozen=True)
class Home:
    data: Path  # the store, logs, reports and the user's cases
    cache: Path  # what can be made again: clones, build folders, cached builds

    @classmethod
    def find(cls) -> "Home":
        if named := os.environ.get("MGX_BISECT_HOME"):
            return cls.at(Path(named).expanduser())
        name = "mgx-bisect"
        return cls(platformdirs.user_data_path(name), platformdirs.user_cache_path(name))

    @classmethod
    def at(cls, folder: Path) -> "Home":
        return cls(folder.resolve(), folder.resolve() / "cache")

    def __post_init__(self) -> None:
        if {":", ";"} & set(str(self.cache)):
            raise BadInputError(
                f"{self.cache} cannot go on a library path, because of its ':' or ';'. "
                "Set MGX_BISECT_HOME to another folder."
            )

    @property
    def cases(self) -> Path:
        return self.data / "cases"

    @property
    def drafted_cases(self) -> Path:
        """Those that a command made of a report, a file or an archive, each under a hash."""
        return self.data / "report-cases"

    @property
    def downloads(self) -> Path:
        return self.data / "downloads"

    @property
    def attachments(self) -> Path:
        return self.data / "attachments"

    def kept(self, path: Path) -> Path:
        """Where a case or a download that an earlier release put in the cache is now.

        If it is still there, it is moved out, and leaves a link. Other paths stay as they are.
        """
        cache = self.cache if path.is_relative_to(self.cache) else self.cache.resolve()
        parts = path.relative_to(cache).parts if path.is_relative_to(cache) else ()
        if len(parts) < 2 or parts[0] not in _ONCE_CACHED or not parts[1].isalnum():
            return path
        old, new = cache.joinpath(*parts[:2]), self.data / _ONCE_CACHED[parts[0]] / parts[1]
        if old.is_dir() and not old.is_symlink():
            self._move(old, new)
        return new.joinpath(*parts[2:])

    def _move(self, old: Path, new: Path) -> None:
        with lock(self.lock_file("kept")), self.staging(new.parent) as staging:
            if old.is_symlink():  # another process came first
                return
            new.mkdir(exist_ok=True)
            for each in list(old.iterdir()):
                if (new / each.name).exists():
                    continue
                try:
                    each.rename(new / each.name)
                except OSError:  # the cache is on another disk
                    copy = shutil.copytree if each.is_dir() else shutil.copy
                    Path(copy(each, staging / each.name)).rename(new / each.name)
            remove_tree(old)
            old.symlink_to(new)

    def lock_file(self, name: str) -> Path:
        return self.cache / "locks" / name

    def require_space(self) -> None:
        for folder in (self.data, self.cache):
            folder.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
                raise BrokenEnvironmentError(
                    f"The disk under {folder} is full. Free some space (`mgx-bisect cache --prune`)"
                    " or set MGX_BISECT_HOME to a larger disk."
                )

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder that goes away afterwards, or with `tidy` if this process is killed."""
        with ExitStack() as stack:
            # `tidy` must not see the lock file between its creation and its being locked.
            with lock(self.lock_file("tidy"), shared=True):
                folder = self.cache / "scratch" / uuid.uuid4().hex
                stack.enter_context(lock(folder.with_suffix(".lock")))
            stack.callback(_discard, folder)
            folder.mkdir()
            yield folder

    @contextmanager
    def staging(self, parent: Path) -> Iterator[Path]:
        """Like `scratch`, but hidden in `parent`, so that a rename puts what is made in its place.

        What is moved into its folder `old` goes back, unless something has taken its place.
        """
        self._tidy_stagings(parent.glob(f"{_STAGING}*"))
        with self.scratch() as owner:
            folder = parent / f"{_STAGING}{owner.name}"
            try:
                folder.mkdir(parents=True)
                yield folder
            finally:
                _unstage(folder)

    def _tidy_stagings(self, folders: Iterable[Path]) -> None:
        for folder in list(folders):
            if not self.in_use(folder.name.removeprefix(_STAGING)):
                _unstage(folder)

    def in_use(self, scratch: str) -> bool:
        """Whether the process that made the scratch folder of this name still holds it."""
        path = self.cache / "scratch" / f"{scratch}.lock"
        if not path.exists():
            return False
        with try_lock(path, shared=True) as taken:
            return not taken

    def tidy(self) -> None:
        """Remove what processes that died left, and move out of the cache what must be kept."""
        with lock(self.lock_file("tidy")):
            for path in (self.cache / "scratch").glob("*.lock"):
                if not self.in_use(path.stem):
                    _discard(path.with_suffix(""))
        for parent in (self.cases, self.downloads, self.attachments, self.drafted_cases):
            self._tidy_stagings(parent.glob(f"{_STAGING}*"))
        self._tidy_stagings(self.drafted_cases.glob(f"*/{_STAGING}*"))
        for name in _ONCE_CACHED:
            for folder in list((self.cache / name).glob("*")):
                self.kept(folder)


def _unstage(staging: Path) -> None:
    for old in list(staging.glob("old/*")):
        if not (place := staging.parent / old.name).exists():
            old.rename(place)
    remove_tree(staging)


def _discard(scratch: Path) -> None:
    remove_tree(scratch)
    scratch.with_suffix(".lock").unlink(missing_ok=True)
