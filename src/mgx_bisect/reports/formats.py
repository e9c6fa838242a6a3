"""The formats of a report. `--help` reads the table, so a writer is imported only when used."""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from mgx_bisect.store.database import Store
    from mgx_bisect.store.result import Result


class ReportFormat(NamedTuple):
    writer: str  # module:function in this package, which turns a censored result into text
    suffixes: tuple[str, ...] = ()
    reads_logs: bool = False  # then it takes the store too
    for_strangers: bool = False  # then it takes the result as stored, and calls `sharing.share`


FORMATS = {
    "terminal": ReportFormat("terminal:render"),
    "markdown": ReportFormat("markdown:render", (".md",), for_strangers=True),
    "html": ReportFormat("run_page:render", (".html", ".htm"), reads_logs=True, for_strangers=True),
    "junit": ReportFormat("junit:render", (".xml",)),
    "json": ReportFormat("formats:_json", (".json",)),
}


def for_file(path: Path) -> str | None:
    return next((name for name in FORMATS if path.suffix.lower() in FORMATS[name].suffixes), None)


def render(result: "Result", store: "Store", form: str) -> str:
    from mgx_bisect.reports.privacy import Censor

    chosen = FORMATS[form]
    write = resolve_name(f"{__package__}.{chosen.writer}")
    if not chosen.for_strangers:
        result = Censor(result).model(result)
    return str(write(result, store) if chosen.reads_logs else write(result))


def _json(result: "Result") -> str:
    return result.model_dump_json(indent=2) + "\n"
