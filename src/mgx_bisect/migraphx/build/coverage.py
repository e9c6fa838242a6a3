"""Finds which source lines a replay runs.

The build needs only line tables, so nothing is compiled twice and no code changes. `coverage.cpp`
does the recording.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from pydantic import TypeAdapter

from mgx_bisect.bisect.observations import Observation
from mgx_bisect.builders.build import Build
from mgx_bisect.builders.builder import OnDevice, Replay
from mgx_bisect.builders.steps import Steps
from mgx_bisect.home import Home
from mgx_bisect.migraphx.build.recorders import recorder, with_recorder
from mgx_bisect.sandbox.commands import Context, Sandbox

LINE_TABLES = "-g1"  # GCC's and clang's flag for them
# By the file's base name, since versions of readelf disagree about its folder.
LINES = TypeAdapter(dict[str, list[int]])

_ENTRY = struct.Struct("=QII")
# A statement or a table can go on for lines that have no code of their own.
_LONGEST_GAP = 10
# The standard library's files have other endings. Code that the linker dropped starts at address 0.
_LIST_LINES = r"""
readelf --wide --debug-dump=decodedline "$0" 2> /dev/null | awk '
    $2 == "-" { dropped = 0 }
    $2 !~ /^[0-9]+$/ { next }
    { dropped = $3 == "0" || (dropped && length($3) < 7) }
    !dropped && $2 && $1 ~ /\.[ch]pp$/ { print $1, $2, $3 }'
"""

_Table = dict[int, tuple[str, int]]  # the file and the line at each address


def recording(on_device: OnDevice, home: Home, compiler: Sandbox, context: Context) -> OnDevice:
    """Replays whose observation has the `LINES` that ran as its attachment."""

    def record(build: Build, replay: Replay) -> Observation:
        with (
            recorder("coverage.cpp", home, compiler, context) as library,
            home.scratch() as scratch,
        ):
            steps = Steps(home, compiler, context, scratch, [build.folder])
            tables = {
                scratch / f"{binary.name}-{binary.stat().st_size}": _table(steps, binary)
                for binary in _binaries(build.folder)
            }
            for path, table in tables.items():
                path.write_bytes(b"".join(_ENTRY.pack(at, 0, 0) for at in sorted(table)))
            observation = on_device(
                build, with_recorder(replay, "LD_AUDIT", library, "MGX_LINE_TABLES", scratch)
            )
            return replace(observation, attachment=LINES.dump_json(_lines_run(tables)))

    return record


def _binaries(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                if file.read(4) == b"\x7fELF":
                    yield path


def _table(steps: Steps, binary: Path) -> _Table:
    rows = map(str.split, steps.read("sh", "-c", _LIST_LINES, binary).splitlines())
    return {int(at, 16): (name.rpartition("/")[2], int(line)) for name, line, at in rows}


def _lines_run(tables: Mapping[Path, _Table]) -> dict[str, list[int]]:
    files: dict[str, dict[int, bool]] = defaultdict(lambda: defaultdict(bool))
    for path, table in tables.items():
        for address, _, ran in _ENTRY.iter_unpack(path.read_bytes()):
            name, line = table[address]
            files[name][line] |= bool(ran)
    return {name: _with_gaps(lines) for name, lines in files.items() if any(lines.values())}


def _with_gaps(ran: Mapping[int, bool]) -> list[int]:
    """The lines that ran, and those without code between two that did."""
    lines = {line for line in ran if ran[line]}
    for one, other in pairwise(sorted(ran)):
        if ran[one] and ran[other] and other - one <= _LONGEST_GAP:
            lines.update(range(one, other))
    return sorted(lines)
