"""Reads a reduced case back from its files, and looks for the original's weights and names."""

import re
from dataclasses import dataclass
from pathlib import Path

from mgx_bisect.privacy.private_model import PrivateModel
from mgx_bisect.reduce.formats.format import Written
from mgx_bisect.reduce.original import Original
from mgx_bisect.reduce.search import Candidate
from mgx_bisect.store.result import Withheld

# Names that any model may have. MIGraphX's messages and a case's files have these words too.
_COMMON = """add and arg args attention axes axis bad batch bias bool case command constant conv
cpu data dim dims driver end ends env error expect false file files float good gpu graph half host
ids index indices input inputs int key kind links literal main mask max mean min model module name
net new none not onnx out output outputs pads param pass path pointwise program query reduced ref
result return run scale shape size sizes src start starts state step steps sub sum target tensor
test the token true type val value values verify version weight weights zero
commit culprit docker full local parent slice trimmed virtual"""
_PLAIN = re.compile(r"[\W_]*([A-Za-z]*)[\W\d_]*")


@dataclass(frozen=True)
class Leftovers:
    weights: list[int]  # how many values each has
    names: list[str]
    withheld: Withheld  # what is gone, so that a report must not show it either


def leftovers(original: Original, best: Candidate, written: Written, folder: Path) -> Leftovers:
    model = original.format
    operators = (node.operator.lower() for node in model.graph.nodes)
    common = {*_COMMON.split(), *operators}
    names = sorted(name for name in model.names() | original.file_names if _tells(name, common))
    numbers = sorted(number for number in model.numbers() if _is_long(number))
    small = model.read(folder / written.name, written)
    paths = (p for p in folder.rglob("*") if p.is_file() and p.name != written.name)
    # The names in the model's own file are read as such, since its bytes may join two of them.
    text = "\n".join([*small.names(), written.listing, *(_start_of(path) for path in paths)])

    weights = small.own_weights()
    left = sorted(PrivateModel(names).names_in(text))
    # Nothing is promised of a model that holds more than nodes and values.
    is_plain = not small.remains(small.graph)
    no_weight = is_plain and not (weights or PrivateModel(numbers).names_in(text))
    no_name = is_plain and best.renamed and not left
    hidden = [*(names if no_name else ()), *(numbers if no_weight else ())]
    return Leftovers(weights, left, Withheld(names=hidden, weights=no_weight, renamed=no_name))


def _tells(name: str, common: set[str]) -> bool:
    """Unlike `x`, `n15` or `input.1`."""
    plain = _PLAIN.fullmatch(name)
    return not (plain and (len(plain[1]) <= 2 or plain[1].lower() in common))


def _is_long(number: str) -> bool:
    """A shorter one may as well be a size or a line's number."""
    return len(re.sub(r"\D|e.*", "", number).strip("0")) >= 5


def _start_of(path: Path) -> str:
    with path.open(errors="replace") as file:
        return f"{path.name}\n{file.read(2**23)}"
