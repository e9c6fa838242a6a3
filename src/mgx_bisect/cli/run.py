"""`run`."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from typer import Argument, Option

from mgx_bisect.cli import options
from mgx_bisect.cli.case_input import with_case
from mgx_bisect.cli.labs import open_lab, watched
from mgx_bisect.cli.output import print_json, say
from mgx_bisect.cli.plan import show_plan
from mgx_bisect.home import Home
from mgx_bisect.options import Settings, SourceOptions, names_of

if TYPE_CHECKING:
    from mgx_bisect.intake.bug_reports.candidates import Candidates
    from mgx_bisect.intake.draft import Draft, Report
    from mgx_bisect.lab.local import LabFactory
    from mgx_bisect.run.dry_run import SearchPlan
    from mgx_bisect.store.result import Result


class RunCommand(options.GroupedCommand):
    """Keeps what follows `--` apart, which the parser would run together with the case's name."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own, ctx.meta["command"] = options.split_command(args)
        options.refuse_repeats(own, "--bad", "--since")
        return super().parse_args(ctx, own)


@options.taking(*names_of(Settings), *names_of(SourceOptions))
def run(
    context: typer.Context,
    case: Annotated[str | None, Argument(help=options.CASE_HELP)] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and build nothing.")] = False,
    as_json: options.Json = False,
    *,
    given: options.Given,
) -> None:
    """Find the commit that broke, or fixed, a case or a command.

    The search builds and tests commits between a good and a bad revision. Its output calls one
    such test a probe. REV is a sha, branch, tag, GitHub URL, pull request such as '#4482', ROCm
    release, date, or the version line that migraphx-driver prints.

    To search any other repository, give a command after -- in place of a case. Its exit code 0
    means good, 125 to 127 mean that the commit cannot be tested, and any other means bad.
    """
    from mgx_bisect.lab.workspace import Workspace
    from mgx_bisect.setup.arguments import per_architecture

    settings = Settings.of(given | {"command": context.meta["command"]})
    # After a question the command starts again, and need not repeat itself.
    say_once = context.meta.setdefault("say", cache(say))
    with open_lab(settings.scheduler) as lab:
        check = None if dry_run else partial(_check, settings, lab)
        settings = with_case(settings, given, say_once, check)
        if searches := per_architecture(settings, Workspace(Home.find(), make_lab=lab)):
            _run_each(searches, lab, dry_run, as_json)
        elif dry_run:
            show_plan(_plan(settings, lab), as_json)
        else:
            finish(_run(settings, lab), as_json)


def _check(
    settings: Settings,
    lab: "LabFactory",
    candidates: "Candidates",
    to_write: "Callable[[Draft], Report]",
) -> "Draft":
    from mgx_bisect.run.report_trial import BadRevisions
    from mgx_bisect.setup.trial import Trial

    with watched(lab) as workspace:
        finalist = Trial(BadRevisions(settings, workspace), candidates, to_write).run()
    return finalist.to_search()


def _run_each(
    searches: dict[str, Settings], lab: "LabFactory", dry_run: bool, as_json: bool
) -> None:
    from mgx_bisect.reports.privacy import Censor

    search, show = (_plan, show_plan) if dry_run else (_run, _show_result)
    answers: dict[str, Any] = {}
    for arch, settings in searches.items():
        print(f"On {arch}:", file=sys.stderr if as_json else sys.stdout, flush=True)
        answers[arch] = search(settings, lab)
        if not as_json:
            show(answers[arch], False)
    if as_json:
        results = {
            arch: Censor().model(answer).model_dump(mode="json") for arch, answer in answers.items()
        }
        print_json(architectures=results)
    if not dry_run and not all(result.culprit for result in answers.values()):
        raise typer.Exit(1)


def _run(settings: Settings, lab: "LabFactory") -> "Result":
    from mgx_bisect.run import culprit_search

    with watched(lab) as workspace:
        return culprit_search.run(settings, workspace)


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
        terminal.show_answer(result, Console(highlight=False))


def _plan(settings: Settings, lab: "LabFactory") -> "SearchPlan":
    from mgx_bisect.run.dry_run import dry_run

    with watched(lab) as workspace:
        return dry_run(settings, workspace)
