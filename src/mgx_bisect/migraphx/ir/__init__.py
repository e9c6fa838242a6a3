"""MIGraphX's printed IR: finding a program in text, holding it as data, and printing it again."""

from mgx_bisect.migraphx.ir.program import (
    LITERAL,
    PARAMETER,
    RETURN,
    Instruction,
    Module,
    Operator,
    Program,
    Range,
    Shape,
    Value,
    render,
)
from mgx_bisect.migraphx.ir.reading import looks_like_ir, parse

__all__ = [
    "LITERAL",
    "PARAMETER",
    "RETURN",
    "Instruction",
    "Module",
    "Operator",
    "Program",
    "Range",
    "Shape",
    "Value",
    "looks_like_ir",
    "parse",
    "render",
]
