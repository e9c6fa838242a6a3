"""What a user's clone adds to the commits: uncommitted edits and untracked files."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mgx_bisect.builders.views.surroundings import LOG_NAME, Surroundings, is_folder, walk
from mgx_bisect.errors import BadInputError
from mgx_bisect.git.clone import Clone
from mgx_bisect.text import digest


def _stamps(paths: Iterable[Path]) -> dict[str, int]:
    stamps = dict.fromkeys(map(str, paths), 0)
    for name in stamps:
        with suppress(OSError):
            stamps[name] = os.lstat(name).st_ctime_ns
    return stamps


class CloneState:
    """As a command first found it."""

    def __init__(self, clone: Clone, around: Surroundings) -> None:
        self._clone, self._repository = clone, around.repository
        self._checkout = self._read_checkout()
        # Logs are left out, since they grow with every run.
        printed_to = {Path(os.path.realpath(f"/proc/self/fd/{number}")) for number in (1, 2)}
        self._untracked = _stamps(
            path
            for root in (*around.untracked, *around.named_beside)
            for path, _ in walk(root, {*around.own, *printed_to})
            if not (is_folder(path) or LOG_NAME.fullmatch(path.name) or around.is_log(path))
        )

    def key(self, with_edits: bool) -> str:
        """Empty if there is nothing but the commits."""
        edited = self._checkout if with_edits and self._checkout[1] else None
        return digest(edited, self._untracked) if edited or self._untracked else ""

    def _read_checkout(self) -> tuple[str | None, dict[str, int]]:
        names = *self._clone.edits(), *self._clone.unwatched()
        return self._repository.find("HEAD"), _stamps(self._clone.top / name for name in names)

    def require_unchanged(self) -> None:
        """A view shows the real files wherever a commit does not differ from the user's own."""
        if self._read_checkout() != self._checkout:
            raise BadInputError(
                f"The checkout in {self._clone.top} changed while a commit was being tested. Run "
                "the same command again. To work meanwhile, run it in another `git worktree`."
            )
