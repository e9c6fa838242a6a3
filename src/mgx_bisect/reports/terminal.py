"""A result for the terminal: the answer on one screen, or all the details."""

import math
from collections.abc import Iterator, Sequence
from io import StringIO
from typing import TYPE_CHECKING

from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.reports import affected, doubts, findings, wording
from mgx_bisect.reports.privacy import Censor
from mgx_bisect.reports.screen import LABEL_WIDTH, Entry, cut, fitted, folded
from mgx_bisect.reports.screen import text as text
from mgx_bisect.reports.wrapping import print_words
from mgx_bisect.store.result import PROVISIONAL, Evidence, Result, Section
from mgx_bisect.text import count, short

if TYPE_CHECKING:
    from mgx_bisect.reports.sharing import SharedResult

_ANSWER_ROWS = 22  # of 24, which leaves one for the prompt and one for a caller's last word
_MOST_SUMMARY_ROWS = 4
_MOST_CANDIDATES = 5
_MOST_FILES = 15
_MOST_LISTED = 3000  # characters of a model
_SIDE_BY_SIDE_WIDTH = 120
# The ranks of what competes for the answer's screen, after its facts and its warnings.
_FINDING = 4
_NOTE = 5.5


def verdict_text(verdict: Verdict) -> Text:
    return text(verdict, {Verdict.GOOD: "green", Verdict.BAD: "red"}.get(verdict, "yellow"))


def table(*headers: str) -> Table:
    made = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headers))
    for header in headers:
        made.add_column(header, overflow="fold")
    return made


def show_answer(result: Result, console: Console) -> None:
    """One screen, which ends with the culprit."""
    result = wording.for_display(Censor().model(result))
    ending = _ending(result, console)
    ending_rows = sum(math.ceil(line.cell_len / console.width) for line in ending)
    room = _ANSWER_ROWS - ending_rows - 3  # two blank rows, and the one that names the details
    entries = [*_facts(result), *_findings(result), *_remarks(result)]
    shown = fitted(entries, room, console)
    left_out = [entry.label for entry, rows in zip(entries, shown, strict=True) if not rows]
    details = _fact("Details", f"mgx-bisect report {result.run}")
    if unseen := left_out.count("Warning"):
        details += text(f"  (with {count(unseen, 'more warning')})", "yellow")
    elif unseen := left_out.count("Note"):
        details += text(f"  (with {count(unseen, 'more note')})", "dim")
    lines = [Text(), *(row for rows in shown for row in rows), details, Text(), *ending]
    console.print(Text("\n").join(lines), soft_wrap=True)


def _fact(label: str, value: str) -> Text:
    return Text.assemble(text(label.ljust(LABEL_WIDTH), "dim"), text(value))


def _facts(result: Result) -> Iterator[Entry]:
    error = wording.error(result)
    for label, value in wording.basis(result):
        if label == "Failure":
            if error:
                yield Entry("Error", error, most_rows=3)
            if wording.signature_says_more(result):
                yield Entry(label, value, rank=_FINDING if error else 0)
        elif label != "Compiled":
            yield Entry(label, value, rank=_FINDING if label in ("Probed", "Patched") else 0)
    for number, (when, what) in enumerate(wording.history(result)):
        yield Entry("" if number else "History", f"{when}: {what}", most_rows=1)


def _findings(result: Result) -> Iterator[Entry]:
    if result.culprit and not (result.hunks or result.sections):
        yield Entry("Next", f"mgx-bisect explain {result.run} --hunks", rank=_FINDING + 1)
    if hunks := result.hunks:
        places = ", ".join(hunk.place for hunk in hunks.needed)
        yield Entry("Lines" if hunks.complete else "Lines among", places, rank=_FINDING - 1)
    for section in findings.own_sections(result):
        if not (findings.has_stopped(section) or doubts.casts_doubt(section.text)):
            yield Entry("Finding", f"{section.title}: {section.text}", rank=_FINDING)
    if result.reduced:
        yield Entry(
            "Reduced", f"{result.reduced.case}: {result.reduced.summary}", rank=_FINDING - 1
        )
    if names := affected.short_list(result):
        yield Entry("Releases", names, rank=_FINDING + 1)
    if result.fix:
        yield Entry("Fixed?", result.fix.summary, rank=1, most_rows=3)


def _remarks(result: Result) -> Iterator[Entry]:
    for number, note in enumerate(doubts.other_notes(result)):
        yield Entry("Note", note, rank=_NOTE + number, most_rows=3)
    for section in filter(findings.has_stopped, findings.own_sections(result)):
        yield Entry("Warning", f"{section.title}: {section.text}", style="yellow")
    # Of very many, a few that can be read say more than the first words of all.
    for number, warning in enumerate(doubts.warnings(result), 1):
        yield Entry("Warning", warning, rank=number / 2, most_rows=4, style="yellow")


def _summary(result: Result) -> Text:
    summary = result.summary.removeprefix(PROVISIONAL)
    style = "bold green" if result.culprit and not result.provisional else "bold yellow"
    return text(wording.qualified(result, summary), style)


def _ending(result: Result, console: Console) -> list[Text]:
    """The answer, with the culprit or the first candidates. Only a link may be too wide."""
    width = console.width
    lines = cut(folded(_summary(result), width, console), _MOST_SUMMARY_ROWS, width)
    if not result.culprit:
        candidates = list(_candidates(result))
        for line in candidates[:_MOST_CANDIDATES]:
            line.truncate(width, overflow="ellipsis")
            lines.append(line)
        if len(candidates) > _MOST_CANDIDATES:
            lines.append(text(f"  and {len(result.candidates) - _MOST_CANDIDATES:,} more"))
        return lines
    commit = result.commits[result.culprit]
    entries = [
        Entry("Commit", result.culprit),
        Entry("Subject", commit.subject),
        Entry("Author", f"{commit.author}, {commit.date[:10]}", most_rows=1),
    ]
    lines += [row for rows in fitted(entries, _ANSWER_ROWS, console) for row in rows]
    if link := commit.pull_request_url or commit.url:
        lines.append(_fact("Link", link))
    return lines


def _candidates(result: Result) -> Iterator[Text]:
    for commit, why in result.why_candidate.items():
        subject = result.commits[commit].subject if commit in result.commits else ""
        why = " ".join(why.split())
        yield text(f"  {short(commit)} {subject} ".expandtabs(1)) + text(f"[{why}]", "yellow")


def show(result: Result, console: Console) -> None:
    """All the details. They begin with the answer, and end with the culprit."""
    result = wording.for_display(Censor().model(result))
    console.print()
    print_words(_summary(result), console)
    for label, value in wording.basis(result):
        print_words(_fact(label, value), console, LABEL_WIDTH)
    for number, (when, what) in enumerate(wording.history(result)):
        print_words(_fact("" if number else "History", f"{when}: {what}"), console, LABEL_WIDTH)
    for number, path in enumerate(wording.first_few(result.changed_files, _MOST_FILES)):
        console.print(_fact("" if number else "Changed", path), soft_wrap=True)
    if result.why_candidate:
        console.print("\nCandidates:", style="bold")
        print_words(Text("\n").join(_candidates(result)), console, indent=4)
    if result.evidence:
        console.print(_evidence(result.evidence, console.width))
    show_sections([*findings.sections(result), *_further(result)], console)
    for note in result.notes:
        kind = text("Warning: ", "yellow") if doubts.casts_doubt(note) else text("Note: ", "dim")
        print_words(Text.assemble(kind, text(note)), console, indent=2)
    # These are there to be copied, so no line break is put into them.
    to_copy = {
        "Patch": result.revert.file if result.revert else "",
        "Logs": result.logs,
        "Share": f"mgx-bisect report {result.run} --output answer.md (or .html)",
        "Repeat": result.repeat,
    }
    lines = [text(f"{label}: ", "dim") + text(value) for label, value in to_copy.items() if value]
    console.print(Text("\n").join([*lines, Text(), *_ending(result, console)]), soft_wrap=True)


def show_sections(sections: Sequence[Section], console: Console) -> None:
    for section in sections:
        console.print(text(f"\n{section.title}", "bold"))
        if section.text:
            print_words(text(section.text), console)
        for line in section.code.splitlines():
            colour = {"+": "green", "-": "red"}.get(line[:1], "")
            print_words(text(f"  {line}", colour), console, indent=6)
    if sections:
        console.print()


def _further(result: Result) -> Iterator[Section]:
    if reduced := result.reduced:
        listing = wording.abridge(reduced.listing.strip("\n"), _MOST_LISTED)
        yield Section(title=findings.REDUCED_TITLE, text=reduced.summary, code=listing)
    if rows := affected.rows(result):
        lines = (f"{row.status:<21} {', '.join(row.names)} ({row.why})" for row in rows)
        about = affected.no_release(result)
        yield Section(title=affected.TITLE, text=about, code="\n".join(lines))
    if result.fix:
        yield Section(title=affected.FIX_TITLE, text=result.fix.summary)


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


def render(shared: "SharedResult") -> str:
    """The details as plain text, for a file."""
    page = StringIO()
    show(shared.result, Console(file=page, width=100, force_terminal=False, color_system=None))
    return page.getvalue().lstrip("\n")
