"""Runs the user's own commands on a commit, in a view of their files where git has checked it out.

While a search narrows, one view goes from commit to commit, as the clone does under
`git bisect run`. An exact probe gets a view that shows no output of another commit.
"""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import platformdirs

from mgx_bisect.bisect.observations import Observation
from mgx_bisect.builders.build import Build, BuildError, BuildSpec
from mgx_bisect.builders.builder import Builder, OnDevice, ProbeSpec, machine
from mgx_bisect.builders.shell_recipe import ShellRecipe
from mgx_bisect.builders.steps import Steps, check
from mgx_bisect.builders.views import facts, own_outputs
from mgx_bisect.builders.views.checkout import CheckoutError, check_out
from mgx_bisect.builders.views.means import best_view
from mgx_bisect.builders.views.own_outputs import OwnOutputs
from mgx_bisect.builders.views.pool import ViewState, free_folder
from mgx_bisect.builders.views.rehearsal import rehearse
from mgx_bisect.builders.views.renaming import allow_renames
from mgx_bisect.builders.views.surroundings import Surroundings, is_cache, within
from mgx_bisect.builders.views.view import BUILT, RAN, Means, View
from mgx_bisect.builders.views.writes import Writes
from mgx_bisect.forms.execution import execute
from mgx_bisect.git import Repository
from mgx_bisect.home import Home, number_from_environment
from mgx_bisect.sandbox.commands import Command, Context, Execution, Sandbox
from mgx_bisect.text import digest, duration
from mgx_bisect.toolchains.toolchain import SandboxKind


@dataclass(frozen=True)
class ShellBuilder(Builder):
    home: Home
    repository: Repository
    sandbox: Sandbox
    spec: BuildSpec
    recipe: ShellRecipe
    failed: dict[str, BuildError] = field(default_factory=dict)  # unused: each failure is retried

    def observe(self, probe: ProbeSpec, on_device: OnDevice, context: Context) -> Observation:
        try:
            return _ShellProbe(self, probe, on_device, context).observe()
        except CheckoutError as error:
            self.home.require_space()
            failed = BuildError(f"$ git checkout\nFirst error: {error}\n\n{error.log}")
            seen = failed.observation(self.spec.commit)
            return replace(seen, facts={facts.NO_CHECKOUT: str(error)})


@dataclass
class _AcrossProbes:
    """What the probes of one command learn and share."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    views: dict[str, View] = field(default_factory=dict)  # a pattern for each case
    writes: Writes = field(default_factory=Writes)
    rewritten: frozenset[Path] = frozenset()  # what builds have written
    outputs: dict[str, OwnOutputs] = field(default_factory=dict)  # by a key of the suspects
    last_built: str = ""  # the commit with its patches
    # By case and commit, while that commit's build was the last.
    failed: dict[tuple[str, str], set[bool]] = field(default_factory=lambda: defaultdict(set))
    views_decide: bool = False
    rehearsing: threading.Lock = field(default_factory=threading.Lock)
    rehearsed: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by case


@lru_cache(64)
def _across_probes(_owner: str) -> _AcrossProbes:
    return _AcrossProbes()


class _ShellProbe:
    def __init__(
        self, builder: ShellBuilder, probe: ProbeSpec, on_device: OnDevice, context: Context
    ) -> None:
        self._probe, self._on_device, self._context = probe, on_device, context
        self._home, self._sandbox = home, sandbox = builder.home, builder.sandbox
        self._recipe, self._spec = recipe, spec = builder.recipe, builder.spec
        self._family = digest(home.cache, builder.repository.git_dir, sandbox.identity)[:12]
        # Cases with one build command share their views.
        how = recipe.fingerprint, recipe.command or recipe.text, recipe.env
        self._owner = digest(self._family, how)
        self._at = digest(spec.commit, [patch.diff for patch in spec.patches])
        self._shared = shared = _across_probes(self._owner)
        if recipe.text not in shared.views:
            around = Surroundings(home, builder.repository, recipe)
            in_container = spec.toolchain.builder is SandboxKind.DOCKER
            shared.views[recipe.text] = best_view(around, sandbox, in_container, context)
        self._pattern = shared.views[recipe.text]

    def observe(self) -> Observation:
        suspects = self._suspects()
        exactness = suspects if self._probe.exact else ""
        with self._shared.lock:
            if exactness and suspects not in self._shared.outputs:
                with self._view("", exactness) as view:
                    rewritten = self._shared.rewritten
                    found = own_outputs.find(view, rewritten, self._try_build, self._context)
                    self._shared.outputs[suspects] = found
        with self._view(self._at, exactness) as view:
            seen = self._observe_in(view, exactness)
        if self._suspects() == suspects:
            return seen
        # It wrote over a file of the user's, which may be an output that should have been hidden.
        return self.observe() if exactness else replace(seen, exact=False)

    def _suspects(self) -> str:
        return digest(own_outputs.suspects(self._pattern, self._shared.rewritten))

    @contextmanager
    def _view(self, at: str, exactness: str) -> Iterator[View]:
        with free_folder(self._home, self._family, self._owner, at, exactness) as folder:
            self._sandbox.tidy()  # the container of a run that was killed may still be writing here
            yield replace(self._pattern, folder=folder)

    def _observe_in(self, view: View, exactness: str) -> Observation:
        state, build = ViewState.read(view.folder), self._recipe.command
        if not state.serves(self._owner, self._at, exactness):
            state = ViewState()
        if is_built_now := state.at != self._at:
            with machine(self._home, self._context):
                state = self._build(view, state, exactness)
        self._rehearse(view)
        # With no --build the command may be the build, and what it makes stays for the next.
        view.tidy()
        keeps = view.means is not Means.OVERLAYS or not (build or exactness)
        if keeps:
            ViewState.forget(view.folder)
        elif state.exactness:
            allow_renames(view, [BUILT, RAN], self._context)
        seen, held = self._run(view, [BUILT] if keeps else [BUILT, RAN], state.facts)
        if keeps and held and not build:
            state.written, state.exactness = True, ""
            self._shared.rewritten |= {*held}
        state.save(view.folder)
        if self._counts(seen, is_built_now or not build or self._shared.last_built == self._at):
            return replace(seen, exact=seen.exact and bool(exactness or state.exactness))
        replace(state, at="").save(view.folder)
        return self._observe_in(view, exactness)

    def _rehearse(self, view: View) -> None:
        """At the first two commits, which in a search are its ends."""
        around, spec = view.around, self._spec
        with self._shared.rehearsing:
            done = self._shared.rehearsed[self._recipe.text]
            if not (view.outside and around.clone) or self._at in done or len(done) > 1:
                return
            # What a command builds from the user's own checkout is not stale.
            is_own = (
                spec.edits and not spec.patches and spec.commit == around.repository.find("HEAD")
            )
            if not is_own or around.beside or any(view.changes(BUILT)):
                view.tidy()
                rehearse(view, lambda: self._run(view, [BUILT, RAN], {}, is_trial=True))
            done.add(self._at)

    def _counts(self, seen: Observation, was_built_last: bool) -> bool:
        """A build may also change what no view holds, such as a server. So a run after another
        commit's build must agree with earlier ones, or show that runs go by their own view."""
        shared, form = self._shared, self._probe.case.form
        failed = bool(seen.exit_code or (form.expect and re.search(form.expect, seen.output, re.M)))
        own, last = (shared.failed[self._recipe.text, at] for at in (self._at, shared.last_built))
        if was_built_last:
            own.add(failed)
            return True
        shared.views_decide |= last == {not failed}
        return not form.exclusive and (failed in own if own else shared.views_decide)

    def _build(self, view: View, state: ViewState, exactness: str) -> ViewState:
        """Take the view to the commit. It starts again from the user's files if it has no owner."""
        ViewState.forget(view.folder)
        own = self._shared.outputs[exactness] if exactness else OwnOutputs()
        if is_new := not state.owner:
            view.reset(own.hidden)
            allow_renames(view, [BUILT], self._context)
            state = ViewState(self._owner, exactness=exactness or digest([]))
        try:
            known, state.patch = check_out(view, self._spec, state.patch, self._context)
        except CheckoutError:
            if is_new:
                raise
            return self._build(view, ViewState(), exactness)  # what a build wrote may be in the way
        if state.written or state.exactness != (exactness or self._suspects()):
            state.exactness = ""
        state.at, state.facts = "", facts.listed(facts.OWN_BUILD, _named(view, own.kept))
        state.facts |= known
        if self._recipe.command:
            self._shared.last_built = self._at
            with self._shared.writes.of_step(view, BUILT) as held:
                command, execution = self._run_build(view)
            self._shared.rewritten |= {*held}
            state.written = True
            far = (path for path in held if not within(path, [*view.project, *view.around.beside]))
            state.facts |= facts.listed(facts.BUILD_WROTE, _named(view, far))
            state.save(view.folder)
            if execution.timed_out:
                problem = f"First error: the build did not end within {duration(command.timeout)}"
                raise BuildError(f"$ {self._recipe.command}\n{problem}\n\n{execution.output}")
            check(self._home, command, execution, exact=bool(state.exactness))
        state.at = self._at
        state.save(view.folder)
        return state

    def _try_build(self, view: View) -> None:
        """Of the user's own checkout. Nothing that it writes is kept."""
        ViewState.forget(view.folder)
        if self._recipe.command:
            self._shared.last_built = ""
            with machine(self._home, self._context):
                self._run_build(view)
        else:
            self._run(view, [BUILT], {}, is_trial=True)

    def _run_build(self, view: View) -> tuple[Command, Execution]:
        self._context.progress("building")
        (home := view.folder / "home").mkdir(exist_ok=True)
        limit = number_from_environment("MGX_BISECT_BUILD_TIMEOUT", 12 * 3600)
        command = self._command(view, ["sh", "-c", str(self._recipe.command)], home)
        command = view.shown(replace(command, network=True, timeout=limit), [BUILT], view.outside)
        steps = Steps(self._home, self._sandbox, self._context, view.folder)
        return command, steps.attempt(command)

    def _run(
        self, view: View, layers: list[str], known: dict[str, str], is_trial: bool = False
    ) -> tuple[Observation, list[Path]]:
        """With the paths that it wrote in the view."""
        home, case = self._home, self._probe.case
        covered, open_folders = (view.outside, []) if is_trial else view.command_folders()
        brought = [*filter(None, [case.folder]), *case.files(home).values()]
        for result in [p for p in {*view.around.results} if p.parent in open_folders]:
            if not (os.path.lexists(result) or view.around.is_log(result)):
                result.touch()  # only a file that is there can be mounted
        with home.scratch() as scratch:
            command = self._command(view, [], scratch, brought)
            command = view.shown(command, layers, covered, open_folders)
            watched = replace(view, outside=()) if is_trial else view
            with self._shared.writes.of_step(watched, layers[-1], open_folders) as held:
                seen = self._on_device(
                    Build(view.top, facts=known | view.facts),
                    lambda box: execute(home, box, case, command, None, scratch, self._context),
                )
        held = [path for path in held if not any(each.is_relative_to(path) for each in brought)]
        wrote = facts.listed(facts.COMMAND_WROTE, _named(view, held, layers[-1]))
        wrote |= facts.refusal(seen.output) if seen.exit_code else {}
        return replace(seen, facts={**seen.facts, **wrote}), held

    def _command(
        self, view: View, argv: list[str], home: Path, brought: Iterable[Path] = ()
    ) -> Command:
        """In a container, `home` is its home folder."""
        # A path in the project means the view's file, unless it leads out by a link.
        paths = (p.resolve() if within(p, view.project) else p for p in self._recipe.readable)
        readable = [*(p for p in paths if not within(p.resolve(), view.project)), *brought]
        if not view.around.clone:
            readable.append(view.around.repository.objects)
        env = {**dict(self._recipe.env), "MGX_COMMIT": self._spec.commit}
        if view.in_container:
            env["HOME"] = str(home)
        return Command(argv, view.top, env, readable, [home], inherit=True)


def _named(view: View, paths: Iterable[Path], layer: str = BUILT) -> Iterator[Path]:
    """For a reader: without caches, and from the top of the tree if they are in it."""
    caches = Path.home() / ".npm", platformdirs.user_cache_path()
    for path in paths:
        place = view.place(path, layer)
        if not (is_cache(path) or is_cache(place, view.folder) or within(path, caches)):
            is_near = within(path, [view.top, view.folder])
            shown = os.path.relpath(path, view.top) if is_near else path
            yield Path(os.fsencode(shown).decode(errors="replace"))
