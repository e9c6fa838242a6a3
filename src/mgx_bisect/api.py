"""The public functions, which `mgx_bisect` itself offers. docs/python.md describes them."""

import json
from pathlib import Path

from pydantic import BaseModel, ValidationError

from mgx_bisect.cases import library
from mgx_bisect.cases.case import Case
from mgx_bisect.errors import BadInputError, explain_invalid
from mgx_bisect.explain import explanation
from mgx_bisect.home import Home
from mgx_bisect.lab.watcher import Watcher
from mgx_bisect.reduce import reduction
from mgx_bisect.replays.replaying import Replayed, Replays
from mgx_bisect.reports import formats
from mgx_bisect.run import culprit_search
from mgx_bisect.setup import sources
from mgx_bisect.store.database import Store
from mgx_bisect.store.result import Reduced, Result, Settings
from mgx_bisect.toolchains.toolchain import SandboxKind, Target


class _OfSource(BaseModel):
    """The options that go with a bug report or a file."""

    repro: int | None
    model: str | Path | None
    passes: str | None
    precision: str | None
    env: list[str] | None
    arch: str | None
    from_log: str | Path | None


def find_culprit(case: str | Path | None = None, **options: object) -> Result:
    """Bisect, as `mgx-bisect run` does. Each option is named as its flag is."""
    given = {name: options.pop(name, None) for name in _OfSource.model_fields}
    try:
        of_source = _OfSource.model_validate(given).model_dump(mode="json", exclude_none=True)
    except ValidationError as error:
        raise BadInputError(explain_invalid(error.errors(), _OfSource.model_fields)) from error
    settings = sources.with_case(_settings(case, options), of_source, lambda _: None)
    return culprit_search.run(settings, Home.find())


def replay(
    case: str | Path,
    *,
    at: str | None = None,
    image: str | None = None,
    prefix: str | Path | None = None,
    **options: object,
) -> Replayed:
    """Test a case on one MIGraphX, as `mgx-bisect replay` does."""
    return _replays(at, image, prefix, options).of([str(case)])[0]


def explain_culprit(
    run: int | None = None, *, hunks: bool = False, revert: bool = False, gpu: str | None = None
) -> explanation.Explanation:
    """As `mgx-bisect explain` does, by default for the latest run."""
    return explanation.explain(run, revert, Home.find(), Watcher(), gpu, hunks)


def reduce_case(
    case: str | Path,
    *,
    at: str | None = None,
    image: str | None = None,
    prefix: str | Path | None = None,
    name: str | None = None,
    budget: float | None = None,
    **options: object,
) -> Reduced:
    """Shrink a case on one MIGraphX, as `mgx-bisect reduce CASE` does. The budget is in seconds."""
    where = _replays(at, image, prefix, options)
    return reduction.reduce_case(str(case), where, reduction.ReductionRequest(name, budget)).reduced


def reduce_run(
    run: int | None = None, *, name: str | None = None, budget: float | None = None
) -> Reduced:
    """Shrink a run's case, as `mgx-bisect reduce RUN` does, and add it to the run's result."""
    store = Store(home := Home.find())
    result = store.result(run)
    result.reduced = reduction.reduce_run(result, home, Watcher(), name=name, budget=budget)
    store.save(result)
    return result.reduced


def make_report(run: int | None = None, format: str = "markdown") -> str:
    """What `mgx-bisect report` writes."""
    if format not in formats.FORMATS:
        raise BadInputError(f"'format' is one of {', '.join(formats.FORMATS)}.")
    store = Store(Home.find())
    return formats.render(store.result(run), store, format)


def load_case(case: str | Path) -> Case:
    """By its name or its folder."""
    return library.find(str(case), Home.find())


def read_result(run: int | None = None) -> Result:
    """A stored run's result. By default the latest."""
    return Store(Home.find()).result(run)


def _replays(
    at: str | None, image: str | None, prefix: str | Path | None, options: dict[str, object]
) -> Replays:
    where = at, image, Path(prefix) if prefix else None
    return Replays(_settings(None, options), *where, Home.find(), Watcher())


def _settings(case: str | Path | None, options: dict[str, object]) -> Settings:
    given = json.dumps({"case": case, **options}, default=str)
    for name, kind in (("builder", SandboxKind), ("target", Target)):
        if options.get(name) not in (None, *kind):
            raise BadInputError(f"'{name}' is one of {', '.join(kind)}.")
    if options.get("scheduler"):
        raise BadInputError("Only the command line can use a scheduler.")
    try:
        return Settings.model_validate(json.loads(given), extra="forbid")
    except ValidationError as error:
        raise BadInputError(explain_invalid(error.errors(), Settings.model_fields)) from error
