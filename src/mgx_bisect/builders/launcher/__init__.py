"""The scripts that each C++ compiler is started by. Each says what it does."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from mgx_bisect.home import Home, remove_tree, write_atomically
from mgx_bisect.text import digest

_COMPILED = "compiled.log"


@cache
def _files() -> dict[str, str]:
    names = ("compile.sh", "count.sh", "precompile.sh", "standard_headers.hpp")
    return {name: Path(__file__).with_name(name).read_text() for name in names}


def version() -> str:
    return digest(_files())[:12]


def installed(home: Home) -> Path:
    """A copy that containers can be given, at a path that outlives an upgrade of the tool."""
    return _copy(home.cache / "launchers" / version())


def variables(build: Path, precompiling: bool) -> dict[str, str]:
    """What has the compilers that run in this folder counted, and given a precompiled header."""
    # ccache splits its prefix at spaces, and takes no relative path.
    folder = _copy(_folder_in(build)).name
    counting = f"sh /proc/self/cwd/{folder}/count.sh"
    if not precompiling:
        return {"CCACHE_PREFIX": counting}
    return {
        "CCACHE_PREFIX": f"{counting} sh /proc/self/cwd/{folder}/precompile.sh",
        # Otherwise ccache would first preprocess each source, and read those headers after all.
        "CCACHE_DEPEND": "1",
        "CCACHE_EXTRAFILES": f"{folder}/standard_headers.hpp",
    }


def offer_headers(build: Path, groups: Mapping[tuple[str, ...], Sequence[str]], flags: str) -> None:
    """Name the project's headers to precompile for some objects, which all have these flags."""
    folder = _folder_in(build) / "project"
    for headers, objects in groups.items():
        name = digest(headers, flags)[:12]
        write_atomically(folder / f"{name}.txt", "".join(f"#include <{h}>\n" for h in headers))
        with (folder / "objects").open("a") as table:
            table.writelines(f"{name} {each}\n" for each in objects)


def begin(build: Path) -> None:
    """Forget the last build in this folder, whose headers were another commit's."""
    remove_tree(_folder_in(build) / "project")
    (build / _COMPILED).unlink(missing_ok=True)


def compiled(build: Path) -> set[Path]:
    """The sources that were compiled in this folder since `begin`."""
    log = build / _COMPILED
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    return {Path(os.path.normpath(build / line)) for line in lines}


def _folder_in(build: Path) -> Path:
    return build / f"precompiled-{version()}"


def _copy(folder: Path) -> Path:
    for name, text in _files().items():
        if not (folder / name).exists():
            write_atomically(folder / name, text)
    return folder
