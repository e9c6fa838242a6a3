"""Finds a model's names and numbers in what was printed about it, and takes them out."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

_WORD = re.compile(r"[^\W_]+")
_SIGN = re.compile(r"[^\w\s]")
_LITERAL = re.compile(r"(?<=@literal)\s?\{(?! ?\.\.\. ?\})[^}\n]*\}?")


class PrivateModel:
    def __init__(self, names: Sequence[str], weights: bool = False) -> None:
        """With `weights`, the values of every literal in printed IR are private too."""
        self._weights = weights
        self._labels = {name: f"hidden{number}" for number, name in enumerate(names, 1)}
        # A compiler may put other signs between a name's words, and a pattern escapes them.
        self._spellings = {
            _SIGN.sub("_", spelling).strip("_ "): name
            for name in reversed(names)
            for spelling in (name, re.escape(name), name.replace(" ", "_"))
        }
        # A model has too many names for one pattern. So each is found by its first word and its
        # length.
        lengths = defaultdict(set)
        for spelling in self._spellings:
            if first := _WORD.match(spelling):
                lengths[first[0]].add(len(spelling))
        self._lengths = {word: sorted(each, reverse=True) for word, each in lengths.items()}

    def names_in(self, text: str) -> set[str]:
        return {name for _, _, name in self._places(text)}

    def without(self, text: str) -> str:
        return self.without_names(_LITERAL.sub("{ ... }", text) if self._weights else text)

    def without_names(self, text: str) -> str:
        pieces, done = [], 0
        for start, end, name in self._places(text):
            pieces += [text[done:start], self._labels[name]]
            done = end
        return "".join([*pieces, text[done:]])

    def _places(self, text: str) -> Iterator[tuple[int, int, str]]:
        done, text = 0, _SIGN.sub("_", text)
        for word in _WORD.finditer(text):
            start = word.start()
            for length in self._lengths.get(word[0], ()):
                end = start + length
                whole = end <= len(text) and not text[end : end + 1].isalnum()
                if start >= done and whole and (name := self._spellings.get(text[start:end])):
                    yield start, end, name
                    done = end
                    break
