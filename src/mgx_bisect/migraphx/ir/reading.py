"""Chooses one program among those that a text prints, and connects its instructions."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import count, islice

from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.pasted import LARGEST_TEXT, tidy
from mgx_bisect.migraphx.ir import unnamed
from mgx_bisect.migraphx.ir.blocks import Block, blocks
from mgx_bisect.migraphx.ir.fragments import complete
from mgx_bisect.migraphx.ir.program import RETURN, Instruction, Module, Program
from mgx_bisect.migraphx.ir.syntax import DEEPEST, UnreadableError
from mgx_bisect.text import plain, plain_spaces

_MOST_PROGRAMS = 20_000
_SHAPE = r"(?=\s{0,100}(?:\[|dynamic\b|\w{1,20}_type\b))"
_ESCAPED_ARROW = re.compile(rf"&#?\w{{1,8}};(?:\w{{1,8}};){{0,3}}{_SHAPE}")
# Unicode's arrows, and any of its dashes before a >.
_TYPESET_ARROW = re.compile(
    rf"(?:[\u2192\u21d2\u21fe\u2794-\u27be\u27f6\u2b62]\ufe0f?|[\u2010-\u2015\u2212]>){_SHAPE}"
)


def _as_printed(text: str) -> str:
    """Undo what a web page, a chat or a word processor did to it, perhaps more than once."""
    while _ESCAPED_ARROW.search(text) and (unescaped := html.unescape(text)) != text:
        text = unescaped
    return _TYPESET_ARROW.sub("->", plain_spaces(tidy(text)))


def looks_like_ir(text: str) -> bool:
    """Whether the text prints at least one instruction with its shape. It may yet be invalid."""
    text = _as_printed(text[:LARGEST_TEXT])
    return _has_instruction(blocks(text)) or _has_instruction(blocks(unnamed.with_names(text)))


def _has_instruction(found: Iterable[Block]) -> bool:
    first = islice(found, _MOST_PROGRAMS)
    return any(each.shape for block in first for each in block.instructions.values())


def parse(text: str, where: str = "The IR") -> Program:
    """The first whole program in the text, or else its largest fragment made whole.

    A program that a target has lowered is chosen last, and is not made whole.
    """
    if len(text) > LARGEST_TEXT:
        raise BadInputError(f"{where} is larger than 8 MB, the limit for printed IR.")
    text = _as_printed(text)
    notes = []
    chosen, several = _choose(_programs(blocks(text)))
    if not _has_instruction(chosen) and (named := unnamed.with_names(text)):
        notes.append(unnamed.NOTE)
        chosen, several = _choose(_programs(blocks(named)))
    if not chosen:
        raise BadInputError(
            f"{where} has no instruction such as '@1 = relu(x) -> float_type, {{4}}, {{1}}'."
        )
    try:
        problems = [block.problem for block in chosen if block.problem]
        if problems and not _is_lowered(chosen):
            raise UnreadableError(*problems[0])
        program = _Linker(chosen).program()
        program = program if program.lowered else complete(program)
    except UnreadableError as error:
        line, cause = error.args
        raise BadInputError(f"{where}, line {line}: {plain(cause)}.") from error
    if several:
        notes.append(f"The text prints several programs. The one at line {chosen[0].line} is used.")
    return replace(program, notes=(*notes, *program.notes))


def _programs(found: Iterator[Block]) -> Iterator[list[Block]]:
    program: list[Block] = []
    names: set[str] = set()
    used: set[str] = set()
    for block in found:
        belongs = block.name in used or (block.header and block.name != "main")
        if program and (block.name in names or not belongs):
            yield program
            program, names, used = [], set(), set()
        program.append(block)
        names.add(block.name)
        used.update(name for each in block.instructions.values() for name in each.modules)
    if program:
        yield program


def _is_lowered(program: list[Block]) -> bool:
    return any(block.lowered for block in program)


def _choose(programs: Iterator[list[Block]]) -> tuple[list[Block], bool]:
    """A program, and whether there are others."""
    seen = []
    for program in islice(programs, _MOST_PROGRAMS):
        seen.append(program)
        if _is_whole(program[0]) and not _is_lowered(program):
            return program, len(seen) > 1 or any(programs)
    best = max(seen, key=lambda p: (not _is_lowered(p), len(p[0].instructions)), default=[])
    return best, len(seen) > 1


def _is_whole(main: Block) -> bool:
    # A trace prints each submodule alone before it prints the program.
    if main.header or main.traced:
        return main.header == "main"
    labels = _labels(main, main.name, top=True)
    inputs = [name for each in main.instructions.values() for name in each.inputs]
    return bool(inputs) and all(_key(name) in labels for name in inputs)


def _key(name: str) -> str:
    return "".join(name.split())


def _labels(block: Block, module: str, top: bool) -> dict[str, str]:
    """The name in the program for each way in which an input may refer to the block's own."""
    inputs = (name for each in block.instructions.values() for name in each.inputs)
    qualified = block.name != "main" and any(n.startswith(f"{block.name}:") for n in inputs)
    labels = {}
    for name, each in block.instructions.items():
        prefixed = name.startswith(f"{module}:") and not each.parameter
        full = name if top or prefixed else f"{module}:{name}"
        labels[_key(f"{block.name}:{name}")] = full
        if not (qualified and (name in block.prefixed or not each.parameter)):
            labels[_key(name)] = full
    return labels


class _Linker:
    def __init__(self, program: list[Block]) -> None:
        self._main, *rest = program
        self._blocks = {block.name: block for block in rest}
        self._linked: dict[str, Module] = {}
        self._open: list[str] = []
        self._known: set[str] = set()
        self._defined: set[str] = set()
        self._unnamed = count(1)

    def program(self) -> Program:
        main = self._link(self._main, "main", [])
        return Program((main, *(self._linked[n] for n in self._blocks if n in self._linked)))

    def _link(self, block: Block, name: str, outer: list[Mapping[str, str]]) -> Module:
        labels = _labels(block, name, top=not outer)
        scopes = [labels, *outer]
        linked = [
            replace(
                each,
                name=labels[_key(f"{block.name}:{each.name}")],
                inputs=self._inputs(each, scopes),
            )
            for each in block.instructions.values()
        ]
        self._known.update(labels.values())
        self._open.append(name)
        linked = _in_order(linked)
        for each in linked:
            if late := [n for n in each.inputs if n in self._known and n not in self._defined]:
                raise UnreadableError(each.line, f"{late[0]} is used before it is defined")
            if each.name in self._defined:
                raise UnreadableError(each.line, f"{each.name} is defined twice")
            for module in each.modules:
                if module in self._open or len(self._open) > DEEPEST:
                    raise UnreadableError(each.line, f"the module {module} is nested too deeply")
                if module in self._blocks and module not in self._linked:
                    self._linked[module] = self._link(self._blocks[module], module, scopes)
            if each.operator.name != RETURN:
                self._defined.add(each.name)
        self._open.pop()
        return Module(name, tuple(linked))

    def _inputs(self, each: Instruction, scopes: list[Mapping[str, str]]) -> tuple[str, ...]:
        def find(name: str) -> str | None:
            return next((scope[_key(name)] for scope in scopes if _key(name) in scope), None)

        names: list[str] = []
        for name in each.inputs:
            # A parameter's name may have a comma in it.
            if names and not find(names[-1]) and find(f"{names[-1]},{name}"):
                names[-1] += f",{name}"
            else:
                names.append(name)
        # A module that is printed alone has `?` for each input from outside it.
        return tuple(f"?{next(self._unnamed)}" if n == "?" else find(n) or n for n in names)


def _in_order(instructions: list[Instruction]) -> list[Instruction]:
    """Instructions that were printed one by one may come before their inputs."""
    places = {each.name: i for i, each in enumerate(instructions)}
    if all(places.get(n, -1) < i for i, each in enumerate(instructions) for n in each.inputs):
        return instructions

    def number(each: Instruction) -> tuple[bool, int]:
        digits = each.name.rpartition("@")[2]
        numbered = not each.parameter and digits.isdecimal() and len(digits) < 10
        return each.operator.name == RETURN, int(digits) if numbered else -1

    return sorted(instructions, key=number)
