"""Reads the output of MIGraphX's test harness, in which each test has a line of its own."""

import re
from collections.abc import Sequence
from dataclasses import replace

from mgx_bisect.bisect.answers import Conclusion, Question
from mgx_bisect.bisect.ends import Ends
from mgx_bisect.bisect.observations import Observation, Observations, Tallies, Tally, Verdict
from mgx_bisect.oracles.checks import HeadlineJudge
from mgx_bisect.oracles.judge import Rules
from mgx_bisect.text import clip, plain, short

# A name may be that of a template's instance. The time taken and a message may follow it.
_NAME = r"(?!\d+ tests )\S.{0,500}?(?= \([\d.e+-]+ ?ms\)|: |\s*$)"
_LINE = re.compile(rf"\[ *(RUN|COMPLETE|FAILED|SKIPPED) *\] ({_NAME})", re.M)
_FAILING = ("RUN", "FAILED")
_LEFT_OUT = re.compile(r"(?m)^mgx-bisect: (\S+) does not exist at this commit")


def _outcomes(run: Observation | None) -> dict[str, str]:
    """The last word on each test. It is RUN for one that crashed, threw or hung."""
    return {name: word for word, name in _LINE.findall(plain(run.output) if run else "")}


def _same_test(one: str, other: str) -> bool:
    """A plain test may have become a template, but two instances are two tests."""
    return one == other or one == other.partition("<")[0] or other == one.partition("<")[0]


def _with_word(outcomes: dict[str, str], *words: str) -> set[str]:
    return {name for name, word in outcomes.items() if word in words}


def _without(tests: frozenset[str], run: Observation) -> Observation:
    """The run as it would have been without these tests."""
    if not tests & _with_word(_outcomes(run), *_FAILING):
        return run
    parts = re.split(r"(?m)^(?=\[ *(?:RUN|=+) *\])", plain(run.output))
    kept = [each for each in parts if (line := _LINE.match(each)) and line[2] not in tests]
    view = replace(run, output="".join([*kept, f"[==========] {len(kept)} tests ran\n"]))
    failed = _with_word(_outcomes(view), *_FAILING)
    return view if failed else replace(view, exit_code=0, timed_out=False)


class UnitTestJudge(HeadlineJudge):
    """A commit passes only if it ran a test that fails at the bad end, and skipped none such.

    A fix also adds tests of what never worked. Those that fail at the good end are ignored, as
    long as another test tells the two ends apart.
    """

    def __init__(self, rules: Rules, any_failure: bool) -> None:
        super().__init__(rules, any_failure, rf"\[ +FAILED +\] {_NAME}")
        self._failing: set[str] = set()
        self._ignored: frozenset[str] = frozenset()
        self._views: dict[tuple[int, frozenset[str]], tuple[Observation, Observation]] = {}

    def calibrate(self, question: Question, seen: Observations) -> None:
        self._failing, self._ignored = set(), self._tests_to_ignore(question, seen)
        super().calibrate(question, {c: list(map(self._view, runs)) for c, runs in seen.items()})
        ends = Ends(question, {commit: self.tally(each) for commit, each in seen.items()})
        self._failing = _with_word(_outcomes(ends.tallies[ends.bad()].shown), *_FAILING)

    def _tests_to_ignore(self, question: Question, seen: Observations) -> frozenset[str]:
        runs = seen.get(question.good or ""), seen.get(question.bad)
        good, bad = (_outcomes(each[0] if each else None) for each in runs)
        differ = _with_word(good, "COMPLETE") & _with_word(bad, *_FAILING)
        chosen = self._any_failure or self._rules.expect  # the user has said what counts
        return frozenset(_with_word(good, *_FAILING) if differ and not chosen else ())

    def _view(self, run: Observation) -> Observation:
        if not self._ignored:
            return run
        if (key := (id(run), self._ignored)) not in self._views:
            self._views[key] = run, _without(self._ignored, run)
        return self._views[key][1]

    def tally(self, observations: Sequence[Observation]) -> Tally:
        tally = super().tally(list(map(self._view, observations)))
        if tally.verdict is not Verdict.GOOD:
            return tally
        outcomes = _outcomes(tally.shown)
        skipped = _with_word(outcomes, "SKIPPED")
        passed = _with_word(outcomes, "COMPLETE")
        ran = any(_same_test(each, failing) for each in passed for failing in self._failing)
        missed = skipped & self._failing
        # A harness that names no passing test is taken at its count of the tests that ran.
        if outcomes and not (missed or ran):
            missed = self._failing
        if missed:
            reason = f"it did not run {', '.join(sorted(missed))}, which fails at the bad end"
            return Tally(Verdict.UNTESTABLE, reason=clip(reason), shown=tally.shown)
        reason = clip(f"skipped {', '.join(sorted(skipped))}") if skipped else tally.reason
        if skipped and not passed:
            return Tally(Verdict.UNTESTABLE, reason=reason, shown=tally.shown)
        return replace(tally, reason=reason)

    def remarks(self, conclusion: Conclusion, tallies: Tallies) -> Sequence[str]:
        runs = filter(None, (tallies[c].shown for c in conclusion.rests_on[:2] if c in tallies))
        notes = [
            f"{short(run.commit)} has no {member}, so the test ran there without setting it."
            for run in runs
            for member in dict.fromkeys(_LEFT_OUT.findall(run.output))
        ]
        if ignored := ", ".join(sorted(self._ignored)):
            notes.append(clip(f"Not counted, for failing at the good end: {ignored}."))
        return [*super().remarks(conclusion, tallies), *notes]
