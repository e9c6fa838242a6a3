"""Checks a commit out in a view."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mgx_bisect.builders.build import BuildSpec
from mgx_bisect.builders.views.facts import LEFT_SUBMODULE, listed
from mgx_bisect.builders.views.view import BUILT, View
from mgx_bisect.git import Checkout
from mgx_bisect.git.clone import GIT_OPTIONS, Clone
from mgx_bisect.sandbox.commands import Command, Context, run
from mgx_bisect.sandbox.host import Host
from mgx_bisect.text import clip


class CheckoutError(Exception):
    """Git would stop here under `git bisect run` too."""

    def __init__(self, log: str) -> None:
        said = re.sub(r"(?m)^(error: |fatal: |Aborting$|(warning|hint): .*)", "", log)
        super().__init__(clip(" ".join(said.split())))
        self.log = log


def _forget_bytecode(view: View) -> None:
    """Python takes it for that of any source with the same size and second."""
    for path in view.stamps(BUILT):
        if path.match("__pycache__/*.pyc") and view.place(path).is_file():
            view.place(path).unlink()


def check_out(
    view: View, spec: BuildSpec, old_patch: str, context: Context
) -> tuple[dict[str, str], str]:
    """Returns facts for the observation, and the file of the patches' diff."""
    repository, clone = view.around.repository, view.around.clone
    _forget_bytecode(view)
    if not clone:
        checkout = Checkout(repository, view.place(view.top.parent))
        applied = checkout.switch(spec.commit, spec.patches)
        checkout.expose_git()
        return _patch_facts(applied), ""

    def git(*args: str) -> None:
        env = {"GIT_TERMINAL_PROMPT": "0"}
        command = Command(["git", *GIT_OPTIONS, *args], view.top, env, inherit=True)
        done = run(Host(), view.for_git(command), context)
        if done.exit_code:
            raise CheckoutError(done.output)

    if old_patch:
        git("apply", "--index", "--whitespace=nowarn", "--reverse", old_patch)
    edits = "--no-force" if spec.edits else "--force"
    git("checkout", "--quiet", "--detach", "--no-recurse-submodules", edits, spec.commit, "--")
    known = _update_submodules(view, clone, spec.commit, git)
    if not spec.patches:
        return known, ""
    draft, file = Checkout(repository, view.folder / "patching"), view.folder / "patch"
    tree, applied = draft.patched(spec.commit, spec.patches)
    known |= _patch_facts(applied)
    if not file.write_bytes(draft.diff(spec.commit, tree)):
        return known, ""
    git("apply", "--index", "--whitespace=nowarn", str(file))
    return known, str(file)


def _patch_facts(applied: tuple[str, ...]) -> dict[str, str]:
    return {"patches": ", ".join(applied)} if applied else {}


def _update_submodules(
    view: View, clone: Clone, commit: str, git: Callable[..., None]
) -> dict[str, str]:
    def update(*left: str) -> None:
        skipped = (f":(exclude,literal){path}" for path in left)
        git("submodule", "-q", "update", "--checkout", "--recursive", "--no-fetch", ".", *skipped)

    used, has_any = clone.submodules(), view.around.repository.read(commit, ".gitmodules")
    moved = clone.moved_submodules() if used else []
    # Git leaves a submodule's files behind in commits from before it. Its oldest are the closest.
    for name in used.keys() - moved:
        if pin := clone.first_pin(name, commit):
            with suppress(CheckoutError):
                git("-C", name, "checkout", "--quiet", "--detach", pin, "--")
    try:
        if has_any:
            update(*moved)
    except CheckoutError:
        shallow = [name for name, each in used.items() if each.is_shallow()]
        update(*moved, *shallow)
        return listed(LEFT_SUBMODULE, map(Path, shallow))
    return {}
