"""The kinds of case that run a program of the user's own."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from mgx_bisect.builders.build import CORE, ShellRecipe
from mgx_bisect.builders.toolchain import Target
from mgx_bisect.cases.files import sha256
from mgx_bisect.cases.form import Form, Place, Regex
from mgx_bisect.cases.judge import Rules
from mgx_bisect.cases.outside import is_script, named_paths, scripts_on_path
from mgx_bisect.text import digest

ShellWords = Annotated[str | tuple[str, ...], Field(min_length=1)]
# What in a program's text shows that it needs a library beyond the core.
_LIBRARY_SIGNS = {
    "migraphx_onnx": r"migraphx/onnx\.hpp",
    "migraphx_tf": r"migraphx/tf\.hpp",
    "migraphx_ref": r'"ref"|migraphx/ref/',
    "migraphx_gpu": r'make_target\("gpu"\)|migraphx/gpu/',
    "migraphx_c": r"migraphx/migraphx\.h",
}


def libraries_for(program: Path) -> set[str]:
    text = program.read_text(errors="replace")
    return {name for name, sign in _LIBRARY_SIGNS.items() if re.search(sign, text)}


def _argv(command: str | tuple[str, ...]) -> list[str]:
    return ["sh", "-c", command] if isinstance(command, str) else list(command)


class CppForm(Form):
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
            needed.add("migraphx_ref")  # rules out a slice, which is linked, and so runs, otherwise
        return tuple(sorted({CORE, *self.targets, *needed}))

    def command_line(self, place: Place) -> list[str]:
        return [str(place.program), *self.args]


class CommandForm(Form):
    kind: Literal["command"]
    command: ShellWords
    success: Regex  # MIGraphX's tools exit 0 on most errors, so an exit code proves nothing
    targets: tuple[str, ...] = ("driver", "migraphx_ref")

    def build_targets(self, folder: Path) -> tuple[str, ...]:
        return tuple(sorted({CORE, *self.targets}))

    def command_line(self, place: Place) -> list[str]:
        return _argv(self.command)


class ScriptForm(Form):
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

    def command_line(self, place: Place) -> list[str]:
        return ["python3", "-B", "-u", str(place.case / self.script), *self.args]


class ShellForm(Form):
    """For any repository: both commands run in the commit's source tree."""

    kind: Literal["shell"]
    command: ShellWords
    build: str | None = None
    timeout: float = Field(default=3600, gt=0)  # such a command often builds as well

    def recipe(self, folder: Path) -> ShellRecipe:
        words = [*_argv(self.command), self.build or ""]
        named = named_paths(words)
        scripts = [*filter(is_script, named), *scripts_on_path(words)]
        hashes = [(path, sha256(path)) for path in scripts]
        env = tuple(sorted(self.env.items()))
        return ShellRecipe(self.build, digest(hashes), tuple(named), env)

    def command_line(self, place: Place) -> list[str]:
        return _argv(self.command)

    def rules(self) -> Rules:
        return replace(super().rules(), trust_exit=True)
