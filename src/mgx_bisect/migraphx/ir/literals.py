"""Chooses values that are valid, and stay finite, for the literals that the IR leaves out."""

import math
from contextlib import suppress

from mgx_bisect.migraphx.ir.program import LITERAL, Instruction, Program, Shape

_KEEP_VALUES = {
    *("broadcast", "concat", "contiguous", "convert", "flatten", "identity", "layout"),
    *("multibroadcast", "reshape", "reshape_lazy", "slice", "squeeze", "transpose", "unsqueeze"),
}


def is_integer(shape: Shape) -> bool:
    return "int" in shape.type or shape.type in ("bool_type", "fp4x2_type")


def index_limits(program: Program) -> dict[str, int]:
    """For each instruction whose values are used as indices, how many places they choose from."""
    named = {each.name: each for each in program.instructions}
    limits: dict[str, int] = {}
    for each in named.values():
        if not (size := _places(each, named)):
            continue
        waiting = [each.inputs[1]]
        while waiting:
            source = named[waiting.pop()]
            if size < limits.get(source.name, size + 1):
                limits[source.name] = size
                if source.operator.name in _KEEP_VALUES:
                    waiting += source.inputs
    return limits


def _places(each: Instruction, named: dict[str, Instruction]) -> int | None:
    if each.operator.name.startswith(("gather", "scatter")) and len(each.inputs) > 1:
        shape, axis = named[each.inputs[0]].shape, dict(each.operator.attributes).get("axis")
        lens = (shape.lens or tuple(size.least for size in shape.ranges)) if shape else ()
        with suppress(ValueError, IndexError):
            return min(lens) if axis is None else lens[int(str(axis))]
    return None


def invented(program: Program) -> dict[str, tuple[float, float]]:
    """By the name of each such literal, its least value and the one that all are below."""
    limits = index_limits(program)
    return {
        each.name: (0, limits[each.name]) if each.name in limits else _usual(each.shape)
        for each in program.instructions
        if each.operator.name == LITERAL and each.values is None and each.shape
    }


def _usual(shape: Shape) -> tuple[float, float]:
    if is_integer(shape):
        return (0, 2) if shape.type == "bool_type" else (1, 8)  # it may be a divisor
    lens = [size for size in shape.lens if size > 1]
    if len(lens) < 2:
        return 0.5, 1  # it may be a variance
    # Weights of this size keep the values of a deep network from growing layer by layer.
    most = 1 / math.sqrt(min(math.prod(lens[1:]), 2**40))
    return -most, most
