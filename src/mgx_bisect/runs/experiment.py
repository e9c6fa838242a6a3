"""One case under one set of conditions, observed at any commit and remembered."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mgx_bisect.builders.build import Order, ShellRecipe
from mgx_bisect.builders.sandbox import Task
from mgx_bisect.builders.toolchain import Builder, Toolchain
from mgx_bisect.cases.case import Repro
from mgx_bisect.cases.replay import sieve
from mgx_bisect.errors import BadInputError, CancelledError
from mgx_bisect.git import Patch, Repository
from mgx_bisect.lab import Job, Lab
from mgx_bisect.observations import Observation
from mgx_bisect.store import Store
from mgx_bisect.text import digest

# These tell one terminal, login or CI job from the next, and do not change what a command does.
_INCIDENTAL_VARIABLES = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|STY|WINDOW(ID)?|DISPLAY|XAUTHORITY|INVOCATION_ID|\w*_PID|"
    r"JOURNAL_STREAM|GPG_TTY|\w*COLOR\w*|PYTEST_CURRENT_TEST|"
    r"(TERM|TMUX|SSH_|XDG_SESSION_|DBUS_|VSCODE_|GNOME_|KITTY_|GITHUB_|RUNNER_|MGX_BISECT_)\w*"
)


@dataclass(frozen=True)
class Experiment:
    store: Store
    repository: Repository
    lab: Lab
    repro: Repro
    toolchain: Toolchain
    patches: tuple[Patch, ...] = ()

    def prepare(self, task: Task) -> None:
        """Get the toolchain ready, so that a broken environment shows before any build."""
        self.store.home.require_space()
        self.lab.identity(self.toolchain, task)

    def _conditions(self) -> str:
        """All that an observation depends on, other than the commit and the toolchain."""
        recipe = self.repro.form.recipe(self.repro.base)
        inherits = isinstance(recipe, ShellRecipe) and self.toolchain.builder is Builder.LOCAL
        env = os.environ.items() if inherits else ()
        inherited = {
            name: value for name, value in env if not _INCIDENTAL_VARIABLES.fullmatch(name)
        }
        inputs = recipe.fingerprint if isinstance(recipe, ShellRecipe) else recipe
        patches = [patch.diff for patch in self.patches]
        return digest(self.repro.fingerprint(self.store.home), inputs, patches, inherited)

    @cached_property
    def subject(self) -> str:
        """The store's key for this experiment."""
        identity = self.lab.identity(self.toolchain, Task())
        return digest(self._conditions(), identity, self.toolchain.facts())

    @cached_property
    def _fingerprint(self) -> str:
        return self.repro.fingerprint(self.store.home)

    def job(self, commit: str, exact: bool = True) -> Job:
        return Job(self.repro, replace(self._order, commit=commit), exact)

    @cached_property
    def _order(self) -> Order:
        recipe = self.repro.form.recipe(self.repro.base)
        if isinstance(recipe, ShellRecipe):
            # Such a build may depend on anything that the run does, so it is kept no longer.
            lifetime = digest(self.subject, self.store.fresh_start(self.subject))
            recipe = replace(recipe, fingerprint=lifetime)
        return Order("", recipe, self.toolchain, self.patches)

    def stored(self, commits: Sequence[str]) -> list[Observation]:
        """What was observed before, and would be again under the present limit and patterns."""
        limit, kept = self.repro.form.timeout, ("", sieve(self.repro))
        return [
            each
            for each in self.store.observations(self.subject, commits)
            if each.sieve in kept and (each.run_seconds >= limit) == each.timed_out
        ]

    def observe(self, commit: str, task: Task, exact: bool = True) -> Observation:
        subject, fingerprint = self.subject, self._fingerprint
        observation = self.lab.observe(self.job(commit, exact), task)
        if task.cancel.is_set():
            raise CancelledError
        if self.repro.fingerprint(self.store.home) != fingerprint:
            raise BadInputError(
                f"The files of the case {self.repro.name} changed while it ran. Run it again."
            )
        return self.store.add(subject, observation)
