"""Finds the scripts, C++ programs and diffs in a report, with or without fences around them."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from textwrap import dedent

from mgx_bisect.intake.sources.posts import BugReport, PostLine, joined

_PYTHON = re.compile(
    r"\s*(?:>>> )?(?:import [\w.]+(?: as \w+)?(?:[,;].*)?\s*(?:#.*)?$|from [\w.]+ import |"
    r"\w+ = migraphx\.\w+\()"
)
_CPP = re.compile(r"\s*(?:#include\s*[<\"]|TEST_CASE\(|struct \w+ *: *verify_program<|int main\()")
_DIFF = re.compile(r"[>\s]*(?:diff --git |--- (?:a/|/dev/null|\S+\.\w+))")
_IN_DIFF = re.compile(r"[ +\\@>\t{}-]|$|diff |index |new file|TEST_CASE|int main|#include")
_LIKE_PYTHON = re.compile(
    r"\s+\S|[\w.]+(?:\(| ?= )|(?:def|class|for|if|with|import|from|try)\b|\.\.\."
)
_FILE = re.compile(r"(?<![\w.-])(\w[\w.-]{0,80}\.(?:py|cpp))\b")
_AFTER_CPP = re.compile(r"\$ |[A-Z][a-z]*\b[^;({]*$|terminate ")
_ONLY_A_FILE = re.compile(r"[\s\"'`*]*[\w./-]+\.cpp[\s\"'`*:]*")
_MOST_LISTINGS = 50


@dataclass(frozen=True)
class Listing:
    suffix: str
    text: str
    lines: Sequence[PostLine]
    name: str = ""  # of its file, if the report gives one
    problem: str = ""  # why it cannot be run


def parse_python(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(text)
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError(str(error) or "it is nested too deeply") from error


def _python(lines: Sequence[PostLine]) -> Listing:
    """As much as is Python. What follows must plainly be something else, such as its output."""
    texts = dedent(joined(lines)).split("\n")[:-1]
    if texts[0].startswith(">>> "):
        typed = [text[4:] if text.startswith((">>>", "...")) else "" for text in texts]
        prompts = [line for line in lines if line.text.lstrip().startswith((">>>", "..."))]
        return Listing(".py", "\n".join(typed).strip() + "\n", prompts)
    margin = len(texts[0]) - len(texts[0].lstrip())
    end = next((i for i, t in enumerate(texts) if t[:margin].strip()), len(texts))
    texts = [text[margin:] for text in texts[:end]]
    problem = ""
    for _ in range(5):
        try:
            body = parse_python("\n".join(texts[:end])).body
            break
        except SyntaxError as error:
            at = max(min(error.lineno or 1, end) - 1, 0)
            if not problem and (_LIKE_PYTHON.match(texts[at]) or not at):
                problem = f"{lines[at].place} is not valid Python: {error.msg}"
            end = at
    else:
        body = []
    # A word or a label from the text below, such as 'Output: none', is valid Python too.
    while body and _does_nothing(body[-1]):
        body.pop()
    end = (body[-1].end_lineno or end) if body else 1
    return Listing(".py", "\n".join(texts[:end]) + "\n", lines[:end], problem=problem)


def _does_nothing(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.AnnAssign):
        return not statement.value
    return isinstance(statement, ast.Expr) and not isinstance(statement.value, ast.Call)


def _cpp(lines: Sequence[PostLine]) -> Listing:
    depth, end = 0, 1
    for i, line in enumerate(lines, 1):
        code = re.sub(r'"(?:\\.|[^"\\])*"|//.*', "", line.text).strip()
        depth += code.count("{") - code.count("}")
        if depth == 0 and code.endswith(("}", "};")) and " -> " not in code:
            end = i
        elif depth == 0 and (_AFTER_CPP.match(code) or _ONLY_A_FILE.fullmatch(line.text)):
            break
    whole = depth == 0 and not any(line.text.strip() == "..." for line in lines[:end])
    problem = "" if whole else "a part of it is left out"
    return Listing(".cpp", dedent(joined(lines[:end])), lines[:end], problem=problem)


def _diff(lines: Sequence[PostLine]) -> Listing:
    end = next((i for i, line in enumerate(lines) if not _IN_DIFF.match(line.text)), len(lines))
    return Listing(".diff", joined(lines[:end]), lines[:end])


def _whole_script(block: Sequence[PostLine], at: int, earliest: int) -> Listing:
    """A script may begin before the line by which it is recognised, such as its first import."""
    start = at
    while start > earliest and (block[at].fenced or _LIKE_PYTHON.match(block[start - 1].text)):
        start -= 1
    filled = [i for i in range(start, at) if block[i].text.strip()]
    for first in filled[:3]:  # a prompt or two may lead the block
        script = _python(block[first:])
        if not script.problem and block[at] in script.lines:
            return script
    return _python(block[at:])


def _in_block(block: Sequence[PostLine]) -> Iterator[Listing]:
    at = end = 0
    while at < len(block):
        if _DIFF.match(block[at].text):
            listing = _diff(block[at:])
        elif _PYTHON.match(block[at].text):
            listing = _whole_script(block, at, end)
        elif _CPP.match(block[at].text):
            listing = _cpp(block[at:])
        else:
            at += 1
            continue
        yield listing
        at = end = block.index(listing.lines[-1], at) + 1 if listing.lines else at + 1


def listings(report: BugReport) -> list[Listing]:
    found = []
    places = {line: i for i, line in enumerate(report.lines)}
    every = (listing for block in report.blocks for listing in _in_block(block) if listing.lines)
    for listing in islice(every, _MOST_LISTINGS):
        at = places[listing.lines[0]]
        above = [line.text for line in report.lines[max(at - 6, 0) : at] if line.text.strip()][-2:]
        above += [line.text for line in listing.lines[:2] if re.match(r"\s*(?:#|//)", line.text)]
        # A command above it that runs a file is of another listing.
        names = _FILE.findall(" ".join(text for text in above if "driver" not in text))
        name = next((each for each in reversed(names) if each.endswith(listing.suffix)), "")
        found.append(replace(listing, name=name))
    return found
