"""The kind of case that runs `migraphx-driver`, which exits 0 on nearly every error."""

from pathlib import Path
from typing import Literal

from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.builders.build import CORE
from mgx_bisect.cases.checks import Headlined
from mgx_bisect.cases.form import Place
from mgx_bisect.cases.judge import Rules
from mgx_bisect.cases.models import MODEL, ModelForm

Action = Literal["read", "params", "compile", "run", "verify", "perf", "time"]
DEVICE_FLAGS = ("--gpu", "--ref", "--cpu")
UNCOMPILED = ("read", "params")
# No pattern is anchored: from b0577f62bb on, lines start with a time, a level and a place.
_SUCCESS = {
    "verify": r"MIGraphX verification passed successfully",
    "perf": r"Total time: ",
    "time": r"Total time: ",
}
_COMPLETE = r"\] Complete\b"
_REFUSED = (
    r"error: .*(?:\n.*){0,12}?\n.*USAGE:|USAGE:|is not a valid command|Unknown pass: |"
    r"Program version mismatch"
)
_NO_FILE = r"Failure opening file: "
# A flag that takes a list, such as --fill1, silently swallows an unknown flag that follows it.
_IF_FLAGS_ARE_KNOWN = r"""
if help=$("$1" "$2" --help 2>&1); then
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
_NAME_INPUTS = ("--input-dim", "--dyn-input-dim", "--load-arg", "--fill0", "--fill1")


class DriverForm(ModelForm):
    kind: Literal["driver"]
    action: Action = "verify"
    args: tuple[str, ...] = ()

    @property
    def needs_model(self) -> bool:
        return "--test" not in self.args

    def named_inputs(self) -> list[str]:
        names, flag = list(self.dims), ""
        for word in self.args:
            if word.startswith("-"):
                flag = word
            elif flag in _NAME_INPUTS and (word.startswith("@") or flag.startswith("--fill")):
                names.append(word.removeprefix("@"))
        # Compiling adds parameters of its own.
        return [name for name in names if "#output_" not in name]

    def build_targets(self, folder: Path) -> tuple[str, ...]:
        devices = {"ref", self.device, *(arg[2:] for arg in self.args if arg in DEVICE_FLAGS)}
        return tuple(sorted({CORE, "driver", *(f"migraphx_{name}" for name in devices)}))

    def command_line(self, place: Place) -> list[str]:
        # The model comes first, since a flag such as --input-dim would swallow it.
        model = [self.model_path(place)] if MODEL in place.files else []
        words = ["migraphx-driver", self.action, *model, *self.args]
        # The driver's default is whichever target the build has.
        if self.action not in UNCOMPILED and not set(self.args) & set(DEVICE_FLAGS):
            words.append(f"--{self.device}")
        words += [] if self.precision == "fp32" else [f"--{self.precision}"]
        words += ["--batch", str(self.batch)] if self.batch else []
        dims = [str(word) for name, lens in self.dims.items() for word in (f"@{name}", *lens)]
        words += ["--input-dim", *dims] if dims else []
        return ["sh", "-c", _IF_FLAGS_ARE_KNOWN, "sh", *words]

    def rules(self) -> Rules:
        excuses = (self.untestable, _REFUSED, None if self.expect else _NO_FILE)
        return Rules(
            expect=self.expect,
            success=self.success or _SUCCESS.get(self.action, _COMPLETE),
            failure=r"FAILED: ",
            untestable="|".join(filter(None, excuses)),
        )

    def judge(self, any_failure: bool) -> Oracle:
        return Headlined(self.rules(), any_failure, r"Shape mismatch", r"RMS Error", r"FAILED:")
