"""Runs a case once, against one MIGraphX, and proves that it was that one."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from mgx_bisect.bisect.observations import Observation
from mgx_bisect.builders.build import Install
from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.forms.execution import execute
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.home import Home
from mgx_bisect.sandbox.commands import Command, Context, Sandbox

MISSING_OPERATOR = r"Operator not found: (\S+)"
_LARGEST_COPY = 16 * 2**20
_LOADED = re.compile(r"(?m)calling init: (.*/(?:libmigraphx[^/\n]*|migraphx\.[^/\n]*so))$")


def environment(install: Install, sandbox: Sandbox, home: Path) -> dict[str, str]:
    """What makes programs find this MIGraphX first, and keep their caches in a fresh home."""

    def search_path(name: str, *folders: Path) -> str:
        return os.pathsep.join(filter(None, [*map(str, folders), sandbox.env.get(name)]))

    return {
        "PATH": search_path("PATH", install.prefix / "bin"),
        "LD_LIBRARY_PATH": search_path("LD_LIBRARY_PATH", *install.libraries, *install.runtime),
        "PYTHONPATH": search_path("PYTHONPATH", *install.libraries),
        "USER": "mgx-bisect",  # torch asks who runs it, and an image does not know the user's id
        "MGX_PREFIX": str(install.prefix),
        **dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"), str(home)),
    }


def replay(
    home: Home,
    sandbox: Sandbox,
    case: SelectedCase,
    install: Install,
    program: Path | None,
    commit: str,
    context: Context,
    lookup_log: Path | None = None,
) -> Observation:
    with home.scratch() as scratch:
        for name in ("home", "loader"):
            (scratch / name).mkdir()
        _stage(case.base, scratch / "work", copying=case.folder is not None)
        env = environment(install, sandbox, scratch / "home")
        env |= {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(scratch / "loader" / "log")}
        env["MGX_COMMIT"] = commit
        readable = [*install.readable, program.parent] if program else list(install.readable)
        writable = []
        if lookup_log:
            env["MGX_LOOKUP_LOG"] = str(lookup_log)
            writable.append(lookup_log.parent)
        base = Command([], scratch / "work", env, readable, writable)
        observation = execute(home, sandbox, case, base, program, scratch, context)
        loaded = _loaded(scratch / "loader")
    if foreign := [path for path in loaded if not _belongs(path, install)]:
        raise BrokenEnvironmentError(
            f"The case loaded {foreign[0]}, which is not part of the MIGraphX under test "
            f"({install.prefix}). Name the missing target in the case, or remove that MIGraphX."
        )
    if not loaded and not program and not observation.exit_code:
        return replace(observation, void="it never loaded the MIGraphX under test")
    return observation


def _stage(folder: Path, work: Path, copying: bool) -> None:
    """Put the case's files in the working folder. Small ones are copies, so that a script
    that overwrites one does not change the case."""
    work.mkdir()
    for path in folder.iterdir():
        own = copying and not path.name.startswith(".")
        if own and path.is_dir() and not path.is_symlink():
            _stage(path, work / path.name, copying)
        elif own and path.is_file() and path.stat().st_size <= _LARGEST_COPY:
            shutil.copy(path, work)
        else:
            (work / path.name).symlink_to(path)


def _loaded(logs: Path) -> set[Path]:
    """The MIGraphX libraries that the dynamic loader says it started, in any process."""
    texts = (log.read_text(errors="replace") for log in logs.iterdir())
    return {Path(path) for text in texts for path in _LOADED.findall(text)}


def _belongs(library: Path, install: Install) -> bool:
    folder = Path(os.path.normpath(library.parent))
    return bool({folder, folder.resolve()} & set(install.libraries))
