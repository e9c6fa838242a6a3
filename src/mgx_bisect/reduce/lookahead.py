"""Runs a reduction's next tries early, on spare cores.

The search is told a guess of each verdict that is not in yet, so that it goes on to its next try.
When a guess proves wrong, the search is played again from its start with the verdicts that are in.
It therefore ends where it would with one try at a time.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.reduce.search import Candidate, ReductionSearch

_Outcome = TypeVar("_Outcome")
# After this many tries, playing the search again would cost more than guessing saves.
_MOST_REPLAYED = 60


@dataclass(frozen=True)
class _Early(Generic[_Outcome]):
    candidate: Candidate
    change: str
    guess: Verdict
    outcome: "Future[_Outcome]"
    cancel: threading.Event


class _WrongGuessError(Exception):
    pass


@dataclass
class Lookahead(Generic[_Outcome]):
    search: ReductionSearch
    jobs: int
    attempt: Callable[[Candidate, str, threading.Event], _Outcome]  # called in another thread
    accept: Callable[[Candidate, str, _Outcome], Verdict]  # for each try that the search does make
    _verdicts: list[Verdict] = field(default_factory=list)
    _running: deque[_Early[_Outcome]] = field(default_factory=deque)
    _cancels: list[threading.Event] = field(default_factory=list)
    _latest: dict[str, Verdict] = field(default_factory=dict)  # by the kind of change

    def shrink(self) -> None:
        """However this ends, the search's `best` is known to fail, and no try is left running."""
        start = self.search.best
        # A cancelled try takes a moment to stop, and must not hold up the one that replaces it.
        with ThreadPoolExecutor(2 * self.jobs) as pool:
            try:
                while not self._play(start, pool):
                    pass
            finally:
                for cancel in self._cancels:
                    cancel.set()

    def _play(self, start: Candidate, pool: ThreadPoolExecutor) -> bool:
        known, earlier = iter(list(self._verdicts)), self._running
        self._running = deque()

        def verdict(candidate: Candidate, change: str) -> Verdict:
            if found := next(known, None):
                return found
            if len(self._verdicts) >= _MOST_REPLAYED and not self._running:
                outcome = self.attempt(candidate, change, threading.Event())
                return self._count(candidate, change, outcome)
            guess = self._latest.get(change, Verdict.GOOD)
            if earlier and earlier[0].candidate == candidate:  # the wrong guess changed nothing
                self._running.append(replace(earlier.popleft(), change=change, guess=guess))
            else:
                while earlier:
                    earlier.pop().cancel.set()
                self._cancels.append(cancel := threading.Event())
                future = pool.submit(self.attempt, candidate, change, cancel)
                self._running.append(_Early(candidate, change, guess, future, cancel))
            while len(self._running) >= (self.jobs if len(self._verdicts) < _MOST_REPLAYED else 1):
                self._settle()
            return guess

        try:
            self.search.again(start, verdict).shrink()
            while self._running:
                self._settle()
        except _WrongGuessError:
            return False
        finally:
            for each in earlier:
                each.cancel.set()
        return True

    def _settle(self) -> None:
        oldest = self._running[0]
        verdict = self._count(oldest.candidate, oldest.change, oldest.outcome.result())
        self._running.popleft()
        if verdict is not oldest.guess:
            raise _WrongGuessError

    def _count(self, candidate: Candidate, change: str, outcome: _Outcome) -> Verdict:
        self._latest[change] = verdict = self.accept(candidate, change, outcome)
        self._verdicts.append(verdict)
        if verdict is Verdict.BAD:
            self.search.best = candidate
        return verdict
