"""The cases that a report may mean, the likeliest first. Only running them tells which it does."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from textwrap import indent

from mgx_bisect.errors import BadInputError, Error, MissingFlagError
from mgx_bisect.home import Home
from mgx_bisect.intake.bug_reports.ends import RevisionCheck
from mgx_bisect.intake.bug_reports.failures import telling
from mgx_bisect.intake.bug_reports.fit import Complaint
from mgx_bisect.intake.bug_reports.report_case import ReportCase
from mgx_bisect.intake.bug_reports.repros import Reading, Repro, ReproKind
from mgx_bisect.intake.bug_reports.script_analysis import MODEL, Script
from mgx_bisect.intake.bug_reports.symptoms import symptom_of
from mgx_bisect.intake.draft import Alternative, Draft, Report
from mgx_bisect.intake.sources.attachments import Attachments, bare_name
from mgx_bisect.intake.sources.posts import BugReport

_MOST_LISTED = 20
_REPRO_FILE = re.compile(r".*\.(?:py|cpp|diff|patch|onnx)")
# ONNX Runtime makes such nodes, so the driver never meets one.
_MADE_BY_PROVIDER = "MGXKernel"


@dataclass(frozen=True, eq=False)
class ReportCandidate:
    repro: Repro
    number: int | None  # by which --repro takes it
    choice: Alternative | None = None

    @property
    def flags(self) -> str:
        """Those that make the tool take it."""
        repro = f"--repro {self.number}" if self.number else ""
        return f"{repro} {self.choice.flags if self.choice else ''}".strip()

    def __str__(self) -> str:
        choice = f", with {self.choice.flags}" if self.choice else ""
        return f"{self.repro} ({self.repro.line.place}){choice}"


class Candidates:
    def __init__(
        self,
        report: BugReport,
        flags: Report,
        home: Home,
        say: Callable[[str], None],
        revisions: RevisionCheck,
    ) -> None:
        self._reading = Reading(report)
        self._attachments = Attachments(report, home, say)
        self.flags, self._home, self._say, self._revisions = flags, home, say, revisions

    @cached_property
    def ranked(self) -> list[ReportCandidate]:
        """At least one. Those that are said to work count only if the report has no other."""
        repros, number = self._reading.repros, self.flags.repro
        if number is not None:
            if not 1 <= number <= len(repros):
                problem = f"There is no repro {number}. The report has:{listed(self._all)}"
                raise MissingFlagError(problem, "--repro", "NUMBER")
            return [ReportCandidate(repros[number - 1], number)]
        failing = [each for each in self._all if self._reading.may_fail(each.repro)]
        if ranked := self._by_rank(failing) or self._in_files() or self._by_rank(self._all):
            return ranked
        raise self._no_repro("")

    def require_blamed(self, candidate: ReportCandidate) -> None:
        """For one that did not fail. If it is said to work, the repro is still to be given."""
        if self._is_said_to_work(candidate):
            raise self._no_repro(f" These are said to work:{listed(self._all)}")

    def _is_said_to_work(self, candidate: ReportCandidate) -> bool:
        is_our_choice = self.flags.repro is None and candidate.number is not None
        return is_our_choice and not self._reading.may_fail(candidate.repro)

    def _no_repro(self, more: str) -> Error:
        return MissingFlagError(
            f"{self._reading.report.name} has no driver command, script, C++ program, diff that "
            f"adds a test, printed IR or model that fails.{more}",
            "--model",
            "PATH|URL",
            "if you have the model",
        )

    def _by_rank(self, candidates: Sequence[ReportCandidate]) -> list[ReportCandidate]:
        return sorted(candidates, key=lambda each: self._rank(each.repro))

    def are_peers(self, one: ReportCandidate, other: ReportCandidate) -> bool:
        """Whether the same person gave two repros, and nothing but their order ranks them."""
        first, second = one.repro, other.repro
        return first != second and self._rank(first)[:3] == self._rank(second)[:3]

    @property
    def _all(self) -> list[ReportCandidate]:
        return [ReportCandidate(each, n) for n, each in enumerate(self._reading.repros, 1)]

    @cached_property
    def complaint(self) -> Complaint:
        """That of the likeliest."""
        return self._complaint_of(self.ranked[0].repro)

    def own_complaint(self, candidate: ReportCandidate) -> Complaint | None:
        """If an error follows it. In a comment, another error may be of another bug."""
        repro = candidate.repro
        is_own = repro.line.post == self.ranked[0].repro.line.post
        after = self._reading.failures_after(repro) if is_own else []
        complaint = replace(self._complaint_of(repro), failures=telling(after))
        return complaint if complaint.is_quoted else None

    def _complaint_of(self, repro: Repro) -> Complaint:
        reading = self._reading
        failures = reading.failures_of(repro)
        symptom, _ = symptom_of(repro, failures, reading.claims_about(repro))
        lines = [line for line in reading.owned if line.post in (0, repro.line.post)]
        return Complaint(symptom, failures, lines)

    def _rank(self, repro: Repro) -> tuple[int, ...]:
        """The reporter's before a commenter's, and one that an error follows before the rest."""
        given = bare_name(self.flags.model or "")
        return (
            self._tier(repro),
            repro.line.post,
            repro.kind is ReproKind.IR,  # the model is better than what was printed of it
            not self._reading.failures_after(repro),
            not (repro.model and bare_name(repro.model) == given),
            not self._is_here(repro),
        )

    def _tier(self, repro: Repro) -> int:
        """Logs are full of test names, IR and model names, so commands and code come first."""
        reading = self._reading
        printed = [each for each in reading.repros if each.kind is ReproKind.IR]
        if repro.kind is ReproKind.PROVIDER:
            return 0 if reading.quotes(_MADE_BY_PROVIDER) else 6
        if repro.kind is ReproKind.MODEL and not reading.maker_of(repro.text):
            return 3 if self.flags.model or self._is_here(repro) or not printed else 5
        if repro.kind is ReproKind.PROGRAM and any(each.line < repro.line for each in printed):
            # Below a printed program, a bare test may only say what a fix is to achieve.
            return 4 if "#include" not in repro.text and not reading.is_blamed(repro) else 1
        return {ReproKind.TEST: 2, ReproKind.IR: 3}.get(repro.kind, 1)

    def _is_here(self, repro: Repro) -> bool:
        name = repro.model or (repro.text if repro.kind is ReproKind.FILE else "")
        given = [bare_name(each) for each in (self.flags.model or "", *self.flags.attached)]
        finders = (self._reading.maker_of, self._attachments.beside, self._attachments.is_linked)
        return not name or bare_name(name) in given or any(find(name) for find in finders)

    def downloads(self, candidate: ReportCandidate) -> set[str]:
        """The linked files that it needs."""
        repro, attachments = candidate.repro, self._attachments
        names = [repro.model or "", repro.text if repro.kind is ReproKind.FILE else ""]
        if repro.kind is ReproKind.SCRIPT:
            names = Script(repro.text).files
        linked = (name for name in names if name and attachments.is_linked(name))
        return {bare_name(name) for name in linked if not attachments.beside(name)}

    def _in_files(self) -> list[ReportCandidate]:
        """The text has no repro, so it may be in what is attached."""
        report = self._reading.report
        if self.flags.model:
            named = [(report.lines[0], bare_name(self.flags.model))]
        else:
            packed = self._attachments.packed(_REPRO_FILE)
            named = [(each.line, each.path.name) for each in packed if each.line]
            named = [each for each in named if not MODEL.fullmatch(each[1])] or named
        if len(named) != 1:
            return []
        [(line, name)] = named
        kind = ReproKind.MODEL if self.flags.model or MODEL.fullmatch(name) else ReproKind.FILE
        repros = self._reading.with_provider([Repro(kind, line, [], name)])
        return self._by_rank([ReportCandidate(each, None) for each in repros])

    def draft(self, candidate: ReportCandidate) -> Draft:
        case = ReportCase(self._reading, self._attachments, self.flags, self._home, self._say)
        return case.draft(candidate.repro, candidate.choice, self._revisions)

    def unchecked(self) -> Draft:
        """The likeliest, which nothing has run."""
        first, *others = self.ranked
        try:
            draft = self.draft(first)
        except BadInputError as error:
            raise with_more(error, _others(others)) from error
        if self._is_said_to_work(first):
            draft.notes.append("The report may say that this repro works, and it has no other.")
        choices = [replace(first, number=None, choice=each) for each in draft.choices]
        draft.notes.append(
            "The case is unchecked: nothing has run it, so it may not show the report's bug. "
            "`run REPORT` checks it, and so does `case add` with --image, --prefix or --at."
            + _others([*choices, *others])
        )
        return self.taken(first, draft)

    def taken(self, candidate: ReportCandidate, draft: Draft) -> Draft:
        """Tells where each of its values came from."""
        total, report = len(self._reading.repros), self._reading.report
        if candidate.number and total > 1 and self.flags.repro is None:
            draft.found[0] = replace(draft.found[0], remark=f"number {candidate.number} of {total}")
        found = indent("\n".join(map(str, draft.found)), "  ")
        self._say(f"From {report.url or report.name}:\n{found}")
        return draft


def listed(candidates: Sequence[ReportCandidate]) -> str:
    return "".join(
        f"\n  {each.flags}: {replace(each, choice=None)}" if each.number else f"\n  {each.flags}"
        for each in candidates[:_MOST_LISTED]
        if each.flags
    )


def _others(candidates: list[ReportCandidate]) -> str:
    return f"\nThe other candidates are:{text}" if (text := listed(candidates)) else ""


def with_more(error: Error, more: str) -> Error:
    """The same error, with more to say before it asks for anything."""
    if isinstance(error, MissingFlagError):
        return MissingFlagError(error.problem + more, error.flag, error.takes, error.meaning)
    return type(error)(f"{error}{more}")
