"""The ways to reproduce its bug that a report offers, and which failure belongs to one."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import islice, pairwise

from mgx_bisect.intake.bug_reports.claims import (
    FAILS,
    NOT_NEEDED,
    WORKS,
    Claim,
    ClaimedOutcome,
    claims,
    outcome_of,
)
from mgx_bisect.intake.bug_reports.command_lines import ECHO, SETS, commands_in, without_english
from mgx_bisect.intake.bug_reports.failures import (
    ReportedFailure,
    failures,
    formed_as_error,
    introduced,
    telling,
)
from mgx_bisect.intake.bug_reports.listings import Listing, listings
from mgx_bisect.intake.bug_reports.other_bugs import disowns_next_block, without_disowned
from mgx_bisect.intake.bug_reports.script_analysis import MODEL, Script
from mgx_bisect.intake.inputs import commands, diffs
from mgx_bisect.intake.sources.attachments import bare_name
from mgx_bisect.intake.sources.posts import BugReport, PostLine, joined
from mgx_bisect.migraphx.ir import looks_like_ir
from mgx_bisect.text import clip

_MOST_REPROS = 100
_SUCCEEDED = re.compile(r"verification passed|\] Complete\b|Total time: ")
_RUNS_FILE = re.compile(r"\bpython[\d.]* +(?:[\w.~/-]{0,200}/)?(\w[\w.-]*\.py)\b([^`|;&>#]*)")
_RUNS_TEST = re.compile(r"""(?:^[\s$]*(?=\./)|bin/)(?:\./)?(test_\w+) +["']?(\w[\w<>:,*]*)""")
_RAN_TEST = re.compile(r"\[ +RUN +\] (\w.*)")
_CHECKS = re.compile(r"assert|throw |return (?!0;)\w|EXPECT|CHECK|verify_program<")
_USES_PROVIDER = r"onnx ?runtime|execution ?provider|\bORT\b|MIGraphX EP\b"
_ANNOUNCES = re.compile(r"(?i)\b(?:message|error|exception|says|fails with|throws)\b[^.]*:\W*$")
# Any output may follow these words, so only a line that is formed as MIGraphX's errors are counts.
_SHOWS_OUTPUT = re.compile(r"(?i)\b(?:output|get|got)\W*:\W*$")
_FORM_OF_ERROR = re.compile(r"\s*[a-z][a-z_\d]+: +[A-Za-z]+ [a-z]")
# The name of one of its functions needs no such words.
_OF_FUNCTION = re.compile(r"\s*[a-z]+_\w+: +(?:\S+: )?[A-Za-z]+ [a-z]")
_NAMES_MODEL = re.compile(r"(?<![\w.+-])\w[\w.+-]{0,200}\.onnx(?:txt)?\b(?!\.\w)")


class ReproKind(StrEnum):
    COMMAND = "command"
    SCRIPT = "script"
    PROGRAM = "program"
    DIFF = "diff"
    FILE = "file"  # a script, a program or a diff that is attached
    TEST = "test"
    IR = "IR"
    MODEL = "model"
    PROVIDER = "provider"  # a model, run through ONNX Runtime


_OF_LISTING = {".py": ReproKind.SCRIPT, ".cpp": ReproKind.PROGRAM, ".diff": ReproKind.DIFF}
_FALLBACKS = (ReproKind.TEST, ReproKind.IR, ReproKind.MODEL)
_OF_MODEL = (ReproKind.MODEL, ReproKind.PROVIDER)


@dataclass(frozen=True)
class Repro:
    kind: ReproKind
    line: PostLine
    lines: Sequence[PostLine]  # with those that set its variables
    text: str = ""  # of a listing or of IR; otherwise the name of a file or a test
    words: Sequence[str] = ()  # its arguments
    listing: Listing | None = None

    @property
    def model(self) -> str | None:
        if self.kind is ReproKind.COMMAND:
            return commands.model_among(list(self.words[1:]))
        return self.text if self.kind in _OF_MODEL else None

    @property
    def checks(self) -> bool:
        """Whether its own code can fail it. That is taken on trust for a file that is attached."""
        if self.kind is ReproKind.SCRIPT:
            return Script(self.text).checks
        return not self.listing or bool(_CHECKS.search(self.text))

    @cached_property
    def identity(self) -> tuple[object, ...]:
        """The same for a repro that the report repeats."""
        env = re.findall(r"\bMIGRAPHX_\w+=\w+", joined(self.lines)) if self.words else []
        words = sorted(bare_name(w) for w in self.words if w not in ("--gpu", "--onnx"))
        return self.kind, self.text, *words, *sorted(env)

    def __str__(self) -> str:
        if self.kind is ReproKind.COMMAND:
            return clip(" ".join(["migraphx-driver", *self.words]), 200)
        if self.kind is ReproKind.PROVIDER:
            return f"the model {self.text} through ONNX Runtime"
        if self.listing or self.kind is ReproKind.IR:
            return f"the {self.kind} of {len(self.lines)} lines"
        return f"the {self.kind} {self.text}"


def _between(found: list[ReportedFailure], start: PostLine, end: PostLine) -> list[ReportedFailure]:
    first, last = (bisect_left(found, each, key=lambda f: f.line) for each in (start, end))
    return found[first:last]


def _announces(sentence: PostLine, line: PostLine) -> bool:
    is_output = _SHOWS_OUTPUT.search(sentence.text) and _FORM_OF_ERROR.match(line.text)
    return bool(is_output or _ANNOUNCES.search(sentence.text) or _OF_FUNCTION.match(line.text))


def _has_ir(block: Sequence[PostLine]) -> bool:
    """In parts, so that a long program is not read to its end."""
    return any(looks_like_ir(joined(block[at : at + 600])) for at in range(0, len(block), 500))


@dataclass(frozen=True)
class Reading:
    report: BugReport

    @cached_property
    def listings(self) -> list[Listing]:
        return listings(self.report)

    @cached_property
    def text(self) -> list[PostLine]:
        """The lines that are not source code."""
        code = {line for listing in self.listings for line in listing.lines}
        return [line for line in self.report.lines if line not in code]

    @cached_property
    def owned(self) -> list[PostLine]:
        """The text, without the errors that it names only to say that they are others."""
        return [without_disowned(line) for line in self.text if line not in self._disowned]

    @cached_property
    def _disowned(self) -> set[PostLine]:
        """The blocks below a sentence such as "This is not the known bug, which is:"."""
        found: set[PostLine] = set()
        for above, block in pairwise(self.report.blocks):
            last = next((line for line in reversed(above) if line.text.strip()), None)
            if last and block[0].fenced and disowns_next_block(last):
                found.update(block)
        return found

    @cached_property
    def claims(self) -> list[Claim]:
        failing = set(self._failing_banners())
        return [
            replace(each, outcome=FAILS) if each.line in failing else each
            for each in claims(self.text)
        ]

    def _failing_banners(self) -> Iterator[PostLine]:
        """The driver's version lines that an error follows."""
        errors = {each.line for each in self._failures}
        for block in self.report.blocks:
            banner = None
            for line in block:
                if ECHO.search(line.text):
                    banner = None if _SUCCEEDED.search(line.text) else line
                elif banner and line in errors:
                    yield banner

    @cached_property
    def _failures(self) -> list[ReportedFailure]:
        marked = list(failures(self.owned))
        if any(each.expect for each in marked):
            return marked
        unmarked = list(self._announced()) or filter(None, map(formed_as_error, self.owned))
        return sorted([*marked, *unmarked], key=lambda each: each.line)

    def _announced(self) -> Iterator[ReportedFailure]:
        """A block of one line, which its form or the sentence before it shows to be the error."""
        commands = {each.line for each in self._commands}
        for above, block in pairwise(self.report.blocks):
            before, lines = ([n for n in each if n.text.strip()] for each in (above, block))
            is_alone = len(lines) == 1 and lines[0].fenced and lines[0] in self._texts
            is_alone = is_alone and lines[0] not in self._disowned
            if is_alone and before and _announces(before[-1], lines[0]):
                is_typed = lines[0] in commands or re.search(r"^\W*\$|=| --?\w", lines[0].text)
                if not is_typed and (failure := introduced(lines[0], lines[0].text)):
                    yield failure

    @cached_property
    def _block_of(self) -> dict[PostLine, int]:
        return {line: i for i, block in enumerate(self.report.blocks) for line in block}

    @cached_property
    def _commands(self) -> list[Repro]:
        blocks = [[line for line in b if line in self._texts] for b in self.report.blocks]
        found = islice((each for block in blocks for each in commands_in(block)), _MOST_REPROS)
        return [Repro(ReproKind.COMMAND, line, lines, words=words) for line, lines, words in found]

    @cached_property
    def _texts(self) -> set[PostLine]:
        return set(self.text)

    @property
    def mentioned_command(self) -> Repro | None:
        """One with no model, as in "fails with `migraphx-driver verify --fp16`"."""
        bare = (each for each in self._commands if not (each.model or each.line.post))
        return next((each for each in bare if self._outcome(each) is FAILS), None)

    def maker_of(self, model: str) -> Listing | None:
        """The script that is this model, or that saves it."""
        scripts = [each for each in self.listings if each.suffix == ".py" and not each.problem]
        name = bare_name(model)
        if name.endswith(".py"):
            unnamed = [each for each in scripts if "add_instruction" in each.text and not each.name]
            named = (each for each in scripts if each.name == name)
            return next(named, unnamed[0] if len(unnamed) == 1 else None)
        return next((s for s in scripts if name in map(bare_name, Script(s.text).written)), None)

    @cached_property
    def _found(self) -> list[Repro]:
        found = [each for each in self._commands if each.model or "--test" in each.words]
        makers = [self.maker_of(each.model) for each in found if each.model]
        imported = re.findall(r"(?:import|from) (\w+)", joined(self.report.lines))
        helpers = [each for each in self.listings if each.name.removesuffix(".py") in imported]
        listed = [each for each in self.listings if each not in (*makers, *helpers)]
        found += filter(None, map(self._of_listing, listed))
        if not any(each.kind is ReproKind.SCRIPT for each in found):
            found += self._run_files()
        found += self._linked_files()
        return sorted(found, key=lambda each: each.line)[:_MOST_REPROS]

    @cached_property
    def _runs(self) -> list[tuple[PostLine, re.Match[str]]]:
        """The commands that run a script."""
        found = ((line, run) for line in self.text if (run := _RUNS_FILE.search(line.text)))
        return list(islice(found, _MOST_REPROS))

    def _of_listing(self, listing: Listing) -> Repro | None:
        text, line = listing.text, listing.lines[0]
        if listing.suffix == ".diff":
            is_repro = any(each.path.startswith("test/") for each in diffs.parse(text))
        elif listing.suffix == ".cpp":
            is_repro = bool(re.search(r"\bint main\(|TEST_CASE\(|verify_program<", text))
        else:
            script = Script(text).with_usual_imports
            if not (listing.problem or script.uses_migraphx):
                made = [name for name in script.written if MODEL.fullmatch(name)]
                return Repro(ReproKind.MODEL, line, listing.lines, made[-1]) if made else None
            is_repro = "migraphx" in text.lower() and ("(" in text or bool(listing.problem))
        if not is_repro:
            return None
        repro = Repro(_OF_LISTING[listing.suffix], line, list(listing.lines), text, [], listing)
        for place, run in self._runs:
            if listing.suffix == ".py" and listing.name in ("", run[1]) and place.post == line.post:
                words = without_english(run[2].split())
                return replace(repro, lines=[*listing.lines, place], words=words)
        return repro

    def _run_files(self) -> Iterator[Repro]:
        for line, run in self._runs:
            if not self.maker_of(run[1]):
                yield Repro(ReproKind.FILE, line, [line], run[1], without_english(run[2].split()))

    def _linked_files(self) -> Iterator[Repro]:
        for link in self.report.links:
            # Any other link to a source file shows where the bug is.
            attached = re.search(r"/files/\d+/|//gist\.githubusercontent\.com/", link.url)
            is_model = any(link.name == bare_name(each.model or "") for each in self._commands)
            if attached and link.name.endswith((".py", ".cpp", ".diff", ".patch")) and not is_model:
                yield Repro(ReproKind.FILE, link.line, [link.line], link.name)

    def _tests(self) -> list[Repro]:
        found, running = [], None
        failing = {each.line for each in self._failures}
        for line in self.text:
            if run := _RUNS_TEST.search(line.text):
                found.append(Repro(ReproKind.TEST, line, [line], f"{run[1]}:{run[2]}"))
            elif ran := _RAN_TEST.search(line.text):
                running = Repro(ReproKind.TEST, line, [line], ran[1].strip())
            elif running and (line in failing or "FAILED" in line.text):
                if not any(each.text.endswith(running.text) for each in found):
                    found.append(running)
                running = None
            if len(found) > _MOST_REPROS:
                break
        return found

    def _printed(self) -> Iterator[Repro]:
        for post in range(len(self.report.posts)):
            blocks = [b for b in self.report.blocks if b[0].post == post and b[0] in self._texts]
            if lines := [line for b in blocks if _has_ir(b) for line in b]:
                # With every line where it was, so that an error names the report's line.
                numbered = {line.number: line.whole for line in lines}
                text = "".join(f"{numbered.get(n, '')}\n" for n in range(1, max(numbered) + 1))
                printed = [n for n in lines if "@" in n.text and n in self._texts] or lines
                yield Repro(ReproKind.IR, printed[0], printed, text)

    def _models(self) -> list[Repro]:
        """With those that a script reads, since the model alone may fail as the script does."""
        scripts = [each for each in self.listings if each.suffix == ".py"]
        lines = [*self.text, *(line for each in scripts for line in each.lines)]
        named = ((line, name) for line in lines for name in _NAMES_MODEL.findall(line.text))
        return [Repro(ReproKind.MODEL, n, [n], name) for n, name in islice(named, _MOST_REPROS)]

    def with_provider(self, repros: list[Repro]) -> list[Repro]:
        """If the reporter uses ONNX Runtime and gives no script, each model is also run so."""
        is_used = self.says(_USES_PROVIDER) or self.quotes(r"onnxruntime|MGXKernel")
        if not is_used or any(each.kind is ReproKind.SCRIPT for each in repros):
            return repros
        models = [each for each in repros if each.kind is ReproKind.MODEL]
        return [*repros, *(replace(each, kind=ReproKind.PROVIDER) for each in models)]

    @cached_property
    def repros(self) -> list[Repro]:
        """Each once, in the order in which `--repro` counts them."""
        distinct: dict[object, Repro] = {}
        in_commands = [bare_name(each.model or "") for each in self._found]
        for each in (*self._found, *self._tests(), *self._printed(), *self._models()):
            if each in self._found or each.text not in in_commands:
                distinct.setdefault(each.identity, each)
        return self.with_provider(list(distinct.values()))

    def may_fail(self, repro: Repro) -> bool:
        """Unless it is said to work."""
        outcomes = {self._outcome(each) for each in self._copies(repro)}
        return repro.line not in self._disowned and (FAILS in outcomes or outcomes == {None})

    def is_blamed(self, repro: Repro) -> bool:
        return self._outcome(repro) is FAILS or bool(self.failures_after(repro))

    def _copies(self, repro: Repro) -> list[Repro]:
        return [each for each in self._found if each.identity == repro.identity] or [repro]

    def _end(self, repro: Repro) -> PostLine:
        """Where the next repro that differs, or else the next comment, begins."""
        others = (each.line for each in self._found if each.identity != repro.identity)
        next_post = PostLine(repro.line.post + 1, 0, "")
        return min([next_post, *(line for line in others if line > repro.line)])

    def failures_after(self, repro: Repro) -> list[ReportedFailure]:
        starts = {self._end(each): each.line for each in reversed(self._copies(repro))}
        spans = sorted((start, end) for end, start in starts.items())
        return [each for span in spans for each in _between(self._failures, *span)]

    def _failures_in(self, post: int) -> list[ReportedFailure]:
        return [each for each in self._failures if each.line.post == post]

    def _outcome(self, repro: Repro) -> ClaimedOutcome | None:
        last = self.report.blocks[self._block_of[repro.line]][-1]
        end = min(self._end(repro), replace(last, number=last.number + 1))
        if repro.line.fenced and _between(self._failures, repro.line, end):
            return FAILS
        if repro.kind in _OF_MODEL:
            naming = (c for c in self.claims if repro.text in c.text + c.subject and not c.guess)
            outcomes = {each.outcome for each in naming if each.line.post == repro.line.post}
            return next((each for each in (FAILS, WORKS) if each in outcomes), None)
        if repro.kind in _FALLBACKS:
            return None
        beside = re.sub(r"`[^`]*`" if not repro.line.fenced else r"^[^#]*", " ", repro.line.text)
        at = bisect_left(self.text, repro.line)
        above = self.text[max(at - 6, 0) : at]
        leading = [n.text for n in above if n.text.strip() and not SETS.match(n.text)][-1:]
        introduces = leading and re.search(r"^\s*#|:\W*$", leading[0])
        sentence = re.split(r"(?<=[.!])\s+|\bbut\b", leading[0])[-1] if introduces else ""
        if said := (None if repro.listing else outcome_of(beside)) or outcome_of(sentence):
            return said
        output = self.text[at : bisect_left(self.text, end)] if repro.line.fenced else []
        succeeded = self._failures and any(_SUCCEEDED.search(line.text) for line in output)
        return WORKS if succeeded else None

    def failures_of(self, repro: Repro) -> list[ReportedFailure]:
        """Those that may be its own, the likeliest first."""
        after = self.failures_after(repro)
        block = {self._block_of[each.line] for each in self._copies(repro)}
        own = telling([f for f in after if f.line.fenced and self._block_of[f.line] in block])
        # An exception would have left its message in that log, so one elsewhere is another run's.
        if own and (own[0].expect or re.search(r"(?i)seg\w* ?fault", own[0].line.text)):
            return own[:1]
        of_post = self._failures_in(repro.line.post) or self._failures_in(0)
        first = min((each.line for each in self._found), default=repro.line)
        # Where errors follow their repros, those of the others are not this one's.
        leads = any(each.expect and each.line < first and each.line.fenced for each in of_post)
        alone = all(each.identity == repro.identity for each in self._found)
        found = telling(after if after and not (leads or alone) else of_post)
        # Of those in one log, the first is the cause of the rest.
        logs = {self._block_of[f.line] if f.line.fenced else f.line: f for f in reversed(found)}
        fenced = [each for each in logs.values() if each.line.fenced]
        found = fenced[::-1] or found
        # A build with assertions stops sooner, at the same bug.
        return [each for each in found if not each.is_assertion] or found

    @property
    def quotes_an_error(self) -> bool:
        return any(each.expect for each in self._failures)

    def quotes(self, pattern: str) -> bool:
        """Whether the line of an error matches."""
        return any(re.search(pattern, each.line.text) for each in self._failures)

    def with_compilation(self, repro: Repro) -> tuple[Repro, PostLine] | None:
        """A command on a saved program, joined with the one above that compiled it."""
        for each in reversed(self._commands):
            words = [word for word in each.words if word != "--binary"]
            at = next((i for i, word in enumerate(words) if word in ("-o", "--output")), 0)
            saved = bare_name("".join(words[at + 1 : at + 2])) if at and each.model else None
            if each.line < repro.line and saved == bare_name(repro.model or ""):
                own = [word for word in repro.words if word not in (repro.model, "--migraphx")]
                both = [own[0], *words[1:at], *words[at + 2 :], *own[1:]]
                return replace(repro, words=both), each.line
        return None

    def added_flags(self, repro: Repro) -> tuple[list[str], PostLine] | None:
        """As in "it only fails with `--fp16`", of a command that no log shows to fail."""
        if any(self._block_of[f.line] == self._block_of[repro.line] for f in self._failures):
            return None
        for claim in self.claims:
            found = re.search(r"(?i)\b(?:add\w*|with|pass\w*) (?:the )?`(--\w[^`]*)`", claim.text)
            is_needed = claim.outcome is FAILS and not NOT_NEEDED.search(claim.sentence)
            if found and is_needed and not claim.guess and claim.line.post == repro.line.post:
                words = found[1].split()
                return None if words[0] in repro.words else (words, claim.line)
        return None

    def claims_about(self, repro: Repro) -> list[Claim]:
        """Without the comments that quote only other errors, and so are of another bug."""
        errors = [each for each in self._failures if each.expect]
        known = {each.expect for each in errors if each.line.post in (0, repro.line.post)}
        same = {each.line.post for each in errors if each.expect in known}
        others = {each.line.post for each in errors} - same if known else set()
        return [each for each in self.claims if each.line.post not in others]

    def lines_of_others(self, repro: Repro) -> set[PostLine]:
        others = (each for each in (*self._commands, *self._found) if each.line != repro.line)
        return {line for each in others for line in each.lines} - set(repro.lines)

    def says(self, pattern: str, post: int = 0) -> PostLine | None:
        """The first line of the writer's own words that matches."""
        own = (line for line in self.text if line.post == post and not line.fenced)
        return next((line for line in own if re.search(pattern, line.text, re.I)), None)
