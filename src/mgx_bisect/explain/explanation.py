"""Says what a culprit changed, which of its hunks matter, and what reverting it does."""

from dataclasses import dataclass

from pydantic import BaseModel

from mgx_bisect.bisect.observations import Stage
from mgx_bisect.errors import BadInputError
from mgx_bisect.explain import reverting
from mgx_bisect.explain.hunk_search import Causes, HunkSearch
from mgx_bisect.explain.traces import divergence, trace
from mgx_bisect.gpu.choice import device_for
from mgx_bisect.lab.observer import Observer
from mgx_bisect.search.affected import list_affected
from mgx_bisect.search.reopening import Rerun
from mgx_bisect.store.explanation import Hunks
from mgx_bisect.store.result import EXPLAINING_STOPPED, Result, Section
from mgx_bisect.text import clip_lines, plain

_TRACE_TITLE, _HUNKS_TITLE = "What the culprit changed", "The hunks"
_REVERT_TITLE, _HUNKS_REVERT_TITLE = "With the culprit reverted", "With only those hunks reverted"
_TRACING_SLOWS_BY = 4
_LAST_LINES = 3


class Explanation(BaseModel):
    version: int = 1
    run: int
    culprit: str
    parent: str
    differs_after: list[str] = []  # a pass, and then the passes inside it
    throws_in: list[str] = []
    diff: str = ""
    virtual_gpu: str | None = None  # its architecture, if the GPU was the virtual one
    revert: str | None = None  # the outcome of `reverting.revert`
    sections: list[Section] = []
    hunks: Hunks | None = None
    revert_of_hunks: str | None = None  # likewise, tried where the whole revert decides nothing
    patch: str | None = None  # the file of a revert that cures


def require_culprit(result: Result) -> Result:
    if not (result.culprit and result.parent):
        raise BadInputError(f"Run {result.run} ended {result.status}, so it has no culprit.")
    return result


def explain(rerun: Rerun, *, revert: bool, hunks: bool) -> Explanation:
    """What is found is also added to the run's result, so that its reports have it."""
    result = rerun.result
    found = Explanation(run=result.run, culprit=str(result.culprit), parent=str(result.parent))
    found.virtual_gpu = device_for(rerun.experiment.toolchain).virtual_arch
    explainer = _Explainer(rerun, found)
    result.remove(EXPLAINING_STOPPED)
    explainer.trace()
    causes = explainer.find_hunks() if hunks else None
    if revert or hunks:
        explainer.revert(causes)
    return found


@dataclass(frozen=True)
class _Explainer:
    """Stores each finding as it comes, since the next may be hours away."""

    rerun: Rerun
    found: Explanation

    def _titled(self, title: str) -> str:
        return f"{title}, on a virtual {arch}" if (arch := self.found.virtual_gpu) else title

    def _add(self, title: str, text: str, code: str = "") -> None:
        section = Section(title=self._titled(title), text=text, code=code)
        self.found.sections.append(section)
        self.rerun.result.add(section)
        self.rerun.save()

    def trace(self) -> None:
        found, case = self.found, self.rerun.experiment.case
        traced = case.changed(trace=True, timeout=case.form.timeout * _TRACING_SLOWS_BY)
        experiment = self.rerun.experiment.with_case(traced)
        experiment.prepare()
        runs = {
            side: Observer(experiment, commit, "tracing").runs()[0]
            for side, commit in {"parent": found.parent, "culprit": found.culprit}.items()
        }
        for side, run in runs.items():
            if run.stage is not Stage.RUN or not run.attachment:
                why = run.void or f"its {run.stage} step ended with {run.ending}"
                self._add(_TRACE_TITLE, f"The {side} could not be traced: {why}.")
                return
        parent, culprit = (trace.read(run.attachment, bool(run.exit_code)) for run in runs.values())
        sentences, code = [], []
        for each in divergence.find(parent, culprit):
            name = " > ".join(each.path)
            if each.throws:
                run = runs[each.throws]
                found.throws_in = list(each.path)
                sentences.append(f"At the {each.throws}, the run ends in {name} ({run.ending}).")
                code += clip_lines(plain(run.output)).strip().splitlines()[-_LAST_LINES:]
            else:
                found.differs_after, found.diff = list(each.path), each.diff
                sentences.append(_differs(name, each))
                code.append(each.diff)
        text = " ".join(sentences) or _alike(len(parent.steps), len(culprit.steps))
        self._add(_TRACE_TITLE, text, "\n".join(code))

    def find_hunks(self) -> Causes | None:
        found, result = self.found, self.rerun.result
        try:
            causes = HunkSearch(self.rerun, [*found.differs_after, *found.throws_in]).run()
        except BadInputError as error:
            self._add(_HUNKS_TITLE, f"They cannot be told apart. {error}")
            return None
        found.hunks = result.hunks = causes.described()
        result.remove(self._titled(_HUNKS_TITLE))
        self.rerun.save()
        # A backport or a revert now counts by these hunks alone.
        rerun = self.rerun.beyond_the_pair()
        list_affected(result, rerun.experiment, rerun.oracle_of_ends())
        self.rerun.save()
        return causes

    def revert(self, causes: Causes | None) -> None:
        found, result = self.found, self.rerun.result
        rerun = self.rerun.beyond_the_pair()
        reverted = reverting.revert(rerun)
        found.revert, result.revert = reverted.outcome, reverted.cure or result.revert
        may_help = not (reverted.is_decisive or result.hunks or causes)
        text = reverted.text
        if may_help and reverted.outcome == "does-not-apply":
            text += " `explain --hunks` reverts only the lines that matter."
        self._add(_REVERT_TITLE, text)
        partly = causes and not reverted.is_decisive and reverting.revert_hunks(rerun, causes)
        if partly:
            reverted = partly
            found.revert_of_hunks, result.revert = reverted.outcome, reverted.cure
            self._add(_HUNKS_REVERT_TITLE, reverted.text)
        found.patch = reverted.cure.file if reverted.cure else None


def _differs(name: str, found: divergence.Divergence) -> str:
    if name == "parse_onnx":
        return "The programs differ as soon as the model is parsed (- parent, + culprit)."
    only = f", which only the {found.only} runs" if found.only else ""
    early = " No pass runs before it, so what it was given may differ too." if found.first else ""
    return f"The programs first differ after {name}{only} (- parent, + culprit).{early}"


def _alike(parent: int, culprit: int) -> str:
    if not (parent or culprit):
        return "The case runs no MIGraphX pass, so the change is not in one."
    if not (parent and culprit):
        return f"At the {'parent' if culprit else 'culprit'}, the run ends before the first pass."
    counts = f" The parent runs {parent} and the culprit {culprit}." if parent != culprit else ""
    return (
        f"The programs are the same after every pass that both run.{counts} The change is in "
        "what a trace does not show, such as an operator, a kernel, a large literal or an API."
    )
