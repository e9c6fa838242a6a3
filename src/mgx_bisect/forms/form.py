"""What every kind of case has in common. A form is one way to show a bug: on the host or a GPU."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    model_validator,
)

from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.errors import BadInputError, explain_invalid
from mgx_bisect.forms.files import File
from mgx_bisect.forms.recipe import BuildRecipe
from mgx_bisect.home import Home
from mgx_bisect.oracles.judge import Judge, Rules
from mgx_bisect.oracles.speed import Metric, SpeedJudge
from mgx_bisect.toolchains import architectures
from mgx_bisect.toolchains.toolchain import Target, Toolchain

_LINK = """
while [ "$1" != -- ]; do
    mkdir -p "./$(dirname "./$2")" && ln -sfn "$1" "./$2" || exit 125
    shift 2
done
shift; exec "$@"
"""


def _check_regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"'{pattern}' is not a regular expression: {error}") from error
    return pattern


Regex = Annotated[str, Field(min_length=1), AfterValidator(_check_regex)]
_Variable = Annotated[str, Field(pattern=r"^[^=\x00]+$")]


@dataclass(frozen=True)
class ReplayPaths:
    """Where things are during a replay."""

    case: Path
    program: Path | None  # the compiled C++ program, if the form has one
    files: Mapping[str, Path]


class Form(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    # These say how to read the output or steer the search, so changing them costs no rerun.
    JUDGING: ClassVar[frozenset[str]] = frozenset(
        {"good", "bad", "expect", "success", "untestable", "note", "suspects", "timeout", "watch"}
        | {"limit", "higher_is_better", "min_change", "arch", "maybe_bad"}
    )
    # Keys that format 1 began without. A case that leaves them out keeps what a sweep stored of it.
    ADDED: ClassVar[frozenset[str]] = frozenset({"arch"})

    _folder: Path = PrivateAttr(default_factory=Path)
    _target: Target = PrivateAttr(default=Target.HOST)
    _virtual: bool = PrivateAttr(default=False)

    kind: str
    good: str | None = None
    bad: str | None = None
    maybe_bad: tuple[str, ...] = ()  # tried in turn, if the case does not fail at `bad`
    expect: Regex | None = None
    success: Regex | None = None
    untestable: Regex | None = None
    note: str = ""
    suspects: tuple[str, ...] = ()
    watch: tuple[str, ...] = ()
    timeout: float = Field(default=600, gt=0, allow_inf_nan=False)
    env: dict[_Variable, str] = {}
    files: dict[str, File] = {}
    links: dict[str, str] = {}  # names in the working folder, each for one of `files`
    metric: Regex | None = None
    limit: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    higher_is_better: bool | None = None
    min_change: float = Field(default=0.02, ge=0, allow_inf_nan=False)
    arch: Annotated[str, AfterValidator(architectures.known)] | None = None  # of the virtual GPU

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for name, file in self.links.items():
            if file not in self.files:
                raise ValueError(f"the link '{name}' is to '{file}', which is not among 'files'")
            if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
                raise ValueError(f"the link '{name}' is outside the working folder")
        if self.limit and not self.measured():
            raise ValueError("'limit' needs a 'metric', or a case of the kind 'speed'")
        if self.expect and self.measured():
            raise ValueError("a measurement is judged by its number, so it takes no 'expect'")
        return self

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str, tables: Sequence[str] = ()) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = explain_invalid(error.errors(), [*cls.model_fields, *tables])
            raise BadInputError(f"{where}: {problems}") from error

    def placed(self, folder: Path, target: Target, virtual: bool = False) -> Self:
        """A copy that knows its case's folder, and which of the case's forms it is."""
        form = self.model_copy()
        form._folder, form._target, form._virtual = folder, target, virtual
        return form

    def verify(self) -> None:
        """Raise `BadInputError` for what is wrong with a placed form."""

    def verify_files(self, files: Mapping[str, Path], own: Collection[Path]) -> None:
        """Likewise for its files, of which `own` are those in the case's folder."""

    def verify_toolchain(self, toolchain: Toolchain) -> None:
        """Likewise for what would fail to build at every commit."""

    def input_keys(
        self, dims: Sequence[str], fills: Sequence[str], files: Mapping[str, Path]
    ) -> dict[str, Any]:
        """The keys that --input-dim and --fill give it."""
        raise BadInputError(f"--input-dim and --fill do not apply to a {self.kind} case.")

    def warnings(self) -> list[str]:
        return []

    def assumptions(self, files: Mapping[str, Path]) -> list[str]:
        """What the tool chose where the case is silent, in sentences."""
        return []

    def caveats(self) -> list[str]:
        """What a verdict of this form does not say, in sentences."""
        return []

    def implied(self, files: Mapping[str, Path]) -> list[str]:
        """The words of the command that come from the case's files, and not from its keys."""
        return []

    @property
    def checks_values(self) -> bool:
        """Whether it is known to need what a GPU computes."""
        return False

    @property
    def may_check_values(self) -> bool:
        """Whether a pass may rest on what it reads from a GPU."""
        return not self.exclusive

    def beyond_virtual_gpu(self) -> str | None:
        """What it checks that only a real GPU can show, if anything."""
        return "a measurement" if self.metric else None

    def measured(self) -> Metric | None:
        """The number that decides the verdict, if one does."""
        if not self.metric:
            return None
        return Metric(
            self.metric, "the metric", "", self.limit, self.higher_is_better, self.min_change
        )

    @property
    def exclusive(self) -> bool:
        """Whether a replay needs the machine to itself."""
        return self.measured() is not None

    def recipe(self, folder: Path) -> BuildRecipe:
        raise NotImplementedError

    def command_line(self, place: ReplayPaths) -> list[str]:
        raise NotImplementedError

    def argv(self, place: ReplayPaths) -> list[str]:
        words = self.command_line(place)
        pairs = [(place.files.get(file), name) for name, file in self.links.items()]
        if links := [str(word) for pair in pairs if pair[0] for word in pair]:
            words = ["sh", "-c", _LINK, "sh", *links, "--", *words]
        return words

    def readable_file(self, path: Path, home: Home) -> Path:
        """One of `files`, in the format that a replay reads."""
        return path

    def derived_files(self, home: Home) -> dict[str, Path]:
        """Files that are made from the case's own, and given to a replay along with `files`."""
        return {}

    def source(self, folder: Path) -> Path | None:
        """The C++ program to compile against each build, if there is one."""
        return None

    def own_files(self) -> tuple[str, ...]:
        """The files that must be in the case's folder."""
        return ()

    def pip_requirements(self) -> tuple[str, ...]:
        return ()

    def rules(self) -> Rules:
        return Rules(expect=self.expect, success=self.success, untestable=self.untestable)

    def oracle(self, any_failure: bool = False) -> Oracle:
        metric = self.measured()
        return SpeedJudge(self.rules(), metric) if metric else self.judge(any_failure)

    def judge(self, any_failure: bool) -> Oracle:
        """The oracle, where no number is measured."""
        return Judge(self.rules(), any_failure)


ShellWords = Annotated[str | tuple[str, ...], Field(min_length=1)]


def shell_words(command: str | tuple[str, ...]) -> list[str]:
    return ["sh", "-c", command] if isinstance(command, str) else list(command)
