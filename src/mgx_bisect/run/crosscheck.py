"""Checks on the GPU what a host form found."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from mgx_bisect.bisect.answers import Direction, Found, Question, Status
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.errors import Error
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.search import rocm_selection
from mgx_bisect.search.journal import CommitLog
from mgx_bisect.search.searcher import Searcher
from mgx_bisect.setup.arguments import Setup
from mgx_bisect.store.result import Result, Section
from mgx_bisect.text import short

TITLE = "Host and GPU"


@dataclass(frozen=True)
class PairOnGpu:
    agrees: bool
    testable: bool
    seen: str  # as a clause
    logs: Mapping[str, CommitLog]


def ask_gpu(
    searcher: Searcher, gpu: Experiment, culprit: str, parent: str, direction: Direction
) -> PairOnGpu:
    """Test the commit that a host form blames, and its parent."""
    subject = gpu.repository.commits([culprit])[culprit].subject.rstrip(".")
    gpu.workspace.say(
        f"The host form blames {short(culprit)} {subject}. "
        "Testing it and its parent with the GPU form."
    )
    good, bad = (parent, culprit) if direction is Direction.BREAK else (culprit, parent)
    graph = Graph({culprit: (parent,), parent: ()})
    question = Question(graph, bad, good, confidence=searcher.settings.confidence)
    outcome = rocm_selection.search(searcher, gpu, question)
    tallies, names = outcome.tallies, {culprit: short(culprit), parent: "its parent"}
    seen = " and ".join(f"{names[c]} is {tallies[c].verdict}" for c in names if c in tallies)
    return PairOnGpu(
        agrees=isinstance(outcome.conclusion, Found),
        testable=all(tally.verdict.testable for tally in tallies.values()),
        seen=f"on {'a virtual ' if gpu.case.virtual else ''}{gpu.toolchain.arch}, {seen}",
        logs=outcome.logs,
    )


def check_on_gpu(
    host: Experiment, result: Result, on_gpu: Callable[[], Setup]
) -> tuple[Section, bool]:
    """What the GPU form says of a result of the host form, and whether to search on the GPU."""

    def alone(why: str) -> tuple[Section, bool]:
        return Section(title=TITLE, text=f"This rests on the host form alone: {why}"), False

    if result.status is Status.NOT_REPRODUCED and host.lab.architectures():
        text = f"The host form does not show the failure (run {result.run})."
        return Section(title=TITLE, text=text), True
    if not (result.culprit and result.parent):
        return alone(
            "it gave no culprit to test on a GPU. --target gpu or --gpu virtual searches there."
        )
    if result.provisional:
        return alone("--quick stops before the GPU.")
    if not host.lab.architectures():
        return alone("no GPU was found. --gpu virtual searches the GPU form without one.")
    try:
        setup = on_gpu()
        experiment = setup.open(host.workspace)
        pair = ask_gpu(
            Searcher(setup.settings), experiment, result.culprit, result.parent, result.direction
        )
    except Error as error:
        return alone(f"the GPU form could not be tested. {error}")
    if pair.agrees:
        text = f"The search used the host form. The GPU form agrees: {pair.seen}."
        return Section(title=TITLE, text=text), False
    if not pair.testable:
        return alone(f"{pair.seen}.")
    text = (
        f"The host form blames {short(result.culprit)} (run {result.run}), but the GPU form "
        f"disagrees: {pair.seen}."
    )
    return Section(title=TITLE, text=text), True
