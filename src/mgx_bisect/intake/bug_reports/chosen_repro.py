"""Drafts the case for one of a report's repros, with the files that it needs."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mgx_bisect.cases.kinds.models import read_model
from mgx_bisect.cases.kinds.programs import VERIFY_TEST
from mgx_bisect.errors import BadInputError, MissingFlagError
from mgx_bisect.forms.downloads import Chooser, download
from mgx_bisect.forms.pasted import read_text
from mgx_bisect.home import Home
from mgx_bisect.intake.bug_reports.claims import FAILS
from mgx_bisect.intake.bug_reports.command_lines import as_keys
from mgx_bisect.intake.bug_reports.input_shapes import shapes_in
from mgx_bisect.intake.bug_reports.listings import Listing, parse_python
from mgx_bisect.intake.bug_reports.provider import through_provider
from mgx_bisect.intake.bug_reports.repros import Reading, Repro, ReproKind
from mgx_bisect.intake.bug_reports.script_analysis import DATA, MODEL, Script
from mgx_bisect.intake.draft import Alternative, Draft, Report, fetch
from mgx_bisect.intake.inputs import commands, cpp_tests, diffs, models, scripts
from mgx_bisect.intake.sources.attachments import Attachments, bare_name
from mgx_bisect.intake.sources.posts import Finding, PostLine
from mgx_bisect.migraphx import ir
from mgx_bisect.migraphx.ir.unfusing import unfused
from mgx_bisect.migraphx.models.dimensions import Size
from mgx_bisect.migraphx.models.passes import check_name
from mgx_bisect.migraphx.models.printed import parse as parse_printed
from mgx_bisect.text import plain

_MAKER = "make_model.py"
_FORMAT_FLAGS = ("--onnx", "--tf", "--migraphx", "--migraphx-json")
# Reports call this a pass, but it runs only as a step of these.
_RUN_BY = {"rewrite_reshapes": ("fuse_pointwise", "fuse_reduce")}
_IN_PARSER = (
    r"\b(?:fail\w*|errors?|crash\w*) (?:(?:while|when|in|on|to) )?(?:read|pars)(?:e|ing)? "
    r"(?:\S+ ){0,2}?\S*(?:onnx|model)"
)
_CALLS_LIBRARY = re.compile(r"\bmigraphx(?:::|\.)\w+\(")
_TEST_HEADERS = ("instruction", "make_op", "module", "pass_manager", "program", "register_target")


@dataclass
class Drafter:
    reading: Reading
    attachments: Attachments
    flags: Report  # what the user gave, with nothing of the stranger's
    folder: Path  # for the files that stand in the report's text
    home: Home
    say: Callable[[str], None]
    found: list[Finding]
    _hub_files: dict[str, str] = field(default_factory=dict)

    def draft(self, repro: Repro) -> Draft:
        if repro.listing and repro.listing.problem:
            raise BadInputError(
                f"The {repro.kind} cannot be run: {repro.listing.problem}. Complete it in a copy "
                f"of the report.\n  {repro.line}"
            )
        self._require_same_steps(repro)
        if repro.kind in (ReproKind.COMMAND, ReproKind.MODEL, ReproKind.IR):
            draft = self._with_model(repro)
        elif repro.kind is ReproKind.PROVIDER:
            draft = self._through_provider(repro)
        elif repro.kind is ReproKind.TEST:
            draft = cpp_tests.from_name(repro.text, self.flags, self.home)
        elif repro.kind is ReproKind.FILE:
            path = self._file(repro.text, repro.line, "--with")
            draft = self._source(path.suffix, read_text(path), path.name, repro)
        else:
            assert repro.listing
            suffix = repro.listing.suffix
            draft = self._source(suffix, repro.text, repro.listing.name or f"repro{suffix}", repro)
        for name, content in draft.own.items():
            if isinstance(content, Path) and content.is_relative_to(self.folder):
                draft.own[name] = content.read_bytes()
        return draft

    def _require_same_steps(self, repro: Repro) -> None:
        """A case that would do something else than the reporter did is made only when asked for."""
        given, reading = self.flags.values, self.reading
        is_printed = repro.kind is ReproKind.IR and not self.flags.model
        if is_printed and (line := reading.says(_IN_PARSER)):
            problem = f"The failure is in reading a model, which printed IR never does.\n  {line}"
            raise MissingFlagError(problem, "--model", "PATH|URL")
        is_told = reading.quotes_an_error or self.flags.check or "expect" in given
        if repro.kind is ReproKind.MODEL and not is_told and _CALLS_LIBRARY.search(repro.line.text):
            problem = (
                "The report has only a part of its program, and no error. The model alone may fail "
                f"in another way than the reporter saw.\n  {repro.line}"
            )
            raise MissingFlagError(problem, "--expect", "REGEX")
        is_script = repro.kind in (ReproKind.SCRIPT, ReproKind.FILE)
        if is_script and "args" not in given and any(w.startswith("<") for w in repro.words):
            problem = f"The script's arguments have a placeholder or a redirection.\n  {repro.line}"
            raise MissingFlagError(problem, "--arg", "WORD")

    def _write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text(text, encoding="utf-8", errors="replace")
        return path

    def _find(self, word: str, line: PostLine, key: str) -> Path | None:
        given = (each for each in self.flags.attached if bare_name(each) == bare_name(word))
        if source := next(given, None):
            return fetch(source, self.home)
        if not (attachment := self.attachments.find(word)):
            if url := self._hub_files.get(bare_name(word)):
                self.say(f"Downloading {url} (the script would, in {line.place})")
                self.found.append(Finding(key, url, line, "the script downloads it"))
            return download(url, self.home, Chooser.STRANGER) if url else None
        path, where = attachment.path, "linked" if attachment.line else "beside the report"
        if model := read_model({"model": path}):
            self.attachments.weights(word, path, model.external)
        self.found.append(Finding(key, path.name, attachment.line or line, where))
        return path

    def _file(self, word: str, line: PostLine, flag: str, other_way: str = "") -> Path:
        if path := self._find(word, line, "model" if flag == "--model" else "file"):
            return path
        problem = f"The report needs {word}, {self.attachments.lack_of(word)}\n  {line}"
        if flag == "--model":
            links = (each for each in self.reading.report.links if MODEL.fullmatch(each.name))
            if link := next(links, None):
                problem += f"\nIt links to a model of another name: {plain(link.url)}"
            raise MissingFlagError(problem + other_way, flag, "PATH|URL")
        raise MissingFlagError(problem, flag, "PATH", "for a file of that name")

    def _with_model(self, repro: Repro) -> Draft:
        if repro.kind is ReproKind.COMMAND and not self._has_saved_program(repro):
            repro = self._from_the_source(repro)
        words = self._driver_words(repro)
        if not self.flags.model and (maker := self._maker(repro)):
            return self._with_maker(maker, bare_name(str(repro.model)), words, repro.line)
        model = "" if "--test" in words else self.flags.model or str(self._model(repro))
        if not model.lower().endswith((".onnx", ".pb", ".mxr", ".json")):
            words = [word for word in words if word not in _FORMAT_FLAGS]
        is_checked = self.flags.check or self.flags.against or "passes" in self.flags.values
        is_printed = repro.kind is ReproKind.IR and not self.flags.model
        passes = self._passes(repro) if is_printed and not (is_checked or words) else {}
        if is_checked or passes:
            return self._without_driver(model, as_keys(words[1:]) | passes)
        if words or model.endswith(".py"):
            return self._with_driver(model, words or ["verify"], repro.line)
        draft = self._without_driver(model, {})
        if blamed := list(self._blamed_passes(repro)):
            draft.choices.append(Alternative(f"--passes {','.join(blamed)}", {"passes": blamed}))
        return draft

    def _driver_words(self, repro: Repro) -> list[str]:
        """The arguments that the report gives the driver, without the model."""
        command = repro if repro.kind is ReproKind.COMMAND else self.reading.mentioned_command
        if not command:
            return []
        words = list(command.words)
        if command is not repro:
            self.found.append(Finding("command", str(command), command.line))
        elif added := self.reading.added_flags(repro):
            flags, line = added
            self.found.append(Finding("args", " ".join(flags), line, "it fails with them"))
            words += flags
        if command.model:
            words.remove(command.model)
        return words

    def _without_driver(self, model: str, keys: dict[str, Any]) -> Draft:
        flags = replace(self.flags, model=None, values={**keys, **self.flags.values})
        draft = models.from_model(model, flags, self.home)
        for key in keys.keys() - draft.taken:
            if key == "dims":
                draft.table.setdefault(key, {}).update(keys[key])
            else:
                draft.table[key] = keys[key]
        return draft

    def _with_driver(self, model: str, words: list[str], line: PostLine) -> Draft:
        attached = list(self.flags.attached)
        for word in filter(DATA.fullmatch, words):
            if words[words.index(word) - 1] not in ("-o", "--output"):
                attached.append(str(self._file(word, line, "--with")))
        if model:
            words = [words[0], "model.onnx", *words[1:]]
        flags = replace(self.flags, model=model, attached=attached)
        draft = commands.from_words(words, {}, flags, self.home, reads_model=bool(model))
        for path in sorted(self.folder.glob("*.py")):
            draft.own[path.name] = path
            script = Script(read_text(path))
            needed = scripts.packages_for(script.imports, script.text)
            draft.table["requirements"] = sorted({*draft.table.get("requirements", ()), *needed})
        return draft

    def _has_saved_program(self, repro: Repro) -> bool:
        name = repro.model or ""
        if self.flags.model:
            return self.flags.model.endswith(".mxr")
        return bool(self.attachments.beside(name) or self.attachments.is_linked(name))

    def _from_the_source(self, repro: Repro) -> Repro:
        if not (found := self.reading.with_compilation(repro)):
            return repro
        both, line = found
        self.found.append(Finding("command", str(both), line, f"it compiles {repro.model} first"))
        return both

    def _passes(self, repro: Repro) -> dict[str, list[str]]:
        """IR from the middle of a compilation may fail in another way when it is compiled from
        the start. With no error to tell the two apart, that other failure would be bisected."""
        program = ir.parse(repro.text)
        if self.reading.quotes_an_error or unfused(program) is program:
            return {}
        if blamed := self._blamed_passes(repro):
            self.found.append(Finding("passes", ",".join(blamed), next(iter(blamed.values()))))
            return {"passes": list(blamed)}
        if "expect" in self.flags.values:
            return {}
        problem = (
            "The report's IR is partly compiled, and it names neither an error nor a pass. "
            "Compiled from the start, the IR may fail in another way than the reporter saw.\n"
            f"  {repro.line}\n--expect, with the error, would have it compiled all the same."
        )
        raise MissingFlagError(problem, "--passes", "LIST", "for the passes that fail on it")

    def _blamed_passes(self, repro: Repro) -> dict[str, PostLine]:
        return {
            name: claim.line
            for claim in self.reading.claims
            if claim.outcome is FAILS and not (claim.guess or claim.line.fenced)
            for name in _passes_in(claim.text)
            if claim.line.post in (0, repro.line.post)
        }

    def _maker(self, repro: Repro) -> Listing | None:
        word = repro.model
        return self.reading.maker_of(word) if word and not self.attachments.beside(word) else None

    def _with_maker(self, maker: Listing, name: str, words: list[str], line: PostLine) -> Draft:
        """The report's script is the model, or saves it before the driver starts."""
        script, words = self._runnable(maker.text, maker.lines[0]), words or ["verify"]
        if inputs := [each for each in script.files if each not in script.written]:
            problem = f"The script that makes {name} reads {inputs[0]}.\n  {maker.lines[0]}"
            raise MissingFlagError(problem, "--model", "PATH|URL")
        self.found.append(Finding("model", name, maker.lines[0], "the report's script makes it"))
        if name.endswith(".py"):
            words = [word for word in words if word not in _FORMAT_FLAGS]
            return self._with_driver(str(self._write("model.py", script.text)), words, line)
        self._write(_MAKER, _with_bare_names(script.text, script.written))
        draft = self._with_driver("", words, line)
        draft.table |= {"make_model": _MAKER, "args": [name, *draft.table["args"]]}
        return draft

    def _through_provider(self, repro: Repro) -> Draft:
        source = self.flags.model or str(self._file(repro.text, repro.line, "--model"))
        inputs = models.add_model(Draft("", (), {}), source, self.home)
        lines, claims = self.reading.report.lines, self.reading.claims
        shown = shapes_in(lines, claims, inputs.shapes if inputs else {})
        dims: dict[str, list[Size]] = {name: [*next(iter(each))] for name, each in shown.items()}
        return through_provider(source, dims | self.flags.values.get("dims", {}), self.home)

    def _model(self, repro: Repro) -> Path:
        if not (word := repro.model):
            return self._printed(repro)
        if path := self._find(word, repro.line, "model"):
            return path
        printed = next((each for each in self.reading.repros if each.kind is ReproKind.IR), None)
        if not printed:
            return self._file(word, repro.line, "--model")
        if _is_whole(printed.text):
            remark = f"it stands in for {bare_name(word)}, which is neither here nor linked"
            self.found.append(Finding("model", "the printed IR", printed.line, remark))
            return self._printed(printed)
        number = self.reading.repros.index(printed) + 1
        other_way = f"\n--repro {number} takes the IR in {printed.line.place}."
        return self._file(word, repro.line, "--model", other_way)

    def _printed(self, repro: Repro) -> Path:
        name, post = self.reading.report.name, repro.line.post
        try:
            parse_printed(repro.text, f"{name}, comment {post}" if post else name)
        except BadInputError as error:
            meaning = "if you have the model"
            raise MissingFlagError(str(error), "--model", "PATH|URL", meaning) from error
        return self._write("ir.txt", repro.text)

    def _offline(self, script: Script, line: PostLine) -> str:
        self._hub_files |= script.hub_files
        if left := script.offline.downloads:
            raise BadInputError(
                f"The script calls {scripts.called(left[0])}, and a case has no network.\n"
                f"  {line}\nMake it read a file, and give it to `case add` as a .py file."
            )
        if script.downloads:
            remark = "it reads a file in its place, since a case has no network"
            self.found.append(Finding("script", scripts.called(script.downloads[0]), line, remark))
        return script.offline.text

    def _runnable(self, text: str, line: PostLine) -> Script:
        try:
            parse_python(text)
        except SyntaxError as error:
            raise BadInputError(f"The script is not valid Python: {error}.\n  {line}") from error
        text = self._offline(Script(text), line)
        script = Script(text).with_usual_imports
        if script.text != text:
            added = script.text.removesuffix(text).strip().replace("\n", "; ")
            self.found.append(Finding("script", added, line, "added, since the script lacks it"))
        if script.undefined:
            raise BadInputError(
                f"The script is only a part of one: it never defines {script.undefined[0]}.\n"
                f"  {line}\nComplete it, and give it to `case add` as a .py file."
            )
        known = {"", "migraphx", *scripts.PACKAGES, *sys.stdlib_module_names}
        for name in sorted(script.imports - known):
            listed = (each.text for each in self.reading.listings if each.name == f"{name}.py")
            beside = self.attachments.beside(f"{name}.py")
            if module := next(listed, None) or (beside and read_text(beside)):
                self.found.append(Finding("file", f"{name}.py", line, "the script imports it"))
                self._write(f"{name}.py", module)
            elif not self.flags.values.get("requirements"):
                problem = f"The script imports {name}, which is not installed unasked.\n  {line}"
                raise MissingFlagError(problem, "--require", "PACKAGE")
        return script

    def _source(self, suffix: str, text: str, name: str, repro: Repro) -> Draft:
        flags = replace(self.flags, model=None)
        if suffix not in (".py", ".cpp"):
            return cpp_tests.from_diff(diffs.parse(text), "The report's diff", flags, self.home)
        words = [] if "args" in flags.values else list(repro.words)
        if suffix == ".py":
            script = self._runnable(text, repro.line)
            if script.needs_arguments and not (words or "args" in flags.values):
                problem = f"The report does not give the script's arguments.\n  {repro.line}"
                raise MissingFlagError(problem, "--arg", "WORD")
            text, named, written = script.text, script.files, script.written
        elif "#include" not in text and "int main" not in text:
            return self._test_alone(text, repro.line, flags)
        else:
            named = list(filter(DATA.fullmatch, re.findall(r'"([^"\n]{1,300})"', text)))
            written = re.findall(r'save\([^()"]*"([^"\n]+)"', text)
        named = [*named, *filter(DATA.fullmatch, words)]
        path = self._write(name, _with_bare_names(text, named))
        draft = (scripts.from_python if suffix == ".py" else scripts.from_cpp)(path, flags)
        if draft.table["kind"] == "driver" and (command := self.reading.mentioned_command):
            self.found.append(Finding("command", str(command), command.line))
            draft.table["action"], *words = command.words
        if words:
            draft.table["args"] = [bare_name(w) if w in named else w for w in words]
        self._attach(draft, [each for each in dict.fromkeys(named) if each not in written], repro)
        return draft

    def _attach(self, draft: Draft, words: Sequence[str], repro: Repro) -> None:
        """The files that a program reads. --model stands for the first model among them."""
        model = self.flags.model
        for word in words:
            if model and MODEL.fullmatch(word):
                file, model = fetch(model, self.home), None
            else:
                is_first_model = MODEL.fullmatch(word) and not self.flags.model
                line = next((n for n in repro.lines if word in n.whole), repro.line)
                file = self._file(word, line, "--model" if is_first_model else "--with")
            if file.suffix == ".onnxtxt":
                from mgx_bisect.migraphx.models.onnx_model import from_text

                file = from_text(file, self.home)
            scripts.attach(draft, file, bare_name(word))
        if model:
            raise BadInputError(f"--model does not apply: the report's {repro.kind} names none.")

    def _test_alone(self, text: str, line: PostLine, flags: Report) -> Draft:
        """A test with nothing around it. It is added to the test file that the report names."""
        pattern = r"\btest/[\w/]+\.cpp\b"
        above = (each for each in reversed(self.reading.text) if each < line and not each.fenced)
        nearest = next((each for each in above if re.search(pattern, each.text)), None)
        if not (naming := nearest or self.reading.says(pattern)):
            if re.search(r"\brun_pass\w*\(", text):
                raise BadInputError(
                    f"The test needs helpers from a file that the report does not name.\n  {line}\n"
                    "Write that file's path, such as test/fuse_reduce.cpp, into the report."
                )
            harness = "verify_program.hpp" if VERIFY_TEST in text else "test.hpp"
            headers = [*(f"migraphx/{name}.hpp" for name in _TEST_HEADERS), harness]
            includes = "".join(f"#include <{header}>\n" for header in headers)
            return scripts.from_cpp(self._write("repro.cpp", f"{includes}\n{text}"), flags)
        path = re.findall(pattern, naming.text, re.I)[0]
        self.found.append(Finding("test file", path, naming))
        added = "".join(f"+{each}\n" for each in text.splitlines())
        diff = f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n{added}"
        return cpp_tests.from_diff(diffs.parse(diff), "The report's test", flags, self.home)


def _with_bare_names(text: str, paths: Sequence[str]) -> str:
    """The reporter's folders are not here. A run finds its files in its own, by their names."""
    for path in paths:
        text = re.sub(rf"""(?<=["']){re.escape(path)}(?=["'])""", lambda m: bare_name(m[0]), text)
    return text


def _passes_in(text: str) -> Iterator[str]:
    for word in re.findall(r"\b[a-z]+_\w+", text):
        for name in _RUN_BY.get(word, (word,)):
            with suppress(ValueError):
                check_name(name)
                yield name


def _is_whole(text: str) -> bool:
    try:
        return 'module: "main"' in text and "@return" in text and not ir.parse(text).lowered
    except BadInputError:
        return False
