"""Where commits are built and tested: here, or on the machines that run `worker`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from mgx_bisect.cli.output import say, watching
from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.home import Home

if TYPE_CHECKING:
    from mgx_bisect.doctor.machine_checks import Check
    from mgx_bisect.lab.local import LabFactory
    from mgx_bisect.lab.workspace import Workspace
    from mgx_bisect.search.reopening import Rerun
    from mgx_bisect.store.result import Result


@contextmanager
def open_workspace(scheduler: str | None = None) -> Iterator["Workspace"]:
    with open_lab(scheduler) as lab, watched(lab) as workspace:
        yield workspace


@contextmanager
def watched(lab: "LabFactory") -> Iterator["Workspace"]:
    """Its progress is shown until the block ends."""
    from mgx_bisect.lab.workspace import Workspace

    with watching() as view:
        yield Workspace(Home.find(), view, lab)


@contextmanager
def reopen_run(result: "Result", local: bool, gpu: str | None = None) -> Iterator["Rerun"]:
    """On the run's own scheduler, if it had one, since the workers have its builds."""
    from mgx_bisect.search.reopening import Rerun

    scheduler = None if local else result.settings.scheduler
    with ExitStack() as held:
        try:
            rerun = Rerun.open(result, held.enter_context(open_workspace(scheduler)), gpu)
            rerun.experiment.prepare()
        except BrokenEnvironmentError as error:
            if not scheduler:
                raise
            advice = f"Run {result.run} used that scheduler. --local builds on this machine."
            raise BrokenEnvironmentError(f"{error}\n{advice}") from error
        yield rerun


@contextmanager
def open_lab(scheduler: str | None) -> Iterator["LabFactory"]:
    """The connection, if there is one, lasts as long as the block."""
    if scheduler is None:
        from mgx_bisect.lab.local import LocalLab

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
    from mgx_bisect.doctor.machine_checks import Check

    try:
        from mgx_bisect.cluster.address import parse
        from mgx_bisect.cluster.connection import connect
        from mgx_bisect.cluster.placement import BUILDER, require

        with connect(parse(scheduler, "client")) as connection:
            for member in connection.members():
                detail = member.objection or f"{member.offer}, at {member.address}"
                yield Check(f"worker {member.name}", not member.objection, detail)
            require(BUILDER, connection)
            yield Check("scheduler", True, str(connection.address))
    except BrokenEnvironmentError as error:
        yield Check("scheduler", False, str(error))


def worker(
    scheduler: Annotated[str, Argument(help="The address of a `dask scheduler`.")],
    name: Annotated[str | None, Option(help="This worker's name. [default: the host name]")] = None,
    cores: Annotated[
        int | None,
        Option(min=0, help="Build on this many cores. With 0, only run GPU cases. [default: all]"),
    ] = None,
    host: Annotated[
        str | None,
        Option(metavar="IP", help="Where to listen. [default: the address facing the scheduler]"),
    ] = None,
    port: Annotated[
        int | None, Option(min=1, max=65535, help="The port to listen on. [default: any]")
    ] = None,
) -> None:
    """Offer this machine's cores and GPUs to a Dask scheduler."""
    from mgx_bisect.cluster.address import parse
    from mgx_bisect.cluster.worker import Offer, Service

    address = parse(scheduler, "worker")
    Service(address, Offer.here(name, cores, say), host, port, say).run(Home.find())
