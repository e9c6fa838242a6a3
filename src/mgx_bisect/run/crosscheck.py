"""For a case with two forms and no --target: checks on the GPU what the host form found."""

from collections.abc import Callable

from mgx_bisect.bisect.answers import Found, Question, Status
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.errors import Error
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.search import rocm_selection
from mgx_bisect.search.searcher import Searcher
from mgx_bisect.setup.arguments import Setup
from mgx_bisect.store.result import Result, Section
from mgx_bisect.text import short

TITLE = "Host and GPU"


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
    good, bad = result.good_and_bad
    graph = Graph({result.culprit: (result.parent,), result.parent: ()})
    host.workspace.say(
        f"The host form blames {short(result.culprit)}. Testing it and its parent on a GPU."
    )
    try:
        settings = on_gpu().settings
        experiment = on_gpu().open(host.workspace)
        question = Question(graph, bad, good, confidence=settings.confidence)
        outcome = rocm_selection.search(Searcher(settings), experiment, question)
    except Error as error:
        return alone(f"the GPU form could not be tested. {error}")
    tallies = outcome.tallies
    names = {result.culprit: short(result.culprit), result.parent: "its parent"}
    seen = " and ".join(f"{names[c]} is {tallies[c].verdict}" for c in names if c in tallies)
    if isinstance(outcome.conclusion, Found):
        where = f"{experiment.toolchain.arch}"
        text = f"The search used the host form. The GPU form agrees: on {where}, {seen}."
        return Section(title=TITLE, text=text), False
    if not all(tally.verdict.testable for tally in tallies.values()):
        return alone(f"on the GPU, {seen}.")
    text = (
        f"The host form blames {short(result.culprit)} (run {result.run}), but the GPU form "
        f"disagrees: on {experiment.toolchain.arch}, {seen}."
    )
    return Section(title=TITLE, text=text), True
