"""Learns how the original fails, and then says whether a smaller case fails alike."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from mgx_bisect.bisect.answers import Question
from mgx_bisect.bisect.calibration import calibrate
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.bisect.observations import Observation, Tally, Verdict
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.bisect.sampling import FAILURES_TO_LEARN, Standard
from mgx_bisect.cases.kinds.comparing import NumbersForm
from mgx_bisect.errors import BadInputError
from mgx_bisect.lab.observer import Observer
from mgx_bisect.migraphx.models.onnxruntime_outputs import NotEvaluatedError
from mgx_bisect.oracles.checks import CheckJudge
from mgx_bisect.reduce.failure import OriginalFailure, without_remarks
from mgx_bisect.reduce.original import Original
from mgx_bisect.reduce.sides import Sides
from mgx_bisect.text import short

# A part of a model that takes much longer than the whole took to fail is not going to fail.
_PATIENCE, _PATIENCE_FACTOR = 10, 3
# A try of a flaky failure that passes by luck only leaves the result larger.
_CONFIDENCE_OF_A_TRY = 0.95


def with_rate(standard: Standard, tally: Tally) -> Standard:
    """If the tally shows the failure to be flaky."""
    return replace(standard, rate=(tally.fails, tally.passes)) if tally.passes else standard


@dataclass(frozen=True)
class CandidateJudge:
    """Bad is failing as the original does, and passing where the original does."""

    failure: OriginalFailure
    standard: Standard

    @property
    def flaky(self) -> bool:
        return self.standard.rate[1] > 0

    def _hurried(self, sides: Sides) -> Observer:
        """The failing side, with no more time than a try is worth."""
        patience = _PATIENCE + _PATIENCE_FACTOR * self.failure.shown.run_seconds
        if patience >= sides.case.form.timeout:
            return sides.bad
        return sides.bad.with_case(sides.case.changed(timeout=patience))

    def of_try(self, sides: Sides, names: Collection[str]) -> Tally:
        bad = self._hurried(sides)
        try:
            _run_of_onnxruntime(bad)
        except NotEvaluatedError as error:
            return Tally(Verdict.UNTESTABLE, reason=str(error))
        runs = bad.runs()
        if bad is not sides.bad and runs[0].timed_out:
            return Tally(Verdict.UNTESTABLE, shown=runs[0])
        # A failure that was never seen to pass gets one run, until the result is confirmed.
        to_pass = self.standard if bad.exact or self.flaky else Standard()
        to_fail = replace(to_pass, confidence=min(to_pass.confidence, _CONFIDENCE_OF_A_TRY))
        return self._tally(replace(sides, bad=bad), runs, names, to_fail, to_pass)

    def of_result(self, sides: Sides, names: Collection[str]) -> Tally:
        """With the case's own time limit."""
        # With the original's, these are enough runs to show that it is flaky.
        to_fail = replace(self.standard, expects_failure=True, failures=FAILURES_TO_LEARN - 1)
        return self._tally(sides, sides.bad.runs(), names, to_fail, self.standard)

    def _tally(
        self,
        sides: Sides,
        runs: list[Observation],
        names: Collection[str],
        to_fail: Standard,
        to_pass: Standard,
    ) -> Tally:
        compares = _compares(self.failure.oracle)
        baseline = (
            sides.good.runs()[0] if sides.good and compares else _run_of_onnxruntime(sides.bad)
        )
        tally = partial(self.failure.tally, names=names, good=baseline)
        there = sides.bad.sample(tally, to_fail, runs)
        if there.verdict is Verdict.BAD and sides.good:
            before = sides.good.sample(tally, to_pass)
            if before.verdict is not Verdict.GOOD:
                why = f"At {short(sides.good.commit)} it is {before.verdict}. {before.reason}"
                return Tally(Verdict.DIFFERENT_FAILURE, reason=why)
        return replace(there, shown=next(r for r in runs if there.shown and r.id == there.shown.id))


def learn(
    original: Original, sides: Sides, standard: Standard, any_failure: bool
) -> CandidateJudge | None:
    """See the original fail. None if it does not with short cuts, and may do without them."""
    case, exact = original.case, sides.bad.exact
    oracle = case.form.oracle(any_failure)
    seen = {name: side.runs() for name, side in sides.by_name.items()}
    if isinstance(oracle, CheckJudge) and oracle.needs_good:
        oracle.compare_with(seen["good"][0])
    to_fail = replace(standard, expects_failure=True) if exact else Standard()
    tally = sides.bad.sample(oracle.tally, to_fail, seen["bad"])
    if tally.verdict is not Verdict.BAD or not tally.shown:
        if not exact:
            return None
        what = "passes" if tally.verdict is Verdict.GOOD else f"is {tally.verdict}"
        problem = f"{case.name} {what} {sides.where_it_fails}, so there is no failure to keep."
        raise BadInputError(f"{problem} {tally.reason}".strip())
    if headlines := re.findall(r"(?m)^Mismatch: .*\d.*", tally.shown.output):
        # They number the outputs, some of which may go.
        expect = "|".join(re.sub(r":?\d+", r":?\\d+", re.escape(each)) for each in headlines)
        oracle = case.changed(expect=case.form.expect or expect).form.oracle(any_failure)
    # Until a try must be exact, one run stands for several.
    _teach(oracle, sides, seen, copies=1 if exact or tally.passes else FAILURES_TO_LEARN)
    standard = with_rate(standard, oracle.tally([*map(without_remarks, seen["bad"])]))
    return CandidateJudge(OriginalFailure(oracle, tally.shown, original.format.graph), standard)


def _run_of_onnxruntime(side: Observer) -> Observation | None:
    """On the model of this try, if the case is judged by it."""
    case = side.testbed.case
    if not (isinstance(case.form, NumbersForm) and case.form.against == "onnxruntime"):
        return None
    return case.form.run_of_onnxruntime(case.files(side.testbed.workspace.home))


def _compares(oracle: Oracle) -> bool:
    return isinstance(oracle, CheckJudge) and oracle.needs_good


def _teach(oracle: Oracle, sides: Sides, seen: dict[str, list[Observation]], copies: int) -> None:
    parents = {"bad": ("good",), "good": ()} if sides.good else {"bad": ()}
    conclusion = calibrate(
        oracle,
        Question(Graph(parents), "bad", "good" if sides.good else None),
        seen,
        observe=lambda name: sides.by_name[name].observe(),
        view=lambda runs: [*map(without_remarks, runs)] * copies,
    )
    if conclusion:
        why = getattr(conclusion, "why", "")
        raise BadInputError(f"{sides.case.name} cannot be reduced. {why}".strip())
