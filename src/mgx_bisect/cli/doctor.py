"""`doctor`."""

import json
from dataclasses import asdict

import typer

from mgx_bisect.cli import options
from mgx_bisect.errors import BrokenEnvironmentError


def doctor(
    repo: options.Repo = None,
    builder: options.Builder = None,
    base_image: options.BaseImage = None,
    as_json: options.Json = False,
) -> None:
    """Check that this machine can run a bisection. Exits 3 if it cannot."""
    arguments = options.given(locals())
    from rich.console import Console

    from mgx_bisect.home import Home
    from mgx_bisect.reports.terminal import text
    from mgx_bisect.result import Settings
    from mgx_bisect.runs.checkup import checkup

    console, checks = Console(highlight=False), []
    for check in checkup(Settings.model_validate(arguments), Home.find()):
        checks.append(check)
        if not as_json:
            mark = text("ok      ", "green") if check.ok else text("PROBLEM ", "red")
            console.print(mark + text(f"{check.name}: {check.detail}"), soft_wrap=True)
    ok = all(check.ok for check in checks)
    if as_json:
        print(json.dumps({"version": 1, "ok": ok, "checks": list(map(asdict, checks))}, indent=2))
    if not ok:
        raise typer.Exit(BrokenEnvironmentError.exit_code)
