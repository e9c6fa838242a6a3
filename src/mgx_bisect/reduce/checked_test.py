"""Gives a reduced case a C++ test, if one can be written that is seen to fail as the case does."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import product
from math import prod

from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.cases.kinds.base import MigraphxForm
from mgx_bisect.cases.kinds.comparing import InterfaceForm, NumbersForm, tensors_of
from mgx_bisect.cases.kinds.driver import DriverForm
from mgx_bisect.cases.kinds.models import MODEL
from mgx_bisect.cases.kinds.runner import RunnerForm
from mgx_bisect.errors import BadInputError
from mgx_bisect.intake.draft import Draft
from mgx_bisect.intake.inputs.joined_tests import support_files
from mgx_bisect.lab.observer import Observer
from mgx_bisect.migraphx import ir
from mgx_bisect.migraphx.models.differences import interface_in
from mgx_bisect.oracles.judge import Judge, Rules
from mgx_bisect.reduce.cpp_program import numeral
from mgx_bisect.reduce.cpp_test import HARNESS, CaseSteps, Checks, printed_values, write_test
from mgx_bisect.reduce.failure import OriginalFailure
from mgx_bisect.reduce.flags import read_flags
from mgx_bisect.reduce.sides import Sides
from mgx_bisect.text import short

TEST_FILE, _ONNX_FILE = "test.cpp", "model.onnx"
_MOST_GOLD = 256  # values


def checked_test(
    sides: Sides, failure: OriginalFailure, names: Collection[str], draft: Draft, name: str
) -> str:
    """Adds the test to the draft. Returns a sentence on it, or on why there is none."""
    why = ""
    checking = sides.changed(purpose="checking the C++ test", exact=True)
    with checking.with_draft(draft, draft.table) as small:
        form, good = small.case.form, small.good
        try:
            steps, shapes = CaseSteps.of(small.case), _interface(small)
            checks = Checks(values=not (shapes or failure.is_error), shapes=shapes)
            checks = _with_onnxruntime(checks, small)
        except ValueError as error:
            return f"There is no C++ test: {error}."
        against_good = isinstance(form, NumbersForm) and form.against == "good"
        for (model, files), each in product(_models(small), steps.variants()):
            if checks.values and against_good and good:
                text = write_test(name, model, each, replace(checks, gold=()))
                gold = printed_values(_run(good, text, files).output)
                checks = replace(checks, gold=gold if 0 < len(gold) <= _MOST_GOLD else None)
            text = write_test(name, model, each, checks)
            if objection := _objection(small, failure, names, text, files):
                why = why or objection
                continue
            draft.own |= {**files, TEST_FILE: text.encode()}
            passes = f" and to pass at {short(good.commit)}" if good else ""
            there = sides.where_it_fails if sides.bad.commit else "there"
            return f"Its {TEST_FILE} was seen to fail {there}{passes}."
    return f"There is no C++ test: {why or 'the model is too large to be written as one'}."


def _with_onnxruntime(checks: Checks, small: Sides) -> Checks:
    """With its inputs and outputs written out, since the reference target may be wrong too."""
    form = small.case.form
    if not (checks.values and isinstance(form, NumbersForm) and form.against == "onnxruntime"):
        return checks
    files = small.case.files(small.workspace.home)
    feeds, outputs = form.feeds(files), tensors_of(form.run_of_onnxruntime(files), "reference")
    sizes = sum(map(prod, feeds.shapes.values())), sum(each.values.size for each in outputs)
    if max(sizes) > _MOST_GOLD:
        raise ValueError("the model has too many values to write them out")
    gold = [numeral(float(f"{x:.9g}")) for each in outputs for x in each.values.flat]
    inputs = {name: values.ravel().tolist() for name, values in feeds.values().items()}
    return replace(checks, gold=gold, inputs=inputs)


def _models(small: Sides) -> Iterator[tuple[ir.Program | str, dict[str, bytes]]]:
    """The model as instructions and then, for a fault of the ONNX parser, as a file."""
    case = small.case
    path = case.files(small.workspace.home)[MODEL]
    is_onnx = path.suffix == ".onnx"
    if text := _parsed(small.bad) if is_onnx else path.read_text():
        try:
            program = ir.parse(text)
        except BadInputError:
            program = None
        if program and not program.lowered:
            yield program, {}
    if is_onnx and not case.form.links:
        yield _ONNX_FILE, {_ONNX_FILE: path.read_bytes()}


def _parsed(side: Observer) -> str:
    """Output in which MIGraphX prints the program that it makes of the model."""
    case = side.testbed.case
    if isinstance(case.form, DriverForm):
        flags = read_flags(case.form.args)
        reading = (flag for flag in flags if flag.name.endswith(("dim", "dim-param", "batch")))
        args = [word for flag in reading for word in (flag.name, *flag.words)]
        case = case.changed(action="read", args=args, precision="fp32")
    elif isinstance(case.form, RunnerForm):
        case = case.changed(env={**case.form.env, "MIGRAPHX_TRACE_PASSES": "1"})
    else:
        return ""
    return replace(side, exact=False).with_case(case).runs()[0].output


def _interface(small: Sides) -> dict[str, ir.Shape]:
    """The shapes that the passing commit gives, where the failing one gives others."""
    if not (isinstance(small.case.form, InterfaceForm) and small.good):
        return {}
    good, bad = (interface_in(side.runs()[0].output) for side in (small.good, small.bad))
    return {
        name: ir.parse(f"x = @param:x -> {shape}\n@1 = @return(x)").parameters["x"]
        for name, shape in good.items()
        if bad and bad.get(name) != shape
    }


def _objection(
    small: Sides,
    failure: OriginalFailure,
    names: Collection[str],
    text: str,
    files: dict[str, bytes],
) -> str:
    """Empty if the test fails where the case does, and passes where the case does."""
    run = _run(small.bad, text, files)
    if not failure.is_in_test(run, names):
        return f"the one that was written {_outcome(run)}"
    if small.good and (run := _run(small.good, text, files)).exit_code:
        return f"at {short(small.good.commit)}, the one that was written {_outcome(run)}"
    return ""


def _run(side: Observer, text: str, files: dict[str, bytes]) -> Observation:
    case = side.testbed.case
    form = case.form
    assert isinstance(form, MigraphxForm)
    # An installed MIGraphX has no harness, and this header then stands in for it.
    program = text.replace(HARNESS, '#include "test_support.hpp"\n')
    own = {**files, **support_files(program), TEST_FILE: program.encode()}
    # With the case's own targets and switches, it needs no other build.
    table = form.model_dump(include={"optimize", "cmake", "env", "arch", "timeout"})
    table |= {"kind": "cpp", "program": TEST_FILE, "assertions": form.wants_assertions}
    table["targets"] = form.build_targets(case.base)
    with Sides(side).with_draft(Draft("", (), table, own), table) as test:
        return test.bad.runs()[0]


def _outcome(run: Observation) -> str:
    reason = Judge(Rules()).judge(replace(run, facts={}))[1]
    if run.stage is not Stage.RUN:
        return f"does not compile ({reason})"
    return f"fails in another way ({reason})" if run.exit_code else "does not show the failure"
