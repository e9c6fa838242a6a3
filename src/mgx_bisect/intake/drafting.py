"""Tells what the user gave, and hands it to the module that drafts a case from such a thing."""

import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from mgx_bisect.cases import archive
from mgx_bisect.cases.kinds.driver import UNCOMPILED
from mgx_bisect.cases.kinds.models import MODEL
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms import share_pages
from mgx_bisect.forms.files import is_url, without_query
from mgx_bisect.forms.pasted import read_text
from mgx_bisect.home import Home
from mgx_bisect.intake.bug_reports.candidates import Candidates
from mgx_bisect.intake.bug_reports.claims import is_prose
from mgx_bisect.intake.bug_reports.ends import RevisionCheck
from mgx_bisect.intake.draft import Draft, Report, fetch
from mgx_bisect.intake.inputs import commands, cpp_tests, diffs, models, scripts
from mgx_bisect.intake.inputs.scripts import with_assertions
from mgx_bisect.intake.sources.posts import LARGEST_REPORT, BugReport, require_size
from mgx_bisect.intake.sources.registry import reader_of
from mgx_bisect.migraphx import ir
from mgx_bisect.toolchains.toolchain import Target

_MARKDOWN = (".md", ".markdown")
_TEXT = (".diff", ".patch", ".txt", ".ir", ".log", ".sh", ".cmd", ".bat", ".ps1", *_MARKDOWN)
SUFFIXES = (".onnx", ".onnxtxt", ".py", ".cpp", *_TEXT)


def suffix_of(source: str) -> str:
    return Path(without_query(source)).suffix.lower()


def is_archive(source: str) -> bool:
    return Path(without_query(source)).name.lower().endswith(archive.SUFFIXES)


def draft(
    report: Report,
    home: Home,
    check_revisions: bool = True,
    say: Callable[[str], None] = lambda _: None,
    choose: Callable[[Candidates], Draft] | None = None,
) -> Draft:
    """A case for a bug report, a file, a URL, some pasted text, a command or a test's name."""
    revisions = RevisionCheck(report.repo, home)
    if (source := report.source) and share_pages.has_file(source) and not suffix_of(source):
        report = replace(report, source=str(fetch(source, home)))  # only its server names it
    if posted := _bug_report(report, home, say):
        drafted = (choose or Candidates.unchecked)(Candidates(posted, report, home, say, revisions))
    elif report.repro is not None:
        raise BadInputError("--repro goes with a bug report.")
    else:
        drafted = _draft(report, home)
    if not check_revisions:
        return drafted
    for end in ("good", "bad"):
        if end in report.values and (problem := revisions.problem(report.values[end])):
            raise BadInputError(f"--{end}: {problem}")
    ends = [f"--{end}" for end in ("good", "bad") if end in {**drafted.table, **report.values}]
    if revisions.unchecked:
        drafted.notes.append(
            f"The revisions were not checked ({', '.join(ends)}){revisions.unchecked}"
        )
    return drafted


def _bug_report(report: Report, home: Home, say: Callable[[str], None]) -> BugReport | None:
    """None for a text that is only a command, a diff or printed IR, as the user saved it."""
    source, text = report.source, report.text
    if report.test:
        return None
    if not source:
        return BugReport("pasted", [text], Path()) if text and not _is_bare(text) else None
    if read := reader_of(source):
        return read(source, say)
    if (suffix := suffix_of(source)) not in (*_MARKDOWN, ".txt", ""):
        return None
    path = fetch(source, home)
    if suffix in _MARKDOWN:
        require_size(path.stat().st_size, source)
    elif path.stat().st_size > LARGEST_REPORT or _is_bare(read_text(path)):
        return None
    return BugReport(path.name, [read_text(path)], Path() if is_url(source) else path.parent)


def _is_bare(text: str) -> bool:
    if re.match(r"\s*(?:diff |--- |From [0-9a-f]{40} |commit [0-9a-f]{40})", text):
        return True
    written = any(map(is_prose, re.findall(r"(?m)^[^-+ #\n].{0,1000}", text)))
    # A sentence or two around a command add nothing to it.
    tells = re.search(r"(?i)\b(?:rocm|gpu|version|commit)\b[ :]+[\w.]*\d|fail|error|crash", text)
    labelled = re.search(
        r"(?im)^(?:[-#*]+ )?\**(?:good|bad|gpu|rocm(?: version)?)\** *(?::|$)", text
    )
    holds = diffs.parse(text) or commands.DRIVER.search(text) or ir.looks_like_ir(text)
    return not (labelled or (written and tells)) if holds else "migraphx" not in text.lower()


def _draft(report: Report, home: Home) -> Draft:
    if report.command:
        return _from_command(report)
    report.refuse("MIGraphX", "build")
    given = [each for each in (report.source, report.text, report.test) if each]
    if not given and report.model:
        return models.from_model(report.model, report, home)
    if len(given) != 1:
        raise BadInputError(
            "Give one of: a model, a script, a diff, a C++ file, a migraphx-driver command, --test."
        )
    if report.test:
        return cpp_tests.from_name(report.test, report, home)
    if not report.source:
        return _from_text(given[0], "The text", report, home)
    suffix = suffix_of(report.source)
    if suffix in (".onnx", ".onnxtxt", ".ir"):
        if report.model:
            raise BadInputError("--model goes with a driver command, not with another model.")
        return models.from_model(report.source, report, home)
    path = fetch(report.source, home)
    if suffix in (".py", ".cpp"):
        read = scripts.from_python if suffix == ".py" else scripts.from_cpp
        return with_assertions(read(path, report), read_text(path))
    return _from_text(read_text(path), report.source, report, home)


def _from_command(report: Report) -> Draft:
    report.refuse("shell", "test", "model", "check", "against", "inputs", "attached")
    table = {"kind": "shell", "build": report.build, "command": list(report.command)}
    return Draft(shlex.join(report.command), (Target.HOST,), table)


def _from_text(text: str, name: str, report: Report, home: Home) -> Draft:
    if changes := diffs.parse(text):
        return with_assertions(cpp_tests.from_diff(changes, name, report, home), text)
    is_printed = ir.looks_like_ir(text) and not report.model
    # The driver's log has its command and its IR. The model itself is the better of the two.
    is_checked = "passes" in report.values or report.check or report.against or report.inputs
    if commands.DRIVER.search(text) and not (is_printed and is_checked):
        try:
            return with_assertions(commands.from_command(text, report, home), text)
        except commands.NoModelError as error:
            if not is_printed or ir.parse(text, name).lowered:
                raise
            draft = _with_printed_model(text, name, report, home)
            draft.notes.append(f"{error} Until then, the printed IR stands in for it.")
            return with_assertions(draft, text)
    if is_printed:
        return with_assertions(models.from_ir(text, name, report, home), text)
    raise BadInputError(
        f"{name} holds neither a diff nor a migraphx-driver command, and no printed IR. "
        "A model must end in .onnx, a script in .py and a program in .cpp. "
        "A command to run goes after --."
    )


def _with_printed_model(log: str, name: str, report: Report, home: Home) -> Draft:
    draft = models.from_ir(log, name, report, home)
    if commands.parse(log)[1][0] in UNCOMPILED:
        return draft
    # The command's flags say how the program was compiled.
    model = draft.own[draft.table["files"][MODEL]["path"]]
    return commands.from_command(log, replace(report, model=str(model)), home)
