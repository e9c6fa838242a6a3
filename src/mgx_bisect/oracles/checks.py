"""Oracles for kinds of case whose failures are differences, and not only crashes.

A difference's details, such as the size of an error, change from commit to commit while the bug
stays the same. So what must recur is its headline and its cause, and the details are only shown.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from mgx_bisect.bisect.answers import Conclusion, Question
from mgx_bisect.bisect.ends import Ends
from mgx_bisect.bisect.observations import Observation, Observations, Tallies, Tally, Verdict
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.bisect.reasons import Purpose, Reason, reason_of
from mgx_bisect.errors import BadInputError
from mgx_bisect.oracles.failure import Likeness
from mgx_bisect.oracles.failure_text import masked, normal_lines
from mgx_bisect.oracles.judge import Judge, Rules
from mgx_bisect.text import clip, plain

_MISMATCH = r"^Mismatch: .*$"
_WARNING = re.compile(r"(?m)^mgx-bisect warning: (.*)$")
_MOST_HEADLINES = 20
# An exception's message, or the expression that a test expected to hold, without its values.
_CAUSE = re.compile(r"(?m)(?:what\(\):|Exception:) *(.+)|^ +FAILED: (.+?)(?: \[ |$)")


def _causes(failure: Observation) -> frozenset[str]:
    found = "\n".join(map("".join, _CAUSE.findall(plain(failure.output))))
    return frozenset(map(masked, normal_lines(found))) or frozenset({"no stated cause"})


class HeadlineJudge(Oracle):
    """A judge that takes a failure for the bad end's if they have a headline in common.

    If they have no cause in common, the failure is near, and the search finds where it changed.
    """

    def __init__(self, rules: Rules, any_failure: bool, *headlines: str) -> None:
        """The patterns of `headlines` are tried in order, and the first that matches is used."""
        self._rules = rules
        self._any_failure = any_failure
        self._headlines = headlines
        self._judge = Judge(rules, any_failure)
        self._by_headline: dict[tuple[str, ...], Judge] = {(): self._judge}
        self._wanted: tuple[str, ...] = ()
        self._causes: frozenset[str] = frozenset()

    def calibrate(self, question: Question, seen: Observations) -> None:
        if not (self._rules.expect or self._any_failure):
            unbiased = Judge(self._rules)
            ends = Ends(question, {commit: unbiased.tally(each) for commit, each in seen.items()})
            bad = ends.bad()
            shown = ends.tallies[bad].shown
            assert shown
            found = (re.findall(each, plain(shown.output), re.M) for each in self._headlines)
            headlines = next((each for each in found if each), [])
            self._look_for(tuple(dict.fromkeys(headlines)))
            self._causes = self._causes_among(seen[bad]) if self._wanted else frozenset()
        self._judge.calibrate(question, seen)

    def _causes_among(self, runs: Sequence[Observation]) -> frozenset[str]:
        failures = (run for run in runs if self._judge.judge(run)[0] is Verdict.BAD)
        return frozenset(cause for failure in failures for cause in _causes(failure))

    def _look_for(self, headlines: tuple[str, ...]) -> None:
        if headlines not in self._by_headline:
            expect = "|".join(re.escape(each) + r"(?:(?<!\w)|(?!\w))" for each in headlines)
            self._by_headline[headlines] = Judge(replace(self._rules, expect=expect))
        self._wanted = headlines
        self._judge = self._by_headline[headlines]

    def tally(self, observations: Sequence[Observation]) -> Tally:
        tally = self._judge.tally(observations)
        if not (self._causes and tally.fails and tally.shown):
            return tally
        if self._causes & self._causes_among(observations):
            return tally
        wording = "\n".join(sorted(_causes(tally.shown)))
        return replace(tally, wording=wording, one_bug=Likeness.SAME_TESTS.value)

    def describe(self) -> str:
        shown = " or ".join(f'"{each}"' for each in self._wanted[:_MOST_HEADLINES])
        return f"{shown} (learned from the bad end)" if shown else self._judge.describe()

    def remarks(self, conclusion: Conclusion, tallies: Tallies) -> Sequence[str]:
        remarks = self._judge.remarks(conclusion, tallies)
        # The details beside a headline are expected to differ.
        return [r for r in remarks if not (self._wanted and reason_of(r) is Reason.MATCHES_DIFFER)]

    def locations(self, failure: Observation) -> Mapping[str, str]:
        return self._judge.locations(failure)

    def mind_lines_of(self, files: Collection[str]) -> None:
        self._judge.mind_lines_of(files)


@dataclass(frozen=True)
class CheckResult:
    """What a check makes of a run that ended well."""

    mismatches: tuple[str, ...] = ()  # headlines; none if the run passes
    details: tuple[str, ...] = ()  # the worst first
    void: str = ""  # why nothing could be checked
    unchecked: str = ""  # the headline of a check that could not be made, though others were


Check = Callable[[Observation, Observation | None], CheckResult]
"""Takes a run, and a run of the good revision if the check needs one and there is one."""


class CheckJudge(Oracle):
    """Judges a program that only reports, by adding a check's result to what it printed."""

    def __init__(self, rules: Rules, any_failure: bool, check: Check, needs_good: bool) -> None:
        self._check = check
        self.needs_good = needs_good
        self._ran = Judge(replace(rules, expect=None))
        self._inner = HeadlineJudge(rules, any_failure, _MISMATCH)
        self._baseline: Observation | None = None
        self._sought: set[str] = set()  # the headlines of the results that count as the bug
        self._found: dict[int, tuple[Observation, Observation, CheckResult]] = {}

    def calibrate(self, question: Question, seen: Observations) -> None:
        if self.needs_good:
            self._choose_baseline(question, seen)
        views = {commit: [self._view(o)[0] for o in each] for commit, each in seen.items()}
        try:
            self._inner.calibrate(question, views)
        finally:
            runs = (self._view(o) for each in seen.values() for o in each)
            bad = (f for view, f in runs if f.mismatches and self._is_bad(view))
            self._sought = {headline for result in bad for headline in result.mismatches}

    def _is_bad(self, view: Observation) -> bool:
        return self._inner.tally([view]).verdict is Verdict.BAD

    def compare_with(self, baseline: Observation | None) -> None:
        if baseline is not self._baseline:
            self._baseline = baseline
            self._found = {}

    def _choose_baseline(self, question: Question, seen: Observations) -> None:
        if not question.good:
            raise BadInputError("This case compares with the good revision, so it needs --good.")
        tallies = {commit: self._ran.tally(each) for commit, each in seen.items()}
        crashed = Tally(Verdict.DIFFERENT_FAILURE)
        ends = Ends(
            question, {c: crashed if t.verdict is Verdict.BAD else t for c, t in tallies.items()}
        )
        good = ends.good(question.bad)
        self.compare_with(tallies[good].shown)
        # A revision that does not agree with itself then fails, and is not taken for the truth.
        if len(seen[good]) < 2:
            raise ends.need(good, Purpose.GOOD_END_AGAIN)

    def _view(self, observation: Observation) -> tuple[Observation, CheckResult]:
        if id(observation) not in self._found:
            view, result = observation, CheckResult()
            if self._ran.judge(observation)[0] is Verdict.GOOD:
                result = self._check(observation, self._baseline)
                lines = [*(f"Mismatch: {each}" for each in result.mismatches), *result.details]
                view = replace(
                    observation,
                    output=observation.output + "".join(f"{line}\n" for line in lines),
                    exit_code=1 if result.mismatches else 0,
                    void=result.void,
                )
            self._found[id(observation)] = observation, view, result
        return self._found[id(observation)][1:]

    def tally(self, observations: Sequence[Observation]) -> Tally:
        views = [self._view(each) for each in observations]
        tally = self._inner.tally([view for view, _ in views])
        view, result = next(pair for pair in views if pair[0] is tally.shown)
        if tally.verdict is not Verdict.GOOD:
            reason = ": ".join([*result.mismatches[:1], *result.details[:1]])
            return replace(tally, reason=reason) if result.mismatches else tally
        warnings = clip("; ".join(_WARNING.findall(view.output)))
        if result.unchecked in self._sought:
            return Tally(Verdict.UNTESTABLE, reason=warnings, shown=view)
        return replace(tally, reason=f"warning: {warnings}" if warnings else "")

    def describe(self) -> str:
        return self._inner.describe()

    def remarks(self, conclusion: Conclusion, tallies: Tallies) -> Sequence[str]:
        shown = [tallies[commit].shown for commit in conclusion.rests_on[:2] if commit in tallies]
        warnings = [set(_WARNING.findall(each.output)) for each in shown if each]
        shared = sorted(set.intersection(*warnings)) if warnings else []
        return [*self._inner.remarks(conclusion, tallies), *(f"Warning: {w}." for w in shared)]
