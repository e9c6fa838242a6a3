"""Tells from a diff whether a failure was only reworded."""

import re

_STRING = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""")
_REPLACEMENT = re.compile(r"(?m)((?:^-(?!-- ).*\n)+)((?:^\+.*\n)*)")
# Changed lines, and the next two.
_CHANGE = re.compile(r"(?m)((?:^(?!--- |\+\+\+ )[-+].*\n)+)(?=((?: .*\n){0,2}))")
_PRINT = re.compile(
    r"\b(?:echo|f?printf|f?puts|e?print(?:ln)?|cout|cerr|clog|std(?:out|err)\.write)\b|"
    r"\b(?:log\w*|console|fmt)(?:\.|::)\w"
)
_ENDS = re.compile(r"(?i)\b(?:_?exit|return|raise|\w*throw|abort|\w*assert\w*|false|die|panic)\b")
_DECIDES = re.compile(r"\b(?:if|elif|else|case|while|try|except|catch)\b|&&|\|\|")


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", re.sub(r"\\\w", " ", text)))


def is_reworded(old: str, new: str, diff: str) -> bool:
    """Whether each word that differs between two failures is in a message that the diff edits and
    whose code it leaves alone. The same statement then prints both."""
    before, after = _words(old), _words(new)
    removed: set[str] = set()
    added: set[str] = set()
    for sides in _REPLACEMENT.findall(diff):
        was, now = (_statements(side) for side in sides)
        for code in was.keys() & now.keys():
            for one, other in zip(was[code], now[code], strict=False):
                # A string that keeps fewer than two words is more likely a name than a message.
                if len(one & other) >= 2 and _is_printed(one, before) and _is_printed(other, after):
                    removed |= one
                    added |= other
    if added and before - after <= removed and after - before <= added:
        return True
    return _only_prints_more(old, new, diff, "+") or _only_prints_more(new, old, diff, "-")


def _only_prints_more(shorter: str, longer: str, diff: str, sign: str) -> bool:
    """Whether each line that one failure has besides the other's is a log that the diff adds.

    A message just before the program ends may be the first sign of another bug. It counts only if
    what ends the program prints the shorter failure, or if the diff does nothing but print.
    """
    lines, more = set(shorter.splitlines()), set(longer.splitlines())
    changes = _CHANGE.findall(diff)
    prints = [(block, after) for block, after in changes if _only_prints(block, sign)]
    messages = [
        message
        for block, after in prints
        if len(prints) == len(changes)
        or not _ENDS.search(_STRING.sub("", after))
        or any(_is_printed(each, _words(shorter)) for each in _messages(after))
        for message in _messages(block)
    ]
    return lines < more and all(
        any(_is_printed(m, line) and _is_printed(line, m) for m in messages)
        for line in (_words(re.sub(r"\b\d+\b", "", each)) for each in more - lines)
    )


def _only_prints(block: str, sign: str) -> bool:
    code = _STRING.sub("", block)
    alone = all(line[0] == sign for line in block.splitlines() if line[1:].strip())
    return alone and bool(_PRINT.search(code)) and not (_ENDS.search(code) or _DECIDES.search(code))


def _messages(code: str) -> list[set[str]]:
    """The words of each line's text, without a format's placeholders."""
    texts = (" ".join(_STRING.findall(x)) or x.partition("echo")[2] for x in code.splitlines())
    messages = (_words(re.sub(r"\$?\{.*?\}|[$%]\w+", " ", text)) for text in texts)
    return [words for words in messages if words]


def _statements(lines: str) -> dict[str, list[set[str]]]:
    """The words in each line's messages, by the rest of the line. A name has no space in it."""
    found: dict[str, list[set[str]]] = {}
    for line in lines.splitlines():
        code = "".join(_STRING.sub('""', line[1:]).split())
        found.setdefault(code, []).append(
            _words(" ".join(text for text in _STRING.findall(line) if " " in text))
        )
    return found


def _is_printed(message: set[str], failure: set[str]) -> bool:
    """Some of its words may be a format's placeholders."""
    return len(message & failure) >= len(message) / 2
