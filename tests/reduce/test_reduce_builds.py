"""`reduce` on the practice compiler, with its C++ test, and on real MIGraphX 7.1.1."""

import tomllib

import onnx
import pytest
from support import write_case
from support.reported_files import save_model

from mgx_bisect import find_culprit, reduce_run

pytestmark = pytest.mark.slow


def case_of(folder, keys):
    return write_case(folder, f"version = 1\n[host]\nfiles.model.path = 'm.onnx'\n{keys}")


@pytest.mark.usefixtures("warm_home")
def test_a_regression_comes_down_to_one_node_and_a_test(practice, tmp_path, home):
    nodes = [("Relu", ["x"], "a"), ("Add", ["a", "bias"], "b"), ("Mul", ["b", "x"], "y")]
    save_model(tmp_path / "c/m.onnx", nodes, {"x": [8, 9], "bias": [8, 1]}, {"y": [8, 9]})
    # The demo builds this driver at these commits, and a case of passes would compile a runner.
    keys = "kind = 'driver'\naction = 'read'\nargs = ['-p', 'fuse_pointwise']\nenv.UNUSED = '1'"
    case = case_of(tmp_path / "c", keys)
    bad = practice.planted["fusion"]
    options = {"repo": practice.repo, "builder": "local", "confidence": 0.5, "skip_newest": True}
    small = reduce_run(find_culprit(case=case, good=f"{bad}~1", bad=bad, **options).run)
    assert [node.operator for node in small.nodes] == ["input", "input", "Add"]
    assert "UNUSED" not in small.files["case.toml"]
    assert f"test.cpp was seen to fail at {bad[:10]} and to pass at" in small.summary
    assert 'make_op("multibroadcast", {{"out_lens", {2, 2}}})' in small.test
    assert (home.cases / small.case / "test.cpp").read_text() == small.test


def test_a_real_bug_among_300_nodes(cli, migraphx_image, tmp_path):
    def chain(first, names):
        return [("Tanh", [a], b) for a, b in zip([first, *names], names, strict=False)]

    nodes = [
        *chain("x", [f"a{i}" for i in range(190)]),
        ("Reshape", ["a189", "dims"], "split"),
        ("ReduceSum", ["a189", "axis"], "sum"),
        ("Unsqueeze", ["sum", "axes"], "wide"),
        ("Add", ["split", "wide"], "joined"),
        *chain("joined", [f"b{i}" for i in range(106)]),
    ]
    constants = {"axis": [2], "axes": [2, 4], "dims": [8, 1, 64, 1, 32]}
    shapes = {"x": [8, 1, 2048]}, {"b105": constants["dims"]}
    save_model(tmp_path / "c/m.onnx", nodes, *shapes, constants)
    keys = "kind = 'driver'\naction = 'read'\nargs = ['-p', 'fuse_pointwise', '-p', 'fuse_reduce']"
    case = case_of(tmp_path / "c", keys)
    small = cli("reduce", case, "--image", migraphx_image, "--no-test", "--json", code=0).json
    assert (small["nodes_before"], small["nodes_after"]) == (300, 3) and small["tries"] <= 30
    assert "the largest tensor went from 16,384 elements to 8." in small["summary"]
    onnx.checker.check_model(model := onnx.load(f"{small['folder']}/model.onnx"), full_check=True)
    assert [node.op_type for node in model.graph.node] == ["ReduceSum", "Unsqueeze", "Add"]


def test_a_command_is_reduced_in_an_image(cli, migraphx_image, tmp_path):
    nodes = [("Sqrt", ["x"], "a"), ("Tanh", ["a"], "b"), ("Relu", ["b"], "y")]
    save_model(tmp_path / "c/m.onnx", nodes, {"x": [2]}, {"y": [2]})
    command = 'migraphx-driver read $MGX_FILE_MODEL | grep -o "= sqrt" && exit 1; echo fine'
    keys = f"kind = 'command'\ncommand = '{command}'\nsuccess = 'fine'"
    case = case_of(tmp_path / "c", keys)
    small = cli("reduce", case, "--image", migraphx_image, "--json", code=0).json
    assert (small["nodes_after"], small["wasted_tries"]) == (1, 0)


@pytest.mark.usefixtures("shared_builds")
def test_a_real_failure_on_the_gpu_gets_its_error_its_release_and_a_host_form(
    cli, migraphx_image, tmp_path
):
    nodes = [
        ("ReduceSum", ["x", "axis"], "sum"),
        ("Unsqueeze", ["sum", "axes"], "wide"),
        ("Add", ["split", "wide"], "y"),
    ]
    inputs, constants = {"x": [2, 1, 4], "split": [2, 1, 2, 1, 2]}, {"axis": [2], "axes": [2, 4]}
    model = save_model(tmp_path / "m.onnx", nodes, inputs, {"y": inputs["split"]}, constants)
    flags = ("--image", migraphx_image, "--json")
    small = cli("reduce", model, *flags, "--gpu", "virtual", "--no-test", code=0).json
    case = tomllib.loads(small["files"]["case.toml"])
    assert case["host"]["passes"] == ["simplify_reshapes(enable_op_shape_transform_op=true)"]
    for form in (case["host"], case["gpu"]):
        assert form["bad"] == "rocm-7.1.1" and form["expect"].startswith("Assertion `x_ins")
    [replayed] = cli("replay", small["case"], "--target", "host", *flags).json["results"]
    assert replayed["verdict"] == "bad"
