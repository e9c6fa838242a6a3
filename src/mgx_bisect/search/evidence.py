"""What commits printed, as an excerpt for a result and as logs."""

import re
from pathlib import Path

from mgx_bisect.bisect.answers import Conclusion, Found
from mgx_bisect.bisect.observations import (
    KERNELS,
    BuildKind,
    Observation,
    Tallies,
    Tally,
    Verdict,
)
from mgx_bisect.home import write_atomically
from mgx_bisect.search.outcome import SearchOutcome
from mgx_bisect.store.result import Evidence, Probe
from mgx_bisect.text import count, plain, short

_EXCERPT_LINES = 30
# Ten or more instructions in a row, which would leave no room for the error.
_PRINTED_PROGRAM = re.compile(r"(?m)^(?:(?:\S*@\d+ = |\S+ = @param:|module: \").*\n+){10,}")


def _abridged(program: re.Match[str]) -> str:
    return f"[{count(program[0].count(chr(10)), 'line')} of printed program]\n"


def excerpt(tally: Tally) -> str:
    """The end of the output, or the part around the line that decided the verdict."""
    assert tally.shown
    output = _PRINTED_PROGRAM.sub(_abridged, plain(tally.shown.output).strip("\n") + "\n")
    lines = [line[:1000] for line in output.splitlines()]
    telling = tally.reason.partition(": ")[2][:60] or tally.reason[:60]
    at = next((i for i, line in enumerate(lines) if telling and telling in line), len(lines))
    start = max(0, min(at - _EXCERPT_LINES // 2, len(lines) - _EXCERPT_LINES))
    shown = lines[start : start + _EXCERPT_LINES]
    if start > 0:
        shown.insert(0, "...")
    if start + _EXCERPT_LINES < len(lines):
        shown.append("...")
    return "\n".join(shown)


def evidence_of(conclusion: Conclusion, tallies: Tallies) -> list[Evidence]:
    """The failing side first."""
    labels = {}
    if isinstance(conclusion, Found):
        labels = {conclusion.culprit: "culprit", conclusion.parent: "parent"}
    evidence = [
        Evidence(
            label=labels.get(commit, "commit"),
            commit=commit,
            verdict=tally.verdict,
            ending=tally.shown.ending,
            output=excerpt(tally),
        )
        for commit in conclusion.rests_on[:2]
        if (tally := tallies.get(commit)) and tally.shown
    ]
    return sorted(evidence, key=lambda each: each.verdict is Verdict.GOOD)


def log_text(observation: Observation) -> str:
    facts = "".join(f"{name}: {fact}\n" for name, fact in observation.facts.items())
    header = f"commit: {observation.commit}\n{facts}{observation.stage}: {observation.ending}\n"
    return f"{header}\n{plain(observation.output)}"


def write_logs(folder: Path, probes: list[Probe], outcome: SearchOutcome) -> None:
    for probe in probes:
        if shown := outcome.tallies[probe.commit].shown:
            path = folder / f"{short(probe.commit)}-{probe.verdict}.log"
            write_atomically(path, log_text(shown))
    _write_run_log(folder, outcome)


def _write_run_log(folder: Path, outcome: SearchOutcome) -> None:
    """A line for each replay of this run, in their order."""
    replays = [each for log in outcome.logs.values() for each in log.observations]
    lines = []
    for each in sorted(replays, key=lambda each: each.id):
        spent = f"built in {each.build_seconds:.1f} s, ran for {each.run_seconds:.1f} s"
        words = [f"{short(each.commit)} {each.stage}: {each.ending}", spent, *build_words(each)]
        lines.append(", ".join(words) + "\n")
    write_atomically(folder / "probes.log", "".join(lines))


def build_words(probe: Observation | Probe) -> list[str]:
    """Phrases, to be joined by commas."""
    words = []
    if KERNELS in probe.facts.items():
        words.append("kernels skipped")
    if probe.build:
        words.append("slice" if probe.build == BuildKind.SLICE else f"{probe.build} build")
    elif not (probe.exact or words):
        words.append("partial build")
    if probe.fallback:
        words[-1] += f" since {probe.fallback.rstrip('.')}"
    if probe.compiled is not None:
        words.append(f"{count(probe.compiled, 'source')} compiled")
    return words
