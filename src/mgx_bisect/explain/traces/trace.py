"""Reads what `MIGRAPHX_TRACE_PASSES` prints.

Each pass prints "Pass: NAME", then the traces of the passes that it runs in turn, then its module.
When a whole program is compiled, the name and the program follow once more.
"""

import gzip
import io
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from mgx_bisect.explain.traces.listing import TracedProgram

_PASS = re.compile(r"Pass: (\S+)\s*$")
_INSTRUCTION = re.compile(r"\S*@\d+ = |\S.* = @param:")


@dataclass(frozen=True)
class Dump:
    """A printed program. Compressed, for a large model's trace takes gigabytes."""

    packed: bytes

    @property
    def listing(self) -> TracedProgram:
        return TracedProgram.parse(zlib.decompress(self.packed).decode())

    @cached_property
    def key(self) -> str:
        return self.listing.key


@dataclass(frozen=True)
class PassRun:
    name: str
    dump: Dump
    inner: tuple["PassRun", ...] = ()
    whole: bool = False  # a program, and not one of its modules


@dataclass
class Trace:
    steps: list[PassRun] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)  # the passes it ended in, outermost first
    failed: bool = False  # so it may lack passes for no reason but that it ended

    def types_among(self, names: Collection[str]) -> set[str]:
        """Those that begin the name of a type in one of its programs."""
        texts = (zlib.decompress(dump.packed) for dump in {step.dump for step in self.steps})
        return {name for text in texts for name in names if f"-> {name}".encode() in text}


def lines_of(compressed: bytes) -> Iterator[str]:
    # A run that was stopped leaves the file cut short.
    with suppress(EOFError), gzip.open(io.BytesIO(compressed), "rt", errors="replace") as file:
        yield from file


def _blocks(compressed: bytes) -> Iterator[str | list[str]]:
    """Names of passes, and the lines of each printed module or program."""
    block: list[str] = []
    for line in lines_of(compressed):
        whole = bool(block) and block[0].startswith("module: ")
        if _INSTRUCTION.match(line) or line.startswith('module: "'):
            block.append(line)
            continue
        named = _PASS.search(line)
        # One blank line separates the modules of a program, and a second ends it.
        if block and (named or (not line.strip() and not (whole and block[-1].strip()))):
            yield block
            block = []
        elif block and not line.strip():
            block.append(line)
        if named:
            yield named[1]
    if block:
        yield block


def read(compressed: bytes, failed: bool = False) -> Trace:
    trace = Trace(failed=failed)
    dumps: dict[bytes, Dump] = {}
    nested: list[list[PassRun]] = []
    for block in _blocks(compressed):
        if isinstance(block, str):
            trace.unfinished.append(block)
            nested.append([])
        elif trace.unfinished:
            packed = zlib.compress("".join(block).encode(), 1)
            dump = dumps.setdefault(packed, Dump(packed))
            name, inner = trace.unfinished.pop(), nested.pop()
            siblings = nested[-1] if nested else trace.steps
            # The whole program takes the place of the pass's dumps of single modules.
            whole = block[0].startswith("module: ")
            while whole and siblings and siblings[-1].name == name and not siblings[-1].whole:
                inner = [*siblings.pop().inner, *inner]
            siblings.append(PassRun(name, dump, tuple(inner), whole))
    return trace
