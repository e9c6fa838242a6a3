"""Shows a run as it goes: live on a terminal, and as plain lines anywhere else. Uses stderr."""

import textwrap
import threading
import time

from rich.console import Console, Group, RenderableType
from rich.text import Text

from mgx_bisect.bisect.observations import Observation, Tally, Verdict
from mgx_bisect.cli.plan import describe
from mgx_bisect.lab.watcher import Estimate, Progress, Watcher
from mgx_bisect.reports.screen import text
from mgx_bisect.reports.terminal import verdict_text
from mgx_bisect.reports.wrapping import print_words, wrapped
from mgx_bisect.search.evidence import build_words
from mgx_bisect.text import count, duration, short, short_paths

_WIDEST_BAR = 40
_UNDER_THE_VERDICT = 12  # the column at which a commit's line goes on
_LONGEST_REASON = 200
_SECONDS_BETWEEN_PLAIN_UPDATES = 30


class ProgressView(Watcher):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._lock = threading.Lock()
        self._busy: dict[str, tuple[str, float]] = {}
        self._verdicts: dict[tuple[str, bool], Verdict] = {}
        self._progress: Progress | None = None
        self._estimated = False
        self._last_line = time.monotonic()

    def _print(self, line: Text, indent: int = 2) -> None:
        self._last_line = time.monotonic()
        print_words(line, self._console, indent)

    def say(self, message: str) -> None:
        self._print(text(message))

    def working(self, commit: str, doing: str | None) -> None:
        with self._lock:
            began = self._busy.get(commit, ("", time.monotonic()))[1]
            if doing is None:
                self._busy.pop(commit, None)
                return
            doing = short_paths(doing)
            self._busy[commit] = (doing, began)
        quiet = time.monotonic() - self._last_line
        if not self._console.is_terminal and quiet > _SECONDS_BETWEEN_PLAIN_UPDATES:
            self._print(text(f"{short(commit)} {doing}".strip(), "dim"))

    def observed(self, observation: Observation, tally: Tally, purpose: str) -> None:
        """One line for a commit, and another only if a rerun changes its verdict."""
        key = (observation.commit, observation.exact)
        measuring = tally.verdict is Verdict.UNSETTLED and tally.value is not None
        if measuring or (self._verdicts.get(key) is tally.verdict and not observation.fallback):
            return
        self._verdicts[key] = tally.verdict
        took = duration(observation.seconds)
        how = short_paths(", ".join([purpose, *build_words(observation)]))
        verdict = verdict_text(tally.verdict)
        verdict.pad_right(18 - len(verdict))
        line = text(f"{short(observation.commit)}  ") + verdict + text(f"{took:>7}  {how}", "dim")
        if tally.reason and not tally.verdict.testable:
            line += text("  " + textwrap.shorten(short_paths(tally.reason), _LONGEST_REASON))
        self._print(line, _UNDER_THE_VERDICT)

    def estimated(self, estimate: Estimate) -> None:
        """The first in full. The later ones show as the time to go."""
        if estimate.probes and estimate.disk_bytes and not self._estimated:
            self._estimated = True
            self.say(describe(estimate))

    def narrowed(self, progress: Progress) -> None:
        changed = self._progress is None or self._progress.bracket != progress.bracket
        self._progress = progress
        if changed and not self._console.is_terminal:
            self._print(text(f"  {_left(progress)}", "dim"))

    def __rich__(self) -> RenderableType:
        with self._lock:
            busy = list(self._busy.items())
        width = self._console.width
        lines = []
        for commit, (doing, began) in busy:
            line = f"{short(commit)}  {doing}  {duration(time.monotonic() - began)}".strip()
            lines.append(wrapped(text(line, "cyan"), width, _UNDER_THE_VERDICT))
        if self._progress:
            lines.append(_bar(self._progress, width))
        return Group(*lines)


def _bar(progress: Progress, width: int) -> Text:
    """The range, with the part that is still in doubt. It shrinks to leave its words room."""
    words = text(f"  {_left(progress)}")
    length = max(min(_WIDEST_BAR, width - words.cell_len), 1)
    low, high = (length * position // max(progress.span, 1) for position in progress.bracket)
    good = min(low, length - 1)
    doubt = max(high - good, 1)
    bad = length - good - doubt
    return Text.assemble(("─" * good, "green"), ("█" * doubt, "yellow"), ("─" * bad, "red"), words)


def _left(progress: Progress) -> str:
    low, high = progress.bracket
    estimate = f", about {duration(progress.seconds_left)} to go" if progress.seconds_left else ""
    return f"{high - low:,} of {count(progress.span, 'commit')} left{estimate}"
