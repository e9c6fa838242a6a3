"""Compiles a case's C++ program against a finished build."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mgx_bisect.bisect.observations import Stage
from mgx_bisect.builders.build import Install
from mgx_bisect.builders.build_cache import BuildCache
from mgx_bisect.builders.profile import program_key
from mgx_bisect.builders.steps import Steps
from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.home import Home, remove_tree
from mgx_bisect.migraphx.build.recipe import GPU, libraries_among
from mgx_bisect.sandbox.commands import Context, Sandbox
from mgx_bisect.text import digest
from mgx_bisect.toolchains.rocm import compile_flags, root_in

_OPTIONAL = {"MIOpen": "MIOPEN", "rocblas": "ROCBLAS", "hipblaslt": "HIPBLASLT"}
_NEEDED = 'for folder; do readelf -d "$folder/libmigraphx_gpu.so" && break; done 2>&1; exit 0'


@contextmanager
def compiled(
    home: Home,
    sandbox: Sandbox,
    install: Install,
    identity: str,
    program: Path,
    targets: Sequence[str],
    context: Context,
    assertions: bool = False,
) -> Iterator[Path]:
    """The executable. `identity` must change whenever the MIGraphX in `install` does."""

    def make(into: Path) -> dict[str, Any]:
        if not sandbox.has(install.compiler[0]):
            raise BrokenEnvironmentError(
                f"There is no C++ compiler ({install.compiler[0]}) to compile {program.name} with."
            )
        context.progress(f"compiling {program.name}")
        folders = [*install.libraries, *install.runtime]
        search = [flag for path in folders for flag in (f"-L{path}", f"-Wl,-rpath-link={path}")]
        libraries = [f"-l{name}" for name in libraries_among(targets)]
        steps = Steps(home, sandbox, context, into, [*install.readable, program.parent])
        arguments = [str(program), "-o", "program", "-pthread", *search, *libraries]
        if GPU in targets:
            arguments += _for_gpu(steps, install)
        if assertions:
            arguments.append("-UNDEBUG")
        steps.run(*steps.retrying, *install.compiler, *arguments, stage=Stage.COMPILE)
        remove_tree(into / "tmp")
        return {"what": program.name}

    key = digest(identity, sandbox.identity, program_key(program), targets, assertions)
    with BuildCache(home).use(key, make, context) as entry:
        yield entry.folder / "program"


def _for_gpu(steps: Steps, install: Install) -> list[str]:
    """`gpu::context` is all in headers, so a program needs what the GPU library itself does."""
    report = steps.read("sh", "-c", _NEEDED, "sh", *install.libraries)
    needed = re.findall(r"NEEDED.*\[(lib(amdhip64|hip\w+|roc\w+|MIOpen)\.so[\d.]*)\]", report)
    names, given = {name for _, name in needed}, " ".join(install.compiler)
    uses = {f"-DMIGRAPHX_USE_{macro}=": name in names for name, macro in _OPTIONAL.items()}
    defines = [f"{flag}{int(used)}" for flag, used in uses.items() if flag not in given]
    root = root_in(steps.sandbox.env)
    return [*defines, *compile_flags(root), *(f"-l:{file}" for file, _ in needed)]
