"""Compiles a case's C++ program against a finished build."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mgx_bisect.builders.build import Install
from mgx_bisect.builders.kept import KeptBuilds
from mgx_bisect.builders.migraphx import program_key
from mgx_bisect.builders.sandbox import Sandbox, Task
from mgx_bisect.builders.steps import Steps
from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.home import Home, remove_tree
from mgx_bisect.observations import Stage
from mgx_bisect.text import digest


@contextmanager
def compiled(
    home: Home,
    sandbox: Sandbox,
    install: Install,
    identity: str,
    program: Path,
    targets: Sequence[str],
    task: Task,
) -> Iterator[Path]:
    """The executable. `identity` must change whenever the MIGraphX in `install` does."""

    def make(into: Path) -> dict[str, Any]:
        if not sandbox.has(install.compiler[0]):
            raise BrokenEnvironmentError(
                f"There is no C++ compiler ({install.compiler[0]}) to compile {program.name} with."
            )
        task.progress(f"compiling {program.name}")
        folders = [*install.libraries, *install.runtime]
        search = [flag for path in folders for flag in (f"-L{path}", f"-Wl,-rpath-link={path}")]
        # A library comes before those that it needs, and every one of them needs the core.
        names = [name for name in targets if name.startswith("migraphx_") and name != "migraphx_py"]
        libraries = [f"-l{name}" for name in (*names, "migraphx")]
        steps = Steps(home, sandbox, task, into, [*install.readable, program.parent])
        arguments = [str(program), "-o", "program", "-pthread", *search, *libraries]
        steps.run(*install.compiler, *arguments, stage=Stage.COMPILE)
        remove_tree(into / "tmp")
        return {"what": program.name}

    key = digest(identity, sandbox.identity, program_key(program), targets)
    with KeptBuilds(home).use(key, make, task) as entry:
        yield entry.folder / "program"
