"""Finds out, by trying, what kind of view this machine can give."""

from dataclasses import replace

from mgx_bisect.builders.views.surroundings import Surroundings, mentions, walk
from mgx_bisect.builders.views.view import BUILT, RAN, Means, View
from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.sandbox.commands import Command, Context, Sandbox, run
from mgx_bisect.sandbox.host import Host
from mgx_bisect.sandbox.mounts import Mount


def _refusal(sandbox: Sandbox, command: Command, context: Context) -> str:
    try:
        return run(sandbox, command, context).output
    except BrokenEnvironmentError as error:
        return str(error)


def best_view(around: Surroundings, box: Sandbox, in_container: bool, context: Context) -> View:
    with around.home.scratch() as scratch:
        view = View(scratch.resolve(), around, Means.OVERLAYS, in_container)
        nothing = Command(["true"], scratch, readable=[scratch])
        view.make(view.top)
        refused = _refusal(box, view.shown(nothing, [BUILT, RAN]), context)
        if in_container and around.clone and not refused:
            refused = _refusal(Host(), view.for_git(nothing), context)
        if not refused:
            wide = [] if in_container else around.writable()
            trial = replace(nothing, mounts=[view.cover(f, [BUILT, RAN]) for f in wide])
            refused = _refusal(box, trial, context) if wide else ""
            view.tidy()
            return replace(view, outside=[f for f in wide if f" {f}: " not in refused])
        view.tidy()
        refused = _refusal(box, replace(nothing, mounts=[Mount(scratch, scratch)]), context)
    if refused and not in_container:
        _require_movable(around, refused)
    return replace(view, means=Means.COPY_ELSEWHERE if refused else Means.COPY)


def _require_movable(around: Surroundings, refusal: str) -> None:
    """From a copy at another path, a file that names the clone would lead back into it."""
    if not (top := around.repository.work_tree):
        return
    roots = (*around.untracked, *around.named_beside)
    files = (path for root in roots for path, _ in walk(root, around.own) if path.suffix != ".pyc")
    naming = "The command" if str(top) in around.text else None
    if naming := naming or next((str(file) for file in files if mentions(file, top)), None):
        raise BrokenEnvironmentError(
            f"{naming} names your clone's own path. To show each commit there takes a mount "
            f"namespace, and this machine gives none: {refusal.strip()}\n"
            "Allow user namespaces, or pass --builder docker."
        )
