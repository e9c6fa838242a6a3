"""Printed IR as a case's model."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.files import sha256, without_query
from mgx_bisect.forms.pasted import LARGEST_TEXT, read_text
from mgx_bisect.home import Home, write_atomically
from mgx_bisect.migraphx import ir
from mgx_bisect.migraphx.ir import literals
from mgx_bisect.migraphx.ir.encoding import encode
from mgx_bisect.migraphx.ir.unfusing import unfused
from mgx_bisect.migraphx.models.dimensions import Size, bounds
from mgx_bisect.text import digest, plain

if TYPE_CHECKING:
    from mgx_bisect.migraphx.models.onnx_model import Model

SUFFIXES = (".ir", ".txt", ".log")


def has_suffix(source: str) -> bool:
    """Whether a model of this path or URL is taken for printed IR."""
    return PurePosixPath(without_query(source)).suffix.lower() in SUFFIXES


def parse(text: str, where: str) -> ir.Program:
    """A program that can be compiled."""
    program = ir.parse(text, where)
    if lowered := program.lowered:
        raise BadInputError(
            f"{where}, line {lowered.line}: {plain(lowered.operator.name)} shows that the IR is "
            "already lowered for a target, so it cannot be compiled again. Give the IR from before "
            "that: what `migraphx-driver read` prints, or the start of a trace of the passes."
        )
    if not any(each.inputs for each in program.instructions):
        raise BadInputError(
            f"{where} has only parameters and literals, so there is nothing to test. Add the "
            "instructions that use them."
        )
    return program


def text_of(path: Path) -> str:
    if path.stat().st_size > LARGEST_TEXT:
        raise BadInputError(
            f"{path} is larger than 8 MB, the limit for printed IR. Only the first program of a "
            "trace is used, so `head -c 8000000` of it is enough."
        )
    return read_text(path)


def read(path: Path, unfuse: bool = False) -> ir.Program:
    program = _read(path, sha256(path))
    return unfused(program) if unfuse else program


@lru_cache(8)
def _read(path: Path, _hash: str) -> ir.Program:
    return parse(text_of(path), path.name)


def model_of(path: Path) -> "Model":
    from mgx_bisect.migraphx.models.onnx_model import ONES, Model

    program = read(path)
    inputs, limits = program.parameters, literals.index_limits(program)
    integers = [name for name, shape in inputs.items() if literals.is_integer(shape)]
    ones = tuple(name for name in integers if ONES.search(name))
    return Model(
        inputs=tuple(inputs),
        outputs=tuple(f"output_{i}" for i in range(len(program.main.results))),
        external=(),
        shapes={n: s.lens or tuple(map(_declared, s.ranges)) for n, s in inputs.items()},
        indices={name: limits[name] for name in integers if name in limits and name not in ones},
        ones=ones,
    )


def _declared(size: ir.Range) -> int | str:
    return size.least if size.least == size.most else ""


def encoded(path: Path, dims: Mapping[str, Sequence[Size]], unfuse: bool, home: Home) -> Path:
    """The file from which the runner makes the program, with these shapes for its inputs."""
    program = read(path, unfuse)
    inputs = {n: _resized(s, dims[n]) if n in dims else s for n, s in program.parameters.items()}
    text = encode(program, inputs, inputs == program.parameters and program == read(path))
    file = home.cache / "runners" / f"{digest(text)}.program"
    if not file.exists():
        write_atomically(file, text)
    return file


def _resized(shape: ir.Shape, sizes: Sequence[Size]) -> ir.Shape:
    if any(isinstance(size, str) for size in sizes):
        return ir.Shape(shape.type, ranges=tuple(ir.Range(*bounds(size)) for size in sizes))
    return shape if shape.lens == tuple(sizes) else ir.Shape.standard(shape.type, map(int, sizes))
