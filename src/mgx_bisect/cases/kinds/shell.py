"""The kind of case that works for any repository."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from mgx_bisect.builders.shell_recipe import ShellRecipe
from mgx_bisect.cases.kinds.base import MigraphxForm
from mgx_bisect.cases.named_files import is_script, named_paths, scripts_on_path
from mgx_bisect.forms.files import sha256
from mgx_bisect.forms.form import ReplayPaths, ShellWords, shell_words
from mgx_bisect.oracles.judge import Rules
from mgx_bisect.text import digest


class ShellForm(MigraphxForm):
    """Both commands run in the commit's source tree. If that is MIGraphX's, it can be traced."""

    kind: Literal["shell"]
    command: ShellWords
    build: str | None = None
    timeout: float = Field(default=3600, gt=0)  # such a command often builds as well

    def recipe(self, folder: Path) -> ShellRecipe:
        words = [*shell_words(self.command), self.build or ""]
        named = named_paths(words)
        scripts = [*filter(is_script, named), *scripts_on_path(words)]
        hashes = [(path, sha256(path)) for path in scripts]
        env = tuple(sorted(self.env.items()))
        return ShellRecipe(self.build, digest(hashes), tuple(named), env, " ".join(words))

    def command_line(self, place: ReplayPaths) -> list[str]:
        return shell_words(self.command)

    def rules(self) -> Rules:
        return replace(super().rules(), trust_exit=True)
