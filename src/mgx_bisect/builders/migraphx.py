"""Makes and keeps builds of MIGraphX: the whole of some targets, or a slice for one program."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mgx_bisect.builders.build import Build, Install, Order, Recipe
from mgx_bisect.builders.cmake import Project, cmake_options
from mgx_bisect.builders.kept import Entry, KeptBuilds
from mgx_bisect.builders.profile import Profile
from mgx_bisect.builders.sandbox import Sandbox, Task
from mgx_bisect.builders.slices import Slicer
from mgx_bisect.builders.slots import any_slot
from mgx_bisect.builders.steps import Steps
from mgx_bisect.git import Checkout, Repository
from mgx_bisect.home import Home
from mgx_bisect.text import digest


def program_key(program: Path) -> str:
    """Of a program and the headers that lie beside it."""
    files = [program, *sorted(program.parent.glob("*.h*"))]
    return digest(
        [hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.is_file()]
    )


def profile_key(repository: Repository, order: Order, program: Path | None) -> str:
    scope = program and program_key(program)
    return digest(repository.location, order.recipe, order.toolchain.target, scope)


def open_build(entry: Entry) -> Build:
    """A kept build of either kind. A slice has no compiler: its program is already linked."""
    compiler = entry.manifest.get("compiler")
    flags = (*compiler, f"-I{entry.folder / 'include'}") if compiler else ()
    install = Install(entry.folder, (entry.folder / "lib",), flags, readable=(entry.folder,))
    return Build(entry.folder, install, exact=bool(compiler), facts=entry.manifest["facts"])


@dataclass(frozen=True)
class MigraphxBuilder:
    home: Home
    repository: Repository
    sandbox: Sandbox
    order: Order
    recipe: Recipe

    @property
    def key(self) -> str:
        """Of all that affects the whole build. The sha does not: only the files that it names."""
        tree = self.repository.tree(self.order.commit)
        patches = [patch.diff for patch in self.order.patches]
        return digest(tree, patches, self._options, self.recipe.targets, self.sandbox.identity)

    @property
    def _options(self) -> dict[str, str]:
        return cmake_options(self.order, self.recipe)

    @contextmanager
    def whole(self, task: Task) -> Iterator[Build]:
        def make(into: Path) -> dict[str, Any]:
            with self._configured(task) as (project, manifest):
                manifest |= project.package(self.recipe.targets, into)
                key = profile_key(self.repository, self.order, None)
                profile = Profile.load(self.home, key)
                profile.learn(project)
                profile.save(self.home, key)
            return manifest | {"what": " ".join(self.recipe.targets)}

        with KeptBuilds(self.home).use(self.key, make, task) as entry:
            yield open_build(entry)

    @contextmanager
    def slice(self, program: Path, operators: Collection[str], task: Task) -> Iterator[Build]:
        """The program, linked with what it reaches and with the operators that it was seen to miss.

        Raises `NoSliceError` if only the whole library will do.
        """
        key = profile_key(self.repository, self.order, program)
        profile = Profile.load(self.home, key)

        def make(into: Path) -> dict[str, Any]:
            with self._configured(task, program.parent) as (project, manifest):
                slicer = Slicer(project)
                # An operator that was needed at another commit may not exist at this one.
                wanted = {*operators, *filter(slicer.knows, profile.operators)}
                profile.slice = slicer.build(program, wanted, profile.slice, into)
                profile.operators = sorted({*operators, *profile.operators})
                profile.learn(project, profile.slice)
                profile.save(self.home, key)
            return manifest | {"what": f"slice of {len(profile.slice)} objects"}

        known = sorted({*operators, *profile.operators})
        with KeptBuilds(self.home).use(digest(self.key, key, known), make, task) as entry:
            yield open_build(entry)

    @contextmanager
    def _configured(self, task: Task, *readable: Path) -> Iterator[tuple[Project, dict[str, Any]]]:
        family = digest(self.repository.git_dir, self._options, self.sandbox.identity)[:12]
        with any_slot(self.home, self.sandbox, family) as slot:
            task.progress("checking out")
            checkout = Checkout(self.repository, slot)
            applied = checkout.switch(self.order.commit, self.order.patches)
            checkout.clean()
            project = Project(Steps(self.home, self.sandbox, task, slot, readable), self._options)
            project.configure()
            facts = {"patches": ", ".join(applied)} if applied else {}
            yield project, {"commit": self.order.commit, "facts": facts}
