"""What happens in the practice repository, by position on develop (the root is 0).

How to trigger each planted bug:

fusion      `cases/practice-fusion`. Or `fuse_pointwise` on the model `Add(x[2,3], y[2,1])`: it
            throws `pointwise: Dimensions do not match`.
layout      `cases/practice-layout`, until `layout-fix`; rocm-0.2.0 has the bug. Or
            `eliminate_contiguous{"contiguous"}` on the model `Reshape(Transpose(x))`.
number      Compile the model `Add(Neg(x), y)` for `ref`: `simplify_algebra` makes it `x - y`.
            `migraphx-driver verify` prints `FAILED:` and exits 0.
rename      Parse a model whose input has a dot in its name: `input.1` becomes `input_1`.
output      Compile a model with one output, with `offload_copy` off: the parameter that
            `replace_allocate` adds for it is `output`, and no longer `main:#output_0`.
test        `eliminate_common_subexpression` merges `reduce_sum[axes={0}](x)` with
            `reduce_sum[axes={1}](x)`. A case added to `CSE_TEST` that returns both and expects
            `m.size() == 4` after `run_pass(m)` shows it. The lines before `main` there change
            on both sides of the bug.
script      In Python, `tolist()` ignores strides, so this has 3 elements instead of 6:
            `generate_argument(shape(lens=[2, 3], strides=[0, 1])).tolist()`.
reduce      `cases/practice-reduce`: compile a `ReduceSum` over 96 elements for a GPU whose
            wavefronts are 64 wide.
kernel      Compile the model `Abs(x)` for a GPU. The source of its kernel has an error.
mlir        Compile a `Mul` of four dimensions for a GPU, on a full build.
value       Verify the model `Sub(x, y)` on a GPU. A header of the kernels computes `y - x`.
barrier     Verify a `ReduceSum` over a last axis of 256 on a GPU. A wave reads the sums of the
            others before they are written.
bounds      Run the model `Reshape(Transpose(x[2,3]))` on a GPU. `contiguous_kernel`, in
            `migraphx_device`, writes 64 values to a buffer of 6.
"""

from dataclasses import dataclass

from mgx_bisect.practice.edits import Append, Delete, PlannedCommit, Replace
from mgx_bisect.practice.generated import CMAKE, HEADERS, add_operator, add_pass

LENGTH = 180

# Where halving rocm-0.1.0..develop lands first, and then second.
UNBUILDABLE = range(90, 96)
OTHER_FAILURE = range(133, 141)

CSE_TEST = "test/eliminate_common_subexpression_test.cpp"

_FUSE = "src/fuse_pointwise.cpp"
_CONTIGUOUS = "src/eliminate_contiguous.cpp"
_BROADCAST = f"{HEADERS}/op/multibroadcast.hpp"
_ONNX = "src/onnx/onnx.cpp"
_GPU = "src/targets/gpu"

_TEST_CASE = """\
TEST_CASE({first}_and_{second})
{{
    migraphx::module m;
    auto x = m.add_parameter("x", {{migraphx::shape::float_type, {{2, 2}}}});
    auto {first} = m.add_instruction(migraphx::make_op("{first}"), x);
    auto {second} = m.add_instruction(migraphx::make_op("{second}"), x);
    m.add_return({{{first}, {second}}});
    run_pass(m);
    EXPECT(m.users({second}).size() == 1);
}}

int main("""


def _edit(subject: str, path: str, old: str, new: str, plants: str | None = None) -> PlannedCommit:
    return PlannedCommit(subject, (Replace(path, old, new),), plants)


def _add_test(first: str, second: str) -> PlannedCommit:
    case = _TEST_CASE.format(first=first, second=second)
    return _edit(f"Test that {first} and {second} are not merged", CSE_TEST, "int main(", case)


STORY: dict[int, PlannedCommit] = {
    17: PlannedCommit("Add the max operator", add_operator("max", "x < y ? y : x")),
    26: _add_test("neg", "relu"),
    33: PlannedCommit(
        "Remove the unused rewrite_sub pass",
        (
            Replace(CMAKE, "    rewrite_sub.cpp\n", ""),
            Delete("src/rewrite_sub.cpp"),
            Delete(f"{HEADERS}/rewrite_sub.hpp"),
        ),
    ),
    44: _edit(
        "Make parameter names valid identifiers",
        _ONNX,
        "        values[name] = m.add_parameter(name, ",
        "        auto identifier = name;\n"
        "        for(auto& c : identifier)\n"
        "            c = c == '.' ? '_' : c;\n"
        "        values[name] = m.add_parameter(identifier, ",
        plants="rename",
    ),
    51: _edit(
        "Give a single output a plain name",
        "src/targets/ref/target.cpp",
        'm.add_parameter("main:#output_"',
        'm.add_parameter(outputs.size() == 1 ? "output" : "main:#output_"',
        plants="output",
    ),
    58: _edit(
        "Remove more copies in eliminate_contiguous",
        _CONTIGUOUS,
        '"@return" or user->name() == "reshape";',
        '"@return";',
        plants="layout",
    ),
    66: PlannedCommit("Simplify the max of a value and itself", add_pass("simplify_max", "max")),
    74: _edit(
        "Fold a negated first operand into sub",
        "src/simplify_algebra.cpp",
        "{x, y->inputs()[0]});\n",
        "{x, y->inputs()[0]});\n"
        '        else if(x->name() == "neg")\n'
        '            m.replace_instruction(ins, make_op("sub"), {x->inputs()[0], y});\n',
        plants="number",
    ),
    81: _add_test("relu", "abs"),
    83: _edit(
        "Fit the block to the reduced axis",
        f"{_GPU}/target.cpp",
        "(reduced + wavefront - 1) / wavefront * wavefront",
        "(reduced + 31) / 32 * 32",
        plants="reduce",
    ),
    85: _edit(
        "Use the library's absolute value in kernels",
        f"{_GPU}/target.cpp",
        '"x < 0 ? -x : x"',
        '"absf(x)"',
        plants="kernel",
    ),
    87: _edit(
        "Collapse dimensions before MLIR", f"{_GPU}/mlir.cpp", "ndim() > 5", "ndim() > 3", "mlir"
    ),
    UNBUILDABLE.start: _edit(
        "Rename is_pointwise to is_fusable", _FUSE, "bool is_pointwise(", "bool is_fusable("
    ),
    UNBUILDABLE.stop: _edit(
        "Fix the build after the is_fusable rename", _FUSE, "not is_pointwise(", "not is_fusable("
    ),
    104: _edit(
        "Compare operators without printing them",
        "src/eliminate_common_subexpression.cpp",
        "to_string(x->get_operator()) == to_string(y->get_operator())",
        "x->name() == y->name()",
        plants="test",
    ),
    110: PlannedCommit(
        "Remove compat.hpp",
        (
            Replace("src/pass_manager.cpp", "#include <migraphx/compat.hpp>\n", ""),
            Delete(f"{HEADERS}/compat.hpp"),
        ),
    ),
    114: _edit(
        "Subtract with one fused instruction",
        f"{_GPU}/kernels/ops.hpp",
        "return x - y;",
        "return __builtin_fmaf(-1, x, y);",
        plants="value",
    ),
    115: _edit(
        "Synchronize less in block_sum",
        f"{_GPU}/kernels/reduce.hpp",
        "    __syncthreads();\n",
        "",
        plants="barrier",
    ),
    116: _edit(
        "Remove a branch from the contiguous kernel",
        f"{_GPU}/device/contiguous.cpp",
        "    if(i >= count)\n        return;\n",
        "",
        plants="bounds",
    ),
    118: _edit(
        "Fuse through broadcasts that keep the rank",
        _FUSE,
        "input->get_shape().lens() == ins->get_shape().lens()",
        "input->get_shape().ndim() == ins->get_shape().ndim()",
        plants="fusion",
    ),
    126: _add_test("abs", "identity"),
    OTHER_FAILURE.start: _edit(
        "Tighten the rank check in multibroadcast",
        _BROADCAST,
        "input.ndim() > lens.size()",
        "input.ndim() >= lens.size()",
    ),
    OTHER_FAILURE.stop: _edit(
        "Accept equal ranks in multibroadcast again",
        _BROADCAST,
        "input.ndim() >= lens.size()",
        "lens.size() < input.ndim()",
    ),
    149: _edit("Bump the version to 0.2.0", "CMakeLists.txt", "VERSION 0.1.0", "VERSION 0.2.0"),
    152: _edit(
        "Name the type when an initializer is refused",
        _ONNX,
        '"Only int64 initializers are supported"',
        '"Only int64 initializers are supported, not type " +\n'
        "                           std::to_string(tensor.ints(tensor_data_type).at(0))",
    ),
    157: _edit(
        "Copy the buffer directly in tolist",
        "src/py/migraphx_py.cpp",
        "    std::vector<float> values;\n"
        "    a.visit([&](auto view) { values.assign(view.begin(), view.end()); });\n"
        "    return values;\n",
        "    const auto* first = reinterpret_cast<const float*>(a.data());\n"
        "    return {first, first + a.get_shape().bytes() / sizeof(float)};\n",
        plants="script",
    ),
    166: _edit(
        "Keep the copy that a reshape needs",
        _CONTIGUOUS,
        'return user->name() == "@return";',
        'return user->name() == "reshape" or user->name() == "@return";',
        plants="layout-fix",
    ),
    172: PlannedCommit("Add the min operator", add_operator("min", "x < y ? x : y")),
}


@dataclass(frozen=True)
class ReleaseBranch:
    """A branch that leaves develop at `base`, takes some later commits, and is tagged."""

    series: str
    base: int
    backports: tuple[int, ...] = ()

    @property
    def notes(self) -> PlannedCommit:
        entry = Append("CHANGELOG.md", f"\n## Release {self.series}.0\n")
        return PlannedCommit(f"Update the changelog for {self.series}.0", (entry,))


RELEASES = (ReleaseBranch("0.1", base=6), ReleaseBranch("0.2", base=149, backports=(152,)))
