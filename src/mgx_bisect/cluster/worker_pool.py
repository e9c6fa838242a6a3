"""The workers that have one toolchain."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait

from mgx_bisect.cluster.connection import WorkerFaultError, WorkerInfo, WorkerLostError
from mgx_bisect.cluster.messages import WorkerState
from mgx_bisect.cluster.placement import Placement, WorkerRole, require
from mgx_bisect.cluster.tool_versions import ToolVersions
from mgx_bisect.errors import BrokenEnvironmentError, CancelledError
from mgx_bisect.sandbox.commands import Context


class WorkerPool:
    """Observations of workers whose toolchains differ must not meet in one search, so the largest
    set of matching workers that fills every role does all the work."""

    def __init__(
        self,
        placement: Placement,
        roles: Sequence[WorkerRole],
        describe: Callable[[WorkerInfo], WorkerState],
        say: Callable[[str], None],
        elected: ToolVersions | None,
    ) -> None:
        self._placement = placement
        self._roles = roles
        self._describe = describe
        self._states: dict[str, Future[WorkerState]] = {}
        self._excluded: dict[str, str] = {}
        self._say = say
        self._lock = threading.RLock()
        self.elected = elected

    def versions(self, context: Context) -> ToolVersions:
        while self.elected is None:
            for role in self._roles:
                require(role, self._placement.connection)
            if not self._wait_for_states(context):
                with self._lock:
                    self.elected = self.elected or self._elect()
        return self.elected

    def _wait_for_states(self, context: Context) -> bool:
        self._described()
        pending = {key: state for key, state in self._states.copy().items() if not state.done()}
        if late := wait(pending.values(), 0.1).not_done:
            members = self._placement.connection.members()
            names = ", ".join(member.name for member in members if pending.get(member.id) in late)
            context.progress(f"getting the toolchain ready on {names}")
        if context.cancel.is_set():
            raise CancelledError
        return bool(pending)

    def _described(self) -> list[tuple[WorkerInfo, WorkerState]]:
        """The workers whose toolchain is ready. New ones get theirs ready in the background."""
        ready = []
        with self._lock:
            for member in self._placement.connection.members():
                if member.id in self._excluded or not any(r.capacity(member) for r in self._roles):
                    continue
                if member.objection:
                    self.exclude(member, member.objection)
                elif (state := self._states.get(member.id)) is None:
                    self._states[member.id] = Future()
                    threading.Thread(target=self._ask, args=[member], daemon=True).start()
                elif state.done():
                    ready.append((member, state))
            return [(member, f.result()) for member, f in ready if self._is_usable(member, f)]

    def _ask(self, member: WorkerInfo) -> None:
        try:
            state = self._describe(member)
            self._placement.warm[member.id].update(state.commits)
            self._states[member.id].set_result(state)
        except Exception as error:
            self._states[member.id].set_exception(error)

    def _is_usable(self, member: WorkerInfo, state: Future[WorkerState]) -> bool:
        try:
            state.result()
        except WorkerFaultError as fault:
            self.exclude(member, fault.cause)
        except WorkerLostError:
            self.exclude(member, "it was lost")
        return member.id not in self._excluded

    def _elect(self) -> ToolVersions:
        groups: dict[ToolVersions, list[WorkerInfo]] = defaultdict(list)
        for member, state in self._described():
            groups[state.versions].append(member)
        if not groups:
            raise self._no_worker_error(self._roles[0])

        def rank(versions: ToolVersions) -> tuple[int, int, str]:
            filled = sum(any(map(role.capacity, groups[versions])) for role in self._roles)
            return filled, len(groups[versions]), versions.identity

        elected = max(groups, key=rank)
        for role in self._roles:
            if not self._fit(role, elected):
                raise self._no_worker_error(role)
        return elected

    def exclude(self, member: WorkerInfo, why: str) -> None:
        with self._lock:
            if member.id not in self._excluded:
                self._excluded[member.id] = f"{member.name}: {why}"
                self._say(f"Leaving out the worker {member.name}: {why}")

    def _no_worker_error(self, role: WorkerRole) -> BrokenEnvironmentError:
        reasons = self._excluded.values() or ["The last one was lost."]
        return BrokenEnvironmentError(
            "\n".join([f"No worker with {role.wording} is left:", *reasons])
            + "\nThe same command goes on from where it stopped."
        )

    def _fit(self, role: WorkerRole, versions: ToolVersions) -> list[WorkerInfo]:
        fit = []
        for member, state in self._described():
            if state.versions != versions:
                self.exclude(member, state.versions.difference(versions))
            elif role.capacity(member):
                fit.append(member)
        return fit

    def members(self, role: WorkerRole, context: Context) -> list[WorkerInfo]:
        """The workers fit for a role. Waits only if none is, and a new one is getting ready."""
        versions = self.versions(context)
        pending = True
        while not (fit := self._fit(role, versions)):
            if not pending:
                raise self._no_worker_error(role)
            pending = self._wait_for_states(context)
        return fit
