"""Reads what `instruction::debug_print` prints. It has no names, and gives inputs by operator."""

import re

NOTE = (
    "These instructions are printed without names, so each input is taken to be the nearest line "
    "above that has its operator. A module's debug_print shows how they are really connected."
)
_LINE = re.compile(
    r"(?<![\w:@])(@param:\S++|@literal\{[^{}]*+\}|@?[a-z_][\w:]*+(?:\[[^()]*\])?)"
    r"(?:\((.*)\))? -> ((?:\[|dynamic, )*+\w+_type, \{.*)"
)
_INPUT = re.compile(r"(?!\s)(?:[^,\[{]|\[(?:[^\[\]]|\[[^\[\]]*+\])*+\]|\{[^{}]*+\})++")
_LONGEST_LINE = 5000


def with_names(text: str) -> str:
    """The text as a module would print it, line for line. It is empty if nothing has an input."""
    lines, connected = [], False
    earlier: dict[str, list[str]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        found = "_type, {" in line and len(line) <= _LONGEST_LINE and _LINE.search(line)
        if not found or not (found[2] or found[1].startswith(("@param:", "@literal{"))):
            lines.append("")
            continue
        operator, inputs = found[1], _INPUT.findall(found[2] or "")
        names = [
            _name(each, earlier.get(each, []), inputs[i + 1 :].count(each))
            for i, each in enumerate(inputs)
        ]
        name = _name(operator, [f"@{number}"], 0)
        listed = f"({','.join(names)})" if names else ""
        result = "" if operator == "@return" else f" -> {found[3]}"
        lines.append(f"{name} = {operator}{listed}{result}")
        earlier.setdefault(operator, []).append(name)
        connected = connected or bool(names)
    return "\n".join(lines) if connected else ""


def _name(operator: str, lines: list[str], later: int) -> str:
    """`later` counts the inputs after this one that have the same operator."""
    if operator.startswith("@param:"):
        return operator.removeprefix("@param:")
    return lines[max(-1 - later, -len(lines))] if lines else "?"
