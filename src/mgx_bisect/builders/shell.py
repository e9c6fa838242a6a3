"""Builds any repository with the user's own command, in its source tree.

What a build leaves stays for the next, as under `git bisect run`, so that `make` is incremental.
Such a build may owe its verdict to another commit. Only a build from nothing, by this process, is
exact. It is also kept from what other builds have written outside the tree.

Each built tree is kept, so that a rerun needs no rebuild. But a build may also write elsewhere, as
`make install` does, and what is there belongs to whichever commit was built last. A kept tree that
is put back is therefore only borrowed, and `Outcomes` decides what a run in it can show.

The commands see the tree at the path of the user's clone, if there is one.
"""

import json
import os
import re
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any

from mgx_bisect.bisect.observations import ISOLATED, LEFT_IN, STALE_FILES, Observation
from mgx_bisect.builders.build import Build, BuildError, BuildSpec
from mgx_bisect.builders.build_cache import BuildCache, CachedBuild, any_folder, this_folder
from mgx_bisect.builders.builder import Builder, OnDevice, ProbeSpec, machine
from mgx_bisect.builders.built_tree import BuiltTree, Outcomes
from mgx_bisect.builders.isolation import Isolation
from mgx_bisect.builders.outside import Outside, Record
from mgx_bisect.builders.overlays import for_a_build, for_a_run, outermost, with_overlays
from mgx_bisect.builders.shell_recipe import ShellRecipe
from mgx_bisect.builders.steps import Steps, check
from mgx_bisect.builders.tree_sync import remove, sync_tree
from mgx_bisect.builders.untracked_files import bring, is_copy, is_environment
from mgx_bisect.forms.execution import execute
from mgx_bisect.git import Checkout, Repository
from mgx_bisect.git.clone_checkout import CloneCheckout, IncompleteCommitError, untracked_paths
from mgx_bisect.home import Home, number_from_environment, remove_tree, write_atomically
from mgx_bisect.sandbox.commands import Command, Context, Execution, Sandbox
from mgx_bisect.sandbox.mounts import MountedView
from mgx_bisect.text import digest, duration
from mgx_bisect.toolchains.toolchain import SandboxKind

_THIS_PROCESS = uuid.uuid4().hex
# Names the last build in a folder. It is missing if work there was cut short.
_SETTLED = "settled"
# In a kept build, what it wrote to overlays. In a build folder, where they were last put together.
_OVERLAYS = ".overlays"
_MOST_NAMED = 5


_OUTCOMES: dict[str, Outcomes] = defaultdict(Outcomes)


def _named(paths: list[Path]) -> str:
    named = ", ".join(map(str, paths[:_MOST_NAMED]))
    return f"{named} and more" if len(paths) > _MOST_NAMED else named


def _take_settled(build_folder: Path) -> str:
    path = build_folder / _SETTLED
    text = path.read_text() if path.exists() else ""
    path.unlink(missing_ok=True)
    return text


def _beside(build_folder: Path) -> list[Path]:
    """What builds have put next to the source tree, such as ../build."""
    return [
        path
        for path in build_folder.iterdir()
        if path.name not in ("source", "git", "home", _SETTLED)
    ]


@dataclass(frozen=True)
class ShellBuilder(Builder):
    home: Home
    repository: Repository
    sandbox: Sandbox
    spec: BuildSpec
    recipe: ShellRecipe
    failed: dict[str, BuildError] = field(default_factory=dict)  # unused: each failure is retried

    def __post_init__(self) -> None:
        # A container could not keep a new folder beside the clone, such as ../build. Beside a plain
        # copy, it can.
        in_container = self.spec.toolchain.builder is SandboxKind.DOCKER
        clone = self.repository.work_tree if in_container else None
        names = re.findall(r"(?<![\w./])\.\./([\w-][\w.-]*)", self.recipe.command or "")
        if clone and any(not ((clone / n).exists() or (clone.parent / n).exists()) for n in names):
            object.__setattr__(self, "repository", replace(self.repository, work_tree=None))

    @property
    def _family(self) -> str:
        git_dir, clone = self.repository.git_dir, self.repository.work_tree
        return digest(git_dir, clone, self.recipe.command, self.sandbox.identity)[:12]

    @property
    def _outside(self) -> Outside:
        inside = filter(None, (self.repository.work_tree, self.home.data, self.home.cache))
        env = {**os.environ, **dict(self.recipe.env)}
        name = digest(self.repository.git_dir, self.spec.toolchain.builder.value)
        return Outside(self.home.cache / "outside" / name, list(inside), env)

    def _key(self, clean: bool) -> str:
        how = astuple(self.recipe), [patch.diff for patch in self.spec.patches]
        return digest(self._family, how, self.spec.commit, clean)

    def _is_exact(self, build: CachedBuild) -> bool:
        """An earlier process may have built with another script, or other files outside the tree.
        And what was then taken for a log may since have been read."""
        manifest, logs = build.manifest, set(map(Path, build.manifest.get("logs", ())))
        is_own = manifest["exact"] and manifest.get("process") == _THIS_PROCESS
        return bool(is_own and not (logs and logs & self._outside.record().outputs))

    def command(
        self, argv: list[str], tree: Path, home: Path, view: MountedView | None = None
    ) -> Command:
        """A command that runs in the source tree. In a container, `home` is its home folder."""
        readable = [self.repository.objects, *self.recipe.readable]
        if view:  # a path in the clone now means the commit's file, unless it leads out by a link
            paths = (path.resolve() if view.covers(path) else path for path in readable)
            readable = [path for path in paths if not view.covers(path.resolve())]
        env = {**dict(self.recipe.env), "MGX_COMMIT": self.spec.commit}
        if self.spec.toolchain.builder is SandboxKind.DOCKER:
            env["HOME"] = str(home)
        cwd = view.path if view else tree
        return Command(argv, cwd, env, readable, [tree.parent], inherit=True, view=view)

    def whole(self, context: Context) -> AbstractContextManager[Build]:
        return self.tree(True, context)

    def observe(self, probe: ProbeSpec, on_device: OnDevice, context: Context) -> Observation:
        case, form = probe.case, probe.case.form
        outcomes = _OUTCOMES[digest(self._family, case.folder, form.model_dump())]

        def run(may_borrow: bool) -> Observation:
            with ExitStack() as held:
                with machine(self.home, context):
                    tree = held.enter_context(self.tree(probe.exact, context, may_borrow))
                scratch = held.enter_context(self.home.scratch())
                command = self.command([], tree.folder, scratch, tree.view)
                watched = tree.exact and not form.exclusive
                read = Record()
                with self._outside.running(read, watched) as log:
                    logged = replace(command, write_log=log)
                    seen = on_device(
                        tree,
                        lambda box: execute(self.home, box, case, logged, None, scratch, context),
                    )
            if read:  # it is no log, then, and the next clean build starts it afresh
                return run(False) if probe.exact else replace(seen, exact=False)
            expected = form.expect and re.search(form.expect, seen.output, re.M)
            failed = bool(seen.exit_code or expected)
            outcomes.add(tree, failed)
            if not tree.borrowed or outcomes.vouch_for(tree, failed):
                return seen
            if probe.exact or outcomes.own[tree.key]:
                return run(False)
            return replace(seen, exact=False)

        # A measurement does not show whose code it measured.
        return run(not form.exclusive)

    @contextmanager
    def tree(self, clean: bool, context: Context, may_borrow: bool = True) -> Iterator[BuiltTree]:
        """The built source tree, for the caller alone. What the caller does to it is undone."""
        if self.recipe.command is None:
            with any_folder(self.home, self.sandbox, self._family) as build_folder:
                yield self._unbuilt(build_folder)
            return
        cache = BuildCache(self.home)

        def serves(found: CachedBuild | None) -> bool:
            return found is not None and (not clean or self._is_exact(found))

        # A build that was allowed to inherit may have found nothing to inherit.
        kept = next((k for k in map(self._key, (True, False)) if serves(cache.find(k))), None)
        key = kept or self._key(clean)
        with ExitStack() as held:
            if entry := cache.find(key):
                # Absolute paths are baked into what a build makes, so it runs where it was made.
                build_folder = Path(entry.manifest["slot"])
                held.enter_context(this_folder(self.home, self.sandbox, build_folder, context))
            else:
                build_folder = held.enter_context(any_folder(self.home, self.sandbox, self._family))
            last = _take_settled(build_folder)
            borrowed = entry is not None and last != f"{key} {_THIS_PROCESS}"

            def make(into: Path) -> dict[str, Any]:
                nonlocal last, borrowed
                concurrent, work = context.sharers > 1, build_folder / _OVERLAYS
                isolated = clean or key == self._key(True)
                isolated |= concurrent and bool(self._outside.record().outputs)
                isolation = Isolation(self._outside, into / _OVERLAYS, work, isolated, concurrent)
                # A tree that was built with overlays does not go with what is really outside.
                anew = isolated or not last or work.exists()
                manifest = self._build(build_folder, anew, isolation, into, context)
                last, borrowed = f"{key} {_THIS_PROCESS}", False
                return manifest

            def usable(found: CachedBuild) -> bool:
                here = found.manifest["slot"] == str(build_folder)
                return here and serves(found) and (may_borrow or not borrowed)

            entry = held.enter_context(cache.use(key, make, context, usable))
            checkout = self._checkout(build_folder)
            if borrowed:
                self._put_back(entry, checkout)
            outputs = set(map(Path, entry.manifest.get("outputs", ())))
            view = self._view(checkout, self._untracked().keys() - outputs)
            covered = list(map(Path, entry.manifest.get("covered", ())))
            uppers, work = entry.folder / _OVERLAYS, build_folder / _OVERLAYS
            # The command may build too, and other jobs must not get what it makes.
            layers = for_a_build if context.sharers > 1 else for_a_run
            view = with_overlays(view, checkout.tree, layers(self._outside, covered, uppers, work))
            latest, facts = last.partition(" ")[0], entry.manifest["facts"]
            exact = self._is_exact(entry)
            yield BuiltTree(checkout.tree, None, exact, facts, borrowed, view, key, latest)
            # The next build must find the tree as the last one left it, times included.
            with cache.peek(latest) as last_build:
                if last_build:
                    self._put_back(last_build, checkout)
                    (build_folder / _SETTLED).write_text(last)

    def _unbuilt(self, build_folder: Path) -> BuiltTree:
        untracked = self._untracked()
        # The command may build, and must find every source newer than the user's own outputs.
        if _take_settled(build_folder) != _THIS_PROCESS and untracked:
            remove_tree(build_folder / "source")
        checkout, facts = self._check_out(build_folder)
        checkout.clean()
        (build_folder / _SETTLED).write_text(_THIS_PROCESS)
        return BuiltTree(checkout.tree, facts=facts, view=self._view(checkout, untracked))

    def _checkout(self, build_folder: Path) -> Checkout:
        kind = CloneCheckout if self.repository.work_tree else Checkout
        return kind(self.repository, build_folder)

    def _untracked(self) -> dict[Path, bool]:
        """The clone's untracked files and folders, and whether a build may have made each."""
        clone, state = self.repository.work_tree, (self.home.data, self.home.cache)
        return {
            path: ignored and not is_environment(path)
            for path, ignored in (untracked_paths(clone) if clone else {}).items()
            if path not in state
        }

    def _view(self, checkout: Checkout, untracked: Collection[Path]) -> MountedView | None:
        if not (isinstance(checkout, CloneCheckout) and (clone := self.repository.work_tree)):
            return None
        return bring(untracked, clone, checkout, never_copied=[self.home.data, self.home.cache])

    def _put_back(self, entry: CachedBuild, checkout: Checkout) -> None:
        sync_tree(entry.folder / "source", checkout.tree)
        checkout.point_at(entry.manifest["commit"])

    def _check_out(self, build_folder: Path) -> tuple[Checkout, dict[str, str]]:
        checkout = self._checkout(build_folder)
        try:
            applied = checkout.switch(self.spec.commit, self.spec.patches)
        except IncompleteCommitError as error:
            self.home.require_space()
            raise BuildError(f"$ git checkout\nFirst error: {error}") from error
        checkout.expose_git()
        return checkout, {"patches": ", ".join(applied)} if applied else {}

    def _build(
        self, build_folder: Path, clean: bool, isolation: Isolation, into: Path, context: Context
    ) -> dict[str, Any]:
        """Builds without the outputs that the user's own builds left in the clone.

        Git ignores inputs too, such as local settings. To tell the two apart, the first build is
        given no ignored file. Those that it makes are outputs, as is any that a build rewrites.
        """
        untracked = self._untracked()
        ignored = {path for path in untracked if untracked[path]}
        record = self.home.cache / "outputs" / digest(self._family, sorted(ignored))
        known = record.exists()
        outputs = set(map(Path, json.loads(record.read_text()))) if known else set()
        hidden = outputs if known else ignored
        clean = clean or hidden != outputs
        while True:
            given = untracked.keys() - hidden
            # With every source new, even a build folder somewhere else is brought up to date.
            if clean:
                for path in [*_beside(build_folder), *build_folder.glob("source")]:
                    remove(path)
            checkout, facts = self._check_out(build_folder)
            view = self._view(checkout, given)
            places = {path: view.beneath(path) for path in untracked} if view else {}
            absent = {path for path in hidden & places.keys() if not os.path.lexists(places[path])}
            copies = {path for path in given if is_copy(places[path])}
            command, execution = self._run_build(checkout.tree, view, isolation, context)
            outputs = outputs | {path for path in absent if os.path.lexists(places[path])}
            outputs |= {path for path in copies if not is_copy(places[path])}
            if hidden == outputs and not isolation.must_repeat(execution):
                break
            clean = clean or hidden != outputs or isolation.wanted
            hidden = outputs
        exact = isolation.wanted or (clean and isolation.is_alone)
        check(self.home, command, execution, exact=exact)
        if isolation.wanted and isolation.exposed:
            facts[STALE_FILES] = _named(isolation.exposed)
        if left := self._outside.record().outputs:
            facts[LEFT_IN] = _named(outermost({p if p.is_dir() else p.parent for p in left}))
        if isolation.covered:
            facts[ISOLATED] = _named(isolation.covered)
        if ignored or outputs:
            write_atomically(record, json.dumps(sorted(map(str, outputs))))
        sync_tree(checkout.tree, into / "source")
        about = {"commit": self.spec.commit, "what": self.recipe.command, "facts": facts}
        how = {"slot": build_folder, "exact": exact, "process": _THIS_PROCESS}
        outside = {"covered": isolation.covered, "logs": sorted(isolation.logs)}
        return about | how | outside | {"outputs": sorted(outputs)}

    def _run_build(
        self, tree: Path, view: MountedView | None, isolation: Isolation, context: Context
    ) -> tuple[Command, Execution]:
        context.progress("building")
        (home := tree.with_name("home")).mkdir(exist_ok=True)
        limit = number_from_environment("MGX_BISECT_BUILD_TIMEOUT", 12 * 3600)
        command = self.command(["sh", "-c", str(self.recipe.command)], tree, home, view)
        command = replace(command, network=True, timeout=limit)
        with isolation.attempt(command) as isolated:
            execution = Steps(self.home, self.sandbox, context, tree.parent).attempt(isolated)
        if execution.timed_out:
            problem = f"First error: the build did not end within {duration(limit)}"
            raise BuildError(f"$ {self.recipe.command}\n{problem}\n\n{execution.output}")
        return command, execution
