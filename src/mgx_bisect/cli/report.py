"""`runs` and `report`."""

import json
from dataclasses import asdict
from datetime import datetime
from typing import Annotated

from typer import Argument

from mgx_bisect.cli import options


def runs(as_json: options.Json = False) -> None:
    """List the runs in the store."""
    from rich.console import Console

    from mgx_bisect.home import Home
    from mgx_bisect.reports.terminal import table, text
    from mgx_bisect.store import Store
    from mgx_bisect.text import short

    rows = Store(Home.find()).runs()
    if as_json:
        print(json.dumps({"version": 1, "runs": [asdict(row) for row in rows]}, indent=2))
        return
    shown = table("Run", "Started", "Case", "Status", "Culprit")
    for row in rows:
        started = f"{datetime.fromtimestamp(row.started):%Y-%m-%d %H:%M}"
        shown.add_row(str(row.id), started, text(row.name), row.status, short(row.culprit or ""))
    Console().print(shown if rows else "No runs yet.")


def report(
    run: Annotated[int | None, Argument(help="A number from `runs`. [default: the latest]")] = None,
    as_json: options.Json = False,
) -> None:
    """Show a run's result again, from the store."""
    from rich.console import Console

    from mgx_bisect.home import Home
    from mgx_bisect.reports import terminal
    from mgx_bisect.store import Store

    result = Store(Home.find()).result(run)
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        terminal.show(result, Console(highlight=False))
