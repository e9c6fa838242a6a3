"""What earlier builds recorded: each object's inputs and compile time, and a case's slice.

A profile only ever guides a search or seeds a slice, so a lost or outdated one costs time alone.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel, ValidationError

from mgx_bisect.bisect.hints import Unit
from mgx_bisect.builders.build import BuildSpec
from mgx_bisect.builders.builder import ProbeSpec
from mgx_bisect.forms.files import sha256
from mgx_bisect.git.repository import Repository
from mgx_bisect.home import Home, write_atomically
from mgx_bisect.text import digest


class NinjaBuild(Protocol):
    source: Path
    build: Path

    def ask_ninja(self, *arguments: str) -> str: ...


class Profile(BaseModel):
    inputs: dict[str, list[str]] = {}  # by object, as paths in the repository
    seconds: dict[str, float] = {}
    alone: dict[str, float] = {}  # what each object of a slice would take outside a bundle
    slice: list[str] = []
    operators: list[str] = []  # and other names that the slice's case looks up
    loaded: list[str] = []  # the operators that its replays were seen to make by name
    unrun: list[str] = []  # the objects of the slice of which the bad end ran no line
    bundles: dict[str, list[str]] = {}  # the objects that were compiled as one, by their inputs
    unbundled: list[str] = []  # those that broke a bundle
    largest_bundle: int = 40

    @classmethod
    def load(cls, home: Home, key: str) -> "Profile":
        try:
            return cls.model_validate_json(_path(home, key).read_bytes())
        except (FileNotFoundError, ValidationError):
            return cls()

    @classmethod
    @contextmanager
    def editing(cls, home: Home, key: str) -> Iterator["Profile"]:
        """It is saved if it has changed, unless the block raises."""
        profile = cls.load(home, key)
        before = profile.model_dump_json()
        yield profile
        if profile.model_dump_json() != before:
            profile.save(home, key)

    def save(self, home: Home, key: str) -> None:
        write_atomically(_path(home, key), self.model_dump_json())

    def units(self) -> list[Unit]:
        return [Unit(self.seconds.get(name, 0.0), paths) for name, paths in self.inputs.items()]

    def learn(self, project: NinjaBuild) -> None:
        """Take in Ninja's records of the build just made."""
        within = f"{project.source}{os.sep}"
        in_full = cache(lambda path: os.path.normpath(project.build / path))
        for block in project.ask_ninja("deps").split("\n\n"):
            header, *lines = block.strip().splitlines() or [""]
            if "#deps" in header:
                paths = (in_full(line.strip()) for line in lines)
                inside = {path.removeprefix(within) for path in paths if path.startswith(within)}
                self.add_inputs(header.partition(": #deps")[0], inside)
        for name, took in ninja_seconds(project.build).items():
            self.add_time(name, took)

    def add_inputs(self, name: str, paths: set[str]) -> None:
        self.inputs[name] = sorted(paths.union(self.inputs.get(name, ())))

    def add_time(self, name: str, seconds: float) -> None:
        # A cache hit is quick, and says nothing of what a miss would cost.
        if name in self.inputs:
            self.seconds[name] = max(seconds, self.seconds.get(name, 0.0))


def ninja_seconds(folder: Path) -> dict[str, float]:
    """How long each output took when Ninja last made it."""
    rows = (line.split("\t") for line in (folder / ".ninja_log").read_text().splitlines()[1:])
    return {name: (int(end) - int(start)) / 1000 for start, end, _, name, _ in rows}


def _path(home: Home, key: str) -> Path:
    return home.cache / "profiles" / f"{key}.json"


def program_key(program: Path) -> str:
    """Of a program and the headers that lie beside it."""
    files = [program, *sorted(program.parent.glob("*.h*"))]
    return digest([sha256(file) for file in files if file.is_file()])


def profile_key(repository: Repository, spec: BuildSpec, program: Path | None = None) -> str:
    scope = program and program_key(program)
    return digest(repository.location, spec.recipe.key, spec.toolchain.target, scope)


def probe_key(repository: Repository, probe: ProbeSpec, sliced: bool) -> str:
    if not sliced:
        return profile_key(repository, probe.spec)
    # Cases that share a program, such as the driver, still have a slice each.
    shared = profile_key(repository, probe.spec, probe.sliced_program)
    return digest(shared, "slice", probe.case.name)
