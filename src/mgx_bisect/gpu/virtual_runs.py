"""Chooses the runs on the virtual GPU that one observation takes.

Values are computed only for a case that needs them. One that does not say so shows it by reading a
result, and is then run again. Where the waves of a group work together, it runs in both orders.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from mgx_bisect.bisect.observations import RACE, UNCOMPUTED, Observation, Verdict
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.gpu.device import Site
from mgx_bisect.home import write_atomically
from mgx_bisect.oracles.checks import CheckJudge

_RESULTS_READ, _WAVES_COOPERATE = "results-read", "waves-cooperate"  # as the libraries record them
SUBSTITUTED = "substituted"  # likewise, and the fact with the names of those kernels
_FAILING = (Verdict.BAD, Verdict.DIFFERENT_FAILURE, Verdict.UNSETTLED)
_ORDER_MATTERS = "mgx-bisect: its outputs depend on the order in which a group's waves run\n"


class Values(StrEnum):
    COMPUTED = "computed"
    NEEDED = "needed"  # not computed, so the run ends once it reads one
    UNNEEDED = "unneeded"  # not computed, and the run goes on


class Waves(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"


@dataclass(frozen=True)
class Mode:
    values: Values
    waves: Waves = Waves.FORWARD

    @property
    def computes(self) -> bool:
        return self.values is Values.COMPUTED


@dataclass(frozen=True)
class VirtualRun:
    seen: Observation
    mode: Mode
    events: frozenset[str]


@dataclass(frozen=True)
class VirtualRuns:
    site: Site
    case: SelectedCase
    run: Callable[[Mode], VirtualRun]

    def observe(self) -> Observation:
        form = self.case.form
        if not (form.checks_values or (form.may_check_values and self._memo.exists())):
            plain = self.run(Mode(Values.NEEDED if form.may_check_values else Values.UNNEEDED))
            if _RESULTS_READ not in plain.events:
                return plain.seen
            # A failure may have come of the values that it read, even if they are not checked.
            if not form.may_check_values and self._verdict(plain) is Verdict.GOOD:
                return _with(UNCOMPUTED, plain.seen)
            if form.may_check_values:
                write_atomically(self._memo, "")
        return self._computed()

    @cached_property
    def _memo(self) -> Path:
        """It is there if the case has read values, and names the order that it last failed in."""
        return self.site.home.cache / "gpus" / f"virtual-{self.case.fingerprint(self.site.home)}"

    def _verdict(self, run: VirtualRun) -> Verdict:
        return self.case.form.oracle(any_failure=True).tally([run.seen]).verdict

    def _computed(self) -> Observation:
        failed_in = self._memo.read_text() if self._memo.exists() else ""
        one, other = sorted(Waves, key=lambda order: order != failed_in)
        first = self.run(Mode(Values.COMPUTED, one))
        if first.seen.void or _WAVES_COOPERATE not in first.events:
            return first.seen
        fails = self._verdict(first) in _FAILING
        if fails:
            write_atomically(self._memo, one)
        if not self.site.exact and (fails or failed_in):
            return replace(first.seen, exact=False)
        return self._worse(first, self.run(Mode(Values.COMPUTED, other)))

    def _worse(self, first: VirtualRun, second: VirtualRun) -> Observation:
        failing = [run for run in (first, second) if self._verdict(run) in _FAILING]
        if second.seen.void or len(failing) == 2:
            return (failing[0] if failing else second).seen
        if failing:
            return self._of_one_order(failing[0])
        oracle = self.case.form.oracle(any_failure=True)
        # With no good revision to say which order is right, it fails if they disagree.
        if isinstance(oracle, CheckJudge) and oracle.needs_good:
            oracle.compare_with(first.seen)
            if oracle.tally([second.seen]).verdict is Verdict.BAD:
                output = second.seen.output + _ORDER_MATTERS
                return _with(RACE, replace(second.seen, output=output, exit_code=1))
        return first.seen

    def _of_one_order(self, failed: VirtualRun) -> Observation:
        """A case may also fail by chance, so the order is blamed only if the failure recurs."""
        if failed.seen.timed_out or self._verdict(self.run(failed.mode)) not in _FAILING:
            return failed.seen
        write_atomically(self._memo, failed.mode.waves)
        return _with(RACE, failed.seen)


def run_notes(shown: Sequence[Observation]) -> Iterator[str]:
    """What the reader should know of how the virtual GPU came to these."""
    if any(RACE in each.facts.items() for each in shown):
        yield (
            "The failure shows in only one of the two orders in which the virtual GPU runs a "
            "group's waves, so a kernel most likely lacks a barrier. A real GPU may show it only "
            "now and then."
        )
    for names in {each.facts[SUBSTITUTED] for each in shown if SUBSTITUTED in each.facts}:
        yield (
            f"This MIGraphX has only machine code for {names}, so the virtual GPU computed that "
            "itself. A bug in such a kernel shows only on a build."
        )


def _with(fact: tuple[str, str], seen: Observation) -> Observation:
    return replace(seen, facts=dict([*seen.facts.items(), fact]))
