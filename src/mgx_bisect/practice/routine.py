"""The harmless commits between the planted ones, in MIGraphX's proportions."""

from collections.abc import Iterable
from enum import Enum, auto
from hashlib import sha256
from pathlib import PurePosixPath

from mgx_bisect.practice.edits import TUNABLE, Append, PlannedCommit, Retune, Tree
from mgx_bisect.practice.generated import HEADERS


class CommitKind(Enum):
    DOCS = auto()
    COMMON_HEADER = auto()
    SLICE = auto()
    OTHER = auto()


# With the commits in `history.STORY`: a third docs, and 16% in the fusion case's slice, of which
# the common headers are 7%.
QUOTAS = {CommitKind.DOCS: 60, CommitKind.COMMON_HEADER: 11, CommitKind.SLICE: 11}

DOCS = ("CHANGELOG.md", "docs/driver.md", "docs/operators.md", "docs/passes.md")
COMMON_HEADERS = (f"{HEADERS}/errors.hpp", f"{HEADERS}/operation.hpp", f"{HEADERS}/shape.hpp")
SLICE = (
    "src/fuse_pointwise.cpp",
    "src/make_op.cpp",
    "src/module.cpp",
    "src/pass_manager.cpp",
    "src/program.cpp",
    "src/shape.cpp",
    f"{HEADERS}/op/add.hpp",
    f"{HEADERS}/op/multibroadcast.hpp",
)

_DOC_VERBS = ("Document", "Clarify the notes on", "Add a note on", "Update the docs for")
_CODE_VERBS = ("Raise", "Retune", "Adjust", "Update")


def _draw(*key: object) -> int:
    # `random` does not promise the same sequence in every Python, and the shas depend on this.
    return int.from_bytes(sha256(repr(key).encode()).digest()[:8])


def _pick(choices: Iterable[str], *key: object) -> str:
    ordered = sorted(choices)
    return ordered[_draw(*key) % len(ordered)]


def schedule(positions: Iterable[int]) -> dict[int, CommitKind]:
    """Scatter the kinds of commit over the free positions."""
    shuffled = sorted(positions, key=_draw)
    kinds = [kind for kind, quota in QUOTAS.items() for _ in range(quota)]
    kinds += [CommitKind.OTHER] * (len(shuffled) - len(kinds))
    return dict(zip(shuffled, kinds, strict=True))


def _tunable_files(kind: CommitKind, tree: Tree) -> Iterable[str]:
    if kind is CommitKind.COMMON_HEADER:
        return COMMON_HEADERS
    if kind is CommitKind.SLICE:
        return SLICE
    return {path for path in tree if TUNABLE.search(tree[path])} - {*COMMON_HEADERS, *SLICE}


def routine_change(kind: CommitKind, position: int, tree: Tree) -> PlannedCommit:
    path = _pick(_tunable_files(kind, tree), position, "file")
    topic = PurePosixPath(path).stem
    _, constant, value = TUNABLE.findall(tree[path])[0]
    if kind is CommitKind.DOCS:
        note = Append(_pick(DOCS, position, "page"), f"- `{topic}`: `{constant}` is {value}.\n")
        return PlannedCommit(f"{_pick(_DOC_VERBS, position)} {topic}", (note,))
    return PlannedCommit(f"{_pick(_CODE_VERBS, position)} {constant} in {topic}", (Retune(path),))
