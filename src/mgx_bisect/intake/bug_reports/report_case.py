"""Drafts a case from a whole bug report, and tells where each of its values came from."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from textwrap import indent

from mgx_bisect.cases.kinds.models import PRECISIONS
from mgx_bisect.errors import MissingFlagError
from mgx_bisect.home import Home
from mgx_bisect.intake.bug_reports import gpus
from mgx_bisect.intake.bug_reports.chosen_repro import Drafter
from mgx_bisect.intake.bug_reports.claims import (
    FAILS,
)
from mgx_bisect.intake.bug_reports.ends import RevisionCheck, choose_ends
from mgx_bisect.intake.bug_reports.failures import ReportedFailure
from mgx_bisect.intake.bug_reports.repros import Reading, Repro, ReproKind
from mgx_bisect.intake.bug_reports.script_analysis import MODEL, Script
from mgx_bisect.intake.bug_reports.variables import variables
from mgx_bisect.intake.draft import Draft, Report
from mgx_bisect.intake.sources.attachments import Attachments, bare_name
from mgx_bisect.intake.sources.posts import BugReport, Finding
from mgx_bisect.toolchains.toolchain import Target

_SLOWER = (
    r"\bslow|\b(?:perf(?:ormance)?|throughput|latency|speed|time) +"
    r"(?:\w+ +)?(?:regress|drop|degrad|increas)"
)
_COMPILES_SLOWLY = r"\bcompil\w+ (?:\w+ ){0,3}(?:time|slow|takes?|took)|\bslow\w* (?:\w+ )?compil"
_STOPS = r"\b(?:crash|thr[oe]w|abort|seg\w* ?fault|hang|exception|assert|core dump|raise)"
_WRONG = (
    r"\b(?:wrong|incorrect|different|garbage|bad) +(?:\w+ +)?(?:results?|outputs?|values|numbers|"
    r"answers?)|\b(?:results?|outputs?|values) +(?:\w+ +)?(?:wrong|incorrect|differs?)|\baccuracy|"
    r"\bNaNs?\b|mismatch|tolerance"
)
_REPRO_FILE = re.compile(r".*\.(?:py|cpp|diff|patch|onnx)")
_TOTAL_TIME = r"Total time: ([\d.]+)"
_DEFAULTS = {
    "expect": "it is learned from the bad revision",
}


@dataclass
class _ReportCase:
    reading: Reading
    flags: Report
    found: list[Finding] = field(default_factory=list)

    def take(self, draft: Draft, finding: Finding) -> None:
        self.found.append(finding)
        key, _, name = finding.key.partition(".")
        if finding.value and name:
            draft.table.setdefault(key, {})[name] = finding.value
        elif finding.value:
            draft.table[key] = finding.value

    def is_given(self, key: str) -> bool:
        if given := key in self.flags.values:
            self.found.append(Finding(key, str(self.flags.values[key]), remark="from a flag"))
        return given

    def lacks(self, key: str) -> None:
        self.found.append(Finding(key, None, remark=_DEFAULTS[key]))

    def choose(self, attachments: Attachments) -> Repro:
        repros, number = self.reading.repros, self.flags.repro
        if number is not None:
            if not 1 <= number <= len(repros):
                problem = f"There is no repro {number}. The report has:{self._listed(repros)}"
                raise MissingFlagError(problem, "--repro", "NUMBER")
            return repros[number - 1]
        given = [bare_name(each) for each in (self.flags.model or "", *self.flags.attached)]

        def is_here(each: Repro) -> bool:
            name = each.model or (each.text if each.kind is ReproKind.FILE else "")
            finders = (self.reading.maker_of, attachments.beside, attachments.is_linked)
            return not name or bare_name(name) in given or any(find(name) for find in finders)

        best = self.reading.likeliest(repros)
        if best and all(each.kind in (ReproKind.IR, ReproKind.MODEL) for each in best):
            # The model itself is better than what was printed of it.
            models = [each for each in repros if each.kind is ReproKind.MODEL]
            models = [m for m in self.reading.likeliest(models) if m.line.post <= best[0].line.post]
            best = models[:1] if self.flags.model else list(filter(is_here, models)) or best
        named = [each for each in best if each.model and bare_name(each.model) == given[0]]
        best = named or list(filter(is_here, best)) or best
        lacking = {bare_name(each.model) for each in best if each.model and not is_here(each)}
        if len(best) > 1 and (len(lacking) > 1 or not self.reading.fail_alike(best)):
            problem = f"The report has several ways to reproduce it:{self._listed(best)}"
            if len(lacking) == len(best) and not self.flags.model:
                meaning = "for one of their models, none of which is beside the report or linked"
                raise MissingFlagError(problem, "--model", "PATH|URL", meaning)
            raise MissingFlagError(problem, "--repro", "NUMBER")
        return best[0] if best else self._from_files(attachments)

    def _from_files(self, attachments: Attachments) -> Repro:
        """The text has no repro, so it may be in what is attached."""
        if self.flags.model:
            first = self.reading.report.lines[0]
            return Repro(ReproKind.MODEL, first, [], bare_name(self.flags.model))
        files = [
            Repro(ReproKind.MODEL if MODEL.fullmatch(name) else ReproKind.FILE, each.line, [], name)
            for each in attachments.packed(_REPRO_FILE)
            if each.line and (name := each.path.name)
        ]
        files = [each for each in files if each.kind is ReproKind.FILE] or files
        if len(files) == 1:
            return files[0]
        said = self._listed(self.reading.repros)
        raise MissingFlagError(
            f"{self.reading.report.name} has no driver command, script, C++ program, diff that "
            "adds a test, printed IR or model that fails."
            + (f" --repro takes one of these, which are said to work:{said}" if said else ""),
            "--model",
            "PATH|URL",
            "if you have the model",
        )

    def _listed(self, repros: Sequence[Repro]) -> str:
        numbers = ((self.reading.repros.index(each) + 1, each) for each in repros[:20])
        return "".join(f"\n  {n}. {each} ({each.line.place})" for n, each in numbers)

    def failure(self, draft: Draft, repro: Repro) -> ReportedFailure | None:
        is_told = self.is_given("expect") or self.is_given("metric")
        if is_told or self.flags.check or self.flags.against:
            return None
        if not (failure := self.reading.failure(repro)):
            self._without_error(draft, repro)
        elif draft.table["kind"] == "passes" and "Max diff" in (failure.expect or ""):
            self.lacks("expect")  # the runner compares values in its own words
        else:
            self.take(draft, failure.finding)
        return failure

    def _checks_itself(self, draft: Draft, repro: Repro) -> bool:
        kind = draft.table["kind"]
        if kind == "script":
            return repro.kind is ReproKind.SCRIPT and Script(repro.text).checks
        if kind == "cpp":
            return bool(re.search(r"assert|throw |return (?!0;)", repro.text))
        is_command = bool(repro.words or self.reading.mentioned_command)
        return kind in ("test", "passes") or (draft.table.get("action") == "verify" and is_command)

    def _without_error(self, draft: Draft, repro: Repro) -> None:
        """A repro that ends well at every commit would test nothing."""
        action, table = draft.table.get("action"), draft.table
        checks = self._checks_itself(draft, repro)
        slower, wrong = (self.reading.says(each, repro.line.post) for each in (_SLOWER, _WRONG))
        if slower and action in ("perf", "time") and not self.reading.says(_COMPILES_SLOWLY):
            self.take(draft, Finding("metric", _TOTAL_TIME, slower, "it is of a slowdown"))
            draft.targets = draft.targets[-1:]
        elif slower and not checks:
            problem = f"The report is of a slowdown, and has no error.\n  {slower}"
            if table["kind"] in ("driver", "compile"):
                raise MissingFlagError(problem, "--check", "run-time|compile-time")
            raise MissingFlagError(problem, "--metric", "REGEX", "for the number to measure")
        elif wrong and repro.kind is ReproKind.SCRIPT and table["kind"] == "driver":
            if action != "verify":
                self.take(draft, Finding("action", "verify", wrong, "it is of wrong values"))
            self.lacks("expect")
        elif wrong and action == "verify" and repro.kind is ReproKind.IR:
            self.lacks("expect")
        elif wrong and not checks:
            problem = f"The report is of wrong values, which its repro does not check.\n  {wrong}"
            if table["kind"] == "driver":
                raise MissingFlagError(problem, "--check", "numbers")
            raise MissingFlagError(problem, "--expect", "REGEX", "for what it prints when wrong")
        elif not (checks or self._says_that_it_stops(draft, repro)):
            raise MissingFlagError("The report does not say what goes wrong.", "--expect", "REGEX")
        else:
            self.lacks("expect")

    def _says_that_it_stops(self, draft: Draft, repro: Repro) -> bool:
        """To call a program's output a bug is not to say that the program fails."""
        if draft.table["kind"] in ("script", "cpp") or draft.table.get("action") == "run":
            prints = re.search(r"\bprintf?\(|\bcout\b", repro.text)
            words = _STOPS if prints else rf"{_STOPS}|\bfail|\berror"
            return any(self.reading.says(words, post) for post in (0, repro.line.post))
        return any(each.outcome is FAILS for each in self.reading.claims)

    def precision(self, draft: Draft, repro: Repro) -> None:
        table = draft.table
        if table["kind"] not in ("driver", "compile", "numbers", "interface", "speed"):
            return
        flagged = [name for name in PRECISIONS if f"--{name}" in table.get("args", ())]
        # With several, or with 8 bits under `verify`, the key would not do what the flags do.
        movable = len(flagged) == 1 and not (table["action"] == "verify" and "8" in flagged[0])
        if (given := self.is_given("precision")) or movable:
            if "args" in table:
                table["args"] = [word for word in table["args"] if word[2:] not in flagged]
            if not given:
                self.take(draft, Finding("precision", flagged[0], repro.line))
        elif not (flagged or repro.kind in (ReproKind.COMMAND, ReproKind.IR)):
            pattern = rf"(?<![\w.-])(?:--|quantize_)?({'|'.join(PRECISIONS)})(?![\w-]|\.\w| model)"
            named = [
                (name.lower(), claim)
                for claim in self.reading.claims
                if claim.outcome is FAILS and not (claim.line.fenced or claim.line.post)
                for name in re.findall(pattern, claim.text, re.I)
            ]
            if len(names := dict(reversed(named))) > 1:
                problem = f"The report names the precisions {' and '.join(sorted(names))}."
                raise MissingFlagError(problem, "--precision", "TYPE")
            for name, claim in names.items():
                self.take(draft, Finding("precision", name, claim.line))


def draft(
    report: BugReport, flags: Report, home: Home, say: Callable[[str], None], check: RevisionCheck
) -> Draft:
    reading = Reading(report)
    case = _ReportCase(reading, flags)
    attachments = Attachments(report, home, say)
    repro = case.choose(attachments)
    claims = reading.claims_about(repro)
    ends = choose_ends(claims, flags.values, check)
    others = len(reading.repros) > 1 and flags.repro is None and repro in reading.repros
    remark = f"number {reading.repros.index(repro) + 1} of {len(reading.repros)}" if others else ""
    case.found.append(Finding("repro", str(repro), repro.line, remark))
    if flags.model:
        case.found.append(Finding("model", flags.model, remark="from a flag"))
    # A test is looked for at the report's revisions.
    own = replace(flags, source=None, untrusted=True, values={**flags.values, **ends.values})
    with home.scratch() as folder:
        made = Drafter(reading, attachments, own, folder, home, case.found).draft(repro)
    failure = case.failure(made, repro)
    if failure and failure.is_assertion and not failure.expect:
        made.table["assertions"] = True
    case.precision(made, repro)
    env = flags.values.get("env", {})
    # An empty value is how the user leaves out one of the report's.
    made.table["env"] = {name: value for name, value in env.items() if value}
    made.taken.add("env")
    for finding in variables(claims, set(repro.lines), reading.lines_of_others(repro), env):
        case.take(made, finding)
    made.table |= ends.values
    case.found += ends.found
    if failure and failure.on_gpu and Target.GPU in made.targets:
        made.targets = (Target.GPU,)
        made.virtual = {} if "Max diff" in (failure.expect or "") else made.virtual
    on_gpu = flags.target is Target.GPU if flags.target else Target.GPU in made.targets
    if on_gpu and not case.is_given("arch"):
        case.take(made, gpus.architecture(claims))
    say(f"From {report.url or report.name}:\n" + indent("\n".join(map(str, case.found)), "  "))
    return replace(
        made,
        name=report.name[:100],
        description=report.subject or made.description,
        source=report.url,
        untrusted=True,
        found=case.found,
    )
