"""What a case shows of its slice before anything runs."""

import mmap
import re
from functools import lru_cache
from pathlib import Path

from mgx_bisect.forms.files import sha256
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.home import Home

# A node's op_type is field 4 of its message: a tag, a length, and that many letters.
_OPERATOR_TYPE = re.compile(rb'"([\x02-\x28])(?=([A-Z]\w{1,39}))')
# The sources that the driver's words lead to.
_BEHIND = {
    "perf": {"compile", "run", "verify", "time"},
    "passes": {"p", "apply"},
    "quantization": {"fp16", "bf16", "int8", "fp8"},
}
# What MIGraphX 7.1.1's GPU target was seen to load for nearly any small model, and what slices of
# other versions grew by. A name brings its kernel's compiler too.
GPU_OPERATORS = {
    *("@literal", "@param", "@return", "allocate", "contiguous", "dot", "fused_reduce"),
    *("gpu::contiguous", "gpu::precompile_op", "identity", "layout", "load", "multibroadcast"),
    *("pointwise", "reduce_max", "reduce_sum", "reshape_lazy"),
}
# Sources of the core, most of which read and write files or load libraries. Any program links to
# them or includes their headers, and one that only applies passes runs none.
SELDOM_RUN = {
    *("convert_to_json", "dynamic_loader", "file_buffer", "fileutils", "graphviz", "json"),
    *("lexing", "load_save", "msgpack", "operation", "pass", "process", "register_target"),
    *("target", "tmp_dir"),
}
_KEYS = ("action", "args", "command", "precision")
_WORD = re.compile(r"[\w:]+")


def hints_of(case: SelectedCase, home: Home) -> set[str]:
    """Words that may name an operator, a parser or a source."""
    form, files = case.form, case.files(home)
    words = set(_WORD.findall(str([getattr(form, k, "") for k in _KEYS])))
    words |= {stem for stem, signs in _BEHIND.items() if words & signs}
    words.update(form.operators(files) if hasattr(form, "operators") else ())
    for path in (*files.values(), *case.own_paths()):
        if path.suffix.lower() == ".onnx" and path.stat().st_size:
            words |= _operator_types(path, sha256(path))
    return words


@lru_cache(16)
def _operator_types(model: Path, _content: str) -> frozenset[str]:
    """Of all its graphs. It reads no weights into memory, and may find a few words too many."""
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return frozenset(word[: size[0]].decode() for size, word in _OPERATOR_TYPE.findall(data))
