"""A small generated C++ compiler with MIGraphX's build interface, and planted bugs to find.

`tree/` is the first commit. `history.py` has what follows, and how to trigger each bug.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

from mgx_bisect.git import import_history
from mgx_bisect.practice.history import LENGTH, STORY
from mgx_bisect.practice.stream import BRANCH, history_stream, mark_of


@dataclass(frozen=True)
class Practice:
    repo: Path
    commits: tuple[str, ...]  # develop, oldest first
    planted: dict[str, str]  # the full sha of each planted bug, by name
    cases: Path

    @property
    def report(self) -> Path:
        """A bug report about the planted bug `fusion`, with its model beside it."""
        return self.repo.with_name("report") / "report.md"


def create(folder: Path, *, bulk: int = 0) -> Practice:
    """Write `folder/report` and `folder/repo.git`, whose shas depend only on `bulk`.

    `bulk` adds that many operators and passes that no case reaches.
    """
    repo = folder / "repo.git"
    shas = import_history(repo, history_stream(bulk), BRANCH)
    commits = tuple(shas[mark_of(position)] for position in range(LENGTH))
    planted = {commit.plants: commits[at] for at, commit in STORY.items() if commit.plants}
    shutil.copytree(Path(__file__).with_name("report"), folder / "report", dirs_exist_ok=True)
    return Practice(repo, commits, planted, Path(__file__).with_name("cases"))
