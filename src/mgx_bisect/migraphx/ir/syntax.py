"""Reads one printed instruction. Spaces never matter, since wrapping a line may lose them."""

import re
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from mgx_bisect.migraphx.ir import symbols
from mgx_bisect.migraphx.ir.program import (
    LITERAL,
    RETURN,
    TUPLE,
    Instruction,
    Operator,
    Range,
    Shape,
    Value,
    parameter,
)

T = TypeVar("T")
DEEPEST = 16
MOST_DIMENSIONS = 64
NUMBER = re.compile(r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?|inf|nan)", re.ASCII)
_SHAPE = r"dynamic\s*,|\w+_type\s*,\s*\{|\[\s*(?:dynamic|\w+_type|\[)"
_SYMBOL = r"[\w*+/() -]*+"
_RANGE = rf"\[\s*\d|{_SYMBOL}\[\s*\d+\s*\.\."
_SYMBOL_ALONE = rf"(?=[\w*+/() -]*?{symbols.NAME})({_SYMBOL})(?=[,}}])"
# A symbolic shape is printed as a static one is. It has a range, or a name among its sizes.
_SYMBOLIC_SHAPE = (
    r"\{[^{}]*?\[\s*\d+\s*\.\.|"
    rf"(?:\{{[\d,\s]*+\}}\s*,\s*)?\{{(?=[^{{}}]*?{symbols.NAME})[\w*+/(), -]*+\}}"
)
# The name of a parameter may hold brackets, so the inputs end only at what can follow them.
_INPUTS = r"\((.*?)\)(?=\s*(?:->|,\s*\[))"
_LAST_INPUTS = r"\(((?:[^()]|\([^()]*+\))*+)\)"


class UnreadableError(Exception):
    """Its text is the cause."""


@cache
def _after_spaces(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\s*+(?:{pattern})", re.ASCII)


class _Cursor:
    def __init__(self, text: str) -> None:
        self.text, self.at, self.depth = text, 0, 0

    def sees(self, pattern: str) -> re.Match[str] | None:
        return _after_spaces(pattern).match(self.text, self.at)

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := self.sees(pattern):
            self.at = found.end()
        return found

    def need(self, pattern: str, what: str) -> re.Match[str]:
        if not (found := self.take(pattern)):
            rest = self.text[self.at :].strip()
            seen = f"'{rest[:30]}'" if rest else "the end of the line"
            raise UnreadableError(f"expected {what}, but found {seen}")
        return found

    def items(self, brackets: str, item: Callable[["_Cursor"], T]) -> tuple[T, ...]:
        opening, closing = map(re.escape, brackets)
        self.need(opening, f"'{brackets[0]}'")
        self.depth += 1
        if self.depth > DEEPEST:
            raise UnreadableError(f"brackets are nested more than {DEEPEST} deep")
        found = []
        while not self.take(closing):
            found.append(item(self))
            self.need(f",|(?={closing})", f"',' or '{brackets[1]}'")
        self.depth -= 1
        return tuple(found)


def instruction(text: str, name: str, line: int) -> tuple[Instruction, int]:
    """From what follows the `=`. Also returns how much of the text belongs to it."""
    cursor = _Cursor(text)
    if cursor.take("@param:"):
        if not (name := cursor.need(r"(.*?)->", "a name, '->' and a shape")[1].strip()):
            raise UnreadableError("the parameter has no name")
        made = parameter(name, _shape(cursor), line)
    elif cursor.take("@literal"):
        omitted = cursor.take(r"\{\s*(?:\.\.\.|…)\s*\}|(?=->)")
        values = None if omitted else cursor.items("{}", _number)
        cursor.need("->", "'->' and a shape")
        shape = _shape(cursor)
        if shape.ranges or shape.parts:
            raise UnreadableError("a literal's shape cannot be dynamic or a tuple")
        values = values if shape.elements else ()  # MIGraphX prints one that an empty literal lacks
        if values is not None and len(values) != shape.elements:
            raise UnreadableError(
                f"the literal's shape has {shape.elements:,} elements, and it gives {len(values):,}"
            )
        made = Instruction(name, Operator(LITERAL), shape=shape, values=values, line=line)
    elif cursor.take("@return"):
        made = Instruction(name, Operator(RETURN), _inputs(cursor, _LAST_INPUTS), line=line)
    else:
        operator = _operator(cursor)
        inputs = _inputs(cursor, _INPUTS if cursor.sees(_INPUTS) else _LAST_INPUTS)
        modules = cursor.items("[]", _module) if cursor.take(r",(?=\s*\[)") else ()
        result = _shape(cursor) if cursor.take("->") else None
        made = Instruction(name, operator, inputs, result, modules, line=line)
    return made, cursor.at


def _inputs(cursor: _Cursor, pattern: str) -> tuple[str, ...]:
    if not cursor.sees(r"\("):
        return ()
    text = cursor.need(pattern, "inputs that end with ')'")[1]
    names = tuple(name.strip() for name in text.split(",")) if text.strip() else ()
    if not all(names) or {"...", "…"} & set(names):
        raise UnreadableError("an input is left out")
    return names


def _module(cursor: _Cursor) -> str:
    return cursor.need(r"([^,\]]+)", "a module's name")[1].strip()


def _number(cursor: _Cursor) -> str:
    return cursor.need(f"({NUMBER.pattern})", "a number")[1]


def _size(cursor: _Cursor) -> int:
    size = int(cursor.need(r"(\d{1,30})", "a whole number")[1])
    if size >= 2**64:
        raise UnreadableError(f"{size} is too large for a size")
    return size


def _sizes(cursor: _Cursor) -> tuple[int, ...]:
    # Most of a trace is such lists, so one that is as it was printed is read in one step.
    if printed := cursor.take(r"\{(\d{1,19}(?:, \d{1,19})*+)\}"):
        return tuple(map(int, printed[1].split(",")))
    return cursor.items("{}", _size)


def _range(cursor: _Cursor) -> Range:
    """`[ 1, 4, {2} ]`, the older `[1, 4, 2]`, or the newer `[1..4]`, `n[1..4]`, `4` and `n`."""
    if cursor.sees(r"\d+\s*[,}]"):
        size = _size(cursor)
        return Range(size, size)
    if alone := cursor.take(_SYMBOL_ALONE):
        return _guessed_range(alone[1].strip())
    symbol = cursor.need(rf"({_SYMBOL})\[", "a dynamic dimension such as [ 1, 4, {} ]")[1]
    least = _size(cursor)
    cursor.need(r",|\.\.", "','")
    most = _size(cursor)
    optimals: tuple[int, ...] = ()
    if cursor.take(","):
        optimals = cursor.items("{}", _size) if cursor.sees(r"\{") else (_size(cursor),)
    cursor.need(r"\]", "']'")
    if least > most:
        raise UnreadableError(f"a dynamic dimension goes from {least} down to {most}")
    return Range(least, most, tuple(filter(None, optimals)), symbol.strip())


def _guessed_range(symbol: str) -> Range:
    if (size := symbols.guessed_size(symbol)) is None:
        raise UnreadableError(f"expected a dimension, but found '{symbol[:30]}'")
    return Range(size, size, symbol=symbol, guessed=True)


def _shape(cursor: _Cursor) -> Shape:
    if cursor.sees(r"\["):
        return Shape(TUPLE, parts=cursor.items("[]", _shape))
    dynamic = cursor.take(r"dynamic\s*,")
    name = cursor.need(r"(\w+_type)\s*,", "a shape such as float_type, {2, 3}, {3, 1}")[1]
    if dynamic or cursor.sees(_SYMBOLIC_SHAPE):
        shape = Shape(name, ranges=cursor.items("{}", _range))
        cursor.take(r"" if dynamic else r",\s*\{[^{}]*\}")  # the strides of a symbolic shape
    else:
        lens = _sizes(cursor)
        cursor.need(",", "',' and the strides")
        shape = Shape(name, lens, _sizes(cursor))
    if len(shape.lens) != len(shape.strides):
        raise UnreadableError(f"the shape {shape} does not have one stride for each length")
    if len(shape.lens or shape.ranges) > MOST_DIMENSIONS:
        raise UnreadableError(f"a shape has more than {MOST_DIMENSIONS} dimensions")
    return Shape(TUPLE) if name == TUPLE else shape


def _operator(cursor: _Cursor) -> Operator:
    name = cursor.need(r"([A-Za-z_][\w:]*)", "an operator")[1]
    if "::" in name:  # a target's own, whose attributes have forms of their own and are not needed
        cursor.take(r"\[.*?\](?=\s*(?:\(|->))")
    return Operator(name, cursor.items("[]", _attribute) if cursor.sees(r"\[") else ())


def _attribute(cursor: _Cursor) -> tuple[str, Value]:
    key = cursor.need(r"(\w+)\s*=", "an attribute, as NAME=VALUE")[1]
    # A fixed dynamic dimension looks like a number or a word, so only the key tells what it is.
    if key.endswith("dyn_dims") and cursor.sees(r"\{"):
        return key, cursor.items("{}", _range)
    if key == "dims" and cursor.sees(r"\{"):
        return key, _list(cursor, _number_or_range)
    return key, _value(cursor)


def _number_or_range(cursor: _Cursor) -> Value:
    return _range(cursor) if cursor.sees(_SYMBOL_ALONE) else _value(cursor)


def _list(cursor: _Cursor, item: Callable[[_Cursor], Value]) -> tuple[Value, ...]:
    if "" in (items := cursor.items("{}", item)):
        raise UnreadableError("an item of a list is left out")
    return items


def _value(cursor: _Cursor) -> Value:
    if cursor.sees(r"\{"):
        return _list(cursor, _value)
    if cursor.sees(_SHAPE):
        return _shape(cursor)
    if cursor.sees(_RANGE):
        return _range(cursor)
    if cursor.sees(r"[A-Za-z_][\w:]*+\["):
        return _operator(cursor)
    word = cursor.need(r"([^,{}\[\]]*)", "a value")[1].strip()
    if word in ("...", "…"):
        raise UnreadableError("part of an attribute is left out")
    return word
