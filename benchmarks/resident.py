"""One container for many commands, where starting one for each would take most of the time."""

import math
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path

from mgx_bisect.sandbox.commands import Command, Process
from mgx_bisect.sandbox.container import Image
from mgx_bisect.sandbox.host import Host


@dataclass(frozen=True)
class Resident(Image):
    container: str = ""

    def start(self, command: Command, output: Callable[[bytes], None]) -> Process:
        env = {"LC_ALL": "C.UTF-8", **command.env}
        words = ["docker", "exec", "--workdir", str(command.cwd)]
        words += [*(f"--env={name}={value}" for name, value in env.items()), self.container]
        if math.isfinite(command.timeout):  # ending the client would leave the command running
            words += ["timeout", "--signal=KILL", str(command.timeout + 1)]
        client = Command([*words, *command.argv], Path("/"), inherit=True)
        return Host().start(client, output)


@contextmanager
def resident(image: Image, folders: Sequence[Path]) -> Iterator[Resident]:
    """Its commands see only these folders of the host."""
    with image.engine.home.scratch() as owner:
        idle = Command(["sleep", "infinity"], Path("/"), writable=folders)
        container = image.create(idle, owner.name)
        try:
            subprocess.run(["docker", "start", container], check=True, capture_output=True)
            same = {each.name: getattr(image, each.name) for each in fields(image)}
            yield Resident(**same, container=container)
        finally:
            image.engine.remove(container)
