"""An NHWC image goes through three poolings and their concat, to an operator whose GPU kernel
needs the standard layout."""

import os

import onnx.parser

MODEL = """
<ir_version: 8, opset_import: ["" : 13]>
pyramid (float[2,8,8,3] image) => (float[2,9,8,8] y) <int64 axis = {3}> {
    x = Transpose<perm = [0, 3, 1, 2]>(image)
    a = MaxPool<kernel_shape = [5, 5], pads = [2, 2, 2, 2]>(x)
    b = MaxPool<kernel_shape = [5, 5], pads = [2, 2, 2, 2]>(a)
    c = MaxPool<kernel_shape = [5, 5], pads = [2, 2, 2, 2]>(b)
    joined = Concat<axis = 1>(a, b, c)
    y = CumSum(joined, axis)
}
"""


def model():
    return onnx.parser.parse_model(MODEL)


if __name__ == "__main__":
    onnx.save(model(), "model.onnx")
    # Unlike `run`, `perf` prints something that only a finished run can.
    os.execvp("migraphx-driver", ["migraphx-driver", "perf", "model.onnx", "--gpu", "-n", "1"])
