"""What a report's sentences claim of the things that they name: that it works, or that it fails."""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

from mgx_bisect.intake.sources.posts import PostLine
from mgx_bisect.text import plain_spaces


class ClaimedOutcome(Enum):
    WORKS = auto()
    FAILS = auto()
    FIXED = auto()  # which says nothing of where it broke


WORKS, FAILS, FIXED = ClaimedOutcome.WORKS, ClaimedOutcome.FAILS, ClaimedOutcome.FIXED
NOT_FAILING = (WORKS, FIXED)
_OPPOSITE = {WORKS: FAILS, FAILS: WORKS}
_WORKING = (
    r"work(?:s|ed|ing)?(?! (?:on (?:it|this|a)|around)\b)|pass(?:es|ed|ing)(?! (?:it|the|a)\b)|"
    r"fine|ok|okay|good|succe(?:eds?|eded|ssful(?:ly)?)|(?<!in)correct(?:ly)?|as expected|"
    r"fast(?! ?(?:math|gelu))|(?-i:PASS)|(?<=: )pass$|"
    r"unaffected|compile[sd](?= (?:with|on|in|under) (?:ROCm|\d))|used to (?:compile|run|pass|load)"
)
_FAILING = (
    r"fail(?:s|ed|ing|ures?)?|broken?|breaks?|crash(?:es|ed|ing)?|errors?|throws?|threw|bad|"
    r"abort(?:s|ed)?|seg ?faults?|segmentation|hangs?|wrong|incorrect(?:ly)?|regress(?:ion|ed)|"
    r"bug|issue|problem|exception|asserts?|assertion|affected|slow(?:er|ly|down)?|mismatch(?:es)?|trouble"
)
_SHOWING = (
    r"occur(?:s|red)?|happen(?:s|ed)?|appear(?:s|ed)?(?! (?:that|to|as))|persists?|"
    r"reproduc(?:es?|ed|ible)|present|exists?|seen|observed?|shows? up|"
    r"still (?:get|see|hit)(?:s|t?ing)?"
)
_FIXING = (
    r"fix(?:ed|es)|resolve[ds]|solve[ds]|gone|(?:go|goes|went) away|disappear(?:s|ed)?|avoids?|"
    r"cherry.?pick\w*|backport\w*"
)
_WORKAROUND = r"(?:work|get)(?:s|ed|ing)? ?-?arounds?|allows?\b.{0,40}\bto (?:run|compile|pass)"
_NOT = r"not|no|never|without|cannot|\w+(?:n['\u2019]|['\u2019]n)t|stop(?:s|ped)|unable"
_CUE = re.compile(
    rf"(?<![\w/.=-])(?:(?P<fixed>{_FIXING}|{_WORKAROUND})|(?P<works>{_WORKING})|(?P<fails>{_FAILING})|"
    rf"(?P<shows>{_SHOWING})|(?P<neutral>runs?|compiles?|pass|loads?|see|get))(?![\w/=-])",
    re.I,
)
_NEGATED = re.compile(rf"\b(?:{_NOT})\b(?: +\S+){{0,3}} *$", re.I)
# As in "I was never able to get it working", where the "never" is out of the verb's reach.
_DOUBTED = re.compile(rf"\b(?!without)(?:{_NOT})\b.*\b(?:{_WORKING})\b", re.I)
_NO_SUBJECT = re.compile(
    rf"\W*(?:(?:is|was|are|now|not) )*(?:{_WORKING}|{_FAILING}) (?:on|in|with|under|since)\b", re.I
)
_GUESS = re.compile(
    r"\?\s*$|\b(?:try|please|should|could you|can you|might|maybe|whether|not sure|"
    r"(?:not|\w+n['\u2019]t)(?: yet)? (?:tr(?:y|ied)|test(?:ed)?|check(?:ed)?|know))\b",
    re.I,
)
NOT_NEEDED = re.compile(
    r"(?i)\b(?:without|unless|unset|regardless|even|still|also|too|whether|same|different|"
    r"(?:an)?other|instead)\b"
)
"""Of a failure with a flag or a variable: that it is there without, or that it is another one."""
_SIGNS = str.maketrans(
    dict.fromkeys("*|\ufe0f", " ")
    | {"\uff0c": ", ", "\u3002": ". ", "\uff1a": ": "}
    | dict.fromkeys("\u2705\u2713\u2714", " works ")
    | dict.fromkeys("\u274c\u2717\u2718", " fails ")
)
_EMOJI = {":white_check_mark:": " works ", ":heavy_check_mark:": " works ", ":x:": " fails "}
_RANGE = re.compile(r"(?<![\w/])(?<!index )([\da-f]{7,40})\.{2,3}([\da-f]{7,40})\b")
_STRUCK = re.compile(r"~~[^~]+~~")
_RULE = re.compile(r"[\s|:]*-[-\s|:]*")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\s*;\s+")
_CONTRAST = re.compile(
    r"\b(?:but|while|whereas|although|unlike|(?:however|though)(?!,? (?:with|in|on)\b))\b", re.I
)
_JOINT = re.compile(r",\s|\sand\s|\s[-/\u2013\u2014]\s|[()]|(?=\b(?:since|after|until)\b)", re.I)
_SMALL_WORDS = re.compile(
    r"\b(?:I|[Tt]he|[Ii]t|[Tt]his|[Ww]e|my|is|was|with|[Ww]hen|on|but|and|since|after)\b"
)
_OWN_LINE = re.compile(r"\s*+(?:$|[-*#|$]|\d+[.)] |[\w ]{1,25}: |export |[A-Z_]+=|\S*driver )")
_LOGGED = re.compile(
    r"::|\.[ch]pp:\d|what\(\)|(?: ->|&gt;|\u2192) \[?\w+_type|"
    r"^\s*(?:[\[+@]|//|#include|File \")|[;{]\s*$"
)


@dataclass(frozen=True)
class Claim:
    text: str  # a clause
    outcome: ClaimedOutcome | None
    line: PostLine
    guess: bool = False  # a question, a suggestion, or a clause that is not understood
    sentence: str = ""  # that holds the clause
    subject: str = ""  # the last clause with a subject, which "and fails on 7.1" takes over


def is_prose(text: str) -> bool:
    text = re.sub(r"`[^`]*`", "", text)
    least = 2 if " = " in text else 1
    return len(_SMALL_WORDS.findall(text)) >= least and not _LOGGED.search(text)


def _as_words(text: str) -> str:
    text = re.sub(r":\w+:", lambda found: _EMOJI.get(found[0], found[0]), _STRUCK.sub("", text))
    text = plain_spaces(re.sub(r"&#?\w+;", lambda found: html.unescape(found[0]), text))
    return _RANGE.sub(r"between \1 and \2", text).translate(_SIGNS).strip()


def outcome_of(clause: str) -> ClaimedOutcome | None:
    found = set()
    clause = re.sub(r"`[^`]{30,}`|https?://\S+|\[Issue\]", " ", clause)
    for cue in _CUE.finditer(clause):
        negated = bool(_NEGATED.search(clause[max(cue.start() - 60, 0) : cue.start()]))
        if cue["neutral"]:
            if negated and cue[0].lower() not in ("see", "get"):
                found.add(FAILS)
        elif cue["fixed"]:
            found.add(FAILS if negated else FIXED)
        elif negated and not cue["works"] and re.search(r"(?i)no longer|any ?more", clause):
            found.add(FIXED)
        elif negated and cue["shows"]:
            return WORKS  # whatever it calls the failure that does not show
        else:
            found.add(WORKS if bool(cue["works"]) != negated else FAILS)
    if FIXED in found:
        return FIXED
    return found.pop() if len(found) == 1 else None


def _clauses(sentence: str) -> Iterator[tuple[str, ClaimedOutcome | None]]:
    """A clause with no verb of its own goes with its neighbour, or against it after a 'but'."""
    last: ClaimedOutcome | None = None
    asides = [each for each in re.findall(r"\([^()]*\)", sentence) if _is_aside(each)]
    for aside in asides:
        sentence = sentence.replace(aside, " ")
    for part in _CONTRAST.split(re.sub(r"(?i)(\bbetween(?: \S+){1,3}) and ", r"\1 to ", sentence)):
        pieces = [piece for piece in _JOINT.split(part) if piece.strip()]
        outcomes = list(map(outcome_of, pieces))
        current = next(filter(None, outcomes), None)
        if not current and re.match(r"(?i)\W*not\b|.*\b(?:does|did|is) ?n[o']t\W*$", part):
            current = last and _OPPOSITE.get(last)
        for piece, outcome in zip(pieces, outcomes, strict=True):
            if current and not outcome and piece != pieces[0] and _is_exception(piece, part):
                yield piece, _OPPOSITE.get(current)
            else:
                current = outcome or current
                yield piece, current
        last = current
    for aside in asides:
        yield from _clauses(aside[1:-1])


def _is_exception(piece: str, part: str) -> bool:
    """As in "it works on 6.4, not on 7.1", and in "it does not fail on 6.4, only on 7.1"."""
    leading = "not|only" if re.search(rf"\b(?:{_NOT}) (?:{_FAILING}|{_SHOWING})\b", part) else "not"
    return bool(re.match(rf"\s*(?:{leading}) (?:on|in|with|under)\b", piece))


def _is_aside(parenthesis: str) -> bool:
    """As in "7.1 (works on 6.4)", which says nothing of 7.1."""
    return bool(re.search(r"\d", parenthesis) and outcome_of(parenthesis))


def _paragraphs(lines: Sequence[PostLine]) -> Iterator[list[PostLine]]:
    """Each line alone, but for those of a sentence that an editor or a mail program wrapped."""
    run: list[PostLine] = []
    for line in lines:
        last = run[-1] if run else line
        is_open = (
            len(last.text) > 50 and is_prose(last.text) and last.text.rstrip()[-1] not in ".:!?|"
        )
        follows = (line.post, line.number) == (last.post, last.number + 1) and last.number
        goes_on = not (
            line.fenced or last.fenced or _OWN_LINE.match(line.text) or _LOGGED.search(line.text)
        )
        if run and not (is_open and follows and goes_on and len(run) < 20):
            yield run
            run = []
        run.append(line)
    if run:
        yield run


def _holding(clause: str, lines: Sequence[PostLine]) -> PostLine:
    """The line with the clause's number or name."""
    if len(lines) == 1:
        return lines[0]
    telling = (each for each in clause.split() if re.search(r"[\d=]|develop", each))
    word = next(telling, clause.strip())
    return next((line for line in lines if word in line.text), lines[0])


def _cells(row: str) -> list[str]:
    return [_as_words(cell) for cell in row.strip().strip("|").split("|")]


def _statements(row: str, header: str) -> list[str]:
    """A column that is headed by a version, a GPU or an outcome makes a statement of its own."""
    cells = list(zip(_cells(row), _cells(header), strict=False))
    own = [
        (cell, head)
        for cell, head in cells
        if re.search(r"\d|develop", head) or (outcome_of(head) and head.lower() != "error")
    ]
    shared = " ".join(cell for cell, head in cells if (cell, head) not in own)
    return [f"{shared} {cell} on {head}" for cell, head in own if cell] or [shared]


def _tables(lines: Sequence[PostLine]) -> dict[PostLine, list[str]]:
    """What each line of a table states."""
    stated: dict[PostLine, list[str]] = {}
    header = ""
    for above, line in pairwise(lines):
        if line.fenced or "|" not in line.text:
            header = ""
        elif header:
            stated[line] = _statements(line.text, header)
        elif _RULE.fullmatch(line.text):
            header, stated[above] = above.text, []
    return stated


def claims(lines: Sequence[PostLine]) -> Iterator[Claim]:
    """A line that claims nothing takes the claim of the colon or the heading that leads to it."""
    tables = _tables(lines)
    leading, left = None, 0  # such a claim, and for how many more lines it holds
    for paragraph in _paragraphs(lines):
        line, text = paragraph[0], " ".join(each.text for each in paragraph)
        if line in tables:
            yield from (Claim(each, outcome_of(each), line, False, each) for each in tables[line])
            continue
        if not (text := _as_words(text)):
            continue
        logged = line.fenced or bool(_LOGGED.search(re.sub(r"`[^`]*`", "", text)))
        inherited = leading if left > 0 else None
        left -= 1
        if logged and not re.search(r"(?i)^\W*(?:good|bad|works|fails)\b", text):
            yield Claim(text, inherited, line)
            continue
        is_row = line.text.lstrip().startswith("|")
        outcome = None
        for sentence in _SENTENCE_END.split(text):
            clauses = [(sentence, outcome_of(sentence))] if is_row else _clauses(sentence)
            is_open, before, subject = bool(_GUESS.search(sentence)), None, ""
            for clause, outcome in clauses:
                own = outcome or (None if is_prose(text) else inherited)
                # After "it fails, but", words that are not understood may well say the opposite.
                unsure = is_open or bool(before and not own)
                unsure = unsure or bool(outcome is WORKS and _DOUBTED.search(clause))
                subject = subject if subject and _NO_SUBJECT.match(clause) else clause
                yield Claim(clause, own, _holding(clause, paragraph), unsure, sentence, subject)
                before = before or outcome
        # These headings are a template's, and stand over whatever the reporter writes.
        general = re.search(r"(?i)description|steps|summary|\[issue\]|^# ", text)
        if text.endswith(":") or text.startswith("#"):
            leading, left = None if general else outcome, 3
        elif is_prose(text):
            left = 0
