"""Works out the shape of an input that is not printed, from the instruction that uses it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mgx_bisect.migraphx.ir.program import Instruction, Shape

# Each input of these has the dimensions of the result.
_SAME_DIMENSIONS = re.compile(
    r"abs|a?(sin|cos|tan)h?|add|bitwise_and|ceil|clip|contiguous|div|elu|erf|exp|floor|fmod|"
    r"identity|layout|leaky_relu|log2?|logical_\w+|(log)?softmax|lrn|max|min|mod|mul|nearbyint|neg|"
    r"not|pow|prefix_scan_sum|prelu|recip|relu|reverse|r?sqrt|sigmoid|sign|sqdiff|sub|where"
)
# The result of these does not show the type of their inputs.
_OTHER_TYPE = {
    **dict.fromkeys(["convert", "equal", "greater", "isinf", "isnan", "less"], "float_type"),
    **{"pointwise": "", "quantizelinear": "float_type", "dequantizelinear": "int8_type"},
}
_GUESSED_LENGTH = 4


@dataclass(frozen=True)
class Inferred:
    shape: Shape
    guessed: bool = False  # other dimensions, or another type, would fit as well


@dataclass(frozen=True)
class _Use:
    user: Instruction
    result: Shape
    index: int
    inputs: Sequence[Shape | None]

    def numbers(self, key: str) -> list[int]:
        value = dict(self.user.operator.attributes)[key]
        return [int(str(each)) for each in (value if isinstance(value, tuple) else [value])]

    def sized(self, lens: Sequence[int], guessed: bool = False) -> Inferred:
        if not all(0 < size < 2**64 for size in lens):
            raise ValueError(lens)
        return Inferred(Shape.standard(self.result.type, lens or [1]), guessed)

    def viewed(self, axes: Sequence[int], guessed: bool = False) -> Inferred:
        """These axes of the result, with their strides. An axis that is broadcast had length 1."""
        strides = [self.result.strides[axis] for axis in axes]
        lens = [self.result.lens[a] if s else 1 for a, s in zip(axes, strides, strict=True)]
        standard = self.sized(lens, guessed)
        if all(
            n == 1 or a == b for n, a, b in zip(lens, strides, standard.shape.strides, strict=False)
        ):
            return standard
        return Inferred(Shape(self.result.type, tuple(lens), tuple(strides)), guessed)


def input_shape(user: Instruction, index: int, inputs: Sequence[Shape | None]) -> Inferred | None:
    """`inputs` has the shapes of the user's inputs, where they are known."""
    name, result = user.operator.name, user.shape
    if not result or result.parts:
        return None
    use = _Use(user, result, index, inputs)
    if _SAME_DIMENSIONS.fullmatch(name) or name in _OTHER_TYPE:
        return _like_result(use)
    rule = _RULES.get("reduce" if name.startswith("reduce_") else name)
    try:
        return rule(use) if rule and result.lens else None
    except (LookupError, ValueError, ZeroDivisionError):  # its attributes do not fit its shape
        return None


def _like_result(use: _Use) -> Inferred:
    name, shape = use.user.operator.name, use.result
    if name in ("contiguous", "layout") and shape.lens:  # its input had some other layout
        return Inferred(Shape.standard(shape.type, shape.lens), guessed=True)
    if name == "where" and use.index == 0:
        return Inferred(replace(shape, type="bool_type"))
    if name not in _OTHER_TYPE or (name == "dequantizelinear" and use.index == 1):
        return Inferred(shape)
    known = [each.type for each in use.inputs[:2] if each]
    if known and name in ("equal", "greater", "less"):
        return Inferred(replace(shape, type=known[0]))
    if name == "quantizelinear" and use.index == 2:
        return Inferred(shape)
    other = _OTHER_TYPE[name] or shape.type
    other = "half_type" if name == "convert" and shape.type == other else other
    return Inferred(replace(shape, type=other), guessed=True)


def _transpose(use: _Use) -> Inferred:
    order = use.numbers("permutation")
    axes = [order.index(axis) for axis in range(len(use.result.lens))]
    lens, strides = (tuple(each[a] for a in axes) for each in (use.result.lens, use.result.strides))
    return Inferred(Shape(use.result.type, lens, strides))


def _broadcast(use: _Use) -> Inferred:
    (axis,) = use.numbers("axis")
    last = max((i for i, stride in enumerate(use.result.strides) if stride), default=axis)
    return use.viewed(range(axis, last + 1))


def _multibroadcast(use: _Use) -> Inferred:
    rank = len(use.result.lens)
    first = next((i for i, stride in enumerate(use.result.strides) if stride), rank - 1)
    return use.viewed(range(first, rank))


def _unsqueeze(use: _Use) -> Inferred:
    rank = len(use.result.lens)
    added = {axis % rank for axis in use.numbers("axes")}
    return use.sized([size for axis, size in enumerate(use.result.lens) if axis not in added])


def _squeeze(use: _Use) -> Inferred:
    lens, axes = list(use.result.lens), use.numbers("axes")
    rank = len(lens) + len(axes)
    for axis in sorted(axis % rank for axis in axes):
        lens.insert(axis, 1)
    return use.sized(lens)


def _reshape(use: _Use) -> Inferred:
    copies = use.user.operator.name == "flatten" or 0 in use.numbers("dims")
    return use.sized(use.result.lens if copies else [use.result.elements], guessed=True)


def _reduce(use: _Use) -> Inferred:
    lens = list(use.result.lens)
    for axis in use.numbers("axes"):
        lens[axis] = _GUESSED_LENGTH
    return use.sized(lens, guessed=True)


def _slice(use: _Use) -> Inferred:
    lens = list(use.result.lens)
    for axis, start in zip(use.numbers("axes"), use.numbers("starts"), strict=True):
        # A slice keeps its input's strides, which show the length of all axes but the first.
        outer, inner = use.result.strides[axis - 1], use.result.strides[axis]
        lens[axis] = max(lens[axis] + max(start, 0), outer // inner if axis and inner else 0)
    return use.sized(lens, guessed=True)


def _concat(use: _Use) -> Inferred:
    (axis,) = use.numbers("axis")
    lens, missing = list(use.result.lens), use.inputs.count(None)
    lens[axis] = (lens[axis] - sum(each.lens[axis] for each in use.inputs if each)) // missing
    return use.sized(lens, guessed=missing > 1)


def _dot(use: _Use) -> Inferred:
    lens, other = list(use.result.lens), use.inputs[1 - use.index]
    lens[-1 - use.index] = other.lens[use.index - 2] if other else _GUESSED_LENGTH
    return use.sized(lens, guessed=not other)


def _convolution(use: _Use) -> Inferred:
    batch, filters, *sizes = use.result.lens
    (group,), padding = use.numbers("group"), use.numbers("padding")
    padded = [padding[i] + padding[i - len(sizes)] for i in range(len(sizes))]
    axes = list(zip(sizes, padded, use.numbers("stride"), use.numbers("dilation"), strict=True))
    image, weights = use.inputs
    # With nothing else to go by, the kernel is the one that such padding is usually meant for.
    kernel = weights.lens[2:] if weights else [pad // dilation + 1 for _, pad, _, dilation in axes]
    if use.index == 0:
        lens = [
            (n - 1) * s + d * (k - 1) + 1 - p for (n, p, s, d), k in zip(axes, kernel, strict=True)
        ]
        channels = weights.lens[1] if weights else _GUESSED_LENGTH
        return use.sized(
            [batch, channels * group, *lens], not weights or any(a[2] > 1 for a in axes)
        )
    if not image:
        raise ValueError(use.inputs)
    fitted = zip(axes, image.lens[2:], strict=True)
    kernel = [(given + p - (n - 1) * s - 1) // d + 1 for (n, p, s, d), given in fitted]
    return use.sized([filters, image.lens[1] // group, *kernel], guessed=True)


_RULES: dict[str, Callable[[_Use], Inferred]] = {
    "broadcast": _broadcast,
    "concat": _concat,
    "convolution": _convolution,
    "dot": _dot,
    "flatten": _reshape,
    "multibroadcast": _multibroadcast,
    "reduce": _reduce,
    "reshape": _reshape,
    "reshape_lazy": _reshape,
    "slice": _slice,
    "squeeze": _squeeze,
    "transpose": _transpose,
    "unsqueeze": _unsqueeze,
}
