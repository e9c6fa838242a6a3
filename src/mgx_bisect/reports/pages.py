"""What the HTML pages share: the templates, and the filters that they use."""

import base64
import hashlib
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from mgx_bisect.reports import wording
from mgx_bisect.search.evidence import build_words
from mgx_bisect.text import count, duration, short, short_paths

_LOADER = PackageLoader(__package__)


def fill(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    made = Environment(
        loader=_LOADER,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.filters |= {"short": short, "counted": count, "duration": duration, "percent": _percent}
    made.filters |= {"clip": wording.clip, "moment": wording.moment, "short_paths": short_paths}
    made.tests["web_address"] = lambda value: str(value).startswith("https://")
    made.globals |= {"wording": wording, "asset": _asset, "fingerprint": _fingerprint}
    made.globals["build_words"] = build_words
    return made


def _percent(share: float) -> str:
    return f"{round(100 * share, 3):g}%"


@cache
def _asset(name: str) -> Markup:
    """A style sheet or a script of this package, to go into a page as it is."""
    return Markup(_LOADER.get_source(_environment(), name)[0])


def _fingerprint(name: str) -> str:
    """How a page's content security policy names the only script that it may run."""
    return "sha256-" + base64.b64encode(hashlib.sha256(_asset(name).encode()).digest()).decode()
