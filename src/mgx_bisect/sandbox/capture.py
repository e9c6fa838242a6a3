"""Keeps a bounded part of output of any size: both ends, and the lines between that matter."""

import re
from collections.abc import Sequence
from itertools import islice

_HEAD = 64 * 1024
_TAIL = 192 * 1024
_KEPT_LINES = 100  # for each pattern
_CONTEXT = 500  # characters around a match, where a line is longer than that
_ALARMS = (b"error", b"fail", b"what():", b"assert", b"fault", b"exception", b"mismatch", b"killed")
_ALARM = re.compile(b"|".join(map(re.escape, _ALARMS)).decode(), re.IGNORECASE)


class Capture:
    def __init__(self, keep: Sequence[str] = ()) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._patterns = [re.compile(pattern, re.MULTILINE) for pattern in keep]
        self._kept: dict[re.Pattern[str], dict[str, None]] = {}
        self.dropped = 0

    def feed(self, chunk: bytes) -> None:
        room = _HEAD - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        if len(self._tail) > 2 * _TAIL:
            cut = len(self._tail) - _TAIL
            # The search overlaps both neighbours, or it would miss a line that straddles a cut.
            before = b"" if self.dropped else self._head[-_CONTEXT:]
            end = self._tail.rfind(b"\n", max(cut - _CONTEXT, 0), cut) + 1 or cut
            self._sift(before + self._tail[: end if end < cut else cut + _CONTEXT])
            self.dropped += end
            del self._tail[:end]

    def _sift(self, middle: bytes | bytearray) -> None:
        lower = middle.lower()
        alarming = [_ALARM] if any(word in lower for word in _ALARMS) else []
        text = middle.decode(errors="replace")
        for pattern in (*self._patterns, *alarming):
            kept = self._kept.setdefault(pattern, {})
            for match in islice(pattern.finditer(text), _KEPT_LINES - len(kept)):
                before = text[max(match.start() - _CONTEXT, 0) : match.start()].rpartition("\n")[2]
                after = text[match.end() : match.end() + _CONTEXT].partition("\n")[0]
                kept[before + match[0][: 4 * _CONTEXT] + after] = None

    def text(self) -> str:
        if not self.dropped:
            return (self._head + self._tail).decode(errors="replace")
        kept = dict.fromkeys(line for lines in self._kept.values() for line in lines)
        return "\n".join(
            [
                self._head.decode(errors="replace"),
                "[... output cut here; some of its lines follow ...]",
                *kept,
                "[... end of the cut ...]",
                self._tail.decode(errors="replace"),
            ]
        )
