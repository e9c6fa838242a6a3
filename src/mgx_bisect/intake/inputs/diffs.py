"""Reads and applies diffs that `git apply` would refuse.

A browser drops the space that starts a blank line, and people trim hunks without mending their
counts. So counts are ignored here, and lines are matched whatever their spacing.
"""

import re
from dataclasses import dataclass, field

from mgx_bisect.intake.sources.commit_headers import commit_headers


@dataclass
class PastedHunk:
    line: int  # about where it starts in the old file
    lines: list[tuple[str, str]] = field(default_factory=list)  # " ", "+" or "-", and the text

    def side(self, without: str) -> list[str]:
        return [text for sign, text in self.lines if sign != without]


@dataclass
class FileDiff:
    path: str
    new: bool
    hunks: list[PastedHunk] = field(default_factory=list)
    blob: str | None = None  # git's name for the text that the diff was made against
    commit: str | None = None  # that made the change, if `git show` or `format-patch` printed it

    def reversed(self) -> "FileDiff":
        signs = {"+": "-", "-": "+", " ": " "}
        hunks = [
            PastedHunk(h.line, [(signs[sign], text) for sign, text in h.lines]) for h in self.hunks
        ]
        return FileDiff(self.path, False, hunks)

    def apply(self, text: str) -> str | None:
        """The text with every hunk applied, or None if one does not fit."""
        lines = text.splitlines()
        for hunk in reversed(self.hunks):
            old = [without_spaces(line) for line in hunk.side("+") if line.strip()]
            solid = [i for i, line in enumerate(lines) if line.strip()]
            bare = [without_spaces(lines[i]) for i in solid]
            fits = [i for i in range(len(bare)) if old and bare[i : i + len(old)] == old]
            if not fits and (old or lines):
                return None
            at = min(fits, key=lambda i: abs(solid[i] - hunk.line), default=0)
            start, end = (solid[at], solid[at + len(old) - 1] + 1) if old else (0, 0)
            lines[start:end] = hunk.side("-")
        return "\n".join(lines) + "\n"


def without_spaces(text: str) -> str:
    return "".join(text.split())


def _without_margin(text: str) -> str:
    """Markdown indents or quotes every line alike."""
    margin = re.search(r"(?m)^([> \t]+)\+\+\+ \S", text)
    return re.sub(rf"(?m)^(?:{margin[1]}|{margin[1].rstrip()}$)", "", text) if margin else text


def parse(text: str) -> list[FileDiff]:
    files: list[FileDiff] = []
    hunk: PastedHunk | None = None
    blob = commit = None
    lines = _without_margin(text).split("\n")
    headers = commit_headers(lines)
    around = zip(["", *lines], lines, [*lines[1:], ""], strict=False)
    for at, (before, line, after) in enumerate(around):
        commit = headers.get(at, commit)
        if index := re.match(r"index ([0-9a-f]{7,64})\.\.", line):
            blob, hunk = index[1], None
        elif line.startswith("diff --git "):
            blob, hunk = None, None
        elif line.startswith("--- ") and after.startswith("+++ "):
            hunk = None
        elif line.startswith("+++ ") and (before.startswith("--- ") or not hunk):
            path = line[4:].partition("\t")[0].strip(' "').replace("\\", "/")
            files.append(
                FileDiff(re.sub(r"^b/", "", path), "/dev/null" in before, [], blob, commit)
            )
            blob = None
        elif files and line.startswith("@@"):
            start = re.match(r"@@ -(\d{1,9})", line)
            hunk = PastedHunk(int(start[1]) if start else 0)
            files[-1].hunks.append(hunk)
        elif hunk and line.rstrip() != "--" and line[:1] in ("", " ", "+", "-"):
            hunk.lines.append((line[:1] or " ", line[1:].rstrip()))
        elif hunk and re.match(r"[\t{}]|TEST_CASE|int main|#include", line):
            hunk.lines.append((" ", line.rstrip()))  # context that has lost its space
        elif not line.startswith("\\"):
            hunk = None
    return [each for each in files if each.hunks]
