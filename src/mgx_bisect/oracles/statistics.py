"""Estimates from a few noisy measurements, of which one or two may be wild."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

_TRIMMED_SHARE = 0.2


@dataclass(frozen=True)
class Measurement:
    value: float
    error: float  # the standard error
    freedom: int

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Measurement":
        """The trimmed mean of at least two samples, with Yuen's error."""
        ordered = sorted(samples)
        cut = int(len(samples) * _TRIMMED_SHARE)
        kept = ordered[cut : len(ordered) - cut]
        clamped = [min(max(sample, kept[0]), kept[-1]) for sample in ordered]
        middle = fmean(clamped)
        squares = sum((sample - middle) ** 2 for sample in clamped)
        return cls(fmean(kept), math.sqrt(squares / len(kept) / (len(kept) - 1)), len(kept) - 1)

    def __sub__(self, other: "Measurement") -> "Measurement":
        error = math.hypot(self.error, other.error)
        return Measurement(self.value - other.value, error, self.freedom + other.freedom)

    def margin(self, sigmas: float) -> float:
        """Half the interval that is as sure as `sigmas` would be if the noise were known."""
        from scipy.special import ndtr, stdtrit

        return self.error * float(stdtrit(max(self.freedom, 3), ndtr(sigmas)))
