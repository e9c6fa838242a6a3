"""What a probe needs of the client's files, and the same probe with a worker's copies of them."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mgx_bisect.builders.builder import ProbeSpec
from mgx_bisect.cases.named_files import is_script
from mgx_bisect.cluster.file_transfer import FileSet
from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.forms.files import File, sha256
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.home import Home

Moves = Mapping[str, str]


@dataclass(frozen=True)
class ProbeFiles:
    probe: ProbeSpec
    case: FileSet
    case_root: Path  # what the names in `case` start from
    files: Mapping[str, FileSet]  # one each, so that editing a case does not send its model again
    named: FileSet  # the outside files that a shell command names
    # What a worker needs at the same path: folders and compiled programs, which depend on what lies
    # around them, and files that are looked for by a path that cannot be rewritten.
    same_path: Mapping[Path, str | None]

    @classmethod
    def pack(cls, probe: ProbeSpec, home: Home) -> "ProbeFiles":
        case, recipe = probe.case, probe.spec.recipe
        _refuse_linked_folders(case)
        root, own = _case_files(case)
        outside = [path for path in recipe.readable if path != case.folder and path not in own]
        same_path = {p: sha256(p) if p.is_file() else None for p in outside if _needs_same_path(p)}
        named = {_name(path): path for path in outside if path not in same_path}
        same_path |= {path: sha256(path) for path in _not_relocatable(list(named.values()), case)}
        paths = case.files(home)
        files = {name: FileSet.of_files(p.name, {p.name: p}) for name, p in paths.items()}
        named_set = FileSet.of_files("the files that the command names", named)
        return cls(probe, _own_files(case), root, files, named_set, same_path)

    @property
    def file_sets(self) -> list[FileSet]:
        return [self.case, self.named, *self.files.values()]

    def unpack(self, folders: Mapping[str, Path]) -> tuple[ProbeSpec, Moves]:
        """The probe on a worker that has each file set in a folder, and where its paths went."""
        self._require_same_paths()
        case, spec = self.probe.case, self.probe.spec
        own, named = folders[self.case.key], folders[self.named.key]
        moves = {str(item.source): str(named / item.name) for item in self.named.items}
        if moves and shlex.quote(str(named)) != str(named):
            raise BrokenEnvironmentError(
                f"A command cannot name files under {named} without quotes. "
                "Set the worker's MGX_BISECT_HOME to a folder with a plain name."
            )
        moves |= {str(item.source): str(own / item.name) for item in self.case.items}
        if case.folder:
            folder = own / case.folder.relative_to(self.case_root)
            folder.mkdir(parents=True, exist_ok=True)
            moves[str(case.folder)] = str(folder)
            case = replace(case, folder=folder)
        values = {name: moved(v, moves) for name, v in case.form if name not in case.form.JUDGING}
        values["files"] = case.form.files | {
            name: File(path=str(folders[file_set.key] / file_set.items[0].name))
            for name, file_set in self.files.items()
        }
        case = replace(case, form=case.form.model_copy(update=values))
        spec = replace(spec, recipe=type(spec.recipe)(**moved(vars(spec.recipe), moves)))
        return replace(self.probe, case=case, spec=spec), moves

    def case_is_intact(self, unpacked: ProbeSpec) -> bool:
        return _own_files(unpacked.case).key == self.case.key

    def _require_same_paths(self) -> None:
        for path, wanted in self.same_path.items():
            if not path.exists() or (wanted and not (path.is_file() and sha256(path) == wanted)):
                raise BrokenEnvironmentError(
                    f"The command needs {path}, which is missing or differs on the worker. A "
                    "folder, a compiled program, and a file that is named with ~, with a variable "
                    "or in a script must be at the same path there. Copy it, or put it in a case."
                )


def _case_files(case: SelectedCase) -> tuple[Path, list[Path]]:
    """A program may lie outside its case's folder, so both are sent with the path between them."""
    paths = case.own_paths()
    if source := case.form.source(case.base):
        beside = [source, *source.parent.glob("*.h*")]
        paths += [Path(os.path.normpath(path)) for path in beside if path.is_file()]
    return Path(os.path.commonpath([case.base, *(path.parent for path in paths)])), paths


def _own_files(case: SelectedCase) -> FileSet:
    root, own = _case_files(case)
    return FileSet.of_files(f"the case {case.name}", {str(p.relative_to(root)): p for p in own})


def _refuse_linked_folders(case: SelectedCase) -> None:
    """What lies behind one is not part of the case, and its absence would pass for a failure."""
    if not case.folder:
        return
    for path in case.folder.rglob("*"):
        hidden = any(part.startswith(".") for part in path.relative_to(case.base).parts)
        if path.is_symlink() and path.is_dir() and not hidden:
            raise BadInputError(
                f"{path} is a link to a folder, which is not sent to workers. Copy the folder into "
                "the case, or list what the case needs of it under `files`."
            )


def _not_relocatable(files: Sequence[Path], case: SelectedCase) -> list[Path]:
    """The files whose copies would not be found, since only the form's own text is rewritten."""
    values = case.form.model_dump()
    scripts = {path: path.read_text(errors="replace") for path in files if is_script(path)}

    def is_in(value: Any, path: Path) -> bool:
        return bool(moved(value, {str(path): ""}) != value)

    def is_found(path: Path) -> bool:
        beside = [text for p, text in scripts.items() if p != path and p.parent == path.parent]
        is_helper = path in scripts and any(path.stem in text for text in beside)
        others = [text for p, text in scripts.items() if p != path]
        return (is_helper or is_in(values, path)) and not is_in(others, path)

    return [path for path in files if not is_found(path)]


def _name(path: Path) -> str:
    """The whole path is kept, so that a script still finds a neighbour that is named too."""
    return os.path.normpath(path).lstrip("/")


def _needs_same_path(path: Path) -> bool:
    if not path.is_file():
        return True
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def moved(value: Any, moves: Moves) -> Any:
    """The value with each of these paths replaced, wherever it stands in a text or a collection."""
    if not moves:
        return value
    olds = "|".join(map(re.escape, sorted(moves, key=len, reverse=True)))
    pattern = re.compile(rf"(?:(?<![\w./-])|(?<=-[IL]))(?:{olds})(?![\w.-])")
    return _map_texts(value, lambda text: pattern.sub(lambda found: moves[found[0]], text))


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if type(value) is str:
        return change(value)
    if isinstance(value, Path):
        return Path(change(str(value)))
    if isinstance(value, dict):
        return {key: _map_texts(each, change) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(_map_texts(each, change) for each in value)
    return value
