"""Chooses a slice: the sources of MIGraphX that one case needs.

It starts from the case's program or the driver, and from the names that the case is known to look
up. Those sources are compiled, what they leave undefined is mapped to more sources, and so on. A
function that is left out becomes a trap. `hooks.py` tells what a replay missed, and the slice
grows by that. Once it is known which lines the bad end runs, the sources that it does not run are
left out too, until a replay needs any of them.
"""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from mgx_bisect.builders import speedups
from mgx_bisect.builders.builder import ProbeSpec
from mgx_bisect.builders.profile import Profile
from mgx_bisect.migraphx.build import binaries, hooks
from mgx_bisect.migraphx.build.binaries import PROGRAM, Binary
from mgx_bisect.migraphx.build.cmake import Object, Project
from mgx_bisect.migraphx.build.recipe import CORE, GPU
from mgx_bisect.migraphx.build.short_cuts import NoShortCutError, or_no_short_cut
from mgx_bisect.migraphx.build.slices import bundles
from mgx_bisect.migraphx.build.slices.bundles import BundleSource
from mgx_bisect.migraphx.build.slices.hints import GPU_OPERATORS, SELDOM_RUN
from mgx_bisect.migraphx.build.slices.slice_build import SliceBuild
from mgx_bisect.migraphx.build.symbols import (
    ANY_PARSER,
    SourceIndex,
    is_for_device,
    is_function,
    is_generated,
)
from mgx_bisect.text import digest

_DEVICE = "migraphx_device"  # its kernels compile slowly, so they too wait until they are called
# The binaries whose registries can tell what they lack. Any other is taken whole, or not at all.
_DIVISIBLE = {CORE, "migraphx_onnx", GPU, _DEVICE, "driver"}
_OPTIONAL = {"migraphx_ref", "migraphx_tf"}
# These refer to much that a case seldom runs, so what they call is left out until it is called.
_DISPATCHER = re.compile(r"/src/(driver/(main|passes)|py/migraphx_py|api/api)\.cpp$")
# A slice cannot tell what the caller of one of these missed, so each is a trap.
_LISTS_ALL = re.compile(r"::get_(onnx_|tf_)?operators\b")
_SLOW = 12  # seconds. Such a source would hold up its bundle, and take much of its memory.
_LIKELY = 0.4
_FIRST_GUESSES = 4  # operators, which cost less than the round that they may save
_GUESSES = 3  # for each function, until a replay calls it


class Slicer:
    @or_no_short_cut()
    def __init__(
        self,
        project: Project,
        targets: tuple[str, ...],
        profile: Profile,
        probe: ProbeSpec,
        tentative: bool,
    ) -> None:
        self._project = project
        self._targets = targets
        self._profile = profile
        self._probe = probe
        self._tentative = tentative
        self._binaries = binaries.read(project, targets)
        if CORE not in self._binaries:
            raise NoShortCutError(f"no command links the library {CORE}")
        self._owners = {each: b for b in self._binaries.values() for each in b.compilers}
        self._index = SourceIndex(list(self._owners), project.source / "src/include")
        self._chosen: set[Object] = set()
        self._names: set[str] = set()
        self._remembered = set(profile.slice)
        self._least_odds = _LIKELY
        self._idle: set[Object] = set()  # remembered, and left out for now

    def _knows(self, operator: str) -> bool:
        return self._index.registrar(operator) is not None

    @or_no_short_cut()
    def build(
        self, program: Path | None, missed: Collection[str], hints: Collection[str], into: Path
    ) -> list[str]:
        """Make the binaries under `into`, and return the names that only other sources register.

        `missed` are the names and functions that a replay lacked. `hints` are words that may be
        the names of operators, sources or binaries.
        """
        roots = self._hinted(hints) | {e for e in self._owners if e.name in self._remembered}
        calls = [name for name in missed if is_function(name)]
        if any(map(_LISTS_ALL.search, calls)):
            raise NoShortCutError("the case lists all operators")
        text = program.read_text(errors="replace") if program else ""
        if program and not self._remembered:
            self._guess_unrun(text)
        roots |= self._for_missed(set(missed).difference(calls))
        if speedups.enabled("shrinking"):
            self._idle = self._unrun(calls)
            if not missed:
                self._idle |= self._unused_operators()
        if program:
            quoted = filter(self._knows, re.findall(r'"([\w:@]+)"', text))
            roots |= self._index.implementations(text).union(*map(self._registrars, quoted))
            self._binaries[PROGRAM] = binaries.of_program(
                program, self._project, self._binaries, self._targets
            )
        made = SliceBuild(self._project, self._binaries, self._profile, self._tentative)
        roots = roots - self._idle or {next(iter(self._binaries[CORE].compilers))}
        waiting = self._with_likely(roots)
        if program:
            waiting.update(self._binaries[PROGRAM].compilers)
        while waiting:
            self._chosen |= waiting
            made.add(self._sources(waiting))
            defined = set[str]().union(*(unit.defined for unit in made.units))
            traps, needed = self._resolve(made, defined, calls)
            waiting = self._with_likely(needed)
        made.link(traps | self._traps_for_parsers(defined), self._watched(made), into)
        names = self._names.union(self._profile.operators)
        self._profile.operators = sorted(n for n in names if not self._is_left_out(n))
        kept = self._chosen.union(each for each in self._idle if not is_generated(each))
        self._profile.slice = sorted({each.name for each in kept} - {PROGRAM})
        return self._absent()

    def _guess_unrun(self, program: str) -> None:
        seldom = {each for each in self._owners if each.source.stem in SELDOM_RUN}
        plain = self._targets == (CORE,) and seldom.isdisjoint(self._index.implementations(program))
        if plain:
            self._profile.unrun = sorted(each.name for each in seldom)

    def _unrun(self, calls: Collection[str]) -> set[Object]:
        """Those to leave out. A replay that calls one has got further, and gets them all."""
        definers = (each for name in calls for each in self._index.definers(name)[:1])
        if any(each.name in self._profile.unrun for each in definers):
            # No replay has shown yet which operators they look up, and a round takes long.
            self._least_odds = _LIKELY / 2
            self._remembered.difference_update(self._profile.unrun)
            self._profile.unrun = []
        unrun = {each for each in self._owners if each.name in self._profile.unrun}
        # Only a call leads to the rest, so a replay cannot miss one unseen.
        registering = {each for found in self._index.registrars.values() for each in found}
        essential = (self._essential(binary) for binary in self._binaries.values())
        return unrun.difference(registering, *essential) if unrun else set()

    def _unused_operators(self) -> set[Object]:
        """Once a replay has shown which are used, the guesses go, unless they cost nothing."""
        if not self._profile.loaded:
            return set()
        generated = set(filter(is_generated, self._owners))
        last = self._sources([each for each in generated if each.name in self._remembered])
        compiled = {each.name for bundle in bundles.cached(last, self._profile) for each in bundle}
        used = map(self._index.exact_registrars, self._profile.loaded)
        return {each for each in generated if each.name not in compiled}.difference(*used)

    def _is_left_out(self, name: str) -> bool:
        return any(each in self._idle for each in self._index.exact_registrars(name))

    def _hinted(self, hints: Collection[str]) -> set[Object]:
        named = {e for e, binary in self._owners.items() if binary.target in (CORE, "driver")}
        roots = {each for each in named if each.source.stem in hints}
        for name in filter(self._knows, {*hints, *self._profile.operators}):
            roots |= self._registrars(name)
        if GPU in hints:
            roots.update(*map(self._index.exact_registrars, filter(self._knows, GPU_OPERATORS)))
        for target, binary in self._binaries.items():
            if target in hints or target not in {*_DIVISIBLE, *_OPTIONAL}:
                roots |= self._essential(binary)
        return roots

    def _for_missed(self, names: set[str]) -> set[Object]:
        """A replay stops at the first operator that it misses, so each miss brings more guesses."""
        roots = set()
        for name in names:
            library = self._binaries.get(f"migraphx_{name}")
            roots |= self._essential(library) if library else self._registrars(name)
        texts = [text for each, text in self._index.texts.items() if each.name in self._remembered]
        odds = self._index.lookup_odds(texts, self._names, names)
        guesses = sorted(odds.keys() - self._names, key=lambda name: (-odds[name], name))
        operators = [name for name in names if self._index.is_generated_operator(name)]
        guesses = list(filter(self._index.is_generated_operator, guesses))
        wanted = _FIRST_GUESSES + 2 * len(operators) if operators else 0
        self._names.update(guesses[:wanted])
        return roots.union(*map(self._index.exact_registrars, guesses[:wanted]))

    def _registrars(self, name: str) -> set[Object]:
        found = self._index.registrars.get(name) or self._index.possible_registrars(name)
        if not found:
            raise NoShortCutError(f"no source registers the operator {name}")
        self._names.add(name)
        return set(found)

    def _essential(self, binary: Binary) -> set[Object]:
        """What a binary has as soon as it has anything."""

        def is_embedded(each: Object) -> bool:
            generated = each.source.is_relative_to(self._project.build)
            return generated and each.source.parent.name != "ops"

        if binary.target not in _DIVISIBLE:
            return set(binary.compilers)
        essential = {e for e in binary.compilers if is_embedded(e) or self._index.is_essential(e)}
        kits = filter(self._is_kit, essential)
        return essential.union(*map(self._index.builders_named_by, kits))

    def _is_kit(self, each: Object) -> bool:
        """Whether it may look up what other sources register, as the library starts."""
        if each.name == PROGRAM or not self._index.registers_unknown_names(each):
            return False
        return bool(self._index.builders_named_by(each))

    def _with_likely(self, needed: set[Object]) -> set[Object]:
        """With what they will probably need, since one large bundle costs less than two small."""
        found, new = set[Object](), needed - self._chosen
        known = {self._owners[each].target for each in self._chosen if each in self._owners}
        while new:
            found |= new
            eager = (each for each in new if not _is_dispatcher(each.source))
            likely = set[Object]().union(*map(self._likely_called_by, eager))
            new = {each for each in likely if self._owners[each].target != _DEVICE}
            for target in {self._owners[each].target for each in found} - known:
                new |= self._essential(self._binaries[target])
                known.add(target)
            if not new - found - self._chosen - self._idle:
                # For the others, what an earlier replay looked up is a better guide than any text.
                texts = (self._index.texts[e] for e in found if e.name not in self._remembered)
                odds = self._index.lookup_odds(texts, self._names)
                new = new.union(*(self._registrars(n) for n in odds if odds[n] >= self._least_odds))
            new -= found | self._chosen | self._idle
        return found

    def _likely_called_by(self, each: Object) -> set[Object]:
        """A source may include a header for nothing. What a header includes is nearly all used."""
        indirect = self._project.includes.indirect(each.source, self._owners[each].compilers[each])
        return self._index.implementations(self._index.texts[each]) | self._index.behind(indirect)

    def _resolve(
        self, made: SliceBuild, defined: set[str], calls: Collection[str]
    ) -> tuple[dict[str, str], set[Object]]:
        """The symbols that no object defines, by name, and the sources to try next for them."""
        missing: dict[str, str] = {}
        needed = set()
        for unit in made.units:
            lazy = _is_dispatcher(unit.sources[0].path)
            lists = {s: name for s, name in unit.undefined.items() if _LISTS_ALL.search(name)}
            missing |= lists
            for symbol in unit.undefined.keys() - defined - lists.keys():
                name = missing[symbol] = unit.undefined[symbol]
                required = name in calls or not is_function(name)
                if lazy and not required:
                    continue
                linked = self._binaries[unit.sources[0].target].link
                guesses = [e for e in self._index.definers(name) if self._owners[e].path in linked]
                if not required:
                    guesses = guesses[:_GUESSES]
                    if guesses and self._waits_for_a_call(guesses[0]):
                        continue
                if guess := next((each for each in guesses if each not in self._chosen), None):
                    needed.add(guess)
                elif required:
                    raise NoShortCutError(f"no source seems to define {name}")
        return missing, needed

    def _waits_for_a_call(self, each: Object) -> bool:
        return each in self._idle or self._owners[each].target == _DEVICE

    def _watched(self, made: SliceBuild) -> set[str]:
        """The functions that look a name up, and that a hook can stand in for."""
        used = {symbol: name for unit in made.units for symbol, name in unit.undefined.items()}
        watched = {s for s, name in used.items() if re.search(rf"::{hooks.QUERY}std::", name)}
        if any(map(hooks.DEFINES_LOAD.search, self._index.texts.values())):
            watched.update(filter(hooks.LOAD_SYMBOL.match, used))
        return watched

    def _traps_for_parsers(self, defined: Collection[str]) -> dict[str, str]:
        parsers = set(self._index.registrars.get(ANY_PARSER, ()))
        if parsers <= self._chosen:
            return {}
        return dict.fromkeys(filter(hooks.UNKNOWN_OPERATOR.search, defined), ANY_PARSER)

    def _absent(self) -> list[str]:
        names = [n for n, found in self._index.registrars.items() if set(found) - self._chosen]
        empty = (b for b in self._binaries.values() if self._chosen.isdisjoint(b.compilers))
        return names + [b.target.removeprefix("migraphx_") for b in empty if b.target in _OPTIONAL]

    def _sources(self, objects: Collection[Object]) -> Sequence[BundleSource]:
        return [self._source(each) for each in sorted(objects, key=lambda each: each.name)]

    def _source(self, each: Object) -> BundleSource:
        project, folder = self._project, str(self._project.steps.folder)
        binary = self._owners.get(each) or self._binaries[PROGRAM]
        compiler, text = binary.compilers[each], self._index.texts.get(each, "")
        inputs = project.includes.inputs(each.source, compiler)
        tree = f"{project.source}/"
        tracked = {path.removeprefix(tree) for path in inputs if path.startswith(tree)}
        self._profile.add_inputs(each.name, tracked)
        version = digest([word.replace(folder, "") for word in compiler], [*inputs.values()])
        # The linker can hook only the calls that go from one object to another.
        alone = _is_dispatcher(each.source) or bool(re.search(rf"(?m)^bool {hooks.QUERY}", text))
        alone |= self._is_kit(each)  # a bundle would start it before its turn
        alone |= not (project.is_large and speedups.enabled("bundles"))
        alone |= each.source.suffix != ".cpp" or is_for_device(compiler)
        seconds = self._index.expected_seconds(each, compiler, inputs)
        changes = not self._probe.changing.isdisjoint(self._profile.inputs[each.name])
        return BundleSource(
            name=each.name,
            path=each.source,
            target=binary.target,
            compiler=tuple(compiler),
            text=text,
            inputs=version,
            changes=changes,
            alone=alone or seconds > _SLOW,
            line_tables=self._probe.line_tables or (self._probe.coverage and changes),
            seconds=self._profile.alone.get(each.name, seconds),
        )


def _is_dispatcher(source: Path) -> bool:
    return bool(_DISPATCHER.search(source.as_posix()))
