"""Reads printed IR as a graph, and prints a graph as IR. Only the main module is cut."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mgx_bisect.forms.pasted import read_text
from mgx_bisect.migraphx import ir
from mgx_bisect.reduce.formats.format import Written
from mgx_bisect.reduce.formats.graph import LARGEST_SETTING, ModelGraph, Node, Value, ValueRole

_SIZE_ATTRIBUTES = {"dims", "out_lens", "starts", "ends"}


@dataclass(frozen=True)
class _Producer:
    operator: ir.Operator
    called: tuple[str, ...]  # the modules that it names
    modules: tuple[ir.Module, ...]  # those, and the ones that they name


class IrFormat:
    def __init__(self, path: Path) -> None:
        self._program = program = ir.parse(read_text(path), path.name)
        body = [each for each in program.main.instructions if each.operator.name != ir.RETURN]
        values = {each.name: _value(each) for each in body}
        nodes = []
        for each in body:
            if not each.is_source:
                modules = tuple({m.name: m for m in _modules(program, each.modules)}.values())
                read = (name for m in modules for inner in m.instructions for name in inner.inputs)
                captured = tuple(dict.fromkeys(name for name in read if name in values))
                source = _Producer(each.operator, each.modules, modules)
                nodes.append(Node(each.operator.name, each.inputs, (each.name,), source, captured))
        self.graph = ModelGraph(tuple(nodes), program.main.results, values)

    def inferred(self, graph: ModelGraph, before: ModelGraph) -> ModelGraph | None:
        """Only MIGraphX knows most operators' shapes, so their inputs must keep theirs."""
        values = dict(graph.values)
        for node in graph.nodes:
            old = [before.values[name] for name in before.producers[node.name].reads]
            new = [values[name] for name in node.reads]
            result = values[node.name]
            if [(v.type, v.shape) for v in new] == [(v.type, v.shape) for v in old]:
                continue
            if not all(value.static and value.type == old[0].type for value in new):
                return None
            if node.operator == "concat" and len(new) < len(old):
                axis = int(str(dict(node.source.operator.attributes).get("axis", 0)))
                lens = list(new[0].sizes)
                lens[axis] = sum(value.sizes[axis] for value in new)
            elif _is_elementwise(node, old, result) and len({v.shape for v in new}) == 1:
                lens = list(new[0].sizes)
            else:
                return None
            values[node.name] = Value(result.type, tuple(lens))
        return replace(graph, values=values)

    def resized(self, graph: ModelGraph, sizes: Mapping[int, int]) -> ModelGraph | None:
        values = dict(graph.values)
        for name in (*graph.sources, *graph.producers):
            old = values[name]
            if old.static and any(size in sizes for size in old.sizes):
                role = ValueRole.VARIABLE if old.role is ValueRole.VARIABLE else ValueRole.GENERATED
                shape = _resized(_shape(old), sizes)
                made = ir.Instruction(name, ir.Operator(ir.LITERAL), shape=shape)
                values[name] = Value(old.type, shape.lens, role, made)
        nodes = tuple(replace(n, source=_resized_source(n.source, sizes)) for n in graph.nodes)
        reshapes = (node for node in nodes if node.operator.startswith("reshape"))
        if any(values[n.inputs[0]].elements != values[n.name].elements for n in reshapes):
            return None
        return replace(graph, nodes=nodes, values=values)

    def write(self, graph: ModelGraph, names: Mapping[str, str], final: bool = False) -> Written:
        text = ir.render(self.program(graph, names, final))
        return Written("model.ir", text.encode(), text)

    def program(self, graph: ModelGraph, names: Mapping[str, str], final: bool) -> ir.Program:
        """MIGraphX checks the shapes of a try. The `final` one has none that may be out of date."""
        sources = self._newest_first(graph)
        labels = {name: f"@{i}" for i, name in enumerate([*sources, *graph.producers])}
        for name in graph.inputs:
            labels[name] = names.get(name) or re.sub(r"^@", "input", name)
        modules = {each.name: each for node in graph.nodes for each in node.source.modules}
        titles = {name: f"sub{i}" if names else name for i, name in enumerate(modules)}
        for module in modules.values():
            for each in module.instructions:
                own = each.name.removeprefix(f"{module.name}:")
                labels[each.name] = f"{titles[module.name]}:{own}"

        def relabelled(each: ir.Instruction) -> ir.Instruction:
            return replace(
                each,
                name=labels.get(each.name, each.name),
                inputs=tuple(labels[name] for name in each.inputs),
                modules=tuple(titles[name] for name in each.modules),
            )

        body = [_source(name, labels[name], graph.values[name]) for name in sources]
        stale = self._changed(graph) if final else set()
        for node in graph.nodes:
            value, source = graph.values[node.name], node.source
            has_shape = node.name not in stale and (value.data or value.known)
            shape = _shape(value) if has_shape else None
            body.append(
                ir.Instruction(node.name, source.operator, node.inputs, shape, source.called)
            )
        body.append(ir.Instruction(f"@{len(body)}", ir.Operator(ir.RETURN), graph.outputs))
        main = (*map(relabelled, body[:-1]), replace(relabelled(body[-1]), name=body[-1].name))
        inner = (
            ir.Module(titles[n], (*map(relabelled, m.instructions),)) for n, m in modules.items()
        )
        return ir.Program((ir.Module("main", main), *inner))

    def _newest_first(self, graph: ModelGraph) -> list[str]:
        """The original's sources keep their order, below those that a cut has made."""
        used, original = set(graph.sources), set(self.graph.sources)
        made = [name for name in reversed(graph.sources) if name not in original]
        return made + [name for name in self.graph.values if name in used and name in original]

    def _changed(self, graph: ModelGraph) -> set[str]:
        """The values that no longer follow from what they did in the original."""
        original = self.graph
        changed = {
            n for n in graph.sources if _shape(graph.values[n]) != _shape(original.values[n])
        }
        for node in graph.nodes:
            if changed.intersection(node.reads) or node != original.producers[node.name]:
                changed.add(node.name)
        return changed

    def remains(self, graph: ModelGraph) -> list[str]:
        if any(node.source.modules for node in graph.nodes):
            return ["the submodules, with their names and literals"]
        return []

    def read(self, path: Path, written: Written) -> "IrFormat":
        return IrFormat(path)

    def names(self) -> set[str]:
        program = self._program
        modules = (part for module in program.modules for part in module.name.split(":"))
        return {*modules, *(each.parameter for each in program.instructions)}

    def numbers(self) -> set[str]:
        literals = (self.graph.values[name].data for name in self.graph.weights)
        return {number.lstrip("-") for each in literals for number in each.values}

    def own_weights(self) -> list[int]:
        return [self.graph.values[name].elements for name in self.graph.weights]


def _modules(program: ir.Program, names: Sequence[str]) -> Iterator[ir.Module]:
    for module in (module for module in program.modules if module.name in names):
        yield module
        yield from _modules(program, [n for each in module.instructions for n in each.modules])


def _value(each: ir.Instruction) -> Value:
    shape = each.shape
    if not shape or shape.parts:
        return Value(data=each)
    role = ValueRole.VARIABLE
    if each.operator.name == ir.LITERAL:
        few = len(shape.lens) == 1 and shape.elements <= LARGEST_SETTING
        whole = shape.type in ("int32_type", "int64_type")
        role = ValueRole.SETTING if few and whole else ValueRole.WEIGHT
        role = ValueRole.GENERATED if each.values is None else role
    ranges = tuple(f"{size.least}:{size.most}" for size in shape.ranges)
    return Value(shape.type, shape.lens or ranges, role, each)


def _shape(value: Value) -> ir.Shape:
    shape: ir.Shape = value.data.shape if value.data else ir.Shape.standard(value.type, value.sizes)
    return shape


def _source(name: str, label: str, value: Value) -> ir.Instruction:
    if value.role is ValueRole.VARIABLE:
        return ir.Instruction(name, ir.Operator(ir.PARAMETER), (), _shape(value), parameter=label)
    numbers = None if value.role is ValueRole.GENERATED else value.data.values
    return ir.Instruction(name, ir.Operator(ir.LITERAL), (), _shape(value), values=numbers)


def _is_elementwise(node: Node, inputs: Sequence[Value], result: Value) -> bool:
    plain = not node.source.operator.attributes and node.operator != "dot"
    return plain and all(value.shape == result.shape for value in inputs)


def _resized(shape: ir.Shape, sizes: Mapping[int, int]) -> ir.Shape:
    """In the same layout, and still broadcast where it was."""
    lens = tuple(sizes.get(size, size) for size in shape.lens)
    if lens == shape.lens:
        return shape
    strides = [0 for _ in lens]
    step = 1
    for axis in sorted(range(len(lens)), key=lambda a: (shape.strides[a], shape.lens[a] > 1, -a)):
        if shape.strides[axis]:
            strides[axis] = step
            step *= lens[axis]
    return replace(shape, lens=lens, strides=tuple(strides))


def _resized_source(source: _Producer, sizes: Mapping[int, int]) -> _Producer:
    def attribute(key: str, value: ir.Value) -> ir.Value:
        if isinstance(value, ir.Shape):
            return _resized(value, sizes)
        if isinstance(value, tuple):
            return tuple(attribute(key, each) for each in value)
        if key in _SIZE_ATTRIBUTES and isinstance(value, str) and value.isdecimal():
            return str(sizes.get(int(value), value))
        return value

    def operator(old: ir.Operator) -> ir.Operator:
        return replace(old, attributes=tuple((k, attribute(k, v)) for k, v in old.attributes))

    def instruction(old: ir.Instruction) -> ir.Instruction:
        shape = old.shape and _resized(old.shape, sizes)
        numbers = old.values if shape == old.shape else None
        return replace(old, operator=operator(old.operator), shape=shape, values=numbers)

    modules = (
        replace(m, instructions=(*map(instruction, m.instructions),)) for m in source.modules
    )
    return _Producer(operator(source.operator), source.called, tuple(modules))
