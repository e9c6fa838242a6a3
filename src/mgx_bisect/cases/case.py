"""A case: a folder with a `case.toml`."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from mgx_bisect.cases.kinds.base import MigraphxForm
from mgx_bisect.cases.kinds.registry import KINDS
from mgx_bisect.errors import BadInputError, explain_invalid, suggest
from mgx_bisect.forms.form import Form
from mgx_bisect.forms.selected import FILE_NAME, SelectedCase
from mgx_bisect.toolchains.toolchain import Target

FORMAT_VERSION = 1
_LARGEST_FILE = 2**20
_DEEPEST = 16
_LONGEST_WORD = 255
_MOST_KEYS = 50_000
# Each may lack its end, so that no text is scanned twice.
STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.)*+"?|'
    r"'{3}(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?|#.*"
)


class _Document(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: int = FORMAT_VERSION
    description: str = ""
    source: str = ""
    untrusted: bool = False
    without_gpu: Literal["host", "virtual"] = "host"
    host: dict[str, Any] | None = None
    gpu: dict[str, Any] | None = None


@dataclass(frozen=True)
class Case:
    name: str
    folder: Path
    description: str
    source: str
    forms: Mapping[Target, Form]
    virtual: Form | None = None  # takes the GPU form's place on the virtual GPU
    without_gpu: str = "host"  # which of two forms runs by default where there is no GPU
    untrusted: bool = False  # whether a stranger wrote it

    @property
    def every_form(self) -> list[tuple[Target, Form]]:
        virtual = [(Target.GPU, self.virtual)] if self.virtual else []
        return [*self.forms.items(), *virtual]

    def select(self, target: Target | None = None, virtual: bool = False) -> SelectedCase:
        """The form for a target or, given none, the cheapest."""
        target = target or next(iter(self.forms))
        if target not in self.forms:
            raise BadInputError(
                f"The case {self.name} has no {target} form.{suggest(target, self.forms)}"
            )
        form = (virtual and self.virtual) or self.forms[target]
        on_host = Target.HOST in self.forms
        return SelectedCase(self.name, self.folder, target, form, virtual, on_host, self.untrusted)


def parse_form(values: Mapping[str, Any], where: str, tables: Sequence[str] = ()) -> Form:
    kind = values.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        problem = f"'{kind}' is not a kind of case" if kind else "'kind' is missing"
        hint = suggest(str(kind).lower(), KINDS) if kind else f" It is one of {', '.join(KINDS)}."
        raise BadInputError(f"{where}: {problem}.{hint}")
    return KINDS[kind].parse(values, where, tables)


def _excess(text: str) -> str | None:
    """What in this TOML would cost tomllib too much time, memory or stack."""
    bare = STRING_OR_COMMENT.sub(" ", text)
    if re.search(rf"(?:\.[\w \t-]*+){{{_DEEPEST}}}", bare):
        return f"a key or table name of more than {_DEEPEST} parts"
    if re.search(rf"(?<![\w-])[\w-]{{{_LONGEST_WORD + 1}}}", bare):
        return f"a key or number of more than {_LONGEST_WORD} characters"
    depths = accumulate(1 if each in "[{" else -1 for each in re.findall(r"[][{}]", bare))
    if max(depths, default=0) > _DEEPEST:
        return f"lists or tables nested more than {_DEEPEST} deep"
    if sum(map(bare.count, "=.[{")) > _MOST_KEYS:
        return f"more than {_MOST_KEYS:,} keys, tables and lists"
    return None


def read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _LARGEST_FILE:
        raise BadInputError(f"{path} is larger than 1 MB, the limit for such a file.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        if excess := _excess(text):
            raise BadInputError(f"{path} has {excess}, the limit for such a file.")
        return tomllib.loads(text)
    except UnicodeDecodeError as error:
        raise BadInputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        escape = "\\" in str(error)
        hint = " Put a regular expression or a Windows path in 'single quotes'." if escape else ""
        # Escaped, so that a no-break space or a curly quote from a browser shows for what it is.
        if at := re.search(r"at line (\d+)", str(error)):
            hint += " The line is " + ascii(text.split("\n")[int(at[1]) - 1][:120]) + "."
        raise BadInputError(f"{path} is not valid TOML: {error}.{hint}") from error


def _read_document(path: Path) -> _Document:
    values = read_toml(path)
    if isinstance(version := values.get("version"), int) and version != FORMAT_VERSION:
        raise BadInputError(
            f"{path} has format version {version}, and this mgx-bisect reads {FORMAT_VERSION}."
        )
    if misplaced := [key for key in values if key in MigraphxForm.model_fields]:
        raise BadInputError(
            f"{path}: '{misplaced[0]}' is not a known key here. It goes under [host] or [gpu]."
        )
    try:
        return _Document.model_validate(values)
    except ValidationError as error:
        problems = explain_invalid(error.errors(), _Document.model_fields)
        raise BadInputError(f"{path}: {problems}") from error


def load(folder: Path) -> Case:
    path = folder / FILE_NAME
    document = _read_document(path)
    changes = document.gpu.pop("virtual", None) if document.gpu else None
    if not document.gpu and (changes is not None or document.without_gpu != "host"):
        raise BadInputError(f"{path}: [gpu.virtual] and 'without_gpu' need a [gpu] form.")
    forms = {}
    if document.host is not None:
        forms[Target.HOST] = parse_form(document.host, f"{path} [host]")
    if document.gpu is not None:
        forms[Target.GPU] = parse_form(document.gpu, f"{path} [gpu]", ["virtual"])
    if not forms:
        raise BadInputError(f"{path} needs a [host] table, a [gpu] table or both.")
    virtual = None if changes is None else _virtual_form(forms[Target.GPU], changes, path)
    case = Case(
        name=folder.resolve().name,
        folder=folder.resolve(),
        description=document.description,
        source=document.source,
        forms=forms,
        virtual=virtual,
        without_gpu=document.without_gpu,
        untrusted=document.untrusted,
    )
    _verify(case.every_form, folder)
    return case


def _verify(every: Sequence[tuple[Target, Form]], folder: Path) -> None:
    path = folder / FILE_NAME
    for name in (name for _, form in every for name in form.own_files()):
        if not (folder / name).is_file():
            others = (p.name for p in folder.iterdir() if p.name != FILE_NAME)
            raise BadInputError(f"{path} names {name}, which is missing.{suggest(name, others)}")
    for target, form in every:
        try:
            for name in form.links:
                if "/" in name and (folder / name.partition("/")[0]).exists():
                    raise BadInputError(f"the link '{name}' is inside a folder of the case's own.")
            form.placed(folder, target).verify()
        except BadInputError as error:
            raise BadInputError(f"{path} [{target}]: {error}") from error


def _virtual_form(gpu: Form, changes: object, path: Path) -> Form:
    """The GPU form with some keys replaced. Under another kind, it keeps those of every form."""
    if not isinstance(changes, dict):
        raise BadInputError(f"{path}: 'virtual' is a table, which starts with [gpu.virtual].")
    kept = None if changes.get("kind", gpu.kind) == gpu.kind else set(MigraphxForm.model_fields)
    values = gpu.model_dump(include=kept, exclude_unset=True)
    return parse_form(values | changes, f"{path} [gpu.virtual]")
