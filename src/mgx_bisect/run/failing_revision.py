"""Finds a revision at which a case fails, where nobody has said for sure which one does.

The tries are ordinary observations with every short cut, so the search that follows reuses them.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from mgx_bisect.bisect.answers import Question
from mgx_bisect.bisect.calibration import calibrate
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.bisect.observations import Observation, Verdict
from mgx_bisect.bisect.reasons import Purpose
from mgx_bisect.bisect.sampling import Standard, sample
from mgx_bisect.errors import BadInputError
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.observer import Observer
from mgx_bisect.search import rocm_selection
from mgx_bisect.search.journal import CommitLog
from mgx_bisect.search.outcome import SearchOutcome
from mgx_bisect.search.prober import Prober
from mgx_bisect.search.searcher import Searcher
from mgx_bisect.store.result import Revision, Section
from mgx_bisect.text import clip, short, short_paths

TITLE = "Where it fails"
_IN_WORDS = {
    Verdict.GOOD: "passes",
    Verdict.BAD: "fails",
    Verdict.DIFFERENT_FAILURE: "fails in another way",
}


class _PassedEnoughError(Exception):
    """More runs of a revision that passes would cost more than its build did."""


@dataclass
class RevisionTrial:
    searcher: Searcher
    experiment: Experiment
    good: str | None  # for a case that compares with it
    failing: Revision | None = None
    others: list[tuple[Revision, str]] = field(default_factory=list)  # with what each did
    logs: dict[str, CommitLog] = field(default_factory=dict)  # the runs that were made for this

    def run(self, candidates: Sequence[Revision]) -> None:
        """Stops at the first that fails. A lone candidate is left to the search."""
        say = self.experiment.workspace.say
        for revision in candidates if len(candidates) > 1 else ():
            try:
                fails, what = self._try(revision.commit)
            except BadInputError as error:
                if not self.others:
                    raise
                fails, what = False, f"was not tried: {error}"
            if self.others or not fails:
                say(f"At {_name(revision)} the case {what}")
            if fails:
                self.failing = revision
                return
            self.others.append((revision, what))

    def section(self) -> Section | None:
        """None if the first candidate fails, as it was expected to."""
        if not self.others:
            return None
        rows = [f"{_name(revision)} {what}" for revision, what in self.others]
        names = ", ".join(revision.given for revision, _ in self.others)
        text = f"The failure was not seen at {names}."
        if self.failing:
            rows.append(f"{_name(self.failing)} fails")
            text = f"The search began at {self.failing.given}, which fails. {text}"
        return Section(title=TITLE, text=text, code="\n".join(rows))

    def added_to(self, outcome: SearchOutcome) -> SearchOutcome:
        """So that the result counts the runs at its ends as its own, and not an earlier run's."""
        ends = (outcome.question.bad, self.good)
        return outcome.counting({c: log for c, log in self.logs.items() if c in ends})

    def _try(self, commit: str) -> tuple[bool, str]:
        """Whether it fails as a bad end must, and what it does in words."""
        settings, case = self.searcher.settings, self.experiment.case
        graph = Graph({commit: (self.good,), self.good: ()} if self.good else {commit: ()})
        question = Question(graph, commit, self.good, confidence=settings.confidence)
        oracle = case.form.oracle(settings.any_failure)
        experiment = rocm_selection.first_choice(self.experiment, question)
        self.searcher.prepare(experiment)
        # As the search will build its bad end.
        experiment = Prober(experiment, commit, oracle, jobs=1).experiment
        seen = {
            c: Observer(experiment, c, exact=False, kernels=True).known() for c in graph.parents
        }

        def observe(at: str) -> Observation:
            runs = seen[at]
            passes = runs and at == commit and oracle.tally(runs).verdict is Verdict.GOOD
            # The first candidate gets all the runs that a search would give a rare failure.
            if self.others and passes and _cost_more_than_build(runs):
                raise _PassedEnoughError
            purpose = Purpose.BAD_END if at == commit else Purpose.GOOD_END
            exact = bool(runs) and runs[0].exact
            observation = Observer(experiment, at, purpose, exact, kernels=True).observe()
            self.logs.setdefault(at, CommitLog(purpose)).observations.append(observation)
            return observation

        conclusion = None
        with suppress(_PassedEnoughError):
            # A measurement against a limit has nothing to learn, and so asks for no run.
            if not (conclusion := calibrate(oracle, question, seen, observe)):
                sample(oracle.tally, lambda: observe(commit), seen[commit], Standard())
        if not seen[commit]:
            return False, f"was not tried: {getattr(conclusion, 'why', '')}"
        tally = oracle.tally(seen[commit])
        if conclusion and tally.value is not None:
            return False, f"is no worse. {getattr(conclusion, 'why', '')}"
        words = _IN_WORDS.get(tally.verdict, f"cannot be tested ({tally.verdict})")
        reason = clip(short_paths(tally.reason), 200)
        return tally.verdict is Verdict.BAD, f"{words}: {reason}" if reason else words


def _cost_more_than_build(runs: Sequence[Observation]) -> bool:
    return sum(each.run_seconds for each in runs) >= max(each.build_seconds for each in runs)


def _name(revision: Revision) -> str:
    is_sha = revision.commit.startswith(revision.given)
    return short(revision.commit) if is_sha else f"{revision.given} ({short(revision.commit)})"
