"""Finds cases, shipped, stored or given by path, and checks them as far as needs no build."""

import re
from pathlib import Path

from mgx_bisect.cases.case import Case, load
from mgx_bisect.errors import BadInputError, suggest
from mgx_bisect.forms.files import typed_path
from mgx_bisect.forms.selected import FILE_NAME, SelectedCase
from mgx_bisect.home import Home, packaged
from mgx_bisect.toolchains.toolchain import Target

STAMP = ".reduced"  # in the folder of a case that `reduce` wrote


def folders_in(root: Path) -> dict[str, Path]:
    found = (path.parent for path in sorted(root.glob(f"*/{FILE_NAME}")))
    return {folder.name: folder for folder in found if not folder.name.startswith(".")}


def stored(home: Home) -> dict[str, Path]:
    """The folder of each stored case. One of the user's own hides a shipped one of its name."""
    return folders_in(packaged("cases")) | folders_in(home.cases)


def check_name(name: str) -> None:
    """Raises `BadInputError` unless a case can be stored under it."""
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise BadInputError(f"'{name}' cannot name a case. Use letters, digits, '-', '_' and '.'.")


def find(name: str, home: Home) -> Case:
    path = home.kept(typed_path(name))
    if name in stored(home):
        return load(stored(home)[name])
    if path.name == FILE_NAME and path.is_file():
        return load(path.parent)
    if (path / FILE_NAME).is_file():
        return load(path)
    if path.is_dir():
        raise BadInputError(f"{name} is not a case: it has no {FILE_NAME}.")
    raise BadInputError(f"There is no case named '{name}'.{suggest(path.name, stored(home))}")


def review(case: Case, home: Home) -> list[str]:
    """Raises `BadInputError` for what is wrong, and returns what is merely doubtful."""
    selected = [case.select(target) for target in case.forms]
    if case.virtual:
        selected.append(case.select(Target.GPU, virtual=True))
    warnings = []
    for each in selected:
        review_files(each, home)
        warnings += [*each.form.warnings(), *each.form.assumptions(each.files(home))]
    return list(dict.fromkeys(warnings))


def review_files(case: SelectedCase, home: Home) -> None:
    case.form.verify_files(case.files(home), case.own_paths())
