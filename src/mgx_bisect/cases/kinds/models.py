"""What every kind of case with a model has: the file, and its inputs' shapes and values."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, FiniteFloat, PositiveInt, model_validator

from mgx_bisect.cases.kinds.base import MigraphxForm
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.form import ReplayPaths
from mgx_bisect.migraphx.models import printed
from mgx_bisect.migraphx.models.dimensions import Dimensions, Size, ValidSize, parse_dims
from mgx_bisect.toolchains.toolchain import Target

if TYPE_CHECKING:
    from mgx_bisect.migraphx.models.onnx_model import Model

MODEL = "model"
Precision = Literal["fp32", "fp16", "bf16", "int8", "fp8"]
EIGHT_BITS = ("int8", "fp8")
PRECISIONS = ("fp16", "bf16", *EIGHT_BITS)  # for which the driver has a flag
ONLY_REFERENCE = (
    "The host form compiles for the reference target, so it says nothing of the GPU "
    "compiler. --gpu virtual tests that on any machine, if the case has a GPU form."
)


def parse_fill(text: str) -> tuple[str, float]:
    name, equals, number = text.rpartition("=")
    if not equals:
        raise BadInputError(f"--fill takes NAME=VALUE, not '{text}'.")
    try:
        return name, float(number)
    except ValueError as error:
        raise BadInputError(f"--fill takes a number, not '{number}'.") from error


def read_model(files: Mapping[str, Path]) -> "Model | None":
    """The file named `model`, if it is ONNX or printed IR. No other format can be inspected."""
    if MODEL in files and printed.has_suffix(files[MODEL].name):
        return printed.model_of(files[MODEL])
    if MODEL not in files or files[MODEL].suffix.lower() != ".onnx":
        return None
    from mgx_bisect.migraphx.models.onnx_model import Model

    return Model.read(files[MODEL])


def external_data(files: Mapping[str, Path], links: Mapping[str, str]) -> dict[str, Path]:
    """The model's files of weights, by their location in it."""
    model = read_model(files)
    beside = next((PurePosixPath(n).parent for n, file in links.items() if file == MODEL), None)
    return {
        name: files[links[str(beside / name)]]
        if beside and str(beside / name) in links
        else files[MODEL].parent / name
        for name in (model.external if model else ())
    }


class ModelForm(MigraphxForm):
    """What every kind with a model has. The model is the file named `model`."""

    dims: dict[str, tuple[ValidSize, ...]] = Field(default_factory=dict)  # of inputs, or by name
    batch: PositiveInt | None = None
    fill: dict[str, FiniteFloat] = Field(default_factory=dict)
    precision: Precision = "fp32"

    @model_validator(mode="after")
    def _has_model(self) -> Self:
        if self.needs_model and not ((file := self.files.get(MODEL)) and (file.path or file.url)):
            raise ValueError("it needs a model, such as files.model = { path = 'model.onnx' }")
        return self

    @property
    def needs_model(self) -> bool:
        return True

    @property
    def is_printed(self) -> bool:
        """Whether the model is printed IR."""
        file = self.files.get(MODEL)
        return bool(file and printed.has_suffix(file.path or file.url or ""))

    @property
    def compiles(self) -> bool:
        """Whether the model goes through a target's passes, from their start."""
        return True

    def operators(self, files: Mapping[str, Path]) -> list[str]:
        """Those that the model names, and that are looked up by name when it is loaded."""
        return printed.read(files[MODEL], self.compiles).operators if self.is_printed else []

    @property
    def device(self) -> str:
        return "gpu" if self._target is Target.GPU else "ref"

    def named_inputs(self) -> list[str]:
        """The names that must be inputs of the model, since MIGraphX ignores any that is not."""
        return list(self.dims)

    def _given_dims(self) -> Mapping[str, Sequence[Size]]:
        return self.dims

    def dimensions(self, files: Mapping[str, Path]) -> Dimensions:
        if self.is_printed:  # which leaves none open
            return Dimensions({}, {})
        model = read_model(files)
        shapes, fitting = (model.shapes, model.fitting) if model else ({}, {})
        return Dimensions.of(shapes, self._given_dims(), self.batch, fitting)

    def assumptions(self, files: Mapping[str, Path]) -> list[str]:
        model = read_model(files)
        doubts = model.doubts(self._given_dims()) if model else []
        if self.is_printed:
            return [*printed.read(files[MODEL], self.compiles).notes, *doubts]
        return [*self.dimensions(files).notes, *doubts]

    def verify_files(self, files: Mapping[str, Path], own: Collection[Path]) -> None:
        if not (model := read_model(files)):
            return
        model.require_dims(self.dims)
        model.require_inputs(name for name in self.named_inputs() if name not in self.dims)
        model.require_inputs(self.fill)
        for name in model.external:
            if (link := self._model_link) is not None:
                there = f"{link.rpartition('/')[0]}/{name}".lstrip("/") in self.links
            else:
                there = files[MODEL].parent / name in own
            if not there:
                raise BadInputError(
                    f"The model keeps weights in {name}, which the case does not track. "
                    "`mgx-bisect case add` writes the 'files' and 'links' that it needs."
                )

    def input_keys(
        self, dims: Sequence[str], fills: Sequence[str], files: Mapping[str, Path]
    ) -> dict[str, Any]:
        given = dict(map(parse_dims, dims))
        if model := read_model(files):
            model.require_ranks(given)
        return {"dims": self.dims | given, "fill": self.fill | dict(map(parse_fill, fills))}

    @property
    def _model_link(self) -> str | None:
        return next((name for name, file in self.links.items() if file == MODEL), None)

    def model_path(self, place: ReplayPaths) -> str:
        """Through its link if it has one, for that is where its external data lies beside it."""
        return str(place.files[MODEL]) if self._model_link is None else self._model_link
