"""`explain`."""

import sys
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from typer import Option

from mgx_bisect.cli import options
from mgx_bisect.cli.labs import reopen_run
from mgx_bisect.cli.output import print_model
from mgx_bisect.home import Home
from mgx_bisect.options import GPU_FORMS
from mgx_bisect.text import short

if TYPE_CHECKING:
    from mgx_bisect.store.result import Section


def explain(
    run: options.RunNumber = None,
    revert: Annotated[
        bool, Option("--revert", help="Also test the bad revision with that commit undone.")
    ] = False,
    as_json: options.Json = False,
    gpu: Annotated[
        str | None,
        Option(metavar=GPU_FORMS, help="Compile for this GPU. [default: the search's]"),
    ] = None,
    hunks: Annotated[
        bool,
        Option(
            "--hunks",
            help="Also find the fewest hunks of that commit that break it, and try a revert.",
        ),
    ] = False,
    budget: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="Start no new try after this long, such as 10m. The same command goes on. "
            "[default: 3m]",
        ),
    ] = None,
    local: options.Local = False,
) -> None:
    """Show where a culprit fails, the pass that it changed, and the lines that matter."""
    from mgx_bisect.explain import explanation
    from mgx_bisect.reports import terminal
    from mgx_bisect.store.database import Store

    seconds = options.budget_seconds(budget)
    result = explanation.require_culprit(Store(Home.find()).result(run))
    console = Console(highlight=False, soft_wrap=True, stderr=as_json)

    def show(section: "Section") -> None:
        with console.capture() as captured:
            terminal.show_sections([section], console)
        # On a terminal, only what goes through stderr is kept clear of the line of progress.
        beside_progress = as_json or (sys.stdout.isatty() and sys.stderr.isatty())
        text = captured.get().removesuffix("\n")
        print(text, end="", file=sys.stderr if beside_progress else sys.stdout, flush=True)

    culprit, parent = short(str(result.culprit)), short(str(result.parent))
    console.print(f"Run {result.run}: culprit {culprit}, parent {parent}")
    with reopen_run(result, local, gpu) as rerun:
        found = explanation.explain(rerun, revert=revert, hunks=hunks, budget=seconds, show=show)
    if as_json:
        print_model(found)
    elif found.patch:
        console.print(terminal.text(f"\nPatch: {found.patch}"))
