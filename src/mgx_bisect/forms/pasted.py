"""Text as it arrives from a browser, a chat, a terminal or a Windows editor."""

import json
import re
from pathlib import Path

from mgx_bisect.errors import BadInputError

LARGEST_TEXT = 8 * 2**20
_COLOUR = re.compile(r"\x1b(?:\[[\d;:]*[mK]|\(B)")
_INVISIBLE = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u200b": "", "\ufeff": ""})
_TYPOGRAPHY = str.maketrans(
    {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2011": "-", "\u2212": "-"}
)


def decode(data: bytes, name: object) -> str:
    if len(data) > LARGEST_TEXT:
        raise BadInputError(f"{name} is larger than 8 MB, the limit for a text file.")
    # PowerShell's `git diff > file` writes UTF-16. A stray byte is replaced, as in a run's output.
    return tidy(data.decode(json.detect_encoding(data), errors="replace"))


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        return decode(file.read(LARGEST_TEXT + 1), path)


def tidy(text: str) -> str:
    return re.sub(r"\r+\n?", "\n", _COLOUR.sub("", text)).translate(_INVISIBLE)


def as_typed(command: str) -> str:
    """Undo what word processors do to quotes and dashes."""
    text = tidy(command).translate(_TYPOGRAPHY)
    text = re.sub(r"(?<!\S)[\u2013\u2014](?=\w(?!\S))", "-", text)
    return re.sub(r"(?<!\S)[\u2013\u2014-]?[\u2013\u2014]-?(?=\w)", "--", text)
