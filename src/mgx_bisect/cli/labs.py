"""Chooses where probes are carried out: on this machine, or on the workers of a scheduler."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.text import plain

if TYPE_CHECKING:
    from mgx_bisect.runs.checkup import Check
    from mgx_bisect.runs.run import LabFactory


def say(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)


@contextmanager
def open_lab(scheduler: str | None) -> Iterator["LabFactory"]:
    """The connection, if there is one, lasts as long as the block."""
    if scheduler is None:
        from mgx_bisect.lab import LocalLab

        yield LocalLab
        return
    from mgx_bisect.cluster.address import parse
    from mgx_bisect.cluster.connection import connect
    from mgx_bisect.cluster.lab import ClusterLab
    from mgx_bisect.cluster.placement import Placement

    with connect(parse(scheduler, "client")) as connection:
        yield partial(ClusterLab, Placement(connection, say))


def worker_checks(scheduler: str) -> Iterator["Check"]:
    """For `doctor`: the scheduler, and what each of its workers offers."""
    from mgx_bisect.runs.checkup import Check

    try:
        from mgx_bisect.cluster.address import parse
        from mgx_bisect.cluster.connection import connect
        from mgx_bisect.cluster.placement import BUILDER, require

        with connect(parse(scheduler, "client")) as connection:
            for each in connection.members():
                detail = each.objection or f"{each.offer}, at {each.address}"
                yield Check(f"worker {each.name}", not each.objection, detail)
            require(BUILDER, connection)
            yield Check("scheduler", True, str(connection.address))
    except BrokenEnvironmentError as error:
        yield Check("scheduler", False, str(error))
