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
_PATH = re.compile(rf"{_START}[\w.+@-]+(?:/[\w.+@~%-]*[\w+])+")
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
        return _PATH.sub(_shortened, text)


def _shortened(match: re.Match[str]) -> str:
    path = PurePosixPath(match[0])
    if not is_local(match[0]):
        return match[0]
    if len(path.parts) == 3:
        return "~" if path.parts[1] in _OF_PEOPLE else match[0]
    return _end_of(match[0])


def _end_of(path: str) -> str:
    """A source file keeps its place in its project, which an error needs."""
    source = _SOURCE.fullmatch(path)
    return f"<local>/{source[1] if source else path.rpartition('/')[2]}"
