"""Puts a commit's files in a folder as a clone has them: with submodules and LFS files."""

import json
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from mgx_bisect.git.checkout import Checkout, Patch
from mgx_bisect.git.command import GitError, run_git
from mgx_bisect.git.repository import Repository
from mgx_bisect.home import remove_tree, write_atomically
from mgx_bisect.text import digest

# git-lfs takes its objects from beside the borrowed ones, and has no remote to ask for others.
_LFS = '[filter "lfs"]\n\tprocess = git-lfs filter-process\n\trequired = true\n'
_SUBMODULE = "160000"
_SUBMODULE_PATH = r"^submodule\..*\.path$"


class IncompleteCommitError(GitError):
    """The clone lacks a part of the commit, which therefore cannot be tested."""


def _index(listing: bytes) -> dict[str, str | None]:
    """From `ls-files --stage`: each path, with its commit if it is a submodule."""
    rows = (row.split("\t", 1) for row in os.fsdecode(listing).split("\0")[:-1])
    return {
        path: about.split()[1] if about.startswith(_SUBMODULE) else None for about, path in rows
    }


def _listed(work_tree: Path, *options: str) -> bytes:
    return run_git("-C", work_tree, "-c", "core.fsmonitor=", "ls-files", "-z", *options)


def untracked_paths(work_tree: Path) -> dict[Path, bool]:
    """The outermost untracked files and folders, submodules' too, and whether each is ignored."""

    def others(*options: str) -> list[Path]:
        names = _listed(work_tree, "--others", "--directory", *options).split(b"\0")[:-1]
        return [work_tree / os.fsdecode(name) for name in names]

    paths = others()
    ignored = set(others("--ignored", "--exclude-standard") if paths else ())
    found = {path: path in ignored for path in paths}
    if (work_tree / ".gitmodules").exists():
        for path, commit in _index(_listed(work_tree, "--stage")).items():
            if commit and (work_tree / path / ".git").exists():
                found |= untracked_paths(work_tree / path)
    return found


class CloneCheckout(Checkout):
    """For commands that see it at the clone's path, where it hides the clone's own objects.

    They must be given those at another place, which `borrowed_objects` names.
    """

    def __init__(self, repository: Repository, folder: Path, tree: Path | None = None) -> None:
        super().__init__(repository, folder, tree)
        self._borrowed = self.git_dir / "borrowed"
        if not self._borrowed.exists():
            with (self.git_dir / "config").open("a") as config:
                config.write(_LFS)
            write_atomically(self.git_dir / "objects/info/alternates", f"{self._borrowed}\n")
            self._borrowed.mkdir()

    def _environment(self) -> dict[str, str]:
        objects = str(self.repository.objects)
        # A colon divides the list, except between quotes.
        listed = json.dumps(objects, ensure_ascii=False) if ":" in objects else objects
        own = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": listed, "GIT_LFS_SKIP_SMUDGE": "0"}
        return super()._environment() | own

    @cached_property
    def _entries(self) -> dict[str, str | None]:
        return _index(self._run("ls-files", "-z", "--stage"))

    @cached_property
    def _submodules(self) -> list[tuple["CloneCheckout", str]]:
        return list(self._find_submodules())

    def _find_submodules(self) -> Iterator[tuple["CloneCheckout", str]]:
        commits = {path: commit for path, commit in self._entries.items() if commit}
        names = self._submodule_names() if commits else {}
        for path, commit in commits.items():
            known = self.repository.submodules(names.get(path, path), path)
            if source := next((each for each in known if each.find(commit)), None):
                folder = self.git_dir / "modules" / digest(path, source.git_dir)
                yield CloneCheckout(source, folder, self.tree / path), commit
            elif known or not self._is_left_empty(path):
                raise IncompleteCommitError(
                    f"your clone lacks commit {commit[:10]} of the submodule {path}. Fetch it, "
                    "for instance with `git submodule update --init --recursive` at this commit."
                )

    def _submodule_names(self) -> dict[str, str]:
        try:
            rows = self._git("config", "--file=.gitmodules", "-z", "--get-regexp", _SUBMODULE_PATH)
        except GitError:
            return {}
        pairs = (row.split("\n", 1) for row in rows.split("\0")[:-1])
        return {path: key.removeprefix("submodule.").removesuffix(".path") for key, path in pairs}

    def _is_left_empty(self, path: str) -> bool:
        """Whether the user works without this submodule."""
        clone = self.repository.work_tree
        return bool(clone and (clone / path).is_dir() and not any((clone / path).iterdir()))

    def _forget_index(self) -> None:
        for name in ("_entries", "_submodules"):
            vars(self).pop(name, None)

    def switch(self, commit: str, patches: Sequence[Patch] = ()) -> tuple[str, ...]:
        if (self.git_dir / "modules").exists():
            # Git leaves the files of a submodule that a commit no longer has.
            for path, pinned in self._entries.items():
                if pinned and not self._git("ls-tree", commit, "--", path).startswith(_SUBMODULE):
                    remove_tree(self.tree / path)
        self._forget_index()
        try:
            applied = super().switch(commit, patches)
        except GitError as error:
            if "filter lfs failed" not in str(error) and "git-lfs filter" not in str(error):
                raise
            raise IncompleteCommitError(
                "a file in Git LFS cannot be had from your clone. Install git-lfs, and run "
                f"`git lfs fetch --all`.\n\n{error}"
            ) from error
        for submodule, pinned in self._submodules:
            submodule.switch(pinned)
        return applied

    def point_at(self, commit: str) -> None:
        super().point_at(commit)
        self._forget_index()
        for submodule, pinned in self._submodules:
            submodule.point_at(pinned)

    def clean(self) -> None:
        super().clean()
        for submodule, _ in self._submodules:
            submodule.clean()

    def expose_git(self) -> None:
        super().expose_git()
        (self.tree / ".git").write_text(f"gitdir: {self.git_dir}\n")
        for submodule, _ in self._submodules:
            submodule.expose_git()

    def tracked(self) -> list[Path]:
        own = [self.tree / path for path, commit in self._entries.items() if not commit]
        return own + [path for submodule, _ in self._submodules for path in submodule.tracked()]

    def borrowed_objects(self) -> dict[Path, Path]:
        """Where git in the tree looks for each of the clone's object folders."""
        places = {self._borrowed: self.repository.objects}
        for submodule, _ in self._submodules:
            places |= submodule.borrowed_objects()
        return places
