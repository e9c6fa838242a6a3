"""What one search has done at each commit, written down and told to the watcher."""

from dataclasses import dataclass, field

from mgx_bisect.bisect.observations import Observation
from mgx_bisect.bisect.planner import Planner
from mgx_bisect.lab.watcher import Watcher


@dataclass
class CommitLog:
    purpose: str
    observations: list[Observation] = field(default_factory=list)
    bracket: tuple[int, int] | None = None  # the positions still in doubt after its first run


class Journal:
    def __init__(self, watcher: Watcher) -> None:
        self.logs: dict[str, CommitLog] = {}
        self._watcher = watcher
        self._pending: list[tuple[Observation, str]] = []
        self._said: set[str] = set()

    def add(self, observation: Observation, purpose: str) -> None:
        """May be called from any thread. The run is told once the planner has taken it in."""
        self._pending.append((observation, purpose))

    def tell(self, planner: Planner, bracket: tuple[int, int]) -> None:
        for observation, purpose in list(self._pending):
            if not planner.knows(observation):
                continue
            self._pending.remove((observation, purpose))
            log = self.logs.setdefault(observation.commit, CommitLog(purpose, bracket=bracket))
            log.observations.append(observation)
            tally = planner.oracle.tally(planner.seen.get(observation.commit) or [observation])
            self._watcher.observed(observation, tally, purpose)

    def say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._watcher.say(text)
