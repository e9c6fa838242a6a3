"""Replays cases on a MIGraphX that is already installed, in an image or under a prefix."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.builders.build import BuildError, Install
from mgx_bisect.cases.kinds.base import MigraphxForm
from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.forms.secret_output import CaseSecrets
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.gpu.device import Site
from mgx_bisect.gpu.topology import local_architectures, suitable
from mgx_bisect.home import Home
from mgx_bisect.lab.experiment import suggesting_host_form, would_end_alike
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.migraphx.build.program import compiled
from mgx_bisect.migraphx.build.recipe import MigraphxRecipe
from mgx_bisect.migraphx.installed import (
    IMAGE_PREFIXES,
    FoundInstall,
    find_install,
    read_headers,
    stamp_of_files,
)
from mgx_bisect.migraphx.replay import replay
from mgx_bisect.options import Settings
from mgx_bisect.sandbox.commands import Context, Sandbox
from mgx_bisect.sandbox.container import Engine, Image
from mgx_bisect.sandbox.host import ConfiguredHost, Host
from mgx_bisect.setup.arguments import Setup
from mgx_bisect.setup.trust import require_trust
from mgx_bisect.text import digest
from mgx_bisect.toolchains import hosts, images
from mgx_bisect.toolchains.rocm import root_in
from mgx_bisect.toolchains.toolchain import Target, Toolchain


def _unnamed_rocm(install: FoundInstall, sandbox: Sandbox) -> Path | None:
    """The folder of its ROCm, if the sandbox's environment leads elsewhere."""
    if install.rocm and install.rocm.root != Path(root_in(sandbox.env)):
        return install.rocm.root
    return None


class Installed:
    """A MIGraphX that needs no build."""

    def __init__(
        self, home: Home, sandbox: Image | Host, install: FoundInstall, facts: dict[str, str]
    ) -> None:
        self.home = home
        self.sandbox = sandbox
        self.install = install
        self.facts = facts
        self.image = sandbox if isinstance(sandbox, Image) else None
        # An image's identity covers its files. Under a prefix, any of them may be replaced.
        files = [] if self.image else [stamp_of_files(install)]
        self.identity = digest(sandbox.identity, facts, *files)
        self._with_headers: Image | None = None
        home.tidy()

    @classmethod
    def in_image(cls, name: str, home: Home, context: Context) -> "Installed":
        image = Engine(home).image(name, context)
        image.tidy()
        install, facts = find_install(home, image, IMAGE_PREFIXES, f"the image {name}")
        if root := _unnamed_rocm(install, image):
            image = images.naming_rocm(image, root, context)
        return cls(home, image, install, {"image": name, **facts})

    @classmethod
    def under(cls, prefix: Path, home: Home) -> "Installed":
        host = Host()
        install, facts = find_install(home, host, [prefix.expanduser().resolve()], str(prefix))
        if root := _unnamed_rocm(install, host):
            host = ConfiguredHost(host, {"ROCM_PATH": str(root)}, root)
        return cls(home, host, install, {"prefix": str(install.prefix), **facts})

    def compiler(self, case: SelectedCase, context: Context) -> Sandbox:
        """The image under test stays as it is. What must be compiled for it may need more."""
        if not (self.image and case.target is Target.GPU):
            return self.sandbox
        if not self._with_headers:
            self._with_headers = images.with_headers(self.image, context)
        return self._with_headers

    def to_link(self, case: SelectedCase, context: Context) -> tuple[Sandbox, Install]:
        """Where the case's program is compiled, and the MIGraphX that is there."""
        compiler, package = self.compiler(case, context), self.install.development_package
        if self.install.linkable:
            return compiler, self.install
        if not (package and isinstance(compiler, Image)):
            named = package or "its development package, such as migraphx-dev"
            raise BrokenEnvironmentError(
                f"The MIGraphX under {self.install.prefix} has only its runtime files, and "
                f"{case.name} must be compiled against it. Install {named}."
            )
        compiler = images.with_compiler(compiler, package, context)
        install, _ = find_install(self.home, compiler, [self.install.prefix], compiler.name)
        return compiler, install

    def with_packages(self, toolchain: Toolchain, context: Context) -> Sandbox:
        requirements, arch = toolchain.requirements, toolchain.arch
        if isinstance(self.sandbox, Image):
            return images.with_packages(self.sandbox, requirements, arch, context)
        return hosts.with_packages(self.sandbox, requirements, bool(arch))


@dataclass(frozen=True)
class InstalledCase:
    """A case on an installed MIGraphX. Its runs are stored under an empty commit."""

    workspace: Workspace
    installed: Installed
    settings: Settings  # for the choice of GPU
    case: SelectedCase

    def with_case(self, case: SelectedCase) -> "InstalledCase":
        return replace(self, case=case)

    def read_headers(self, names: Sequence[str]) -> str:
        """The text of those that this MIGraphX has."""
        with self.workspace.working() as context:
            sandbox, install = self.installed.to_link(self.case, context)
        return read_headers(self.workspace.home, sandbox, install, names)

    @cached_property
    def _setup(self) -> Setup:
        return Setup.of(self.settings, self.case)

    @cached_property
    def _subject(self) -> str:
        """The store's key: the MIGraphX, the case, the host's Python packages and the device."""
        installed, case = self.installed, self.case
        parts = [installed.identity, case.fingerprint(self.workspace.home)]
        with suggesting_host_form(case):
            toolchain = self._setup.toolchain_for(local_architectures)
            device, granted = self._setup.device, installed.sandbox.grants_groups
            version = device.version(lambda: suitable(device.arch, device.index, granted)[0].driver)
        if toolchain.requirements and not installed.image:
            parts.append(installed.with_packages(toolchain, Context()).identity)
        if case.target is Target.GPU:
            parts += [toolchain.gpu_kind, str(toolchain.arch), *version]
        # A pass is stored as void, which it is not for a case that needs less.
        return digest(*parts, *filter(None, [self._lack()]))

    def stored(self, commits: Sequence[str]) -> list[Observation]:
        return [
            each
            for each in self.workspace.store.observations(self._subject, commits)
            if each.stage is Stage.RUN and would_end_alike(each, self.case)
        ]

    def observe(
        self, commit: str, context: Context, exact: bool, kernels: bool, changing: frozenset[str]
    ) -> Observation:
        installed, case, recipe = self.installed, self.case, self.case.recipe
        if not installed.image:
            require_trust(case, self.settings)
        if not isinstance(recipe, MigraphxRecipe):
            raise BadInputError(f"{case.name} runs in a source tree, so it needs --at.")
        try:
            with self._program(recipe, context) as program:
                observation = self._replay(program, context, exact, kernels)
        except BuildError as error:
            observation = error.observation(commit)
        observation = replace(observation, facts={**installed.facts, **observation.facts})
        if not (observation.exit_code or observation.void):
            observation = replace(observation, void=self._lack())
        return self.workspace.store.add(self._subject, CaseSecrets(case).removed_from(observation))

    def _lack(self) -> str:
        """Why a pass would say nothing."""
        install, form, recipe = self.installed.install, self.case.form, self.case.recipe
        if isinstance(recipe, MigraphxRecipe) and recipe.assertions and not install.assertions:
            return "the case is of an assertion, and this MIGraphX was built without them"
        if isinstance(form, MigraphxForm) and form.prerequisite == "mlir" and not install.mlir:
            return "the failure is in MLIR, and this MIGraphX was built without it"
        return ""

    def _program(
        self, recipe: MigraphxRecipe, context: Context
    ) -> AbstractContextManager[Path | None]:
        """The case's own, compiled, if it has one."""
        source = self.case.form.source(self.case.base)
        if not source:
            return nullcontext()
        sandbox, install = self.installed.to_link(self.case, context)
        return compiled(
            self.workspace.home,
            sandbox,
            install,
            self.installed.identity,
            source,
            recipe.targets,
            context,
            recipe.assertions,
        )

    def _replay(
        self, program: Path | None, context: Context, exact: bool, kernels: bool
    ) -> Observation:
        home, installed, case = self.workspace.home, self.installed, self.case
        install, device = installed.install, self._setup.device
        if case.virtual and not install.gpu:
            raise BadInputError(
                f"The MIGraphX under {install.prefix} has no GPU target, which the virtual GPU "
                "needs."
            )
        with suggesting_host_form(case):
            device.find(installed.sandbox.grants_groups)
            toolchain = self._setup.toolchain_for(local_architectures)
            sandbox = installed.with_packages(toolchain, context)
            compiler = partial(installed.compiler, case, context)
            measuring, skips_kernels = case.form.exclusive, not (exact or kernels)
            site = Site(home, sandbox, compiler, measuring, skips_kernels, exact, install.namespace)
            seen = device.open(site).observe(
                lambda box: replay(home, box, case, install, program, "", context),
                case,
                context,
            )
        if not device.needs_gpu:
            return seen
        rocm = install.rocm.version if install.rocm else "unknown"
        return replace(seen, facts={**seen.facts, "rocm": rocm})
