"""A repository's built tree, and what a run in one that was put back can show."""

from collections import defaultdict
from dataclasses import dataclass, field

from mgx_bisect.builders.build import Build
from mgx_bisect.sandbox.mounts import MountedView


@dataclass(frozen=True)
class BuiltTree(Build):
    borrowed: bool = False  # whether another build may have run since this one
    view: MountedView | None = None
    key: str = ""  # of its build
    latest: str = ""  # the key of the last build in its folder


@dataclass
class Outcomes:
    """Whether one case failed in the trees of this process."""

    # By a tree's key, while its own build was the last.
    own: dict[str, set[bool]] = field(default_factory=lambda: defaultdict(set))
    # By the key of the last build, and then by the tree's.
    after: dict[str, dict[str, bool]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, tree: BuiltTree, failed: bool) -> None:
        self.after[tree.latest].setdefault(tree.key, failed)
        if not tree.borrowed:
            self.own[tree.key].add(failed)

    def vouch_for(self, tree: BuiltTree, failed: bool) -> bool:
        """Whether the outcome is the tree's own, and not that of what was built last."""
        if own := self.own[tree.key]:
            return failed in own
        steady = all(len(each) < 2 for each in list(self.own.values()))
        # If two trees differ with no build between them, the case runs what is in the tree.
        return steady and any(len({*each.values()}) > 1 for each in list(self.after.values()))
