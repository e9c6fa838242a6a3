"""Reads, in the log of a set of hunks that did not build, which other hunks it needs."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from mgx_bisect.explain.links import NAME, HunkSide
from mgx_bisect.explain.subsets import Link, Parts
from mgx_bisect.git.hunks import Hunk
from mgx_bisect.text import clip_lines, plain

# Of a compiler, a linker, or the tool's own slices. CMake's go on for a few lines.
_ERROR = re.compile(
    r"(?m)^(?:First error: )?(?:(?P<file>[^\s:]+):(?P<line>\d+)(?::\d+)?: (?:fatal )?error: |"
    r"[^$\n].{0,999}?(?:undefined reference to|undefined symbol:|multiple definition of)|"
    r"(?P<cmake>CMake Error.*:$)|(?<=First error: ))(?P<words>(?(cmake)(?:\n.*){1,4}|.*))"
)
_QUOTED = re.compile("[\u2018'`]([^\u2019'(]*+)[^\u2019']*+[\u2019']")
_MOST_ERRORS = 4  # later ones mostly follow from the first
_DECLARES = 10  # what a name counts in a hunk that declares it, where a use counts 1


@dataclass(frozen=True)
class _CompilerError:
    file: str  # empty if it names none
    line: int
    names: frozenset[str]


class BuildErrors:
    def __init__(self, hunks: Sequence[Hunk]) -> None:
        self._hunks = hunks
        sides = [HunkSide(hunk, "+") for hunk in hunks]
        self._declared = [side.declared | side.other.declared for side in sides]
        self._names = [
            s.names | s.other.names | d for s, d in zip(sides, self._declared, strict=True)
        ]
        self._includers = {index for index, side in enumerate(sides) if side.includes}
        self._users = Counter(name for names in self._names for name in names)

    def links(self, log: str, kept: Parts, missing: Parts) -> set[Link]:
        """Each error blames a hunk that was kept, and asks for one that was missing."""
        complaints = list(islice(dict.fromkeys(_complaints(log)), _MOST_ERRORS))
        found = (self._link(each, kept, missing, by_place=False) for each in complaints)
        if links := set(filter(None, found)):
            return links
        nearest = (self._link(each, kept, missing, by_place=True) for each in complaints)
        return set(islice(filter(None, nearest), 1))

    def _link(
        self, complaint: _CompilerError, kept: Parts, missing: Parts, by_place: bool
    ) -> Link | None:
        """`by_place` makes do with a hunk of the same file, where none has the error's names."""
        distances = dict(self._distances(complaint, kept))

        def likeliest(among: Parts, nearby: bool) -> int | None:
            scores = {index: self._score(index, complaint.names) for index in sorted(among)}
            able = [i for i in scores if scores[i] or distances.get(i) == 0]
            able = able or [i for i in scores if nearby and i in distances]
            far = max(distances.values(), default=0) + 1
            return min(
                able,
                key=lambda i: (distances.get(i) != 0, -scores[i], distances.get(i, far)),
                default=None,
            )

        # A name that no hunk has most likely comes from a header.
        includers = missing.intersection(self._includers, distances) if by_place else None
        blamed, needed = likeliest(kept, nearby=True), likeliest(includers or missing, by_place)
        return None if blamed is None or needed is None else (blamed, needed)

    def _score(self, index: int, names: frozenset[str]) -> float:
        """A name that few hunks have says the most."""
        return sum(
            (_DECLARES if name in self._declared[index] else 1) / self._users[name]
            for name in sorted(names & self._names[index])
        )

    def _distances(self, complaint: _CompilerError, kept: Parts) -> Iterator[tuple[int, int]]:
        """From the error to each hunk of its file, in lines of the file that was compiled."""
        growth = 0
        for index, hunk in enumerate(self._hunks):
            is_there = f"/{complaint.file}".endswith((f"/{hunk.path}", f"/{hunk.old_path}"))
            if is_there and (lines := hunk.numbered("-")):
                first = lines[0][0] + growth
                absent = "-" if index in kept else "+"
                last = first + sum(line[0] != absent for _, line in lines) - 1
                yield index, max(first - complaint.line, complaint.line - last, 0)
                if index in kept:
                    growth += len(hunk.changed("+")) - len(hunk.changed("-"))


def _complaints(log: str) -> Iterator[_CompilerError]:
    for found in _ERROR.finditer(clip_lines(plain(log))):
        # A compiler's suggestion, a name's scopes and a function's parameters are beside the point.
        words = re.sub(r"\w+::", "", found["words"].partition("did you mean")[0])
        quoted = " ".join(_QUOTED.findall(words)) or words.partition("(")[0]
        if "No such file" in words or "file not found" in words:
            quoted = quoted.partition(".")[0].rpartition("/")[2]
        yield _CompilerError(
            found["file"] or "", int(found["line"] or 0), frozenset(NAME.findall(quoted))
        )
