"""Whether a run of a repro failed as its report says."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

from mgx_bisect.bisect.observations import Observation
from mgx_bisect.intake.bug_reports.failures import FailureKind, ReportedFailure, in_output
from mgx_bisect.intake.bug_reports.symptoms import MEASURES, Symptom
from mgx_bisect.intake.sources.posts import PostLine
from mgx_bisect.oracles.failure import last_exception
from mgx_bisect.text import plain

# MIGraphX raises a RuntimeError, and a script's own check an AssertionError.
_FAULT_OF_SCRIPT = re.compile(r"(?!RuntimeError|AssertionError)[\w.]+Error\b")
_SEGFAULT = re.compile(r"(?i)seg\w* ?fault|SIGSEGV")
_HANG = re.compile(r"(?i)\bhang")


class Fit(IntEnum):
    """The best first."""

    AS_REPORTED = 0
    AS_REPORTED_OF_IT = 1  # with the error that follows it, which is not the likeliest repro's
    POSSIBLE = 2  # nothing in the report tells this failure from the reporter's
    OTHER_FAILURE = 3
    PASSES = 4
    UNTESTED = 5


@dataclass(frozen=True)
class Complaint:
    """What a report says goes wrong."""

    symptom: Symptom
    failures: Sequence[ReportedFailure]  # those that it quotes for its likeliest repro
    lines: Sequence[PostLine]  # all of the reporter's, but for source code

    @property
    def is_quoted(self) -> bool:
        """Differences in values are left to the check, which has its own words for them."""
        is_error = self.symptom is Symptom.ERROR
        ignored = (FailureKind.VALUES, *(() if is_error else [FailureKind.ANNOUNCED]))
        return any(each.expect and each.kind not in ignored for each in self.failures)

    def fit(self, run: Observation) -> tuple[Fit, str | None]:
        """Of a run that failed. With the pattern to expect, which is of what the run printed."""
        output = plain(run.output)
        printed = [each for each in in_output(output) if each.expect]
        patterns = [str(each.expect) for each in printed]
        if self.is_quoted:
            return self._fit_to_quotation(output, patterns)
        if self.symptom is not Symptom.WRONG_VALUES and (shared := _shared(patterns, self.lines)):
            return Fit.AS_REPORTED, shared
        thrown = next((each.expect for each in printed if each.kind is FailureKind.THROWN), None)
        if _FAULT_OF_SCRIPT.match(last_exception(output)):
            return Fit.OTHER_FAILURE, thrown
        if "AssertionError" in last_exception(output):
            thrown = None
        return self._fit_to_symptom(run, thrown), thrown

    def _fit_to_quotation(self, output: str, patterns: Sequence[str]) -> tuple[Fit, str | None]:
        quoted = {each.line for each in self.failures}
        # The message may go on in the next line.
        near = [line for pair in pairwise(self.lines) if pair[0] in quoted for line in pair]
        if shared := _shared(patterns, [*near, *(each.line for each in self.failures)]):
            return Fit.AS_REPORTED, shared
        # The report may have only a part of the message.
        for each in self.failures:
            if each.expect and re.search(each.expect, output, re.M):
                return Fit.AS_REPORTED, each.expect
        if shared := _shared(patterns, self.lines):
            return Fit.POSSIBLE, shared
        return Fit.OTHER_FAILURE, next(iter(patterns), None)

    def _fit_to_symptom(self, run: Observation, thrown: str | None) -> Fit:
        said = " ".join(each.line.text for each in self.failures)
        crashed = run.ending in ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE")
        if self.symptom is Symptom.WRONG_VALUES:
            return Fit.OTHER_FAILURE if thrown or crashed or run.timed_out else Fit.POSSIBLE
        if self.symptom is Symptom.CRASH and _SEGFAULT.search(said):
            # Damaged memory may as well end in an abort, with no message of MIGraphX's.
            is_silent_abort = run.ending == "SIGABRT" and not thrown
            return Fit.POSSIBLE if crashed or is_silent_abort else Fit.OTHER_FAILURE
        if self.symptom is Symptom.CRASH and _HANG.search(said):
            return Fit.POSSIBLE if run.timed_out else Fit.OTHER_FAILURE
        return Fit.OTHER_FAILURE if self.symptom in MEASURES else Fit.POSSIBLE


def _shared(patterns: Sequence[str], lines: Sequence[PostLine]) -> str | None:
    """The first pattern that the lines hold, though an editor may have wrapped them."""
    texts = [" ".join(line.text.split()) for line in lines]
    joined = [" ".join(pair) for pair in pairwise([*texts, ""])]
    return next((p for p in patterns if any(re.search(p, text) for text in joined)), None)
