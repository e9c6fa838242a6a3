"""Writes where the user's own files are. It replaces only what it wrote for the same purpose."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mgx_bisect.errors import BadInputError
from mgx_bisect.home import Home, write_atomically
from mgx_bisect.text import digest


@dataclass(frozen=True)
class Output:
    """Something to write at a place, such as a path or a line of the crontab.

    The home records a hash of what it put at each place, and so notices an edit too.
    """

    place: str
    content: bytes
    purpose: str  # as in "it is not a markdown report"
    shape: str  # a regular expression for the whole of such an output
    home: Home

    @property
    def _record(self) -> Path:
        return self.home.data / "written" / digest(self.place)

    def _mark(self, content: bytes) -> str:
        return digest(self.purpose, hashlib.sha256(content).hexdigest())

    def _is_recorded(self, content: bytes) -> bool:
        return self._record.exists() and self._mark(content) in self._record.read_text().split()

    def may_replace(self, old: bytes) -> bool:
        """What another home or an earlier release wrote is known only by its shape."""
        if old in (b"", self.content):
            return True
        if self._record.exists():
            return self._is_recorded(old)
        return bool(re.fullmatch(self.shape, old.decode(errors="replace"), re.DOTALL))

    def take_place_of(self, old: bytes) -> list[str]:
        """Call this just before writing. Returns what the user should know.

        A shape does not show an edit, so a copy is kept of whatever was not recorded.
        """
        notes, marks = [], [self._mark(self.content)]
        if self._is_recorded(old):
            marks.append(self._mark(old))  # in case the writing is cut short
        elif old not in (b"", self.content):
            copy = self.home.data / "replaced" / self._mark(old) / Path(self.place).name
            write_atomically(copy, old)
            notes.append(f"What {self.place} held is kept in {copy}")
        write_atomically(self._record, "\n".join(marks))
        return notes

    def refusal(self, remedy: str) -> BadInputError:
        return BadInputError(
            f"{self.place} is there already, and is not {self.purpose} as mgx-bisect wrote it. "
            f"{remedy}, or replace it with --force."
        )


def write_files(outputs: Sequence[Output], force: bool, remedy: str) -> list[str]:
    """None is written unless all may be. Returns what the user should know."""
    paths = [Path(each.place) for each in outputs]
    before = [path.read_bytes() if path.exists() else b"" for path in paths]
    for output, old in zip(outputs, before, strict=True):
        if not (force or output.may_replace(old)):
            raise output.refusal(remedy)
    notes = []
    for output, path, old in zip(outputs, paths, before, strict=True):
        notes += output.take_place_of(old)
        write_atomically(path, output.content)
    return notes
