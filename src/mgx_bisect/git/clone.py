"""Reads what a user's clone has besides its commits. Nothing here writes to it."""

import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mgx_bisect.git.command import GitError, run_git

# The user's file monitor watches the real folder, and `status` would refresh the index.
GIT_OPTIONS = ("--no-optional-locks", "-c", "core.fsmonitor=")


@dataclass(frozen=True)
class Clone:
    top: Path

    def _rows(self, *args: str) -> list[str]:
        with tempfile.TemporaryDirectory() as elsewhere:  # git-lfs stores each file that it reads
            found = run_git("-C", self.top, *GIT_OPTIONS, "-c", f"lfs.storage={elsewhere}", *args)
        return os.fsdecode(found).split("\0")[:-1]

    def edits(self) -> list[str]:
        """The tracked files with staged or unstaged changes, and submodules at another commit."""
        rows = self._rows("status", "-z", "-uno", "--no-renames", "--ignore-submodules=untracked")
        return [row[3:] for row in rows]

    def unwatched(self) -> list[str]:
        """The files that git was told to overlook, or to leave out of a sparse checkout."""
        rows = self._rows("ls-files", "-zv")
        return [row[2:] for row in rows if row[0] in "hsS"]

    def submodules(self) -> dict[str, "Clone"]:
        """Those that are checked out, by their paths."""
        rows = self._rows("ls-files", "-zs") if (self.top / ".gitmodules").exists() else []
        names = (row.partition("\t")[2] for row in rows if row.startswith("160000"))
        return {n: Clone(self.top / n) for n in names if (self.top / n / ".git").exists()}

    def with_submodules(self) -> list["Clone"]:
        inner = self.submodules().values()
        return [self, *(each for clone in inner for each in clone.with_submodules())]

    def is_shallow(self) -> bool:
        return run_git("-C", self.top, "rev-parse", "--is-shallow-repository").strip() == b"true"

    def first_pin(self, submodule: str, after: str) -> str | None:
        """Its commit when it was added, if that came after the given commit."""
        options = ("-z", "--raw", "--no-abbrev", "--format=", "--diff-filter=A", "--no-renames")
        rows = self._rows("log", *options, f"{after}..HEAD", "--", f":(literal){submodule}")
        return next((row.split()[3] for row in rows[::-1] if ":000000 160000" in row), None)

    def moved_submodules(self) -> list[str]:
        rows = self._rows("diff-files", "-z", "--ignore-submodules=dirty")
        pairs = zip(rows[::2], rows[1::2], strict=True)
        return [path for about, path in pairs if about.startswith(":160000 160000")]

    def untracked(self, ignored: bool = False) -> list[Path]:
        """The outermost untracked files and folders, or only those that git ignores."""
        options = ("--ignored", "--exclude-standard") if ignored else ()
        return [self.top / name for name in self._rows("ls-files", "-zo", "--directory", *options)]

    def matches(self, pattern: str) -> list[tuple[Path, str]]:
        """Each text in a tracked file that fits an extended regular expression, with that file."""
        options = ("-IEoz", "--no-color", "--no-line-number", "--no-column")
        with suppress(GitError):  # which is how git says that there is none
            found = run_git("-C", self.top, *GIT_OPTIONS, "grep", *options, "-e", pattern)
            rows = (row.partition("\0") for row in os.fsdecode(found).split("\n")[:-1])
            return [(self.top / name, text) for name, _, text in rows]
        return []
