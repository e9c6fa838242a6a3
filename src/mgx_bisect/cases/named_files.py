"""Finds the files outside the source tree that a user's commands depend on, from their text."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

_WORD = re.compile(r"""[^\s"';|&<>()=`]+""")
_QUOTED = re.compile(r"""["'](/[^"'\n]+)["']""")
_WRITTEN = re.compile(r""">>?\s*["']?([^\s"';|&<>()]+)""")
# A container has its own of these.
_SYSTEM = re.compile(r"/+(bin|sbin|usr|lib\w*|etc|dev|proc|sys|run)(/|$)|/+(tmp/*)?$")
_SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".pl", ".rb", ".js", ".mk", ".cmake")
_LARGEST_SCRIPT = 2**20


def is_script(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)) or path.stat().st_size > _LARGEST_SCRIPT:
        return False
    return path.suffix in _SCRIPT_SUFFIXES or path.read_bytes().startswith(b"#!")


def _named_in(text: str, words: Iterable[str] = ()) -> set[Path]:
    names = {*words, *_QUOTED.findall(text), *_WORD.findall(text)} - set(_WRITTEN.findall(text))
    expanded = (os.path.expanduser(os.path.expandvars(name)) for name in names)  # noqa: PTH111
    outside = (name for name in expanded if name.startswith("/") and not _SYSTEM.match(name))
    return {Path(name) for name in outside if os.access(name, os.F_OK)}


def named_paths(words: Sequence[str]) -> list[Path]:
    """The files and folders that the words name, and those that scripts among them name."""
    found: set[Path] = set()
    waiting = _named_in(" ".join(words), words)
    while waiting:
        path = waiting.pop()
        found.add(path)
        if is_script(path):
            text = path.read_text(errors="replace")
            mentioned = set(re.findall(r"[\w.-]+", text))
            helpers = (p for p in path.parent.iterdir() if {p.name, p.stem} & mentioned)
            # A folder that a script names may be where it writes, and is not brought along.
            files = filter(Path.is_file, _named_in(text))
            waiting |= {*files, *filter(is_script, helpers)} - found
    return sorted(found)


def scripts_on_path(words: Sequence[str]) -> list[Path]:
    names = (name for name in _WORD.findall(" ".join(words)) if "/" not in name)
    programs = {Path(found) for found in map(shutil.which, set(names)) if found}
    return sorted(filter(is_script, programs))
