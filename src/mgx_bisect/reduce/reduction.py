"""Shrinks a case's model while its failure stays the same, and stores the result as a case."""

from dataclasses import dataclass, replace
from pathlib import Path

from mgx_bisect.bisect.answers import Sought
from mgx_bisect.bisect.sampling import Standard
from mgx_bisect.cases.kinds.comparing import InterfaceForm, NumbersForm
from mgx_bisect.cases.kinds.models import ModelForm
from mgx_bisect.cases.library import STAMP
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.lab.observer import Observer
from mgx_bisect.reduce import summary
from mgx_bisect.reduce.checked_test import TEST_FILE, checked_test
from mgx_bisect.reduce.completing import add_expectation, add_host_form
from mgx_bisect.reduce.leftovers import leftovers
from mgx_bisect.reduce.original import ONNX_TEXT, Original
from mgx_bisect.reduce.shrinking import Smallest, shrink
from mgx_bisect.reduce.sides import Sides
from mgx_bisect.reduce.small_case import SmallCase
from mgx_bisect.reduce.tries import TryCount, names_in
from mgx_bisect.replays.replaying import Replays
from mgx_bisect.search.reopening import Rerun, standard_of
from mgx_bisect.setup.without_values import without_values
from mgx_bisect.store.result import Reduced, Result, Withheld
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
    nodes_before: int
    nodes_after: int
    tries: TryCount
    finished: bool
    withheld: Withheld


def reduce_case(case: str, where: Replays, request: ReductionRequest) -> Reduction:
    home = where.workspace.home
    (setup,) = where.setups([case])
    original = Original(_comparable(setup.case, has_good=False), home)
    virtual_gpu = setup.device.virtual_arch
    small = SmallCase.of(original.case, request.name, home, virtual_gpu)
    (observer,) = where.observers([setup])
    failing = replace(observer.with_case(original.case), exact=False, kernels=True)
    if plain := without_values(failing, setup.settings.any_failure):
        original = Original(plain.case, home)
    sides = Sides(observer.with_case(original.case))
    smallest = shrink(original, sides, Standard(), setup.settings.any_failure, request.budget)
    if where.at is None:
        smallest.draft.table["bad"] = where.installed.install.revision
    return _store(original, sides, smallest, small, request, virtual_gpu)


def require_reducible(result: Result) -> Result:
    if not (result.culprit and result.parent):
        raise BadInputError(
            f"Run {result.run} ended {result.status}, so it has no culprit. "
            "Reduce its case with --at and a revision where it fails."
        )
    if result.sought is not Sought.FAILURE:
        raise BadInputError(f"Run {result.run} did not look for a failure of the case itself.")
    return result


def reduce_run(rerun: Rerun, request: ReductionRequest) -> Reduction:
    """The small case fails at the culprit and passes at its parent, or the reverse for a fix.

    It is added to the run's result.
    """
    result, home = require_reducible(rerun.result), rerun.workspace.home
    original = Original(_comparable(rerun.experiment.case, has_good=True), home)
    architecture = result.environment.get("architecture")
    small = SmallCase.of(original.case, request.name, home, result.culprit, architecture)
    experiment = rerun.experiment.with_case(original.case)
    experiment.prepare()
    good, bad = result.good_and_bad
    sides = Sides(Observer(experiment, bad), Observer(experiment, good))
    any_failure = result.settings.any_failure
    smallest = shrink(original, sides, standard_of(result), any_failure, request.budget)
    reduction = _store(original, sides, smallest, small, request, result.virtual_gpu)
    latest = rerun.workspace.store.result(result.run)  # `explain` may have added to it meanwhile
    latest.reduced, latest.withheld = reduction.reduced, reduction.withheld
    rerun.workspace.store.save(latest)
    return reduction


def _comparable(case: SelectedCase, has_good: bool) -> SelectedCase:
    """What was stored of the whole model says nothing of a part, so a passing commit must."""
    form = case.form
    of_whole = isinstance(form, NumbersForm) and form.against in ("good", "stored")
    if not (of_whole or isinstance(form, InterfaceForm)):
        return case
    if not has_good:
        raise BadInputError(
            f"{case.name} is compared with results of its whole model, which a part does not have. "
            "Find its culprit with `mgx-bisect run`, and reduce that run by its number."
        )
    if isinstance(form, InterfaceForm):
        return case.changed(expected=())
    return case.changed(against="good", outputs=None)


def _store(
    original: Original,
    sides: Sides,
    smallest: Smallest,
    small: SmallCase,
    request: ReductionRequest,
    virtual_gpu: str | None,
) -> Reduction:
    best, written, draft = smallest.candidate, smallest.written, smallest.draft
    folder = small.folder
    draft.table |= {name: side.commit for name, side in sides.by_name.items() if side.commit}
    if virtual_gpu:
        draft.table["arch"] = virtual_gpu
    sentences = [summary.shrinkage(original, best), _evidence(sides, smallest.judge.flaky)]
    if not smallest.finished:
        sentences.append("The budget ran out. The same command goes on from here.")
    untested, of_test = replace(draft, table=dict(draft.table), own=dict(draft.own)), ""
    if request.test and isinstance(original.form, ModelForm):
        names = names_in(original, best)
        title = "reduced" if request.name is None else folder.name  # by default it has the model's
        of_test = checked_test(sides, smallest.judge.failure, names, draft, title)
    draft.description = "A reduced model"
    add_expectation(draft, sides, smallest)
    with_host, of_host = add_host_form(draft, sides, smallest.shown)
    small.write(with_host, sides.workspace.home)
    left = leftovers(original, best, written, folder)
    remains = list(summary.remains(original, best, written, untested, left))
    sentences.append(f"What remains of the original: {'; '.join(remains)}.")
    sentences += filter(None, (summary.privacy(left.withheld), of_test, of_host))
    reduced = Reduced(
        case=folder.name,
        summary=" ".join(sentences),
        listing=written.listing,
        test=(folder / TEST_FILE).read_text() if TEST_FILE in draft.own else "",
        nodes=summary.nodes(best.graph, original.names(best)),
        files=_texts(folder) if written.listing and not summary.local_paths(draft) else {},
    )
    return Reduction(
        reduced,
        folder,
        sentences,
        remains,
        nodes_before=len(original.format.graph.nodes),
        nodes_after=len(best.graph.nodes),
        tries=smallest.tries,
        finished=smallest.finished,
        withheld=left.withheld,
    )


def _evidence(sides: Sides, flaky: bool) -> str:
    passes = f", and passes at {short(sides.good.commit)}" if sides.good else ""
    text = f"It fails as the original does {sides.where_it_fails}{passes}."
    return f"{text} The failure is flaky, so it may take several runs to show." if flaky else text


def _texts(folder: Path) -> dict[str, str]:
    unused = [STAMP, TEST_FILE]
    if (folder / ONNX_TEXT).exists():
        unused.append("model.onnx")
    paths = [path for path in sorted(folder.iterdir()) if path.name not in unused]
    plain = all(path.suffix in (".toml", ".onnxtxt", ".ir") for path in paths)
    return {path.name: path.read_text() for path in paths} if plain else {}
