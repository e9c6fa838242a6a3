"""What the kinds of case make of given output."""

import numpy as np
import pytest

from mgx_bisect.bisect.answers import Question
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.bisect.planner import Planner
from mgx_bisect.cases.case import parse_form
from mgx_bisect.errors import BadInputError
from mgx_bisect.migraphx.models.tensors import Tensor, Tolerance, compare_values

MODEL = {"files": {"model": {"path": "m.onnx"}}}
PASSED = "MIGraphX verification passed successfully.\n"
COMPLETE = "[ MIGraphX Version: 2.14.0. ] Complete(0.01s): migraphx-driver verify m.onnx\n"
USAGE = "\nUSAGE:\n    migraphx-driver verify <options>\n"
DONE = "mgx-bisect: done\n"


def form(kind, **values):
    return parse_form({"kind": kind, **values}, "test")


def ran(output, code=0, attachment=b"", commit="0"):
    return Observation(commit, Stage.RUN, code, output, attachment=attachment)


def search(form, runs, good="0"):
    """Bisects commits "0", "1" and so on, where each entry of `runs` makes one's observation."""
    graph = Graph({str(i): (str(i - 1),) if i else () for i in reversed(range(len(runs)))})
    planner = Planner(Question(graph, str(len(runs) - 1), good), form.oracle())
    for _ in range(200):
        if not (step := planner.step()).need:
            return step.conclusion
        commit = step.need.commits[0]
        planner.record(ran(*runs[int(commit)](), commit=commit))
    raise AssertionError("the search does not end")


def logged(text):
    """As commits from April 2026 on print it."""
    prefix = "2026-04-09 10:11:12.131415 [INFO] [/src/driver/main.cpp:12] "
    return "".join(prefix + line for line in text.splitlines(keepends=True))


@pytest.mark.parametrize("style", [str, logged])
@pytest.mark.parametrize(
    ("action", "output", "verdict"),
    [
        ("verify", PASSED + COMPLETE, "good"),
        ("verify", "FAILED: m.onnx\nRMS Error: 0.5\n" + COMPLETE, "bad"),
        ("verify", "FAILED: m.onnx\nShape mismatch {a} != {b}\n" + PASSED + COMPLETE, "bad"),
        ("verify", COMPLETE, "untestable"),
        ("compile", COMPLETE, "good"),
        ("compile", "error: Found argument '--new'\n" + USAGE + COMPLETE, "untestable"),
        (
            "compile",
            "error: Invalid input\n Path does not exist\n" + USAGE + COMPLETE,
            "untestable",
        ),
        ("time", "'time' is not a valid command.\n", "untestable"),
        ("perf", COMPLETE, "untestable"),
        ("perf", "Total time: 4.3ms (Min: 4ms)\n" + COMPLETE, "good"),
    ],
)
def test_the_driver_passes_only_on_evidence(style, action, output, verdict):
    oracle = form("driver", action=action, **MODEL).oracle()
    assert oracle.tally([ran(style(output))]).verdict == verdict


def test_a_driver_mismatch_is_the_same_whatever_its_size_or_log_format():
    def says(text, code=0):
        return lambda: (text, code, b"")

    small, large = "FAILED: m\nRMS Error: 0.1\n", logged("FAILED: m\nRMS Error: 7\n")
    runs = [says(PASSED), says("FAILED: m\nShape mismatch\n" + PASSED), says(PASSED)]
    runs += [says(small), says(small), says(large)]
    assert search(form("driver", **MODEL), runs).culprit == "3"
    runs[2] = says("what():  other", 134)
    changes = search(form("driver", **MODEL), runs).changes
    assert [change.commit for change in changes] == ["2", "3"]


@pytest.mark.parametrize(
    ("output", "code", "verdict"),
    [
        ("[ COMPLETE ] a (1ms)\n[==========] 1 tests ran\n", 0, "good"),
        ("[  FAILED  ] a: Test failure\n[==========] 1 tests ran\n", 1, "bad"),
        ("[  ERROR   ] Test case 'a' not found.\n[  FAILED  ] a\n", 1, "untestable"),
        ("[ SKIPPED  ] a\n[==========] 1 tests ran\n", 0, "untestable"),
        ("[==========] 0 tests ran\n", 0, "untestable"),
        ("[==========] 10 tests ran\n", 0, "good"),
        ("", 0, "untestable"),
    ],
)
def test_a_test_that_did_not_run_is_untestable(output, code, verdict):
    assert form("test", binary="test_a").oracle().tally([ran(output, code)]).verdict == verdict


def tensor(role, *values):
    return f"f {len(values)} 1 {len(values)} {role} float_type\n".encode() + bytes(
        np.float32(values).data
    )


def gives(*values):
    return lambda: (DONE, 0, tensor("output", *values))


def test_numbers_against_the_good_revision():
    numbers = form("numbers", against="good", **MODEL)
    runs = [gives(1, 2), gives(1, 2.0001), gives(1, 3), gives(1, 4), gives(np.nan, 5)]
    assert search(numbers, runs).culprit == "2"
    assert search(numbers, runs[:2]).status == "not-reproduced"
    assert search(numbers, [lambda: ("what():  old", 134, b""), *runs]).culprit == "3"
    assert numbers.oracle().tally([ran(*gives(1)())]).verdict == "untestable"
    with pytest.raises(BadInputError, match="needs --good"):
        search(numbers, runs, good=None)


def test_a_good_revision_that_disagrees_with_itself_is_no_reference():
    drifting = iter(range(1, 999))
    runs = [lambda: gives(next(drifting))(), gives(1), gives(500)]
    assert search(form("numbers", against="good", **MODEL), runs).status == "not-reproduced"


def test_a_commit_whose_values_cannot_be_evaluated_does_not_pass_for_wrong_values():
    shapes = "reference 0 = float_type, {1}, {1}\noutput 0 = float_type, {1}, {1}\n" + DONE

    def passes(*after):
        return lambda: (shapes, 0, tensor("reference", 1) + (tensor("output", *after) * len(after)))

    case = form("passes", passes=["fuse_reduce"], **MODEL)
    assert search(case, [passes(1), passes(), passes(2)]).candidates == ("1", "2")
    for expect in ("wrong values", "off by"):
        told = form("passes", passes=["fuse_reduce"], expect=expect, **MODEL)
        assert search(told, [passes(1), passes(), passes(2)]).candidates == ("1", "2")
    reshaped = shapes.replace("output 0 = float_type, {1}", "output 0 = float_type, {2}")
    assert search(case, [passes(1), passes(), lambda: (reshaped, 0, b"")]).culprit == "2"


def test_passes_may_change_strides_unless_the_case_says_not():
    run = ran("reference 0 = half_type, {2}, {1}\noutput 0 = half_type, {2}, {4}\n" + DONE)
    for strides, verdict in {False: "good", True: "bad"}.items():
        case = form("passes", passes=["fuse_reduce"], strides=strides, **MODEL)
        assert case.oracle().tally([run]).verdict == verdict


def test_an_interface_change_that_came_and_went_is_not_blamed():
    def has(name, strides):
        return lambda: (f"parameter {name} = float_type, {{2}}, {{{strides}}}\n{DONE}", 0, b"")

    runs = [has("x", 1), has("y", 1), has("x", 4), has("x", 8)]
    assert [change.commit for change in search(form("interface", **MODEL), runs).changes] == ["2"]


@pytest.mark.parametrize(
    ("actual", "expected", "kind", "tolerance", "detail"),
    [
        ([1e-6, 2e-6], [1e-6, 3e-6], "float_type", Tolerance(), "off by 1e-06 at [1]"),
        ([0.01, 1000], [0, 1000], "float_type", Tolerance(), None),
        ([0.01, 1000], [0, 1000], "float_type", Tolerance(atol=0), "off by 0.01 at [0]"),
        ([1.01], [1], "float_type", Tolerance(), "off by 0.01"),
        ([1.01], [1], "half_type", Tolerance(), None),
        ([1.01], [1], "float_type", Tolerance(precision="fp16"), None),
        ([100_001], [100_000], "int64_type", Tolerance(), "off by 1"),
        ([np.nan, 1], [0, 1], "float_type", Tolerance(), "1 are NaN, where 0 should be"),
        ([1, 1], [np.nan, 1], "float_type", Tolerance(), "(1, not nan)"),
        ([np.inf, 1], [-np.inf, 1], "float_type", Tolerance(), "(inf, not -inf)"),
        ([np.inf, 5], [np.inf, 1], "float_type", Tolerance(), "off by 4"),
        ([1, 2], [[1, 2]], "float_type", Tolerance(), "shapes [(2,)], not [(1, 2)]"),
        ([1], 1, "float_type", Tolerance(), None),
    ],
)
def test_tolerances(actual, expected, kind, tolerance, detail):
    outputs = [Tensor("output", kind, np.array(actual))]
    finding = compare_values(outputs, [np.array(expected)], tolerance)
    assert bool(finding.mismatches) == bool(detail)
    assert not detail or detail in finding.details[0]


def test_the_worst_output_comes_first_and_nan_alone_proves_nothing():
    outputs = [Tensor("output", "float_type", np.array([v])) for v in (1.1, 9.0, np.nan)]
    finding = compare_values(outputs, [np.ones(1), np.ones(1), outputs[2].values], Tolerance())
    assert [each[:8] for each in finding.details] == ["output 1", "output 0"]
    assert compare_values(outputs[2:], [outputs[2].values], Tolerance()).void


@pytest.mark.parametrize("failed", ["FAILED:", "FAILED:Max diff: 1", "FAILED:MIGraphX verif"])
def test_the_other_stream_may_come_straight_after_failed(failed):
    runs = [lambda: (PASSED + COMPLETE,)] * 2 + [lambda: (f"{failed}\n{PASSED}{COMPLETE}",)] * 2
    assert search(form("driver", **MODEL), runs).culprit == "2"


@pytest.mark.parametrize(
    ("wrong", "by", "tolerance", "passes"),
    [
        (10, 0.1, Tolerance(precision="fp16"), True),
        (11, 0.1, Tolerance(precision="fp16"), False),
        (1, 0.3, Tolerance(precision="fp16"), False),
        (1, 0.1, Tolerance(0.02, precision="fp16"), False),
        (1, 0.005, Tolerance(), False),
    ],
)
def test_a_coarse_precision_may_have_a_few_outliers(wrong, by, tolerance, passes):
    expected = np.ones(1000)
    actual = expected + by * (np.arange(1000) < wrong)
    finding = compare_values([Tensor("output", "float_type", actual)], [expected], tolerance)
    assert (not finding.mismatches) == passes


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8", "fp8"])
def test_a_row_of_zeros_is_no_outlier(precision):
    expected = np.random.default_rng(0).normal(size=(128, 384))
    actual = Tensor("output", "float_type", expected * (np.arange(128) < 127)[:, None])
    assert compare_values([actual], [expected], Tolerance(precision=precision)).mismatches
