"""Finds the tests in a C++ file, and the helpers that each of them reaches."""

import re
from collections.abc import Collection, Sequence

MAIN = "int main(int argc, const char* argv[]) { test::run(argc, argv); }"
_NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.S
)
_TEST = re.compile(r"\s*TEST_CASE(?:_REGISTER)?\s*\((.+?)\)\s*(?:\{|;|$)", re.S)
# A verify test is an instance of a template, or a struct that derives from one.
_VERIFY_TEST = re.compile(
    r"\s*(?:template\s+struct\s+(\w+\s*<.*>)\s*;|struct\s+(\w+)\s*:(?!\s*migraphx::)[^{]*<)", re.S
)
_MACRO_CALL = re.compile(r"\s*[A-Z][A-Z0-9_]+\s*\(.*\)\s*", re.S)
_INCLUDE = re.compile(r"""(?m)^\s*#\s*include\s*([<"].+?[>"])""")
_WORD = re.compile(r"[A-Za-z_]\w*")


def code_of(text: str) -> str:
    """With blanks for comments and literals, and every character where it was."""
    return _NOT_CODE.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)


def declarations(text: str) -> list[str]:
    """The whole top-level declarations and directives, each with the comment above it."""
    lines = text.split("\n")
    codes = [line.strip() for line in code_of(text).split("\n")]
    found = []
    start = depth = 0
    directive = False
    for at, code in enumerate(codes):
        if not depth and re.fullmatch(r"namespace\s*\{", code):  # which one file can do without
            start = at + 1
            continue
        directive = directive or (code.startswith("#") and not any(codes[start:at]))
        if not directive:
            depth += sum(map(code.count, "{(")) - sum(map(code.count, "})"))
        if depth < 0:  # the end of something that began before the text did
            start, depth = at + 1, 0
            continue
        ended = not code.endswith("\\") if directive else not depth and _ends(codes, start, at)
        if ended:
            found.append("\n".join(lines[start : at + 1]).strip("\n"))
            start, directive = at + 1, False
    return found


def _ends(codes: Sequence[str], start: int, at: int) -> bool:
    """Whether a declaration ends in this line. A macro's call does, unless a body follows."""
    if codes[at].endswith(")") and _MACRO_CALL.fullmatch(" ".join(codes[start : at + 1])):
        return not "".join(codes[at + 1 : at + 9]).startswith("{")
    return codes[at].endswith((";", "}"))


def test_name(declaration: str) -> str | None:
    found = _TEST.match(code_of(declaration))
    return " ".join(found[1].split()) if found else None


def test_names(found: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(tests_in(found).values()))


def tests_in(found: Sequence[str]) -> dict[str, str]:
    """The declarations that are tests, each with its name."""
    verifies = any("verify_program" in each for each in found)
    tests = {}
    for each in found:
        if name := test_name(each):
            tests[each] = name
        elif verifies and (struct := _VERIFY_TEST.match(code_of(each))):
            tests[each] = " ".join((struct[1] or struct[2]).split())
    return tests


def head(declaration: str) -> str:
    """What comes before the body, which tells one declaration from another."""
    return "".join(code_of(declaration).partition("{")[0].split())


def included(declaration: str) -> str | None:
    """The header that it includes, with its brackets or quotes."""
    found = code_of(declaration).strip().startswith("#") and _INCLUDE.search(declaration)
    return found[1] if found else None


def declared(declaration: str) -> str | None:
    """The name of a function, type or variable. None for what must be kept in any case."""
    code = code_of(declaration).strip()
    if code.startswith(("#", "namespace", "using namespace")):
        return None
    if code.startswith(("TEST_CASE", "template struct")):
        return "main"  # which nothing reaches
    while (shorter := re.sub(r"<[^<>{};]*>", " ", code)) != code:
        code = shorter
    if named := re.match(
        r"(?:template\s+)?(?:struct|class|enum class|enum|using)\s+(\w+)\s*[:{=;]", code
    ):
        return None if "::" in code[: named.end() + 1] else named[1]
    words = _WORD.findall(re.split(r"[({=;\[]", code)[0])
    return words[-1] if len(words) > 1 and "operator" not in words else None


def reached(found: Sequence[str], tests: Collection[str]) -> list[str]:
    """These declarations, and only the helpers that they reach, since others may not compile."""
    helpers = {each: declared(each) for each in found}
    more = needed = {*tests, *(each for each, name in helpers.items() if name is None)}
    while more:
        code = "\n".join(code_of(each) for each in more if not included(each))
        used = set(_WORD.findall(code)) - {"main"}
        more = {each for each, name in helpers.items() if name in used} - needed
        needed = needed | more
    return [each for each in found if each in needed]


def guarded(declaration: str) -> str:
    """A header that a commit lacks may serve only the tests that were left behind."""
    if not (header := included(declaration)):
        return f"\n{declaration}\n"
    if header[1:-1] == "test.hpp":
        return ""
    return f"#if __has_include({header})\n#include {header}\n#endif\n"
