"""Finds a model's names and numbers in what was printed about it, and takes them out."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

_WORD = re.compile(r"[^\W_]+")
_LITERAL = re.compile(r"(?<=@literal)\s?\{(?! ?\.\.\. ?\})[^}\n]*\}?")


class PrivateModel:
    def __init__(self, names: Sequence[str], weights: bool = False) -> None:
        """With `weights`, the values of every literal in printed IR are private too."""
        self._weights = weights
        self._labels: dict[str, str] = {}
        for number, name in enumerate(names, 1):
            # As it is, as a pattern spells it, and as a kernel's source does.
            for spelling in (name, re.escape(name), re.sub(r"\W", "_", name)):
                self._labels.setdefault(spelling, f"hidden{number}")
        # A model has too many names for one pattern. So each is found by its first word, with
        # how far before that word it starts and how long it is.
        spans = defaultdict(set)
        for name in self._labels:
            if first := _WORD.search(name):
                spans[first[0]].add((len(name), first.start()))
        self._spans = {word: sorted(each, reverse=True) for word, each in spans.items()}

    def names_in(self, text: str) -> set[str]:
        return {text[start:end] for start, end in self._places(text)}

    def without(self, text: str) -> str:
        return self.without_names(_LITERAL.sub("{ ... }", text) if self._weights else text)

    def without_names(self, text: str) -> str:
        pieces, done = [], 0
        for start, end in self._places(text):
            pieces += [text[done:start], self._labels[text[start:end]]]
            done = end
        return "".join([*pieces, text[done:]])

    def _places(self, text: str) -> Iterator[tuple[int, int]]:
        done = 0
        for word in _WORD.finditer(text):
            for length, before in self._spans.get(word[0], ()):
                start = word.start() - before
                end = start + length
                whole = end <= len(text) and not text[end : end + 1].isalnum()
                if start >= done and whole and text[start:end] in self._labels:
                    yield start, end
                    done = end
                    break
