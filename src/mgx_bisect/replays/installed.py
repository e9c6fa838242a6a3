"""Replays cases on a MIGraphX that is already installed, in an image or under a prefix."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from mgx_bisect.bisect.observations import KILLED, VIRTUAL_GPU, Observation, Stage
from mgx_bisect.builders.build import BuildError, Install
from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.forms.execution import patterns_key
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.gpu.device import Site
from mgx_bisect.gpu.topology import local_architectures
from mgx_bisect.home import Home
from mgx_bisect.lab.experiment import suggesting_host_form
from mgx_bisect.migraphx.build.program import compiled
from mgx_bisect.migraphx.build.recipe import MigraphxRecipe
from mgx_bisect.migraphx.installed import IMAGE_PREFIXES, FoundInstall, find_install
from mgx_bisect.migraphx.replay import replay
from mgx_bisect.sandbox.commands import Context, Sandbox
from mgx_bisect.sandbox.container import Engine, Image
from mgx_bisect.sandbox.host import ConfiguredHost, Host
from mgx_bisect.setup.arguments import Setup
from mgx_bisect.setup.trust import require_trust
from mgx_bisect.store.database import Store
from mgx_bisect.store.result import Settings
from mgx_bisect.text import digest
from mgx_bisect.toolchains import hosts, images
from mgx_bisect.toolchains.rocm import root_in
from mgx_bisect.toolchains.toolchain import Target, Toolchain


def _unnamed_rocm(install: FoundInstall, sandbox: Sandbox) -> Path | None:
    """The folder of its ROCm, if the sandbox's environment leads elsewhere."""
    if install.rocm and install.rocm.root != Path(root_in(sandbox.env)):
        return install.rocm.root
    return None


@dataclass(frozen=True)
class Installed:
    """A MIGraphX that needs no build."""

    store: Store
    sandbox: Image | Host
    install: FoundInstall
    facts: dict[str, str]
    settings: Settings = field(default_factory=Settings)  # for the choice of GPU

    @classmethod
    def in_image(cls, name: str, home: Home, context: Context) -> "Installed":
        image = Engine(home).image(name, context)
        image.tidy()
        install, facts = find_install(home, image, IMAGE_PREFIXES, f"the image {name}")
        if root := _unnamed_rocm(install, image):
            image = images.naming_rocm(image, root, context)
        return cls(Store(home), image, install, {"image": name, **facts})

    @classmethod
    def under(cls, prefix: Path, home: Home) -> "Installed":
        host = Host()
        install, facts = find_install(home, host, [prefix.expanduser().resolve()], str(prefix))
        if root := _unnamed_rocm(install, host):
            host = ConfiguredHost(host, {"ROCM_PATH": str(root)}, root)
        return cls(Store(home), host, install, {"prefix": str(install.prefix), **facts})

    @property
    def image(self) -> Image | None:
        return self.sandbox if isinstance(self.sandbox, Image) else None

    def __post_init__(self) -> None:
        self.store.home.tidy()

    def using(self, settings: Settings) -> "Installed":
        return replace(self, settings=settings)

    def _compiler(self, case: SelectedCase, context: Context) -> Sandbox:
        """The image under test stays as it is. What must be compiled for it may need more."""
        if not (self.image and case.target is Target.GPU):
            return self.sandbox
        if not self._with_headers:
            self._with_headers.append(images.with_headers(self.image, context))
        return self._with_headers[0]

    @cached_property
    def _with_headers(self) -> list[Image]:
        return []

    def _to_link(self, case: SelectedCase, context: Context) -> tuple[Sandbox, Install]:
        """Where the case's program is compiled, and the MIGraphX that is there."""
        compiler, package = self._compiler(case, context), self.install.development_package
        if self.install.linkable:
            return compiler, self.install
        if not (package and isinstance(compiler, Image)):
            named = package or "its development package, such as migraphx-dev"
            raise BrokenEnvironmentError(
                f"The MIGraphX under {self.install.prefix} has only its runtime files, and "
                f"{case.name} must be compiled against it. Install {named}."
            )
        compiler = images.with_compiler(compiler, package, context)
        install, _ = find_install(self.store.home, compiler, [self.install.prefix], compiler.name)
        return compiler, install

    def _with_packages(self, toolchain: Toolchain, context: Context) -> Sandbox:
        requirements, arch = toolchain.requirements, toolchain.arch
        if isinstance(self.sandbox, Image):
            return images.with_packages(self.sandbox, requirements, arch, context)
        return hosts.with_packages(self.sandbox, requirements, bool(arch))

    def _replay(
        self, case: SelectedCase, program: Path | None, context: Context, exact: bool
    ) -> Observation:
        home, prefix, setup = self.store.home, self.install.prefix, Setup.of(self.settings, case)
        if case.virtual and not self.install.gpu:
            raise BadInputError(
                f"The MIGraphX under {prefix} has no GPU target, which the virtual GPU needs."
            )
        toolchain, rest = (
            setup.toolchain_for(local_architectures),
            (self.install, program, "", context),
        )
        with suggesting_host_form(case):
            setup.device.find(self.sandbox.grants_groups)
            sandbox = self._with_packages(toolchain, context)
            compiler = partial(self._compiler, case, context)
            site = Site(home, sandbox, compiler, case.form.exclusive, not exact)
            seen = setup.device.open(site).observe(
                lambda box: replay(home, box, case, *rest), case.form.expect, context
            )
        rocm = self.install.rocm.version if self.install.rocm else "unknown"
        facts = {"rocm": rocm} if setup.device.needs_gpu else {}
        return replace(seen, facts={**seen.facts, **facts})

    def _subject(self, case: SelectedCase) -> str:
        arch = Setup.of(self.settings, case).toolchain.arch
        gpu = [arch, VIRTUAL_GPU] if case.virtual else []
        return digest(self._identity, case.fingerprint(self.store.home), *gpu)

    @property
    def _identity(self) -> str:
        return digest(self.sandbox.identity, self.facts)

    def stored(self, case: SelectedCase) -> list[Observation]:
        """Its earlier runs that would end alike under the present limit and patterns."""
        return [
            each
            for each in self.store.observations(self._subject(case), [""])
            if each.stage is Stage.RUN and KILLED not in each.facts.items()
            if each.sieve in ("", patterns_key(case))
            if (each.run_seconds >= case.form.timeout) == each.timed_out
        ]

    def observe(self, case: SelectedCase, context: Context, exact: bool = True) -> Observation:
        """Unless it is to be exact, a virtual GPU leaves kernels uncompiled."""
        if not self.image:
            require_trust(case, self.settings)
        home, recipe = self.store.home, case.recipe
        if not isinstance(recipe, MigraphxRecipe):
            raise BadInputError(f"{case.name} runs in a source tree, so it needs --at.")
        try:
            with ExitStack() as held:
                program = None
                if source := case.form.source(case.base):
                    sandbox, install = self._to_link(case, context)
                    what = self._identity, source, recipe.targets, context, recipe.assertions
                    program = held.enter_context(compiled(home, sandbox, install, *what))
                observation = self._replay(case, program, context, exact)
        except BuildError as error:
            observation = error.observation("")
        observation = replace(observation, facts={**self.facts, **observation.facts})
        lacks_assertions = recipe.assertions and not self.install.assertions
        if lacks_assertions and not (observation.exit_code or observation.void):
            why = "the case is of an assertion, and this MIGraphX was built without them"
            observation = replace(observation, void=why)
        return self.store.add(self._subject(case), observation)
