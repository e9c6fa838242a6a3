"""A report's candidates are run, and only one that fails as reported is taken."""

import json
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from support.bug_reports import invoke
from support.reported_files import llama, negated_sum

from mgx_bisect.replays.replaying import Replays

THROW = 'echo "  what():  /b/src/module.cpp:9: insert: {}"; kill -ABRT $$'
DANGLING, OTHER = THROW.format("Dangling reference to @7"), THROW.format("Types do not match")
ERROR = "```\nwhat():  /me/src/module.cpp:31: insert: Dangling reference to @12\n```\n"
TWO = "```\nmigraphx-driver compile sum.onnx\n```\n```\nmigraphx-driver run sum.onnx\n```\n"


def install(prefix, library, **actions):
    for folder in ("bin", "lib", "include/migraphx"):
        (prefix / folder).mkdir(parents=True, exist_ok=True)
    library = shutil.copy(library, prefix / "lib")
    arms = "".join(f"{action}) {what};;\n" for action, what in actions.items())
    (driver := prefix / "bin/migraphx-driver").write_text(
        '#!/bin/sh\ncase "$*" in *--help) echo --ref --fp16; exit;; esac\n'
        f"LD_PRELOAD={library} /bin/true\ncase $1 in\n{arms}esac\n"
        "echo '[ MIGraphX Version: 2 ] Complete. MIGraphX verification passed successfully'"
    )
    driver.chmod(0o755)


@pytest.fixture
def release(add, tmp_path, monkeypatch):
    """Installs an older MIGraphX, which is tried after the first as `run` tries a release."""
    venues, old = Replays.venues, tmp_path / "old"

    def both(self, setup):
        return [*venues(self, setup), *venues(replace(self, prefix=old), setup)]

    monkeypatch.setattr(Replays, "venues", both)
    return partial(install, old, tmp_path / "libmigraphx.so")


@pytest.fixture
def add(home, tmp_path, monkeypatch):
    """`case add` on an installed MIGraphX, whose driver does these things for these commands."""
    monkeypatch.chdir(tmp_path)
    negated_sum(tmp_path)
    library = tmp_path / "libmigraphx.so"
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", library], check=True)

    def run(text, *flags, code=0, source="report.md", command=("case", "add", "new"), **actions):
        install(tmp_path / "prefix", library, **actions)
        Path("report.md").write_text(text)
        where = ["--prefix", "prefix", "--trust", "--json"]
        done = invoke(*command, source, *where, *flags, code=code)
        answer = json.loads(done.stdout)
        said = " ".join([*done.stderr.split(), *answer.get("warnings", ())])
        return answer.get("forms", {}).get("host", answer), said

    return run


@pytest.mark.parametrize("first", ["true", OTHER], ids=["passes", "fails otherwise"])
def test_the_candidate_that_fails_as_reported_is_taken(add, first):
    form, said = add(ERROR + TWO, compile=first, run=DANGLING)
    assert (form["action"], form["expect"]) == ("run", r"Dangling reference to @\d+")
    did = "it passes" if first == "true" else "it fails in another way than reported"
    assert f"compile sum.onnx (line 5) in prefix, in its host form: {did}" in said
    assert "run sum.onnx (line 8) in prefix, in its host form: it fails as reported" in said
    assert "unchecked" not in said


@pytest.mark.parametrize(
    "text",
    [
        "It fails with\n```\nwhat():  Dangling reference to @3 so we stopped there\n```",
        "Dangling reference to @3 in my model",
        "The log ends in Dangling\nreference to @3, and then it fails.",
    ],
    ids=["prose after it", "no mark of an error", "wrapped"],
)
def test_the_expected_error_is_what_the_run_prints(add, text):
    form, said = add(f"{text}\n\n{TWO}", compile=DANGLING)
    assert form["expect"] == r"Dangling reference to @\d+" and "fails as reported" in said


@pytest.mark.parametrize(
    ("text", "does", "cause"),
    [
        (ERROR, "true", "in prefix it passes"),
        (ERROR, OTHER, "Give --expect REGEX, such as 'Types do not match'"),
        ("It ends in a segmentation fault.\n", OTHER, "fails in another way"),
        ("It fails.\n", "echo \"KeyError: 'x'\"; exit 1", "fails in another way"),
        (ERROR, "echo USAGE:", "it cannot be tested"),
        (ERROR, THROW.format("Cannot find a viable version of python"), "it cannot be tested"),
        (ERROR, "exit 3", "run it with --any-failure"),
        ("It segfaults. This is not the known `Types do not match` error.\n", OTHER, "another way"),
        ("It segfaults, unlike the bug with what(): Types do not match\n", OTHER, "another way"),
        ("It fails. Output:\n```\ninsert: Dangling reference to @3\n```\n", OTHER, "another way"),
        ("# compute_shape: CONCAT: all ranks must match\n", OTHER, "another way"),
        ("Something is off.\n", "true", "For wrong values give --check numbers"),
    ],
)
def test_a_case_that_does_not_show_the_bug_is_not_stored(add, home, text, does, cause):
    _, said = add(text + TWO, code=2, compile=does, run=does)
    assert "No candidate was seen to fail as the report says" in said and cause in said
    assert not list(home.cases.glob("*"))


def test_a_repro_with_its_own_error_wins_over_one_of_an_older_bug(add, release):
    old, new = (f"```\n$ migraphx-driver {each} sum.onnx\n" for each in ("compile", "run"))
    text = f"{old}{ERROR[4:]}\n{new}what():  /me/src/a.cpp:1: has: Types do not match\n```\n"
    release(compile=DANGLING)
    form, said = add(text, run=OTHER)
    assert (form["action"], form["expect"]) == ("run", "Types do not match")
    assert "several repros, each with its own error" in said
    assert add(text, "--force", compile=DANGLING, run=OTHER)[0]["action"] == "compile"
    assert add(text, "--force")[0]["action"] == "compile"


def test_two_repros_that_fail_in_different_versions_need_a_choice(add, release):
    release(compile=DANGLING)
    _, said = add(f"It crashes.\n{TWO}", code=2, run=OTHER)
    assert "Two repros fail" in said and "Give --repro" in said
    assert add(f"It crashes.\n{TWO}", run=DANGLING)[0]["action"] == "compile"


@pytest.mark.parametrize(
    "text", ["This used to work on 6.4.1:", "Fixed in 7.2.0:", "The following works:"]
)
def test_a_repro_that_seems_to_be_said_to_work_is_run_if_there_is_no_other(add, text):
    text += "\n```\nmigraphx-driver compile sum.onnx\n```\nNow there is a segfault.\n"
    assert "Give --model" in add(text, code=2)[1]
    assert add(text, compile="kill -SEGV $$")[0]["action"] == "compile"


def test_a_pass_is_void_only_for_the_case_that_needs_what_the_build_lacks(add):
    for expect, said in [
        ("other", "it passes"),
        ("MLIR", "built without it"),
        ("more", "it passes"),
    ]:
        assert said in add(f"It crashes.\n{TWO}", "--expect", expect, code=2)[1]


def test_a_silent_abort_may_be_a_reported_segfault(add):
    assert add(f"It segfaults.\n{TWO}", compile="kill -ABRT $$")[0]["action"] == "compile"


def test_the_users_own_expect_decides(add):
    form, _ = add(ERROR + TWO, "--expect", "Types do", compile=DANGLING, run=OTHER)
    assert (form["action"], form["expect"]) == ("run", "Types do")


def test_with_no_error_to_compare_the_likeliest_failure_is_taken_with_a_note(add):
    form, said = add(f"It crashes.\n{TWO}", compile=OTHER, run=DANGLING)
    assert (form["action"], form["expect"]) == ("compile", "Types do not match")
    assert "The report quotes no error" in said and "Tried migraphx-driver run" not in said


def test_a_missing_model_is_asked_for_unless_another_candidate_fails_as_reported(add):
    text = TWO.replace("compile sum", "compile private") + "I use sum.onnx too."
    text = text.replace("migraphx-driver run sum.onnx", "")
    assert "Give --model" in add(f"It crashes.\n{text}", code=2, verify=OTHER)[1]
    form, said = add(ERROR + text, verify=DANGLING)
    assert form["files"]["model"]["path"] == "sum.onnx" and "Cannot try" in said


@pytest.mark.parametrize(
    ("text", "needs", "key", "value"),
    [
        ("I was told of MIGRAPHX_A=1.", '[ "$MIGRAPHX_A" ]', "env", {"MIGRAPHX_A": "1"}),
        ("I use fp16.", 'echo "$*" | grep -q -e --fp16', "precision", "fp16"),
    ],
)
def test_a_setting_that_the_report_leaves_open_is_tried(add, text, needs, key, value):
    does = f"if {needs}; then {DANGLING}; fi"
    assert add(f"{text}\n\nsum.onnx fails:\n{ERROR}", verify=does)[0][key] == value
    assert key not in add(f"{text}\n\nsum.onnx fails:\n{ERROR}", "--force", verify=DANGLING)[0]


def test_replay_takes_the_same_candidate_and_shows_any_verdict(add):
    def verdict(**actions):
        return add(ERROR + TWO, command=["replay"], code=1, **actions)[0]["results"][0]["verdict"]

    assert verdict(run=DANGLING) == "bad"
    assert verdict(compile=OTHER) == "different-failure"


def test_a_plain_file_is_checked_too(add):
    assert "not stored, since it is good" in add("", source="sum.onnx", code=2)[1]
    assert "The case is bad" in add("", source="sum.onnx", verify=OTHER)[1]


VERIFY_TEST = """\
This test aborts while it is compiled:
```
struct test_sum : verify_program<test_sum>
{
    migraphx::program create_program() const
    {
        migraphx::program p;
        auto* m = p.get_main_module();
        auto x  = m->add_parameter("x", {migraphx::shape::float_type, {4, 9}});
        m->add_instruction(migraphx::make_op("neg"), x);
        return p;
    }
};
```
"""


@pytest.mark.slow
def test_on_real_migraphx(cli, migraphx_image, shared_builds, tmp_path):
    llama(tmp_path)
    command = "```\nmigraphx-driver read llama.onnx{}\n```\n".format
    text = "I get pointwise: Dimensions do not match here.\n" + command("")
    (report := tmp_path / "a.md").write_text(text + command(" -p fuse_pointwise -p fuse_reduce"))
    case = cli("case", "add", "a", report, "--image", migraphx_image, "--json", code=0).json
    assert case["checked"] and case["forms"]["host"]["args"][-1] == "fuse_reduce"
    assert case["forms"]["host"]["expect"] == "pointwise: Dimensions do not match"


@pytest.mark.slow
def test_a_verify_test_of_a_crash_can_pass_on_the_virtual_gpu(
    cli, migraphx_image, shared_builds, tmp_path
):
    (report := tmp_path / "a.md").write_text(VERIFY_TEST)
    shown = cli("replay", report, "--image", migraphx_image, "--json", code=0).json["results"]
    assert (shown[0]["verdict"], shown[0]["virtual_gpu"]) == ("good", "gfx1100")
