"""From two ends to the commit between them.

Every step works the whole search out again from the tallies, so there is no state to save, and a
verdict that a rerun overturns needs no undoing.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from mgx_bisect.bisect import belief
from mgx_bisect.bisect.answers import Ambiguous, Conclusion, Direction, Found, Need, OutcomeChange
from mgx_bisect.bisect.choice import Bracket, Guide
from mgx_bisect.bisect.ends import Ends, strides
from mgx_bisect.bisect.graph import Line
from mgx_bisect.bisect.observations import Tally, Verdict
from mgx_bisect.bisect.reasons import Purpose, Reason
from mgx_bisect.bisect.sampling import Standard, needs_run

# A build that rests on a lucky pass is wasted, so passes are rerun until the chance of luck is this
# multiple of a rerun's share of a probe. Chosen with benchmarks/flaky.py.
_DOUBT_PER_RERUN_SHARE = 3.0
# Real runs are less independent than the model's, and a few more reruns cost far less than a
# wrong culprit, so the last pass is rerun until the doubt is this many times below what was asked.
_MARGIN = 3
# Each change of the failure costs a bisection, so only this many are pinned, the newest first.
MOST_CHANGES = 4
# Reruns that add little time go on until the doubt is this small, if at least so much was asked.
_SURE, _ASKED_TO_BE_SURE = 0.9999, 0.99
# After so many failures and no pass, the good end may fail too, so it is put off no longer.
_FAILURES_BEFORE_GOOD_END = 3


class Search:
    def __init__(
        self,
        ends: Ends,
        guide: Callable[[], Guide],
        jobs: int = 1,
        running: Collection[str] = (),
        late_good_end: bool = False,
        provisional: Collection[str] = (),
        failing_slices: Collection[str] = (),
    ) -> None:
        """Of the `provisional` commits, those that a conclusion rests on will be tested anew.
        `failing_slices` are cheap to run again, and have failed alike in every run so far."""
        self._failing_slices = failing_slices
        self._provisional = provisional
        self._late_good_end = late_good_end
        self._ends = ends
        self._question = ends.question
        self._graph = ends.question.graph
        self._seen = {c: t for c, t in ends.tallies.items() if c not in ends.question.skipped}
        # A different failure is a failure too. Its wording tells it from the bad end's.
        self._tallies = {
            commit: replace(tally, verdict=Verdict.BAD) if tally.wording else tally
            for commit, tally in self._seen.items()
        }
        self._guide = guide
        self._jobs = jobs
        self._running = running

    def conclude(self) -> Conclusion:
        """The answer, if the tallies give one. Otherwise raises `Need` or `Concluded`."""
        bad = self._ends.bad()
        if line := self._line_with_inner_pass(bad):
            conclusion = self._follow(line, len(line.commits) - 1)
            if line.commits[0] not in self._tallies:
                self._ends.notes.append(Reason.GOOD_END_NOT_NEEDED(end=line.commits[0]))
        else:
            good = self._ends.good(bad)
            line = self._graph.line(good, bad)
            conclusion = self._follow(line, self._at_merge_base(line, good, bad))
        self._note_other_transitions(line, conclusion)
        for commit in self._question.also_good:
            if commit in self._tallies and self._tallies[commit].fails:
                self._ends.notes.append(Reason.ALSO_GOOD_FAILS(commit=commit))
        return conclusion

    def _line_with_inner_pass(self, bad: str) -> Line | None:
        """The line, if a pass inside it does the work of the good end and the merge base.

        Such a pass is looked for until something casts doubt on those two.
        """
        question, good = self._question, self._question.good
        if not (self._late_good_end and good) or question.also_good or bad != question.bad:
            return None
        line = self._graph.line(good, bad)
        last = len(line.commits) - 1
        base = line.index[self._graph.merge_base(good, bad) or good]
        start = 0 if base == last else base
        tested = self._tested(line, last)
        if (
            line.commits[start] in self._tallies
            or good in question.skipped
            or any(tally.verdict is not Verdict.GOOD for i, tally in tested if i < start)
        ):
            return None
        inside = [(i, tally) for i, tally in tested if i > start]
        if any(tally.verdict is Verdict.GOOD for _, tally in inside):
            return line
        alike = [i for i, tally in inside if tally.verdict is Verdict.BAD and not tally.wording]
        # One commit that does not build is more likely an accident than a sign.
        others = [tally.verdict for i, tally in inside if i not in alike]
        harmless = others in ([], [Verdict.BUILD_FAILED])
        if alike and harmless and len(inside) <= _FAILURES_BEFORE_GOOD_END:
            self._split(line, start, alike[0], Purpose.BISECT)
        return None

    def _at_merge_base(self, line: Line, one: str, other: str) -> int:
        """Test the line's merge base. Returns the position beyond which nothing matters."""
        base = self._graph.merge_base(one, other) or one
        at, last = line.index[base], len(line.commits) - 1
        nearby = [(i, at + i) for i in strides(last - at)] + [(i, at - i) for i in strides(at)]
        for _, position in [(0, at), *sorted(nearby)]:
            commit = line.commits[position]
            verdict = self._verdict(commit, Purpose.MERGE_BASE)
            if verdict.testable:
                if commit != base:
                    self._ends.notes.append(Reason.BASE_REPLACED(base=base, neighbour=commit))
                same = verdict is Verdict.BAD and not self._tallies[commit].wording
                return position if same else last
        return last

    def _verdict(self, commit: str, purpose: Purpose) -> Verdict:
        verdict = self._ends.verdict(commit, purpose)
        return self._tallies[commit].verdict if commit in self._tallies else verdict

    def _alike(self, one: str, other: str) -> bool:
        return self._tallies[one].wording == self._tallies[other].wording

    def _tested(self, line: Line, end: int) -> list[tuple[int, Tally]]:
        on_line = ((line.index[c], tally) for c, tally in self._tallies.items() if c in line.index)
        return sorted((pair for pair in on_line if pair[0] <= end), key=lambda pair: pair[0])

    def _follow(self, line: Line, end: int, cleared: tuple[str, ...] = ()) -> Conclusion:
        """Find where a line that starts with a pass last turns to failing, up to `end`."""
        gaps = self._failure_changes(line, end)
        for low, high in reversed(gaps[-MOST_CHANGES:]):
            self._split(line, low, high, Purpose.WORDING)
            if branch := self._branch_that_changes(line, low, high):
                detour = Line(self._graph, [*branch, *line.commits[high : end + 1]])
                return self._follow(detour, len(detour.commits) - 1, cleared)
        changes = [OutcomeChange.across(line, *gap) for gap in gaps[-MOST_CHANGES:]]
        if older := gaps[:-MOST_CHANGES]:
            rest = OutcomeChange.across(line, older[0][0], older[-1][1])
            changes.insert(0, replace(rest, commits=()))
        return _with_changes(self._answer(line, end, cleared), changes)

    def _failure_changes(self, line: Line, end: int) -> list[tuple[int, int]]:
        """Where the failure changes above the last pass. A pass may yet be found between two."""
        tested = self._tested(line, end)
        low = max(i for i, tally in tested if tally.verdict is Verdict.GOOD)
        failing = [(i, tally) for i, tally in tested if i > low and tally.verdict is Verdict.BAD]
        pairs = pairwise(failing)
        return [(i, j) for (i, one), (j, other) in pairs if one.wording != other.wording]

    def _branch_that_changes(self, line: Line, low: int, high: int) -> Sequence[str]:
        """If the failure changes at a merge, the way from a pass to the tip that it comes from."""
        merge = line.commits[high]
        if high - low > 1 or not line.forward(high):
            return ()
        for tip in self._graph.parents[merge]:
            base = self._graph.merge_base(line.commits[0], tip)
            if tip in line.index or not base:
                continue
            if (
                self._verdict(tip, Purpose.MERGED_BRANCH) is Verdict.BAD
                and self._alike(tip, merge)
                and self._verdict(base, Purpose.MERGE_BASE) is Verdict.GOOD
            ):
                return self._graph.line(base, tip).commits
        return ()

    def _answer(self, line: Line, end: int, cleared: tuple[str, ...]) -> Conclusion:
        low, high, confidence = self._narrow(line, end)
        direction = Direction.BREAK if line.forward(high) else Direction.FIX
        pair = (line.commits[low], line.commits[high])
        if high - low > 1:
            untestable = [line.commits[i] for i, _ in self._tested(line, high - 1) if i > low]
            candidates = self._candidates(line, low, high, cleared)
            return Ambiguous(
                rests_on=(*pair, *untestable),
                direction=direction,
                candidates=candidates,
                confidence=confidence,
            )
        found = Found(
            rests_on=pair,
            direction=direction,
            culprit=line.child(high),
            parent=line.parent(high),
            candidates=(line.child(high),),
            confidence=confidence,
        )
        return self._look_into_merge(found, cleared)

    def _narrow(self, line: Line, end: int) -> tuple[int, int, float]:
        """The closest pass and failure that can be had, and how sure the pass is."""
        tested = self._tested(line, end)
        low = max(i for i, tally in tested if tally.verdict is Verdict.GOOD)
        high = min(i for i, tally in tested if i > low and tally.verdict is Verdict.BAD)
        pair = (line.commits[low], line.commits[high])
        behind = [(i, tally) for i, tally in tested if i <= low and (tally.passes or tally.fails)]
        fails, passes = belief.runs_at_failing_commits(self._tallies)
        doubt = belief.doubt(behind, high - low, fails, passes)

        def rerun_unless_within(allowed: float) -> None:
            if needs_run(self._tallies[pair[0]], Standard(1 - allowed, doubt=doubt)):
                raise Need(
                    [pair[0]], Purpose.RERUN, useful=line.commits[low : high + 1], bracket=pair
                )

        if high - low > 1:
            share = self._guide().rerun_share
            rerun_unless_within(min(0.5, max(0.01, _DOUBT_PER_RERUN_SHARE * share)))
            self._split(line, low, high, Purpose.BISECT)
        # Until a failure has shown itself flaky, these reruns are left to the build that counts.
        if passes or pair[0] not in self._provisional:
            allowed = (1 - self._question.confidence) / _MARGIN
            # A failure clears more doubt than a pass does, until there will be as many of each.
            last = replace(behind[-1][1], passes=max(fails, behind[-1][1].passes))
            if not passes and belief.doubt([*behind[:-1], (low, last)], 1, fails, 0) > allowed:
                later = [line.commits[i] for i, _ in tested if i > high]
                if cheap := [commit for commit in later if commit in self._failing_slices]:
                    raise Need(cheap[-1:], Purpose.RERUN, useful=pair, bracket=pair)
            rerun_unless_within(allowed)
            spare = self._guide().spare_reruns
            if self._question.confidence >= _ASKED_TO_BE_SURE and behind[-1][1].passes < spare:
                rerun_unless_within(1 - _SURE)
        return low, high, 1 - doubt

    def _split(self, line: Line, low: int, high: int, purpose: Purpose) -> None:
        """Ask for probes between two positions, unless none is left that could tell more."""
        within = line.commits[low : high + 1]
        inside = {c: self._tallies[c].verdict for c in within[1:-1] if c in self._tallies}
        need = partial(Need, useful=within, bracket=(within[0], within[-1]))
        if unsettled := [c for c, verdict in inside.items() if verdict is Verdict.UNSETTLED]:
            raise need(unsettled, Purpose.REPEAT)
        given = set(self._question.also_good).difference(self._tallies, self._question.skipped)
        if good := [commit for commit in within if commit in given]:
            raise need(good[-1:], Purpose.GOOD_END)
        bracket = Bracket(line, low, high, self._guide())
        busy = set(self._running).intersection(within[1:-1])
        chosen = bracket.choose(
            max(self._jobs - len(busy), 0),
            untestable=inside,
            skipped=self._question.skipped,
            running=busy,
            exhaustive=self._question.exhaustive,
        )
        if chosen or busy:
            raise need(chosen, purpose, bits=bracket.bits)

    def _candidates(
        self, line: Line, low: int, high: int, cleared: tuple[str, ...]
    ) -> tuple[str, ...]:
        """The changes across a bracket, with all that its merges bring in, oldest first."""
        innocent = self._graph.ancestors(*cleared)
        inside = self._graph.differing(line.commits[low], line.commits[high])
        return tuple(commit for commit in inside if commit not in innocent)

    def _look_into_merge(self, found: Found, cleared: tuple[str, ...]) -> Conclusion:
        """A merge is the culprit only if none of the branches that it brings in is."""
        before = self._tallies[found.parent].verdict
        for tip in self._graph.parents[found.culprit]:
            base = self._graph.merge_base(found.parent, tip)
            if base == tip or tip in cleared:
                continue
            unrelated = base is None
            base = base or self._graph.first_parents(tip)[-1]
            if unrelated and not self._verdict(tip, Purpose.MERGED_BRANCH).testable:
                self._ends.notes.append(Reason.UNRELATED_HISTORY(merge=found.culprit))
                continue
            at_tip = self._verdict(tip, Purpose.MERGED_BRANCH)
            if at_tip is before and self._alike(tip, found.parent):
                if before is Verdict.GOOD:
                    commits = self._graph.line(base, tip).commits
                    branch = commits if unrelated else commits[1:]
                    self._narrow(Line(self._graph, [*branch, found.culprit]), len(branch))
                found = replace(found, rests_on=(*found.rests_on, tip))
            elif deeper := self._follow_branch(found, base, tip, cleared):
                if (
                    before is Verdict.GOOD
                    and at_tip.testable
                    and not self._alike(tip, found.culprit)
                ):
                    merging = OutcomeChange.across(Line(self._graph, [tip, found.culprit]), 0, 1)
                    return _with_changes(deeper, [merging])
                return deeper
            elif unrelated:
                self._ends.notes.append(Reason.ROOT_FAILS(merge=found.culprit, root=base))
                rests_on = (*found.rests_on, base)
                return Ambiguous(
                    rests_on=rests_on, direction=found.direction, candidates=(base, found.culprit)
                )
            else:
                self._ends.notes.append(Reason.BRANCH_NOT_BISECTED(merge=found.culprit, base=base))
                found = replace(found, rests_on=(*found.rests_on, base))
        return found

    def _follow_branch(
        self, merge: Found, base: str, tip: str, cleared: tuple[str, ...]
    ) -> Conclusion | None:
        before = self._tallies[merge.parent].verdict
        at_base = self._ends.verdict(base, Purpose.MERGE_BASE)
        if at_base.testable and at_base is not before:
            return None
        commits = list(self._graph.line(base, tip).commits)
        if not at_base.testable:
            related = self._graph.merge_base(merge.parent, tip)
            commits = (
                [*self._graph.line(merge.parent, base).commits, *commits[1:]]
                if related
                else [merge.parent, *commits]
            )
        at_tip = self._verdict(tip, Purpose.MERGED_BRANCH)
        if at_tip is before or not at_tip.testable:
            commits.append(merge.culprit)
        line = Line(self._graph, commits if before is Verdict.GOOD else commits[::-1])
        deeper = self._follow(line, len(commits) - 1, cleared=(*cleared, merge.parent))
        if isinstance(deeper, Found):
            # Where the branch forked, another failure may have hidden this one.
            hidden = at_base is Verdict.DIFFERENT_FAILURE
            return deeper if deeper.direction is merge.direction or hidden else None
        return replace(deeper, direction=merge.direction) if deeper.candidates else None

    def _note_other_transitions(self, line: Line, conclusion: Conclusion) -> None:
        on_line = self._tested(line, len(line.commits))
        tested = [(i, t) for i, t in on_line if self._seen[line.commits[i]].verdict.testable]
        changes = [(a, b) for a, b in pairwise(tested) if a[1].verdict is not b[1].verdict]
        if len(changes) <= 1:
            return
        for (i, was), (j, now) in changes:
            one, other = line.commits[i], line.commits[j]
            if not {one, other} <= set(conclusion.rests_on):
                self._ends.notes.append(
                    Reason.OTHER_TRANSITION(one=one, other=other, was=was.verdict, now=now.verdict)
                )


def _with_changes(conclusion: Conclusion, changes: Sequence[OutcomeChange]) -> Conclusion:
    sides = (side for each in changes if each.commits for side in (each.before, each.after))
    rests_on = tuple(dict.fromkeys([*conclusion.rests_on, *sides]))
    return replace(conclusion, changes=(*conclusion.changes, *changes), rests_on=rests_on)
