"""What a case asks of a build of MIGraphX."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from mgx_bisect.builders import launcher
from mgx_bisect.forms.recipe import BuildRecipe

CORE = "migraphx"
GPU = "migraphx_gpu"


def libraries_among(targets: Iterable[str]) -> list[str]:
    """Those that a program links to. Each comes before the core, which all of them need."""
    names = [name for name in targets if name.startswith("migraphx_") and name != "migraphx_py"]
    return [*names, CORE]


@dataclass(frozen=True)
class MigraphxRecipe(BuildRecipe):
    """How to build MIGraphX: which CMake targets, and with what switches."""

    relocatable: ClassVar[bool] = True

    targets: tuple[str, ...] = (CORE,)
    optimize: bool = False
    assertions: bool = False
    defines: tuple[tuple[str, str], ...] = ()

    @property
    def key(self) -> str:
        """As version 1 of the store has it."""
        switches = f"optimize={self.optimize}, assertions={self.assertions}"
        return f"Recipe(targets={self.targets!r}, {switches}, defines={self.defines!r})"

    @property
    def sliceable(self) -> bool:
        return True

    @property
    def failure_facts(self) -> dict[str, str]:
        return {"compiler launcher": launcher.version()}

    def needs_python(self, as_released: bool) -> bool:
        return as_released or "migraphx_py" in self.targets

    def caveats(self) -> list[str]:
        advice = (
            "MIGraphX was built without assertions. If the report is of one, pass --assertions."
        )
        return [] if self.assertions else [advice]
