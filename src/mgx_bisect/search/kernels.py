"""Lets a search on the virtual GPU skip compiling kernels, where the failure does not need them."""

from collections.abc import Sequence

from mgx_bisect.bisect.answers import Conclusion
from mgx_bisect.bisect.loop import ProbeRequest
from mgx_bisect.bisect.observations import COMPUTED, Observation, Verdict
from mgx_bisect.bisect.planner import NextStep, Planner
from mgx_bisect.bisect.reasons import Purpose
from mgx_bisect.gpu.choice import device_for
from mgx_bisect.lab.observer import skipped_kernels
from mgx_bisect.oracles.signature import learn
from mgx_bisect.search.journal import Journal
from mgx_bisect.search.prober import Prober


class Kernels:
    def __init__(
        self, prober: Prober, planner: Planner, journal: Journal, stored: Sequence[Observation]
    ) -> None:
        device, case = device_for(prober.experiment.toolchain), prober.experiment.case
        self.can_be_skipped = device.has_short_cut and case.recipe.relocatable
        self.skipped = False
        # Earlier runs without kernels wait until the bad end has shown that they can be trusted.
        self.waiting = [each for each in stored if skipped_kernels(each)]
        self._undecided = self.can_be_skipped
        self._prober, self._planner, self._journal = prober, planner, journal

    def decide(self, step: NextStep) -> None:
        """Once there is a range to halve, see whether the bad end fails alike without them."""
        if not (self._undecided and step.need and step.need.bracket):
            return
        self._undecided = False
        if self._fails_alike_without():
            self.skipped = True
            for observation in self.waiting:
                self._planner.record(observation)
            self._journal.say_once(
                "The bad end fails in the same way without compiling kernels, so only the culprit "
                "and its parent will compile them."
            )

    def _fails_alike_without(self) -> bool:
        bad = self._planner.question.bad
        tally = self._planner.tallies().get(bad)
        measures = self._prober.experiment.case.form.exclusive
        if measures or not (tally and tally.verdict is Verdict.BAD and tally.shown):
            return False
        if COMPUTED in tally.shown.facts.items():
            return False
        known = next((each for each in self.waiting if each.commit == bad), None)
        request = ProbeRequest(bad, False, "without kernels")
        trial = known or self._prober.observe(request, kernels=False)
        alike = learn([tally.shown], []).matches(trial) or not tally.shown.exit_code
        return alike and self._planner.oracle.tally([trial]).verdict is Verdict.BAD

    def uphold(self, conclusion: Conclusion) -> bool:
        """Even --quick compiles them for the answer. If that matters, so do all later probes."""
        planner = self._planner
        for commit in conclusion.rests_on:
            if commit not in planner.seen or not all(map(skipped_kernels, planner.seen[commit])):
                continue
            before = planner.oracle.tally(planner.seen[commit]).verdict
            now = self._prober.observe(ProbeRequest(commit, False, Purpose.CONFIRM), kernels=True)
            self._journal.add(now, Purpose.CONFIRM)
            planner.record(now)
            if planner.oracle.tally([now]).verdict is not before:
                self._stop_skipping()
                return False
        return True

    def _stop_skipping(self) -> None:
        self.skipped = False
        observations = self._planner.observations()
        self._planner.forget({each.commit for each in observations})
        for observation in observations:
            if not skipped_kernels(observation):
                self._planner.record(observation)
