"""Large models in which a bug of MIGraphX 7.1.1 is buried."""

import random
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FUSION = "pointwise: Dimensions do not match"


class Builder:
    def __init__(self, seed: int = 0) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.random = random.Random(seed)

    def add(self, operator: str, *inputs: str, **attributes: object) -> str:
        name = f"planted/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"planted/c{len(self.constants)}"))
        return self.constants[-1].name

    def numbers(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def weights(self, *shape: int) -> str:
        generator = np.random.default_rng(len(self.constants))
        return self.constant(generator.uniform(-0.1, 0.1, shape).astype(np.float32))

    def blocks(self, x: str, width: int, until: int) -> str:
        """Residual blocks, until the model has this many nodes."""
        while len(self.nodes) + 5 <= until:
            product = self.add("MatMul", x, self.weights(width, width))
            biased = self.add("Add", product, self.weights(width))
            gate = self.add("Sigmoid", x)
            x = self.add("Add", x, self.add("Mul", biased, gate))
        while len(self.nodes) < until:
            x = self.add(self.random.choice(["Tanh", "Relu", "Sigmoid"]), x)
        return x

    def model(self, shape: list[int], output: str) -> onnx.ModelProto:
        given = helper.make_tensor_value_info("input", TensorProto.FLOAT, shape)
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "buried", [given], [result], self.constants)
        imports = [helper.make_opsetid("", 13)]
        return onnx.shape_inference.infer_shapes(
            helper.make_model(graph, opset_imports=imports, ir_version=8)
        )


def norm(b: Builder, x: str, shape: list[int], padding: int = 0, opset: int = 13) -> str:
    """The pattern of the case llama-reshape, with this many idle nodes in its middle."""
    heads = b.add("Reshape", x, b.numbers(*shape[:2], shape[2] // 32, 1, 32))
    if opset < 13:
        root = b.add("Sqrt", b.add("ReduceSum", x, axes=[2]))
    else:
        root = b.add("Sqrt", b.add("ReduceSum", x, b.numbers(2)))
    for _ in range(padding):
        root = b.add(b.random.choice(["Tanh", "Sigmoid"]), root)
    if opset < 13:
        root = b.add("Unsqueeze", root, axes=[2, 4])
    else:
        root = b.add("Unsqueeze", root, b.numbers(2, 4))
    return b.add("Reshape", b.add("Add", heads, root), b.numbers(*shape))


def fusion(at: int = 190, padding: int = 0, nodes: int = 300) -> onnx.ModelProto:
    b, shape = Builder(), [8, 1, 256]
    x = b.add("MatMul", b.blocks("input", 256, at), b.weights(256, 256))
    x = b.add("MatMul", norm(b, x, shape, padding), b.weights(256, 256))
    return b.model(shape, b.blocks(x, 256, nodes))


def transformer(path: Path) -> onnx.ModelProto:
    """all-MiniLM-L6-v2 for 16 tokens, with the norm before its fourth layer's last product."""
    model, b = onnx.load(path), Builder()
    for each in model.graph.input:
        for dimension, size in zip(each.type.tensor_type.shape.dim, (2, 16), strict=True):
            dimension.dim_value = size
    nodes = list(model.graph.node)
    at = next(i for i, n in enumerate(nodes) if n.name.endswith("layer.3/output/dense/MatMul"))
    result, nodes[at].output[0] = nodes[at].output[0], "planted/input"
    norm(b, "planted/input", [2, 16, 384], opset=model.opset_import[0].version)
    b.nodes[-1].output[0] = result
    del model.graph.node[:]
    model.graph.node.extend([*nodes[: at + 1], *b.nodes, *nodes[at + 1 :]])
    model.graph.initializer.extend(b.constants)
    return model
