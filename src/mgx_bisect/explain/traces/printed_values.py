"""The numbers that a trace prints of one tensor, and whether two tensors differ beyond rounding."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mgx_bisect.migraphx.models.tensors import Array

_STATISTIC = re.compile(r"(Min value|Max value|Mean|StdDev): ([^,\s]+)")
_SAID = {
    "Min value": "the least value",
    "Max value": "the greatest value",
    "Mean": "the mean",
    "StdDev": "the standard deviation",
}
_BYTES = ("int8", "uint8", "bool")  # some of which are printed as characters
_ENDS = 5  # how many values a summary has of each end
_PRINTED_PRECISION = 2e-5  # of six digits
_OUTLYING = 10  # times the median. A mask of -10000 must not excuse an error beside it.


def _numbers(text: str) -> Array:
    try:
        return np.array(text.split(", "), dtype=float)
    except ValueError:
        return np.empty(0)


@dataclass
class PrintedTensor:
    type: str  # without "_type"
    size: int | None  # None if its shape is dynamic
    values: Array | None = None  # all of them, if all were printed
    summary: dict[str, float] = field(default_factory=dict)  # by what a sentence calls each

    @property
    def is_whole(self) -> bool:
        return "int" in self.type or self.type == "bool"

    def read_values(self, text: str, are_all: bool) -> None:
        """`are_all` is false for a summary, which still has all of a small tensor."""
        first, cut, last = text.strip(" ,\n").partition(", ..., ")
        if cut and self.type not in _BYTES:
            self._add_ends(_numbers(first), _numbers(last))
        elif not cut and (values := _numbers(first)).size:
            self.values = values
            self._add_ends(values[:_ENDS], values[-_ENDS:])
            if are_all:
                with np.errstate(all="ignore"):
                    found = (values.min(), values.max(), values.mean(), values.std())
                self.summary |= dict(zip(_SAID.values(), map(float, found), strict=True))

    def _add_ends(self, first: Array, last: Array) -> None:
        self.summary |= {f"value {i}": float(value) for i, value in enumerate(first)}
        if self.size:
            ends = enumerate(last, self.size - len(last))
            self.summary |= {f"value {i}": float(value) for i, value in ends}

    def read_statistics(self, line: str) -> None:
        found = {
            key: number[0] for key, t in _STATISTIC.findall(line) if len(number := _numbers(t))
        }
        # Beside a NaN, the least and the greatest depend on the order.
        has_range = self.type not in _BYTES and not math.isnan(found.get("Mean", 0))
        for key, value in found.items():
            if has_range or not key.endswith("value"):
                self.summary[_SAID[key]] = float(value)

    @cached_property
    def _typical(self) -> float:
        """The size against which an error in a value near zero is measured."""
        known = np.array(list(self.summary.values())) if self.values is None else self.values
        sizes = np.abs(known[np.isfinite(known) & (known != 0)])
        return float(min(sizes.max(), _OUTLYING * np.median(sizes))) if sizes.size else 0.0

    def _unlike_in_summary(self, other: "PrintedTensor", tolerance: float) -> Iterator[str]:
        for name, right in self.summary.items():
            found = other.summary.get(name, right)
            share = tolerance if name.startswith("value") else max(tolerance, _PRINTED_PRECISION)
            if found == right or (math.isnan(found) and math.isnan(right)):
                continue
            if math.isinf(right) or not abs(found - right) <= share * (abs(right) + self._typical):
                yield f"{name} is {found:g}, not {right:g}"

    def _unlike_in_values(self, other: "PrintedTensor", tolerance: float) -> str:
        right, found = self.values, other.values
        if right is None or found is None:
            return ""
        if right.size != found.size:
            return f"it has {found.size:,} values, not {right.size:,}"
        wrong = ~np.isclose(found, right, tolerance, tolerance * self._typical, equal_nan=True)
        if not wrong.any():
            return ""
        at = int(wrong.argmax())
        some = f"{int(wrong.sum()):,} of {right.size:,} differ"
        return f"value {at} is {found[at]:g}, not {right[at]:g} ({some})"

    def is_like(self, other: "PrintedTensor", tolerance: float) -> bool:
        unlike = any(self._unlike_in_summary(other, tolerance))
        return not (unlike or self._unlike_in_values(other, tolerance))

    def difference(self, other: "PrintedTensor", tolerance: float) -> str:
        """How the other differs from this one, or nothing."""
        in_summary = self._unlike_in_summary(other, tolerance)
        return self._unlike_in_values(other, tolerance) or next(in_summary, "")
