"""What every kind of case has in common. A form is one way to show a bug: on the host or a GPU."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.builders.build import Recipe, ShellRecipe
from mgx_bisect.cases.files import File
from mgx_bisect.cases.judge import Judge, Rules


def _check_regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"'{pattern}' is not a regular expression: {error}") from error
    return pattern


Regex = Annotated[str, Field(min_length=1), AfterValidator(_check_regex)]


@dataclass(frozen=True)
class Place:
    """Where things are during a replay."""

    case: Path
    program: Path | None  # the compiled C++ program, if the form has one
    files: Mapping[str, Path]


class Form(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    # These say how to read the output or steer the search, so changing them costs no rerun.
    JUDGING: ClassVar[frozenset[str]] = frozenset(
        {"good", "bad", "expect", "success", "untestable", "note", "suspects", "timeout", "watch"}
    )
    EXCLUSIVE: ClassVar[bool] = False  # whether a replay needs the machine to itself

    kind: str
    good: str | None = None
    bad: str | None = None
    expect: Regex | None = None
    success: Regex | None = None
    untestable: Regex | None = None
    note: str = ""
    suspects: tuple[str, ...] = ()
    watch: tuple[str, ...] = ()
    timeout: float = Field(default=600, gt=0)
    env: dict[str, str] = {}
    files: dict[str, File] = {}
    optimize: bool = False
    assertions: bool = False
    cmake: dict[str, str] = {}

    def build_targets(self, folder: Path) -> tuple[str, ...]:
        raise NotImplementedError

    def argv(self, place: Place) -> list[str]:
        raise NotImplementedError

    def source(self, folder: Path) -> Path | None:
        """The C++ program to compile against each build, if there is one."""
        return None

    def own_files(self) -> tuple[str, ...]:
        """The files that must be in the case's folder."""
        return ()

    def pip_requirements(self) -> tuple[str, ...]:
        return ()

    def recipe(self, folder: Path) -> Recipe | ShellRecipe:
        defines = tuple(sorted(self.cmake.items()))
        return Recipe(self.build_targets(folder), self.optimize, self.assertions, defines)

    def rules(self) -> Rules:
        return Rules(expect=self.expect, success=self.success, untestable=self.untestable)

    def oracle(self, any_failure: bool = False) -> Oracle:
        return Judge(self.rules(), any_failure)
