"""The precision in which a report's failure was seen."""

import re
from collections.abc import Sequence

from mgx_bisect.cases.kinds.models import PRECISIONS
from mgx_bisect.intake.bug_reports.claims import FAILS, NOT_FAILING, Claim
from mgx_bisect.intake.sources.posts import Finding

_NAMED = re.compile(
    rf"(?<![\w.-])(?:--|quantize_)?({'|'.join(PRECISIONS)})(?![\w-]|\.\w| model)", re.I
)


def precisions(claims: Sequence[Claim]) -> tuple[Finding | None, list[str]]:
    """The first that is said to fail, and the others in which it may."""
    named: dict[str, Claim] = {}
    for claim in sorted(claims, key=lambda claim: claim.outcome is not FAILS):
        if not (claim.line.fenced or claim.line.post or claim.outcome in NOT_FAILING):
            for name in _NAMED.findall(claim.text):
                named.setdefault(name.lower(), claim)
    names = list(named)
    if names and (claim := named[names[0]]).outcome is FAILS:
        return Finding("precision", names[0], claim.line), [*names[1:], "fp32"]
    return None, names
