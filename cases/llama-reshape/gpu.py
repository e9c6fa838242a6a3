"""Llama 3.2's RMS norm: a reduction is broadcast over a reshape that splits the reduced axis."""

import os

import onnx.parser

MODEL = """
<ir_version: 8, opset_import: ["" : 13]>
norm (float[8,1,2048] x) => (float[8,1,64,1,32] y)
<int64[5] split = {8, 1, 64, 1, 32}, int64[1] last = {2}, int64[2] added = {2, 4}> {
    heads = Reshape(x, split)
    total = ReduceSum(x, last)
    norm = Unsqueeze(total, added)
    y = Add(heads, norm)
}
"""


def model():
    return onnx.parser.parse_model(MODEL)


if __name__ == "__main__":
    onnx.save(model(), "model.onnx")
    # Unlike `run`, `perf` prints something that only a finished run can.
    os.execvp("migraphx-driver", ["migraphx-driver", "perf", "model.onnx", "--gpu", "-n", "1"])
