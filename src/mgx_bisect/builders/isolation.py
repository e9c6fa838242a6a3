"""Keeps one build from what other builds have written outside the tree."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from mgx_bisect.builders.outside import Outside, Written, folders_to_cover, hide, outermost
from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.home import remove_tree
from mgx_bisect.sandbox.commands import Command, Execution
from mgx_bisect.sandbox.mounts import Overlay, View, require_namespace

# What `sudo` says, since no program gains privileges while its writes are logged.
_NEEDS_PRIVILEGES = re.compile(r"no new privileges|effective uid is not 0")


@dataclass
class Isolation:
    """A build may take several attempts: what it writes shows what else must be hidden."""

    outside: Outside
    uppers: Path  # kept with the build
    work: Path
    wanted: bool
    concurrent: bool  # whether other builds may run meanwhile
    overlays: tuple[Overlay, ...] = ()
    exposed: list[Path] = field(default_factory=list)  # other builds' outputs that it could see
    logged: bool = True
    _stale: set[Path] = field(default_factory=set)
    _repeated: bool = False
    _written: Written = field(default_factory=Written)

    @contextmanager
    def attempt(self, command: Command) -> Iterator[Command]:
        self._cover()
        self._written = Written()
        view = with_overlays(command.view, command.cwd, self.overlays)
        with self.outside.logging(self._written) as log:
            yield replace(command, view=view, write_log=log if self.logged else None)

    def _cover(self) -> None:
        known = self.outside.known()
        outputs = known.outputs
        hidden = known.new & outputs | self._stale
        remove_tree(self.uppers)
        self.overlays, self.exposed = (), outermost(outputs)
        if not (self.wanted and outputs):
            return
        covered = folders_to_cover(outputs if self.concurrent else hidden)
        overlays = self.outside.overlays(covered, self.uppers, self.work)
        try:
            require_namespace()
            self.overlays, self.exposed = overlays, hide(hidden, overlays)
        except (OSError, BrokenEnvironmentError):
            self.wanted = False

    def must_repeat(self, execution: Execution) -> bool:
        """A build that fails with overlays, or for being logged, is made again without."""
        if execution.exit_code:
            if self.logged and _NEEDS_PRIVILEGES.search(execution.output):
                self.logged = False
                return True
            self.wanted = self.wanted and not self.overlays
            return bool(self.overlays)
        if not self.wanted:
            return False
        # A file that was there before any build may hold settings. It is hidden only if it is left
        # as another commit's build wrote it.
        known, mine = self.outside.known(), self._written.new | self._written.changed
        stale = known.changed - known.new - mine - self._stale
        covered = {overlay.folder for overlay in self.overlays}
        shared = (p for p in mine & known.outputs if covered.isdisjoint((p, *p.parents)))
        # Only once, since a build may make a file with a new name each time.
        if not self._repeated and (stale or (self.concurrent and any(shared))):
            self._stale, self._repeated = stale, True
            return True
        self.outside.count_as_new(self._stale)
        self.exposed += sorted(stale)
        return False

    @property
    def is_alone(self) -> bool:
        """Whether no other build can have had a part in the last attempt, by way of the outside."""
        return not (self.exposed or (self.concurrent and self._written.outputs))


def with_overlays(view: View | None, tree: Path, overlays: tuple[Overlay, ...]) -> View | None:
    return replace(view or View(tree, tree), overlays=overlays) if overlays else view
