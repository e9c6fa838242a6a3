"""Finds the places around a clone that a user's commands build in, log to or may write to."""

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from string import Template

import platformdirs
import psutil

from mgx_bisect.builders.shell_recipe import ShellRecipe
from mgx_bisect.git import Repository
from mgx_bisect.git.clone import Clone
from mgx_bisect.home import Home

_UPWARDS = r"(\.\./)+[A-Za-z0-9_][A-Za-z0-9_.-]*"
_APPENDING = r"""(>>|tee -a) *["']?"""
_PATH = r"""[^ "';|&<>)]+"""
LOG_NAME = re.compile(r"(.*\.)?log|nohup\.out")
# How programs, objects, archives, bitcode, classes and WebAssembly begin.
_PROGRAMS = (b"\x7fELF", b"!<ar", b"!<th", b"PK\3\4", b"BC\xc0\xde", b"\xca\xfe\xba\xbe", b"\0asm")
_KERNELS = [Path(name) for name in ("/dev", "/proc", "/sys", "/run")]


def within(path: Path, folders: Collection[Path]) -> bool:
    return any(each in folders for each in (path, *path.parents))


def outermost(paths: Collection[Path]) -> list[Path]:
    paths = set(paths)
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


def children(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(folder.iterdir())
    return []


def is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not path.is_symlink()  # noqa: PTH112 - it raises nothing


def walk(path: Path, skipped: Collection[Path] = ()) -> Iterator[tuple[Path, os.stat_result]]:
    """A path and all below it, without following links."""
    with suppress(OSError):
        if path not in skipped:
            yield path, path.lstat()
            for child in children(path) if is_folder(path) else ():
                yield from walk(child, skipped)


def is_cache(path: Path, below: Path = Path("/")) -> bool:
    folders = takewhile(lambda each: each != below, (path, *path.parents))
    return any(f.name == "__pycache__" or os.path.lexists(f / "CACHEDIR.TAG") for f in folders)


def is_program(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(4) in _PROGRAMS
    return False


def mentions(file: Path, path: Path) -> bool:
    with suppress(OSError):
        if file.is_symlink():
            return file.readlink().is_relative_to(path)
        if file.is_file():
            with file.open("rb") as opened:
                return bytes(path) in opened.read(2**20)
    return False


@dataclass(frozen=True)
class Surroundings:
    home: Home
    repository: Repository
    recipe: ShellRecipe
    # A rehearsal fills these, and adds to `beside` and `appended`.
    remade: set[Path] = field(default_factory=set)  # what cannot be a mount point
    results: set[Path] = field(default_factory=set)  # files that every run writes to

    @property
    def clone(self) -> Clone | None:
        return Clone(self.repository.work_tree) if self.repository.work_tree else None

    @cached_property
    def own(self) -> list[Path]:
        """This tool's folders."""
        return [self.home.data.resolve(), self.home.cache.resolve()]

    @cached_property
    def untracked(self) -> set[Path]:
        return {*self.clone.untracked()} - {*self.own} if self.clone else set()

    @cached_property
    def ignored(self) -> list[Path]:
        found = self.clone.untracked(ignored=True) if self.clone and self.untracked else []
        return [path for path in found if not any(own.is_relative_to(path) for own in self.own)]

    @cached_property
    def text(self) -> str:
        """Of the commands and the scripts that they name, with the environment's values."""
        texts, top = [self.recipe.text], self.repository.work_tree
        relative = (top / word for word in re.findall(_PATH, self.recipe.text)) if top else ()
        for path in (*self.recipe.readable, *relative):
            with suppress(OSError, ValueError):
                texts += (
                    [path.read_text()] if path.is_file() and path.stat().st_size < 2**20 else []
                )
        env = {**os.environ, **dict(self.recipe.env)}
        return Template(" ".join(" ".join(texts).split())).safe_substitute(env)

    @cached_property
    def git_folders(self) -> list[Path]:
        """The work tree and what git keeps for it, which is elsewhere for a linked worktree."""
        top, repository = self.repository.work_tree, self.repository
        return outermost([top, repository.git_dir, repository.common_dir]) if top else []

    @cached_property
    def named_beside(self) -> set[Path]:
        """What the commands name as ../build, by a link in the clone, or as a folder that was
        configured for the clone."""
        if not (top := self.repository.work_tree):
            return set()
        found = {top / each[0] for each in re.finditer(_UPWARDS, self.text)}
        found |= {path for path in self.untracked if path.is_symlink() and path.is_dir()}
        return self._apart({*found, *filter(self.is_build_folder, self.recipe.readable)})

    @cached_property
    def beside(self) -> set[Path]:
        """With what the tracked files and the environment name. They need not exist yet."""
        if not self.clone:
            return set()
        env = {**os.environ, **dict(self.recipe.env), "PWD": "", "OLDPWD": ""}
        in_env = filter(self.is_build_folder, (Path(v) for v in env.values() if v[:1] == "/"))
        in_files = (file.parent / text for file, text in self.clone.matches(_UPWARDS))
        return self.named_beside | self._apart({*in_env, *in_files})

    def is_build_folder(self, folder: Path) -> bool:
        """Whether it is marked as a cache, or has a file that names the clone."""
        top, files = self.repository.work_tree, children(folder)[:200]
        return top is not None and any(f.name == "CACHEDIR.TAG" or mentions(f, top) for f in files)

    def _apart(self, paths: Iterable[Path]) -> set[Path]:
        taken = [*self.git_folders, *self.own, *self._let_through]
        return {
            path
            for path in {Path(os.path.realpath(each)) for each in paths}
            if is_folder(path) or (is_folder(path.parent) and not os.path.lexists(path))
            if not within(path, [*taken, *_KERNELS]) and path.name not in self.appended
            if not any(each.is_relative_to(path) for each in (*taken, *self.shared))
        }

    @cached_property
    def shared(self) -> set[Path]:
        """Folders that hold all kinds of things, so that an output says nothing of the rest."""
        general = Path.home(), Path(tempfile.gettempdir()), platformdirs.user_cache_path()
        above = (folder for each in self.git_folders for folder in each.parents)
        return {*(path.resolve() for path in general), *above}

    @cached_property
    def appended(self) -> set[str]:
        outward = self.clone.matches(rf"{_APPENDING}(/|\.\./){_PATH}") if self.clone else ()
        text = " ".join([self.text, *(found for _, found in outward)])
        return {Path(path).name for _, path in re.findall(f"{_APPENDING}({_PATH})", text)}

    def is_overwritten(self, log: Path) -> bool:
        found = re.findall(rf"""(?:(?<!>)>|tee) *["']?({_PATH})""", self.text)
        return log.name in {Path(path).name for path in found}

    def is_log(self, path: Path) -> bool:
        """Whether the commands append to it by name, or it is called a log and is no build's."""
        is_called_one = LOG_NAME.fullmatch(path.name) and not within(path, self.beside)
        is_log = path.name in self.appended or bool(is_called_one)
        return is_log and not within(path, self.git_folders)

    @cached_property
    def mount_points(self) -> set[Path]:
        return {Path(each.mountpoint) for each in psutil.disk_partitions(all=True)}

    def writable(self) -> list[Path]:
        """The widest folders that a build may write to. An overlay cannot span file systems."""
        blocked = {folder for point in self.mount_points for folder in point.parents}
        prefixes = (Path(folder).parent for folder in os.get_exec_path())
        named = map(Path, re.findall(r"(?<![\w.])/[\w./+@-]+", self.text))
        found = set()
        for start in (*self.shared, *self.beside, *prefixes, *named):
            path = Path(os.path.realpath(start))
            near = {path, *path.parents, *(children(path) if path in blocked else ())}
            found |= {p for p in near - blocked if is_folder(p) and os.access(p, os.W_OK)}
        return outermost({path for path in found if not within(path, [*_KERNELS, *self.own])})

    @cached_property
    def _let_through(self) -> set[Path]:
        """Compiler caches, and what the user has named."""
        names = (os.environ.get(n, "") for n in ("CCACHE_DIR", "SCCACHE_DIR", "MGX_BISECT_SHARED"))
        named = (Path(each) for name in names for each in name.split(os.pathsep) if each)
        caches = (platformdirs.user_cache_path(name) for name in ("ccache", "sccache"))
        paths = {Path(os.path.realpath(p)) for p in (*named, *caches, Path.home() / ".ccache")}
        return {path for path in paths if not within(path, self.git_folders)}

    def always_real(self) -> set[Path]:
        """With this tool's folders, and sockets, which do not work through an overlay."""
        names = re.findall(rb"(?m) (/.*)$", Path("/proc/net/unix").read_bytes())
        sockets = {Path(os.path.realpath(os.fsdecode(name))) for name in names}
        return {
            *self.own,
            *self._let_through,
            *sockets,
            *filter(Path.is_fifo, self.recipe.readable),
        }
