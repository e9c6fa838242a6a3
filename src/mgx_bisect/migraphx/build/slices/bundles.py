"""Chooses which sources of a slice are compiled as one translation unit.

A bundle parses headers and instantiates templates once, but all of it is compiled again when one
member changes. So a bundle that was compiled before stays for as long as its inputs do. The other
sources are grouped anew, and those that the next probe may change are kept from the rest.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from heapq import heapreplace
from pathlib import Path

from mgx_bisect.builders.profile import Profile
from mgx_bisect.text import digest

_MOST_TEXT = 550_000  # characters of source in a bundle, which keeps it within its memory
_SHARING = 0.3  # n of upstream's sources take their sum over n to about this power, as one unit
_PLANS = 80
_SMALL = 4
_REMEMBERED = 1000
_LOCAL_NAME = re.compile(
    r"(?m)^(?:(?:struct|class) (\w+)\s*[:{]|static [^=(;{]*?(\w+)\s*[=({]|\w+_ENV_VAR\((\w+))"
)


@dataclass(frozen=True, eq=False)
class BundleSource:
    name: str  # of its object
    path: Path
    target: str
    compiler: tuple[str, ...]
    text: str
    inputs: str  # changes whenever its flags or the files that it reads do
    changes: bool = False  # whether the next probe may compile it again, and not most others
    alone: bool = False
    line_tables: bool = False
    seconds: float = 1.0  # that it is expected to take by itself

    @cached_property
    def local_names(self) -> set[str]:
        return {"".join(found) for found in _LOCAL_NAME.findall(self.text)}


Bundle = tuple[BundleSource, ...]


def cached(sources: Sequence[BundleSource], profile: Profile) -> list[Bundle]:
    """The bundles of these sources that were compiled before, with the same inputs."""
    left, alone = {each.name: each for each in sources}, _alone(sources, profile)
    bundles: list[Bundle] = []
    for inputs, names in sorted(profile.bundles.items(), key=lambda item: -len(item[1])):
        if not left.keys() >= set(names) or (len(names) > 1 and alone.intersection(names)):
            continue
        plain = tuple(left[name] for name in names)
        # Line tables slow a compiler down, but do no harm in an object that is already there.
        choices = (plain, tuple(replace(each, line_tables=True) for each in plain))
        if bundle := next((each for each in choices if _inputs(each) == inputs), None):
            bundles.append(bundle)
            left = {name: each for name, each in left.items() if name not in names}
    return bundles


def _alone(sources: Sequence[BundleSource], profile: Profile) -> set[str]:
    return {each.name for each in sources if each.alone}.union(profile.unbundled)


def plan(sources: Sequence[BundleSource], profile: Profile, jobs: int) -> list[Bundle]:
    """Every source is in one bundle, which may have no other."""
    bundles, alone = cached(sources, profile), _alone(sources, profile)
    placed = {each.name for bundle in bundles for each in bundle}
    groups = defaultdict(list)
    for each in (each for each in sources if each.name not in placed):
        # Operators share other templates than the rest of the core does.
        alike = each.compiler, each.path.parent.name == "ops", each.changes
        groups[each.name if each.name in alone else alike].append(each)
    return bundles + _soonest_done(list(groups.values()), profile.largest_bundle, jobs)


def seconds(bundle: Sequence[BundleSource]) -> float:
    """That it is expected to take."""
    shared = sum(each.seconds for each in bundle) / float(len(bundle) ** _SHARING)
    return max(shared, *(each.seconds for each in bundle))


def _soonest_done(groups: Sequence[list[BundleSource]], size: int, jobs: int) -> list[Bundle]:
    """Large bundles take less work in all, and small ones leave no core idle."""
    longest = max(map(seconds, groups), default=0.0)
    # No plan ends before the slowest source does.
    slowest = max((each.seconds for group in groups for each in group), default=0.0)
    limits = dict.fromkeys(max(slowest, longest * 0.96**step) for step in range(_PLANS))
    plans = ([b for group in groups for b in _divide(group, size, limit)] for limit in limits)
    return min(plans, key=lambda plan: _wall_seconds(plan, jobs))


def _wall_seconds(bundles: Sequence[Bundle], jobs: int) -> float:
    cores = [0.0] * jobs
    for each in sorted(map(seconds, bundles), reverse=True):
        heapreplace(cores, cores[0] + each)
    # The times are guesses, so of two plans that end together, take the one with less work.
    return max(cores) + sum(cores) / jobs / 4


def _divide(sources: list[BundleSource], size: int, limit: float) -> list[Bundle]:
    """Into bundles that take up to `limit` seconds, with no two sources that define one name."""

    def fits(part: list[BundleSource], new: BundleSource) -> bool:
        return (
            len(part) < size
            and sum(len(each.text) for each in (*part, new)) <= _MOST_TEXT
            and seconds([*part, new]) <= limit
            and all(new.local_names.isdisjoint(each.local_names) for each in part)
        )

    parts: list[list[BundleSource]] = []
    # Not by their times, so that an error in those evens out within each bundle.
    for each in sorted(sources, key=lambda each: each.name):
        if part := next((part for part in parts if fits(part, each)), None):
            part.append(each)
        else:
            parts.append([each])
    return list(map(tuple, parts))


def learn_time(bundle: Bundle, took: float, compiled: bool, profile: Profile) -> None:
    for each in bundle:
        profile.add_time(each.name, took / len(bundle))
        if compiled:  # a cache hit says nothing of what a miss would cost
            profile.alone[each.name] = each.seconds * max(took, 0.01) / seconds(bundle)


def remember(bundles: Sequence[Bundle], profile: Profile) -> None:
    profile.bundles |= {_inputs(bundle): [each.name for each in bundle] for bundle in bundles}
    profile.bundles = dict(list(profile.bundles.items())[-_REMEMBERED:])


def _inputs(bundle: Bundle) -> str:
    return digest([(each.inputs, each.line_tables) for each in bundle])


def split(bundle: Bundle, log: str, profile: Profile) -> list[Bundle]:
    """What to compile in place of a bundle that failed. The likeliest to fail again is first."""
    blamed = _blamed(bundle, log)
    # With no error to go by, it ran out of memory. In a small bundle, one source is the cause.
    if not blamed and len(bundle) > _SMALL:
        half = profile.largest_bundle = len(bundle) // 2
        return [bundle[:half], bundle[half:]]
    blamed = blamed or list(bundle)
    profile.unbundled += [each.name for each in blamed]
    rest = tuple(each for each in bundle if each not in blamed)
    parts: list[Bundle] = [(each,) for each in blamed]
    return [*parts, rest] if rest else parts


def _blamed(bundle: Bundle, log: str) -> list[BundleSource]:
    """The members that have errors. One in a header goes to the member that was named last."""
    blamed: dict[BundleSource, None] = {}
    last = None
    for line in log.splitlines():
        last = next((each for each in bundle if f"/{each.path.name}:" in line), last)
        if last and " error: " in line:
            blamed[last] = None
    # An error in a template names the source that instantiates it only afterwards.
    return [last] if last and not blamed else list(blamed)
