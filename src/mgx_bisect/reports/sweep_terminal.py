"""The state of the sweeps, for the terminal. Users' text goes in as `Text`, never as markup."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from rich.console import Console
from rich.text import Text

from mgx_bisect.reports.screen import text
from mgx_bisect.reports.wrapping import print_words
from mgx_bisect.store.sweep_status import (
    Branch,
    CaseStatus,
    Change,
    ChangeKind,
    Head,
    State,
    Stretch,
    Sweep,
    SweepStatus,
)
from mgx_bisect.text import count, short, short_paths

_COLUMNS = ("Case", "State", "Since", "Commit", "Run")
_LEAST_DETAIL = 15
_MOST_UNFIXED = 5
# How an exception's line starts, which would leave no room for its message.
_PREAMBLE = re.compile(r"^(?:\w+: )?what\(\): (?:\S+:\d+: )?")
_STYLES = {
    State.NEWLY_FAILING: "bold red",
    State.FAILING_DIFFERENTLY: "bold red",
    State.KNOWN_FAILING: "red",
    State.FIXED: "bold green",
    State.PASSING: "green",
}


def show(status: SweepStatus, console: Console) -> None:
    if not status.sweep:
        console.print("No sweep has run yet. `mgx-bisect sweep` starts the first.")
        return
    news = [change for change in status.changes if not change.past]
    lines = [_heading(status.sweep, len(news))]
    for change in news:
        lines += _change(change)
    if status.unfixed:
        lines.append(text("\nEarlier regressions that are not fixed yet:", "bold"))
        for change in status.unfixed[:_MOST_UNFIXED]:
            lines += _change(change, "red")
        if more := status.unfixed[_MOST_UNFIXED:]:
            lines.append(text(f"  and {len(more)} more"))
    print_words(Text("\n").join([*lines, *_past(status)]), console, indent=4)
    for branch in status.branches:
        _branch(branch, console)
    for note in _notes(status.sweep):
        print_words(note, console, indent=2)


def _past(status: SweepStatus) -> Iterator[Text]:
    past = [change for change in status.changes if change.past]
    if past:
        yield text("\nBefore the first sweep:", "bold")
    for change in past:
        yield from _change(change, "default")
        if _is_good(change) and (failing := status.failing_today(change)):
            yield text(f"    Failing today: {', '.join(failing)}", "red")


def show_case(name: str, status: SweepStatus, console: Console) -> None:
    """All that is known of one case. `status` holds no other."""
    lines = [line for b in status.branches for case in b.cases for line in _case(case, b, status)]
    lines = lines or [text(f"{name} has not been swept.\n")]
    if status.runs:
        lines.append(text("Runs, which `mgx-bisect report RUN` shows:", "bold"))
    lines += [text(f"  {each.run}  {_day(each.started)}  {each.summary}") for each in status.runs]
    print_words(Text("\n").join(lines), console, indent=12)


def _case(case: CaseStatus, branch: Branch, status: SweepStatus) -> list[Text]:
    since = f" since {_day(case.since)}" if case.since else ""
    state = text(_words(case.state), _STYLES.get(case.state, "yellow")) + text(since)
    commit = case.commit
    changes = [*status.changes, *status.unfixed]
    found = (each for each in changes if any(c.run == case.run for c in each.cases))
    culprit = [f"{short(case.culprit or '')} {commit.subject}", commit.author] if commit else []
    facts = {
        "Swept at": [f"{short(case.head)} of {branch.repository}"] if case.head else [],
        "Commit": culprit,
        "One of": list(map(short, case.candidates)),
        "Detail": [short_paths(case.reason), *(line for each in found for line in each.findings)],
        "History": [_began(each, branch.heads[each.first]) for each in reversed(case.history)],
        "Releases": [f"{_words(each)}: {', '.join(tags)}" for each, tags in case.release_ranges],
    }
    lines = [text(f"{case.label} on {branch.name}: ", "bold") + state]
    for label, values in facts.items():
        for at, value in enumerate(filter(None, values)):
            lines.append(text(f"  {'' if at else label:<10}", "dim") + text(value))
    return [*lines, Text()]


def _began(stretch: Stretch, head: Head) -> str:
    what = f"{head.date[:10]}  {_words(stretch.outcome)}"
    if stretch.culprit:
        return f"{what}, by {short(stretch.culprit)} (run {stretch.run})"
    return f"{what}, seen at {short(head.commit)}"


def _day(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d}" if seconds else ""


def _heading(sweep: Sweep, changes: int) -> Text:
    when = f"{datetime.fromtimestamp(sweep.started):%Y-%m-%d %H:%M}"
    found = count(changes, "change") if changes else "nothing changed"
    so_far = "" if sweep.ended else " so far (it is running, or was stopped)"
    return text(f"Sweep {sweep.number}, {when}: {found}{so_far}.", "bold")


def _is_good(change: Change) -> bool:
    return change.kind in (ChangeKind.FIXED, ChangeKind.BUILDS_AGAIN, ChangeKind.TESTABLE_AGAIN)


def _change(change: Change, style: str = "") -> list[Text]:
    """One that is given a style is not news."""
    mark = "Regression. " if change.regression and not style else ""
    if mark:
        style = "bold red"
    elif not style:
        style = "green" if _is_good(change) else "yellow"
    commit = change.commit
    details = [
        commit and " ".join([commit.author, commit.pull_request_url or commit.url or ""]).strip(),
        short_paths(change.cases[0].reason),
        *change.findings,
        change.evidence,
    ]
    return [text(f"  {mark}{change.summary}", style), *(text(f"    {d}") for d in details if d)]


def _branch(branch: Branch, console: Console) -> None:
    head = branch.heads[-1].commit if branch.heads else ""
    states = Counter(case.state for case in branch.cases)
    counts = ", ".join(f"{number} {_words(state)}" for state, number in states.items())
    title = text(f"\n{branch.name} at {short(head)}", "bold")
    print_words(title + text(f" of {branch.repository}: {counts}"), console, indent=2)
    rows = [[text(each, "bold") for each in _COLUMNS], *map(_row, branch.cases)]
    details = [text("Detail", "bold"), *(text(_detail(case, head)) for case in branch.cases)]
    widths = [max(cell.cell_len for cell in column) + 2 for column in zip(*rows, strict=True)]
    lines = []
    for row, detail in zip(rows, details, strict=True):
        for cell, width in zip(row, widths, strict=True):
            cell.pad_right(width - cell.cell_len)
        if console.is_terminal:  # a pipe or a log has no width
            detail.truncate(max(console.width - sum(widths), _LEAST_DETAIL), overflow="ellipsis")
        line = Text.assemble(*row, detail)
        line.rstrip()
        lines.append(line)
    lines += [text(f"{c.label}: {_releases(c)}") for c in branch.cases if c.releases]
    console.print(Text("\n").join(lines), soft_wrap=True)


def _row(case: CaseStatus) -> list[Text]:
    return [
        text(case.label),
        text(_words(case.state), _STYLES.get(case.state, "yellow")),
        text(_day(case.since)),
        text(f"1 of {len(case.candidates)}" if case.candidates else short(case.culprit or "")),
        text(case.run or ""),
    ]


def _detail(case: CaseStatus, head: str) -> str:
    reason = _PREAMBLE.sub("", " ".join(short_paths(case.reason).split()))
    if case.head == head:
        return reason
    swept = f"last swept at {short(case.head)}" if case.head else "not swept yet"
    return f"{swept}; {reason}" if reason else swept


def _words(value: str) -> str:
    return value.replace("-", " ")


def _releases(case: CaseStatus) -> str:
    return "; ".join(
        f"{_words(outcome)} in {' to '.join(dict.fromkeys([tags[0], tags[-1]]))}"
        for outcome, tags in case.release_ranges
    )


def _notes(sweep: Sweep) -> list[Text]:
    notes = [text("Problem: ", "yellow") + text(problem.message) for problem in sweep.problems]
    if sweep.out_of_time:
        notes.append(text("The budget ran out. The next sweep goes on from here.", "yellow"))
    if sweep.undelivered:
        waiting = count(sweep.undelivered, "notification")
        notes.append(text(f"The next sweep will retry {waiting}.", "yellow"))
    return notes
