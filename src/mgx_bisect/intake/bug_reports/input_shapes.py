"""The shapes that a report gives for the inputs that its model leaves open."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from mgx_bisect.intake.bug_reports.claims import FAILS, WORKS, Claim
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


def _after(label: str, line: PostLine, declared: Declared) -> Iterator[tuple[int, ...]]:
    """The shapes in the words that follow each mention of the label."""
    for after in re.findall(rf"(?<![\w.]){label}(?!\.?\w)(?=(.{{0,100}}))", line.text):
        yield from islice(_fitting(after, declared), 1 if line.fenced else None)


def shapes_in(
    lines: Sequence[PostLine], claims: Sequence[Claim], inputs: Mapping[str, Declared]
) -> dict[str, Shown]:
    """By input, the shapes that fit it, with those that are said to work last. A shape counts if it
    follows the input's name. With one open input and no such shape, one that follows the word
    'input' does."""
    open_inputs = {n: s for n, s in inputs.items() if any(isinstance(size, str) for size in s)}
    working, failing = (" ".join(c.text for c in claims if c.outcome is o) for o in (WORKS, FAILS))
    found: dict[str, Shown] = {}
    for name, declared in open_inputs.items():
        works = set(_fitting(working, declared)) - set(_fitting(failing, declared))
        for label in [re.escape(name), *(["(?i:inputs?)"] if len(open_inputs) == 1 else [])]:
            shown: Shown = {}
            for line in lines:
                for shape in _after(label, line, declared):
                    shown.setdefault(shape, line)
            if shown:
                likeliest = sorted(shown, key=works.__contains__)[:_MOST_SHAPES]
                found[name] = {shape: shown[shape] for shape in likeliest}
                break
    return found
