"""Keeps one build from what other builds have written outside the tree."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from mgx_bisect.builders import overlays
from mgx_bisect.builders.outside import Outside, Record
from mgx_bisect.builders.overlays import outermost
from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.home import remove_tree
from mgx_bisect.sandbox.commands import Command, Execution
from mgx_bisect.sandbox.mounts import require_namespace
from mgx_bisect.sandbox.write_log import APPENDED, READS, WRITES

# What `sudo` says, since the kernel logs a user's writes only if they can gain no privileges.
_NEEDS_PRIVILEGES = re.compile(r"no new privileges|effective uid is not 0")
_MOST_REPEATS = 2  # since a build may make a file with a new name each time


@dataclass
class Isolation:
    """A build may take several attempts: what one does shows what else must be hidden."""

    outside: Outside
    uppers: Path  # kept with the build
    work: Path
    wanted: bool
    concurrent: bool  # whether other builds may run meanwhile
    covered: list[Path] = field(default_factory=list)  # the folders that have overlays
    exposed: list[Path] = field(default_factory=list)  # other builds' outputs that it could see
    logs: set[Path] = field(default_factory=set)  # what other builds had only appended to
    _possible: bool = True
    _logged: bool = True
    _repeats: int = 0
    _restored: dict[Path, Path] = field(default_factory=dict)  # with where each is kept
    _unused: set[Path] = field(default_factory=set)
    _written: Record = field(default_factory=Record)

    @contextmanager
    def attempt(self, command: Command) -> Iterator[Command]:
        with self.outside.in_use(), ExitStack() as held:
            record = self.outside.record()
            self._cover(record)
            self._written, self.logs = Record(), record.of(*APPENDED)
            reads = [READS] if self.logs and self.wanted else []
            log = held.enter_context(self.outside.logging(self._written, WRITES, *reads))
            layers = overlays.for_a_build(self.outside, self.covered, self.uppers, self.work)
            view = overlays.with_overlays(command.view, command.cwd, layers)
            yield replace(command, view=view, write_log=log if self._logged else None)

    def _cover(self, record: Record) -> None:
        remove_tree(self.uppers)
        outputs, hidden = outermost(record.outputs), record.made | self._unused
        self.covered, self.exposed, self._restored = [], outputs, {}
        if not (outputs and self.wanted and self._possible):
            return
        covered, exposed = overlays.folders_to_cover(record.outputs), []
        try:
            require_namespace()
            for folder in covered:
                overlays.upper_of(folder, self.uppers).mkdir(parents=True)
            for path in outputs:
                if not (place := overlays.place_of(path, covered, self.uppers)):
                    exposed.append(path)
                elif path in hidden or not os.path.lexists(self.outside.original(path)):
                    overlays.hide(path, place, path in covered)
                else:
                    overlays.restore(self.outside.original(path), place)
                    self._restored[path] = place
            # Python takes bytecode for that of any source with the same size and second.
            for cache in {p.with_name("__pycache__") for p in outputs if p.suffix == ".py"}:
                if place := overlays.place_of(cache, covered, self.uppers):
                    overlays.hide(cache, place, False)
        except (OSError, BrokenEnvironmentError):
            self._possible = False
        else:
            self.covered, self.exposed = covered, exposed

    def must_repeat(self, execution: Execution) -> bool:
        if execution.exit_code and self._logged and _NEEDS_PRIVILEGES.search(execution.output):
            self._logged = False
            return True
        if self._possible and self._repeats < _MOST_REPEATS and self._needs_more_cover(execution):
            self.wanted, self._repeats = True, self._repeats + 1
            return True
        if execution.exit_code and self.covered:
            self._possible = False
            return True
        return False

    def _needs_more_cover(self, execution: Execution) -> bool:
        """A file that other builds rewrite, and that this one neither reads nor writes, is no
        setting. It is an output of the user's own build of some other commit."""
        untouched = set() if execution.exit_code else self._restored.keys() - self._written.keys()
        unused = {path for path in untouched if overlays.is_unread(self._restored[path])}
        self._unused |= unused
        if self.concurrent and not self.covered:
            if execution.exit_code:
                self.outside.take_running()  # since it may have failed on one of their files
            return bool(self.outside.record().outputs and not (self.wanted and self.exposed))
        inherited = self.wanted and not self.logs.isdisjoint(self.outside.record().outputs)
        return bool(unused or inherited or (self.concurrent and self._shared))

    @property
    def _shared(self) -> list[Path]:
        """What the last attempt left on the real disk."""
        left = self._written.keys() & self.outside.record().outputs
        return [path for path in left if not overlays.place_of(path, self.covered, self.uppers)]

    @property
    def is_alone(self) -> bool:
        """Whether no other build can have had a part in it, by way of the outside."""
        return not (self.exposed or self.concurrent)
