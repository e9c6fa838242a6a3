"""The one place that chooses a device: from --gpu and --gpu-arch, and then from a toolchain."""

from dataclasses import dataclass

from mgx_bisect.bisect.observations import VIRTUAL_GPU
from mgx_bisect.errors import BadInputError
from mgx_bisect.gpu.device import Device
from mgx_bisect.gpu.real import RealGpu
from mgx_bisect.gpu.topology import ARCHITECTURE, NoGpuError
from mgx_bisect.gpu.virtual import VirtualGpu
from mgx_bisect.toolchains.toolchain import Target, Toolchain

# By the word that --gpu starts with.
GPUS: dict[str, type[Device]] = {"": RealGpu, VIRTUAL_GPU: VirtualGpu}


@dataclass(frozen=True)
class GpuChoice:
    kind: str = ""
    arch: str | None = None
    index: int | None = None

    @classmethod
    def parse(cls, gpu: str | None, gpu_arch: str | None = None) -> "GpuChoice":
        named, built = (text if text is None else text.strip().lower() for text in (gpu, gpu_arch))
        kind, colon, rest = (named or "").partition(":")
        index = int(named) if named and named.isdecimal() else None
        if kind and kind in GPUS:
            named = GPUS[kind].architecture(rest, None) if colon else None
        else:
            kind, named = "", named if index is None else None
        takes = f"--gpu takes an index, {''.join(f'{k}, {k}:ARCH' for k in GPUS if k)} or"
        for flag, name, text in ((takes, named, gpu), ("--gpu-arch takes", built, gpu_arch)):
            if name is not None and not ARCHITECTURE.fullmatch(name):
                raise BadInputError(f"{flag} an architecture such as gfx942, not '{text}'.")
        if named and built and named.partition(":")[0] != built.partition(":")[0]:
            raise (NoGpuError if GPUS[kind].needs_gpu else BadInputError)(
                f"Kernels for {built} cannot run on a {named}. Leave out --gpu-arch."
            )
        return cls(kind, built or named, index)

    @property
    def is_virtual(self) -> bool:
        return GPUS[self.kind].is_virtual

    def architecture(self, of_case: str | None) -> str | None:
        return GPUS[self.kind].architecture(self.arch, of_case)


def device_for(toolchain: Toolchain, index: int | None = None) -> Device:
    if toolchain.target is Target.HOST:
        return Device()
    return GPUS[toolchain.gpu_kind](toolchain.arch, index)
