"""Tells the outputs of the user's own builds, which exact views hide, from their configuration.

The user's checkout is built without the files in question. If that makes them again, byte for byte,
they hold no choice of the user's.
"""

import filecmp
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from mgx_bisect.builders.views.surroundings import children, outermost, walk, within
from mgx_bisect.builders.views.view import View


@dataclass(frozen=True)
class OwnOutputs:
    hidden: Collection[Path] = ()
    kept: Collection[Path] = ()  # a build makes these too, but differently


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


def find(view: View, rewritten: Collection[Path], build: Callable[[View], object]) -> OwnOutputs:
    """Each trial hides less: all suspects, then what builds make, then what they have rewritten."""
    first = suspects(view, rewritten)
    trials = [first, outermost([p for p in rewritten if within(p, {*first}) and p.is_file()])]
    tried: list[list[Path]] = [[]]
    kept: list[Path] = []
    while trials:
        if (hidden := trials.pop(0)) in tried:
            continue
        tried.append(hidden)
        view.reset(hidden)
        build(view)
        made = [p for p in hidden if view.place(p).is_dir() or view.place(p).is_file()]
        files = [f for p in first for f, _ in walk(p) if f.is_file() and view.place(f).is_file()]
        if made and all(_is_pythons(f) or filecmp.cmp(f, view.place(f), False) for f in files):
            return OwnOutputs(files, [p for p in kept if p not in hidden])
        kept = kept or made
        trials.insert(0, made)
    return OwnOutputs((), kept)
