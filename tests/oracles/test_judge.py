"""Verdicts from output, and signatures learned from it."""

import re

import pytest

from mgx_bisect.bisect.observations import Observation, Stage, Verdict
from mgx_bisect.intake.bug_reports.failures import in_log
from mgx_bisect.oracles.judge import Judge, Rules
from mgx_bisect.oracles.signature import learn
from mgx_bisect.sandbox.capture import Capture


def ran(output, code=1, **more):
    return Observation("c", Stage.RUN, code, output, **more)


ABORT = (
    "terminate called after throwing an instance of 'migraphx::version_{}::exception'\n"
    "  what():  {}/check_shapes.hpp:{}: same_dims: {}: Dimensions do not match\n"
)
STRIDE = (
    'Traceback (most recent call last):\n  File "/a/run.py", line 9, in <module>\n'
    "RuntimeError: src/program.cpp:539: operator(): Incorrect shape {{half_type, {{4, 12, 64}}}} "
    "for parameter: main:#output_{} should be: half_type, {{4, 12, 64}}, {{295680, 64, 1}}\n"
)
NEW_LOG = 'Error fuse_reduce: x\nDump: "/tmp/migraphx/fuse_reduce1429290251430.mxr"\n'


@pytest.mark.parametrize(
    ("failures", "passing", "same", "different"),
    [
        (
            [NEW_LOG + ABORT.format("2_14_0", "src/include/migraphx", 220, "pointwise")],
            "ok",
            ABORT.format("2_11_0", "/build/include/migraphx", 7, "pointwise"),
            ABORT.format("2_14_0", "src/include/migraphx", 220, "concat"),
        ),
        (
            [STRIDE.format(i) for i in (2, 7, 2)],
            "",
            STRIDE.format(":00010"),
            "RuntimeError: src/program.cpp:539: operator(): Parameter not found: x",
        ),
        (
            ["2026-04-08 10:00:01.5 [ERROR] [verify.cpp:88] FAILED: gemm at 0x7ffc10 after 1.5 s"],
            "",
            "\x1b[31mFAILED: gemm at 0x55aa00 after 20ms\x1b[0m\r\n",
            "FAILED: conv at 0x55aa00 after 20ms",
        ),
        (["fatal: bad table size 12"], "", "fatal: bad table size 12", "fatal: bad table size 120"),
        (
            ["build 57\noutput has the wrong stride\nFAILED"],
            "build 3\nPASSED",
            "build 40\noutput has the wrong stride\nFAILED",
            "build 40\nthe parser gave up\nFAILED",
        ),
        (
            ["FAIL: test_reshape (T)\nAssertionError: False is not true\nFAILED (failures=1)"],
            "OK",
            "FAIL: test_reshape (T)\nAssertionError: False is not true\nFAILED (failures=2)",
            "FAIL: test_concat (T)\nAssertionError: False is not true\nFAILED (failures=1)",
        ),
        (
            ["  what():  bad lens\nCalledProcessError: died with SIGABRT"],
            "",
            "  what():  bad lens\nCalledProcessError: died with SIGABRT",
            "  what():  bad type\nCalledProcessError: died with SIGABRT",
        ),
        (
            ["Error fuse_reduce: x\n  what():  x"],
            "",
            "  what():  x",
            "Error simplify_algebra: x\n  what():  x",
        ),
        (
            ["[ RUN      ] a\n[ RUN      ] b\n  what():  map::at"],
            "[ RUN      ] a\n[ RUN      ] b",
            "[ RUN      ] b\n  what():  map::at",
            "[ RUN      ] a\n  what():  map::at",
        ),
        (["FAIL: tests/reshape.sh"], "", "FAIL: ../tests/reshape.sh", "FAIL: tests/concat.sh"),
        (["result: 5"], "result: 4", "result: 6", "cannot open the model"),
        (
            ["Traceback:\n    assert rank == 2\nAssertionError"],
            "",
            "Traceback:\n    assert rank == 2\nAssertionError",
            "Traceback:\n    assert name\nAssertionError",
        ),
        (
            ["error: 0 tests skipped so far\ncheck failed:\n  lens differ"],
            "error: 0 tests skipped so far",
            "check failed:\n  lens differ",
            "error: 0 tests skipped so far\ncheck failed:\n  types differ",
        ),
    ],
)
def test_a_signature_keeps_the_failure_and_drops_the_rest(failures, passing, same, different):
    signature = learn([ran(output) for output in failures], [ran(passing, 0)])
    assert all(signature.matches(ran(output)) for output in [*failures, same])
    assert not signature.matches(ran(different))


def test_a_learned_failure_is_quoted_as_it_was_printed():
    line = "@{} = sub(x,y) -> float_type, {{2, 3}}"
    thrown = "what():  src/shape.cpp:12: Bad lens"
    signature = learn([ran(f"{line.format(n)}\n  {thrown}\n", 134) for n in (5, 7)], [])
    assert str(signature) == f'"{line.format(5)}" and "{thrown}"'
    assert signature.matches(ran(f"{line.format(9)}\n{thrown}", 134))


TRACEBACK = 'Traceback (most recent call last):\n  File "{}", line 2, in {}\nKeyError: {}\n'
KERNEL = (
    "/tmp/comgr-{}/input/main.cpp:31:7: error: {}\n1 error generated.\n  what():  std::bad_alloc"
)


@pytest.mark.parametrize(
    ("one", "other", "rule"),
    [
        ("Version 0.2\nthe sum is off", "Version 0.3\nthe sum is off", "SAME_OUTPUT"),
        (KERNEL.format("c3", "no type 'a'"), KERNEL.format("6d", "no type 'a'"), "SAME_OUTPUT"),
        (KERNEL.format("c3", "no type 'a'"), KERNEL.format("c3", "too large"), "SIMILAR_WORDS"),
        (
            "loaded x\n" + TRACEBACK.format("a.py", "port", "'p'"),
            "loaded y\n" + TRACEBACK.format("a.py", "port", "'p'"),
            "SAME_EXCEPTION",
        ),
        ("FAILED t.py::a - got 3", "FAILED t.py::a - no key", "SAME_TESTS"),
        ("--- FAIL: TestA (0.1s)\n a.go:3: x", "--- FAIL: TestA (0.2s)\n b.go:3: y", "SAME_TESTS"),
        ("test m::a ... FAILED\nleft: 1", "test m::a ... FAILED\nno file", "SAME_TESTS"),
        (TRACEBACK.format("a.py", "f", "'p'"), TRACEBACK.format("b.py", "g", "'p'"), "SAME_ERROR"),
        ("what():  a/x.cpp:3: no rank", "what():  b/y.cpp:9: no rank", "SAME_ERROR"),
        ("error: no such row", "now the rows\nerror: no such row", "SAME_ERROR"),
        ("the sum is off", "now the rows\nthe sum is off", "SAME_ERROR"),
        ("FAILED t.py::a", "FAILED t.py::a\nFAILED t.py::b", "SHARED_TEST"),
        ("it is empty\nerror: no good", "it is full\nerror: no good", "OTHER_DETAILS"),
        ("error: launch gave 0x18", "error: launch gave 0x11", "OTHER_DETAILS"),
        ("FAILED gpu/t.py::a", "FAILED ref/t.py::a", "SIMILAR_WORDS"),
        ("it is empty\nerror: the check failed", "error: the check failed", "OTHER_DETAILS"),
        ("cannot open the table", "expected 3, got 4", "NONE"),
    ],
)
def test_the_rule_by_which_two_failures_are_alike(one, other, rule):
    for first, second in ((one, other), (other, one)):
        signature = learn([ran(first)], [ran("Version 0.1", 0)])
        assert signature.likeness(ran(second)).name == rule


def test_a_kernel_that_does_not_compile_is_known_by_the_compilers_error():
    output = KERNEL.format("c3", "unknown type name 'half4'")
    assert Judge(Rules()).tally([ran(output, 134)]).reason.endswith("unknown type name 'half4'")
    expect = in_log(output, "a.log").expect
    assert re.search(expect, output) and not re.search(expect, KERNEL.format("c3", "too large"))


@pytest.mark.parametrize("expect", [None, "FAILED"])
@pytest.mark.parametrize(
    ("details", "reason"),
    [
        ("RMS Error: 0.25\nMax diff: 3", "wrong values: RMS Error: 0.25"),
        ("Shape mismatch {2} != {3}", "wrong output shapes: Shape mismatch {2} != {3}"),
    ],
)
def test_a_failed_verification_is_summed_up_by_what_is_wrong(expect, details, reason):
    judge = Judge(Rules(expect=expect, failure="FAILED:"))
    tally = judge.tally([ran(f"FAILED: /a/long/path/model.onnx\n{details}\n", 0)])
    assert (tally.verdict, tally.reason) == (Verdict.BAD, reason)


def test_a_hiccup_at_the_bad_end_is_outvoted():
    outputs = ["OSError: Address already in use", *["RuntimeError: Incorrect shape"] * 2]
    signature = learn([ran(output) for output in outputs], [])
    assert [signature.matches(ran(output)) for output in outputs] == [False, True, True]


@pytest.mark.parametrize("outputs", [["", ""], ["qwzx", "plmk"], ["running", "running"]])
def test_with_no_stable_text_the_ending_is_matched(outputs):
    signature = learn([ran(output, 139) for output in outputs], [ran("running", 0)])
    assert str(signature) == "SIGSEGV"
    assert signature.matches(ran("anything", 139))
    assert not signature.matches(ran(outputs[0], 134))


@pytest.mark.parametrize(
    ("observation", "verdict"),
    [
        (ran("ok", 0), Verdict.GOOD),
        (ran("usage: ...", 0), Verdict.UNTESTABLE),
        (ran("FAILED: x\nok", 0), Verdict.BAD),
        (ran("FAILED: x", 134), Verdict.BAD),
        (ran("other", 1), Verdict.DIFFERENT_FAILURE),
        (ran("FAILED: x", 125), Verdict.UNTESTABLE),
        (ran("unknown flag\nok", 0), Verdict.UNTESTABLE),
        (ran("ok", 0, void="it loaded nothing"), Verdict.UNTESTABLE),
        (Observation("c", Stage.BUILD, 1, "FAILED: a.o"), Verdict.BUILD_FAILED),
        (Observation("c", Stage.COMPILE, 1, "FAILED: a.o"), Verdict.DOES_NOT_COMPILE),
    ],
)
def test_good_needs_positive_evidence(observation, verdict):
    rules = Rules(expect="^FAILED:", success="^ok$", untestable="unknown flag")
    assert Judge(rules).tally([observation]).verdict is verdict


def test_any_failure_turns_the_matching_off():
    assert Judge(Rules(expect="x"), any_failure=True).tally([ran("y")]).verdict is Verdict.BAD


def test_a_time_out_is_believed_the_second_time():
    judge, late = Judge(Rules()), ran("", 137, timed_out=True)
    assert judge.tally([late]).verdict is Verdict.UNSETTLED
    assert judge.tally([late, ran("", 0)]).verdict is Verdict.GOOD
    assert judge.tally([late, late]).verdict is Verdict.BAD


@pytest.mark.parametrize("offset", [0, 65_530, 1_000_000, 1_048_570, 2_999_000])
@pytest.mark.parametrize("noise", [b"an error of no account\n", b"x"])
def test_cut_output_keeps_the_expected_line_wherever_it_is(offset, noise):
    flood = noise * (3_000_000 // len(noise))
    stream = flood[:offset] + b"the bug is here" + flood[offset:]
    capture = Capture(["bug is here"])
    for start in range(0, len(stream), 2**16):
        capture.feed(stream[start : start + 2**16])
    assert "bug is here" in capture.text()
    assert len(capture.text()) < 700_000


def test_cut_output_keeps_a_line_that_is_unlike_the_log_around_it():
    log = b"".join(b"step %d of the job is done\n" % i for i in range(40_000))
    stream, capture = log + b"the table is missing\n" + log, Capture()
    for start in range(0, len(stream), 2**16):
        capture.feed(stream[start : start + 2**16])
    lines = capture.text().splitlines()
    assert "the table is missing" in lines and len(lines) < 20_000
    assert len([line for line in lines if line and not line.endswith("is done")]) == 3
