"""Chooses the searches that find why a case went from one sample to another."""

import shlex
import time
from dataclasses import dataclass, field, replace
from typing import Any

from mgx_bisect.bisect.answers import Direction, Question, Status
from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.bisect.sampling import FAILURES_TO_LEARN
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.observer import Observer
from mgx_bisect.migraphx.releases import OLDEST_SUPPORTED
from mgx_bisect.options import Settings
from mgx_bisect.reports import wording
from mgx_bisect.search.results import make_result
from mgx_bisect.search.searcher import Searcher
from mgx_bisect.store.result import Result, Revision
from mgx_bisect.store.sweep_records import LastTested
from mgx_bisect.store.sweep_status import ChangeKind, Outcome
from mgx_bisect.sweep.lab import BuildSearches
from mgx_bisect.sweep.oracles import AlwaysFails, OneFailure, Testability
from mgx_bisect.sweep.samples import Sample, Sampler, failures_beyond_doubt
from mgx_bisect.sweep.transitions import Transition, kind_of
from mgx_bisect.text import count, short

# Past this many changes of failure between two heads, the failure's text is likely just noise.
_MOST_FAILURES_TOLD_APART = 3
# A sweep's answers are read by people who did not ask, and reruns are cheap.
_CONFIDENCE_IF_FLAKY = 0.999
_OF_A_REPLAY = ("builder", "base_image", "target", "rocm", "gpu")


class PostponedError(Exception):
    """It takes a search, and those wait until every case has had its head replayed."""


class OverturnedError(Exception):
    """A search reran one of its ends and saw it do otherwise, so its question was wrong."""


@dataclass(frozen=True)
class TransitionSearch:
    sampler: Sampler
    settings: Settings
    may_search: bool = True
    build_searches: BuildSearches = field(default_factory=dict)

    @property
    def experiment(self) -> Experiment:
        return self.sampler.experiment

    def related(self, old: str, new: str) -> bool:
        repository = self.experiment.repository
        return bool(repository.find(old) and repository.graph(old, new).merge_base(old, new))

    def descends(self, commit: str, ancestor: str) -> bool:
        return ancestor in self.experiment.repository.graph(commit).parents

    def outcomes(self, old: Sample, new: Sample) -> list[Transition]:
        """Each change between two testable commits, the oldest first.

        The newest is found first, and then what is left before it. A break and a later change of
        the failure are thus told apart just as if a sweep had come between them.
        """
        transitions: list[Transition] = []
        while new.outcome.testable and not self.sampler.alike(old, new):
            transition = self.outcome(old, new, lump=len(transitions) >= _MOST_FAILURES_TOLD_APART)
            transitions.insert(0, transition)
            if not (transition.before and self.descends(transition.before, old.commit)):
                break
            new = self.sampler.read(transition.before)
        return transitions

    def outcome(
        self, old: Sample | None, new: Sample, *, lump: bool = False, floor: str | None = None
    ) -> Transition:
        """The change that began what `new` does. With no `old`, `new` must be failing."""
        bad = new if new.failures or not old else old
        if len(bad.failures) < FAILURES_TO_LEARN:
            runs = f"{bad.tally.fails} of {count(len(bad.seen), 'run')}"
            why = f"It failed in {runs}, which is too seldom to bisect."
            return Transition(_kind(old, new), new, why)
        if floor and (floor == new.commit or not self.descends(new.commit, floor)):
            return Transition(
                ChangeKind.FLAKY, new, "It was flaky already when it was first swept."
            )
        self._require_search()
        oracle, asker = OneFailure(self.sampler.oracle, "any failure"), self
        if new.failures and not (lump and old and not old.failures):
            failure = self.sampler.failure(self.sampler.surer(new))
            former = self.sampler.failure(self.sampler.surer(old)) if old and old.failures else None
            # Where the new failure is a part of the old one, it is the rest that tells them apart.
            unlike = former if former and not any(map(former.matches, new.failures)) else None
            oracle = OneFailure(self.sampler.oracle, str(failure), failure, unlike)
            if failure.expect and failure.signature:  # whoever reopens the run must not expect that
                asker = replace(self, settings=self.settings.changed(expect=""))
        result = asker.search(oracle, old, new, bool(new.failures), floor)
        transition = self._transition(result, old, new, bool(new.failures))
        if transition.kind is ChangeKind.BROKE and self._passed_too(result):
            return replace(transition, kind=ChangeKind.FLAKY)
        return transition

    def worsening(self, old: Sample, new: Sample, last_tested: LastTested) -> Transition:
        """The commit from which a flaky case fails every time."""
        runs = failures_beyond_doubt(last_tested)
        oracle = AlwaysFails(self.sampler.oracle, f"{runs} failures in a row", runs)
        transition = self._transition(self.search(oracle, old, new, True), old, new, True)
        return replace(transition, kind=ChangeKind.BROKE)

    def _passed_too(self, result: Result) -> bool:
        """Whether a commit that has the failure was also seen to pass."""
        failing = (probe.commit for probe in result.probes if probe.fails)
        seen = (Observer(self.experiment, commit, exact=False).known() for commit in failing)
        return any(self.sampler.oracle.tally(runs).passes for runs in seen)

    def _require_search(self) -> None:
        if not self.may_search:
            raise PostponedError

    def testability(self, old: Sample | None, new: Sample) -> Transition:
        """The commit that made the case unbuildable or untestable, or that ended that."""
        building = Outcome.UNBUILDABLE in (new.outcome, old and old.outcome)
        block = Outcome.UNBUILDABLE if building else Outcome.UNTESTABLE
        oracle, begins = Testability(self.sampler.oracle, "", block), new.outcome is block
        known = self.build_searches if building else {}
        key = (self.experiment.probe(new.commit).spec, old.commit if old else None)
        if key not in known:
            # A slice says nothing of whether the whole library builds.
            exact = building and self.experiment.case.recipe.sliceable
            known[key] = self.search(oracle, old, new, begins, exact=exact)
        return replace(self._transition(known[key], old, new, begins), kind=_kind(old, new))

    def search(
        self,
        oracle: Oracle,
        old: Sample | None,
        new: Sample,
        begins: bool,
        floor: str | None = None,
        **view: Any,
    ) -> Result:
        """`begins` says that the new commit is the bad one. `view` adjusts the experiment."""
        self._require_search()
        # A search that a budget spreads over several sweeps began when its new end was first run.
        began = min(self.experiment.began, new.seen[0].id - 1)
        experiment = replace(self.experiment, began=began, **view)
        good, bad = (old, new) if begins or not old else (new, old)
        settings = self.settings
        if Outcome.FLAKY in (new.outcome, old and old.outcome):
            settings = settings.changed(confidence=_CONFIDENCE_IF_FLAKY)
        repository, start = experiment.repository, good.commit if good else None
        floor = None if good else floor or repository.find(OLDEST_SUPPORTED)
        graph = repository.graph(*filter(None, [start, bad.commit, floor]))
        floor = floor and graph.merge_base(floor, bad.commit)
        question = Question(graph, bad.commit, start, floor, confidence=settings.confidence)
        experiment.workspace.say(f"{experiment.case.name}: bisecting: {bad.tally.reason}")
        result = _answer(settings, experiment, question, oracle)
        if isinstance(oracle, Testability | AlwaysFails) or (good and good.failures):
            result.repeat = self._replay_command(result.culprit or bad.commit)
            if result.culprit:
                result.summary = f"{wording.headline(result)} {result.case}."
            experiment.store.save(result)
        return result

    def _replay_command(self, commit: str) -> str:
        """For a search that `run` cannot be asked for, what shows its answer."""
        flags = {name: getattr(self.settings, name) for name in _OF_A_REPLAY}
        flags |= {"repo": self.experiment.repository.location, "at": commit}
        words = [w for n, v in flags.items() if v for w in (f"--{n.replace('_', '-')}", v)]
        if self.settings.full_build:
            words.append("--full-build")
        return shlex.join(["mgx-bisect", "replay", str(self.settings.case), *words])

    def _transition(
        self, result: Result, old: Sample | None, new: Sample, begins: bool
    ) -> Transition:
        unknown = Transition(_kind(old, new), new)
        if result.status is Status.NOT_REPRODUCED:
            raise OverturnedError(result.summary)
        sides = {each.verdict: each.commit for each in result.evidence}
        if not {Verdict.GOOD, Verdict.BAD} <= sides.keys():
            return replace(unknown, why=result.summary, result=result)
        if (result.direction is Direction.BREAK) is not begins:
            dropped = short(result.culprit) if result.culprit else "the commits that made it differ"
            why = f"The branch was rewritten, and no longer has {dropped}."
            return replace(unknown, why=why, result=result, by_commit=True)
        good, bad = (self.sampler.read(sides[verdict]) for verdict in (Verdict.GOOD, Verdict.BAD))
        before, at = (good, bad) if begins else (bad, good)
        if before.outcome is at.outcome is Outcome.FAILING and self.sampler.alike(before, at):
            raise OverturnedError(f"{short(before.commit)} fails as {short(at.commit)} does.")
        why = "" if result.culprit else result.summary
        return Transition(kind_of(before.outcome, at.outcome), at, why, result, True, before.commit)


def _answer(
    settings: Settings, experiment: Experiment, question: Question, oracle: Oracle
) -> Result:
    """One search for what the oracle calls bad, stored as a run."""
    started = time.time()
    ends = {"good": question.good, "bad": question.bad, "since": question.floor}
    revisions = {name: Revision(given=c, commit=c, how="swept") for name, c in ends.items() if c}
    with experiment.store.new_run(experiment.case.name) as number:
        outcome = Searcher(settings).search(experiment, question, oracle)
        result = make_result(outcome, number, settings, revisions, started)
        experiment.store.save(result)
    return result


def _kind(old: Sample | None, new: Sample) -> ChangeKind:
    return kind_of(old.outcome if old else Outcome.PASSING, new.outcome)
