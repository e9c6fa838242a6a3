"""`run`."""

import sys
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from typer import Argument, Option
from typer.core import TyperCommand

from mgx_bisect.cli import options
from mgx_bisect.cli.labs import open_lab
from mgx_bisect.cli.output import print_json, say, watching
from mgx_bisect.cli.plan import show_plan
from mgx_bisect.cli.sources import with_case
from mgx_bisect.home import Home

if TYPE_CHECKING:
    from mgx_bisect.lab.local import LabFactory
    from mgx_bisect.run.dry_run import SearchPlan
    from mgx_bisect.store.result import Result, Settings


class RunCommand(TyperCommand):
    """Keeps what follows `--` apart, which the parser would run together with the case's name."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[at + 1 :]
        options.refuse_repeats(args[:at], "--bad", "--since")
        return super().parse_args(ctx, args[:at])


@options.with_settings(*options.BUILD, *options.CASE, last=options.VARIANT)
def run(
    context: typer.Context,
    case: Annotated[str | None, Argument(help=options.CASE_HELP)] = None,
    good: Annotated[
        list[str] | None,
        Option(
            metavar="REV",
            help="A revision where the case passes. It can be repeated. [default: the case's, "
            "else the search steps back to find one]",
        ),
    ] = None,
    bad: Annotated[
        str | None,
        Option(
            metavar="REV",
            help="A revision where the case fails. [default: the case's, else the newest commit]",
        ),
    ] = None,
    since: Annotated[
        str | None, Option(metavar="REV", help="Look for a good revision no further back.")
    ] = None,
    skip: Annotated[list[str] | None, Option(metavar="REV|A..B", help="Do not test these.")] = None,
    repo: options.Repo = None,
    build: options.Build = None,
    *,
    settings: "Settings",
    watch: Annotated[
        list[str] | None,
        Option(
            metavar="GLOB",
            help="Name the files that can affect the case. Commits that change none of them are "
            "tried last.",
        ),
    ] = None,
    suspect: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Try commits that change these files first.")
    ] = None,
    confidence: Annotated[
        float,
        Option(
            help="A flaky case can pass by luck, so passing commits are run again until the answer "
            "is this likely to be right."
        ),
    ] = 0.99,
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
    exhaustive: Annotated[
        bool,
        Option(
            "--exhaustive",
            help="Where many commits in a row cannot be tested, try them all, not a sample.",
        ),
    ] = False,
    descend: Annotated[
        bool,
        Option(
            "--descend",
            help="If the commit found changes the version of a dependency, such as rocMLIR, go on "
            "to search that dependency's commits.",
        ),
    ] = False,
    quick: Annotated[bool, Option("--quick", help="Stop at the provisional answer.")] = False,
    fresh: Annotated[bool, Option("--fresh", help="Reuse no earlier test results.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and build nothing.")] = False,
    as_json: options.Json = False,
    first_parent: Annotated[
        bool, Option("--first-parent", help="Do not search the branches that merges bring in.")
    ] = False,
    find_fix: Annotated[
        bool,
        Option(
            "--find-fix",
            help="Then test the head of develop and, if the bug is gone there, find the fix.",
        ),
    ] = False,
    explain: Annotated[
        bool,
        Option(
            "--explain",
            help="Then find the pass and the hunks of the culprit that matter, and try a revert.",
        ),
    ] = False,
    reduce: Annotated[
        bool,
        Option(
            "--reduce", help="Then shrink the model to a small one that shows the same regression."
        ),
    ] = False,
    from_log: options.FromLog = None,
    repro: options.Repro = None,
    model: options.Model = None,
    passes: options.Passes = None,
    precision: options.Precision = None,
    env: options.Env = None,
    arch: options.Arch = None,
) -> None:
    """Find the commit that broke, or fixed, a case or a command.

    The search builds and tests commits between a good and a bad revision. Its output calls one
    such test a probe. REV is a sha, branch, tag, GitHub URL, pull request such as '#4482', ROCm
    release, date, or the version line that migraphx-driver prints.

    To search any other repository, give a command after -- in place of a case. Its exit code 0
    means good, 125 to 127 mean that the commit cannot be tested, and any other means bad.
    """
    given = options.given(locals())
    settings = settings.changed(command=tuple(context.meta["command"]))
    # After a question the command starts again, and need not repeat itself.
    settings = with_case(settings, given, context.meta.setdefault("say", cache(say)))
    from mgx_bisect.setup.arguments import per_architecture

    with open_lab(settings.scheduler) as lab:
        if searches := per_architecture(settings, Home.find(), lab):
            _run_each(searches, lab, dry_run, as_json)
        elif dry_run:
            show_plan(_plan(settings, lab), as_json)
        else:
            finish(_run(settings, lab), as_json)


def _run_each(
    searches: dict[str, "Settings"], lab: "LabFactory", dry_run: bool, as_json: bool
) -> None:
    from mgx_bisect.reports.privacy import Censor

    answers: dict[str, Any] = {}
    for arch, settings in searches.items():
        print(f"On {arch}:", file=sys.stderr if as_json else sys.stdout, flush=True)
        answers[arch] = (_plan if dry_run else _run)(settings, lab)
        if not as_json:
            (show_plan if dry_run else _show_result)(answers[arch], False)
    if as_json:
        results = {
            arch: Censor().model(answer).model_dump(mode="json") for arch, answer in answers.items()
        }
        print_json(architectures=results)
    if not dry_run and not all(result.culprit for result in answers.values()):
        raise typer.Exit(1)


def _run(settings: "Settings", lab: "LabFactory") -> "Result":
    from mgx_bisect.run import culprit_search

    with watching() as view:
        return culprit_search.run(settings, Home.find(), view, lab)


def finish(result: "Result", as_json: bool) -> None:
    """Print a result, and exit 1 if it has no single culprit."""
    _show_result(result, as_json)
    if not result.culprit:
        raise typer.Exit(1)


def _show_result(result: "Result", as_json: bool) -> None:
    from mgx_bisect.reports import terminal
    from mgx_bisect.reports.privacy import Censor

    if as_json:
        print(Censor().model(result).model_dump_json(indent=2))
    else:
        terminal.show(result, Console(highlight=False))


def _plan(settings: "Settings", lab: "LabFactory") -> "SearchPlan":
    from mgx_bisect.run.dry_run import dry_run

    with watching() as view:
        return dry_run(settings, Home.find(), view, lab)
