"""Changes the values in the text of a case file."""

import tomllib
from collections.abc import Callable, Iterator
from typing import Any

import tomli_w
import tomlkit

# tomlkit keeps the comments and the layout, but its time grows with the square of the keys.
_MOST_KEYS_WITH_LAYOUT = 500


def edited(text: str, edit: Callable[[Any], None]) -> str:
    """`edit` changes the document in place."""
    if sum(map(text.count, "=[,")) <= _MOST_KEYS_WITH_LAYOUT:
        edit(document := tomlkit.parse(text))
        return document.as_string()
    edit(values := tomllib.loads(text))
    return text if values == tomllib.loads(text) else tomli_w.dumps(values)


def form_tables(table: Any) -> Iterator[Any]:
    for key in ("host", "gpu", "virtual"):
        if form := table.get(key):
            yield form
            yield from form_tables(form)
