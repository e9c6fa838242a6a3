"""The model's files, with the names, includes and links of MIGraphX's, and none of its code.

Each holds some lines that run and some that do not. Operators, parsers and targets register
themselves, as MIGraphX's do.
"""

import re
import shutil
from pathlib import Path, PurePosixPath

from scale_model import costs
from scale_model import sources as facts
from scale_model.sources import CORE, DRIVER, GPU, ONNX, REF, operator_header, source

FAILURE = "pointwise: Dimensions do not match"
FIXED = Path(__file__).with_name("files")
# Fitted, so that about as many commits last wrote a line that runs as did on upstream.
LINES, LINES_THAT_RUN = 40, 6
# Upstream's culprit wrote 29% of the recent lines that ran. It changed these, so more of them run.
REWRITTEN = (f"{CORE}/rewrite_reshapes.hpp", "src/shape_transform_descriptor.cpp")
# Upstream's core sources clash in four places when they are one unit. Which ones is assumed.
_CLASHES = (
    ("eliminate_pad", "insert_pad"),
    ("fuse_attention", "fuse_concat"),
    ("quantize_8bits", "quantize_int4"),
    ("rewrite_reduce", "simplify_algebra"),
)
# Assumed: characters for each second of compiling. The tool bundles sources by their length.
_LENGTH = {"core": 8000, "gpu": 3000, "alone": 3000}
LISTS = {  # the libraries whose sources a CMake file names one by one
    "src/CMakeLists.txt": ("migraphx",),
    f"{REF}/CMakeLists.txt": ("migraphx_ref",),
    f"{GPU}/CMakeLists.txt": ("migraphx_gpu",),
    f"{DRIVER}/CMakeLists.txt": ("driver",),
}
_LOWERED = dict.fromkeys(("gemm", "hip_gemm"), " gemm<op::dot>")  # as their registrations say
MODEL_OPERATORS = [name for parser in facts.PARSERS.values() for name in parser]
PROGRAM_OPERATORS = ("gather", "reshape", "reduce_sum", "unsqueeze", "multibroadcast", "add")
_PASSES = [f"src/{name}.cpp" for name in ("dead_code_elimination", "fuse_pointwise", "fuse_reduce")]
_PROGRAM_CALLS = [*_PASSES, "src/pass_manager.cpp", "src/program.cpp", "src/make_op.cpp"]
_RUNNER_CALLS = [*_PROGRAM_CALLS, f"{ONNX}/onnx.cpp", "src/register_target.cpp"]
_PARSED = [operator_header(op) for parser in facts.PARSERS.values() for op in parser.values()]
ROOTS = {  # what each case runs first
    "cpp": [*_PROGRAM_CALLS, *map(operator_header, PROGRAM_OPERATORS)],
    "model": [*_RUNNER_CALLS, *facts.PARSERS, *_PARSED, f"{REF}/target.cpp"],
    "gpu": [f"{DRIVER}/main.cpp", *facts.PARSERS, *_PARSED, f"{GPU}/target.cpp", *facts.COMPILERS],
}


def lines_that_run(path):
    return LINES_THAT_RUN * (3 if path in REWRITTEN else 1)


def _name(path):
    return re.sub(r"\W", "_", path.removeprefix("src/").replace("include/migraphx/", ""))


def _stem(path):
    return PurePosixPath(path).stem


def _includes(headers, direct):
    names = {h: h.rpartition("include/")[2] for h in headers}
    lines = (f"#include <{n}>" if h in direct else f'#include "{n}"' for h, n in names.items())
    return "".join(f"{line}\n" for line in ["#include <model.hpp>", *lines])


def _entry(path):
    """The function by which a source is run. A registry has no others than MIGraphX's has."""
    return "register_op_init" if path == "src/register_op.cpp" else f"use_{_name(path)}"


def _calls(paths):
    def call(path):
        if path in facts.PASSES:
            return f"    {_stem(path)}{{}}.apply();\n"
        return f"    void {_entry(path)}();\n    {_entry(path)}();\n"

    return "".join(map(call, paths))


def _lookups(names):
    return "".join(f'    make_op("{name}");\n' for name in names)


def _in_namespace(text):
    return f"namespace migraphx {{\ninline namespace MIGRAPHX_INLINE_NS {{\n{text}}}\n}}\n"


def _struct(name, method, value):
    return f"struct {name}\n{{\n    {method}() const {{ return {value}; }}\n}};\n"


def _mark(path, kind, seconds):
    return f'COST(cost_{_name(path)}, "{costs.mark(kind, seconds)}")\n'


def _program(calls, seconds, body, last_words):
    headers = [*facts.COMMON, *filter(None, map(facts.own_header, calls))]
    text = _includes(sorted(set(headers)), set(headers) - facts.COMMON)
    text += _mark("program", "alone", seconds)
    text += _in_namespace(f"static void run_case()\n{{\n{_calls(calls)}{body}}}\n")
    main = f'    migraphx::run_case();\n    return migraphx::finish("{last_words}");\n'
    return f"{text}int main()\n{{\n{main}}}\n"


def _parse(target, seconds):
    parsing = "".join(f'    parse_node("{name}");\n' for name in MODEL_OPERATORS)
    return f'{parsing}    system("work {seconds}");\n    make_target("{target}");\n'


def write_case(folder, case):
    """Returns what is compiled in the place of the tool's own sources."""
    folder.mkdir()
    model = 'files.model = { path = "model.onnxtxt" }'
    form = {
        "cpp": '[host]\nkind = "cpp"\nprogram = "repro.cpp"\nsuccess = "^ok$"',
        "model": f'[host]\nkind = "passes"\npasses = ["fuse_pointwise", "fuse_reduce"]\n{model}',
        "gpu": f'[gpu]\nkind = "driver"\naction = "compile"\n{model}',
    }
    (folder / "case.toml").write_text(f'{form[case]}\nexpect = "{FAILURE}"\n')
    shutil.copy(Path(__file__).parents[2] / "cases/llama-reshape/model.onnxtxt", folder)
    program = _program(_PROGRAM_CALLS, costs.PROGRAM, _lookups(PROGRAM_OPERATORS), "ok")
    (folder / "repro.cpp").write_text(program)
    runner = _program(
        _RUNNER_CALLS, costs.RUNNER, _parse("ref", costs.MODEL_RUN), "mgx-bisect: done"
    )
    (folder.parent / "runner.cpp").write_text(runner)
    return {"runner": str(folder.parent / "runner.cpp")}


class Tree:
    """One commit's files. Each is a tuple of the commits, by number, that last wrote its lines."""

    def __init__(self, files, version=0, bug=None):
        self.files, self.version, self.bug = files, version, bug

    def text(self, path, number):
        if path.endswith("CMakeLists.txt"):
            return f"{self.cmake(path)}# {number}\n"
        if path.endswith(".hpp"):
            return self._header(path)
        if path.startswith("src/py/") and path.endswith(".cpp"):
            return f"// {number}\n"
        return self._source(path) if source(path) else f"# {number}\n"

    def cmake(self, path):
        fixed = FIXED / f"{path.removesuffix('CMakeLists.txt').replace('/', '-')}lists.cmake"
        listed = sorted(
            p for p in self.files if source(p) and source(p).library in LISTS.get(path, ())
        )
        folder = path.removesuffix("CMakeLists.txt")
        operators = [p for p in listed if p.endswith(".hpp")]
        values = {
            "@VERSION@": str(self.version),
            "@SOURCES@": " ".join(
                p.removeprefix(folder) for p in listed if p not in operators and "/jit/" not in p
            ),
            "@OPERATORS@": "\n".join(
                f"register_op({source(p).library} {p.rpartition('include/')[2]} {_name(p)} "
                f'"{costs.mark(source(p).kind, source(p).seconds)}{_LOWERED.get(_stem(p), "")}")'
                for p in operators
            ),
        }
        text = fixed.read_text() if fixed.exists() else ""
        return re.sub("|".join(values), lambda found: values[found[0]], text)

    def _code(self, path, prefix):
        """The lines that do not run are a string, which takes no time to compile."""
        lines = [
            f"    step({writer}, true);\n" if self.bug == (path, i) else f"    step({writer});\n"
            for i, writer in enumerate(self.files[path])
        ]
        ran, idle = "".join(lines[: lines_that_run(path)]), "".join(lines[lines_that_run(path) :])
        return f'{prefix}void code_{_name(path)}()\n{{\n{ran}}}\nstatic_assert(1, R"(\n{idle})");\n'

    def _body(self, path):
        """What a source does when it is first called."""
        about = source(path)
        calls, links = (
            [p for p in paths if p in self.files] for paths in (about.calls, about.links)
        )
        text = "    static bool done = false;\n    if(done)\n        return;\n    done = true;\n"
        text += "".join(
            f"    code_{_name(p)}();\n"
            for p in [path, *facts.headers_run_by(path)]
            if path.endswith(".cpp") or p == path or not source(p)
        )
        if path == f"{GPU}/lowering.cpp":  # a run that fails gets no further, as on upstream
            text += '    if(broken)\n        finish("");\n'
            text += "".join(
                f'    if(has_compiler_for("{name}"))\n        run_compiler("{name}");\n'
                for name in (*facts.BUILT_IN, *facts.COMPILERS.values())
            )
        text += _calls(calls) + _lookups(
            n for n in about.lookups if operator_header(n) in self.files
        )
        if path == f"{GPU}/compile_ops.cpp":
            text += f'    system("work {costs.KERNEL} kernels");\n'
        # A pass names more operators than a small model makes it look up.
        named = [_stem(h) for h in about.headers if source(h) and path in facts.PASSES]
        return f"{text}    if(not never)\n        return;\n{_calls(links)}{_lookups(named)}"

    def _header(self, path):
        text, includes, stem = self._code(path, "inline "), [], _stem(path)
        if path == f"{CORE}/{stem}.hpp" and f"src/{stem}.cpp" in facts.PASSES:
            text += f"struct {stem}\n{{\n    void apply(int = 0) const;\n}};\n"
        if source(path):
            includes = [h for h in source(path).headers if "register" not in h and not source(h)]
            name = f"gpu::{stem}" if path.startswith(GPU) else stem
            text += _struct(f"op_{_name(path)}", "const char* name", f'"{name}"')
            text += f"inline void run_{_name(path)}()\n{{\n{self._body(path)}}}\n"
        if path == f"{CORE}/builtin.hpp":
            for name in facts.BUILT_IN:
                text += _struct(f"builtin_{name[1:]}", "const char* name", f'"{name}"')
        return f"#pragma once\n{_includes(includes, ())}{_in_namespace(text)}"

    def _source(self, path):
        about, stem, name = source(path), _stem(path), _name(path)
        named = [*about.calls, *about.links, path]
        passes = {facts.own_header(p) for p in named if p in facts.PASSES}
        direct = {*map(facts.own_header, named), *set(about.headers) - facts.COMMON}
        text = _mark(path, about.kind, about.seconds) + self._code(path, "static ")
        text += "".join(
            f"static void clash_{i}() {{}}\n"
            for i, pair in enumerate(_CLASHES)
            if path in (f"src/{each}.cpp" for each in pair)
        )
        text += f"//{' ' * int(_LENGTH.get(about.kind, 0) * about.seconds)}\n"
        head = f"{stem}::apply(int) const" if path in facts.PASSES else f"{_entry(path)}()"
        text += f"void {head}\n{{\n{self._body(path)}}}\n"
        if (extra := FIXED / path.replace("/", "-")).exists():
            text += extra.read_text()
        if path.startswith(f"{ONNX}/parse_"):
            made = facts.PARSERS.get(path, {stem.title(): "identity"})
            pairs = ", ".join(f'{{"{a}", "{b}"}}' for a, b in made.items())
            text += _struct(f"{stem} : op_parser<{stem}>", "op_descs operators", f"{{{pairs}}}")
            text += f"REGISTER_PARSER({stem}, use_{name})\n"
        if "/jit/" in path:
            own, compiled = f"{stem}_compiler", facts.COMPILERS.get(path, stem)
            text += _struct(f"{own} : compiler<{own}>", "names_type names", f'{{"{compiled}"}}')
            text += f"REGISTER_COMPILER({own}, use_{name})\n"
        if stem == "target" and path != "src/target.cpp":
            text += f'MIGRAPHX_REGISTER_TARGET("{path.split("/")[2]}", use_{name})\n'
        main = ""
        if stem == "main":
            body = _parse("gpu", costs.GPU_RUN) if about.library == "driver" else ""
            text += f"static void run_case()\n{{\n    use_{name}();\n{body}}}\n"
            main = (FIXED / "main.cpp").read_text()
        return _includes(sorted({*about.headers, *passes}), direct) + _in_namespace(text) + main
