"""Finds the first pass at which two traces differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import takewhile

from mgx_bisect.explain.traces.trace import Dump, PassRun, Trace


@dataclass(frozen=True)
class Divergence:
    path: tuple[str, ...]  # the pass, and then those inside it
    throws: str | None = None  # "parent" or "culprit", if that one never finishes the pass
    only: str | None = None  # "parent" or "culprit", if the other does not run the pass
    diff: str = ""
    first: bool = False  # no pass ran before it, so the programs may have differed already


def _aligned(
    old: Sequence[PassRun], new: Sequence[PassRun]
) -> Iterator[tuple[PassRun | None, PassRun | None]]:
    # The common start comes first: one trace may stop early, and passes recur.
    start = list(takewhile(lambda pair: pair[0].name == pair[1].name, zip(old, new, strict=False)))
    yield from start
    old, new = old[len(start) :], new[len(start) :]
    matcher = SequenceMatcher(None, [s.name for s in old], [s.name for s in new], autojunk=False)
    for tag, i, j, k, m in matcher.get_opcodes():
        if tag == "equal":
            yield from zip(old[i:j], new[k:m], strict=True)
        else:
            yield from ((step, None) for step in old[i:j])
            yield from ((None, step) for step in new[k:m])


def _differing(
    old: Sequence[PassRun], new: Sequence[PassRun], stopped: Sequence[PassRun] | None = None
) -> Divergence | None:
    """`stopped` is the side that ended early, past whose last step there is nothing to compare."""
    if not (old and new):
        return None
    before: Dump | None = None
    after: Dump | None = None
    for index, (one, other) in enumerate(_aligned(old, new)):
        before = one.dump if one else before
        after = other.dump if other else after
        if before and after and before != after and before.key != after.key:
            step = other or one
            assert step
            inner = _differing(one.inner, other.inner) if one and other else None
            only = None if one and other else "parent" if one else "culprit"
            path = (step.name, *(inner.path if inner else ()))
            diff = inner.diff if inner else before.listing.diff(after.listing)
            return Divergence(path, only=only, diff=diff, first=index == 0)
        if stopped and (stopped[-1] is one or stopped[-1] is other):
            break
    return None


def find(parent: Trace, culprit: Trace) -> list[Divergence]:
    """Where the programs first differ, and then where one side throws, if either happens."""
    ends = {"parent": parent, "culprit": culprit}
    stopped = min(
        (t.steps for t in ends.values() if t.unfinished or t.failed), key=len, default=None
    )
    throws = [Divergence(tuple(t.unfinished), side) for side, t in ends.items() if t.unfinished]
    differing = _differing(parent.steps, culprit.steps, stopped)
    return [differing, *throws] if differing else throws
