"""Hands out the build folders that hold views, and remembers what each has in it."""

import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from mgx_bisect.builders.build_cache import lock_of
from mgx_bisect.home import Home, try_lock, write_atomically

# The view in which a search narrows, the final pair's, and one to spare. Each job may add one.
_KEPT = 4


@dataclass
class ViewState:
    owner: str = ""  # the views of another command rest on files that may have changed since
    at: str = ""  # the commit and its patches, once they are checked out and built
    patch: str = ""  # the file of the diff that is applied
    written: bool = False  # whether more than git has written in it
    # If it shows no output of another commit, a key of the user's files that were judged for that.
    exactness: str = ""
    facts: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "ViewState":
        with suppress(OSError, ValueError, TypeError):
            return cls(**json.loads((folder / "state").read_text()))
        return cls()

    @staticmethod
    def forget(folder: Path) -> None:
        """Before work on a view, which may be cut short."""
        (folder / "state").unlink(missing_ok=True)

    def save(self, folder: Path) -> None:
        write_atomically(folder / "state", json.dumps(asdict(self)))

    def serves(self, owner: str, at: str, exactness: str) -> bool:
        """Whether it can be taken to that commit without starting again."""
        stays_exact = self.exactness == exactness and (self.at == at or not self.written)
        return self.owner == owner and (stays_exact or not exactness)


@contextmanager
def free_folder(home: Home, family: str, owner: str, at: str, exactness: str) -> Iterator[Path]:
    """The one that needs the least work. Failing that, the one whose loss costs the least."""

    def rank(folder: Path) -> tuple[int, bool, float]:
        state, used = ViewState.read(folder), 0.0
        with suppress(OSError):
            used = (folder / "state").stat().st_mtime
        if state.serves(owner, at, exactness):
            return (0 if state.at == at else 1), bool(state.exactness) != bool(exactness), -used
        return (3 if state.owner == owner else 2), not folder.exists(), used

    folders = (home.cache / "slots" / f"{family}-view-{n}" for n in itertools.count())
    first = list(itertools.islice(folders, _KEPT))
    first += itertools.takewhile(Path.exists, folders)
    more = (home.cache / "slots" / f"{family}-view-{n}" for n in itertools.count(len(first)))
    for folder in itertools.chain(sorted(first, key=rank), more):
        with try_lock(lock_of(home, folder)) as taken:
            if taken:
                folder.mkdir(parents=True, exist_ok=True)
                yield folder.resolve()
                return
