"""Chooses which of MIGraphX's own headers are precompiled, and for which objects.

An object gets only headers that its source includes anyway. So no source sees a declaration that it
would not have seen, and one that lacks an #include still fails.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from mgx_bisect.migraphx.build.includes import Header

# Precompiling headers, and loading them, takes about as long as this many sources gain by it.
_COST = 2.0
_MOST_SETS = 4


def choose(included: Mapping[str, Sequence[Header]]) -> dict[tuple[str, ...], list[str]]:
    """Sets of headers, each with the objects that it serves best. All have the same flags."""
    headers = list(dict.fromkeys(header for each in included.values() for header in each))
    bits = {header: 1 << i for i, header in enumerate(headers)}
    masks = {name: sum(bits[header] for header in set(each)) for name, each in included.items()}

    @cache
    def size(mask: int) -> int:
        return sum(header.size for header in headers if mask & bits[header])

    users = {mask: _users(mask, masks) for mask in _candidates(masks, bits)}
    chosen = dict.fromkeys(included, 0)

    def gain(mask: int) -> float:
        saved = sum(max(0, size(mask) - size(chosen[name])) for name in users[mask])
        return saved - _COST * size(mask)

    for _ in range(_MOST_SETS):
        best = max(users, key=gain, default=0)
        if not best or gain(best) <= 0:
            break
        chosen |= {name: best for name in users[best] if size(best) > size(chosen[name])}
    sets = defaultdict(list)
    for name, mask in chosen.items():
        if mask:
            in_order = dict.fromkeys(h.name for h in included[users[mask][0]] if mask & bits[h])
            sets[tuple(in_order)].append(name)
    return dict(sets)


def _candidates(masks: Mapping[str, int], bits: Mapping[Header, int]) -> list[int]:
    """For each header, all that the objects which include it have in common."""
    candidates = []
    for bit in bits.values():
        shared = -1
        for mask in masks.values():
            if mask & bit:
                shared &= mask
        candidates.append(shared)
    return candidates


def _users(shared: int, masks: Mapping[str, int]) -> list[str]:
    return [name for name, mask in masks.items() if mask & shared == shared]
