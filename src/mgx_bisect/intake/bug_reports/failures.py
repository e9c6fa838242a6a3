"""Finds the error in a report or a log, as a pattern without what is incidental."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import compress, zip_longest

from mgx_bisect.errors import BadInputError
from mgx_bisect.intake.bug_reports.claims import is_prose
from mgx_bisect.intake.sources.posts import Finding, PostLine
from mgx_bisect.migraphx.prerequisites import DEVICE_FAULT

WRONG_VALUES = "Max diff|RMS Error"
_LONGEST_MESSAGE = 120
_ASSERTION = re.compile(r"Assertion [`'\u2018\"](.+?)['`\u2019\"] failed|Assertion failed: ([^,]+)")
_CUT_ASSERTION = re.compile(r"\b(?:driver|test_\w+|python[\d.]*): \S+pp:\d+: ")
_PLACE = re.compile(r"\.[ch](?:pp)?:\d+: +(?:(?:operator\S+|[a-z_\d]+): +(?=\S))?")
_THROWN = re.compile(r"what\(\): +|\b(?:\w+Error|Exception): +|\bError \w+: +(?=\S*\.[ch]pp:)")
_GPU_FAULT = re.compile(DEVICE_FAULT)
# HIP and the runtime beneath it each have their own words for this fault.
_BAD_ACCESS = "illegal memory access|Memory access fault"
# Where a sentence goes on after the message that it quotes.
_END_OF_QUOTATION = re.compile(
    r"(?<=\S) (?:\(|- |(?:when|while|after|but|which|and I)\b)|\. |, (?!\d)"
)
_FUNCTION = re.compile(r"\s*(?:[a-z]+_\w+: +)?")
# MIGraphX begins a message with its function's name, and often with the operator's in capitals.
# A title needs both, since "fuse_reduce: crash on slice" is in the reporter's own words.
_OF_OPERATOR = re.compile(r"\b(?:[a-z]+_\w+: [A-Z_]{3,}|[a-z]+: [A-Z]+_[A-Z_]+): [^`\"]+")
_VALUES = re.compile(r"RMS Error: |Max diff: |Mismatch at \d")
_LOGGED = re.compile(r"(?i)(?:^|[\s\]])(?:(?:error|fatal)[:\]]|(?-i:ERROR|FATAL)) +(?=\S+ +\S)")
_QUOTED = re.compile(
    r"(?i)\b(?:fails?|failed|failing|error|throws?|exception|aborts?|crash(?:es)?|says)"
    r"(?: with| message| is| as follows| below)*:? +[`\"\u201c](?![-$./])"
    # A command, which the driver would print on every run, is no error.
    r"(?![^`\"\u201d]*(?:driver \w| --\w|[A-Z]_\w+=|\bpython[\d.]* ))"
    r"([^`\"\u201d]+ [^`\"\u201d]+ [^`\"\u201d]+)"
)
_CRASH = re.compile(r"(?i)segmentation fault|seg ?fault|SIGSEGV|core dumped|\bhang(?:s|ing)\b")
_SAYS_NOTHING = re.compile(
    r"Failed to call function|non-zero exit status|with exit code|^\W*$|^[\w:]+:$"
)
_HARMLESS = re.compile(
    r"(?i)\b(?:warning|note)\b\W*:|\[(?:W|WARN\w*|I|INFO|DEBUG|TRACE)[:\]]|^\s*(?:raise|except) |"
    r"\bsee `?\S+pp:\d+: "
)
# Its message is no more than a name, or it has none.
_TERSE = re.compile(r"^\w+Error(?:: \S+)?\s*$")
# After the architecture come the features and the size of the reporter's own GPU.
_DEVICE = re.compile(r"\b(gfx[\da-f]+)(?::\w+[+-]|\s+\d).*")
_BROKEN_OFF = re.compile(r"(?:what\(\):|pp:\d+:(?: \w+:)?) *$")
_ON_GPU = re.compile(r"targets/gpu|gpu::|(?i:hiprtc|miopen|rocblas|hipblas|mlir)")
_ALARM = re.compile(
    r"(?i)error|fatal|what\(|pp:\d|assert|exception|fault|mismatch|max diff|dump|illegal"
)
# Each with the pattern that takes its place.
_INCIDENTAL = {
    r"\{(?:[^{}]|\{[^{}]*\})*\}": r"\{.*\}",
    r"(?<![\w/])(?:[A-Za-z]:\\|[~.]{0,2}/)[\w./\\+-]+": r"\S+",
    r"(?<![\w./+-])[\w./+-]+\.(?:onnx|mxr|pb|py|[ch]pp)\b": r"\S+",
    r"\bgfx[\da-f]+\b|\b0x[\da-fA-F]+|\bversion_[\d_]+": r"\w+",
    # Not the digits within a word, such as those of a type's name.
    r"-?(?<![A-Za-z\d])\d+(?:\.\d+)?(?:e[-+]?\d+)?(?![A-Za-z\d])": r"[-+.\de]+",
    r"(?<=[a-z]{5})(?<!float)\d+\b": r"\d+",
    r"\s{2,}|\t": r"\s+",
}
_ANY_INCIDENTAL = re.compile("|".join(f"({pattern})" for pattern in _INCIDENTAL))
_DIAGNOSTIC = re.compile(r":\d+: (?:fatal )?error: ")


class FailureKind(IntEnum):
    """The most telling first."""

    DEVICE = 0
    THROWN = 1
    VALUES = 2
    LOGGED = 3
    ANNOUNCED = 4  # which has no mark of an error
    CRASH = 5  # which the shell reports, so that it is not in the output


@dataclass(frozen=True)
class ReportedFailure:
    kind: FailureKind
    expect: str | None
    line: PostLine

    @property
    def is_assertion(self) -> bool:
        return bool(_assertion(self.line) or _CUT_ASSERTION.search(self.line.text))

    @property
    def on_gpu(self) -> bool:
        return bool(_ON_GPU.search(self.line.text))

    @property
    def finding(self) -> Finding:
        remark = "" if self.expect else "it has no message, so it is learned from the bad revision"
        return Finding("expect", self.expect, self.line, remark)


def pattern_for(message: str) -> str:
    message = re.split(r"\\n|\.\.\.|\u2026", message.strip())[0].strip()
    message = _DEVICE.sub(r"\1", message)
    parts, at = [], 0
    for found in _ANY_INCIDENTAL.finditer(message):
        if found.start() > _LONGEST_MESSAGE:
            break
        [general] = compress(_INCIDENTAL.values(), found.groups())
        parts += [
            _escaped(message[at : found.start()]),
            r"\d+" if found[0].isdecimal() else general,
        ]
        at = found.end()
    # A shape that was cut short has no end to be found by.
    rest = message[at:_LONGEST_MESSAGE].partition("{")[0]
    cut = len(message) > _LONGEST_MESSAGE
    return "".join([*parts, _escaped(rest.rpartition(" ")[0] if cut else rest.rstrip(". "))])


def _escaped(text: str) -> str:
    escaped = re.sub(r"[][\\.^$*+?{}|()]", r"\\\g<0>", text)
    # Any quote, since editors change them.
    return re.sub(r"['\"`\u2018\u2019\u201c\u201d]", ".", escaped)


def _message(line: PostLine, start: int) -> str:
    """Up to the end of the line, or of the code span or the quotation that holds it."""
    before, message = line.text[:start], line.text[start:]
    for mark in '`"':
        if not line.fenced and before.count(mark) % 2:
            message = message.partition(mark)[0]
    places = list(_PLACE.finditer(message))
    message = message[places[-1].end() :] if places else message
    in_sentence = not line.fenced and is_prose(_THROWN.split(before)[0].partition("::")[0])
    end = _END_OF_QUOTATION.search(message) if in_sentence else None
    # A part of the message matches it too, but one word would match much else.
    return message[: end.start()] if end and " " in message[: end.start()] else message


def _assertion(line: PostLine) -> re.Match[str] | None:
    """It follows the function's signature, which may be longer than what is read of a line."""
    return _ASSERTION.search(line.text) or _ASSERTION.search(line.whole[-len(line.text) :])


def _failure(line: PostLine) -> ReportedFailure | None:
    text = line.text
    if found := _assertion(line):
        expect = f"Assertion.*{pattern_for(found[1] or found[2])}"
        return ReportedFailure(FailureKind.THROWN, expect, line)
    if _CUT_ASSERTION.search(text):
        return ReportedFailure(FailureKind.CRASH, None, line)
    if found := _GPU_FAULT.search(text):
        is_access = re.search(r"(?i)access|address|aperture", found[0])
        words = [_BAD_ACCESS] if is_access else []
        words += [] if re.search(_BAD_ACCESS, found[0]) else [found[0]]
        return ReportedFailure(FailureKind.DEVICE, "|".join(words), line)
    if "Shape mismatch" in text:
        return ReportedFailure(FailureKind.THROWN, "Shape mismatch", line)
    if _VALUES.search(text):
        return ReportedFailure(FailureKind.VALUES, WRONG_VALUES, line)
    if _HARMLESS.search(text):
        return None
    if _TERSE.search(text) and not text.startswith("RuntimeError: "):
        return ReportedFailure(FailureKind.THROWN, pattern_for(text), line)
    for kind, message in _messages(line):
        if pattern := _telling_pattern(message):
            return ReportedFailure(kind, pattern, line)
    return ReportedFailure(FailureKind.CRASH, None, line) if _CRASH.search(text) else None


def _messages(line: PostLine) -> Iterator[tuple[FailureKind, str]]:
    """What in a line may be an error's message, the likeliest first."""
    if found := _THROWN.search(line.text):
        yield FailureKind.THROWN, _message(line, found.end())
    if found := _PLACE.search(line.text):
        yield FailureKind.THROWN, _message(line, found.start())
    if found := _QUOTED.search(line.text):
        yield FailureKind.LOGGED, _message(line, found.start(1))
    if (found := _LOGGED.search(line.text)) and (line.fenced or found.start() == 0):
        yield FailureKind.LOGGED, _message(line, found.end())


def _telling_pattern(message: str) -> str | None:
    if _SAYS_NOTHING.search(message):
        return None
    expect = pattern_for(message.strip().strip("`"))
    # A few letters are what is left of a line that was cut.
    has_words = re.search(r"(?<!\\)[A-Za-z]{3}", expect) and not re.fullmatch(r"[a-z]{,5}", expect)
    return expect if has_words else None


def introduced(line: PostLine, text: str) -> ReportedFailure | None:
    """For text of a line that has no mark of an error, but is announced or formed as one."""
    message = _FUNCTION.sub("", text, count=1)
    expect = _telling_pattern(message if line.fenced else _END_OF_QUOTATION.split(message)[0])
    has_words = len(re.findall(r"(?<!\S)[A-Za-z_]+:?(?!\S)", text)) > 1
    is_message = has_words and len(text.split()) > 2 and not _HARMLESS.search(line.text)
    return ReportedFailure(FailureKind.ANNOUNCED, expect, line) if expect and is_message else None


def formed_as_error(line: PostLine) -> ReportedFailure | None:
    found = _OF_OPERATOR.search(line.text)
    return introduced(line, found[0]) if found else None


def failures(lines: Sequence[PostLine]) -> Iterator[ReportedFailure]:
    return filter(None, map(_failure, _unwrapped(lines)))


def _unwrapped(lines: Sequence[PostLine]) -> Iterator[PostLine]:
    """A terminal may put an exception's message on the line after its place."""
    for line, following in zip_longest(lines, lines[1:]):
        is_next = following and following.number == line.number + 1
        if is_next and re.search(r"what\(\)|Error", line.text) and _BROKEN_OFF.search(line.text):
            line = replace(line, whole=f"{line.whole} {following.whole.strip()}")
        yield line


def telling(found: Sequence[ReportedFailure]) -> list[ReportedFailure]:
    """The distinct failures of the most telling kind. A title often repeats a part of one."""
    # A kernel that does not compile ends in this exception, which says nothing of why.
    if compiling := [each for each in found if _DIAGNOSTIC.search(each.line.text)]:
        found = [compiling[0] if "bad_alloc" in each.line.text else each for each in found]
    kind = min((each.kind for each in found), default=None)
    distinct: dict[str, ReportedFailure] = {}
    for each in sorted(found, key=lambda each: not each.line.fenced):
        text = each.expect or ""
        if each.kind is kind and not any(text in other or other in text for other in distinct):
            distinct[text] = each
    return sorted(distinct.values(), key=lambda each: each.line)


def _log_lines(text: str) -> list[PostLine]:
    numbered = [PostLine(0, n, each, fenced=True) for n, each in enumerate(text.split("\n"), 1)]
    return list(_unwrapped(numbered))


def in_output(text: str) -> list[ReportedFailure]:
    """Of one run, so the first is the cause of the others."""
    alarms = [line for line in _log_lines(text) if _ALARM.search(line.text)]
    return telling(list(failures(alarms[:5000])))


def in_log(text: str, name: str) -> ReportedFailure:
    found, lines = in_output(text), _log_lines(text)
    verdicts = (line for line in lines if re.match(r"\W*(?:FAIL|not ok)|.*\bpanic", line.text))
    if not (found and found[0].expect) and (line := next(verdicts, None)):
        return ReportedFailure(FailureKind.LOGGED, pattern_for(line.text), line)
    if not found:
        raise BadInputError(f"{name} has no line that reads as an error. Give --expect instead.")
    return found[0]
