"""Where commands run. A path means the same in a container as on the host."""

import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from mgx_bisect.errors import BrokenEnvironmentError, CancelledError
from mgx_bisect.sandbox.capture import Capture
from mgx_bisect.sandbox.enter_view import FAILED
from mgx_bisect.sandbox.mounts import Mount


@dataclass(frozen=True)
class Context:
    """How the caller cancels work, hears of its progress and limits it."""

    cancel: threading.Event = field(default_factory=threading.Event)
    progress: Callable[[str], None] = lambda _: None
    sharers: int = 1  # how many probes share this machine's cores and memory
    may_build: bool = True  # False makes it an error to need a new image, dependency or full build
    background: bool = False  # whether the work may use only cores that would be idle
    say: Callable[[str], None] = lambda _: None  # what must outlast the line of progress
    # Held during a step that is of no use unless it ends. Whoever cancels may first wait for it.
    finishing: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)
    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()
    timeout: float = math.inf
    network: bool = False
    inherit: bool = False  # on the host, start from the user's whole environment
    keep: Sequence[str] = ()  # patterns whose matches survive when the output is cut
    mounts: Sequence[Mount] = ()
    background: bool = False  # at the lowest priority


@dataclass(frozen=True)
class Execution:
    exit_code: int
    output: str  # stdout and stderr together
    seconds: float
    timed_out: bool = False
    cut: bool = False


@dataclass(frozen=True)
class GpuAccess:
    """What gives commands one GPU and no other."""

    files: Mapping[Path, str]  # device files, and where ROCm looks for each
    groups: Sequence[int]
    env: Mapping[str, str]
    hiding: Mapping[str, str]  # variables that hide the other GPUs, where their files are in reach


class Process(Protocol):
    def wait(self, seconds: float) -> int | None:
        """The exit code, if the process ends within that time."""

    def stop(self) -> None:
        """End the process and all that it started, and pass on the rest of its output."""


class Sandbox(Protocol):
    @property
    def identity(self) -> str:
        """Changes whenever the compilers or libraries do."""

    @property
    def env(self) -> Mapping[str, str]:
        """The environment that every command starts from."""

    @property
    def compiler_check(self) -> str:
        """How ccache tells one compiler from another here."""
        return "mtime"

    @property
    def grants_groups(self) -> bool:
        """Whether a command can be given groups of the host that its user is not in."""
        return False

    @property
    def gpu_advice(self) -> str:
        """What to try if a GPU does not work here."""
        return ""

    def with_gpu(self, access: GpuAccess) -> "Sandbox": ...

    def has(self, program: str) -> bool: ...

    def interact(self, command: Command) -> int:
        """Run a command on the user's terminal. Returns its exit code."""

    def tidy(self) -> None:
        """End what a killed run of this tool left running."""
        return None

    def start(self, command: Command, output: Callable[[bytes], None]) -> Process: ...


def run(
    sandbox: Sandbox,
    command: Command,
    context: Context,
    watch: Callable[[bytes], None] = lambda _: None,
) -> Execution:
    """Run a command to its end or its time limit. Nothing that it started outlives this call."""
    capture = Capture(command.keep)

    def output(chunk: bytes) -> None:
        capture.feed(chunk)
        watch(chunk)

    if context.cancel.is_set():
        raise CancelledError
    process = sandbox.start(replace(command, background=context.background), output)
    began = time.monotonic()
    try:
        while (code := process.wait(0.05)) is None and time.monotonic() - began < command.timeout:
            if context.cancel.is_set():
                raise CancelledError
        seconds = time.monotonic() - began
    finally:
        process.stop()
    if command.mounts and code and capture.text().startswith(FAILED):
        raise BrokenEnvironmentError(capture.text())
    exit_code = 137 if code is None else code
    return Execution(exit_code, capture.text(), seconds, code is None, bool(capture.dropped))
