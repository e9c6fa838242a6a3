"""Whether a smaller model fails as the original does.

The case's own oracle decides. It is first given back the original's words for each line that
differs only in what shrinking changes: sizes, the numbers of instructions, and names.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from math import prod

from mgx_bisect.bisect.observations import Observation, Stage, Tally, Verdict
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.oracles.checks import CheckJudge
from mgx_bisect.oracles.failure_text import normal, tokens
from mgx_bisect.reduce.formats.graph import ModelGraph
from mgx_bisect.text import plain

_LAST_LINES = 100
_ANY = "…"
# A shape or strides, an instruction, and an output by its number.
_NUMBERED = re.compile(r"\{[\d, ]+\}|\[[\d, ]+\]|@\d+|output_:?\d+")
_NAME = re.compile(r"(?<![\w./])(?![A-Za-z]+\b[^./]|\d+\b[^./])[\w./]*[\w/]")
_MODEL_FILE = re.compile(r"\S+\.(?:onnx|onnxtxt|ir|txt)\b")
# What the runner says of its own progress, which depends on the passes and outputs that are left.
_REMARK = re.compile(r"(?m)^(?:mgx-bisect warning: |(?:reference|output|parameter) .* = ).*\n")
_ENTRY = re.compile(r"^(?:reference|output|parameter) .* = ")
_COMPARISON = re.compile(r"(?m)^Mismatch: |RMS Error|Shape mismatch")
_EXPECTATION = re.compile(r"FAILED: .*(gold|_shape)")
_THROWN = re.compile(r"what\(\): +(.+)")
_PLACE = re.compile(r".*\.[ch]pp:\d+: ")


class OriginalFailure:
    def __init__(self, oracle: Oracle, shown: Observation, graph: ModelGraph) -> None:
        """`oracle` knows the failure, of which `shown` is a run on `graph`."""
        self.oracle = oracle
        self.shown = shown
        self._free = {*graph.values, *map(str, _sizes(graph)), _ANY}
        lines = dict.fromkeys(shown.output.splitlines()[-_LAST_LINES:])
        self._lines = {
            line: found
            for line in lines
            if not _ENTRY.match(line) and (found := _tokens(line, graph.values))
        }

    def tally(
        self, runs: Sequence[Observation], names: Collection[str], good: Observation | None = None
    ) -> Tally:
        """`names` are those of the model that ran. `good` is its run where it does not fail."""
        if isinstance(self.oracle, CheckJudge):
            self.oracle.compare_with(good)
        tally = self.oracle.tally([self._restated(run, names) for run in runs])
        return replace(tally, verdict=Verdict.DIFFERENT_FAILURE) if tally.wording else tally

    @property
    def is_error(self) -> bool:
        """Whether MIGraphX itself fails, and not a comparison of what it gave."""
        return not _COMPARISON.search(self.shown.output)

    def is_in_test(self, run: Observation, names: Collection[str]) -> bool:
        """A harness has its own words for a comparison, and may catch an exception."""
        if run.stage is not Stage.RUN or run.void or not run.exit_code:
            return False
        if not self.is_error:
            return bool(_EXPECTATION.search(plain(run.output)))
        if (thrown := _THROWN.search(self.shown.output)) and "FAILED" in run.output:
            restated = self._restated(run, names).output
            if _PLACE.sub("", thrown[1]).strip() in restated:
                return True
        return self.tally([run], names).verdict is Verdict.BAD

    def expectation(self, expect: str, run: Observation, names: Collection[str]) -> str:
        """What takes the place of a pattern that spells out the original's sizes or names."""
        if not re.search(expect, run.output, re.M):
            for line in run.output.splitlines()[-_LAST_LINES:]:
                if re.search(expect, self._original(line, names)):
                    return re.escape(_PLACE.sub("", line).strip()).replace("\\ ", " ")
        return expect

    def _restated(self, run: Observation, names: Collection[str]) -> Observation:
        lines = without_remarks(run).output.splitlines()
        last = (self._original(line, names) for line in lines[-_LAST_LINES:])
        return replace(run, output="".join(f"{line}\n" for line in (*lines[:-_LAST_LINES], *last)))

    def _original(self, line: str, names: Collection[str]) -> str:
        found = _tokens(line, names)
        for original, wanted in self._lines.items():
            pairs = zip(wanted, found, strict=False)
            if len(wanted) == len(found) and all(self._agree(*pair) for pair in pairs):
                return original
        return line

    def _agree(self, wanted: str, token: str) -> bool:
        if wanted == token:
            return True
        return wanted in self._free and (token.isdecimal() if wanted.isdecimal() else token == _ANY)


def without_remarks(run: Observation) -> Observation:
    return replace(run, output=_REMARK.sub("", run.output)) if run.exit_code else run


def _tokens(line: str, names: Collection[str]) -> list[str]:
    line = _NUMBERED.sub(lambda found: re.sub(r":?\d+", "0", found[0]), line)
    line = _MODEL_FILE.sub("model", line) + " "
    # A name of letters alone may be a word of the message, and is told only by its place.
    line = _NAME.sub(lambda found: _ANY if found[0] in names else found[0], line)
    return tokens(normal(plain(line)))


def _sizes(graph: ModelGraph) -> set[int]:
    """With the products that a message may give as a stride or a count of elements."""
    shapes = {value.sizes for value in graph.values.values()}
    return {prod(s[i:j]) for s in shapes for i in range(len(s)) for j in range(i + 1, len(s) + 1)}
