"""The GPU target without rocMLIR and composable_kernel, which take far longer than the rest.

Upstream does not keep this build working. A header that is missing becomes an empty one, in
`launcher/compile.sh`. A function that nothing defines becomes a trap, in a library of its own.
"""

import re
from dataclasses import replace
from pathlib import Path

from mgx_bisect.builders.build import BuildError
from mgx_bisect.builders.steps import Steps
from mgx_bisect.gpu import traps
from mgx_bisect.migraphx.build.symbols import is_function
from mgx_bisect.toolchains.rocm import DEBIAN, root_in
from mgx_bisect.toolchains.toolchain import Toolchain

LIBRARY = "libmigraphx_undefined.so"
_UNDEFINED = r"""
export LD_LIBRARY_PATH="$1/lib:$2${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
for library in "$1"/lib/lib*.so; do ldd -r "$library" 2>&1 || exit; done
"""
MLIR_MAY_BE_NEEDED = (
    "This light build has no MLIR, and MLIR may be needed to show the failure. "
    "--full-build builds MIGraphX in full, with it."
)


def caveats(toolchain: Toolchain) -> list[str]:
    """The failures that a build with this toolchain cannot show."""
    notes = [MLIR_MAY_BE_NEEDED] if toolchain.light else []
    if toolchain.rocm == DEBIAN:
        notes.append(
            "--rocm debian turns off warnings in kernels. If the report is of one, choose another "
            "ROCm."
        )
    return notes


def variables(build_folder: Path) -> dict[str, str]:
    return {"MGX_EMPTY_HEADERS": str(build_folder / "empty-headers")}


def prepare(steps: Steps) -> dict[str, str]:
    """The CMake options that link every library with the one for traps, which is empty for now."""
    if not (placeholder := steps.folder / LIBRARY).exists():
        _make_library(steps, {}, placeholder)
    linked = f'-Wl,--push-state,--no-as-needed "{placeholder}" -Wl,--pop-state'
    # Flags for one configuration do not reach CMake's checks of what a library defines.
    return {
        "CMAKE_SHARED_LINKER_FLAGS_RELEASE": f"-s {linked}",
        "CMAKE_EXE_LINKER_FLAGS_RELEASE": "-Wl,--allow-shlib-undefined",
    }


def define_missing_symbols(steps: Steps, into: Path) -> list[str]:
    """Give a packaged build a trap for each function that it lacks. Returns their names."""
    library = into / "lib" / LIBRARY
    _make_library(steps, {}, library)
    steps = replace(steps, readable=[*steps.readable, into])
    report = steps.read("sh", "-c", _UNDEFINED, "sh", into, f"{root_in(steps.sandbox.env)}/lib")
    if absent := re.search(r"(\S+) => not found", report):
        raise BuildError(f"$ ldd -r\nFirst error: the build needs {absent[1]}, which is missing")
    names = traps.demangled(steps, sorted(set(re.findall(r"undefined symbol: (\w+)", report))))
    # A trap in the place of a variable would be read in silence.
    if data := [name for symbol, name in names.items() if name != symbol and not is_function(name)]:
        raise BuildError(f"$ ldd -r\nFirst error: undefined symbol {data[0]}. Try --full-build.")
    remedy = "which a light build does not define; --full-build may"
    _make_library(steps, {s: f"it called {name}, {remedy}" for s, name in names.items()}, library)
    return list(names.values())


def _make_library(steps: Steps, reasons: dict[str, str], library: Path) -> None:
    source, made = steps.folder / "undefined.cpp", steps.folder / "undefined.so"
    source.write_text(traps.source(reasons))
    steps.make_library(source, made, f"-Wl,-soname,{LIBRARY}")
    made.replace(library)


def builds_pin(toolchain: Toolchain, name: str) -> bool:
    left_out = toolchain.light and re.search("(?i)mlir|composable_kernel", name)
    return toolchain.has_pins and not left_out
