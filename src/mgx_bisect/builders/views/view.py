"""One copy-on-write view of the user's files, which only their commands see.

A view is a folder of changes, laid out as the whole file system is. Overlays show it over the real
files. Where there are no overlays, it holds a plain copy of the clone.
"""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from mgx_bisect.builders.views.facts import COPIED, UNCOVERED
from mgx_bisect.builders.views.surroundings import (
    Surroundings,
    children,
    is_folder,
    outermost,
    walk,
    within,
)
from mgx_bisect.home import remove_tree
from mgx_bisect.sandbox.commands import Command, Context, run
from mgx_bisect.sandbox.host import Host
from mgx_bisect.sandbox.mounts import Mount
from mgx_bisect.text import digest

BUILT = "built"  # the layer of the checkout and the build
RAN = "ran"  # above it, the layer of one run of the command


class Means(Enum):
    OVERLAYS = auto()
    COPY = auto()  # at the clone's own path
    COPY_ELSEWHERE = auto()


def remove(path: Path) -> None:
    if is_folder(path):
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)


def _copy_file(source: str, copy: str) -> None:
    if os.path.isfile(source) and os.access(source, os.R_OK):  # noqa: PTH113
        shutil.copy2(source, copy)


@dataclass(frozen=True)
class View:
    folder: Path
    around: Surroundings
    means: Means
    in_container: bool
    outside: Sequence[Path] = ()  # the wide folders that can be covered

    @property
    def top(self) -> Path:
        """Where the commands see the commit."""
        return self.around.repository.work_tree or self.folder / "tree/source"

    @property
    def project(self) -> list[Path]:
        """The folders that are covered at every step. A container gets none that is not named."""
        around = self.around
        beside = around.named_beside if self.in_container else around.beside
        return [*(around.git_folders or [self.top.parent]), *filter(is_folder, sorted(beside))]

    @property
    def facts(self) -> dict[str, str]:
        where = {Means.COPY: "a plain copy", Means.COPY_ELSEWHERE: "a plain copy at another path"}
        if self.means not in where:
            return {}
        return {COPIED: where[self.means]} | ({} if self.in_container else {UNCOVERED: "shared"})

    def place(self, path: Path, layer: str = BUILT) -> Path:
        return self.folder / layer / path.relative_to("/")

    def make(self, folder: Path, layer: str = BUILT) -> Path:
        """Its place, with each folder on the way as open to others as the real one is."""
        for each in (*reversed(folder.parents), folder):
            if not os.path.lexists(place := self.place(each, layer)):
                place.mkdir(parents=True)
                with suppress(OSError):
                    place.chmod(each.stat().st_mode | stat.S_IRWXU)
        return place

    @property
    def _work(self) -> Path:
        """For overlayfs. It lies apart, since only root can remove what an engine leaves."""
        return self.around.home.cache / "overlays" / self.folder.name

    def tidy(self) -> None:
        """Remove all that is of use only while a step runs."""
        remove_tree(self.folder / RAN)
        for work in self._work.glob("*/work"):
            with suppress(OSError):
                work.rmdir()
        with suppress(PermissionError):
            remove_tree(self._work)

    def reset(self, hidden: Iterable[Path] = ()) -> None:
        """Make it show the user's files as they are, but for the hidden ones."""
        remove_tree(self.folder / BUILT)
        if self.means is not Means.OVERLAYS and self.around.clone:
            self._copy()
        for path in hidden:
            self.hide(path)

    def _copy(self) -> None:
        def own(folder: str, names: list[str]) -> list[str]:
            return [name for name in names if Path(folder, name) in self.around.own]

        for folder in self.project:
            shutil.copytree(folder, self.place(folder), True, own, _copy_file, dirs_exist_ok=True)
        if (link := self.place(self.top / ".git")).is_file():
            git_dir = self.place(self.around.repository.git_dir)
            link.write_text(f"gitdir: {os.path.relpath(git_dir, link.parent)}\n")

    def hide(self, path: Path) -> None:
        remove(place := self.make(path.parent) / path.name)
        if self.means is Means.OVERLAYS:
            os.mknod(place, stat.S_IFCHR)  # which overlayfs reads as a deletion

    def put(self, path: Path, content: bytes) -> None:
        (self.make(path.parent) / path.name).write_bytes(content)

    def stamps(self, layer: str) -> dict[Path, tuple[int, int]]:
        """Of all that the layer holds, by the path at which it is seen. Git's own is left out."""
        root, repository = self.folder / layer, self.around.repository
        gits = (self.top / ".git", repository.common_dir, self.folder / "tree/git")
        return {
            "/" / path.relative_to(root): (
                (0, 0) if stat.S_ISDIR(status.st_mode) else (status.st_ino, status.st_ctime_ns)
            )
            for path, status in walk(root, {self.place(each, layer) for each in gits})
        }

    def is_merged(self, path: Path, layer: str) -> bool:
        """Whether the real folder shows through the layer's."""
        place = self.place(path, layer)
        is_both = is_folder(place) and is_folder(path)
        return is_both and "user.overlay.opaque" not in os.listxattr(place)

    def changes(self, layer: str, folder: Path = Path("/")) -> Iterator[Path]:
        """The outermost paths that the layer adds, replaces or removes outside the project."""
        skipped = {*self.around.git_folders, *self.around.beside, *self.around.own}
        for path in {folder / each.name for each in children(self.place(folder, layer))} - skipped:
            yield from self.changes(layer, path) if self.is_merged(path, layer) else [path]

    def cover(self, folder: Path, layers: Sequence[str], whole: bool = False) -> Mount:
        """With `whole`, nothing real shows through."""
        pairs = []
        for layer in layers:
            (work := self._work / digest(folder, layer, self.in_container)).mkdir(
                parents=True, exist_ok=True
            )
            pairs.append((self.make(folder, layer), work))
        if whole or self.means is not Means.OVERLAYS or folder.is_relative_to(self.folder):
            return Mount(folder, pairs[0][0], tuple(pairs[1:]))
        return Mount(folder, folder, tuple(pairs))

    def command_folders(self) -> tuple[list[Path], list[Path]]:
        """Outside the project, the command gets the real files wherever the build left nothing.

        Returns the folders to cover, and those of them whose other contents are the real ones.
        """
        around = self.around
        changed = [*self.changes(BUILT)] if self.outside else []
        # A folder that stays in its place gets a mount of its own, and its parent can be real.
        replaced = (p for p in around.beside if p in around.remade or self._replaces(p))
        held = {path for path in (*changed, *replaced) if within(path.parent, self.outside)}
        outputs = {p.parent for p in held - around.beside if not around.is_log(p)} - around.shared
        covered = {path.parent for path in held}
        inner = {folder for path in (*held, *self.project) for folder in path.parents}
        closed = [*outputs, *self.project]
        return [*covered], [f for f in inner if within(f, covered) and not within(f, closed)]

    def shown(
        self,
        command: Command,
        layers: Sequence[str],
        covered: Sequence[Path] = (),
        open_folders: Sequence[Path] = (),
    ) -> Command:
        """The command, with the project and the `covered` folders seen through the layers."""
        if self.means is Means.COPY_ELSEWHERE:
            return replace(command, cwd=self.place(self.top))
        project = self.project
        wanted = {*covered, *project}
        always_real = set() if self.in_container else self.around.always_real()
        wanted -= {f for f in covered if within(f, always_real)}
        folders = {*outermost(wanted), *(f for f in project if within(f, always_real))}
        if self.means is Means.OVERLAYS:
            folders |= {f for f in self.around.mount_points if within(f, project)}
        real = {p for f in open_folders for p in children(f) if is_folder(p)}
        real |= {p for p in self.around.results if p.parent in open_folders and p.is_file()}
        real -= {*self.around.remade, *self.around.beside}
        real -= {p for p in real if p in open_folders or p in wanted or self.holds(p)}
        real |= {p for p in always_real if within(p, folders)}
        mounts = {path: Mount(path, path) for path in real}
        for path in (*command.readable, *command.writable):
            if within(path.parent, project) and not within(path, real):
                mounts[path] = Mount(path, path, writable=path in command.writable)
        mounts |= {folder: self.cover(folder, layers) for folder in folders}
        if self.in_container:
            mounts |= self._for_container(command, layers)
        return replace(command, cwd=self.top, mounts=tuple(mounts.values()))

    def for_git(self, command: Command, layers: Sequence[str] = (BUILT,)) -> Command:
        """A command for the host, where the user's own settings, filters and hooks are."""
        if self.means is not Means.OVERLAYS:
            return replace(command, cwd=self.place(self.top))
        on_host = replace(self, in_container=False)
        return on_host.shown(command, layers, self.outside)

    def prepare(self, script: str, layers: Sequence[str], context: Context) -> None:
        command = Command(["sh", "-c", script], self.top, inherit=True)
        run(Host(), self.for_git(command, layers), context)

    def _replaces(self, path: Path) -> bool:
        return os.path.lexists(self.place(path)) and not self.is_merged(path, BUILT)

    def holds(self, path: Path) -> bool:
        return self._replaces(path) or any(self.changes(BUILT, path))

    def _for_container(self, command: Command, layers: Sequence[str]) -> dict[Path, Mount]:
        """A private folder around the clone, where ../build outlasts each container."""
        parent = self.top.parent
        is_private = any(p.parent == parent and not p.exists() for p in self.around.beside)
        # The engine would make the places of the mounts as root, and they could not be removed.
        for path in (*command.readable, *command.writable):
            is_empty = self.means is not Means.OVERLAYS or not within(path, self.project)
            if is_empty and path.is_relative_to(parent) and not os.path.lexists(self.place(path)):
                self.make(path) if path.is_dir() else self.put(path, b"")
        is_system = parent in map(Path, ("/", "/opt", "/usr", "/usr/local"))
        return {parent: self.cover(parent, layers, True)} if is_private and not is_system else {}
