"""Makes a whole program of part of one, and says what it had to invent."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count

from mgx_bisect.migraphx.ir import submodules, symbols
from mgx_bisect.migraphx.ir.input_shapes import Inferred, input_shape
from mgx_bisect.migraphx.ir.program import (
    LITERAL,
    RETURN,
    TUPLE,
    Instruction,
    Module,
    Operator,
    Program,
    Range,
    Shape,
    Value,
    parameter,
)
from mgx_bisect.migraphx.ir.syntax import UnreadableError
from mgx_bisect.text import count as counted

_MOST_LISTED = 6


def complete(program: Program) -> Program:
    for step in (_with_inputs, _without_unused_modules, _with_modules, _with_return):
        program = step(program)
    return _with_note_of_literals(_with_notes_of_symbols(program))


def _noted(program: Program, sentence: str, items: Sequence[str]) -> Program:
    more = f" and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else ""
    note = sentence.format("; ".join(items[:_MOST_LISTED]) + more)
    return replace(program, notes=(*program.notes, note)) if items else program


def _with_inputs(program: Program) -> Program:
    """Each missing input becomes a parameter. So does an instruction that cannot be made."""
    printed = {module.name for module in program.modules}
    unknown = [
        each
        for each in program.instructions
        if not printed.issuperset(each.modules) and not submodules.can_invent(each)
    ]
    shapes = {each.name: each.shape for each in program.instructions}
    users = [each for each in program.instructions if not all(n in shapes for n in each.inputs)]
    if not users and not unknown:
        return program
    inferred = _infer(users, shapes)
    cut = {each.name: each for each in unknown} | {
        each.name: each
        for each in users
        if each.operator.name != RETURN and not all(n in shapes for n in each.inputs)
    }
    if shapeless := [each for each in cut.values() if not each.shape]:
        raise UnreadableError(shapeless[0].line, "neither its inputs nor its shape are printed")
    kept = [each for each in program.instructions if each.name not in cut]
    if not any(each.inputs and each.operator.name != RETURN for each in kept):
        raise _nothing_left((unknown or users)[0], bool(unknown))
    used = {name for each in kept for name in each.inputs}
    added = {name: found.shape for name, found in inferred.items() if name in used}
    added |= {name: each.shape for name, each in cut.items() if each.shape and name in used}
    names = _parameter_names(added, {each.name for each in program.instructions})

    def renamed(each: Instruction) -> Instruction:
        left = (n for n in each.inputs if n in names or (n in shapes and n not in cut))
        return replace(each, inputs=tuple(names.get(n, n) for n in left))

    def mended(module: Module) -> Module:
        body = [renamed(each) for each in module.instructions if each.name not in cut]
        if emptied := [e for e in body if e.operator.name == RETURN and not e.inputs]:
            raise UnreadableError(emptied[0].line, "nothing that it returns is printed")
        new = [parameter(names[n], s) for n, s in added.items()] if module is program.main else []
        return Module(module.name, (*new, *body))

    program = replace(program, modules=tuple(map(mended, program.modules)))
    described = {
        name: f"{names[name]} ({shape.type}, {list(shape.lens or map(str, shape.ranges))})"
        for name, shape in added.items()
    }
    guessed = {name for name, found in inferred.items() if found.guessed}
    program = _noted(
        program,
        "The IR is a fragment. These inputs that it lacks became parameters: {}.",
        [text for name, text in described.items() if name not in guessed and name not in cut],
    )
    program = _noted(
        program,
        "These inputs that the IR lacks became parameters with guessed shapes: {}. "
        "Add the lines that define them, if you have those.",
        [text for name, text in described.items() if name in guessed],
    )
    return _noted(
        program,
        "These instructions are left out, since their modules or the shapes of their inputs are "
        "not printed, and parameters take the place of their results: {}.",
        [f"{each.operator.name} at line {each.line}" for each in cut.values()],
    )


def _nothing_left(first: Instruction, lacks_module: bool) -> UnreadableError:
    name = first.operator.name
    return UnreadableError(
        first.line,
        f"the modules of {name} are not printed. Print the whole program"
        if lacks_module
        else f"the shapes of the inputs of {name} cannot be told from its own. "
        "Add the lines that define them",
    )


def _infer(users: Sequence[Instruction], shapes: dict[str, Shape | None]) -> dict[str, Inferred]:
    """Adds to `shapes`. What one user implies goes before what another only allows."""
    inferred: dict[str, Inferred] = {}
    for may_guess in (False, True):
        for each in users:
            inputs = [shapes.get(name) for name in each.inputs]
            for index, name in enumerate(each.inputs):
                if name not in shapes:
                    found = input_shape(each, index, inputs)
                    if found and (may_guess or not found.guessed):
                        others = (inferred[n] for n in each.inputs if n in inferred)
                        guessed = any(one.guessed for one in (found, *others))
                        inferred[name], shapes[name] = Inferred(found.shape, guessed), found.shape
                inputs[index] = shapes.get(name)
    return inferred


def _parameter_names(labels: Iterable[str], taken: set[str]) -> dict[str, str]:
    """`@12` becomes `input12`, and an input that had a name keeps it."""
    names = {}
    for label in labels:
        numbered = re.search(r"[@?](\d+)$", label)
        name = f"input{numbered[1]}" if numbered else re.sub(r"[^\w.:/#-]", "_", label)
        choices = chain([name], (f"{name}_{n}" for n in count(2)))
        names[label] = next(choice for choice in choices if choice not in taken)
        taken.add(names[label])
    return names


def _without_unused_modules(program: Program) -> Program:
    modules = {module.name: module for module in program.modules}
    used, waiting = set(), [program.main.name]
    while waiting:
        if (name := waiting.pop()) in modules and name not in used:
            used.add(name)
            waiting += (inner for each in modules[name].instructions for inner in each.modules)
    return replace(program, modules=tuple(m for m in program.modules if m.name in used))


def _with_modules(program: Program) -> Program:
    """A module that is printed alone names its submodules, and does not show them."""
    printed = {module.name for module in program.modules}
    shapes = {each.name: each.shape for each in program.instructions}
    names = (f"@{n}" for n in count(len(shapes)) if f"@{n}" not in shapes)
    invented: dict[str, Module] = {}
    unfused: list[str] = []

    def mended(each: Instruction) -> list[Instruction]:
        if printed.issuperset(each.modules) or not each.shape:
            return [each]
        inputs = [shapes[name] or each.shape for name in each.inputs]
        if any(shape.type == TUPLE for shape in inputs):
            raise UnreadableError(each.line, f"an input of {each.operator.name} is a tuple")
        if each.operator.name == "fused_reduce":
            unfused.append(f"line {each.line}")
            return submodules.reduction(each, each.shape, inputs, names)
        for name in set(each.modules) - printed:
            invented[name] = submodules.pointwise(name, each.shape, inputs, each.line)
        return [each]

    modules = [
        Module(module.name, tuple(new for each in module.instructions for new in mended(each)))
        for module in program.modules
    ]
    program = _noted(
        replace(program, modules=(*modules, *invented.values())),
        "These pointwise modules are not printed, so each is made to add its inputs: {}.",
        list(invented),
    )
    return _noted(
        program,
        "The module of a fused_reduce is not printed, so a plain reduction takes its place: {}.",
        unfused,
    )


def _with_return(program: Program) -> Program:
    """With no `@return`, MIGraphX keeps only the last result, and would drop the others as dead."""
    body = program.main.instructions
    used = {name for each in program.instructions for name in each.inputs}
    results = [each.name for each in body if each.inputs and each.name not in used]
    if body[-1].operator.name == RETURN or results in ([], [body[-1].name]):
        return program
    names = {each.name for each in body}
    name = next(f"@{n}" for n in count(len(body)) if f"@{n}" not in names)
    main = Module(program.main.name, (*body, Instruction(name, Operator(RETURN), tuple(results))))
    return _noted(
        replace(program, modules=(main, *program.modules[1:])),
        "The IR has no @return, so it returns every result that nothing uses: {}.",
        results,
    )


def _ranges(value: Value) -> Iterator[Range]:
    match value:
        case Range():
            yield value
        case Shape():
            yield from _ranges((*value.ranges, *value.parts))
        case Operator():
            yield from _ranges(tuple(each for _, each in value.attributes))
        case tuple():
            for each in value:
                yield from _ranges(each)


def _with_notes_of_symbols(program: Program) -> Program:
    """MIGraphX works out the shapes of results, so only parameters and attributes count."""
    given = tuple(
        each.shape if each.parameter and each.shape else each.operator
        for each in program.instructions
    )
    named = [size for size in _ranges(given) if size.symbol]
    program = _noted(
        program,
        "These symbolic dimensions became plain ranges: {}.",
        sorted({size.symbol for size in named if not size.guessed}),
    )
    return _noted(
        program,
        "These symbolic dimensions are printed without their values, so each symbol is guessed "
        f"to be {symbols.GUESS}: {{}}. If you know a value, write it as in n[8..8].",
        sorted({size.symbol for size in named if size.guessed}),
    )


def _with_note_of_literals(program: Program) -> Program:
    sizes = [
        each.shape.elements
        for each in program.instructions
        if each.operator.name == LITERAL and each.values is None and each.shape
    ]
    return _noted(
        program,
        "The IR leaves out the values of {}, so they are invented. A bug that depends on them may "
        "not show.",
        [f"{counted(len(sizes), 'literal')} ({counted(sum(sizes), 'number')})"] if sizes else [],
    )
