"""Splits the difference between two commits into hunks, any set of which makes a patch."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from mgx_bisect.git.checkout import Patch
from mgx_bisect.git.repository import Repository

_RANGES = re.compile(rb"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_ATTRIBUTES = re.compile(rb"^(?:old mode|new mode|rename from|rename to) .*\n", re.M)


@dataclass(frozen=True, eq=False)
class Hunk:
    """Changed lines with their context, or a change without lines: of a name, mode or binary."""

    path: str
    old_path: str
    heading: bytes  # of its file's diff
    body: bytes = b""

    @property
    def line(self) -> int | None:
        """Where its first change is, in the new file."""
        if not (ranges := _RANGES.match(self.body)):
            return None
        marks = bytes(line[0] for line in self.body.split(b"\n")[1:] if line)
        return max(int(ranges[3]) + len(marks) - len(marks.lstrip(b" ")), 1)

    @property
    def text(self) -> str:
        """For a reader, who is spared a binary file's content."""
        about = re.sub(rb"(?m)^(?:diff |index |similarity |--- |\+\+\+ ).*\n", b"", self.heading)
        about = re.sub(rb"(?s)GIT binary patch\n.*", b"The binary content differs.", about)
        # A new name or mode is a hunk of its own.
        shown = self.body if self.body and _ATTRIBUTES.search(about) else about + self.body
        return shown.decode(errors="replace").rstrip("\n")

    def changed(self, mark: str) -> list[str]:
        """The lines that it adds, for "+", or removes."""
        lines = self.body.decode(errors="replace").split("\n")
        return [line[1:] for line in lines if line.startswith(mark)]

    def numbered(self, side: str) -> list[tuple[int, str]]:
        """Each line with its mark, and its number in the new file, for "+", or in the old one.
        A line that only the other file has gets the number of the line after it."""
        if not (ranges := _RANGES.match(self.body)):
            return []
        number, lines = max(int(ranges[3 if side == "+" else 1]), 1), []
        for line in self.body.decode(errors="replace").split("\n")[1:]:
            if line.startswith((" ", "+", "-")):
                lines.append((number, line))
                if line[0] in (" ", side):
                    number += 1
        return lines

    def path_on(self, side: str) -> str:
        return self.path if side == "+" else self.old_path


@dataclass(frozen=True)
class PartOfCommit(Patch):
    """Some of a commit's hunks. They may well not build without the rest, so a builder spends
    nothing on making sure of that."""


def hunks_between(repository: Repository, old: str, new: str) -> list[Hunk]:
    diff = repository.run(
        "-c", "core.quotePath=true", "diff-tree", "-p", "-M", "--binary", old, new
    )
    return [hunk for file in re.split(rb"(?m)^(?=diff --git )", diff)[1:] for hunk in _split(file)]


def _split(file: bytes) -> Iterator[Hunk]:
    heading, *bodies = re.split(rb"(?m)^(?=@@ -)", file)
    if renamed := re.search(rb"(?m)^rename from (.*)\nrename to (.*)$", heading):
        old, new = map(_unquoted, renamed.groups())
    else:
        names = heading.partition(b"\n")[0].removeprefix(b"diff --git ")
        old = new = _unquoted(names[: len(names) // 2])[2:]
    if not bodies or _ATTRIBUTES.search(heading):
        yield Hunk(new, old, heading)
    yield from (Hunk(new, old, heading, body) for body in bodies)


def _unquoted(name: bytes) -> str:
    """A path as git prints it, which is in C's quotes if it has unusual characters."""
    if name.startswith(b'"'):
        name = codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
    return name.decode(errors="replace")


def as_patch(hunks: Iterable[Hunk]) -> bytes:
    """Of some hunks in their first order, for the old commit."""
    return b"".join(_of_file(list(own)) for _, own in groupby(hunks, lambda hunk: hunk.heading))


def _of_file(hunks: Sequence[Hunk]) -> bytes:
    heading = hunks[0].heading
    bodies = [hunk.body for hunk in hunks if hunk.body]
    if not bodies:
        return re.sub(rb"(?m)^index .*\n--- .*\n\+\+\+ .*\n", b"", heading)
    if hunks[0].body and _ATTRIBUTES.search(heading):  # the file keeps its name and its mode
        index, old = re.findall(rb"(?m)^(index \S+).*\n--- (.*)$", heading)[0]
        new = old.replace(b"a/", b"b/", 1)
        names = old.rstrip(b"\t") + b" " + new.rstrip(b"\t")
        heading = b"diff --git %b\n%b\n--- %b\n+++ %b\n" % (names, index, old, new)
    return heading + b"".join(_renumbered(bodies))


def _renumbered(bodies: Iterable[bytes]) -> Iterator[bytes]:
    """Git looks for a hunk at its new line, which the hunks that are left out would have moved."""
    growth = 0
    for body in bodies:
        ranges = _RANGES.match(body)
        assert ranges
        start, before, _, after = (int(number or 1) for number in ranges.groups())
        moved = start + growth
        # An empty side has the number of the line before it.
        if not before:
            moved += 1
        if not after:
            moved -= 1
        yield b"@@ -%d,%d +%d,%d @@" % (start, before, moved, after) + body[ranges.end() :]
        growth += after - before
