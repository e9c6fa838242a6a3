"""What a command sees at a path, in place of what is there."""

import json
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mgx_bisect.sandbox import enter_view


@dataclass(frozen=True)
class Mount:
    target: Path
    source: Path
    # Each is a folder of changes and overlayfs's work folder for it. The last takes the writes.
    layers: tuple[tuple[Path, Path], ...] = ()
    writable: bool = True


def in_namespace(mounts: Iterable[Mount], cwd: Path) -> list[str]:
    """What goes before a command on the host, to give it these mounts."""
    rows = (
        json.dumps([each.target, each.source, each.layers, each.writable], default=str)
        for each in sorted(mounts, key=lambda each: each.target)
    )
    python = os.path.realpath(sys.executable)
    return [python, "-I", "-S", enter_view.__file__, str(cwd), *rows, "--"]
