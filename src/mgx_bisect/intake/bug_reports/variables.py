"""The environment variables with which a report's failure was seen."""

import re
from collections.abc import Collection, Sequence

from mgx_bisect.intake.bug_reports.claims import (
    FAILS,
    NOT_FAILING,
    NOT_NEEDED,
    Claim,
    is_prose,
)
from mgx_bisect.intake.sources.posts import Finding, PostLine

# Others, such as LD_PRELOAD and BASH_ENV, would let a report say what is run.
_OF_ROCM = re.compile(r"(?:MIGRAPHX|ORT_MIGRAPHX|MIOPEN|ROCBLAS|HIPBLASLT)_(?!LOG_LEVEL)\w+")
_ASSIGNED = re.compile(
    r"""(?<![\w-])([A-Z][A-Z\d]*_[A-Z\d_]+|PATH)(?:=| = (?=["']))("[^"]*"|'[^']*'|[^\s;`]*)"""
)
_IN_DOUBT = re.compile(r"(?i)\b(?:no|not|without|still|same|also|too|either|tried)\b|n['\u2019]t\b")
_PLAIN_VALUE = re.compile(r"[\w,.:~+=-]+")


def _is_needed(claim: Claim, own: Collection[PostLine]) -> bool:
    """A table lists what was tried, and what stands below the repro may be a way around it."""
    line = claim.line
    if claim.outcome is FAILS:
        return not line.text.lstrip().startswith("|")
    is_listed = re.search(r"(?i)\benv", f"{line.heading} {line.text}")
    return not is_prose(line.text) and bool(is_listed or line < min(own, default=line))


def _objection(
    claim: Claim, name: str, value: str, own: Collection[PostLine], others: Collection[PostLine]
) -> str | None:
    """Why the case is not to set a variable."""
    if not (_OF_ROCM.fullmatch(name) and _PLAIN_VALUE.fullmatch(value)):
        return "a report may set only the switches of MIGraphX and its libraries"
    if claim.line in own:
        return None
    if claim.line in others:
        return "it is set for another command"
    if claim.outcome in NOT_FAILING:
        return "the report works around the failure with it"
    if claim.line.post or claim.guess or "TRACE" in name or NOT_NEEDED.search(claim.text):
        return "the failure does not need it"
    return None


def cure_without_mlir(claims: Sequence[Claim]) -> PostLine | None:
    """Where the report plainly says so. A build with no MLIR then passes at every commit."""
    cures = (each for each in claims if each.outcome in NOT_FAILING and not each.guess)
    plain = (each for each in cures if not _IN_DOUBT.search(each.sentence))
    return next((each.line for each in plain if "MIGRAPHX_DISABLE_MLIR=1" in each.text), None)


def variables(
    claims: Sequence[Claim],
    own: Collection[PostLine],
    others: Collection[PostLine],
    given: Collection[str],
) -> tuple[list[Finding], dict[str, str]]:
    """`own` are the repro's lines, and `others` those of other repros. A variable that is left out
    has no value. Those that the failure may need all the same are returned too."""
    found: dict[str, Finding] = {}
    doubtful = {}
    for claim in sorted(claims, key=lambda claim: claim.line not in own):
        line = claim.line
        for name, written in _ASSIGNED.findall(claim.text):
            value, key = written.rstrip(".,:)").strip("\"'"), f"env.{name}"
            if key in found or name in given or not (line in own or _OF_ROCM.fullmatch(name)):
                continue
            if why := _objection(claim, name, value, own, others):
                found[key] = Finding(key, None, line, f"left out: {why}")
            elif line in own or _is_needed(claim, own):
                found[key] = Finding(key, value, line)
            else:
                doubtful[name] = value, line
    left = {name: each for name, each in doubtful.items() if f"env.{name}" not in found}
    why = "left out: the report does not say that the failure needs it"
    unset = [Finding(f"env.{name}", None, line, why) for name, (_, line) in left.items()]
    return [*found.values(), *unset], {name: value for name, (value, _) in left.items()}
