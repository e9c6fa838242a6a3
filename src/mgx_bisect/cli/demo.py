"""`demo`."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from mgx_bisect.cli import options
from mgx_bisect.cli.output import watching
from mgx_bisect.home import Home, lock, remove_tree
from mgx_bisect.options import FLAGS, Settings

if TYPE_CHECKING:
    from mgx_bisect.cli.view import ProgressView
    from mgx_bisect.practice import Practice

# The branch's head on each night. The last brings one case's break and the other's fix.
# The others lie close together, so that they cost little to build.
_NIGHTS = (113, 114, 115, 116, 117, 167)
_BRANCH = "nightly"


@options.taking("base_image", "jobs", builder="Where to build. [default: local]")
def demo(
    sweep: Annotated[
        bool, Option("--sweep", help="Show several nightly sweeps, and their dashboard.")
    ] = False,
    as_json: options.Json = False,
    *,
    given: options.Given,
) -> None:
    """Show the tool at work on a small generated compiler.

    It takes a bug report to its commit, hunk and reduced model, with no network and no Docker.
    """
    shared = {"builder": "local"} | {name: given[name] for name in given.keys() & FLAGS.keys()}
    if sweep:
        _sweep(shared, as_json)
    else:
        _bisect(shared, as_json)


@contextmanager
def _practice_repository() -> Iterator[tuple[Home, "Practice", "ProgressView"]]:
    from mgx_bisect import practice

    home = Home.find()
    with lock(home.lock_file("demo")), watching() as view:
        # Its stored runs need it, so it is not in the cache. The manual's path is a link to it.
        remove_tree((folder := home.data / "demo-practice") / "repo.git")
        made = practice.create(folder)
        if not (link := home.cache / "practice").is_symlink():
            remove_tree(link)
            link.symlink_to(folder)
        view.say(
            f"This is a practice repository, not MIGraphX: a generated compiler with "
            f"{len(made.commits)} commits and planted bugs, built as MIGraphX is."
        )
        yield home, made, view


def _bisect(shared: dict[str, Any], as_json: bool) -> None:
    from mgx_bisect.cli.case_input import with_case
    from mgx_bisect.cli.run import finish
    from mgx_bisect.lab.workspace import Workspace
    from mgx_bisect.reports import formats
    from mgx_bisect.run.culprit_search import run
    from mgx_bisect.run.report_trial import BadRevisions

    with _practice_repository() as (home, made, view):
        report, repo = str(made.report), str(made.repo)
        where = ["--repo", repo, "--builder", shared["builder"], "--trust"]
        view.say(shlex.join(["mgx-bisect", "run", report, *where, "--explain", "--reduce"]))
        settings = Settings(
            case=report, repo=repo, fresh=True, trust=True, explain=True, reduce=True, **shared
        )
        workspace = Workspace(home, view)
        check = BadRevisions(settings, workspace).check
        result = run(with_case(settings, {}, view.say, check), workspace)
        if result.reduced:
            # Among the user's own cases, it would be swept on MIGraphX.
            remove_tree(made.report.parent / result.reduced.case)
            moved = shutil.move(home.cases / result.reduced.case, made.report.parent)
            result.reduced = result.reduced.model_copy(update={"case": moved})
            workspace.store.save(result)
            view.say(f"The demo keeps its reduced case apart from yours, in {moved}")
    page = formats.write_page(result, workspace.store)
    try:
        finish(result, as_json)
    finally:
        print(f"HTML report: {page}", file=sys.stderr if as_json else sys.stdout)


def _sweep(shared: dict[str, Any], as_json: bool) -> None:
    from mgx_bisect.cli.sweep import show
    from mgx_bisect.git import import_history
    from mgx_bisect.lab.workspace import Workspace
    from mgx_bisect.sweep.run import sweep
    from mgx_bisect.sweep.settings import SweepSettings

    with _practice_repository() as (home, made, view):
        # A store of its own keeps the practice cases out of the user's `status` and dashboard.
        apart = Home(home.data / "demo-sweep", home.cache)
        remove_tree(apart.data)
        cases = tuple(str(made.cases / name) for name in ("practice-fusion", "practice-layout"))
        for night, position in enumerate(_NIGHTS, 1):
            view.say(f"Night {night} of {len(_NIGHTS)}")
            move = f"reset refs/heads/{_BRANCH}\nfrom {made.commits[position]}\n"
            import_history(made.repo, move.encode(), _BRANCH)
            where = {"repo": str(made.repo), "branches": (_BRANCH,), "cases": cases}
            summary = sweep(SweepSettings.model_validate(shared | where), Workspace(apart, view))
        view.say(
            f"To look further: MGX_BISECT_HOME={shlex.quote(str(apart.data))} mgx-bisect status"
        )
    show(summary, as_json)
    if as_json:
        print(f"Dashboard: {summary.dashboard}", file=sys.stderr)
    # The regression is planted, so only a fault of the machine makes the demo fail.
    problems = summary.sweep.problems if summary.sweep else []
    raise Exit(max((problem.exit_code for problem in problems), default=0))
