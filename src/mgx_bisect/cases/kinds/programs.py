"""The kinds of case that run a program: the user's own, or a test for MIGraphX's harness."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.cases.kinds.base import MigraphxForm
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.form import Regex, ReplayPaths, ShellWords, shell_words
from mgx_bisect.migraphx import test_binaries
from mgx_bisect.migraphx.build.recipe import CORE
from mgx_bisect.migraphx.test_judge import UnitTestJudge
from mgx_bisect.oracles.judge import Rules
from mgx_bisect.toolchains.toolchain import Target

# What in a program's text shows that it needs a library beyond the core.
_LIBRARY_SIGNS = {
    "migraphx_onnx": r"migraphx/onnx\.hpp",
    "migraphx_tf": r"migraphx/tf\.hpp",
    "migraphx_ref": r'"ref"|migraphx/ref/',
    "migraphx_gpu": r'make_target\("gpu"\)|migraphx/gpu/',
    "migraphx_c": r"migraphx/migraphx\.h",
}
VERIFY_TEST = "verify_program<"
# A test that is not found exits 1, as a failure does.
_NOT_RUN = r"Test case '.*' not found|\] 0 tests ran"
_SKIPPED = r"\[ *SKIPPED *\].*"


def libraries_for(program: Path) -> set[str]:
    text = program.read_text(errors="replace")
    return {name for name, sign in _LIBRARY_SIGNS.items() if re.search(sign, text)}


class CppForm(MigraphxForm):
    kind: Literal["cpp"]
    program: str
    args: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()

    def source(self, folder: Path) -> Path:
        return folder / self.program

    def own_files(self) -> tuple[str, ...]:
        return (self.program,)

    def build_targets(self, folder: Path) -> tuple[str, ...]:
        needed = libraries_for(self.source(folder))
        if self._target is Target.HOST:
            needed.discard("migraphx_gpu")
        if self.measured():
            needed.add("migraphx_ref")  # it is in the key of every stored measurement
        return tuple(sorted({CORE, *self.targets, *needed}))

    def command_line(self, place: ReplayPaths) -> list[str]:
        return [str(place.program), *self.args]


class CommandForm(MigraphxForm):
    kind: Literal["command"]
    command: ShellWords
    success: Regex  # MIGraphX's tools exit 0 on most errors, so an exit code proves nothing
    targets: tuple[str, ...] = ("driver", "migraphx_ref")

    def build_targets(self, folder: Path) -> tuple[str, ...]:
        return tuple(sorted({CORE, *self.targets}))

    def command_line(self, place: ReplayPaths) -> list[str]:
        return shell_words(self.command)


class ScriptForm(MigraphxForm):
    kind: Literal["script"]
    script: str
    args: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()

    def own_files(self) -> tuple[str, ...]:
        return (self.script,)

    def pip_requirements(self) -> tuple[str, ...]:
        return self.requirements

    def build_targets(self, folder: Path) -> tuple[str, ...]:
        return (CORE, "migraphx_py", "migraphx_ref", *self.targets)

    def command_line(self, place: ReplayPaths) -> list[str]:
        return ["python3", "-B", "-u", str(place.case / self.script), *self.args]


class UnitTestForm(MigraphxForm):
    kind: Literal["test"]
    program: str | None = None  # a test file of the case's own
    binary: Annotated[str, Field(pattern=r"^test_[\w.-]+$")] | None = None  # each commit's own
    names: tuple[Annotated[str, Field(pattern=r"^[^-]")], ...] = ()

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.program) == bool(self.binary):
            raise ValueError("it needs either 'program' or 'binary'")
        return self

    def verify(self) -> None:
        if self.binary == "test_verify" and self._target is Target.HOST:
            raise BadInputError("test_verify compares nothing without a GPU, so it needs [gpu].")

    @property
    def checks_values(self) -> bool:
        text = (self._folder / self.program).read_text(errors="replace") if self.program else ""
        verifies = self.binary == "test_verify" or (VERIFY_TEST in text and self.values)
        return verifies or super().checks_values

    def own_files(self) -> tuple[str, ...]:
        return (self.program,) if self.program else ()

    def source(self, folder: Path) -> Path | None:
        return folder / self.program if self.program else None

    def build_targets(self, folder: Path) -> tuple[str, ...]:
        # For a long time test binaries did not depend on the targets that they load.
        own = libraries_for(folder / self.program) if self.program else {"migraphx_ref"}
        gpu = {"migraphx_gpu", "migraphx_ref"} if self._target is Target.GPU else set()
        binary = {self.binary} if self.binary else set()
        return tuple(sorted({CORE, *own - {"migraphx_gpu"}, *gpu, *binary}))

    def command_line(self, place: ReplayPaths) -> list[str]:
        words = test_binaries.command_line(self.binary or str(place.program), self.names)
        return words if self.values else ["env", "MGX_SKIP_VALUES=1", *words]

    def implied(self, files: Mapping[str, Path]) -> list[str]:
        return list(test_binaries.model_folders(self.binary or ""))

    def warnings(self) -> list[str]:
        harness = self._folder / "verify_program.hpp"
        if harness.is_file() and "offload_copy = true" in harness.read_text(errors="replace"):
            return [
                "The case's verify_program.hpp checks less than MIGraphX's own harness does. "
                "Add the case again to get the current one."
            ]
        return []

    def rules(self) -> Rules:
        skipped = _SKIPPED if self.measured() else ""  # a measurement is of all the tests together
        return replace(
            super().rules(),
            success=self.success or r"\] [1-9]\d* tests ran",
            failure=r"\[ +FAILED +\]",
            untestable="|".join(filter(None, [self.untestable, _NOT_RUN, skipped])),
        )

    def judge(self, any_failure: bool) -> Oracle:
        return UnitTestJudge(self.rules(), any_failure)
