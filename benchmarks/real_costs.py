"""CPU seconds and memory of each step of a build, on the real headers of an installed MIGraphX.

`costs.py` takes from here what was not timed on upstream's sources. It needs clang, ccache, lld and
the headers of ROCm and protobuf. The flags say where MIGraphX's headers are.
Usage: python benchmarks/real_costs.py COMPILER FLAG...
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

OPERATORS = ("add", "gather", "multibroadcast", "reduce_sum", "reshape", "sqrt")
ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/mgx_bisect"
FLAGS = "-std=c++17 -O0 -DNDEBUG -w -fPIC -DMIGRAPHX_HAS_EXECUTORS=0 -D__HIP_PLATFORM_AMD__"
LIBRARIES = [f"-DMIGRAPHX_USE_{name}=1" for name in ("MIOPEN", "ROCBLAS", "HIPBLASLT")]
RUNNER = """
#include <migraphx/program.hpp>
template <class F> void each_pass(F) {}
template <class F> void quantize(migraphx::program&, const migraphx::target&, F) {}
"""
PASS = """
#include <migraphx/matcher.hpp>
namespace migraphx {
struct find_square
{
    auto matcher() const { return match::name("mul")(match::arg(0)(match::used_once().bind("x"))); }
    void apply(module& m, const match::matcher_result& r) const
    {
        m.replace_instruction(r.result, make_op("slice", {{"axes", {0}}}), r.instructions["x"]);
    }
};
void run(module& m) { match::find_matches(m, find_square{}); }
}
"""
_CORE = ["migraphx/program.hpp", "migraphx/instruction.hpp", "migraphx/make_op.hpp"]
COMMON = {  # what the sources of each kind have in common
    "operator": ["migraphx/register_op.hpp", "migraphx/check_shapes.hpp", "migraphx/argument.hpp"],
    "core": _CORE,
    "parser": [*_CORE, "google/protobuf/text_format.h", "google/protobuf/message.h"],
    "gpu": [*_CORE, "migraphx/gpu/context.hpp"],
}
INSTANTIATING = "-fpch-instantiate-templates"


def show(what, *commands, **env):
    """The least of three tries."""
    tries, memory = [], 0
    for _ in range(3):
        tries.append(0)
        for command in commands:
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | env)
            _, process.returncode, used = os.wait4(process.pid, 0)
            assert not process.returncode, command
            tries[-1] += used.ru_utime + used.ru_stime
            memory = max(memory, used.ru_maxrss)
    print(f"{what:<52}{min(tries):6.2f} s {memory // 1024:5} MiB", flush=True)


def precompiled(cxx, name, text, *flags):
    Path(f"{name}.hpp").write_text(text)
    making = [*cxx, *flags, "-x", "c++-header", f"{name}.hpp", "-o", f"{name}.hpp.gch"]
    show(f"precompiling {name}", making)
    return [*cxx, "-include", f"{name}.hpp"]


def includes(headers):
    return "".join(f"#include <{header}>\n" for header in headers)


def main(compiler):
    cxx = [*compiler, *FLAGS.split(), *LIBRARIES]
    for name in OPERATORS:
        Path(f"{name}.cpp").write_text(
            f"#include <migraphx/register_op.hpp>\n#include <migraphx/op/{name}.hpp>\n"
            f"namespace migraphx {{ namespace {name}_ {{ MIGRAPHX_REGISTER_OP(op::{name}) }} }}\n"
        )
    standard = (PACKAGE / "builders/launcher/standard_headers.hpp").read_text()
    parsed = precompiled(cxx, "standard", standard)
    instantiated = precompiled(cxx, "instantiated", standard, INSTANTIATING)
    for kind, headers in COMMON.items():
        source = "reshape.cpp" if kind == "operator" else f"{kind}.cpp"
        if kind != "operator":
            Path(source).write_text(includes(headers) + PASS)
        common = precompiled(instantiated, kind, includes(headers), INSTANTIATING)
        show(f"{source}, with no header", [*cxx, "-c", source])
        show(f"{source}, with the standard one", [*parsed, "-c", source])
        show(f"{source}, with its templates instantiated", [*instantiated, "-c", source])
        show(f"{source}, with MIGraphX's too", [*cxx, *common[-2:], "-c", source])

    Path("bundle.cpp").write_text("".join(f'#include "{name}.cpp"\n' for name in OPERATORS))
    Path("runner.cpp").write_text(RUNNER + (PACKAGE / "migraphx/kinds/runner.cpp").read_text())
    bundle, link = [*instantiated, "-c", "bundle.cpp"], [*compiler, "-w", "-shared", "bundle.o"]
    show("a case's program", [*cxx, "-c", ROOT / "cases/llama-reshape/repro.cpp"])
    show("runner.cpp", [*cxx, "-c", "runner.cpp"])
    show("add.cpp, only preprocessed", [*cxx, "-E", "add.cpp"])
    show("add.cpp, from ccache", ["ccache", *cxx, "-c", "add.cpp"])
    show("six operators, one by one", *([*instantiated, "-c", f"{n}.cpp"] for n in OPERATORS))
    show("the six as one unit", bundle)
    show("that unit, in huge pages", bundle, GLIBC_TUNABLES="glibc.malloc.hugetlb=1")
    show("listing it with nm", ["nm", "-gP", "bundle.o"])
    show("linking it with ld", [*link, "-s"])
    show("linking it with lld", [*link, "-s", "-fuse-ld=lld"])
    show("that unit, with line tables", [*bundle, "-g1"])
    show("linking that with lld", [*link, "-fuse-ld=lld"])
    show("reading its line tables", ["readelf", "--wide", "--debug-dump=decodedline", "a.out"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["CCACHE_DIR"] = f"{folder}/ccache"
        os.environ["CCACHE_SLOPPINESS"] = "include_file_ctime,include_file_mtime"
        main(sys.argv[1:])
