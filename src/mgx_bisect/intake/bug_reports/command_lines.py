"""Finds the driver's commands in a report, in its logs or within its sentences."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from string import Template
from typing import Any, get_args

from mgx_bisect.cases.kinds.driver import Action
from mgx_bisect.cases.kinds.models import PRECISIONS
from mgx_bisect.errors import BadInputError
from mgx_bisect.intake.bug_reports.claims import is_prose
from mgx_bisect.intake.inputs import commands
from mgx_bisect.intake.sources.posts import PostLine

_IDLE = ("--gpu", "--ref", "--onnx", "--iterations", "-n")
_BARE_DRIVER = re.compile(r"(?:^|(?<=`)|(?<=\$ ))driver(?= )|(?<= )driver(?= verify\b)")
_SHELL_VARIABLE = re.compile(r"[\s$]*(?:export )?(\w+)=[\"']?([\w./~+-]+)[\"']?\s*")
ECHO = re.compile(r"MIGraphX Version: ")
SETS = re.compile(r"(?i)\W*(?:export |set |env:|[A-Z_]+=\S*\s*\\?$)")
_ENGLISH = re.compile(
    r"(?i)and|but|on|in|with|when|which|the|it|is|I|for|to|then|now|gives?|gets?|results?|"
    r"(?:fail|crash|throw|work|abort|hang|segfault|pass|print|produce|report|die|error)(?:e?s|ed)?"
)


def without_english(words: Sequence[str]) -> list[str]:
    """A command within a sentence ends where the sentence goes on."""
    kept = []
    for word in takewhile(lambda word: not (_ENGLISH.fullmatch(word) or word[:1] == "("), words):
        bare = re.sub(r"(?<=\w)[.,:)]+$", "", word)
        kept.append(bare)
        if bare != word:
            break
    return kept


def commands_in(block: Sequence[PostLine]) -> Iterator[tuple[PostLine, list[PostLine], list[str]]]:
    """Each one's first line, its lines with those that set its variables, and its arguments."""
    was_typed = False
    setting: list[PostLine] = []
    values: dict[str, str] = {}
    for at, line in enumerate(block):
        first = _BARE_DRIVER.sub("migraphx-driver", line.whole[:20_000])
        if not (driver := commands.DRIVER.search(first)):
            if assigned := _SHELL_VARIABLE.fullmatch(line.text):
                values[assigned[1]] = assigned[2]
            if SETS.match(line.text) and not is_prose(line.text):
                setting.append(line)
        elif not (was_typed and ECHO.search(line.text)):
            lines = _continued(line, block[at + 1 : at + 60])
            text = "\n".join([first, *(each.whole[:20_000] for each in lines[1:])])
            text = text[: driver.end()] + Template(text[driver.end() :]).safe_substitute(values)
            if words := _arguments(text, driver, line):
                was_typed = True
                yield line, [*setting[-20:], *lines], words


def _continued(first: PostLine, below: Sequence[PostLine]) -> list[PostLine]:
    lines = [first]
    for line in below:
        is_flag = line.text.lstrip().startswith("--") and line.text.strip(" -")
        if not (is_flag or lines[-1].text.rstrip().endswith(("\\", " ^", " `"))):
            break
        if line.text.strip():
            lines.append(line)
    return lines


def _arguments(text: str, driver: re.Match[str], line: PostLine) -> list[str]:
    """There are none if the text only mentions the driver."""
    is_quoted = line.fenced or text[: driver.start()].count("`") % 2
    text, name = text[driver.start() :], driver[0]
    if not is_quoted:
        # An apostrophe in the sentence around it would open a quotation.
        text = re.sub(r"(?<=[a-z])'(?=[a-z])", "", text)
        text = re.sub(r"(driver \w+)[.,:](?!\S)", r"\1;", text)
    after = text.removeprefix(name).split()
    if not after or after[0].strip("`.,:;") not in get_args(Action):
        return []
    try:
        words = commands.parse(text)[1]
    except BadInputError as error:
        if line.fenced:
            raise BadInputError(f"{error}\n  {line}") from error
        return []
    if is_quoted:
        return words
    words = without_english(words)
    names_no_model = is_prose(line.text) and "".join(words[1:2]).isalpha()  # the sentence goes on
    return words[:1] if names_no_model else words


def as_keys(flags: Sequence[str]) -> dict[str, Any]:
    """What the driver's flags mean to a case that reads the model without the driver."""
    keys: dict[str, Any] = {}
    for flag, rest in re.findall(r"(-\S+)((?: [^-]\S*)*)", " ".join(flags)):
        if flag[2:] in PRECISIONS and "precision" not in keys:
            keys["precision"] = flag[2:]
        elif flag == "--batch" and re.fullmatch(r" \d{1,9}", rest):
            keys["batch"] = int(rest)
        elif flag in ("--fill0", "--fill1"):
            keys.setdefault("fill", {}).update(dict.fromkeys(rest.split(), int(flag[-1])))
        elif flag == "--input-dim" and re.fullmatch(r"(?: @\S+(?: \d{1,9})+)+", rest):
            for name, *sizes in map(str.split, rest.split(" @")[1:]):
                keys.setdefault("dims", {})[name] = list(map(int, sizes))
        elif flag not in _IDLE:
            raise BadInputError(
                f"The report's command has {flag}, which --check, --against and --passes would "
                "drop. Give `case add` the model itself, with the flags that it needs."
            )
    return keys
