"""Tests cases on one MIGraphX, with no search: at a commit, in an image, or under a prefix."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from mgx_bisect.bisect.observations import Observation, Tally, Verdict
from mgx_bisect.bisect.sampling import Standard, sample
from mgx_bisect.cases import library
from mgx_bisect.cases.case import Case
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.execution import require_judgeable
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.home import Home, write_atomically
from mgx_bisect.lab.watcher import Watcher
from mgx_bisect.replays.installed import Installed
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.search.results import log_text
from mgx_bisect.setup.arguments import Setup, resolve
from mgx_bisect.setup.case_selection import is_virtual
from mgx_bisect.setup.questions import resolve_aloud
from mgx_bisect.store.result import Settings
from mgx_bisect.toolchains.toolchain import Target


def settle(
    case: SelectedCase, observe: Callable[[], Observation], any_failure: bool = False
) -> Tally:
    """With nothing known of the failure, that takes one run, unless it times out."""
    return sample(case.form.oracle(any_failure).tally, observe, [], Standard())


@dataclass(frozen=True)
class Replayed:
    case: SelectedCase
    tally: Tally
    virtual_gpu: str | None  # its architecture
    notes: Sequence[str]
    log: Path

    @property
    def verdict(self) -> Verdict:
        return self.tally.verdict

    @property
    def reason(self) -> str:
        return self.tally.reason


@dataclass(frozen=True)
class Replays:
    settings: Settings
    at: str | None
    image: str | None
    prefix: Path | None
    home: Home
    watcher: Watcher

    def __post_init__(self) -> None:
        if sum(place is not None for place in (self.at, self.image, self.prefix)) != 1:
            raise BadInputError("Give exactly one of --at, --image and --prefix.")
        if self.at is None and (
            self.settings.rocm or self.settings.patch or self.settings.full_build
        ):
            raise BadInputError(
                "--rocm, --patch and --full-build go with --at. An installed MIGraphX is not built."
            )

    def of(self, names: Sequence[str]) -> list[Replayed]:
        """Given no cases, those that are stored and have the form that was asked for."""
        setups = self.setups(names)
        observers = self._unbuilt(setups) if self.at is None else self._built(setups, self.at)
        return list(map(self._replay, setups, observers))

    def setups(self, names: Sequence[str]) -> list[Setup]:
        can_compile = None if self.at is not None else lambda: self.installed.install.gpu
        setups = [
            resolve(
                self.settings.changed(case=name),
                self.home,
                self.watcher,
                can_compile=can_compile,
                loaded=loaded,
            )
            for name, loaded in ([(name, None) for name in names] or self._stored())
        ]
        for setup in setups:
            setup.require_device()
        return setups

    def _stored(self) -> Iterator[tuple[str, Case]]:
        virtual = is_virtual(self.settings)
        target = Target.GPU if virtual else self.settings.target
        for name in library.stored(self.home):
            case = library.find(name, self.home)
            if target and target not in case.forms:
                continue
            if virtual and (checked := case.select(Target.GPU, virtual).form.beyond_virtual_gpu()):
                self.watcher.say(f"{name} is left out: it checks {checked}, on a real GPU.")
            else:
                yield name, case

    @cached_property
    def _context(self) -> Context:
        return Context(progress=partial(self.watcher.working, ""))

    @cached_property
    def installed(self) -> Installed:
        if self.prefix:
            found = Installed.under(self.prefix, self.home)
        else:
            found = Installed.in_image(str(self.image), self.home, self._context)
        self.watcher.say(f"MIGraphX {found.facts['migraphx']} under {found.install.prefix}")
        return found

    def _unbuilt(self, setups: list[Setup]) -> list[Callable[[], Observation]]:
        installed = self.installed
        return [
            partial(installed.using(each.settings).observe, each.case, self._context)
            for each in setups
        ]

    def _built(self, setups: list[Setup], at: str) -> list[Callable[[], Observation]]:
        experiments = [setup.open(self.home, self.watcher) for setup in setups]
        commit = resolve_aloud(experiments[0].repository, at, self.watcher)
        for experiment in experiments:
            experiment.prepare(self._context)
        return [partial(experiment.observe, commit, self._context) for experiment in experiments]

    def _replay(self, setup: Setup, observe: Callable[[], Observation]) -> Replayed:
        tally = settle(setup.case, observe, setup.settings.any_failure)
        assert tally.shown
        require_judgeable(setup.case, tally)
        notes = setup.notes(self.home, self.at is not None and tally.verdict is Verdict.GOOD)
        log = self.home.data / "replays" / f"{tally.shown.id}-{tally.verdict}.log"
        write_atomically(log, log_text(tally.shown))
        return Replayed(setup.case, tally, setup.device.virtual_arch, notes, log)
