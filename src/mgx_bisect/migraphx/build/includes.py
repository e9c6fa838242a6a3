"""Which of a project's files a source includes, known from their text before anything compiles."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from mgx_bisect.text import digest

_DIRECTIVE = re.compile(r'(?m)^[ \t]*#[ \t]*(\w+)[ \t]*[<"]?([^>"\s]*)')
_CONDITION = re.compile(r"(?m)^[ \t]*#[ \t]*(?:el)?if\w*\b((?:.*\\\n)*.*)")
# What another library's header is taken to weigh, such as protobuf's or HIP's.
_LIBRARY_HEADER_SIZE = 100_000


@dataclass(frozen=True)
class _ScannedFile:
    hash: str
    size: int
    names: list[str]  # all that it may include
    certain: list[str]  # those outside any #if, and before it defines a macro
    guarded: bool  # against being read twice
    defines: frozenset[str]  # macros
    tests: frozenset[str]


@dataclass(frozen=True)
class Header:
    name: str  # as #include <...> takes it
    size: int


class Includes:
    """Of one commit."""

    def __init__(self, within: Path) -> None:
        self._within = within
        self._read = cache(_read)
        self._find = cache(_find)
        self._direct = cache(self._find_direct)
        self._header = cache(self._describe)
        self._roots = cache(self._find_roots)
        self._open_tests = cache(self._find_open_tests)

    def inputs(self, source: Path, flags: Sequence[str]) -> dict[str, str]:
        """The source and all that it may include, each with a hash of its text."""
        files = self._reached(source, self._roots(tuple(flags)), certain=False)
        return {path: self._read(path).hash for path in sorted(files)}

    def indirect(self, source: Path, flags: Sequence[str]) -> set[str]:
        """The headers that it gets only through others."""
        roots = self._roots(tuple(flags))
        direct = self._direct(str(source), roots, False)
        return set(self._reached(source, roots, certain=False)[1:]).difference(direct)

    def certain_headers(self, source: Path, flags: Sequence[str]) -> list[Header]:
        """Those that could be read before the source with no change of meaning, in its order."""
        roots = self._roots(tuple(flags))
        if self._order_matters(source, roots):
            return []
        files = self._reached(source, roots, certain=True)[1:]
        return [header for file in files if (header := self._header(file, roots))]

    def _order_matters(self, source: Path, roots: tuple[str, ...]) -> bool:
        """Whether one of its headers tests a macro of another, which it does not include."""
        headers = self._reached(source, roots, certain=False)[1:]
        defined = set[str]().union(*(self._read(header).defines for header in headers))
        return any(self._open_tests(header, roots) & defined for header in headers)

    def _find_open_tests(self, header: str, roots: tuple[str, ...]) -> frozenset[str]:
        own = self._reached(Path(header), roots, certain=False)
        return self._read(header).tests.difference(*(self._read(file).defines for file in own))

    def _reached(self, source: Path, roots: tuple[str, ...], certain: bool) -> list[str]:
        found: dict[str, None] = {}
        waiting = [str(source)]
        while waiting:
            if (file := waiting.pop()) not in found:
                found[file] = None
                waiting += self._direct(file, roots, certain)[::-1]
        return list(found)

    def _find_roots(self, flags: tuple[str, ...]) -> tuple[str, ...]:
        named = (flag.removeprefix("-I") for flag in flags if flag.startswith("-I"))
        return tuple(
            os.path.normpath(root) for root in named if Path(root).is_relative_to(self._within)
        )

    def _find_direct(self, file: str, roots: tuple[str, ...], certain: bool) -> list[str]:
        names = self._read(file).certain if certain else self._read(file).names
        paths = (self._search(name, (file.rpartition("/")[0], *roots)) for name in names)
        return [path for path in paths if path]

    def _search(self, name: str, folders: tuple[str, ...]) -> str | None:
        return next(filter(None, (self._find(folder, name) for folder in folders)), None)

    def _describe(self, file: str, roots: tuple[str, ...]) -> Header | None:
        read = self._read(file)
        names = (file.removeprefix(f"{root}/") for root in roots if file.startswith(f"{root}/"))
        name = next((name for name in names if self._search(name, roots) == file), None)
        if not (name and read.guarded):
            return None
        folders = (file.rpartition("/")[0], *roots)
        outside = [each for each in read.names if "." in each and not self._search(each, folders)]
        return Header(name, read.size + _LIBRARY_HEADER_SIZE * len(outside))


def _read(file: str) -> _ScannedFile:
    return _parse(Path(file).read_text(errors="replace") if Path(file).exists() else "")


@lru_cache(4096)
def _parse(text: str) -> _ScannedFile:
    """Most files stay the same from one commit to the next."""
    directives = _DIRECTIVE.findall(text)
    names = [name for word, name in directives if word == "include" and name]
    first = directives[0][1] if directives else ""
    has_guard = directives[:2] == [("ifndef", first), ("define", first)]
    guarded = has_guard or ("pragma", "once") in directives
    certain = _before_any_macro(directives[2:] if has_guard else directives)
    defines = frozenset(name.partition("(")[0] for word, name in directives if word == "define")
    tests = frozenset(re.findall(r"\w+", " ".join(_CONDITION.findall(text))))
    return _ScannedFile(digest(text), len(text), names, certain, guarded, defines, tests)


def _before_any_macro(directives: Sequence[tuple[str, str]]) -> list[str]:
    names, depth = [], 0
    for word, name in directives:
        if word in ("define", "undef"):
            break
        if word.startswith("if"):
            depth += 1
        elif word == "endif":
            depth -= 1
        elif word == "include" and name and not depth:
            names.append(name)
    return names


def _find(folder: str, name: str) -> str | None:
    path = os.path.normpath(os.path.join(folder, name))  # noqa: PTH118, for speed
    return path if os.path.isfile(path) else None  # noqa: PTH113
