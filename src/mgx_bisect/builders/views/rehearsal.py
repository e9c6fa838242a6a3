"""Learns what a command writes outside the clone, from runs whose writes are all thrown away.

A build writes a file and leaves it alone when it runs again, so a later commit could find it stale.
A result is written at every run.
"""

import os
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from pathlib import Path

from mgx_bisect.builders.views.surroundings import is_folder, is_program, within
from mgx_bisect.builders.views.view import RAN, View


def _size(path: Path) -> int:
    return path.lstat().st_size if os.path.lexists(path) else 0


def rehearse(view: View, run: Callable[[], object]) -> None:
    """What it learns goes into the view's surroundings."""
    around = view.around
    run()
    skipped = {*around.git_folders, *around.own}
    first = {
        path: stamp
        for path, stamp in view.stamps(RAN).items()
        if not (within(path, skipped) or "__pycache__" in path.parts or view.is_merged(path, RAN))
    }
    places = {path: view.place(path, RAN) for path in first}
    # A folder that is there and does not show through was removed.
    around.remade.update(p for p in first if is_folder(p) or places[p].is_char_device())
    if loose := {path for path in first if not within(path, around.beside)}:
        sizes = {path: _size(places[path]) for path in loose}
        replaced = _replaced({p: places[p] for p in loose if p.parent in around.shared}, run)
        second = view.stamps(RAN)
        files = {p for p in loose if places[p].is_file() and not view.holds(p)}
        again = {path for path in files if second[path] != first[path]}
        grown = {path for path in again if _size(places[path]) > sizes[path]}
        around.remade.update(replaced)
        around.appended.update(path.name for path in grown - replaced)
        around.results.update(again - replaced)
        growing = {p.parent for p in second.keys() - first.keys() if not os.path.lexists(p)}
        outputs = (p for p in files if is_program(places[p]) or (sizes[p] and p not in again))
        around.beside.update(filter(None, [_build_folder(view, p, growing) for p in outputs]))
    around.remade.update(path for path in first if path in around.beside and not is_folder(path))


def _replaced(places: dict[Path, Path], run: Callable[[], object]) -> set[Path]:
    """Those that a run removes, even if it makes them again."""
    with ExitStack() as stack:
        opened = {}
        for path, place in places.items():
            with suppress(OSError):
                opened[path] = os.open(place, os.O_PATH | os.O_NOFOLLOW)
                stack.callback(os.close, opened[path])
        run()
        return {path for path, file in opened.items() if not os.fstat(file).st_nlink}


def _build_folder(view: View, output: Path, growing: Collection[Path]) -> Path | None:
    """What to keep in the view for its sake. In a `growing` folder, each run takes a new name."""
    around = view.around
    folders = [
        f for f in output.parents if f not in around.shared and within(f.parent, view.outside)
    ]
    if around.is_log(output) or within(output, around.remade):
        return None
    if new := [path for path in (output, *folders) if not os.path.lexists(path)]:
        return None if new[-1].parent in growing else new[-1]
    folders = [f for f in folders if not any(each.is_relative_to(f) for each in around.shared)]
    return next(filter(around.is_build_folder, reversed(folders)), (*folders, output)[0])
