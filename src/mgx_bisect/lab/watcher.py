"""What a run tells whoever is watching it. These methods may be called from any thread."""

from dataclasses import dataclass

from mgx_bisect.bisect.observations import Observation, Tally


@dataclass(frozen=True)
class Progress:
    span: int  # the position of the bad end, counted from the good end
    bracket: tuple[int, int]  # the positions between which the answer lies
    seconds_left: float | None


@dataclass(frozen=True)
class Estimate:
    """What a search has yet to take. A user's own command has no figures until it is timed."""

    probes: int
    seconds: float | None
    provisional_seconds: float | None = None  # until an answer that is still to be confirmed
    disk_bytes: int | None = None  # of the search's builds, from first to last
    left_out: str = ""  # what else may have to be built


class Watcher:
    """Ignores everything. A view overrides what it shows."""

    def say(self, text: str) -> None:
        """Something that the user should know now."""

    def working(self, commit: str, doing: str | None) -> None:
        """What a probe is busy with, or None when it has ended. The commit may be empty."""

    def observed(self, observation: Observation, tally: Tally, purpose: str) -> None:
        """A run has ended, and this is now its commit's verdict."""

    def estimated(self, estimate: Estimate) -> None:
        """Before the first build, and after each step."""

    def narrowed(self, progress: Progress) -> None:
        """The search has taken a step."""
