"""Whole searches on the virtual GPU: Debian's real ROCm, and the practice compiler's HIP target."""

import subprocess
from pathlib import Path

import pytest
from support import write_case
from support.reported_files import save_model

from mgx_bisect.builders.build_cache import BuildCache
from mgx_bisect.home import Home

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory, compiler_cache):
    folder = tmp_path_factory.mktemp("virtual-gpu")
    (folder / "cache").mkdir()
    (folder / "cache/ccache").symlink_to(compiler_cache)
    return folder


@pytest.fixture
def home(shared_home, monkeypatch):
    """One for all these tests, so that they share their builds and configured folders."""
    monkeypatch.setenv("MGX_BISECT_DEBUG", "1")
    monkeypatch.setenv("MGX_BISECT_HOME", str(shared_home))
    # Most of their ranges are so short that each commit needs a whole build anyway.
    monkeypatch.setenv("MGX_BISECT_WITHOUT", "slices,early-build")
    return Home.find()


@pytest.fixture
def where(practice, base_image, home):
    return ("--repo", practice.repo, "--rocm", "debian")


def around(practice, bug, before=1, after=0):
    at = practice.commits.index(practice.planted[bug])
    return (
        "--good",
        practice.commits[at - before],
        "--bad",
        practice.commits[at + after],
        "--skip-newest",
    )


def test_a_whole_bisection_and_all_that_reports_it(cli, where, practice, home, monkeypatch):
    monkeypatch.setenv("MGX_BISECT_WITHOUT", "early-build")
    run = ("run", practice.cases / "practice-reduce", *where, *around(practice, "reduce", 2, 1))
    built = {entry.folder for entry in BuildCache(home).entries()}
    done = cli(*run, "--quick", "--confidence", 0.5, "--json", code=0)
    result = done.json
    assert "uses a virtual gfx942" in done.err
    assert (result["culprit"], result["virtual_gpu"]) == (practice.planted["reduce"], "gfx942")
    assert result["environment"]["build"] == "light, without MLIR"
    # Kernels were skipped on the way, and even --quick compiles them for the final pair.
    assert "bisect, kernels skipped, slice" in done.err and result["provisional"]
    log = (Path(result["logs"]) / "probes.log").read_text().splitlines()
    with_kernels = {line[:10] for line in log if "kernels skipped" not in line}
    assert with_kernels >= {result["culprit"][:10], result["parent"][:10]}
    # The driver's sources wait for a program that links every library, and none was built whole.
    assert {(p["build"], p["fallback"]) for p in result["probes"]} == {("slice", "")}
    new = [e.manifest for e in BuildCache(home).entries() if e.folder not in built]
    assert all(each["what"].startswith("slice of") for each in new if "commit" in each)
    objects = home.cache.glob("slots/*-slices-*/build/**/CMakeFiles/*.dir/**/*.o")
    assert {path.name for path in objects} == {"onnx.pb.cc.o"}
    for form in ("terminal", "markdown", "html", "junit"):
        assert "virtual gfx942" in cli("report", "--format", form, code=0).out
    assert "The search skipped kernels" in cli("report", "--format", "markdown", code=0).out
    assert "--gpu virtual:gfx942" in result["repeat"]
    explained = cli("explain", "--json", code=0).json
    assert (explained["throws_in"], explained["virtual_gpu"]) == (["gpu::lowering"], "gfx942")
    again = cli(*run, "--confidence", 0.5, "--json", code=0).json
    confirmed = {p["commit"]: p["build"] for p in again["probes"] if not p["reused"] and p["exact"]}
    assert confirmed == dict.fromkeys([result["culprit"], result["parent"]], "trimmed")
    assert (again["culprit"], again["provisional"]) == (result["culprit"], False)
    undefined = [
        name for e in BuildCache(home).entries() for name in e.manifest.get("undefined", ())
    ]
    assert any("dump_mlir" in name for name in undefined)


def test_kernels_are_compiled_throughout_if_the_bug_is_in_one(cli, where, practice, tmp_path):
    model = save_model(tmp_path / "abs.onnx", [("Abs", ["x"], "y")], {"x": [4]}, {"y": [4]})
    ends = around(practice, "kernel", 1, 1)
    result = cli("run", model, *where, *ends, "--confidence", 0.5, "--json", code=0).json
    assert result["culprit"] == practice.planted["kernel"]
    assert "absf" in result["evidence"][0]["output"]
    assert all(probe["exact"] for probe in result["probes"])


def test_a_bug_that_needs_mlir_says_so_and_shows_on_a_full_build(cli, where, practice, tmp_path):
    shape = {"x": [2, 2, 2, 2]}
    model = save_model(tmp_path / "mul.onnx", [("Mul", ["x", "x"], "y")], shape, {"y": shape["x"]})
    ends = (*around(practice, "mlir"), "--confidence", 0.5)
    light = cli("run", model, *where, *ends, "--json", code=1).json
    assert light["status"] == "not-reproduced"
    assert any("another architecture" in note for note in light["notes"])
    assert any("MLIR may be needed" in note and "--full-build" in note for note in light["notes"])
    [full] = cli("replay", model, *where, "--at", ends[3], "--full-build", "--json").json["results"]
    assert full["verdict"] == "bad" and "Invalid MLIR created" in full["reason"]


def test_a_definition_that_stands_in_makes_the_commit_untestable(cli, where, practice, tmp_path):
    model = practice.cases / "practice-reduce/model.onnxtxt"
    toml = f"[gpu]\nkind = 'driver'\nfiles.model.path = '{model}'\nenv.MIGRAPHX_TRACE_MLIR = '1'"
    context = "#include <migraphx/gpu/context.hpp>\nint main() { migraphx::gpu::context ctx; }"
    cases = [
        write_case(tmp_path / "traced", toml),
        write_case(tmp_path / "own", "[gpu]\nkind = 'cpp'\nprogram = 'a.cpp'", a_cpp=context),
    ]
    at = ("--at", practice.planted["mlir"])
    traced, own = cli("replay", *cases, *where, *at, "--json", code=1).json["results"]
    assert traced["verdict"] == "untestable"
    assert "dump_mlir" in traced["reason"] and "--full-build" in traced["reason"]
    assert own["verdict"] == "good"
    script = "migraphx-hiprtc-driver x gfx90a | head -c 4 | tail -c 3; echo $MGX_VIRTUAL_ARCH"
    shell = cli("shell", at[1], *where, "--gpu", "virtual:gfx1100", stdin=script, code=0)
    assert shell.out == "ELFgfx1100\n" and "virtual gfx1100" in shell.err


def test_a_sweep_follows_each_virtual_gpu_by_itself(cli, where, practice, tmp_path):
    clone, at = tmp_path / "clone.git", practice.commits.index(practice.planted["reduce"])
    subprocess.run(["git", "clone", "-q", "--bare", practice.repo, clone], check=True)
    gpus = ("--gpu", "virtual", "--gpu", "virtual:gfx1100")
    cases = ("--cases", practice.cases / "practice-reduce")
    for position, code in ((at - 1, 0), (at, 1)):
        move = ["git", "--git-dir", clone, "branch", "-f", "night", practice.commits[position]]
        subprocess.run(move, check=True)
        flags = ("--repo", clone, *where[2:], "--branch", "night", *cases, *gpus, "--json")
        sweep_status = cli("sweep", *flags, code=code).json
    states = {case["arch"]: case["state"] for case in sweep_status["branches"][0]["cases"]}
    assert states == {"virtual:gfx942": "newly-failing", "virtual:gfx1100": "passing"}
    assert sweep_status["changes"][0]["culprit"] == practice.planted["reduce"]
