"""What a failure of the GPU target takes in order to show, beyond MIGraphX's own compiler."""

import re
from typing import Literal

Prerequisite = Literal["values", "device", "libraries", "mlir"]

DEVICE_FAULT = (
    r"(?i:illegal memory access|Memory access fault|unspecified launch failure|GPU Hang)|"
    r"HSA_STATUS_ERROR_\w+|hipError(?:IllegalAddress|LaunchFailure)"
)
# A report has the words of its own ROCm, and the virtual GPU has these.
VIRTUAL_DEVICE_FAULT = r"Fault on the virtual GPU: an illegal memory access.*"
_SIGNS: dict[Prerequisite, str] = {
    "device": DEVICE_FAULT,
    "values": r"RMS\b|Max diff|Mismatch at|wrong values",
    # In the spelling of their messages, and not in that of MIGraphX's files and operators.
    "libraries": (
        r"\b(?:MIOpen|rocBLAS|hipBLAS(?:Lt)?)\b.{0,60}(?:[Ee]rror|failed)|"
        r"rocblas_status_|miopenStatus|HIPBLAS_STATUS_"
    ),
    "mlir": r"gpu::mlir_op|\bMLIR\b|\b(?:rocm|fuse_|compile_)?mlir\b|\bmigraphx\.\w+' op ",
}
BEYOND_VIRTUAL_GPU: dict[Prerequisite | None, str] = {
    "libraries": "for an error of MIOpen, rocBLAS or hipBLASLt",
}


def prerequisite_of(error: str) -> Prerequisite | None:
    return next((each for each, sign in _SIGNS.items() if re.search(sign, error)), None)
