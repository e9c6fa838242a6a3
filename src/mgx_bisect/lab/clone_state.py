"""What a user's clone adds to the commits: uncommitted edits and untracked files."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from mgx_bisect.builders.views.surroundings import LOG_NAME, Surroundings, is_folder
from mgx_bisect.errors import BadInputError
from mgx_bisect.git.clone import Clone
from mgx_bisect.text import digest


def _stamps(paths: Iterable[Path | str]) -> dict[str, int]:
    stamps = dict.fromkeys(map(str, paths), 0)
    for name in stamps:
        with suppress(OSError):
            stamps[name] = os.lstat(name).st_ctime_ns
    return stamps


def _files(path: str, skipped: Collection[str]) -> Iterator[str]:
    """As plain text, since there may be very many."""
    if path in skipped:
        return
    if not is_folder(Path(path)):
        yield path
        return
    with suppress(OSError), os.scandir(path) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _files(entry.path, skipped)
            elif entry.path not in skipped:
                yield entry.path


class CloneState:
    """As a command first found it."""

    def __init__(self, clone: Clone, around: Surroundings) -> None:
        self._clone, self._repository = clone, around.repository
        self._clones = clone.with_submodules()
        self._checkout = self._read_checkout()
        printed_to = (os.path.realpath(f"/proc/self/fd/{number}") for number in (1, 2))
        skipped = {*map(str, around.own), *printed_to}
        inner = (path for each in self._clones[1:] for path in each.untracked())
        roots = (*around.untracked, *around.named_beside, *inner)
        named = " ".join([around.text, *(text for _, text in clone.matches(r"[^ */]+\.log"))])

        def is_log(file: str) -> bool:
            """It grows with every run. One that is named and not written to may be an input."""
            if (name := file.rpartition("/")[2]) in around.appended:
                return around.is_log(Path(file)) or bool(LOG_NAME.fullmatch(name))
            return bool(LOG_NAME.fullmatch(name)) and name not in named

        files = (file for root in roots for file in _files(str(root), skipped))
        stamps = _stamps(sorted(file for file in files if not is_log(file)))
        self._untracked = digest(stamps) if stamps else ""

    def key(self, with_edits: bool) -> str:
        """Empty if there is nothing but the commits."""
        edited = self._checkout if with_edits and self._checkout[1] else None
        return digest(edited, self._untracked) if edited or self._untracked else ""

    def _read_checkout(self) -> tuple[str | None, dict[str, int]]:
        paths = (c.top / name for c in self._clones for name in (*c.edits(), *c.unwatched()))
        return self._repository.find("HEAD"), _stamps(paths)

    def require_unchanged(self) -> None:
        """A view shows the real files wherever a commit does not differ from the user's own."""
        if self._read_checkout() != self._checkout:
            raise BadInputError(
                f"The checkout in {self._clone.top} changed while a commit was being tested. Run "
                "the same command again. To work meanwhile, run it in another `git worktree`."
            )
