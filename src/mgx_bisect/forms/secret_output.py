"""Takes the values of secret variables out of an observation, before it is stored or sent."""

import os
import re
from dataclasses import replace

from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.forms.execution import patterns_key
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.privacy import HIDDEN, named_values, secret_values, without_values
from mgx_bisect.text import plain


class CaseSecrets:
    """Those of this process's variables, of the case's own, and those that its commands set."""

    def __init__(self, case: SelectedCase) -> None:
        self._case = case
        commands = case.form.model_dump(include={"command", "build", "args"}).values()
        words = [c if isinstance(c, str) else " ".join(c) for c in commands if c]
        self._values = secret_values(os.environ, case.form.env) + named_values("\n".join(words))

    def removed_from(self, seen: Observation) -> Observation:
        if not self._values:
            return seen
        output = seen.output
        for value in self._values:
            if value in output:
                judged = seen.stage is Stage.RUN
                output = self._without(value, output) if judged else output.replace(value, HIDDEN)
        return replace(
            seen,
            output=output,
            # Other patterns might have matched what is gone, so they need a new run.
            sieve=seen.sieve if output == seen.output else patterns_key(self._case),
            void=without_values(seen.void, self._values),
            fallback=without_values(seen.fallback, self._values),
        )

    def _without(self, value: str, output: str) -> str:
        """A verdict must not change. So a value keeps its start if the case's patterns need that,
        as `bad key hf_` would, and stays whole if they need more."""
        before = self._reading(output)
        tries = (output.replace(value, value[:kept] + HIDDEN) for kept in (0, len(value) // 4))
        return next((each for each in tries if self._reading(each) == before), output)

    def _reading(self, output: str) -> list[object]:
        form, output = self._case.form, plain(output)
        rules, metric = form.rules(), form.measured()
        found = [bool(re.search(pattern, output, re.M)) for pattern in rules.patterns]
        return [*found, metric and metric.read(output)]
