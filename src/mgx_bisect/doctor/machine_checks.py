"""The checks of `mgx-bisect doctor`. Each says what it found, or raises with the remedy."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import psutil

from mgx_bisect.builders.build import BuildError
from mgx_bisect.builders.steps import Steps, compile_jobs
from mgx_bisect.cases import case, library
from mgx_bisect.errors import BrokenEnvironmentError, Error
from mgx_bisect.git import reach
from mgx_bisect.home import Home
from mgx_bisect.options import Settings
from mgx_bisect.sandbox.commands import Context, Sandbox
from mgx_bisect.store.database import Store
from mgx_bisect.toolchains.toolchain import SandboxKind, Toolchain

_SMOKE_TEST = """
cmake --version | head -n 1
ninja --version | sed 's/^/ninja /'
${CXX:-c++} --version | head -n 1
echo '#include <string>
int main() { return std::string().size(); }' > test.cpp
${CXX:-c++} -std=c++17 test.cpp && ./a.out && nm a.out > /dev/null
"""


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


def attempt(name: str, check: Callable[[], str]) -> Check:
    try:
        return Check(name, True, check())
    except (Error, OSError) as error:
        return Check(name, False, str(error))


def client_checks(settings: Settings, home: Home, repository: bool = True) -> Iterator[Check]:
    """Of what a run needs here, wherever its probes are carried out."""
    yield attempt("disk", lambda: _disk(home))
    yield attempt("store", lambda: str(Store(home).path))
    yield attempt("cases", lambda: _cases(home))
    if repository:
        yield attempt("repository", lambda: reach(settings.repo, home))


def machine_checks(settings: Settings, home: Home, toolchain: bool = True) -> Iterator[Check]:
    yield attempt("memory", _memory)
    if toolchain:
        tools = Toolchain(SandboxKind(settings.builder or "docker"), base_image=settings.base_image)
        yield attempt(
            f"{tools.builder} toolchain", lambda: _tools(home, tools.open(home, Context()))
        )


def _disk(home: Home) -> str:
    home.require_space()
    return f"{shutil.disk_usage(home.cache).free / 1e9:.0f} GB free under {home.cache}"


def _memory() -> str:
    available = psutil.virtual_memory().available / 2**30
    if available < 1.5:
        raise BrokenEnvironmentError(f"{available:.1f} GiB is free, and a compiler needs about 2.")
    return f"{available:.0f} GiB free, so builds use -j {compile_jobs()}"


def _cases(home: Home) -> str:
    return ", ".join(case.load(folder).name for folder in library.stored(home).values())


def _tools(home: Home, sandbox: Sandbox) -> str:
    for tool in ("cmake", "ninja", "nm"):
        if not sandbox.has(tool):
            raise BrokenEnvironmentError(f"{tool} was not found. Install it or put it on PATH.")
    with home.scratch() as folder:
        try:
            versions = Steps(home, sandbox, Context(), folder).run("sh", "-c", _SMOKE_TEST).output
        except BuildError as error:
            complaint = error.log.partition("First error: ")[2].partition("\n")[0]
            raise BrokenEnvironmentError(f"C++17 does not compile and run: {complaint}") from error
    cache = "ccache" if sandbox.has("ccache") else "no ccache (install it for faster builds)"
    return ", ".join([*versions.splitlines(), cache])
