"""The environment variables with which a report's failure was seen."""

import re
from collections.abc import Collection, Sequence

from mgx_bisect.errors import MissingFlagError
from mgx_bisect.intake.bug_reports.claims import NOT_NEEDED, Claim, ClaimedOutcome, is_prose
from mgx_bisect.intake.sources.posts import Finding, PostLine

# Others, such as LD_PRELOAD and BASH_ENV, would let a report say what is run.
_OF_ROCM = re.compile(r"(?:MIGRAPHX|ORT_MIGRAPHX|MIOPEN|ROCBLAS|HIPBLASLT)_(?!LOG_LEVEL)\w+")
_ASSIGNED = re.compile(
    r"""(?<![\w-])([A-Z][A-Z\d]*_[A-Z\d_]+|PATH)(?:=| = (?=["']))("[^"]*"|'[^']*'|[^\s;`]*)"""
)
_PLAIN_VALUE = re.compile(r"[\w,.:~+=-]+")


def _is_needed(claim: Claim, own: Collection[PostLine]) -> bool:
    """A table lists what was tried, and what stands below the repro may be a way around it."""
    line = claim.line
    if claim.outcome is ClaimedOutcome.FAILS:
        return not line.text.lstrip().startswith("|")
    is_listed = re.search(r"(?i)\benv", f"{line.heading} {line.text}")
    return not is_prose(line.text) and bool(is_listed or line < min(own, default=line))


def variables(
    claims: Sequence[Claim],
    own: Collection[PostLine],
    others: Collection[PostLine],
    given: Collection[str],
) -> list[Finding]:
    """`own` are the repro's lines, and `others` those of other repros. A variable that is left out
    has no value."""
    found: dict[str, Finding] = {}
    doubtful = {}
    for claim in sorted(claims, key=lambda claim: claim.line not in own):
        line = claim.line
        for name, written in _ASSIGNED.findall(claim.text):
            value, key = written.rstrip(".,:)").strip("\"'"), f"env.{name}"
            if key in found or name in given or not (line in own or _OF_ROCM.fullmatch(name)):
                continue
            if not (_OF_ROCM.fullmatch(name) and _PLAIN_VALUE.fullmatch(value)):
                why = "a report may set only the switches of MIGraphX and its libraries"
            elif line in own:
                why = ""
            elif line in others:
                why = "it is set for another command"
            elif claim.outcome in (ClaimedOutcome.WORKS, ClaimedOutcome.FIXED):
                why = "the report works around the failure with it"
            elif line.post or claim.guess or "TRACE" in name or NOT_NEEDED.search(claim.text):
                why = "the failure does not need it"
            elif _is_needed(claim, own):
                why = ""
            else:
                doubtful[name] = value, line
                continue
            found[key] = Finding(key, None if why else value, line, why and f"left out: {why}")
    for name, (value, line) in doubtful.items():
        if f"env.{name}" not in found:
            problem = f"The report does not say whether the failure needs {name}.\n  {line}"
            meaning = f"with {name}={value} to set it, or {name}= to leave it out"
            raise MissingFlagError(problem, "--env", "NAME=VALUE", meaning)
    return list(found.values())
