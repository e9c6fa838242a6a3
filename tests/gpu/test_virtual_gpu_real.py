"""The virtual GPU under real MIGraphX 7.1.1, in an image that has none of ROCm's headers."""

from pathlib import Path

import onnx
import onnx.parser
import pytest
from support import write_case

from mgx_bisect.home import packaged
from mgx_bisect.toolchains.architectures import ARCHITECTURES

pytestmark = pytest.mark.slow
HEADER = '<ir_version: 8, opset_import: ["" : 13]>'
# A convolution and a pooling go to MIOpen, the product to a BLAS library, and the rest to hipRTC.
HEALTHY = """g (float[batch,4,8,8] x, float[4,4,3,3] w, float[64,16] b) => (float[batch,16] y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, w)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
    f = Flatten(p)
    m = MatMul(f, b)
    y = Tanh(m)
}"""
RELU = "g (float[batch,3] x) => (float[batch,3] y) { y = Relu(x) }"
CONTEXT = r"""
#include <migraphx/generate.hpp>
#include <migraphx/gpu/context.hpp>
#include <migraphx/gpu/hip.hpp>
#include <cstring>
#include <iostream>
#include <unistd.h>
int main(int, char** argv) {
    migraphx::gpu::context ctx;
    auto& device = ctx.get_current_device();
    // Newer commits move the libraries to the caller's stream for an asynchronous run, and back.
    hipStream_t own = ctx.get_stream().get(), callers = nullptr;
    if(hipStreamCreate(&callers) != hipSuccess or callers == own)
        return 1;
    for(hipStream_t stream : {callers, own})
        if(miopenSetStream(ctx.get_stream().get_miopen(), stream) != 0 or
           rocblas_set_stream(ctx.get_stream().get_rocblas(), stream) != 0)
            return 1;
    ctx.wait_for(callers);
    ctx.finish_on(callers);
    std::cout << device.get_gfx_name() << " " << device.get_cu_count() << " "
              << device.get_wavefront_size() << std::endl;
    const std::string what = argv[1];
    if(what == "uncovered")
        return std::system((std::string{argv[0]} + " child > /dev/null 2>&1").c_str()) * 0;
    if(what == "child")
        (void)hipDeviceReset();
    if(what == "escapes")
        return std::system("env -u LD_PRELOAD migraphx-driver compile --test --gpu") != 0;
    if(what == "values" or what == "slow") {
        auto host = migraphx::fill_argument({migraphx::shape::float_type, {4}}, 7);
        auto buffer = migraphx::gpu::allocate_gpu(host.get_shape());
        migraphx::gpu::gpu_copy(ctx, migraphx::gpu::to_gpu(host), buffer);
        if(migraphx::gpu::from_gpu(buffer).at<float>(3) != 7)
            return 1;
    }
    if(what == "slow" or what == "hangs")
        pause();
}
"""


def model(folder, name, text):
    onnx.save(onnx.parser.parse_model(f"{HEADER}\n{text}"), path := folder / f"{name}.onnx")
    return path


@pytest.fixture
def replay(cli, migraphx_image, shared_builds):
    def run(*arguments, code=None):
        done = cli("replay", *arguments, "--image", migraphx_image, "--json", code=code)
        return done.json.get("results", done.json)

    return run


def test_the_stored_cases_show_their_reported_failures(replay):
    cases = ("llama-reshape", "concat-nhwc", "stride-error")
    llama, concat, stride = results = replay(*cases, "--gpu", "virtual:gfx1100", code=1)
    assert [each["verdict"] for each in results] == ["bad", "bad", "good"]
    assert "pointwise: Dimensions do not match" in llama["reason"]
    assert "Shapes are not in standard layout" in concat["reason"]
    assert "main:#output_1: half_type, {4, 12, 64}, {768, 64, 1}" in stride["output"]
    assert {(each["virtual_gpu"], each["facts"]["gpu"]) for each in results} == {
        ("gfx1100", "virtual")
    }


def test_a_model_that_only_the_gpu_compiler_rejects_is_bad(cli, replay, migraphx_image, tmp_path):
    text = (packaged("cases") / "concat-nhwc/model.onnxtxt").read_text().partition("]>\n")[2]
    rejected = model(tmp_path, "mine", text)
    done = cli("replay", rejected, "--image", migraphx_image, code=1)
    assert "uses a virtual gfx1100" in done.err
    assert "mine.onnx (gpu form, virtual GPU): bad" in done.out
    assert "not in standard layout" in Path(done.out.split("Log: ")[1].split()[0]).read_text()
    cli("case", "add", "mine", rejected, code=0)
    assert replay("mine", code=1)[0]["virtual_gpu"] == "gfx1100"
    [host] = replay("mine", "--target", "host", code=0)
    assert host["virtual_gpu"] is None and "says nothing of the GPU compiler" in host["notes"][0]


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
def test_a_healthy_model_passes(replay, tmp_path, arch):
    [seen] = replay(model(tmp_path, "mine", HEALTHY), "--gpu", f"virtual:{arch}", code=0)
    for part in ("gpu::convolution", "gpu::pooling", "gemm", "gpu::code_object"):
        assert part in seen["output"]
    assert "assumed: batch=1" in seen["notes"][1]


def test_verify_and_perf_are_judged_by_what_it_can_show(cli, replay, tmp_path):
    relu = model(tmp_path, "relu", RELU)
    for action in ("verify", "perf"):
        cli("case", "add", action, f"migraphx-driver {action} {relu} --gpu", code=0)
    verify, perf = replay("verify", "perf", code=0)
    assert "passed successfully" in verify["output"] and "gpu values" not in perf["facts"]
    assert "the times that it prints mean nothing" in perf["notes"][-1]


def test_dynamic_dimensions_reach_the_driver_and_the_runner(cli, replay, tmp_path):
    relu, ranged = model(tmp_path, "relu", RELU), ("--input-dim", "batch=2:3")
    cli("case", "add", "time", relu, *ranged, "--check", "compile-time", "--limit", 1e6, code=0)
    cli("case", "add", "driver", relu, *ranged, code=0)
    driver, time = replay("driver", "time", "--gpu", "virtual", code=0)
    assert "select_module" in driver["output"] and "compile time is" in time["reason"]
    # Running it needs a buffer for an output parameter that is a tuple.
    toml = (
        f"[gpu]\nkind = 'passes'\nfiles.model.path = '{relu}'\ndims.x = ['2:3', 3]\n"
        "passes = ['eliminate_identity']"
    )
    assert "dynamic" in replay(write_case(tmp_path / "passes", toml), code=0)[0]["output"]


def test_a_program_sees_the_device_and_cannot_get_past_it(replay, tmp_path):
    def case(what, arch="gfx1100"):
        toml = f"[gpu]\nkind = 'cpp'\nprogram = 'a.cpp'\nargs = ['{what}']\narch = '{arch}'"
        return write_case(tmp_path / f"{what}-{arch}", toml, a_cpp=CONTEXT)

    seen = replay(*(case("look", arch) for arch in ARCHITECTURES), code=0)
    assert [each["output"].strip() for each in seen] == [
        *("gfx90a 104 64", "gfx942 304 64", "gfx950 256 64", "gfx1030 30 32"),
        *("gfx1100 48 32", "gfx1151 20 32", "gfx1201 32 32"),
    ]
    uncovered, escapes = replay(case("uncovered"), case("escapes"), code=1)
    assert (uncovered["verdict"], uncovered["ending"]) == ("untestable", "exit 0")
    assert uncovered["reason"] == "the virtual GPU does not cover hipDeviceReset"
    assert escapes["verdict"] == "untestable" and "past the virtual GPU" in escapes["reason"]
    [reads] = replay(case("values"), code=0)
    for what in ("slow", "hangs"):
        with (case(what) / "case.toml").open("a") as toml:
            toml.write("\nneeds = 'values'\ntimeout = 2")
    slow, hangs = replay(tmp_path / "slow-gfx1100", tmp_path / "hangs-gfx1100", code=1)
    assert (slow["verdict"], hangs["verdict"]) == ("untestable", "bad")
    assert (reads["facts"]["gpu values"], seen[0]["facts"].get("gpu values")) == ("computed", None)


def test_results_that_a_kernel_copies_to_the_host_count_as_read(replay, tmp_path):
    relu = model(tmp_path, "relu", RELU)
    check = f"migraphx-driver run {relu.name} --gpu --enable-offload-copy && false"
    toml = f"[gpu]\nkind = 'command'\nfiles.m.path = '{relu}'\nlinks.'relu.onnx' = 'm'\n"
    case = write_case(tmp_path / "case", f"{toml}command = '{check}'\nsuccess = 'ok'")
    assert replay(case, code=1)[0]["facts"]["gpu values"] == "computed"


def test_compare_and_doctor_say_that_it_is_virtual(cli, migraphx_image, shared_builds):
    where = ("--image", migraphx_image)
    compared = cli("compare", "llama-reshape", *where, "--gpu", "virtual:gfx90a", code=0).out
    assert "virtual GPU" in compared and "virtual gfx90a" in compared and "It is bad" in compared
    assert "on a virtual gfx1100 matches" in cli("doctor", "--gpu", "virtual", *where, code=0).out


def test_built_in_kernels_have_a_substitute_and_say_so_or_are_named(
    cli, replay, migraphx_image, tmp_path
):
    text = """g (float[3,5,7] x) => (int64[3,1,7] i, float[3,5,7] l, float[3,5,7] s)
        <int64 a = {1}> {
        i = ArgMin<axis = 1, select_last_index = 1>(x)
        l = LogSoftmax<axis = 0>(x)
        s = CumSum<exclusive = 1, reverse = 1>(x, a)
    }"""
    lacking = model(tmp_path, "lacking", "g (float[9] x) => (int64[1,9] y) { y = NonZero(x) }")
    served, named = replay(model(tmp_path, "served", text), lacking, code=1)
    assert served["verdict"] == "good"
    assert "argmin, logsoftmax, prefix_scan_sum, so the virtual GPU" in served["notes"][-1]
    compared = cli("compare", tmp_path / "served.onnx", "--image", migraphx_image, code=0)
    assert "so the virtual GPU computed that itself" in " ".join(compared.out.split())
    assert named["verdict"] == "untestable" and "nonzero" in named["reason"]


def test_a_real_wrong_value_is_bad_and_is_found_among_a_hundred_nodes(
    cli, replay, migraphx_image, tmp_path
):
    """MIGraphX 7.1.1 moves the cast to double up, past a division of integers."""
    steps = ("Neg({})", "Add({}, u)", "Abs({})", "Sub({}, u)")
    around = [f"x{i + 1} = {steps[i % 4].format(f'x{i}')}" for i in range(48)]
    around += [f"z{i + 1} = {('Neg', 'Tanh')[i % 2]}(z{i})" for i in range(48)]
    text = f"""g (int32[8] x0, int32[8] u, float[8] z0) => (double[8] y, float[8] z48)
        <int32 k = {{200000}}, float one = {{1}}> {{
        {" ".join(around)}
        d = Div(x48, k)
        f = Cast<to = 1>(d)
        a = Add(f, one)
        y = Cast<to = 11>(a)
    }}"""
    wrong = model(tmp_path, "wrong", text)
    [seen] = replay(wrong, code=1)
    assert seen["verdict"] == "bad" and seen["reason"].startswith("wrong values")
    cli("case", "add", "cured", wrong, "--env", "MIGRAPHX_DISABLE_PASSES=propagate_precision")
    replay("cured", code=0)
    assert "gpu values" not in replay(wrong, "--shapes-only", code=0)[0]["facts"]
    reduced = cli("reduce", wrong, "--image", migraphx_image, "--json", code=0).json
    small = onnx.load(next(Path(reduced["folder"]).glob("*.onnx")))
    assert {"Div", "Cast"} <= {node.op_type for node in small.graph.node} <= {"Div", "Cast", "Add"}
