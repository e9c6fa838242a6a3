"""Reads, writes and compares tensors. Import it only where it is used: NumPy is slow to load."""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgx_bisect.errors import BadInputError
from mgx_bisect.migraphx.models.differences import SHAPES, VALUES
from mgx_bisect.oracles.checks import CheckResult

Array = NDArray[Any]
_DEFAULT_RTOL = 1e-3
# Matched against the case's precision and the output's type.
_COARSE_RTOL = {r"fp16|half": 2e-2, r"bf16": 8e-2, r"fp8|^int8$": 2e-1}
# In a deep model, rounding to a coarse precision sends a few values much further than the rest.
_OUTLIER_SHARE, _OUTLIER_EXCESS = 0.01, 5
_OUTLIER_MOST_RTOL = 0.25  # with more, a row of zeros could pass


@dataclass(frozen=True)
class Tensor:
    role: str  # "output" or "reference"
    type: str  # in MIGraphX's words
    values: Array


def read_npz(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            arrays: dict[str, Array] = dict(np.lib.npyio.NpzFile(file))
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise BadInputError(f"{path} is not an .npz file of numbers: {error}") from error
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise BadInputError(f"'{name}' in {path} is not an array of real numbers.")
    return arrays


def write_npz(arrays: Mapping[str, Array]) -> bytes:
    # `numpy.savez` takes names as keywords, and a model may well call an input `file`.
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array)
    return content.getvalue()


def encode(arrays: Mapping[str, Array]) -> bytes:
    """As `runner.cpp` reads them."""
    return b"".join(
        " ".join(map(str, ["d", array.size, array.ndim, *array.shape, f"{name}\n"])).encode()
        + array.astype(np.float64).tobytes()
        for name, array in arrays.items()
    )


def decode(data: bytes) -> Iterator[Tensor]:
    at = 0
    while at < len(data):
        end = data.index(b"\n", at)
        code, count, _, *lens, role, kind = data[at:end].decode().split()
        values = np.frombuffer(data, np.dtype(code), int(count), end + 1)
        yield Tensor(role, kind, values.reshape([int(size) for size in lens]))
        at = end + 1 + values.nbytes


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None = None
    atol: float | None = None
    precision: str = ""

    def _coarse(self, kind: str) -> list[float]:
        words = (self.precision, kind)
        return [r for key, r in _COARSE_RTOL.items() if any(re.search(key, w) for w in words)]

    def excuses(self, excess: Array, kind: str) -> bool:
        """Whether the values that are out of a default tolerance are few and near enough."""
        if self.rtol is not None or self.atol is not None or not (coarse := self._coarse(kind)):
            return False
        few = (excess > 1).sum() <= _OUTLIER_SHARE * excess.size
        return bool(few and excess.max() <= min(_OUTLIER_EXCESS, _OUTLIER_MOST_RTOL / max(coarse)))

    def allowed(self, expected: Array, kind: str) -> Array:
        """How far each value may be off. Unless told otherwise, whole numbers must be exact."""
        rtol = 0.0 if re.search("int|bool", kind) else max([_DEFAULT_RTOL, *self._coarse(kind)])
        rtol = rtol if self.rtol is None else self.rtol
        size = np.where(np.isfinite(expected), np.abs(expected), 0)
        # Scaled to the output, so that it suits probabilities and large sums alike.
        atol = rtol * size.max(initial=0) if self.atol is None else self.atol
        return np.asarray(atol + rtol * size)


def _compare(index: int, output: Tensor, wanted: Array, tolerance: Tolerance) -> tuple[float, str]:
    """The worst error, as a multiple of what is allowed, and its description."""
    with np.errstate(all="ignore"):
        actual, expected = output.values.astype(float).ravel(), wanted.astype(float).ravel()
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        distance = np.nan_to_num(np.abs(actual - expected), nan=np.inf, posinf=np.inf)
        error = np.where(same, 0, distance)
        excess = np.where(error > 0, error / tolerance.allowed(expected, output.type), 0)
    if not (wrong := int((excess > 1).sum())) or tolerance.excuses(excess, output.type):
        return 0, ""
    worst = int(excess.argmax())
    where = [int(i) for i in np.unravel_index(worst, output.values.shape)]
    text = (
        f"output {index} is off by {error[worst]:.4g} at {where} ({actual[worst]:.6g}, not "
        f"{expected[worst]:.6g}); {wrong:,} of {actual.size:,} values are out of tolerance"
    )
    for name, test in (("NaN", np.isnan), ("infinite", np.isinf)):
        if found := int(test(actual).sum()):
            text += f"; {found:,} are {name}, where {int(test(expected).sum()):,} should be"
    return float(excess[worst]), text


def compare_values(
    outputs: Sequence[Tensor], expected: Sequence[Array], tolerance: Tolerance
) -> CheckResult:
    # MIGraphX gives a scalar the shape {1}.
    shapes = [tensor.values.shape or (1,) for tensor in outputs]
    if shapes != (wanted := [array.shape or (1,) for array in expected]):
        return CheckResult((SHAPES,), (f"the outputs have the shapes {shapes}, not {wanted}",))
    pairs = enumerate(zip(outputs, expected, strict=True))
    errors = [_compare(i, output, array, tolerance) for i, (output, array) in pairs]
    if wrong := [text for _, text in sorted(errors, key=lambda error: -error[0]) if text]:
        return CheckResult((VALUES,), tuple(wrong))
    nans = [int(np.isnan(tensor.values).sum()) for tensor in outputs]
    if sum(nans) == sum(tensor.values.size for tensor in outputs):
        return CheckResult(void="there is nothing to compare: every value is NaN on both sides")
    notes = (f"output {i} has {n:,} NaN on both sides" for i, n in enumerate(nans) if n)
    return CheckResult(details=tuple(f"mgx-bisect warning: {note}" for note in notes))
