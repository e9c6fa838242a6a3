"""Undoes fusion, since a target's first passes can fail on what its later ones make."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from mgx_bisect.migraphx.ir.program import (
    CONTROL_FLOW,
    LITERAL,
    RETURN,
    Instruction,
    Module,
    Operator,
    Program,
)


def unfused(program: Program) -> Program:
    """The program, with the instructions of each fused module in place of the one that uses it."""
    unfuser = _Unfuser(program)
    if not any(map(unfuser.body_of, program.instructions)):
        return program
    note = (
        "The IR is partly compiled. Its fused instructions are taken apart, so that it can be "
        "compiled from the start, which can show another failure. To run passes on it as it was "
        "printed, name them, as in --passes fuse_pointwise,fuse_reduce."
    )
    return Program(tuple(unfuser.modules(program.main)), (*program.notes, note))


class _Unfuser:
    def __init__(self, program: Program) -> None:
        self._modules = {module.name: module for module in program.modules}
        self._unwritten = dict(self._modules)
        self._results: dict[str, tuple[str, ...]] = {}  # of each instruction that is gone

    def body_of(self, user: Instruction) -> tuple[Instruction, ...]:
        """It is empty unless the instruction only stands for its one module."""
        if user.operator.name in CONTROL_FLOW or len(user.modules) != 1 or not user.shape:
            return ()
        body = self._modules[user.modules[0]].instructions
        return body if sum(bool(each.parameter) for each in body) == len(user.inputs) else ()

    def modules(self, module: Module) -> Iterator[Module]:
        body = [new for each in module.instructions for new in self._expand(each)]
        last = module.instructions[-1].name
        if last in self._results:
            body.append(Instruction(last, Operator(RETURN), self._results[last]))
        yield Module(module.name, tuple(body))
        for name in (name for each in body for name in each.modules):
            if inner := self._unwritten.pop(name, None):
                yield from self.modules(inner)

    def _expand(self, each: Instruction) -> Iterator[Instruction]:
        index = str(dict(each.operator.attributes).get("index"))
        parts = self._results.get(each.inputs[0], ()) if each.inputs else ()
        if each.operator.name == "get_tuple_elem" and index in map(str, range(len(parts))):
            self._results[each.name] = (parts[int(index)],)
            return
        each = replace(each, inputs=self._resolved(each.inputs, {}))
        if body := self.body_of(each):
            yield from self._inline(each, body)
        else:
            yield each

    def _resolved(self, inputs: tuple[str, ...], names: Mapping[str, str]) -> tuple[str, ...]:
        renamed = (names.get(name, name) for name in inputs)
        return tuple(new for name in renamed for new in self._results.get(name, [name]))

    def _inline(self, user: Instruction, body: tuple[Instruction, ...]) -> Iterator[Instruction]:
        names = {each.name: f"{user.name}/{each.name}" for each in body}
        parameters = sorted((each.parameter, each.name) for each in body if each.parameter)
        names |= {name: given for (_, name), given in zip(parameters, user.inputs, strict=False)}
        for each in body:
            if not each.parameter and each.operator.name != RETURN:
                inputs = tuple(names.get(name, name) for name in each.inputs)
                copy = replace(each, name=names[each.name], inputs=inputs)
                for made in _widened(copy, user):
                    yield from self._expand(made)
        self._results[user.name] = self._resolved(self._modules[user.modules[0]].results, names)


def _widened(each: Instruction, user: Instruction) -> list[Instruction]:
    """A pointwise module is written for one element."""
    if user.operator.name != "pointwise" or not (user.shape and each.shape):
        return [each]
    shape = replace((user.shape.parts or [user.shape])[0], type=each.shape.type)
    if each.operator.name != LITERAL:
        return [replace(each, shape=shape)]
    scalar = replace(each, name=f"{each.name}/scalar")
    if shape.lens:
        operator = Operator("multibroadcast", (("out_lens", tuple(map(str, shape.lens))),))
        inputs = [scalar.name]
    else:  # with dynamic dimensions, a second input gives the lengths
        operator = Operator("multibroadcast")
        inputs = [scalar.name, *user.inputs[:1]]
    return [scalar, Instruction(each.name, operator, tuple(inputs), line=each.line)]
