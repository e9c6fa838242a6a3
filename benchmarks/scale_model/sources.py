"""What each of MIGraphX's sources costs, includes, calls and looks up, as far as that is known.

The core library's facts were recorded from a build. Of the other libraries only the file names and
the symbols that each library needs are known, so their sources are given typical values.
"""

import gzip
import json
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath

import skeleton

from scale_model import costs

FACTS = json.loads(gzip.decompress((skeleton.DATA / "core-objects.json.gz").read_bytes()))
CORE, GPU, ONNX = "src/include/migraphx", "src/targets/gpu", "src/onnx"
REF, DRIVER, GPU_HEADERS = "src/targets/ref", "src/driver", f"{GPU}/include/migraphx/gpu"


def _words(text):
    return text.split()


def _path(name):
    """Of an object's source, where an operator's header stands for its generated registration."""
    if found := re.fullmatch(r"ops/migraphx_(op_)?(\w+)_hpp\.cpp\.o", name):
        folder = f"{CORE}/op" if found[1] else CORE
        return f"{folder}/{found[2]}.hpp"
    return f"src/{name.removesuffix('.o')}"


def _in(folder, names, end="cpp"):
    return [f"{folder}/{name}.{end}" for name in _words(names)]


RECORDED = {_path(name): facts for name, facts in FACTS["objects"].items()}
_USES = Counter(path for facts in RECORDED.values() for path in facts["inputs"])
COMMON = {path for path, count in _USES.items() if count > len(RECORDED) / 3}
# The passes that the libraries and the driver of Debian's 7.1.1 leave undefined.
_REF_PASSES = """auto_contiguous dead_code_elimination eliminate_pad insert_pad normalize_ops
    rewrite_rnn"""
_SHARED_PASSES = f"""{_REF_PASSES} eliminate_allocation eliminate_common_subexpression
    eliminate_concat eliminate_contiguous eliminate_data_type eliminate_identity inline_module
    optimize_module promote_literals rewrite_dot rewrite_gelu rewrite_pooling rewrite_quantization
    simplify_dyn_ops simplify_qdq simplify_reshapes"""
_GPU_PASSES = f"""{_SHARED_PASSES} adjust_allocation fp8_ocp_to_fnuz fuse_attention fuse_concat
    fuse_pointwise_reduce layout_convolution memory_coloring preallocate_param propagate_precision
    replace_allocate rewrite_low_precision rewrite_reduce rewrite_topk schedule
    split_single_dyn_dim"""
_DRIVER_PASSES = f"""{_SHARED_PASSES} fp_to_double fuse_pointwise fuse_reduce propagate_constant
    simplify_algebra"""
PASSES = set(_in("src", f"{_GPU_PASSES} {_DRIVER_PASSES}"))
_GPU_OWN = """device_name eliminate_data_type_for_gpu hip hipblaslt hsa_chiplet prefuse_ops
    problem_cache rocblas"""
# From lowering on, which a model that fails while it is fused does not reach.
_LATE_PASSES = _in(
    "src",
    """adjust_allocation eliminate_allocation eliminate_concat eliminate_contiguous memory_coloring
    preallocate_param promote_literals replace_allocate schedule""",
)
_LATE_GPU_OWN = """lowering allocation_model compile_hipblaslt compile_miopen compile_ops fuse_ck
    fuse_mlir fuse_ops prepare_reduce schedule_model sync_device write_literals"""
_BASE = _in("src", "instruction make_op module shape value")
_CALLS = {
    f"{ONNX}/onnx.cpp": [f"{ONNX}/onnx_parser.cpp", "src/program.cpp"],
    f"{ONNX}/onnx_parser.cpp": [
        *_in(ONNX, "op_parser"),
        f"{ONNX}/onnx.proto",
        *_in("src", "argument common file_buffer env"),
    ],
    f"{REF}/target.cpp": [f"{REF}/lowering.cpp", *_in("src", f"{_REF_PASSES} generate")],
    f"{REF}/lowering.cpp": _in("src", "argument pad_calc register_op op_enums"),
    f"{GPU}/target.cpp": [
        *(each for each in _in("src", f"{_GPU_PASSES} target") if each not in _LATE_PASSES),
        *_in(GPU, f"{_GPU_OWN} {_LATE_GPU_OWN}"),
        *_LATE_PASSES,
    ],
    f"{GPU}/compile_ops.cpp": _in(GPU, "compiler time_op code_object_op"),
    f"{GPU}/compiler.cpp": _in(GPU, "compile_gen compile_hip_code_object compile_pointwise"),
    f"{GPU}/compile_gen.cpp": _in("src", "cpp_generator reduce_dims permutation"),
    f"{GPU}/compile_hip_code_object.cpp": _in(GPU, "compile_hip code_object_op"),
    f"{GPU}/compile_hip.cpp": _in("src", "process tmp_dir dynamic_loader fileutils msgpack"),
    f"{GPU}/code_object_op.cpp": _in(GPU, "kernel pack_args"),
    f"{GPU}/fuse_mlir.cpp": _in(GPU, "mlir"),
    f"{GPU}/hip.cpp": ["src/generate.cpp"],
    f"{GPU}/lowering.cpp": [f"{GPU}/compiler.cpp", "src/serialize.cpp"],
    f"{DRIVER}/main.cpp": [*_in(DRIVER, "perf"), "src/register_target.cpp", f"{ONNX}/onnx.cpp"],
}
# These are linked, and a small model does not call them.
_LINKS = {
    f"{GPU}/lowering.cpp": _in(GPU, "gemm_impl hip_gemm_impl"),
    f"{GPU}/hip.cpp": _in(f"{GPU}/device", "contiguous fill"),
    f"{GPU}/hiprtc/main.cpp": _in(GPU, "compile_hip"),
    f"{DRIVER}/main.cpp": [
        *_in(DRIVER, "verify passes models mlir marker_roctx trim transform"),
        *_in("src", "quantization load_save json convert_to_json"),
        "src/tf/tf.cpp",
    ],
    f"{DRIVER}/passes.cpp": _in("src", _DRIVER_PASSES),
    f"{DRIVER}/verify.cpp": _in("src", "verify_args quantization"),
    "src/tf/tf.cpp": _in("src/tf", "tf_parser op_parser"),
}
# The core links to these, and under Callgrind `llama-reshape` ran none of their functions in 7.1.1.
_SELDOM_RUN = _in(
    "src",
    """argument convert_to_json dynamic_loader file_buffer fileutils graphviz json lexing load_save
    msgpack process register_target serialize target tmp_dir""",
)
# The model of `llama-reshape`: each parser's ONNX operators, and those that it makes of them.
PARSERS = {
    f"{ONNX}/parse_reshape.cpp": {"Reshape": "reshape"},
    f"{ONNX}/parse_reduce_op.cpp": {"ReduceSum": "reduce_sum"},
    f"{ONNX}/parse_generic_op.cpp": {"Sqrt": "sqrt"},
    f"{ONNX}/parse_squeeze.cpp": {"Unsqueeze": "unsqueeze"},
    f"{ONNX}/parse_binary_op.cpp": {"Add": "add"},
}
# With the parsers' five, the GPU target looks up 24 operators. Real models took 16 to 32.
_LOOKUPS = {
    "src/fuse_pointwise.cpp": "pointwise",
    "src/common.cpp": "multibroadcast",
    "src/auto_contiguous.cpp": "contiguous",
    "src/replace_allocate.cpp": "allocate",
    "src/memory_coloring.cpp": "load",
    "src/schedule.cpp": "identity",
    "src/rewrite_reduce.cpp": "mul div convert",
    "src/simplify_algebra.cpp": "broadcast slice concat",
    f"{GPU}/lowering.cpp": "reshape_lazy squeeze transpose get_tuple_elem",
    f"{GPU}/compile_gen.cpp": "reduce_mean reduce_max rsqrt",
}
# Those that the model's kernels need, by the operator that each compiles.
COMPILERS = {f"{GPU}/jit/pointwise.cpp": "pointwise", f"{GPU}/jit/reduce.cpp": "fused_reduce"}
BUILT_IN = ("@literal", "@param", "@return")
_GPU_HEADERS = _in(
    f"{GPU}/include/migraphx/gpu", "config context hip miopen rocblas hipblaslt device_name", "hpp"
)
_JIT_HEADERS = _in(
    f"{GPU}/include/migraphx/gpu", "compiler compile_hip compile_hip_code_object compile_gen", "hpp"
)
_TF_HEADERS = "src/tf/include/migraphx/tf"
# The GPU target's operators whose registrations CMake generates.
_GPU_OPERATORS = _in(
    GPU_HEADERS,
    """abs argmax argmin contiguous convolution gemm hip_gemm logsoftmax loop lrn multinomial
    nonzero pooling prefix_scan_sum reverse rnn_variable_seq_lens topk""",
    "hpp",
)
# For each folder: its library, its kind in `costs.py`, its own headers and those that all include.
FOLDERS = {
    "src": ("migraphx", "core", CORE, []),
    "src/op/builder": ("migraphx", "core", None, []),
    f"{CORE}/op": ("migraphx", "operator", None, []),
    CORE: ("migraphx", "operator", None, []),
    ONNX: (
        *("migraphx_onnx", "parser", f"{ONNX}/include/migraphx/onnx"),
        _in(f"{ONNX}/include/migraphx/onnx", "onnx_parser op_parser", "hpp"),
    ),
    "src/tf": ("migraphx_tf", "parser", _TF_HEADERS, [f"{_TF_HEADERS}/tf_parser.hpp"]),
    GPU_HEADERS: ("migraphx_gpu", "gpu", None, _GPU_HEADERS),
    REF: ("migraphx_ref", "core", f"{REF}/include/migraphx/ref", []),
    GPU: ("migraphx_gpu", "gpu", f"{GPU}/include/migraphx/gpu", _GPU_HEADERS),
    f"{GPU}/jit": ("migraphx_gpu", "gpu", None, [*_GPU_HEADERS, *_JIT_HEADERS]),
    f"{GPU}/device": (
        *("migraphx_device", "device", f"{GPU}/include/migraphx/gpu/device"),
        _in(f"{GPU}/device/include/migraphx/gpu/device", "launch nary types visit", "hpp"),
    ),
    f"{GPU}/hiprtc": ("migraphx-hiprtc-driver", "core", None, []),
    DRIVER: ("driver", "core", None, []),
}
EVER = {path for commit in skeleton.history() for path in commit["changes"]}


@dataclass(frozen=True)
class Source:
    library: str
    kind: str
    seconds: float
    headers: list[str]
    calls: list[str]
    links: list[str]
    lookups: list[str]


def operator_header(name):
    return f"{CORE}/op/{name}.hpp"


def own_header(path):
    path = PurePosixPath(path)
    folder = CORE if path.name == "onnx.cpp" else FOLDERS[str(path.parent)][2]
    return header if (header := f"{folder}/{path.stem}.hpp") in EVER else None


@cache
def source(path):
    """None for a file that is not compiled."""
    folder, _, name = path.rpartition("/")
    gone_operator = folder == f"{CORE}/op" and path not in _USES
    registers = gone_operator or path in _GPU_OPERATORS
    compiled = path in RECORDED or registers or name.endswith((".cpp", ".proto"))
    if not (compiled and folder in FOLDERS) or name in ("no_device.cpp", "netron_output.cpp"):
        return None
    library, kind, _, headers = FOLDERS[folder]
    if name.endswith(".proto"):
        return Source(library, "alone", costs.TYPICAL["protocol"], [], [], [], [])
    links = _LINKS.get(path, [])
    if facts := RECORDED.get(path):
        seconds, headers = costs.RECORDED_SCALE * facts["seconds"], facts["inputs"]
        linked = [_path(each) for each in facts["links"]]
        links = [each for each in linked if each in _SELDOM_RUN and path not in _SELDOM_RUN]
        calls = [each for each in linked if each not in links]
    else:
        kind, seconds = costs.LARGE.get(path, (kind, costs.TYPICAL[kind]))
        calls = [*_CALLS.get(path, []), *_BASE]
        named = (own_header(each) for each in [path, *calls, *links])
        headers = [*COMMON, *headers, *filter(None, named)]
        if path == f"{REF}/lowering.cpp":
            headers += map(operator_header, _words("convolution dot pooling pad softmax loop lrn"))
    headers = sorted(h for h in set(headers) - {path} if h.endswith(".hpp"))
    return Source(library, kind, seconds, headers, calls, links, _words(_LOOKUPS.get(path, "")))


def headers_run_by(path):
    """A source runs code of the headers that few others include, and one source runs the rest."""
    return [h for h in source(path).headers if h not in COMMON or path == "src/module.cpp"]


def reached(roots, present):
    """The sources that run, once these do."""
    found, waiting = set(), list(roots)
    while waiting:
        if (path := waiting.pop()) in present and path not in found:
            found.add(path)
            waiting += [*source(path).calls, *map(operator_header, source(path).lookups)]
    return found
