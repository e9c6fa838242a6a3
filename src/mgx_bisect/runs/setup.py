"""Checks what the user asked for and turns it into an experiment and a question. Builds nothing."""

from pathlib import Path

from mgx_bisect.bisect.answers import Question
from mgx_bisect.builders.toolchain import Builder, Toolchain
from mgx_bisect.cases.case import Repro
from mgx_bisect.errors import BadInputError
from mgx_bisect.git import Patch, Repository
from mgx_bisect.result import Revision, Settings
from mgx_bisect.revisions import OLDEST_SUPPORTED, Resolver
from mgx_bisect.text import short


def choose_toolchain(settings: Settings, repro: Repro) -> Toolchain:
    """A bare command runs on the host unless told otherwise, as it would under `git bisect run`."""
    default = Builder.LOCAL if settings.command and not settings.base_image else Builder.DOCKER
    return Toolchain(Builder(settings.builder or default), repro.target, settings.base_image)


def read_patches(settings: Settings) -> tuple[Patch, ...]:
    patches = []
    for path in map(Path, settings.patch):
        if not path.is_file():
            raise BadInputError(f"The patch {path} is not a file.")
        diff = path.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        if b"\n@@ " not in diff and not diff.startswith(b"diff --git"):
            raise BadInputError(f"{path} is not a patch: it has no hunk that starts with @@.")
        patches.append(Patch(path.name, diff.rstrip(b"\n") + b"\n"))
    return tuple(patches)


def choose_revisions(
    settings: Settings, repro: Repro, resolver: Resolver, head: str
) -> dict[str, Revision]:
    given = {
        "good": settings.good or repro.form.good,
        "bad": settings.bad or repro.form.bad or head,
    }
    if settings.since and not settings.good:
        given = {"since": settings.since, "bad": given["bad"]}
    revisions = {}
    for name, text in given.items():
        if text:
            commit, how = resolver.resolve(text)
            revisions[name] = Revision(given=text, commit=commit, how=how)
    return revisions


def pose(
    settings: Settings, repro: Repro, repository: Repository
) -> tuple[Question, dict[str, Revision]]:
    if not 0.5 <= settings.confidence <= 0.999999:
        raise BadInputError(f"--confidence is from 0.5 to 0.999999, not {settings.confidence}.")
    resolver = Resolver(repository)
    head = "HEAD" if settings.command and not repository.url else repository.mainline
    revisions = choose_revisions(settings, repro, resolver, head)
    commits = {name: revision.commit for name, revision in revisions.items()}
    good, bad = commits.get("good"), commits["bad"]
    if good == bad:
        raise BadInputError(f"The good and the bad revision are the same commit, {short(bad)}.")
    oldest = commits.get("since") or (None if good else repository.find(OLDEST_SUPPORTED))
    # The mainline is there so that an untestable end has neighbours on both sides.
    tips = filter(None, [good, bad, oldest, repository.find(repository.mainline)])
    graph = repository.graph(*tips)
    other = good or oldest
    base = graph.merge_base(other, bad) if other else None
    if other and base is None:
        raise BadInputError(
            f"{short(other)} and {short(bad)} share no history. If the clone is shallow, deepen it."
        )
    if settings.since and not good and base == bad:
        raise BadInputError(f"--since {settings.since} is not older than the bad revision.")
    skipped = frozenset(commit for text in settings.skip for commit in resolver.resolve_range(text))
    floor = None if good else base
    question = Question(graph, bad, good, floor, skipped, settings.confidence, settings.exhaustive)
    return question, revisions
