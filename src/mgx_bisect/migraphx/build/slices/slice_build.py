"""Compiles and links a slice with the project's own commands, through a Ninja file of its own."""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mgx_bisect.bisect.observations import Stage
from mgx_bisect.builders import launcher
from mgx_bisect.builders.build import BuildError
from mgx_bisect.builders.profile import Profile, ninja_seconds
from mgx_bisect.builders.steps import BYTES_PER_JOB, check, compile_jobs
from mgx_bisect.migraphx.build import hooks
from mgx_bisect.migraphx.build.binaries import PROGRAM, Binary, library_objects, other_inputs
from mgx_bisect.migraphx.build.cmake import Project
from mgx_bisect.migraphx.build.coverage import LINE_TABLES
from mgx_bisect.migraphx.build.ninja_graph import RUN_RULE, Edge, Part, escaped
from mgx_bisect.migraphx.build.recipe import CORE
from mgx_bisect.migraphx.build.short_cuts import NoShortCutError
from mgx_bisect.migraphx.build.slices import bundles
from mgx_bisect.migraphx.build.slices.bundles import Bundle, BundleSource
from mgx_bisect.sandbox.commands import Command, Execution
from mgx_bisect.text import digest, first_error

_FOLDER = "slice"
_RULES = f"""\
builddir = {_FOLDER}
{RUN_RULE}rule compile
  command = $run
  description = $out
  depfile = $out.d
  deps = gcc
"""
# clang puts ./ before the name of a bundle's member, and MIGraphX's errors quote that name.
_SAME_NAMES = "-fmacro-prefix-map=./../=../"
# Most symbols are the standard library's templates, which no other object waits for.
_LIST_SYMBOLS = (
    "nm -gpP {0} > {0}.all && "
    "{{ grep -E '^_Z[A-Z]*8migraphx|8migraphx[^ ]* [UTDBR]' {0}.all > {0}.symbols; rm {0}.all; }}"
    " && sed -n 's/ U *$//p' {0}.symbols | c++filt > {0}.names"
)


@dataclass(frozen=True)
class CompiledBundle:
    """A bundle that has been compiled."""

    sources: Bundle
    defined: set[str]
    inline: set[str]  # those of them that are defined weakly
    undefined: dict[str, str]  # with each symbol's demangled name


class SliceBuild:
    def __init__(
        self, project: Project, binaries: Mapping[str, Binary], profile: Profile, tentative: bool
    ) -> None:
        """If it is `tentative`, a source that fails is not tried with the project's own command."""
        self._tentative = tentative
        self._project = project
        self._binaries = binaries
        self._profile = profile
        self._jobs = compile_jobs(project.steps.context.sharers)
        self._prepared: set[str] = set()
        self._part = Part(project.graph, library_objects(binaries))
        self.units: list[CompiledBundle] = []
        (project.build / _FOLDER).mkdir(exist_ok=True)

    def add(self, sources: Sequence[BundleSource]) -> None:
        """Compile more sources. Raises `BuildError` for one that does not compile by itself."""
        self._prepared |= {each.target for each in sources}
        waiting = bundles.plan(sources, self._profile, self._jobs)
        first: list[Bundle] = []
        broken_program = None
        while True:
            asked = first or waiting
            self._share_headers([*waiting, *(unit.sources for unit in self.units)])
            command, execution = self._compile(asked)
            outputs = _failures(execution.output)
            failed = [bundle for bundle in asked if _object(bundle) in outputs]
            if not execution.exit_code and not first:
                break
            first = []
            if execution.exit_code and not (failed and all(map(_can_wait, failed))):
                self._blame_commit([bundle[0] for bundle in failed if not _can_wait(bundle)])
                self._give_up(command, execution)
            for bundle in failed:
                waiting.remove(bundle)
                if len(bundle) == 1:
                    broken_program = command, execution
                else:
                    parts = bundles.split(bundle, outputs[_object(bundle)], self._profile)
                    waiting += parts
                    first.append(parts[0])
        # The library went first, so that an error in its headers is not blamed on the program.
        if broken_program:
            self._require_all_generated()
            command, execution = broken_program
            check(self._project.steps.home, command, execution, Stage.COMPILE)
        bundles.remember(waiting, self._profile)
        self.units += map(self._read, waiting)
        seconds = ninja_seconds(self._project.build / _FOLDER)
        compiled = launcher.compiled(self._project.build)
        for bundle in waiting:
            took = seconds.get(_object(bundle), 0.0)
            bundles.learn_time(bundle, took, bundle[0].path in compiled, self._profile)

    def _share_headers(self, planned: Sequence[Bundle]) -> None:
        self._project.share_headers(
            {_object(b): ([each.path for each in b], b[0].compiler) for b in planned}
        )

    def _compile(self, waiting: Sequence[Bundle]) -> tuple[Command, Execution]:
        """Beside them, the project generates sources and headers, and makes its other inputs."""
        others = other_inputs(self._binaries[target] for target in self._prepared)
        if blocked := next(filter(self._part.is_blocked, others), None):
            raise NoShortCutError(f"{blocked} is made from a library that was to be sliced")
        # The longest first, so that no core waits for one at the end.
        edges = map(self._compile_edge, sorted(waiting, key=bundles.seconds, reverse=True))
        generating = self._part.text([*others, *self._waits(PROGRAM)])
        return self._ninja([generating, *edges], [*others, *map(_object, waiting)])

    def _waits(self, target: str) -> list[str]:
        """What a target's sources wait for. A case's program may include any target's headers."""
        if target == PROGRAM:
            return [
                path for each in sorted(self._prepared - {PROGRAM}) for path in self._waits(each)
            ]
        first = next(iter(self._binaries[target].compilers))
        waits = self._project.graph.edges[escaped(first.name)].waits
        return [path for path in waits if not self._part.is_blocked(path)]

    def _blame_commit(self, sources: Sequence[BundleSource]) -> None:
        """Raises `BuildError` if these fail with the project's own commands too."""
        if sources and not self._tentative:
            self._require_all_generated()
            goals = [escaped(each.name) for each in sources]
            command, execution = self._ninja([self._part.text(goals)], goals)
            check(self._project.steps.home, command, execution)

    def _require_all_generated(self) -> None:
        if skipped := min(self._part.skipped, default=None):
            raise NoShortCutError(f"a source may need {skipped}, which waits for a whole library")

    def _give_up(self, command: Command, execution: Execution) -> None:
        """If the command failed, unless the machine is at fault."""
        try:
            check(self._project.steps.home, command, execution)
        except BuildError as error:
            raise NoShortCutError(f"a slice failed: {first_error(execution.output)}") from error

    def _compile_edge(self, bundle: Bundle) -> str:
        steps, output = self._project.steps, _object(bundle)
        source, limits = str(bundle[0].path), ""
        compiler = [*steps.retrying, *steps.launcher, *_without_lto(bundle[0].compiler)]
        if bundle[0].line_tables:
            compiler.append(LINE_TABLES)
        if len(bundle) > 1:
            source = self._write_bundle(bundle)
            limits = f"ulimit -d {BYTES_PER_JOB // 1024}; MGX_NO_RETRY=1 "
            compiler.append(_SAME_NAMES)
        files = ("-MD", "-MT", output, "-MF", f"{output}.d", "-o", output, "-c", source)
        command = f"{limits}{shlex.join([*compiler, *files])} && {_LIST_SYMBOLS.format(output)}"
        waits = self._waits(bundle[0].target)
        return Edge.running(command, output, waits=waits, rule="compile").text

    def _write_bundle(self, bundle: Bundle) -> str:
        """In the build folder itself, so that messages name each member as a whole build does."""
        build, name = self._project.build, f"{Path(_object(bundle)).stem}.cxx"
        paths = (os.path.relpath(each.path, build) for each in bundle)
        _write_if_changed(build / name, "".join(f'#include "{path}"\n' for path in paths))
        return name

    def _read(self, bundle: Bundle) -> CompiledBundle:
        output = self._project.build / _object(bundle)
        rows = [line.split()[:2] for line in Path(f"{output}.symbols").read_text().splitlines()]
        names = Path(f"{output}.names").read_text().splitlines()
        undefined = dict(zip((symbol for symbol, kind in rows if kind == "U"), names, strict=True))
        defined = {symbol for symbol, kind in rows if kind not in "Uwv"}
        inline = {symbol for symbol, kind in rows if kind == "W"}
        return CompiledBundle(bundle, defined, inline, undefined)

    def link(self, traps: Mapping[str, str], watched: Collection[str], into: Path) -> None:
        """Make every binary, with a hook for each of these symbols that it has."""
        made = list(filter(self._is_made, self._binaries.values()))

        def attempt(flags: list[str]) -> tuple[Command, Execution]:
            edges = [edge for b in made for edge in self._link_edges(b, traps, watched, flags)]
            return self._ninja(edge.text for edge in edges)

        command, execution = attempt(self._project.linker_flags)
        if execution.exit_code and self._project.linker_flags:
            command, execution = attempt([])
        self._give_up(command, execution)
        for binary in made:
            (path := into / binary.path).parent.mkdir(exist_ok=True)
            path.hardlink_to(self._project.build / _FOLDER / binary.path)
            for alias in binary.aliases:
                path.with_name(alias).symlink_to(path.name)
        self._remove_unused()

    def _is_made(self, binary: Binary) -> bool:
        """A library is made even if it is empty, so that no other MIGraphX's is loaded for it."""
        return binary.path.startswith("lib/") or binary.target in self._prepared

    def _link_edges(
        self, binary: Binary, traps: Mapping[str, str], watched: Collection[str], flags: list[str]
    ) -> list[Edge]:
        units = [unit for unit in self.units if unit.sources[0].target == binary.target]
        used = {symbol for unit in units for symbol in unit.undefined}
        # A trap takes the place of an inline function, too.
        replaced = used.union(*(unit.inline for unit in units))
        trapped = {symbol: name for symbol, name in traps.items() if symbol in replaced}
        queries = used.intersection(watched).difference(traps)
        text = hooks.for_slice(trapped, queries)
        source, output = f"{_FOLDER}/hooks-{digest(text)}.cxx", f"{_FOLDER}/{binary.path}"
        _write_if_changed(self._project.build / source, text)
        compiler = [*self._project.steps.launcher, self._binaries[CORE].link[0], "-w", "-fPIC"]
        hooking = shlex.join([*compiler, "-c", source, "-o", f"{source}.o"])
        # Static initialisers run in the order of the objects, so this keeps to the project's own.
        places = {word: place for place, word in enumerate(binary.link)}
        units.sort(key=lambda unit: min(places.get(each.name, 0) for each in unit.sources))
        objects = [f"{source}.o", *(_object(unit.sources) for unit in units)]
        moved = {each.path: f"{_FOLDER}/{each.path}" for each in self._binaries.values()}
        dropped = {each.name for each in binary.compilers} - {binary.path}
        if not units:
            dropped.update(binary.other_inputs)
        words = [
            moved.get(word, word) for word in _without_lto(binary.link[1:]) if word not in dropped
        ]
        inputs = [*objects, *(word for word in words if word in binary.other_inputs)]
        # A library that grows changes the traps of those that use it, and only they link again.
        waits = [word for word in words if word in moved.values() and word != output]
        words += [*flags, *hooks.slice_flags(queries), f"-Wl,-rpath-link={_FOLDER}/lib"]
        # A kept build is a hard link to the last output, and the linker looks for sonames.
        path = Path(output)
        steps = [["rm", "-f", output], [binary.link[0], *objects, *words]]
        steps += [["ln", "-sf", path.name, str(path.with_name(a))] for a in sorted(binary.aliases)]
        linking = " && ".join(map(shlex.join, steps))
        return [
            Edge.running(f"CCACHE_PREFIX= {hooking}", f"{source}.o", [source]),
            Edge.running(linking, output, inputs, waits),
        ]

    def _remove_unused(self) -> None:
        """ccache has them, should they be needed again."""
        build = self._project.build
        used = {Path(_object(unit.sources)).stem for unit in self.units}
        for path in [*build.glob("unit-*"), *build.glob(f"{_FOLDER}/unit-*")]:
            if path.name.partition(".")[0] not in used:
                path.unlink()

    def _ninja(self, edges: Iterable[str], goals: Sequence[str] = ()) -> tuple[Command, Execution]:
        build, steps = self._project.build, self._project.compiling
        default = f"default {' '.join(goals)}\n" if goals else ""
        (build / "slice.ninja").write_text("".join([_RULES, *dict.fromkeys(edges), default]))
        argv = ("ninja", "-f", "slice.ninja", "-j", str(self._jobs))
        command = replace(steps.command(argv), cwd=build)
        return command, steps.attempt(command)


def _object(bundle: Bundle) -> str:
    stem = re.sub(r"\W", "_", bundle[0].path.stem)
    return f"{_FOLDER}/unit-{stem}-{digest([each.name for each in bundle])[:10]}.o"


def _without_lto(words: Sequence[str]) -> list[str]:
    """Such an object holds no machine code, and `nm` reads it only with the compiler's plugin."""
    return [word for word in words if not word.startswith("-flto")]


def _can_wait(bundle: Bundle) -> bool:
    """Whether its failure does not yet show that the commit is broken."""
    return len(bundle) > 1 or bundle[0].target == PROGRAM


def _failures(log: str) -> dict[str, str]:
    """What each command that failed printed, by its output."""
    blocks = re.findall(r"(?ms)^FAILED: (?:\[code=\d+\] )?(\S+)(.*?)(?=^\[\d+/\d+\] |\Z)", log)
    return dict(blocks)


def _write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
