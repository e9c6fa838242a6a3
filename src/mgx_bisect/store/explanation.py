"""What `explain` found, as a result stores it. Add fields, with defaults, and remove none."""

from pydantic import BaseModel


class HunkInfo(BaseModel):
    """One part of the culprit's diff."""

    path: str
    line: int | None = None  # of its first change, at the culprit; None if it has no lines
    diff: str  # without the file's heading

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path


class Hunks(BaseModel):
    """The fewest of the culprit's hunks that were seen to give its parent the culprit's verdict."""

    needed: list[HunkInfo]
    total: int  # how many the culprit has
    tries: int = 0
    complete: bool = True  # False if the search stopped before each was left out in turn
    provisional: bool = False  # whether only partial builds have shown it
    built_with: list[HunkInfo] = []  # what the whole build that confirmed it had besides
    fallback: str = ""  # why the sets were tried on whole builds, where partial ones came first
    others: list[list[HunkInfo]] = []  # further sets, each of which is enough too


class Revert(BaseModel):
    """A patch with which the bad end was seen to pass."""

    commit: str  # to which it applies
    only_hunks: bool = False  # whether it leaves the rest of the culprit in place
    patch: str
    file: str
