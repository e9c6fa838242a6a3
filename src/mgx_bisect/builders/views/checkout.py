"""Checks a commit out in a view."""

import re

from mgx_bisect.builders.build import BuildSpec
from mgx_bisect.builders.views.view import BUILT, View
from mgx_bisect.git import Checkout
from mgx_bisect.git.clone import GIT_OPTIONS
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
) -> tuple[tuple[str, ...], str]:
    """Returns the names of the patches that applied, and the file of their diff."""
    repository, clone = view.around.repository, view.around.clone
    _forget_bytecode(view)
    if not clone:
        checkout = Checkout(repository, view.place(view.top.parent))
        applied = checkout.switch(spec.commit, spec.patches)
        checkout.expose_git()
        return applied, ""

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
    if repository.read(spec.commit, ".gitmodules"):
        moved = (f":(exclude,literal){path}" for path in clone.moved_submodules())
        git(
            "submodule",
            "-q",
            "update",
            "--checkout",
            "--recursive",
            "--no-fetch",
            "--",
            ".",
            *moved,
        )
    if not spec.patches:
        return (), ""
    draft, file = Checkout(repository, view.folder / "patching"), view.folder / "patch"
    tree, applied = draft.patched(spec.commit, spec.patches)
    if not file.write_bytes(draft.diff(spec.commit, tree)):
        return applied, ""
    git("apply", "--index", "--whitespace=nowarn", str(file))
    return applied, str(file)
