"""A model as nodes and values, whatever its format, and the cuts that can be made in it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from math import prod
from typing import Any

from mgx_bisect.migraphx.models.dimensions import Size

LARGEST_SETTING = 16  # elements
# How the operators begin, in either format, whose later inputs are sizes, axes or indices.
_STEERED: tuple[str, ...] = (
    "cumsum",
    "expand",
    "gather",
    "multibroadcast",
    "onehot",
    "pad",
    "reduce",
    "reshape",
)
_STEERED += ("resize", "scatter", "slice", "split", "squeeze", "tile", "topk", "trilu", "unsqueeze")


class ValueRole(Enum):
    VARIABLE = auto()  # an input, or what is computed from one
    SETTING = auto()  # a few whole numbers, such as a shape or some axes
    WEIGHT = auto()  # any other constant of the original
    GENERATED = auto()  # a constant in a weight's place


@dataclass(frozen=True)
class Value:
    type: str = ""  # in the format's words; empty if it is not known
    shape: tuple[Size, ...] | None = None  # a dimension that is not known is ""
    role: ValueRole = ValueRole.VARIABLE
    data: Any = None  # what the format keeps of it, such as a constant's numbers

    @property
    def known(self) -> bool:
        """Whether an input could take its place."""
        return bool(self.type) and self.shape is not None and "" not in self.shape

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(size for size in self.shape or () if isinstance(size, int))

    @property
    def static(self) -> bool:
        return self.shape == self.sizes

    @property
    def elements(self) -> int:
        return prod(self.sizes)


@dataclass(frozen=True)
class Node:
    operator: str
    inputs: tuple[str, ...]  # "" for one that is left out
    outputs: tuple[str, ...]
    source: Any = None  # the format's own record of it
    captured: tuple[str, ...] = ()  # the values that graphs inside it read

    @property
    def name(self) -> str:
        return next(filter(None, self.outputs))

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(filter(None, (*self.inputs, *self.captured)))

    @property
    def operands(self) -> tuple[str, ...]:
        """The values that it computes with, and that do not only give it sizes, axes or indices."""
        operator = self.operator.lower()
        if operator in ("allocate", "constantofshape", "range", "shape"):
            return ()
        if operator.startswith(("onehot", "pad", "scatter")):
            return self.inputs[0:3:2]
        return self.inputs[:1] if operator.startswith(_STEERED) else self.reads


@dataclass(frozen=True)
class ModelGraph:
    """A value that is read and that no node produces is an input or a constant, by its role."""

    nodes: tuple[Node, ...]  # each after those that it reads
    outputs: tuple[str, ...]
    values: Mapping[str, Value]

    @cached_property
    def producers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs if name}

    @cached_property
    def read(self) -> dict[str, None]:
        return dict.fromkeys(name for node in self.nodes for name in node.reads)

    @cached_property
    def sources(self) -> list[str]:
        used = {**self.read, **dict.fromkeys(self.outputs)}
        return [name for name in used if name not in self.producers]

    def having(self, *roles: ValueRole) -> list[str]:
        return [name for name in self.sources if self.values[name].role in roles]

    @property
    def inputs(self) -> list[str]:
        return self.having(ValueRole.VARIABLE)

    @property
    def constants(self) -> list[str]:
        return self.having(ValueRole.SETTING, ValueRole.WEIGHT, ValueRole.GENERATED)

    @property
    def weights(self) -> list[str]:
        """With the short lists that an output is computed from, such as a quantized bias."""
        computed = set(self.outputs)
        for node in reversed(self.nodes):
            if computed.intersection(node.outputs):
                computed.update(node.operands)
        lists = (name for name in self.having(ValueRole.SETTING) if name in computed)
        return [*self.having(ValueRole.WEIGHT), *lists]

    @property
    def tensors(self) -> list[str]:
        """The sources whose sizes can change."""
        return self.having(ValueRole.VARIABLE, ValueRole.WEIGHT, ValueRole.GENERATED)

    @property
    def names(self) -> list[str]:
        return [node.name for node in self.nodes]

    def keeping(self, names: Iterable[str]) -> "ModelGraph":
        """Only these nodes, and those that give them a value of a shape that is not known.

        What the others gave them becomes an input or a constant. What they gave only to the others
        becomes an output.
        """
        wanted = set(names)
        for node in reversed(self.nodes):
            if node.name in wanted:
                unknown = (
                    n for n in node.reads if n in self.producers and not self.values[n].known
                )
                wanted.update(self.producers[name].name for name in unknown)
        kept = replace(self, nodes=tuple(n for n in self.nodes if n.name in wanted), outputs=())
        outputs = [name for name in self.outputs if name in kept.producers]
        for node in kept.nodes:
            if not any(name in kept.read or name in outputs for name in node.outputs):
                were_read = [name for name in node.outputs if name in self.read]
                outputs.extend(were_read or [node.name])
        return replace(kept, outputs=tuple(outputs))

    def without(self, names: Collection[str]) -> "ModelGraph":
        gone = set(names)
        return self.keeping(name for name in self.names if name not in gone)

    def returning(self, outputs: Iterable[str]) -> "ModelGraph":
        """With these outputs, and only the nodes that they need."""
        returned = tuple(dict.fromkeys(outputs))
        needed = set(returned)
        nodes = []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                nodes.append(node)
                needed.update(node.reads)
        return replace(self, nodes=tuple(reversed(nodes)), outputs=returned)

    def bypassing(self, replacements: Mapping[str, str]) -> "ModelGraph":
        """With whatever read one of these values reading an earlier one in its place."""

        def final(name: str) -> str:
            while name in replacements:
                name = replacements[name]
            return name

        nodes = tuple(replace(n, inputs=tuple(map(final, n.inputs))) for n in self.nodes)
        outputs = (name for name in map(final, self.outputs) if name in self.producers)
        return replace(self, nodes=nodes).returning(outputs)

    def with_role(self, names: Iterable[str], role: ValueRole) -> "ModelGraph":
        changed = {
            name: Value(self.values[name].type, self.values[name].shape, role) for name in names
        }
        return replace(self, values={**self.values, **changed})

    def folded(self) -> "ModelGraph":
        """Without the nodes whose results are known constants."""
        variable = (n for n in self.nodes if self.values[n.name].role is ValueRole.VARIABLE)
        kept = self.keeping(node.name for node in variable)
        return kept.returning(name for name in kept.outputs if name in self.outputs)

    def by_branch(self) -> "ModelGraph":
        """In an order in which a branch's nodes are together, so that a range of them is whole."""
        order: dict[str, Node] = {}
        waiting = [(node, False) for node in reversed(self.nodes) if not self._is_read(node)]
        while waiting:
            node, ready = waiting.pop()
            if ready:
                order.setdefault(node.name, node)
            elif node.name not in order:
                earlier = (self.producers[n] for n in reversed(node.reads) if n in self.producers)
                waiting += [(node, True), *((each, False) for each in earlier)]
        return replace(self, nodes=tuple(order.values()))

    def _is_read(self, node: Node) -> bool:
        return any(name in self.read for name in node.outputs)

    def nearest(self, names: Sequence[str]) -> list[str]:
        """All nodes, by their distance from these."""
        return list(dict.fromkeys([*self._joined(names), *reversed(self.names)]))

    def _joined(self, names: Sequence[str]) -> Iterator[str]:
        touched = {
            node.name: [
                name
                for name in (*node.reads, *filter(None, node.outputs))
                if name in self.producers or self.values[name].role is ValueRole.VARIABLE
            ]
            for node in self.nodes
        }
        touching: dict[str, list[str]] = {}
        for node, values in touched.items():
            for value in values:
                touching.setdefault(value, []).append(node)
        queue, seen = list(names), set(names)
        for node in queue:
            yield node
            for other in (other for value in touched[node] for other in touching.pop(value, ())):
                if other not in seen:
                    seen.add(other)
                    queue.append(other)

    @cached_property
    def connected(self) -> bool:
        return len(list(self._joined(self.names[:1]))) == len(self.nodes)

    def neutral_names(self) -> dict[str, str]:
        """A name for each value that says nothing of the original."""
        groups = {"x": self.inputs, "c": self.constants, "v": list(self.producers)}
        return {n: f"{letter}{i}" for letter, names in groups.items() for i, n in enumerate(names)}
