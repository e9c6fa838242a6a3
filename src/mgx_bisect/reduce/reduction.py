"""Shrinks a case's model while its failure stays the same, and stores the result as a case."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mgx_bisect.bisect.answers import Direction, Sought
from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.cases.kinds.comparing import InterfaceForm, NumbersForm
from mgx_bisect.cases.kinds.models import ModelForm
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.home import Home
from mgx_bisect.intake.draft import Draft
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.local import LabFactory, LocalLab
from mgx_bisect.lab.watcher import Watcher
from mgx_bisect.reduce import summary
from mgx_bisect.reduce.checked_test import TEST_FILE, checked_test
from mgx_bisect.reduce.formats.format import Written
from mgx_bisect.reduce.lookahead import Lookahead
from mgx_bisect.reduce.original import ONNX_TEXT, Original
from mgx_bisect.reduce.search import Candidate, ReductionSearch
from mgx_bisect.reduce.small_case import STAMP, SmallCase
from mgx_bisect.reduce.tries import AsInstalled, AtCommit, OutOfTimeError, Tries
from mgx_bisect.replays.replaying import Replays
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.search.reopening import reopen, standard_of
from mgx_bisect.setup.questions import resolve_aloud
from mgx_bisect.store.result import Reduced, Result
from mgx_bisect.text import short


@dataclass(frozen=True)
class ReductionRequest:
    name: str | None = None  # of the new case
    budget: float | None = None  # seconds for the tries
    test: bool = True


@dataclass(frozen=True)
class Reduction:
    reduced: Reduced
    folder: Path
    sentences: list[str]  # of the summary
    remains: list[str]
    nodes: tuple[int, int]  # before and after
    tries: int
    reused: int
    finished: bool
    wasted: int = 0  # tries that were begun early, and not needed


def reduce_case(case: str, where: Replays, request: ReductionRequest) -> Reduction:
    home, watcher = where.home, where.watcher
    (setup,) = where.setups([case])
    original = Original(_comparable(setup.case, has_good=False), home)
    small = SmallCase.of(original.case, request.name, home, setup.device.virtual_arch)
    place: AsInstalled | AtCommit
    if where.at is None:
        place = AsInstalled(where.installed.using(setup.settings))
    else:
        experiment = _prepared(setup.open(home, watcher), watcher)
        place = AtCommit(experiment, resolve_aloud(experiment.repository, where.at, watcher))
    tries = Tries(original, place, None, home, watcher, setup.settings.any_failure)
    return _reduce(tries, small, request, setup.device.virtual_arch)


def reduce_result(
    result: Result, home: Home, watcher: Watcher, lab: LabFactory, request: ReductionRequest
) -> Reduction:
    """The small case fails at the culprit and passes at its parent, or the reverse for a fix."""
    if not (result.culprit and result.parent):
        raise BadInputError(
            f"Run {result.run} ended {result.status}, so it has no culprit. "
            "Reduce its case with --at and a revision where it fails."
        )
    if result.sought is not Sought.FAILURE:
        raise BadInputError(f"Run {result.run} did not look for a failure of the case itself.")
    experiment = reopen(result, home, watcher, lab)
    original = Original(_comparable(experiment.case, has_good=True), home)
    regression = result.culprit, result.environment.get("architecture")
    small = SmallCase.of(original.case, request.name, home, *regression)
    bad, good = (
        AtCommit(_prepared(experiment, watcher), c) for c in (result.culprit, result.parent)
    )
    if result.direction is Direction.FIX:
        bad, good = good, bad
    standard = standard_of(result)
    tries = Tries(original, bad, good, home, watcher, result.settings.any_failure, standard)
    return _reduce(tries, small, request, result.virtual_gpu)


def reduce_run(
    result: Result,
    home: Home,
    watcher: Watcher,
    lab: LabFactory = LocalLab,
    *,
    name: str | None = None,
    budget: float | None = None,
) -> Reduced:
    """Raises `BadInputError` if the run's case cannot be reduced."""
    return reduce_result(result, home, watcher, lab, ReductionRequest(name, budget)).reduced


def _prepared(experiment: Experiment, watcher: Watcher) -> Experiment:
    experiment.prepare(Context(progress=lambda doing: watcher.working("", doing)))
    watcher.working("", None)
    return experiment


def _comparable(case: SelectedCase, has_good: bool) -> SelectedCase:
    """What was stored of the whole model says nothing of a part, so a passing commit must."""
    form = case.form
    if not (
        isinstance(form, InterfaceForm) or (isinstance(form, NumbersForm) and form.against != "ref")
    ):
        return case
    if not has_good:
        raise BadInputError(
            f"{case.name} is compared with results of its whole model, which a part does not have. "
            "Find its culprit with `mgx-bisect run`, and reduce that run by its number."
        )
    if isinstance(form, InterfaceForm):
        return case.changed(expected=())
    return case.changed(against="good", outputs=None)


def _reduce(
    tries: Tries, small: SmallCase, request: ReductionRequest, virtual_gpu: str | None
) -> Reduction:
    original, folder = tries.original, small.folder
    best, written, draft, finished = _smallest(tries, request.budget)
    draft.table |= {side: place.commit for side, place in tries.ends.items() if place.commit}
    draft.table |= {"arch": virtual_gpu} if virtual_gpu else {}
    remains = summary.remains(original, best, written, draft)
    sentences = [summary.shrinkage(original, best), _evidence(tries)]
    if not finished:
        sentences.append("The budget ran out. The same command goes on from here.")
    sentences.append(f"What remains of the original: {'; '.join(remains)}.")
    sentences.append(summary.privacy(original, best))
    if request.test and isinstance(original.form, ModelForm):
        sentences.append(checked_test(tries, best, draft, folder.name))
    draft.description = "A reduced model"
    small.write(draft, tries.home)
    sentences = list(filter(None, sentences))
    reduced = Reduced(
        case=folder.name,
        summary=" ".join(sentences),
        listing=written.listing,
        test=(folder / TEST_FILE).read_text() if TEST_FILE in draft.own else "",
        nodes=summary.nodes(best.graph, original.names(best)),
        files=_texts(folder) if written.listing and not summary.local_paths(draft) else {},
    )
    sizes = len(original.format.graph.nodes), len(best.graph.nodes)
    work = tries.made, tries.reused, finished, tries.wasted
    return Reduction(reduced, folder, sentences, remains, sizes, *work)


def _smallest(tries: Tries, budget: float | None) -> tuple[Candidate, Written, Draft, bool]:
    """With short cuts first. What they lead to must fail without them, or they are given up."""
    original, why = tries.original, ""
    deadline = None
    for exact in (False, True):
        tries.exact = exact
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: original.format)  # read while the original runs
            if not tries.learn():
                continue
        search = ReductionSearch(original.format, original.options, tries.verdict)
        if not search.start():
            why = "It fails in another way, or not at all, once it is written out anew."
            continue
        if deadline is None and budget is not None:
            deadline = time.monotonic() + budget
        finished = _shrink(search, tries, deadline)
        best, tries.doing = search.best, "confirming"
        written = original.written(best, final=True)
        draft = original.draft(best, written)
        with tries.case_of(draft, original.as_confirmed(draft.table)) as case:
            tally = tries.judge(case, tries.names(best), final=True)
        if tally.fails and tally.passes and not tries.flaky:
            tries.note_rate(tally)
            if not exact:
                tries.watcher.say("It does not always fail. Starting again, with more runs.")
                continue
        if tally.verdict is Verdict.BAD and tally.shown:
            if expect := original.form.expect:
                draft.table["expect"] = tries.failure.expectation(
                    expect, tally.shown, tries.names(best)
                )
            return best, written, draft, finished
        why = f"What it came down to is {tally.verdict} when it is run again. {tally.reason}"
        if not exact:
            tries.watcher.say(f"{why.strip()}\nStarting again, with no short cuts.")
    raise BadInputError(f"{original.case.name} cannot be reduced. {why}".strip())


def _shrink(search: ReductionSearch, tries: Tries, deadline: float | None) -> bool:
    """Whether it came to its end. Weights and names are replaced even if it did not."""
    tries.deadline = deadline
    with suppress(OutOfTimeError):
        if tries.jobs > 1:
            Lookahead(search, tries.jobs, tries.attempt, tries.accept).shrink()
        else:
            search.shrink()
        tries.deadline = None
        return True
    tries.deadline = None
    search.hide(thorough=False)
    return False


def _evidence(tries: Tries) -> str:
    where = f"at {short(tries.bad.commit)}" if tries.bad.commit else "on this MIGraphX"
    passes = f", and passes at {short(tries.good.commit)}" if tries.good else ""
    flaky = " The failure is flaky, so it may take several runs to show." * tries.flaky
    return f"It fails as the original does {where}{passes}.{flaky}"


def _texts(folder: Path) -> dict[str, str]:
    unused = [STAMP, TEST_FILE, *["model.onnx"] * (folder / ONNX_TEXT).exists()]
    paths = [path for path in sorted(folder.iterdir()) if path.name not in unused]
    plain = all(path.suffix in (".toml", ".onnxtxt", ".ir") for path in paths)
    return {path.name: path.read_text() for path in paths} if plain else {}
