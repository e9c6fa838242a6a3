"""Tries the head of the development branch and the newest release, where that costs little.

A reporter then hears at once whether the bug is already fixed. The runs are ordinary observations,
judged by the search's own oracle, and are no part of the answer.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum

from mgx_bisect.bisect.answers import Direction, Status
from mgx_bisect.bisect.observations import Tally, Verdict
from mgx_bisect.bisect.reasons import Reason, reason_of
from mgx_bisect.errors import Error, MissingImageError, TooCostlyError
from mgx_bisect.lab.observer import Observer
from mgx_bisect.migraphx.releases import newest_release
from mgx_bisect.search.affected import list_affected, may_be_luck, status_of
from mgx_bisect.search.outcome import SearchOutcome
from mgx_bisect.search.reopening import standard_of
from mgx_bisect.store.affected import Basis, Fix, FixStatus, RefStatus
from mgx_bisect.store.result import Result
from mgx_bisect.text import duration, short

# A user's own build has no slices, so the search's slowest probe is the only guide to its cost.
_MOST_SECONDS = 600


class _Sighting(Enum):
    """What a try shows, the most telling first."""

    FIXED = "Already fixed {where}{detail}."
    FAILS = "It still fails {where}."
    FAILS_DIFFERENTLY = "It fails differently {where}."
    FAILS_LATER = "It passes {where}, but fails at a later commit."
    NEVER_SEEN = "It passes {where}, where the bug was never seen."
    TOO_OLD = "The culprit is not yet {where}."
    UNTESTABLE = "It cannot be tested {where} ({detail})."
    NOT_TRIED = "It was not tried {where}: {detail}"


_OF_THE_HEAD = {
    _Sighting.FIXED: FixStatus.GONE,
    _Sighting.FAILS: FixStatus.STILL_FAILS,
    _Sighting.NEVER_SEEN: FixStatus.OTHER_BRANCH,
    _Sighting.TOO_OLD: FixStatus.OTHER_BRANCH,
}


def try_newest(result: Result, outcome: SearchOutcome, before_run: Callable[[], None]) -> None:
    """Adds to the stored result what became of the bug, and lists the releases again."""
    settings, experiment = result.settings, outcome.experiment
    failed = any(probe.verdict is Verdict.BAD for probe in result.probes)
    if settings.skip_newest or result.status is Status.NOT_REPRODUCED or not failed:
        return
    repository = experiment.repository
    branch = repository.development_branch
    if not settings.quick:
        with suppress(Error):  # with no network, what a mirror has will do
            repository.fetch()
    if not (head := repository.find(branch)):
        return
    places = {}
    if not settings.find_fix:  # which tests the head itself, with no short cuts
        places[f"at the head of {branch} ({short(head)})"] = head
    if release := newest_release(repository, head):
        places[f"in the newest release ({release.tag})"] = release.commit
    if not places:
        return
    newest = _NewestCode(result, outcome, before_run)
    found: dict[str, tuple[_Sighting, str]] = {}
    for where, commit in places.items():
        found[commit] = found.get(commit) or newest.at(commit, where)
    status = _OF_THE_HEAD.get(found[head][0]) if head in found else None
    summary = _in_words({where: found[commit] for where, commit in places.items()})
    if status is FixStatus.GONE and result.direction is Direction.BREAK and not settings.find_fix:
        summary += " --find-fix finds the fix."
    result.fix = Fix(status=status or FixStatus.UNKNOWN, branch=branch, head=head, summary=summary)
    list_affected(result, experiment, outcome.oracle)
    experiment.store.save(result)


def _in_words(found: Mapping[str, tuple[_Sighting, str]]) -> str:
    """Places with the same sighting share a sentence."""
    places: dict[tuple[_Sighting, str], list[str]] = {}
    for where, each in found.items():
        places.setdefault(each, []).append(where)
    return " ".join(
        sighting.value.format(where=" and ".join(places[sighting, detail]), detail=detail)
        for sighting, detail in sorted(places, key=lambda each: list(_Sighting).index(each[0]))
    )


@dataclass(frozen=True)
class _NewestCode:
    result: Result
    outcome: SearchOutcome
    before_run: Callable[[], None]

    def at(self, commit: str, where: str) -> tuple[_Sighting, str]:
        """The sighting, and the detail that its sentence takes."""
        result, experiment = self.result, self.outcome.experiment
        broke = result.parent and result.direction is Direction.BREAK
        if broke and experiment.repository.holds(str(result.parent), commit):
            return _Sighting.TOO_OLD, ""
        if commit in self.outcome.question.skipped:
            return _Sighting.NOT_TRIED, "--skip names it."
        try:
            tally = self._tally(commit, where)
        except (TooCostlyError, MissingImageError) as error:
            return _Sighting.NOT_TRIED, f"{error} --find-fix tries it."
        except Error as error:
            return _Sighting.NOT_TRIED, str(error).partition("\n")[0]
        status = status_of(tally)
        if status is RefStatus.NOT_AFFECTED:
            return self._of_pass(commit, tally)
        if status is RefStatus.AFFECTED:
            return _Sighting.FAILS, ""
        if status is RefStatus.OTHER_FAILURE:
            return _Sighting.FAILS_DIFFERENTLY, ""
        return _Sighting.UNTESTABLE, tally.verdict

    def _tally(self, commit: str, where: str) -> Tally:
        result, outcome = self.result, self.outcome
        probed = any(
            p.commit == commit and p.verdict is not Verdict.UNSETTLED for p in result.probes
        )
        if probed and not may_be_luck(outcome.tallies[commit], result):
            return outcome.tallies[commit]
        notes = outcome.conclusion.notes
        observer = Observer(
            outcome.experiment,
            commit,
            purpose=where,
            exact=any(reason_of(note) is Reason.SHORT_CUTS_MISLED for note in notes),
            kernels=True,
            may_build=result.settings.find_fix,
            before_run=self._before_run,
        )
        runs = observer.known()
        known = len(runs)
        tally = observer.sample(outcome.oracle.tally, standard_of(result), runs)
        if len(runs) > known:
            outcome.experiment.workspace.say(f"Tried it {where}: {tally.verdict}")
        return tally

    def _before_run(self) -> None:
        settings, outcome = self.result.settings, self.outcome
        if not settings.find_fix:
            if settings.quick:
                raise TooCostlyError("--quick stops at the answer.")
            slowest = max(each.seconds for runs in outcome.seen.values() for each in runs)
            if slowest > _MOST_SECONDS and not outcome.experiment.case.recipe.sliceable:
                raise TooCostlyError(f"a probe takes up to {duration(slowest)}.")
        self.before_run()

    def _of_pass(self, commit: str, tally: Tally) -> tuple[_Sighting, str]:
        """A pass shows a fix only where the bug was there before, and does not come back."""
        result, holds = self.result, self.outcome.experiment.repository.holds
        failing = [probe.commit for probe in result.probes if probe.verdict is Verdict.BAD]
        refs = (ref for ref in (*result.releases, *result.branches) if ref.commit == commit)
        had_culprit = any(ref.holds_culprit or ref.basis is Basis.REVERT for ref in refs)
        if any(holds(each, commit) for each in failing):
            return _Sighting.FAILS_LATER, ""
        if not (had_culprit or any(holds(commit, each) for each in failing)):
            return _Sighting.NEVER_SEEN, ""
        return _Sighting.FIXED, "" if tally.shown and tally.shown.exact else ", on a partial build"
