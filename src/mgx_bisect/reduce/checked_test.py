"""Gives a reduced case a C++ test, if one can be written that is seen to fail as the case does."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.cases.kinds.base import MigraphxForm
from mgx_bisect.cases.kinds.comparing import InterfaceForm, NumbersForm
from mgx_bisect.cases.kinds.driver import DriverForm
from mgx_bisect.cases.kinds.models import MODEL
from mgx_bisect.cases.kinds.runner import RunnerForm
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.intake.draft import Draft
from mgx_bisect.intake.inputs.test_program import support_files
from mgx_bisect.migraphx import ir
from mgx_bisect.migraphx.models.differences import interface_in
from mgx_bisect.oracles.judge import Judge, Rules
from mgx_bisect.reduce.cpp_test import HARNESS, CaseSteps, Checks, printed_values, write_test
from mgx_bisect.reduce.flags import read_flags
from mgx_bisect.reduce.search import Candidate
from mgx_bisect.reduce.tries import Place, Tries
from mgx_bisect.text import short

TEST_FILE, _ONNX_FILE = "test.cpp", "model.onnx"
_MOST_GOLD = 256  # values


def checked_test(tries: Tries, best: Candidate, draft: Draft, name: str) -> str:
    """Adds the test to the draft. Returns a sentence on it, or on why there is none."""
    tries.doing, why = "checking the C++ test", ""
    with tries.case_of(draft, draft.table) as case:
        try:
            steps, shapes = CaseSteps.of(case), _interface(tries, case)
        except ValueError as error:
            return f"There is no C++ test: {error}."
        checks = Checks(values=not (shapes or tries.failure.is_error), shapes=shapes)
        against_good = isinstance(case.form, NumbersForm) and case.form.against == "good"
        for (model, files), each in product(_models(tries, case), steps.variants()):
            if checks.values and against_good and tries.good:
                text = write_test(name, model, each, replace(checks, gold=()))
                gold = printed_values(_run(tries, tries.good, case, text, files).output)
                checks = replace(checks, gold=gold if 0 < len(gold) <= _MOST_GOLD else None)
            text = write_test(name, model, each, checks)
            if objection := _objection(tries, best, case, text, files):
                why = why or objection
                continue
            draft.own |= {**files, TEST_FILE: text.encode()}
            passes = f" and to pass at {short(tries.good.commit)}" if tries.good else ""
            there = f"at {short(tries.bad.commit)}" if tries.bad.commit else "there"
            return f"Its {TEST_FILE} was seen to fail {there}{passes}."
    return f"There is no C++ test: {why or 'the model is too large to be written as one'}."


def _models(
    tries: Tries, case: SelectedCase
) -> Iterator[tuple[ir.Program | str, dict[str, bytes]]]:
    """The model as instructions and then, for a fault of the ONNX parser, as a file."""
    path: Path = case.files(tries.home)[MODEL]
    is_onnx = path.suffix == ".onnx"
    if text := _parsed(tries, case) if is_onnx else path.read_text():
        try:
            program = ir.parse(text)
        except BadInputError:
            program = None
        if program and not program.lowered:
            yield program, {}
    if is_onnx and not case.form.links:
        yield _ONNX_FILE, {_ONNX_FILE: path.read_bytes()}


def _parsed(tries: Tries, case: SelectedCase) -> str:
    """Output in which MIGraphX prints the program that it makes of the model."""
    if isinstance(case.form, DriverForm):
        flags = read_flags(case.form.args)
        reading = (flag for flag in flags if flag.name.endswith(("dim", "dim-param", "batch")))
        args = [word for flag in reading for word in (flag.name, *flag.words)]
        case = case.changed(action="read", args=args, precision="fp32")
    elif isinstance(case.form, RunnerForm):
        case = case.changed(env={**case.form.env, "MIGRAPHX_TRACE_PASSES": "1"})
    else:
        return ""
    return tries.runs(tries.bad, case, exact=False)[0].output


def _interface(tries: Tries, case: SelectedCase) -> dict[str, ir.Shape]:
    """The shapes that the passing commit gives, where the failing one gives others."""
    if not (isinstance(case.form, InterfaceForm) and tries.good):
        return {}
    runs = (tries.runs(place, case, exact=True)[0] for place in (tries.good, tries.bad))
    good, bad = (interface_in(run.output) for run in runs)
    return {
        name: ir.parse(f"x = @param:x -> {shape}\n@1 = @return(x)").parameters["x"]
        for name, shape in good.items()
        if bad and bad.get(name) != shape
    }


def _objection(
    tries: Tries, best: Candidate, case: SelectedCase, text: str, files: dict[str, bytes]
) -> str:
    """Empty if the test fails where the case does, and passes where the case does."""
    run = _run(tries, tries.bad, case, text, files)
    if not tries.failure.is_in_test(run, tries.names(best)):
        return f"the one that was written {_outcome(run)}"
    if tries.good and (run := _run(tries, tries.good, case, text, files)).exit_code:
        return f"at {short(tries.good.commit)}, the one that was written {_outcome(run)}"
    return ""


def _run(
    tries: Tries, place: Place, case: SelectedCase, text: str, files: dict[str, bytes]
) -> Observation:
    form = case.form
    assert isinstance(form, MigraphxForm)
    # An installed MIGraphX has no harness, and this header then stands in for it.
    program = text.replace(HARNESS, '#include "test_support.hpp"\n')
    own = {**files, **support_files(program), TEST_FILE: program.encode()}
    # With the case's own targets and switches, it needs no other build.
    table = form.model_dump(include={"optimize", "cmake", "env", "arch", "timeout"})
    table |= {"kind": "cpp", "program": TEST_FILE, "assertions": form.wants_assertions}
    table["targets"] = form.build_targets(case.base)
    with tries.case_of(Draft("", (), table, own), table) as test:
        return tries.runs(place, test, exact=True)[0]


def _outcome(run: Observation) -> str:
    reason = Judge(Rules()).judge(replace(run, facts={}))[1]
    if run.stage is not Stage.RUN:
        return f"does not compile ({reason})"
    return f"fails in another way ({reason})" if run.exit_code else "passes"
