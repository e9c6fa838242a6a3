"""How a build tells what it lacks: `hooks.cpp` writes a log during a replay, and this reads it."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mgx_bisect.migraphx.build.symbols import ANY_BUILDER, ANY_COMPILER, compiler_of
from mgx_bisect.migraphx.replay import MISSING_OPERATOR
from mgx_bisect.text import digest

# These ask a registry for a name, and MIGraphX silently takes another way if it is not there.
QUERY = r"has_(?:op|op_builder|compiler_for)\("
# A hook can stand in for these only if they are defined so, since their symbols name no result.
DEFINES_LOAD = re.compile(r"(?m)^operation load_op\(const std::\w+& ?\w+\)")
DEFINES_HAS = re.compile(r"(?m)^bool has_op\(const std::\w+& ?\w+\)")
LOAD_SYMBOL = re.compile(r"_ZN8migraphx\w*7load_opERK")
HAS_SYMBOL = re.compile(r"_ZN8migraphx\w*6has_opERK")
# Told to skip unknown operators, the ONNX library makes this one for a parser that it lacks.
UNKNOWN_OPERATOR = re.compile(r"2op7unknown\w*13compute_shape")

_SOURCE = Path(__file__).with_name("hooks.cpp")
_FAILURES = ("__cxa_throw", "_ZSt20__throw_out_of_rangePKc", "__assert_fail")
_NOT_FOUND = re.compile(r"(?i)not (found|loaded|registered)|unknown|\bno \w+ for\b")


@cache
def version() -> str:
    """A kept build with other hooks may not log what `Lookups` reads."""
    return digest(_SOURCE.read_text())


def real(symbol: str) -> str:
    """The name by which a hook calls the function that it stands in for."""
    return f"__real_{symbol}"


def for_slice(traps: Mapping[str, str], watched: Collection[str]) -> str:
    """For one binary, which is linked with `slice_flags`. `traps` has each symbol's name."""
    lines = ["#define WATCH_FAILURES", _SOURCE.read_text(), *_traps("HIDDEN", traps)]
    for symbol in sorted(watched):
        both = f"HIDDEN, __wrap_{symbol}, {real(symbol)}"
        if LOAD_SYMBOL.match(symbol):
            lines.append(f"LOAD({both}, nullptr)")
        else:
            event = "denied-compiler" if "has_compiler_for" in symbol else "denied"
            lines.append(f'QUERY({both}, "{event}")')
    return "\n".join([*lines, ""])


def slice_flags(watched: Collection[str]) -> list[str]:
    return [f"-Wl,--wrap={symbol}" for symbol in (*_FAILURES, *sorted(watched))]


def for_registry(load: str, has: str, traps: Mapping[str, str]) -> str:
    """Stands in for the registry's functions, once those have been given their `real` names."""
    lines = [
        _SOURCE.read_text(),
        f'QUERY(EXPORTED, {has}, {real(has)}, "denied")',
        f"LOAD(EXPORTED, {load}, {real(load)}, {real(has)})",
        *_traps("EXPORTED", traps),
    ]
    return "\n".join([*lines, ""])


def _traps(linkage: str, names: Mapping[str, str]) -> list[str]:
    return [f"TRAP({linkage}, {symbol}, {json.dumps(names[symbol])})" for symbol in sorted(names)]


@dataclass(frozen=True)
class Lookups:
    """What one replay logged."""

    events: Mapping[str, set[str]]

    @classmethod
    def read(cls, log: Path) -> "Lookups":
        events = defaultdict(set)
        for line in log.read_text(errors="replace").splitlines():
            event, _, text = line.partition(" ")
            events[event].add(text)
        return cls(events)

    @property
    def loaded(self) -> set[str]:
        """The operators that it made by name."""
        return self.events["loaded"]

    @property
    def denied(self) -> set[str]:
        """The operators, and their builders, that it was told do not exist."""
        return self.events["denied"]

    @property
    def trapped(self) -> set[str]:
        return self.events["called"]

    def missed_by_slice(self, absent: Collection[str]) -> set[str]:
        """The functions and names that it missed, given the names that the slice leaves out."""
        certain, possible = set(self.trapped), set(self.denied)
        possible.update(map(compiler_of, self.events["denied-compiler"]))
        no_key = any("map" in text.lower() for text in self.events["out-of-range"])
        for kind, everything in (("compiler", ANY_COMPILER), ("builder", ANY_BUILDER)):
            if no_key or any(kind in text for text in self.events["asserted"]):
                possible.add(everything)
        for text in self.events["thrown"]:
            if operators := re.findall(MISSING_OPERATOR, text):
                certain.update(operators)
            elif _NOT_FOUND.search(text):
                # What comes before the line's number is the place of the throw.
                possible.update(re.findall(r"\w+(?:::\w+)*", re.sub(r"^\S+:\d+: ", "", text)))
        return certain | possible.intersection(absent)
