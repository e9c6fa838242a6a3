"""What a commit is built with, and the sandbox that has it."""

import os
from dataclasses import dataclass
from enum import StrEnum

from mgx_bisect.builders.local import Host
from mgx_bisect.builders.sandbox import Sandbox, Task
from mgx_bisect.home import Home

DEFAULT_BASE_IMAGE = "debian:13"


class Builder(StrEnum):
    DOCKER = "docker"
    LOCAL = "local"


class Target(StrEnum):
    HOST = "host"
    GPU = "gpu"


@dataclass(frozen=True)
class Toolchain:
    builder: Builder = Builder.DOCKER
    target: Target = Target.HOST
    base_image: str | None = None

    def open(self, home: Home, task: Task) -> Sandbox:
        """The sandbox, with its image built if this is the first use."""
        if self.builder is Builder.LOCAL:
            return Host()
        from mgx_bisect.builders.container import Engine

        engine = Engine(home)
        engine.tidy()
        base = self.base_image or os.environ.get("MGX_BISECT_BASE_IMAGE") or DEFAULT_BASE_IMAGE
        return engine.build("host", base, {}, task)

    def facts(self) -> dict[str, str]:
        """What is recorded with each observation."""
        return {"builder": self.builder, "target": self.target}
