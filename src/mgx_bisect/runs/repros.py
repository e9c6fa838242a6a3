"""The form of a case that the user's arguments mean."""

import shlex
from pathlib import Path

from mgx_bisect.builders.toolchain import Target
from mgx_bisect.cases import library
from mgx_bisect.cases.case import Repro, parse_form
from mgx_bisect.errors import BadInputError, suggest
from mgx_bisect.home import Home
from mgx_bisect.result import Settings


def choose_repro(settings: Settings, home: Home) -> Repro:
    """The case's form, or the command, with the flags that override it."""
    if bool(settings.case) == bool(settings.command):
        stored = ", ".join(library.stored(home))
        raise BadInputError(f"Give either a case ({stored}) or a command after --.")
    if settings.case:
        if settings.build:
            raise BadInputError(
                "--build goes with a command after --. A case says how it is built."
            )
        target = Target(settings.target) if settings.target else None
        repro = library.find(settings.case, home).repro(target)
    else:
        values = {"kind": "shell", "command": settings.command, "build": settings.build}
        form = parse_form(values, "The command")
        repro = Repro(shlex.join(settings.command), None, Target(settings.target or "host"), form)
    return with_overrides(repro, settings, home)


def driver_repro(settings: Settings) -> Repro:
    """Stands in for a case where a build is wanted for its own sake."""
    values = {"kind": "command", "command": ["migraphx-driver", "--version"], "success": "Version"}
    return Repro("driver", None, Target(settings.target or "host"), parse_form(values, "driver"))


def with_overrides(repro: Repro, settings: Settings, home: Home) -> Repro:
    form = repro.form
    files = {name: file.model_dump() for name, file in form.files.items()}
    for assignment in settings.file:
        name, equals, path = assignment.partition("=")
        if not (equals and path):
            raise BadInputError(f"--file takes NAME=PATH, not '{assignment}'.")
        if name not in files:
            raise BadInputError(f"{repro.name} takes no file named '{name}'.{suggest(name, files)}")
        files[name] = {"path": str(Path(path).expanduser().resolve())}
    repro = repro.changed(
        expect=form.expect if settings.expect is None else settings.expect,
        timeout=form.timeout if settings.timeout is None else settings.timeout,
        watch=(*form.watch, *settings.watch),
        suspects=(*form.suspects, *settings.suspect),
        files=files,
    )
    repro.files(home)
    return repro
