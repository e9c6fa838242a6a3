"""Finds the instruction at which the values of two runs of a program part.

The programs may differ, so a value that the other run has nowhere is no proof: it may be a new
intermediate. It is suspect only if the values that follow from it differ too, up to an output.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property

from mgx_bisect.explain.traces.evaluation import Evaluation, Executed, Holding, ValueTrace

# The share of a value that rounding can explain, by the coarsest type in a program.
_ROUNDING = {"half": 1e-2, "int8": 2e-2, "uint8": 2e-2, "bf16": 6e-2, "fp8": 2e-1}
_FINEST = 1e-4
_QUANTIZED = ("int8", "uint8")  # scratch has these types too, so they count only in results
COARSE_FLOATS = _ROUNDING.keys() - _QUANTIZED


@dataclass(frozen=True)
class Parting:
    good: Executed
    bad: Executed
    how: str  # such as "value 0 is 2, not 1"
    same_inputs: bool = False  # and the same operator
    constant_differs: bool = False  # one of its inputs
    # Earlier instructions that lead to these, and have nothing to be compared with.
    only_good: list[Executed] = field(default_factory=list)
    only_bad: list[Executed] = field(default_factory=list)


@dataclass(frozen=True)
class RunPair:
    good: Evaluation
    bad: Evaluation
    inner_types: Collection[str] = ()  # a fused kernel may round to a type that no result has

    @cached_property
    def _types(self) -> set[str]:
        results = (*self.good.results, *self.bad.results)
        return {*self.inner_types, *(tensor.type for step in results for tensor in step.tensors)}

    @cached_property
    def tolerance(self) -> float:
        coarse = (n for name, n in _ROUNDING.items() for t in self._types if t.startswith(name))
        return max(coarse, default=_FINEST)

    def _tolerances(self, step: Executed) -> list[float]:
        """Whole numbers are exact, unless they may have been rounded from others."""
        exact = self._types.isdisjoint(_QUANTIZED)
        return [0 if exact and tensor.is_whole else self.tolerance for tensor in step.tensors]

    def _are_alike(self, good: Executed, bad: Executed) -> bool:
        parts = zip(good.tensors, bad.tensors, self._tolerances(good), strict=False)
        return good.sizes == bad.sizes and all(a.is_like(b, share) for a, b, share in parts)

    def _how(self, good: Executed, bad: Executed) -> str:
        parts = zip(good.tensors, bad.tensors, self._tolerances(good), strict=False)
        return next(filter(None, (a.difference(b, share) for a, b, share in parts)), "")

    def _is_same_input(self, good: Executed, bad: Executed) -> bool:
        if good.printed and bad.printed:
            return self._are_alike(good, bad)
        return good.holds is not Holding.UNKNOWN and good.kind == bad.kind

    def _have_same_inputs(self, good: Executed, bad: Executed) -> bool:
        same = map(self._is_same_input, good.inputs, bad.inputs)
        return len(good.inputs) == len(bad.inputs) and all(same)

    @cached_property
    def _twins(self) -> dict[Executed, list[Executed]]:
        """For a result of either run, the other's that have the same operator and inputs."""
        by_kind, twins = defaultdict(list), defaultdict(list)
        for good in self.good.results:
            by_kind[good.kind].append(good)
        for bad in self.bad.results:
            for good in by_kind[bad.kind]:
                if self._have_same_inputs(good, bad):
                    twins[bad].append(good)
                    twins[good].append(bad)
        return twins

    def _suspects(self, run: Evaluation, other: Evaluation) -> list[Executed]:
        """The results of `run` that `other` lacks, as it lacks those between them and an output."""
        by_size, by_origin = defaultdict(list), defaultdict(list)
        for step in other.results:
            by_size[step.sizes].append(step)
            by_origin[step.origin].append(step)

        def is_in_other(step: Executed) -> bool:
            # A wrong value may well be another instruction's right one, such as its own input.
            others = by_origin[step.origin] or self._twins[step] or by_size[step.sizes]
            if run.outputs == {step} and len(other.outputs) == 1:
                others = list(other.outputs)
            pairs = ((step, each) for each in others)
            return any(self._are_alike(*pair[:: 1 if run is self.good else -1]) for pair in pairs)

        followed, found = set(run.outputs), []
        for step in reversed(run.results):
            if step in followed and not is_in_other(step):
                followed.update(step.inputs)
                found.append(step)
        return found[::-1]

    def parting(self) -> Parting | None:
        goods, bads = self._suspects(self.good, self.bad), self._suspects(self.bad, self.good)
        for bad in bads:
            # Several constants look the same in a trace, so one twin may be another layer's.
            for good in sorted(self._twins[bad], key=lambda twin: twin not in goods):
                if how := self._how(good, bad):
                    return Parting(good, bad, how, same_inputs=True)
        last = [(self.good.results[-1], self.bad.results[-1])] if goods or bads else []
        for good, bad in (*_counterparts(goods, bads), *last):
            if good.sizes == bad.sizes and (how := self._how(good, bad)):
                constant = self._has_new_constant(good, bad)
                before = _leading_to(good, goods), _leading_to(bad, bads)
                return Parting(good, bad, how, False, constant, *before)
        return None

    def _has_new_constant(self, good: Executed, bad: Executed) -> bool:
        pairs = zip(good.inputs, bad.inputs, strict=False)
        constants = (pair for pair in pairs if {each.holds for each in pair} == {Holding.CONSTANT})
        return good.kind == bad.kind and not all(self._is_same_input(*pair) for pair in constants)


def _counterparts(
    goods: list[Executed], bads: list[Executed]
) -> Iterator[tuple[Executed, Executed]]:
    """Where some instructions took the place of others, the last of each stand for them."""
    kinds = [step.kind for step in goods], [step.kind for step in bads]
    for tag, i, j, k, m in SequenceMatcher(None, *kinds, autojunk=False).get_opcodes():
        if tag == "equal":
            yield from zip(goods[i:j], bads[k:m], strict=True)
        elif tag == "replace":
            yield goods[j - 1], bads[m - 1]


def _leading_to(last: Executed, suspects: list[Executed]) -> list[Executed]:
    wanted, found = set(last.inputs), []
    for step in reversed(suspects):
        if step in wanted:
            wanted.update(step.inputs)
            found.append(step)
    return found[::-1]


def paired(good: ValueTrace, bad: ValueTrace, inner_types: Collection[str] = ()) -> list[RunPair]:
    """The GPU's runs come first, since those on the host may only be its reference."""

    def on(gpu: bool, trace: ValueTrace) -> Iterable[Evaluation]:
        return (each for each in trace.evaluations if each.on_gpu == gpu)

    sides = (zip(on(gpu, good), on(gpu, bad), strict=False) for gpu in (True, False))
    return [RunPair(*pair, inner_types) for side in sides for pair in side]
