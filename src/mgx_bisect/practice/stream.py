"""The practice history as a `git fast-import` stream."""

from collections.abc import Iterator
from pathlib import Path

from mgx_bisect.practice.edits import PlannedCommit, Tree, Write
from mgx_bisect.practice.generated import bulk_edits
from mgx_bisect.practice.history import LENGTH, RELEASES, STORY, ReleaseBranch
from mgx_bisect.practice.routine import routine_change, schedule

BRANCH = "develop"

_AUTHOR = "Practice Generator <practice@example.invalid>"
_START = 1_735_722_000  # 2025-01-01 09:00 UTC
_DAY = 86_400
_FIRST_PR = 100


def mark_of(position: int) -> int:
    """The mark of a commit on develop. Git reserves 0."""
    return position + 1


def _data(text: str) -> str:
    return f"data {len(text.encode())}\n{text}\n"


def _identity(day: int) -> str:
    return f"{_AUTHOR} {_START + day * _DAY} +0000"


def _commit(
    ref: str, planned: PlannedCommit, tree: Tree, *, pr: int, day: int, mark: int = 0
) -> str:
    """Apply `planned` to `tree`, and commit the result at the tip of `ref`."""
    for edit in planned.edits:
        edit.apply(tree)
    paths = sorted({edit.path for edit in planned.edits})
    return "".join(
        [
            f"commit {ref}\n",
            f"mark :{mark}\n" if mark else "",
            f"committer {_identity(day)}\n",
            _data(f"{planned.subject} (#{_FIRST_PR + pr})\n"),
            *(f"M 644 inline {p}\n{_data(tree[p])}" if p in tree else f"D {p}\n" for p in paths),
        ]
    )


def _root(bulk: int) -> PlannedCommit:
    folder = Path(__file__).with_name("tree")
    # Hidden files are an editor's or a file manager's, and would change every sha.
    files = (
        Write(path.relative_to(folder).as_posix(), path.read_text(encoding="utf-8"))
        for path in folder.rglob("[!.]*")
        if path.is_file()
    )
    return PlannedCommit("Add a small graph compiler to practise on", (*files, *bulk_edits(bulk)))


def _release(release: ReleaseBranch, tree: Tree, pr: int) -> Iterator[str]:
    ref = f"refs/heads/release/rocm-rel-{release.series}"
    day = max((release.base, *release.backports)) + 1
    yield f"reset {ref}\nfrom :{mark_of(release.base)}\n"
    for position in release.backports:
        yield _commit(ref, STORY[position], tree, pr=position, day=day)
    yield _commit(ref, release.notes, tree, pr=pr, day=day, mark=mark_of(pr))
    yield f"tag rocm-{release.series}.0\nfrom :{mark_of(pr)}\ntagger {_identity(day)}\n"
    yield _data(f"Practice release {release.series}.0\n")


def history_stream(bulk: int) -> bytes:
    tree: Tree = {}
    ref = f"refs/heads/{BRANCH}"
    commands = []
    story = {0: _root(bulk), **STORY}
    kinds = schedule(position for position in range(LENGTH) if position not in story)
    for at in range(LENGTH):
        planned = story.get(at) or routine_change(kinds[at], at, tree)
        commands.append(_commit(ref, planned, tree, pr=at, day=at, mark=mark_of(at)))
        for i, release in enumerate(RELEASES):
            if release.base == at:
                commands += _release(release, dict(tree), pr=LENGTH + i)
    return "".join(commands).encode()
