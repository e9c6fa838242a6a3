"""Runs the probes that a planner asks for, several at a time, until it has an answer."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from mgx_bisect.bisect.answers import Conclusion
from mgx_bisect.bisect.observations import Observation
from mgx_bisect.bisect.planner import NextStep, Planner
from mgx_bisect.errors import CancelledError


@dataclass(frozen=True)
class ProbeRequest:
    commit: str
    exact: bool
    purpose: str
    cancel: threading.Event = field(default_factory=threading.Event)


def drive(
    planner: Planner,
    probe: Callable[[ProbeRequest], Observation],
    jobs: int = 1,
    on_step: Callable[[NextStep], None] = lambda _: None,
    before_step: Callable[[], None] = lambda: None,
) -> Conclusion:
    """However this ends, every probe that it started has been stopped by then."""
    running: dict[Future[Observation], ProbeRequest] = {}
    # Cancelled probes take a moment to stop, and must not hold up the ones that replace them.
    with ThreadPoolExecutor(2 * jobs) as pool:
        try:
            while True:
                live = {r.commit: r for r in running.values() if not r.cancel.is_set()}
                before_step()
                step = planner.step(jobs, live)
                on_step(step)
                if step.need is None:
                    assert step.conclusion
                    return step.conclusion
                for commit in live.keys() - {*step.need.commits, *step.need.useful}:
                    live.pop(commit).cancel.set()
                wanted = [commit for commit in step.need.commits if commit not in live]
                for commit in wanted[: max(jobs - len(live), 0)]:
                    request = ProbeRequest(commit, step.exact[commit], step.purposes[commit])
                    running[pool.submit(probe, request)] = request
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    request = running.pop(future)
                    try:
                        planner.record(future.result())
                    except CancelledError:
                        if not request.cancel.is_set():
                            raise
        finally:
            for request in running.values():
                request.cancel.set()
