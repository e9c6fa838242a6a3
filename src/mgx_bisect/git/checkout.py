"""Puts a commit's files in a folder."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mgx_bisect.errors import BadInputError
from mgx_bisect.git.command import GitError, as_text, run_git
from mgx_bisect.git.repository import Repository
from mgx_bisect.home import remove_tree, write_atomically

_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
# In a diff without colours, a code can only be in a file's own text, and so never starts a line.
_COLOURED_HEADING = re.compile(rb"^(?:\x1b\[[0-9;]*m)+(?:diff |--- |@@ )", re.M)
_COMMIT_TREE = ("-c", "user.name=mgx-bisect", "-c", "user.email=none", "commit-tree", "-m", "-")


@dataclass(frozen=True)
class Patch:
    name: str
    diff: bytes

    @classmethod
    def read(cls, path: Path) -> "Patch":
        if not path.is_file():
            raise BadInputError(f"The patch {path} is not a file.")
        diff = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        if _COLOURED_HEADING.search(diff):
            diff = _COLOUR.sub(b"", diff)
        diff = diff.replace(b"\r\n", b"\n").removesuffix(b"\n") + b"\n"
        try:  # a damaged patch would otherwise pass for one that no commit accepts
            run_git("apply", "--numstat", "-", stdin=diff)
        except GitError as error:
            raise BadInputError(f"{path} is not a patch that git can read: {error}") from error
        return cls(path.name, diff)


class Checkout:
    """A work tree that borrows a repository's objects and writes nothing to it.

    Git stamps the files that it rewrites with the present time and leaves the rest alone, which is
    just what an incremental build needs. The caller must have the folder to itself.
    """

    def __init__(self, repository: Repository, folder: Path) -> None:
        self.repository = repository
        self.tree = folder / "source"
        self.git_dir = folder / "git"
        essential = (self.git_dir / name for name in ("HEAD", "objects/info/alternates"))
        if not all(path.exists() and path.stat().st_size for path in essential):
            remove_tree(self.git_dir)
            hashing = f"--object-format={repository.hashing}"
            run_git("init", "--quiet", "--bare", "--template=", hashing, self.git_dir)
            run_git("--git-dir", self.git_dir, "config", "core.bare", "false")
            write_atomically(self.git_dir / "objects/info/alternates", f"{repository.objects}\n")
        if (shallow := repository.objects.with_name("shallow")).exists():
            shutil.copy(shallow, self.git_dir)
        for stale in self.git_dir.glob("*.lock"):
            stale.unlink()
        self.tree.mkdir(parents=True, exist_ok=True)

    def _run(self, *args: str, stdin: bytes = b"", index: str = "index") -> bytes:
        env = {"GIT_INDEX_FILE": str(self.git_dir / index), "GIT_CONFIG_GLOBAL": os.devnull}
        return run_git(
            "-C", self.tree, "--git-dir", self.git_dir, "--work-tree=.", *args, stdin=stdin, env=env
        )

    def _git(self, *args: str, stdin: bytes = b"", index: str = "index") -> str:
        return as_text(self._run(*args, stdin=stdin, index=index))

    def patched(self, commit: str, patches: Sequence[Patch]) -> tuple[str, tuple[str, ...]]:
        """The commit's tree with each patch that it accepts, and the names of those patches."""
        self.repository.fetch_files(commit)
        tree = commit
        applied = []
        for patch in patches:
            if changed := self._apply(patch.diff, tree, "--3way"):
                tree = changed
                applied.append(patch.name)
        return tree, tuple(applied)

    def _apply(self, diff: bytes, tree: str, matching: str) -> str | None:
        """The tree with the diff, or None if it does not fit. `matching` is an option of git's."""
        self._git("read-tree", tree, index="draft")
        try:
            self._git(
                "apply", "--cached", matching, "--ignore-whitespace", stdin=diff, index="draft"
            )
        except GitError:
            return None
        return self._git("write-tree", index="draft")

    def diff(self, old: str, new: str) -> bytes:
        """Between commits, or trees that `patched` or `carry` made."""
        return self._run("diff-tree", "-p", "--binary", old, new)

    def carry(self, old: str, new: str, onto: str) -> str | None:
        """The tree of `onto` with the change from `old` to `new`, or None if they conflict."""
        self.repository.fetch_files(onto)
        if tree := self._apply(self.diff(old, new), onto, "--3way"):
            return tree
        # A merge also follows files that were renamed. It takes git 2.38.
        base = self._git(*_COMMIT_TREE, f"{old}^{{tree}}")
        sides = [self._git(*_COMMIT_TREE, "-p", base, f"{each}^{{tree}}") for each in (onto, new)]
        try:
            return self._git("merge-tree", "--write-tree", *sides)
        except GitError:
            return None

    def carry_loosely(self, old: str, new: str, onto: str) -> str | None:
        """Likewise where the lines around the change differ, so it may land in a wrong place."""
        return self._apply(self.diff(old, new), onto, "-C0")

    def switch(self, commit: str, patches: Sequence[Patch] = ()) -> tuple[str, ...]:
        """Make the tracked files those of the commit. Returns the patches that applied."""
        tree, applied = self.patched(commit, patches)
        self._git("update-index", "-q", "--ignore-missing", "--refresh")
        self._git("read-tree", "--reset", "-u", tree)
        write_atomically(self.git_dir / "HEAD", f"{commit}\n")
        return applied

    def clean(self) -> None:
        self._git("clean", "-qffdx")

    def expose_git(self) -> None:
        """Let commands in the tree use git, as they can under `git bisect run`."""
        (self.tree / ".git").write_text("gitdir: ../git\n")
        for made_by_a_command in (self.git_dir / "refs").iterdir():
            remove_tree(made_by_a_command)
        write_atomically(self.git_dir / "packed-refs", self.repository.packed_refs)
