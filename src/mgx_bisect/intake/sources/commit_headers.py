"""Finds the commits in what `git show` and `git format-patch` print."""

import re
from collections.abc import Sequence

# The first line of `git show` and of `git format-patch`, and the next lines of the former.
_COMMIT = re.compile(
    r"commit (?P<shown>[0-9a-f]{7,64})(?: \(.*)?\s*|From (?P<mailed>[0-9a-f]{40,64}) Mon Sep .*"
)
_ABOVE_DIFF = re.compile(r"\w+:|\s|$|---$")


def commit_headers(lines: Sequence[str]) -> dict[int, str]:
    """Each commit that stands above its own diff, by the lines of its header and its message."""
    found: dict[int, str] = {}
    header: tuple[int, re.Match[str]] | None = None
    for at, line in enumerate(lines):
        if named := _COMMIT.fullmatch(line):
            header = at, named
        elif header and line.startswith("diff --git "):
            commit = header[1]["shown"] or header[1]["mailed"]
            found |= dict.fromkeys(range(header[0], at), commit)
            header = None
        elif header and header[1]["shown"] and not _ABOVE_DIFF.match(line):
            header = None
    return found
