"""Judges commits by a noisy number. All arithmetic is on logarithms, signed so that up is worse."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from mgx_bisect.bisect.answers import Concluded, Conclusion, Found, Need, NotReproduced, Question
from mgx_bisect.bisect.ends import Ends
from mgx_bisect.bisect.observations import Observation, Observations, Tallies, Tally, Verdict
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.bisect.reasons import Purpose
from mgx_bisect.errors import BadInputError
from mgx_bisect.oracles.judge import Judge, Rules
from mgx_bisect.oracles.statistics import Measurement
from mgx_bisect.text import plain, short

# The ends are looked at again after every run, so each look must be very sure. These were chosen
# with benchmarks/slowdown.py.
_END_SIGMAS = 4.0
_PROBE_SIGMAS = 3.0
_SHOWN_SIGMAS = 1.96
_END_RUNS = 6
_PROBE_RUNS = 3
_STOPPED_RUNS = 2
_MOST_RUNS = 40
_MOST_OF_THE_CHANGE = 0.75
_ZERO = 1e-12


@dataclass(frozen=True)
class Metric:
    pattern: str
    name: str = "the metric"
    unit: str = ""
    limit: float | None = None
    higher_is_better: bool | None = None  # None leaves it to the ends
    min_change: float = 0.02

    def read(self, output: str) -> float | None:
        """The last number that the pattern captures."""
        found = list(re.finditer(self.pattern, plain(output), re.M))
        if not found:
            return None
        last = found[-1]
        text = last[1 if last.re.groups else 0] or ""
        try:
            number = float(text)
        except ValueError:
            return None
        return number if 0 <= number < math.inf else None


@dataclass(frozen=True)
class _Levels:
    """What the ends measure."""

    good: Sequence[Observation]
    bad: Sequence[Observation]
    change: Measurement
    low: float
    noise: float  # of one run

    @property
    def high(self) -> float:
        return self.low + self.change.value


class SpeedJudge(Oracle):
    def __init__(self, rules: Rules, metric: Metric) -> None:
        self._metric = metric
        self._ran = Judge(replace(rules, expect=None, success=rules.success or metric.pattern))
        self._sign = -1 if metric.higher_is_better else 1
        self._levels: _Levels | None = None
        self._seen: Observations = {}
        self._measuring_ends = False
        self._in_full: set[str] = set()  # the commits whose runs are never stopped early
        self._numbers: dict[int, tuple[Observation, float | None]] = {}

    def _read(self, run: Observation) -> float | None:
        if id(run) not in self._numbers:
            passed = self._ran.judge(run)[0] is Verdict.GOOD
            self._numbers[id(run)] = run, self._metric.read(run.output) if passed else None
        return self._numbers[id(run)][1]

    def _samples(self, observations: Sequence[Observation]) -> list[float]:
        return [self._scaled(n) for n in map(self._read, observations) if n is not None]

    def _scaled(self, number: float) -> float:
        return self._sign * math.log(max(number, _ZERO))

    def _number(self, level: float) -> float:
        return round(math.exp(self._sign * level), 10)

    def _shown(self, level: float) -> str:
        return f"{self._number(level):.4g} {self._metric.unit}".strip()

    def _unmeasurable(self, observations: Sequence[Observation]) -> Tally | None:
        """The verdict on a commit that mostly gives no number, for a cause other than its speed."""
        failed = [each for each in observations if not each.timed_out and self._read(each) is None]
        if 2 * len(failed) <= len(observations):
            return None
        verdict, reason = self._ran.judge(failed[0])
        if verdict is Verdict.GOOD:
            verdict, reason = Verdict.UNTESTABLE, f"/{self._metric.pattern}/ captures no number"
        verdict = Verdict.DIFFERENT_FAILURE if verdict is Verdict.BAD else verdict
        return Tally(verdict, reason=reason, shown=failed[0])

    def calibrate(self, question: Question, seen: Observations) -> None:
        self._seen = seen
        self._levels = None
        self._measuring_ends = False
        if not question.good:
            if self._metric.limit is None:
                raise BadInputError("A measurement needs --good to compare with, or a limit.")
            return
        try:
            self._measure_the_ends(question)
        except Need:
            self._measuring_ends = True
            raise
        self._measure_the_step(question)

    def _measure_the_ends(self, question: Question) -> None:
        failed = {commit: self._unmeasurable(each) for commit, each in self._seen.items()}
        bad = Ends(question, {c: t or Tally(Verdict.BAD) for c, t in failed.items()}).bad()
        good = Ends(question, {c: t or Tally(Verdict.GOOD) for c, t in failed.items()}).good(bad)
        self._in_full = {good, bad}
        self._levels = self._tell_apart(good, bad)

    def _in_turn(self, commits: Sequence[str], purpose: Purpose) -> Need:
        """Taking turns spreads a drift of the machine over both commits."""
        return Need([min(commits, key=lambda c: len(self._seen[c]))], purpose, useful=self._seen)

    def _tell_apart(self, good: str, bad: str) -> _Levels:
        runs = min(len(self._seen[good]), len(self._seen[bad]))
        if runs < _END_RUNS:
            raise self._in_turn([good, bad], Purpose.MEASURE_ENDS)
        before, after = self._end_samples(good, bad)
        if self._metric.higher_is_better is None and median(after) < median(before):
            self._sign = -self._sign
            before, after = self._end_samples(good, bad)
        low, high = Measurement.of(before), Measurement.of(after)
        change = high - low
        least = math.log1p(self._metric.min_change)
        margin = change.margin(_END_SIGMAS)
        if change.value > max(margin, least):
            noise = change.error / math.sqrt(1 / len(before) + 1 / len(after))
            return _Levels(self._seen[good], self._seen[bad], change, low.value, noise)
        if runs < _MOST_RUNS and change.value + margin > least:
            raise self._in_turn([good, bad], Purpose.MEASURE_ENDS)
        better = -change.value > max(margin, least)
        why = (
            f"{'The bad end is the better one' if better else 'The ends cannot be told apart'}: "
            f"in {runs} runs each, {self._metric.name} is {self._shown(low.value)} at the good end "
            f"and {self._shown(high.value)} at the bad end, {self._percent(change)}."
        )
        raise Concluded(NotReproduced(why=why, rests_on=(good, bad)))

    def _end_samples(self, good: str, bad: str) -> tuple[list[float], list[float]]:
        before, after = self._samples(self._seen[good]), self._samples(self._seen[bad])
        if 2 * len(before) < len(self._seen[good]):
            why = f"The good end, {short(good)}, mostly times out. Raise --timeout."
            raise Concluded(NotReproduced(why=why, rests_on=(good,)))
        # All that a run which timed out tells is how many times longer it took, at least.
        usual = median(each.run_seconds for each in self._seen[good])
        late = (each.run_seconds / usual for each in self._seen[bad] if each.timed_out)
        return before, [*after, *(median(before) + math.log(ratio) for ratio in late)]

    def _measure_the_step(self, question: Question) -> None:
        """A culprit and its parent are measured as well as the ends, to give the step's size."""
        for commit in self._seen:
            for parent in question.graph.parents.get(commit, ()):
                pair = (parent, commit)
                if parent not in self._seen:
                    continue
                verdicts = {self.tally(self._seen[c]).verdict for c in pair}
                if verdicts == {Verdict.GOOD, Verdict.BAD}:
                    self._in_full.update(pair)
                    if min(len(self._seen[c]) for c in pair) < _END_RUNS:
                        raise self._in_turn(pair, Purpose.MEASURE_STEP)

    def patience(self, commit: str) -> float | None:
        """The seconds after which a run is surely on the slow side, and can be stopped."""
        if not self._levels or commit in self._in_full:
            return None
        good = max(each.run_seconds for each in self._levels.good)
        bad = median(each.run_seconds for each in self._levels.bad)
        limit = max(math.sqrt(good * bad), 2 * good + 1)
        return limit if limit < bad else None

    def tally(self, observations: Sequence[Observation]) -> Tally:
        if failed := self._unmeasurable(observations):
            return failed
        samples = self._samples(observations)
        late = sum(each.timed_out for each in observations)
        level = median(samples) if samples else None
        side, reason = self._side(observations, samples, late)
        if side is Verdict.UNSETTLED and len(observations) >= _MOST_RUNS:
            side, reason = Verdict.UNTESTABLE, reason or "too close to call"
        measured = "timed out" if level is None else f"{self._metric.name} is {self._shown(level)}"
        ran = (each for each in observations if self._read(each) is not None)
        return Tally(
            side,
            passes=len(observations) if side is Verdict.GOOD else 0,
            fails=len(observations) if side is Verdict.BAD else 0,
            reason=f"{measured}, {reason}" if reason else measured,
            shown=next(ran, observations[0]),
            value=None if level is None else self._number(level),
        )

    def _side(
        self, observations: Sequence[Observation], samples: list[float], late: int
    ) -> tuple[Verdict, str]:
        if levels := self._levels:
            if observations[0] is levels.good[0]:
                return Verdict.GOOD, ""
            if observations[0] is levels.bad[0] or (late >= _STOPPED_RUNS and not samples):
                return Verdict.BAD, ""
            side = _between(levels, [*samples, *[levels.high] * late])
            stuck = side is Verdict.UNSETTLED and len(samples) >= _PROBE_RUNS
            return side, "between the two ends" if stuck else ""
        if self._measuring_ends:
            return Verdict.UNSETTLED, ""
        if self._metric.limit is None:
            return Verdict.UNTESTABLE, "with no limit and no difference of ends to judge it by"
        limit = self._scaled(self._metric.limit)
        if late >= _STOPPED_RUNS and late > len(samples):
            return Verdict.BAD, ""
        side = Verdict.UNSETTLED
        if len(samples) >= _PROBE_RUNS:
            estimate = Measurement.of(samples)
            side = _sided(estimate.value - limit, estimate.margin(_PROBE_SIGMAS))
        word = {Verdict.GOOD: "within", Verdict.BAD: "past"}.get(side, "near")
        return side, f"{word} the limit of {self._shown(limit)}"

    def _percent(self, change: Measurement) -> str:
        margin = change.margin(_SHOWN_SIGMAS)
        ends = (change.value - margin, change.value, change.value + margin)
        low, middle, high = sorted(math.expm1(min(self._sign * end, 50)) for end in ends)
        return f"{middle:+.1%} (95% interval {low:+.1%} to {high:+.1%})"

    def describe(self) -> str:
        if levels := self._levels:
            bad, good = self._shown(levels.high), self._shown(levels.low)
            return f"{self._metric.name} nearer the bad end's {bad} than the good end's {good}"
        limit = self._metric.limit
        return f"{self._metric.name} " + (f"past {limit:g}" if limit else "unlike the good end's")

    def remarks(self, conclusion: Conclusion, tallies: Tallies) -> Sequence[str]:
        if not (levels := self._levels):
            return []
        notes = [f"From end to end, {self._metric.name} changes by {self._percent(levels.change)}."]
        spread = "The change is spread over several commits"
        if not isinstance(conclusion, Found):
            inside = (tallies[commit] for commit in conclusion.candidates if commit in tallies)
            if any(t.verdict is Verdict.UNTESTABLE and t.value is not None for t in inside):
                notes.append(f"{spread}: some candidates measure between the two ends.")
            return notes
        pair = [self._samples(self._seen[c]) for c in (conclusion.parent, conclusion.culprit)]
        if min(map(len, pair)) < 2:
            return notes
        parent, culprit = map(Measurement.of, pair)
        step = culprit - parent
        notes.append(
            f"{short(conclusion.culprit)} takes it from {self._shown(parent.value)} to "
            f"{self._shown(culprit.value)}: {self._percent(step)}."
        )
        rest = levels.change - replace(step, value=abs(step.value))
        share = abs(step.value) / levels.change.value
        if share < _MOST_OF_THE_CHANGE and rest.value > rest.margin(_SHOWN_SIGMAS):
            notes.append(f"{spread}: this one accounts for about {share:.0%} of it.")
        return notes


def _between(levels: _Levels, samples: list[float]) -> Verdict:
    if len(samples) < _PROBE_RUNS:
        return Verdict.UNSETTLED
    # A wild run counts for no more than one that is well past an end.
    least, most = levels.low - 2 * levels.noise, levels.high + 2 * levels.noise
    estimate = Measurement.of([min(max(sample, least), most) for sample in samples])
    error = max(levels.noise / math.sqrt(len(samples)), estimate.error)
    return _sided(estimate.value - (levels.low + levels.high) / 2, _PROBE_SIGMAS * error)


def _sided(distance: float, margin: float) -> Verdict:
    if distance > margin:
        return Verdict.BAD
    return Verdict.GOOD if distance <= -margin else Verdict.UNSETTLED
