"""Reading printed IR. printed_ir/ has what MIGraphX 7.1.1 printed for two small models."""

import random
import re
import textwrap
from pathlib import Path

import pytest

from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.pasted import LARGEST_TEXT
from mgx_bisect.migraphx import ir
from mgx_bisect.migraphx.ir import Range, Shape, attributes, literals
from mgx_bisect.migraphx.ir.encoding import encode
from mgx_bisect.migraphx.ir.unfusing import unfused

FUSED = (Path(__file__).parents[1] / "support/printed_ir/fused.ir").read_text()
LOOP = (Path(__file__).parents[1] / "support/printed_ir/loop.ir").read_text()
F4 = "float_type, {4}, {1}"
X = f"x = @param:x -> {F4}\n"
SMALL = f"{X}@1 = relu(x) -> {F4}\n@2 = neg(@1) -> {F4}\n@3 = @return(@2)\n"
LOWERED = f"""module: "main"
@0 = check_context::migraphx::gpu::context -> float_type, {{}}, {{}}
{X}@2 = gpu::code_object[code_object=4608,symbol_name=relu_kernel,](x) -> {F4}: 0.02ms, 90%
"""


def each_line(change, text=FUSED):
    return "\n".join(map(change, text.splitlines()))


def operators(module):
    return [each.operator.name for each in module.instructions]


def test_a_program_is_printed_as_it_was_read():
    program = ir.parse(FUSED)
    assert ir.render(program) == FUSED
    assert program.parameters["x"] == Shape("float_type", (2, 3, 8, 8), (192, 64, 8, 1))
    assert program.notes == (
        "The IR leaves out the values of 2 literals (128 numbers), so they are invented. A bug "
        "that depends on them may not show.",
    )


PASTED = {
    "among the driver's lines": f"Reading: m.onnx\n{FUSED}\n[ MIGraphX ] Complete(0.1s): read\n",
    "in Markdown": f"Here, @5 = the weights:\n```\n{FUSED}```\nand @6 = a convolution.",
    "quoted": each_line("> {}".format),
    "indented": each_line("\t  {}".format),
    "with times": each_line("2026-01-02T03:04:05.678Z [info] [main.cpp:7] {}".format),
    "with line numbers": "\n".join(f"{i}: {x}" for i, x in enumerate(FUSED.split("\n"))),
    "with log lines between": each_line("{}\nMIOpen(HIP): Warning [Find] n = 3 (of 4)".format),
    "double spaced": each_line("{}\n".format),
    "on one line": FUSED.replace("\n", " "),
    "with escaped line breaks": FUSED.replace("\n", "\\n"),
    "coloured": each_line("\x1b[32m{}\x1b[0m".format),
    "from Windows": "\ufeff" + FUSED.replace("\n", "\r\n"),
    "from a browser": re.sub('"(.*)"', r"“\1”", FUSED).replace(" ", "\u00a0"),
    "by ROCm 6.1": each_line(lambda x: x + ", target_id=0" * (" = " in x)),
    "with debug symbols": each_line(lambda x: x + " # /conv/Conv, @output_0:y" * (" = " in x)),
    "with a comment": FUSED.replace(
        "\n@9", '\n@21 = @comment[a]: {"b":1} -> float_type, {}, {}\n@9'
    ),
    "with timings": each_line(lambda x: x + ": 0.0012ms, 2%" * (" = " in x)),
    "before its lowered form": FUSED + LOWERED,
    "after its lowered form": LOWERED + FUSED,
}


@pytest.mark.parametrize("how", PASTED)
def test_what_surrounds_the_ir_does_no_harm(how):
    assert ir.looks_like_ir(PASTED[how])
    assert ir.render(ir.parse(PASTED[how])) == FUSED


@pytest.mark.parametrize("margin", ["", "> "])
def test_lines_may_be_wrapped_at_any_width(margin):
    for width in range(30 + len(margin), 131, 7):
        by_terminal = re.sub(rf"(.{{{width}}})(?=.)", "\\1\n", FUSED)
        by_editor = each_line(lambda x, n=width: textwrap.fill(x, n, break_long_words=False))
        for text in (by_terminal, by_editor):
            assert ir.render(ir.parse(each_line(f"{margin}{{}}".format, text))) == FUSED, width


def test_a_trace_gives_its_first_whole_program():
    submodule = f"Pass: id\n@0 = tanh(?) -> {F4}\n@1 = @return(@0)\n\nValidate ...\n\n"
    later = SMALL.replace("neg", "abs")
    trace = f'{submodule}Pass: id\n{SMALL}\nPass: id\nmodule: "main"\n{SMALL}'
    program = ir.parse(f'{trace}\nPass: other\nmodule: "main"\n{later}@4 = cut(sho')
    assert operators(program.main) == ["@param", "relu", "neg", "@return"]
    assert program.notes == ("The text prints several programs. The one at line 14 is used.",)


def test_a_prefix_of_the_main_module_is_dropped():
    assert ir.parse(re.sub(r"@(\d)", r"main:@\1", SMALL)) == ir.parse(SMALL)


def test_instructions_that_were_printed_one_by_one_are_put_in_order():
    x, relu, neg, _ = SMALL.splitlines(keepends=True)
    assert ir.parse(f"match: {neg}input: {relu}{neg}{x}") == ir.parse(x + relu + neg)


def test_a_listing_from_after_a_pass_is_not_joined_to_the_one_before():
    before = "".join(f"@{n} = relu(@{n - 1}) -> {F4}\n" for n in (7, 8, 9))
    program = ir.parse(f"{before}becomes\n@5 = neg(@4) -> {F4}\n@6 = neg(@5) -> {F4}")
    assert operators(program.main) == ["@param", "relu", "relu", "relu"]
    assert "several programs. The one at line 1" in program.notes[0]
    program = ir.parse(f"{before}where\n@6 = @literal{{1, 2, 3, 4}} -> {F4}")
    assert operators(program.main) == ["@literal", "relu", "relu", "relu"]


def test_a_lowered_instruction_may_have_any_attributes():
    text = f"@1 = gpu::convolution[op={{padding={{0, 0}}}},solution={{size: 4}}](@0) -> {F4}"
    assert ir.looks_like_ir(text)
    assert ir.parse(text).lowered.operator.name == "gpu::convolution"


def test_instructions_without_names_are_connected_by_their_operators():
    program = ir.parse(
        f"@param:x -> {F4}\nrelu(@param:x) -> {F4}\nrelu(@param:y) -> {F4}\n"
        f"ins=softmax[axis=0](mul) -> {F4}\n"
        "concat[axis=0](relu, relu, softmax[axis=0]) -> float_type, {12}, {1}\n"
    )
    assert program.main.instructions[-1].inputs == ("@2", "@3", "@4")
    assert set(program.parameters) == {"x", "y", "input1"}
    assert "printed without names" in program.notes[0]


@pytest.mark.parametrize(
    "text",
    ["", "x = @param: speed", "@1 = 2 + 3", f"// convert[target_type=2] -> {F4}", "a = f(b) -> c"],
)
def test_other_text_is_not_taken_for_ir(text):
    assert not ir.looks_like_ir(text)


@pytest.mark.parametrize(
    "name", ["main:#output_0", "past.0.key", "a b", "a,b", "f(x)", "0", "入力"]
)
def test_a_parameter_may_have_any_name(name):
    program = ir.parse(SMALL.replace("x", name))
    assert list(program.parameters) == [name] and not program.notes
    assert program.main.instructions[1].inputs == (name,)


@pytest.mark.parametrize(
    ("printed", "optimals"),
    [
        ("dynamic, half_type, {[ 1, 4, {2, 3} ], [ 8, 8, {} ]}", (2, 3)),
        ("dynamic, half_type, {[1, 4, 2], [8, 8, 0]}", (2,)),
        ("dynamic, half_type, {[1..4], 8}", ()),
        ("half_type, {batch[1..4], 8}, {8, 1}", ()),
    ],
)
def test_dynamic_shapes_of_every_age(printed, optimals):
    program = ir.parse(SMALL.replace(F4, printed))
    assert program.parameters["x"] == Shape(
        "half_type", ranges=(Range(1, 4, optimals), Range(8, 8))
    )
    assert ("became plain ranges: batch" in "".join(program.notes)) == ("batch" in printed)


@pytest.mark.parametrize(
    ("printed", "sizes", "guessed"),
    [
        ("float_type, {n, 3}, {3, 1}", [(4, 4), (3, 3)], "n"),
        ("float_type, {3, in}, {in, 1}", [(3, 3), (4, 4)], "in"),
        ("float_type, {m[1..2], 2*n + 1}, {2*n + 1, 1}", [(1, 2), (9, 9)], "2*n + 1"),
        ("float_type, {(n**2 - 1)/2}, {1}", [(7, 7)], "(n**2 - 1)/2"),
        ("dynamic, float_type, {[1..2], n}", [(1, 2), (4, 4)], "n"),
        ("float_type, {n[8..8], 3}, {3, 1}", [(8, 8), (3, 3)], None),
        ("float_type, {2, 3}, {n, 1}", [(2, 2), (3, 3)], None),
    ],
)
def test_a_symbol_that_is_printed_without_its_value_is_guessed(printed, sizes, guessed):
    program = ir.parse(SMALL.replace(F4, printed))
    assert program.parameters["x"].ranges == tuple(Range(*size) for size in sizes)
    said = re.search(r"guessed to be 4: (.*?)\. If", " ".join(program.notes))
    assert (said and said[1]) == guessed


@pytest.mark.parametrize(
    ("attribute", "values"),
    [
        ("out_dyn_dims={[ 1, 4, {} ], [ 3, 3, {} ]}", [Range(1, 4), Range(3, 3)]),
        ("out_dyn_dims={[1..4], 3}", [Range(1, 4), Range(3, 3)]),
        ("out_dyn_dims={2, 3}", [Range(2, 2), Range(3, 3)]),
        ("out_dyn_dims={2*m[2..8], n, 3}", [Range(2, 8), Range(4, 4), Range(3, 3)]),
        ("out_dyn_dims={}", []),
        ("out_lens={2, 3}", [2, 3]),
        ("dims={m[1..4], n, 3, -1}", [Range(1, 4), Range(4, 4), 3, -1]),
    ],
)
def test_a_fixed_dynamic_dimension_in_an_attribute_is_a_range(attribute, values):
    program = ir.parse(f"{X}@1 = some_operator[{attribute}](x) -> {F4}")
    assert list(attributes.typed(program.main.instructions[1]).values()) == [values]
    assert ("guessed to be 4: n." in " ".join(program.notes)) == (" n," in attribute)
    assert ir.parse(ir.render(program)) == program


def test_attributes_get_their_types():
    line = f"@1 = pooling[mode=max,a={{-1, 2}},b=-3.40282e+38,c=nullopt,d={F4},to_type=2,e=word](x)"
    assert attributes.typed(
        ir.parse(f"{X}{line} -> half_type, {{4}}, {{1}}").main.instructions[1]
    ) == {
        "mode": attributes.Choice("max", 1),
        "a": [-1, 2],
        "b": -(2 - 2**-23) * 2**127,
        "c": None,
        "d": Shape("float_type", (4,), (1,)),
        "to_type": attributes.TypeName("half_type"),
        "e": "word",
    }


@pytest.mark.parametrize(
    ("line", "lens", "strides", "guessed"),
    [
        ("relu(@7) -> float_type, {2, 3}, {1, 2}", (2, 3), (1, 2), False),
        ("transpose[permutation={1, 0}](@7) -> float_type, {2, 3}, {1, 2}", (3, 2), (2, 1), False),
        ("broadcast[axis=1](@7) -> float_type, {2, 3, 4}, {0, 1, 0}", (3,), (1,), False),
        ("multibroadcast(@7) -> float_type, {2, 3, 4}, {0, 1, 0}", (3, 1), (1, 1), False),
        ("unsqueeze[axes={0}](@7) -> float_type, {1, 3}, {3, 1}", (3,), (1,), False),
        ("squeeze[axes={-1}](@7) -> float_type, {3}, {1}", (3, 1), (1, 1), False),
        ("concat[axis=0](x,@7) -> float_type, {9}, {1}", (5,), (1,), False),
        ("reshape[dims={2, 3}](@7) -> float_type, {2, 3}, {3, 1}", (6,), (1,), True),
        ("reduce_max[axes={1}](@7) -> float_type, {2, 1}, {1, 1}", (2, 4), (4, 1), True),
        ("slice[axes={1},starts={1}](@7) -> float_type, {2, 3}, {8, 1}", (2, 8), (8, 1), True),
        ("dot(@7,@6) -> float_type, {2, 3}, {3, 1}", (2, 4), (4, 1), True),
        (
            "convolution[padding={1, 1},stride={1},dilation={1},group=1](@7,@6) -> "
            "float_type, {1, 2, 8}, {16, 8, 1}",
            (1, 4, 8),
            (32, 8, 1),
            True,
        ),
    ],
)
def test_a_missing_input_becomes_a_parameter(line, lens, strides, guessed):
    program = ir.parse(f"{X}@8 = {line}")
    assert program.parameters["input7"] == Shape("float_type", lens, strides)
    [note] = [each for each in program.notes if "input7" in each]
    assert ("guessed shapes" in note) == guessed


def test_a_shape_that_follows_from_a_guess_is_a_guess():
    [note] = ir.parse("@8 = dot(@6,@7) -> float_type, {2, 3}, {3, 1}").notes
    assert "guessed shapes: input6 (float_type, [2, 4]); input7 (float_type, [4, 3])" in note


def test_an_instruction_that_cannot_be_made_gives_way_to_a_parameter():
    for line in ("gather[axis=0](@5,x)", "fused_concat[axis=0](x), [a, b]"):
        program = ir.parse(f"{X}@8 = {line} -> {F4}\n@9 = add(@8,x) -> {F4}")
        assert operators(program.main) == ["@param", "@param", "add"]
        assert program.notes[0].endswith(f"{line.partition('[')[0]} at line 2.")


def test_every_unused_result_of_a_fragment_is_returned():
    program = ir.parse(f"{X}@1 = relu(x) -> {F4}\n...\n@9 = neg(x) -> {F4}")
    assert str(program.main.instructions[-1]).endswith("@return(@1,@9)")


def test_fused_modules_that_are_not_printed_are_invented():
    program = ir.parse(
        f"{X}@1 = fused_reduce[axes={{0}}](x), [main:pointwise1:main:reduce_max0] -> {F4}\n"
        "@2 = pointwise(@1,x), [main:pointwise2] -> half_type, {4}, {1}"
    )
    main, invented = map(operators, program.modules)
    assert main == ["@param", "reduce_max", "multibroadcast", "add", "pointwise"]
    assert invented == ["@param", "@param", "convert", "convert", "add", "@return"]
    assert "main:pointwise2" in program.notes[0] and "line 2" in program.notes[1]


def made_parameters(program):
    return re.findall(r'(?m)^parameter \d+ \d+ "(\w+)"', encode(program))


def test_parameters_are_made_oldest_first():
    assert made_parameters(ir.parse(LOOP)) == ["a", "b", "i", "c", "u", "v"]
    invented = ir.parse(f"{X}@1 = pointwise(x,x), [main:pointwise0] -> {F4}")
    assert made_parameters(invented) == ["x", "x0", "x1"]


def test_fusion_can_be_undone():
    program = unfused(ir.parse(FUSED))
    assert [each.name for each in program.modules] == ["main", "If_25_if", "If_25_else"]
    assert operators(program.modules[1]) == ["neg", "@return"]
    named = {each.name: each for each in program.instructions}

    def formula(name, depth):
        each = named[name]
        inputs = ", ".join(formula(n, depth - 1) for n in each.inputs if depth)
        return each.operator.name + f"({inputs})" * bool(inputs)

    assert (
        formula("@12", 3)
        == "transpose(mul(sub(reshape, multibroadcast), multibroadcast(@literal)))"
    )
    assert "partly compiled" in program.notes[-1]
    assert unfused(program) is program


def test_invented_indices_are_in_range():
    program = ir.parse(
        f"{X}@1 = @literal{{ ... }} -> int64_type, {{12}}, {{1}}\n"
        "@2 = reshape[dims={3, 4}](@1) -> int64_type, {3, 4}, {4, 1}\n"
        "@3 = gather[axis=0](x,@2) -> float_type, {3, 4}, {4, 1}"
    )
    assert literals.invented(program) == {"@1": (0, 4)}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("@1 = relu(x) -> float_type, {4}", "expected ',' and the strides, but found the end"),
        ("@1 = relu(x) -> float_type, {4, 1}, {1}", "one stride for each length"),
        ("@1 = relu(x) -> float_type, {4k}, {1}", "expected ',' or '}', but found 'k"),
        ("@1 = relu(x) -> float_type, {-4}, {1}", "expected a whole number, but found '-4"),
        ("@1 = relu(x) -> float_type, {a lot}, {1}", "expected a dimension, but found 'a lot'"),
        ("@1 = relu(x) -> float_type, {n/0}, {1}", "expected a dimension, but found 'n/0'"),
        ("@1 = relu(x) -> float_type, {n**n**n**n}, {1}", "expected a dimension"),
        (f"@1 = relu(x) =>> {F4}", "expected '->', but found '=>>"),
        (f"@1 = relu(x -> {F4}", "expected inputs that end with ')'"),
        (f"@1 = concat[axis=0](x,...) -> {F4}", "an input is left out"),
        (f"@1 = slice[axes={{0}},...](x) -> {F4}", "expected an attribute"),
        (f"@1 = @literal{{1, 2}} -> {F4}", "has 4 elements, and it gives 2"),
        (f"@1 = relu(x) -> {F4};@2 = neg(@1) -> {F4}", "several instructions"),
        (f"@1 = relu(x) -> {F4};y = @param:y -> {F4}", "several instructions"),
        (f"y = @param:y float_type; z = @param:z -> {F4}", "several instructions"),
        (f"@1 = relu(@1) -> {F4}", "@1 is used before it is defined"),
        (f"@1 = gather[axis=0](@8,@9) -> {F4}", "Add the lines that define them"),
        (f"@1 = if(x), [then, else] -> [{F4}]", "the modules of if are not printed"),
        (f"@1 = a[b={'{' * 99}](x) -> {F4}", "nested more than 16 deep"),
        (f"@1 = a({'x,' * 60_000}x) -> {F4}", "longer than 100,000 characters"),
    ],
    ids=lambda text: text[:40],
)
def test_an_error_gives_the_line_and_the_cause(line, cause):
    with pytest.raises(BadInputError, match=rf"^ir\.txt, line 3: .*{re.escape(cause)}"):
        ir.parse(f"Reading: model.onnx\n{X}{line}\n", "ir.txt")


def test_a_text_with_no_ir_or_too_much_is_refused():
    with pytest.raises(BadInputError, match="has no instruction such as"):
        ir.parse("Segmentation fault")
    with pytest.raises(BadInputError, match="larger than 8 MB"):
        ir.parse(SMALL + " " * LARGEST_TEXT)


def damaged(rng):
    """The sample, or some lines of it, with a few of its words lost, repeated or replaced."""
    lines = FUSED.splitlines(keepends=True)
    start = rng.choice([0, rng.randrange(len(lines))])
    kept = [x for x in lines[start : start + rng.choice([4, 12, 99])] if rng.random() > 0.05]
    words = re.findall(r"\w+|\W", "".join(kept)) or [""]
    odd = [
        "",
        "0",
        "-1",
        "9" * 25,
        "?",
        "nan",
        "\x00",
        "٣",
        "²",
        "tuple_type",
        "{}",
        "[]",
    ]
    for _ in range(rng.randrange(4)):
        at = rng.randrange(len(words))
        numbers = [i for i, word in enumerate(words) if word.isdecimal()] or [at]
        if rng.random() < 0.5:
            words[rng.choice(numbers)] = str(rng.randrange(20))
        else:
            words[at : at + rng.randrange(3)] = [rng.choice(rng.choice([odd, words]))]
    return "".join(words)


def test_damaged_ir_gives_a_whole_program_or_names_a_line():
    accepted = 0
    for seed in (*range(600), 7136, 8483, 16727, 16966, 18984, 19730):  # and six rare kinds
        text = damaged(random.Random(seed))
        try:
            program = ir.parse(text)
        except BadInputError as error:
            line = re.match(r"The IR(?:, line (\d+): | has no instruction)", str(error))
            assert line and 1 <= int(line[1] or 1) <= text.count("\n") + 1, seed
            continue
        if not program.lowered:
            accepted += 1
            for each in (program, unfused(program)):
                defined = [instruction.name for instruction in each.instructions]
                assert len(set(defined)) == len(defined), seed
                assert {n for i in each.instructions for n in i.inputs} <= set(defined), seed
                assert encode(each).encode().endswith(b"end\n"), seed
            assert ir.parse(ir.render(program)).modules == program.modules, seed
    assert 150 < accepted < 600
