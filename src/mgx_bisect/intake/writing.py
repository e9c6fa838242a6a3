"""Writes a drafted case to its folder."""

import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Item

from mgx_bisect.cases import archive
from mgx_bisect.cases.case import FORMAT_VERSION, Case, load
from mgx_bisect.cases.editing import edited, form_tables
from mgx_bisect.cases.kinds.registry import KINDS
from mgx_bisect.cases.library import review
from mgx_bisect.errors import BadInputError, MissingFlagError
from mgx_bisect.forms.selected import FILE_NAME
from mgx_bisect.home import Home
from mgx_bisect.intake.draft import Draft, Report
from mgx_bisect.toolchains.toolchain import Target

_LONGEST_ARRAY = 88  # characters, on one line
_CHANGEABLE = ("good", "bad", "expect", "timeout")
_FLAGS = {
    "dims": "--input-dim",
    "requirements": "--require",
    "args": "--arg",
    "values": "--shapes-only",
}


def write(draft: Draft, report: Report, folder: Path, home: Home, replace: bool) -> list[str]:
    """Write a case whole or not at all. Returns what the user should know about it."""

    def fill(made: Path) -> None:
        text = to_toml(draft, report).encode(errors="replace")
        for name, content in {**draft.own, FILE_NAME: text}.items():
            (made / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                shutil.copyfile(content, made / name)
            else:
                (made / name).write_bytes(content)

    return [*draft.notes, *_staged(fill, folder, home, replace)]


def unpack(source: Path, report: Report, folder: Path, home: Home, replace: bool) -> list[str]:
    """Likewise for an exported case. Whoever sent it, it is a stranger's."""
    report.refuse("packed", "test", "model", "check", "against", "inputs", "attached", "target")
    report.refuse("packed", "repro", "build")
    if others := [key for key in report.values if key not in _CHANGEABLE]:
        raise BadInputError(
            f"{_flag(others[0])} does not apply to an exported case. Add it, and edit its "
            f"{FILE_NAME}."
        )

    def edit(document: Any) -> None:
        about = {"description": report.description, "source": report.link, "untrusted": True}
        document.update({key: value for key, value in about.items() if value})
        for form in form_tables(document):
            form.update(report.values)

    def fill(made: Path) -> None:
        archive.unpack(source, made)
        path = made / FILE_NAME
        path.write_text(edited(path.read_text(encoding="utf-8-sig"), edit), encoding="utf-8")

    return _staged(fill, folder, home, replace)


def _flag(key: str) -> str:
    return _FLAGS.get(key, f"--{key.replace('_', '-')}")


def _staged(fill: Callable[[Path], None], folder: Path, home: Home, replace: bool) -> list[str]:
    with home.staging(folder.parent) as staging:
        made = staging / "new"
        try:
            fill(made)
            warnings = review(case := load(made), home)
        except MissingFlagError:
            raise
        except BadInputError as error:
            where = rf"{re.escape(str(made))}/({FILE_NAME}( \[\w+\])?: )?"
            raise BadInputError(re.sub(where, "", str(error))) from error
        if replace and folder.exists():
            _require_none_in(folder, case)
            (staging / "old").mkdir()
            folder.rename(staging / "old" / folder.name)
        if not folder.exists():
            made.rename(folder)
    return warnings


def _require_none_in(folder: Path, case: Case) -> None:
    """A large file is left where it is, and would go with the case that is replaced."""
    for _, form in case.every_form:
        for path in (case.folder / file.path for file in form.files.values() if file.path):
            if path.resolve().is_relative_to(folder.resolve()):
                raise BadInputError(
                    f"The new case needs {path}, which is part of the case that it would replace. "
                    "Move that file elsewhere first."
                )


def to_toml(draft: Draft, report: Report) -> str:
    table = dict(draft.table)
    for key, value in report.values.items():
        if key in draft.taken:
            continue
        if key not in KINDS[table["kind"]].model_fields:
            raise BadInputError(f"{_flag(key)} does not apply to a {table['kind']} case.")
        mine = table.get(key)
        if isinstance(mine, list):
            value = [*mine, *value]
        table[key] = {**mine, **value} if isinstance(mine, dict) else value
    targets = [report.target] if report.target else draft.targets
    head = {
        "version": FORMAT_VERSION,
        "description": report.description or draft.description,
        "source": report.link or draft.source,
        "untrusted": draft.untrusted or None,
        "without_gpu": "virtual" if draft.meant_for_gpu and len(targets) > 1 else None,
    }
    if "arch" in table and Target.GPU not in targets:
        raise BadInputError("An architecture is for a GPU form, and this case has none.")
    on_host = {key: value for key, value in table.items() if key != "arch"}
    tables = {str(t): table | draft.gpu if t is Target.GPU else on_host for t in targets}
    if draft.virtual and Target.GPU in targets:
        tables["gpu.virtual"] = draft.virtual
    sections = (f"[{name}]\n{_lines(keys)}" for name, keys in tables.items())
    return "\n".join([_lines(head), *sections])


def _lines(table: Mapping[str, Any]) -> str:
    """With dotted keys for inner tables, so that a key which the user appends is this table's."""
    pairs = []
    for key, value in table.items():
        if isinstance(value, Mapping):
            pairs += [(tomlkit.key([key, name]), inner) for name, inner in value.items()]
        elif value not in (None, "", [], ()):
            pairs.append((tomlkit.key(key), value))
    return "".join(f"{key.as_string()} = {_item(value).as_string()}\n" for key, value in pairs)


def _item(value: Mapping[str, Any] | list[Any] | tuple[Any, ...] | str | float) -> Item:
    if isinstance(value, Mapping):
        table = tomlkit.inline_table()
        table.update(value)
        return tomlkit.value(f"{{ {table.as_string()[1:-1]} }}")  # spaced as in the manual
    if isinstance(value, list | tuple):
        array = tomlkit.array()
        array.extend(map(_item, value))
        return array.multiline(len(array.as_string()) >= _LONGEST_ARRAY)
    if not isinstance(value, str):
        return tomlkit.item(value)
    return tomlkit.string(value, literal="\\" in value and "'" not in value and value.isprintable())
