"""What MIGraphX adds to every kind of case: its build's switches, its traces and its errors."""

import re
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field

from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.errors import BadInputError, MissingFlagError
from mgx_bisect.forms.form import Form, ReplayPaths
from mgx_bisect.forms.recipe import BuildRecipe
from mgx_bisect.home import Home
from mgx_bisect.migraphx.build.cmake import is_on
from mgx_bisect.migraphx.build.recipe import MigraphxRecipe
from mgx_bisect.migraphx.prerequisites import (
    BEYOND_VIRTUAL_GPU,
    DEVICE_FAULT,
    VIRTUAL_DEVICE_FAULT,
    Prerequisite,
    prerequisite_of,
)
from mgx_bisect.oracles.judge import Judge, Rules
from mgx_bisect.toolchains.toolchain import SandboxKind, Toolchain

# A trace is far longer than a log may be, so it comes back compressed, as the run's result.
_TRACE = """
trace=$MGX_RESULT
export $0 MGX_RESULT="$trace.own"
{ "$@"; echo $? > "$trace.exit"; } 2>&1 | gzip -1 > "$trace"
gzip -dc "$trace" | tail -n 30 | cut -b -4000
exit "$(cat "$trace.exit")"
"""
_OF_PASSES = "MIGRAPHX_TRACE_PASSES=1 MIGRAPHX_GPU_COMPILE_PARALLEL=1"

NEEDS_ONEDNN = (
    "The CPU target needs oneDNN 1 or 2, which the tool's images do not have. Give --base-image "
    "an image that has it, or pass --builder local. If the bug is not in that target, use --ref."
)


# Printed programs, which most commits change, and what the driver says before each step.
_PROGRESS = r"@\d+ = | = @param:|module: \"|Running \[ MIGraphX|Reading: |Quantizing|Allocating"


class MigraphxForm(Form):
    JUDGING: ClassVar[frozenset[str]] = Form.JUDGING | {"needs"}
    ADDED: ClassVar[frozenset[str]] = Form.ADDED | {"trace_values", "needs", "values"}

    needs: Prerequisite | None = None  # unless it is given, what `expect` shows
    optimize: bool | None = None  # by default, only for a measurement
    assertions: bool = False  # unless it is given, whether `expect` is of an assertion
    cmake: dict[str, str] = Field(default_factory=dict)
    trace_values: Literal[0, 2, 3] = 0  # a level of MIGRAPHX_TRACE_EVAL
    trace: bool = False
    values: bool = True  # False if the case is of something else, so that they need not be checked

    @property
    def wants_assertions(self) -> bool:
        if "assertions" in self.model_fields_set:
            return self.assertions
        return bool(re.search(r"(?i)assertion(?!error)", self.expect or ""))

    def build_targets(self, folder: Path) -> tuple[str, ...]:
        raise NotImplementedError

    def recipe(self, folder: Path) -> BuildRecipe:
        defines = tuple(sorted(self.cmake.items()))
        optimize = self.measured() is not None if self.optimize is None else self.optimize
        return MigraphxRecipe(self.build_targets(folder), optimize, self.wants_assertions, defines)

    def verify_toolchain(self, toolchain: Toolchain) -> None:
        ours = toolchain.builder is SandboxKind.DOCKER and not toolchain.base_image
        if ours and is_on(self.cmake.get("MIGRAPHX_ENABLE_CPU", "Off")):
            raise BadInputError(NEEDS_ONEDNN)
        if toolchain.light and self.prerequisite == "mlir":
            problem = "The failure is in MLIR, which the virtual GPU's light build leaves out."
            raise MissingFlagError(problem, "--full-build", meaning="to build rocMLIR too")

    @property
    def prerequisite(self) -> Prerequisite | None:
        return self.needs or prerequisite_of(self.expect or "")

    @property
    def checks_values(self) -> bool:
        return bool(self.trace_values) or self.prerequisite in ("values", "device")

    @property
    def may_check_values(self) -> bool:
        return self.values and super().may_check_values

    def beyond_virtual_gpu(self) -> str | None:
        return BEYOND_VIRTUAL_GPU.get(self.prerequisite) or super().beyond_virtual_gpu()

    def argv(self, place: ReplayPaths) -> list[str]:
        words = super().argv(place)
        if self.trace_values:
            return ["sh", "-c", _TRACE, f"MIGRAPHX_TRACE_EVAL={self.trace_values}", *words]
        return ["sh", "-c", _TRACE, _OF_PASSES, *words] if self.trace else words

    def oracle(self, any_failure: bool = False) -> Oracle:
        if self.trace or self.trace_values:  # the trace is where the outputs would be
            return Judge(self.rules(), any_failure)
        return super().oracle(any_failure)

    def readable_file(self, path: Path, home: Home) -> Path:
        if path.suffix != ".onnxtxt":
            return path
        from mgx_bisect.migraphx.models.onnx_model import from_text

        return from_text(path, home)

    def rules(self) -> Rules:
        rules = replace(super().rules(), ignored=_PROGRESS)
        if self._virtual and self.expect and re.search(DEVICE_FAULT, self.expect):
            return replace(rules, expect=f"{self.expect}|{VIRTUAL_DEVICE_FAULT}")
        return rules
