"""Chooses where probes are carried out: on this machine, or on the workers of a scheduler."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mgx_bisect.runs.run import LabFactory


@contextmanager
def open_lab(scheduler: str | None) -> Iterator["LabFactory"]:
    """The connection, if there is one, lasts as long as the block."""
    from mgx_bisect.lab import LocalLab

    yield LocalLab
