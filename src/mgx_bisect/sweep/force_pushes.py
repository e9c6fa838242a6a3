"""Keeps a case's record from naming commits that a force-push has dropped from its branch."""

from collections.abc import Container

from mgx_bisect.store.sweep_records import CaseRecord
from mgx_bisect.store.sweep_status import Origin, Outcome
from mgx_bisect.sweep.questions import TransitionSearch
from mgx_bisect.sweep.samples import Sample
from mgx_bisect.sweep.transitions import origin_of


def replace_dropped_culprits(search: TransitionSearch, record: CaseRecord, head: Sample) -> None:
    """A failure that outlives its culprit, as after a rebase, is bisected again. That is no news,
    so it makes no change and no notification."""
    on_branch = search.experiment.repository.graph(head.commit).parents
    old = record.origin
    if _is_dropped(old, on_branch):
        record.origin = new = _found_again(search, old, head)
        for mark in record.marks[-1:]:
            if mark.run == old.run:
                mark.culprit, mark.run = new.culprit, new.run
    for part in filter(None, [record.last_tested, record.speed]):
        if part.origin == old:
            part.origin = record.origin
    for mark in record.marks:
        if mark.culprit and mark.culprit not in on_branch:
            mark.culprit = None


def _is_dropped(origin: Origin, on_branch: Container[str]) -> bool:
    return any(each not in on_branch for each in filter(None, [origin.culprit, *origin.candidates]))


def _found_again(search: TransitionSearch, old: Origin, head: Sample) -> Origin:
    """A fix, a slowdown or an untestable case is left with no commit."""
    transition = None
    if head.outcome is Outcome.UNBUILDABLE:
        transition = search.testability(None, head)
    elif head.outcome.testable and head.failures:
        transition = search.outcome(None, head)
    new = origin_of(transition)
    new.first_run = old.first_run or old.run
    if not new.culprit:
        new.since = old.since
    return new
