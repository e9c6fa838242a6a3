"""Operators and passes made from templates, for later commits and for bulk."""

from mgx_bisect.practice.edits import Edit, Replace, Write

CMAKE = "src/CMakeLists.txt"
HEADERS = "src/include/migraphx"

_NAMESPACE = """
namespace migraphx {{
inline namespace MIGRAPHX_INLINE_NS {{

{body}
}} // namespace MIGRAPHX_INLINE_NS
}} // namespace migraphx
"""

_OPERATOR = """\
namespace op {{

struct {name} : elementwise<{name}, 2>
{{
    static constexpr const char* name = "{name}";
    static constexpr int cost = 1;
    static float apply(float x, float y) {{ return {value}; }}
}};

}} // namespace op
"""

_PASS_HEADER = """\
struct {name}
{{
    std::string name() const {{ return "{name}"; }}
    void apply(module& m) const;
}};
"""

_PASS_SOURCE = """\
constexpr std::size_t budget = 10000;

void {name}::apply(module& m) const
{{
    for(auto ins : m.instructions(budget))
        if(ins->name() == "{operator}" and ins->inputs()[0] == ins->inputs()[1])
            m.replace_instruction(ins, make_op("identity"), {{ins->inputs()[0]}});
}}
"""


def _file(path: str, includes: list[str], body: str) -> Write:
    guard = "#pragma once\n\n" if path.endswith(".hpp") else ""
    lines = "".join(f"#include <migraphx/{name}.hpp>\n" for name in includes)
    return Write(path, guard + lines + _NAMESPACE.format(body=body))


def add_operator(name: str, value: str) -> tuple[Edit, ...]:
    """A binary operator, whose `value` is a C++ expression in `x` and `y`."""
    body = _OPERATOR.format(name=name, value=value)
    return (
        _file(f"{HEADERS}/op/{name}.hpp", ["elementwise"], body),
        Replace(CMAKE, "    transpose\n", f"    {name}\n    transpose\n"),
    )


def add_pass(name: str, operator: str) -> tuple[Edit, ...]:
    """A pass that rewrites `operator(x, x)` to `x`."""
    source = _PASS_SOURCE.format(name=name, operator=operator)
    return (
        _file(f"{HEADERS}/{name}.hpp", ["module"], _PASS_HEADER.format(name=name)),
        _file(f"src/{name}.cpp", [name, "make_op"], source),
        Replace(CMAKE, "    shape.cpp\n", f"    {name}.cpp\n    shape.cpp\n"),
    )


def bulk_edits(count: int) -> tuple[Edit, ...]:
    """`count` more sources: two operators to each pass, near MIGraphX's own mix."""
    edits: list[Edit] = []
    for i in range(count):
        if i % 3 == 2:
            edits += add_pass(f"simplify_blend_{i - 1}", f"blend_{i - 1}")
        else:
            edits += add_operator(f"blend_{i}", f"x + (y - x) / {i + 2}")
    return tuple(edits)
