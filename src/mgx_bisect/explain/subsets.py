"""Delta debugging over parts that may depend on each other. It does no I/O."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations, islice, pairwise

Parts = frozenset[int]
# True if these parts are enough, False if they are not, and None if they cannot be tested alone.
Test = Callable[[Parts], bool | None]

_MOST_COMBINATIONS = 30


class OutOfTriesError(Exception):
    """A test may raise this, to end the search with the smallest set so far."""


@dataclass
class Shrinker:
    test: Test
    parts: Parts  # the smallest set that is known to be enough
    order: Callable[[Parts], float] = lambda _: 0  # the lowest is tried first
    _seen: dict[Parts, bool | None] = field(default_factory=dict)

    def _outcome(self, parts: Parts) -> bool | None:
        if parts not in self._seen:
            self._seen[parts] = self.test(parts) if parts else False
        return self._seen[parts]

    def take_first(self, candidates: Iterable[Parts]) -> bool:
        """Go on with the first of these sets that is smaller and enough, if there is one."""
        for candidate in candidates:
            if candidate < self.parts and self._outcome(candidate):
                self.parts = candidate
                return True
        return False

    def shrink(self, groups: Sequence[Parts] = (), related: Sequence[Parts] = ()) -> None:
        """`groups` divide the parts, and stay whole at first. Parts that cannot be left out
        singly are then left out together, first those that are `related`."""
        self._halve(groups)
        while True:
            self._halve([frozenset([part]) for part in sorted(self.parts)])
            if not self.take_first(self._without_several(related)):
                return

    def _halve(self, units: Sequence[Parts]) -> None:
        """Zeller's ddmin."""
        pieces = 2
        while len(units := [u & self.parts for u in units if u & self.parts]) > 1:
            units.sort(key=self.order)
            pieces = min(pieces, len(units))
            cuts = [len(units) * i // pieces for i in range(pieces + 1)]
            chunks = [frozenset(chain(*units[a:b])) for a, b in pairwise(cuts)]
            if self.take_first(filter(self._may_be_enough, chunks)):
                pieces = 2
            elif self.take_first(self.parts - chunk for chunk in reversed(chunks)):
                pieces = max(pieces - 1, 2)
            elif pieces == len(units):
                return
            else:
                pieces *= 2

    def _may_be_enough(self, parts: Parts) -> bool:
        """A part of a set that was not enough is seldom worth a build."""
        return not any(parts <= other and seen is False for other, seen in self._seen.items())

    def _without_several(self, related: Sequence[Parts]) -> Iterator[Parts]:
        stuck = frozenset(p for p in self.parts if self._outcome(self.parts - {p}) is None)
        together = sorted({each & stuck for each in related}, key=lambda s: (-len(s), sorted(s)))
        # From both ends: all but a few of them, and only a few.
        sizes = sorted(range(2, len(stuck) + 1), key=lambda size: min(size, len(stuck) - size))
        others = (frozenset(each) for size in sizes for each in combinations(sorted(stuck), size))
        for left_out in (together, others):
            sets = (self.parts - each for each in left_out if len(each) > 1)
            yield from islice(filter(self._may_be_enough, sets), _MOST_COMBINATIONS)
