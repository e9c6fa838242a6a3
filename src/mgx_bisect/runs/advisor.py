"""Gathers what is known of a range's commits into a guide for the search."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from statistics import median

from mgx_bisect.bisect import hints
from mgx_bisect.bisect.answers import Question
from mgx_bisect.bisect.choice import Guide
from mgx_bisect.bisect.graph import Change
from mgx_bisect.observations import Observations, Stage, Tallies, Verdict
from mgx_bisect.runs.experiment import Experiment

_NAMED_BY_USER = 4.0
_NEAR = 1.0
_INCLUDED = 0.15
_INCLUDE = re.compile(r"#\s*include <(migraphx/[\w/]+\.hpp)>")
_FILE_NAME = re.compile(r"\b[\w-]{1,80}\.(?:[ch]pp|cc|[ch]|hip|py|rs|go|sh)\b")


def timings(seen: Observations) -> tuple[float, float]:
    """The seconds that a probe takes with nothing to compile, and a rerun's share of a probe."""
    ran = [each for each in seen.values() if each[0].stage is Stage.RUN]
    firsts = [each[0].seconds for each in ran]
    reruns = [o.seconds for each in ran for o in each[1:]]
    if not (firsts and reruns):
        return 1.0, 0.5
    return max(min(firsts), 1e-3), median(reruns) / max(median(firsts), 1e-3)


class Advisor:
    def __init__(self, experiment: Experiment, question: Question) -> None:
        self._experiment = experiment
        self._question = question
        self._known: tuple[hints.Clues, dict[str, float], dict[str, int]] | None = None

    @cached_property
    def changes(self) -> Mapping[str, Sequence[Change]]:
        graph = self._question.graph
        inside = graph.ancestors(self._question.bad) ^ graph.ancestors(self._question.far_end)
        # In any other order, git spends most of its time unpacking the same trees again.
        return self._experiment.repository.changes(c for c in graph.parents if c in inside)

    def guide(self, tallies: Tallies, seen: Observations) -> Guide:
        clues = self.clues(tallies)
        if self._known is None or self._known[0] != clues:
            changes = self.changes if clues != hints.Clues((), (), {}) else {}
            self._known = clues, hints.weigh(changes, clues), hints.dirtied(changes, clues.units)
        overhead, rerun_share = timings(seen)
        built = {commit for commit, each in seen.items() if each[0].stage is Stage.RUN}
        seconds = [unit.seconds for unit in clues.units]
        return Guide(self._known[1], self._known[2], seconds, overhead, built, rerun_share)

    def clues(self, tallies: Tallies) -> hints.Clues:
        form = self._experiment.repro.form
        suspects = dict(self._from_case)
        failures = (t.shown for t in tallies.values() if t.verdict is Verdict.BAD and t.shown)
        if failure := next(failures, None):
            text = failure.output[-4000:]
            suspects |= dict.fromkeys(_FILE_NAME.findall(text), _NEAR)
            passes = re.findall(r"\bError (\w+):", text)
            suspects |= {f"src/{name}.cpp": _NEAR for name in passes}
        suspects |= dict.fromkeys(form.suspects, _NAMED_BY_USER)
        units = self._experiment.lab.profile(self._experiment.job(self._question.bad)).units()
        return hints.Clues(tuple(units), form.watch, suspects)

    @cached_property
    def _from_case(self) -> dict[str, float]:
        """The passes that the case's program runs, and what their sources include."""
        repro = self._experiment.repro
        source = repro.form.source(repro.base)
        suspects: dict[str, float] = {}
        for header in _INCLUDE.findall(source.read_text(errors="replace")) if source else ():
            if "void apply(" in self._read(f"src/include/{header}"):
                implementation = f"src/{PurePosixPath(header).stem}.cpp"
                for included in _INCLUDE.findall(self._read(implementation)):
                    suspects.setdefault(f"src/include/{included}", _INCLUDED)
                    suspects.setdefault(f"src/{PurePosixPath(included).stem}.cpp", _INCLUDED)
                suspects |= dict.fromkeys((implementation, f"src/include/{header}"), _NEAR)
        return suspects

    def _read(self, path: str) -> str:
        return self._experiment.repository.read(self._question.bad, path) or ""
