"""A sandbox whose processes all load some libraries first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mgx_bisect.sandbox.commands import Command, GpuAccess, Process, Sandbox


@dataclass(frozen=True)
class Preloading(Sandbox):
    base: Sandbox
    libraries: Sequence[Path]  # the first one's definitions win
    variables: Mapping[str, str]
    writable: Sequence[Path]

    @property
    def identity(self) -> str:
        return self.base.identity

    @property
    def env(self) -> Mapping[str, str]:
        return self.base.env

    def has(self, program: str) -> bool:
        return self.base.has(program)

    def with_gpu(self, access: GpuAccess) -> Sandbox:
        return replace(self, base=self.base.with_gpu(access))

    def interact(self, command: Command) -> int:
        return self.base.interact(self._preloading(command))

    def start(self, command: Command, output: Callable[[bytes], None]) -> Process:
        return self.base.start(self._preloading(command), output)

    def _preloading(self, command: Command) -> Command:
        # The libraries go by bare names, since LD_PRELOAD cannot hold a path with a space.
        folders = list(dict.fromkeys(path.parent for path in self.libraries))
        ours = {
            "LD_PRELOAD": ":".join(path.name for path in self.libraries),
            "LD_LIBRARY_PATH": ":".join(map(str, folders)),
        }
        given = {**self.base.env, **command.env}
        env = {name: ":".join(filter(None, [ours[name], given.get(name)])) for name in ours}
        return replace(
            command,
            env={**command.env, **self.variables, **env},
            readable=[*command.readable, *folders],
            writable=[*command.writable, *self.writable],
        )
