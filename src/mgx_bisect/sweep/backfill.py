"""Fills in what came before a case's first sweep, and which releases have its bug."""

import math
from collections.abc import Iterator

from mgx_bisect.bisect.answers import Direction
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.git import Repository
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.migraphx.releases import OLDEST_SUPPORTED
from mgx_bisect.search.results import commit_details
from mgx_bisect.store.result import Result
from mgx_bisect.store.sweep_records import CaseRecord
from mgx_bisect.store.sweep_status import Change, ChangeKind, Head, Outcome, Release, timestamp
from mgx_bisect.sweep.questions import TransitionSearch
from mgx_bisect.sweep.record_update import RecordUpdate
from mgx_bisect.sweep.samples import Sample, Sampler
from mgx_bisect.sweep.speed import SpeedComparison
from mgx_bisect.sweep.transitions import Transition, change_of, origin_of, stretch_start

INSTANT = 0.001  # seconds between two heads whose times would be equal
_MOST_LEAD = 3600  # seconds by which a past commit with a misleading date precedes the next head


def head_at(repository: Repository, commit: str, time: float | None = None) -> Head:
    info = commit_details(repository, [commit])[commit]
    time = timestamp(info.date) if time is None else time
    return Head(commit=commit, time=time, date=info.date, subject=info.subject, url=info.url)


def releases_since(
    repository: Repository, releases: list[Release], since: str | None
) -> list[Release]:
    oldest = since or repository.find(OLDEST_SUPPORTED)
    floor = head_at(repository, oldest).time if oldest else float("-inf")
    return [release for release in releases if timestamp(release.date) >= floor]


def try_releases(
    sampler: Sampler, record: CaseRecord, releases: list[Release]
) -> Iterator[CaseRecord]:
    """The record after each release that has something new to say, the newest release first."""
    for release in reversed(releases):
        last_tested = record.last_tested if record.outcome is Outcome.FLAKY else None
        sample = sampler.read(release.commit, last_tested)
        other = sample.failures and not _has_the_bug(sampler, record, sample)
        outcome = Outcome.OTHER_FAILURE if other else sample.outcome
        metric = sampler.experiment.case.form.measured()
        if metric and record.speed and outcome is Outcome.PASSING:
            slow = SpeedComparison(sampler, metric).too_slow(release.commit, record.speed)
            outcome = Outcome.FAILING if slow else outcome
        if record.releases.get(release.tag) is not outcome:
            outcomes = record.releases | {release.tag: outcome}
            record = record.model_copy(update={"releases": outcomes})
            yield record


def _has_the_bug(sampler: Sampler, record: CaseRecord, sample: Sample) -> bool:
    """The bug is what the case expects or, failing that, how it last failed on the branch."""
    failure = sampler.failure(sample)
    if failure.expect:
        return failure.signature is None
    if not (record.failed_at and sampler.experiment.repository.find(record.failed_at)):
        return True
    last = sampler.read(record.failed_at)
    return not last.failures or sampler.alike(last, sample)


def breaks_found_by_run(experiment: Experiment, record: CaseRecord) -> list[Result]:
    """For a case that has failed since its first sweep, the runs that blame an earlier commit."""
    failing = record.outcome in (Outcome.FAILING, Outcome.FLAKY)
    if not failing or len(record.marks) != 1 or record.origin.run or record.speed:
        return []
    results, holds = experiment.store.results_of(record.case), experiment.repository.holds

    def passed_since(found: Result) -> bool:
        """A bug that was fixed is not today's, even if it reads the same."""
        probes = (p for each in results if _tested(each) == _tested(found) for p in each.probes)
        passes = {probe.commit for probe in probes if probe.verdict is Verdict.GOOD}
        return any(
            holds(each, str(found.culprit)) and holds(record.oldest, each) for each in passes
        )

    return [
        each
        for each in results
        if each.culprit and each.direction is Direction.BREAK
        if holds(record.oldest, each.culprit) and not passed_since(each)
    ]


def _tested(result: Result) -> tuple[object, ...]:
    return result.target, result.environment.get("architecture"), result.settings.patch


def with_culprit_of(
    result: Result, of_run: Sampler, sampler: Sampler, record: CaseRecord
) -> CaseRecord | None:
    """None unless the store shows that today's failure began at that culprit. Nothing is run."""
    before, at = (of_run.known(str(commit)) for commit in (result.parent, result.culprit))
    now = sampler.known(record.failed_at) if record.failed_at else None
    if not (before and at and now and now.failures and before.outcome is Outcome.PASSING):
        return None
    if not any(map(sampler.failure(now).matches, at.failures)):
        return None
    broke, filled = Transition(ChangeKind.BROKE, at, result=result), record.model_copy(deep=True)
    began = _head_time(sampler.experiment, record, at.commit, record.marks[0].time)
    passed = _head_time(sampler.experiment, record, before.commit, began)
    filled.marks = [
        stretch_start(passed, Outcome.PASSING, None),
        stretch_start(began, record.outcome, broke),
    ]
    filled.oldest, filled.origin = before.commit, origin_of(broke)
    if filled.last_tested:
        filled.last_tested.origin = filled.origin
    return filled


def fill_in(
    search: TransitionSearch, record: CaseRecord, since: str
) -> tuple[CaseRecord, list[Change]]:
    """Sweep from `since`, or where it left the branch, up to the record's oldest head."""
    experiment, repository = search.experiment, search.experiment.repository
    if not repository.find(record.oldest):
        return record, []
    start = repository.graph(since, record.oldest).merge_base(since, record.oldest)
    if not start or start == record.oldest:
        return record, []
    first, *later = record.marks
    early = RecordUpdate.at(head_at(repository, start), search, record)
    update = RecordUpdate.to(head_at(repository, record.oldest), search, early, early.conditions)
    marks, time = [], first.time
    for transition in reversed(update.transitions):
        if transition.at.commit != record.oldest:
            time = _head_time(experiment, record, transition.at.commit, time)
        marks.append(stretch_start(time, transition.at.outcome, transition))
    marks.append(stretch_start(_head_time(experiment, record, start, time), early.outcome, None))
    joined = [] if marks[0].outcome is first.outcome else [first]
    filled = record.model_copy(deep=True)
    filled.marks, filled.oldest = [*reversed(marks), *joined, *later], start
    filled.failed_at = record.failed_at or update.record.failed_at or early.failed_at
    if not later and update.record.outcome is record.outcome:
        filled.origin = update.record.origin
        if not filled.origin.culprit:
            filled.origin.since = marks[0].time
        if filled.last_tested and record.outcome.testable:
            filled.last_tested.origin = filled.origin
    # An unbuildable first head was bisected when it was first swept.
    told = [each for each in update.transitions if not first.run or each.at.outcome.testable]
    return filled, [change_of(transition, filled, past=True) for transition in told]


def _head_time(experiment: Experiment, record: CaseRecord, commit: str, before: float) -> float:
    """The time of the branch's head for a past commit, which is added if it is new."""
    heads = experiment.store.heads(record.repository, record.branch)
    if known := [head.time for head in heads if head.commit == commit and head.time <= before]:
        return known[-1]
    head = head_at(experiment.repository, commit)
    earliest, latest = _gap_for(commit, experiment.repository.graph(record.head), heads, before)
    if not earliest < head.time < latest:
        head.time = max((earliest + latest) / 2, latest - _MOST_LEAD)
    experiment.store.add_head(record.repository, record.branch, head)
    return head.time


def _gap_for(commit: str, graph: Graph, heads: list[Head], before: float) -> tuple[float, float]:
    """The times between which a past commit goes: just before the first head that has it.

    Its date cannot say, since a head is swept some time after it was committed, and a commit may
    be merged long after.
    """
    holders = {commit}
    for each in reversed(list(graph.parents)):
        if not holders.isdisjoint(graph.parents[each]):
            holders.add(each)
    latest = min([before, *(head.time for head in heads if head.commit in holders)])
    return max((head.time for head in heads if head.time < latest), default=-math.inf), latest
