"""Takes this machine's folders out of text, and leaves the names of the files."""

import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from mgx_bisect.home import Home

_EVERYWHERE = ("bin", "dev", "etc", "lib", "lib64", "proc", "sbin", "sys", "usr")
_OF_PEOPLE = ("home", "Users")
# A path may follow these with no space: an escaped line break, or a compiler's flag.
_JOINED = r"(?<=file:///)|(?<=\\[nt]/)|(?<=(?<![\w-])-[A-Za-z]/)|(?<=-isystem/)"
_START = rf"/(?:(?<![\w./~-]/)(?<!<local>/)(?<!<home>/)(?<!<cache>/)|{_JOINED})"
_STEPS = r"(?:/[\w.+@~%-]*[\w+])+"
# With what follows it, in case a folder's name has spaces.
_PATH = re.compile(rf"{_START}[\w.+@-]+{_STEPS}(?:(?: [\w.+()-]+){{1,3}}{_STEPS}){{0,3}}")
_IN_HOME = re.compile(r"~(?<!\w~)(?:/[\w.+@%-]*[\w+]){2,}")
_SOURCE = re.compile(r".*/((?:src|test)/.*\.(?:[ch]pp|[ch]|cc|hip))")


def is_local(path: str) -> bool:
    """Its first folder must exist, or it may be awk's /error/, or a node such as /layer1/Conv."""
    top, _, rest = path[1:].partition("/")
    if top in _EVERYWHERE or not rest or path.startswith("/opt/rocm"):
        return False
    return top in _OF_PEOPLE or os.path.isdir(f"/{top}")  # noqa: PTH112


class LocalPaths:
    """Puts a word in place of each folder that it knows, and `<local>` in place of any other."""

    def __init__(self, places: Mapping[str, str] | None = None) -> None:
        """`places` are paths, each with what stands for it. The homes are always among them."""
        home = Home.find()
        known = {str(Path.home()): "~", str(home.data): "<home>", str(home.cache): "<cache>"}
        known |= places or {}
        self._places = {path: known[path] for path in known if path.startswith("/") and path != "/"}
        paths = "|".join(re.escape(path[1:]) for path in sorted(self._places, key=len)[::-1])
        self._known = re.compile(rf"/(?:(?<![\w.]/)|{_JOINED})(?:{paths})(?![\w-]|\.\w)")
        self._checkout = re.compile(rf"{re.escape(str(home.cache))}/slots/[\w-]+(/tree)?/source/")

    def without_known(self, text: str) -> str:
        """For a repository's own text, in which any other path is not this machine's."""
        text = self._checkout.sub("", text)
        return self._known.sub(lambda match: self._places[match[0]], text)

    def without(self, text: str) -> str:
        text = _IN_HOME.sub(lambda match: _end_of(match[0]), self.without_known(text))
        return _PATH.sub(_without_folders, text)


def _without_folders(match: re.Match[str]) -> str:
    """A space is part of the path if this machine has a folder of that name."""
    words = match[0].split(" ")
    longer = (" ".join(words[:n]) for n in range(len(words), 1, -1) if "/" in words[n - 1])
    path = next((p for p in longer if os.path.isdir(p.rpartition("/")[0])), words[0])  # noqa: PTH112
    return _shortened(path) + _PATH.sub(_without_folders, match[0][len(path) :])


def _shortened(path: str) -> str:
    parts = PurePosixPath(path).parts
    if not is_local(path):
        return path
    if len(parts) == 3:
        return "~" if parts[1] in _OF_PEOPLE else path
    return _end_of(path)


def _end_of(path: str) -> str:
    """A source file keeps its place in its project, which an error needs."""
    source = _SOURCE.fullmatch(path)
    return f"<local>/{source[1] if source else path.rpartition('/')[2]}"
