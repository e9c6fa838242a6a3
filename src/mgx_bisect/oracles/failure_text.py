"""The lines of a failure, without what differs between builds, machines and moments."""

import re
from collections.abc import Mapping
from functools import lru_cache

from mgx_bisect.text import digest, plain

_CLOCK = r"[0-2]?\d:[0-5]\d:[0-5]\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_MOMENT = rf"\d{{4}}-\d\d-\d\d(?:[T ]{_CLOCK})?|{_CLOCK}"
_LEVEL = r"(?i:trace|debug|info|warn(?:ing)?|error|fatal)"
_LOG_PREFIX = rf"\[?(?:{_MOMENT})\]?|\[\s*{_LEVEL}\s*\]|\[[^\]\s]+:\d+\]|\[[\d. ]+\]|==\d+=="
_NAME = r"[\w.+~@-]"
_COUNTED = r"(?:tests?|checks?|cases?|items?|suites?|passed|skipped|warnings?|total)\b"
# Each is replaced by its first group, if it has one.
_INCIDENTAL = [
    re.compile(pattern)
    for pattern in (
        rf"^(?:\s*(?:{_LOG_PREFIX}))+()",
        # This tool's own folders, temporary ones, and where headers are in a build and in a tree.
        r"(?<![\w./-])[\w./-]*/(?:slots/[\w-]+(?:/source)?|(?:builds|scratch|runners)/\w{24,})/()",
        r"(?<![\w./-])(?:[\w./-]*\binclude/|(?:\.\./)+(?:source/)?)()",
        r"(?<![\w./-])(/tmp)/(?:tmp[\w.-]+|pytest-of-\w+/pytest-\d+)",
        r"(\.[A-Za-z]\w{0,3}|Makefile)(?::\d+)+|\bline \d+",
        rf"\b(?:{_MOMENT})\b()",
        r"\bversion_\d+(?:_\d+)*::()",
        # A short hexadecimal number may be an error code, unless it is said to be an address.
        r"\b0x[0-9a-fA-F]{9,}\b|(\b(?:at|address|pc|bp|sp) |#\d+ +|\+)0x[0-9a-fA-F]+\b",
        r"\b(?=[0-9a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,64}\b()",
        # A whole number of seconds, or one in brackets, may be a test's parameter.
        r"(?:(?<!\w\[)\b\d+\.\d+|(?<![\[\w])\d+(?= ?[mnuµ]s)|(\b(?:in|after|took) )\d+)"
        r" ?(?:[mnuµ]?s|secs?|seconds?)\b",
        r"^ *\d* +\|.*()",  # the source that a compiler quotes
        # How many tests there are, how far a run of them has come, and rules across the page.
        r"^(?:\S+\.py )?[.FEsxX]+\s*(?:\[ *\d+%\])?$|\[ *\d+%\]|([=_*~^-]{3})[=_*~^-]+",
        rf"(?i)(?:, )?\b(?:\d+(?:/| of | out of ))?\d+%? {_COUNTED}|\b\d+( failed)",
        r"(failures=)\d+",
    )
]
_TOKEN = re.compile(rf"/?{_NAME}*[A-Za-z]{_NAME}*(?:/{_NAME}+)+|/{_NAME}+(?:/{_NAME}+)+|\w+|\S")
ALARM = re.compile(
    r"(?i)error|fail|fatal|assert|exception|panic|abort|mismatch|fault|^what \(|"
    r"\b(?:cannot|unable|could not|no such|not found|not ok|invalid|denied)\b"
)
_NEVER_CHATTER = re.compile(r"(?i)\b(?:failed|error|fatal|not ok)\b")
# Progress, warnings and tests that pass.
_CHATTER = re.compile(
    r"(?i)^\W*(?:warning|note|info|debug|dump|traceback|terminate called|ok|pass(?:ed)?|run|"
    r"compiling|building|linking|(?:g \+ \+|c \+ \+|clang|gcc|cc) (?:\+ \+ )?-|\d+ / \d+ \])(?!\w)|"
    r"\S+ (?:\. \w+ )?: (?:warning|note|In function)\b|"
    r"(?:Entering|Leaving) directory|.* (?:ok|PASSED|SKIPPED)$"
)
_LONGEST_LINE = 2000
_MOST_LINES = 100  # from each end, and of the alarming ones between


def normal_lines(output: str) -> tuple[str, ...]:
    """The distinct lines without what is incidental, as tokens with single spaces between."""
    return tuple(printed_lines(output))


@lru_cache(256)
def printed_lines(output: str) -> Mapping[str, str]:
    """Each normal line, with the first line of the output that gave it."""
    lines: dict[str, str] = {}
    for printed in dict.fromkeys(plain(output).splitlines()):
        line = printed
        if len(line) > 2 * _LONGEST_LINE:
            middle = digest(re.findall(r"\b[A-Za-z_]+\b", line[_LONGEST_LINE:-_LONGEST_LINE]))
            line = f"{line[:_LONGEST_LINE]} _{middle} {line[-_LONGEST_LINE:]}"
        for pattern in _INCIDENTAL:
            line = pattern.sub(r"\1", line)
        if re.search(r"\w", line):
            lines.setdefault(" ".join(_tokens(line)), printed)
    return lines


def _tokens(line: str) -> list[str]:
    """A path is one token."""
    tokens = []
    for word in line.split():
        may_be_path = "/" in word and len(word) < 300
        tokens += _TOKEN.findall(word) if may_be_path else re.findall(r"\w+|\S", word)
    return tokens


def is_chatter(line: str) -> bool:
    return bool(_CHATTER.match(line)) and not _NEVER_CHATTER.search(line)


def locations(output: str) -> set[tuple[str, int]]:
    """The files and line numbers that its error lines name."""
    lines = (line[:_LONGEST_LINE] for line in plain(output).splitlines() if ALARM.search(line))
    found = (re.findall(r"(?<![\w./-])([\w./-]+\.[A-Za-z]\w{0,3}):(\d+)", line) for line in lines)
    return {(path, int(number)) for each in found for path, number in each}


def masked(line: str) -> str:
    return re.sub(r"(?<![\w/])\d\w*\b", "…", line)


@lru_cache(256)
def _without(pattern: str, output: str) -> str:
    lines = output.splitlines()
    return "\n".join(line for line in lines if not re.search(pattern, line) or "what():" in line)


@lru_cache(256)
def failure_lines(output: str, usual: frozenset[str], ignored: str | None = None) -> list[str]:
    """All that a failure prints and passing runs, which print the `usual` lines, do not."""
    output = _without(ignored, output) if ignored else output
    lines = [line for line in normal_lines(output) if line not in usual and not is_chatter(line)]
    # A line that passing commits print with other numbers is likely about the commit.
    lines = [
        line if ALARM.search(line) or masked(line) not in usual else masked(line) for line in lines
    ]
    middle = [line for line in lines[_MOST_LINES:-_MOST_LINES] if ALARM.search(line)]
    return list(dict.fromkeys([*lines[:_MOST_LINES], *middle[:_MOST_LINES], *lines[-_MOST_LINES:]]))
