"""Breaks text between words. Every message goes through here, so it is quick to import."""

import re

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text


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
