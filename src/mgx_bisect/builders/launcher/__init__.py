"""The scripts that each C++ compiler is started by. Each says what it does."""

from functools import cache
from pathlib import Path

from mgx_bisect.home import Home, write_atomically
from mgx_bisect.text import digest


@cache
def _files() -> dict[str, str]:
    names = ("compile.sh", "precompile.sh", "standard_headers.hpp")
    return {name: Path(__file__).with_name(name).read_text() for name in names}


def version() -> str:
    return digest(_files())[:12]


def installed(home: Home) -> Path:
    """A copy that containers can be given, at a path that outlives an upgrade of the tool."""
    return _copy(home.cache / "launchers" / version())


def precompiling(build: Path) -> dict[str, str]:
    """The variables that give a precompiled header to the compilers that run in this folder."""
    # ccache splits its prefix at spaces, and takes no relative path.
    folder = _copy(build / f"precompiled-{version()}").name
    return {
        "CCACHE_PREFIX": f"sh /proc/self/cwd/{folder}/precompile.sh",
        # Otherwise ccache would first preprocess each source, and read those headers after all.
        "CCACHE_DEPEND": "1",
        "CCACHE_EXTRAFILES": f"{folder}/standard_headers.hpp",
    }


def _copy(folder: Path) -> Path:
    for name, text in _files().items():
        if not (folder / name).exists():
            write_atomically(folder / name, text)
    return folder
