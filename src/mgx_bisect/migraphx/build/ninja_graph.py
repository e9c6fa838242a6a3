"""The Ninja file that CMake wrote, as a graph of which parts can be built by themselves.

CMake has a target's sources wait for whole libraries and programs that they never read. A part
leaves those waits out, and keeps the steps that generate sources and headers.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

RUN_RULE = "rule run\n  command = $run\n  description = $out\n"
_STATEMENT = re.compile(r"(?m)^build (.*)\n((?:[ \t]+\S.*\n)*)")
_HEAD = re.compile(r"^((?:\$.|[^$:])*): (\S+)(.*)")
_PATH = re.compile(r"(?:\$.|[^$ ])+")
_COMPILER_INPUT = re.compile(r"\.(h|hh|hpp|inc|c|cc|cpp|cxx|hip|o)$")


def escaped(path: str) -> str:
    return re.sub(r"[$ :]", r"$\g<0>", path)


@dataclass(frozen=True)
class Edge:
    """One step. Its paths are as Ninja spells them."""

    head: str  # its outputs
    rule: str
    inputs: tuple[str, ...]  # with a | before those that its command does not name
    waits: tuple[str, ...]  # what only has to be made first
    variables: str

    @classmethod
    def running(
        cls,
        command: str,
        head: str,
        inputs: Iterable[str] = (),
        waits: Iterable[str] = (),
        rule: str = "run",
    ) -> "Edge":
        """A step of the tool's own, for a rule such as `RUN_RULE`."""
        return cls(
            head, rule, tuple(inputs), tuple(waits), f"  run = {command.replace('$', '$$')}\n"
        )

    @property
    def outputs(self) -> list[str]:
        return [path for path in _PATH.findall(self.head) if path != "|"]

    @property
    def text(self) -> str:
        waits = ("||", *self.waits) if self.waits else ()
        return f"build {self.head}: {' '.join((self.rule, *self.inputs, *waits))}\n{self.variables}"

    def without(self, paths: Collection[str]) -> "Edge":
        return replace(
            self,
            inputs=tuple(path for path in self.inputs if path not in paths),
            waits=tuple(path for path in self.waits if path not in paths),
        )


@dataclass(frozen=True)
class NinjaGraph:
    preamble: str  # the rules and variables
    edges: Mapping[str, Edge]  # by each of their outputs

    @classmethod
    def read(cls, path: Path) -> "NinjaGraph":
        text = path.read_text()
        edges: dict[str, Edge] = {}
        for line, variables in _STATEMENT.findall(text):
            [(head, rule, rest)] = _HEAD.findall(line)
            inputs, _, waits = rest.partition(" || ")
            edge = Edge(head, rule, _paths(inputs), _paths(waits), variables)
            edges |= dict.fromkeys(edge.outputs, edge)
        return cls(re.sub(r"(?m)^(#.*|default .*|)\n", "", _STATEMENT.sub("", text)), edges)

    def text(self, goals: Iterable[str]) -> str:
        """A Ninja file of all that the goals need. Ninja starts them in this order, if it can."""
        needed: dict[Edge, None] = {}
        waiting = list(goals)
        for path in waiting:
            if (edge := self.edges.get(path)) and edge not in needed:
                needed[edge] = None
                waiting += (*edge.inputs, *edge.waits)
        return "".join([self.preamble, *(edge.text for edge in needed)])

    def with_edges(self, edges: Iterable[Edge]) -> "NinjaGraph":
        changed = {output: edge for edge in edges for output in edge.outputs}
        return replace(self, edges={**self.edges, **changed})


class Part:
    """What can be made of a graph without compiling certain objects, the withheld ones."""

    def __init__(self, graph: NinjaGraph, withheld: Iterable[str]) -> None:
        self._graph = graph
        self._blocked = dict.fromkeys(withheld, True)
        self._edges: dict[str, Edge] = {}
        self.skipped: set[str] = set()  # commands that were waited for, and cannot be run

    def is_blocked(self, path: str) -> bool:
        """Whether it cannot be made without a withheld object."""
        if path not in self._blocked:
            edge = self._graph.edges.get(path)
            self._blocked[path] = bool(edge and self._blocks(edge))
        return self._blocked[path]

    def _blocks(self, edge: Edge) -> bool:
        if edge.rule == "phony":
            return False
        if any(map(self.is_blocked, edge.inputs)):
            return True
        # CMake does not tell a command that runs a program from one that merely follows it.
        generates = any(map(_COMPILER_INPUT.search, edge.outputs))
        return _is_command(edge) and not generates and any(map(self.is_blocked, edge.waits))

    def text(self, goals: Collection[str]) -> str:
        """A Ninja file in which the goals wait for nothing that is blocked."""
        for goal in goals:
            self._free(goal)
        return self._graph.with_edges(self._edges.values()).text(goals)

    def _free(self, path: str) -> None:
        edge = self._graph.edges.get(path)
        if not edge or path in self._edges:
            return
        optional = (*edge.inputs, *edge.waits) if edge.rule == "phony" else edge.waits
        blocked = set(filter(self.is_blocked, optional))
        self.skipped.update(each for each in blocked if _is_command(self._graph.edges[each]))
        freed = self._edges[path] = edge.without(blocked)
        for needed in (*freed.inputs, *freed.waits):
            self._free(needed)


def _paths(text: str) -> tuple[str, ...]:
    return tuple(_PATH.findall(text))


def _is_command(edge: Edge) -> bool:
    """Whether it is the project's own, rather than a compiler's or a linker's."""
    return edge.rule == "CUSTOM_COMMAND"
