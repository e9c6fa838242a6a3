"""The architecture of the GPU on which a report's failure was seen."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mgx_bisect.errors import MissingFlagError
from mgx_bisect.intake.bug_reports.claims import (
    FAILS,
    NOT_FAILING,
    WORKS,
    Claim,
)
from mgx_bisect.intake.sources.posts import Finding
from mgx_bisect.toolchains import architectures

_RX = r"(?:RX|Radeon) ?"
# From AMD's "GPU hardware specifications" and LLVM's table of AMDGPU processors.
_PRODUCTS = {
    "gfx900": r"MI-?25|Vega ?(?:56|64)",
    "gfx906": r"MI-?[56]0|Radeon (?:Pro )?VII",
    "gfx908": r"MI-?100",
    "gfx90a": r"MI-?2[015]0X?",
    "gfx942": r"MI-?3(?:00|08|25)[AX]?",
    "gfx950": r"MI-?35[05]X?",
    "gfx1010": rf"{_RX}5[67]00|W5700",
    "gfx1012": rf"{_RX}5[35]00|W5500",
    "gfx1030": rf"{_RX}6(?:800|9[05]0)|6[89][05]0 ?XT|W6800|V620|Navi ?2[1x]",
    "gfx1031": rf"{_RX}67[05]0|67[05]0 ?XT|Navi ?22",
    "gfx1032": rf"{_RX}66[05]0|66[05]0 ?XT|W6600|Navi ?23",
    "gfx1100": rf"{_RX}7900|7900 ?(?:XTX?|GRE)|W7[89]00|Navi ?3[1x]?",
    "gfx1101": rf"{_RX}7[78]00|7[78]00 ?XT|W7700|V710|Navi ?32",
    "gfx1102": rf"{_RX}7600|7600 ?XT|W7[56]00|Navi ?33",
    "gfx1103": r"Radeon 7[468]0M",
    "gfx1150": r"Radeon 8[89]0M|Strix Point",
    "gfx1151": r"80[56]0S|Strix Halo|AI Max\+? (?:PRO )?3[89][05]",
    "gfx1200": rf"{_RX}9060|9060 ?XT|Navi ?44",
    "gfx1201": rf"{_RX}9070|9070 ?(?:XT|GRE)|R9700|Navi ?4[8x]?",
}
_NAMED = re.compile(
    r"(?<![^\W_])(?:(gfx(?:9[\da-f]{2}|1[0-2]\d\d))|"
    + "|".join(f"(?P<{arch}>{names})" for arch, names in _PRODUCTS.items())
    + r")(?: ?XTX?)?(?![^\W_])",
    re.I,
)
_OVERRIDE = re.compile(r"HSA_OVERRIDE_GFX_VERSION=\W?(\d+)\.(\d)\.(\d+)")
_INTEGRATED = ("gfx90c", "gfx1035", "gfx1036", "gfx1103", "gfx1150")


class _GpuRank(NamedTuple):
    """What counts against a mention of a GPU, the gravest first."""

    is_cleared: bool
    is_weak: bool
    in_comment: bool
    is_hardware: bool = False  # and not what an override makes it pass for
    about_cpu: bool = False
    is_unstated: bool = False
    is_integrated: bool = False
    outside_other: bool = False  # the template asks under "Other" for a GPU that its menu lacks


def _mentions(claims: Sequence[Claim]) -> Iterator[tuple[_GpuRank, Finding]]:
    for claim in claims:
        line = claim.line
        # "It works there" may be of the GPU, or of another release on the same GPU.
        is_weak = claim.guess or claim.outcome in NOT_FAILING
        if line.post and is_weak:
            continue
        is_field = line.heading in ("GPU", "Other") or bool(re.match(r"\W*GPU\W*:", line.text))
        is_stated = is_field or (claim.outcome is FAILS and not line.fenced)
        for found in _NAMED.finditer(claim.text):
            arch = (found.lastgroup or found[1]).lower()
            rank = _GpuRank(
                is_cleared=claim.outcome is WORKS and not re.search(r"\d\.\d", claim.sentence),
                is_weak=is_weak,
                in_comment=line.post > 0,
                is_hardware=True,
                about_cpu=line.heading == "CPU" or bool(re.match(r"\W*CPU", line.text)),
                is_unstated=not is_stated,
                is_integrated=arch in _INTEGRATED,
                outside_other=line.heading != "Other",
            )
            yield rank, Finding("arch", arch, line)
        for found in _OVERRIDE.finditer(claim.text):
            arch = f"gfx{found[1]}{found[2]}{int(found[3]):x}"
            yield _GpuRank(False, is_weak, line.post > 0), Finding("arch", arch, line)


def architecture(claims: Sequence[Claim]) -> tuple[Finding, list[str]]:
    """With no value if the report names no GPU. Also the others on which it may fail."""
    if not (mentions := list(_mentions(claims))):
        return Finding("arch", None, remark=f"a virtual GPU is a {architectures.DEFAULT}"), []
    rank = min(rank for rank, _ in mentions)
    best: dict[str, Finding] = {}
    for finding in (finding for each, finding in mentions if each == rank):
        best.setdefault(str(finding.value), finding)
    if rank.is_cleared:
        listed = "".join(f"\n  {arch}, {finding.line}" for arch, finding in best.items())
        problem = f"The report does not say on which GPU it fails. It names:{listed}"
        raise MissingFlagError(problem, "--gpu", "virtual:ARCH")
    arch = min(best, key=lambda each: each not in architectures.ARCHITECTURES)
    if not (virtual := architectures.closest(arch)):
        problem = f"No virtual GPU is like the report's {arch} ({best[arch].line})."
        choices = f"with one of {', '.join(architectures.ARCHITECTURES)}"
        raise MissingFlagError(problem, "--gpu", "virtual:ARCH", choices)
    remark = f"the virtual GPU nearest to the report's {arch}" if virtual != arch else ""
    others = dict.fromkeys(map(architectures.closest, best))
    return Finding("arch", virtual, best[arch].line, remark), [
        each for each in others if each and each != virtual
    ]
