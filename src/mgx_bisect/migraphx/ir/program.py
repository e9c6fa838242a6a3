"""A program as plain data. Each part's `str` is what MIGraphX prints for it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

PARAMETER, LITERAL, RETURN = "@param", "@literal", "@return"
TUPLE = "tuple_type"
# Passes go into the modules of these operators. Any other module is a fused kernel's, which
# MIGraphX marks so that they do not.
CONTROL_FLOW = ("if", "loop", "run_on_target", "select_module")


@dataclass(frozen=True)
class Range:
    """A dynamic dimension."""

    least: int
    most: int
    optimals: tuple[int, ...] = ()
    symbol: str = field(default="", compare=False)  # what a symbolic dimension was printed as
    guessed: bool = field(default=False, compare=False)  # it was printed without its value

    def __str__(self) -> str:
        return f"[ {self.least}, {self.most}, {_braced(self.optimals)} ]"


@dataclass(frozen=True)
class Shape:
    """A static shape has `lens` and `strides`, a dynamic one `ranges`, and a tuple `parts`."""

    type: str
    lens: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    ranges: tuple[Range, ...] = ()
    parts: tuple["Shape", ...] = ()

    @classmethod
    def standard(cls, type: str, lens: Iterable[int]) -> "Shape":
        sizes = tuple(lens)
        return cls(type, sizes, tuple(math.prod(sizes[i + 1 :]) for i in range(len(sizes))))

    @property
    def elements(self) -> int:
        return math.prod(self.lens) if self.lens else 0

    def __str__(self) -> str:
        if self.type == TUPLE:
            return f"[{', '.join(map(str, self.parts))}]"
        if self.ranges:
            return f"dynamic, {self.type}, {_braced(self.ranges)}"
        return f"{self.type}, {_braced(self.lens)}, {_braced(self.strides)}"


@dataclass(frozen=True)
class Operator:
    name: str
    attributes: tuple[tuple[str, "Value"], ...] = ()

    def __str__(self) -> str:
        pairs = ",".join(f"{key}={_written(value)}" for key, value in self.attributes)
        return f"{self.name}[{pairs}]" if pairs else self.name


# A number or a word stays as it was printed, since only the operator knows its type.
Value: TypeAlias = str | Range | Shape | Operator | tuple["Value", ...]


@dataclass(frozen=True)
class Instruction:
    name: str  # unique in the program, such as "@3", "x" or "main:pointwise0:@2"
    operator: Operator
    inputs: tuple[str, ...] = ()
    shape: Shape | None = None  # only a parameter and a literal must have one
    modules: tuple[str, ...] = ()
    parameter: str = ""  # a parameter's name in its module
    values: tuple[str, ...] | None = None  # a literal's, unless they were left out
    line: int = field(default=0, compare=False)

    @property
    def is_source(self) -> bool:
        return self.operator.name in (PARAMETER, LITERAL)

    def __str__(self) -> str:
        text = f"{self.name} = {self.operator}"
        if self.operator.name == PARAMETER:
            text += f":{self.parameter}"
        if self.operator.name == LITERAL:
            text += "{ ... }" if self.values is None else _braced(self.values)
        if self.inputs:
            text += f"({','.join(self.inputs)})"
        if self.modules:
            text += f", [{', '.join(self.modules)}]"
        return f"{text} -> {self.shape}" if self.shape else text


def parameter(name: str, shape: Shape, line: int = 0, prefix: str = "") -> Instruction:
    return Instruction(prefix + name, Operator(PARAMETER), (), shape, parameter=name, line=line)


@dataclass(frozen=True)
class Module:
    name: str
    instructions: tuple[Instruction, ...]

    @property
    def sources(self) -> list[Instruction]:
        """Its parameters and literals, oldest first.

        MIGraphX puts each new one at the top, and a loop binds parameters by their age.
        """
        return [each for each in reversed(self.instructions) if each.is_source]

    @property
    def results(self) -> tuple[str, ...]:
        last = self.instructions[-1]
        return last.inputs if last.operator.name == RETURN else (last.name,)


@dataclass(frozen=True)
class Program:
    modules: tuple[Module, ...]  # the main one first
    notes: tuple[str, ...] = field(default=(), compare=False)  # what the reader chose or invented

    @property
    def main(self) -> Module:
        return self.modules[0]

    @property
    def instructions(self) -> Iterator[Instruction]:
        return (each for module in self.modules for each in module.instructions)

    @property
    def parameters(self) -> dict[str, Shape]:
        return {i.parameter: i.shape for i in self.main.instructions if i.parameter and i.shape}

    @property
    def operators(self) -> list[str]:
        """The names of those that its instructions use, without the built-in ones."""
        return sorted({i.operator.name for i in self.instructions} - {PARAMETER, LITERAL, RETURN})

    @property
    def lowered(self) -> Instruction | None:
        """The first instruction that belongs to a target, if a target has compiled the program."""
        return next((i for i in self.instructions if is_lowered(i.operator)), None)


def is_lowered(operator: Operator) -> bool:
    return "::" in operator.name or operator.name in ("check_context", "load")


def render(program: Program) -> str:
    return "\n".join(
        "".join(f"{line}\n" for line in (f'module: "{module.name}"', *module.instructions))
        for module in program.modules
    )


def _braced(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(_written, items))}}}"


def _written(value: object) -> str:
    return _braced(value) if isinstance(value, tuple) else str(value)
