"""A stored result in the format asked for."""

from mgx_bisect.reports import junit, markdown, run_page, terminal
from mgx_bisect.reports.privacy import shareable
from mgx_bisect.result import Result
from mgx_bisect.store import Store


def render(result: Result, store: Store, form: str) -> str:
    if form == "html":
        return run_page.render(result, store)
    result = shareable(result)
    if form == "json":
        return result.model_dump_json(indent=2) + "\n"
    writers = {"terminal": terminal.render, "markdown": markdown.render, "junit": junit.render}
    return writers[form](result)
