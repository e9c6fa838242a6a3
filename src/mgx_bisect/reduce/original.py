"""The case that is being reduced, and the case that each candidate makes of it."""

import re
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from mgx_bisect.cases.kinds.driver import DriverForm
from mgx_bisect.cases.kinds.models import MODEL, ModelForm, external_data, read_model
from mgx_bisect.cases.kinds.runner import RunnerForm
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.files import without_query
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.home import Home
from mgx_bisect.intake.draft import Draft
from mgx_bisect.intake.inputs.models import LINKED
from mgx_bisect.migraphx.models import printed, tensors
from mgx_bisect.migraphx.models.dimensions import Size
from mgx_bisect.reduce.flags import DriverFlag, given_batch, given_shapes, read_flags
from mgx_bisect.reduce.formats.format import ModelFormat, Written
from mgx_bisect.reduce.formats.ir_format import IrFormat
from mgx_bisect.reduce.formats.onnx_format import OnnxFormat
from mgx_bisect.reduce.search import Candidate
from mgx_bisect.toolchains.toolchain import Target

ONNX_TEXT = "model.onnxtxt"
_MODEL_SUFFIXES = (".onnx", ".onnxtxt", *printed.SUFFIXES)
# These keys have a value that is plainer than any other, which leaving them out gives.
_OPTIONAL_KEYS = ("precision", "inputs", "fast_math", "exhaustive_tune", "batch", "seed")
_OPEN_DIMENSIONS = {"--dim-param", "--default-dyn-dim", "--dyn-input-dim"}


class Original:
    def __init__(self, case: SelectedCase, home: Home) -> None:
        self.case = case
        self.form = case.form
        self._files = case.files(home)
        self._reading = threading.Lock()
        model = read_model(self._files)
        if self.form.measured():
            raise BadInputError(
                f"{case.name} is a measurement, which a smaller model would change. "
                "Only a case that fails can be reduced."
            )
        if not model:
            other = (
                " If its GPU form has one, add --gpu virtual." if case.target is Target.HOST else ""
            )
            raise BadInputError(
                f"The {case.where.replace(', virtual GPU', '')} of {case.name} has no ONNX model "
                f"or printed IR, which is what can be reduced.{other}"
            )
        self._model = model
        self._printed = printed.has_suffix(self._files[MODEL].name)
        args = self.form.args if isinstance(self.form, DriverForm) else ()
        self._flags = list(read_flags(args))
        self._passes = self.form.passes if isinstance(self.form, RunnerForm) else ()

    @property
    def format(self) -> ModelFormat:
        with self._reading:
            return self._format

    @cached_property
    def _format(self) -> ModelFormat:
        if self._printed:
            return IrFormat(self._files[MODEL])
        return OnnxFormat(self._files[MODEL], self._shapes(), self._external_data)

    @cached_property
    def _external_data(self) -> dict[str, Path]:
        return external_data(self._files, self.form.links)

    def _shapes(self) -> dict[str, Sequence[Size]]:
        """As MIGraphX is told them. Where that is not known, named dimensions keep their names."""
        if not isinstance(self.form, ModelForm):
            return {}
        given = {**self.form.dimensions(self._files).shapes, **given_shapes(self._flags)}
        if _OPEN_DIMENSIONS.intersection(flag.name for flag in self._flags):
            return {name: shape for name, shape in given.items() if name in self._model.inputs}
        batch = self.form.batch or given_batch(self._flags) or 1
        return {
            name: given.get(name) or [size if isinstance(size, int) else batch for size in shape]
            for name, shape in self._model.shapes.items()
        }

    @cached_property
    def _table(self) -> dict[str, Any]:
        """Without what tells of the original, and what goes without saying."""
        fields = type(self.form).model_fields
        values = self.form.model_dump(exclude_unset=True, exclude_none=True, exclude={"note"})
        return {
            key: value
            for key, value in values.items()
            if key == "assertions" or value != fields[key].get_default(call_default_factory=True)
        }

    @property
    def file_names(self) -> set[str]:
        """Of the model and its external data, as they were given, without their suffixes."""
        stated = self.form.files[MODEL]
        links = (name for name, file in self.form.links.items() if file == MODEL)
        as_case = self.case.name if self.case.name.endswith(_MODEL_SUFFIXES) else ""
        paths = (stated.path, stated.url, as_case, *links, *self._model.external)
        return {PurePosixPath(without_query(path)).stem for path in paths if path}

    @property
    def options(self) -> list[str]:
        """What a candidate may drop."""
        return [
            *(_of_pass(i) for i in range(len(self._passes))),
            *(_of_flag(i) for i, flag in enumerate(self._flags) if flag.optional),
            *(f"env {name}" for name in self.form.env),
            *(key for key in _OPTIONAL_KEYS if key in self._table),
        ]

    def passes(self, candidate: Candidate) -> list[str]:
        return [x for i, x in enumerate(self._passes) if _of_pass(i) not in candidate.dropped]

    def flags(self, candidate: Candidate) -> list[DriverFlag]:
        return [x for i, x in enumerate(self._flags) if _of_flag(i) not in candidate.dropped]

    def names(self, candidate: Candidate) -> dict[str, str]:
        return candidate.graph.neutral_names() if candidate.renamed else {}

    def written(self, candidate: Candidate, final: bool = False) -> Written:
        return self.format.write(candidate.graph, self.names(candidate), final)

    def draft(self, candidate: Candidate, written: Written) -> Draft:
        table = {key: value for key, value in self._table.items() if key not in candidate.dropped}
        table["env"] = {
            k: v for k, v in self.form.env.items() if f"env {k}" not in candidate.dropped
        }
        draft = Draft("", (self.case.target,), table, untrusted=self.case.untrusted)
        if isinstance(self.form, ModelForm):
            self._set_inputs(draft, candidate)
        if self._passes:
            table["passes"] = self.passes(candidate)
        self._add_other_files(draft)
        self._add_model(draft, written)
        return draft

    def _add_model(self, draft: Draft, written: Written) -> None:
        """A case that reads the model's text can be pasted into a comment."""
        name, links = written.name, draft.table["links"]
        draft.own[name] = written.content
        if written.listing and not self._printed:
            name = ONNX_TEXT
            draft.own[name] = written.listing.encode()
        draft.table["files"][MODEL] = {"path": name}
        if written.external and MODEL not in links.values():
            links[LINKED + name] = MODEL
        for link in [link for link, file in links.items() if file == MODEL]:
            for location, path in written.external.items():
                draft.refer(path, str(PurePosixPath(link).parent / location))

    def as_confirmed(self, table: Mapping[str, Any]) -> dict[str, Any]:
        """The same at less cost, since the original has shown that the driver knows its flags."""
        known = {"MGX_FLAGS_KNOWN": "1"} if isinstance(self.form, DriverForm) else {}
        return {**table, "env": {**table["env"], **known}}

    def as_tried(self, table: Mapping[str, Any], candidate: Candidate) -> dict[str, Any]:
        """With the original's runner too, which is compiled already and can skip passes."""
        count = len(self._passes)
        skipped = [str(i) for i in range(count) if _of_pass(i) in candidate.dropped]
        if not 0 < len(skipped) < count:
            return self.as_confirmed(table)
        env = {**table["env"], "MGX_SKIP_PASSES": f",{','.join(skipped)},"}
        return {**table, "passes": self._passes, "env": env}

    def _set_inputs(self, draft: Draft, candidate: Candidate) -> None:
        assert isinstance(self.form, ModelForm)
        graph, table = candidate.graph, draft.table
        names = self.names(candidate)
        inputs = {name: names.get(name, name) for name in graph.inputs}
        if self._printed:
            before = self.format.graph.values
            same = (name for name in inputs if graph.values[name].shape == before[name].shape)
            table["dims"] = {inputs[n]: self.form.dims[n] for n in same if n in self.form.dims}
        else:
            shapes = {new: graph.values[name].shape or () for name, new in inputs.items()}
            ranged = (s for s in shapes.values() if all(re.fullmatch(r"[\d:]+", str(n)) for n in s))
            dynamic = any(isinstance(size, str) for shape in ranged for size in shape)
            table["dims"] = {name: shape for name, shape in shapes.items() if shape and dynamic}
        # A mask is known by its name, which it may lose.
        fill = dict.fromkeys(self._model.ones, 1) | table.get("fill", {})
        table["fill"] = {inputs[name]: value for name, value in fill.items() if name in inputs}
        if self._flags:
            table["args"] = [w for flag in self.flags(candidate) for w in flag.for_inputs(inputs)]
        if file := table.pop("inputs", None):
            kept = {
                inputs[name]: array
                for name, array in tensors.read_npz(self.case.base / file).items()
                if name in inputs
                and (not graph.values[name].static or array.size == graph.values[name].elements)
            }
            if kept:
                table["inputs"] = "inputs.npz"
                draft.own["inputs.npz"] = tensors.write_npz(kept)

    def _add_other_files(self, draft: Draft) -> None:
        """A program of the user's own may read any of them. MIGraphX's reads those it is told."""
        table, base = draft.table, self.case.base
        plain = isinstance(self.form, ModelForm)
        model = {self._files[MODEL], *self._external_data.values()}
        if stated := self.form.files[MODEL].path:
            model.add((base / stated).resolve())

        def wanted(name: str, path: Path | None) -> bool:
            told = name in table.get("args", ())
            return (not path or path.resolve() not in model) and (told or not plain)

        own = {str(path.relative_to(base)): path for path in self.case.own_paths()}
        draft.own |= {name: path for name, path in own.items() if wanted(name, path)}
        table["links"] = {
            name: file
            for name, file in self.form.links.items()
            if wanted(name, self._files.get(file)) or (file == MODEL and not plain)
        }
        table["files"] = {
            name: file | ({"path": str(self._files[name])} if _outside(file, own) else {})
            for name, file in self._table["files"].items()
            if name != MODEL
            and (wanted(name, self._files.get(name)) or name in table["links"].values())
        }


def _outside(file: Mapping[str, str], own: Mapping[str, Path]) -> bool:
    return "path" in file and file["path"] not in own


def _of_pass(index: int) -> str:
    return f"pass {index}"


def _of_flag(index: int) -> str:
    return f"flag {index}"
