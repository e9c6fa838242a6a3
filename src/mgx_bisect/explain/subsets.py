"""Finds few parts that are enough, where parts may need each other. It does no I/O.

The parts are put in a row, the likeliest first and each after those that it needs, so that every
start of the row can be tested. A bisection finds the shortest start that is enough. Its last part
is then required, and the search goes on among those before it. This is the binary reduction of
Kalhauge and Palsberg. What a part needs is only guessed, so a set that cannot be tested may teach
more of it, and at the end each part is left out whatever was guessed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import combinations, islice

Parts = frozenset[int]
Link = tuple[int, int]  # a part, and one that it needs

_MOST_COMBINATIONS = 30


@dataclass
class Shrinker:
    # True if these parts are enough, False if they are not, and None if they cannot be tested.
    test: Callable[[Parts], bool | None]
    parts: Parts  # the smallest set that is enough
    links: set[Link] = field(default_factory=set)
    weight: Callable[[int], float] = lambda _: 1  # how likely a part is to matter
    # Given a set that could not be tested and the parts that it lacked, the links that it shows.
    learn: Callable[[Parts, Parts], Iterable[Link]] = lambda _kept, _missing: ()
    _stuck: set[int] = field(default_factory=set)  # without which a set could not be tested
    _seen: dict[Parts, bool | None] = field(default_factory=dict)
    _dead_ends: set[Parts] = field(default_factory=set)  # not enough, or untestable for no reason

    def take(self, wanted: Parts) -> bool:
        """Go on with these parts and all that they need, if that is enough."""
        while (parts := self._with_needed(wanted)) not in self._seen:
            self._try(parts)
        return self._try(parts) is True

    def take_without(self, unwanted: Parts) -> bool:
        """Go on without these parts and all that need them, if that is enough."""
        while self._may_be_enough(parts := self._without(unwanted)):
            if self._try(parts):
                return True
            if parts == self._without(unwanted):
                break
        return False

    def shrink(self) -> None:
        self._bisect()
        waiting = set(self.parts)
        while waiting:
            before, needs = self.parts, self._graph(self.links)
            # Those that need the most go first, since the others may be there only for them.
            part = max(waiting, key=lambda p: (len(_reached(needs, [p])), -self.weight(p), p))
            self._stuck.discard(part)
            if self._try(self.parts - {part}) is None:
                self._stuck.add(part)
                self.take_without(frozenset([part]))
            waiting = (waiting - {part} | self._freed_by(before - self.parts)) & self.parts
            several, before = islice(self._without_several(), _MOST_COMBINATIONS), self.parts
            if not waiting and any(map(self._try, several)):
                waiting = set(self._freed_by(before - self.parts) & self.parts)

    def _freed_by(self, dropped: Parts) -> Parts:
        """The parts that may have had to stay only for the sake of these."""
        if not dropped:
            return frozenset()
        return self._unexplained().union(end for start, end in self.links if start in dropped)

    def _unexplained(self) -> Parts:
        """Those without which a set could not be tested, though nothing is known to need them."""
        needed = {end for start, end in self.links if start in self.parts}
        return self.parts.intersection(self._stuck) - needed

    def _try(self, parts: Parts) -> bool | None:
        if parts not in self._seen:
            outcome = self._seen[parts] = self.test(parts) if parts else False
            if outcome is None:
                self.links.update(self.learn(parts, self.parts - parts))
        if self._seen[parts]:
            self.parts = parts
        elif self._seen[parts] is False or parts == self._with_needed(parts):
            self._dead_ends.add(parts)
        return self._seen[parts]

    def _may_be_enough(self, parts: Parts) -> bool:
        """A part of a set that was not enough is seldom worth a build."""
        return not any(parts <= other and seen is False for other, seen in self._seen.items())

    def _bisect(self) -> None:
        required: Parts = frozenset()
        while len(row := self._row(required)) > 1:
            closed = [s for s in row[:-1] if not s or any(s <= end for end in self._dead_ends)]
            if not closed:
                self._try(row[0])
            elif untried := row[len(closed) : -1]:
                half = (self._weight_of(closed[-1]) + self._weight_of(self.parts)) / 2
                self._try(min(untried, key=lambda start: abs(self._weight_of(start) - half)))
            else:
                required |= row[-1] - row[-2]

    def _weight_of(self, parts: Parts) -> float:
        return sum(map(self.weight, sorted(parts)))

    def _row(self, required: Parts) -> list[Parts]:
        """Its starts, from the required parts to all. Each has what it needs, and little more."""
        needs = self._graph(self.links)
        needed = {part: _reached(needs, [part]) for part in self.parts}
        row = [_reached(needs, required)]
        for part in sorted(self.parts, key=lambda part: (-self.weight(part), part)):
            for step in sorted(needed[part] - row[-1], key=lambda p: (len(needed[p]), p)):
                if step not in row[-1]:
                    row.append(row[-1] | needed[step])
        return row

    def _graph(self, links: Iterable[Link]) -> dict[int, list[int]]:
        graph = defaultdict(list)
        for start, end in links:
            if start in self.parts and end in self.parts:
                graph[start].append(end)
        return graph

    def _with_needed(self, parts: Parts) -> Parts:
        return _reached(self._graph(self.links), parts)

    def _without(self, parts: Parts) -> Parts:
        return self.parts - _reached(self._graph(link[::-1] for link in self.links), parts)

    def _without_several(self) -> Iterator[Parts]:
        """Parts that cannot be left out singly may go together."""
        stuck = sorted(self._unexplained())
        # From both ends: all but a few of them, and only a few.
        sizes = sorted(range(2, len(stuck) + 1), key=lambda size: min(size, len(stuck) - size))
        sets = (self.parts.difference(some) for size in sizes for some in combinations(stuck, size))
        return filter(self._may_be_enough, islice(sets, 100 * _MOST_COMBINATIONS))


def _reached(graph: dict[int, list[int]], starts: Iterable[int]) -> Parts:
    reached = set(waiting := list(starts))
    for part in waiting:
        waiting += (new := set(graph.get(part, ())) - reached)
        reached |= new
    return frozenset(reached)
