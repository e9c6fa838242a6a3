"""One case, in one form, on one branch: each step of its sweep, stored as soon as it is done."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.migraphx.revisions import Resolver
from mgx_bisect.options import Settings
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.store.result import Result
from mgx_bisect.store.sweep_records import CaseRecord
from mgx_bisect.store.sweep_status import Change, ChangeKind, Head, Release
from mgx_bisect.sweep import backfill
from mgx_bisect.sweep.lab import BuildSearches
from mgx_bisect.sweep.questions import TransitionSearch
from mgx_bisect.sweep.record_update import RecordUpdate
from mgx_bisect.sweep.samples import Sampler, StaleError
from mgx_bisect.sweep.transitions import change_of
from mgx_bisect.text import digest

_ONLY_HINTS = {"bad", "maybe_bad", "note", "suspects", "watch"}


@dataclass
class CaseSweep:
    record: CaseRecord
    head: Head
    experiment: Experiment
    own_rocm: bool  # whether a release is tried on the ROCm that it names
    settings: Settings
    sweep: int
    channels: Sequence[str]
    build_searches: BuildSearches = field(default_factory=dict)
    follows_up: bool = False  # whether a new regression is to be explained or reduced

    @property
    def _conditions(self) -> str:
        form = self.experiment.case.form
        left_out = _ONLY_HINTS | (form.ADDED - form.model_fields_set)
        return digest(self.experiment.subject, form.model_dump(exclude=left_out))

    @property
    def up_to_date(self) -> bool:
        record = self.record
        return (record.time, record.conditions) == (self.head.time, self._conditions)

    def update(self, may_search: bool) -> None:
        def step(search: TransitionSearch) -> None:
            done = RecordUpdate.to(self.head, search, self.record, self._conditions)
            if done.transitions:
                done.record.news_of = self.sweep
            changes = [change_of(transition, done.record) for transition in done.transitions]
            done.record.to_follow_up += [
                run
                for each in changes
                if self.follows_up and each.regression and each.kind is not ChangeKind.UNBUILDABLE
                if each.culprit and (run := each.cases[0].run)
            ]
            self.save(done.record, changes, self.channels)

        if not self.up_to_date:
            self._searching(step, may_search)

    def follow_up(self, steps: Callable[[Result], Result]) -> None:
        store = self.experiment.store
        for run in self.record.to_follow_up:
            result = steps(store.result(run))
            needed = result.hunks.needed if result.hunks and result.hunks.complete else []
            places = [hunk.place for hunk in needed]
            store.add_findings(run, places, result.reduced.case if result.reduced else None)
            self.save(self.record.model_copy(update={"to_follow_up": self.record.to_follow_up[1:]}))

    def take_culprit_from_run(self) -> None:
        for result in backfill.breaks_found_by_run(self.experiment, self.record):
            sampler = self._sampler(self.experiment)
            for of_run in map(sampler.of, self._experiments_of(result)):
                if record := backfill.with_culprit_of(result, of_run, sampler, self.record):
                    return self.save(record)

    def _experiments_of(self, result: Result) -> list[Experiment]:
        """Where a run's observations may be. Older commits need not have had the head's ROCm."""
        if not (self.own_rocm and (rocm := result.environment.get("rocm"))):
            return [self.experiment]
        held = self.experiment.with_rocm(rocm)
        try:
            held.lab.identity(held.toolchain, Context(may_build=False))
        except BrokenEnvironmentError:  # its image is gone, and is not built again for this
            return []
        return [held, self.experiment.with_own_rocms()]

    def fill_in(self, since: str) -> None:
        self._searching(lambda search: self.save(*backfill.fill_in(search, self.record, since)))

    def try_releases(self, releases: list[Release]) -> None:
        experiment = self.experiment.with_own_rocms() if self.own_rocm else self.experiment
        for record in backfill.try_releases(self._sampler(experiment), self.record, releases):
            self.save(record)

    def save(
        self, record: CaseRecord, changes: Sequence[Change] = (), channels: Sequence[str] = ()
    ) -> None:
        if record != self.record or changes:
            self.experiment.store.save_case_record(record, changes, channels)
            self.record = record

    def _sampler(self, experiment: Experiment) -> Sampler:
        sampler = Sampler(experiment, self.record.passed_at)
        sampler.compare_with(self._good_commits())
        return sampler

    def _good_commits(self) -> Iterator[str]:
        """The most trusted first."""
        if good := self.experiment.case.form.good:
            yield Resolver(self.experiment.repository, refreshed=True).resolve(good)[0]
        yield from filter(None, [self.record.passed_at, self.head.commit])

    def _searching(self, step: Callable[[TransitionSearch], None], may_search: bool = True) -> None:
        while True:
            sampler = self._sampler(self.experiment)
            search = TransitionSearch(sampler, self.settings, may_search, self.build_searches)
            try:
                return step(search)
            except StaleError:
                self.experiment.workspace.say(
                    f"{self.record.label}: an earlier head no longer does what it did, "
                    "so what was seen before is set aside."
                )
                self.experiment.store.start_afresh(self.experiment.subject)
                self.experiment = replace(self.experiment)  # without what it has cached
