"""Finds where a replay throws or crashes. `backtrace.cpp` does the recording.

Any build will do. Its symbols give the functions, and its line tables, if it has any, their lines.
"""

import os
import re
import signal
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from mgx_bisect.bisect.observations import Observation
from mgx_bisect.builders.build import Build
from mgx_bisect.builders.builder import OnDevice, Replay
from mgx_bisect.builders.steps import Steps
from mgx_bisect.home import Home
from mgx_bisect.migraphx.build import coverage
from mgx_bisect.migraphx.build.recorders import recorder, with_recorder
from mgx_bisect.sandbox.commands import Context, Sandbox

THROW = "throw"

_RECORD = re.compile(r"(\d+) (\d+)\n((?:[0-9a-f]+ [^\n\0]*\n)*)\n(?s:(.*))")
_SYMBOL = re.compile(r"(?m)^([0-9a-f]+) ([0-9a-f]+) [TtWw] ([^\s@]+)")
_LIST_SYMBOLS = '{ nm -S --defined-only "$0"; nm -DS --defined-only "$0"; } 2> /dev/null; exit 0'
_LIST_PLACES = 'addr2line -e "$0" "$@" 2> /dev/null; exit 0'
_PLACE = re.compile(r"(.+):([1-9]\d*)(?: .*)?")
_CHECKOUT = re.compile(r".*/slots/[^/]+/source/|\.\./source/")
_SAMPLES = 24  # addresses in a function, to find its first line and its last
_MATCHED = 200  # characters of a message


class StackFrame(BaseModel):
    binary: str  # its base name
    is_own: bool = True  # whether that binary is under test
    function: str = ""  # empty if no symbol covers it, or the binary is not under test
    file: str = ""  # as in the repository, if it is there
    line: int = 0
    span: tuple[int, int] = (0, 0)  # the lines of the function


class Backtrace(BaseModel):
    event: str  # THROW, or the name of a signal
    frames: list[StackFrame]  # the innermost first


class RecordedRun(BaseModel):
    ending: str
    lines: dict[str, list[int]]  # as `coverage.LINES` has them
    backtrace: Backtrace | None


def recording(on_device: OnDevice, home: Home, compiler: Sandbox, context: Context) -> OnDevice:
    """Replays whose observation has a `RecordedRun` as its attachment."""
    with_lines = coverage.recording(on_device, home, compiler, context)

    def record(build: Build, replay: Replay) -> Observation:
        with (
            recorder("backtrace.cpp", home, compiler, context) as library,
            home.scratch() as scratch,
        ):
            (stacks := scratch / "stacks").mkdir()
            seen = with_lines(
                build, with_recorder(replay, "LD_PRELOAD", library, "MGX_STACKS", stacks)
            )
            # A case's program is kept beside the build that it was compiled against.
            steps = Steps(home, compiler, context, scratch, [build.folder.parent])
            found = _backtrace(steps, list(_stacks(stacks)), seen.output)
        lines = coverage.LINES.validate_json(seen.attachment)
        run = RecordedRun(ending=seen.ending, lines=lines, backtrace=found)
        return replace(seen, attachment=run.model_dump_json().encode())

    return record


@dataclass(frozen=True, order=True)
class _Stack:
    time: int
    signal: int  # 0 for a throw
    frames: tuple[tuple[Path, int], ...]  # each binary, and the address in it
    message: str  # its start


def _stacks(folder: Path) -> Iterator[_Stack]:
    for path in filter(Path.is_file, folder.iterdir()):
        if found := _RECORD.fullmatch(path.read_text(errors="replace")):
            rows = (row.partition(" ") for row in found[3].split("\n")[:-1])
            frames = tuple((Path(binary), int(address, 16)) for address, _, binary in rows)
            yield _Stack(int(found[1]), int(found[2]), frames, found[4].strip())


def _of_the_failure(stacks: Sequence[_Stack], output: str) -> _Stack | None:
    """Most throws are caught and harmless, so one counts only if the run printed its message."""
    crash = max((each for each in stacks if each.signal in set(signal.Signals)), default=None)
    if crash and not (crash.signal == signal.SIGABRT and "terminate called" in output):
        return crash
    throws = sorted((each for each in stacks if each.message), reverse=True)
    printed = (each for each in throws if each.message.split("\n")[0][:_MATCHED] in output)
    if not (last := next(printed, None)):
        return crash
    # A handler may have thrown it anew, with more words around the first message.
    inner = (each for each in throws if each.message in last.message and each.time < last.time)
    return next((each for each in inner if each.message != last.message), last)


def _backtrace(steps: Steps, stacks: Sequence[_Stack], output: str) -> Backtrace | None:
    def is_under_test(binary: Path) -> bool:
        return binary.resolve().is_relative_to(steps.readable[0].resolve())

    own = set(filter(is_under_test, {binary for each in stacks for binary, _ in each.frames}))
    inside = [each for each in stacks if any(binary in own for binary, _ in each.frames)]
    if not (stack := _of_the_failure(inside, output)):
        return None
    known = {
        (binary, address): frame
        for binary in own.intersection(binary for binary, _ in stack.frames)
        for address, frame in _frames(steps, binary, {a for b, a in stack.frames if b == binary})
    }
    return Backtrace(
        event=signal.Signals(stack.signal).name if stack.signal else THROW,
        frames=[
            known.get((binary, address)) or StackFrame(binary=binary.name, is_own=binary in own)
            for binary, address in stack.frames
        ],
    )


def _frames(
    steps: Steps, binary: Path, addresses: Collection[int]
) -> Iterator[tuple[int, StackFrame]]:
    """In a stripped binary, the symbol before an address may be of another function."""
    rows = _SYMBOL.findall(steps.read("sh", "-c", _LIST_SYMBOLS, binary))
    symbols = sorted((int(start, 16), int(size, 16), name) for start, size, name in rows)
    names, samples = {}, {}
    for address in addresses:
        place = bisect_right(symbols, address, key=lambda symbol: symbol[0])
        start, size, name = symbols[place - 1] if place else (0, 0, "")
        if address < start + size:
            names[address] = name
            samples[address] = [address, *range(start, start + size, size // _SAMPLES + 1)]
    if not names:
        return
    functions = steps.read("c++filt", "-p", "--no-recurse-limit", *names.values()).splitlines()
    places = _places(steps, binary, [each for some in samples.values() for each in some])
    for address, function in zip(names, functions, strict=True):
        frame = StackFrame(binary=binary.name, function=function)
        if address in places:
            frame.file, frame.line = places[address]
            around = (places[each] for each in samples[address] if each in places)
            lines = [line for file, line in around if file == frame.file]
            frame.span = min(lines), max(lines)
        yield address, frame


def _places(steps: Steps, binary: Path, addresses: Sequence[int]) -> dict[int, tuple[str, int]]:
    rows = steps.read("sh", "-c", _LIST_PLACES, binary, *map(hex, addresses)).splitlines()
    return {
        address: (_as_in_repository(found[1]), int(found[2]))
        for address, row in zip(addresses, rows, strict=False)
        if (found := _PLACE.fullmatch(row))
    }


def _as_in_repository(path: str) -> str:
    relative, is_there = _CHECKOUT.subn("", os.path.normpath(path), count=1)
    return relative if is_there else Path(path).name
