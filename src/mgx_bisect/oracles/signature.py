"""Learns what is constant in a failure, and compares other failures with the whole of it."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from fnmatch import fnmatchcase
from functools import lru_cache

from mgx_bisect.bisect.observations import Observation
from mgx_bisect.oracles.failure_text import (
    ALARM,
    failure_lines,
    is_chatter,
    masked,
    normal_lines,
    printed_lines,
)
from mgx_bisect.text import clip, count

# In a template, these stand for one value that varies, and for any text.
_VALUE = "…"
_ANYTHING = "……"
# Where a failure happened. Not every commit says, but two that do must agree.
_PLACES = (re.compile(r"^Error (\w+) :"), re.compile(r"^\[ RUN \] (.+)"))
# A line that says only that something else failed.
_WRAPPER = re.compile(r"(?i)exit|status|non - zero|Error \d|\* \* \*|stopped|above|died|command")
_THROWN = re.compile(r"^what \( \) : .*?(?:\.| \. )[ch](?:pp|xx|c)?\b")
_ITEM = re.compile(r"\w[./_]\w|[\d…]")  # such as a file, and not a plain word
_NAMES_A_TEST = re.compile(r"FAIL(?:ED)? (?!\()\S|ERROR : test|- - - FAIL|not ok|\[ FAILED \] \w+$")
_SPACE_BETWEEN_TOKENS = re.compile(
    r" (?=[:,.;()\]}])|(?<=[(\[{#]) |(?<=\.) (?=[a-z\d])|(?<=: :) |(?<=([=*_-])) (?=\1)"
)
_ALIKE = 0.5
# A number that has had this many values at different commits changes with the commit.
_VALUES_TO_VARY = 4
_MOST_SHOWN = 4
_LONGEST_SHOWN = 300
_MOST_LISTED_WORDS = 12


@lru_cache(2**16)
def _fits(line: str, template: str) -> bool:
    """Follows every way of matching at once, since backtracking would take exponential time."""
    tokens, positions = line.split(), {0}
    for wanted in template.split():
        if wanted == _ANYTHING:
            positions = set(range(min(positions), len(tokens) + 1))
        elif wanted == _VALUE:
            positions = {end for i in positions for end in _value_ends(tokens, i)}
        else:
            positions = {i + 1 for i in positions if i < len(tokens) and _same(wanted, tokens[i])}
        if not positions:
            return False
    return len(tokens) in positions


def _value_ends(tokens: Sequence[str], start: int) -> Iterator[int]:
    """A value may be several tokens, as -1.5e-3 is."""
    if start < len(tokens) and tokens[start] == "-":
        start += 1
    for last in range(start, min(start + 7, len(tokens)), 2):
        if last > start and tokens[last - 1] not in (".", ":", "+", "-"):
            return
        yield last + 1


def _same(wanted: str, token: str) -> bool:
    if wanted == token or not ("/" in wanted and "/" in token):
        return wanted == token
    if wanted.startswith("/") != token.startswith("/"):
        # Only a file's name can be compared between an absolute path and a relative one.
        wanted, token = wanted.rpartition("/")[2], token.rpartition("/")[2]
    return wanted.count("/") == token.count("/") and fnmatchcase(token, wanted.replace(_VALUE, "*"))


def _varying(one: str, other: str) -> str:
    """Of a path, only the parts that differ."""
    if one.count("/") != other.count("/"):
        return _VALUE
    return "/".join(
        a if a == b else _VALUE for a, b in zip(one.split("/"), other.split("/"), strict=True)
    )


def _nearest(line: str, others: Sequence[str]) -> "SequenceMatcher[str] | None":
    pairs = [SequenceMatcher(None, line.split(), other.split(), autojunk=False) for other in others]
    best = max(pairs, key=SequenceMatcher.quick_ratio, default=None)
    return best if best and best.ratio() >= _ALIKE else None


def _loosened(template: str, lines: Sequence[str]) -> str | None:
    """The template, changed until one of the lines fits it. None if no line is much like it."""
    if any(_fits(line, template) for line in lines):
        return template
    if not (pair := _nearest(template, lines)):
        return None
    old, new = template.split(), pair.b  # type: ignore[attr-defined]
    tokens: list[str] = []
    for _, i, j, k, m in pair.get_opcodes():
        one_for_one = j - i == m - k and _ANYTHING not in old[i:j]
        tokens += map(_varying, old[i:j], new[k:m]) if one_for_one else [_ANYTHING]
    return " ".join(tokens)


def _places(output: str, usual: Collection[str]) -> tuple[str | None, ...]:
    """For each of `_PLACES`, and then how far through a passing run's lines the failure came."""
    lines = normal_lines(output)
    named = []
    for pattern in _PLACES:
        matches = map(pattern.match, reversed(lines))
        named.append(next((found[1] for found in matches if found), None))
    before = [line for line in _before_alarm(lines) if not is_chatter(line)]
    reached = before[-1] if before and before[-1] in usual else None
    return *named, reached


def _says_why(line: str) -> bool:
    words = sum(not ALARM.search(word) for word in re.findall(r"\b[^\W\d]\w+", line))
    return bool(ALARM.search(line)) and words >= 2 and not _WRAPPER.search(line)


def _is_thrown(line: str) -> bool:
    """Whether it is an exception that names its source file, and so the failure itself."""
    return bool(_THROWN.search(line)) and not _WRAPPER.search(line)


@lru_cache(2**12)
def _is_listed(line: str, usual: frozenset[str]) -> bool:
    """Whether passing runs print the same line about several other files or numbers."""
    return any(_blanks(usual)[each] > 1 for each in _with_a_blank(line))


@lru_cache(16)
def _blanks(usual: frozenset[str]) -> Counter[tuple[str, ...]]:
    return Counter(each for line in usual if _VALUE not in line for each in _with_a_blank(line))


def _with_a_blank(line: str) -> list[tuple[str, ...]]:
    words = _respaced(line).split()
    if not 1 < len(words) <= _MOST_LISTED_WORDS:
        return []
    return [(*words[:i], "", *words[i + 1 :]) for i, word in enumerate(words) if _ITEM.search(word)]


def _before_alarm(lines: Sequence[str]) -> Sequence[str]:
    return lines[: next((i for i, line in enumerate(lines) if ALARM.search(line)), 0)]


@dataclass(frozen=True)
class Signature:
    templates: tuple[str, ...]  # the failure's lines
    endings: frozenset[str]  # how the process must end; empty for any way
    places: tuple[str | None, ...] = ()  # as `_places` gives them
    usual: frozenset[str] = frozenset()  # what passing runs print
    ignored: str | None = None  # matches lines that are no part of any failure
    noisy: bool = False  # whether whole lines came and went from run to run
    output: str = field(default="", compare=False, repr=False)  # of one such failure, to quote

    def lines(self, observation: Observation) -> list[str]:
        lines = failure_lines(observation.output, self.usual, self.ignored)
        return [line for line in lines if not _PLACES[0].match(line)] or lines

    def difference(self, observation: Observation) -> tuple[list[str], list[str]]:
        """The lines that a failure lacks, and those that it has besides."""
        lines = [] if observation.timed_out and not self.templates else self.lines(observation)
        lacks = [
            t
            for t in self.templates
            if t not in lines and not any(_fits(line, t) for line in lines)
        ]
        extra = [line for line in lines if line not in self.templates]
        extra = [line for line in extra if not any(_fits(line, t) for t in self.templates)]
        crash = not self.templates and observation.ending.startswith("SIG")
        extra = [line for line in extra if ALARM.search(line) or not (self.noisy or crash)]
        if not (lacks and extra) and any(map(_says_why, self.templates)):
            # The error may be a wrapper's, and any line before it the cause. So more or fewer lines
            # are allowed only if they are known to be a log. Its last line says which step failed.
            logs = _before_alarm(self.templates), _before_alarm(lines)
            ours, theirs = (log[:-1] if all(logs) else log for log in logs)
            thrown = any(map(_is_thrown, self.templates))
            log = {line for line in (*ours, *theirs) if thrown or _is_listed(line, self.usual)}
            lacks = [line for line in lacks if line not in log]
            extra = [line for line in extra if line not in log]
        if not lacks and any(map(_NAMES_A_TEST.match, self.templates)):
            extra = []  # these tests fail in this way, whatever else does
        for here, there in zip(self.places, _places(observation.output, self.usual), strict=False):
            if here and there and here != there:
                lacks, extra = [*lacks, here], [*extra, there]
        if self.endings and observation.ending not in self.endings:
            lacks, extra = [*lacks, *sorted(self.endings)], [*extra, observation.ending]
        return lacks, extra

    def matches(self, observation: Observation) -> bool:
        return self.difference(observation) == ([], [])

    def is_near(self, observation: Observation) -> bool:
        """Whether a failure that does not match may be this one in other words."""
        lacks, extra = self.difference(observation)
        if not (lacks and extra) and any(_says_why(t) for t in self.templates if t not in lacks):
            return True
        ours, theirs = (
            re.findall(r"\w+", " ".join(each)) for each in (self.templates, self.lines(observation))
        )
        return bool(ours) and SequenceMatcher(None, ours, theirs).quick_ratio() >= _ALIKE

    def wording(self, observation: Observation) -> str:
        """The same for failures that differ from this one in the same way. Empty for a match."""
        return "\n".join([*self.difference(observation)[0], *sorted(self.own_lines(observation))])

    def own_lines(self, observation: Observation) -> list[str]:
        lacks, extra = self.difference(observation)
        return [self._without_values(line, lacks) for line in extra]

    def _without_values(self, line: str, templates: Sequence[str]) -> str:
        """With no value where the template that is most like it has one that varies."""
        if not (pair := _nearest(line, templates)):
            return line
        mine, theirs = line.split(), pair.b  # type: ignore[attr-defined]
        blocks = ((mine[i:j], theirs[k:m]) for _, i, j, k, m in pair.get_opcodes())
        return " ".join(
            re.sub(r"\S*\d\S*", _VALUE, " ".join(a)) if _VALUE in "".join(b) else " ".join(a)
            for a, b in blocks
        )

    def across_commits(self, failures: Sequence[Observation]) -> "Signature":
        """Without the numbers that change with the commit, given one failure of each commit."""
        lines = {line for failure in failures for line in self.lines(failure)} - set(self.templates)
        templates = []
        for template in self.templates:
            alike = sorted(line for line in lines if _fits(line, masked(template)))
            unfit = {
                self._without_values(line, [template])
                for line in alike
                if not _fits(line, template)
            }
            if len(unfit) + 1 >= _VALUES_TO_VARY:
                for line in alike:
                    template = _loosened(template, [line]) or masked(template)
            templates.append(template)
        return replace(self, templates=tuple(templates))

    def __str__(self) -> str:
        telling = sorted(
            self.templates, key=lambda line: (not _says_why(line), not ALARM.search(line))
        )
        shown = [line for line in self.templates if line in telling[:_MOST_SHOWN]]
        parts = [f'"{readable(line, self.output)}"' for line in shown]
        if len(telling) > len(shown):
            parts.append(count(len(telling) - len(shown), "more line"))
        if self.endings and not any(map(_says_why, shown)):
            parts.append(" or ".join(sorted(self.endings)))
        return " and ".join(parts)


def readable(line: str, output: str = "") -> str:
    """A normal line or a template as the output prints it, or as near to that as can be guessed."""
    printed = printed_lines(output)
    # A failure's cause is only the end of its line.
    for template in (line, f"{_ANYTHING} {line}"):
        for normal in printed:
            if normal == line or _fits(normal, template):
                return clip(printed[normal].strip(), _LONGEST_SHOWN)
    return _respaced(line).replace("- >", "->").replace("@ ", "@")


def _respaced(line: str) -> str:
    return _SPACE_BETWEEN_TOKENS.sub("", line.replace(_ANYTHING, _VALUE))[:_LONGEST_SHOWN]


def learn(
    failures: Sequence[Observation], passes: Sequence[Observation], ignored: str | None = None
) -> Signature:
    """From several failures at one commit, and what passing commits print as well.

    A run that failed for some other reason is outvoted. Only if no two runs are alike is the way
    that they ended all there is to go by.
    """
    usual = {line for observation in passes for line in normal_lines(observation.output)}
    usual |= {masked(line) for line in usual}
    blank = Signature(templates=(), endings=frozenset(), usual=frozenset(usual), ignored=ignored)
    alone = [_learn([failure], blank) for failure in failures]
    same = max(([f for f in failures if each.matches(f)] for each in alone), key=len)
    near = max(
        ([f for f in failures if each.matches(f) or each.is_near(f)] for each in alone), key=len
    )
    # What differs in only a few runs of many is another failure, and not a part that varies.
    largest = same if 4 * len(same) >= 3 * len(failures) else near
    return _learn(largest if len(largest) > 1 else failures, blank)


def _learn(failures: Sequence[Observation], blank: Signature) -> Signature:
    blank = replace(blank, endings=frozenset(failure.ending for failure in failures))
    if any(failure.timed_out for failure in failures):
        return replace(blank, noisy=True)
    first, *others = map(blank.lines, failures)
    kept: list[str | None] = list(first)
    for run in others:
        new = [line for line in run if line not in first]
        kept = [
            each
            if not each or each in run
            else _loosened(each, [line for line in run if _fits(line, each)] or new)
            for each in kept
        ]
    templates = tuple(dict.fromkeys(each for each in kept if each and re.search(r"\w", each)))
    noisy = any(
        line not in templates and not any(_fits(line, t) for t in templates)
        for run in (first, *others)
        for line in run
    )
    seen_at = zip(*(_places(failure.output, blank.usual) for failure in failures), strict=True)
    places = tuple(each[0] if len(set(each)) == 1 else None for each in seen_at)
    return replace(
        blank, templates=templates, places=places, noisy=noisy, output=failures[0].output
    )
