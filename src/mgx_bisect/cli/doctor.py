"""`doctor`."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from mgx_bisect.cli import options
from mgx_bisect.cli.labs import open_workspace, worker_checks
from mgx_bisect.cli.output import print_json
from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.home import Home
from mgx_bisect.options import GPU_FORMS, Settings

if TYPE_CHECKING:
    from mgx_bisect.doctor.machine_checks import Check


@options.taking(
    "repo",
    *options.SANDBOX,
    "rocm",
    "gpu_arch",
    scheduler="Check this Dask scheduler and its workers.",
)
def doctor(
    gpu: Annotated[
        str | None,
        Argument(metavar=f"[{GPU_FORMS}]", help="Which GPU --gpu tests. [default: 0]"),
    ] = None,
    on_gpu: Annotated[
        bool, Option("--gpu", help="Also build MIGraphX for the GPU, and run a tiny model on it.")
    ] = False,
    at: Annotated[
        str | None, Option(metavar="REV", help="The commit that --gpu builds. [default: the head]")
    ] = None,
    image: Annotated[
        str | None, Option(help="For --gpu, use the MIGraphX in this image and build nothing.")
    ] = None,
    *,
    given: options.Given,
    as_json: options.Json = False,
) -> None:
    """Check that this machine can run a search. The exit code is 3 if it cannot."""
    from mgx_bisect.reports.terminal import text

    settings = Settings.of(given)
    if not on_gpu and any((gpu, at, image, settings.rocm, settings.gpu_arch)):
        raise BadInputError("A GPU, --at, --image and --rocm go with --gpu.")
    console, checks = Console(highlight=False), []
    for check in _checks(settings, on_gpu, at, image):
        checks.append(check)
        if not as_json:
            mark = text("ok      ", "green") if check.ok else text("PROBLEM ", "red")
            console.print(mark + text(f"{check.name}: {check.detail}"), soft_wrap=True)
    ok = all(check.ok for check in checks)
    if as_json:
        print_json(ok=ok, checks=list(map(asdict, checks)))
    if not ok:
        raise typer.Exit(BrokenEnvironmentError.exit_code)


def _checks(
    settings: Settings, on_gpu: bool, at: str | None, image: str | None
) -> Iterator["Check"]:
    from mgx_bisect.doctor import gpu_checks, machine_checks

    home = Home.find()
    if on_gpu:
        gpu_checks.require_sound_options(settings)

    def tiny_model() -> str:
        with open_workspace(settings.scheduler) as workspace:
            return gpu_checks.tiny_model(settings, at, image, workspace)

    yield from machine_checks.client_checks(settings, home, repository=not image)
    if settings.scheduler:
        yield from worker_checks(settings.scheduler)
    else:
        yield from machine_checks.machine_checks(settings, home, toolchain=not on_gpu)
    if on_gpu and not settings.scheduler:
        yield (found := machine_checks.attempt("GPU", partial(gpu_checks.devices, settings)))
        on_gpu = found.ok
    if on_gpu:
        yield machine_checks.attempt("tiny model", tiny_model)
