"""Works out the type and the shape of each value of an ONNX graph, and the small constants."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from mgx_bisect.migraphx.models.dimensions import Size
from mgx_bisect.reduce.formats.graph import LARGEST_SETTING, Node, Value, ValueRole

LARGEST_FOLDED = 1024  # elements
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def element_type(value: Value) -> int:
    return int(TensorProto.DataType.Value(value.type.upper()))


def constant(tensor: TensorProto) -> Value:
    kind = TensorProto.DataType.Name(tensor.data_type).lower()
    few = len(tensor.dims) <= 1 and sum(tensor.dims) <= LARGEST_SETTING
    role = ValueRole.SETTING if few and kind in ("int32", "int64") else ValueRole.WEIGHT
    return Value(kind, tuple(tensor.dims), role, tensor)


def declared(kind: onnx.TypeProto) -> Value:
    tensor = kind.tensor_type
    if not tensor.elem_type:
        return Value(data=kind)
    sizes = (d.dim_value if d.HasField("dim_value") else d.dim_param for d in tensor.shape.dim)
    shape = tuple("" if isinstance(size, int) and size < 0 else size for size in sizes)
    name = TensorProto.DataType.Name(tensor.elem_type).lower()
    return Value(name, shape if tensor.HasField("shape") else None)


def type_of(value: Value, shape: Sequence[Size] | None = None) -> onnx.TypeProto:
    if not value.type:
        return value.data or onnx.TypeProto()
    shape = value.shape if shape is None else shape
    sizes = None if shape is None else [None if size == "" else size for size in shape]
    return helper.make_tensor_type_proto(element_type(value), sizes)


def as_proto(node: Node) -> onnx.NodeProto:
    proto = onnx.NodeProto(op_type=node.operator, input=node.inputs, output=node.outputs)
    proto.attribute.extend(node.source.attribute)
    for field in ("domain", "overload"):
        if value := getattr(node.source, field):
            setattr(proto, field, value)
    return proto


class Inference:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._imports = list(model.opset_import)
        self._version = model.ir_version
        self._opsets = {_domain(each.domain): each.version for each in model.opset_import}

    def results(self, node: Node, values: Mapping[str, Value]) -> list[Value] | None:
        """Of each output. None for an operator that ONNX does not define, or invalid inputs."""
        if node.operator == "Constant" and node.source.attribute[0].HasField("t"):
            return [constant(node.source.attribute[0].t)]
        inputs = {name: values[name] for name in node.reads}
        data = {name: value.data for name, value in inputs.items() if _is_small(value)}
        domain = _domain(node.source.domain)
        proto = as_proto(node)
        try:
            schema = _schema(node.operator, self._opsets.get(domain, 1), domain)
            types = {name: type_of(value) for name, value in inputs.items()}
            found = onnx.shape_inference.infer_node_outputs(
                schema, proto, types, data, None, self._imports, self._version
            )
        except (
            onnx.defs.SchemaError,
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
            ValueError,
        ):
            return None
        results = [declared(found[name]) if name in found else Value() for name in node.outputs]
        if node.operator == "Reshape" and _loses_elements(inputs[node.inputs[0]], results[0]):
            return None
        if all(each.static and each.elements <= LARGEST_FOLDED for each in results):
            return self._computed(proto, inputs) or results
        return results

    def _computed(self, node: onnx.NodeProto, inputs: Mapping[str, Value]) -> list[Value] | None:
        if node.op_type in ("Shape", "Size") and (value := inputs[node.input[0]]).static:
            arrays = {node.input[0]: np.broadcast_to(np.float32(0), value.sizes)}
        elif all(map(_is_small, inputs.values())) and not node.op_type.startswith(_RANDOM):
            arrays = {name: numpy_helper.to_array(value.data) for name, value in inputs.items()}
        else:
            return None
        from onnx.reference import ReferenceEvaluator

        # The evaluator lacks some operators, and raises whatever NumPy does for the others.
        with suppress(Exception), np.errstate(all="ignore"):
            given = [helper.make_empty_tensor_value_info(name) for name in arrays]
            wanted = [helper.make_empty_tensor_value_info(name) for name in node.output]
            graph = helper.make_graph([node], "", given, wanted)
            results = ReferenceEvaluator(graph, opsets=self._opsets).run(None, arrays)
            return [constant(numpy_helper.from_array(np.asarray(each))) for each in results]
        return None


_schema = cache(onnx.defs.get_schema)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _is_small(value: Value) -> bool:
    held = isinstance(value.data, TensorProto) and not value.data.external_data
    return held and value.elements <= LARGEST_FOLDED


def _loses_elements(before: Value, after: Value) -> bool:
    return before.static and after.static and before.elements != after.elements
