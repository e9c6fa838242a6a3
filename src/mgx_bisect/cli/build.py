"""`build` and `shell`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from mgx_bisect.cli import options
from mgx_bisect.cli.labs import open_workspace
from mgx_bisect.cli.output import print_json, say
from mgx_bisect.options import Settings
from mgx_bisect.text import short

if TYPE_CHECKING:
    from mgx_bisect.replays.builds import Built

Revision = Annotated[str, Argument(metavar="REV", help="The commit to build.")]
CaseName = Annotated[
    str | None, Option(help="Build what this case needs. [default: migraphx-driver]")
]


@contextmanager
def _built(
    settings: Settings, revision: str, *, as_json: bool = False, replaying: bool = False
) -> "Iterator[Built]":
    from mgx_bisect.builders.build import BuildError
    from mgx_bisect.replays.builds import Built, choose_build

    with ExitStack() as held:
        with open_workspace() as workspace, workspace.working() as context:
            lab, probe = choose_build(settings, revision, workspace, replaying)
            try:
                made = held.enter_context(lab.build(probe.spec, context))
            except BuildError as error:
                commit, headline = probe.spec.commit, "\n".join(error.log.splitlines()[:2])
                say(f"{error.log[-4000:]}\n{short(commit)} does not build.\n{headline}")
                if as_json:
                    print_json(commit=commit, error=headline)
                raise typer.Exit(1) from error
        yield Built(lab, probe, made)


@options.taking(*options.BUILD)
def build(
    revision: Revision,
    case: CaseName = None,
    *,
    given: options.Given,
    as_json: options.Json = False,
) -> None:
    """Build one commit, keep the build, and print where it is."""
    with _built(Settings.of(given), revision, as_json=as_json) as built:
        if as_json:
            print_json(commit=built.probe.spec.commit, prefix=str(built.build.folder))
        else:
            print(built.build.folder)


@options.taking(*options.BUILD)
def shell(revision: Revision, case: CaseName = None, *, given: options.Given) -> None:
    """Open a shell here, with one commit's build ready to use."""
    with _built(Settings.of(given), revision, replaying=True) as built:
        raise typer.Exit(built.shell(say))
