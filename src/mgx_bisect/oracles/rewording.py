"""Tells from a diff whether a failure was only reworded."""

import re

_STRING = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""")
_REPLACEMENT = re.compile(r"(?m)((?:^-(?!-- ).*\n)+)((?:^\+.*\n)*)")
_CHANGE = re.compile(r"(?m)(?:^(?!--- |\+\+\+ )[-+].*\n)+")
# One statement, with no condition.
_PRINT = re.compile(
    r"(?:@?echo|(?:std::)?(?:f?printf|f?puts|print(?:ln)?|cout|cerr|clog)|e?println!|"
    r"(?:log\w*|console|fmt|System\.\w+)(?:\.|::)\w+)(?!\w)(?:[^;&|{}]|>&2)*;?"
)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", re.sub(r"\\\w", " ", text)))


def is_reworded(old: str, new: str, diff: str) -> bool:
    """Whether each word that differs between two failures is in a message that the diff edits and
    whose code it leaves alone. The same statement then prints both."""
    before, after, removed, added = _words(old), _words(new), set[str](), set[str]()
    for sides in _REPLACEMENT.findall(diff):
        was, now = (_statements(side) for side in sides)
        for code in was.keys() & now.keys():
            for one, other in zip(was[code], now[code], strict=False):
                # A string that keeps fewer than two words is more likely a name than a message.
                if len(one & other) >= 2 and _is_printed(one, before) and _is_printed(other, after):
                    removed, added = removed | one, added | other
    if added and before - after <= removed and after - before <= added:
        return True
    return _only_prints_more(old, new, diff, "+") or _only_prints_more(new, old, diff, "-")


def _only_prints_more(shorter: str, longer: str, diff: str, sign: str) -> bool:
    """Whether each line that one failure has besides the other's comes from a part of the diff that
    prints it and does nothing else. Such a part cannot have made anything fail."""
    lines, more = set(shorter.splitlines()), set(longer.splitlines())
    blocks = (block.splitlines() for block in _CHANGE.findall(diff))
    messages = [
        _words(" ".join(_STRING.findall(line)) or line.partition("echo")[2])
        for block in blocks
        if all(line[0] == sign and _only_prints(line[1:]) for line in block)
        for line in block
    ]
    return lines < more and all(
        any(_is_printed(m, _words(line)) and _is_printed(_words(line), m) for m in messages)
        for line in more - lines
    )


def _only_prints(line: str) -> bool:
    return bool(_PRINT.fullmatch(_STRING.sub('""', line).strip() or "echo"))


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
