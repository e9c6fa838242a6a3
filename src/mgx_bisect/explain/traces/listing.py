"""A printed program, compared with another whatever their instructions' numbers."""

import difflib
import re
from dataclasses import dataclass

from mgx_bisect.text import digest

_REFERENCE = re.compile(r"[^\s(),]*@\d+\b")
# Generated modules are numbered too: main:pointwise12.
_MODULE_NUMBER = re.compile(r"(?<=:)([a-z_]*[a-z_])(?<!:x)\d+(?=[:\]\",])")
_ANNOTATION = re.compile(r", target_id=\d+| # .*")
_MOST_LINES = 44
_MOST_LINES_OF_A_SIDE = 20
_LONGEST_LINE = 300
_CONTEXT = 2


@dataclass(frozen=True)
class TracedProgram:
    lines: list[str]
    local: list[str]  # each line with the operator of each input in place of its number
    deep: list[str]  # a hash of each line and of all that it depends on

    @classmethod
    def parse(cls, text: str) -> "TracedProgram":
        lines = [_ANNOTATION.sub("", line) for line in text.splitlines() if line.strip()]
        operators: dict[str, str] = {}
        hashes: dict[str, str] = {}
        local, deep = [], []
        for line in lines:
            label, equals, rest = line.partition(" = ")
            rest = rest if equals else line
            local.append(_MODULE_NUMBER.sub(r"\1", _replace(rest, operators)))
            deep.append(digest(_MODULE_NUMBER.sub(r"\1", _replace(rest, hashes))))
            operators[label] = re.split(r"[\[({ ]", rest)[0]
            hashes[label] = deep[-1]
        return cls(lines, local, deep)

    @property
    def key(self) -> str:
        return digest(sorted(self.deep))

    def diff(self, new: "TracedProgram") -> str:
        """The lines as they were printed, but matched without their numbers."""
        # If inputs were only swapped for others of their kind, it takes the hashes to see it.
        rewired = sorted(self.local) == sorted(new.local)
        before, after = (self.deep, new.deep) if rewired else (self.local, new.local)
        shown: list[str] = []
        for group in difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT):
            if shown:
                shown.append("...")
            for tag, i, j, k, m in group:
                if tag == "equal":
                    shown += [f"  {line}" for line in new.lines[k:m]]
                else:
                    shown += _marked("-", self.lines[i:j]) + _marked("+", new.lines[k:m])
        if len(shown) > _MOST_LINES:
            shown[_MOST_LINES:] = ["... and more"]
        return "\n".join(line[:_LONGEST_LINE] for line in shown)


def _marked(mark: str, lines: list[str]) -> list[str]:
    shown = [f"{mark} {line}" for line in lines[:_MOST_LINES_OF_A_SIDE]]
    return [*shown, "..."] if len(lines) > len(shown) else shown


def _replace(text: str, names: dict[str, str]) -> str:
    return _REFERENCE.sub(lambda found: names.get(found[0], "@"), text)
