"""The commands that read stored runs: `runs`, `report` and `explain`."""

import sys
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from rich.console import Console
from typer import Argument, Option

from mgx_bisect.cli import options
from mgx_bisect.cli.output import print_json, watching
from mgx_bisect.errors import BadInputError
from mgx_bisect.home import Home
from mgx_bisect.reports import formats
from mgx_bisect.text import plain, short

Format = Literal[*formats.FORMATS]  # type: ignore[valid-type]
_Run = Annotated[int | None, Argument(help="A number from `runs`. [default: the latest]")]


def runs(as_json: options.Json = False) -> None:
    """List the searches that have been run, with their numbers."""
    from mgx_bisect.reports.terminal import table, text
    from mgx_bisect.store.database import Store

    rows = Store(Home.find()).runs()
    if as_json:
        print_json(runs=list(map(asdict, rows)))
        return
    shown = table("Run", "Started", "Case", "Status", "Culprit")
    for row in rows:
        started = f"{datetime.fromtimestamp(row.started):%Y-%m-%d %H:%M}"
        shown.add_row(str(row.id), started, text(row.name), row.status, short(row.culprit or ""))
    Console(highlight=False).print(shown if rows else "No runs yet.")


def report(
    run: _Run = None,
    form: Annotated[
        Format | None,
        Option("--format", "-f", help="The format. [default: by --output's suffix, else terminal]"),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="PATH", help="Write to this file.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show a search's result again, or write it as a report. Nothing is built or run."""
    from mgx_bisect.reports import terminal
    from mgx_bisect.reports.sharing import export_commands
    from mgx_bisect.store.database import Store

    output = None if output == Path("-") else output
    if as_json and not output and form not in (None, "json"):
        raise BadInputError(f"--json and --format {form} both need stdout. Add --output PATH.")
    implied = formats.for_file(output) if output else None
    chosen = form or implied or ("json" if as_json else "terminal")
    store = Store(Home.find())
    result = store.result(run)
    if output:
        _write(output.expanduser(), formats.render(result, store, chosen))
        print(f"Wrote {output}", file=sys.stderr)
    if as_json or not (output or chosen == "terminal"):
        # As bytes: HTML and XML say that they are UTF-8, whatever the locale is.
        content = formats.render(result, store, "json" if as_json else chosen)
        sys.stdout.buffer.write(content.encode())
    elif not output:
        terminal.show(result, Console(highlight=False))
    for command in export_commands(result) if formats.FORMATS[chosen].for_strangers else ():
        print(plain(f"Its readers need the archive that this writes: {command}"), file=sys.stderr)


def _write(path: Path, content: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
    except OSError as error:
        raise BadInputError(
            f"Cannot write {path}: {error.strerror}. Give --output another path."
        ) from error


def explain(
    run: _Run = None,
    revert: Annotated[
        bool, Option("--revert", help="Also test the bad revision with that commit undone.")
    ] = False,
    as_json: options.Json = False,
    gpu: Annotated[
        str | None,
        Option(metavar=options.GPU_FORMS, help="Compile for this GPU. [default: the search's]"),
    ] = None,
    hunks: Annotated[
        bool,
        Option(
            "--hunks",
            help="Also find the fewest hunks of that commit that break it, and try a revert.",
        ),
    ] = False,
) -> None:
    """Show the first compiler pass that a culprit commit changed, and the lines that matter."""
    from mgx_bisect.explain import explanation
    from mgx_bisect.reports import findings, terminal
    from mgx_bisect.store.database import Store

    with watching() as view:
        found = explanation.explain(run, revert, Home.find(), view, gpu, hunks)
    if as_json:
        print(found.model_dump_json(indent=2))
        return
    console = Console(highlight=False, soft_wrap=True)
    console.print(f"Run {found.run}: culprit {short(found.culprit)}, parent {short(found.parent)}")
    result = Store(Home.find()).result(found.run)
    shown = result.model_copy(update={"sections": found.sections, "hunks": found.hunks})
    terminal.show_sections(findings.sections(shown), console)
    if found.patch:
        console.print(terminal.text(f"Patch: {found.patch}"))
