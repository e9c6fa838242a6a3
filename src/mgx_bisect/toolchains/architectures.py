"""The GPUs that a virtual GPU can be. The figures are from AMD's "GPU hardware specifications"."""

from dataclasses import dataclass

DEFAULT = "gfx1100"


@dataclass(frozen=True)
class Architecture:
    """One product, which stands for all that have its architecture."""

    product: str
    compute_units: int
    wavefront: int
    memory_gib: int
    lds_kib: int = 64  # what one workgroup may use
    chiplets: int = 1
    features: str = ""  # as HIP appends them to the architecture's name

    @property
    def multiprocessors(self) -> int:
        """On RDNA, HIP counts workgroup processors, each of which has two compute units."""
        return self.compute_units // 2 if self.wavefront == 32 else self.compute_units


_INSTINCT = ":sramecc+:xnack-"
ARCHITECTURES = {
    "gfx90a": Architecture("AMD Instinct MI210", 104, 64, 64, features=_INSTINCT),
    "gfx942": Architecture("AMD Instinct MI300X", 304, 64, 192, chiplets=8, features=_INSTINCT),
    "gfx950": Architecture(
        "AMD Instinct MI355X", 256, 64, 288, lds_kib=160, chiplets=8, features=_INSTINCT
    ),
    "gfx1030": Architecture("AMD Radeon PRO W6800", 60, 32, 32),
    "gfx1100": Architecture("AMD Radeon RX 7900 XTX", 96, 32, 24),
    # It shares the host's memory, so the size is that of a common setting.
    "gfx1151": Architecture("AMD Radeon 8060S", 40, 32, 64),
    "gfx1201": Architecture("AMD Radeon AI PRO R9700", 64, 32, 32),
}


def known(arch: str) -> str:
    """The architecture, with any features, if a virtual GPU can have it."""
    if (name := arch.partition(":")[0]) not in ARCHITECTURES:
        listed = ", ".join(f"{each} ({gpu.product})" for each, gpu in ARCHITECTURES.items())
        hint = f" The nearest valid choice is '{near}'." if (near := _nearest(name)) else ""
        raise ValueError(f"there is no virtual '{name}'.{hint} The virtual GPUs are {listed}")
    return arch


def _nearest(name: str) -> str | None:
    """By a product's name, or else in the same family, which is all but the last digit."""
    for arch, gpu in ARCHITECTURES.items():
        if len(name) > 2 and name.lower() in f"{arch} {gpu.product}".lower():
            return arch
    return next((arch for arch in ARCHITECTURES if arch[:-1] == name[:-1]), None)


def closest(arch: str) -> str | None:
    """The virtual GPU of this architecture, or else one of its family."""
    return arch if arch in ARCHITECTURES else _nearest(arch)
