"""The shapes and values that a model is given, and what else a report implies for its case."""

import json

import onnx.parser
import pytest
from support.reported_files import embedding
from typer.testing import CliRunner

from mgx_bisect.cli import app
from mgx_bisect.forms.form import ReplayPaths
from mgx_bisect.migraphx.models.dimensions import Dimensions, parse_dims
from mgx_bisect.migraphx.models.onnx_model import Model
from mgx_bisect.options import Settings
from mgx_bisect.setup.case_selection import select_case

TEXT = {"ids": ["batch", "length"], "mask": ["batch", "past + length"], "cache": ["", "past", 8]}
BUILDER = """import numpy as np
p = migraphx.program()
m = p.get_main_module()
m.add_instruction(migraphx.op("neg"), [m.add_literal(np.ones(2))])
"""
ASSERTION = "driver: src/shape.cpp:9: void migraphx::f(): Assertion `lens.size() == 2' failed."


@pytest.fixture
def add(home, tmp_path, monkeypatch):
    """Adds a case. Returns its first form and that form's command, and the warnings."""
    monkeypatch.chdir(tmp_path)
    embedding(tmp_path)

    def run(*arguments, code=0, **flags):
        words = ["case", "add", "new", "--force", "--json", *map(str, arguments)]
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert done.exit_code == code, done.output
        if code:
            return json.loads(done.stdout)["error"]
        repro = select_case(Settings(case="new", **flags), home)
        command = repro.form.command_line(ReplayPaths(repro.base, "runner", repro.files(home)))
        return repro.form, " ".join(command), " ".join(json.loads(done.stdout)["warnings"])

    return run


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x=1:4,128", ("x", ["1:4", 128])),
        ("x = [1 .. 4, 2-2]", ("x", ["1:4", 2])),
        ("x:0=1x3", ("x:0", [1, 3])),
        ("x:[1, 3]", ("x", [1, 3])),
        ("@x 1:2 3", ("x", ["1:2", 3])),
        ("past + 1=9", ("past + 1", [9])),
    ],
)
def test_dimensions_as_people_type_them(text, expected):
    assert parse_dims(text) == expected


def test_a_dimension_holds_for_every_input_that_names_it():
    found = Dimensions.of(TEXT, {"ids": [2, 16], "past": ["1:4"]}, None)
    assert found.shapes == {"ids": [2, 16], "mask": [2, "17:20"], "cache": [1, "1:4", 8]}
    assert found.assumed == {"cache[0]": 1}
    image = Dimensions.of({"x": ["n", "num_channels", "height", "width"]}, {"width": [9]}, None)
    assert image.shapes == {"x": [1, 3, 224, 9]}


@pytest.mark.parametrize(
    ("inputs", "body", "flags", "said"),
    [
        (
            "float[N,C,H,W] x, float[8,2,3,3] w",
            "Conv<group = 2>(c, w)",
            (),
            "N=1, C=4, H=224, W=224",
        ),
        ("float[?,?] x, float[5,7] w", "MatMul(c, w)", (), "x[0]=1, x[1]=5"),
        ("float[N,K] x, float[5,7] w", "Gemm<transB = 1>(c, w)", (), "N=1, K=7"),
        ("float[] x", "Neg(c)", (), "no shape for x"),
        ("float[2,8] x", "Neg(c)", ("--input-dim", "x=3,8"), "[2, 8], and it is given [3, 8]"),
    ],
)
def test_what_is_assumed_fits_the_weights_and_is_said(add, inputs, body, flags, said):
    graph = f"g ({inputs}) => (float[] y) {{ c = Mul(x, x) y = {body} }}"
    onnx.save(onnx.parser.parse_model(f'<opset_import: ["" : 13]> {graph}'), "mine.onnx")
    assert said in add("mine.onnx", *flags)[2]


def test_indices_and_masks_are_found_from_the_graph(tmp_path):
    model = Model.read(embedding(tmp_path))
    assert (model.indices, model.ones) == ({"tokens": 3, "kinds": 1}, ("attention_mask",))


def test_the_driver_gets_valid_integers_unless_it_is_given_others(add):
    _, command, warnings = add("text.onnx", "--fill", "tokens=1")
    assert command.endswith("--fill1 tokens --fill0 kinds --fill1 attention_mask")
    assert "assumed: batch_size=1, length=1" in warnings
    pasted = add("migraphx-driver run text.onnx --fill1 tokens kinds --input-dim @kinds 2 5")
    assert "--fill0" not in pasted[1] and "@tokens 2 5" in pasted[1] and not pasted[2]
    assert "only with 0 or 1" in add("text.onnx", "--fill", "tokens=2", code=2)


def test_the_runner_gets_the_limits_of_indices(add):
    command = add("text.onnx", "--against", "good", "--input-dim", "length=2:7")[1]
    for word in ("range=1 1 2 7@kinds", "fill=1.0@attention_mask", "below=3@tokens"):
        assert word in command


def test_batch_sets_the_batch_and_not_the_length(add):
    _, command, warnings = add("text.onnx", "--batch", 4)
    assert "@tokens 4 1" in command and "assumed: length=1" in warnings
    assert "assumed: length=4" in add("migraphx-driver run text.onnx --batch 4")[2]


def test_flags_of_a_run_override_the_case(add):
    command = add("text.onnx", input_dim=("length=1:8",), fill=("kinds=1",))[1]
    assert "--dyn-input-dim @tokens [1, {min:1, max:8}]" in command and "--fill1 kinds" in command


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--input-dim", "lenght=3"), "nearest valid choice is 'length'"),
        (("--input-dim", "length=3,4"), "takes one size or range"),
        (("--input-dim", "tokens=4:1,2"), "'4:1' is neither"),
        (("--input-dim", "tokens=4"), "tokens has 2 dimensions, [batch_size, length]"),
        (("--fill", "token=1"), "nearest valid choice is 'tokens'"),
        (("--passes", "gpu::fuse_mlir"), "gpu::fuse_mlir is a pass of a target"),
        (("--passes", "fuse_reduce", "--arch", "gfx942"), "An architecture is for a GPU form"),
    ],
)
def test_each_error_names_its_cause(add, arguments, cause):
    assert cause in add("text.onnx", *arguments, code=2)


def test_verify_is_not_trusted_to_quantize(add):
    _, command, warnings = add("text.onnx", "--precision", "int8")
    assert "migraphx-driver run " in command and "--int8" in command
    assert "does not quantize to int8" in warnings
    _, command, warnings = add("migraphx-driver verify text.onnx --fp8")
    assert "migraphx-driver verify " in command and "tests fp32" in warnings


def test_the_cpu_target_is_refused_in_an_image_that_cannot_build_it(add, cli):
    assert "oneDNN" in add("migraphx-driver run text.onnx --cpu")[2]
    assert "oneDNN" in cli("run", "new", "--good", "a", code=2).err


def test_a_script_that_only_builds_a_program_is_compiled_by_the_driver(add, tmp_path):
    (script := tmp_path / "model.py").write_text(BUILDER)
    form, command, _ = add(script)
    assert "migraphx-driver compile " in command and form.pip_requirements() == ("numpy",)
    assert "migraphx_py" in form.recipe(tmp_path).targets
    script.write_text(f"import migraphx\n{BUILDER}p.compile(migraphx.get_target('ref'))")
    assert add(script)[0].kind == "script"
    script.write_text(f"import migraphx\n{BUILDER}assert p.get_output_shapes()")
    assert add(script)[0].kind == "script"


@pytest.mark.parametrize(
    ("arguments", "flags", "expected"),
    [
        ((f"$ migraphx-driver run text.onnx\n{ASSERTION}",), {}, True),
        (("text.onnx", "--expect", "Assertion .* failed"), {}, True),
        (("text.onnx", "--assertions"), {}, True),
        (("text.onnx",), {"assertions": True}, True),
        (("text.onnx",), {"expect": "Assertion `x"}, True),
        (("text.onnx", "--expect", "AssertionError"), {}, False),
        (("text.onnx",), {}, False),
    ],
)
def test_a_report_of_an_assertion_is_built_with_them(add, tmp_path, arguments, flags, expected):
    assert add(*arguments, **flags)[0].recipe(tmp_path).assertions is expected
