"""Fits text to a terminal. Users' text goes in as `Text`, never as markup."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from mgx_bisect.reports.privacy import Censor

LABEL_WIDTH = 12
_censor = cache(Censor)


def text(content: object, style: str = "") -> Text:
    """Fit for a terminal, and for the log that a scheduled sweep's terminal is."""
    return Text(_censor().text(str(content)), style)


def wrapped(paragraph: Text, width: int, indent: int = 0) -> Text:
    """Broken only between words. A word that no row can hold is left whole, to be copied."""
    rows = []
    for line in paragraph.split(allow_blank=True):
        starts = []
        used = 0
        for word in re.finditer(r"\s*(\S+)", line.plain):
            used += cell_len(word[0])
            if used > width and word.start():
                starts.append(word.start(1))
                used = indent + cell_len(word[1])
        for number, row in enumerate(line.divide(starts)):
            row.rstrip()
            if number and indent + row.cell_len <= width:
                row.pad_left(indent)
            rows.append(row)
    return Text("\n").join(rows)


def print_words(paragraph: Text, console: Console, indent: int = 0) -> None:
    """A pipe or a log has no width, so only a terminal's lines are wrapped."""
    if console.is_terminal:
        paragraph = wrapped(paragraph, console.width, indent)
    console.print(paragraph, soft_wrap=True)


@dataclass(frozen=True)
class Entry:
    """A labelled fact that competes for the rows of a screen."""

    label: str
    value: str
    rank: float = 0  # the lowest is given a row first; each further row ranks one later
    most_rows: int = 2
    style: str = ""  # of the label


def fitted(entries: Sequence[Entry], room: int, console: Console) -> list[list[Text]]:
    """The rows of each entry, `room` in all. One that is cut ends in an ellipsis."""
    width = max(console.width - LABEL_WIDTH, 2)
    values = [folded(text(each.value), width, console) for each in entries]
    claims = sorted(
        (entry.rank + row, number)
        for number, entry in enumerate(entries)
        for row in range(min(len(values[number]), entry.most_rows))
    )
    granted = [number for _, number in claims[: max(room, 0)]]
    return [
        _labelled(entry, cut(values[number], granted.count(number), width))
        for number, entry in enumerate(entries)
    ]


def folded(paragraph: Text, width: int, console: Console) -> list[Text]:
    """As rows that are never wider than `width`, whatever words it has."""
    words = " ".join(paragraph.plain.split())
    rows = list(Text(words, paragraph.style).wrap(console, width, overflow="fold"))
    for row in rows:
        row.rstrip()
    return rows


def cut(rows: list[Text], most: int, width: int) -> list[Text]:
    if not 0 < most < len(rows):
        return rows[:most]
    last = rows[most - 1]
    if last.cell_len + 2 > width:
        last.truncate(width - 2)
        last = last[: last.plain.rfind(" ")] if " " in last.plain else last
    return [*rows[: most - 1], last + " …"]


def _labelled(entry: Entry, rows: list[Text]) -> list[Text]:
    label = text(entry.label.ljust(LABEL_WIDTH), entry.style or "dim")
    margin = Text(" " * LABEL_WIDTH)
    return [Text.assemble(margin if number else label, row) for number, row in enumerate(rows)]
