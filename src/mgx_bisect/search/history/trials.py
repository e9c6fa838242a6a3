"""Runs the case with some of the changes in its history undone, or applied ahead of their time."""

from collections.abc import Callable, Sequence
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

_PURPOSE = "with changes undone or applied"
Changes = Sequence[OutcomeChange]
_Test = Callable[[Tally], bool]


def _passes(tally: Tally) -> bool:
    return tally.verdict is Verdict.GOOD


def _fails_as_today(tally: Tally) -> bool:
    return tally.verdict is Verdict.BAD and not tally.wording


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

    def undoing_cures(self, changes: Changes, commit: str) -> bool:
        return self._confirmed({self._without(changes, commit): _passes})

    def is_mended_by(self, first: OutcomeChange, newer: Changes) -> bool:
        """Whether the newer changes fix what the first one broke."""
        return self._is(self._with(newer, self._without([], first.after)), _passes)

    def is_only_reworded(self, first: OutcomeChange, newer: Changes) -> bool:
        """Whether the first change turns a pass into today's failure, given the newer ones."""
        pair = self._pair(first, [], newer)
        return bool(pair and self._confirmed({pair[0]: _passes, pair[1]: _fails_as_today}))

    def undoes(self, change: OutcomeChange, older: Changes) -> bool:
        """Whether a change itself takes back all that can be undone of the older ones."""
        pair = self._pair(change, older, [])
        return bool(pair and self._patch(pair[0]) and not self._patch(pair[1]))

    def second_bug(
        self, change: OutcomeChange, older: Changes
    ) -> tuple[OutcomeChange, SearchOutcome] | None:
        """The change that turns a pass into today's failure once the older ones are undone, and
        the outcome with those runs. It is this one, or one that the older failures hid."""
        wording = self.outcome.tallies[change.after].wording
        is_near = self.outcome.tallies[change.before].verdict is Verdict.BAD

        def fails(tally: Tally) -> bool:
            alike = tally.wording and (tally.wording == wording or tally.one_bug)
            return _fails_as_today(tally) or bool(alike)

        if self._is(self._without(older, change.before), fails):
            if not (hidden := self._hidden(older, older[0].after, change.before, fails)):
                return None
            change = hidden
        elif is_near and not self.undoes(change, older):
            return None  # it may have copied the older bug, or written it again
        if not (pair := self._pair(change, older, [])):
            return None
        before, after = pair
        if not self._confirmed({before: _passes, after: fails}):
            return None
        bad = self.outcome.question.bad
        if not (self._is(after, _fails_as_today) or self.undoing_cures([*older, change], bad)):
            return None
        runs = {each.commit: self._runs(each, self.exact)[1] for each in pair}
        patched, undoing = self._experiment(before), self._patch(before)
        return change, replace(self.outcome, of_pair=patched, undoing=undoing).resting_on(runs)

    def _pair(
        self, change: OutcomeChange, older: Changes, newer: Changes
    ) -> tuple[_Variant, _Variant] | None:
        """Its two sides, with the older changes undone and the newer ones applied.

        None unless they still differ by just this change. One that rewrites the code of another
        may keep that one's bug or replace it, and no run could tell which.
        """
        before, after = (
            self._with(newer, self._without(older, side)) for side in (change.before, change.after)
        )
        return (before, after) if self._with([change], before).tree == after.tree else None

    def _hidden(self, older: Changes, start: str, end: str, fails: _Test) -> OutcomeChange | None:
        """Where a failure begins that is at `end` already, behind the older ones."""
        graph = self.outcome.question.graph
        line = graph.line(start, end)
        low, high = 0, len(line.commits) - 1
        while high - low > 1:
            middle = (low + high) // 2
            variant = self._without(older, line.commits[middle])
            if self._is(variant, _passes):
                low = middle
            elif self._is(variant, fails):
                high = middle
            else:
                return None
        parents = graph.parents[line.commits[high]] if high and line.forward(high) else ()
        for tip in (parent for parent in parents if parent != line.commits[low]):
            if not self._is(self._without(older, tip), _passes):
                base = graph.merge_base(line.commits[low], tip)
                return self._hidden(older, base, tip, fails) if base else None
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

    def _confirmed(self, tests: dict[_Variant, _Test]) -> bool:
        """The cheap builds come first, since one of them may settle it."""
        return all(
            self._is(variant, test, exact)
            for exact in dict.fromkeys([False, self.exact])
            for variant, test in tests.items()
        )

    def _is(self, variant: _Variant, test: _Test, exact: bool = False) -> bool:
        return test(self._runs(variant, exact)[0])

    def _patch(self, variant: _Variant) -> Patch | None:
        diff = self.carrier.diff(variant.commit, variant.tree)
        return Patch("undoing.patch", diff) if diff else None

    def _experiment(self, variant: _Variant) -> Experiment:
        """What an earlier command saw may rest on something that has changed since."""
        experiment, own = self.outcome.experiment, filter(None, [self._patch(variant)])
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
