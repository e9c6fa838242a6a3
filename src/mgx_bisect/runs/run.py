"""`mgx-bisect run`, as a function."""

import time
from collections.abc import Callable, Sequence

from mgx_bisect.bisect.answers import Question
from mgx_bisect.builders.rocm import rocm_of
from mgx_bisect.builders.sandbox import Task
from mgx_bisect.builders.toolchain import Target
from mgx_bisect.cases.case import Repro
from mgx_bisect.git import Repository
from mgx_bisect.home import Home
from mgx_bisect.lab import Lab, LocalLab
from mgx_bisect.result import Result, Revision, Settings
from mgx_bisect.runs import setup
from mgx_bisect.runs.bisection import Bisection
from mgx_bisect.runs.experiment import Experiment
from mgx_bisect.runs.outcome import describe
from mgx_bisect.runs.repros import choose_repro
from mgx_bisect.runs.watcher import Watcher
from mgx_bisect.store import Store
from mgx_bisect.text import short

LabFactory = Callable[[Home, Repository], Lab]


def open_experiment(
    settings: Settings, home: Home, watcher: Watcher, lab: LabFactory = LocalLab
) -> Experiment:
    """Checks the case and opens the repository. Nothing is built yet."""
    repro = choose_repro(settings, home)
    setup.read_patches(settings), setup.choose_toolchain(settings, repro)  # fail before a clone
    watcher.working("", "opening the repository (the first clone takes a while)")
    repository = Repository.open(settings.repo or ("." if settings.command else None), home)
    watcher.working("", None)
    return make_experiment(settings, repro, repository, lab(home, repository), Store(home))


def ready_experiment(
    settings: Settings,
    repro: Repro,
    repository: Repository,
    lab: Lab,
    commits: Sequence[str],
    store: Store,
    watcher: Watcher | None = None,
) -> Experiment:
    """Prepared to observe these commits: on the ROCm that they share, else each on its own."""
    experiment = make_experiment(settings, repro, repository, lab, store)
    if experiment.follows and len(named := {rocm_of(repository, c) for c in commits}) == 1:
        experiment = experiment.holding(*named)
    prepare(experiment, settings, watcher or Watcher())
    return experiment


def make_experiment(
    settings: Settings, repro: Repro, repository: Repository, lab: Lab, store: Store
) -> Experiment:
    toolchain = setup.choose_toolchain(settings, repro)
    if repro.target is Target.GPU:
        toolchain = setup.for_offered_gpu(toolchain, settings, lab.architectures())
    gpu, follows = setup.gpu_index(settings), setup.leaves_rocm_open(toolchain)
    patches = setup.read_patches(settings)
    return Experiment(store, repository, lab, repro, toolchain, patches, gpu, follows)


def ask(
    experiment: Experiment, settings: Settings, watcher: Watcher
) -> tuple[Question, dict[str, Revision]]:
    """Resolve the revisions, and say what each turned out to be."""
    question, revisions = setup.pose(settings, experiment.repro, experiment.repository)
    commits = experiment.repository.commits(revision.commit for revision in revisions.values())
    for name, revision in revisions.items():
        commit = commits[revision.commit]
        watcher.say(
            f"{name}: {revision.given} is {short(commit.sha)} "
            f"({revision.how}; {commit.date[:10]}) {commit.subject}"
        )
    return question, revisions


def prepare(experiment: Experiment, settings: Settings, watcher: Watcher) -> None:
    experiment.prepare(Task(progress=lambda doing: watcher.working("", doing)))
    watcher.working("", None)
    if settings.fresh:
        experiment.store.start_afresh(experiment.subject)


def investigate(
    experiment: Experiment,
    question: Question,
    revisions: dict[str, Revision],
    settings: Settings,
    watcher: Watcher,
) -> Result:
    """Search, and store the result as a run."""
    started = time.time()
    prepare(experiment, settings, watcher)
    with experiment.store.new_run(experiment.repro.name) as number:
        bisection = Bisection(experiment, question, settings, watcher)
        result = describe(bisection, bisection.run(), number, settings, revisions, started)
        experiment.store.save(result)
    return result


def run(
    settings: Settings, home: Home, watcher: Watcher | None = None, lab: LabFactory = LocalLab
) -> Result:
    watcher = watcher or Watcher()
    experiment = open_experiment(settings, home, watcher, lab)
    return investigate(experiment, *ask(experiment, settings, watcher), settings, watcher)
