"""The kind of case that runs `migraphx-driver`, which exits 0 on nearly every error."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.cases.kinds.base import NEEDS_ONEDNN
from mgx_bisect.cases.kinds.compiling import CompileForm, from_driver
from mgx_bisect.cases.kinds.models import EIGHT_BITS, MODEL, ONLY_REFERENCE, ModelForm, read_model
from mgx_bisect.forms.form import Form, ReplayPaths
from mgx_bisect.migraphx.build.recipe import CORE
from mgx_bisect.migraphx.models.dimensions import Dimensions, Size, bounds
from mgx_bisect.oracles.checks import HeadlineJudge
from mgx_bisect.oracles.judge import Rules

Action = Literal["read", "params", "compile", "run", "verify", "perf", "time"]
DEVICE_FLAGS = ("--gpu", "--ref", "--cpu")
UNCOMPILED = ("read", "params")
_UNEVALUATED = (*UNCOMPILED, "compile")
# No pattern is anchored: from b0577f62bb on, lines start with a time, a level and a place.
_SUCCESS = {
    "verify": r"MIGraphX verification passed successfully",
    "perf": r"Total time: ",
    "time": r"Total time: ",
}
_COMPLETE = r"\] Complete\b"
_FAILED = r"FAILED:"  # what follows is written apart, and the other stream can come between
_SHAPES = "Shape mismatch"
_REFUSED = (
    r"error: .*(?:\n.*){0,12}?\n.*USAGE:|USAGE:|is not a valid command|Unknown pass: |"
    r"Program version mismatch"
)
_FILE_MISSING = (
    r"Failure opening file: |Dynamic loading or symbol lookup failed with \S*libmigraphx|"
    r"find a viable version of python"
)
# A flag that takes a list, such as --fill1, silently swallows an unknown flag that follows it.
# A reduction sets MGX_FLAGS_KNOWN, since its tries have only flags that the original case passed.
_IF_FLAGS_ARE_KNOWN = r"""
if [ -z "$MGX_FLAGS_KNOWN" ] && help=$("$1" "$2" --help 2>&1); then
    known=" $(printf %s "$help" | tr -cs 'a-zA-Z0-9_-' ' ') "
    for word; do
        case $word in -[a-zA-Z-]*)
            case $known in *" $word "*) ;; *)
                echo "error: this driver's $2 command has no flag $word"; exit 125
            esac
        esac
    done
fi
exec "$@"
"""
# A driver with no Python loader reads a .py model as an empty program, which always passes.
_IF_PYTHON_LOADS = r"""
if read=$(migraphx-driver read "$0" 2>&1) && ! printf %s "$read" | grep -q ' = .* -> '; then
    echo "error: this driver reads $0 as an empty program. It may have no Python loader."; exit 125
fi
exec "$@"
"""
_IF_MODEL_IS_MADE = """
python3 -B "$0" || { echo "error: the script that makes the model failed"; exit 125; }
exec "$@"
"""
_SHAPE_FLAGS = ("--input-dim", "--dyn-input-dim")
_VALUE_FLAGS = ("--load-arg", "--fill0", "--fill1")
_OWN_DIMENSIONS = {"--dim-param", "--default-dyn-dim", "--dyn-input-dim"}


class DriverForm(ModelForm):
    ADDED: ClassVar[frozenset[str]] = ModelForm.ADDED | {"fill", "requirements", "make_model"}

    kind: Literal["driver"]
    action: Action = "verify"
    args: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()  # what a model in Python, or `make_model`, imports
    make_model: str | None = None  # a script that saves the model that `args` names

    @classmethod
    def parse(  # type: ignore[override]
        cls, values: Mapping[str, Any], where: str, tables: Sequence[str] = ()
    ) -> Form:
        """The driver cannot read printed IR, so such a case is of the kind that imitates it."""
        form = super().parse(values, where, tables)
        return CompileForm.parse(from_driver(values), where, tables) if form.is_printed else form

    @model_validator(mode="after")
    def _fills_as_the_driver_can(self) -> Self:
        if others := [name for name, value in self.fill.items() if value not in (0, 1)]:
            raise ValueError(
                f"the driver fills an input only with 0 or 1. For another value of '{others[0]}', "
                "make a case with `case add` and --check or --passes"
            )
        return self

    @property
    def needs_model(self) -> bool:
        return not ("--test" in self.args or self.make_model)

    @property
    def _action(self) -> Action:
        """`verify` takes the flags for eight bits, and does not quantize."""
        idle = self.precision in EIGHT_BITS or not (self.values or _SHAPES in (self.expect or ""))
        return "run" if self.action == "verify" and idle else self.action

    @property
    def _is_python(self) -> bool:
        file = self.files.get(MODEL)
        return bool(file and re.search(r"(?i)\.py([?#]|$)", file.path or file.url or ""))

    def _named_by(self, flags: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
        """Each input that `args` names after one of these flags, and the words that follow it."""
        flag = ""
        for i, word in enumerate(self.args):
            if word.startswith("-"):
                flag = word
            elif flag in flags and (word.startswith("@") or flag.startswith("--fill")):
                rest = re.split(r" [@-]", " " + " ".join(self.args[i + 1 :]))[0]
                yield word.removeprefix("@"), rest.split()

    def named_inputs(self) -> list[str]:
        names = [*self.dims, *dict(self._named_by([*_SHAPE_FLAGS, *_VALUE_FLAGS]))]
        # Compiling adds parameters of its own.
        return [name for name in names if "#output_" not in name]

    def _given_dims(self) -> Mapping[str, Sequence[Size]]:
        pasted = {
            name: [int(word) for word in words if word.isdecimal()]
            for name, words in self._named_by(_SHAPE_FLAGS)
        }
        return {**pasted, **self.dims}

    def assumptions(self, files: Mapping[str, Path]) -> list[str]:
        return [] if _OWN_DIMENSIONS & set(self.args) else super().assumptions(files)

    def dimensions(self, files: Mapping[str, Path]) -> Dimensions:
        """A pasted command's own flags hold. What they leave open is treated as any other."""
        if not (model := read_model(files)) or _OWN_DIMENSIONS & set(self.args):
            return Dimensions(self.dims, {})
        pasted = dict(self._named_by(_SHAPE_FLAGS))
        batches = (int(b) for a, b in pairwise(self.args) if a == "--batch" and b.isdecimal())
        found = Dimensions.of(
            model.shapes, self._given_dims(), self.batch or next(batches, None), model.fitting
        )
        return Dimensions({n: s for n, s in found.shapes.items() if n not in pasted}, found.assumed)

    def implied(self, files: Mapping[str, Path]) -> list[str]:
        shapes = self.dimensions(files).shapes
        other_shapes = [str(shapes)] if shapes != self.dims else []
        other_action = [self._action] if self._action != self.action else []
        loader = ["python"] if self._is_python else []
        return [*other_shapes, *other_action, *self._fills(files), *loader]

    def _fills(self, files: Mapping[str, Path]) -> list[str]:
        """The driver's own integers are too large for an index, and make no mask."""
        if self._action in UNCOMPILED:
            return []
        fill: dict[str, float] = {}
        if (model := read_model(files)) and (self._action != "compile" or self._calibrates):
            valid = dict.fromkeys(model.indices, 0) | dict.fromkeys(model.ones, 1)
            given = dict(self._named_by(_VALUE_FLAGS))
            fill = {name: value for name, value in valid.items() if name not in given}
        return [w for name, n in (fill | self.fill).items() for w in (f"--fill{n:.0f}", name)]

    @property
    def _calibrates(self) -> bool:
        return any(self.precision == name or f"--{name}" in self.args for name in EIGHT_BITS)

    def _shapes(self, files: Mapping[str, Path]) -> list[str]:
        found = self.dimensions(files)
        if not found.dynamic:
            words = [str(w) for name, lens in found.shapes.items() for w in (f"@{name}", *lens)]
            batch = ["--batch", str(self.batch)] if self.batch else []
            return [*batch, "--input-dim", *words] if words else batch
        words = [w for name, lens in found.shapes.items() for w in (f"@{name}", _as_json(lens))]
        # The driver runs a model with this size for each of its dynamic dimensions.
        least = max(
            bounds(s)[0] for lens in found.shapes.values() for s in lens if isinstance(s, str)
        )
        return ["--batch", str(self.batch or least), "--dyn-input-dim", *words]

    def warnings(self) -> list[str]:
        if "--cpu" in self.args:
            return [NEEDS_ONEDNN]
        if self._action != self.action and self.values:
            return [
                f"The driver's verify does not quantize to {self.precision}, so the model is only "
                "compiled and run. --check numbers compares its values."
            ]
        ignored = [f"--{name}" for name in EIGHT_BITS if f"--{name}" in self.args]
        if ignored and self.action == "verify":
            return [
                f"The driver's verify ignores {ignored[0]}, so this tests fp32, as the reporter's "
                f"command did. --check numbers --precision {ignored[0][2:]} quantizes."
            ]
        return []

    def caveats(self) -> list[str]:
        caveats = [] if "--cpu" in self.args else self.warnings()
        if self._virtual and self._action == "run" and not self.expect:
            caveats.append("The model was only compiled and run. Its outputs were not compared.")
        elif self._virtual and self._action in ("perf", "time"):
            caveats.append(
                f"The driver's {self._action} was judged only by what a virtual GPU can show, and "
                "the times that it prints mean nothing."
            )
        elif self.device == "ref" and self._action not in UNCOMPILED and "--cpu" not in self.args:
            caveats.append(ONLY_REFERENCE)
        return caveats

    @property
    def checks_values(self) -> bool:
        """With no failure to expect, a run may be of a kernel's fault."""
        sought = self.values and (not self.expect or "FAILED" in self.expect)
        return (self._action in ("run", "verify") and sought) or super().checks_values

    @property
    def may_check_values(self) -> bool:
        reads = self._action in ("run", "verify") or self.expect or self.success
        return bool(reads) and self._action not in _UNEVALUATED and super().may_check_values

    def beyond_virtual_gpu(self) -> str | None:
        if self.metric and self._action in _UNEVALUATED:
            return None
        return "run time" if self.metric else super().beyond_virtual_gpu()

    def own_files(self) -> tuple[str, ...]:
        return (self.make_model,) if self.make_model else ()

    def pip_requirements(self) -> tuple[str, ...]:
        return self.requirements

    def build_targets(self, folder: Path) -> tuple[str, ...]:
        parts = {"ref", self.device, *(arg[2:] for arg in self.args if arg in DEVICE_FLAGS)}
        maker = (folder / self.make_model).read_text(errors="replace") if self.make_model else ""
        if self._is_python or re.search(r"(?m)^\s*(?:import|from) .*\bmigraphx\b", maker):
            parts.add("py")
        return tuple(sorted({CORE, "driver", *(f"migraphx_{name}" for name in parts)}))

    def command_line(self, place: ReplayPaths) -> list[str]:
        # The model comes first, since a flag such as --input-dim would swallow it.
        model = [self.model_path(place)] if MODEL in place.files else []
        words = ["migraphx-driver", self._action, *model, *self.args]
        # The driver's default is whichever target the build has.
        if self.action not in UNCOMPILED and not set(self.args) & set(DEVICE_FLAGS):
            words.append(f"--{self.device}")
        if self.precision != "fp32":
            words.append(f"--{self.precision}")
        words += [*self._shapes(place.files), *self._fills(place.files)]
        words = ["sh", "-c", _IF_FLAGS_ARE_KNOWN, "sh", *words]
        if self.make_model:
            words = ["sh", "-c", _IF_MODEL_IS_MADE, str(place.case / self.make_model), *words]
        return ["sh", "-c", _IF_PYTHON_LOADS, *model, *words] if self._is_python else words

    def rules(self) -> Rules:
        excuses = (self.untestable, _REFUSED, None if self.expect else _FILE_MISSING)
        success, failure = self.success or _SUCCESS.get(self._action, _COMPLETE), _FAILED
        if self._action == "verify" and not self.values:
            success, failure = _COMPLETE, f"{_SHAPES}|Exception: "
        untestable = "|".join(filter(None, excuses))
        return replace(super().rules(), success=success, failure=failure, untestable=untestable)

    def judge(self, any_failure: bool) -> Oracle:
        return HeadlineJudge(self.rules(), any_failure, _SHAPES, r"RMS Error", _FAILED)


def _as_json(lens: Sequence[Size]) -> str:
    sizes = (s if isinstance(s, int) else "{{min:{}, max:{}}}".format(*bounds(s)) for s in lens)
    return f"[{', '.join(map(str, sizes))}]"
