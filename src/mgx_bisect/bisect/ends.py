"""Establishes the two ends of a search: a commit that fails and one that passes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mgx_bisect.bisect import belief
from mgx_bisect.bisect.answers import (
    Ambiguous,
    Concluded,
    Direction,
    Need,
    NoGood,
    NotReproduced,
    Question,
)
from mgx_bisect.observations import Tallies, Verdict
from mgx_bisect.text import count, short

_FIRST_STRIDE = 8


def strides(length: int, first: int = 1) -> Iterator[int]:
    """Growing positions in a chain whose last position is `length`, ending with that one."""
    position = first
    while position < length:
        yield position
        position *= 2
    if length:
        yield length


@dataclass
class Ends:
    """Its methods raise `Need` for a probe that is missing, or `Concluded` if there is no range."""

    question: Question
    tallies: Tallies
    notes: list[str] = field(default_factory=list)

    def verdict(self, commit: str, purpose: str, *also: str) -> Verdict:
        if commit in self.question.skipped:
            return Verdict.SKIPPED
        tally = self.tallies.get(commit)
        if tally is None or tally.verdict is Verdict.UNSETTLED:
            raise self.need(commit, purpose, *also)
        return tally.verdict

    def need(self, commit: str, purpose: str, *also: str) -> Need:
        """A call for a probe, and for others that spare jobs may start on."""
        spare = [other for other in also if other not in self.tallies]
        return Need([commit, *spare], purpose, useful=self.tallies)

    def bad(self) -> str:
        """The bad end, or the nearest commit that stands in for it."""
        end = self.question.bad
        verdict = self._insist(end, "bad end")
        if verdict is Verdict.BAD:
            return end
        if verdict is Verdict.GOOD:
            runs = count(self.tallies[end].passes, "run")
            why = f"The bad end, {short(end)}, passed in all {runs}."
            raise Concluded(NotReproduced(why=why, rests_on=(end,)))
        stand_in, inward, _ = self._neighbour(end, self.question.far_end, Verdict.BAD)
        if stand_in:
            return stand_in
        why = f"The bad end, {short(end)}, is untestable ({self._excuse(end)}), and "
        if inward:
            why += f"its nearest testable neighbour, {short(inward)}, passes."
        else:
            why += "so is every neighbour that was tried."
        rests_on, hidden = ((end, inward), self._all(inward, end)) if inward else ((end,), ())
        raise Concluded(NotReproduced(why=why, rests_on=rests_on, candidates=hidden))

    def good(self, bad: str) -> str:
        """The good end, the nearest commit that stands in for it, or one found by stepping back."""
        end = self.question.good
        if end is None:
            return self._step_back(bad)
        verdict = self.verdict(end, "good end")
        if verdict is Verdict.GOOD:
            return end
        if verdict is Verdict.BAD:
            why = f"The good end, {short(end)}, fails in the same way as the bad end."
            raise Concluded(NotReproduced(why=why, rests_on=(end,)))
        stand_in, inward, outward = self._neighbour(end, bad, Verdict.GOOD)
        if stand_in:
            return stand_in
        failing = inward or bad
        why = f"The good end, {short(end)}, is untestable ({self._excuse(end)}), and "
        if outward:
            why += "its nearest testable neighbours on both sides fail."
            raise Concluded(NotReproduced(why=why, rests_on=(outward, failing)))
        self.notes.append(why + "no commit was seen to pass.")
        fix = self.question.graph.merge_base(end, failing) == failing
        raise Concluded(
            Ambiguous(
                rests_on=(failing, end),
                candidates=self._all(end, failing),
                direction=Direction.FIX if fix else Direction.BREAK,
            )
        )

    def _excuse(self, commit: str) -> str:
        verdict = self.verdict(commit, "end")
        return self.tallies[commit].reason[:200] if verdict is Verdict.UNTESTABLE else verdict

    def _all(self, one: str, other: str) -> tuple[str, ...]:
        """The commits that only one of the two has, oldest first."""
        graph = self.question.graph
        differing = graph.ancestors(one) ^ graph.ancestors(other)
        return tuple(commit for commit in reversed(list(graph.parents)) if commit in differing)

    def _insist(self, commit: str, purpose: str) -> Verdict:
        """The verdict where a failure is expected, so that one that is rare gets its chance."""
        verdict = self.verdict(commit, purpose)
        enough = belief.runs_to_clear(self.question.confidence)
        if verdict is Verdict.GOOD and self.tallies[commit].passes < enough:
            raise self.need(commit, f"{purpose}, in case the failure is flaky")
        return verdict

    def _neighbour(
        self, end: str, other: str, wanted: Verdict
    ) -> tuple[str | None, str | None, str | None]:
        """Look both ways from an untestable end.

        Returns a commit with the wanted verdict or, failing that, the nearest with the opposite one
        towards the other end and away from it.
        """
        graph = self.question.graph
        oldest = graph.merge_base(end, other) == end and end != other
        away = graph.first_parents(end) if oldest else graph.first_children(end)
        chains = [self._without_skipped(c) for c in (graph.line(end, other).commits, away)]
        opposite: list[str | None] = [None, None]
        name = "bad end" if wanted is Verdict.BAD else "good end"
        steps = sorted((i, side) for side in (0, 1) for i in strides(len(chains[side]) - 1))
        for i, side in steps:
            if opposite[side] or not self.verdict(chains[side][i], f"near the {name}").testable:
                continue
            commit = chains[side][i]
            if self.tallies[commit].verdict is not wanted:
                tried = max(j for j in (0, *strides(i)) if j < i)
                commit = self._first_testable(chains[side][tried : i + 1], f"near the {name}")
            if wanted is Verdict.BAD:
                self._insist(commit, f"near the {name}")
            if self.tallies[commit].verdict is wanted:
                self.notes.append(
                    f"The {name}, {short(end)}, is untestable ({self._excuse(end)}), "
                    f"so its neighbour {short(commit)} stands in for it."
                )
                return commit, None, None
            opposite[side] = commit
        return None, opposite[0], opposite[1]

    def _without_skipped(self, chain: Sequence[str]) -> list[str]:
        return [chain[0], *(commit for commit in chain[1:] if commit not in self.question.skipped)]

    def _first_testable(self, chain: Sequence[str], purpose: str) -> str:
        """Where the untestable stretch ends, in a chain that starts in it and ends outside it."""
        untestable, testable = 0, len(chain) - 1
        while testable - untestable > 1:
            middle = (testable + untestable) // 2
            if self.verdict(chain[middle], purpose).testable:
                testable = middle
            else:
                untestable = middle
        return chain[testable]

    def _step_back(self, bad: str) -> str:
        purpose = "looking for a good commit"
        chain = self._without_skipped(self.question.graph.line(bad, self.question.far_end).commits)
        steps = [chain[i] for i in strides(len(chain) - 1, _FIRST_STRIDE)]
        oldest = bad
        for i, commit in enumerate(steps):
            verdict = self.verdict(commit, purpose, *steps[i + 1 :])
            if verdict is Verdict.GOOD:
                return commit
            oldest = commit if verdict is Verdict.BAD else oldest
        if oldest != chain[-1]:
            beyond = chain[chain.index(oldest) :][::-1]
            oldest = self._first_testable(beyond, purpose)
            if passing := [c for c in beyond if self._passed(c)]:
                return passing[-1]
            self.notes.append(f"The commits tried before {short(oldest)} are untestable.")
        raise Concluded(NoGood(oldest_failing=oldest, rests_on=(oldest,)))

    def _passed(self, commit: str) -> bool:
        tally = self.tallies.get(commit)
        return bool(tally and tally.verdict is Verdict.GOOD) and commit not in self.question.skipped
