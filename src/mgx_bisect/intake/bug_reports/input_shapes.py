"""The shapes that a report gives for the inputs that its model leaves open."""

import re
from collections.abc import Iterator, Mapping, Sequence

from mgx_bisect.intake.sources.posts import PostLine
from mgx_bisect.migraphx.models.dimensions import Declared

_SIZE = r"[1-9]\d{0,8}"
_SHAPE = re.compile(
    rf"[\[({{] *({_SIZE}(?: *[,x] *{_SIZE})*),? *[\])}}]|(?<![\w.])({_SIZE}(?: ?x ?{_SIZE})+)\b"
)
_MOST_SHAPES = 3

Shown = dict[tuple[int, ...], PostLine]


def _fitting(text: str, declared: Declared) -> Iterator[tuple[int, ...]]:
    for found in _SHAPE.finditer(text):
        shape = tuple(map(int, re.findall(r"\d+", found[1] or found[2])))
        pairs = zip(shape, declared, strict=False)
        if len(shape) == len(declared) and all(isinstance(d, str) or n == d for n, d in pairs):
            yield shape


def shapes_in(lines: Sequence[PostLine], inputs: Mapping[str, Declared]) -> dict[str, Shown]:
    """By input, the shapes that fit it, the likeliest first. A shape counts if it follows the
    input's name. With one open input and no such shape, one that follows the word 'input' does."""
    open_inputs = {n: s for n, s in inputs.items() if any(isinstance(size, str) for size in s)}
    found: dict[str, Shown] = {}
    for name, declared in open_inputs.items():
        labels = [re.escape(name), *(["(?i:inputs?)"] if len(open_inputs) == 1 else [])]
        for label in labels:
            pattern = re.compile(rf"(?<![\w.]){label}(?!\.?\w)(.{{0,100}})")
            shown: Shown = {}
            for line in lines:
                for after in pattern.findall(line.text):
                    if (shape := next(_fitting(after, declared), None)) and (
                        len(shown) < _MOST_SHAPES
                    ):
                        shown.setdefault(shape, line)
            if shown:
                found[name] = shown
                break
    return found
