"""`replay`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from mgx_bisect.cli import options
from mgx_bisect.cli.labs import open_workspace
from mgx_bisect.cli.output import print_json
from mgx_bisect.options import Settings
from mgx_bisect.text import clip_lines

if TYPE_CHECKING:
    from mgx_bisect.replays.replaying import Replayed


@options.taking(*options.BUILD, *options.CASE, "metric")
def replay(
    cases: Annotated[
        list[str] | None, Argument(help=f"{options.CASE_HELP} [default: all stored cases]")
    ] = None,
    at: Annotated[str | None, Option(metavar="REV", help="Build and test this commit.")] = None,
    image: Annotated[str | None, Option(help="Test the MIGraphX installed in this image.")] = None,
    prefix: Annotated[
        Path | None, Option(metavar="DIR", help="Test the MIGraphX installed here.")
    ] = None,
    *,
    given: options.Given,
    as_json: options.Json = False,
) -> None:
    """Run cases on one version of MIGraphX. The exit code is 1 unless all of them pass."""
    from mgx_bisect.replays.replaying import Replays

    with open_workspace() as workspace:
        results = Replays(Settings.of(given), at, image, prefix, workspace).of(cases or ())
    if as_json:
        print_json(results=list(map(_as_json, results)))
    else:
        for result in results:
            _show(result)
    if any(result.tally.verdict != "good" for result in results):
        raise typer.Exit(1)


def _as_json(result: "Replayed") -> dict[str, object]:
    tally, case = result.tally, result.case
    assert tally.shown
    return {
        "case": case.name,
        "target": case.target,
        "virtual_gpu": result.virtual_gpu,
        "commit": tally.shown.commit or None,
        "verdict": tally.verdict,
        "reason": tally.reason,
        "ending": tally.shown.ending,
        "output": clip_lines(tally.shown.output),
        "facts": tally.shown.facts,
        "notes": result.notes,
        "log": str(result.log),
    }


def _show(result: "Replayed") -> None:
    from mgx_bisect.reports.terminal import text, verdict_text
    from mgx_bisect.search.evidence import excerpt

    console, tally = Console(highlight=False, soft_wrap=True), result.tally
    name = text(f"{result.case.name} ({result.case.where}): ", "bold")
    console.print(name + verdict_text(tally.verdict) + text(f"  {tally.reason}"))
    if tally.verdict != "good":
        for line in excerpt(tally).splitlines():
            console.print(text(f"    {line}", "dim"))
        console.print(text("  Log: ", "dim") + text(result.log))
    for note in result.notes:
        console.print(text("  Note: ", "yellow") + text(note))
