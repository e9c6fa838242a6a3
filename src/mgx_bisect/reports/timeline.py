"""Where things go in the dashboard's picture of cases against commits."""

from dataclasses import dataclass, field
from itertools import groupby, pairwise

from mgx_bisect.store.sweep_status import Branch, Head, Outcome, Release, Stretch

# More than a row has pixels to show. A case that changes every night would else slow the page.
MOST_BARS = 100
_LISTED = 10
_WINDOWS = (30, 100, 365)
# The share of a phone's width that a tag's label takes, lying and upright.
_LYING = 0.28
_UPRIGHT = 0.036


@dataclass(frozen=True)
class Bar:
    stretch: Stretch
    look: str  # an outcome, or "different"


@dataclass(frozen=True)
class History:
    bars: list[Bar]  # the latest stretches
    listed: list[Bar]  # the newest first: the very latest, and any that was bisected
    undrawn: tuple[int, int] | None  # the first and the last head of those before the bars


@dataclass(frozen=True)
class Axis:
    """The labels over the latest `window` heads. Each `x` is a share of the width."""

    window: int
    heads: list[tuple[float, Head]]
    tags: list[tuple[float, str]]
    upright: bool  # whether the tags are too close for their labels to lie flat
    beside: dict[str, list[str]] = field(default_factory=dict)  # too close to a tag for a label


def history(stretches: list[Stretch]) -> History:
    bars: list[Bar] = []
    for stretch in stretches:
        # Each new failure takes the other of two looks, so that its start shows.
        again = stretch.outcome is Outcome.FAILING and bars and bars[-1].look == Outcome.FAILING
        bars.append(Bar(stretch, "different" if again else stretch.outcome.value))
    listed = [bar for i, bar in enumerate(reversed(bars)) if i < _LISTED or bar.stretch.run]
    older = stretches[:-MOST_BARS]
    return History(bars[-MOST_BARS:], listed, (older[0].first, older[-1].last) if older else None)


def windows(branches: list[Branch]) -> list[int]:
    """The numbers of latest heads that a reader can choose to see. The last one is all of them."""
    most = max([1, *(len(branch.heads) for branch in branches)])
    return [*(window for window in _WINDOWS if window < most), most]


def marked(branch: Branch) -> list[Release]:
    """Those that have a place. Any other is older than every head, by any length of time."""
    first = [head.commit for head in branch.heads[:1]]
    return [each for each in branch.releases if each.position or each.commit in first]


def places(branch: Branch) -> list[tuple[float, str]]:
    """Where each release is, counted in heads. Those between two heads share the room there."""
    found = []
    for position, group in groupby(marked(branch), key=lambda each: each.position):
        releases = list(group)
        at = [head.commit for head in branch.heads[position : position + 1]]
        between = [each.tag for each in releases if each.commit not in at]
        found += [(position - 1 + n / (len(between) + 1), tag) for n, tag in enumerate(between, 1)]
        found += [(position, each.tag) for each in releases if each.commit in at]
    return found


def axis(branch: Branch, window: int) -> Axis:
    shown = branch.heads[-window:]
    if not shown:
        return Axis(window, [], [], False)
    picked = sorted({0, len(shown) // 2, len(shown) - 1})
    heads = [((i + 0.5) / len(shown), shown[i]) for i in picked]
    tags: list[tuple[float, str]] = []
    beside: dict[str, list[str]] = {}
    for place, tag in reversed(places(branch)):
        x = 1 - (len(branch.heads) - place) / len(shown)
        if x < 0:
            continue
        if tags and tags[-1][0] - x < _UPRIGHT:
            beside.setdefault(tags[-1][1], []).append(tag)
        else:
            tags.append((x, tag))
    crowded = any(right - left < _LYING for (right, _), (left, _) in pairwise(tags))
    return Axis(window, heads, tags, crowded, beside)
