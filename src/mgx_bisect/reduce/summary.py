"""Says how far a model shrank, and what of the original is still in it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from mgx_bisect.forms.selected import FILE_NAME
from mgx_bisect.intake.draft import Draft
from mgx_bisect.reduce.formats.format import Written
from mgx_bisect.reduce.formats.graph import ModelGraph, Value, ValueRole
from mgx_bisect.reduce.leftovers import Leftovers
from mgx_bisect.reduce.original import ONNX_TEXT, Original
from mgx_bisect.reduce.search import Candidate
from mgx_bisect.store.result import ReducedNode, Withheld
from mgx_bisect.text import count

_MOST_DRAWN = 200
_MOST_NAMED = 10
_FREE_TEXT = ("command", "args", "env", "expect", "success", "untestable", "links")


def shrinkage(original: Original, best: Candidate) -> str:
    before, after = original.format.graph, best.graph
    text = f"{count(len(before.nodes), 'node')} became {len(after.nodes):,}"
    if (largest := _largest(before)) != _largest(after):
        text += f", and the largest tensor went from {largest:,} elements to {_largest(after):,}"
    if best.dropped:
        text += f". {len(best.dropped)} of {len(original.options)} passes and flags were dropped"
    return text + "."


def _largest(graph: ModelGraph) -> int:
    return max(graph.values[name].elements for name in (*graph.sources, *graph.producers))


def remains(
    original: Original, best: Candidate, written: Written, draft: Draft, left: Leftovers
) -> Iterator[str]:
    graph, old = best.graph, original.format.graph.values
    yield f"the attributes and types of {count(len(graph.nodes), 'operator')}"
    values = [(graph.values[name].shape, old[name].shape) for name in graph.tensors]
    pairs = (pair for new, was in values for pair in zip(new or (), was or (), strict=False))
    if sizes := sorted({new for new, was in pairs if isinstance(new, int) and new == was != 1}):
        yield _listed("size", sizes)
    if settings := set(graph.having(ValueRole.SETTING)).difference(graph.weights):
        yield f"{count(len(settings), 'short list')} of whole numbers, such as axes"
    if left.weights:
        yield f"{count(len(left.weights), 'weight')} with {count(sum(left.weights), 'value')}"
    if not best.renamed:
        yield "the names of its values"
    elif left.names:
        yield _listed("name", left.names[:_MOST_NAMED])
    yield from original.format.remains(graph)
    yield from (f"the file {name}" for name in draft.own if name not in (written.name, ONNX_TEXT))
    yield from (f"the path of {PurePosixPath(path).name}" for path in local_paths(draft))
    yield from (f"a link to {f['url']}" for f in draft.table["files"].values() if "url" in f)
    if keys := [key for key in _FREE_TEXT if draft.table.get(key)]:
        yield f"{_listed('key', keys)} in {FILE_NAME}"


def local_paths(draft: Draft) -> list[str]:
    """Of the files that it reads where they are. A report must not show them."""
    paths = (file["path"] for file in draft.table["files"].values() if "path" in file)
    return [path for path in paths if path not in draft.own]


def _listed(noun: str, items: Sequence[object]) -> str:
    nouns = f"{noun}s" if len(items) > 1 else noun
    return f"the {nouns} {', '.join(map(str, items))}"


def privacy(withheld: Withheld) -> str:
    is_gone = {"weight": withheld.weights, "name": withheld.renamed}
    gone = [what for what in is_gone if is_gone[what]]
    return f"The small model has no {' and no '.join(gone)} of the original." if gone else ""


def nodes(graph: ModelGraph, names: Mapping[str, str]) -> list[ReducedNode]:
    """For a drawing, in which a node has the name of its first result."""

    def label(name: str) -> str:
        name = graph.producers[name].name if name in graph.producers else name
        return names.get(name, name)

    if len(graph.nodes) > _MOST_DRAWN:
        return []
    drawn: list[tuple[str, str, Sequence[str]]] = [
        (name, "input" if graph.values[name].role is ValueRole.VARIABLE else "constant", ())
        for name in graph.sources
    ]
    drawn += [(node.name, node.operator, node.reads) for node in graph.nodes]
    return [
        ReducedNode(
            name=label(name),
            operator=operator,
            inputs=list(map(label, reads)),
            shape=_shape(graph.values[name]),
        )
        for name, operator, reads in drawn
    ]


def _shape(value: Value) -> str:
    sizes = "" if value.shape is None else f"[{','.join(str(s) or '?' for s in value.shape)}]"
    return value.type.removesuffix("_type") + sizes
