"""Keeps a bounded part of output of any size: both ends, and the lines between that matter.

A long log mostly repeats a few kinds of line with other numbers. So the first line of each kind is
kept, which finds a failure whatever its words, and so are lines that read as errors.
"""

import re
from collections.abc import Sequence
from itertools import islice

_HEAD = 64 * 1024
_TAIL = 192 * 1024
_NEW_KINDS = 2 * 2**20  # bytes of lines that are each the first of their kind
_KEPT_LINES = 100  # for each pattern
_CONTEXT = 500  # characters around a match, where a line is longer than that
_ALARMS = (b"error", b"fail", b"what():", b"assert", b"fault", b"exception", b"mismatch", b"killed")
_ALARM = re.compile(b"|".join(map(re.escape, _ALARMS)).decode(), re.IGNORECASE)
LINES_LOST = "[... end of the cut, which left out lines that are like no other ...]"
_DIGITS = b"0123456789abcdef"


class Capture:
    def __init__(self, keep: Sequence[str] = ()) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._patterns = [re.compile(pattern, re.MULTILINE) for pattern in keep]
        self._matches: dict[re.Pattern[str], int] = {}
        self._kept: dict[str, None] = {}
        self._kinds: set[bytes] = set()
        self._room = _NEW_KINDS
        self.dropped = 0

    def feed(self, chunk: bytes) -> None:
        room = 0 if self.dropped else _HEAD - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        if len(self._tail) > 2 * _TAIL:
            if not self.dropped and (whole := self._head.rfind(b"\n") + 1):
                self._tail[:0] = self._head[whole:]
                del self._head[whole:]
            cut = len(self._tail) - _TAIL
            # The search overlaps both neighbours, or it would miss a line that straddles a cut.
            before = b"" if self.dropped else self._head[-_CONTEXT:].rpartition(b"\n")[2]
            end = self._tail.rfind(b"\n", max(cut - _CONTEXT, 0), cut) + 1 or cut
            self._keep_new_kinds(bytes(self._tail[:end]))
            self._keep_matches(before + self._tail[: end if end < cut else cut + _CONTEXT])
            self.dropped += end
            del self._tail[:end]

    def _keep_new_kinds(self, middle: bytes) -> None:
        if self._room <= 0:
            return
        kinds = middle.translate(None, _DIGITS).split(b"\n")
        if self._kinds.issuperset(kinds):
            return
        for kind, line in zip(kinds, middle.split(b"\n"), strict=True):
            if kind not in self._kinds and len(line) <= 4 * _CONTEXT:
                self._kinds.add(kind)
                self._room -= len(line)
                self._kept[line.decode(errors="replace")] = None

    def _keep_matches(self, middle: bytes | bytearray) -> None:
        lower = middle.lower()
        alarming = [_ALARM] if any(word in lower for word in _ALARMS) else []
        text = middle.decode(errors="replace")
        for pattern in (*self._patterns, *alarming):
            left = _KEPT_LINES - self._matches.get(pattern, 0)
            known = len(self._kept)
            for match in islice(pattern.finditer(text), left):
                before = text[max(match.start() - _CONTEXT, 0) : match.start()].rpartition("\n")[2]
                after = text[match.end() : match.end() + _CONTEXT].partition("\n")[0]
                self._kept[before + match[0][: 4 * _CONTEXT] + after] = None
            self._matches[pattern] = _KEPT_LINES - left + len(self._kept) - known

    def text(self) -> str:
        if not self.dropped:
            return (self._head + self._tail).decode(errors="replace")
        return "\n".join(
            [
                self._head.decode(errors="replace"),
                "[... output cut here; some of its lines follow ...]",
                *self._kept,
                "[... end of the cut ...]" if self._room > 0 else LINES_LOST,
                self._tail.decode(errors="replace"),
            ]
        )
