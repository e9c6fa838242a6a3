"""`replay`."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from mgx_bisect.cli import options
from mgx_bisect.errors import BadInputError

if TYPE_CHECKING:
    from mgx_bisect.cases.case import Repro
    from mgx_bisect.observations import Tally


def replay(
    cases: Annotated[
        list[str] | None, Argument(help="Names or paths. [default: all stored]")
    ] = None,
    at: Annotated[str | None, Option(metavar="REV", help="Build and test this commit.")] = None,
    image: Annotated[str | None, Option(help="Test the MIGraphX installed in this image.")] = None,
    prefix: Annotated[
        Path | None, Option(metavar="DIR", help="Test the MIGraphX installed here.")
    ] = None,
    repo: options.Repo = None,
    builder: options.Builder = None,
    base_image: options.BaseImage = None,
    target: options.Target = None,
    rocm: options.Rocm = None,
    gpu: options.Gpu = None,
    gpu_arch: options.GpuArch = None,
    patch: options.Patch = None,
    file: options.File = None,
    expect: options.Expect = None,
    any_failure: options.AnyFailure = False,
    metric: Annotated[
        str | None, Option(metavar="REGEX", help="Measure the number that this captures.")
    ] = None,
    timeout: options.Timeout = None,
    as_json: options.Json = False,
) -> None:
    """Run cases once on one MIGraphX. Exits 1 unless all of them pass."""
    arguments = options.given(locals())
    from mgx_bisect.builders.sandbox import Task
    from mgx_bisect.cases import library
    from mgx_bisect.cli.view import watching
    from mgx_bisect.home import Home
    from mgx_bisect.result import Settings
    from mgx_bisect.revisions import Resolver
    from mgx_bisect.runs.replays import Installed, settle
    from mgx_bisect.runs.repros import choose_repro
    from mgx_bisect.runs.run import open_experiment
    from mgx_bisect.runs.setup import require_gpu, with_implied_target
    from mgx_bisect.text import short

    if sum(place is not None for place in (at, image, prefix)) != 1:
        raise BadInputError("Give exactly one of --at, --image and --prefix.")
    if at is None and (rocm or patch):
        raise BadInputError("--rocm and --patch go with --at. An installed MIGraphX is not built.")
    home = Home.find()
    each = [Settings.model_validate(arguments | {"case": c}) for c in cases or library.stored(home)]
    if target and not cases:
        each = [one for one in each if target in library.find(str(one.case), home).forms]
    each = [with_implied_target(settings, home) for settings in each]
    repros = [choose_repro(settings, home) for settings in each]
    for settings, repro in zip(each, repros, strict=True):
        require_gpu(settings, repro)
    with watching() as view:
        task = Task(progress=partial(view.working, ""))
        if at is not None:
            experiments = [open_experiment(settings, home, view) for settings in each]
            commit, how = Resolver(experiments[0].repository).resolve(at)
            view.say(f"{at} is {short(commit)} ({how})")
            for experiment in experiments:
                experiment.prepare(task)
            observers = [partial(e.observe, commit, task) for e in experiments]
        else:
            found = (
                Installed.under(prefix, home)
                if prefix
                else Installed.in_image(str(image), home, task)
            )
            view.say(f"MIGraphX {found.facts['migraphx']} under {found.install.prefix}")
            observers = [partial(found.using(each[0]).observe, repro, task) for repro in repros]
        tallies = [settle(*pair, any_failure) for pair in zip(repros, observers, strict=True)]
    _show(list(zip(repros, tallies, strict=True)), as_json)
    if any(tally.verdict != "good" for tally in tallies):
        raise typer.Exit(1)


def _show(results: "list[tuple[Repro, Tally]]", as_json: bool) -> None:
    from rich.console import Console

    from mgx_bisect.reports.terminal import text, verdict_text
    from mgx_bisect.runs.outcome import excerpt

    console, rows = Console(highlight=False), []
    for repro, tally in results:
        assert tally.shown
        rows.append(
            {
                "case": repro.name,
                "target": repro.target,
                "commit": tally.shown.commit or None,
                "verdict": tally.verdict,
                "reason": tally.reason,
                "ending": tally.shown.ending,
                "output": tally.shown.output,
                "facts": tally.shown.facts,
            }
        )
        if not as_json:
            name = text(f"{repro.name} ({repro.target} form): ", "bold")
            console.print(
                name + verdict_text(tally.verdict) + text(f"  {tally.reason}"), soft_wrap=True
            )
            for line in excerpt(tally).splitlines() if tally.verdict != "good" else ():
                console.print(text(f"    {line}", "dim"), soft_wrap=True)
    if as_json:
        print(json.dumps({"version": 1, "results": rows}, indent=2))
