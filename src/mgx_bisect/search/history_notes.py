"""What an answer means where the history is not a plain line, or a patch played no part."""

import re
from collections.abc import Iterable

from mgx_bisect.bisect.answers import Conclusion, Found, NoGood
from mgx_bisect.git.checkout import Checkout
from mgx_bisect.git.repository import Repository
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.text import short

_MOVED_SUBMODULE = re.compile(
    r"(?m)^\+\+\+ b/(.+)\n@@.*\n-Subproject commit (\w+)\n\+Subproject commit (\w+)"
)
_ASIDE = re.compile(r"(?:^|/)(?:docs?|tests?|examples|\.github)/|\.(?:md|rst)$")


def is_aside(path: str) -> bool:
    """Whether a file is, by its name, a document or a test, and so seldom the cause of a bug."""
    return bool(_ASIDE.search(path))


def of_conclusion(conclusion: Conclusion, repository: Repository, first_parent: bool) -> list[str]:
    if isinstance(conclusion, NoGood) and conclusion.oldest_failing in repository.shallow_edges:
        return [
            f"{short(conclusion.oldest_failing)} is the edge of a shallow clone, so the bug may be "
            "older. `git fetch --unshallow` gets the rest of the history."
        ]
    if not isinstance(conclusion, Found):
        edges = (c for c in conclusion.candidates if c in repository.shallow_edges)
        return [
            f"{short(edge)} is the edge of a shallow clone, and stands for all before it."
            for edge in edges
        ]
    culprit, notes = short(conclusion.culprit), []
    if len(repository.graph(conclusion.culprit).parents[conclusion.culprit]) > 1:
        notes.append(
            f"{culprit} is a merge. Without --first-parent, its branch is searched too."
            if first_parent
            else f"{culprit} is a merge, and no commit of the branch that it brings in was seen to "
            "make the difference. The cause may be how the two sides combine, or how a conflict "
            "was resolved."
        )
    diff = repository.diff(conclusion.parent, conclusion.culprit).decode(errors="replace")
    moved = _MOVED_SUBMODULE.findall(diff)
    only = "only " * (len(moved) == len(re.findall(r"(?m)^diff --git ", diff)))
    return notes + [
        f"{culprit} {only}moves the submodule {path} from {short(old)} to {short(new)}. "
        "Bisect that range in the submodule to go further."
        for path, old, new in moved
    ]


def unapplied_patches(experiment: Experiment, commits: Iterable[str]) -> list[str]:
    """The names of the patches that none of these commits accepts."""
    left = [patch.name for patch in experiment.patches]
    with experiment.store.home.scratch() as scratch:
        for commit in commits:
            if left:
                _, applied = Checkout(experiment.repository, scratch).patched(
                    commit, experiment.patches
                )
                left = [name for name in left if name not in applied]
    return left
