"""What kind of trouble a report is of. That decides what its case checks."""

import re
from collections.abc import Sequence
from enum import StrEnum

from mgx_bisect.intake.bug_reports.claims import NOT_FAILING, Claim, outcome_of
from mgx_bisect.intake.bug_reports.failures import FailureKind, ReportedFailure
from mgx_bisect.intake.bug_reports.repros import Repro
from mgx_bisect.intake.sources.posts import Finding, PostLine


class Symptom(StrEnum):
    ERROR = "an error"
    CRASH = "a crash"
    WRONG_VALUES = "wrong values"
    SLOWDOWN = "a slowdown"
    SLOW_COMPILATION = "slow compilation"
    MEMORY = "a growth of memory"
    DEVICE_FAULT = "a fault of the device"
    UNSTATED = "a failure that it does not describe"


MEASURES = {
    Symptom.SLOWDOWN: "run-time",
    Symptom.SLOW_COMPILATION: "compile-time",
    Symptom.MEMORY: "memory",
}
"""The --check of each symptom that is measured."""
UNSTATED_ADVICE = (
    "The report's symptom was not understood, so the case looks only for an error or a crash. "
    "For wrong values give --check numbers, and for a slowdown --check run-time."
)
_WITHOUT_ERROR = (Symptom.WRONG_VALUES, *MEASURES)
_RESULTS = r"(?:results?|outputs?|values?|numbers|answers?|predictions?|logits)"
_GROWS = r"increas|doubl|tripl|gr[eo]w"
_SLOW = (
    r"\bslow(?:s|e[rd]|ing|ly|down|ness)?\b|\b(?:twice|times|\d+x) (?:as long|longer)|"
    r"\btakes? (?:forever|ages|too long)|"
    rf"\b(?:perf(?:ormance)?|throughput|latency|speed|time|fps) +(?:\w+ +)?"
    rf"(?:regress|drop|degrad|halv|{_GROWS})"
)
_MORE_MEMORY = (
    rf"\b(?:memory|RAM|RSS) +(?:\w+ +){{0,2}}(?:{_GROWS})|"
    r"\b(?:uses|consumes) +(?:\w+ +){0,2}more (?:memory|RAM)\b"
)
_WRONG = (
    rf"\b(?:different|garbage|bad) +(?:\w+ +)?{_RESULTS}|"
    rf"\b{_RESULTS}(?: of \S+)? +(?:\w+ +)?"
    r"(?:differ|mismatch|not the same|all zero|flipped|garbage)|"
    rf"\b{_RESULTS} +(?:(?:do|does) ?n.t|no longer) match|\bsigns? +(?:\w+ +)?flipped|\bdisagree|"
    r"\bverif\w+`? +(?:\w+ +)?fail|\bfail\w* +(?:\w+ +)?verif"
)
# A model that crashes may be described with these too.
_MAYBE_WRONG = r"\baccuracy|\bNaNs?\b|tolerance"
_DIES = r"\b(?:crash|abort|seg\w* ?fault|core dump)"
_CRASH = r"\b(?:crash|thr[oe]w|abort|seg\w* ?fault|hang|exception|assert|core dump|raise)"
_COMPILATION = r"\bcompil\w+ (?:\w+ ){0,3}(?:time|slow|takes?|took)|\bslow\w* (?:\w+ )?compil"
_OF_KIND = {
    FailureKind.DEVICE: Symptom.DEVICE_FAULT,
    FailureKind.VALUES: Symptom.WRONG_VALUES,
    FailureKind.CRASH: Symptom.CRASH,
}


def _told_by(claim: Claim, is_of_crash: bool) -> Symptom | None:
    def says(pattern: str, text: str = claim.text) -> bool:
        return bool(re.search(pattern, text, re.I))

    if says(_SLOW):
        return Symptom.SLOW_COMPILATION if says(_COMPILATION, claim.sentence) else Symptom.SLOWDOWN
    # The check measures the host's memory alone.
    if says(_MORE_MEMORY) and not (is_of_crash or says(r"\b(?:GPU|VRAM|device)\b")):
        return Symptom.MEMORY
    is_wrong = says(r"\b(?:wrong|incorrect)\b(?! +(?:\w+ +)?(?:shape|stride|type|dim))")
    if says(_WRONG) or (is_wrong and says(rf"\b{_RESULTS}\b", claim.sentence)):
        return Symptom.WRONG_VALUES
    if says(_MAYBE_WRONG) and not is_of_crash:
        return Symptom.WRONG_VALUES
    return Symptom.CRASH if says(_CRASH) else None


def _is_rest(claim: Claim) -> bool:
    """As in "no crash, just NaNs", whose second half has no verb of its own."""
    return bool(re.match(r"\s*(?:just|only)\b", claim.text)) and not outcome_of(claim.text)


def symptom_of(
    repro: Repro, failures: Sequence[ReportedFailure], claims: Sequence[Claim]
) -> tuple[Symptom, PostLine | None]:
    """What is quoted decides, and else the first sentence that tells."""
    failure = next(iter(failures), None)
    failing = [
        claim
        for claim in claims
        if claim.line.post in (0, repro.line.post) and claim.sentence and not claim.line.fenced
        if claim.outcome not in NOT_FAILING or _is_rest(claim)
    ]
    crashes = {claim.sentence for claim in failing if re.search(_DIES, claim.text, re.I)}
    told = ((found, c.line) for c in failing if (found := _told_by(c, c.sentence in crashes)))
    # Whoever meets an exception quotes it.
    verifies = not failure and "verify" in repro.words[:1]
    first = next(told, (Symptom.WRONG_VALUES, repro.line) if verifies else (Symptom.UNSTATED, None))
    if not failure or (failure.kind is FailureKind.CRASH and not failure.line.fenced):
        return first if first[1] or not failure else (Symptom.CRASH, failure.line)
    if first[0] is Symptom.WRONG_VALUES and "AssertionError" in failure.line.text:
        return first
    # What follows "the output:" may be the wrong values, or the time that it took.
    if failure.kind is FailureKind.ANNOUNCED and first[0] in _WITHOUT_ERROR:
        return first
    return _OF_KIND.get(failure.kind, Symptom.ERROR), failure.line


def as_finding(symptom: Symptom, line: PostLine | None) -> Finding:
    return Finding("symptom", symptom.value if line else None, line)
