"""This machine's GPUs, from the kernel driver's topology, and who may use which when."""

import fcntl
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from mgx_bisect.errors import BrokenEnvironmentError, CancelledError
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.toolchains.architectures import ARCHITECTURES

ARCHITECTURE = re.compile(r"gfx[0-9a-f]{3,4}(:[a-z]+[+-])*")
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_TOPOLOGY = "sys/class/kfd/kfd/topology/nodes"


class NoGpuError(BrokenEnvironmentError):
    """No GPU can be used as asked, so the case's host form may serve instead."""


@dataclass(frozen=True)
class Gpu:
    index: int
    arch: str
    minor: int  # of its render node
    node: Path  # its folder in the topology
    root: Path
    position: int = 0  # among the GPUs that the runtime finds when nothing hides any
    uuid: str = ""

    def __str__(self) -> str:
        return f"GPU {self.index} ({self.arch})"

    @property
    def files(self) -> dict[Path, str]:
        """The device files that a process needs, and where ROCm looks for each."""
        names = ("dev/kfd", f"dev/dri/renderD{self.minor}")
        return {self.root / name: f"/{name}" for name in names}

    @property
    def groups(self) -> list[int]:
        """By number, since a name means something else in a container."""
        return sorted({path.stat().st_gid for path in self.files})

    @property
    def driver(self) -> str:
        """Only AMD's packaged driver has a version. The kernel's own goes by the kernel's."""
        stamp = self.root / "sys/module/amdgpu/version"
        return stamp.read_text().strip() if stamp.is_file() else f"Linux {os.uname().release}"

    def obstacle(self, granted_groups: bool) -> str | None:
        """Why it cannot be opened. A container is granted the groups that its user may lack."""
        for path in self.files:
            if not path.exists():
                return f"{path} is missing. If this is a container, give it that device."
            both = stat.S_IRGRP | stat.S_IWGRP
            if not (granted_groups and path.stat().st_mode & both == both) and not _may_open(path):
                return (
                    f"You may not open {path}. Join its group, {path.stat().st_gid}, with "
                    "`sudo usermod -aG render,video $USER`, and log in again."
                )
        return None


def _may_open(path: Path) -> bool:
    return os.access(path, os.R_OK | os.W_OK)


def _root() -> Path:
    return Path(os.environ.get("MGX_BISECT_GPU_ROOT") or "/")


def _architecture(version: int) -> str:
    """The runtime's name for it, which the user can override for a GPU that ROCm does not list."""
    major, minor, stepping = version // 10000, version // 100 % 100, version % 100
    if override := re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", os.environ.get(OVERRIDE, "")):
        major, minor, stepping = map(int, override.groups())
    return f"gfx{major}{minor:x}{stepping:x}"


def find_gpus() -> list[Gpu]:
    """Those that are the user's, numbered as HIP numbers them."""
    gpus = _all_gpus()
    if (listed := os.environ.get("ROCR_VISIBLE_DEVICES")) is not None:
        gpus = _among(gpus, listed)
    if listed := os.environ.get("HIP_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES"):
        gpus = _among(gpus, listed)
    return [replace(gpu, index=index) for index, gpu in enumerate(gpus)]


def _among(gpus: list[Gpu], listed: str) -> list[Gpu]:
    """By number or UUID. As in ROCm, the list ends at the first entry that names no GPU."""
    counted = (gpu for gpu in gpus if gpu.position >= 0)
    names = {name: gpu for i, gpu in enumerate(counted) for name in (str(i), gpu.uuid.lower())}
    entries = (entry.strip().lower() for entry in listed.split(","))
    return list(dict.fromkeys(names[entry] for entry in takewhile(names.__contains__, entries)))


def _all_gpus() -> list[Gpu]:
    gpus: list[Gpu] = []
    for node in sorted((_root() / _TOPOLOGY).glob("[0-9]*"), key=lambda path: int(path.name)):
        try:
            values = dict(re.findall(r"(?m)^(\w+) (\d+)\s*$", (node / "properties").read_text()))
        except OSError:
            continue  # a control group hides this GPU from us
        version, minor = (int(values.get(n, 0)) for n in ("gfx_target_version", "drm_render_minor"))
        if version and minor:
            uuid = f"GPU-{int(values.get('unique_id', 0)):016x}"
            gpus.append(Gpu(len(gpus), _architecture(version), minor, node, _root(), uuid=uuid))
    # The runtime counts only those that it can open. A container may be granted the rest.
    counted = [gpu for gpu in gpus if not gpu.obstacle(False)] or gpus
    return [replace(gpu, position=counted.index(gpu) if gpu in counted else -1) for gpu in gpus]


def suitable(arch: str | None, index: int | None, granted_groups: bool) -> list[Gpu]:
    """The GPUs that may replay a build for this architecture. There is at least one."""
    gpus = find_gpus()
    named = f":{arch}" if arch in ARCHITECTURES else ""
    try_virtual = f"A failure to compile needs no real GPU: pass --gpu virtual{named}."
    if not gpus:
        why = f"{_root() / _TOPOLOGY} lists none. Load the amdgpu driver, or use another machine"
        why = "your *_VISIBLE_DEVICES variables hide them all" if _all_gpus() else why
        raise NoGpuError(f"No AMD GPU was found: {why}. {try_virtual}")
    present = ", ".join(map(str, gpus))
    if index is not None and index >= len(gpus):
        raise NoGpuError(f"There is no GPU {index}. Give --gpu one of: {present}.")
    chosen = gpus if index is None else [gpus[index]]
    wanted = arch.partition(":")[0] if arch else chosen[0].arch
    if not (matching := [gpu for gpu in chosen if gpu.arch == wanted]):
        raise NoGpuError(
            f"Kernels for {wanted} cannot run on {', '.join(map(str, chosen))}. "
            f"Name only one of these, with --gpu: {present}. {try_virtual}"
        )
    if usable := [gpu for gpu in matching if not gpu.obstacle(granted_groups)]:
        return usable
    raise NoGpuError(f"{matching[0]} cannot be used. {matching[0].obstacle(granted_groups)}")


def host_variables(gpu: Gpu) -> dict[str, str]:
    """What hides the other GPUs from a process on the host."""
    return {"ROCR_VISIBLE_DEVICES": str(gpu.position), "HIP_VISIBLE_DEVICES": "0"}


@contextmanager
def reserve(gpus: Sequence[Gpu], context: Context) -> Iterator[Gpu]:
    """The first of them that is free. The lock is on the GPU's own entry in the topology, so it
    holds between users and homes, and the kernel drops it when its holder dies."""
    while True:
        for gpu in gpus:
            with (gpu.node / "properties").open() as entry:
                try:
                    fcntl.flock(entry, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield gpu
                return
        context.progress("waiting for the GPU")
        if context.cancel.wait(0.1):
            raise CancelledError


def local_architectures() -> list[str]:
    return [gpu.arch for gpu in find_gpus()]
