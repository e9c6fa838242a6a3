"""Reads an ONNX model, for checking a case before anything is built."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath

import onnx
import onnx.parser
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from mgx_bisect.errors import BadInputError, suggest
from mgx_bisect.forms.files import sha256
from mgx_bisect.home import Home, write_atomically
from mgx_bisect.migraphx.models.dimensions import IMAGE_SIDE, Declared, Size
from mgx_bisect.migraphx.models.tensors import Array
from mgx_bisect.text import count

_INTEGERS = {
    value for name, value in onnx.TensorProto.DataType.items() if re.search("INT|BOOL", name)
}
ONES = re.compile(r"(?i)mask|(^|_)len(gth)?s?($|_)")
_MOVES = {
    *("Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze"),
    *("Transpose", "Unsqueeze"),
}
_KEEPS_SHAPE = {"Add", "Cast", "Div", "Identity", "Mul", "Sub"}  # as an image's preprocessing does
_SHAPE_INPUTS = {"ConstantOfShape": 0, "Expand": 1, "Range": 1, "Reshape": 1, "Tile": 1, "TopK": 1}


@dataclass(frozen=True)
class Model:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    external: tuple[str, ...]  # the files that hold its weights, relative to it
    shapes: Mapping[str, Declared] = field(default_factory=dict)  # of the inputs
    integers: tuple[str, ...] = ()  # the inputs that are not of floats
    # Integer inputs that not every value is valid for.
    indices: Mapping[str, int] = field(default_factory=dict)  # with how many rows they choose from
    ones: tuple[str, ...] = ()  # masks, lengths and shapes
    fitting: Mapping[tuple[str, int], int] = field(default_factory=dict)  # by input and axis
    shapeless: tuple[str, ...] = ()  # inputs that do not even say how many dimensions they have

    @classmethod
    def read(cls, path: Path) -> "Model":
        return cls._read(path, sha256(path))

    @classmethod
    @cache
    def _read(cls, path: Path, _hash: str) -> "Model":
        try:
            graph = onnx.load(path, format="protobuf", load_external_data=False).graph
        except DecodeError as error:
            raise _corrupt(path, str(error)) from error
        if not graph.output:
            raise _corrupt(path, "it has no graph with outputs")
        weights = {tensor.name for tensor in graph.initializer}
        entries = (entry for tensor in _tensors(graph) for entry in tensor.external_data)
        external = {str(PurePosixPath(e.value)) for e in entries if e.key == "location"}
        if outside := [n for n in external if n.startswith("/") or ".." in n.split("/")]:
            raise BadInputError(f"{path} has external data outside its folder: {outside[0]}.")
        inputs = {i.name: i.type.tensor_type for i in graph.input if i.name not in weights}
        integers = (name for name, tensor in inputs.items() if tensor.elem_type in _INTEGERS)
        uses = {name: _uses(graph, name) for name in integers}
        ones = [n for n, use in uses.items() if ONES.search(n) or (use.shape and not use.rows)]
        return cls(
            inputs=tuple(inputs),
            outputs=tuple(each.name for each in graph.output),
            external=tuple(sorted(external)),
            shapes={name: [*map(_size, tensor.shape.dim)] for name, tensor in inputs.items()},
            integers=tuple(uses),
            indices={n: min(use.rows) for n, use in uses.items() if use.rows and n not in ones},
            ones=tuple(ones),
            fitting={(n, axis): size for n in inputs for axis, size in _fitting(graph, n).items()},
            shapeless=tuple(n for n, tensor in inputs.items() if not tensor.HasField("shape")),
        )

    def doubts(self, dims: Mapping[str, Sequence[Size]]) -> list[str]:
        """Where a verdict may come from the shapes that it was given, and not from MIGraphX."""
        doubts = [
            f"The model gives no shape for {name}, so MIGraphX takes it for a scalar. "
            f"--input-dim {name}=SHAPE sets one."
            for name in self.shapeless
            if name not in dims
        ]
        for name, shape in dims.items():
            declared = self.shapes.get(name) or shape
            pairs = zip(declared, shape, strict=False)
            if len(shape) != len(declared) or any(isinstance(a, int) and a != b for a, b in pairs):
                doubts.append(
                    f"The model declares {name} as {_written(declared)}, and it is given "
                    f"{_written(shape)}. A failure may come from that."
                )
        return doubts

    def require_ranks(self, dims: Mapping[str, Sequence[Size]]) -> None:
        for name, shape in dims.items():
            if len(declared := self.shapes.get(name) or shape) != len(shape):
                raise BadInputError(
                    f"The input {name} has {count(len(declared), 'dimension')}, "
                    f"{_written(declared)}, and --input-dim gives it {len(shape)}."
                )

    def require_inputs(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.inputs:
                raise BadInputError(
                    f"The model has no input named '{name}'.{suggest(name, self.inputs)}"
                )

    def require_dims(self, dims: Mapping[str, Sequence[Size]]) -> None:
        named = [s for shape in self.shapes.values() for s in shape if s and isinstance(s, str)]
        for name, sizes in dims.items():
            if name in self.inputs:
                continue
            if name not in named:
                listed = ", ".join(f"{n} {_written(s)}" for n, s in [*self.shapes.items()][:6])
                raise BadInputError(
                    f"The model has no input named '{name}', nor dimension."
                    f"{suggest(name, [*self.inputs, *named])} Its inputs include {listed}."
                )
            if len(sizes) != 1:
                raise BadInputError(f"'{name}' is one dimension, so it takes one size or range.")


def _size(dimension: onnx.TensorShapeProto.Dimension) -> int | str:
    return dimension.dim_value if dimension.dim_value > 0 else dimension.dim_param


def _written(shape: Declared) -> str:
    return f"[{', '.join(str(size) or '?' for size in shape)}]"


def _fitting(graph: onnx.GraphProto, name: str) -> dict[int, int]:
    """Sizes, by axis, that fit the first weights that an input meets."""
    weights = {each.name: [*map(_size, each.type.tensor_type.shape.dim)] for each in graph.input}
    weights |= {tensor.name: [*tensor.dims] for tensor in graph.initializer}
    same = {name}
    for node in (node for node in graph.node if same.intersection(node.input[:1])):
        dims = weights.get(node.input[1], []) if node.input[1:] else []
        attributes = {each.name: each.i for each in node.attribute}
        if node.op_type in _KEEPS_SHAPE:
            same.update(node.output)
        elif len(dims) < 2 or not all(isinstance(size, int) for size in dims):
            continue
        elif node.op_type == "Conv":
            channels = int(dims[1]) * attributes.get("group", 1)
            return {1: channels} | dict.fromkeys(range(2, len(dims)), IMAGE_SIDE)
        elif node.op_type in ("Gemm", "MatMul") and not attributes.get("transA"):
            return {-1: int(dims[-1 if attributes.get("transB") else -2])}
    return {}


@dataclass
class _Uses:
    rows: list[int] = field(default_factory=list)  # for each use as an index; 1 if it is not known
    shape: bool = False


def _uses(graph: onnx.GraphProto, name: str) -> _Uses:
    """Follows an integer input through the nodes, which ONNX lists in the order that they run."""
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    uses = _Uses()
    unchanged = {name: True}  # for each value that derives from the input
    for node in graph.node:
        positions = [i for i, each in enumerate(node.input) if each in unchanged]
        attributes = {each.name: each.i for each in node.attribute}
        stays_integer = node.op_type != "Cast" or attributes.get("to") in _INTEGERS
        if node.op_type.startswith(("Gather", "Scatter")) and 1 in positions:
            dims, axis = tables.get(node.input[0], ()), attributes.get("axis", 0)
            exact = node.op_type == "Gather" and unchanged[node.input[1]]
            uses.rows.append(dims[axis] if exact and -len(dims) <= axis < len(dims) else 1)
        elif _SHAPE_INPUTS.get(node.op_type) in positions:
            uses.shape = True
        elif positions and stays_integer and node.op_type not in ("Shape", "Size"):
            same = node.op_type in _MOVES and all(unchanged[node.input[i]] for i in positions)
            unchanged |= dict.fromkeys(node.output, same)
    return uses


def from_text(path: Path, home: Home) -> Path:
    """The binary form of a model that is written in ONNX's text syntax."""
    binary = home.cache / "models" / sha256(path) / f"{path.stem}.onnx"
    if not binary.exists():
        try:
            model = onnx.parser.parse_model(path.read_text(encoding="utf-8-sig", errors="replace"))
        except onnx.parser.ParseError as error:
            why = os.fsdecode(error.args[0])
            raise BadInputError(f"{path} is not in ONNX's text syntax: {why}") from error
        write_atomically(binary, model.SerializeToString())
    return binary


def _corrupt(path: Path, why: str) -> BadInputError:
    return BadInputError(
        f"{path} is not a valid ONNX model: {why}. It may be cut short, a web page or a Git LFS "
        "pointer."
    )


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors)
        for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from _tensors(inner)


def read_tensor(path: Path) -> tuple[str, Array]:
    """The name, which may be empty, and the values in a `.pb` file of an ONNX test data set."""
    try:
        tensor = onnx.load_tensor(path, format="protobuf")
        array = onnx.numpy_helper.to_array(tensor, str(path.parent))
        # NumPy's own formats have no bfloat16 or 8-bit floats.
        return tensor.name, array if array.dtype.isbuiltin == 1 else array.astype("float32")
    except (DecodeError, TypeError, ValueError, KeyError) as error:
        raise BadInputError(f"{path} is not an ONNX tensor of numbers: {error}") from error
