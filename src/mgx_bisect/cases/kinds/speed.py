"""The kind of case that measures a model's run time, compile time or memory."""

from collections.abc import Mapping
from typing import Literal

from mgx_bisect.cases.kinds.runner import RunnerForm
from mgx_bisect.errors import BadInputError
from mgx_bisect.oracles.speed import Metric


class SpeedForm(RunnerForm):
    kind: Literal["speed"]
    measure: Literal["run-time", "compile-time", "memory"] = "run-time"
    offload_copy: bool = False  # as in `migraphx-driver perf`

    def verify(self) -> None:
        if self.higher_is_better:
            raise BadInputError("Less time or memory is always better. Drop 'higher_is_better'.")

    def beyond_virtual_gpu(self) -> str | None:
        return None if self.measure == "compile-time" else self.measure.replace("-", " ")

    def options(self) -> Mapping[str, object]:
        return {"measure": self.measure}

    def measured(self) -> Metric:
        memory = self.measure == "memory"
        name = "peak memory" if memory else self.measure.replace("-", " ")
        pattern = self.metric or rf"^{self.measure}: (\S+)"
        return Metric(pattern, name, "MB" if memory else "ms", self.limit, False, self.min_change)
