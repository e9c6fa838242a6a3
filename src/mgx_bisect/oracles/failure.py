"""What a failure consists of, and the rules by which two failures are alike.

The search, the sweep and `reduce` all go by `likeness`. They differ in which rules they accept.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache

from mgx_bisect.oracles.failure_text import masked, normal_lines
from mgx_bisect.text import clip

_ALARM = re.compile(
    r"(?i)error|fail|fatal|assert|exception|panic|abort|mismatch|(?<!de)fault|what\(\)|^E |"
    r"\b(?:cannot|unable|could not|no such|not found|not ok|invalid|denied|expected)\b"
)
# A line that says only that something else failed.
_WRAPPER = re.compile(
    r"(?i)exit|status|non-zero|returncode|Error \d|\*\*\*|stopped|above|died|command|"
    r"(?:^|\s)(?:fail(?:ed|ures?)?|False(?: is not true)?|Aborted|\w*Error)\W*$"
)
# An error that a language or a library reports in its own form, so that other lines are only a log.
_EXCEPTION = re.compile(
    r"(?:E )?(?:what\(\)|[\w.]*[a-z](?:Error|Exception)|Exception|panic): |E assert |"
    r".*\b[Aa]ssertion `.*['`] failed"
)
_DIAGNOSTIC = re.compile(r"\S+: (?:fatal )?error: ")
_STATED = re.compile(r"(?i)(?:^|: )\W*(?:error|fatal|fail(?:ed|ure)?|panic)\b")
_FRAME = re.compile(r'File ".*", ?, in (\S+)')
_PATH = re.compile(r"(?<![\w./-])[\w./-]*\w\.[A-Za-z]\w{0,3}:")
# How pytest, unittest, Go, cargo, CTest, TAP and Google Test's kind name a test that failed.
_FAILED_TEST = re.compile(
    r"FAILED (\S+::.+?)(?: - .*)?$|(?:FAIL|ERROR): (\w+ \([\w.]+\))|--- FAIL: (\S+)|"
    r"test (\S+) \.\.\. FAILED|(\S+) \((?:Failed|SEGFAULT|Subprocess aborted)\)$|"
    r"not ok (?:- )?(.+)|\[ FAILED \] ([A-Za-z_][^\s:]*)"
)


class Likeness(Enum):
    """The first rule that holds of two failures."""

    SAME_OUTPUT = "they print the same"
    SAME_EXCEPTION = "they throw the same exception"
    SAME_TESTS = "the same tests fail"
    SAME_ERROR = "the error is the same"
    SHARED_TEST = "a test that fails then still fails"
    OTHER_DETAILS = "only numbers or lines of log differ"
    SIMILAR_WORDS = "half of their words are the same"
    NONE = "they have little in common"

    @property
    def is_same(self) -> bool:
        """So nothing between two such commits needs a look."""
        return self in (Likeness.SAME_OUTPUT, Likeness.SAME_EXCEPTION)

    @property
    def is_one_bug(self) -> bool:
        """If the case was never seen to pass between them."""
        return self.is_same or self in (
            Likeness.SAME_TESTS,
            Likeness.SAME_ERROR,
            Likeness.SHARED_TEST,
        )

    @property
    def is_news(self) -> bool:
        """To someone who knows of the one failure. A further test that fails is."""
        return self in (Likeness.SHARED_TEST, Likeness.SIMILAR_WORDS, Likeness.NONE)


@lru_cache(2**17)
def is_alarm(line: str) -> bool:
    return bool(_ALARM.search(line))


def is_wrapper(line: str) -> bool:
    return bool(_WRAPPER.search(line)) and not line.endswith(("' failed.", "` failed"))


@dataclass(frozen=True)
class Failure:
    ending: str
    lines: Mapping[str, str]  # those that no passing run prints: each normal line, and as printed
    places: Mapping[str, str]  # where it happened. Not every commit says, but two that do agree.

    @cached_property
    def alarms(self) -> list[str]:
        return [line for line in self.lines if is_alarm(line)]

    @cached_property
    def said(self) -> list[str]:
        """All lines but those which say only that something failed."""
        return [line for line in self.lines if not is_wrapper(line)]

    @cached_property
    def errors(self) -> list[str]:
        """The alarms that say what went wrong."""
        return [line for line in self.alarms if not is_wrapper(line)]

    @cached_property
    def exceptions(self) -> list[str]:
        """With what a compiler said, which is all that tells two kernels' failures apart."""
        thrown = [line for line in self.errors if _EXCEPTION.match(line)]
        return thrown and [*filter(_DIAGNOSTIC.match, self.errors), *thrown]

    @cached_property
    def tests(self) -> set[str]:
        found = filter(None, map(_FAILED_TEST.match, self.alarms))
        return {"".join(each.groups("")) for each in found}

    @cached_property
    def frame(self) -> list[str]:
        """The function that raised a Python exception."""
        return [found[1] for found in map(_FRAME.match, self.lines) if found][-1:]

    @property
    def gist(self) -> str:
        """The same for failures that differ only in numbers or in lines of log."""
        return "\n".join([self.ending, *sorted(_masked(self.errors or self.lines))])

    def unlike(self, other: "Failure") -> str:
        """The most telling line that the other lacks, as it was printed."""
        own = (self.lines[x] for x in (*self.errors, *self.lines) if x not in other.lines)
        return clip(next(own, "nothing").strip(), 300)


def last_exception(output: str) -> str:
    """As it was printed, or empty if there is none."""
    lines = reversed(list(normal_lines(output).items()))
    return next((printed.strip() for line, printed in lines if _EXCEPTION.match(line)), "")


def likeness(one: Failure, other: Failure) -> Likeness:
    shared = one.places.keys() & other.places.keys()
    agree = one.ending == other.ending and all(one.places[n] == other.places[n] for n in shared)
    rules: dict[Likeness, Callable[[], object]] = {
        Likeness.SAME_OUTPUT: lambda: agree and one.lines.keys() == other.lines.keys(),
        Likeness.SAME_EXCEPTION: lambda: agree and _same_exception(one, other),
        Likeness.SAME_TESTS: lambda: one.tests and one.tests == other.tests,
        Likeness.SAME_ERROR: lambda: agree and _same_error(one, other),
        Likeness.SHARED_TEST: lambda: one.tests & other.tests,
        Likeness.OTHER_DETAILS: lambda: agree and _only_details_differ(one, other),
        Likeness.SIMILAR_WORDS: lambda: _similar_words(one, other),
    }
    return next((rule for rule, holds in rules.items() if holds()), Likeness.NONE)


def _same_exception(one: Failure, other: Failure) -> bool:
    same = set(one.alarms) == set(other.alarms) and one.frame == other.frame
    return bool(one.exceptions) and same


def _same_error(one: Failure, other: Failure) -> bool:
    """An exception may have moved to another file or test. Before any other error, a line that
    takes the place of another may be the true cause, so lines may only come or go."""
    if one.exceptions:
        ours, theirs = ({_PATH.sub("", line) for line in f.exceptions} for f in (one, other))
        return ours == theirs and len(one.tests) == len(other.tests)
    ours, theirs = (set(each.errors or each.said[-1:]) for each in (one, other))
    return bool(ours) and ours == theirs and _nested(set(one.lines), set(other.lines))


def _only_details_differ(one: Failure, other: Failure) -> bool:
    """A log may hold words such as "not found", so only what is plainly an error must agree."""
    stated = [_masked([*f.exceptions, *filter(_STATED.search, f.errors)]) for f in (one, other)]
    if any(stated):
        return stated[0] == stated[1]
    ours, theirs = ([*map(masked, each.said)] for each in (one, other))
    return ours[-1:] == theirs[-1:] or _nested(set(ours), set(theirs))


def _similar_words(one: Failure, other: Failure) -> bool:
    """In their alarms if both have any, since all tracebacks have much in common."""
    texts = (one.alarms, other.alarms) if one.alarms and other.alarms else (one.lines, other.lines)
    ours, theirs = (set(re.findall(r"\w+", " ".join(lines))) for lines in texts)
    return bool(ours) and 4 * len(ours & theirs) >= len(ours) + len(theirs)


def _masked(lines: Iterable[str]) -> set[str]:
    return set(map(masked, lines))


def _nested(one: set[str], other: set[str]) -> bool:
    return one <= other or other <= one
