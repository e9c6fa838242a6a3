"""Reads an ONNX model as a graph, and writes a graph as one. External data stays where it is."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from google.protobuf.message import Message  # type: ignore[import-untyped]
from onnx import TensorProto, helper, numpy_helper

from mgx_bisect.errors import BadInputError
from mgx_bisect.intake.draft import LARGEST_COPY
from mgx_bisect.migraphx.models.dimensions import Size
from mgx_bisect.reduce.formats.format import Written
from mgx_bisect.reduce.formats.graph import LARGEST_SETTING, ModelGraph, Node, Value, ValueRole
from mgx_bisect.reduce.formats.onnx_shapes import (
    LARGEST_FOLDED,
    Inference,
    as_proto,
    constant,
    declared,
    element_type,
    type_of,
)

_LONGEST_LISTING = 20_000  # bytes of the model
_LONGEST_PRINTED = 32  # elements
_NAMING = ("name", "input", "output", "dim_param")
_NOTES = ("doc_string", "metadata_props", "denotation", "quantization_annotation")
# The inputs of each operator that hold sizes.
_SIZE_INPUTS = {
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "Reshape": (1,),
    "Resize": (3,),
    "Slice": (1, 2),
    "Split": (1,),
}


class OnnxFormat:
    def __init__(
        self, path: Path, shapes: Mapping[str, Sequence[Size]], data: Mapping[str, Path]
    ) -> None:
        """`shapes` are of the inputs, and `data` has each file of external data by its location."""
        self._model = onnx.load(path, format="protobuf", load_external_data=False)
        self._data = data
        self._inference = Inference(self._model)
        self.graph = self._read(path, shapes)

    def _read(self, path: Path, shapes: Mapping[str, Sequence[Size]]) -> ModelGraph:
        graph = self._model.graph
        values = {each.name: declared(each.type) for each in graph.input}
        symbols = {
            symbol: size
            for name, shape in shapes.items()
            for symbol, size in zip(values[name].shape or (), shape, strict=False)
            if symbol and isinstance(symbol, str)
        }
        values |= {name: replace(values[name], shape=tuple(s)) for name, s in shapes.items()}
        for tensor in graph.initializer:
            few = np.prod(tensor.dims) <= LARGEST_FOLDED
            values[tensor.name] = constant(self._inline(tensor) if few else tensor)
        stated = {each.name: each.type for each in (*graph.value_info, *graph.output)}
        nodes = [
            Node(each.op_type, tuple(each.input), tuple(each.output), each, _captured(each))
            for each in graph.node
            if any(each.output)
        ]
        for node in nodes:
            _require(node.reads, values, path)
            results = self._inference.results(node, values) or [Value() for _ in node.outputs]
            for name, value in zip(node.outputs, results, strict=True):
                if not value.known and name in stated:
                    value = _resolved(declared(stated[name]), symbols, bool(shapes)) or value
                values[name] = value
        outputs = tuple(each.name for each in graph.output)
        _require(outputs, values, path)
        return ModelGraph(tuple(nodes), outputs, values)

    def _inline(self, tensor: TensorProto) -> TensorProto:
        if not tensor.external_data:
            return tensor
        place = {entry.key: entry.value for entry in tensor.external_data}
        width = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        with self._data[_location(tensor)].open("rb") as file:
            file.seek(int(place.get("offset", 0)))
            content = file.read(int(place.get("length", np.prod(tensor.dims) * width)))
        return TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=content)

    def inferred(self, graph: ModelGraph, before: ModelGraph) -> ModelGraph | None:
        values = dict(graph.values)
        for node in graph.nodes:
            old = [before.values[name] for name in before.producers[node.name].reads]
            if [values[name] for name in node.reads] != old:
                if (results := self._inference.results(node, values)) is None:
                    return None
                values |= zip(node.outputs, results, strict=True)
        return replace(graph, values=values)

    def resized(self, graph: ModelGraph, sizes: Mapping[int, int]) -> ModelGraph | None:
        if any(size in sizes for node in graph.nodes for size in _fixed_sizes(graph, node)):
            return None
        values = dict(graph.values)
        for name in graph.tensors:
            old = values[name]
            shape = tuple(sizes.get(s, s) if isinstance(s, int) else s for s in old.shape or ())
            if old.shape and shape != old.shape:
                role = ValueRole.VARIABLE if old.role is ValueRole.VARIABLE else ValueRole.GENERATED
                values[name] = Value(old.type, shape, role)
        settings = set(graph.having(ValueRole.SETTING))
        for node in graph.nodes:
            for i, name in enumerate(node.inputs):
                if name in settings and i in _SIZE_INPUTS.get(node.operator, ()):
                    numbers = numpy_helper.to_array(graph.values[name].data)
                    changed = np.array([sizes.get(int(n), n) for n in numbers.flat], numbers.dtype)
                    if changed.tolist() != numbers.ravel().tolist():
                        values[name] = constant(numpy_helper.from_array(changed))
        return self.inferred(replace(graph, values=values), graph)

    def write(self, graph: ModelGraph, names: Mapping[str, str], final: bool = False) -> Written:
        model = onnx.ModelProto(ir_version=max(self._model.ir_version, 4))
        made = model.graph
        made.name = "reduced"
        made.node.extend(map(as_proto, graph.nodes))
        made.input.extend(_value_info(name, graph.values[name]) for name in graph.inputs)
        made.output.extend(_value_info(name, graph.values[name]) for name in graph.outputs)
        for name in graph.constants:
            made.initializer.append(_tensor(name, graph.values[name]))
        model.functions.extend(self._functions(graph))
        for each in (*made.node, *model.functions):
            _clear_notes(each, isinstance(each, onnx.NodeProto))
        inner = [node for function in model.functions for node in function.node]
        domains = {"", "ai.onnx", *(node.domain for node in _nodes([*made.node, *inner]))}
        model.opset_import.extend(o for o in self._model.opset_import if o.domain in domains)
        if names:
            _rename(made, dict(names))
        outside = [tensor for tensor in _tensors(made) if tensor.external_data]
        if final and sum(4 * np.prod(tensor.dims) for tensor in outside) <= LARGEST_COPY:
            for tensor in outside:
                name = tensor.name
                tensor.CopyFrom(self._inline(tensor))
                tensor.name = name
            outside = []
        external = {_location(tensor): self._data[_location(tensor)] for tensor in outside}
        listing = _as_text(model) if final and not external else ""
        return Written("model.onnx", model.SerializeToString(), listing, external)

    def _functions(self, graph: ModelGraph) -> list[onnx.FunctionProto]:
        """Those that it calls, and the ones that they call."""
        unused = {(f.domain, f.name, f.overload): f for f in self._model.functions}
        callers = list(_nodes([node.source for node in graph.nodes]))
        for node in callers:
            if function := unused.pop((node.domain, node.op_type, node.overload), None):
                callers += _nodes(function.node)
        return [f for f in self._model.functions if (f.domain, f.name, f.overload) not in unused]

    def remains(self, graph: ModelGraph) -> list[str]:
        attributes = [each for node in graph.nodes for each in node.source.attribute]
        shapes = (graph.values[name].shape or () for name in (*graph.inputs, *graph.outputs))
        named = sorted({str(s) for shape in shapes for s in shape if re.search(r"[^\d:]", str(s))})
        held = {
            "the graphs inside nodes, with their weights": any(map(_graphs_of, attributes)),
            "tensors and lists that are attributes": any(map(_may_hold_weights, attributes)),
            "the functions that it calls, with their names and weights": self._functions(graph),
            f"the names of dimensions ({', '.join(named)})": named,
        }
        return [what for what, there in held.items() if there]

    def read(self, path: Path, written: Written) -> "OnnxFormat":
        return OnnxFormat(path, {}, written.external)

    def names(self) -> set[str]:
        functions = {function.name for function in self._model.functions}
        domains = (each.domain for each in self._model.opset_import)
        own = (domain for domain in domains if not domain.startswith(("ai.onnx", "com.microsoft")))
        return {*_names(self._model.graph), *functions, *own}

    def numbers(self) -> set[str]:
        values = (self.graph.values[name] for name in self.graph.folded().weights)
        short = (v.data for v in values if v.elements <= _LONGEST_PRINTED and v.type != "string")
        numbers = (n for tensor in short for n in numpy_helper.to_array(tensor).ravel().tolist())
        return {f"{abs(n):g}" if isinstance(n, float) else str(abs(n)) for n in numbers}

    def own_weights(self) -> list[int]:
        def is_generated(value: Value) -> bool:
            if value.data.external_data or value.type == "string":
                return False
            made = _tensor("", replace(value, role=ValueRole.GENERATED))
            return len({numpy_helper.to_array(t).tobytes() for t in (made, value.data)}) == 1

        values = (self.graph.values[name] for name in self.graph.weights)
        return [value.elements for value in values if not is_generated(value)]


def _names(message: Message) -> Iterator[str]:
    """An attribute's name is its operator's choice."""
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if isinstance(value, Message) else value:
                yield from _names(each)
        elif field.name in _NAMING and not isinstance(message, onnx.AttributeProto):
            yield from [value] if isinstance(value, str) else value


def _require(names: Sequence[str], values: Mapping[str, Value], path: Path) -> None:
    if missing := [name for name in names if name not in values]:
        raise BadInputError(
            f"{path.name} cannot be reduced: it reads '{missing[0]}' before anything gives it. "
            "Its nodes may be out of order."
        )


def _resolved(value: Value, symbols: Mapping[str, Size], fixed: bool) -> Value | None:
    """A shape that the model states, given the sizes of its inputs' named dimensions."""
    if not value.type:
        return None
    if value.shape is None or not fixed:
        return value
    sizes = (symbols.get(size, "") if isinstance(size, str) else size for size in value.shape)
    return replace(value, shape=tuple(sizes))


def _fixed_sizes(graph: ModelGraph, node: Node) -> Sequence[int]:
    """Those that a convolution's attributes depend on, which ONNX's inference does not check."""
    if "Conv" not in node.operator:
        return ()
    data, *others = (graph.values[name].sizes for name in node.reads)
    kernel = max(others, key=len, default=())
    grouped = any(each.name == "group" and each.i > 1 for each in node.source.attribute)
    return (*kernel, *data[1:2]) if grouped else kernel[2:]


def _value_info(name: str, value: Value) -> onnx.ValueInfoProto:
    shape = value.shape and [f"n{s}".replace(":", "_") if ":" in str(s) else s for s in value.shape]
    return onnx.ValueInfoProto(name=name, type=type_of(value, shape))


def _tensor(name: str, value: Value) -> TensorProto:
    if value.role is ValueRole.GENERATED:
        kind = helper.tensor_dtype_to_np_dtype(element_type(value))
        # Exact in every floating-point type but the smallest, and valid as an index or a divisor.
        whole = "int" in value.type or value.type == "bool"
        numbers = [1] if whole else [(3 * i % 7 + 1) / 8 for i in (1, 2, 3, 4, 5, 6, 0)]
        return numpy_helper.from_array(np.resize(np.array(numbers).astype(kind), value.sizes), name)
    tensor = TensorProto()
    tensor.CopyFrom(value.data)
    tensor.name = name
    for field in ("doc_string", "metadata_props"):
        tensor.ClearField(field)
    return tensor


def _clear_notes(message: Message, labelled: bool) -> None:
    """At any depth. Nothing refers to the name of a node, or of a tensor that is an attribute."""
    for field, value in message.ListFields():
        if field.name in _NOTES or (field.name == "name" and labelled):
            message.ClearField(field.name)
        elif field.message_type:
            for each in [value] if isinstance(value, Message) else value:
                _clear_notes(each, field.name in ("node", "t", "tensors"))


def _may_hold_weights(attribute: onnx.AttributeProto) -> bool:
    tensors = attribute.HasField("t") or attribute.HasField("sparse_tensor") or attribute.tensors
    lists = attribute.floats or attribute.strings or len(attribute.ints) > LARGEST_SETTING
    return bool(tensors or lists or attribute.name.startswith("value_"))


def _location(tensor: TensorProto) -> str:
    return next(str(Path(e.value)) for e in tensor.external_data if e.key == "location")


def _graphs_of(attribute: onnx.AttributeProto) -> Sequence[onnx.GraphProto]:
    return [attribute.g] if attribute.HasField("g") else attribute.graphs


def _graphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [graph for attribute in node.attribute for graph in _graphs_of(attribute)]


def _nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """With those inside them."""
    for node in nodes:
        yield node
        for graph in _graphs(node):
            yield from _nodes(graph.node)


def _tensors(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in _nodes(graph.node):
        yield from (tensor for inner in _graphs(node) for tensor in inner.initializer)
        yield from (each.t for each in node.attribute if each.HasField("t"))


def _captured(node: onnx.NodeProto) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for graph in _graphs(node):
        own = {"", *(each.name for each in (*graph.input, *graph.initializer))}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in (*inner.input, *_captured(inner))]
        names |= dict.fromkeys(n for n in (*read, *(o.name for o in graph.output)) if n not in own)
    return tuple(names)


def _rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    """A value that has no new name yet is of an inner graph, and gets one."""

    def new(name: str) -> str:
        return name and names.setdefault(name, f"i{len(names)}")

    graph.name = "reduced"
    graph.ClearField("value_info")
    for each in (*graph.input, *graph.output, *graph.initializer):
        each.name = new(each.name)
    for node in graph.node:
        node.input[:] = list(map(new, node.input))
        node.output[:] = list(map(new, node.output))
        for inner in _graphs(node):
            _rename(inner, names)


def _as_text(model: onnx.ModelProto) -> str:
    """Empty unless the model is small, and its text gives the same nodes and numbers back."""

    def content(model: onnx.ModelProto) -> list[object]:
        graph = model.graph
        nodes = [(n.domain, n.op_type, *n.input, "", *n.output, *n.attribute) for n in graph.node]
        numbers = [(t.name, numpy_helper.to_array(t).tobytes()) for t in graph.initializer]
        return [*nodes, *numbers, *graph.input, *model.functions]

    if model.ByteSize() <= _LONGEST_LISTING:
        with suppress(onnx.parser.ParseError, UnicodeError):
            text = onnx.printer.to_text(model) + "\n"
            if content(onnx.parser.parse_model(text)) == content(model):
                return text
    return ""
