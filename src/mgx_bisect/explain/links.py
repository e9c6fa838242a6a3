"""Which hunks need which others in order to build, as their text suggests.

These are guesses, made with no parser. A missing one costs a set that does not build, whose errors
`build_errors.py` reads. A wrong one costs a try at the end of the search.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import PurePosixPath

from mgx_bisect.explain.subsets import Link
from mgx_bisect.git.hunks import Hunk
from mgx_bisect.search.affected import is_aside
from mgx_bisect.text import clip_lines

NAME = re.compile(r"[A-Za-z_]\w*")
_LONGEST_LINE = 500  # a longer one is data
_OTHER_SIDE = {"+": "-", "-": "+"}
_COMMENT = re.compile(r"//.*|/\*(?s:.*?)(?:\*/|\Z)")
_LITERAL = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""")
_KEYWORD = r"(?:return|else|throw|new|delete|not|and|or|case|do|if|for|while|switch|namespace)\b"
_TYPE = rf"(?:\b(?!{_KEYWORD})\w+|(?<![-\s])>)[*&]*\s+[*&]*(?!{_KEYWORD}|const\b)"
_FUNCTION = re.compile(rf"(?m)(?:{_TYPE}|^\w+::)(?:\w+::)*(\w+)\s*(?=\(([^;{{]{{0,999}}))")
_TYPE_OR_MACRO = re.compile(
    r"\b(?:(?:enum class|struct|class|union|enum)(?: \w+_EXPORT)?|using|define)\s+(\w+)"
)
_VARIABLE = re.compile(rf"{_TYPE}([A-Za-z_]\w*)\s*(?=[;{{,)]|=[^=]|:[^:])")
_INCLUDE = re.compile(r"(?m)^\s*#\s*include\s*[<\"](?:.*/)?(\w+)")
_LISTS_OF_SOURCES = ("CMakeLists.txt", ".cmake", "Makefile")
SOURCES = (".c", ".cc", ".cpp", ".cxx", ".hip")  # whose names other files see only in a header


@dataclass(frozen=True)
class HunkSide:
    """A hunk as the culprit has it, for "+", or as the parent does."""

    hunk: Hunk
    mark: str

    @property
    def path(self) -> str:
        return self.hunk.path_on(self.mark)

    @cached_property
    def other(self) -> "HunkSide":
        return HunkSide(self.hunk, _OTHER_SIDE[self.mark])

    @cached_property
    def changed(self) -> str:
        return _COMMENT.sub("", "\n".join(self.hunk.changed(self.mark)))

    @cached_property
    def names(self) -> set[str]:
        """Those in its changed lines."""
        return set(NAME.findall(self.changed))

    @cached_property
    def _code(self) -> str:
        """With the context, where a declaration may begin."""
        lines = (line for _, line in self.hunk.numbered(self.mark) if line[0] in (" ", self.mark))
        return _code("\n".join(line[1:] for line in lines))

    @cached_property
    def _signatures(self) -> set[tuple[str, str]]:
        return {(name, "".join(rest.split())) for name, rest in _FUNCTION.findall(self._code)}

    @cached_property
    def functions(self) -> set[str]:
        """Those that the other side does not declare, or not with the same parameters."""
        return {name for name, _ in self._signatures - self.other._signatures}

    @cached_property
    def types(self) -> set[str]:
        return set(_TYPE_OR_MACRO.findall(_code(self.changed)))

    @cached_property
    def variables(self) -> set[str]:
        return set(_VARIABLE.findall(_code(self.changed))) - self.types

    @cached_property
    def includes(self) -> set[str]:
        """The headers that it names, without their folders and suffixes."""
        return set(_INCLUDE.findall(self.changed))

    @cached_property
    def file(self) -> str:
        """The name of its file, less the suffix, if the hunk is why only this side has it."""
        hunk = self.hunk
        alone = b"\nnew file " if self.mark == "+" else b"\ndeleted file "
        renames = hunk.path != hunk.old_path and not hunk.body
        return PurePosixPath(self.path).stem if renames or alone in hunk.heading else ""

    @cached_property
    def declared(self) -> set[str]:
        return (self.functions | self.types | self.variables | {self.file}) - {""}


def _code(text: str) -> str:
    return _COMMENT.sub("", _LITERAL.sub('""', clip_lines(text, _LONGEST_LINE)))


def guess(hunks: Sequence[Hunk], names_in: Callable[[str, str], frozenset[str]]) -> set[Link]:
    """`names_in` gives all the names in a file, for a side and the file's path on that side."""
    added, removed = ([HunkSide(hunk, mark) for hunk in hunks] for mark in "+-")
    links = set(_uses(added, names_in))
    links.update(list(_includes(added, links)))
    # A declaration can go only once its uses have.
    links.update(link[::-1] for link in _uses(removed, names_in))
    for _, own in groupby(range(len(hunks)), lambda index: hunks[index].path):
        links.update(_open_brackets(list(own), added))
    return {
        (start, end)
        for start, end in links
        if start != end and (is_aside(hunks[start].path) or not is_aside(hunks[end].path))
    }


def _uses(
    sides: Sequence[HunkSide], names_in: Callable[[str, str], frozenset[str]]
) -> Iterator[Link]:
    """Each hunk, with those that declare something for it that the other commit lacks."""
    declarers = defaultdict(list)
    for index, side in enumerate(sides):
        for name in side.declared:
            declarers[name].append(index)

    def lacks(side: HunkSide, name: str) -> bool:
        return name not in names_in(side.other.mark, side.other.path)

    def needs(user: HunkSide, name: str, declarer: HunkSide, comes_first: bool) -> bool:
        if name == declarer.file:
            return True
        has_new_parameters = name in declarer.functions & declarer.other.functions
        is_new = has_new_parameters or (lacks(declarer, name) and lacks(user, name))
        return is_new and _sees(user, name, declarer, comes_first)

    for index, user in enumerate(sides):
        for name in user.names | user.functions:
            found = [i for i in declarers[name] if needs(user, name, sides[i], i < index)]
            yield from ((index, each) for each in found)
            if user.path.endswith(_LISTS_OF_SOURCES):
                yield from ((each, index) for each in found if sides[each].file)


def _includes(sides: Sequence[HunkSide], uses: Iterable[Link]) -> Iterator[Link]:
    """Each hunk, with those that include a header of which it seems to use something."""
    used = [set(side.names) for side in sides]
    for user, declarer in uses:
        used[user].add(PurePosixPath(sides[declarer].path).stem)
    for includer, side in enumerate(sides):
        for user in range(len(sides)) if side.includes else ():
            if sides[user].path == side.path and side.includes & used[user]:
                yield user, includer


def _sees(user: HunkSide, name: str, declarer: HunkSide, comes_first: bool) -> bool:
    is_shared = not declarer.path.endswith(SOURCES)
    if name in declarer.functions:  # a header's declaration also needs its definition
        return is_shared or user.path == declarer.path or not user.path.endswith(SOURCES)
    if name in user.variables:
        return False
    return comes_first if user.path == declarer.path else is_shared


def _open_brackets(file: Sequence[int], added: Sequence[HunkSide]) -> Iterator[Link]:
    """A hunk that opens more than it did, or less, goes with the one that makes up for it."""

    def depth(side: HunkSide) -> int:
        code = _code(side.changed)
        opened = len(re.findall(r"[({]|#\s*if", code))
        return opened - len(re.findall(r"[)}]|#\s*endif", code))

    uneven, balance = [], 0
    for index in file:
        if change := depth(added[index]) - depth(added[index].other):
            uneven.append(index)
            balance += change
        if not balance:
            for one, other in pairwise(uneven):
                yield from ((one, other), (other, one))
            uneven = []
