"""What a case asks of a build by the user's own command."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from mgx_bisect.forms.recipe import BuildRecipe
from mgx_bisect.toolchains.toolchain import SandboxKind, Toolchain

# These tell one terminal, login or CI job from the next, and do not change what a command does.
_INCIDENTAL_VARIABLES = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|STY|WINDOW(ID)?|DISPLAY|XAUTHORITY|INVOCATION_ID|\w*_PID|"
    r"JOURNAL_STREAM|GPG_TTY|\w*COLOR\w*|PYTEST_CURRENT_TEST|"
    r"(TERM|TMUX|SSH_|XDG_SESSION_|DBUS_|VSCODE_|GNOME_|KITTY_|GITHUB_|RUNNER_|MGX_BISECT_)\w*|"
    r"(ACTIONS_|TRIGGER_|MEMORY_PRESSURE_)\w*"
)


@dataclass(frozen=True)
class ShellRecipe(BuildRecipe):
    """How to build any other repository: one command in the source tree, or none."""

    command: str | None = None
    fingerprint: str = ""  # of what the command may depend on outside the tree
    readable: tuple[Path, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    text: str = field(default="", compare=False)  # of both commands

    @property
    def key(self) -> str:
        return self.fingerprint

    def inherited(self, toolchain: Toolchain) -> dict[str, str]:
        env = os.environ.items() if toolchain.builder is SandboxKind.LOCAL else ()
        return {name: value for name, value in env if not _INCIDENTAL_VARIABLES.fullmatch(name)}

    def kept_for(self, lifetime: Callable[[], str]) -> BuildRecipe:
        return replace(self, fingerprint=lifetime())

    def parallel_advice(self) -> list[str]:
        advice = "Builds run side by side, so only --build may write its outputs outside the tree."
        return [advice] if self.command else []
