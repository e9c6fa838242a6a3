"""Tells the outputs of the user's own builds, which exact views hide, from their configuration.

Only a file that a build was seen to write is in question. The user's checkout is built without
those files, and each is judged by what takes its place.
"""

import hashlib
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from mgx_bisect.builders.views.surroundings import children, is_program, outermost, walk, within
from mgx_bisect.builders.views.view import BUILT, View
from mgx_bisect.sandbox.commands import Context

_MOST_TRIALS = 3


@dataclass(frozen=True)
class OwnOutputs:
    hidden: Collection[Path] = ()
    kept: Collection[Path] = ()  # builds write in these, but not all of it can be hidden


def suspects(view: View, rewritten: Collection[Path]) -> list[Path]:
    """Ignored files, those beside the clone, and untracked ones that a build has written over."""
    around = view.around
    folders = (f for f in view.project if f in around.beside and not _is_pythons(f))
    beside = [child for folder in folders for child in children(folder)]
    found = (*around.ignored, *beside, *(p for p in rewritten if within(p, around.untracked)))
    return outermost([path for path in found if os.path.lexists(path) and not _is_pythons(path)])


def _is_pythons(path: Path) -> bool:
    """Bytecode is checked against its source. Without its environment, pip would use another."""
    marks = (path / name for name in ("pyvenv.cfg", "conda-meta"))
    return "__pycache__" in path.parts or any(map(os.path.lexists, marks))


def _content(path: Path) -> bytes | None:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def find(
    view: View, rewritten: Collection[Path], build: Callable[[View], object], context: Context
) -> OwnOutputs:
    if not (roots := {*suspects(view, rewritten)}):
        return OwnOutputs()

    def users(paths: Collection[Path]) -> set[Path]:
        return {p for p in paths if within(p, roots) and p.is_file() and not _is_pythons(p)}

    def written() -> dict[Path, bytes | None]:
        before = view.stamps(BUILT)
        build(view)
        changed = [p for p, stamp in view.stamps(BUILT).items() if before.get(p) != stamp]
        return {path: _content(view.place(path)) for path in users(changed)}

    # With every source newer, a build shows all that it makes.
    view.reset()
    view.prepare("git ls-files -z | xargs -0 touch -ch --", [BUILT], context)
    rebuilt = written()
    hidden = {*rebuilt, *users(rewritten)}
    built_in = [root for root in sorted(roots) if any(p.is_relative_to(root) for p in hidden)]
    for _ in range(_MOST_TRIALS):
        if not hidden:
            break
        view.reset(hidden)
        made = written()
        same = {path for path, content in made.items() if content == _content(path)}
        programs = {path for path in made if made[path] and is_program(path)}
        # Another commit's build wrote over these, and what they held before makes no difference.
        fresh = {p for p in made if p in rewritten and made[p] and made[p] == rebuilt.get(p)}
        outputs = hidden & (same | programs | fresh)
        if made.keys() - same - programs - hidden - rebuilt.keys():
            outputs &= programs  # the build took the folder for a new one, and reset something
        if outputs == hidden:
            break
        hidden = outputs
    else:
        hidden = set()
    left = (r for r in built_in if any(p.is_file() and p not in hidden for p, _ in walk(r)))
    return OwnOutputs(hidden, [*left])
