"""Where the bug is and is not, as stored. Add fields, with defaults, and remove none."""

import re
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, model_validator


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


class RefStatus(StrEnum):
    """What can be said of a release or a branch, the most pressing first."""

    AFFECTED = "affected"  # it was seen to fail, or lies between commits that fail alike
    CONTAINS_CULPRIT = "contains-culprit"
    MAY_BE_AFFECTED = "may-be-affected"  # it has no known culprit, but follows a commit that fails
    OTHER_FAILURE = "other-failure"
    LIKELY_FIXED = "likely-fixed"
    NOT_AFFECTED = "not-affected"  # it was seen to pass

    @classmethod
    def by_history(cls, has_bug: bool, holds_culprit: bool) -> "RefStatus":
        if not has_bug:
            return cls.LIKELY_FIXED
        return cls.CONTAINS_CULPRIT if holds_culprit else cls.MAY_BE_AFFECTED


class Ref(BaseModel):
    """A release or a branch."""

    name: str
    commit: str
    status: RefStatus
    affected: bool  # whether that is its status
    tested: bool  # whether this very commit was seen to pass, or to fail alike
    basis: Basis  # what the history says of it
    by: str  # the commit that the basis names
    holds_culprit: bool  # itself or a backport, and no revert of them
    follows: str | None = None  # the one before it in its series, which may not be listed

    @model_validator(mode="before")
    @classmethod
    def _from_earlier_release(cls, stored: Any) -> Any:
        """Those stored with no status were called affected on the history's word alone."""
        if not isinstance(stored, dict) or "status" in stored:
            return stored
        if stored["tested"]:
            status = RefStatus.AFFECTED if stored["affected"] else RefStatus.NOT_AFFECTED
        else:
            status = RefStatus.by_history(stored["affected"], stored["holds_culprit"])
        return stored | {"status": status, "affected": status is RefStatus.AFFECTED}


def place_in_series(name: str) -> tuple[str, list[int]]:
    """The name without its version, which a series such as rocm-7.1 and rocm-10.0 shares, and the
    version. Dates would not order a series, since release branches overlap in time."""
    return re.sub(r"\d+(?:\.\d+)*", "#", name), list(map(int, re.findall(r"\d{1,9}", name)))


class FixStatus(StrEnum):
    FIXED = "fixed"
    GONE = "gone"  # the head passes, and the fix was not looked for
    STILL_FAILS = "still-fails"
    OTHER_BRANCH = "other-branch"  # the development branch passes, and was not seen to have the bug
    UNKNOWN = "unknown"


class Fix(BaseModel):
    """What became of the bug, by the head of the development branch and the newest release."""

    status: FixStatus
    branch: str
    head: str
    summary: str
    commit: str | None = None
    candidates: list[str] = []  # where no one commit could be named
    first_release: str | None = None
    tested: dict[str, bool] = {}  # whether the commits that `--find-fix` rests on fail
