"""`demo`."""

from typing import Annotated, Literal

from typer import Option

from mgx_bisect.cli import options


def demo(
    builder: Annotated[Literal["docker", "local"], Option(help="Where to build.")] = "local",
    base_image: options.BaseImage = None,
    jobs: options.Jobs = 1,
    as_json: options.Json = False,
) -> None:
    """Bisect a small generated compiler. Needs no network and no container engine."""
    arguments = options.given(locals())
    from mgx_bisect import practice
    from mgx_bisect.cli.run import finish
    from mgx_bisect.cli.view import watching
    from mgx_bisect.home import Home, lock, remove_tree
    from mgx_bisect.result import Settings
    from mgx_bisect.runs.run import run

    home = Home.find()
    with lock(home.lock_file("demo")), watching() as view:
        remove_tree(home.cache / "practice")
        made = practice.create(home.cache / "practice")
        view.say(
            f"This is a practice repository, not MIGraphX: a generated compiler with "
            f"{len(made.commits)} commits and a planted bug, built as MIGraphX is."
        )
        where = {"case": str(made.cases / "practice-fusion"), "repo": str(made.repo), "fresh": True}
        result = run(Settings.model_validate(arguments | where), home, view)
    finish(result, as_json)
