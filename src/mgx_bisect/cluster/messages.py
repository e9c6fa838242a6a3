"""What a client and a worker tell each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mgx_bisect.bisect.observations import Observation
from mgx_bisect.builders.profile import Profile
from mgx_bisect.cluster.file_transfer import FileSet
from mgx_bisect.cluster.probe_files import ProbeFiles
from mgx_bisect.cluster.tool_versions import ToolVersions
from mgx_bisect.errors import Error


@dataclass(frozen=True)
class Client:
    """One command of one client. What a worker learns of a toolchain lasts no longer than that."""

    id: str
    repository: str


@dataclass(frozen=True)
class WorkerState:
    versions: ToolVersions
    commits: list[str]  # those that it was sent last, and so has most likely built


@dataclass(frozen=True)
class PackedBuild:
    """A cached build, for a replay on another host."""

    file_set: FileSet
    manifest: Mapping[str, Any]


@dataclass(frozen=True)
class WorkRequest:
    client: Client
    files: ProbeFiles
    identity: str  # of the toolchain that the client expects
    wants_profile: bool  # even if it has not changed
    cores: float = 0.0
    packed: PackedBuild | None = None


@dataclass(frozen=True)
class WorkReply:
    observation: Observation | None = None  # None for a build that succeeded
    profile: Profile | None = None
    packed: PackedBuild | None = None
    seconds: float = 0.0


class MissingFilesError(Error):
    """The client is to send these file sets, and the commit too if `known` is a list."""

    def __init__(self, keys: list[str], known: list[str] | None = None) -> None:
        super().__init__(keys, known)
        self.keys = keys
        self.known = known
