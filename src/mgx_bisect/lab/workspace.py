"""What one command works with. It is made once, and passed down."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property

from mgx_bisect.git import Repository
from mgx_bisect.home import Home
from mgx_bisect.lab.local import Lab, LabFactory, LocalLab
from mgx_bisect.lab.watcher import Watcher
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.store.database import Store


class Workspace:
    def __init__(
        self, home: Home, watcher: Watcher | None = None, make_lab: LabFactory = LocalLab
    ) -> None:
        self.home = home
        self.watcher = watcher or Watcher()
        self.make_lab = make_lab
        self.name = uuid.uuid4().hex  # tells this command from any other
        self._repositories: dict[str | None, Repository] = {}
        self._labs: dict[str, Lab] = {}
        self.say_once = cache(self.say)

    @cached_property
    def store(self) -> Store:
        return Store(self.home)

    @property
    def is_local(self) -> bool:
        """Whether probes use this machine's GPUs."""
        return self.make_lab is LocalLab

    def say(self, text: str) -> None:
        self.watcher.say(text)

    def repository(self, location: str | None) -> Repository:
        """By default MIGraphX's."""
        if location not in self._repositories:
            with self.working() as context:
                context.progress("opening the repository (the first clone takes a while)")
                self._repositories[location] = Repository.open(location, self.home)
        return self._repositories[location]

    def lab(self, repository: Repository) -> Lab:
        if repository.location not in self._labs:
            self._labs[repository.location] = self.make_lab(self.home, repository)
        return self._labs[repository.location]

    @contextmanager
    def working(
        self,
        commit: str = "",
        purpose: str = "",
        cancel: threading.Event | None = None,
        sharers: int = 1,
    ) -> Iterator[Context]:
        """For work whose progress the watcher shows until the block ends."""

        def progress(doing: str) -> None:
            self.watcher.working(commit, f"{purpose}: {doing}" if purpose else doing)

        try:
            yield Context(cancel or threading.Event(), progress, sharers, say=self.say)
        finally:
            self.watcher.working(commit, None)
