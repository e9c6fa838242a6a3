"""Which releases and branches have the bug, in the words that every format uses."""

from dataclasses import dataclass

from mgx_bisect.bisect.answers import Direction
from mgx_bisect.store.affected import Basis, Ref
from mgx_bisect.store.result import Result
from mgx_bisect.text import short

TITLE = "Releases and branches"
FIX_TITLE = "Is it fixed?"
_BASES = {
    Basis.TESTED: "",
    Basis.CULPRIT: "holds the culprit",
    Basis.BACKPORT: "holds its backport {}",
    Basis.SAME_CHANGE: "holds the same change, as {}",
    Basis.REVERT: "reverted by {}",
    Basis.FIX: "holds the fix {}",
    Basis.FIX_BACKPORT: "holds a copy of the fix, {}",
    Basis.FIX_REVERT: "the fix is reverted by {}",
    Basis.EARLIER_TEST: "descends from {}, which {}",
}


@dataclass(frozen=True)
class Alike:
    """Releases and branches of which the same is known."""

    affected: bool
    why: str
    names: list[str]

    @property
    def status(self) -> str:
        return "affected" if self.affected else "not affected"


def rows(result: Result) -> list[Alike]:
    groups: dict[tuple[bool, str], list[str]] = {}
    for ref in [*result.releases, *result.branches]:
        groups.setdefault((ref.affected, _why(ref)), []).append(ref.name)
    alike = [Alike(*key, names) for key, names in groups.items()]
    return sorted(alike, key=lambda row: (not row.affected, not row.why.startswith("tested")))


def _why(ref: Ref) -> str:
    basis = _BASES[ref.basis].format(short(ref.by), "fails" if ref.affected else "passes")
    if ref.holds_culprit and ref.basis in (Basis.TESTED, Basis.EARLIER_TEST):
        holds = _BASES[Basis.CULPRIT]
        basis = f"{basis}, but {holds}" if basis else holds
    how = "tested" if ref.tested else "inferred"
    return f"{how}: {basis}" if basis else how


def no_release(result: Result) -> str:
    """A sentence for when the list has only branches that are affected."""
    broke = result.culprit and result.direction is Direction.BREAK
    unreleased = not any(ref.affected or ref.holds_culprit for ref in result.releases)
    return "No release holds the culprit." if broke and unreleased else ""


def short_list(result: Result) -> str:
    """For the one line that the terminal's answer has for them."""
    return ", ".join(release.name for release in result.releases if release.affected)
