"""Runs the case with some of the changes in its history undone, or applied ahead of their time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mgx_bisect.bisect import belief
from mgx_bisect.bisect.answers import OutcomeChange
from mgx_bisect.bisect.observations import Observation, Tally, Verdict
from mgx_bisect.bisect.sampling import Standard
from mgx_bisect.git import Patch
from mgx_bisect.git.carrying import Carrier
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.observer import Observer
from mgx_bisect.search.outcome import SearchOutcome
from mgx_bisect.text import short

_PURPOSE = "telling the failures apart"
Changes = Sequence[OutcomeChange]


@dataclass(frozen=True)
class _Variant:
    """A commit with other files."""

    commit: str
    tree: str


@dataclass(frozen=True)
class Trials:
    outcome: SearchOutcome
    carrier: Carrier
    exact: bool  # whether the runs that decide are confirmed without short cuts

    def undoing_cures(self, change: OutcomeChange, commit: str) -> bool:
        return self._confirmed({self._without([change], commit): Verdict.GOOD})

    def alone(self, change: OutcomeChange, older: Changes, newer: Changes) -> SearchOutcome | None:
        """The outcome with the runs that show it, if this change turns a pass into today's
        failure once the older ones are undone and the newer ones applied."""
        before = self._with(newer, self._without(older, change.before))
        after = self._with([change], _Variant(change.after, before.tree))
        # A newer change that rewrites this one may replace its bug, so a part of it will not do.
        if newer and after != self._with(newer, self._without(older, change.after)):
            return None
        if not self._confirmed({before: Verdict.GOOD, after: Verdict.BAD}):
            return None
        runs = {each.commit: self._runs(each, self.exact)[1] for each in (before, after)}
        return replace(self.outcome.resting_on(runs), of_pair=self._experiment(before))

    def hidden(self, older: Changes, end: str) -> OutcomeChange | None:
        """Where today's failure begins, if it is at `end` already, behind the older ones."""
        if not self._has(self._without(older, end), Verdict.BAD):
            return None
        line = self.outcome.question.graph.line(older[0].after, end)
        low, high = 0, len(line.commits) - 1
        while high - low > 1:
            middle = (low + high) // 2
            variant = self._without(older, line.commits[middle])
            if self._has(variant, Verdict.GOOD):
                low = middle
            elif self._has(variant, Verdict.BAD):
                high = middle
            else:
                return None
        return OutcomeChange.across(line, low, high) if high else None

    def _without(self, changes: Changes, commit: str) -> _Variant:
        tree = self.carrier.tree_of(commit)
        for change in reversed(changes):
            tree = self.carrier.carry_what_fits(change.after, change.before, tree)
        return _Variant(commit, tree)

    def _with(self, changes: Changes, variant: _Variant) -> _Variant:
        tree = variant.tree
        for change in changes:
            tree = self.carrier.carry_what_fits(change.before, change.after, tree)
        return _Variant(variant.commit, tree)

    def _confirmed(self, verdicts: dict[_Variant, Verdict]) -> bool:
        """The cheap builds come first, since one of them may settle it."""
        return all(
            self._has(variant, verdict, exact)
            for exact in dict.fromkeys([False, self.exact])
            for variant, verdict in verdicts.items()
        )

    def _has(self, variant: _Variant, verdict: Verdict, exact: bool = False) -> bool:
        """Whether it passes, or fails just as the bad end does."""
        tally, _ = self._runs(variant, exact)
        return tally.verdict is verdict and not tally.wording

    def _experiment(self, variant: _Variant) -> Experiment:
        """What an earlier command saw may rest on something that has changed since."""
        experiment = self.outcome.experiment
        diff = self.carrier.diff(variant.commit, variant.tree)
        own = [Patch("other failures set aside", diff)] if diff else []
        return replace(experiment, patches=(*own, *experiment.patches), after=experiment.began)

    def _runs(self, variant: _Variant, exact: bool) -> tuple[Tally, list[Observation]]:
        outcome, kernels = self.outcome, not self.outcome.skipped_kernels
        observer = Observer(self._experiment(variant), variant.commit, _PURPOSE, exact, kernels)
        rate = belief.runs_at_failing_commits(outcome.tallies)
        confidence = max(outcome.question.confidence, outcome.conclusion.confidence or 0)
        # One run will do on the way, unless the failure is flaky.
        careful = exact is self.exact or rate[1]
        standard = Standard(confidence, rate, failures=2) if careful else Standard()
        seen = observer.known()
        known = len(seen)
        tally = observer.sample(outcome.oracle.tally, standard, seen)
        if len(seen) > known:
            outcome.experiment.workspace.say(f"{short(variant.commit)} {_PURPOSE}: {tally.verdict}")
        return tally, seen
