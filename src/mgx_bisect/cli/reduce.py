"""`reduce`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from typer import Argument, Option

from mgx_bisect.cli import options
from mgx_bisect.cli.labs import open_lab
from mgx_bisect.cli.output import print_json, watching
from mgx_bisect.errors import BadInputError
from mgx_bisect.home import Home

if TYPE_CHECKING:
    from mgx_bisect.lab.watcher import Watcher
    from mgx_bisect.reduce.reduction import Reduction, ReductionRequest
    from mgx_bisect.store.result import Settings


@options.with_settings(
    "repo", *options.BUILD, "file", "expect", "any_failure", "timeout", last=options.VARIANT
)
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
    *,
    settings: "Settings",
    as_json: options.Json = False,
) -> None:
    """Shrink a case's model while its failure stays the same, and store that as a new case."""
    from mgx_bisect.cases import library
    from mgx_bisect.reduce.reduction import ReductionRequest, reduce_case
    from mgx_bisect.replays.replaying import Replays

    home, request = Home.find(), ReductionRequest(name, _seconds_in(budget), not no_test)
    with watching() as view:
        if not source.isdecimal() or source in library.stored(home):
            found = reduce_case(source, Replays(settings, at, image, prefix, home, view), request)
        elif at or image or prefix or settings != type(settings)(trust=settings.trust):
            raise BadInputError(
                "A run is reduced as it was run, so it takes only --name, --budget and --no-test."
            )
        else:
            found = _reduce_run(int(source), home, view, request)
    if as_json:
        print_json(
            **found.reduced.model_dump(),
            folder=str(found.folder),
            nodes_before=found.nodes[0],
            nodes_after=found.nodes[1],
            remains=found.remains,
            tries=found.tries,
            reused_tries=found.reused,
            wasted_tries=found.wasted,
            finished=found.finished,
        )
    else:
        _show(found)


def _seconds_in(budget: str | None) -> float | None:
    from mgx_bisect.sweep.settings import seconds_in

    try:
        return None if budget is None else seconds_in(budget)
    except ValueError as error:
        raise BadInputError(f"--budget: {error}.") from error


def _reduce_run(
    run: int, home: Home, watcher: "Watcher", request: "ReductionRequest"
) -> "Reduction":
    from mgx_bisect.reduce.reduction import reduce_result
    from mgx_bisect.store.database import Store

    store = Store(home)
    result = store.result(run)
    with open_lab(result.settings.scheduler) as lab:
        found = reduce_result(result, home, watcher, lab, request)
    store.save(store.result(run).model_copy(update={"reduced": found.reduced}))
    return found


def _show(found: "Reduction") -> None:
    from mgx_bisect.reports.terminal import text

    console = Console(highlight=False, soft_wrap=True)
    if found.reduced.listing:
        console.print(text(found.reduced.listing, "cyan"))
    for sentence in found.sentences:
        console.print(text(sentence))
    earlier = f", and {found.reused:,} from before" * bool(found.reused)
    console.print(text(f"Tries: {found.tries:,}{earlier}", "dim"))
    console.print(text(f"Stored as {found.reduced.case}, in {found.folder}", "bold"))
