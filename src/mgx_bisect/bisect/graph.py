"""The shape of a history."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple


class FileChange(NamedTuple):
    path: str
    added_or_deleted: bool = False


class Line:
    """Commits in a row, each the parent or the child of the next.

    A line may run back to a merge base and forward again. Gap `i` lies between commits `i - 1` and
    `i`, and what changes across it is whichever of the two is the child.
    """

    def __init__(self, graph: "Graph", commits: Sequence[str]) -> None:
        self.graph = graph
        self.commits = commits
        self.index = {commit: i for i, commit in enumerate(commits)}

    def forward(self, gap: int) -> bool:
        return self.commits[gap - 1] in self.graph.parents[self.commits[gap]]

    def child(self, gap: int) -> str:
        return self.commits[gap if self.forward(gap) else gap - 1]

    def parent(self, gap: int) -> str:
        return self.commits[gap - 1 if self.forward(gap) else gap]


class Graph:
    def __init__(self, parents: Mapping[str, tuple[str, ...]]) -> None:
        """`parents` must list children before their parents."""
        self.parents = parents
        # The search asks the same few questions at every step.
        self.merge_base = lru_cache(64)(self._merge_base)
        self.line = lru_cache(64)(self._line)
        self.first_parents = lru_cache(8)(self._first_parents)

    def ancestors(self, *commits: str) -> set[str]:
        """The commits themselves and all that they descend from."""
        found = set(commits)
        for commit, parents in self.parents.items():
            if commit in found:
                found.update(parents)
        return found

    def differing(self, one: str, other: str) -> tuple[str, ...]:
        """The commits that only one of the two has, oldest first."""
        found = self.ancestors(one) ^ self.ancestors(other)
        return tuple(commit for commit in reversed(list(self.parents)) if commit in found)

    def _merge_base(self, one: str, other: str) -> str | None:
        common = self.ancestors(one) & self.ancestors(other)
        return next((commit for commit in self.parents if commit in common), None)

    def _first_parents(self, commit: str) -> list[str]:
        """The commit, its first parent, and so on to the root."""
        chain = [commit]
        while parents := self.parents[chain[-1]]:
            chain.append(parents[0])
        return chain

    @cached_property
    def _first_child(self) -> dict[str, str]:
        return {parents[0]: commit for commit, parents in self.parents.items() if parents}

    def first_children(self, commit: str) -> list[str]:
        """The commit and one chain of commits that carries on from it."""
        chain = [commit]
        while child := self._first_child.get(chain[-1]):
            chain.append(child)
        return chain

    def _down_to(self, tip: str, base: str) -> list[str]:
        """From the tip back to its ancestor, by first parents wherever they lead there."""
        descendants = {base}
        for commit in reversed(list(self.parents)):
            if not descendants.isdisjoint(self.parents[commit]):
                descendants.add(commit)
        path = [tip]
        while path[-1] != base:
            path.append(next(p for p in self.parents[path[-1]] if p in descendants))
        return path

    def _line(self, start: str, end: str) -> Line:
        """From one commit back to the merge base, and on to the other."""
        base = self.merge_base(start, end)
        if base is None:
            raise ValueError(f"{start} and {end} share no history")
        return Line(self, self._down_to(start, base) + self._down_to(end, base)[-2::-1])
