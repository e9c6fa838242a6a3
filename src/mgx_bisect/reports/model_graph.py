"""Lays out a reduced model from the top down, in pixels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import mean

from mgx_bisect.reports.wording import clip
from mgx_bisect.store.result import ReducedNode

_MOST_NODES = 60
_MOST_CHARACTERS = 32
_CHARACTER = 8
_PADDING = 24
_GAP = 20
_HEIGHT = 46
_ROW = 80

# A node's number, or an edge that passes through a row: its two nodes and the row.
_Slot = int | tuple[int, int, int]


@dataclass(frozen=True)
class Box:
    title: str
    detail: str
    is_input: bool
    x: float  # of its middle
    y: float  # of its top
    width: float
    height: float = _HEIGHT


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    boxes: list[Box]
    edges: list[str]  # SVG paths


def draw(nodes: Sequence[ReducedNode]) -> Drawing | None:
    if not 0 < len(nodes) <= _MOST_NODES:
        return None
    numbers: dict[str, int] = {}
    edges: list[tuple[int, int]] = []
    for i, node in enumerate(nodes):
        edges += [(numbers[name], i) for name in node.inputs if name in numbers]
        numbers[node.name] = i
    row = _rows(len(nodes), edges)
    routes: list[list[_Slot]] = [
        [a, *((a, b, between) for between in range(row[a] + 1, row[b])), b] for a, b in edges
    ]
    labels = [_labels(node) for node in nodes]
    widths = [_PADDING + _CHARACTER * max(map(len, each)) for each in labels]
    x = _places(row, routes, widths)
    left = min(x[slot] - (widths[slot] if isinstance(slot, int) else 0) / 2 for slot in x) - 2
    x = {slot: round(place - left, 1) for slot, place in x.items()}
    boxes = [
        Box(title, detail, nodes[i].operator == "input", x[i], 1 + row[i] * _ROW, widths[i])
        for i, (title, detail) in enumerate(labels)
    ]
    paths = []
    for number, route in enumerate(routes):
        source, user = edges[number]
        operands = [each for each, edge in enumerate(edges) if edge[1] == user]
        port = widths[user] * ((operands.index(number) + 1) / (len(operands) + 1) - 0.5)
        xs = [*(x[slot] for slot in route[:-1]), round(x[user] + port, 1)]
        paths.append(_path(xs, 1 + row[source] * _ROW + _HEIGHT))
    width = max([*(box.x + box.width / 2 for box in boxes), *x.values()]) + 2
    return Drawing(width, max(row) * _ROW + _HEIGHT + 2, boxes, paths)


def _labels(node: ReducedNode) -> tuple[str, str]:
    title = node.name if node.operator == "input" else node.operator
    return clip(title, _MOST_CHARACTERS), clip(node.shape, _MOST_CHARACTERS)


def _rows(nodes: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """Each node is below its inputs, and one that has none is just above its first user."""
    row = [0] * nodes
    for source, user in edges:
        row[user] = max(row[user], row[source] + 1)
    for node in set(range(nodes)) - {user for _, user in edges}:
        row[node] = min((row[user] - 1 for source, user in edges if source == node), default=0)
    return row


def _places(
    row: Sequence[int], routes: Sequence[Sequence[_Slot]], widths: Sequence[int]
) -> dict[_Slot, float]:
    """Each row is centred, and ordered by where its slots' inputs are."""
    rows: dict[int, list[_Slot]] = defaultdict(list)
    above: dict[_Slot, list[_Slot]] = defaultdict(list)
    for slot in dict.fromkeys([*(slot for route in routes for slot in route), *range(len(row))]):
        rows[row[slot] if isinstance(slot, int) else slot[2]].append(slot)
    for upper, lower in (pair for route in routes for pair in pairwise(route)):
        above[lower].append(upper)
    x: dict[_Slot, float] = {}
    for _, slots in sorted(rows.items()):
        slots.sort(key=lambda slot: mean([x[each] for each in above[slot]] or [0]))
        room = [_GAP + (widths[slot] if isinstance(slot, int) else 0) for slot in slots]
        for i, slot in enumerate(slots):
            x[slot] = sum(room[:i]) + room[i] / 2 - sum(room) / 2
    return x


def _path(xs: Sequence[float], top: float) -> str:
    """A curve between each two rows, and a straight line through each row that it passes."""
    steps = [f"M{xs[0]} {top}"]
    gap = _ROW - _HEIGHT
    for i, (start, end) in enumerate(pairwise(xs)):
        y = top + i * _ROW
        steps.append(f"V{y}C{start} {y + gap / 2} {end} {y + gap / 3} {end} {y + gap - 6}")
    return "".join(steps)
