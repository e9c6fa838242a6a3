"""A result for the terminal. Users' text goes in as `Text`, never as markup."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from io import StringIO

from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.reports import findings
from mgx_bisect.reports.privacy import Censor
from mgx_bisect.reports.wording import abridge, basis
from mgx_bisect.store.result import Evidence, Result, Section
from mgx_bisect.text import short

_MOST_FILES = 15
_MOST_NAMES = 30
_MOST_LISTED = 3000  # characters of a model
_SIDE_BY_SIDE_WIDTH = 120
_censor = cache(Censor)


def text(content: object, style: str = "") -> Text:
    """Fit for a terminal, and for the log that a scheduled sweep's terminal is."""
    return Text(_censor().text(str(content)), style)


def verdict_text(verdict: Verdict) -> Text:
    return text(verdict, {Verdict.GOOD: "green", Verdict.BAD: "red"}.get(verdict, "yellow"))


def table(*headers: str) -> Table:
    made = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headers))
    for header in headers:
        made.add_column(header, overflow="fold")
    return made


def show(result: Result, console: Console) -> None:
    line = partial(console.print, soft_wrap=True)
    result = Censor().model(result)
    console.print()
    line(text(result.summary, "bold green" if result.culprit else "bold yellow"))
    for label, value in [*_culprit(result), *basis(result)]:
        line(text(f"  {label:<11}", "dim") + text(value))
    if result.why_candidate:
        console.print("\nCandidates:", style="bold")
    for commit, why in result.why_candidate.items():
        subject = result.commits[commit].subject if commit in result.commits else ""
        line(text(f"  {short(commit)} {subject} ") + text(f"[{why}]", "yellow"))
    if result.evidence:
        console.print(_evidence(result.evidence, console.width))
    show_sections([*findings.sections(result), *_further(result)], console)
    for note in result.notes:
        line(text("Note: ", "yellow") + text(note))
    share = f"mgx-bisect report {result.run} --output answer.md (or .html)"
    patch = [("Patch", result.revert.file)] if result.revert else []
    for label, value in [
        *patch,
        ("Logs", result.logs),
        ("Share", share),
        ("Repeat", result.repeat),
    ]:
        line(text(f"{label}: ", "dim") + text(value))


def show_sections(sections: Sequence[Section], console: Console) -> None:
    for section in sections:
        console.print(text(f"\n{section.title}", "bold"))
        if section.text:
            console.print(text(section.text), soft_wrap=True)
        for line in section.code.splitlines():
            colour = {"+": "green", "-": "red"}.get(line[:1], "")
            console.print(text(f"  {line}", colour), soft_wrap=True)
    if sections:
        console.print()


def _further(result: Result) -> Iterator[Section]:
    if reduced := result.reduced:
        listing = abridge(reduced.listing.strip("\n"), _MOST_LISTED)
        yield Section(title=findings.REDUCED_TITLE, text=reduced.summary, code=listing)
    if rows := findings.affected(result):
        lines = (f"{row.status:<13} {_some(row.names)} ({row.why})" for row in rows)
        title, about = findings.AFFECTED_TITLE, findings.no_release(result)
        yield Section(title=title, text=about, code="\n".join(lines))
    if result.fix:
        yield Section(title=findings.FIX_TITLE, text=result.fix.summary)


def _some(names: list[str]) -> str:
    if len(names) <= _MOST_NAMES:
        return ", ".join(names)
    half = _MOST_NAMES // 2
    return ", ".join([*names[:half], f"{len(names) - 2 * half} more", *names[-half:]])


def _culprit(result: Result) -> list[tuple[str, str]]:
    if not result.culprit:
        return []
    commit, files = result.commits[result.culprit], result.changed_files
    more = [f"and {len(files) - _MOST_FILES} more"] if len(files) > _MOST_FILES else []
    rows = [
        ("Commit", result.culprit),
        ("Subject", commit.subject),
        ("Author", f"{commit.author}, {commit.date[:10]}"),
        ("Link", commit.pull_request_url or commit.url or ""),
        *(("" if i else "Changed", path) for i, path in enumerate([*files[:_MOST_FILES], *more])),
    ]
    return [row for row in rows if row[1]]


def _evidence(evidence: list[Evidence], width: int) -> RenderableType:
    panels = [
        Panel(
            text(each.output or "(no output)"),
            title=text(f"{each.label} {short(each.commit)}: ")
            + verdict_text(each.verdict)
            + text(f", {each.ending}"),
            title_align="left",
        )
        for each in evidence
    ]
    if width < _SIDE_BY_SIDE_WIDTH:
        return Group(*panels)
    grid = Table.grid(expand=True)
    for _ in panels:
        grid.add_column(ratio=1)
    grid.add_row(*panels)
    return grid


def render(result: Result) -> str:
    """The same as plain text, for a file."""
    console = Console(file=(page := StringIO()), width=100, color_system=None, highlight=False)
    show(result, console)
    return page.getvalue().lstrip("\n")
