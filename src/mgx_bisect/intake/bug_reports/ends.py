"""Chooses a case's good and bad revision from those that its report names."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from mgx_bisect.errors import BadInputError, MissingFlagError
from mgx_bisect.git.command import GitError
from mgx_bisect.git.repository import UPSTREAM, Repository
from mgx_bisect.git.revisions import is_sha
from mgx_bisect.home import Home
from mgx_bisect.intake.bug_reports import versions
from mgx_bisect.intake.bug_reports.claims import Claim
from mgx_bisect.intake.sources.posts import Finding
from mgx_bisect.migraphx.releases import DEVELOP
from mgx_bisect.migraphx.revisions import Resolver
from mgx_bisect.text import digest

_NO_GOOD = "the search steps back to find one"
_NO_BAD = "the newest commit is tried, and then the releases"
_MOST_CANDIDATES = 5


class RevisionCheck:
    """Checks that revisions exist, where there is a repository to ask."""

    def __init__(self, repo: str | None, home: Home) -> None:
        self._open = cache(lambda: Repository.open(repo, home))
        self._can_ask = repo or (home.cache / "repos" / f"{digest(UPSTREAM)}.git").exists()
        self.unchecked = ""  # why not, as the end of a sentence

    def problem(self, text: str) -> str | None:
        if not self._can_ask:
            self.unchecked = ", since MIGraphX is not cloned yet. --repo names a clone to ask."
        if self.unchecked:
            return None
        try:
            return _problem(self._open(), text)
        except GitError as error:
            self.unchecked = f". {str(error).splitlines()[0]}"
            return None


def _problem(repository: Repository, text: str) -> str | None:
    # It only has to exist, so a mirror is fetched only for what it lacks.
    with suppress(BadInputError):
        Resolver(repository, refreshed=True).resolve(text)
        return None
    try:
        Resolver(repository).obtain(text)
    except BadInputError as error:
        return str(error)
    return None


@dataclass(frozen=True)
class ChosenEnds:
    values: dict[str, Any]  # the form's keys
    found: list[Finding]  # where each came from


def choose_ends(
    claims: Sequence[Claim], given: Mapping[str, Any], check: RevisionCheck
) -> ChosenEnds:
    """`given` has the flags. A revision that cannot be had is never replaced by another."""
    said = versions.ends([each for each in claims if not each.line.fix], "bad" in given)
    bad = []
    if "bad" not in given:
        bad = _bad(said, given.get("good"), check) or _before_fix(claims, check)
    good = said.good if said.good and said.good.value != given.get("bad") else None
    if good and "good" not in given:
        _require(good, check)
    ends = [
        good or _no_good(said.unused, bad),
        bad[0] if bad else Finding("bad", None, remark=_NO_BAD),
    ]
    ends = [
        Finding(f.key, given[f.key], remark="from a flag") if f.key in given else f for f in ends
    ]
    values: dict[str, Any] = {each.key: each.value for each in ends if each.value}
    others = [replace(each, key="maybe_bad") for each in bad[1:]]
    if bad and not said.is_sure and all(each.value != DEVELOP for each in bad):
        remark = f"the report does not clearly say that {bad[0].value} fails"
        others.append(Finding("maybe_bad", DEVELOP, remark=remark))
    if others:
        values["maybe_bad"] = [each.value for each in others]
    return ChosenEnds(values, [*ends, *others])


def _bad(said: versions.ReportedEnds, good: str | None, check: RevisionCheck) -> list[Finding]:
    """A number in a sentence that is not understood may be the version of something else."""
    found: dict[str, Finding] = {}
    for each in said.bad[:_MOST_CANDIDATES]:
        if (text := str(each.value)) == good:
            continue
        if is_sha(text) or (each is said.bad[0] and said.is_named):
            _require(each, check)
        elif check.problem(text):
            continue
        found.setdefault(text, each)
    return list(found.values())


def _require(end: Finding, check: RevisionCheck) -> None:
    if why := check.problem(str(end.value)):
        problem = f"The report's {end.key} revision cannot be used. {why}\n  {end.line}"
        raise MissingFlagError(problem, f"--{end.key}", "REV", "to use another")


def _no_good(unused: Finding | None, bad: Sequence[Finding]) -> Finding:
    if not unused or (bad and unused.value == bad[0].value):
        return Finding("good", None, remark=_NO_GOOD)
    doubt = f"it is not clear that it broke after {unused.value}"
    return replace(unused, value=None, remark=f"{doubt}, so {_NO_GOOD}")


def _before_fix(claims: Sequence[Claim], check: RevisionCheck) -> list[Finding]:
    """A patch from somebody's own branch names a commit that nobody else has, which is no fault."""
    line = next((each.line for each in claims if each.line.fix), None)
    if not line or check.problem(f"{line.fix}^") or check.unchecked:
        return []
    return [Finding("bad", f"{line.fix}^", line, "the parent of the diff's commit")]
