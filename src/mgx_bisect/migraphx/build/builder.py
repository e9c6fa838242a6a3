"""Makes and caches builds of MIGraphX: the whole of some targets, or a slice for one case."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from mgx_bisect.builders.build import Build, BuildError, BuildSpec, Install
from mgx_bisect.builders.build_cache import BuildCache, CachedBuild, any_folder
from mgx_bisect.builders.builder import OnDevice, ProbeSpec, machine
from mgx_bisect.builders.profile import Profile, profile_key, slice_key
from mgx_bisect.builders.steps import Steps
from mgx_bisect.git import Checkout, Repository
from mgx_bisect.home import Home
from mgx_bisect.migraphx.build import coverage, gpu_target, hooks, light, slice_hints
from mgx_bisect.migraphx.build.binaries import PROGRAM
from mgx_bisect.migraphx.build.cmake import Project, cmake_options
from mgx_bisect.migraphx.build.dependencies import Dependencies
from mgx_bisect.migraphx.build.pins import read_pins
from mgx_bisect.migraphx.build.program import compiled
from mgx_bisect.migraphx.build.recipe import MigraphxRecipe
from mgx_bisect.migraphx.build.slices import ABSENT, NoSliceError, Slicer
from mgx_bisect.migraphx.build.symbols import is_function, qualified_name
from mgx_bisect.migraphx.replay import replay
from mgx_bisect.observations import Observation
from mgx_bisect.sandbox.commands import Context, Sandbox
from mgx_bisect.text import digest
from mgx_bisect.toolchains.toolchain import Target

_MOST_WASTED_SECONDS = 300


def open_build(entry: CachedBuild) -> Build:
    """A cached build of either kind. A slice has no compiler: its program is already linked."""
    compiler = entry.manifest.get("compiler")
    flags = (*compiler, f"-I{entry.folder / 'include'}") if compiler else ()
    runtime = tuple(map(Path, entry.manifest.get("runtime", ())))
    install = Install(entry.folder, (entry.folder / "lib",), flags, runtime, (entry.folder,))
    return Build(entry.folder, install, exact=bool(compiler), facts=entry.manifest["facts"])


@dataclass(frozen=True)
class MigraphxBuilder:
    home: Home
    repository: Repository
    sandbox: Sandbox
    spec: BuildSpec
    recipe: MigraphxRecipe
    failed: dict[str, BuildError] = field(default_factory=dict)  # by key; cases share it

    @property
    def _on_gpu(self) -> bool:
        return self.spec.toolchain.target is Target.GPU

    @property
    def _targets(self) -> tuple[str, ...]:
        if not self._on_gpu:
            return self.recipe.targets
        usual = gpu_target.LIGHT_TARGETS if self.spec.toolchain.light else gpu_target.TARGETS
        return tuple(sorted({*usual, *self.recipe.targets}))

    @property
    def key(self) -> str:
        """Of all that affects the whole build. The sha does not: only the files that it names."""
        tree = self.repository.tree(self.spec.commit)
        patches = [patch.diff for patch in self.spec.patches]
        how = (self._options, self._targets, self.sandbox.identity, *self.spec.pins)
        return digest(tree, patches, *how)

    @property
    def _options(self) -> dict[str, str]:
        return cmake_options(self.spec, self.recipe)

    def observe(self, probe: ProbeSpec, on_device: OnDevice, context: Context) -> Observation:
        if probe.rebuild:
            self.failed.clear()
        shorter = probe.sliceable and not (probe.exact or probe.build)
        if shorter and (probe.coverage or not BuildCache(self.home).find(self.key)):
            try:
                return self._on_slice(probe, on_device, context)
            except NoSliceError as error:
                context.progress(f"making a full build, since {error}")
        if probe.coverage:
            raise BuildError("No slice serves this case, so no lines are recorded.", exact=False)
        with nullcontext(probe.build) if probe.build else self.whole(context) as build:
            return self._replay(probe, build, on_device, context)

    def _on_slice(self, probe: ProbeSpec, on_device: OnDevice, context: Context) -> Observation:
        """Only a replay that misses nothing counts."""
        if probe.coverage:
            on_device = coverage.recording(on_device, self.home, self.sandbox, context)
        needs, wasted = set[str](), 0.0
        while True:
            sliced = self.slice(probe.sliced_program, needs, context, probe)
            with sliced as build, self.home.scratch() as scratch:
                (log := scratch / "log").touch()
                observation = self._replay(probe, build, on_device, context, log)
                absent = (build.folder / ABSENT).read_text().split()
                missed = hooks.lacked(log.read_text(errors="replace"), absent)
            if not missed:
                return observation
            if missed <= needs:
                raise NoSliceError(f"{min(missed)} stays missing")
            first = min(missed - needs)
            name = "::".join(qualified_name(first)) if is_function(first) else first
            context.progress(f"adding {name} to the slice")
            # Each round runs the case again, which may take longer than to compile all the rest.
            wasted += observation.run_seconds
            needs |= missed.union(absent if wasted > _MOST_WASTED_SECONDS else ())

    def _replay(
        self,
        probe: ProbeSpec,
        build: Build,
        on_device: OnDevice,
        context: Context,
        slice_log: Path | None = None,
    ) -> Observation:
        assert build.install
        case, install, recipe = probe.case, build.install, self.recipe
        with ExitStack() as held:
            program = next(build.folder.glob(PROGRAM), None)
            if build.exact and (source := case.form.source(case.base)):
                what = (install, build.folder.name, source, recipe.targets)
                compiling = compiled(self.home, self.sandbox, *what, context, recipe.assertions)
                with machine(self.home, context):
                    program = held.enter_context(compiling)
            rest = (case, install, program, self.spec.commit, context, slice_log)
            return on_device(build, lambda sandbox: replay(self.home, sandbox, *rest))

    @contextmanager
    def whole(self, context: Context) -> Iterator[Build]:
        def make(into: Path) -> dict[str, Any]:
            with self._configured(context) as (project, manifest, dependencies):
                manifest |= project.package(self._targets, into)
                key = profile_key(self.repository, self.spec, None)
                profile = Profile.load(self.home, key)
                if self._on_gpu:
                    gpu_target.require_mlir(project, self._options)
                    gpu_target.complete(manifest, project, into)
                    gpu_target.learn(profile, project, dependencies)
                if self.spec.toolchain.light:
                    manifest["undefined"] = light.define_missing_symbols(project.steps, into)
                profile.learn(project)
                profile.save(self.home, key)
            return manifest | {"what": " ".join(self._targets)}

        with BuildCache(self.home).use(self.key, make, context, failed=self.failed) as entry:
            yield open_build(entry)

    @contextmanager
    def slice(
        self,
        program: Path | None,
        operators: Collection[str],
        context: Context,
        probe: ProbeSpec | None = None,
    ) -> Iterator[Build]:
        """What the case is known to need, and the names and functions that a replay just missed.

        Raises `NoSliceError` if only the whole library will do.
        """
        known = slice_key(self.repository, self.spec, program, probe.case.name if probe else "")
        hints = slice_hints.of_case(probe.case, self.home) if probe else set()
        changing = probe.changing if probe else ()
        lines = bool(probe and (probe.coverage or probe.line_tables))
        # Every case for the GPU names the reference target, which is slow to compile. Few load it.
        hints |= set(self._targets) - ({"migraphx_ref"} if self._on_gpu else set())

        def make(into: Path) -> dict[str, Any]:
            readable = [program.parent] if program else []
            with self._configured(context, *readable, sliced=True) as (project, manifest, pinned):
                profile = Profile.load(self.home, known)
                slicer = Slicer(project, self._targets, profile, changing, lines)
                profile.slice = slicer.build(program, operators, profile.slice, into, hints)
                if self._on_gpu:
                    gpu_target.add_runtime(manifest, project, into)
                    gpu_target.learn(profile, project, pinned)
                profile.save(self.home, known)
            return manifest | {"what": f"slice of {len(profile.slice)} objects"}

        cache, key = BuildCache(self.home), digest(self.key, known, sorted(hints), lines)
        # A slice that grows takes the place of the one that it outgrew.
        if operators and not cache.discard(key):
            key = digest(key, sorted(operators))
        with cache.use(key, make, context) as entry:
            yield open_build(entry)

    @contextmanager
    def _configured(
        self, context: Context, *readable: Path, sliced: bool = False
    ) -> Iterator[tuple[Project, dict[str, Any], list[CachedBuild]]]:
        family = digest(self.repository.git_dir, self._options, self.sandbox.identity)[:12]
        family += "-slices" * sliced
        with machine(self.home, context), any_folder(self.home, self.sandbox, family) as folder:
            context.progress("checking out")
            checkout = Checkout(self.repository, folder)
            applied = checkout.switch(self.spec.commit, self.spec.patches)
            checkout.clean()
            toolchain = self.spec.toolchain
            env = light.variables(folder) if toolchain.light else {}
            steps = Steps(self.home, self.sandbox, context, folder, readable, env)
            options, dependencies = self._options, []
            if toolchain.has_pins:
                pins = read_pins(partial(_read, checkout.tree), self.spec.pins)
                pins = [pin for pin in pins if light.builds_pin(toolchain, pin.name)]
                provider = Dependencies(steps, checkout.tree, self.failed)
                dependencies = provider.provide(pins, folder / gpu_target.PREFIX)
                options = gpu_target.search_options(steps) | options
            if toolchain.light:
                options |= light.prepare(steps)
            project = Project(steps, options, toolchain.has_pins)
            (project.configure_if_changed if sliced else project.configure)()
            facts = {"patches": ", ".join(applied)} if applied else {}
            yield project, {"commit": self.spec.commit, "facts": facts}, dependencies


def _read(tree: Path, name: str) -> str | None:
    return (tree / name).read_text(errors="replace") if (tree / name).is_file() else None
