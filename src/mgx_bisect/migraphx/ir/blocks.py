"""Picks the printed modules out of a log, whose lines may be wrapped and have prefixes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise

from mgx_bisect.migraphx.ir import syntax
from mgx_bisect.migraphx.ir.program import RETURN, Instruction, is_lowered

LONGEST_INSTRUCTION = 100_000
_HEADER = re.compile(r'\bmodule: ?["“]([^"“”]++)(["”]\s*+)?$')
_PASS = re.compile(r"\bPass: ")
_HEADS = (
    re.compile(r"=\s*+(?=@param:)"),
    # A sentence may speak of "@5 = the sum" too.
    re.compile(r"(@\d{1,9})\s*+=(?=\s*+(?:@|$|[\w:]++\s*+(?:[-\[(,]|$)))"),
    # A name of any other form is taken only from a line that is plainly an instruction.
    re.compile(r"^\s*+([^\s=,()]++) = (?=@return|.*?-> (?:\[|dynamic, )?\w+_type, \{)"),
)
# The two sides of a line break that falls in the first words of an instruction.
_BROKEN_HEAD = re.compile(
    r"@\d*\s*\n\s*\d*\s*=|\n\s*= |=\s*\n\s*@param:|= ?@(?:p|pa|par|para|param)?\n\s*[a-z]{0,5}:"
)
# Where a line break was, in text that has lost its breaks or has them escaped, as in JSON.
_LOST_BREAK = re.compile(r'(?<=[\d})\]"])(?:\s|\\[rn])++(?=[^\s=]{1,200}+ = [@a-z]|module: )')
_SHORTEST_LISTING = 3


@dataclass
class Block:
    """One module as it was printed. Its names are not yet those of a program."""

    line: int
    header: str | None = None
    traced: bool = False  # whether a trace of the passes printed it
    prefix: str = ""  # what its instructions' numbers follow, such as "main:pointwise0"
    instructions: dict[str, Instruction] = field(default_factory=dict)
    prefixed: set[str] = field(default_factory=set)  # the parameters that have a prefix too
    problem: tuple[int, str] | None = None
    lowered: Instruction | None = None
    numbers: list[int] = field(default_factory=list)  # of its instructions, as they came

    @property
    def name(self) -> str:
        return self.header or self.prefix or "main"

    @property
    def has_returned(self) -> bool:
        last = next(reversed(self.instructions.values()), None)
        return bool(last and last.operator.name == RETURN)

    def repeats(self, made: Instruction) -> bool:
        """Instructions that are printed one by one may be printed twice."""
        alone = not (self.header or self.traced or self.has_returned)
        return alone and self.instructions.get(made.name) == made

    def takes(self, made: Instruction) -> bool:
        return not (self.has_returned or made.name in self.instructions or self._restarts(made))

    def _restarts(self, made: Instruction) -> bool:
        """A listing counts up. Only instructions that are printed one by one come in any order."""
        if self.header:
            return False
        if made.name == "@0":
            return bool(self.instructions)
        if (number := _number(made)) is None:
            return False
        goes_back = len(self.numbers) >= _SHORTEST_LISTING and number < self.numbers[-1]
        return goes_back and all(a < b for a, b in pairwise(self.numbers))

    def add(self, made: Instruction, label: str) -> None:
        self.instructions[made.name] = made
        if (number := _number(made)) is not None:
            self.numbers.append(number)
        if made.parameter and label.rstrip().endswith(f":{made.name}"):
            self.prefixed.add(made.name)
        elif not made.parameter and label.endswith(":"):
            self.prefix = re.split(r"[\s\]>]", label[-2000:-1])[-1]
        if not self.lowered and is_lowered(made.operator):
            self.lowered = made


def _number(made: Instruction) -> int | None:
    """A literal does not count, since a reporter may add those of a fragment below it."""
    return int(made.name[1:]) if made.inputs and re.fullmatch(r"@\d{1,9}", made.name) else None


def blocks(text: str) -> Iterator[Block]:
    block: Block | None = None
    traced = False
    for number, lines in _statements(text):
        if head := _head(lines[0]):
            if lines[0][head.end() :].lstrip().startswith("@comment"):
                continue
            try:
                made = _instruction(head, lines, number)
            except syntax.UnreadableError as error:
                if block and block.has_returned:
                    yield block
                    block = None
                block = block or Block(number, traced=traced)
                block.problem = block.problem or (number, str(error))
                continue
            if block and block.repeats(made):
                continue
            if block and not block.takes(made):
                yield block
                block = None
            block = block or Block(number, traced=traced)
            block.add(made, lines[0][: head.start()])
            continue
        if block and (block.instructions or block.problem):
            yield block
        header = _module_name(lines)
        traced = traced or not header
        block = Block(number, header, traced) if header else None
    if block and (block.instructions or block.problem):
        yield block


def _module_name(lines: list[str]) -> str | None:
    if not (found := _HEADER.search(lines[0])):
        return None
    wrapped = "" if found[2] else "".join(_continuations(lines))
    return re.split('["”]', found[1] + wrapped)[0]


def _continuations(lines: list[str]) -> list[str]:
    """The lines after the first, without its indentation or the marks of a quotation."""
    margin = lines[0].removesuffix(lines[0].lstrip("> \t"))
    return [line.removeprefix(margin) for line in lines[1:]]


def _head(line: str) -> re.Match[str] | None:
    if "=" not in line:
        return None
    return next(
        filter(None, (pattern.search(line[:LONGEST_INSTRUCTION]) for pattern in _HEADS)), None
    )


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that is not empty, or its parts if it has several instructions."""
    for number, line in enumerate(text.split("\n"), 1):
        parts = _LOST_BREAK.split(line) if line.count(" = ") > 1 else [line]
        yield from ((number, part) for part in parts if part)


def _with_whole_heads(text: str) -> Iterator[tuple[int, str]]:
    """Each line, joined to the next if a break parts an instruction's head."""
    pairs = pairwise(chain(_lines(text), [(0, "")]))
    for (number, line), (_, after) in pairs:
        [rest] = _continuations([line, after])
        broken = _BROKEN_HEAD.search(f"{line[-20:]}\n{rest[:40]}")
        yield number, line + rest.lstrip() if broken else line
        if broken:
            next(pairs, None)


def _statements(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each line that starts an instruction, a module or a pass, and the lines up to the next."""
    start, held = 0, list[str]()
    for number, line in _with_whole_heads(text):
        if _head(line) or _HEADER.search(line) or _PASS.search(line):
            if held:
                yield start, held
            start, held = number, [line]
        elif held:
            held.append(line)
    if held:
        yield start, held


def _instruction(head: re.Match[str], lines: list[str], number: int) -> Instruction:
    pieces = [lines[0][head.end() :], *_continuations(lines)]
    text = "".join(pieces)
    try:
        made, used = syntax.instruction(
            text[:LONGEST_INSTRUCTION], head[head.lastindex or 0], number
        )
    except syntax.UnreadableError as error:
        if len(pieces[0]) > LONGEST_INSTRUCTION:
            raise syntax.UnreadableError(
                f"an instruction is longer than {LONGEST_INSTRUCTION:,} characters"
            ) from error
        raise
    if _head(pieces[0][used:]) or _head(made.parameter) or _head(lines[0][: head.start()]):
        raise syntax.UnreadableError("the line has several instructions. Give each its own line")
    if made.shape is None and made.operator.name != RETURN and pieces[0][used:].strip():
        raise syntax.UnreadableError(f"expected '->', but found '{pieces[0][used:].strip()[:30]}'")
    return made
