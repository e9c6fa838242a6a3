"""Cases for a pasted `migraphx-driver` command."""

import re
import shlex
from itertools import pairwise
from pathlib import Path, PureWindowsPath
from typing import get_args

from mgx_bisect.cases.kinds.driver import UNCOMPILED, Action
from mgx_bisect.errors import BadInputError, MissingFlagError, suggest
from mgx_bisect.forms.files import is_file, is_url, typed_path
from mgx_bisect.forms.pasted import as_typed
from mgx_bisect.home import Home
from mgx_bisect.intake.draft import Draft, Report, fetch
from mgx_bisect.intake.inputs.models import BOTH, add_model
from mgx_bisect.migraphx.models import passes
from mgx_bisect.toolchains.toolchain import Target

DRIVER = re.compile(r"""(?:migraphx-driver|bin[/\\]driver|\./driver)(?:\.exe)?["']?(?=\s)""")
_MODEL = re.compile(r".+\.(onnx|onnxtxt|pb|mxr|json|py)", re.I)
_TAKE_A_FILE = ("-o", "--output", "-c", "--compiled-model")
_PLACEHOLDER = r"<[^<>|\s]+(?: [^<>|\s-][^<>|\s]*)*>|\$\{\w+\}|\$[A-Za-z_]\w*|%\w+%"
# Up to a pipe, a redirection, a comment, or the end of Markdown's code span.
_COMMAND = re.compile(rf"""(?:"[^"]*"|'[^']*'|{_PLACEHOLDER}|(?!\s\d>|\s#(?!output))[^|&;<>`])*""")
# A browser may double, drop or keep the line break, a terminal adds its prompt, and mail wraps.
CONTINUED = re.compile(r"(?:\\|\s[\^`])[ \t]*\n\s*(?:>+ )?| \\ |\n[ \t]*(?=--[a-z])")


class NoModelError(BadInputError):
    """The model of a command is not on this machine."""


def _split(line: str) -> list[str]:
    line = re.sub(_PLACEHOLDER, lambda each: each[0].replace(" ", "_"), _COMMAND.findall(line)[0])
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = "" if re.search(r"\\\w", line) else "\\"  # in a Windows path, it is no escape
    try:
        return list(lexer)
    except ValueError as error:
        raise BadInputError(f"Cannot read the command: {str(error).lower()}.") from error


def parse(text: str) -> tuple[dict[str, str], list[str]]:
    """The variables that are set for the driver, and its arguments."""
    text = CONTINUED.sub(" ", as_typed(text))
    lines = [(line, found) for line in text.splitlines() if (found := DRIVER.search(line))]
    every = [_split(line[found.end() :]) for line, found in lines]
    # A log repeats the command, and prose may mention the driver.
    distinct = {tuple(words) for words in every if words and words[0] in get_args(Action)}
    if len(distinct) > 1:
        raise BadInputError(f"There are {len(distinct)} different driver commands. Give one.")
    if not distinct:
        action = next((words[0] for words in every if words), "")
        raise BadInputError(
            f"'{action}' is not a driver command that can be tested."
            f"{suggest(action, get_args(Action))}"
        )
    words = list(distinct.pop())
    line, found = lines[every.index(words)]
    before = text[: text.index(line)]
    exports = re.findall(r"(?im)^\W*(?:export |set |env:|(?=MIGRAPHX_\w+=\S*\s*$))(.*)$", before)
    settings = "\n".join([*exports, line[: found.start()]])
    pairs = re.findall(r"""\b([A-Z_][A-Z\d_]*) ?= ?("[^"]*"|'[^']*'|[^\s;]*)""", settings)
    return {name: value.strip("\"'") for name, value in pairs}, words


def _locate(word: str, report: Report) -> Path | None:
    """A file that the reporter named, here or under its bare name beside the report."""
    name = PureWindowsPath(word).name
    beside = Path(report.source).parent if report.source else Path()
    places = [path for path in map(typed_path, report.attached) if path.name == name]
    if not report.untrusted:
        places += [typed_path(word), beside / word, Path(name), beside / name]
    return next(filter(is_file, places), None)


def from_command(text: str, report: Report, home: Home) -> Draft:
    env, words = parse(text)
    return from_words(words, env, report, home)


def from_words(
    command: list[str], env: dict[str, str], report: Report, home: Home, reads_model: bool = True
) -> Draft:
    report.refuse("driver", "check", "against", "inputs")
    action, *words = command
    draft = Draft(f"migraphx-driver {action}", BOTH, {"kind": "driver", "action": action})
    if named := model_among(words) if reads_model else None:
        words.remove(named)
    if unfilled := re.search(_PLACEHOLDER, " ".join(words)):
        raise BadInputError(f"The command has {unfilled[0]}. Write its value in its place.")
    if reads_model and "--test" not in words:
        add_model(draft, report.model or _find_model(named, report), home)
    if "--gpu" in words:
        draft.targets = (Target.GPU,)
    elif action in UNCOMPILED or {"--ref", "--cpu"} & set(words):
        draft.targets = (Target.HOST,)
    draft.meant_for_gpu = True  # it is the driver's default
    if "--cpu" in words:
        draft.table["cmake"] = {"MIGRAPHX_ENABLE_CPU": "On"}
    draft.table["args"] = _arguments(words, draft, report)
    # These would hide the success line, or point away from the MIGraphX and the GPU under test.
    dropped = re.compile(r"MIGRAPHX_LOG_LEVEL|(LD_LIBRARY_|PYTHON)?PATH|\w+_VISIBLE_DEVICES")
    left = [n for n, value in env.items() if dropped.fullmatch(n) or re.search(_PLACEHOLDER, value)]
    draft.table["env"] = {name: value for name, value in env.items() if name not in left}
    draft.notes += [f"{name} was left out." for name in left]
    for path in (fetch(each, home) for each in report.attached):
        draft.attach(path, path.name)
    return draft


def model_among(words: list[str]) -> str | None:
    """By its suffix, or else by its place: reporters also write $MODEL or /path/to/model."""
    free = [word for flag, word in pairwise(["", *words]) if flag not in _TAKE_A_FILE]
    named = [word for word in free if _MODEL.fullmatch(word.strip("<>"))]
    named += [word for word in words[:1] if not word.startswith("-")]
    named += [word for word in free if re.search(_PLACEHOLDER, word) and "model" in word.lower()]
    return next(iter(named), None)


def _find_model(named: str | None, report: Report) -> str:
    if not named:
        raise NoModelError("The command names no model. Give one with --model.")
    if is_url(named):
        return named
    if not (path := _locate(named, report)):
        raise NoModelError(f"The command's model, {named}, is not here. Give it with --model.")
    return str(path)


def _arguments(words: list[str], draft: Draft, report: Report) -> list[str]:
    """Without the target, which the form decides, and with files under the names they will have."""
    arguments, flag = [], ""
    for word in words:
        flag = word if word.startswith("-") else flag
        if word in ("--gpu", "--ref") or flag == "--log-level":
            continue
        if word != flag and flag in ("-p", "--apply-pass"):
            word = _driver_pass(word)
        elif word != flag and flag in ("-o", "--output"):
            word = PureWindowsPath(word).name
        elif flag in ("-c", "--compiled-model", "--load-arg") and word[:1] not in "-@":
            if not (path := _locate(word, report)):
                problem = f"The command names {word}, which is not here."
                raise MissingFlagError(problem, "--with", "PATH", "for a file of that name")
            word = path.name
            draft.attach(path.absolute(), word)
        arguments.append(word)
    return arguments


def _driver_pass(name: str) -> str:
    try:
        # The driver has an older name for one pass, and newer ones have passes of a target.
        if name != "eliminate_dead_code" and not re.search("[:@]", name):
            passes.check_name(name)
    except ValueError as error:
        raise BadInputError(f"{error}.") from error
    return name.removeprefix("migraphx::")
