"""The kinds of case that run a program of the user's own."""

import os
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

    def recipe(self, folder: Path) -> ShellRecipe:
        named = self._named_paths()
        hashes = [(path, sha256(path)) for path in named if _is_script(path)]
        env = tuple(sorted(self.env.items()))
        return ShellRecipe(self.build, digest(hashes), tuple(named), env)

    def _named_paths(self) -> list[Path]:
        """What the commands name outside the tree. System folders are the container's own."""
        words = [self.command] if isinstance(self.command, str) else list(self.command)
        text = " ".join([*words, self.build or ""])
        quoted = re.findall(r"""["'](/[^"']+)["']""", text)
        names = {*words, *quoted, *re.findall(r"""(?<![\w.$})])/[^\s"';|&<>()]+""", text)}
        written = set(re.findall(r""">>?\s*["']?(/[^\s"';|&<>()]+)""", text))
        system = re.compile(r"/+(bin|sbin|usr|lib\w*|etc|dev|proc|sys|run)(/|$)|/+(tmp/*)?$")
        outside = (name for name in names - written if name.startswith("/"))
        return sorted(Path(n) for n in outside if not system.match(n) and os.access(n, os.F_OK))

    def command_line(self, place: Place) -> list[str]:
        return _argv(self.command)

    def rules(self) -> Rules:
        return replace(super().rules(), trust_exit=True)


def _is_script(path: Path) -> bool:
    """Whether to treat a named file as an input. A log that the command appends to is not one."""
    return path.is_file() and path.suffix not in (".log", ".out") and os.access(path, os.R_OK)
