"""The kind of case that does for printed IR what `migraphx-driver` does for a model."""

from collections.abc import Mapping
from typing import Any, Literal

from mgx_bisect.bisect.observations import Observation
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.cases.kinds.comparing import ComparingForm
from mgx_bisect.cases.kinds.models import EIGHT_BITS, ONLY_REFERENCE, PRECISIONS
from mgx_bisect.errors import BadInputError
from mgx_bisect.oracles.checks import CheckJudge, CheckResult

_ACTIONS = {"params": "compile", "perf": "run", "time": "run"}
_KEYS: dict[str, dict[str, Any]] = {
    **{f"--{name}": {"precision": name} for name in PRECISIONS},
    "--enable-offload-copy": {"offload_copy": True},
    "--disable-fast-math": {"fast_math": False},
    "--exhaustive-tune": {"exhaustive_tune": True},
}
# These say how to read the model, which the IR already shows, or what to print.
_IDLE = {
    *("--onnx", "--tf", "--nchw", "--nhwc", "--batch", "--input-dim", "--dyn-input-dim"),
    *("--default-dyn-dim", "--dim-param", "--output-names", "--skip-unknown-operators"),
    *("--text", "--brief", "-o", "--output", "-n", "--iterations", "--gpu", "--ref"),
}


class CompileForm(ComparingForm):
    kind: Literal["compile"]
    action: Literal["read", "compile", "run", "verify"] = "verify"
    offload_copy: bool = False  # as in the driver
    exhaustive_tune: bool = False

    @property
    def _action(self) -> str:
        """It only runs where there is nothing to compare, or no values to compare with."""
        idle = self._is_the_reference or not self.values or self.precision in EIGHT_BITS
        return "run" if self.action == "verify" and idle else self.action

    @property
    def compiles(self) -> bool:
        return self.action != "read"

    @property
    def checks_values(self) -> bool:
        return (self.may_check_values and not self.expect) or super().checks_values

    @property
    def may_check_values(self) -> bool:
        return self._action in ("run", "verify") and super().may_check_values

    def caveats(self) -> list[str]:
        return [ONLY_REFERENCE] if self.device == "ref" and self.compiles else []

    def options(self) -> Mapping[str, object]:
        return {
            "action": self._action,
            "reference": int(self._action == "verify"),
            "exhaustive_tune": int(self.exhaustive_tune),
        }

    def judge(self, any_failure: bool) -> Oracle:
        return CheckJudge(self.rules(), any_failure, self._check, needs_good=False)

    def _check(self, run: Observation, _: Observation | None) -> CheckResult:
        return self._compare_with_reference(run) if self._action == "verify" else CheckResult()


def from_driver(values: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of this kind that mean what those of a driver case do."""
    keys = {key: value for key, value in values.items() if key not in ("args", "batch")}
    action = str(values.get("action", "verify"))
    keys |= {"kind": "compile", "action": _ACTIONS.get(action, action)}
    if values.get("metric"):
        raise BadInputError(
            "The driver cannot read printed IR, so it prints no metric. Use --check run-time."
        )
    flag = ""
    for word in map(str, values.get("args", ())):
        if word.startswith("-") and not word[1:2].isdecimal():
            flag = word
            if flag not in {*_KEYS, *_IDLE, "-p", "--apply-pass", "--fill0", "--fill1"}:
                raise BadInputError(
                    f"The driver's {flag} does not apply to printed IR. Leave it out, or give the "
                    "model itself."
                )
            keys |= _KEYS.get(flag, {})
        elif flag in ("-p", "--apply-pass"):
            name = "dead_code_elimination" if word == "eliminate_dead_code" else word
            keys["passes"] = [*keys.get("passes", ()), name]
        elif flag in ("--fill0", "--fill1"):
            keys["fill"] = {word: int(flag[-1]), **keys.get("fill", {})}
    return keys
