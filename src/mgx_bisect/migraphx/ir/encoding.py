"""Writes a program as the words that `loader.cpp` reads. Its first comment has the format."""

import zlib
from collections.abc import Iterable, Iterator, Mapping

from mgx_bisect.migraphx.ir import attributes, literals
from mgx_bisect.migraphx.ir.attributes import Choice, Typed, TypeName
from mgx_bisect.migraphx.ir.program import (
    CONTROL_FLOW,
    LITERAL,
    RETURN,
    TUPLE,
    Instruction,
    Module,
    Operator,
    Program,
    Range,
    Shape,
)


def encode(
    program: Program, inputs: Mapping[str, Shape] | None = None, as_printed: bool = True
) -> str:
    """`inputs` replaces the shapes of parameters. `as_printed` has each result's shape checked."""
    lines = _Encoder(program, inputs or {}, as_printed).module(program.main)
    return "\n".join([f"operators {_counted(map(_quoted, program.operators))}", *lines, ""])


class _Encoder:
    def __init__(self, program: Program, inputs: Mapping[str, Shape], as_printed: bool) -> None:
        self._inputs, self._as_printed = inputs, as_printed
        self._unwritten = {module.name: module for module in program.modules[1:]}
        self._numbers = {each.name: i for i, each in enumerate(program.instructions)}
        self._invented = literals.invented(program)

    def module(self, module: Module) -> Iterator[str]:
        for each in module.sources:
            if each.parameter and each.shape:
                shape = _shape(self._inputs.get(each.name, each.shape))
                yield f"parameter {self._head(each)} {_quoted(each.parameter)} {shape}"
        for each in module.instructions:
            for name in each.modules:
                if inner := self._unwritten.pop(name, None):
                    yield f"module {_quoted(name)} {int(each.operator.name not in CONTROL_FLOW)}"
                    yield from self.module(inner)
            yield self._instruction(each)
        yield "end"

    def _head(self, each: Instruction) -> str:
        return f"{each.line} {self._numbers[each.name]}"

    def _instruction(self, each: Instruction) -> str:
        head, inputs = self._head(each), _counted(self._numbers[name] for name in each.inputs)
        if each.parameter:
            return f"place {head}"
        if each.operator.name == RETURN:
            return f"return {head} {inputs}"
        if each.operator.name == LITERAL and each.shape:
            if each.values is not None:
                values = _counted(map(attributes.number, each.values))
                return f"literal {head} {_shape(each.shape)} given {values}"
            least, limit = self._invented[each.name]
            seed = zlib.crc32(each.name.encode(errors="replace"))
            return f"literal {head} {_shape(each.shape)} random {seed} {least} {limit}"
        result = f"1 {_shape(each.shape)}" if each.shape and self._as_printed else "0"
        operator = _operator(each.operator.name, attributes.typed(each))
        modules = _counted(map(_quoted, each.modules))
        return f"instruction {head} {operator} {inputs} {modules} {result}"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _counted(items: Iterable[object]) -> str:
    words = list(map(str, items))
    return " ".join([str(len(words)), *words])


def _range(size: Range) -> str:
    return f"{size.least} {size.most} {_counted(size.optimals)}"


def _shape(shape: Shape) -> str:
    if shape.type == TUPLE:
        return f"tuple {_counted(map(_shape, shape.parts))}"
    if shape.ranges:
        return f"dynamic {shape.type} {_counted(map(_range, shape.ranges))}"
    return f"static {shape.type} {_counted(shape.lens)} {_counted(shape.strides)}"


def _operator(name: str, values: Mapping[str, Typed]) -> str:
    pairs = (f"{key} {int(value in (None, []))} {_value(value)}" for key, value in values.items())
    return f"{_quoted(name)} {_counted(pairs)}"


def _value(value: Typed) -> str:
    match value:
        case None:
            return "null"
        case int():
            return f"{'int' if value < 2**63 else 'unsigned'} {value}"
        case float():
            return f"float {value}"
        case str():
            return f"word {_quoted(value)}"
        case TypeName():
            return f"type {_quoted(value.name)}"
        case Choice():
            return f"choice {value.word} {value.number}"
        case Range():
            return f"range {_range(value)}"
        case Shape():
            return f"shape {_shape(value)}"
        case Operator():
            return f"operator {_operator(value.name, attributes.of_operator(value))}"
        case _:
            return f"list {_counted(map(_value, value))}"
