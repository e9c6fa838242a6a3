"""Rewrites a helper so that it sets a pass's member only at commits whose pass has it.

A test file's helper turns on each new option of its pass. Without this, the helper would compile
only from the commit that brought the option, which is often the culprit.
"""

import re
from collections.abc import Collection, Iterator

from mgx_bisect.intake.inputs.cpp_source import code_of
from mgx_bisect.migraphx.models.passes import NESTING


def with_optional_members(helper: str, passes: Collection[str]) -> str:
    """`passes` are the names of types, such as `fuse_pointwise` and `gpu::fuse_ops`."""
    code = code_of(helper)
    # A lambda that captures, as the new text has, can stand only in a function's body.
    if not passes or not (body := re.search(r"\)[^;={}()]*\{", code)):
        return helper
    kind = rf"migraphx::({'|'.join(map(re.escape, passes))})\b"
    edits = [*_initializers(helper, code, kind), *_assignments(helper, code, kind)]
    done = len(helper)
    for start, end, text in sorted(edits, reverse=True):
        if body.end() <= start and end <= done:
            helper, done = helper[:start] + text + helper[end:], start
    return helper


def _end(code: str, start: int, stops: str) -> int:
    """Where the first of these characters is, outside all brackets."""
    depth = 0
    for at in range(start, len(code)):
        if not depth and code[at] in stops:
            return at
        depth += NESTING.get(code[at], 0)
    return len(code)


def _initializers(text: str, code: str, kind: str) -> Iterator[tuple[int, int, str]]:
    """`migraphx::pass{.a = 1}`, and `migraphx::pass name{.a = 1}`."""
    for found in re.finditer(rf"{kind}(\s+\w+)?\s*=?\s*\{{(?=\s*\.\w)", code):
        end, sets = _end(code, found.end(), "}"), []
        at = found.end()
        while member := re.compile(r"[\s,]*\.(\w+)\s*=?\s*").match(code, at, end):
            equals = code.find("=", member.start(), member.end())
            start = equals + 1 if equals >= 0 else member.end()
            at = _end(code, start, ",}")
            while (more := _end(code, at + 1, ",}")) <= end and _continues(code[at:more]):
                at = more  # a comma between a template's arguments
            sets.append(f"MGX_SET({found[1]}, mgx_pass, {member[1]}, {_value(text[start:at])});")
        lines = [f"migraphx::{found[1]} mgx_pass{{}};", *sets, "return mgx_pass;"]
        made = "\n        ".join(["[&] {", *lines]) + "\n    }()"
        yield found.start(), end + 1, f"auto{found[2]} = {made}" if found[2] else made


def _value(text: str) -> str:
    return f"{text.strip()}\n" if "//" in text else text.strip()


def _continues(rest: str) -> bool:
    return bool(re.match(r",\s*[^\s.]", rest))


def _assignments(text: str, code: str, kind: str) -> Iterator[tuple[int, int, str]]:
    """`name.a = 1;`, where `name` is a variable or a parameter that holds a pass."""
    typed = re.findall(rf"{kind}[\s&]+(\w+)", code)
    deduced = [(each, name) for name, each in re.findall(rf"auto\s+(\w+)\s*=\s*{kind}", code)]
    for each, name in dict.fromkeys([*typed, *deduced]):
        for found in re.finditer(rf"(?<![\w.>]){name}\.(\w+)\s*=(?!=)", code):
            end = _end(code, found.end(), ";")
            value = _value(text[found.end() : end])
            yield found.start(), end, f"MGX_SET({each}, {name}, {found[1]}, {value})"
