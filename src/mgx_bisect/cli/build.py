"""`build`, `shell` and `cache`."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.filesize import decimal
from typer import Argument, Option

from mgx_bisect.cli import options
from mgx_bisect.cli.output import print_json, say, watching
from mgx_bisect.home import Home
from mgx_bisect.text import short

if TYPE_CHECKING:
    from mgx_bisect.replays.builds import Built
    from mgx_bisect.store.result import Settings

Revision = Annotated[str, Argument(metavar="REV", help="The commit to build.")]
CaseName = Annotated[
    str | None, Option(help="Build what this case needs. [default: migraphx-driver]")
]


@contextmanager
def _built(
    settings: "Settings", revision: str, *, as_json: bool = False, replaying: bool = False
) -> "Iterator[Built]":
    from mgx_bisect.builders.build import BuildError
    from mgx_bisect.replays.builds import Built, choose_build
    from mgx_bisect.sandbox.commands import Context

    with ExitStack() as held:
        with watching() as view:
            lab, probe = choose_build(settings, revision, Home.find(), view, replaying)
            context = Context(progress=partial(view.working, ""))
            try:
                made = held.enter_context(lab.build(probe.spec, context))
            except BuildError as error:
                commit, headline = probe.spec.commit, "\n".join(error.log.splitlines()[:2])
                say(f"{error.log[-4000:]}\n{short(commit)} does not build.\n{headline}")
                if as_json:
                    print(json.dumps({"version": 1, "commit": commit, "error": headline}))
                raise typer.Exit(1) from error
        yield Built(lab, probe, made)


@options.with_settings(
    "repo",
    *options.SANDBOX,
    "target",
    "rocm",
    "gpu_arch",
    "patch",
    last=("gpu", "full_build", "trust"),
)
def build(
    revision: Revision,
    case: CaseName = None,
    *,
    settings: "Settings",
    as_json: options.Json = False,
) -> None:
    """Build one commit, keep the build, and print where it is."""
    with _built(settings, revision, as_json=as_json) as built:
        found = {"version": 1, "commit": built.probe.spec.commit, "prefix": str(built.build.folder)}
        print(json.dumps(found) if as_json else built.build.folder)


@options.with_settings("repo", *options.BUILD, "full_build", last=["trust"])
def shell(revision: Revision, case: CaseName = None, *, settings: "Settings") -> None:
    """Open a shell here, with one commit's build ready to use."""
    with _built(settings, revision, replaying=True) as built:
        raise typer.Exit(built.shell(say))


def cache(
    prune: Annotated[
        bool, Option("--prune", help="Remove the builds that are not in use.")
    ] = False,
    keep: Annotated[
        float,
        Option(metavar="GB", min=0, max=1e6, help="With --prune, keep the latest GB of builds."),
    ] = 0,
    as_json: options.Json = False,
) -> None:
    """List or remove the cached builds. Test results are never removed."""
    from mgx_bisect.builders.build_cache import BuildCache, folder_size, size_cap
    from mgx_bisect.reports.terminal import table, text

    home = Home.find()
    stored, freed = BuildCache(home), 0
    if prune:
        home.tidy()
        freed = stored.prune(int(keep * 1e9)) + (0 if keep else stored.prune_slots())
    builds: list[dict[str, Any]] = [
        {name: entry.manifest.get(name, "") for name in ("commit", "what", "bytes")}
        | {"used": entry.used, "folder": str(entry.folder)}
        for entry in stored.entries()
    ]
    folders = (
        path for path in sorted(home.cache.glob("*")) if path.name not in ("locks", "scratch")
    )
    sizes = {path.name: folder_size(path) for path in folders}
    if as_json:
        print_json(builds=builds, bytes=sizes, cap=size_cap(), freed=freed)
        return
    shown = table("Commit", "What", "Size", "Last used")
    for row in builds:
        used = f"{datetime.fromtimestamp(row['used']):%Y-%m-%d %H:%M}"
        shown.add_row(short(row["commit"]), text(row["what"]), decimal(row["bytes"]), used)
    Console(highlight=False).print(shown if builds else "No kept builds.")
    usage = ", ".join(f"{name} {decimal(size)}" for name, size in sizes.items())
    print(f"In {home.cache}:", usage or "nothing")
    print(f"Builds are capped at {decimal(size_cap())}." + f" Freed {decimal(freed)}." * prune)
