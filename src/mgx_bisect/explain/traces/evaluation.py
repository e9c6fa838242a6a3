"""Reads what `MIGRAPHX_TRACE_EVAL` prints.

An instruction prints "Run instruction: TEXT", then the traces of the modules that it runs, then
"Time: " and its output. Level 2 has a summary of that, and level 3 all of it.
"""

import math
import re
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from mgx_bisect.explain.traces.printed_values import PrintedTensor
from mgx_bisect.explain.traces.trace import lines_of

SUMMARIES, ALL_VALUES = 2, 3
_RUN, _TIME = "Run instruction: ", "Time: "
_LOGGED = re.compile(r".{0,80}?\[\S+\.cpp:\d+\] ")  # the logger's time, level and place
_INSTRUCTION = re.compile(
    r"(?P<label>.+?) = (?P<operator>.+?)(?:\((?P<inputs>[^()]*)\))?"
    r"(?P<modules>, \[[^\]]*\])? -> (?P<shape>.*?)(?:, target_id=\d+)?(?: # .*)?"
)
_TENSOR = re.compile(r"(\w+)_type, \{(?:([\d, ]*)\}, \{)?")
_TUPLE_PART = re.compile(r"\{([^{}]*)\}")
_ALLOCATES = re.compile(r"load\b|(?:\w+::)*(?:\w+_)?allocate|@param:(?:.*#output_\d+|scratch)$")
_LITERAL = re.compile(r"@literal|hip::hip_copy_literal")
# The reference target runs a fused operator's module for each element, on several threads.
_FUSED = re.compile(r"(?:ref::)?(?:pointwise|fused_|split_fused_)")
_ON_GPU = ("gpu::", "hip::")


class Holding(Enum):
    """What an instruction's output is."""

    RESULT = auto()
    CONSTANT = auto()
    PARAMETER = auto()  # of the program; its values are not printed
    SCRATCH = auto()  # memory that nothing has written yet
    UNKNOWN = auto()  # what a module is given


@dataclass(eq=False)
class Executed:
    text: str = ""
    label: str = ""
    operator: str = ""  # with its attributes
    shape: str = ""
    holds: Holding = Holding.UNKNOWN
    inputs: list["Executed"] = field(default_factory=list)  # but for scratch
    tensors: list[PrintedTensor] = field(default_factory=list)  # several for a tuple
    printed: bool = False
    origin: int = 0  # a hash of its kind and of those of all that it depends on

    @cached_property
    def name(self) -> str:
        """Of its kernel, or else of its operator."""
        symbol = re.search(r"symbol_name=(\w+)", self.operator)
        return symbol[1] if symbol else self.operator.partition("[")[0]

    @cached_property
    def kind(self) -> tuple[str, str]:
        """What is the same in two builds. A kernel's size, launch and solution are not."""
        return self.name if self.operator.startswith(_ON_GPU) else self.operator, self.shape

    @cached_property
    def sizes(self) -> tuple[int | None, ...]:
        return tuple(tensor.size for tensor in self.tensors)


@dataclass
class Evaluation:
    """One run of one program."""

    steps: list[Executed] = field(default_factory=list)  # in the order in which they ended

    @cached_property
    def on_gpu(self) -> bool:
        return any(step.operator.startswith(_ON_GPU) for step in self.steps)

    @cached_property
    def results(self) -> list[Executed]:
        return [step for step in self.steps if step.printed and step.holds is Holding.RESULT]

    @cached_property
    def outputs(self) -> set[Executed]:
        """The results that no other is made of, since `@return` is not traced."""
        return set(self.results) - {each for step in self.results for each in step.inputs}


@dataclass
class ValueTrace:
    evaluations: list[Evaluation] = field(default_factory=list)
    unfinished: Executed | None = None  # the instruction that it ends in

    @property
    def size(self) -> float:
        """How many numbers a trace of all values would have."""
        steps = (step for each in self.evaluations for step in each.steps if step.printed)
        return sum(math.inf if size is None else size for step in steps for size in step.sizes)


def _tensors(shape: str) -> list[PrintedTensor]:
    return [
        PrintedTensor(kind, math.prod(map(int, lens.split(","))) if lens else None)
        for kind, lens in _TENSOR.findall(shape)
    ]


def _holding(operator: str, inputs: list[Executed], nested: bool) -> Holding:
    given = {each.holds for each in inputs}
    is_view = "::" not in operator.partition("[")[0]
    if _ALLOCATES.match(operator) or (is_view and given == {Holding.SCRATCH}):
        return Holding.SCRATCH
    if operator.startswith("@param"):
        return Holding.UNKNOWN if nested else Holding.PARAMETER
    is_constant = _LITERAL.match(operator) or (is_view and given == {Holding.CONSTANT})
    return Holding.CONSTANT if is_constant else Holding.RESULT


class _EvaluationReader:
    def __init__(self, level: int) -> None:
        self.trace = ValueTrace()
        self._level = level
        self._labelled: dict[str, Executed] = {}
        self._position = 0  # the number that the program's next instruction should have
        self._outer: list[Executed] = []  # the instructions whose modules are running
        self._ended: Executed | None = None
        self._statistics: list[PrintedTensor] = []  # the tensors whose statistics are to come
        self._in_fused = 0

    def read(self, line: str) -> None:
        line = line[logged.end() :] if (logged := _LOGGED.match(line)) else line
        if self._in_fused:
            self._in_fused += line.count(_RUN) - line.count(_TIME)
            if not self._in_fused:
                self._end()
        elif _RUN in line:
            self._begin(line.partition(_RUN)[2].strip())
        elif line.startswith(_TIME):
            self._end()
        elif line.startswith("Output: ") and self._ended:
            self._read_output(self._ended, line.removeprefix("Output: "))
            self._ended = None
        elif "StdDev: " in line and self._statistics:
            self._statistics.pop(0).read_statistics(line)

    def _begin(self, text: str) -> None:
        if not (parts := _INSTRUCTION.fullmatch(text)):
            self.trace.unfinished = Executed(text)
            return
        label, operator, shape = parts["label"], parts["operator"], parts["shape"]
        if not self._outer:
            self._count(label)
        labels = parts["inputs"].split(",") if parts["inputs"] else []
        inputs = [self._labelled.get(each) or Executed() for each in labels]
        holds = _holding(operator, inputs, bool(self._outer))
        inputs = [each for each in inputs if each.holds is not Holding.SCRATCH]
        shown = text[: parts.end("shape")]
        step = Executed(shown, label, operator, shape, holds, inputs, _tensors(shape))
        step.origin = hash((step.kind, *(each.origin for each in inputs)))
        self.trace.unfinished = self._labelled[label] = step
        if parts["modules"] and _FUSED.match(operator):
            self._in_fused = 1
        elif parts["modules"]:
            step.holds = Holding.RESULT
            self._outer.append(step)

    def _count(self, label: str) -> None:
        """A number that has been passed already begins another run."""
        if number := re.fullmatch(r"(?:.*:)?@(\d+)", label):
            if int(number[1]) < self._position or not self.trace.evaluations:
                self.trace.evaluations.append(Evaluation())
            self._position = int(number[1])
        self._position += 1

    def _end(self) -> None:
        step = self.trace.unfinished
        if step and self._outer and step is self._outer[-1]:
            self._outer.pop()
        self.trace.unfinished = self._outer[-1] if self._outer else None
        self._ended, self._statistics = step, []
        if step and self.trace.evaluations:
            self.trace.evaluations[-1].steps.append(step)
            if self._outer and step.holds is Holding.RESULT:
                self._outer[-1].inputs.append(step)

    def _read_output(self, step: Executed, text: str) -> None:
        parts = _TUPLE_PART.findall(text) if step.shape.startswith("[") else [text]
        step.printed = True
        if len(parts) == len(step.tensors) and step.holds is not Holding.SCRATCH:
            for tensor, part in zip(step.tensors, parts, strict=True):
                tensor.read_values(part, self._level == ALL_VALUES)
        self._statistics = list(step.tensors)


def read(compressed: bytes, level: int) -> ValueTrace:
    reader = _EvaluationReader(level)
    for line in lines_of(compressed):
        reader.read(line)
    reader.trace.evaluations = [each for each in reader.trace.evaluations if each.results]
    return reader.trace
