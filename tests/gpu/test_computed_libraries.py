"""The virtual GPU's rocBLAS, hipBLASLt and MIOpen compute, under real MIGraphX 7.1.1."""

import re
from pathlib import Path

import onnx
import onnx.parser
import pytest
from support import write_case

pytestmark = pytest.mark.slow
HEADER = '<ir_version: 8, opset_import: ["" : 13]>'
# Each output has one operator and inputs of its own, so that few kernels need compiling.
PRODUCTS = """g (
    float[5,300] a, float[7,300] b, float[5,7] c,
    float16[2,3,4,6] h, float16[2,3,6,5] i,
    int8[4,9] p, int8[9,6] q
) => (float[5,7] scaled, float16[2,3,4,5] batched, int32[4,6] exact) {
    scaled = Gemm<transB = 1>(a, b, c)
    batched = MatMul(h, i)
    exact = MatMulInteger(p, q)
}"""
LAYERS = """g (
    float16[2,4,9,8] a, float16[6,2,3,2] b, float[1,3,4,5] c, float[3,2,3,3] d,
    float[1,2,9] e, float[3,2,4] f, float[1,4,8,8] p, float[1,6,4,4] n
) => (
    float16[2,6,5,6] grouped, float[1,2,7,9] transposed, float[1,3,6] line,
    float[1,4,4,4] pooled, float[1,6,4,4] normalized
) {
    grouped = Conv<group = 2, pads = [1, 0, 1, 0], strides = [2, 1], dilations = [1, 2]>(a, b)
    transposed = ConvTranspose<pads = [1, 1, 1, 1], strides = [2, 2]>(c, d)
    line = Conv(e, f)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(p)
    normalized = LRN<size = 3, alpha = 0.5>(n)
}"""
FUSED = """g (float[1,4,8,8] x, float[6,4,3,3] w, float[6] b) => (float[1,6,8,8] y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, w, b)
    y = Relu(c)
}"""


@pytest.fixture
def replay(cli, migraphx_image, shared_builds):
    def run(*arguments, code):
        done = cli("replay", *arguments, "--image", migraphx_image, "--json", code=code)
        return done.json["results"]

    return run


@pytest.mark.parametrize(
    ("arch", "models"),
    [
        ("gfx942", {PRODUCTS: "hip_gemm hip_quant_gemm"}),
        (
            "gfx1030",
            {
                PRODUCTS: "gemm quant_gemm",
                LAYERS: "convolution convolution_backwards pooling lrn",
                FUSED: "miopen_fusion",
            },
        ),
    ],
    ids=["hipblaslt", "rocblas-and-miopen"],
)
def test_each_library_agrees_with_the_reference(replay, tmp_path, arch, models):
    paths = [tmp_path / f"model-{index}.onnx" for index in range(len(models))]
    for path, text in zip(paths, models, strict=True):
        onnx.save(onnx.parser.parse_model(f"{HEADER}\n{text}"), path)
    results = replay(*paths, "--gpu", f"virtual:{arch}", code=0)
    for seen, operators in zip(results, models.values(), strict=True):
        assert seen["facts"]["gpu values"] == "computed"
        assert "verification passed" in seen["output"]
        assert set(operators.split()) <= set(re.findall(r"= gpu::(\w+)", seen["output"]))


def test_direct_calls_agree_with_plain_loops_and_an_epilogue_is_untestable(replay, tmp_path):
    program = Path(__file__).with_name("computed_libraries.cpp").read_text()
    case = write_case(tmp_path / "case", "[gpu]\nkind = 'cpp'\nprogram = 'a.cpp'", a_cpp=program)
    [seen] = replay(case, "--gpu", "virtual", code=1)
    assert "0 wrong" in seen["output"].splitlines(), seen["output"]
    assert seen["verdict"] == "untestable"
    assert seen["reason"] == "the virtual GPU does not cover hipBLASLt's epilogue 2"
