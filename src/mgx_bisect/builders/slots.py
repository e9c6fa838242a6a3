"""Build folders. Each is used by one build at a time, and kept so that the next is incremental."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mgx_bisect.builders.sandbox import Sandbox, Task
from mgx_bisect.home import Home, lock, try_lock


def lock_of(home: Home, slot: Path) -> Path:
    return home.lock_file(f"slot-{slot.name}")


@contextmanager
def any_slot(home: Home, sandbox: Sandbox, family: str) -> Iterator[Path]:
    """The first free folder of a family, which is the warmest."""
    for number in itertools.count():
        slot = home.cache / "slots" / f"{family}-{number}"
        with try_lock(lock_of(home, slot)) as taken:
            if taken:
                yield _prepared(slot, sandbox)
                return


@contextmanager
def this_slot(home: Home, sandbox: Sandbox, slot: Path, task: Task) -> Iterator[Path]:
    with lock(lock_of(home, slot), cancel=task.cancel):
        yield _prepared(slot, sandbox)


def _prepared(slot: Path, sandbox: Sandbox) -> Path:
    # The container of a run that was killed may still be writing here.
    sandbox.tidy()
    slot.mkdir(parents=True, exist_ok=True)
    slot.touch()
    return slot
