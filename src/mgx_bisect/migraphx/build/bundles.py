"""Chooses which sources of a slice are compiled as one translation unit.

A bundle parses headers and instantiates templates once, but all of it is compiled again when one
member changes. So a bundle that was compiled before stays for as long as its inputs do. The other
sources are grouped anew, and those that the search will still change are kept from the rest.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mgx_bisect.builders.profile import Profile
from mgx_bisect.text import digest

_MOST_TEXT = 250_000  # characters of source in a bundle, which keeps it within its memory
_SMALL = 4
_REMEMBERED = 1000
_LOCAL_NAME = re.compile(
    r"(?m)^(?:(?:struct|class) (\w+)\s*[:{]|static [^=(;{]*?(\w+)\s*[=({]|\w+_ENV_VAR\((\w+))"
)


@dataclass(frozen=True, eq=False)
class Source:
    name: str  # of its object
    path: Path
    target: str
    compiler: tuple[str, ...]
    text: str
    inputs: str  # changes whenever its flags or the files that it reads do
    changes: bool = False  # whether the search will see a change that is particular to it
    alone: bool = False
    line_tables: bool = False
    seconds: float = 1.0  # that it is expected to take


Bundle = tuple[Source, ...]


def plan(sources: Sequence[Source], profile: Profile, jobs: int) -> list[Bundle]:
    """Every source is in one bundle, which may have no other."""
    left = {each.name: each for each in sources}
    alone = {each.name for each in sources if each.alone}.union(profile.unbundled)
    bundles: list[Bundle] = []
    for inputs, names in sorted(profile.bundles.items(), key=lambda item: -len(item[1])):
        allowed = left.keys() >= set(names) and (len(names) == 1 or alone.isdisjoint(names))
        plain = tuple(left[name] for name in names) if allowed else ()
        # Line tables slow a compiler down, but do no harm in an object that is already there.
        choices = (plain, tuple(replace(each, line_tables=True) for each in plain))
        if bundle := next((each for each in choices if _inputs(each) == inputs), None):
            bundles.append(bundle)
            left = {name: each for name, each in left.items() if name not in names}
    size = min(profile.largest_bundle, math.ceil(len(left) / jobs))
    groups = defaultdict(list)
    for each in left.values():
        if each.name in alone:
            bundles.append((each,))
        else:
            # Operators share other templates than the rest of the core does.
            groups[each.compiler, each.path.parent.name == "ops", each.changes].append(each)
    return bundles + [bundle for group in groups.values() for bundle in _divide(group, size)]


def _divide(sources: list[Source], size: int) -> Iterator[Bundle]:
    """Into bundles of about equal cost, with no two sources that define one name."""
    length = sum(len(each.text) for each in sources)
    count = max(math.ceil(len(sources) / size), math.ceil(length / _MOST_TEXT))
    parts: list[list[Source]] = [[] for _ in range(count)]
    names = {each: {"".join(found) for found in _LOCAL_NAME.findall(each.text)} for each in sources}
    for each in sorted(sources, key=lambda each: (-each.seconds, each.name)):
        free = [p for p in parts if len(p) < size and not any(names[each] & names[o] for o in p)]
        if free:
            min(free, key=lambda part: sum(other.seconds for other in part)).append(each)
        else:
            parts.append([each])
    return (tuple(sorted(part, key=lambda each: each.name)) for part in parts if part)


def remember(bundles: Sequence[Bundle], profile: Profile) -> None:
    profile.bundles |= {_inputs(bundle): [each.name for each in bundle] for bundle in bundles}
    profile.bundles = dict(list(profile.bundles.items())[-_REMEMBERED:])


def _inputs(bundle: Bundle) -> str:
    return digest([(each.inputs, each.line_tables) for each in bundle])


def split(bundle: Bundle, log: str, profile: Profile) -> list[Bundle]:
    """What to compile in place of a bundle that failed. The likeliest to fail again is first."""
    # With no error to go by, it ran out of memory. In a small bundle, one source is the cause.
    if not (blamed := _blamed(bundle, log) or list(bundle) * (len(bundle) <= _SMALL)):
        half = profile.largest_bundle = len(bundle) // 2
        return [bundle[:half], bundle[half:]]
    profile.unbundled += [each.name for each in blamed]
    rest = tuple(each for each in bundle if each not in blamed)
    return [*((each,) for each in blamed), *filter(None, [rest])]


def _blamed(bundle: Bundle, log: str) -> list[Source]:
    """The members that have errors. One in a header goes to the member that was named last."""
    blamed: dict[Source, None] = {}
    last = None
    for line in log.splitlines():
        last = next((each for each in bundle if f"/{each.path.name}:" in line), last)
        if last and " error: " in line:
            blamed[last] = None
    # An error in a template names the source that instantiates it only afterwards.
    return list(blamed) or [*filter(None, [last])]
