"""The workers that have one toolchain."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait

from mgx_bisect.builders.sandbox import Task
from mgx_bisect.cluster.connection import Member, WorkerFaultError, WorkerLostError
from mgx_bisect.cluster.likeness import Likeness
from mgx_bisect.cluster.messages import Greeting
from mgx_bisect.cluster.placement import Placement, Role, require
from mgx_bisect.errors import BrokenEnvironmentError, CancelledError


class Team:
    """Observations of workers whose toolchains differ must not meet in one search, so the largest
    set of like workers that fills every role does all the work."""

    def __init__(
        self,
        placement: Placement,
        roles: Sequence[Role],
        greet: Callable[[Member], Greeting],
        say: Callable[[str], None],
        elected: Likeness | None,
    ) -> None:
        self._placement = placement
        self._roles = roles
        self._greet = greet
        self._greetings: dict[str, Future[Greeting]] = {}
        self._excuses: dict[str, str] = {}
        self._say = say
        self._lock = threading.RLock()
        self.elected = elected

    def likeness(self, task: Task) -> Likeness:
        while self.elected is None:
            for role in self._roles:
                require(role, self._placement.connection)
            if not self._wait_for_greetings(task):
                with self._lock:
                    self.elected = self.elected or self._elect()
        return self.elected

    def _wait_for_greetings(self, task: Task) -> bool:
        self._greeted()
        pending = [each for each in self._greetings.copy().values() if not each.done()]
        if wait(pending, 0.1).not_done:
            late = (m for m in self._placement.connection.members() if not self._has_answered(m))
            task.progress(f"getting the toolchain ready on {', '.join(m.name for m in late)}")
        if task.cancel.is_set():
            raise CancelledError
        return bool(pending)

    def _has_answered(self, member: Member) -> bool:
        return member.id not in self._greetings or self._greetings[member.id].done()

    def _greeted(self) -> list[tuple[Member, Greeting]]:
        """The workers whose toolchain is ready. Newcomers get theirs ready in the background."""
        ready = []
        with self._lock:
            for member in self._placement.connection.members():
                if member.id in self._excuses or not any(r.capacity(member) for r in self._roles):
                    continue
                if member.objection:
                    self.dismiss(member, member.objection)
                elif (greeting := self._greetings.get(member.id)) is None:
                    self._greetings[member.id] = Future()
                    threading.Thread(target=self._ask, args=[member], daemon=True).start()
                elif greeting.done():
                    ready.append((member, greeting))
            return [(member, f.result()) for member, f in ready if self._is_sound(member, f)]

    def _ask(self, member: Member) -> None:
        try:
            greeting = self._greet(member)
            self._placement.warm[member.id].update(greeting.commits)
            self._greetings[member.id].set_result(greeting)
        except Exception as error:
            self._greetings[member.id].set_exception(error)

    def _is_sound(self, member: Member, greeting: Future[Greeting]) -> bool:
        try:
            greeting.result()
        except WorkerFaultError as fault:
            self.dismiss(member, fault.cause)
        except WorkerLostError:
            self.dismiss(member, "it was lost")
        return member.id not in self._excuses

    def _elect(self) -> Likeness:
        groups: dict[Likeness, list[Member]] = defaultdict(list)
        for member, greeting in self._greeted():
            groups[greeting.likeness].append(member)
        if not groups:
            raise self._nobody(self._roles[0])

        def merit(likeness: Likeness) -> tuple[int, int, str]:
            filled = sum(any(map(role.capacity, groups[likeness])) for role in self._roles)
            return filled, len(groups[likeness]), likeness.identity

        elected = max(groups, key=merit)
        for role in self._roles:
            if not self._fit(role, elected):
                raise self._nobody(role)
        return elected

    def dismiss(self, member: Member, why: str) -> None:
        with self._lock:
            if member.id not in self._excuses:
                self._excuses[member.id] = f"{member.name}: {why}"
                self._say(f"Leaving out the worker {member.name}: {why}")

    def _nobody(self, role: Role) -> BrokenEnvironmentError:
        reasons = self._excuses.values() or ["The last one was lost."]
        return BrokenEnvironmentError(
            "\n".join([f"No worker with {role.wording} is left:", *reasons])
            + "\nThe same command goes on from where it stopped."
        )

    def _fit(self, role: Role, likeness: Likeness) -> list[Member]:
        fit = []
        for member, greeting in self._greeted():
            if greeting.likeness != likeness:
                self.dismiss(member, greeting.likeness.difference(likeness))
            elif role.capacity(member):
                fit.append(member)
        return fit

    def members(self, role: Role, task: Task) -> list[Member]:
        """Those fit for a role. Waits only if none is, and a newcomer is getting ready."""
        likeness, pending = self.likeness(task), True
        while not (fit := self._fit(role, likeness)):
            if not pending:
                raise self._nobody(role)
            pending = self._wait_for_greetings(task)
        return fit
