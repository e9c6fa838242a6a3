"""The values that `runner.cpp` gives a model's inputs, made without it. The two must agree."""

import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from mgx_bisect.migraphx.models.tensors import Array, read_npz

_MULTIPLIER, _INCREMENT, _PRIME = 6364136223846793005, 1442695040888963407, 0x100000001B3
_RESPELLED = str.maketrans(dict.fromkeys(string.punctuation + " ", "_"))


@dataclass(frozen=True)
class Feeds:
    shapes: Mapping[str, Sequence[int]]  # of every input
    integers: Sequence[str]  # the inputs that are not of floats
    seed: int
    fill: Mapping[str, float]
    below: Mapping[str, int]  # for indices, how many rows they choose from
    stored: str | None  # an .npz file

    def values(self) -> dict[str, Array]:
        stored = read_npz(Path(self.stored)) if self.stored else {}
        return {name: self._of(name, stored).reshape(shape) for name, shape in self.shapes.items()}

    def _of(self, name: str, stored: Mapping[str, Array]) -> Array:
        count = prod(self.shapes[name])
        if name in stored:
            return stored[name].astype(np.float64)
        if name in self.fill:
            return np.full(count, self.fill[name], np.float64)
        states = _states(self.seed, name, count)
        if limit := self.below.get(name):
            return ((states >> np.uint64(32)) % np.uint64(limit)).astype(np.float64)
        if name in self.integers:
            return (states >> np.uint64(63)).astype(np.float64)
        return (states >> np.uint64(56)) / 128 - 1


def _states(seed: int, name: str, count: int) -> Array:
    """Those of a linear congruential generator, all at once."""
    for byte in name.translate(_RESPELLED).encode():
        seed = (seed ^ byte) * _PRIME % 2**64
    factors = np.full(count + 1, _MULTIPLIER, np.uint64)
    factors[0] = 1
    powers = np.cumprod(factors)
    return np.asarray(powers[1:] * np.uint64(seed) + np.cumsum(powers[:-1]) * np.uint64(_INCREMENT))
