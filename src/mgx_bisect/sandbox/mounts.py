"""Shows a command one folder at the path of another, which it then cannot reach."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mgx_bisect.errors import BrokenEnvironmentError

_UNTESTABLE = 125


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    writable: bool = False
    # An empty folder for overlayfs. With one, writes go to the folder that the mount covers, if the
    # sandbox and the file system allow that.
    work: Path | None = None


@dataclass(frozen=True)
class Overlay:
    """A folder of the host, as it is with the changes in `upper`, where writes go too."""

    folder: Path
    upper: Path
    work: Path | None  # None if `upper` takes its place whole, and then both may be files
    real: tuple[Path, ...] = ()  # paths below it that stay as they are


@dataclass(frozen=True)
class MountedView:
    tree: Path
    path: Path  # where the command sees the tree
    mounts: tuple[Mount, ...] = ()
    overlays: tuple[Overlay, ...] = ()  # only on the host

    def beneath(self, target: Path) -> Path:
        """What the command would see at this path, but for the mounts."""
        return self.tree / target.relative_to(self.path) if self.covers(target) else target

    def covers(self, path: Path) -> bool:
        return path.is_relative_to(self.path)

    def prepare(self, readable: Sequence[Path], writable: Sequence[Path]) -> list[Mount]:
        """Its mounts and those that keep these paths in reach, outermost first, each with a place.

        A container engine would make the places as root, and the user could not remove them.
        """
        needed = dict.fromkeys(readable, False) | dict.fromkeys(writable, True)
        kept = [Mount(p, p, w) for p, w in needed.items() if self.covers(p) and p != self.path]
        mounts = {mount.target: mount for mount in (*self.mounts, *kept)}
        for mount in mounts.values():
            if not os.path.lexists(place := self.beneath(mount.target)):
                place.parent.mkdir(parents=True, exist_ok=True)
                if mount.source.is_dir():
                    place.mkdir()
                else:
                    place.touch()
        return [mounts[target] for target in sorted(mounts)]


def in_namespace(view: MountedView, mounts: Sequence[Mount], cwd: Path) -> list[str]:
    """What goes before a command on the host, to give it the view."""
    enter, leave = _namespace()
    steps = [step for overlay in view.overlays for step in _covering(overlay)]
    # The tree is moved last, since it hides the sources of the others.
    steps += [_mounting(mount, view.beneath(mount.target)) for mount in mounts]
    steps += [_mounting(Mount(view.tree, view.path, writable=True), view.path)]
    steps += [shlex.join(["cd", str(cwd)])]
    script = "".join(f"{step} || exit {_UNTESTABLE}\n" for step in steps)
    return [*enter, "/bin/sh", "-c", f'{script}exec {shlex.join(leave)} "$@"', "sh"]


def _covering(overlay: Overlay) -> list[str]:
    """It is put together elsewhere, since it hides the sources of its real paths."""
    if not overlay.work:
        return [_mounting(Mount(overlay.upper, overlay.folder, writable=True), overlay.folder)]
    merged, work = overlay.work / "merged", overlay.work / "work"
    for folder in (merged, work):
        folder.mkdir(parents=True, exist_ok=True)
    real = [(path, merged / path.relative_to(overlay.folder)) for path in overlay.real]
    return [
        _overlaying(overlay.folder, overlay.upper, work, merged),
        # A socket may have gone since, and a log may have been replaced.
        *(f"{_mounting(Mount(p, p, True), place)} 2>/dev/null || :" for p, place in real),
        _mounting(Mount(merged, overlay.folder, writable=True), overlay.folder),
    ]


def _overlaying(lower: Path, upper: Path, work: Path, place: Path) -> str:
    # Descriptors stand for the paths, in which a comma or a colon would be misread.
    layers = "lowerdir=/proc/self/fd/3,upperdir=/proc/self/fd/4,workdir=/proc/self/fd/5,userxattr"
    folders = (f"{n}<{shlex.quote(str(path))}" for n, path in enumerate((lower, upper, work), 3))
    mount = [_tool("mount"), "-n", "-t", "overlay", "-o", layers, "overlay", str(place)]
    return " ".join([shlex.join(mount), *folders])


def _mounting(mount: Mount, place: Path) -> str:
    source, target = shlex.quote(str(mount.source)), shlex.quote(str(place))
    bind = f"{_tool('mount')} -n --rbind {source} {target}"
    if not mount.writable:
        bind = f"{{ {bind} && {_tool('mount')} -n -o remount,bind,ro {target}; }}"
    if not mount.work:
        return bind
    return f"{_overlaying(mount.source, place, mount.work, place)} 2>/dev/null || {bind}"


@cache
def _tool(name: str) -> str:
    """By its whole path, since a case may set any PATH."""
    return shutil.which(name) or name


def require_namespace() -> None:
    _namespace()


@cache
def _namespace() -> tuple[list[str], list[str]]:
    """The words that enter a mount namespace, and those that then restore the user's identity."""
    unshare = _tool("unshare")
    as_user = [unshare, f"--map-user={os.geteuid()}", f"--map-group={os.getegid()}"]
    ways = [([unshare, "--mount"], []), ([unshare, "--map-root-user", "--mount"], as_user)]
    for enter, leave in ways:
        trial = f"{_tool('mount')} -n --rbind /dev /dev && {shlex.join([*leave, 'true'])}"
        script = shlex.join([*enter, "/bin/sh", "-c", trial])
        done = subprocess.run(["/bin/sh", "-c", script], capture_output=True, text=True)
        if not done.returncode:
            return enter, leave
    raise BrokenEnvironmentError(
        "The command must see each commit at your clone's own path, which takes a mount namespace, "
        f"and this machine gives none: {done.stderr.strip()}\n"
        "Allow user namespaces, or pass --builder docker. If the command needs neither that path "
        "nor your untracked files, submodules or LFS files, pass --repo file:///PATH/OF/THE/CLONE."
    )
