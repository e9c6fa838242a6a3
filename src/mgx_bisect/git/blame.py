"""Which commits of a range changed given lines.

`git blame` would walk the range once for each file, and names neither a commit that deleted lines
nor one whose lines were rewritten since.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise

from mgx_bisect.git.command import as_text
from mgx_bisect.git.repository import Repository

_HUNK = re.compile(r"(?m)^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
# A line that was replaced counts for this share of what took its place.
_REPLACED = 0.3
# A deletion between two of the lines counts as this many of them, at most.
_MOST_DELETED = 3
_BARE_HUNKS = ("-r", "-U0", "-w", "--no-prefix", "--no-renames")

_Weights = dict[int, float]  # by line number
_Hunk = tuple[range, range]  # the lines that it removes, and those that it adds


def blame(
    repository: Repository, commits: Sequence[str], lines: Mapping[str, Collection[int]]
) -> dict[str, dict[str, float]]:
    """Follow lines of the first commit through the others, which may be older or newer.

    Returns, by commit and file, how many of the lines differ between that commit and the next.
    """
    if not lines:
        return {}
    weights = {path: dict.fromkeys(numbers, 1.0) for path, numbers in lines.items()}
    counts: dict[str, dict[str, float]] = defaultdict(dict)
    for commit, path, hunks in _diffs(repository, commits, lines):
        count, weights[path] = _undo(hunks, weights.get(path, {}))
        if count:
            counts[commit][path] = count
    return dict(counts)


def _diffs(
    repository: Repository, commits: Sequence[str], paths: Collection[str]
) -> Iterator[tuple[str, str, list[_Hunk]]]:
    # A partial clone would fetch each version of each file by itself.
    offline = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_DIFF_OPTS": "-u0"}
    pairs = "".join(f"{commit} {following}\n" for commit, following in pairwise(commits)).encode()
    output = repository.run(
        "--literal-pathspecs",
        "diff-tree",
        "--stdin",
        *_BARE_HUNKS,
        "--",
        *paths,
        stdin=pairs,
        env=offline,
    )
    _, *parts = re.split(r"(?m)^([0-9a-f]{40,64})$", as_text(output))
    for commit, diff in zip(parts[::2], parts[1::2], strict=True):
        for file in re.split(r"(?m)^diff --git ", diff)[1:]:
            names = file.partition("\n")[0]
            hunks = [(_span(*hunk[:2]), _span(*hunk[2:])) for hunk in _HUNK.findall(file)]
            yield commit, names[: len(names) // 2], hunks


def _span(start: str, length: str) -> range:
    """Git gives an empty one the number of the line before it."""
    first = int(start) + 1 if length == "0" else int(start)
    return range(first, first + int(length or 1))


def _undo(hunks: Sequence[_Hunk], weights: _Weights) -> tuple[float, _Weights]:
    """How much of the weight the hunks changed, and the weights as they were before them."""
    before: _Weights = {}
    rest = sorted(weights, reverse=True)
    count = 0.0
    shift = 0
    for removed, added in hunks:
        while rest and rest[-1] < added.stop:
            if (line := rest.pop()) < added.start:
                before[line + shift] = weights[line]
        changed = sum(weights.get(line, 0.0) for line in added)
        if not added:
            beside = max(weights.get(line, 0.0) for line in (added.start - 1, added.start))
            changed = beside * min(len(removed), _MOST_DELETED)
        if changed:
            before |= dict.fromkeys(removed, _REPLACED * changed / max(len(added), len(removed)))
        count += changed
        shift = removed.stop - added.stop
    return count, before | {line + shift: weights[line] for line in rest}
