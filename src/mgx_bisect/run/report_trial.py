"""Where `run` tries a report's candidates: at the revisions that its search will try."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path

from mgx_bisect.intake.bug_reports.candidates import Candidates
from mgx_bisect.intake.draft import Draft, Report
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.observer import Observer
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.migraphx.releases import rocm_of
from mgx_bisect.options import Settings
from mgx_bisect.search.prober import Prober
from mgx_bisect.setup.arguments import Setup, per_architecture, resolve
from mgx_bisect.setup.candidate_try import Venue
from mgx_bisect.setup.questions import failing_candidates
from mgx_bisect.setup.trial import Trial


@dataclass(frozen=True)
class BadRevisions:
    settings: Settings
    workspace: Workspace

    def check(self, candidates: Candidates, to_write: Callable[[Draft], Report]) -> Draft:
        return Trial(self, candidates, to_write).run().to_search()

    def setup(self, folder: Path) -> Setup:
        return self._setups(str(folder))[0]

    def _setups(self, case: str) -> list[Setup]:
        """One for each architecture that is to be searched."""
        settings = self.settings.changed(case=case)
        every = per_architecture(settings, self.workspace).values() or [settings]
        return [resolve(each, self.workspace, searching=True) for each in every]

    def venues(self, setup: Setup) -> list[Venue]:
        setups = self._setups(str(setup.case.folder))
        venues = zip_longest(*(self._venues(each, len(setups) > 1) for each in setups))
        return [venue for together in venues for venue in together if venue]

    def _venues(self, setup: Setup, names_gpu: bool) -> Iterator[Venue]:
        if self.workspace.is_local:
            setup.require_device()
        experiment = setup.open(self.workspace)
        gpu = f" on {experiment.toolchain.arch}" if names_gpu else ""
        for revision in failing_candidates(setup.settings, setup.case, experiment.repository):
            observer = partial(_observer, experiment, revision.commit)
            yield Venue(f"at {revision.given}{gpu}", observer, revision.given)


def _observer(experiment: Experiment, commit: str) -> Observer:
    """It builds as the search will, which then finds the build and the run."""
    if experiment.own_rocms:
        experiment = experiment.with_rocm(rocm_of(experiment.repository, commit))
    experiment.prepare()
    prober = Prober(experiment, commit, experiment.case.form.oracle(), jobs=1)
    return Observer(prober.experiment, commit, "trying the report", exact=False, kernels=True)
