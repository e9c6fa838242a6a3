"""Writes a reduced case as a test for MIGraphX's own harness."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from textwrap import wrap

from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.intake.inputs.cpp_source import MAIN
from mgx_bisect.migraphx import ir
from mgx_bisect.migraphx.ir.literals import is_integer
from mgx_bisect.migraphx.models.passes import Pass
from mgx_bisect.reduce import cpp_program
from mgx_bisect.reduce.cpp_program import braced, quoted
from mgx_bisect.reduce.flags import PASS_FLAGS, read_flags
from mgx_bisect.toolchains.toolchain import Target

HARNESS = "#include <test.hpp>\n"
_WIDTH = 100
_PRECISIONS = ("fp16", "bf16", "int8", "fp8")
_HEADERS = {
    "generate": r"generate_(literal|argument)|fill_argument",
    "literal": r"migraphx::literal",
    "make_op": "make_op",
    "onnx": "parse_onnx",
    "op/common": "migraphx::op::",
    "pass_manager": "run_passes",
    "program": "program",
    "quantization": "quantize_",
    "register_target": "make_target",
    "serialize": "to_value",
}
_STANDARD_HEADERS = {"algorithm": "std::max", "cmath": "std::abs|INFINITY|NAN", "cstdio": "printf"}
_RUN = """\
static std::vector<double> run(migraphx::program p, const std::string& target)
{{
    migraphx::compile_options options;
    options.offload_copy = true;
    p.compile(migraphx::make_target(target), options);
{parameters}
    std::vector<double> values;
    for(const auto& output : p.eval(params))
        output.visit([&](auto view) {{ values.insert(values.end(), view.begin(), view.end()); }});
    return values;
}}
"""
_COMPARE = """\
EXPECT(values.size() == gold.size());
double largest = 0;
for(double x : gold)
    largest = std::max(largest, std::abs(x));
for(std::size_t i = 0; i < gold.size(); i++)
    EXPECT(std::abs(values[i] - gold[i]) <= {tolerance} * (largest + std::abs(gold[i])));"""


@dataclass(frozen=True)
class CaseSteps:
    """What a case does with its model, whatever its kind."""

    passes: Sequence[Pass]
    target: str | None  # None if it compiles nothing
    precision: str | None
    options: Mapping[str, bool]  # of the compilation
    evaluates: bool
    fill: Mapping[str, float]
    env: Mapping[str, str]
    tolerance: float

    @classmethod
    def of(cls, case: SelectedCase) -> "CaseSteps":
        keys = case.form.model_dump()
        kind, action = keys["kind"], keys.get("action")
        flags = list(read_flags(keys["args"])) if kind == "driver" else []
        named = {flag.name for flag in flags}
        passes = [f"migraphx::{word}" for f in flags if f.name in PASS_FLAGS for word in f.words]
        passes += keys.get("passes", ())
        target = "gpu" if case.target is Target.GPU and "--ref" not in named else "ref"
        precisions = (p for p in _PRECISIONS if p == keys.get("precision") or f"--{p}" in named)
        precision = next(precisions, None)
        options = {
            "offload_copy": keys.get("offload_copy", "--enable-offload-copy" in named),
            "fast_math": keys.get("fast_math", "--disable-fast-math" not in named),
            "exhaustive_tune": keys.get("exhaustive_tune", "--exhaustive-tune" in named),
        }
        return cls(
            passes=list(map(Pass.parse, passes)),
            target=None if kind == "passes" or action in ("read", "params") else target,
            precision=precision,
            options=options,
            evaluates=kind == "numbers" or action in ("run", "verify", "perf", "time"),
            fill=keys.get("fill", {}),
            env=case.form.env,
            tolerance=keys.get("rtol") or (0.08 if precision else 0.001),
        )

    def variants(self) -> Iterator["CaseSteps"]:
        """The runner normalizes the operators before its passes, which few tests need."""
        yield self
        first = Pass("normalize_ops")
        if self.passes and self.passes[0] != first:
            yield replace(self, passes=[first, *self.passes])


@dataclass(frozen=True)
class Checks:
    """What a test checks, besides that nothing throws."""

    values: bool = False
    gold: Sequence[str] | None = None  # in place of the reference target's; () prints the values
    shapes: Mapping[str, ir.Shape] = field(default_factory=dict)  # of the interface
    inputs: Mapping[str, Sequence[float]] = field(default_factory=dict)  # that `gold` is for


def write_test(name: str, model: ir.Program | str, steps: CaseSteps, checks: Checks) -> str:
    """`model` is a program or the name of an ONNX file."""
    if isinstance(model, str):
        built = [f"auto p = migraphx::parse_onnx({quoted(model)});"]
        integers = {}
    else:
        built = ["migraphx::program p;", *cpp_program.statements(model)]
        integers = {n: 0.0 for n, shape in model.parameters.items() if is_integer(shape)}
    fill = {**integers, **steps.fill}
    doing = _comparing(steps, fill, checks.gold) if checks.values else _running(steps, fill)
    body = [*built, "", *doing, *(_expecting(*each) for each in checks.shapes.items())]
    text = ""
    if checks.values:
        parameters = _given(checks.inputs) if checks.inputs else _parameters(fill, "{}")
        text += _RUN.format(parameters=_indented(list(parameters))) + "\n"
    if variables := " ".join(f"{key}={quoted(value)}" for key, value in steps.env.items()):
        text += f"// Run this with {variables}\n"
    identifier = re.sub(r"[^A-Za-z0-9]", "_", name if name[0].isalpha() else f"x{name}")
    text += f"TEST_CASE({identifier}_test)\n{{\n{_indented(body).rstrip()}\n}}\n\n"
    text += f"{MAIN}\n"
    own = {name for name, sign in _HEADERS.items() if re.search(sign, text)}
    own |= {each.name.replace("::", "/") for each in steps.passes}
    headers = [f"migraphx/{header}.hpp" for header in sorted(own)]
    headers += [name for name, sign in _STANDARD_HEADERS.items() if re.search(sign, text)]
    return "".join(f"#include <{header}>\n" for header in headers) + f"{HARNESS}\n{text}"


def printed_values(output: str) -> list[str]:
    """Of a test that was given no gold values yet."""
    return [cpp_program.numeral(float(x)) for x in re.findall(r"(?m)^value (\S+)$", output)]


def _expecting(what: str, shape: ir.Shape) -> str:
    role, _, key = what.partition(" ")
    output = role == "output"
    actual = f"get_output_shapes()[{key}]" if output else f"get_parameter_shape({quoted(key)})"
    return f"EXPECT(p.{actual} == {cpp_program.shape(shape)});"


def _transforming(steps: CaseSteps, fill: Mapping[str, float]) -> Iterator[str]:
    if steps.passes:
        yield f"migraphx::run_passes(p, {braced(map(_pass, steps.passes))});"
    if steps.precision in ("int8", "fp8"):
        yield "{"
        yield from (f"    {line}" for line in _parameters(fill, "{}"))
        target = f'migraphx::make_target("{steps.target or "ref"}")'
        yield f"    migraphx::quantize_{steps.precision}(p, {target}, {{params}});"
        yield "}"
    elif steps.precision:
        yield f"migraphx::quantize_{steps.precision}(p);"


def _pass(each: Pass) -> str:
    return each.expression if each.members else f"migraphx::{each.name}{braced(each.positional)}"


def _running(steps: CaseSteps, fill: Mapping[str, float]) -> Iterator[str]:
    yield from _transforming(steps, fill)
    if not steps.target:
        return
    yield f'auto t = migraphx::make_target("{steps.target}");'
    yield "migraphx::compile_options options;"
    yield f"options.offload_copy = {str(steps.options['offload_copy']).lower()};"
    if not steps.options["fast_math"]:
        yield "options.fast_math = false;"
    if steps.options["exhaustive_tune"]:
        yield "options.exhaustive_tune = true;"
    yield "p.compile(t, options);"
    if steps.evaluates:
        yield from _parameters(fill, "{}" if steps.options["offload_copy"] else "t.copy_to({})")
        yield "p.eval(params);"


def _comparing(
    steps: CaseSteps, fill: Mapping[str, float], gold: Sequence[str] | None
) -> Iterator[str]:
    if gold is None:
        yield 'const auto gold = run(p, "ref");'
    elif gold:
        line = f"const std::vector<double> gold = {braced(gold)};"
        yield from wrap(line, _WIDTH - 4, subsequent_indent="    ", break_on_hyphens=False)
    yield from _transforming(steps, fill)
    yield f'const auto values = run(p, "{steps.target or "ref"}");'
    if gold is None or gold:
        yield from _COMPARE.format(tolerance=steps.tolerance).splitlines()
    else:
        yield r'for(double x : values) std::printf("\nvalue %.9g\n", x);'


def _parameters(fill: Mapping[str, float], placed: str) -> Iterator[str]:
    yield "migraphx::parameter_map params;"
    yield "for(const auto& [name, s] : p.get_parameter_shapes())"
    made = "migraphx::generate_argument(s, std::hash<std::string>{}(name))"
    yield f"    params[name] = {placed.format(made)};"
    for name, value in fill.items():
        made = f"migraphx::fill_argument(p.get_parameter_shape({quoted(name)}), {value:g})"
        yield f"params[{quoted(name)}] = {placed.format(made)};"


def _given(inputs: Mapping[str, Sequence[float]]) -> Iterator[str]:
    yield "migraphx::parameter_map params;"
    yield "const auto give = [&](const std::string& name, const std::vector<double>& x) {"
    yield "    params[name] = migraphx::argument{p.get_parameter_shape(name)};"
    yield "    params[name].visit([&](auto view) { std::copy(x.begin(), x.end(), view.begin()); });"
    yield "};"
    for name, values in inputs.items():
        numbers = f"{braced(map(cpp_program.numeral, values))});"
        yield f"give({quoted(name)},"
        yield from (f"     {line}" for line in wrap(numbers, _WIDTH - 9, break_on_hyphens=False))


def _indented(lines: Sequence[str]) -> str:
    """A line that is too long is broken before its arguments, and then before each attribute."""
    lines = [f"    {line}".rstrip() for line in lines]
    for old, new, most in (("(", "(\n        ", 1), (' {"', '\n            {"', -1)):
        broken = (line.replace(old, new, most) if len(line) > _WIDTH else line for line in lines)
        lines = "\n".join(broken).split("\n")
    return "\n".join(lines)
