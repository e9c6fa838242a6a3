"""The lines of an output, without what differs between builds, machines and moments."""

import re
from collections.abc import Mapping
from functools import lru_cache

from mgx_bisect.text import digest, plain

_CLOCK = r"[0-2]?\d:[0-5]\d:[0-5]\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_MOMENT = rf"\d{{4}}-\d\d-\d\d(?:[T ]{_CLOCK})?|{_CLOCK}"
_LEVEL = r"(?i:trace|debug|info|warn(?:ing)?|error|fatal)"
_LOG_PREFIX = rf"\[?(?:{_MOMENT})\]?|\[\s*{_LEVEL}\s*\]|\[[^\]\s]+:\d+\]|\[[\d. ]+\]|==\d+=="
_COUNTED = r"(?:tests?|checks?|cases?|items?|suites?|passed|skipped|warnings?|errors?|total)\b"
# Each is replaced by its first group, if it has one.
_INCIDENTAL = [
    re.compile(pattern)
    for pattern in (
        rf"^(?:\s*(?:{_LOG_PREFIX}))+()",
        r"^[\w.-]+: (?=\S+:\d+: .*: Assertion )()",  # the program in which a library asserts
        # This tool's own folders, temporary ones, and where headers are in a build and in a tree.
        r"(?<![\w./-])[\w./-]*/(?:slots/[\w-]+(?:/source)?|(?:builds|scratch|runners)/\w{24,})/()",
        r"(?<![\w./-])(?:[\w./-]*\b(?:include|comgr-\w+)/|(?:\.\./)+(?:source/)?)()",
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
        r"^(?:\S+\.py )?[.FEsxX]+\s*(?:\[ *\d+%\])?$|\[ *\d+%\]|([=_*~^.-]{3})[=_*~^.-]+",
        r"^ *\d+/\d+ Test +#\d+:|^\s+\d+ - (?=\S+ \()|^ *Start +\d+: .*|^((?:not )?ok) \d+",
        rf"(?i)(?:, )?\b(?:\d+(?:/| of | out of ))?\d+%? {_COUNTED}|\b\d+( failed)",
        r"(failures=|out of )\d+",
    )
]
_PRERELEASE = r"[-.+](?:rc|dev|alpha|beta|post)"
_NUMBER = rf"(?<!\w)(?<!\w-)[-v]?\d(?:\w|\.\d|(?<=\de)[+-]\d|{_PRERELEASE})*"
_TOKEN = re.compile(rf"{_NUMBER}|\w+|\S")
_NEVER_CHATTER = re.compile(r"(?i)\b(?:failed|error|fatal|not ok)\b")
# Progress, warnings and tests that pass.
_CHATTER = re.compile(
    r"(?i)\W*(?:warning|note|info|debug|dump|traceback|terminate called|ok|pass(?:ed)?|run|"
    r"compiling|building|linking|(?:[gc]\+\+|clang\+*|gcc|cc) -|\d+/\d+\])(?!\w)|"
    r"\S+(?: line>[\d:]*)?: (?:warning|note|In function)\b|In file included from|\[\.\.\. .* cut|"
    r".*(?:Entering|Leaving) directory|.* (?:ok|PASSED|SKIPPED)$"
)
_LONGEST_LINE = 2000


@lru_cache(2**17)
def normal(printed: str) -> str:
    line = printed
    if len(line) > 2 * _LONGEST_LINE:
        middle = digest(re.findall(r"\b[A-Za-z_]+\b", line[_LONGEST_LINE:-_LONGEST_LINE]))
        line = f"{line[:_LONGEST_LINE]} _{middle} {line[-_LONGEST_LINE:]}"
    for pattern in _INCIDENTAL:
        line = pattern.sub(r"\1", line)
    return " ".join(line.split()) if re.search(r"\w", line) else ""


@lru_cache(256)
def normal_lines(output: str) -> Mapping[str, str]:
    """Each distinct line in its normal form, with the first line of the output that gave it."""
    lines: dict[str, str] = {}
    for printed in plain(output).splitlines():
        if line := normal(printed):
            lines.setdefault(line, printed)
    return lines


def tokens(line: str) -> list[str]:
    """Words, numbers and single marks."""
    return _TOKEN.findall(line)


@lru_cache(2**17)
def masked(line: str) -> str:
    return re.sub(_NUMBER, "…", line)


@lru_cache(2**17)
def is_chatter(line: str) -> bool:
    return bool(_CHATTER.match(line)) and not _NEVER_CHATTER.search(line)
