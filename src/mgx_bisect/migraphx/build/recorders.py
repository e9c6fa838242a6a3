"""Puts a library of the tool's own into every process of a replay, to record what it does."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from mgx_bisect.builders.build_cache import BuildCache
from mgx_bisect.builders.builder import Replay
from mgx_bisect.builders.steps import Steps
from mgx_bisect.home import Home, remove_tree
from mgx_bisect.sandbox.commands import Command, Context, Process, Sandbox
from mgx_bisect.text import digest


@contextmanager
def recorder(name: str, home: Home, compiler: Sandbox, context: Context) -> Iterator[Path]:
    """The library that is made of the source of this name."""
    source = Path(__file__).with_name(name)
    library = f"mgx-{source.stem}.so"

    def make(into: Path) -> dict[str, Any]:
        shutil.copy(source, into)
        steps = Steps(home, compiler, context, into)
        steps.make_library(name, library, "-fno-exceptions", "-Wl,--as-needed", "-ldl")
        remove_tree(into / "tmp")
        return {"what": f"{source.stem} recorder"}

    key = digest(source.read_text(), library, compiler.identity)
    with BuildCache(home).use(key, make, context) as entry:
        yield entry.folder / library


def with_recorder(
    replay: Replay, loader: str, library: Path, variable: str, folder: Path
) -> Replay:
    """`loader` is LD_AUDIT or LD_PRELOAD. `variable` tells the library the folder to write in."""

    def change(command: Command) -> Command:
        # LD_PRELOAD cannot hold a path with a space, so such a library goes by its bare name.
        ours = {loader: str(library)}
        if loader == "LD_PRELOAD" and " " in str(library):
            ours = {loader: library.name, "LD_LIBRARY_PATH": str(library.parent)}
        env = {n: os.pathsep.join(filter(None, [command.env.get(n), ours[n]])) for n in ours}
        return replace(
            command,
            env={**command.env, **env, variable: str(folder)},
            readable=[*command.readable, library.parent],
            writable=[*command.writable, folder],
        )

    return lambda sandbox: replay(cast(Sandbox, _Recording(sandbox, change)))


@dataclass(frozen=True)
class _Recording:
    """A sandbox that changes each command before it starts."""

    base: Sandbox
    change: Callable[[Command], Command]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.base, name)

    def start(self, command: Command, output: Callable[[bytes], None]) -> Process:
        return self.base.start(self.change(command), output)
