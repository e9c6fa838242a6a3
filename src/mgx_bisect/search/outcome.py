"""What a search concluded, with all that it saw. Nothing in it changes afterwards."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from mgx_bisect.bisect.answers import Conclusion, OutcomeChange, Question
from mgx_bisect.bisect.graph import Line
from mgx_bisect.bisect.observations import Observations, Tallies, Verdict
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.git import Patch
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.search.journal import CommitLog
from mgx_bisect.store.result import Period, Section


@dataclass(frozen=True)
class SearchOutcome:
    question: Question
    line: Line
    conclusion: Conclusion
    experiment: Experiment  # under which the range was searched
    of_pair: Experiment  # under which the conclusion's commits were compared
    oracle: Oracle
    seen: Observations  # what the verdicts rest on
    tallies: Tallies
    logs: Mapping[str, CommitLog]
    skipped_kernels: bool
    changes: tuple[OutcomeChange, ...] = ()  # the case's history, from the last pass to the bad end
    periods: Sequence[Period] = ()  # what it did between those changes
    undoing: Patch | None = None  # of older failures, with which the pair was compared
    one_bug: bool = False  # whether all its failures are forms of one bug
    sections: tuple[Section, ...] = ()

    def noting(self, note: str) -> "SearchOutcome":
        notes = (*self.conclusion.notes, note)
        return replace(self, conclusion=replace(self.conclusion, notes=notes))

    def resting_on(self, runs: Observations) -> "SearchOutcome":
        """With these runs of some commits in place of the search's own."""
        tallies = {commit: self.oracle.tally(seen) for commit, seen in runs.items()}
        return replace(self, seen={**self.seen, **runs}, tallies={**self.tallies, **tallies})

    def counting(self, earlier: Mapping[str, CommitLog]) -> "SearchOutcome":
        """With runs that this command made before the search as its own, not an earlier run's."""
        logs = dict(earlier)
        for commit, later in self.logs.items():
            first = logs.get(commit, CommitLog(later.purpose))
            runs = [*first.observations, *later.observations]
            logs[commit] = CommitLog(first.purpose, runs, later.bracket)
        return replace(self, logs=logs)

    def verdict(self, commit: str) -> Verdict:
        """By all of its runs, even a stray failure that the search set aside."""
        return self.oracle.tally(self.seen[commit]).verdict

    def is_exact(self, commits: Iterable[str]) -> bool:
        return all(each.exact for commit in commits for each in self.seen.get(commit, ()))
