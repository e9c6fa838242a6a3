"""`reduce`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from typer import Argument, Option

from mgx_bisect.cli import options
from mgx_bisect.cli.labs import open_workspace, reopen_run
from mgx_bisect.cli.output import print_json
from mgx_bisect.errors import BadInputError
from mgx_bisect.home import Home
from mgx_bisect.options import Settings

if TYPE_CHECKING:
    from mgx_bisect.reduce.reduction import Reduction


@options.taking(*options.BUILD, *options.CASE)
def reduce(
    source: Annotated[
        str,
        Argument(
            metavar="CASE|RUN",
            help="A case with an ONNX model or printed IR, or that file. Given the number of a run "
            "instead, the result also passes at the culprit's parent.",
        ),
    ],
    at: Annotated[str | None, Option(metavar="REV", help="Build and use this commit.")] = None,
    image: Annotated[str | None, Option(help="Use the MIGraphX installed in this image.")] = None,
    prefix: Annotated[
        Path | None, Option(metavar="DIR", help="Use the MIGraphX installed here.")
    ] = None,
    name: Annotated[
        str | None, Option(metavar="SMALL", help="The new case's name. [default: CASE-small]")
    ] = None,
    budget: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="Stop shrinking after this long, such as 10m. The same command goes on.",
        ),
    ] = None,
    no_test: Annotated[bool, Option("--no-test", help="Write no C++ test.")] = False,
    local: options.Local = False,
    *,
    given: options.Given,
    as_json: options.Json = False,
) -> None:
    """Shrink a failing model, and store the result as a new case."""
    from mgx_bisect.cases import library
    from mgx_bisect.reduce import reduction
    from mgx_bisect.replays.replaying import Replays
    from mgx_bisect.store.database import Store

    home, settings = Home.find(), Settings.of(given)
    request = reduction.ReductionRequest(name, options.budget_seconds(budget), not no_test)
    if not source.isdecimal() or source in library.stored(home):
        with open_workspace() as workspace:
            where = Replays(settings, at, image, prefix, workspace)
            found = reduction.reduce_case(source, where, request)
    elif at or image or prefix or settings != Settings(trust=settings.trust):
        raise BadInputError(
            "A run is reduced as it was run, so it takes only --name, --budget, --no-test and "
            "--local."
        )
    else:
        result = reduction.require_reducible(Store(home).result(int(source)))
        with reopen_run(result, local) as rerun:
            found = reduction.reduce_run(rerun, request)
    if as_json:
        print_json(
            **found.reduced.model_dump(),
            folder=str(found.folder),
            nodes_before=found.nodes_before,
            nodes_after=found.nodes_after,
            remains=found.remains,
            tries=found.tries.made,
            reused_tries=found.tries.reused,
            wasted_tries=0,  # no try is begun before it is needed, and JSON never loses a field
            finished=found.finished,
        )
    else:
        _show(found)


def _show(found: "Reduction") -> None:
    from mgx_bisect.reports.terminal import text

    console = Console(highlight=False, soft_wrap=True)
    if found.reduced.listing:
        console.print(text(found.reduced.listing, "cyan"))
    for sentence in found.sentences:
        console.print(text(sentence))
    earlier = f", and {found.tries.reused:,} from before" if found.tries.reused else ""
    console.print(text(f"Tries: {found.tries.made:,}{earlier}", "dim"))
    console.print(text(f"Stored as {found.reduced.case}, in {found.folder}", "bold"))
