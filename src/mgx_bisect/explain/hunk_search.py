"""Finds the fewest of a culprit's hunks that give its parent the culprit's verdict."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from mgx_bisect.bisect import hints
from mgx_bisect.bisect.answers import Direction, Sought
from mgx_bisect.bisect.observations import Stage, Verdict
from mgx_bisect.bisect.reasons import Purpose
from mgx_bisect.errors import BadInputError
from mgx_bisect.explain import links
from mgx_bisect.explain.build_errors import BuildErrors
from mgx_bisect.explain.subsets import Link, Parts, Shrinker
from mgx_bisect.explain.trials import TimeBudget
from mgx_bisect.git import Checkout
from mgx_bisect.git.hunks import Hunk, PartOfCommit, as_patch
from mgx_bisect.migraphx import suspects
from mgx_bisect.search.affected import is_aside
from mgx_bisect.search.reopening import Rerun
from mgx_bisect.store.explanation import HunkInfo, Hunks
from mgx_bisect.text import count, short

_MOST_SETS = 4
# How much likelier than another a hunk is to matter. These only set the order of the tries.
_RAN, _ON_THE_STACK, _SUSPECT, _ASIDE = 8.0, 3.0, 2.0, 0.02
_NOT_ON_SLICES = "Partial builds did not show it, so the sets were tried on whole ones."


@dataclass(frozen=True)
class Leads:
    """What the earlier steps found."""

    ran: Collection[Hunk] = ()  # those with a line that the failure runs
    on_the_stack: Collection[Hunk] = ()  # those in a function of its backtrace
    passes: Sequence[str] = ()  # in which the programs differ, or the run ends
    sliced_files: Collection[str] = ()  # that the slice is made of, if there is one


@dataclass(frozen=True)
class Causes:
    """Sets of hunks, each of which is enough. The smallest comes first."""

    hunks: Sequence[Hunk]  # all of the culprit's
    sets: Sequence[Sequence[Hunk]]
    tries: int = 0
    complete: bool = True
    provisional: bool = False
    built_with: Sequence[Hunk] = ()
    fallback: str = ""

    def described(self) -> Hunks:
        built_with, first, *others = (
            [HunkInfo(path=hunk.path, line=hunk.line, diff=hunk.text) for hunk in each]
            for each in (self.built_with, *self.sets)
        )
        return Hunks(
            needed=first,
            others=others,
            total=len(self.hunks),
            tries=self.tries,
            complete=self.complete,
            provisional=self.provisional,
            built_with=built_with,
            fallback=self.fallback,
        )


@dataclass(frozen=True)
class _EnoughSet:
    parts: Parts
    complete: bool  # whether each was left out in turn
    built_with: Parts | None = None  # what an exact build had besides; None if none was made


class HunkSearch:
    """Raises `BadInputError`, with the reason, where the hunks cannot be told apart.

    It takes the same way each time, so a search that ran out of time is taken up again by going
    through its stored tries.
    """

    def __init__(
        self,
        rerun: Rerun,
        hunks: Sequence[Hunk],
        leads: Leads,
        budget: TimeBudget,
        keep: Callable[[Causes], None],
    ) -> None:
        """`keep` is given the answer so far, after each try."""
        self._rerun, self._result, self._hunks = rerun, rerun.result, hunks
        self._leads, self._budget, self._keep = leads, budget, keep
        broke = self._result.direction is Direction.BREAK
        self._wanted = Verdict.BAD if broke else Verdict.GOOD
        self._outcomes: dict[tuple[Parts, bool], bool | None] = {}
        self._logs: dict[Parts, str] = {}  # of the sets that did not build
        self._found: list[_EnoughSet] = []
        self._so_far: _EnoughSet | None = None  # of the set that is being worked on
        self._fallback = ""

    def run(self) -> Causes:
        if self._result.sought is not Sought.FAILURE:
            raise BadInputError("A set of hunks that cannot be tested is no evidence.")
        if not self._hunks:
            raise BadInputError("The culprit changes no file.")
        if len(self._hunks) == 1:
            return Causes(self._hunks, [self._hunks])
        self._check_the_parent()
        rest: Parts | None = frozenset(range(len(self._hunks)))
        while rest:
            self._found.append(found := self._smallest(rest))
            self._report()
            rest = self._another_cause(rest, found.parts) if len(self._found) < _MOST_SETS else None
        return self._causes(self._found)

    def _of(self, parts: Parts) -> list[Hunk]:
        return [self._hunks[i] for i in sorted(parts)]

    def _tell(self, so_far: _EnoughSet) -> None:
        self._so_far = so_far
        self._report()

    def _report(self) -> None:
        """A set that is still being worked on is told of only if it is the first."""
        if self._so_far:
            self._keep(self._causes(self._found or [self._so_far]))

    def _causes(self, sets: Sequence[_EnoughSet]) -> Causes:
        found = sorted(sets, key=lambda each: len(each.parts))
        return Causes(
            self._hunks,
            [self._of(each.parts) for each in found],
            tries=len({parts for parts, _ in self._outcomes}),
            complete=found[0].complete,
            provisional=found[0].built_with is None,
            built_with=self._of(found[0].built_with or frozenset()),
            fallback=self._fallback,
        )

    def _check_the_parent(self) -> None:
        self._oracle, parent = self._rerun.oracle_of_pair(), str(self._result.parent)
        exact = not self._result.provisional
        verdict = self._rerun.tally(self._oracle, parent, Purpose.CONFIRM, exact).verdict
        if verdict is self._wanted or not verdict.testable:
            raise BadInputError(f"The parent, {short(parent)}, is {verdict} with no hunk.")

    def _shrinker(
        self, parts: Parts, test: Callable[[Parts], bool | None], known: set[Link]
    ) -> Shrinker:
        def learn(kept: Parts, missing: Parts) -> set[Link]:
            return self._errors.links(self._logs.get(kept, ""), kept, missing)

        return Shrinker(test, parts, known, self._weights.__getitem__, learn)

    def _another_cause(self, parts: Parts, cause: Parts) -> Parts | None:
        """What is left without a cause, if that is enough too."""
        known = self._links | self._links_in_slice
        rest = self._shrinker(parts, partial(self._test, exact=False), known)
        if rest.take_without(cause) and (self._result.provisional or self._test(rest.parts, True)):
            return rest.parts
        return None

    def _smallest(self, parts: Parts) -> _EnoughSet:
        """Partial builds narrow it down, and a whole one has the last word."""
        if rough := self._narrowed(parts, exact=False):
            if self._result.provisional or rough.built_with is not None:
                return rough
            self._tell(rough)
            if confirmed := self._confirmed(rough, parts):
                return confirmed
            self._tell(_EnoughSet(parts, complete=False, built_with=frozenset()))
        self._fallback = _NOT_ON_SLICES
        if found := self._narrowed(parts, exact=True):
            return found
        raise BadInputError(
            f"With all {len(parts)} hunks, the parent is not {self._wanted} as the culprit is. The "
            "case may depend on the commit itself, and not only on its files."
        )

    def _narrowed(self, parts: Parts, exact: bool) -> _EnoughSet | None:
        def test(some: Parts) -> bool | None:
            if outcome := self._test(some, exact):
                self._tell(self._as_enough(some, complete=False))
            return outcome

        shrinker = self._shrinker(parts, test, self._links if exact else self._links_in_slice)
        likely = frozenset(i for i in parts if not is_aside(self._hunks[i].path))
        ran = frozenset(i for i in parts if self._hunks[i] in self._leads.ran)
        first = ran or frozenset(filter(self._is_suspect, likely))
        if not any(map(shrinker.take, (first, likely, parts))):
            return None
        shrinker.shrink()
        return self._as_enough(shrinker.parts, complete=True)

    def _as_enough(self, parts: Parts, complete: bool) -> _EnoughSet:
        is_exact = self._outcomes.get((parts, True))
        return _EnoughSet(parts, complete, frozenset() if is_exact else None)

    def _confirmed(self, rough: _EnoughSet, among: Parts) -> _EnoughSet | None:
        """A whole build may need hunks in files that the slice never compiled."""
        known = {(one, other) for one, other in self._links if self._is_outside_slice(other)}
        whole = self._shrinker(among, partial(self._test, exact=True), known)
        if not whole.take(rough.parts):
            return None
        return replace(rough, built_with=whole.parts - rough.parts)

    def _test(self, parts: Parts, exact: bool) -> bool | None:
        for known in ((parts, True), (parts, exact)):
            if known in self._outcomes:
                return self._outcomes[known]
        name = f"{len(parts)} of {count(len(self._hunks), 'hunk')}"
        patch, experiment = PartOfCommit(name, as_patch(self._of(parts))), self._rerun.experiment
        parent = str(self._result.parent)
        with experiment.home.scratch() as scratch:
            # A build goes on without a patch that does not apply.
            if not Checkout(experiment.repository, scratch).patched(parent, [patch])[1]:
                return None
        files = frozenset(hunk.path_on(side) for hunk in self._hunks for side in "+-")
        tally = self._budget.tally(self._rerun, self._oracle, parent, patch, exact, files)
        assert tally.shown
        if tally.shown.stage is not Stage.RUN:
            self._logs[parts] = tally.shown.output
        # A failure that is only like the culprit's may be that of a hunk which lacks another.
        verdict = Verdict.DIFFERENT_FAILURE if tally.wording else tally.verdict
        if tally.shown.id > experiment.began:
            how = "" if tally.shown.exact else " (partial build)"
            self._rerun.workspace.say(f"The parent with {name}: {verdict}{how}")
        outcome = verdict is self._wanted if verdict.testable else None
        self._outcomes[parts, exact or tally.shown.exact] = outcome
        self._report()
        return outcome

    @cached_property
    def _links(self) -> set[Link]:
        """As they are guessed. The tries add to them."""
        commits = {"-": str(self._result.parent), "+": str(self._result.culprit)}

        @cache
        def names_in(side: str, path: str) -> frozenset[str]:
            text = self._rerun.experiment.repository.read(commits[side], path)
            return frozenset(links.NAME.findall(text or ""))

        return links.guess(self._hunks, names_in)

    @cached_property
    def _links_in_slice(self) -> set[Link]:
        return {(one, other) for one, other in self._links if not self._is_outside_slice(other)}

    def _is_outside_slice(self, index: int) -> bool:
        hunk, sliced = self._hunks[index], self._leads.sliced_files
        is_code = hunk.path.endswith((*links.SOURCES, ".h", ".hpp"))
        return bool(is_code and sliced and hunk.path not in sliced and hunk.old_path not in sliced)

    @cached_property
    def _errors(self) -> BuildErrors:
        return BuildErrors(self._hunks)

    @cached_property
    def _suspects(self) -> list[str]:
        failures = (each.output for each in self._result.evidence if each.verdict is Verdict.BAD)
        return [
            *suspects.of_failure(next(failures, "")),
            *self._rerun.experiment.case.form.suspects,
            *(f"{name.rpartition(':')[2]}.[ch]pp" for name in self._leads.passes),
        ]

    def _is_suspect(self, index: int) -> bool:
        return any(hints.matches(self._hunks[index].path, glob) for glob in self._suspects)

    @cached_property
    def _weights(self) -> list[float]:
        def weight(index: int, hunk: Hunk) -> float:
            signs = {
                _RAN: hunk in self._leads.ran,
                _ON_THE_STACK: hunk in self._leads.on_the_stack,
                _SUSPECT: self._is_suspect(index),
                _ASIDE: is_aside(hunk.path),
            }
            return math.prod(factor for factor, holds in signs.items() if holds)

        return [weight(index, hunk) for index, hunk in enumerate(self._hunks)]
