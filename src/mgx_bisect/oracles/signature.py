"""Learns what is constant in a failure, and reads other failures in that light."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cached_property, lru_cache

from mgx_bisect.bisect.observations import Observation
from mgx_bisect.oracles.failure import Failure, Likeness, is_alarm, is_wrapper, likeness
from mgx_bisect.oracles.failure_text import is_chatter, masked, normal_lines, tokens
from mgx_bisect.text import clip, count

# The pass and the test in which MIGraphX failed.
_PLACES = {"pass": re.compile(r"Error (\w+):"), "test": re.compile(r"\[ RUN \] (.+)")}
_LOCATION = re.compile(r"(?<![\w./-])([\w./-]+\.[A-Za-z]\w{0,3}):(\d+)")
# A number that has had this many values at different commits changes with the commit.
_VALUES_TO_VARY = 4
_MOST_VALUES = 12
_MOST_PAIRED = 50  # of the lines whose words vary, since each is compared with every other
_MOST_SHOWN = 4
_LONGEST_SHOWN = 300


@dataclass(frozen=True)
class _Template:
    """A line of which some parts vary."""

    constant: tuple[str, ...]  # tokens
    spare_words: int  # how many others it may have, besides numbers and marks

    @classmethod
    def of(cls, lines: Sequence[str]) -> "_Template":
        constant = tokens(lines[0])
        for line in lines[1:]:
            blocks = SequenceMatcher(None, constant, tokens(line), False).get_matching_blocks()
            constant = [token for i, _, size in blocks for token in constant[i : i + size]]
        return cls(tuple(constant), max(_words(tokens(x)) for x in lines) - _words(constant))

    def fits(self, line: str) -> bool:
        left = iter(found := tokens(line))
        in_order = all(token in left for token in self.constant)
        return in_order and _words(found) - _words(self.constant) <= self.spare_words


def _words(of: Iterable[str]) -> int:
    return sum(token[0].isalpha() or token[0] == "_" for token in of)


@dataclass(frozen=True)
class Signature:
    example: Observation
    usual: frozenset[str] = frozenset()  # what passing runs print, also with its numbers masked
    ignored: str | None = None  # matches lines that are no part of any failure
    endings: frozenset[str] = frozenset()  # that count as the example's
    varying: Mapping[str, _Template] = field(default_factory=dict)  # by the example's line
    steady: frozenset[str] | None = None  # if lines come and go from run to run, those that stay
    exact_files: frozenset[str] = frozenset()  # in which the number of a line counts

    @cached_property
    def failure(self) -> Failure:
        return self.read(self.example)

    def likeness(self, run: Observation) -> Likeness:
        if (run.output, run.ending) == (self.example.output, self.example.ending):
            return Likeness.SAME_OUTPUT
        return likeness(self.failure, self.read(run))

    def matches(self, run: Observation) -> bool:
        return self.likeness(run).is_same

    def read(self, run: Observation) -> Failure:
        """With the example's line in place of each that differs from it only where it varies."""
        own = {} if run.timed_out else _own_lines(run.output, self.usual, self.ignored)
        lines = {self._as_in_example(x): p for x, p in own.items()} if self.varying else own
        if self.steady is not None:
            lines = {x: p for x, p in lines.items() if x in self.steady or is_alarm(x)}
        places = _places(run.output, self.usual)
        if self.exact_files:
            places = places | {f: n for f, n in locations(run).items() if f in self.exact_files}
        ending = self.example.ending if run.ending in self.endings else run.ending
        return Failure(ending, lines, places)

    @cached_property
    def _by_shape(self) -> dict[str, str]:
        return {masked(line): line for line in self.varying}

    def _as_in_example(self, line: str) -> str:
        if line in normal_lines(self.example.output):
            return line
        likely = self._by_shape.get(masked(line))
        options = [likely] if likely else list(self.varying)[:_MOST_PAIRED]
        return next((each for each in options if self.varying[each].fits(line)), line)

    def across_commits(self, failures: Sequence[Observation]) -> "Signature":
        """Without the numbers that change with the commit, given one failure of each commit."""
        own = self.failure.lines
        shapes = _by_shape(x for each in failures for x in self.read(each).lines if x not in own)
        drifting = {
            line: _Template.of([line, *others])
            for line in (own if shapes else ())
            if len(others := shapes[masked(line)]) + 1 >= _VALUES_TO_VARY
        }
        return replace(self, varying={**self.varying, **drifting}) if drifting else self

    def __str__(self) -> str:
        failure = self.failure
        telling = dict.fromkeys([*failure.errors, *failure.alarms, *failure.lines])
        first = list(telling)[:_MOST_SHOWN]
        shown = (printed for line, printed in failure.lines.items() if line in first)
        parts = [f'"{clip(printed.strip(), _LONGEST_SHOWN)}"' for printed in shown]
        if len(telling) > len(first):
            parts.append(count(len(telling) - len(first), "more line"))
        if not failure.errors:
            parts.append(" or ".join(sorted(self.endings)))
        return " and ".join(parts)


@lru_cache(256)
def _own_lines(output: str, usual: frozenset[str], ignored: str | None) -> dict[str, str]:
    """All that a failure prints and passing runs do not."""
    lines = {
        line: printed
        for line, printed in normal_lines(output).items()
        if not (line in usual or is_chatter(line) or _PLACES["pass"].match(line))
        if not (ignored and re.search(ignored, printed) and "what():" not in line)
    }
    # A line that passing commits print with other numbers is likely about the commit, such as its
    # version. It is the failure only if nothing else is.
    new = {x: p for x, p in lines.items() if masked(x) not in usual or is_alarm(x)}
    if all(map(is_wrapper, new)):
        return {line if line in new else masked(line): p for line, p in lines.items()}
    return new


@lru_cache(256)
def _places(output: str, usual: frozenset[str]) -> dict[str, str]:
    lines = list(normal_lines(output))
    places = {
        name: found[1]
        for name, pattern in _PLACES.items()
        for found in filter(None, map(pattern.match, lines))
    }
    alarm = next((i for i, x in enumerate(lines) if x not in usual and is_alarm(x)), 0)
    step = next((line for line in reversed(lines[:alarm]) if not is_chatter(line)), "")
    return places | {"step": step} if step in usual and step == masked(step) else places


def locations(run: Observation) -> dict[str, str]:
    """The first line that its errors name in each file."""
    alarms = (printed for line, printed in normal_lines(run.output).items() if is_alarm(line))
    return dict(reversed([found for line in alarms for found in _LOCATION.findall(line[:2000])]))


def _by_shape(lines: Iterable[str]) -> dict[str, list[str]]:
    """A few lines of each form that differs only in its numbers."""
    shapes: dict[str, list[str]] = defaultdict(list)
    for line in dict.fromkeys(lines):
        if len(alike := shapes[masked(line)]) < _MOST_VALUES:
            alike.append(line)
    return shapes


def learn(
    failures: Sequence[Observation], passes: Sequence[Observation], ignored: str | None = None
) -> Signature:
    """From several failures at one commit, and what passing commits print as well.

    A run that failed for some other reason is outvoted. Only if no two runs are alike is the way
    that they ended all there is to go by.
    """
    printed = {line for run in passes for line in normal_lines(run.output)}
    usual = frozenset(printed | set(map(masked, printed)))
    alone = [Signature(run, usual, ignored) for run in failures]
    rules = [[(run, each.likeness(run)) for run in failures] for each in alone]
    same = max(([run for run, rule in row if rule.is_same] for row in rules), key=len)
    near = max(([run for run, rule in row if rule is not Likeness.NONE] for row in rules), key=len)
    # What differs in only a few runs of many is another failure, and not a part that varies.
    largest = same if 4 * len(same) >= 3 * len(failures) else near
    runs = largest if len(largest) > 1 else failures
    endings = frozenset(run.ending for run in runs)
    return _with_variation(Signature(runs[0], usual, ignored, endings), runs)


def _with_variation(plain: Signature, runs: Sequence[Observation]) -> Signature:
    first = plain.failure.lines
    variants: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        lines = plain.read(run).lines
        gone, new = [x for x in first if x not in lines], [x for x in lines if x not in first]
        shapes = _by_shape(new)
        for i, line in enumerate(gone):
            others = new[:_MOST_PAIRED] if i < _MOST_PAIRED else []
            variants[line] += shapes[masked(line)] or _nearest(line, others)
    varying = {line: _Template.of([line, *seen]) for line, seen in variants.items() if seen}
    signature = replace(plain, varying=varying)
    each_run = [set(signature.read(run).lines) for run in runs]
    steady = frozenset(set.intersection(*each_run))
    silent_crash = not steady and plain.example.ending.startswith("SIG")
    noisy = silent_crash or any(lines != steady for lines in each_run)
    return replace(signature, steady=steady) if noisy else signature


def _nearest(line: str, others: Sequence[str]) -> list[str]:
    """The one that is most like it, if any has half of its tokens."""
    ratios = {x: SequenceMatcher(None, tokens(line), tokens(x)).quick_ratio() for x in others}
    return [best for best in sorted(ratios, key=ratios.__getitem__)[-1:] if ratios[best] >= 0.5]
