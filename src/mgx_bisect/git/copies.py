"""Finds the commits that repeat or undo a commit: its backports and its reverts.

A backport need not name its original, nor be alone in its commit, so the lines are compared.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from mgx_bisect.git.hunks import hunks_between
from mgx_bisect.git.repository import Repository
from mgx_bisect.git.revisions import pull_request_of

_MOST_FILES = 200
_NEARLY_ALL = 0.9
_HALF = 0.5


@dataclass(frozen=True)
class _ChangedLines:
    """The lines that some hunks add, remove and keep, without white space."""

    added: frozenset[str]
    removed: frozenset[str]
    kept: frozenset[str]
    paired: bool  # whether each is a line with the next, which shows a change of their order

    @classmethod
    def of(cls, hunks: Collection[str], paired: bool) -> "_ChangedLines":
        old, new = (Counter(_lines(hunks, marks, paired)) for marks in ((" ", "-"), (" ", "+")))
        return cls(frozenset(new - old), frozenset(old - new), frozenset(old & new), paired)

    def __len__(self) -> int:
        return len(self.added) + len(self.removed)

    @property
    def reversed(self) -> "_ChangedLines":
        return _ChangedLines(self.removed, self.added, self.kept, self.paired)

    def share_in(self, other: "_ChangedLines") -> float:
        shared = len(self.added & other.added) + len(self.removed & other.removed)
        return shared / max(len(self), 1)

    def is_in_place_of(self, other: "_ChangedLines") -> bool:
        """A common line, such as `return;`, is added in many places."""
        return len(self.kept & (other.kept | other.added)) >= len(self.kept) * _HALF


def _lines(hunks: Iterable[str], marks: tuple[str, str], paired: bool) -> Iterator[str]:
    """Those of one side, less the ones that are only brackets and the like."""
    for hunk in hunks:
        side = ("".join(line[1:].split()) for line in hunk.split("\n") if line.startswith(marks))
        lines = (line for line in side if re.search(r"\w", line))
        yield from map(" ".join, pairwise(lines)) if paired else lines


def copies_of(
    repository: Repository,
    commit: str,
    parent: str,
    tips: Collection[str],
    matters: Callable[[str, int | None], bool],
) -> dict[str, bool]:
    """In the history of the tips: True for each commit that makes the same change, and False for
    each that undoes it. Only the hunks that matter, by path and line, count if there are any."""
    hunks = hunks_between(repository, parent, commit)
    hunks = [hunk for hunk in hunks if matters(hunk.path, hunk.line)] or hunks
    paths = list(dict.fromkeys(p for h in hunks for p in (h.path, h.old_path)))[:_MOST_FILES]
    if not (paths and tips):
        return {}
    bodies = [hunk.body.decode(errors="replace") for hunk in hunks if hunk.path in paths]
    change = _ChangedLines.of(bodies, paired=False) or _ChangedLines.of(bodies, paired=True)
    original = _CopiedCommit(commit, repository.commits([commit])[commit].subject, change)
    history = repository.history_of(paths, tips, after=parent)
    # On another branch, or later, its files may have other names.
    mentions = [commit[:7]]
    if number := pull_request_of(original.subject):
        mentions.append(f"(#{number})")
    naming = repository.history_of([], tips, after=parent, saying=mentions)
    seen = {sha for sha, _, _ in history}
    found: dict[str, bool] = {}
    for sha, message, diff in [*history, *(each for each in naming if each[0] not in seen)]:
        known = [commit, *(each for each in found if found[each])]
        if sha != commit and (same := original.relation(message, diff, known)) is not None:
            found[sha] = same
    return found


@dataclass(frozen=True)
class _CopiedCommit:
    sha: str
    subject: str
    change: _ChangedLines

    def relation(self, message: str, diff: str, shas: Collection[str]) -> bool | None:
        """Whether a commit repeats it, undoes it, or does neither. `shas` has its copies."""

        def names(words: str) -> bool:
            named = re.findall(rf"{words} ([0-9a-f]{{7,64}})", message)
            return any(sha.startswith(each) for each in named for sha in shas)

        other = _ChangedLines.of(
            re.findall(r"(?m)^@@ .*\n((?:[-+ \\].*\n?|\n)*)", diff), self.change.paired
        )
        same, undone = self.change.share_in(other), self.change.reversed.share_in(other)
        number = pull_request_of(self.subject)
        mentioned = (
            self.subject in message or names("") or f"#{number}" in re.findall(r"#\d+", message)
        )
        titled_alike = bool(number) and self.subject in message and same > undone
        in_place = self.change.is_in_place_of(other)
        if (same >= _NEARLY_ALL and in_place) or titled_alike or (mentioned and same > _HALF):
            return True
        if undone == 1 and in_place and self.change.removed:
            return False
        # Lines that were only added also go when code is moved, so more must speak for a revert.
        alone = undone == 1 and len(other) == len(self.change)
        exactly = alone and in_place and "\ndeleted file mode" not in diff
        if undone >= _HALF and (exactly or (mentioned and "revert" in message.lower())):
            return False
        if names("cherry picked from commit"):
            return True
        # With no lines to go by, as for a binary file or in a partial clone.
        blind = not (diff.strip() and self.change)
        if blind and names("This reverts commit"):
            return False
        return True if blind and number and message.startswith(self.subject) else None
