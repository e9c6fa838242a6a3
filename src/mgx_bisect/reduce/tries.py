"""Runs the candidates of a reduction, where the case fails and where it must keep passing."""

import re
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from mgx_bisect.bisect.answers import Concluded, Need, Question
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.bisect.observations import Observation, Tally, Verdict
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.bisect.sampling import FAILURES_TO_LEARN, Standard, sample
from mgx_bisect.builders.steps import compile_jobs
from mgx_bisect.cases.case import parse_form
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.execution import require_judgeable
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.home import Home
from mgx_bisect.intake.draft import Draft
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.watcher import Watcher
from mgx_bisect.oracles.checks import CheckJudge
from mgx_bisect.reduce.failure import OriginalFailure, without_remarks
from mgx_bisect.reduce.original import Original
from mgx_bisect.reduce.search import Candidate
from mgx_bisect.replays.installed import Installed
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.text import count, short
from mgx_bisect.toolchains.toolchain import Target

# A part of a model that takes much longer than the whole took to fail is not going to fail.
_PATIENCE, _PATIENCE_FACTOR = 10, 3
# A try of a flaky failure that passes by luck only leaves the result larger.
_CONFIDENCE_OF_A_TRY = 0.95
# Any more would rest on so many guesses that they would nearly all be wasted.
_MOST_JOBS = 4


class Place(Protocol):
    """One MIGraphX. Its runs are kept in the store, which is how a reduction resumes."""

    @property
    def commit(self) -> str:
        """Empty for one that is installed."""

    def jobs(self, case: SelectedCase) -> int:
        """How many tries may run at once."""

    def stored(self, case: SelectedCase) -> list[Observation]: ...

    def observe(self, case: SelectedCase, context: Context, exact: bool) -> Observation: ...


@dataclass(frozen=True)
class AtCommit:
    experiment: Experiment
    commit: str

    def jobs(self, case: SelectedCase) -> int:
        return 1  # a try may need a build, which takes every core

    def stored(self, case: SelectedCase) -> list[Observation]:
        return replace(self.experiment, case=case).stored([self.commit])

    def observe(self, case: SelectedCase, context: Context, exact: bool) -> Observation:
        return replace(self.experiment, case=case).observe(self.commit, context, exact)


@dataclass(frozen=True)
class AsInstalled:
    installed: Installed
    commit: str = ""

    def jobs(self, case: SelectedCase) -> int:
        """Tries that shared a real GPU could make one another fail."""
        on_gpu = case.target is Target.GPU and not case.virtual
        return 1 if on_gpu else min(compile_jobs(), _MOST_JOBS)

    def stored(self, case: SelectedCase) -> list[Observation]:
        return self.installed.stored(case)

    def observe(self, case: SelectedCase, context: Context, exact: bool) -> Observation:
        return self.installed.observe(case, context, exact)


class OutOfTimeError(Exception):
    pass


@dataclass(frozen=True)
class TryOutcome:
    verdict: Verdict
    key: str = ""  # empty if the candidate makes no case


@dataclass
class Tries:
    original: Original
    bad: Place
    good: Place | None
    home: Home
    watcher: Watcher
    any_failure: bool = False
    standard: Standard = field(default_factory=Standard)
    exact: bool = False  # whether a try may take no short cut
    deadline: float | None = None  # on the monotonic clock
    made: int = 0  # candidates that were run
    reused: int = 0  # candidates that an earlier command tried
    jobs: int = 1  # how many may run at once
    doing: str = "the original"
    failure: OriginalFailure = field(init=False)
    _runs: int = 0
    _wasted: int = 0  # before it started again
    _begun: set[str] = field(default_factory=set)  # those that were run, even if too early
    _cancel: threading.Event = field(default_factory=threading.Event)
    _verdicts: dict[str, Verdict] = field(default_factory=dict)

    def learn(self) -> bool:
        """See the original fail. False if it does not with short cuts, and may do without them."""
        case, self.doing = self.original.case, "the original"
        oracle = case.form.oracle(self.any_failure)
        seen = {side: self._known(place, case, self.exact) for side, place in self.ends.items()}
        for side, runs in seen.items():
            runs += [] if runs else [self._original_at(side)]
        if isinstance(oracle, CheckJudge) and oracle.needs_good:
            oracle.compare_with(seen["good"][0])
        standard = replace(self.standard, expects_failure=True) if self.exact else Standard()
        tally = sample(oracle.tally, partial(self._original_at, "bad"), seen["bad"], standard)
        if tally.verdict is not Verdict.BAD or not tally.shown:
            if not self.exact:
                return False
            require_judgeable(case, tally)
            raise BadInputError(self._nothing_to_reduce(tally))
        if headlines := re.findall(r"(?m)^Mismatch: .*\d.*", tally.shown.output):
            # They number the outputs, some of which may go.
            expect = "|".join(re.sub(r":?\d+", r":?\\d+", re.escape(each)) for each in headlines)
            oracle = case.changed(expect=case.form.expect or expect).form.oracle(self.any_failure)
        # Until a try must be exact, one run stands for several.
        self._calibrate(oracle, seen, 1 if self.exact or tally.passes else FAILURES_TO_LEARN)
        self.note_rate(oracle.tally([*map(without_remarks, seen["bad"])]))
        self.failure = OriginalFailure(oracle, tally.shown, self.original.format.graph)
        # Tries slow one another, which must not make one reach the case's time limit.
        room = min(self.bad.jobs(case), case.form.timeout / self._patience)
        self.jobs, self._wasted = max(int(room), 1), self.wasted
        self._verdicts.clear()
        self._begun.clear()
        return True

    @property
    def _patience(self) -> float:
        return _PATIENCE + _PATIENCE_FACTOR * self.failure.shown.run_seconds

    @property
    def wasted(self) -> int:
        """How many tries were begun early, and not needed."""
        return self._wasted + len(self._begun - self._verdicts.keys())

    @property
    def flaky(self) -> bool:
        return self.standard.rate[1] > 0

    def note_rate(self, tally: Tally) -> None:
        if tally.passes:
            self.standard = replace(self.standard, rate=(tally.fails, tally.passes))

    @property
    def ends(self) -> dict[str, Place]:
        return {"bad": self.bad, **({"good": self.good} if self.good else {})}

    def _original_at(self, side: str) -> Observation:
        return self._observe(self.ends[side], self.original.case, self.exact)

    def _calibrate(self, oracle: Oracle, seen: dict[str, list[Observation]], copies: int) -> None:
        parents = {"bad": ("good",), "good": ()} if self.good else {"bad": ()}
        question = Question(Graph(parents), "bad", "good" if self.good else None)
        while True:
            views = {side: [*map(without_remarks, runs)] * copies for side, runs in seen.items()}
            try:
                return oracle.calibrate(question, views)
            except Need as need:
                seen[need.commits[0]].append(self._original_at(need.commits[0]))
            except Concluded as ended:
                why, name = getattr(ended.conclusion, "why", ""), self.original.case.name
                raise BadInputError(f"{name} cannot be reduced. {why}".strip()) from ended

    def _nothing_to_reduce(self, tally: Tally) -> str:
        where = f"at {short(self.bad.commit)}" if self.bad.commit else "on this MIGraphX"
        what = "passes" if tally.verdict is Verdict.GOOD else f"is {tally.verdict}"
        why = f" {tally.reason}" if tally.reason else ""
        return f"{self.original.case.name} {what} {where}, so there is no failure to keep.{why}"

    def verdict(self, candidate: Candidate, change: str) -> Verdict:
        """Bad if it fails as the original does, and passes where the original does."""
        return self.accept(candidate, change, self.attempt(candidate, change, threading.Event()))

    def attempt(self, candidate: Candidate, change: str, cancel: threading.Event) -> TryOutcome:
        """Several may run at once. Only `accept` makes one count."""
        draft = self.original.draft(candidate, self.original.written(candidate))
        try:
            parse_form(draft.table, "")
        except BadInputError:
            return TryOutcome(Verdict.UNTESTABLE)  # such as a list of passes with none left
        own = copy(self)
        own.doing, own._cancel, own._runs = f"try {self._number}, {change}", cancel, 0
        with self.case_of(draft, self.original.as_tried(draft.table, candidate)) as case:
            key = case.fingerprint(self.home)
            try:
                verdict = self._verdicts.get(key) or own.judge(case, self.names(candidate)).verdict
            finally:
                self._begun.update([key] * bool(own._runs))
        return TryOutcome(verdict, key)

    def accept(self, candidate: Candidate, change: str, outcome: TryOutcome) -> Verdict:
        if outcome.key and outcome.key not in self._verdicts:
            self._verdicts[outcome.key] = outcome.verdict
            is_new = outcome.key in self._begun
            if outcome.verdict is Verdict.BAD and is_new:
                nodes = count(len(candidate.graph.nodes), "node")
                self.watcher.say(f"{nodes:>12}  after try {self._number}, {change}")
            self.made += is_new
            self.reused += not is_new
        return self._verdicts.get(outcome.key, outcome.verdict)

    @property
    def _number(self) -> int:
        return self.made + self.reused + 1

    def names(self, candidate: Candidate) -> Collection[str]:
        return {*self.original.names(candidate).values(), *candidate.graph.values}

    @contextmanager
    def case_of(self, draft: Draft, table: Mapping[str, Any]) -> Iterator[SelectedCase]:
        with self.home.scratch() as folder:
            for name, content in draft.own.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                data = content.read_bytes() if isinstance(content, Path) else content
                (folder / name).write_bytes(data)
            case = self.original.case
            yield replace(case, folder=folder, form=parse_form(table, case.name))

    def judge(self, case: SelectedCase, names: Collection[str], final: bool = False) -> Tally:
        """The `final` candidate gets no short cut, and the case's own time limit."""
        oracle, exact = self.failure.oracle, self.exact or final
        baseline = None
        if self.good and isinstance(oracle, CheckJudge) and oracle.needs_good:
            baseline = self.runs(self.good, case, exact)[0]
        tally = partial(self.failure.tally, names=names, good=baseline)
        patience = self._patience * self.jobs
        hurried = not final and patience < case.form.timeout
        timed = case.changed(timeout=patience) if hurried else case
        runs = self.runs(self.bad, timed, exact)
        if hurried and runs[0].timed_out:
            return Tally(Verdict.UNTESTABLE, shown=runs[0])
        # A failure that was never seen to pass gets one run, until the result is confirmed.
        standard = self.standard if exact or self.flaky else Standard()
        to_fail = replace(standard, confidence=min(standard.confidence, _CONFIDENCE_OF_A_TRY))
        if final:  # with the original's, these are enough runs to show that it is flaky
            to_fail = replace(standard, expects_failure=True, failures=FAILURES_TO_LEARN - 1)
        there = sample(tally, partial(self._try, self.bad, timed, exact), runs, to_fail)
        if there.verdict is Verdict.BAD and self.good:
            again = partial(self._try, self.good, case, exact)
            before = sample(tally, again, self.runs(self.good, case, exact), standard)
            if before.verdict is not Verdict.GOOD:
                why = f"At {short(self.good.commit)} it is {before.verdict}. {before.reason}"
                return Tally(Verdict.DIFFERENT_FAILURE, reason=why)
        return replace(there, shown=next(r for r in runs if there.shown and r.id == there.shown.id))

    def runs(self, place: Place, case: SelectedCase, exact: bool) -> list[Observation]:
        """At least one."""
        return self._known(place, case, exact) or [self._try(place, case, exact)]

    def _known(self, place: Place, case: SelectedCase, exact: bool) -> list[Observation]:
        stored = place.stored(case)
        return [each for each in stored if each.exact] or ([] if exact else stored)

    def _try(self, place: Place, case: SelectedCase, exact: bool) -> Observation:
        if self.deadline and time.monotonic() > self.deadline:
            raise OutOfTimeError
        self._runs += 1
        return self._observe(place, case, exact)

    def _observe(self, place: Place, case: SelectedCase, exact: bool) -> Observation:
        context = Context(
            self._cancel, lambda x: self.watcher.working(place.commit, f"{self.doing}: {x}")
        )
        try:
            return place.observe(case, context, exact)
        finally:
            self.watcher.working(place.commit, None)
