"""The steps that go past a search's answer. None of them can lose it."""

import os
from collections.abc import Callable

from mgx_bisect.errors import Error
from mgx_bisect.explain import explanation, fix_search
from mgx_bisect.home import Home
from mgx_bisect.lab.local import LabFactory, LocalLab
from mgx_bisect.lab.watcher import Watcher
from mgx_bisect.store.database import Store
from mgx_bisect.store.result import (
    EXPLAINING_STOPPED,
    FIX_SEARCH_STOPPED,
    REDUCING_STOPPED,
    Result,
    Section,
)

Step = Callable[[Result, Home, Watcher, LabFactory], None]


def follow_up(
    result: Result,
    home: Home,
    watcher: Watcher,
    lab: LabFactory = LocalLab,
    *,
    find_fix: bool = False,
    explain: bool = False,
    reduce: bool = False,
) -> Result:
    """A stored run's result after these steps. One that fails leaves a section that says why."""
    steps: list[tuple[str, Step]] = [(FIX_SEARCH_STOPPED, _find_fix)] * find_fix
    if result.culprit:
        steps += [(EXPLAINING_STOPPED, _explain)] * explain
        steps += [(REDUCING_STOPPED, _reduce)] * reduce
    if not steps:
        return result
    store = Store(home)
    watcher.say(f"{result.summary} `mgx-bisect report {result.run}` shows that, whatever follows.")
    for title, step in steps:
        watcher.say(f"{title.removesuffix(' stopped')}.")
        try:
            step(store.result(result.run), home, watcher, lab)
        except Exception as error:
            expected = isinstance(error, Error | OSError)
            if os.environ.get("MGX_BISECT_DEBUG") and not expected:
                raise
            why = str(error) if expected else f"A bug in mgx-bisect: {error!r}"
            stopped = store.result(result.run)
            stopped.add(Section(title=title, text=why))
            store.save(stopped)
    return store.result(result.run)


def _find_fix(result: Result, home: Home, watcher: Watcher, lab: LabFactory) -> None:
    fix_search.find_fix(result, home, watcher, lab)
    Store(home).save(result)


def _explain(result: Result, home: Home, watcher: Watcher, lab: LabFactory) -> None:
    explanation.explain(result.run, True, home, watcher, hunks=True, lab=lab)


def _reduce(result: Result, home: Home, watcher: Watcher, lab: LabFactory) -> None:
    from mgx_bisect.reduce.reduction import reduce_run

    result.reduced = reduce_run(result, home, watcher, lab)
    Store(home).save(result)
