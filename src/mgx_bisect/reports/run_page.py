"""A run's HTML page."""

from pathlib import Path

from mgx_bisect.home import write_atomically
from mgx_bisect.reports import affected, doubts, findings, model_graph, pages, pictures, wording
from mgx_bisect.reports.privacy import Censor
from mgx_bisect.reports.sharing import share
from mgx_bisect.store.database import Store
from mgx_bisect.store.result import Result

# In characters. The page stays small enough to attach to an issue, however much was printed.
_ALL_LOGS = 1_500_000
_ONE_LOG = 60_000


def render(result: Result, store: Store, dashboard: str | None = None) -> str:
    """`dashboard` is the relative address of a page to link back to."""
    shared = share(result)
    result = wording.for_display(shared.result)
    return pages.fill(
        "run.html",
        result=result,
        dashboard=dashboard,
        steps=pictures.narrowing(result),
        answer=pictures.answer(result),
        plot=pictures.plot(result),
        time_spent=pictures.time_spent(result),
        logs=_logs(shared.result, store, shared.censor),
        shared=shared,
        affected=affected,
        findings=findings,
        doubts=doubts,
        graph=model_graph.draw(result.reduced.nodes) if result.reduced else None,
    )


def write(result: Result, store: Store) -> Path:
    """Put the page beside the run's logs."""
    path = Path(result.logs) / "report.html"
    write_atomically(path, render(result, store))
    return path


def _logs(result: Result, store: Store, censor: Censor) -> dict[str, tuple[str, str, str]]:
    """How each probe ended, what it printed, and a piece of the line that decided its verdict."""
    room = min(_ONE_LOG, _ALL_LOGS // max(len(result.probes), 1))
    logs = {}
    for probe in result.probes:
        if probe.observation:
            seen = store.observation(probe.observation)
            # Censored before it is cut, or half of a secret could be left.
            output = censor.text(seen.output).strip("\n")
            telling = wording.telling_text(result, probe)
            ending = f"{seen.stage}: {seen.ending}"
            logs[probe.commit] = (ending, wording.abridge(output, room, telling), telling)
    return logs
