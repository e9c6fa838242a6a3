"""The process in which ONNX Runtime runs a model. `onnxruntime_outputs` prepares its folder."""

import json
import re
import resource
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import psutil
from onnx import TensorProto, helper

from mgx_bisect.migraphx.models.feeds import Feeds
from mgx_bisect.migraphx.models.onnxruntime_outputs import MODEL, OUTPUTS, REFUSED, REQUEST
from mgx_bisect.migraphx.models.tensors import Array, encode

_MOST_VALUES = 2**26  # more would not fit in a run's result
_NEWEST_IR = re.compile(r"max supported IR version: (\d+)")
_PREAMBLE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:")


def _limit_memory() -> None:
    most = int(psutil.virtual_memory().available * 0.8)
    with suppress(ValueError):  # it has a lower limit already
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    with suppress(OSError):  # under a container's limit, the kernel then ends this and not the tool
        Path("/proc/self/oom_score_adj").write_text("1000")


def _numpy_type(value: onnx.ValueInfoProto) -> "np.dtype[Any] | None":
    """None for those that NumPy lacks, such as bfloat16."""
    element = value.type.tensor_type.elem_type
    if element == TensorProto.STRING or value.type.WhichOneof("value") not in ("tensor_type", None):
        raise ValueError(f"'{value.name}' is not a tensor of numbers.")
    kind = np.dtype(helper.tensor_dtype_to_np_dtype(element or TensorProto.FLOAT))
    return kind if kind.isbuiltin == 1 else None


def _as_floats(value: onnx.ValueInfoProto) -> None:
    value.name, value.type.tensor_type.elem_type = f"mgx-bisect {value.name}", TensorProto.FLOAT


def _adapt(graph: onnx.GraphProto, given: Mapping[str, Array]) -> dict[str, Array]:
    """Changes only what the graph declares of its inputs and outputs. Returns what to feed it."""
    feed = {}
    for value in (each for each in graph.input if each.name in given):
        name, tensor, kind = value.name, value.type.tensor_type, _numpy_type(value)
        if kind is None:
            cast = helper.make_node("Cast", [], [name], to=tensor.elem_type)
            _as_floats(value)
            cast.input.append(value.name)
            graph.node.insert(0, cast)
        feed[value.name] = given[name].astype(kind or np.float32)
        # As with MIGraphX, a shape that is given overrules the model's.
        tensor.ClearField("shape")
    graph.ClearField("value_info")
    for value in graph.output:
        name = value.name
        if _numpy_type(value) is None:
            _as_floats(value)
            graph.node.append(helper.make_node("Cast", [name], [value.name], to=TensorProto.FLOAT))
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    return feed


def _session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # Its rewrites of a graph may have bugs too.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    path = Path("model", MODEL)
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)  # a file of weights by this name is linked to the user's
    path.write_bytes(model.SerializeToString())
    try:
        return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    except Exception as error:
        # The onnx package stamps a model with its own version, whatever the model uses.
        if not (newest := _NEWEST_IR.search(str(error))) or model.ir_version <= int(newest[1]):
            raise
        model.ir_version = int(newest[1])
        return _session(model)


def _outputs(request: Mapping[str, Any]) -> list[Array]:
    model = onnx.load(request["model"], format="protobuf", load_external_data=False)
    feed = _adapt(model.graph, Feeds(**request["feeds"]).values())
    outputs = _session(model).run(None, feed)
    if not all(isinstance(each, np.ndarray) and each.dtype.kind in "biuf" for each in outputs):
        raise ValueError("an output is not a tensor of real numbers.")
    if sum(each.size for each in outputs) > _MOST_VALUES:
        raise ValueError(f"its outputs have more than {_MOST_VALUES:,} values.")
    return list(outputs)


def main() -> None:
    _limit_memory()
    request = json.loads(Path(REQUEST).read_text())
    try:
        outputs = _outputs(request)
    except Exception as error:  # ONNX Runtime's have no class in common
        print("\n" + " ".join(_PREAMBLE.sub("", str(error) or repr(error)).split()))
        sys.exit(REFUSED)
    with Path(OUTPUTS).open("wb") as file:
        file.writelines(encode({"reference double_type": each}) for each in outputs)


if __name__ == "__main__":
    main()
