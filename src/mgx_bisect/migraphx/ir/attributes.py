"""Gives printed attributes the types that `migraphx::make_op` takes."""

import re
from dataclasses import dataclass
from typing import TypeAlias

from mgx_bisect.migraphx.ir.program import Instruction, Operator, Range, Shape, Value
from mgx_bisect.migraphx.ir.syntax import NUMBER

_POOLING = ("average", "max", "lpnorm")
_DIRECTIONS = ("forward", "reverse", "bidirectional")
# Six digits are printed, and passes look for exactly the lowest float.
_LARGEST_FLOAT = {
    "3.40282e+38": "3.4028234663852886e+38",
    "1.79769e+308": "1.7976931348623157e+308",
}


@dataclass(frozen=True)
class TypeName:
    """A member of `shape::type_t`. It is printed as a number, which differs between commits."""

    name: str


@dataclass(frozen=True)
class Choice:
    """A member of an enumeration that is printed as a word."""

    word: str
    number: int


Typed: TypeAlias = (
    int | float | str | TypeName | Choice | Range | Shape | Operator | list["Typed"] | None
)


def number(text: str) -> int | float:
    if re.fullmatch(r"[-+]?\d{1,20}", text) and -(2**63) <= int(text) < 2**64 and text != "-0":
        return int(text)
    magnitude = text.removeprefix("-")
    return float(text.replace(magnitude, _LARGEST_FLOAT.get(magnitude, magnitude)))


def typed(instruction: Instruction) -> dict[str, Typed]:
    """An operator among the values has its own attributes, which `of_operator` gives."""
    return of_operator(instruction.operator, instruction.shape)


def of_operator(operator: Operator, result: Shape | None = None) -> dict[str, Typed]:
    def convert(key: str, value: Value) -> Typed:
        if isinstance(value, tuple):
            return [convert(key, each) for each in value]
        if not isinstance(value, str):
            return value
        if value == "nullopt":
            return None
        if key.endswith("type") and value.endswith("_type"):
            return TypeName(value)
        if key.endswith("type") and value.isdecimal() and result and not result.parts:
            return TypeName(result.type)
        if NUMBER.fullmatch(value):
            return number(value)
        if key == "mode" and operator.name in ("pooling", "roialign") and value in _POOLING:
            return Choice(value, _POOLING.index(value))
        if key == "direction" and value in _DIRECTIONS:
            return Choice(value, _DIRECTIONS.index(value))
        return Operator(value) if key == "actv_func" else value

    return {key: convert(key, value) for key, value in operator.attributes}
