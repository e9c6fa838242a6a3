"""Builds any repository with the user's own command, in its source tree.

What a build leaves stays for the next, as under `git bisect run`, so that `make` is incremental. A
build that inherited files and did not rewrite them may owe its verdict to another commit. It is
therefore not exact, and a conclusion that rests on it is confirmed in a clean tree.

Each built tree is kept, so that a rerun needs no rebuild. But a build may also write elsewhere, as
`make install` does, and what is there belongs to whichever commit was built last. A kept tree that
is put back is therefore only borrowed, and the caller decides what a run in it can show.
"""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mgx_bisect.builders.build import Build, BuildError, Order, ShellRecipe
from mgx_bisect.builders.kept import Entry, KeptBuilds
from mgx_bisect.builders.mirror import mirror, remove
from mgx_bisect.builders.sandbox import Command, Sandbox, Task
from mgx_bisect.builders.slots import any_slot, this_slot
from mgx_bisect.builders.steps import Steps, check
from mgx_bisect.builders.toolchain import Builder
from mgx_bisect.git import Checkout, Repository
from mgx_bisect.home import Home, number_from_environment
from mgx_bisect.text import digest, duration

_THIS_PROCESS = uuid.uuid4().hex
# Names the last build in a slot. It is missing if work there was cut short and left who knows what.
_SETTLED = "settled"


@dataclass(frozen=True)
class Tree(Build):
    borrowed: bool = False  # whether another build may have run since this one


def may_write_elsewhere(command: str) -> bool:
    """Whether a build command names a place outside its tree, other than a log to append to."""
    unlogged = re.sub(r">>\s*\S+|/dev/null", "", command)
    return bool(re.search(r"""\.\.|~|\$(?!\(|MGX_COMMIT)|(^|[\s="'>])/|install""", unlogged))


def _times(paths: list[Path]) -> dict[Path, int]:
    return {path: path.lstat().st_mtime_ns for path in paths if os.path.lexists(path)}


def _beside(slot: Path) -> list[Path]:
    """What builds have put next to the source tree, such as ../build."""
    return [path for path in slot.iterdir() if path.name not in ("source", "git", "home", _SETTLED)]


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
    def tree(self, clean: bool, task: Task, may_borrow: bool = True) -> Iterator[Tree]:
        """The built source tree, for the caller alone. What the caller does to it is undone."""
        if self.recipe.command is None:
            with any_slot(self.home, self.sandbox, self._family) as slot:
                checkout, facts = self._check_out(slot)
                checkout.clean()
                yield Tree(checkout.tree, facts=facts)
            return
        kept = KeptBuilds(self.home)
        rough = kept.find(self._key(False))
        clean = bool(kept.find(self._key(True))) or (
            clean and not (rough and rough.manifest["exact"])
        )
        with ExitStack() as held:
            if entry := kept.find(self._key(clean)):
                # Absolute paths are baked into what a build makes, so it runs where it was made.
                slot = Path(entry.manifest["slot"])
                held.enter_context(this_slot(self.home, self.sandbox, slot, task))
            else:
                slot = held.enter_context(any_slot(self.home, self.sandbox, self._family))
            key = self._key(clean)
            last = (slot / _SETTLED).read_text() if (slot / _SETTLED).exists() else ""
            borrowed = entry is not None and last != f"{key} {_THIS_PROCESS}"
            (slot / _SETTLED).unlink(missing_ok=True)

            def make(into: Path) -> dict[str, Any]:
                nonlocal last, borrowed
                manifest = self._build(slot, clean or not last, into, task)
                last, borrowed = f"{key} {_THIS_PROCESS}", False
                return manifest

            def usable(found: Entry) -> bool:
                return found.manifest["slot"] == str(slot) and (may_borrow or not borrowed)

            entry = held.enter_context(kept.use(key, make, task, usable))
            if borrowed:
                self._put_back(entry, slot)
            manifest = entry.manifest
            yield Tree(slot / "source", None, manifest["exact"], manifest["facts"], borrowed)
            # The next build must find the tree as the last one left it, times included.
            with kept.peek(last.partition(" ")[0]) as latest:
                if latest:
                    self._put_back(latest, slot)
                    (slot / _SETTLED).write_text(last)

    def _put_back(self, entry: Entry, slot: Path) -> None:
        checkout = Checkout(self.repository, slot)
        mirror(entry.folder / "source", checkout.tree)
        checkout.point_at(entry.manifest["commit"])

    def _check_out(self, slot: Path) -> tuple[Checkout, dict[str, str]]:
        checkout = Checkout(self.repository, slot)
        applied = checkout.switch(self.order.commit, self.order.patches)
        checkout.expose_git()
        return checkout, {"patches": ", ".join(applied)} if applied else {}

    def _build(self, slot: Path, clean: bool, into: Path, task: Task) -> dict[str, Any]:
        # With every source new, even a build folder somewhere else is brought up to date.
        for path in [*_beside(slot), *slot.glob("source")] if clean else ():
            remove(path)
        checkout, facts = self._check_out(slot)
        beside = (path for top in _beside(slot) for path in (top, *top.rglob("*")))
        inherited = _times([*checkout.untracked(), *(path for path in beside if path.is_file())])
        task.progress("building")
        (slot / "home").mkdir(exist_ok=True)
        limit = number_from_environment("MGX_BISECT_BUILD_TIMEOUT", 12 * 3600)
        command = self.command(["sh", "-c", str(self.recipe.command)], checkout.tree, slot / "home")
        command = replace(command, network=True, timeout=limit)
        execution = Steps(self.home, self.sandbox, task, slot).attempt(command)
        if execution.timed_out:
            problem = f"First error: the build did not end within {duration(limit)}"
            raise BuildError(f"$ {self.recipe.command}\n{problem}\n\n{execution.output}")
        exact = not inherited.items() & _times(list(inherited)).items()
        check(self.home, command, execution, exact=exact)
        mirror(checkout.tree, into / "source")
        about = {"commit": self.order.commit, "what": self.recipe.command}
        return about | {"slot": slot, "exact": exact, "facts": facts}
