"""Cases for an ONNX model or printed IR."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urljoin

from mgx_bisect.cases.kinds.models import MODEL, read_model
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.files import is_file, is_url, typed_path
from mgx_bisect.forms.pasted import read_text
from mgx_bisect.home import Home, write_atomically
from mgx_bisect.intake.draft import LARGEST_COPY, Draft, Report, fetch
from mgx_bisect.migraphx.models import differences, printed
from mgx_bisect.migraphx.models.dimensions import Size, is_batch
from mgx_bisect.migraphx.models.passes import Pass
from mgx_bisect.text import digest
from mgx_bisect.toolchains.toolchain import Target

if TYPE_CHECKING:
    from mgx_bisect.migraphx.models.onnx_model import Model

BOTH = (Target.HOST, Target.GPU)
LINKED = ".model/"  # where a model that stays outside the case appears, with its external data
_JUDGES = ("ref", "onnxruntime", "good")  # any other word is a path
_MEASURES = ("run-time", "compile-time", "memory")


def add_model(draft: Draft, source: str, home: Home, copy: bool = True) -> "Model | None":
    """Give a draft a model and its external data. ONNX and printed IR are inspected."""
    from mgx_bisect.migraphx.models.onnx_model import from_text

    path = fetch(source, home)
    model = read_model({MODEL: from_text(path, home) if path.suffix == ".onnxtxt" else path})
    # The driver goes by the suffix, and knows it only in lower case.
    name = path.stem + path.suffix.lower()
    draft.warn_if_saved(name)
    draft.inputs = model.shapes if model else None
    sources = {name: source}
    external = model.external if model else ()
    for data in external:
        sources[data] = urljoin(source, quote(data)) if is_url(source) else str(path.parent / data)
        if not (is_url(source) or is_file(Path(sources[data]))):
            raise BadInputError(f"{source} keeps weights in {sources[data]}, which is missing.")
    paths = {each: path if each == name else fetch(sources[each], home) for each in sources}
    small = sum(each.stat().st_size for each in paths.values()) <= LARGEST_COPY
    if copy and small and not is_url(source):
        draft.own |= paths
        draft.table.setdefault("files", {})[MODEL] = {"path": name}
        return model
    for file, found in paths.items():
        url = sources[file] if is_url(source) else None
        draft.refer(found, LINKED + file, url, MODEL if file == name else None)
    return model


def from_ir(text: str, name: str, report: Report, home: Home) -> Draft:
    """A case for the IR that a text prints. `name` is what errors call the text."""
    printed.parse(text, name)
    file = Path(name.partition("?")[0]).name if printed.has_suffix(name) else "model.ir"
    path = home.cache / "runners" / digest(text) / file
    write_atomically(path, text)
    return from_model(str(path), report, home)


def from_model(source: str, report: Report, home: Home) -> Draft:
    is_printed = printed.has_suffix(source)
    table = _table(report, "compile" if is_printed else "driver")
    report.refuse(table["kind"], "attached")
    passes = report.values.get("passes")
    draft = Draft("", _targets(passes) if passes else BOTH, table)
    if not (model := add_model(draft, source, home)):
        raise BadInputError(
            f"{source} is neither an ONNX model nor printed IR: its name does not end in "
            f".onnx, {', '.join(printed.SUFFIXES)}."
        )
    model.require_ranks(report.values.get("dims", {}))
    if not is_printed:
        _set_batch(draft, model, report)
    draft.meant_for_gpu = table["kind"] in ("driver", "compile")
    name = Path(source.partition("?")[0]).name
    draft.description = f"{name}: {', '.join([*(passes or ()), *_describe_check(table)])}"
    if table["kind"] == "interface" and report.against not in (None, "good"):
        table["expected"] = _expected_interface(fetch(str(report.against), home))
    if table.get("against") == "stored":
        _store(draft, "output", model.outputs, typed_path(str(report.against)))
    if data := report.inputs or (report.against if "outputs" in table else None):
        _store(draft, "input", model.inputs, typed_path(data))
    plain = report.values.get("precision", "fp32") == "fp32" and not passes
    if table.get("against") == "ref" and plain:
        draft.targets = (Target.GPU,)
    return draft


def _targets(passes: Sequence[str]) -> tuple[Target]:
    with suppress(ValueError):  # the form says what is wrong with a pass
        if any(Pass.parse(each).of_target for each in passes):
            return (Target.GPU,)
    return (Target.HOST,)


def _set_batch(draft: Draft, model: "Model", report: Report) -> None:
    """The key `batch` is MIGraphX's size for every open dimension, a sequence's length included.
    Where the model has others, --batch sets only those that are a batch."""
    batch, given = report.values.get("batch"), report.values.get("dims", {})
    shapes = {name: shape for name, shape in model.shapes.items() if name not in given}
    names = [(n, axis) for s in shapes.values() for axis, n in enumerate(s) if isinstance(n, str)]
    if batch and not all(is_batch(*each) for each in names):
        dims: dict[str, list[Size]] = {n: [batch] for n, axis in names if n and is_batch(n, axis)}
        for name, shape in shapes.items():
            if shape and shape[0] == "":
                dims[name] = [batch, *(size if isinstance(size, int) else 1 for size in shape[1:])]
        draft.table["dims"], draft.taken = dims, {"batch"}


def _table(report: Report, plain: str) -> dict[str, Any]:
    if report.check == "numbers" or (report.against and not report.check):
        against = report.against or "ref"
        return {"kind": "numbers", "against": against if against in _JUDGES else "stored"}
    if report.check == "interface":
        return {"kind": "interface"}
    if report.check in _MEASURES:
        if report.against != "good":
            report.refuse("speed", "against")
        return {"kind": "speed", "measure": report.check}
    if report.values.get("passes"):
        return {"kind": "passes"}
    if plain == "driver":
        report.refuse("driver", "inputs")
    return {"kind": plain, "action": "verify"}


def _describe_check(table: dict[str, Any]) -> list[str]:
    if table["kind"] == "numbers":
        return [f"numbers against {table['against']}"]
    if table["kind"] == "driver":
        return [f"migraphx-driver {table['action']}"]
    if table["kind"] == "compile":
        return ["compile, run and verify"]
    return [] if table["kind"] == "passes" else [table.get("measure", table["kind"])]


def _expected_interface(path: Path) -> list[str]:
    if not (found := differences.interface_in(read_text(path))):
        raise BadInputError(
            f"{path} has no line like 'parameter x = float_type, {{2, 3}}, {{3, 1}}'. "
            "`mgx-bisect replay` prints them for an interface case."
        )
    return [f"{name} = {shape}" for name, shape in found.items()]


def _store(draft: Draft, role: str, names: tuple[str, ...], path: Path) -> None:
    """Copy the inputs or the outputs of an .npz file or a test data set, in the model's order."""
    from mgx_bisect.migraphx.models import onnx_model, tensors

    if os.path.isdir(path):  # noqa: PTH112 (as in `is_file`)
        files = {f.stem: onnx_model.read_tensor(f) for f in sorted(path.glob(f"{role}_*.pb"))}
        arrays = {name if name in names else stem: a for stem, (name, a) in files.items()}
    elif is_file(path):
        arrays = tensors.read_npz(path)
    else:
        raise BadInputError(f"{path} is neither an .npz file nor a test data folder.")
    found = {}
    for i, name in enumerate(names):
        if not (keys := [key for key in (name, f"{role}_{i}") if key in arrays]):
            raise BadInputError(
                f"{path} lacks the model's {role} '{name}' (or {role}_{i}). "
                f"It has: {', '.join(arrays) or 'nothing'}."
                + (" --inputs takes the inputs from another file." if role == "input" else "")
            )
        found[name] = arrays[keys[0]]
    draft.table[f"{role}s"] = f"{role}s.npz"
    draft.own[f"{role}s.npz"] = tensors.write_npz(found)


def with_model(
    path: str, files: dict[str, Any], links: dict[str, str], home: Home
) -> tuple[dict[str, Any], dict[str, str]]:
    """`files` and `links`, with this model and its external data in place of the old ones."""
    old = {MODEL, *(file for name, file in links.items() if name.startswith(LINKED))}
    table: dict[str, Any] = {
        "files": {name: file for name, file in files.items() if name not in old},
        "links": {name: file for name, file in links.items() if file not in old},
    }
    add_model(Draft("", (), table), path, home, copy=False)
    return table["files"], table["links"]
