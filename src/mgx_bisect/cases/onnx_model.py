"""What an ONNX file says of itself, for checking a case before anything is built."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from mgx_bisect.cases.files import sha256
from mgx_bisect.cases.tensors import Array
from mgx_bisect.errors import BadInputError, suggest


@dataclass(frozen=True)
class Model:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    external: tuple[str, ...]  # the files that hold its weights, relative to it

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
        return cls(
            tuple(each.name for each in graph.input if each.name not in weights),
            tuple(each.name for each in graph.output),
            tuple(sorted(external)),
        )

    def require_inputs(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.inputs:
                raise BadInputError(
                    f"The model has no input named '{name}'.{suggest(name, self.inputs)}"
                )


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
