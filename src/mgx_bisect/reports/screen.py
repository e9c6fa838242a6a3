"""Fits text to a terminal. Users' text goes in as `Text`, never as markup."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from rich.console import Console
from rich.text import Text

from mgx_bisect.reports.privacy import Censor

LABEL_WIDTH = 12
_censor = cache(Censor)


def text(content: object, style: str = "") -> Text:
    """Fit for a terminal, and for the log that a scheduled sweep's terminal is."""
    return Text(_censor().text(str(content)), style)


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
