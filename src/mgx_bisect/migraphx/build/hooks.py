"""How a slice tells what it lacks: `hooks.cpp` writes a log during a replay, and this reads it."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from mgx_bisect.migraphx.build.symbols import ANY_COMPILER
from mgx_bisect.migraphx.replay import MISSING_OPERATOR

# These ask a registry for a name, and MIGraphX silently takes another way if it is not there.
QUERY = r"has_(?:op|op_builder|compiler_for)\("

_SOURCE = Path(__file__).with_name("hooks.cpp")
_WRAPPED = ("__cxa_throw", "_ZSt20__throw_out_of_rangePKc")
_NOT_FOUND = re.compile(r"(?i)not (found|loaded|registered)|unknown|\bno \w+ for\b")


def source(traps: Mapping[str, str], queries: Collection[str]) -> str:
    """`traps` has the demangled name of each symbol."""
    lines = [f"TRAP({symbol}, {json.dumps(name)})\n" for symbol, name in sorted(traps.items())]
    return "".join([_SOURCE.read_text(), *lines, *(f"QUERY({s})\n" for s in sorted(queries))])


def linker_flags(queries: Collection[str]) -> list[str]:
    return [f"-Wl,--wrap={symbol}" for symbol in (*_WRAPPED, *sorted(queries))]


def lacked(log: str, absent: Collection[str]) -> set[str]:
    """The functions and names that a replay missed, given the names that the slice leaves out."""
    certain, possible = set(), set()
    for event, _, text in {line.partition(" ") for line in log.splitlines()}:
        if event == "called":
            certain.add(text)
        elif event == "asked":
            possible.add(text)
        elif event == "out-of-range" and "map" in text.lower():
            possible.add(ANY_COMPILER)
        elif event == "thrown" and (operators := re.findall(MISSING_OPERATOR, text)):
            certain.update(operators)
        elif event == "thrown" and _NOT_FOUND.search(text):
            # What comes before the line's number is the place of the throw.
            possible.update(re.findall(r"\w+(?:::\w+)*", re.sub(r"^\S+:\d+: ", "", text)))
    return certain | possible.intersection(absent)
