"""Which of a culprit's changed lines a recorded run went through."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePosixPath

from mgx_bisect.git.hunks import Hunk
from mgx_bisect.search.affected import is_aside
from mgx_bisect.text import clip, count

_MOST_LINES = 200


@dataclass(frozen=True)
class ChangeThatRan:
    """Of changed lines that follow one another, those that ran and those that they replace."""

    hunk: Hunk
    path: str
    numbers: Sequence[int]  # empty if the failing commit has nothing in the others' place
    line: int
    text: Sequence[str]  # with the marks of a diff


def changes_that_ran(
    hunks: Sequence[Hunk], side: str, ran: Mapping[str, Sequence[int]], compiled: Collection[str]
) -> Iterator[ChangeThatRan]:
    """`side` is the mark of the failing commit's lines. `ran` knows a file only by its base name,
    which a test often shares, so only the files that were `compiled` count."""
    for hunk in hunks:
        path = hunk.path_on(side)
        if (path not in compiled) if compiled else is_aside(path):
            continue
        lines = set(ran.get(PurePosixPath(path).name, ()))
        for is_changed, rows in groupby(hunk.numbered(side), lambda row: row[1][0] != " "):
            if is_changed and (change := _change(hunk, side, list(rows), lines)):
                yield change


def _change(
    hunk: Hunk, side: str, rows: Sequence[tuple[int, str]], ran: set[int]
) -> ChangeThatRan | None:
    own, first = [number for number, text in rows if text[0] == side], rows[0][0]
    numbers = [number for number in own if number in ran]
    if not numbers and (own or not ran >= {first - 1, first}):
        return None
    text = [text for number, text in rows if text[0] != side or number in ran]
    return ChangeThatRan(hunk, hunk.path_on(side), numbers, min(numbers, default=first), text)


def described(changes: Sequence[ChangeThatRan], total: int) -> tuple[str, str]:
    """A few sentences, and the lines."""
    if not changes:
        return "No changed line ran. What matters may be a declaration, a constant or a kernel.", ""
    hunks, lines = len({each.hunk for each in changes}), sum(len(each.numbers) for each in changes)
    where = f", in {hunks} of {total:,} hunks" if total > 1 else ""
    text = f"The failing run went through {count(lines, 'changed line')}{where}."
    rows = [clip(row, 200) for each in changes for row in (f"{each.path}:{each.line}", *each.text)]
    if len(rows) > _MOST_LINES:
        text += " Only the first are shown."
    return text, "\n".join(rows[:_MOST_LINES])
