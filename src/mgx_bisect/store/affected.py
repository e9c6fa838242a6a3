"""Where the bug is and is not, as stored. Add fields, with defaults, and remove none."""

from enum import StrEnum

from pydantic import BaseModel


class Basis(StrEnum):
    """Why a release or a branch is taken to have the bug, or not to have it."""

    TESTED = "tested"
    CULPRIT = "culprit"
    BACKPORT = "backport"  # a copy of the culprit, away from the development branch
    SAME_CHANGE = "same-change"  # a copy on that branch
    REVERT = "revert"
    FIX = "fix"
    FIX_BACKPORT = "fix-backport"
    FIX_REVERT = "fix-revert"
    EARLIER_TEST = "earlier-test"  # it descends from a commit that was tested


class Ref(BaseModel):
    """A release or a branch."""

    name: str
    commit: str
    affected: bool
    tested: bool  # False if `affected` is inferred from the history
    basis: Basis
    by: str  # the commit that the basis names
    holds_culprit: bool  # itself or a backport, and no revert of them


class FixStatus(StrEnum):
    FIXED = "fixed"
    STILL_FAILS = "still-fails"
    OTHER_BRANCH = "other-branch"  # the development branch passes, and was not seen to have the bug
    UNKNOWN = "unknown"


class Fix(BaseModel):
    """What `--find-fix` saw."""

    status: FixStatus
    branch: str
    head: str
    summary: str
    commit: str | None = None
    candidates: list[str] = []  # where no one commit could be named
    first_release: str | None = None
    tested: dict[str, bool] = {}  # whether the head, the fix and its parent fail
