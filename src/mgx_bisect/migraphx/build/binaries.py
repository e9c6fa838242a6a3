"""The libraries and programs of a configured build, read from the commands that CMake wrote."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from mgx_bisect.migraphx.build import light
from mgx_bisect.migraphx.build.cmake import FAST_LINKER, Object, Project
from mgx_bisect.migraphx.build.ninja_graph import escaped
from mgx_bisect.migraphx.build.recipe import CORE, GPU, libraries_among
from mgx_bisect.text import digest
from mgx_bisect.toolchains.rocm import compile_flags, root_in

PROGRAM = "program"  # the name of a case's own object, and of its binary
_TARGET = re.compile(r"CMakeFiles/([^/]+)\.dir/.*\.o$")


@dataclass(frozen=True)
class Binary:
    target: str  # CMake's name for it
    path: str  # under lib/ or bin/
    compilers: dict[Object, list[str]]  # for each of its objects, the compiler and its flags
    link: list[str]  # the command that makes it

    @property
    def other_inputs(self) -> list[str]:
        """What it takes from targets that are no binaries, such as generated parsers."""
        own = {each.name for each in self.compilers}
        inputs = (word for word in self.link if re.fullmatch(r"[^-/].*\.[ao]", word))
        return [word for word in inputs if word not in own]

    @property
    def outside_libraries(self) -> list[str]:
        return [word for word in self.link if re.fullmatch(r"-l.+|/.+\.(a|so[.\d]*)", word)]

    @property
    def aliases(self) -> set[str]:
        """The other names by which it is loaded or run."""
        name = PurePosixPath(self.path).name
        if self.path.startswith("bin/"):
            return {self.target} - {name}
        sonames = re.findall(r"-soname[,=](\S+)", " ".join(self.link))
        return {*sonames, re.sub(r"\.so\..*", ".so", name)} - {name}


def read(project: Project, targets: tuple[str, ...]) -> dict[str, Binary]:
    """Those that the targets need, by target."""
    binaries = {}
    for words in _link_commands(project.all_commands(targets)):
        path = words[words.index("-o") + 1]
        if owners := [found[1] for found in map(_TARGET.search, words) if found]:
            stem = PurePosixPath(path).name.removeprefix("lib").partition(".so")[0]
            target = stem if stem in owners else owners[-1]
            # A slice keeps its line tables, chooses its linker, and has traps of its own.
            link = [
                w for w in words if w not in ("-s", FAST_LINKER) and not w.endswith(light.LIBRARY)
            ]
            binaries[target] = Binary(target, path, project.compilers(target), link)
    return binaries


def library_objects(binaries: Mapping[str, Binary]) -> list[str]:
    """As Ninja spells them."""
    libraries = (binary for binary in binaries.values() if binary.path.startswith("lib/"))
    return [escaped(each.name) for library in libraries for each in library.compilers]


def other_inputs(binaries: Iterable[Binary]) -> list[str]:
    """As Ninja spells them."""
    return sorted({escaped(path) for binary in binaries for path in binary.other_inputs})


def of_program(
    source: Path, project: Project, binaries: Mapping[str, Binary], targets: tuple[str, ...]
) -> Binary:
    """A case's own program, which can use all that a whole build offers."""
    roots = [project.source / "test/include"]
    for tree in (project.source, project.build):
        roots += sorted(tree.glob("src/**/include"))
    compiler = [*project.compiler(), *(f"-I{root}" for root in roots)]
    # Neither Ninja nor ccache notices when a header that was missing appears.
    asked = re.findall(r'__has_include\s*\(\s*[<"]([^>"]+)', source.read_text(errors="replace"))
    found = [name for name in asked if any((root / name).is_file() for root in roots)]
    compiler.append(f"-DMGX_HEADERS_FOUND=_{digest(found)[:12]}")
    libraries = [binaries[name].path for name in libraries_among(targets) if name in binaries]
    link = [compiler[0], "-o", PROGRAM, "-pthread", *libraries, *binaries[CORE].outside_libraries]
    if GPU in binaries:
        compiler += [*project.definitions(GPU), *compile_flags(root_in(project.steps.sandbox.env))]
        link += binaries[GPU].outside_libraries
    return Binary(PROGRAM, PROGRAM, {Object(PROGRAM, source): compiler}, link)


def _link_commands(lines: list[str]) -> Iterator[list[str]]:
    for line in lines:
        for command in line.split(" && "):
            if re.search(r" -o (lib|bin)/[^/ ]+( |$)", command):
                yield shlex.split(command)
