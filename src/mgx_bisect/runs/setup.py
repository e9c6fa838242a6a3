"""Checks what the user asked for and turns it into an experiment and a question. Builds nothing."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from mgx_bisect.bisect.answers import Question
from mgx_bisect.builders.build import Recipe
from mgx_bisect.builders.devices import ARCHITECTURE, NoGpuError, suitable
from mgx_bisect.builders.rocm import release, stream_of
from mgx_bisect.builders.toolchain import Builder, Target, Toolchain
from mgx_bisect.cases.case import Repro
from mgx_bisect.errors import BadInputError
from mgx_bisect.git import Patch, Repository
from mgx_bisect.home import Home
from mgx_bisect.lab import Lab
from mgx_bisect.result import Revision, Settings
from mgx_bisect.revisions import OLDEST_SUPPORTED, Resolver
from mgx_bisect.runs.experiment import Experiment, pointing_to_host
from mgx_bisect.runs.repros import find_case
from mgx_bisect.store import Store
from mgx_bisect.text import short


def choose_toolchain(settings: Settings, repro: Repro) -> Toolchain:
    """A bare command runs on the host unless told otherwise, as it would under `git bisect run`."""
    default = Builder.LOCAL if settings.command and not settings.base_image else Builder.DOCKER
    recipe, on_gpu = repro.form.recipe(repro.base), repro.target is Target.GPU
    requirements = requirements_of(repro)
    module = isinstance(recipe, Recipe) and (on_gpu or "migraphx_py" in recipe.targets)
    python = module or bool(requirements)
    rocm, arch = settings.rocm and release(settings.rocm), named_architecture(settings)
    builder = Builder(settings.builder or default)
    if rocm and builder is Builder.DOCKER and not settings.base_image:
        stream_of(rocm)
    if not on_gpu:
        return Toolchain(
            builder, Target.HOST, settings.base_image, None, None, python, requirements
        )
    return Toolchain(builder, Target.GPU, settings.base_image, rocm, arch, python, requirements)


def requirements_of(repro: Repro) -> tuple[str, ...]:
    for text in repro.form.pip_requirements():
        try:
            Requirement(text)
        except InvalidRequirement as error:
            raise BadInputError(
                f"{repro.name}: '{text}' is not a Python requirement such as onnx>=1.16."
            ) from error
    return tuple(sorted(repro.form.pip_requirements()))


def gpu_index(settings: Settings) -> int | None:
    return int(settings.gpu) if settings.gpu and settings.gpu.strip().isdecimal() else None


def named_architecture(settings: Settings) -> str | None:
    gpu = settings.gpu if gpu_index(settings) is None else None
    for flag, text in (("--gpu takes an index or", gpu), ("--gpu-arch takes", settings.gpu_arch)):
        if text is not None and not ARCHITECTURE.fullmatch(text.strip().lower()):
            raise BadInputError(f"{flag} an architecture such as gfx942, not '{text}'.")
    names = [text.strip().lower() for text in (settings.gpu_arch, gpu) if text]
    if len({name.partition(":")[0] for name in names}) > 1:
        raise NoGpuError(
            f"Kernels for {names[0]} cannot run on a {names[1]}. Leave out --gpu-arch."
        )
    return names[0] if names else None


def _for_offered_gpu(toolchain: Toolchain, settings: Settings, offered: Sequence[str]) -> Toolchain:
    """With the architecture of the GPU that will run it, unless one was named or there is none."""
    index = gpu_index(settings) or 0
    if toolchain.arch or index >= len(offered):
        return toolchain
    return replace(toolchain, arch=offered[index])


def leaves_rocm_open(toolchain: Toolchain) -> bool:
    """Whether the ROCm is for the commits to say: none was named, and none comes with the place."""
    in_container = toolchain.target is Target.GPU and toolchain.builder is Builder.DOCKER
    return in_container and not (toolchain.rocm or toolchain.base_image)


def with_implied_target(settings: Settings, home: Home, searching: bool = False) -> Settings:
    """An option or a --file that only the GPU form takes chooses that form. A search of a case
    with two forms uses both, so there such an option chooses nothing."""
    options = any((settings.rocm, settings.gpu, settings.gpu_arch))
    if searching and settings.target == Target.HOST and (options or settings.descend):
        raise BadInputError("--rocm, --gpu, --gpu-arch and --descend do not go with --target host.")
    if settings.target or not (options or settings.file):
        return settings
    forms = find_case(settings.case, settings, home).forms if settings.case else {}
    names = {text.partition("=")[0] for text in settings.file}
    fitting = [target for target, form in forms.items() if names <= form.files.keys()]
    implied = fitting == [Target.GPU] or (options and not (searching and len(forms) > 1))
    return settings.model_copy(update={"target": Target.GPU.value}) if implied else settings


def require_gpu(settings: Settings, repro: Repro) -> None:
    """For a GPU form, raise unless this machine has the GPU. It costs no clone and no image."""
    if repro.target is Target.GPU:
        toolchain = choose_toolchain(settings, repro)
        with pointing_to_host(repro):
            suitable(toolchain.arch, gpu_index(settings), toolchain.builder is Builder.DOCKER)


def make_experiment(
    settings: Settings, repro: Repro, repository: Repository, lab: Lab, store: Store
) -> Experiment:
    toolchain = choose_toolchain(settings, repro)
    if repro.target is Target.GPU:
        toolchain = _for_offered_gpu(toolchain, settings, lab.architectures())
    gpu, follows = gpu_index(settings), leaves_rocm_open(toolchain)
    return Experiment(
        store, repository, lab, repro, toolchain, read_patches(settings), gpu, follows
    )


def read_patches(settings: Settings) -> tuple[Patch, ...]:
    return tuple(Patch.read(Path(name)) for name in settings.patch)


def choose_revisions(
    settings: Settings, repro: Repro, resolver: Resolver, head: str
) -> dict[str, Revision]:
    given = {
        "good": settings.good or repro.form.good,
        "bad": settings.bad or repro.form.bad or head,
    }
    if settings.since and not settings.good:
        given = {"since": settings.since, "bad": given["bad"]}
    revisions = {}
    for name, text in given.items():
        if text:
            commit, how = resolver.resolve(text)
            revisions[name] = Revision(given=text, commit=commit, how=how)
    return revisions


def pose(
    settings: Settings, repro: Repro, repository: Repository
) -> tuple[Question, dict[str, Revision]]:
    if not 0.5 <= settings.confidence <= 0.999999:
        raise BadInputError(f"--confidence is from 0.5 to 0.999999, not {settings.confidence}.")
    resolver = Resolver(repository)
    head = "HEAD" if settings.command and not repository.url else repository.mainline
    revisions = choose_revisions(settings, repro, resolver, head)
    commits = {name: revision.commit for name, revision in revisions.items()}
    good, bad = commits.get("good"), commits["bad"]
    if good == bad:
        raise BadInputError(f"The good and the bad revision are the same commit, {short(bad)}.")
    oldest = commits.get("since") or (None if good else repository.find(OLDEST_SUPPORTED))
    # The mainline is there so that an untestable end has neighbours on both sides.
    tips = filter(None, [good, bad, oldest, repository.find(repository.mainline)])
    graph = repository.graph(*tips)
    other = good or oldest
    base = graph.merge_base(other, bad) if other else None
    if other and base is None:
        raise BadInputError(
            f"{short(other)} and {short(bad)} share no history. If the clone is shallow, deepen it."
        )
    if settings.since and not good and base == bad:
        raise BadInputError(f"--since {settings.since} is not older than the bad revision.")
    skipped = frozenset(commit for text in settings.skip for commit in resolver.resolve_range(text))
    floor = None if good else base
    question = Question(graph, bad, good, floor, skipped, settings.confidence, settings.exhaustive)
    return question, revisions
