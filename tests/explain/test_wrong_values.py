"""Traces of values in MIGraphX's format, and `explain` on a command that prints them."""

import gzip
import sys

import numpy as np
import pytest
from support import write_case

from mgx_bisect import explain_culprit, find_culprit
from mgx_bisect.bisect.observations import Observation, Stage, Verdict
from mgx_bisect.cases.case import parse_form
from mgx_bisect.explain.traces import evaluation
from mgx_bisect.explain.traces.first_difference import paired
from mgx_bisect.explain.wrong_values import ValueWording, partings

X = np.linspace(-2, 3, 24)
TIME = "Time: 0.01ms, 0.02ms\n"
MODEL = {"files": {"model": {"path": "m.onnx"}}}


def kernel(name, size=5000):
    return f"gpu::code_object[code_object={size},symbol_name={name},global=64,local=32,]"


def output(values, level):
    def listed(some):
        return ", ".join(f"{value:g}" for value in some)

    if level == 3:
        return f"Output: {listed(values)}\n"
    return (
        f"Output has normal\nOutput: {listed(values[:5])}, ..., {listed(values[-5:])}\n"
        f"Min value: {values.min():g}, Max value: {values.max():g}, Mean: {values.mean():g}, "
        f"StdDev: {values.std():g}\n"
    )


def run(*steps, level=3, kind="float"):
    """A step is an operator, its inputs and its values. Its label is its place, from @1."""
    shape = f"{kind}_type, {{4, 6}}, {{6, 1}}, target_id=0"
    text = f"Run instruction: x = @param:x -> {shape}\n{TIME}"
    for number, (operator, inputs, values) in enumerate(steps, 1):
        call = f"{operator}({inputs})" if inputs else operator
        text += f"Run instruction: @{number} = {call} -> {shape}\n{TIME}"
        text += "" if values is None else output(values, level)
    return text


def read(text, level=3):
    return evaluation.read(gzip.compress(text.encode()), level)


def first(good, bad, level=3):
    return next(iter(partings(paired(read(good, level), read(bad, level))).values()), None)


@pytest.mark.parametrize("level", [2, 3])
def test_stale_memory_rounding_and_the_size_of_a_kernel_are_no_difference(level):
    def traced(stale, noise, size, last):
        return run(
            ("hip::hip_allocate_memory[id=main:scratch]", "", X * stale),
            ("load[offset=0,end=96]", "@1", None),
            ("slice[axes={0}]", "@2", X * stale),
            (kernel("exp_kernel", size), "x,@3", np.exp(X) * noise),
            (kernel("neg_kernel", size), "@4,@2", np.exp(X) * last),
            (kernel("add_kernel", size), "@5,x,@2", np.exp(X) * last + X),
            level=level,
        )

    good = traced(1, 1, 5000, -1)
    assert first(good, traced(np.nan, 1.00001, 6000, -1), level) is None
    found = first(good, traced(np.nan, 1.00001, 6000, 1), level)
    assert (found.bad.label, found.bad.name, found.same_inputs) == ("@5", "neg_kernel", True)


def test_half_precision_may_round_further_and_whole_numbers_not_at_all():
    def found(kind, values, error):
        return first(*(run(("abs", "x", each), kind=kind) for each in (values, values + error)))

    assert found("float", X, 0.004) and not found("half", X, 0.004) and found("half", X, 0.2)
    assert found("int32", np.arange(24.0) + 90000, 1).how.startswith("value 0 is 90001, not 90000")


def test_a_mask_does_not_excuse_an_error_beside_it():
    masked = np.where(np.arange(24) % 4, X, -1e9)
    assert first(run(("add", "x", masked)), run(("add", "x", masked + 0.1)))


def test_only_all_values_show_two_that_changed_places():
    swapped = X.copy()
    swapped[[10, 11]] = X[[11, 10]]
    assert "2 of 24 differ" in first(run(("abs", "x", X)), run(("abs", "x", swapped))).how
    assert not first(run(("abs", "x", X), level=2), run(("abs", "x", swapped), level=2), 2)


def test_a_new_intermediate_is_not_the_wrong_value():
    good = run(("mul", "x", X * 4), ("exp", "@1", np.exp(X)), ("add", "@2,x", X + 9))
    halves = ("add", "x,x", X * 2), ("add", "@1,@1", X * 4)
    found = first(good, run(*halves, ("exp", "@2", -np.exp(X)), ("add", "@3,x", X - 9)))
    assert (found.good.label, found.bad.label, found.only_bad) == ("@2", "@3", [])


def test_a_difference_that_reaches_no_output_is_passed_over():
    def traced(lost, last):
        return run(("neg", "x", X * lost), ("clip", "@1", X * 0), ("add", "@2,x", X + last))

    assert first(traced(2, 1), traced(3, 5)).bad.name == "add"


def test_a_fused_kernel_is_compared_with_the_last_that_it_replaces():
    good = run((kernel("neg"), "x", -X), (kernel("add"), "@1,x", 1 - X), ("exp", "@2", X + 7))
    found = first(good, run((kernel("neg_add"), "x", X - 1), ("exp", "@1", X + 8)))
    assert (found.good.name, found.bad.name, found.same_inputs) == ("add", "neg_add", False)
    assert [step.name for step in found.only_good] == ["neg"]


def test_an_instruction_that_does_nothing_or_is_gone_is_found():
    start = ("neg", "x", -X)
    good = run(start, ("relu", "@1", np.maximum(-X, 0)))
    assert first(good, run(start, ("relu", "@1", -X))).bad.name == "relu"
    assert first(good, run(start)).good.name == "relu"


def test_a_wrong_value_may_be_the_right_one_of_another_instruction():
    def traced(name, sign):
        signs = (name, "x", X * sign), ("neg", "@1", -X * sign), ("neg", "@2", X * sign)
        return run(*signs)

    assert first(traced("sub", 1), traced("sub", -1)).bad.name == "sub"
    assert first(traced("sub", 1), traced("fma", -1))


def test_a_constant_is_not_named_and_its_values_are_not_shown():
    def traced(weights):
        return run(
            ("hip::hip_copy_literal[id=@literal:0]", "", weights), ("add", "x,@1", X + weights)
        )

    found = first(traced(X * 2), traced(X * 3))
    assert (found.bad.name, found.constant_differs, found.same_inputs) == ("add", True, False)


def test_the_reference_run_is_told_from_the_gpu_run():
    def said(reference, gpu):
        good, bad = (
            read(run(("ref::abs", "x", X + a)) + run((kernel("abs_kernel"), "x", X + b)))
            for a, b in ((0, 0), (reference, gpu))
        )
        pairs = paired(good, bad)
        return ValueWording("parent", "culprit").found(partings(pairs), pairs, 3).text

    assert "abs_kernel" in said(0, 1) and "reference" not in said(0, 1)
    assert "abs_kernel" in said(1, 1) and "reference target's run differs too" in said(1, 1)
    assert "ref::abs" in said(1, 0) and "The GPU's outputs are the same" in said(1, 0)


def test_modules_tuples_and_bytes_that_are_printed_as_characters():
    def traced(index):
        pair = "[bool_type, {2}, {1}, int64_type, {2}, {1}]"
        values = (
            f"{TIME}Output: {{0, 1}}{{4, {index}}}\n"
            "Min value: \0, Max value: \1, Mean: 0.5, StdDev: 0.5\n"
            f"Min value: 4, Max value: {index}, Mean: {(4 + index) / 2}, StdDev: 1\n"
        )
        return (
            "Run instruction: main:@0 = pointwise(x), [main:pointwise0] -> float_type, {1}, {1}\n"
            f"Run instruction: Run instruction: @0 = @0 = neg(x0)\n{TIME}Output: {index}\n{TIME}"
            f"{TIME}Output: 1\n"
            f"Run instruction: main:@1 = if(main:@0), [then, else] -> {pair}\n"
            f"Run instruction: @0 = ref::topk[k=2](?) -> {pair}\n{values}{values}"
        )

    [only] = read(traced(6), 2).evaluations
    assert [step.name for step in only.results] == ["pointwise", "ref::topk", "if"]
    found = first(traced(6), traced(7), 2)
    assert (found.bad.name, found.how) == ("ref::topk", "value 1 is 7, not 6 (1 of 2 differ)")


PROGRAM = """
import os, random, sys
state = open("state").read()
if os.environ.get("MIGRAPHX_TRACE_PASSES"):
    inner = "half" if "fused" in sys.argv else "float"
    print("Pass: lowering\\n@0 = exp -> %s_type, {1}, {1}\\n" % inner)
if level := os.environ.get("MIGRAPHX_TRACE_EVAL"):
    print("Run instruction: @0 = exp -> float_type, {%s}, {1}" % sys.argv[1])
    if state == "crash":
        sys.exit(1)
    value = dict(wrong=2, near=1.005).get(state, 1)
    value *= 10 ** random.uniform(-200, 200) if "random" in sys.argv else 1
    print("Time: 1ms, 1ms\\nOutput:", f"{value}, ..., 0" if level == "2" else f"{value}, 0")
sys.exit(state != "right")
"""


@pytest.mark.parametrize(
    ("states", "arguments", "words"),
    [
        ("right wrong", "2", "It is @0, exp. At the culprit, value 0 is 2, not 1 (1 of 2 differ)."),
        ("wrong right", "2", "At the parent, value 0 is 2, not 1"),
        ("right wrong", "9000000", "An earlier difference may not show"),
        ("right wrong", "2 random", "two runs at the parent differ from each other"),
        ("right near", "2", "value 0 is 1.005, not 1"),
        ("right near", "2 fused", "None was found: no outputs that can be compared differ by more"),
        ("right elsewhere", "2", "None was found"),
        ("right crash", "2", "At the culprit, the traced run ends in exp"),
    ],
)
def test_what_explain_says(home, repo, tmp_path, states, arguments, words):
    commits = {state: repo.commit({"state": state, "a.py": PROGRAM}) for state in states.split()}
    toml = f"[host]\nkind = 'shell'\ncommand = '{sys.executable} a.py {arguments}'"
    good = commits.pop("right")
    [bad] = commits.values()
    case = write_case(tmp_path / "case", toml)
    find_culprit(case=case, repo=repo, good=good, bad=bad, builder="local", confidence=0.5)
    found = explain_culprit()
    assert words in found.sections[-1].text
    assert bool(found.instruction) == found.sections[-1].text.startswith("It is @0")


def test_a_trace_is_not_read_as_the_outputs_of_a_case():
    form = parse_form({"kind": "numbers", "against": "ref", "trace_values": 2, **MODEL}, "a case")
    trace = gzip.compress(run(("abs", "x", X)).encode())
    seen = Observation("", Stage.RUN, 0, output="mgx-bisect: done\n", attachment=trace)
    assert form.oracle().tally([seen]).verdict is Verdict.GOOD
