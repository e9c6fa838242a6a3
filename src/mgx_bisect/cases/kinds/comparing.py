"""The kinds of case that compare a model's shapes, values or interface with what they should be."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.cases.kinds.models import MODEL, external_data, read_model
from mgx_bisect.cases.kinds.runner import RunnerForm
from mgx_bisect.errors import BadInputError
from mgx_bisect.home import Home
from mgx_bisect.migraphx.models import differences
from mgx_bisect.oracles.checks import CheckJudge, CheckResult

if TYPE_CHECKING:
    from mgx_bisect.migraphx.models.tensors import Array, Tensor

_NO_GOOD = CheckResult(
    void="it ran, but only a good revision could say whether the result is right"
)


class ComparingForm(RunnerForm):
    JUDGING: ClassVar[frozenset[str]] = RunnerForm.JUDGING | {"rtol", "atol", "strides", "outputs"}

    rtol: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    atol: float | None = Field(default=None, ge=0, allow_inf_nan=False)

    @property
    def _is_the_reference(self) -> bool:
        return self.device == "ref" and self.precision == "fp32" and not self.passes

    def _compare_with_reference(self, run: Observation) -> CheckResult:
        return self._compare(run, [tensor.values for tensor in tensors_of(run, "reference")])

    def _compare(self, run: Observation, expected: list["Array"]) -> CheckResult:
        from mgx_bisect.migraphx.models.tensors import Tolerance, compare_values

        tolerance = Tolerance(self.rtol, self.atol, self.precision)
        return compare_values(tensors_of(run, "output"), expected, tolerance)


def tensors_of(run: Observation, role: str) -> list["Tensor"]:
    from mgx_bisect.migraphx.models.tensors import decode

    return [tensor for tensor in decode(run.attachment) if tensor.role == role]


class PassesForm(ComparingForm):
    ADDED: ClassVar[frozenset[str]] = ComparingForm.ADDED - {"values"}

    kind: Literal["passes"]
    precision: Literal["fp32"] = "fp32"
    strides: bool = False

    @model_validator(mode="after")
    def _has_passes(self) -> Self:
        if not self.passes:
            raise ValueError("'passes' is missing")
        return self

    @property
    def compiles(self) -> bool:
        return bool(self.lowering_pass)

    def verify(self) -> None:
        if self.lowering_pass and self.device != "gpu":
            raise BadInputError(
                f"{self.lowering_pass} needs the GPU target, so it goes in the GPU form. "
                "--gpu virtual runs that on any machine."
            )

    def options(self) -> Mapping[str, object]:
        return {"values": int(self.values and not self.lowering_pass)}

    def judge(self, any_failure: bool) -> Oracle:
        return CheckJudge(self.rules(), any_failure, self._check, needs_good=False)

    def _check(self, run: Observation, _: Observation | None) -> CheckResult:
        if (result := differences.compare_shapes(run.output, self.strides)).mismatches:
            return result
        if not tensors_of(run, "output"):
            return CheckResult(unchecked=differences.VALUES)
        return self._compare_with_reference(run)


class NumbersForm(ComparingForm):
    kind: Literal["numbers"]
    against: Literal["ref", "onnxruntime", "good", "stored"]
    outputs: str | None = None

    @model_validator(mode="after")
    def _has_values_to_compare(self) -> Self:
        if (self.against == "stored") != bool(self.outputs):
            raise ValueError("'outputs' and against = 'stored' go together")
        if not self.values:
            raise ValueError("a case of numbers checks values, so it takes no --shapes-only")
        return self

    def own_files(self) -> tuple[str, ...]:
        return tuple(name for name in (self.inputs, self.outputs) if name)

    def verify(self) -> None:
        if self.against == "ref" and self._is_the_reference:
            raise BadInputError(
                "On the host this would compare the reference target with itself. Give passes or a "
                "precision, compare with onnxruntime, the good revision or stored outputs, or use "
                "the GPU."
            )
        self._arrays(self.outputs)  # raises if the file is not valid

    def verify_files(self, files: Mapping[str, Path], own: Collection[Path]) -> None:
        super().verify_files(files, own)
        if self.against == "onnxruntime":
            self.run_of_onnxruntime(files)

    def run_of_onnxruntime(self, files: Mapping[str, Path]) -> Observation:
        """Its outputs are the tensors of the role `reference`."""
        if self.is_printed or not read_model(files):
            what = "printed IR" if self.is_printed else files[MODEL].name
            raise BadInputError(
                f"ONNX Runtime reads only ONNX models, so it cannot judge {what}. "
                "Compare --against ref, good or stored outputs."
            )
        from mgx_bisect.migraphx.models.onnxruntime_outputs import outputs_of

        external, feeds = external_data(files, self.links), self.feeds(files)
        outputs = outputs_of(files[MODEL], external, feeds, self.timeout, Home.find())
        return Observation("", Stage.RUN, 0, "", attachment=outputs)

    def _files(self) -> dict[str, Path]:
        """For an oracle, which is given none. They were located when the case was selected."""
        home = Home.find()
        found = {n: file.locate(self._folder, home, True) for n, file in self.files.items()}
        return {name: self.readable_file(path, home) for name, path in found.items() if path}

    def build_targets(self, folder: Path) -> tuple[str, ...]:
        idle = ["migraphx_ref"] if self.against == "onnxruntime" and self.device != "ref" else []
        return tuple(each for each in super().build_targets(folder) if each not in idle)

    @property
    def checks_values(self) -> bool:
        return True

    def options(self) -> Mapping[str, object]:
        return {"reference": int(self.against == "ref")}

    def judge(self, any_failure: bool) -> Oracle:
        return CheckJudge(self.rules(), any_failure, self._check, self.against == "good")

    def _check(self, run: Observation, good: Observation | None) -> CheckResult:
        if self.outputs:
            return self._compare(run, list(self._arrays(self.outputs).values()))
        if self.against == "ref":
            return self._compare_with_reference(run)
        if self.against == "onnxruntime":
            # A reduction judges other models than this one, and gives the run for each.
            theirs = tensors_of(good or self.run_of_onnxruntime(self._files()), "reference")
            return self._compare(run, [tensor.values for tensor in theirs])
        if not good:
            return _NO_GOOD
        return self._compare(run, [tensor.values for tensor in tensors_of(good, "output")])


def _valid_entry(line: str) -> str:
    if not differences.interface_in(line):
        raise ValueError(f"'{line}' is not like 'parameter x = float_type, {{2, 3}}, {{3, 1}}'")
    return line


class InterfaceForm(RunnerForm):
    JUDGING: ClassVar[frozenset[str]] = RunnerForm.JUDGING | {"expected"}

    kind: Literal["interface"]
    offload_copy: bool = False  # only then are the outputs parameters, with names
    expected: tuple[Annotated[str, AfterValidator(_valid_entry)], ...] = ()

    def judge(self, any_failure: bool) -> Oracle:
        return CheckJudge(self.rules(), any_failure, self._check, needs_good=not self.expected)

    def _check(self, run: Observation, good: Observation | None) -> CheckResult:
        read = differences.interface_in
        expected = read(good.output if good else "\n".join(self.expected))
        return differences.compare_interface(read(run.output), expected) if expected else _NO_GOOD
