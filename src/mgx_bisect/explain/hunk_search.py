"""Finds the fewest of a culprit's hunks that give its parent the culprit's verdict."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial

from mgx_bisect.bisect import hints
from mgx_bisect.bisect.answers import Direction, Sought
from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.bisect.reasons import Purpose
from mgx_bisect.errors import BadInputError
from mgx_bisect.explain.subsets import OutOfTriesError, Parts, Shrinker
from mgx_bisect.git import Checkout, Patch
from mgx_bisect.git.hunks import Hunk, as_patch, hunks_between
from mgx_bisect.migraphx import suspects
from mgx_bisect.search.affected import is_aside
from mgx_bisect.search.reopening import Rerun
from mgx_bisect.store.explanation import HunkInfo, Hunks
from mgx_bisect.text import count, short

MOST_TRIES = 200
_MOST_SETS = 4
_NAME = re.compile(r"[A-Za-z_]\w+")


@dataclass(frozen=True)
class Causes:
    """Sets of hunks, each of which is enough. The smallest comes first."""

    hunks: Sequence[Hunk]  # all of the culprit's
    sets: Sequence[Sequence[Hunk]]
    tries: int = 0
    complete: bool = True

    def described(self) -> Hunks:
        first, *others = (
            [HunkInfo(path=hunk.path, line=hunk.line, diff=hunk.text) for hunk in each]
            for each in self.sets
        )
        return Hunks(
            needed=first,
            others=others,
            total=len(self.hunks),
            tries=self.tries,
            complete=self.complete,
        )


class HunkSearch:
    """Raises `BadInputError`, with the reason, where the hunks cannot be told apart."""

    def __init__(self, rerun: Rerun, passes: Iterable[str] = ()) -> None:
        """The hunks in the sources of these passes are tried first."""
        self._rerun, self._passes, self._result = rerun, list(passes), rerun.result
        self._repository = rerun.experiment.repository
        self._parent, self._culprit = str(self._result.parent), str(self._result.culprit)
        self._hunks = hunks_between(self._repository, self._parent, self._culprit)
        broke = self._result.direction is Direction.BREAK
        self._wanted = Verdict.BAD if broke else Verdict.GOOD
        self._outcomes: dict[tuple[Parts, bool], bool | None] = {}
        self._new_tries, self._complete = 0, True

    def run(self) -> Causes:
        if self._result.sought is not Sought.FAILURE:
            raise BadInputError("A set of hunks that cannot be tested is no evidence.")
        if not self._hunks:
            raise BadInputError("The culprit changes no file.")
        if len(self._hunks) == 1:
            return Causes(self._hunks, [self._hunks])
        self._check_the_parent()
        everything = frozenset(range(len(self._hunks)))
        sets = [self._smallest(everything)]
        with suppress(OutOfTriesError):
            while len(sets) < _MOST_SETS and self._holds_a_cause(everything.difference(*sets)):
                sets.append(self._smallest(everything.difference(*sets)))
        causes = [self._of(each) for each in sorted(sets, key=len)]
        return Causes(self._hunks, causes, len({p for p, _ in self._outcomes}), self._complete)

    def _of(self, parts: Parts) -> list[Hunk]:
        return [self._hunks[i] for i in sorted(parts)]

    def _check_the_parent(self) -> None:
        self._oracle = self._rerun.oracle_of_pair()
        exact = not self._result.provisional
        verdict = self._rerun.tally(
            self._oracle, self._parent, Purpose.CONFIRM, None, exact
        ).verdict
        if verdict is self._wanted or not verdict.testable:
            raise BadInputError(f"The parent, {short(self._parent)}, is {verdict} with no hunk.")

    def _holds_a_cause(self, parts: Parts) -> bool:
        return bool(parts and self._test(parts, False) and self._test(parts, True))

    def _smallest(self, parts: Parts) -> Parts:
        """Partial builds narrow it down, and complete ones have the last word."""
        if self._result.provisional and self._test(parts, False):
            return self._shrunk(parts, exact=False)
        likely = frozenset(i for i in parts if not is_aside(self._hunks[i].path))
        guesses = filter(None, (frozenset(filter(self._is_suspect, likely)), likely, parts))
        start = next((each for each in guesses if self._test(each, False, limited=False)), None)
        narrowed = self._shrunk(start, exact=False) if start else parts
        for candidate in (narrowed, parts):
            if self._test(candidate, True, limited=False):
                return self._shrunk(candidate, exact=True)
        raise BadInputError(
            f"With all {len(parts)} hunks, the parent is not {self._wanted} as the culprit is. The "
            "case may depend on the commit itself, and not only on its files."
        )

    def _shrunk(self, parts: Parts, exact: bool) -> Parts:
        shrinker = Shrinker(partial(self._test, exact=exact), parts, self._order)
        with suppress(OutOfTriesError):
            hunks = {i: self._hunks[i] for i in sorted(shrinker.parts)}
            shrinker.shrink(_dependent(hunks, self._names_in_only_one), _related(hunks))
        return shrinker.parts

    def _test(self, parts: Parts, exact: bool, limited: bool = True) -> bool | None:
        for known in ((parts, True), (parts, exact)):
            if known in self._outcomes:
                return self._outcomes[known]
        if limited and self._new_tries >= MOST_TRIES:
            self._complete = False
            raise OutOfTriesError
        name = f"{len(parts)} of {count(len(self._hunks), 'hunk')}"
        patch, experiment = Patch(name, as_patch(self._of(parts))), self._rerun.experiment
        with experiment.home.scratch() as scratch:
            # A build goes on without a patch that does not apply.
            if not Checkout(self._repository, scratch).patched(self._parent, [patch])[1]:
                return None
        tally = self._rerun.tally(self._oracle, self._parent, name, patch, exact)
        assert tally.shown
        if tally.shown.id > experiment.began:
            self._new_tries += 1
        how = "" if tally.shown.exact else " (partial build)"
        # A failure that is only like the culprit's may be that of a hunk which lacks another.
        verdict = Verdict.DIFFERENT_FAILURE if tally.wording else tally.verdict
        self._rerun.workspace.say(f"The parent with {name}: {verdict}{how}")
        outcome = verdict is self._wanted if verdict.testable else None
        self._outcomes[parts, exact or tally.shown.exact] = outcome
        return outcome

    @cached_property
    def _suspects(self) -> list[str]:
        failures = (each.output for each in self._result.evidence if each.verdict is Verdict.BAD)
        named = [
            *suspects.of_failure(next(failures, "")),
            *self._rerun.experiment.case.form.suspects,
        ]
        return named + [f"{name.rpartition(':')[2]}.[ch]pp" for name in self._passes]

    def _is_suspect(self, index: int) -> bool:
        return any(hints.matches(self._hunks[index].path, glob) for glob in self._suspects)

    def _order(self, parts: Parts) -> float:
        return not any(map(self._is_suspect, parts))

    @cached_property
    def _names_in_only_one(self) -> Callable[[Iterable[Hunk]], set[str]]:
        """The names that the culprit brings into the files of some hunks, or takes out of them."""

        @cache
        def names(commit: str, path: str) -> frozenset[str]:
            return frozenset(_NAME.findall(self._repository.read(commit, path) or ""))

        def differing(hunks: Iterable[Hunk]) -> set[str]:
            paths = {(hunk.old_path, hunk.path) for hunk in hunks if hunk.body}
            before = {name for old, _ in paths for name in names(self._parent, old)}
            return before ^ {name for _, new in paths for name in names(self._culprit, new)}

        return differing


def _users(hunks: Mapping[int, Hunk]) -> dict[str, Parts]:
    """For each name, the hunks that have it in a changed line, or add or remove a file of it."""
    users = defaultdict(set)
    for i, hunk in hunks.items():
        whole_file = not hunk.body or b"/dev/null" in hunk.heading
        lines = [*hunk.changed("+"), *hunk.changed("-")]
        if whole_file:
            lines += [p.rpartition("/")[2].partition(".")[0] for p in (hunk.path, hunk.old_path)]
        for name in _NAME.findall("\n".join(lines)):
            users[name].add(i)
    return {name: frozenset(parts) for name, parts in users.items()}


def _dependent(
    hunks: Mapping[int, Hunk], differing: Callable[[Iterable[Hunk]], set[str]]
) -> list[Parts]:
    """Hunks that share a name which only one of the commits has are likely to need each other."""
    users, group_of = _users(hunks), {i: frozenset([i]) for i in hunks}
    for name in differing(hunks.values()) & users.keys():
        joined = frozenset(i for group in {group_of[i] for i in users[name]} for i in group)
        group_of |= dict.fromkeys(joined, joined)
    return list(dict.fromkeys(group_of.values()))


def _related(hunks: Mapping[int, Hunk]) -> list[Parts]:
    """Those that share any name, as a declaration does with its calls, or a file."""
    paths = {hunk.path for hunk in hunks.values()}
    by_file = (frozenset(i for i in hunks if hunks[i].path == path) for path in paths)
    return [*_users(hunks).values(), *by_file]
