"""Each kind of case passes and fails, truly, on real MIGraphX 7.1.1."""

import numpy as np
import onnx
import pytest
from support import write_case
from support.reported_files import embedding, llama, negated_sum, save_model, with_weights
from typer.testing import CliRunner

from mgx_bisect.cases import library
from mgx_bisect.cli import app
from mgx_bisect.explain.traces import divergence, trace
from mgx_bisect.intake.draft import LARGEST_COPY
from mgx_bisect.lab.observer import Observer
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.replays.installed import Installed, InstalledCase
from mgx_bisect.sandbox.commands import Context

pytestmark = pytest.mark.slow


@pytest.fixture
def replay(cli, migraphx_image, shared_builds):
    """Adds cases, given as name=arguments, and returns the verdict and the reason for each."""

    def run(*folders, **cases):
        for name, arguments in cases.items():
            added = CliRunner().invoke(app, ["case", "add", name, *map(str, arguments)])
            assert added.exit_code == 0, added.output
        names = [*folders, *cases]
        rows = cli("replay", *names, "--image", migraphx_image, "--json").json["results"]
        return {row["case"]: f"{row['verdict']}: {row['reason']}" for row in rows}

    return run


def test_driver_cases(replay, tmp_path):
    model, fusing = negated_sum(tmp_path), "-p fuse_pointwise -p fuse_reduce"
    exponential = save_model(tmp_path / "e.onnx", [("Exp", ["x"], "z")], {"x": [9]}, {"z": [9]})
    named = "version = 1\n[host]\nkind = 'driver'\nfiles.model.path = '../sum.onnx'\n"
    seen = replay(
        write_case(tmp_path / "missing", named + "args = ['--compiled-model', 'gone.mxr']"),
        verify=[model, "--input-dim", "x=4,3", "--input-dim", "y=4,3", "--target", "host"],
        perf=[f"migraphx-driver perf {model} --ref -n 3"],
        throws=[f"migraphx-driver read {llama(tmp_path)} {fusing}"],
        flag=[f"migraphx-driver run {model} --ref --fill1 x --no-such-flag"],
        half=[f"migraphx-driver verify {exponential} --ref --fp16 --rms-tol 1e-9"],
        newer=[f"migraphx-driver read {model} -p fuse_topk"],
    )
    assert (seen["verify"], seen["perf"]) == ("good: ", "good: ")
    assert seen["throws"].startswith("bad") and "Dimensions do not match" in seen["throws"]
    assert seen["flag"].startswith("untestable") and "no flag --no-such-flag" in seen["flag"]
    assert seen["newer"].startswith("untestable") and "Unknown pass" in seen["newer"]
    assert seen["missing"].startswith("untestable") and "gone.mxr" in seen["missing"]
    assert seen["half"].startswith("bad: wrong values: RMS Error: ")


def test_passes_cases_and_their_trace(replay, home, migraphx_image, tmp_path):
    model = llama(tmp_path)
    seen = replay(
        throws=[model, "--passes", "fuse_pointwise,fuse_reduce"],
        fine=[negated_sum(tmp_path), "--passes", "fuse_pointwise,fuse_reduce"],
        shapes=[model, "--passes", "fuse_reduce,eliminate_contiguous(op_name=contiguous)"],
    )
    assert seen["throws"].startswith("bad") and "Dimensions do not match" in seen["throws"]
    assert seen["fine"] == "good: warning: the pass fuse_reduce changed nothing"
    assert seen["shapes"].startswith("good") and "Not computable: fused_reduce" in seen["shapes"]

    installed = Installed.in_image(migraphx_image, home, Context())
    repro = library.find("throws", home).select().changed(trace=True)
    failing = trace.read(
        Observer(InstalledCase(Workspace(home), installed, Settings(), repro)).observe().attachment
    )
    assert [step.name for step in failing.steps] == ["parse_onnx", "fuse_pointwise"]
    assert "simplify_reshapes" in [step.name for step in failing.steps[1].inner[2].inner]
    healthy = trace.Trace(failing.steps)
    assert [each.path for each in divergence.find(healthy, failing)] == [
        ("fuse_reduce", "rewrite_reshapes")
    ]


def test_numbers_interface_and_speed_cases(replay, tmp_path):
    x, data = np.ones(6, np.float32), tmp_path / "test_data_set_0"
    data.mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(x), data / "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(x.cumsum()), data / "output_0.pb")
    np.savez(tmp_path / "other.npz", x=x, z=np.float32([1, 2, 3, 4, 5, 9]))
    interface = "parameter x = float_type, {6}, {1}\noutput 0 = float_type, {6}, {1}\n"
    (tmp_path / "same.txt").write_text(interface)
    (tmp_path / "other.txt").write_text(interface.replace("parameter x", "parameter input"))
    model = with_weights(tmp_path)
    large = with_weights(tmp_path / "large", LARGEST_COPY // 4 + 1)
    arrays = {"甲": x, "乙": 2 * x, "z": -x}
    nodes, shapes = [("Sub", ["甲", "乙"], "z")], {"甲": [6], "乙": [6]}
    np.savez(tmp_path / "named.npz", **arrays)
    named = save_model(tmp_path / "named.onnx", nodes, shapes, {"z": [6]})
    seen = replay(
        named=[named, "--against", tmp_path / "named.npz"],
        right=[model, "--against", data],
        wrong=[model, "--against", tmp_path / "other.npz"],
        same=[model, "--check", "interface", "--against", tmp_path / "same.txt"],
        renamed=[model, "--check", "interface", "--against", tmp_path / "other.txt"],
        quick=[model, "--check", "run-time", "--limit", 10_000],
        slow=[model, "--check", "compile-time", "--limit", 1e-6],
        hungry=[large, "--check", "memory", "--limit", 10],
        unjudged=[model, "--check", "run-time"],
    )
    assert seen["right"] == seen["same"] == seen["named"] == "good: "
    assert seen["wrong"].startswith("bad: wrong values: output 0 is off by 3 at [5] (6, not 9)")
    assert seen["renamed"].startswith("bad: parameter input is missing")
    assert seen["quick"].startswith("good: run time is ")
    assert seen["slow"].startswith("bad: compile time is ")
    assert seen["hungry"].startswith("bad: peak memory is ")
    assert seen["unjudged"].startswith("untestable: run time is ")


def test_half_precision_overflows_where_the_reference_does_not(replay, tmp_path):
    nodes = [("Exp", ["x"], "e"), ("Div", ["e", "e"], "z")]
    model = save_model(tmp_path / "exp.onnx", nodes, {"x": [4]}, {"z": [4]})
    half = [model, "--check", "numbers", "--precision", "fp16"]
    seen = replay(small=half, large=[*half, "--fill", "x=20"])
    assert seen["small"] == "good: "
    assert seen["large"].startswith("bad") and "4 are NaN, where 0 should be" in seen["large"]


def test_a_model_gets_inputs_that_are_valid_for_it(replay, tmp_path):
    """With one row in a table, any index but 0 is out of range. A mask of zeros divides by zero."""
    model = embedding(tmp_path)
    sized = (model, "--input-dim", "length=64")
    seen = replay(
        bare=[*sized, "--target", "host"],
        filled=[*sized, "--target", "host", "--fill", "kinds=1"],
        half=[*sized, "--check", "numbers", "--precision", "fp16"],
        fused=[*sized, "--passes", "fuse_pointwise,fuse_reduce"],
        ranged=[model, "--input-dim", "length=2:5", "--against", "good"],
    )
    assert seen["bare"] == seen["half"] == "good: " and seen["fused"].startswith("good")
    assert seen["filled"].startswith("bad") and "Assertion" in seen["filled"]
    assert "it ran, but only a good revision" in seen["ranged"]


def test_what_the_driver_cannot_load_is_untestable(replay, tmp_path):
    script = tmp_path / "model.py"
    script.write_text(
        "p = migraphx.program()\nm = p.get_main_module()\n"
        'x = m.add_parameter("x", migraphx.shape(lens=[2]))\n'
        'm.add_instruction(migraphx.op("neg"), [x])\n'
    )
    seen = replay(
        python=[script, "--target", "host"],
        cpu=[f"migraphx-driver run {negated_sum(tmp_path)} --cpu"],
    )
    assert seen["python"].startswith("untestable") and "py" in seen["python"]
    assert seen["cpu"].startswith("untestable") and "libmigraphx_cpu.so" in seen["cpu"]
