"""The folder in which the virtual GPU keeps compiled kernels from run to run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mgx_bisect.builders.build_cache import BuildCache
from mgx_bisect.home import Home
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.text import digest

_MOST_BYTES = 10**9


@contextmanager
def kernel_cache(home: Home, key: str, context: Context) -> Iterator[Path]:
    """It is pruned like a build, and by itself once it grows too large."""

    def make(into: Path) -> dict[str, str]:
        (into / "kernels").mkdir()
        return {"what": "kernels of the virtual GPU"}

    with BuildCache(home).use(digest(key, "kernels"), make, context) as entry:
        yield entry.folder / "kernels"
        trim(entry.folder / "kernels", _MOST_BYTES)


def trim(folder: Path, most_bytes: int) -> None:
    """Remove the files that were used longest ago. Another run may be doing the same."""
    files = []
    for each in os.scandir(folder):
        with suppress(OSError):
            found = each.stat(follow_symlinks=False)
            files.append((found.st_mtime, found.st_size, each.path))
    for _, size, path in sorted(files, reverse=True):
        most_bytes -= size
        if most_bytes < 0:
            with suppress(OSError):
                Path(path).unlink()
