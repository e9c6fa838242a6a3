"""One step of a half-precision decoder with the reported model's inputs and outputs. Each layer
appends a new key and value to its cache, and also returns them."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

BATCH, LAYERS, HEADS, HEAD, PAST, ENCODED, WORDS = 4, 6, 12, 64, 384, 591, 51289
WIDTH = HEADS * HEAD
_PARTS = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
INPUTS = {
    "inputs_embeds": [BATCH, 1, WIDTH],
    "inputs_embeds_position_mask": [BATCH, 1, PAST + 1],
    "decoder_kv_mask": [BATCH, PAST],
    **{f"decoder.{part}": [BATCH, PAST, HEADS, HEAD] for part in _PARTS},
    **{f"encoder.{part}": [BATCH, ENCODED, HEADS, HEAD] for part in _PARTS},
}
OUTPUTS = {
    "logits": [BATCH, 1, WORDS],
    **{f"next.decoder.{part}": [BATCH, HEADS, HEAD] for part in _PARTS},
}


class _Graph:
    def __init__(self):
        self.nodes, self.constants, self._random = [], [], np.random.default_rng(0)

    def op(self, kind, *inputs, name=None, **attributes):
        name = name or f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def constant(self, values, dtype=np.int64):
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def linear(self, x, rows, columns):
        weights = self._random.uniform(-1, 1, (rows, columns)) / rows
        return self.op("MatMul", x, self.constant(weights, np.float16))

    def reshape(self, x, *lens):
        return self.op("Reshape", x, self.constant(lens))

    def heads(self, x):
        return self.reshape(self.linear(x, WIDTH, WIDTH), BATCH, 1, HEADS, HEAD)

    def attend(self, x, keys, values, mask=None):
        query = self.op("Transpose", self.heads(x), perm=[0, 2, 1, 3])
        scores = self.op("MatMul", query, self.op("Transpose", keys, perm=[0, 2, 3, 1]))
        weights = self.op("Softmax", self.op("Add", scores, mask) if mask else scores, axis=-1)
        mixed = self.op("MatMul", weights, self.op("Transpose", values, perm=[0, 2, 1, 3]))
        return self.op("Add", x, self.reshape(mixed, BATCH, 1, WIDTH))

    def append(self, x, cache):
        new = self.heads(x)
        self.op("Squeeze", new, self.constant([1]), name=f"next.{cache}")
        return self.op("Concat", cache, new, axis=1)


def model():
    graph = _Graph()
    position = graph.linear("inputs_embeds_position_mask", PAST + 1, WIDTH)
    x = graph.op("Add", "inputs_embeds", position)
    mask = graph.op("Pad", "decoder_kv_mask", graph.constant([0, 0, 0, 1]))
    mask = graph.reshape(mask, BATCH, 1, 1, PAST + 1)
    for layer in range(LAYERS):
        caches = [graph.append(x, f"decoder.{layer}.{part}") for part in ("key", "value")]
        x = graph.attend(x, *caches, mask)
        x = graph.attend(x, f"encoder.{layer}.key", f"encoder.{layer}.value")
    # Through a narrow layer, since the full matrix would be most of the model's size.
    graph.op("Identity", graph.linear(graph.linear(x, WIDTH, 16), 16, WORDS), name="logits")
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT16, lens) for name, lens in each]
        for each in (INPUTS.items(), OUTPUTS.items())
    )
    body = helper.make_graph(graph.nodes, "decoder", inputs, outputs, graph.constants)
    return helper.make_model(body, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
