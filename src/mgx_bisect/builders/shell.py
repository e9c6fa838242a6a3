"""Builds any repository with the user's own command, in its source tree.

What a build leaves in the tree stays for the next, as under `git bisect run`, so that `make` is
incremental. A build that inherited files and did not rewrite them may owe its verdict to another
commit. It is therefore not exact, and a conclusion that rests on it is confirmed in a clean tree.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mgx_bisect.builders.build import Build, Order, ShellRecipe
from mgx_bisect.builders.kept import KeptBuilds
from mgx_bisect.builders.sandbox import Command, Sandbox, Task
from mgx_bisect.builders.slots import any_slot, this_slot
from mgx_bisect.builders.steps import Steps, check
from mgx_bisect.builders.toolchain import Builder
from mgx_bisect.git import Checkout, Repository
from mgx_bisect.home import Home, remove_tree
from mgx_bisect.text import digest


def mirror(source: Path, copy: Path) -> None:
    """Make one folder the same as another, times included, touching only what differs."""
    copy.mkdir(exist_ok=True)
    wanted = {entry.name: entry for entry in os.scandir(source)}
    for entry in os.scandir(copy):
        if entry.name in wanted and _stamp(entry) == _stamp(wanted[entry.name]):
            continue
        if entry.is_dir(follow_symlinks=False):
            remove_tree(Path(entry))
        else:
            Path(entry).unlink()
    for name, entry in wanted.items():
        if entry.is_dir(follow_symlinks=False):
            mirror(Path(entry), copy / name)
        elif (entry.is_symlink() or entry.is_file()) and not os.path.lexists(copy / name):
            shutil.copy2(entry, copy / name, follow_symlinks=False)


def _stamp(entry: os.DirEntry[str]) -> tuple[int, ...]:
    status = entry.stat(follow_symlinks=False)
    if entry.is_dir(follow_symlinks=False):
        return ()
    return status.st_mode, status.st_size, status.st_mtime_ns


def _times(paths: list[Path]) -> dict[Path, int]:
    return {path: path.lstat().st_mtime_ns for path in paths if os.path.lexists(path)}


@dataclass(frozen=True)
class ShellBuilder:
    home: Home
    repository: Repository
    sandbox: Sandbox
    order: Order
    recipe: ShellRecipe

    @property
    def _family(self) -> str:
        return digest(self.repository.git_dir, self.recipe.command, self.sandbox.identity)[:12]

    def _key(self, clean: bool) -> str:
        return digest(self._family, self.recipe, self.order.commit, self.order.patches, clean)

    def command(self, argv: list[str], tree: Path, home: Path) -> Command:
        """A command that runs in the source tree. In a container, `home` is its home folder."""
        readable = [self.repository.objects, *self.recipe.readable]
        env = {**dict(self.recipe.env), "MGX_COMMIT": self.order.commit}
        if self.order.toolchain.builder is Builder.DOCKER:
            env["HOME"] = str(home)
        return Command(argv, tree, env, readable, [tree.parent], inherit=True)

    @contextmanager
    def tree(self, clean: bool, task: Task) -> Iterator[Build]:
        """The built source tree, for the caller alone. What the caller does to it is undone."""
        if self.recipe.command is None:
            with any_slot(self.home, self.sandbox, self._family) as slot:
                checkout, facts = self._check_out(slot, clean=True)
                yield Build(checkout.tree, facts=facts)
            return
        kept = KeptBuilds(self.home)
        rough = kept.find(self._key(False))
        key = self._key(clean and not (rough and rough.manifest["exact"]))
        key = self._key(True) if kept.find(self._key(True)) else key
        with ExitStack() as held:
            built_in: list[Path] = []

            def make(into: Path) -> dict[str, Any]:
                built_in.append(held.enter_context(any_slot(self.home, self.sandbox, self._family)))
                return self._build(built_in[0], clean, into, task)

            entry = held.enter_context(kept.use(key, make, task))
            # Absolute paths are baked into what a build makes, so it runs only where it was made.
            slot, snapshot = Path(entry.manifest["slot"]), entry.folder / "source"
            if not built_in:
                held.enter_context(this_slot(self.home, self.sandbox, slot, task))
                (slot / "settled").unlink(missing_ok=True)
                mirror(snapshot, self._check_out(slot, clean=False)[0].tree)
            yield Build(slot / "source", None, entry.manifest["exact"], entry.manifest["facts"])
            mirror(snapshot, slot / "source")
            (slot / "settled").touch()

    def _check_out(self, slot: Path, clean: bool) -> tuple[Checkout, dict[str, str]]:
        checkout = Checkout(self.repository, slot)
        applied = checkout.switch(self.order.commit, self.order.patches)
        if clean:
            checkout.clean()
        checkout.expose_git()
        return checkout, {"patches": ", ".join(applied)} if applied else {}

    def _build(self, slot: Path, clean: bool, into: Path, task: Task) -> dict[str, Any]:
        # The marker is missing if a build or a run here was cut short, and left who knows what.
        settled = slot / "settled"
        clean = clean or not settled.exists()
        settled.unlink(missing_ok=True)
        checkout, facts = self._check_out(slot, clean)
        inherited = _times(checkout.untracked())
        task.progress("building")
        command = self.command(["sh", "-c", str(self.recipe.command)], checkout.tree, slot)
        execution = Steps(self.home, self.sandbox, task, slot).attempt(
            replace(command, network=True)
        )
        exact = not inherited.items() & _times(list(inherited)).items()
        check(self.home, command, execution, exact=exact)
        mirror(checkout.tree, into / "source")
        about = {"commit": self.order.commit, "what": self.recipe.command}
        return about | {"slot": slot, "exact": exact, "facts": facts}
