"""What becomes of a step's writes. Logs and results reach the real disk, and outputs do not."""

import os
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from mgx_bisect.builders.views.surroundings import children, is_folder, outermost, within
from mgx_bisect.builders.views.view import BUILT, View, remove


def _content(*choices: Path) -> bytes | None:
    """Of the first that is there."""
    path = next(filter(os.path.lexists, choices), None)
    return path.read_bytes() if path and path.is_file() else None


@dataclass
class Writes:
    """Each view has a copy of a build's log, so that one commit cannot read another's lines."""

    _first: dict[Path, bytes | None] = field(default_factory=dict)  # each log before any build
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @contextmanager
    def of_step(
        self, view: View, layer: str, open_folders: Sequence[Path] | None = None
    ) -> Iterator[list[Path]]:
        """Gives a list that is then filled with what was written and stays in the view.

        A run of the command has `open_folders`, and what it puts directly in them is kept too.
        """
        for path, content in list(self._first.items()):
            if not os.path.lexists(view.place(path)):
                view.hide(path) if content is None else view.put(path, content)
        before, below, held = view.stamps(layer), {*view.changes(BUILT)}, list[Path]()
        logs = {p: _content(view.place(p)) for p in (*before, *below) if view.around.is_log(p)}
        below |= view.around.beside
        yield held
        written = {p for p, stamp in view.stamps(layer).items() if before.get(p) != stamp}
        written -= {p for p in written if is_folder(view.place(p, layer)) and is_folder(p)}
        for path in outermost(written) if view.outside else ():
            place = view.place(path, layer)
            with self._lock, suppress(OSError):
                if within(path, [*view.around.git_folders, view.folder]):
                    continue
                if view.around.is_log(path):
                    old = logs[path] if path in logs else _content(path)
                    self._keep_log(view, path, place, old, is_builds=open_folders is None)
                elif _is_result(view, path, open_folders or (), below):
                    _move_out(place, path)
                elif is_folder(place) and not children(place) and path not in below:
                    path.mkdir()  # a marker
                else:
                    continue
                written = {each for each in written if not each.is_relative_to(path)}
        held += outermost(written)

    def _keep_log(
        self, view: View, log: Path, place: Path, old: bytes | None, is_builds: bool
    ) -> None:
        if is_whole := view.around.is_overwritten(log):
            old = None
        if not (place.is_file() and (new := place.read_bytes()).startswith(old or b"")):
            raise FileExistsError(log)  # it was rewritten, as an output is
        if is_builds:
            self._first.setdefault(log, _content(log))
        with log.open("wb" if is_whole else "ab") as file:
            file.write(new[len(old or b"") :])
        if not is_builds:
            place.unlink()


def _is_result(view: View, path: Path, open_folders: Sequence[Path], below: set[Path]) -> bool:
    """Whether the command would have written it to the real disk, had the parent been real."""
    root = next((each for each in path.parents if each in view.around.remade), path)
    return root.parent in open_folders and not within(path, below)


def _move_out(place: Path, path: Path) -> None:
    if not is_folder(path):
        path.unlink(missing_ok=True)
    if is_folder(place):
        shutil.copytree(place, path, symlinks=True, dirs_exist_ok=True)
    elif not place.is_char_device():
        shutil.copy2(place, path, follow_symlinks=False)
    remove(place)
