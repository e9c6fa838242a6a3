"""What a sweep will replay: its cases, their forms and architectures, and its branches."""

from collections.abc import Callable, Iterator
from pathlib import Path

from mgx_bisect.cases import library
from mgx_bisect.cases.case import Case
from mgx_bisect.errors import BadInputError, suggest
from mgx_bisect.forms.selected import FILE_NAME
from mgx_bisect.git import Repository
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.migraphx.revisions import Resolver
from mgx_bisect.options import Settings
from mgx_bisect.sweep.settings import SweepSettings
from mgx_bisect.toolchains.toolchain import Target


def case_folders(settings: SweepSettings, workspace: Workspace) -> dict[str, Path]:
    """By name. No case is read yet, so that one that is malformed does not stop the rest."""
    stored = library.stored(workspace.home)
    if not settings.cases:
        repeats = workspace.store.reduced_by_sweeps()  # each shows the bug of another case
        return {name: folder for name, folder in stored.items() if name not in repeats}
    folders: dict[str, Path] = {}
    for given in settings.cases:
        for name, folder in _folders(given, stored).items():
            if folders.setdefault(name, folder.resolve()) != folder.resolve():
                raise BadInputError(
                    f"Two cases are named '{name}': {folders[name]} and {folder}. Rename one."
                )
    return folders


def _folders(given: str, stored: dict[str, Path]) -> dict[str, Path]:
    path = Path(given).expanduser().resolve()
    path = path.parent if path.name == FILE_NAME else path
    if (path / FILE_NAME).is_file():
        return {path.name: path}
    if found := library.folders_in(path):
        return found
    if given in stored:
        return {given: stored[given]}
    if path.is_dir():
        raise BadInputError(f"{given} holds no case: none of its folders has a {FILE_NAME}.")
    raise BadInputError(f"'{given}' is neither a folder nor a stored case.{suggest(given, stored)}")


def forms(
    case: Case, settings: SweepSettings, with_default: Callable[[Settings], Settings] | None = None
) -> Iterator[Settings]:
    """The arguments of `run` for each form and GPU that the case is swept on."""
    if with_default and not (settings.targets or settings.gpus):
        unchosen = settings.for_run(case.folder, "gpu", None).changed(target=None)
        if (chosen := with_default(unchosen)).gpu:
            yield chosen
            return
    targets = settings.targets or (("gpu",) if settings.gpus else (case.select().target,))
    for target in dict.fromkeys(map(Target, targets)):
        if target in case.forms:
            gpus = settings.gpus if target is Target.GPU else ()
            for gpu in dict.fromkeys(gpus or (None,)):
                yield settings.for_run(case.folder, target, gpu)


def main_branch(repository: Repository) -> str:
    """By the name that `--branch` would give it, so that both have one history."""
    name = repository.mainline.rpartition("/")[2]
    if name != "HEAD":
        return name
    commit = repository.find(repository.mainline)
    usual = (each for each in ("main", "master") if commit in _copies(repository, each))
    return next(usual, repository.mainline)


def tip(repository: Repository, branch: str) -> str:
    """`git fetch` leaves a local branch behind, so that counts only if it is ahead."""
    copies = _copies(repository, branch)
    best, *others = copies or [Resolver(repository, refreshed=True).resolve(branch)[0]]
    for commit in others:
        if commit != best and best in repository.graph(commit).parents:
            best = commit
    return best


def _copies(repository: Repository, branch: str) -> list[str]:
    places, refs = ("remotes/upstream", "remotes/origin", "heads"), repository.refs()
    return list(filter(None, (refs.get(f"refs/{place}/{branch}") for place in places)))
