"""A backtrace for a reader: with short names, and a mark where the culprit made a change."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal

from pydantic import BaseModel

from mgx_bisect.git.hunks import Hunk
from mgx_bisect.migraphx.build.backtrace import THROW, Backtrace, StackFrame
from mgx_bisect.text import clip, count, plain

_MOST_FRAMES = 25  # beyond these, only the marked ones are shown
_FIRST_FRAMES = 8
_SHORT_ARGUMENTS = 40
_NOISE = re.compile(r"migraphx::(?:version_\w+::)?|\(anonymous namespace\)::|\[abi:\w+\]")
_BRACKET = re.compile(r"\boperator(?:\(\)|<=>|<<?=?|>>?=?|->)|->|[<(]|[>)]")
# The standard library, the tool's own hooks, and what calls `main`.
_PLUMBING = re.compile(r"std::|__gnu_cxx::|__wrap_|_start$")


class MarkedFrame(BaseModel):
    function: str  # or the binary in brackets, if no symbol names it
    file: str | None = None
    line: int | None = None
    changed: Literal["line", "function"] | None = None


def touching(frame: StackFrame, hunks: Sequence[Hunk], side: str) -> Iterator[tuple[Hunk, bool]]:
    """The hunks in the frame's function, each with whether it changed the frame's own line."""
    first, last = frame.span
    for hunk in (each for each in hunks if each.path_on(side) == frame.file):
        rows = [(n, text[0]) for n, text in hunk.numbered(side) if text[0] != " "]
        # What the other commit has before the function's first line is not in it.
        if any(first < n <= last or (n, mark) == (first, side) for n, mark in rows):
            yield hunk, (frame.line, side) in rows


def marked(backtrace: Backtrace, hunks: Sequence[Hunk], side: str) -> list[MarkedFrame]:
    """The innermost first, without the system's own frames at either end."""
    shown = [each for each in backtrace.frames if not _PLUMBING.match(each.function)]
    own = [i for i, each in enumerate(shown) if each.is_own] or [0]
    # Where a crash is in another library, that is worth knowing. An abort always is in one.
    start = own[0] if backtrace.event in (THROW, "SIGABRT") else 0
    end = max((i for i in own if shown and shown[i].function), default=own[-1])
    frames = []
    for frame in shown[start : end + 1] or backtrace.frames:
        each = MarkedFrame(function=_short_name(frame.function) or f"[{plain(frame.binary)}]")
        if frame.line:
            each.file, each.line = frame.file, frame.line
        if touched := [on_line for _, on_line in touching(frame, hunks, side)]:
            each.changed = "line" if any(touched) else "function"
        frames.append(each)
    return frames


def _short_name(function: str) -> str:
    """Without parameters, and without the arguments of a template unless they are short."""
    name = _NOISE.sub("", function)
    kept, depth, opened, done = [], 0, 0, 0
    for bracket in _BRACKET.finditer(name):
        if bracket[0] in ("<", "("):
            opened = opened if depth else bracket.start()
            depth += 1
        elif bracket[0] in (">", ")") and depth and not (depth := depth - 1):
            inside = name[opened : bracket.end()]
            if inside[0] == "(":
                inside = ""
            elif len(inside) > _SHORT_ARGUMENTS:
                inside = "<...>"
            kept += [name[done:opened], inside]
            done = bracket.end()
    return clip("".join([*kept, name[done:]]).replace(" const::", "::"), 160)


def in_brief(frames: Sequence[MarkedFrame]) -> str:
    names = [name for name, _ in groupby(each.function for each in frames)]
    return ", from ".join(names[:_FIRST_FRAMES])


def described(event: str, frames: Sequence[MarkedFrame]) -> tuple[str, str]:
    """A few sentences, and the frames."""
    what = "The exception was thrown" if event == THROW else f"The process got {event}"
    text = f"{what} in {frames[0].function}."
    if changed := next((each for each in frames if each.changed), None):
        text += f" The innermost changed {changed.changed} is at {changed.file}:{changed.line}."
    elif not any(each.line for each in frames):
        text += " These frames have no line tables, so none is marked as changed."
    rows = []
    repeated = [(frame, len(list(same))) for frame, same in groupby(frames)]
    for is_shown, some in groupby(
        enumerate(repeated), lambda each: each[0] < _MOST_FRAMES or bool(each[1][0].changed)
    ):
        together = [each for _, each in some]
        if is_shown:
            rows += [_row(frame, times) for frame, times in together]
        else:
            rows.append(f"... {count(sum(times for _, times in together), 'frame')}")
    return text, "\n".join(rows)


def _row(frame: MarkedFrame, times: int) -> str:
    words = [frame.function]
    if frame.line:
        words.append(f"{frame.file}:{frame.line}")
    if times > 1:
        words.append(f"({times} frames)")
    if frame.changed:
        words.append(f"<- changed {frame.changed}")
    return "  ".join(words)
