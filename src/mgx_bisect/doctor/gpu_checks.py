"""The checks of `mgx-bisect doctor --gpu`, which take the same path as a bisection."""

from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.doctor.tiny_model import write_case
from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.lab.observer import Observer
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.migraphx.revisions import Resolver
from mgx_bisect.options import Settings
from mgx_bisect.replays.installed import Installed, InstalledCase
from mgx_bisect.search.evidence import excerpt
from mgx_bisect.setup.arguments import Setup, resolve
from mgx_bisect.setup.case_selection import driver_case
from mgx_bisect.text import short
from mgx_bisect.toolchains.toolchain import Target


def require_sound_options(settings: Settings) -> Setup:
    """A mistyped option is bad input, and not a problem of the machine."""
    settings = settings.changed(target=Target.GPU.value)
    return Setup.of(settings, driver_case(settings))


def devices(settings: Settings) -> str:
    return require_sound_options(settings).require_device()


def tiny_model(
    settings: Settings, revision: str | None, image: str | None, workspace: Workspace
) -> str:
    """Compile it for the GPU, run it, and compare its output with the reference target's."""
    with workspace.home.scratch() as folder:
        write_case(folder, python=not image)
        setup = resolve(settings.changed(case=str(folder), target=Target.GPU.value), workspace)
        case = setup.case
        if image:
            with workspace.working() as context:
                installed = Installed.in_image(image, workspace.home, context)
            observer = Observer(InstalledCase(workspace, installed, settings, case))
        else:
            experiment = setup.open(workspace)
            repository = experiment.repository
            commit, _ = Resolver(repository).resolve(revision or repository.mainline)
            workspace.say(f"Building {short(commit)} and its dependencies, unless they are kept.")
            experiment.prepare()
            observer = Observer(experiment, commit)
        tally = observer.replay()
    assert tally.shown
    if tally.verdict is not Verdict.GOOD:
        raise BrokenEnvironmentError(f"{tally.verdict}: {tally.reason}\n{excerpt(tally)}")
    facts = tally.shown.facts
    rocm = f", ROCm {facts['rocm']}" if "rocm" in facts else ""
    what = image or short(tally.shown.commit)
    gpu = f"a virtual {facts['architecture']}" if case.virtual else facts["architecture"]
    return f"its output on {gpu} matches the reference ({what}{rocm})"
