"""Writes a program as the C++ that builds it, as MIGraphX's own tests do."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from itertools import count

from mgx_bisect.migraphx import ir
from mgx_bisect.migraphx.ir.attributes import Choice, Typed, TypeName, number, of_operator
from mgx_bisect.migraphx.ir.literals import index_limits, is_integer
from mgx_bisect.migraphx.ir.program import CONTROL_FLOW

_ENUMERATIONS = {"mode": "pooling_mode", "direction": "rnn_direction"}


def braced(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def shape(of: ir.Shape) -> str:
    if of.parts:
        return f"migraphx::shape{{std::vector<migraphx::shape>{braced(map(shape, of.parts))}}}"
    sizes = [braced(of.lens)]
    if of.ranges:
        sizes = [f"std::vector<migraphx::shape::dynamic_dimension>{braced(map(_range, of.ranges))}"]
    elif of != ir.Shape.standard(of.type, of.lens):
        sizes.append(braced(of.strides))
    return f"migraphx::shape{braced([f'migraphx::shape::{of.type}', *sizes])}"


def _range(of: ir.Range) -> str:
    if of.optimals:
        return braced([of.least, of.most, braced(of.optimals)])
    return braced([of.least, of.most])


def numeral(value: float) -> str:
    if math.isnan(value):
        return "NAN"
    if math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return str(value)


def _attribute(key: str, value: Typed) -> str:
    match value:
        case None:
            return "nullptr"
        case list():
            return braced(_attribute(key, each) for each in value)
        case str():
            return quoted(value)
        case TypeName():
            return f"migraphx::shape::{value.name}"
        case Choice():
            return f"migraphx::op::{_ENUMERATIONS[key]}::{value.word}"
        case ir.Shape():
            return f"migraphx::to_value({shape(value)})"
        case ir.Range():
            return f"migraphx::to_value(migraphx::shape::dynamic_dimension{_range(value)})"
        case ir.Operator():
            return f"migraphx::to_value({_operator(value)})"
    return numeral(value)


def _operator(operator: ir.Operator, result: ir.Shape | None = None) -> str:
    given = {k: v for k, v in of_operator(operator, result).items() if v not in (None, [])}
    pairs = [braced([quoted(key), _attribute(key, value)]) for key, value in given.items()]
    attributes = f", {braced(pairs)}" if pairs else ""
    return f"migraphx::make_op({quoted(operator.name)}{attributes})"


def statements(program: ir.Program) -> list[str]:
    """They add to `migraphx::program p`."""
    return ["auto* mm = p.get_main_module();", *_ProgramWriter(program).module(program.main, "mm")]


class _ProgramWriter:
    def __init__(self, program: ir.Program) -> None:
        self._modules = {module.name: module for module in program.modules}
        self._read = {name for each in program.instructions for name in each.inputs}
        self._indices = index_limits(program)
        self._names: dict[str, str] = {}  # of instructions and modules, in C++

    def _name(self, key: str, stem: str) -> str:
        stem = re.sub(r"\W", "_", stem)
        taken = set(self._names.values())
        if re.fullmatch(r"x\d+", stem) and stem not in taken:
            return self._names.setdefault(key, stem)
        numbered = (f"{stem.rstrip('0123456789')}{n}" for n in count())
        return self._names.setdefault(key, next(name for name in numbered if name not in taken))

    def module(self, module: ir.Module, variable: str) -> Iterator[str]:
        computed = (each for each in module.instructions if not each.is_source)
        for each in (*module.sources, *computed):
            for name in (name for name in each.modules if f"module {name}" not in self._names):
                inner = self._name(f"module {name}", "sub")
                yield f"auto* {inner} = p.create_module({quoted(name)});"
                if each.operator.name not in CONTROL_FLOW:
                    yield f"{inner}->set_bypass();"
                yield from self.module(self._modules[name], inner)
            if each.name in self._read:
                neutral = re.fullmatch(r"x\d+", each.parameter)
                stems = {ir.PARAMETER: neutral[0] if neutral else "x", ir.LITERAL: "lit"}
                name = self._name(each.name, stems.get(each.operator.name, each.operator.name))
                yield f"auto {name} = {variable}->{self._call(each)};"
            elif each.operator.name != ir.LITERAL:
                yield f"{variable}->{self._call(each)};"

    def _call(self, each: ir.Instruction) -> str:
        inputs = [self._names[name] for name in each.inputs]
        if each.operator.name == ir.RETURN:
            return f"add_return({braced(inputs)})"
        if each.operator.name == ir.PARAMETER and each.shape:
            return f"add_parameter({quoted(each.parameter)}, {shape(each.shape)})"
        if each.operator.name == ir.LITERAL and each.shape:
            return f"add_literal({self._literal(each, each.shape)})"
        if each.modules:
            inputs = [braced(inputs), braced(self._names[f"module {n}"] for n in each.modules)]
        return f"add_instruction({', '.join([_operator(each.operator, each.shape), *inputs])})"

    def _literal(self, each: ir.Instruction, of: ir.Shape) -> str:
        kind = "int64_t" if is_integer(of) else "double"
        if each.values is not None:
            numbers = braced(numeral(number(text)) for text in each.values)
            return f"migraphx::literal{{{shape(of)}, std::vector<{kind}>{numbers}}}"
        if is_integer(of):
            valid = 0 if each.name in self._indices else 1
            return f"migraphx::literal{{{shape(of)}, std::vector<{kind}>({of.elements}, {valid})}}"
        return f"migraphx::generate_literal({shape(of)}, {len(self._names)})"
