"""What `case add` and `run` share in making a case from their arguments."""

import shlex
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, BinaryIO

from mgx_bisect.options import Settings

if TYPE_CHECKING:
    from mgx_bisect.setup.case_selection import Check


def with_case(
    settings: Settings,
    given: dict[str, Any],
    say: Callable[[str], None],
    check: "Check | None" = None,
) -> Settings:
    """As in `setup.given_file`, where the case `-` is the text on stdin."""
    from mgx_bisect.setup import given_file

    is_pasted = settings.case == "-" and not settings.command
    return given_file.with_case(
        settings, given, say, _read(sys.stdin.buffer) if is_pasted else None, check
    )


def source_of(words: Sequence[str], as_command: bool) -> dict[str, Any]:
    """The field of `Report` for them. `as_command` says that they followed `--`."""
    from mgx_bisect.forms import pasted
    from mgx_bisect.intake.drafting import SUFFIXES, suffix_of
    from mgx_bisect.intake.inputs import commands

    if list(words) == ["-"]:
        return {"text": _read(sys.stdin.buffer)}
    text = shlex.join(words) if len(words) > 1 else pasted.tidy("".join(words))
    is_file = len(words) == 1 and suffix_of(text) in set(SUFFIXES) - {".sh", ".cmd", ".bat", ".ps1"}
    if as_command and not (is_file or commands.DRIVER.search(text)):
        return {"command": words}
    if len(words) > 1 or "\n" in text or commands.DRIVER.search(text):
        return {"text": text}
    return {"source": words[0]} if words else {}


@cache  # after a question the command starts again
def _read(stream: BinaryIO) -> str:
    from mgx_bisect.forms import pasted

    return pasted.decode(stream.read(pasted.LARGEST_TEXT + 1), "The input")
