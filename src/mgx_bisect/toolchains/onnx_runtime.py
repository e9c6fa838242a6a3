"""The wheels that give ONNX Runtime its MIGraphX provider, which differ from ROCm to ROCm."""

import json

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mgx_bisect.errors import BadInputError
from mgx_bisect.toolchains.rocm import numbers, stream_of

_OLDER, _NEWER, _PLUGIN = "onnxruntime-rocm", "onnxruntime-migraphx", "onnxruntime-ep-migraphx"
WHOLE = (_OLDER, _NEWER)  # ONNX Runtime with the provider built in
NAMES = (*WHOLE, _PLUGIN)
# By the first ROCm that has them: the wheel with ONNX Runtime, and last that with the provider.
_PACKAGINGS = {(10, 0): ("onnxruntime", _PLUGIN), (7, 1): (_NEWER,), (0, 0): (_OLDER,)}
PACKAGINGS = tuple(_PACKAGINGS.values())


def _packaging_for(rocm: str) -> tuple[str, ...]:
    return next(names for first, names in _PACKAGINGS.items() if numbers(rocm) >= first)


def renamed(text: str, rocm: str) -> list[str]:
    """A requirement of one of these wheels, as this ROCm has it."""
    requirement, names = Requirement(text), _packaging_for(rocm)
    if canonicalize_name(requirement.name) in WHOLE:
        requirement.name = names[0]
        return [str(requirement)]
    if _PLUGIN not in names:
        raise BadInputError(
            f"The case needs {_PLUGIN}, which ROCm {rocm} does not have. Give --rocm 10.0 or later."
        )
    requirement.name = _PLUGIN
    return [names[0], str(requirement)]


def provider_order(wanted: list[str], rocm: str) -> str:
    """The input of `install_provider`."""
    name, index = _packaging_for(rocm)[-1], stream_of(rocm).provider_wheels
    return json.dumps({"name": name, "index": index, "rocm": rocm, "wanted": wanted})
