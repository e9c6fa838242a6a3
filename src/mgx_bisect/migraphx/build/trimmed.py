"""Makes a trimmed build: a full one, less the generated registrations of unused operators.

The project's own Ninja file compiles every other source by itself, and links them. The registry of
operators gets a hook in the place of each function that reads it, so that a replay cannot miss an
operator unseen.
"""

import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import replace

from mgx_bisect.builders.build import BuildError
from mgx_bisect.gpu.traps import demangled
from mgx_bisect.home import write_atomically
from mgx_bisect.migraphx.build import binaries, hooks
from mgx_bisect.migraphx.build.binaries import Binary
from mgx_bisect.migraphx.build.cmake import Object, Project
from mgx_bisect.migraphx.build.ninja_graph import RUN_RULE, Edge, NinjaGraph, Part, escaped
from mgx_bisect.migraphx.build.recipe import CORE
from mgx_bisect.migraphx.build.short_cuts import NoShortCutError, or_no_short_cut
from mgx_bisect.migraphx.build.symbols import SourceIndex, is_generated
from mgx_bisect.text import digest, first_error

_MANIFEST = "trimmed.ninja"
# These only write to the registry.
_WRITER = re.compile(r"_ZN8migraphx\w*?\d(un)?register_op")
_ONLY_REGISTERS = re.compile(
    r"(\s*(#include <.*>|(inline )?namespace \w+ \{|\}( *//.*)?|MIGRAPHX_REGISTER_OP\(.*\)))*\s*"
)


@or_no_short_cut()
def make(project: Project, targets: tuple[str, ...], operators: Collection[str]) -> list[str]:
    """Build the targets with these operators. Returns the names that it may have left out."""
    made = binaries.read(project, targets)
    compilers = {each: flags for b in made.values() for each, flags in b.compilers.items()}
    index = SourceIndex(list(compilers), project.source / "src/include")
    needed = {each for name in operators for each in index.exact_registrars(name)}
    optional = {each for each in compilers if is_generated(each)} - needed
    left_out = {each for each in optional if _ONLY_REGISTERS.fullmatch(index.texts[each])}
    registry = _registry(index, made[CORE].compilers)
    kept = {each: flags for each, flags in compilers.items() if each not in left_out}
    try:
        _compile(project, kept, made, index)
        _link(project, targets, registry, left_out)
    except BuildError as error:
        raise NoShortCutError(f"a trimmed build failed: {first_error(error.log)}") from error
    return sorted(name for each in left_out for name in index.operators(each))


def _registry(index: SourceIndex, core: Collection[Object]) -> Object:
    for each in core:
        text = index.texts[each]
        if hooks.DEFINES_LOAD.search(text) and hooks.DEFINES_HAS.search(text):
            return each
    raise NoShortCutError("no source defines the registry of operators in the known way")


def _compile(
    project: Project,
    compilers: Mapping[Object, list[str]],
    made: Mapping[str, Binary],
    index: SourceIndex,
) -> None:
    """With no source waiting for a link, and the longest first, so that no core is left idle."""

    def seconds(each: Object) -> float:
        inputs = project.includes.inputs(each.source, compilers[each])
        return index.expected_seconds(each, compilers[each], inputs)

    project.share_headers_of(compilers)
    objects = [escaped(each.name) for each in sorted(compilers, key=seconds, reverse=True)]
    goals = [*objects, *binaries.other_inputs(made.values())]
    _run(project, Part(project.graph, binaries.library_objects(made)).text(goals), goals)


def _link(
    project: Project, targets: tuple[str, ...], registry: Object, left_out: Collection[Object]
) -> None:
    watched = _watched(project, registry)
    dropped = {escaped(each.name) for each in left_out}
    changed = []
    for edge in set(project.graph.edges.values()):
        inputs = list(edge.without(dropped).inputs)
        if (name := escaped(registry.name)) in inputs:
            place = inputs.index(name)
            inputs[place : place + 1] = watched.outputs
        changed.append(replace(edge, inputs=tuple(inputs)))
    graph = NinjaGraph(project.graph.preamble + RUN_RULE, project.graph.edges)
    _run(project, graph.with_edges([*changed, watched]).text(targets), targets)


def _watched(project: Project, registry: Object) -> Edge:
    """Makes what replaces the registry's object: itself under other names, and the hooks."""
    listing = project.steps.read("nm", "-P", "--defined-only", registry.name, cwd=project.build)
    kinds = {row[0]: row[1] for row in map(str.split, listing.splitlines())}
    own = {symbol: kind for symbol, kind in kinds.items() if "8migraphx" in symbol}
    if not {"b", "d"} & {*own.values()} or {"B", "D"} & {*kinds.values()}:
        raise NoShortCutError("the registry of operators is not private to its source")
    ways = [s for s, kind in kinds.items() if kind == "T" and not _WRITER.match(s)]
    [load] = filter(hooks.LOAD_SYMBOL.match, ways)
    [has] = filter(hooks.HAS_SYMBOL.match, ways)
    others = demangled(project.steps, [each for each in ways if each not in (load, has)])
    text = hooks.for_registry(load, has, others)
    stem = f"watched/{digest(text)}"
    write_atomically(project.build / f"{stem}.cxx", text)
    renames = (f"--redefine-sym={symbol}={hooks.real(symbol)}" for symbol in ways)
    commands = [
        ["objcopy", *renames, registry.name, f"{stem}.real.o"],
        [project.steps.compiler(), "-w", "-fPIC", "-c", f"{stem}.cxx", "-o", f"{stem}.hooks.o"],
    ]
    run = " && ".join(map(shlex.join, commands))
    return Edge.running(run, f"{stem}.real.o {stem}.hooks.o", [escaped(registry.name)])


def _run(project: Project, manifest: str, goals: Collection[str]) -> None:
    write_atomically(project.build / _MANIFEST, f"{manifest}default {' '.join(goals)}\n")
    project.make("-f", _MANIFEST)
