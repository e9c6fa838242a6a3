"""CPU seconds and memory of each step of a build, on the real headers of an installed MIGraphX.

`costs.py` takes from here what was not timed on upstream's sources. It needs ccache and lld.
Usage: python benchmarks/real_costs.py COMPILER FLAG...    (the flags say where the headers are)
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

OPERATORS = ("add", "gather", "multibroadcast", "reduce_sum", "reshape", "sqrt")
ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/mgx_bisect"
RUNNER = """
#include <migraphx/program.hpp>
template <class F> void each_pass(F) {}
template <class F> void quantize(migraphx::program&, const migraphx::target&, F) {}
"""


def show(what, *commands):
    seconds = memory = 0
    for command in commands:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, process.returncode, used = os.wait4(process.pid, 0)
        assert not process.returncode, command
        seconds, memory = seconds + used.ru_utime + used.ru_stime, max(memory, used.ru_maxrss)
    print(f"{what:<44}{seconds:6.2f} s {memory // 1024:5} MiB", flush=True)


def main(compiler):
    cxx = [*compiler, "-std=c++17", "-O0", "-DNDEBUG", "-w", "-fPIC"]
    sources, objects = ([f"{name}.{end}" for name in OPERATORS] for end in ("cpp", "o"))
    for name in OPERATORS:
        Path(f"{name}.cpp").write_text(
            f"#include <migraphx/register_op.hpp>\n#include <migraphx/op/{name}.hpp>\n"
            f"namespace migraphx {{ namespace {name}_ {{ MIGRAPHX_REGISTER_OP(op::{name}) }} }}\n"
        )
    Path("bundle.cpp").write_text("".join(f'#include "{source}"\n' for source in sources))
    Path("std.hpp").write_text((PACKAGE / "builders/launcher/standard_headers.hpp").read_text())
    Path("runner.cpp").write_text(RUNNER + (PACKAGE / "migraphx/kinds/runner.cpp").read_text())
    with_header, link = [*cxx, "-include", "std.hpp"], [*compiler, "-w", "-shared"]
    for source in sources:
        show(source, [*cxx, "-c", source])
    show("the six, only preprocessed", [*cxx, "-E", *sources])
    show("the six, listed by nm", ["nm", "-gAC", *objects])
    show("the six, linked by ld", [*link, "-s", *objects])
    show("the six, linked by lld", [*link, "-s", "-fuse-ld=lld", *objects])
    for outcome in ("missing", "hitting"):
        show(f"add.cpp, {outcome} ccache", ["ccache", *cxx, "-c", "add.cpp"])
    show("a case's program", [*cxx, "-c", ROOT / "cases/llama-reshape/repro.cpp"])
    show("runner.cpp", [*cxx, "-c", "runner.cpp"])
    show("the precompiled header", [*cxx, "-x", "c++-header", "std.hpp", "-o", "std.hpp.gch"])
    show("the six, with the header", *([*with_header, "-c", source] for source in sources))
    show("the six as one unit, with the header", [*with_header, "-c", "bundle.cpp"])
    show("that unit, listed by nm", ["nm", "-gAC", "bundle.o"])
    show("that unit, with line tables", [*with_header, "-g1", "-c", "bundle.cpp"])
    show("linking it with lld", [*link, "-fuse-ld=lld", "bundle.o"])
    show("reading its line tables", ["readelf", "--wide", "--debug-dump=decodedline", "a.out"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["CCACHE_DIR"] = f"{folder}/ccache"
        os.environ["CCACHE_SLOPPINESS"] = "include_file_ctime,include_file_mtime"
        main(sys.argv[1:])
