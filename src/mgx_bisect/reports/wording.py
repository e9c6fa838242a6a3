"""What every format of a report says, in the same words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from mgx_bisect.bisect.answers import Direction, Sought, Status
from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.store.result import PROVISIONAL, Evidence, Probe, Result
from mgx_bisect.text import count, duration, short, short_paths

VERDICTS = {
    Verdict.GOOD: "passes",
    Verdict.BAD: "fails",
    Verdict.DIFFERENT_FAILURE: "fails differently",
    Verdict.BUILD_FAILED: "does not build",
    Verdict.DOES_NOT_COMPILE: "repro does not compile",
    Verdict.UNTESTABLE: "untestable",
    Verdict.SKIPPED: "skipped",
    Verdict.UNSETTLED: "unsettled",
}


@dataclass(frozen=True)
class _Words:
    begins: str = "broke"
    ends: str = "fixed"
    good: str = VERDICTS[Verdict.GOOD]
    bad: str = VERDICTS[Verdict.BAD]


_WORDS = {
    Sought.FAILURE: _Words(),
    Sought.UNBUILDABLE: _Words(
        "broke the build of", "fixed the build of", "builds", "does not build"
    ),
    Sought.UNTESTABLE: _Words("blocked testing", "unblocked testing", "testable", "untestable"),
}


def for_display(result: Result) -> Result:
    """Without the hashed folders in what it quotes. The logs and `--json` keep them."""
    result = result.model_copy(deep=True)
    result.summary = short_paths(result.summary)
    result.signature = short_paths(result.signature)
    result.notes = [short_paths(note) for note in result.notes]
    result.why_candidate = {sha: short_paths(why) for sha, why in result.why_candidate.items()}
    for probe in result.probes:
        probe.reason = short_paths(probe.reason)
        probe.fallback = short_paths(probe.fallback)
    for period in result.history:
        period.failure = short_paths(period.failure)
    for evidence in result.evidence:
        evidence.output = short_paths(evidence.output)
    for section in result.sections:
        section.text = short_paths(section.text)
        section.code = short_paths(section.code)
    if result.fix:
        result.fix.summary = short_paths(result.fix.summary)
    return result


def seen_as(result: Result, side: Probe | Evidence) -> Verdict:
    """What a commit did, where its verdict says only which side of the search it is on."""
    probe = _probe_of(result, side)
    if probe and probe.another_failure and side.verdict is Verdict.GOOD:
        return Verdict.DIFFERENT_FAILURE
    return side.verdict


def verdict(result: Result, side: Probe | Evidence) -> str:
    words = _WORDS[result.sought]
    return (VERDICTS | {Verdict.GOOD: words.good, Verdict.BAD: words.bad})[seen_as(result, side)]


def _change(result: Result) -> str:
    if any(seen_as(result, each) is not each.verdict for each in result.evidence):
        return "changed the failure of"
    words = _WORDS[result.sought]
    return words.ends if result.direction is Direction.FIX else words.begins


def headline(result: Result) -> str:
    """The answer, up to where the case's name follows."""
    change = _change(result)
    if result.culprit:
        return f"{short(result.culprit)} {change}"
    if result.status is Status.AMBIGUOUS:
        change = f"probably {change}" if history(result) else change
        return f"One of {count(len(result.candidates), 'commit')} {change}"
    if result.status is Status.NO_GOOD:
        return "No good commit was found for"
    return "Could not reproduce"


def qualified(result: Result, answer: str) -> str:
    return PROVISIONAL + answer if result.provisional else answer


def _failing_side(result: Result) -> Probe | None:
    failing = (each for each in result.evidence if each.verdict is Verdict.BAD)
    return next((_probe_of(result, each) for each in failing), None)


def error(result: Result) -> str:
    """The line that shows the failure at the commit that the answer rests on, if one fails."""
    probe = _failing_side(result)
    return " ".join(probe.reason.split()) if probe else ""


def signature_says_more(result: Result) -> bool:
    """It does not if all that it quotes, lines or a plain pattern, is in the error."""
    quoted = re.findall(r'"(.*?)"(?= and | or | \(learned|$)', result.signature)
    quoted = quoted or re.findall(r"^output that matches /(.*)/$", result.signature)
    return not quoted or any(" ".join(line.split()) not in error(result) for line in quoted)


def lead(result: Result) -> str:
    """What follows the headline, which stands for the summary's first sentence."""
    if result.culprit:
        return result.commits[result.culprit].subject
    return result.summary.partition(". ")[2] or result.summary


def role(result: Result, evidence: Evidence) -> str:
    fix = evidence.label == "culprit" and result.direction is Direction.FIX
    return "fix" if fix else evidence.label


def history(result: Result) -> list[tuple[str, str]]:
    """When each period begins, and what the case does in it. Empty if it only ever broke once."""
    if (
        sum(not period.passes for period in result.history) < 2
        or result.sought is not Sought.FAILURE
    ):
        return []
    rows = []
    for period in result.history:
        when = (
            f"{'from' if period.pinned else 'by'} {short(period.since)}"
            if period.since
            else "at first"
        )
        rows.append((when, "passes" if period.passes else " ".join(period.failure.split())))
    return rows


def is_flaky(result: Result) -> bool:
    return result.failure_rate is not None and result.failure_rate < 1


def confidence(share: float) -> str:
    """Rounded down, so that it never claims certainty that it lacks."""
    return (
        f"{min(int(share * 10_000), 9999) / 100}%"
        if share >= 0.999
        else f"{int(share * 1000) / 10}%"
    )


def basis(result: Result) -> list[tuple[str, str]]:
    """What the answer rests on, as labels and values."""
    runs = count(sum(probe.runs for probe in result.probes), "run")
    probes = f"{count(len(result.probes), 'commit')}, {runs}, {duration(result.seconds)}"
    rows = [
        ("Case", f"{result.case} ({result.target} form), run {result.run}"),
        ("GPU", f"virtual {result.virtual_gpu}" if result.virtual_gpu else ""),
        ("Failure", result.signature),
        ("Probed", probes),
    ]
    if counts := [probe.compiled for probe in result.probes if probe.compiled is not None]:
        most = f", at most {max(counts):,} for one commit" if max(counts) < sum(counts) else ""
        rows.append(("Compiled", count(sum(counts), "source") + most))
    if is_flaky(result):
        rows.append(("Flaky", f"fails in {result.failure_rate:.0%} of runs where the bug is"))
    if result.confidence is not None:
        rows.append(("Confidence", confidence(result.confidence)))
    patches = {probe.facts["patches"] for probe in result.probes if "patches" in probe.facts}
    return [row for row in rows if row[1]] + [("Patched", names) for names in sorted(patches)]


def environment(result: Result) -> list[tuple[str, str]]:
    ends = [
        (name, end.commit if end.given == end.commit else f"{end.commit} ({end.given})")
        for name, end in result.revisions.items()
    ]
    rows = [("repository", result.repository), *ends, *result.environment.items()]
    return [row for row in rows if row[1]]


def runs_of(probe: Probe) -> str:
    """How often a probe ran, and what it measured."""
    runs = count(probe.runs, "run")
    if probe.value is not None:
        return f"{number(probe.value)}, {runs}"
    return f"{probe.fails} of {runs} failed" if 0 < probe.fails < probe.runs else runs


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def first_few(items: Sequence[str], most: int) -> list[str]:
    """With a last item that counts the rest."""
    if len(items) <= most:
        return list(items)
    return [*items[:most], f"and {len(items) - most:,} more"]


def abridge(output: str, most: int, telling: str = "") -> str:
    """About `most` characters of an output: both ends, and the part around a line that matters."""
    if len(output) <= most:
        return output
    part = most // 3
    spans = [(0, part), (len(output) - part, len(output))]
    if telling and (at := output.find(telling)) >= 0:
        spans.append((max(at - part // 2, 0), at + max(part // 2, len(telling))))
    pieces = []
    reached = 0
    for start, end in sorted(spans):
        if start > reached:
            pieces.append(f"\n[... {count(start - reached, 'character')} left out ...]\n")
        pieces.append(output[max(start, reached) : end])
        reached = max(reached, end)
    return "".join(pieces)


def _probe_of(result: Result, side: Probe | Evidence) -> Probe | None:
    if isinstance(side, Probe):
        return side
    return next((probe for probe in result.probes if probe.commit == side.commit), None)


def telling_text(result: Result, side: Probe | Evidence) -> str:
    """A piece of the line that decided a commit's verdict. A reason may begin with the ending."""
    probe = _probe_of(result, side)
    reason = probe.reason if probe else ""
    return (reason.partition(": ")[2].strip() or reason)[:60]
