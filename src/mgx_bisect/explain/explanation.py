"""Says where a culprit fails, what it changed, which hunks matter, and what a revert does."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from pydantic import BaseModel

from mgx_bisect.bisect.answers import Direction, Sought
from mgx_bisect.errors import BadInputError
from mgx_bisect.explain import changed_lines, frames, reverting
from mgx_bisect.explain.failing_run import FailingRun, NotRecordedError
from mgx_bisect.explain.hunk_search import Causes, HunkSearch, Leads
from mgx_bisect.explain.traces import divergence, trace
from mgx_bisect.explain.trials import (
    NoTimeLeftError,
    NotTracedError,
    TimeBudget,
    ending_of_failure,
    needs_kernels,
    trace_in,
    tracer,
)
from mgx_bisect.explain.value_finding import DifferingInstruction
from mgx_bisect.git.hunks import Hunk, hunks_between
from mgx_bisect.gpu.choice import device_for
from mgx_bisect.migraphx.build.backtrace import RecordedRun
from mgx_bisect.reports import findings
from mgx_bisect.search.affected import list_affected
from mgx_bisect.search.reopening import Rerun
from mgx_bisect.store.explanation import Hunks
from mgx_bisect.store.result import EXPLAINING_STOPPED, Result, Section
from mgx_bisect.text import clip_lines, duration, plain

DEFAULT_SECONDS = 180.0
_BACKTRACE_TITLE, _LINES_TITLE = "The backtrace", "The changed lines that ran"
_NEITHER_TITLE = "The backtrace and the lines that ran"
_TRACE_TITLE, _HUNKS_TITLE = "What the culprit changed", "The hunks"
_REVERT_TITLE, _HUNKS_REVERT_TITLE = "With the culprit reverted", "With only those hunks reverted"
_VALUES_TITLE = "The first instruction whose output differs"
_LAST_LINES = 3


class Explanation(BaseModel):
    version: int = 1
    run: int
    culprit: str
    parent: str
    differs_after: list[str] = []  # a pass, and then the passes inside it
    throws_in: list[str] = []
    diff: str = ""
    instruction: DifferingInstruction | None = None  # the first whose output differs
    virtual_gpu: str | None = None  # its architecture, if the GPU was the virtual one
    revert: str | None = None  # the outcome of `reverting.revert`
    sections: list[Section] = []
    hunks: Hunks | None = None
    revert_of_hunks: str | None = None  # likewise, tried where the whole revert decides nothing
    patch: str | None = None  # the file of a revert that cures
    backtrace: list[frames.MarkedFrame] = []  # the innermost first
    lines_run: dict[str, list[int]] = {}  # the changed ones, by file
    finished: bool = True  # False if the budget was spent first


def require_culprit(result: Result) -> Result:
    if not (result.culprit and result.parent):
        raise BadInputError(f"Run {result.run} ended {result.status}, so it has no culprit.")
    return result


def explain(
    rerun: Rerun,
    *,
    revert: bool,
    hunks: bool,
    budget: float | None = None,
    show: Callable[[Section], None] | None = None,
) -> Explanation:
    """Each finding is added to the run's result, and given to `show`, as soon as it is known."""
    result = rerun.result
    found = Explanation(run=result.run, culprit=str(result.culprit), parent=str(result.parent))
    found.virtual_gpu = device_for(rerun.experiment.toolchain).virtual_arch
    seconds = DEFAULT_SECONDS if budget is None else budget
    explainer = _Explainer(rerun, found, TimeBudget(seconds), show)
    result.remove(EXPLAINING_STOPPED)
    try:
        leads = explainer.record()
        if passes := explainer.trace_passes():
            explainer.compare_values(passes)
        leads = replace(leads, passes=[*found.differs_after, *found.throws_in])
        causes = explainer.find_hunks(leads) if hunks else None
        if revert or hunks:
            explainer.revert(causes)
    except NoTimeLeftError:
        found.finished = False
        flag = " --hunks" if hunks else " --revert" if revert else ""
        text = (
            f"Its budget of {duration(seconds)} is spent. `mgx-bisect explain {result.run}{flag}` "
            "goes on from here, and --budget gives it longer."
        )
        explainer.store(Section(title=EXPLAINING_STOPPED, text=text))
    return found


@dataclass(frozen=True)
class _Explainer:
    rerun: Rerun
    found: Explanation
    budget: TimeBudget
    show: Callable[[Section], None] | None

    @cached_property
    def _hunks(self) -> list[Hunk]:
        return hunks_between(
            self.rerun.experiment.repository, self.found.parent, self.found.culprit
        )

    @property
    def _failing_side(self) -> str:
        """The mark, in the culprit's diff, of the lines of the commit that fails."""
        return "+" if self.rerun.result.direction is Direction.BREAK else "-"

    def _titled(self, title: str) -> str:
        return f"{title}, on a virtual {arch}" if (arch := self.found.virtual_gpu) else title

    def _add(self, title: str, text: str, code: str = "") -> None:
        self.store(Section(title=self._titled(title), text=text, code=code))
        if code and not self.show and title in (_BACKTRACE_TITLE, _LINES_TITLE):
            # As a step of `run`, whose answer has no room for them.
            self.rerun.workspace.say(f"{title}: {text}\n{code}")

    def store(self, section: Section) -> None:
        self.found.sections.append(section)
        self.rerun.result.add(section)
        self.rerun.save()
        if self.show:
            self.show(section)

    def record(self) -> Leads:
        """First on the build as it is, since to give it line tables takes a compiler."""
        if self.rerun.result.sought is not Sought.FAILURE:
            return Leads()
        failing, run = FailingRun(self.rerun, self.budget), None
        files = frozenset(hunk.path_on(self._failing_side) for hunk in self._hunks)
        hangs = ending_of_failure(self.rerun) == "timed out"
        self.rerun.result.remove(self._titled(_NEITHER_TITLE))
        try:
            if not failing.is_sliced:
                run = failing.record()
                raise NotRecordedError("only a slice has line tables, and this search had none")
            if not (hangs or failing.is_stored(files)):
                self._tell_early(run := failing.record())
            run = failing.record(files)
            if not run.lines:
                raise NotRecordedError("no source that ran has line tables")
        except NotRecordedError as error:
            if run:
                self._add_backtrace(run)
            self._add(_LINES_TITLE if run else _NEITHER_TITLE, f"They were not recorded: {error}.")
            return Leads(sliced_files=failing.compiled_files)
        self._add_backtrace(run)
        return self._add_lines(run, failing.compiled_files)

    def _tell_early(self, run: RecordedRun) -> None:
        """It is stored in full, and said in brief, since one with lines is to follow."""
        if not run.backtrace:
            return
        stack = self.found.backtrace = frames.marked(run.backtrace, self._hunks, self._failing_side)
        text, code = frames.described(run.backtrace.event, stack)
        self.rerun.result.add(Section(title=self._titled(_BACKTRACE_TITLE), text=text, code=code))
        self.rerun.save()
        self.rerun.workspace.say(f"It fails in {frames.in_brief(stack)}.")

    def _add_backtrace(self, run: RecordedRun) -> None:
        if not run.backtrace:
            why = "no process of the build crashed, or threw an exception that the case printed"
            self._add(_BACKTRACE_TITLE, f"There is none: {why} ({run.ending}).")
            return
        self.found.backtrace = frames.marked(run.backtrace, self._hunks, self._failing_side)
        self._add(_BACKTRACE_TITLE, *frames.described(run.backtrace.event, self.found.backtrace))

    def _add_lines(self, run: RecordedRun, compiled: frozenset[str]) -> Leads:
        hunks, side = self._hunks, self._failing_side
        stack = run.backtrace.frames if run.backtrace else []
        on_the_stack = {hunk for frame in stack for hunk, _ in frames.touching(frame, hunks, side)}
        changes = list(changed_lines.changes_that_ran(hunks, side, run.lines, compiled))
        for each in changes:
            self.found.lines_run.setdefault(each.path, []).extend(each.numbers)
        changes.sort(key=lambda each: each.hunk not in on_the_stack)
        self._add(_LINES_TITLE, *changed_lines.described(changes, len(hunks)))
        return Leads({each.hunk for each in changes}, on_the_stack, sliced_files=compiled)

    def trace_passes(self) -> trace.Trace | None:
        """The good side's, if both get through their passes and so may have a program to run."""
        found, kernels = self.found, needs_kernels(self.rerun)
        runs = {
            side: self.budget.runs(tracer(self.rerun, commit, kernels, trace=True))[0]
            for side, commit in {"parent": found.parent, "culprit": found.culprit}.items()
        }
        try:
            parent, culprit = (
                trace.read(trace_in(run, side), bool(run.exit_code)) for side, run in runs.items()
            )
        except NotTracedError as error:
            self._add(_TRACE_TITLE, str(error))
            return None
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
        good = parent if self.rerun.result.direction is Direction.BREAK else culprit
        return good if parent.steps and culprit.steps and not found.throws_in else None

    def compare_values(self, passes: trace.Trace) -> None:
        rerun = self.rerun
        is_failure = rerun.result.sought is Sought.FAILURE
        hangs = ending_of_failure(rerun) == "timed out"
        if not is_failure or hangs or rerun.experiment.case.form.measured():
            return
        from mgx_bisect.explain.wrong_values import ValueSearch

        try:
            if finding := ValueSearch(rerun, self.budget, passes).run():
                self.found.instruction = finding.instruction
                self._add(_VALUES_TITLE, finding.text, finding.code)
        except NotTracedError as error:
            self._add(_VALUES_TITLE, str(error))

    def find_hunks(self, leads: Leads) -> Causes | None:
        found, result = self.found, self.rerun.result

        def keep(causes: Causes) -> None:
            found.hunks = result.hunks = causes.described()
            result.remove(self._titled(_HUNKS_TITLE))
            self.rerun.save()

        try:
            keep(causes := HunkSearch(self.rerun, self._hunks, leads, self.budget, keep).run())
        except BadInputError as error:
            found.hunks = result.hunks = None
            self._add(_HUNKS_TITLE, f"They cannot be told apart. {error}")
            return None
        finally:
            if found.hunks and self.show:
                self.show(findings.hunks_section(result))
        # A backport or a revert now counts by these hunks alone.
        rerun = self.rerun.beyond_the_pair()
        list_affected(result, rerun.experiment, rerun.oracle_of_ends())
        self.rerun.save()
        return causes

    def revert(self, causes: Causes | None) -> None:
        found, result = self.found, self.rerun.result
        rerun = self.rerun.beyond_the_pair()
        reverted = reverting.revert(rerun, self.budget)
        found.revert, result.revert = reverted.outcome, reverted.cure or result.revert
        may_help = not (reverted.is_decisive or result.hunks or causes)
        text = reverted.text
        if may_help and reverted.outcome == "does-not-apply":
            text += " `explain --hunks` reverts only the lines that matter."
        self._add(_REVERT_TITLE, text)
        undecided = None if reverted.is_decisive else causes
        if partly := undecided and reverting.revert_hunks(rerun, undecided, self.budget):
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
