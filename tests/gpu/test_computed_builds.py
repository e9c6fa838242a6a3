"""Wrong values and bad accesses in the practice compiler's kernels, on the virtual GPU."""

import pytest
from support.reported_files import save_model

from mgx_bisect.home import Home

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory, compiler_cache, kept_builds):
    folder = tmp_path_factory.mktemp("computed")
    (folder / "cache").mkdir()
    (folder / "cache/ccache").symlink_to(compiler_cache)
    (folder / "cache/builds").symlink_to(kept_builds)
    return folder


@pytest.fixture
def home(shared_home, monkeypatch):
    """One for all these tests. The three bugs are neighbours, so they need only four commits."""
    monkeypatch.setenv("MGX_BISECT_DEBUG", "1")
    monkeypatch.setenv("MGX_BISECT_HOME", str(shared_home))
    monkeypatch.setenv("MGX_BISECT_WITHOUT", "early-build")
    return Home.find()


@pytest.fixture
def where(practice, base_image, home):
    return ("--repo", practice.repo, "--gpu", "virtual", "--rocm", "debian", "--json")


def parent_of(practice, bug):
    return practice.commits[practice.commits.index(practice.planted[bug]) - 1]


def test_a_wrong_value_in_a_kernel_is_bisected_and_explained(cli, where, practice, tmp_path):
    nodes = [("Relu", ["x"], "r"), ("Sub", ["r", "y"], "s"), ("Neg", ["s"], "z")]
    model = save_model(tmp_path / "sub.onnx", nodes, {"x": [3, 50], "y": [3, 50]}, {"z": [3, 50]})
    ends = ("--good", parent_of(practice, "value"), "--bad", practice.planted["bounds"])
    done = cli("run", model, *where, *ends, "--quick", "--confidence", 0.5, code=0)
    result = done.json
    assert result["culprit"] == practice.planted["value"]
    assert {(p["build"], p["fallback"]) for p in result["probes"]} == {("slice", "")}
    assert "RMS Error" in result["evidence"][0]["output"]
    on_gpu = f"virtual {result['virtual_gpu']}"
    assert on_gpu in cli("report", code=0).out

    wrong = cli("explain", "--json", code=0).json["instruction"]
    assert (wrong["name"], wrong["same_inputs"], wrong["all_values"]) == ("sub_kernel", True, True)
    report = cli("report", "--format", "markdown", code=0).out
    assert f"The first instruction whose output differs, on a {on_gpu}" in report


@pytest.fixture
def at_bug_and_parent(cli, where, practice):
    def replay(model, bug):
        commits = practice.planted[bug], parent_of(practice, bug)
        return [cli("replay", model, *where, "--at", at).json["results"][0] for at in commits]

    return replay


def test_a_missing_barrier_gives_wrong_values(at_bug_and_parent, tmp_path):
    nodes = [("ReduceSum", ["x", "last"], "y")]
    model = save_model(tmp_path / "sum.onnx", nodes, {"x": [3, 256]}, {"y": [3, 1]}, {"last": [1]})
    broken, healthy = at_bug_and_parent(model, "barrier")
    assert (broken["verdict"], healthy["verdict"]) == ("bad", "good")
    assert "RMS Error" in broken["output"]


def test_an_access_past_a_buffer_names_the_kernel(at_bug_and_parent, tmp_path):
    nodes = [("Transpose", ["x"], "t"), ("Reshape", ["t", "flat"], "y")]
    model = save_model(tmp_path / "flat.onnx", nodes, {"x": [2, 3]}, {"y": [6]}, {"flat": [6]})
    broken, healthy = at_bug_and_parent(model, "bounds")
    assert (broken["verdict"], healthy["verdict"]) == ("bad", "good")
    assert "contiguous_kernel" in broken["reason"]
