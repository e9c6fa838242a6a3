"""A GPU that is not there: a preloaded library answers for HIP and ROCm's libraries."""

import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from mgx_bisect.bisect.observations import KERNELS, KILLED, RESULTS, VIRTUAL_GPU, Observation
from mgx_bisect.builders.build import BuildError
from mgx_bisect.builders.build_cache import BuildCache
from mgx_bisect.builders.builder import Replay
from mgx_bisect.builders.steps import Steps
from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.gpu import traps
from mgx_bisect.gpu.device import Device, Session, Site
from mgx_bisect.gpu.real import NO_DEVICE, NO_MEMORY, unexpected_line
from mgx_bisect.home import remove_tree
from mgx_bisect.sandbox.commands import Command, Context, GpuAccess, Process, Sandbox
from mgx_bisect.text import digest
from mgx_bisect.toolchains import architectures
from mgx_bisect.toolchains.architectures import ARCHITECTURES
from mgx_bisect.toolchains.rocm import compile_flags, root_in

_LIBRARY, _SKIP_KERNELS = "libmgx_virtual_gpu.so", "libmgx_skip_kernels.so"
_EXPORTS = r"""
for name in amdhip64 hsa-runtime64 rocblas hipblas hipblaslt MIOpen; do
    for library in "$1"/lib/lib$name.so* /usr/lib/*-linux-gnu/lib$name.so* /usr/lib64/lib$name.so*
    do
        [ -e "$library" ] && nm -D --defined-only "$library" && break
    done
done
exit 0
"""
_FUNCTION = re.compile(r"(?m)^[0-9a-f]+ [Ti] (\w+)")
_API = re.compile(r"(__|_Z\d+|_ZN\d+)?(hip|rocblas_|miopen(?=[A-Z])|hsa_)")
# These need no device, so the real ones serve.
_LEFT_REAL = re.compile(r"(?i)hiprtc|(error|status).*(string|name)")
_SIGKILL = 137


@cache
def _version() -> str:
    """Changes whenever the stand-in does, since a later one may cover more."""
    sources = [path.read_text() for path in sorted(traps.SOURCES.glob("*pp"))]
    return digest(sources, {name: astuple(gpu) for name, gpu in ARCHITECTURES.items()})


@dataclass(frozen=True)
class VirtualGpu(Device):
    computes: ClassVar[bool] = False
    has_short_cut: ClassVar[bool] = True  # it can leave kernels uncompiled

    @classmethod
    def architecture(cls, named: str | None, of_case: str | None) -> str:
        try:
            return architectures.known(of_case or architectures.DEFAULT if named is None else named)
        except ValueError as error:
            raise BadInputError(f"--gpu virtual: {error}.") from error

    @property
    def name(self) -> str:
        return f"{VIRTUAL_GPU}:{self.arch}"

    def version(self, driver: Callable[[], str]) -> list[str]:
        return [_version()]

    def find(self, granted_groups: bool) -> str:
        return f"a virtual {self.arch}"

    def caveats(self) -> list[str]:
        return [
            f"The GPU is a virtual {self.arch}. It shows failures to compile, shapes and "
            "strides, and computes no values."
        ]

    def open(self, site: Site) -> Session:
        return VirtualSession(site, str(self.arch), site.compiler())


@dataclass(frozen=True)
class VirtualSession:
    site: Site
    arch: str
    compiler: Sandbox

    def require_health(self, context: Context) -> None:
        with self._stand_in(context):
            pass

    @contextmanager
    def attached(self, context: Context, **variables: str) -> Iterator[Sandbox]:
        """The sandbox, with the virtual GPU in each of its processes."""
        with self._stand_in(context) as folder:
            libraries = (_LIBRARY, _SKIP_KERNELS) if self.site.short_cut else (_LIBRARY,)
            yield _Preloading(self.site.sandbox, folder, libraries, self._properties | variables)

    def observe(self, replay: Replay, expect: str | None, context: Context) -> Observation:
        with self.site.home.scratch() as scratch:
            (log := scratch / "log").touch()
            with self.attached(context, MGX_STAND_IN_LOG=str(log)) as sandbox:
                seen = replay(sandbox)
            lines = log.read_text(errors="replace").splitlines()
        events = dict(line.partition(" ")[::2] for line in reversed(lines))
        facts = {"architecture": self.arch, "gpu": VIRTUAL_GPU}
        if self.site.short_cut:
            facts.update([KERNELS])
        if "results-read" in events:
            facts.update([RESULTS])
        if _was_killed(seen):
            facts.update([KILLED])
        return replace(
            seen,
            facts={**seen.facts, **facts},
            exact=seen.exact and not self.site.short_cut,
            void=events.get("untestable") or _not_the_commits_fault(seen, expect) or seen.void,
        )

    @property
    def _properties(self) -> dict[str, str]:
        gpu = ARCHITECTURES[self.arch.partition(":")[0]]
        values = {
            "ARCH": self.arch if ":" in self.arch else self.arch + gpu.features,
            "PRODUCT": f"Virtual {gpu.product}",
            "MULTIPROCESSORS": gpu.multiprocessors,
            "WAVEFRONT": gpu.wavefront,
            "MEMORY_GIB": gpu.memory_gib,
            "LDS_KIB": gpu.lds_kib,
            "CHIPLETS": gpu.chiplets,
        }
        return {f"MGX_VIRTUAL_{name}": str(value) for name, value in values.items()}

    @contextmanager
    def _stand_in(self, context: Context) -> Iterator[Path]:
        root = root_in(self.compiler.env)

        def make(into: Path) -> dict[str, Any]:
            context.progress("compiling the virtual GPU")
            try:
                _compile(Steps(self.site.home, self.compiler, context, into), root)
            except BuildError as error:
                raise BrokenEnvironmentError(
                    "The virtual GPU does not compile. It needs a C++ compiler, and the headers "
                    "of HIP 5.7 or later.\n" + "\n".join(error.log.splitlines()[:2])
                ) from error
            return {"what": "virtual GPU"}

        key = digest(_version(), self.compiler.identity, root)
        with BuildCache(self.site.home).use(key, make, context) as entry:
            yield entry.folder


def _compile(steps: Steps, root: str) -> None:
    """Whatever else the real libraries offer becomes a trap, so that no call reaches them."""
    work = steps.folder / "sources"
    shutil.copytree(traps.SOURCES, work)
    compiler = [steps.compiler(root), "-std=c++17", "-w", "-fPIC", *compile_flags(root)]
    steps.run(*compiler, "-c", "hip.cpp", "libraries.cpp", cwd=work)
    covered = _FUNCTION.findall(steps.read("nm", "hip.o", "libraries.o", cwd=work))
    offered = _FUNCTION.findall(steps.read("sh", "-c", _EXPORTS, "sh", root))
    rest = {name for name in offered if _API.match(name) and not _LEFT_REAL.search(name)}
    names = traps.demangled(steps, sorted(rest.difference(covered)))
    reasons = {symbol: f"the virtual GPU does not cover {name}" for symbol, name in names.items()}
    (work / "traps.cpp").write_text(traps.source(reasons))
    linker = [*compiler, "-shared", "-pthread", "-o"]
    steps.run(*linker, steps.folder / _LIBRARY, "traps.cpp", "hip.o", "libraries.o", cwd=work)
    steps.run(*linker, steps.folder / _SKIP_KERNELS, "skip_kernels.cpp", cwd=work)
    for folder in (work, steps.folder / "tmp"):
        remove_tree(folder)


def _was_killed(seen: Observation) -> bool:
    return seen.exit_code == _SIGKILL and not seen.timed_out


def _not_the_commits_fault(seen: Observation, expect: str | None) -> str:
    if line := unexpected_line(NO_DEVICE, seen.output, None):
        return f"a process went past the virtual GPU to look for a real one: {line[:200]}"
    if _was_killed(seen):
        return "it was killed, most likely for want of memory, which the virtual GPU also takes"
    if seen.exit_code and unexpected_line(NO_MEMORY, seen.output, expect):
        return "it needs more memory than the virtual GPU has"
    return ""


@dataclass(frozen=True)
class _Preloading(Sandbox):
    """A sandbox whose processes all load some libraries first."""

    base: Sandbox
    folder: Path
    libraries: tuple[str, ...]
    variables: Mapping[str, str]

    @property
    def identity(self) -> str:
        return self.base.identity

    @property
    def env(self) -> Mapping[str, str]:
        return self.base.env

    def has(self, program: str) -> bool:
        return self.base.has(program)

    def with_gpu(self, access: GpuAccess) -> Sandbox:
        return replace(self, base=self.base.with_gpu(access))

    def interact(self, command: Command) -> int:
        return self.base.interact(self._preloading(command))

    def start(self, command: Command, output: Callable[[bytes], None]) -> Process:
        return self.base.start(self._preloading(command), output)

    def _preloading(self, command: Command) -> Command:
        # The libraries go by bare names, since LD_PRELOAD cannot hold a path with a space.
        ours = {"LD_PRELOAD": ":".join(self.libraries), "LD_LIBRARY_PATH": str(self.folder)}
        given = {**self.base.env, **command.env}
        env = {name: ":".join(filter(None, [ours[name], given.get(name)])) for name in ours}
        writable = list(command.writable)
        if log := self.variables.get("MGX_STAND_IN_LOG"):
            writable.append(Path(log).parent)
        return replace(
            command,
            env={**command.env, **self.variables, **env},
            readable=[*command.readable, self.folder],
            writable=writable,
        )
