"""Gives each candidate of a reduction its verdict once, and counts and tells of the tries."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field

from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.cases.case import parse_form
from mgx_bisect.errors import BadInputError
from mgx_bisect.reduce.judge import CandidateJudge
from mgx_bisect.reduce.original import Original
from mgx_bisect.reduce.search import Candidate
from mgx_bisect.reduce.sides import Sides
from mgx_bisect.text import count


class OutOfTimeError(Exception):
    pass


def names_in(original: Original, candidate: Candidate) -> Collection[str]:
    """Those that its failure may mention."""
    return {*original.names(candidate).values(), *candidate.graph.values}


@dataclass
class TryCount:
    made: int = 0  # candidates that were run
    reused: int = 0  # candidates that an earlier command tried


@dataclass
class Tries:
    original: Original
    sides: Sides
    judge: CandidateJudge
    counted: TryCount
    _verdicts: dict[str, Verdict] = field(default_factory=dict)  # by the case's fingerprint

    def verdict(self, candidate: Candidate, change: str, deadline: float | None = None) -> Verdict:
        """Past the deadline, on the monotonic clock, only what is stored can give one."""
        original, counted = self.original, self.counted
        draft = original.draft(candidate, original.written(candidate))
        try:
            parse_form(draft.table, "")
        except BadInputError:
            return Verdict.UNTESTABLE  # such as a list of passes with none left
        name = f"try {counted.made + counted.reused + 1}, {change}"
        table = original.as_tried(draft.table, candidate)
        is_new = False

        def before_run() -> None:
            nonlocal is_new
            if deadline and time.monotonic() > deadline:
                raise OutOfTimeError
            is_new = True

        trying = self.sides.changed(purpose=name, before_run=before_run)
        with trying.with_draft(draft, table) as sides:
            key = sides.case.fingerprint(sides.workspace.home)
            if key in self._verdicts:
                return self._verdicts[key]
            verdict = self.judge.of_try(sides, names_in(original, candidate)).verdict
        self._verdicts[key] = verdict
        if not is_new:
            counted.reused += 1
            return verdict
        counted.made += 1
        if verdict is Verdict.BAD:
            sides.workspace.say(f"{count(len(candidate.graph.nodes), 'node'):>12}  after {name}")
        return verdict
