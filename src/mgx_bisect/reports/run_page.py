"""A run's HTML page."""

from mgx_bisect.reports import affected, doubts, findings, model_graph, pages, pictures, wording
from mgx_bisect.reports.sharing import SharedResult

# In characters. The page stays small enough to attach to an issue, however much was printed.
_ALL_LOGS = 1_500_000
_ONE_LOG = 60_000


def render(shared: SharedResult, dashboard: str | None = None) -> str:
    """`dashboard` is the relative address of a page to link back to."""
    result = wording.for_display(shared.result)
    return pages.fill(
        "run.html",
        result=result,
        dashboard=dashboard,
        steps=pictures.narrowing(result),
        answer=pictures.answer(result),
        plot=pictures.plot(result),
        time_spent=pictures.time_spent(result),
        logs=_logs(shared),
        shared=shared,
        affected=affected,
        findings=findings,
        doubts=doubts,
        graph=model_graph.draw(result.reduced.nodes) if result.reduced else None,
    )


def _logs(shared: SharedResult) -> dict[str, tuple[str, str, str]]:
    """How each probe ended, what it printed, and a piece of the line that decided its verdict."""
    result = shared.result
    room = min(_ONE_LOG, _ALL_LOGS // max(len(result.probes), 1))
    logs = {}
    for probe in result.probes:
        if probe.observation:
            ending, output = shared.log(probe.observation)
            telling = wording.telling_text(result, probe)
            logs[probe.commit] = (ending, wording.abridge(output, room, telling), telling)
    return logs
