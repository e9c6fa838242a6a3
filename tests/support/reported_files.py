"""Models, scripts and diffs as reporters post them."""

import numpy as np
import onnx
import onnx.parser
from onnx import TensorProto, helper, numpy_helper


def save_model(path, nodes, inputs, outputs, constants=None, **save):
    """`nodes` are (operator, inputs, output), and `inputs` and `outputs` map names to shapes."""

    def described(shapes):
        return [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]

    graph = helper.make_graph(
        [helper.make_node(operator, names, [output]) for operator, names, output in nodes],
        path.stem,
        described(inputs),
        described(outputs),
        [numpy_helper.from_array(np.array(v), name) for name, v in (constants or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **save)
    return path


def negated_sum(folder, first="x"):
    """z = -x + y"""
    nodes = [("Neg", [first], "n"), ("Add", ["n", "y"], "z")]
    return save_model(folder / "sum.onnx", nodes, {first: [2, 3], "y": [2, 3]}, {"z": [2, 3]})


def with_weights(folder, size=6):
    """z = x + w, where w counts from 0 and lies in a file of its own."""
    return save_model(
        folder / "weighted.onnx",
        [("Add", ["x", "w"], "z")],
        {"x": [size]},
        {"z": [size]},
        {"w": np.arange(size, dtype=np.float32)},
        save_as_external_data=True,
        location="weights.bin",
        size_threshold=0,
    )


def llama(folder):
    nodes = [
        ("ReduceSum", ["x", "axis"], "sum"),
        ("Unsqueeze", ["sum", "axes"], "wide"),
        ("Reshape", ["x", "dims"], "split"),
        ("Add", ["split", "wide"], "y"),
    ]
    constants = {"axis": [2], "axes": [2, 4], "dims": [8, 1, 64, 1, 32]}
    shapes = {"x": [8, 1, 2048]}, {"y": constants["dims"]}
    return save_model(folder / "llama.onnx", nodes, *shapes, constants)


def embedding(folder):
    """The start of a text model: two look-ups, and a mean over the tokens that a mask keeps."""
    text = """<ir_version: 8, opset_import: ["" : 13]>
    g (int64[batch_size,length] tokens, int64[batch_size,length] kinds,
       int64[batch_size,length] attention_mask) => (float[batch_size,1] y)
    <float[3] words = {1, 2, 3}, float[1] only = {4}, int64[1] last = {-1}> {
        narrow = Cast<to = 6>(tokens)
        a = Gather(words, narrow)
        b = Gather(only, kinds)
        keep = Cast<to = 1>(attention_mask)
        sum = Add(a, b)
        kept = Div(sum, keep)
        y = ReduceSum(kept, last)
    }"""
    onnx.save(onnx.parser.parse_model(text), path := folder / "text.onnx")
    return path


# Its context is that of the practice repository's commits 81 to 125, and of no others.
ADDED_TEST = """\
diff --git a/test/eliminate_common_subexpression_test.cpp b/test/eliminate_common_subexpression_test.cpp
--- a/test/eliminate_common_subexpression_test.cpp
+++ b/test/eliminate_common_subexpression_test.cpp
@@ -43,4 +43,15 @@ TEST_CASE(relu_and_abs)
     EXPECT(m.users(abs).size() == 1);
 }
\x20
+TEST_CASE(sums_over_other_axes)
+{
+    migraphx::module m;
+    auto x = m.add_parameter("x", {migraphx::shape::float_type, {2, 2}});
+    auto a = m.add_instruction(migraphx::make_op("reduce_sum", {{"axes", {0}}}), x);
+    auto b = m.add_instruction(migraphx::make_op("reduce_sum", {{"axes", {1}}}), x);
+    m.add_return({a, b});
+    run_pass(m);
+    EXPECT(m.size() == 4);
+}
+
 int main(int argc, const char* argv[]) { test::run(argc, argv); }
"""  # noqa: E501
