"""Guesses, from their text alone, which sources define a symbol or register a name.

A wrong guess costs time and nothing else, since a slice reports what it lacks when it runs.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from mgx_bisect.migraphx.build.cmake import Object

# These stand for every source of their kind, where a failed search does not name one.
ANY_COMPILER, ANY_PARSER, ANY_BUILDER = "any-compiler", "any-parser", "any-builder"
_DEVICE_SECONDS = 3  # more, for a source that is compiled for the GPU too

_HEADER = re.compile(r"#include <migraphx/([\w/]+)\.hpp>")
_HEAD = re.compile(r"(?m)^[A-Za-z_][^;{}#]*")
_NAME = re.compile(r'name\(\)\s*(?:const\s*)?\{\s*return\s*"([^"]+)"')
# Parsers, kernel compilers and operator builders register themselves through their base class.
_DERIVED = r"struct (\w+)(?: final)?\s*:\s*(?:public )?[\w:]*?"
_OWN_BASE = re.compile(rf"{_DERIVED}(\w+)<\1\b")
# Several may share a base of their own, which then has that base class.
_SELF_REGISTERING = re.compile(rf"{_DERIVED}(parser|compiler|builder)<")
_LIST_OF_NAMES = re.compile(r"\b(names|operators)\(\)[^{;]*\{([^;]*;)")
_IN_MACRO = re.compile(r"(?m)\bstruct .*\\$")
_QUOTED = re.compile(r'"([\w:]+)"')
_PARSER_ROW = re.compile(r'\{\s*"(\w+)"(?:,\s*"(\w+)")?')
_LOOKUP = re.compile(
    r'(?:(?:make|common|binary)_op|builder::(?:add|insert))\(\s*(?:[\w*.]+,\s*){0,2}"([\w:]+)"'
)
_ENTRY_POINTS = ("int main(", "REGISTER_TARGET(", "= register_target(")


def compiler_of(operator: str) -> str:
    """Stands for an operator's kernel compiler alone. Most operators have none."""
    return f"compiler-of-{operator}"


def qualified_name(demangled: str) -> list[str]:
    """The scopes and the name of a symbol, without return type, templates or parameters."""
    text = re.sub(r"\[abi:\w+\]|^(?:\w+ )+for ", "", demangled)
    operator = re.search(r"\boperator\b(\(\)|[^(]*)", text)
    text = text[: operator.start()] + "operator" if operator else text
    while (shorter := re.sub(r"<[^<>]*>", "", text)) != text:
        text = shorter
    names = text.partition("(")[0].split()[-1].split("::")
    if operator:
        names[-1] += operator[1].strip()
    return [name for name in names if name != "migraphx" and not name.startswith("version_")]


def is_function(demangled: str) -> bool:
    has_parameters = re.search(r"\)( const| &+)*$", demangled)
    return bool(has_parameters) and not re.match(r"[\w ]+ for ", demangled)


class SourceIndex:
    def __init__(self, objects: Sequence[Object], include: Path) -> None:
        self.texts = {each: _read(each.source) for each in objects}
        self._include = include

    @cached_property
    def _definitions(self) -> dict[Object, str]:
        """Definitions start in the first column, and may go on for a few lines."""
        return {each: "\n".join(_find(_HEAD, text)) for each, text in self.texts.items()}

    @cached_property
    def _folders(self) -> dict[Object, set[str]]:
        """Below src/. Each library but the core has a namespace that is named after its folder."""
        return {
            e: set(e.source.as_posix().rpartition("/src/")[2].split("/")[:-1]) for e in self.texts
        }

    def definers(self, demangled: str) -> list[Object]:
        """The objects that may define a symbol, the likeliest first."""
        *scopes, name = qualified_name(demangled)
        # A member's definition names its class. A scope that is a namespace need not be named.
        member = re.compile(rf"\b{re.escape('::'.join([*scopes[-1:], name]))}\s*[(<]")
        free = re.compile(rf"(?:^|[\s&*>]){re.escape(name)}\s*[(<=]")
        types = set(re.findall(r"\w+", demangled.partition("(")[2])) - {"const", "std"}

        def likelihood(each: Object) -> float:
            stem, heads = each.source.stem, self._definitions[each]
            score = 5 if stem in scopes or stem == name else 0
            if name in self.texts[each]:  # a last resort, since a macro may hide a definition
                score += 1
            if name in heads:
                members = list(member.finditer(heads)) if scopes else []
                if found := members or list(free.finditer(heads)):
                    signatures = (heads[match.start() :].partition(")")[0] for match in found)
                    score += max(len(types.intersection(re.findall(r"\w+", s))) for s in signatures)
                    score += 10 if members else 2
                    if stem in types:
                        score += 1
            folders = self._folders[each] - {"targets"}
            return (
                score * 2.0 ** len(folders.intersection(scopes)) * 0.6 ** len(folders - {*scopes})
            )

        # An operator gets into a slice only by its name, which brings its builder too.
        scores = {each: likelihood(each) for each in self.texts if not is_generated(each)}
        return sorted((each for each in scores if scores[each]), key=lambda each: -scores[each])

    @cached_property
    def _by_header(self) -> dict[str, Object]:
        """A source by its header's path, such as gpu/lowering."""
        paths = {each: each.source.as_posix().rpartition("/src/")[2] for each in self.texts}
        found = {p.removeprefix("targets/").rpartition(".")[0]: each for each, p in paths.items()}
        return found | {path.partition("/")[0]: found[path] for path in found if _is_main(path)}

    def implementations(self, text: str) -> set[Object]:
        """The sources of the headers that a text includes, and names again."""
        lower = text.lower()
        used = (path for path in _HEADER.findall(text) if lower.count(Path(path).name) > 1)
        return {self._by_header[path] for path in used if path in self._by_header}

    def behind(self, headers: Iterable[str]) -> set[Object]:
        """The sources of these headers."""
        names = (path.rpartition("/include/migraphx/")[2].removesuffix(".hpp") for path in headers)
        return {self._by_header[name] for name in names if name in self._by_header}

    @cached_property
    def registrars(self) -> dict[str, list[Object]]:
        """By name. One name may be that of an operator, its builder and its kernel's compiler."""
        found = defaultdict(list)
        for each in self.texts:
            for name in {*self.operators(each), *self._listed_names(each)}:
                found[name].append(each)
        return dict(found)

    def registrar(self, operator: str) -> Object | None:
        return next(iter(self.registrars.get(operator, ())), None)

    def is_generated_operator(self, name: str) -> bool:
        return any(map(is_generated, self.registrars.get(name, ())))

    def exact_registrars(self, name: str) -> list[Object]:
        """Without a target's operators that are listed under the one that is lowered to them."""
        found = self.registrars.get(name) or self.possible_registrars(name)
        lowered = [e for e in found if is_generated(e) and "targets" in e.source.parts[-4:]]
        return found if "::" in name else [each for each in found if each not in lowered]

    def expected_seconds(self, each: Object, flags: Sequence[str], inputs: Iterable[str]) -> float:
        """To compile by itself, roughly as upstream's sources do on a recent machine."""
        if is_generated(each):
            return 1.3
        # Each operator that a source includes is likely to be instantiated in it.
        operators = sum(path.split("/")[-2] == "op" for path in inputs)
        seconds = 1 + len(self.texts.get(each, "")) / 16_000 + 0.3 * operators
        return seconds + _DEVICE_SECONDS if is_for_device(flags) else seconds

    def operators(self, each: Object) -> list[str]:
        """A generated source registers its header's operators, and a pass its own."""
        text = self.texts[each]
        if is_generated(each):
            paths = set(_HEADER.findall(text)) - {"register_op", "gpu/context"}
            return [name for path in paths for name in self._of_header(path, text)]
        if "REGISTER_OP" in text or "register_op" in text:
            return _NAME.findall(text + _own_header(each))
        return []

    def _of_header(self, path: str, registration: str) -> list[str]:
        """A target's operator also goes by the name of the one that is lowered to it."""
        target, stem = path.partition("/")[0], Path(path).name
        header = _read(self._include.parent / f"targets/{target}/include/migraphx/{path}.hpp")
        if not header:
            return [stem, *_NAME.findall(_read(self._include / f"migraphx/{path}.hpp"))]
        # A type such as gpu::hip_topk or gpu::hip_gemm<op::dot> may work its name out as it starts.
        lowered = {stem, *re.findall(r"(?:<op::|::hip_)(\w+)", registration)}
        spelled = re.findall(rf'return "({target}::\w+)"', header)
        return [*lowered, *(f"{target}::{name}" for name in lowered), *spelled]

    def _listed_names(self, each: Object) -> set[str]:
        text, names = self.texts[each], set()
        kinds = {kind for _, kind in _SELF_REGISTERING.findall(text)}
        if not kinds or _find(_IN_MACRO, text):  # a macro hides the names
            return set()
        for method, body in _find(_LIST_OF_NAMES, text):
            if method == "operators":
                listed = [parsed for parsed, _ in _PARSER_ROW.findall(body)]
            else:
                listed = _QUOTED.findall(body)
            if not listed:
                return set()
            names.update(listed)
        if "builder" in kinds:
            derived = (name for name, _ in _find(_OWN_BASE, text))
            names.update(derived, _NAME.findall(text), [ANY_BUILDER])
        if names and "compiler" in kinds:
            return {*names, *map(compiler_of, names), ANY_COMPILER}
        if names and "parser" in kinds and "onnx" in self._folders[each]:
            return {*names, ANY_PARSER}
        return names

    def is_essential(self, each: Object) -> bool:
        """Whether a binary needs this source, although no symbol or known name leads to it."""
        text = self.texts[each]
        is_main = _is_main(f"{each.source.parent.name}/{each.source.stem}")
        if is_main or any(sign in text for sign in _ENTRY_POINTS):
            return True
        return self.registers_unknown_names(each)

    def registers_unknown_names(self, each: Object) -> bool:
        text = self.texts[each]
        # With no header to call it by, a source can only be there to register itself.
        bases = _find(_OWN_BASE, text) if f"/{each.source.stem}.hpp" not in text else []
        known = ("parser", "compiler", "builder")
        if any(not base.endswith(known) and f"struct {base}" not in text for _, base in bases):
            return True
        return bool(bases or _find(_SELF_REGISTERING, text)) and not self._listed_names(each)

    def builders_named_by(self, each: Object) -> set[Object]:
        """A kit gives other builders new names as the library starts, so it needs them by then."""
        quoted = set(_QUOTED.findall(self.texts[each]))
        found = {source for name in quoted for source in self.registrars.get(name, ())}
        return found.intersection(self.registrars.get(ANY_BUILDER, ()))

    def possible_registrars(self, name: str) -> list[Object]:
        """For a name that is put together as the program starts, such as gpu::argmax."""
        last = re.escape(name.rpartition(":")[2])
        sign = re.compile(rf'\bstruct (\w+_)?{last}\b|return "{re.escape(name)}"')
        found = [each for each, text in self.texts.items() if sign.search(text + _own_header(each))]
        return [each for each in found if name.partition(":")[0] in self._folders[each]] or found

    def lookup_odds(
        self, texts: Iterable[str], names: Collection[str], missed: Collection[str] = ()
    ) -> dict[str, float]:
        """How likely these sources are to look up each name, when the slice has `names`.

        One that names many operators uses few, unless it was seen to use some.
        """
        odds: dict[str, float] = defaultdict(float)
        for text in texts:
            named = set(_find(_LOOKUP, text))
            for name in named:
                odds[name] += (1 + 2 * len(named.intersection(missed))) / len(named)
            tables = (body for method, body in _find(_LIST_OF_NAMES, text) if method == "operators")
            for parsed, made in chain.from_iterable(map(_PARSER_ROW.findall, tables)):
                if parsed in names:
                    odds[made or parsed.lower()] += 1
        return {name: n for name, n in odds.items() if name in self.registrars}


@lru_cache(8192)
def _find(pattern: re.Pattern[str], text: str) -> list[Any]:
    """Most sources stay the same from one slice to the next."""
    return pattern.findall(text)


def is_for_device(flags: Sequence[str]) -> bool:
    return not {"-x", "-xhip"}.isdisjoint(flags)


def is_generated(each: Object) -> bool:
    """Whether CMake wrote it, to register operators."""
    return each.source.parent.name == "ops"


def _is_main(path: str) -> bool:
    """As onnx/onnx is."""
    folder, _, stem = path.partition("/")
    return folder == stem


def _own_header(each: Object) -> str:
    folder = each.source.parent
    return _read(folder / f"include/migraphx/{folder.name}/{each.source.stem}.hpp")


def _read(path: Path) -> str:
    """A source that the build generates may not be there yet."""
    return path.read_text(errors="replace") if path.is_file() else ""
