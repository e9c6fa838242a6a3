"""Invents what a fused instruction computes, where its submodule is named but not printed."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mgx_bisect.migraphx.ir.program import (
    RETURN,
    Instruction,
    Module,
    Operator,
    Shape,
    Value,
    parameter,
)


def can_invent(user: Instruction) -> bool:
    if not user.inputs or not user.shape or user.shape.parts:
        return False
    if user.operator.name == "fused_reduce":
        axes = _axes(user)
        return bool(axes) and set(axes) <= set(map(str, range(len(user.shape.lens))))
    return user.operator.name == "pointwise"


def _axes(user: Instruction) -> tuple[Value, ...]:
    axes = dict(user.operator.attributes).get("axes")
    return axes if isinstance(axes, tuple) else ()


def _convert(type: str) -> Operator:
    return Operator("convert", (("target_type", type),))


def pointwise(name: str, result: Shape, inputs: Sequence[Shape], line: int) -> Module:
    """A module that adds its inputs."""
    # MIGraphX gives a module its inputs in the alphabetical order of its parameters.
    width = math.ceil(math.log10(len(inputs)))
    body = [
        parameter(f"x{i:0{width}}", Shape(each.type, (1,), (0,)), line, f"{name}:")
        for i, each in enumerate(inputs)
    ]

    def add(operator: Operator, *inputs: str) -> str:
        scalar = None if operator.name == RETURN else Shape(result.type, (1,), (0,))
        body.append(Instruction(f"{name}:@{len(body)}", operator, inputs, scalar, line=line))
        return body[-1].name

    terms = [
        each.name if its.type == result.type else add(_convert(result.type), each.name)
        for each, its in zip(tuple(body), inputs, strict=True)
    ]
    total = terms[0]
    for term in terms[1:] or terms:
        total = add(Operator("add"), total, term)
    add(Operator(RETURN), total)
    newest_first = reversed(body[: len(inputs)])
    return Module(name, (*newest_first, *body[len(inputs) :]))


def reduction(
    user: Instruction, result: Shape, inputs: Sequence[Shape], names: Iterator[str]
) -> list[Instruction]:
    """Plain instructions in place of a `fused_reduce`, which `fuse_reduce` then fuses again."""
    source, shape = max(zip(user.inputs, inputs, strict=True), key=lambda each: each[1].elements)
    body: list[Instruction] = []

    def add(operator: Operator, lens: Sequence[int], *inputs: str) -> str:
        made = Shape.standard(result.type, lens)
        body.append(Instruction(next(names), operator, inputs, made, line=user.line))
        return body[-1].name

    if shape.type != result.type:
        source = add(_convert(result.type), shape.lens, source)
    # A fused module's name joins the names of all that went into it.
    named = re.search(r"reduce_(?:sum|mean|max|min|prod|any|all)", user.modules[0])
    lens = tuple(1 if str(i) in _axes(user) else n for i, n in enumerate(shape.lens))
    total = add(
        Operator(named[0] if named else "reduce_sum", (("axes", _axes(user)),)), lens, source
    )
    if lens != result.lens:
        out_lens = (("out_lens", tuple(map(str, result.lens))),)
        wide = add(Operator("multibroadcast", out_lens), result.lens, total)
        body[-1] = replace(body[-1], shape=None)
        add(Operator("add"), result.lens, source, wide)
    return [*body[:-1], replace(body[-1], name=user.name, shape=result)]
