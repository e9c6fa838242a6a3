"""`--against onnxruntime`: the real ONNX Runtime judges what MIGraphX gives."""

import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import pytest
from support import write_case
from support.reported_files import embedding, negated_sum, save_model, with_weights

from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.cases import library
from mgx_bisect.cases.case import load
from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.intake.draft import LARGEST_COPY
from mgx_bisect.migraphx.models import onnxruntime_outputs
from mgx_bisect.migraphx.models.tensors import encode
from mgx_bisect.toolchains.toolchain import Target

AGAINST = ("--against", "onnxruntime")
NUMBERS = "version = 1\n[host]\nkind = 'numbers'\nfiles.model.path = 'm.onnx'\n"
ENDLESS = """g (float[1] x) => (float[1] y) <bool yes = {1}> {
    y = Loop("", yes, x) <body = b (int64 i, bool go, float[1] a) => (bool on, float[1] z) {
        on = Identity(go)
        z = Neg(a)
    }>
}"""


def written(path, graph, head='ir_version: 8, opset_import: ["" : 13]'):
    path.parent.mkdir(exist_ok=True)
    onnx.save(onnx.parser.parse_model(f"<{head}> {graph}"), path)
    return path


def case_of(folder, keys=""):
    write_case(folder, f"{NUMBERS}against = 'onnxruntime'\n{keys}")
    return load(folder).select(Target.HOST)


def verdict(case, values):
    tensors = encode({"output float_type": np.array(values)})
    run = Observation("0", Stage.RUN, 0, "mgx-bisect: done\n", attachment=tensors)
    return case.form.oracle().tally([run]).verdict


def test_it_runs_once_for_a_model_and_its_inputs(home, tmp_path, monkeypatch):
    started, run = [], onnxruntime_outputs.run
    monkeypatch.setattr(onnxruntime_outputs, "run", lambda *a: started.append(a) or run(*a))
    with_weights(tmp_path / "c", size=3).rename(tmp_path / "c/m.onnx")
    case = case_of(tmp_path / "c", "fill.x = 10")
    library.review_files(case, home)
    assert (verdict(case, [10, 11, 12]), verdict(case, [10, 11, 13])) == ("good", "bad")
    assert verdict(case.changed(precision="fp16"), [10, 11, 12.1]) == "good"
    assert len(started) == 1
    assert verdict(case.changed(fill={"x": 1}), [1, 2, 3]) == "good"
    (tmp_path / "c/weights.bin").write_bytes(np.float32([5, 5, 5]).tobytes())
    assert verdict(case, [15, 15, 15]) == "good"


def test_weights_that_stay_outside_the_case_are_found(cli, home, tmp_path):
    size = LARGEST_COPY // 4 + 1
    cli("case", "add", "c", with_weights(tmp_path, size), *AGAINST, "--fill", "x=0", code=0)
    assert not (home.cases / "c/weights.bin").exists()
    assert verdict(library.find("c", home).select(Target.HOST), np.arange(size)) == "good"


def test_a_new_ir_version_bfloat16_and_another_shape_are_no_obstacle(home, tmp_path):
    graph = "g (bfloat16[2] x) => (bfloat16[2] y) { y = Identity(x) }"
    written(tmp_path / "c/m.onnx", graph, 'ir_version: 99, opset_import: ["" : 13]')
    assert verdict(case_of(tmp_path / "c", "fill.x = 2\ndims.x = [3]"), [2, 2, 2]) == "good"


def test_the_gpu_form_needs_no_reference_target(cli, home, tmp_path):
    cli("case", "add", "c", negated_sum(tmp_path), *AGAINST, code=0)
    host, gpu = (library.find("c", home).select(each) for each in (Target.HOST, Target.GPU))
    assert "migraphx_ref" in host.recipe.targets
    assert "migraphx_ref" not in gpu.recipe.targets


def test_outputs_may_be_stored_under_its_name(cli, home, tmp_path):
    ones = np.ones((2, 3), np.float32)
    with (tmp_path / "onnxruntime").open("wb") as file:
        np.savez(file, x=ones, y=ones, z=7 * ones)
    cli("case", "add", "c", negated_sum(tmp_path), "--against", "./onnxruntime", cwd=tmp_path)
    assert verdict(library.find("c", home).select(Target.HOST), 7 * ones) == "good"
    (tmp_path / "sum.onnx").rename(tmp_path / "m.onnx")
    np.savez(tmp_path / "z.npz", z=ones)
    (tmp_path / "c").mkdir()
    for old, new in (("z.npz", "onnxruntime"), ("m.onnx", "m.onnx")):
        (tmp_path / old).rename(tmp_path / "c" / new)
    write_case(tmp_path / "c", f"{NUMBERS}against = 'stored'\noutputs = 'onnxruntime'")
    assert verdict(load(tmp_path / "c").select(Target.HOST), ones) == "good"


def test_a_refusal_comes_before_any_clone_or_build(cli, tmp_path):
    model = save_model(tmp_path / "m.onnx", [("Nonesuch", ["x"], "y")], {"x": [1]}, {"y": [1]})
    (tmp_path / "p.ir").write_text("x = @param:x -> float_type, {2}, {1}\n@1 = @return(x)\n")
    for source, words in ((model, "Nonesuch"), (tmp_path / "p.ir", "cannot judge printed IR")):
        done = cli("run", source, *AGAINST, "--repo", tmp_path / "none", "--good", "a", code=2)
        assert "ONNX Runtime" in done.err and words in " ".join(done.err.split())


@pytest.mark.parametrize(
    ("graph", "keys", "message"),
    [
        (ENDLESS, "timeout = 2", "did not finish the model in 2 seconds"),
        ("g (float[99999, 99999, 99] x) => (float y) { y = Neg(x) }", "", "Unable to allocate"),
        ("g (string[1] x) => (string[1] y) { y = Identity(x) }", "", "not a tensor of numbers"),
    ],
)
def test_a_model_cannot_hang_or_exhaust_the_tool(home, tmp_path, graph, keys, message):
    written(tmp_path / "c/m.onnx", graph)
    with pytest.raises(BadInputError, match=message):
        library.review_files(case_of(tmp_path / "c", keys), home)


def test_a_crash_is_only_an_error(home, tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("import os\nos.abort()")
    monkeypatch.syspath_prepend(tmp_path)
    negated_sum(tmp_path / "c").rename(tmp_path / "c/m.onnx")
    with pytest.raises(BadInputError, match="crashed on the model: Aborted"):
        library.review_files(case_of(tmp_path / "c"), home)


def test_a_python_without_it_is_told_why_pip_failed(home, tmp_path, monkeypatch):
    monkeypatch.setattr(onnxruntime_outputs, "find_spec", lambda _: None)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    negated_sum(tmp_path / "c").rename(tmp_path / "c/m.onnx")
    with pytest.raises(BrokenEnvironmentError, match="No matching distribution"):
        library.review_files(case_of(tmp_path / "c"), home)


def test_reading_a_case_loads_no_numerical_library():
    code = "import sys, mgx_bisect.cases.library; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_real_migraphx_gets_the_very_same_inputs(cli, migraphx_image, shared_builds, tmp_path):
    graph = """g (float[n, 3] "a/b:0", int32[5] i, bool[4] b, float16[2] h, double s)
    => (float[n, 3] v, int32[5] w, bool[4] x, float16[2] y, double z) {
        v = Neg("a/b:0")  w = Neg(i)  x = Not(b)  y = Neg(h)  z = Neg(s)
    }"""
    kinds, data = written(tmp_path / "kinds.onnx", graph), tmp_path / "data.npz"
    opened = written(tmp_path / "open.onnx", "g (float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }")
    np.savez(data, x=np.arange(12, dtype=np.float32).reshape(4, 3))
    cases = {
        "kinds": [kinds, "--seed", 2**63 - 1, "--input-dim", "n=2"],
        "batch": [opened, "--batch", 5],
        "dynamic": [opened, "--input-dim", "x=1:4,3"],
        "stored": [opened, "--inputs", data],
        "filled": [negated_sum(tmp_path), "--fill", "y=0.5"],
        "indices": [embedding(tmp_path), "--input-dim", "length=40"],
    }
    for name, flags in cases.items():
        cli("case", "add", name, *flags, *AGAINST, "--rtol", 0, code=0)
    rows = cli("replay", *cases, "--image", migraphx_image, "--json").json["results"]
    assert {row["case"]: row["verdict"] for row in rows} == dict.fromkeys(cases, "good"), rows


@pytest.mark.slow
def test_a_bug_of_the_reference_target_shows(cli, migraphx_image, shared_builds, tmp_path):
    graph = """g (float[1,1,4,4] x) => (float[1,1,4,4] y)
    <int64[8] pads = {0,0,1,1,0,0,1,1}, float three = {3}, float[1,1,3,3] w = {1,2,3,4,5,6,7,8,9}> {
        r = Relu(x)  p = Pad(r, pads, three)  c = Conv(p, w)  y = Neg(c)
    }"""
    cli("case", "add", "c", written(tmp_path / "m.onnx", graph), *AGAINST, code=0)
    said = cli("reduce", "c", "--image", migraphx_image, code=0).out
    assert "4 nodes became 2" in said and "Pad" in said and "test.cpp was seen to fail" in said


@pytest.mark.slow
@pytest.mark.usefixtures("warm_home")
def test_a_wrong_number_is_bisected_and_reduced(cli, practice, home, tmp_path):
    nodes = [("Relu", ["x"], "r"), ("Neg", ["r"], "n"), ("Add", ["n", "y"], "a")]
    nodes += [("Mul", ["a", "x"], "z")]
    model = save_model(tmp_path / "m.onnx", nodes, {"x": [8, 9], "y": [8, 9]}, {"z": [8, 9]})
    bad = practice.planted["number"]
    where = ("--repo", practice.repo, "--builder", "local", "--skip-newest", "--target", "host")
    found = cli("run", model, *AGAINST, *where, "--good", f"{bad}~1", "--bad", bad, "--json").json
    assert found["culprit"] == bad
    said = cli("reduce", found["run"], "--name", "small", code=0).out
    assert f"test.cpp was seen to fail at {bad[:10]} and to pass at" in " ".join(said.split())
    small = home.cases / "small"
    assert [node.op_type for node in onnx.load(small / "model.onnx").graph.node] == ["Neg", "Add"]
    assert library.find("small", home).select(Target.HOST).form.against == "onnxruntime"
    assert "gold = {" in (small / "test.cpp").read_text()
