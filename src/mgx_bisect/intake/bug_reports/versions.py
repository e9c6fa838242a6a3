"""The revisions that a report says work and fail, the most exact first."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from mgx_bisect.intake.bug_reports.claims import (
    FAILS,
    FIXED,
    NOT_FAILING,
    WORKS,
    Claim,
    ClaimedOutcome,
    outcome_of,
)
from mgx_bisect.intake.sources.posts import Finding, PostLine
from mgx_bisect.migraphx.releases import SERIES, series_of
from mgx_bisect.toolchains.rocm import RELEASE_LABEL, in_full, numbers

_SHA = r"(?=[a-f\d]*[a-f])(?=[a-f\d]*\d)[a-f\d]{7,40}"
_NUMBER = r"\d{1,2}\.\d{1,2}(?:\.\d{1,2})?"
_END = r"(?![\w%]|\.\d)"
# Each way to write a revision gives it as a group, whose name is that of the way.
_REVISION = re.compile(
    rf"AMDMIGraphX/(?:commit|tree)/(?P<link>{_SHA})\b|"
    rf"(?<![\w/.:@=+-])(?<!index )(?P<sha>{_SHA})(?![\w/:@-]|\.[\w.])|"
    rf"MIGraphX(?: Version)?[ :`]*\d+\.\d+\.\d+\.(?:[\w.+-]*-g)?(?P<banner>{_SHA})\b|"
    rf"\b(?:{_NUMBER}{RELEASE_LABEL}|rocm/dev-[\w.-]{{1,30}}:|rocm(?:/core| core sdk)?|"
    r"therock|hip sdk)(?:[ _-]?(?:version|release|rel))?"
    rf"[ :_=v`-]*(?P<release>{_NUMBER})(?:\.\d{{5}}|(?!\d))|"
    r"(?<![\w.])2\.\d+\.\d+\.(?P<package>[1-9]\d?\d{4})\b|"
    rf"(?<![\w/.=+-])v?(?P<number>{_NUMBER}){_END}|"
    r"(?<![\w/-])(?P<branch>develop)(?![\w/-])",
    re.I,
)
_COMMIT, _BANNER, _RELEASE, _BRANCH = range(4)  # the most exact first
_EXACTNESS = {
    **dict.fromkeys(["link", "sha"], _COMMIT),
    "banner": _BANNER,
    **dict.fromkeys(["release", "package", "number"], _RELEASE),
    "branch": _BRANCH,
}
# What may stand before a bare number, if that is to be a release and not Python's or Ubuntu's.
_BEFORE_NUMBER = re.compile(
    r"(?i)(?:^\W*|\b(?:in|on|with|since|from|to|of|and|or|until|after|at|under|migraphx|good|bad|"
    r"between|works|fails|working|failing|broken|affected|than|vs)\W+)(?:(?:version|release)s?\W+)?$"
)
_OTHER_SOFTWARE = re.compile(
    r"(?i)onnx ?runtime|\bort\b|rocmlir|miopen|torch|llvm|ubuntu|python|kernel|\bsha256|docker|"
    r"container|composable|opset|tolerance|(?:github|gitlab|huggingface)\.co(?!\S*migraphx)"
)
# That it works with a variable, a flag, a device or another product says nothing of the version.
_OTHER_CONDITIONS = re.compile(
    r"\b[A-Z]+_\w+=|\s--\w|(?i:\b(?:cpu|ref|cuda|fp32|(?:an)?other models?)\b)|"
    r"\b(?!MIGraphX|ROCm)[A-Za-z]*[a-z][A-Z]"
)
_GPU = re.compile(r"(?i)\b(?:gfx\w+|MI\d+\w?)\b")
_VERDICT = re.compile(r"(?i)\W*(good|bad|works|fails)")
_BOUND = re.compile(r"(?i)\b(?:before|prior to|until|older than|up to)\b")
_EARLIER = re.compile(r"(?i)\b(?:worked|passed|used to|last|good|previous|downgrad|back to)")
_ONWARDS = re.compile(r"(?i)\b(?:since|after|as of|starting)\b")
_UPGRADE = re.compile(r"(?i)\b(?:upgrad|updat|mov|switch|migrat|bump)\w+\b|\bbetween\b")
_DOWNGRADE = re.compile(r"(?i)\bdowngrad|\bback to\b")
# These set one version against another.
_CHANGE = re.compile(
    r"(?i)\b(?:(?:upgrad|downgrad|updat|mov|switch|migrat|bump|regress)\w+|between|compared|than|"
    r"instead of|vs|versus|back (?:to|from)|went from)\b|\u2192"
)
_NO_CHANGE = re.compile(
    r"(?i)\b(?:still|same|too|also|both|either|neither|as well|persists?|remains?|help\w*|hop\w+)\b"
)
_OF_SPEED = re.compile(r"(?i)\b(?:slow\w*|faster|(?<!no )longer|latency|throughput)\b")
_BASELINE = re.compile(r"(?i)\b(?:regress\w+ (?:from|vs\.?|over)|compared (?:to|with))\D{0,20}$")
_REVERTED = re.compile(r"(?i)\brevert\w*(?: of| the)?(?: commit)?\W+(?:https\S*)?$")
_FIELD = re.compile(r"(?i)\b(?:rocm|migraphx|version|commit|branch|revision)\b")
# The issue template's menu long ended at 6.0.0, so reporters on any release picked from these.
_MENU = re.compile(r"5\.[5-7]\.[01]|6\.0\.0")


@dataclass(frozen=True)
class _Mention:
    revision: str
    exactness: int
    outcome: ClaimedOutcome | None
    claim: Claim
    weak: bool = False  # in a sentence that is not understood, so that only a run can tell

    @property
    def line(self) -> PostLine:
        return self.claim.line


def _revisions(claim: Claim) -> Iterator[tuple[str, int, bool]]:
    """Each with its exactness, and whether the words around it show that it is a revision."""
    text, line = claim.text, claim.line
    for found in _REVISION.finditer(text):
        way = str(found.lastgroup)
        revision, before = found[way], text[: found.start()]
        # The first of a list may have the label of them all.
        label = before[-30:].strip() or claim.sentence
        labelled = _FIELD.search(label) or _FIELD.search(line.heading)
        if way in ("sha", "number", "branch") and (
            _OTHER_SOFTWARE.search(before if way == "sha" and claim.sentence else before[-40:])
            or (line.fenced and not (way == "sha" and labelled) and claim.outcome is None)
            or (line.fenced and way == "number" and not _VERDICT.match(text))
        ):
            continue
        sure = way not in ("sha", "number") or bool(labelled or claim.outcome)
        if way == "package":
            revision = f"{revision[:-4]}.{int(revision[-4:-2])}.{int(revision[-2:])}"
        if way == "number":
            written = revision
            revision = series_of(revision) or revision
            known = revision.count(".") == 2 or revision in SERIES.values()
            sure = sure and known and bool(_BEFORE_NUMBER.search(before))
            if not (sure or (claim.sentence and written.rpartition(".")[0] in SERIES.values())):
                continue
        if sure or claim.sentence:
            yield revision, _EXACTNESS[way], sure


def _key(revision: str) -> str:
    """The same for both spellings of a release, such as 10.0 and 10.0.0."""
    return in_full(revision) if "." in revision else revision


def _pair(claim: Claim) -> dict[str, ClaimedOutcome]:
    """The two versions between which a sentence says that it broke, in whichever order."""
    whole = replace(claim, text=claim.sentence)
    if not _CHANGE.search(whole.text) or _NO_CHANGE.search(whole.text):
        return {}
    found = list(dict.fromkeys(_key(revision) for revision, _, sure in _revisions(whole) if sure))
    if not _CHANGE.search(claim.text) and len(list(_revisions(claim))) < 2:
        return {}  # as in "it fails on 6.4, so I upgraded to 7.1"
    if all("." in each for each in found):
        found.sort(key=numbers)
    elif not _UPGRADE.search(whole.text) or re.search(r"\bto\b.*\bfrom\b", whole.text):
        return {}  # a commit does not show its age
    return {found[0]: WORKS, found[1]: FAILS} if len(found) == 2 else {}


def _by_role(claim: Claim, revision: str, outcome: ClaimedOutcome | None) -> ClaimedOutcome | None:
    before = claim.text.partition(revision)[0]
    if _REVERTED.search(before):
        return FAILS if outcome in NOT_FAILING else FIXED
    return WORKS if outcome is FAILS and _BASELINE.search(before) else outcome


def _outcomes(
    claim: Claim, found: Sequence[str], explicit: bool, failing_gpus: set[str]
) -> list[ClaimedOutcome | None] | None:
    """What a clause says of each of its revisions, or None if it could be read in several ways."""
    text, outcome = claim.text, claim.outcome
    if claim.guess:
        return None
    if not explicit and (pair := _pair(claim)):
        return [pair.get(_key(each)) for each in found]
    if outcome is FIXED and _DOWNGRADE.search(text):
        return [*(FAILS for _ in found[:-1]), WORKS]
    if re.match(r"(?i)\W*until\b", text) and _UPGRADE.search(text):
        return [*(WORKS for _ in found[:-1]), FAILS]
    if outcome is WORKS and (
        _ONWARDS.search(text) or _may_work_for_another_cause(claim, failing_gpus)
    ):
        return None
    # One verb speaks for several releases only if they stand in a list.
    gaps = re.split(_NUMBER, text)[1:-1] if outcome and len(set(found)) > 1 else []
    if _BOUND.search(text) or any(len(re.findall(r"\b[a-z]+ ", gap)) > 2 for gap in gaps):
        return None
    return [_by_role(claim, each, outcome) for each in found]


def _may_work_for_another_cause(claim: Claim, failing_gpus: set[str]) -> bool:
    text = re.sub(r"https?://\S+", "", claim.text)
    gpus = _gpus(text)
    return bool(_OTHER_CONDITIONS.search(text) or (gpus and not gpus & failing_gpus))


def _gpus(text: str) -> set[str]:
    return set(_GPU.findall(text.lower()))


def _failing_gpus(claims: Sequence[Claim]) -> set[str]:
    """A GPU that only the first half of a sentence names holds for the second too."""
    found = {gpu for each in claims if each.outcome is FAILS for gpu in _gpus(each.text)}
    for first, second in pairwise(claims):
        goes_on = first.sentence == second.sentence and second.outcome is FAILS
        if goes_on and not _gpus(second.text) and any(_revisions(second)):
            found |= _gpus(first.text)
    return found


def _mentions(claims: Sequence[Claim]) -> Iterator[_Mention]:
    # Where the sentence says itself what works or was fixed, that is not inferred.
    explicit = {c.sentence for c in claims if c.outcome in NOT_FAILING}
    failing_gpus = _failing_gpus(claims)
    for claim in (each for each in claims if re.search(r"\d|develop", each.text)):
        if not (found := list(_revisions(claim))):
            continue
        sure = [revision for revision, _, is_sure in found if is_sure]
        outcomes = sure and _outcomes(claim, sure, claim.sentence in explicit, failing_gpus)
        said = dict(zip(sure, outcomes or (), strict=False))
        for each, exactness, _ in found:
            yield _Mention(each, exactness, said.get(each), claim, weak=each not in said)


def _same(one: str, other: str) -> bool:
    if "." in one and "." in other:
        return _key(one) == _key(other)
    return one.startswith(other) or other.startswith(one)


def _rank(mention: _Mention) -> tuple[object, ...]:
    """The reporter's word before a commenter's. Of releases the newest, since an older one that
    is named with a failure may be only what it is compared with."""
    version = numbers(_key(mention.revision)) if "." in mention.revision else ()
    newest = [-n for n in version]
    stated = mention.outcome is not None or mention.exactness < _RELEASE
    order = (mention.exactness == _BRANCH, not stated, mention.exactness, not mention.outcome)
    return mention.line.post > 0, *order, mention.line.fenced, newest, mention.line


@dataclass(frozen=True)
class ReportedEnds:
    good: Finding | None
    bad: list[Finding]  # at which the failure is to be looked for, the likeliest first
    is_named: bool  # whether the first of them is surely a revision of MIGraphX
    is_sure: bool  # whether the report says that it fails
    unused: Finding | None  # one that may be good


def ends(claims: Sequence[Claim], bad_is_known: bool) -> ReportedEnds:
    """What is unclear is never taken as good, since a search can step back to find that end."""
    mentions = sorted(islice(_mentions(claims), 200), key=_rank)
    failing = [each for each in mentions if each.outcome is FAILS]
    elsewhere = [each for each in mentions if each.outcome in NOT_FAILING]
    unexplained = [
        each
        for each in mentions
        if not (each.outcome or each.line.post or _MENU.fullmatch(each.revision))
        and not any(_same(each.revision, other.revision) for other in elsewhere)
    ]
    good = [each for each in elsewhere if each.outcome is WORKS]
    of_speed = any(_OF_SPEED.search(each.text) for each in claims if each.sentence)
    # A version that the reporter merely states is the one that they have, and so a bad one.
    named = [m for m in mentions if m in failing or (m in unexplained and not m.weak)]
    if not (first := next(iter(named or unexplained), None)):
        # With no other named, the version on which something works may be the one that they have.
        past = [each for each in good if each.line.post or _EARLIER.search(each.claim.text)]
        clear = good if bad_is_known or of_speed else past
        return ReportedEnds(_first("good", clear), [], False, False, _first("good", good))
    others = [each for each in mentions if not _same(each.revision, first.revision)]
    # What works on a later version was fixed there.
    older = [each for each in others if not _is_later(each, first.revision)]
    unused = [
        each
        for each in others
        if each in elsewhere or each in unexplained or each.line == first.line
        if not (each.line.fenced and each.exactness < _RELEASE)
        if each.outcome is WORKS or each in older
    ]
    good = [
        m for m in good if m in older and not any(_same(m.revision, f.revision) for f in failing)
    ]
    if of_speed and not good:
        good = [each for each in older if _is_baseline(each, first)]
    # A commit that is said to fail settles it, and another hash may be that of anything.
    open_to = [] if first.outcome and first.exactness < _RELEASE else others
    rivals = [
        m for m in unexplained if m in open_to and (first.weak or m.exactness == first.exactness)
    ]
    bad = [first, *(each for each in rivals if each not in good[:1])]
    is_sure = first.outcome is FAILS or (first.exactness < _RELEASE and not first.weak)
    findings = [Finding("bad", each.revision, each.line) for each in bad]
    return ReportedEnds(
        _first("good", good), findings, not first.weak, is_sure, _first("good", unused)
    )


def _first(end: str, mentions: Sequence[_Mention]) -> Finding | None:
    return Finding(end, mentions[0].revision, mentions[0].line) if mentions else None


def _is_baseline(older: _Mention, bad: _Mention) -> bool:
    """A slowdown is one against an older release, and the search measures both before it begins."""
    is_release = older.exactness == _RELEASE and not _MENU.fullmatch(older.revision)
    is_slow = outcome_of(older.claim.text) is FAILS or _NO_CHANGE.search(older.claim.sentence)
    return is_release and "." in bad.revision and not (is_slow or older.line.post)


def _is_later(mention: _Mention, bad: str) -> bool:
    if "." in mention.revision and "." in bad:
        return numbers(_key(mention.revision)) > numbers(_key(bad))
    return mention.exactness == _BRANCH and bad != mention.revision
