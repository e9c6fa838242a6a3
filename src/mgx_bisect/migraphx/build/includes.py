"""Which of a project's files a source includes, known from their text before anything compiles."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from mgx_bisect.text import digest

_INCLUDE = re.compile(r'(?m)^\s*#\s*include\s*[<"]([^>"\n]+)')


class Includes:
    """Of one commit. It takes no notice of #if, so it may find more than a compiler would."""

    def __init__(self, within: Path) -> None:
        self._within = within
        self._read, self._find = cache(_read), cache(_find)
        self._direct = cache(self._find_direct)

    def inputs(self, source: Path, flags: Sequence[str]) -> dict[str, str]:
        """The source and all that it includes, each with a hash of its text."""
        named = (flag.removeprefix("-I") for flag in flags if flag.startswith("-I"))
        roots = tuple(root for root in named if Path(root).is_relative_to(self._within))
        found, waiting = {str(source)}, [str(source)]
        while waiting:
            new = self._direct(waiting.pop(), roots) - found
            found |= new
            waiting += new
        return {path: self._read(path)[0] for path in sorted(found)}

    def _find_direct(self, file: str, roots: tuple[str, ...]) -> set[str]:
        folders = (file.rpartition("/")[0], *roots)
        choices = ((self._find(each, name) for each in folders) for name in self._read(file)[1])
        return {next(filter(None, paths), file) for paths in choices}


def _read(file: str) -> tuple[str, list[str]]:
    text = Path(file).read_text(errors="replace") if Path(file).exists() else ""
    return digest(text), _INCLUDE.findall(text)


def _find(folder: str, name: str) -> str | None:
    return os.path.normpath(path) if (path := Path(folder, name)).is_file() else None
