"""Fills in what came before a track's first sweep, and which releases have its bug."""

import re
from collections.abc import Iterator

from mgx_bisect.git import Repository
from mgx_bisect.revisions import OLDEST_SUPPORTED
from mgx_bisect.runs.outcome import commit_details
from mgx_bisect.standing import Change, Head, Outcome, Release, seconds
from mgx_bisect.store import Store
from mgx_bisect.sweep.findings import change_of, origin_of
from mgx_bisect.sweep.follow import Advance
from mgx_bisect.sweep.pace import Stopwatch
from mgx_bisect.sweep.reading import Reader, Reading
from mgx_bisect.sweep.tracing import Tracer
from mgx_bisect.tracks import Mark, Track

_ROCM_RELEASE = re.compile(r"(?:rocm|therock)-\d+(?:\.\d+)+")
_ANY_RELEASE = re.compile(r".*\d.*")
_INSTANT = 0.001


def head_at(repository: Repository, commit: str, time: float | None = None) -> Head:
    info = commit_details(repository, [commit])[commit]
    time = seconds(info.date) if time is None else time
    return Head(commit=commit, time=time, date=info.date, subject=info.subject, url=info.url)


def find_releases(repository: Repository) -> list[Release]:
    """ROCm's tags or, where there are none, every tag with a number in it. The oldest first."""
    refs = repository.refs()
    tags = {r.removeprefix("refs/tags/"): c for r, c in refs.items() if r.startswith("refs/tags/")}
    pattern = _ROCM_RELEASE if any(map(_ROCM_RELEASE.fullmatch, tags)) else _ANY_RELEASE
    commits = repository.commits({commit for tag, commit in tags.items() if pattern.fullmatch(tag)})
    found = [
        Release(tag=tag, commit=commit, date=commits[commit].date)
        for tag, commit in tags.items()
        if pattern.fullmatch(tag) and commit in commits
    ]
    return sorted(found, key=lambda release: (seconds(release.date), release.tag))


def releases_since(
    repository: Repository, releases: list[Release], since: str | None
) -> list[Release]:
    oldest = since or repository.find(OLDEST_SUPPORTED)
    floor = head_at(repository, oldest).time if oldest else float("-inf")
    return [release for release in releases if seconds(release.date) >= floor]


def try_releases(reader: Reader, track: Track, releases: list[Release]) -> Iterator[Track]:
    """The track after each release that has something new to say, the newest release first."""
    for release in reversed(releases):
        footing = track.footing if track.outcome is Outcome.FLAKY else None
        reading = reader.read(release.commit, footing)
        other = reading.failures and not _has_the_bug(reader, track, reading)
        outcome = Outcome.OTHER_FAILURE if other else reading.outcome
        metric = reader.experiment.repro.form.measured()
        if metric and track.pace and outcome is Outcome.PASSING:
            slow = Stopwatch(reader, metric).too_slow(release.commit, track.pace)
            outcome = Outcome.FAILING if slow else outcome
        if track.releases.get(release.tag) is not outcome:
            track = track.model_copy(update={"releases": track.releases | {release.tag: outcome}})
            yield track


def _has_the_bug(reader: Reader, track: Track, reading: Reading) -> bool:
    """The bug is what the case expects or, failing that, how it last failed on the branch."""
    failure = reader.failure(reading)
    if failure.expect:
        return failure.signature is None
    if not (track.failed_at and reader.experiment.repository.find(track.failed_at)):
        return True
    last = reader.read(track.failed_at)
    return not last.failures or reader.alike(last, reading)


def fill_in(tracer: Tracer, track: Track, since: str) -> tuple[Track, list[Change]]:
    """Sweep from `since`, or where it left the branch, up to the track's oldest head."""
    repository, store = tracer.experiment.repository, tracer.experiment.store
    if not repository.find(track.oldest):
        return track, []
    start = repository.graph(since, track.oldest).merge_base(since, track.oldest)
    if start in (None, track.oldest):
        return track, []
    assert start
    first, *later = track.marks
    early = Advance.at(head_at(repository, start), tracer, track)
    advance = Advance.to(head_at(repository, track.oldest), tracer, early, early.conditions)
    marks, time = [], first.time
    for finding in reversed(advance.findings):
        if finding.at.commit != track.oldest:
            time = _column(store, repository, track, finding.at.commit, time)
        origin = origin_of(finding)
        outcome = finding.at.outcome
        marks.append(Mark(time=time, outcome=outcome, culprit=origin.culprit, run=origin.run))
    marks.append(Mark(time=_column(store, repository, track, start, time), outcome=early.outcome))
    joined = [] if marks[0].outcome is first.outcome else [first]
    filled = track.model_copy(deep=True)
    filled.marks, filled.oldest = [*reversed(marks), *joined, *later], start
    filled.failed_at = track.failed_at or advance.track.failed_at or early.failed_at
    if not later and advance.track.outcome is track.outcome:
        filled.origin = advance.track.origin
        if not filled.origin.culprit:
            filled.origin.since = marks[0].time
        if filled.footing and track.outcome.testable:
            filled.footing.origin = filled.origin
    # An unbuildable first head was traced when it was first swept.
    told = [finding for finding in advance.findings if not first.run or finding.at.outcome.testable]
    return filled, [change_of(finding, filled, past=True) for finding in told]


def _column(
    store: Store, repository: Repository, track: Track, commit: str, before: float
) -> float:
    """The time of the branch's head for a past commit, which is added if it is new."""
    heads = store.heads(track.repository, track.branch)
    if known := [head.time for head in heads if head.commit == commit and head.time <= before]:
        return known[-1]
    head, taken = head_at(repository, commit), {each.time for each in heads}
    head.time = min(head.time, before - _INSTANT)
    while head.time in taken:
        head.time -= _INSTANT
    store.add_head(track.repository, track.branch, head)
    return head.time
