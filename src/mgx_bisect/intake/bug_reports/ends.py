"""Chooses a case's good and bad revision from those that its report names."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from mgx_bisect.errors import BadInputError, MissingFlagError
from mgx_bisect.git.command import GitError
from mgx_bisect.git.repository import UPSTREAM, Repository
from mgx_bisect.home import Home
from mgx_bisect.intake.bug_reports import versions
from mgx_bisect.intake.bug_reports.claims import Claim
from mgx_bisect.intake.sources.posts import Finding
from mgx_bisect.migraphx.revisions import Resolver
from mgx_bisect.text import digest

_DEFAULTS = {"good": "the search steps back to find one", "bad": "the newest commit is used"}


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
        Resolver(repository).resolve(text)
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
    said = versions.ends(claims)
    if (both := said.both) and not {"good", "bad"} & given.keys():
        lines = "".join(f"\n  {line}" for line in dict.fromkeys(each.line for each in both))
        problem = f"The report says both that {both[0].value} works and that it fails:{lines}"
        raise MissingFlagError(problem, "--good", "REV")
    unclear = [each for each in said.unclear if each.value != given.get("good")]
    most = 1 if said.bad else 0  # the bad one itself is among them
    if len(unclear) > most and "bad" not in given:
        lines = "".join(f"\n  {each.value}, {each.line}" for each in unclear[:10])
        problem = f"It is not clear at which revision the report fails. It names:{lines}"
        raise MissingFlagError(problem, "--bad", "REV")
    chosen = {
        "good": _end("good", said.good, given, check),
        "bad": _end("bad", said.bad, given, check),
    }
    unused = [each for each in said.unused if each.value != chosen["bad"].value]
    if unused and not chosen["good"].value:
        doubt = f"it is not clear that it broke after {unused[0].value}"
        remark = f"{doubt}, so {_DEFAULTS['good']}"
        chosen["good"] = replace(unused[0], value=None, remark=remark)
    return ChosenEnds(
        {end: each.value for end, each in chosen.items() if each.value}, list(chosen.values())
    )


def _end(
    end: str, findings: Sequence[Finding], given: Mapping[str, Any], check: RevisionCheck
) -> Finding:
    if end in given:
        return Finding(end, given[end], remark="from a flag")
    other = given.get("bad" if end == "good" else "good")
    findings = [each for each in findings if each.value != other][:5]
    if not findings:
        return Finding(end, None, remark=_DEFAULTS[end])
    first = findings[0]
    if not (why := check.problem(str(first.value))):
        return first
    if usable := next((each for each in findings[1:] if not check.problem(str(each.value))), None):
        return replace(usable, remark=f"{first.value} is not in the repository")
    problem = f"The report's {end} revision cannot be used. {why}\n  {first.line}"
    raise MissingFlagError(problem, f"--{end}", "REV")
