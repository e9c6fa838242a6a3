"""The places that a whole bug report can be read from, by the form of their addresses."""

import re
from collections.abc import Callable

from mgx_bisect.intake.sources import github
from mgx_bisect.intake.sources.posts import BugReport

Reader = Callable[[str, Callable[[str], None]], BugReport]  # takes the address, and `say`

SOURCES: dict[re.Pattern[str], Reader] = {github.ISSUE: github.read_issue}


def reader_of(address: str) -> Reader | None:
    return next((read for form, read in SOURCES.items() if form.fullmatch(address)), None)
