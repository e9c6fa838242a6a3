"""Gives a size to a symbolic dimension that has one value, since MIGraphX does not print it."""

import ast
import operator
import re
from collections.abc import Callable

GUESS = 4
NAME = r"\b[A-Za-z_]\w*"
_LONGEST = 200
_HIGHEST_POWER = 64
_OPERATIONS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Pow: operator.pow,
}


def guessed_size(expression: str) -> int | None:
    """Every symbol gets the same value, so that `n` and `2*n + 1` agree. None if it is no size."""
    if len(expression) > _LONGEST:
        return None
    try:
        tree = ast.parse(re.sub(NAME, str(GUESS), expression), mode="eval")
        return max(_evaluated(tree.body), 1)
    except (SyntaxError, ValueError, ZeroDivisionError):
        return None


def _evaluated(node: ast.expr) -> int:
    match node:
        case ast.Constant(int(value)):
            result = value
        case ast.UnaryOp(ast.USub(), operand):
            result = -_evaluated(operand)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATIONS:
            first, second = _evaluated(left), _evaluated(right)
            if isinstance(sign, ast.Pow) and not 0 <= second <= _HIGHEST_POWER:
                raise ValueError(second)
            result = _OPERATIONS[type(sign)](first, second)
        case _:
            raise ValueError(node)
    if abs(result) >= 2**63:
        raise ValueError(result)
    return result
