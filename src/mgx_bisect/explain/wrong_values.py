"""Names the first instruction whose output differs. Import it late: NumPy is slow to load."""

from collections.abc import Iterator
from dataclasses import dataclass

from mgx_bisect.explain.traces import evaluation
from mgx_bisect.explain.traces.evaluation import ALL_VALUES, SUMMARIES, Executed, ValueTrace
from mgx_bisect.explain.traces.first_difference import COARSE_FLOATS, Parting, RunPair, paired
from mgx_bisect.explain.traces.trace import Trace
from mgx_bisect.explain.trials import NotTracedError, TimeBudget, trace_in, tracer
from mgx_bisect.explain.value_finding import DifferingInstruction, ValueFinding
from mgx_bisect.search.reopening import Rerun
from mgx_bisect.text import clip, count

_MOST_VALUES = 3_000_000  # that a trace is to print
_MOST_EARLIER = 5
_LONGEST_LINE = 300
_ONLY_SUMMARIES = (
    "The trace has only each output's first and last five values and its statistics, since all "
    "values would be too many."
)


@dataclass(frozen=True)
class ValueSearch:
    rerun: Rerun
    budget: TimeBudget
    passes: Trace  # of the commit that passes the case

    def _trace(self, commit: str, level: int, nth: int = 0) -> ValueTrace:
        observer = tracer(self.rerun, commit, kernels=True, trace_values=level)
        run = self.budget.runs(observer, at_least=nth + 1)[nth]
        side = self._side(commit)
        if run.timed_out or run.void:
            raise NotTracedError(f"The {side} could not be traced: {run.void or run.ending}.")
        return evaluation.read(trace_in(run, side), level)

    def _side(self, commit: str) -> str:
        return "culprit" if commit == self.rerun.result.culprit else "parent"

    def run(self) -> ValueFinding | None:
        """Nothing if the failing run evaluates no program."""
        good, bad = self.rerun.result.good_and_bad
        wording = ValueWording(self._side(good), self._side(bad))
        failing = self._trace(bad, SUMMARIES)
        if failing.unfinished:
            return wording.ended_in(failing.unfinished)
        if not failing.evaluations:
            return None
        level = ALL_VALUES if failing.size <= _MOST_VALUES else SUMMARIES
        passing = self._trace(good, level)
        if level == ALL_VALUES:
            failing = self._trace(bad, level)
        types = self.passes.types_among(COARSE_FLOATS)
        pairs = paired(passing, failing, types)
        if not (found := partings(pairs)):
            return wording.nothing(pairs, level)
        # A script may draw new inputs for each run, and then everything differs.
        again = self._trace(good, level, nth=1)
        if partings(paired(passing, again, types)):
            return wording.unsteady()
        return wording.found(found, pairs, level)


def partings(pairs: list[RunPair]) -> dict[bool, Parting]:
    """The first on the GPU and the first on the host, by whether it is the GPU."""
    found: dict[bool, Parting] = {}
    for pair in pairs:
        if pair.bad.on_gpu not in found and (parting := pair.parting()):
            found[pair.bad.on_gpu] = parting
    return found


@dataclass(frozen=True)
class ValueWording:
    good: str  # "parent" or "culprit"
    bad: str

    def ended_in(self, step: Executed) -> ValueFinding:
        text = f"At the {self.bad}, the traced run ends in {step.name}, so no values were compared."
        return ValueFinding(text, clip(step.text, _LONGEST_LINE))

    def unsteady(self) -> ValueFinding:
        return ValueFinding(
            f"It cannot be told: two runs at the {self.good} differ from each other. If the case "
            "makes random inputs, give it a fixed seed."
        )

    def nothing(self, pairs: list[RunPair], level: int) -> ValueFinding:
        if not pairs:
            return ValueFinding(
                f"It cannot be told: the {self.good} traced no run to compare with."
            )
        share = max(pair.tolerance for pair in pairs)
        text = (
            f"None was found: no outputs that can be compared differ by more than {share:.2%} and "
            "lead to a different result. The error may be smaller, lie outside the program or in a "
            "shape, or be a race that tracing hides."
        )
        return ValueFinding(f"{text} {_ONLY_SUMMARIES}" if level == SUMMARIES else text)

    def found(self, found: dict[bool, Parting], pairs: list[RunPair], level: int) -> ValueFinding:
        first = found.get(True) or found[False]
        sentences = [
            f"It is {first.bad.label}, {first.bad.name}. At the {self.bad}, {first.how}.",
            *self._causes(first),
        ]
        if False in found and any(pair.bad.on_gpu for pair in pairs):
            sentences.append(
                f"The reference target's run differs too, from {found[False].bad.name}."
                if True in found
                else "That is in the reference target's run. The GPU's outputs are the same."
            )
        if level == SUMMARIES:
            sentences.append(f"{_ONLY_SUMMARIES} An earlier difference may not show in those.")
        sides = {self.good: first.good, self.bad: first.bad}
        instruction = DifferingInstruction(
            name=first.bad.name,
            parent=sides["parent"].text,
            culprit=sides["culprit"].text,
            difference=first.how,
            same_inputs=first.same_inputs,
            all_values=level == ALL_VALUES,
        )
        return ValueFinding(" ".join(sentences), self._listing(first), instruction)

    def _causes(self, first: Parting) -> Iterator[str]:
        if first.same_inputs:
            yield f"The {self.good} has the same instruction, and its traced inputs agree."
        elif first.good.kind != first.bad.kind:
            yield f"In its place the {self.good} has {first.good.name}."
        if first.constant_differs:
            yield "A constant that it takes differs too."
        if earlier := len(first.only_good) + len(first.only_bad):
            yield (
                f"The error may begin before it, in {count(earlier, 'instruction')} that only one "
                "of the programs has."
            )

    def _listing(self, first: Parting) -> str:
        steps = {
            self.good: [*first.only_good[-_MOST_EARLIER:], first.good],
            self.bad: [*first.only_bad[-_MOST_EARLIER:], first.bad],
        }
        marks = {"parent": "-", "culprit": "+"}
        lines = (f"{mark} {step.text}" for side, mark in marks.items() for step in steps[side])
        return "\n".join(clip(line, _LONGEST_LINE) for line in lines)
