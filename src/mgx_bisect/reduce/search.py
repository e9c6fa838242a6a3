"""Chooses what to try next. It does no I/O, and makes the same tries given the same verdicts."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.reduce.formats.format import ModelFormat
from mgx_bisect.reduce.formats.graph import LARGEST_SETTING, ModelGraph, Node, ValueRole
from mgx_bisect.reduce.formats.sizes import Sizes

_Item = TypeVar("_Item")
_FEW_NODES = 8
_MARGIN = 64  # nodes, which is more than a transformer's layer has
_VARIADIC = {"concat", "sum", "max", "min", "mean"}
_MOST_GENERATED = 2**24  # elements, which each try writes anew


@dataclass(frozen=True)
class Candidate:
    graph: ModelGraph
    dropped: frozenset[str] = frozenset()  # of the case's passes, flags and variables
    renamed: bool = False


@dataclass
class ReductionSearch:
    """`best` is at every moment the smallest candidate that is known to fail."""

    format: ModelFormat
    options: Sequence[str]
    verdict: Callable[[Candidate, str], Verdict]  # is also told what was changed
    best: Candidate = field(init=False)
    _passing: list[set[str]] = field(default_factory=list)  # sets of nodes

    def __post_init__(self) -> None:
        self.best = Candidate(self.format.graph)

    @property
    def graph(self) -> ModelGraph:
        return self.best.graph

    def start(self) -> bool:
        """Whether the model fails at all as it is written here. With no large weights, and so
        with little to write and to read, every later try is fast."""
        folded = self.graph.folded().by_branch()
        weights = folded.having(ValueRole.WEIGHT)
        large = [name for name in weights if folded.values[name].elements > LARGEST_SETTING]
        light = folded.with_role(large, ValueRole.VARIABLE)
        starts = [
            (Candidate(light, renamed=True), "replacing weights and names"),
            (Candidate(folded, renamed=True), "replacing names"),
            (self.best, "rewriting the model"),
        ]
        return any(self._take(*each) for each in starts)

    def shrink(self) -> None:
        """Each change of the graph or of the options may let more nodes go."""
        while True:
            self._cut_nodes()
            before = self.best
            self._bypass_each()
            self._cut_outputs()
            self._cut_operands()
            if before is self.best:
                self._drop_options()
            if before is self.best:
                break
        self._shrink_sizes()
        self.hide()

    def hide(self, thorough: bool = True) -> None:
        """Replace what could tell of the original: its weights and its names."""
        self._drop(
            lambda: [n for n in self._weights() if self.graph.values[n].elements > 1],
            lambda names: self.graph.with_role(names, ValueRole.VARIABLE),
            "making inputs of weights",
            whole=True,
        )
        self._drop(
            self._weights,
            lambda names: self.graph.with_role(names, ValueRole.GENERATED),
            "replacing weights",
            whole=not thorough,
        )
        if not self.best.renamed:
            self._take(replace(self.best, renamed=True), "replacing names")

    def _weights(self) -> list[str]:
        return self.graph.weights

    def _take(self, candidate: Candidate, change: str) -> bool:
        graph = candidate.graph
        most = max(_MOST_GENERATED, _generated(self.graph))
        if not (graph.nodes and graph.outputs) or _generated(graph) > most:
            return False
        verdict = self.verdict(candidate, change)
        if verdict is Verdict.BAD:
            self.best = candidate
        elif verdict is Verdict.GOOD and len(graph.nodes) < len(self.graph.nodes):
            self._passing.append(set(graph.names))
        return verdict is Verdict.BAD

    def _try(self, graph: ModelGraph | None, change: str) -> bool:
        if graph is None or graph == self.graph:
            return False
        return self._take(replace(self.best, graph=graph), change)

    def _drop(
        self,
        items: Callable[[], Sequence[_Item]],
        without: Callable[[Sequence[_Item]], ModelGraph | Candidate | None],
        change: str,
        whole: bool = False,
    ) -> None:
        """Try it without all of the items, and then without ever shorter runs of them."""
        length = len(items())
        while length:
            start = 0
            while run := items()[start : start + length]:
                made = without(run)
                take = isinstance(made, Candidate) and self._take(made, change)
                if not (take or (isinstance(made, ModelGraph) and self._try(made, change))):
                    start += length
            length = 0 if whole or length == 1 else (min(length, len(items())) + 1) // 2

    def _cut_nodes(self) -> None:
        """Most failures need a few neighbouring nodes. The later steps assume less and less."""
        self._passing.clear()
        for margin in (_MARGIN, len(self.graph.nodes)):
            if len(self.graph.nodes) > _FEW_NODES:
                self._cut_end(margin)
                self._cut_far_nodes()
                if len(self.graph.nodes) > _FEW_NODES:
                    self._bypass_runs()
        length = len(self.graph.nodes) // 4
        while length > 1:
            names = self.graph.names
            for end in range(len(names), 0, -length):
                self._keep(set(self.graph.names) - set(names[max(end - length, 0) : end]))
            length = min(length // 2, len(self.graph.nodes) // 4)
        while sum(map(self._remove, reversed(self.graph.names))):
            pass

    def _cut_end(self, margin: int) -> None:
        """Bisect for the last node that must stay. Of the nodes that come before those in doubt,
        a try has only the nearest, so the tries get cheaper as they go."""
        names = self.graph.names
        low, high = 0, len(names)
        while high - low > 1:
            middle = (low + high) // 2
            earlier = self.graph.keeping(names[:middle])
            doubtful = [name for name in names[low:middle] if name in earlier.producers]
            size = len(doubtful) + max(margin, len(doubtful) // 2)
            if self._keep(earlier.nearest(doubtful)[:size]):
                high = middle
            else:
                low = middle

    def _cut_far_nodes(self) -> None:
        """Keep ever more of the nodes around the last one until they fail. If few do, bisect."""
        names = self.graph.nearest(self.graph.names[-1:])
        low, high = 0, 4
        while high < len(names) and not self._keep(names[:high]):
            low, high = high, 2 * high
        high = min(high, len(names))
        while high - low > 1 and high <= 2 * _FEW_NODES:
            middle = (low + high) // 2
            low, high = (low, middle) if self._keep(names[:middle]) else (middle, high)

    def _keep(self, names: Collection[str]) -> bool:
        """A part of what passed is taken to pass."""
        if any(passing.issuperset(names) for passing in self._passing):
            return False
        return self._try(self.graph.keeping(names), "cutting nodes")

    def _remove(self, name: str) -> bool:
        graph = self.graph.without([name])
        # If one of two separate parts fails, it is reached by cutting the other from its end.
        splits = self.graph.connected and not graph.connected
        return not splits and self._keep(graph.names)

    def _bypassed(self, pairs: Sequence[tuple[str, str]]) -> ModelGraph | None:
        return self.format.inferred(self.graph.bypassing(dict(pairs)), self.graph)

    def _bypass_runs(self) -> None:
        """Of the nodes whose result has the shape of an input."""

        def alike() -> list[tuple[str, str]]:
            pairs = ((n.name, next(self._stand_ins(n, True), "")) for n in self.graph.nodes)
            return [pair for pair in pairs if pair[1]]

        before = self.best
        self._drop(alike, self._bypassed, "removing nodes")
        if self.best is not before:
            self._passing.clear()

    def _bypass_each(self) -> None:
        def every() -> list[tuple[str, str]]:
            return [(n.name, name) for n in self.graph.nodes for name in self._stand_ins(n, False)]

        for pair in every():
            if pair in every():
                self._try(self._bypassed([pair]), "removing nodes")

    def _stand_ins(self, node: Node, same_shape: bool) -> Iterator[str]:
        """The inputs of a node in the middle that its readers could take in place of its result."""
        graph = self.graph
        if node.name not in graph.read:
            return
        result = graph.values[node.name]
        for name in dict.fromkeys(filter(None, node.inputs)):
            value = graph.values[name]
            alike = (value.type, value.shape) == (result.type, result.shape)
            # Any other input serves no better than the new one that a cut would make.
            shared = name in graph.producers or sum(name in n.reads for n in graph.nodes) > 1
            if shared and value.role is ValueRole.VARIABLE and (alike or not same_shape):
                yield name

    def _cut_outputs(self) -> None:
        self._drop(
            lambda: self.graph.outputs,
            lambda names: self.graph.returning(n for n in self.graph.outputs if n not in names),
            "cutting outputs",
        )

    def _cut_operands(self) -> None:
        def operands() -> list[tuple[str, int]]:
            nodes = (node for node in self.graph.nodes if node.operator.lower() in _VARIADIC)
            return [(n.name, i) for n in nodes if n.inputs[2:] for i in range(len(n.inputs))]

        def without(gone: Sequence[tuple[str, int]]) -> ModelGraph | None:
            nodes = tuple(
                replace(
                    n, inputs=tuple(x for i, x in enumerate(n.inputs) if (n.name, i) not in gone)
                )
                for n in self.graph.nodes
            )
            pairs = zip(nodes, self.graph.nodes, strict=True)
            if any(len(new.inputs) < min(len(old.inputs), 2) for new, old in pairs):
                return None
            graph = replace(self.graph, nodes=nodes).returning(self.graph.outputs)
            return self.format.inferred(graph, self.graph)

        self._drop(operands, without, "cutting inputs")

    def _drop_options(self) -> None:
        self._drop(
            lambda: [option for option in self.options if option not in self.best.dropped],
            lambda options: replace(self.best, dropped=self.best.dropped.union(options)),
            "dropping passes and flags",
        )

    def _shrink_sizes(self) -> None:
        self._resize(guess=True, above=2)
        self._resize(guess=False, above=4)

    def _resize(self, guess: bool, above: int) -> None:
        def resized(chosen: dict[int, int]) -> ModelGraph | None:
            return self.format.resized(self.graph, Sizes(self.graph, guess).following(chosen))

        def large() -> list[int]:
            return [size for size in Sizes(self.graph, guess).free if size > above]

        change = "shrinking dimensions"
        self._drop(large, lambda sizes: resized(dict.fromkeys(sizes, 2)), change)
        for size in (size for size in large() if size > 2 * above):
            # A size may have to stay a multiple of something, or above some limit.
            while size in large():
                smaller = (n for n in (4, 3, size // 2) if 2 < n < size)
                size = next((n for n in smaller if self._try(resized({size: n}), change)), 0)


def _generated(graph: ModelGraph) -> int:
    return sum(graph.values[name].elements for name in graph.having(ValueRole.GENERATED))
