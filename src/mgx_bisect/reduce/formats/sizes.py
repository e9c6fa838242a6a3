"""Which sizes of a graph can be chosen freely, and what the others then become."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from math import prod

from mgx_bisect.reduce.formats.graph import ModelGraph, Node, ValueRole

_Rule = tuple[Callable[[Sequence[int]], int], Sequence[int]]


class Sizes:
    """Dimensions of one size are taken for one. A size that a reshape splits is the product of its
    parts, and one that a concatenation makes is their sum."""

    def __init__(self, graph: ModelGraph, guess: bool = False) -> None:
        """`guess` takes any size that equals a product of dimensions for that product, since the
        reshape that tied them may have been cut."""
        self._rules = dict(_products(graph) if guess else ())
        self._rules.update(rule for node in graph.nodes[::-1] for rule in _rules(graph, node))
        given = {size for name in graph.tensors for size in graph.values[name].sizes}
        parts = {size for _, sizes in self._rules.values() for size in sizes}
        made = (name for name, node in graph.producers.items() if _makes_sizes(node))
        settings = {size for name in made for size in graph.values[name].sizes}
        free = (given | parts | settings) - self._rules.keys() - {0, 1}
        self.free = sorted(free, reverse=True)

    def following(self, chosen: Mapping[int, int]) -> dict[int, int]:
        """Every size that changes with these."""
        sizes = dict(chosen)
        for size, (combine, parts) in sorted(self._rules.items()):
            sizes[size] = combine([sizes.get(part, part) for part in parts])
        return {old: new for old, new in sizes.items() if old != new}


def _products(graph: ModelGraph) -> Iterator[tuple[int, _Rule]]:
    values = (graph.values[name] for name in (*graph.sources, *graph.producers))
    shapes = [
        [n for n in each.sizes if n > 1] for each in values if each.role is not ValueRole.SETTING
    ]
    sizes = {size for shape in shapes for size in shape}
    for shape in shapes:
        for start, end in combinations(range(len(shape) + 1), 2):
            parts = shape[start:end]
            if len(parts) > 1 and prod(parts) in sizes:
                yield prod(parts), (prod, parts)


def _makes_sizes(node: Node) -> bool:
    return node.operator.lower() in ("expand", "broadcast", "multibroadcast", "constantofshape")


def _rules(graph: ModelGraph, node: Node) -> Iterator[tuple[int, _Rule]]:
    inputs = [graph.values[name].sizes for name in node.inputs if name]
    outputs = [graph.values[name].sizes for name in node.outputs if name]
    operator = node.operator.lower()
    if operator == "split":
        inputs, outputs = outputs, inputs[:1]
    if not (inputs and outputs):
        return
    if operator in ("concat", "split"):
        for whole, *parts in zip(outputs[0], *inputs, strict=False):
            if whole == sum(parts) and whole not in parts:
                yield whole, (sum, parts)
    elif operator.startswith(("reshape", "flatten")) and prod(inputs[0]) == prod(outputs[0]) > 0:
        for one, other in _groups(inputs[0], outputs[0]):
            single, parts = sorted((one, other), key=len)
            if len(single) == 1 < len(parts):
                yield single[0], (prod, parts)


def _groups(before: Sequence[int], after: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of two shapes that hold the same elements."""
    left, right = ([size for size in shape if size > 1] for shape in (before, after))
    while left:
        one, other = [left.pop(0)], [right.pop(0)]
        while prod(one) != prod(other):
            run, rest = (one, left) if prod(one) < prod(other) else (other, right)
            run.append(rest.pop(0))
        yield one, other
