"""Reads what git and earlier builds know of a range's commits, for the search to go by."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial

from mgx_bisect.bisect import hints
from mgx_bisect.bisect.answers import Question
from mgx_bisect.bisect.choice import Guide
from mgx_bisect.bisect.graph import FileChange
from mgx_bisect.bisect.observations import Observations, Tallies, Verdict
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.migraphx import suspects
from mgx_bisect.search import line_authors

_NAMED_BY_USER = 4.0


class GuideSource:
    def __init__(self, experiment: Experiment, question: Question) -> None:
        self._experiment = experiment
        self._question = question
        self.priors = hints.Priors()
        self.authors: Mapping[str, Mapping[str, float]] = {}

    def blame(self, ran: line_authors.Lines) -> None:
        """Take in the lines that the bad end runs."""
        question = self._question
        changed = self.changed_files(self.changes)
        inputs = {path for unit in self._units() for path in unit.inputs}
        line = question.graph.line(question.far_end, question.bad)
        paths = sorted(changed & inputs if inputs else changed)
        self.authors = line_authors.authors(self._experiment.repository, line, paths, ran)

    def _units(self) -> list[hints.Unit]:
        return self._experiment.lab.profile(self._experiment.probe(self._question.bad)).units()

    @cached_property
    def changes(self) -> Mapping[str, Sequence[FileChange]]:
        graph = self._question.graph
        inside = graph.ancestors(self._question.bad) ^ graph.ancestors(self._question.far_end)
        # In any other order, git spends most of its time unpacking the same trees again.
        return self._experiment.repository.changes(c for c in graph.parents if c in inside)

    def changed_files(self, commits: Iterable[str]) -> frozenset[str]:
        return frozenset(each.path for commit in commits for each in self.changes.get(commit, ()))

    def refresh(self, tallies: Tallies) -> None:
        if (clues := self.clues(tallies)) != self.priors.clues:
            self.priors = hints.Priors(self.changes, clues)

    def guide(self, tallies: Tallies, seen: Observations) -> Guide:
        return self.priors.guide(seen)

    def clues(self, tallies: Tallies) -> hints.Clues:
        form = self._experiment.case.form
        failures = (
            t.shown.output for t in tallies.values() if t.verdict is Verdict.BAD and t.shown
        )
        weights = self._of_program | suspects.of_failure(next(failures, "")[-4000:])
        weights |= dict.fromkeys(form.suspects, _NAMED_BY_USER)
        return hints.Clues(tuple(self._units()), form.watch, weights, self.authors)

    @cached_property
    def _of_program(self) -> dict[str, float]:
        case, read = self._experiment.case, self._experiment.repository.read
        text = source.read_text(errors="replace") if (source := case.form.source(case.base)) else ""
        return suspects.of_program(text, partial(read, self._question.bad))
