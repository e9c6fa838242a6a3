"""`explain`."""

from typing import Annotated

from rich.console import Console
from typer import Option

from mgx_bisect.cli import options
from mgx_bisect.cli.labs import reopen_run
from mgx_bisect.home import Home
from mgx_bisect.options import GPU_FORMS
from mgx_bisect.text import short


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
    local: options.Local = False,
) -> None:
    """Show the pass that a culprit changed, and the lines that matter."""
    from mgx_bisect.explain import explanation
    from mgx_bisect.reports import findings, terminal
    from mgx_bisect.store.database import Store

    result = explanation.require_culprit(Store(Home.find()).result(run))
    with reopen_run(result, local, gpu) as rerun:
        found = explanation.explain(rerun, revert=revert, hunks=hunks)
    if as_json:
        print(found.model_dump_json(indent=2))
        return
    console = Console(highlight=False, soft_wrap=True)
    console.print(f"Run {found.run}: culprit {short(found.culprit)}, parent {short(found.parent)}")
    shown = result.model_copy(update={"sections": found.sections, "hunks": found.hunks})
    terminal.show_sections(findings.sections(shown), console)
    if found.patch:
        console.print(terminal.text(f"Patch: {found.patch}"))
