"""Where things go in a run's pictures. Every coordinate is a share of the width or the height."""

import math
from dataclasses import dataclass

from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.store.result import Probe, Result


@dataclass(frozen=True)
class Doubt:
    """The part of the range in which the answer may lie."""

    start: float
    width: float
    commits: int


@dataclass(frozen=True)
class ProbeRow:
    probe: Probe
    x: float | None  # None for a commit off the line
    doubt: Doubt | None


@dataclass(frozen=True)
class Point:
    probe: Probe
    x: float
    y: float


@dataclass(frozen=True)
class Plot:
    points: list[Point]
    ticks: list[tuple[float, float]]  # a value and its height


def _x(result: Result, probe: Probe) -> float | None:
    return None if probe.position is None else probe.position / max(result.span, 1)


def _doubt(result: Result, bracket: tuple[int, int] | None) -> Doubt | None:
    if not (bracket and result.candidates and result.span):
        return None
    low, high = bracket
    return Doubt(low / result.span, (high - low) / result.span, high - low)


def _settled(probe: Probe) -> tuple[int, int] | None:
    """A bracket is noted after a commit's first run. A speed case has its verdict only later."""
    if probe.bracket and probe.position is not None and probe.verdict.testable:
        low, high = probe.bracket
        if low < probe.position < high:
            return (low, probe.position) if probe.verdict is Verdict.BAD else (probe.position, high)
    return probe.bracket


def narrowing(result: Result) -> list[ProbeRow]:
    return [ProbeRow(p, _x(result, p), _doubt(result, _settled(p))) for p in result.probes]


def answer(result: Result) -> Doubt | None:
    """Where the search ended, if both commits that it rests on are on the line."""
    ends = {each.commit for each in result.evidence}
    at = sorted(p.position for p in result.probes if p.commit in ends and p.position is not None)
    return _doubt(result, (at[0], at[1])) if len(at) == 2 else None


def plot(result: Result) -> Plot | None:
    """A speed case's numbers over the commits. The axis includes zero, to keep a step in scale."""
    measured = [
        (x, probe.value, probe)
        for probe in result.probes
        if (x := _x(result, probe)) is not None
        and probe.value is not None
        and math.isfinite(probe.value)
    ]
    if not measured:
        return None
    ticks = _ticks([0.0, *(value for _, value, _ in measured)])

    def y(value: float) -> float:
        return (ticks[-1] - value) / (ticks[-1] - ticks[0])

    points = [Point(probe, x, y(value)) for x, value, probe in measured]
    return Plot(sorted(points, key=lambda point: point.x), [(tick, y(tick)) for tick in ticks])


def _ticks(values: list[float]) -> list[float]:
    """Three to six round numbers that enclose the values."""
    low, high = min(values), max(values)
    rough = (high - low) / 5 or 1.0
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= rough)
    return [step * n for n in range(math.floor(low / step), math.floor(high / step) + 2)]


def time_spent(result: Result) -> list[tuple[str, float, float]]:
    """Each activity, its seconds and its share. Probes that ran side by side exceed the whole."""
    building = sum(probe.build_seconds for probe in result.probes)
    running = sum(probe.run_seconds for probe in result.probes)
    rest = max(result.seconds - building - running, 0.0)
    whole = building + running + rest or 1.0
    parts = [("Building", building), ("Running the case", running), ("Everything else", rest)]
    return [(name, seconds, seconds / whole) for name, seconds in parts]
