"""`schedule`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from mgx_bisect.cli import options
from mgx_bisect.cli.output import say
from mgx_bisect.errors import BadInputError
from mgx_bisect.home import Home


def schedule(
    context: typer.Context,
    kind: Annotated[
        Literal["systemd", "cron", "github"], Argument(help="What is to start the sweep.")
    ] = "systemd",
    flags: Annotated[
        list[str] | None, Argument(metavar="[-- SWEEP FLAGS...]", help="Passed on to `sweep`.")
    ] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="The sweep's settings.")] = None,
    at: Annotated[str, Option(metavar="HH:MM", help="The time of day. UTC on GitHub.")] = "02:00",
    name: Annotated[str, Option(help="Name this schedule.")] = "mgx-bisect-sweep",
    keep: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Also give the sweep this variable of your environment."),
    ] = None,
    install: Annotated[
        bool, Option("--install", help="Install the timer or cron line. Do not print it.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Replace the schedule of this name, whatever it sweeps.")
    ] = False,
) -> None:
    """Set up a daily sweep with systemd, cron or GitHub Actions."""
    import platformdirs

    from mgx_bisect.sweep import schedule as schedules
    from mgx_bisect.sweep.schedule_variables import kept_variables

    if install and kind == "github":
        raise BadInputError("A workflow is not installed. Save it under .github/workflows/.")
    arguments = [*(["--config", str(config)] if config else []), *(flags or ())]
    given = _checked(context, arguments, runs_here=kind != "github")
    home = Home.find()
    plan = schedules.Schedule(
        name,
        *schedules.time_of_day(at),
        program=[sys.executable, "-m", "mgx_bisect"],
        arguments=arguments,
        folder=Path.cwd(),
        env=kept_variables(keep or (), runs_here=kind != "github", say=say),
        log=home.data / f"{name}.log",
        subject=_subject(given),
    )
    if kind == "github":
        print(schedules.workflow(plan, home), end="")
    elif kind == "cron" and install:
        for note in schedules.install_cron_line(plan, home, force):
            say(note)
        print(f"Added to your crontab. The sweep's output goes to {plan.log}.")
    elif kind == "cron":
        plan.log.parent.mkdir(parents=True, exist_ok=True)
        print(schedules.cron_line(plan), end="")
    elif install:
        folder = platformdirs.user_config_path() / "systemd" / "user"
        for note in schedules.install_units(plan, folder, home, force):
            say(note)
        print(f"Installed and started {folder / name}.timer.")
        print("To have it fire while you are logged out, run: loginctl enable-linger")
    else:
        print(
            "\n".join(f"# {file}\n{text}" for file, text in schedules.units(plan).items()), end=""
        )


def _subject(given: options.Given) -> str:
    """The flags that say what is swept, in words that mean the same from any folder."""
    words = []
    for name in ("config", "repo", "branches", "cases", "targets", "gpus"):
        values = given.get(name, ())
        for value in sorted(values) if isinstance(values, list | tuple) else [values]:
            path = Path(value).expanduser()
            is_path = name in ("config", "repo", "cases") and os.access(path, os.F_OK)
            words.append(str(path.resolve() if is_path else value))
    return ", ".join(words) or "the default sweep"


def _checked(context: typer.Context, arguments: list[str], runs_here: bool) -> options.Given:
    """The sweep's flags. A mistake in them shows now, rather than at night."""
    from mgx_bisect.lab.workspace import Workspace
    from mgx_bisect.sweep.plan import case_folders
    from mgx_bisect.sweep.settings import WEBHOOK_VARIABLE, load

    root: Any = context.find_root()
    parsed = root.command.get_command(root, "sweep").make_context("sweep", list(arguments), root)
    given = options.given(parsed.params)
    if "webhook" in given:
        raise BadInputError(
            "A schedule is not a safe place for a webhook's URL. "
            f"Put it in the settings file or, on GitHub, in the secret {WEBHOOK_VARIABLE}."
        )
    from_variable = os.environ.pop(WEBHOOK_VARIABLE, "")
    settings = load(Path(given["config"]) if "config" in given else None, given)
    if runs_here:
        case_folders(settings, Workspace(Home.find()))
        if from_variable and not settings.webhook:
            say(
                f"Warning: a schedule does not keep {WEBHOOK_VARIABLE}, so it will post nothing. "
                "Put `webhook` in the settings file."
            )
    return given
