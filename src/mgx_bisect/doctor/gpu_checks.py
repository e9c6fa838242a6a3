"""The checks of `mgx-bisect doctor --gpu`, which take the same path as a bisection."""

from functools import partial

from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.doctor.tiny_model import write_case
from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.home import Home
from mgx_bisect.lab.local import LabFactory
from mgx_bisect.lab.watcher import Watcher
from mgx_bisect.migraphx.revisions import Resolver
from mgx_bisect.replays.installed import Installed
from mgx_bisect.replays.replaying import settle
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.search.results import excerpt
from mgx_bisect.setup.arguments import Setup, resolve
from mgx_bisect.setup.case_selection import driver_case
from mgx_bisect.store.result import Settings
from mgx_bisect.text import short
from mgx_bisect.toolchains.toolchain import Target


def require_sound_options(settings: Settings) -> Setup:
    """A mistyped option is bad input, and not a problem of the machine."""
    settings = settings.changed(target=Target.GPU.value)
    return Setup.of(settings, driver_case(settings))


def devices(settings: Settings) -> str:
    return require_sound_options(settings).require_device()


def tiny_model(
    settings: Settings,
    revision: str | None,
    image: str | None,
    home: Home,
    watcher: Watcher,
    lab: LabFactory,
) -> str:
    """Compile it for the GPU, run it, and compare its output with the reference target's."""
    context = Context(progress=partial(watcher.working, ""))
    with home.scratch() as folder:
        write_case(folder, python=not image)
        setup = resolve(settings.changed(case=str(folder), target=Target.GPU.value), home)
        case = setup.case
        if image:
            observe = partial(
                Installed.in_image(image, home, context).using(settings).observe, case
            )
        else:
            experiment = setup.open(home, watcher, lab)
            repository = experiment.repository
            commit, _ = Resolver(repository).resolve(revision or repository.mainline)
            watcher.say(f"Building {short(commit)} and its dependencies, unless they are kept.")
            experiment.prepare(context)
            observe = partial(experiment.observe, commit)
        tally = settle(case, partial(observe, context))
    assert tally.shown
    if tally.verdict is not Verdict.GOOD:
        raise BrokenEnvironmentError(f"{tally.verdict}: {tally.reason}\n{excerpt(tally)}")
    facts = tally.shown.facts
    rocm = f", ROCm {facts['rocm']}" if "rocm" in facts else ""
    what = image or short(tally.shown.commit)
    if case.virtual:
        return f"it compiles for a virtual {facts['architecture']} ({what}{rocm})"
    return f"its output on {facts['architecture']} matches the reference ({what}{rocm})"
