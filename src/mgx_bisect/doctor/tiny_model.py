"""A small case that uses each part of the GPU path."""

from pathlib import Path

# A convolution goes to rocMLIR, a reduction to hipRTC, and a product to rocMLIR or a BLAS library.
TINY_MODEL = """
<ir_version: 8, opset_import: ["" : 13]>
tiny (float[1,8,8,8] x, float[8,8,3,3] w, float[512,16] b) => (float[1,16] y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, w)
    r = Relu(c)
    f = Flatten(r)
    m = MatMul(f, b)
    y = Softmax(m)
}
"""
_CASE = """[gpu]
kind = "command"
command = "{command}"
expect = "FAILED"
success = "passed succ"

[gpu.virtual]
env.MIGRAPHX_DISABLE_MLIR = "1"
"""


def write_case(folder: Path, python: bool) -> None:
    import onnx.parser

    command = "migraphx-driver verify --gpu tiny.onnx"
    if python:
        command = f"python3 -c 'import migraphx' && {command}"
    onnx.save(onnx.parser.parse_model(TINY_MODEL), folder / "tiny.onnx")
    (folder / "case.toml").write_text(_CASE.format(command=command))
