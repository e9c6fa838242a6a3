"""A report as the user gives it, and the case that is to be written for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from mgx_bisect.cases.kinds.models import MODEL
from mgx_bisect.cases.kinds.programs import VERIFY_TEST
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.downloads import download
from mgx_bisect.forms.files import is_file, is_url, sha256, typed_path
from mgx_bisect.forms.selected import FILE_NAME
from mgx_bisect.home import Home
from mgx_bisect.intake.sources.posts import Finding
from mgx_bisect.migraphx.models import printed
from mgx_bisect.migraphx.models.dimensions import Declared
from mgx_bisect.toolchains.toolchain import Target

LARGEST_COPY = 10 * 2**20


@dataclass(frozen=True)
class Report:
    source: str | None = None  # a path or URL
    text: str | None = None  # a pasted command or diff
    test: str | None = None
    model: str | None = None  # in place of the one that a command names
    check: str | None = None
    against: str | None = None
    inputs: str | None = None
    attached: Sequence[str] = ()
    target: Target | None = None
    repo: str | None = None
    description: str = ""
    link: str = ""
    values: Mapping[str, Any] = field(default_factory=dict)  # go into the form as they are
    untrusted: bool = False  # whether a stranger chose the paths in it
    repro: int | None = None  # which of a bug report's repros
    command: Sequence[str] = ()  # any command, to be run in the source tree
    build: str | None = None  # and what builds that tree

    def refuse(self, kind: str, *names: str) -> None:
        for name in names:
            if getattr(self, name):
                flag = "--with" if name == "attached" else f"--{name}"
                raise BadInputError(f"{flag} does not apply to a {kind} case.")


# One command may draft a case several times, and no hash is known yet to find a download by.
_download_once = cache(download)


def fetch(source: str, home: Home) -> Path:
    if is_url(source):
        return _download_once(source, home)
    path = typed_path(source).absolute()
    if not is_file(path):
        raise BadInputError(f"{source} is not a file.")
    return path


@dataclass(frozen=True)
class Alternative:
    """Another reading of one thing that a report leaves open."""

    flags: str  # that give it
    values: Mapping[str, Any]  # the form's keys


@dataclass
class Draft:
    description: str
    targets: Sequence[Target]
    table: dict[str, Any]  # the same for each target
    own: dict[str, bytes | Path] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    meant_for_gpu: bool = False  # so that a machine with none runs the GPU form all the same
    virtual: dict[str, Any] = field(default_factory=dict)  # the keys of [gpu.virtual]
    taken: set[str] = field(default_factory=set)  # the report's values that `table` already covers
    untrusted: bool = False  # whether a stranger wrote it
    gpu: dict[str, Any] = field(default_factory=dict)  # the keys that differ in the GPU form
    name: str = ""  # of the bug report
    source: str = ""  # where the bug was reported
    found: list[Finding] = field(default_factory=list)  # what a bug report gave, and where
    choices: list[Alternative] = field(default_factory=list)
    inputs: Mapping[str, Declared] | None = None  # of its model, if that can be inspected
    checked: bool = False  # whether it was seen to fail as its report says

    @property
    def is_printed(self) -> bool:
        return printed.has_suffix(self.table.get("files", {}).get(MODEL, {}).get("path", ""))

    @property
    def verifies(self) -> bool:
        """Whether its GPU form is a test that compares the GPU's values with the reference's."""
        program = self.own.get((self.table | self.gpu).get("program", ""))
        return self.table["kind"] == "test" and VERIFY_TEST in str(program)

    def keep_to_gpu(self) -> None:
        if Target.GPU in self.targets:
            self.targets = (Target.GPU,)

    def refer(self, path: Path, link: str, url: str | None = None, key: str | None = None) -> None:
        """Leave a file where it is, known by its hash, with a link to it in the working folder."""
        files = self.table.setdefault("files", {})
        key = key or next(f"data{n}" for n in count(1) if f"data{n}" not in files)
        place = {"url": url} if url else {"path": str(path)}
        files[key] = place | {"sha256": sha256(path)}
        self.table.setdefault("links", {})[link] = key

    def has(self, name: str) -> bool:
        return name in self.own or name in self.table.get("links", {})

    def attach(self, path: Path, name: str) -> None:
        """Put a file in the working folder by this name: as a copy if it is small."""
        if self.has(name):
            return
        if name == FILE_NAME:
            raise BadInputError(f"A case cannot carry a file named {FILE_NAME}.")
        self.warn_if_saved(name)
        if path.stat().st_size > LARGEST_COPY:
            self.refer(path, name)
        else:
            self.own[name] = path

    def warn_if_saved(self, name: str) -> None:
        if name.endswith(".mxr"):
            self.notes.append(
                f"{name} is a saved program. If it is compiled, no commit compiles it again, so a "
                "fault of the compiler shows at every commit or at none. Prefer the ONNX model."
            )
