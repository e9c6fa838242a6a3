"""Builds each pinned dependency once, with cget, and lays them out as the one prefix that rbuild
would make. rbuild itself starts again from nothing whenever any line changes."""

import filecmp
import json
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from mgx_bisect.builders.build import BuildError
from mgx_bisect.builders.build_cache import BuildCache, CachedBuild
from mgx_bisect.builders.steps import Steps, check, compile_jobs
from mgx_bisect.errors import BrokenEnvironmentError, TooCostlyError
from mgx_bisect.forms.files import sha256
from mgx_bisect.git import Checkout, Repository
from mgx_bisect.home import remove_tree, write_atomically
from mgx_bisect.migraphx.build.pins import Pin
from mgx_bisect.migraphx.revisions import Resolver
from mgx_bisect.text import digest, short
from mgx_bisect.toolchains.rocm import root_in

# protobuf's objects hold abseil's inlined code, so a new abseil calls for a new protobuf.
_BUILT_INTO = {"protobuf": "abseil-cpp"}
_NAME_THEIR_PREFIX = (".cmake", ".pc", ".la")


@dataclass(frozen=True)
class Dependencies:
    steps: Steps
    source: Path  # the commit's tree, in which relative paths start
    failed: dict[str, BuildError]  # so that a pin that does not build is not tried for each commit

    def provide(self, pins: Sequence[Pin], prefix: Path) -> list[CachedBuild]:
        """Make `prefix` hold these dependencies and no others."""
        recipes = [pin for pin in pins if pin.is_recipes]
        cache, context = BuildCache(self.steps.home), self.steps.context
        with ExitStack() as held:
            entries: list[CachedBuild] = []
            for pin in (pin for pin in pins if not pin.is_recipes):
                inside = [self._key(p) for p in pins if p.name == _BUILT_INTO.get(pin.name)]
                key = digest(self._key(pin), inside)
                make = partial(self._build, pin, recipes, entries)
                build = cache.use(key, make, context, failed=self.failed)
                entries.append(held.enter_context(build))
            lay_out(entries, prefix)
        return entries

    @cached_property
    def _compiler(self) -> str:
        """Not the image, which differs by architecture while the dependencies do not."""
        return self.steps.read("sh", "-c", '"$CXX" --version; getconf GNU_LIBC_VERSION; true')

    def _key(self, pin: Pin) -> str:
        contents = [_content(path) for path in self._files(pin).values()]
        return digest(pin.words, contents, self.steps.sandbox.env["MGX_ROCM"], self._compiler)

    def _files(self, pin: Pin) -> dict[str, Path]:
        """What the line names on this machine: an archive, a folder, or a CMake file for -X."""
        start = self.source / Path(pin.listed_in).parent
        cmake_files = [b for a, b in pairwise(pin.words) if a in ("-X", "--cmake")]
        names = cmake_files if pin.revision else [pin.source, *cmake_files]
        paths = {name: start / name.removeprefix("file://") for name in names}
        return {name: path for name, path in paths.items() if path.exists()}

    def _build(
        self, pin: Pin, recipes: Sequence[Pin], earlier: Sequence[CachedBuild], into: Path
    ) -> dict[str, Any]:
        if not self.steps.context.may_build:
            raise TooCostlyError(f"that takes a build of {pin.name}.")
        if not self.steps.sandbox.has("cget"):
            raise BrokenEnvironmentError(
                "cget was not found. Run `pip install cget`, or pass --builder docker."
            )
        label = f"{pin.name} {short(pin.revision)}".strip()
        outer, env = self.steps.context, self.steps.sandbox.env
        context = replace(outer, progress=lambda doing: outer.progress(f"{label}: {doing}"))
        context.progress("fetching")
        named = [path for each in (*recipes, pin) for path in self._files(each).values()]
        with self.steps.home.scratch() as work:
            prefix = work / "prefix"
            lay_out(earlier, prefix)
            steps = replace(self.steps, context=context, folder=work, readable=named)
            steps.run("cget", "-p", prefix, "init", "--cxx", env["CXX"], "--cc", env["CC"])
            for each in recipes:
                self._install(each, steps, prefix)
            before = set(prefix.glob("cget/pkg/*/install"))
            seconds = self._install(pin, steps, prefix)
            (into / "prefix").mkdir()
            for installed in sorted(set(prefix.glob("cget/pkg/*/install")) - before):
                shutil.copytree(installed, into / "prefix", dirs_exist_ok=True)
        what = f"dependency {label}"
        return {"what": what, "name": pin.name, "seconds": seconds, "built_in": str(prefix)}

    def _install(self, pin: Pin, steps: Steps, prefix: Path) -> float:
        # On its command line cget takes only some of the flags that a line may have.
        listing = steps.folder / "requirements.txt"
        listing.write_text(shlex.join(self._for_cget(pin, steps.folder)) + "\n")
        command = steps.command(["cget", "-p", prefix, "install", "-G", "Ninja", "-f", listing])
        env = {
            "CMAKE_BUILD_PARALLEL_LEVEL": str(compile_jobs(steps.context.sharers)),
            "CMAKE_PREFIX_PATH": root_in(steps.sandbox.env),
            "CGET_USE_SYMLINKS": "0",  # a link cannot replace a file of an earlier dependency
            "PYTHONUNBUFFERED": "1",
        }
        command = replace(command, env={**command.env, **env}, network=True)
        execution = steps.attempt(command)
        check(steps.home, replace(command, argv=["cget", "install", *pin.words]), execution)
        return execution.seconds

    def _for_cget(self, pin: Pin, work: Path) -> list[str]:
        files = self._files(pin)
        words = [str(files.get(word, word)) for word in pin.words]
        if pin.source in files:
            words[0] = f"{pin.name},{files[pin.source]}"
        if pin.needs_checkout:
            repository = Repository.open(pin.repository, self.steps.home)
            (work / "checkout").mkdir()
            checkout = Checkout(repository, work / "checkout")
            checkout.switch(Resolver(repository).resolve(pin.revision)[0])
            words[0] = f"{pin.name},{checkout.tree}"
        return words


def _content(path: Path) -> list[tuple[str, str]]:
    files = sorted(each for each in (path, *path.rglob("*")) if each.is_file())
    return [(str(f.relative_to(path)), sha256(f)) for f in files]


def lay_out(entries: Sequence[CachedBuild], prefix: Path) -> None:
    """Copy the dependencies into one prefix. A file is touched only if its content changes, and
    then it is new, so Ninja redoes just what it must, even on going back to an older pin."""
    stamp = prefix / "laid-out.json"
    before: dict[str, str] = json.loads(stamp.read_text()) if stamp.exists() else {}
    if not before:
        remove_tree(prefix)
    stamp.unlink(missing_ok=True)
    prefix.mkdir(exist_ok=True)
    wanted = {
        str(path.relative_to(entry.folder / "prefix")): entry
        for entry in entries
        for path in (entry.folder / "prefix").rglob("*")
        if path.is_file()
    }
    for name in before.keys() - wanted.keys():
        (prefix / name).unlink(missing_ok=True)
    for name, entry in wanted.items():
        if before.get(name) != entry.folder.name:
            _place(entry, name, prefix)
    write_atomically(stamp, json.dumps({name: entry.folder.name for name, entry in wanted.items()}))


def _place(entry: CachedBuild, name: str, prefix: Path) -> None:
    original, copy = entry.folder / "prefix" / name, prefix / name
    if copy.is_file() and filecmp.cmp(original, copy, shallow=False):
        return
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.unlink(missing_ok=True)
    if original.suffix in _NAME_THEIR_PREFIX:
        built_in = re.escape(entry.manifest["built_in"].encode()) + rb"(/cget/pkg/[^/]+/install)?"
        copy.write_bytes(re.sub(built_in, lambda _: bytes(prefix), original.read_bytes()))
    else:
        shutil.copy(original, copy)
