"""What the kinds of case share that put a model through `runner.cpp`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from mgx_bisect.cases.kinds.models import EIGHT_BITS, MODEL, ModelForm, read_model
from mgx_bisect.forms.files import sha256
from mgx_bisect.forms.form import ReplayPaths
from mgx_bisect.home import Home, write_atomically
from mgx_bisect.migraphx import ir
from mgx_bisect.migraphx.build.recipe import CORE
from mgx_bisect.migraphx.models import printed
from mgx_bisect.migraphx.models.dimensions import Size, bounds
from mgx_bisect.migraphx.models.passes import Pass
from mgx_bisect.oracles.judge import Rules
from mgx_bisect.text import digest

if TYPE_CHECKING:
    from mgx_bisect.migraphx.models.feeds import Feeds
    from mgx_bisect.migraphx.models.tensors import Array

_PROGRAM = "program"  # printed IR, as the runner reads it


def _valid_pass(text: str) -> str:
    Pass.parse(text)
    return text


class RunnerForm(ModelForm):
    passes: tuple[Annotated[str, AfterValidator(_valid_pass)], ...] = ()
    seed: int = Field(default=0, ge=0, lt=2**63)
    inputs: str | None = None
    offload_copy: bool = True
    fast_math: bool = True

    @model_validator(mode="after")
    def _fits_its_model_and_passes(self) -> Self:
        if self.batch and self.is_printed:
            raise ValueError("printed IR has no open batch size. --input-dim reshapes an input")
        if self.lowering_pass and self.kind != "passes":
            raise ValueError(
                f"the program cannot be compiled after {self.lowering_pass}, which lowers it. "
                "Give only --passes, or leave that pass out"
            )
        return self

    @property
    def lowering_pass(self) -> str | None:
        return next((each.name for each in map(Pass.parse, self.passes) if each.of_target), None)

    def own_files(self) -> tuple[str, ...]:
        return (self.inputs,) if self.inputs else ()

    def _arrays(self, file: str | None) -> dict[str, "Array"]:
        if not file:
            return {}
        from mgx_bisect.migraphx.models.tensors import read_npz

        return read_npz(self._folder / file)

    def named_inputs(self) -> list[str]:
        return [*self.dims, *self.fill, *self._arrays(self.inputs)]

    def _given_dims(self) -> Mapping[str, Sequence[Size]]:
        return {name: array.shape for name, array in self._arrays(self.inputs).items()} | self.dims

    def implied(self, files: Mapping[str, Path]) -> list[str]:
        model, dimensions = read_model(files), self.dimensions(files)
        words = []
        for name, shape in dimensions.shapes.items():
            sizes = [n for size in shape for n in bounds(size)] if dimensions.dynamic else shape
            key = "range" if dimensions.dynamic else "dim"
            words.append(f"{key}={' '.join(map(str, sizes))}@{name}")
        fill = dict.fromkeys(model.ones if model else (), 1.0) | self.fill
        words += [f"fill={value}@{name}" for name, value in fill.items()]
        return words + [f"below={n}@{name}" for name, n in (model.indices if model else {}).items()]

    def feeds(self, files: Mapping[str, Path]) -> "Feeds":
        """What the runner makes of `implied`, for an ONNX model."""
        from mgx_bisect.migraphx.models.feeds import Feeds

        model, told = read_model(files), self.dimensions(files).shapes
        assert model
        shapes = {
            name: [bounds(size)[1] for size in told[name]]
            if told.get(name)
            else [size if isinstance(size, int) else self.batch or 1 for size in declared]
            for name, declared in model.shapes.items()
        }
        fill = dict.fromkeys(model.ones, 1.0) | self.fill
        stored = str((self._folder / self.inputs).resolve()) if self.inputs else None
        return Feeds(shapes, model.integers, self.seed, fill, model.indices, stored)

    def warnings(self) -> list[str]:
        return list(filter(None, (Pass.parse(each).warning for each in self.passes)))

    def build_targets(self, folder: Path) -> tuple[str, ...]:
        parts = {"ref", self.device} if self.is_printed else {"ref", self.device, "onnx"}
        return tuple(sorted({CORE, *(f"migraphx_{name}" for name in parts)}))

    def source(self, folder: Path) -> Path:
        parts = [Path(__file__).with_name("runner.cpp")]
        if self.is_printed:
            parts.insert(0, Path(ir.__file__).with_name("loader.cpp"))
        text = self._prelude() + "".join(part.read_text() for part in parts)
        path = Home.find().cache / "runners" / digest(text) / "runner.cpp"
        if not path.exists():
            write_atomically(path, text)
        return path

    def _prelude(self) -> str:
        """Names only what this case uses, so that a commit which lacks the rest still compiles."""
        passes = [Pass.parse(each) for each in self.passes]
        headers = [each.name for each in passes if not each.of_target]
        if self.precision != "fp32":
            headers.append("quantization")
        calibration = ", t, {inputs()}" if self.precision in EIGHT_BITS else ""
        call = f"migraphx::quantize_{self.precision}(p{calibration});"
        lines = [
            *(f"#include <migraphx/{name}.hpp>" for name in dict.fromkeys(["program", *headers])),
            "template <class F> void each_pass(F f) {",
            *(f"    f({each.expression});" for each in passes),
            "}",
            "template <class F>",
            "void quantize(migraphx::program& p, const migraphx::target& t, F inputs) {",
            "" if self.precision == "fp32" else f"    {call}",
            "}\n",
        ]
        return "\n".join(lines)

    def derived_files(self, home: Home) -> dict[str, Path]:
        files = {"inputs": self._encoded_inputs(self.inputs, home)} if self.inputs else {}
        if self.is_printed and (model := self.files[MODEL].locate(self._folder, home)):
            files[_PROGRAM] = printed.encoded(model, self.dims, self.compiles, home)
        return files

    def _encoded_inputs(self, inputs: str, home: Home) -> Path:
        path = home.cache / "runners" / f"{sha256(self._folder / inputs)}.tensors"
        if not path.exists():
            from mgx_bisect.migraphx.models.tensors import encode

            write_atomically(path, encode(self._arrays(inputs)))
        return path

    def options(self) -> Mapping[str, object]:
        """The runner's options that are particular to the kind."""
        return {}

    def command_line(self, place: ReplayPaths) -> list[str]:
        options = {
            "task": self.kind,
            "model": place.files[_PROGRAM] if self.is_printed else self.model_path(place),
            "target": self.device,
            "seed": self.seed,
            "batch": self.batch,
            # The targets do this first, and the passes rely on it.
            "normalize": int(bool(self.passes) and self.passes[0] != "normalize_ops"),
            "inputs": place.files["inputs"] if self.inputs else None,
            "offload_copy": int(self.offload_copy),
            "fast_math": int(self.fast_math),
            **self.options(),
        }
        return [
            str(place.program),
            *self.implied(place.files),
            *(f"{key}={value}" for key, value in options.items() if value is not None),
        ]

    def rules(self) -> Rules:
        return replace(super().rules(), success=self.success or r"^mgx-bisect: done$")
