"""A whole bug report becomes a case, or an error that names the flag to give."""

import json
import re
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.bug_reports import COMMAND, REPORT, THROWN, added, invoke, refused
from support.reported_files import ADDED_TEST, negated_sum

from mgx_bisect import find_culprit, load_case
from mgx_bisect.cli import app
from mgx_bisect.errors import BadInputError
from mgx_bisect.intake import drafting
from mgx_bisect.intake.bug_reports.failures import in_log
from mgx_bisect.intake.draft import Report
from mgx_bisect.run.report_trial import BadRevisions

TEMPLATE = """\
### Problem Description

After I upgraded from ROCm 6.4.1 to ROCm 7.1.0, my model no longer compiles:

```
terminate called after throwing an instance of 'migraphx::version_2_14_0::exception'
  what():  /build/src/include/migraphx/check_shapes.hpp:119: has: add: Expected 2 but given 3
Aborted (core dumped)
```

Setting `MIGRAPHX_DISABLE_MLIR=1` works around it.

### Operating System

Ubuntu 24.04.2

### CPU

AMD Ryzen 9 7900

### GPU

Radeon RX 7900 XTX

### ROCm Version

ROCm 6.0.0

### Steps to Reproduce

```console
me@box:~$ export MIGRAPHX_ENABLE_NHWC=1
me@box:~$ /opt/rocm/bin/migraphx-driver perf /data/sum.onnx \\
>     --fp16 --gpu 2>&1 | tee log
```
"""
IR = """\
module: "main"
x = @param:x -> float_type, {2, 3}, {3, 1}
@1 = neg(x) -> float_type, {2, 3}, {3, 1}
@2 = @return(@1)
"""
FUSED = IR.replace("neg(x)", "pointwise(x), [main:pointwise0]")
BUILDS = """\
import migraphx
p = migraphx.program()
m = p.get_main_module()
m.add_return([m.add_instruction(migraphx.op("neg"), [m.add_parameter("x", migraphx.shape())])])
"""
VALUES = "```\nFAILED: sum.onnx\nRMS Error: 0.3\nMax diff: 22.1\n```\n"


@pytest.fixture(autouse=True)
def folder(home, tmp_path, monkeypatch):
    """The report's folder, which holds sum.onnx. The user is in another."""
    monkeypatch.chdir(tmp_path)
    return negated_sum(tmp_path / "posted").parent


def saved(text, name="report.md", encoding="utf-8"):
    (path := Path("posted", name)).write_bytes(text.encode(encoding))
    return path


def test_the_issue_template_gives_every_key_with_its_line():
    case = added(saved(TEMPLATE))
    assert case["untrusted"] and case["files"] == ["sum.onnx"]
    assert case["forms"] == {
        "gpu": {
            "kind": "driver",
            "action": "perf",
            "files": {"model": {"path": "sum.onnx"}},
            "expect": r"add: Expected \d+ but given \d+",
            "precision": "fp16",
            "env": {"MIGRAPHX_ENABLE_NHWC": "1"},
            "good": "6.4.1",
            "bad": "7.1.0",
            "arch": "gfx1100",
            "needs": "mlir",
        }
    }
    lines = {each["key"]: int(each["place"].removeprefix("line ")) for each in case["found"]}
    assert lines == {
        **{"repro": 33, "model": 33, "precision": 33, "expect": 7, "good": 3, "bad": 3, "arch": 23},
        **{"symptom": 7, "env.MIGRAPHX_ENABLE_NHWC": 32, "env.MIGRAPHX_DISABLE_MLIR": 11},
        "needs": 11,
    }
    shown = invoke("case", "add", "shown", "posted/report.md").stderr
    assert re.search(r"arch = gfx1100\n +line 23: Radeon RX 7900 XTX\n", shown)


@pytest.mark.parametrize(
    ("text", "name", "encoding"),
    [
        (TEMPLATE.replace("\n", "\r\n"), "a.md", "utf-8-sig"),
        (TEMPLATE, "a.txt", "utf-16"),
        (re.sub(r"```\w*\n|### ", "", TEMPLATE), "mail", "utf-8"),
        (TEMPLATE.replace(" --", "\u00a0\u2014").replace("what", "\x1b[1mwhat"), "a.MD", "utf-8"),
        ("<!-- For example:\nmigraphx-driver run a.onnx\n-->\n" + TEMPLATE, "a.md", "utf-8"),
    ],
    ids=["windows", "powershell", "plain", "word processor", "hidden comment"],
)
def test_a_report_as_it_is_really_saved_gives_the_same_case(text, name, encoding):
    assert added(saved(text, name, encoding))["forms"] == added(saved(TEMPLATE))["forms"]


def test_flags_override():
    flags = {"good": "a", "bad": "b", "expect": "c", "arch": "gfx942", "precision": "bf16"}
    words = [word for name, value in flags.items() for word in (f"--{name}", value)]
    form = added(saved(TEMPLATE), *words, "--env", "MIGRAPHX_ENABLE_NHWC=")["form"]
    assert form.items() >= flags.items() and "env" not in form and "args" not in form


@pytest.mark.parametrize(
    ("text", "arch"),
    [
        ("GPU: AMD Instinct MI300X", "gfx942"),
        ("GPU: Radeon AI PRO R9700", "gfx1201"),
        ("It works on my MI250X, but fails on an RX 9070 XT.", "gfx1201"),
        ("CPU: Ryzen 7 with Radeon 780M\nGPU: MI210", "gfx90a"),
        ("CPU: AMD Ryzen 9 7900", None),
        ("It worked with ROCm 6.4.0 on my MI300X. I have ROCm 7.0.0.", "gfx942"),
        ("Reverting abc1234f fixes it on an MI250.", "gfx90a"),
        ("It does not fail on gfx942, only on gfx1201.", "gfx1201"),
        ("| | MI300X | RX 9070 XT |\n|-|-|-|\n| sum | passes | fails |", "gfx1201"),
        ("### GPU\nRadeon RX 7900 XTX\n### Other\nReally an RX 9070 XT", "gfx1201"),
    ],
)
def test_gpus(text, arch):
    assert added(saved(f"{text}\n\n{REPORT}"))["forms"]["gpu"].get("arch") == arch


@pytest.mark.parametrize(
    ("posted", "same", "other"),
    [
        (
            "RuntimeError: program.cpp:539: operator(): Bad shape {half_type, {4}} for #output_2",
            "what():  src/program.cpp:12: eval: Bad shape {half_type, {8}} for #output_11",
            "Bad shape",
        ),
        (
            "driver: /a/b.cpp:78: void f(int): Assertion `i.size() == 1' failed.",
            "x: /c/b.cpp:9: void f(long): Assertion 'i.size() == 1' failed.",
            "Assertion `i.empty()' failed.",
        ),
        ("what():  Cannot read /home/me/a.onnx", "Cannot read /work/model.onnx", "Cannot open a"),
        (
            "what():  No kernel for dot with gfx942:sramecc+:xnack-  304  -t f16",
            "No kernel for dot with gfx942 8 -t f16",
            "No kernel for add with gfx942",
        ),
        ("what():  a.cpp:2: same_dims:\n add: No match", "add: No match", "mul: No match"),
        ("KeyError: 'input'", 'KeyError: "input"', "Reading 'input'"),
        ("[10:00:01] ERROR row 3 is too wide", "ERROR row 14 is too wide", "ERROR row 3 is empty"),
        ("[INFO] a.cpp:1: reading it\nwhat():  No input", "No input", "reading it"),
        (
            "what():  No kernel for int8 (gfx942)",
            "No kernel for int8 (gfx90a)",
            "No kernel for int4",
        ),
    ],
)
def test_an_error_is_expected_without_what_is_incidental(posted, same, other):
    expect = in_log(f"warning: error: this is harmless\n{posted}\nAborted\n", "log").expect
    assert re.search(expect, posted) and re.search(expect, same) and not re.search(expect, other)


def test_the_command_that_fails_is_taken_without_the_variables_of_another():
    text = "This works:\n```\nmigraphx-driver run sum.onnx\n```\nAnd:\n"
    text += f"```\nmigraphx-driver verify sum.onnx\n```\n{VALUES}"
    text += "Without MLIR:\n```\nMIGRAPHX_DISABLE_MLIR=1 migraphx-driver verify sum.onnx\n```\n"
    case = added(saved(text))
    assert list(case["forms"]) == ["gpu"] and "env" not in case["form"]
    assert case["form"].get("action", "verify") == "verify" and "Max diff" in case["form"]["expect"]


def test_of_two_commands_each_has_its_own_error():
    path = saved(REPORT + REPORT.replace("compile", "perf").replace("Dangling", "Another"))
    first = added(path)
    assert (first["form"]["action"], first["form"]["expect"]) == ("compile", "Dangling reference")
    assert "--repro 2: migraphx-driver perf sum.onnx (line 8)" in first["warnings"][0]
    form = added(path, "--repro", 2)["form"]
    assert (form["action"], form["expect"]) == ("perf", "Another reference")
    alike = added(saved(REPORT + REPORT.replace("compile", "perf")))
    assert alike["form"]["action"] == "compile" and alike["found"][0]["remark"] == "number 1 of 2"


def test_the_signature_before_an_assertion_is_never_expected():
    start = "driver: /a/b.cpp:7: void f(" + "std::string, " * 100
    cut = added(saved(f"{COMMAND}```\n{start}\n```"))["form"]
    assert "expect" not in cut and cut["assertions"]
    whole = f"{COMMAND}```\n{start}): Assertion `done' failed.\n```"
    assert added(saved(whole))["form"]["expect"] == "Assertion.*done"


def test_the_error_of_a_release_build_is_taken_before_an_assertion():
    debug = "A debug build has:\n```\na.cpp:1: f(): Assertion `has(x)' failed.\n```\n"
    assert added(saved(COMMAND + debug + THROWN))["form"]["expect"] == "Dangling reference"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("My migraphx is broken, please help.", "Give --model"),
        (REPORT.replace("sum", "private"), "needs private.onnx, which is neither"),
        ("sum.onnx works, but big.onnx crashes.", "needs big.onnx"),
        (
            REPORT.replace("sum", "a") + REPORT.replace("sum", "b"),
            "--repro 2: migraphx-driver compile b",
        ),
        (
            f'```python\nm = migraphx.parse_onnx("sum.onnx", dims={{\n```\n{THROWN}',
            "not valid Python",
        ),
        (f"It works on an MI300X, but not on my laptop.\n{REPORT}", "Give --gpu virtual:ARCH"),
        ("Its output is wrong:\n```\nimport migraphx\nprint(migraphx.shape())\n```", "--expect"),
        ("This is slow:\n```\nimport migraphx\nprint(migraphx.shape())\n```", "Give --metric"),
        (f"```\nimport migraphx, torch\ntorch.A.from_pretrained('b')\n```\n{THROWN}", "no network"),
        (f"This has a bug:\n```\n{FUSED}```", "Give --passes"),
        (f"```\nimport migraphx\nmodel.compile(1)\n```\n{THROWN}", "never defines model"),
        (f"```\nimport migraphx, timm\nmigraphx.load(1)\n```\n{THROWN}", "Give --require"),
        (f"```\n#include <a>\nint main() {{\n...\n}}\n```\n{THROWN}", "a part of it is left out"),
        (f"It fails:\n```\n{IR.replace('neg', 'gpu::gemm')}```", "report.md, line 5: gpu::gemm"),
        ("It fails:\n```\npython3 ../tools/check.py --onnx sum.onnx\n```", "needs check.py"),
        (f"It fails when parsing the ONNX file:\n```\n{IR}```\n{THROWN}", "never does"),
        ('It crashes:\n```\np = migraphx::parse_onnx("sum.onnx");\n```', "a part of its program"),
        (f"```\npython3 check.py --name <name>\n```\n{THROWN}", "a placeholder"),
        ("a" * 2**20 + "a", "larger than 1 MB"),
        ("\n" * 20_001, "more than 20,000 lines"),
    ],
    ids=lambda text: text[:25],
)
def test_what_is_missing_or_unclear_is_never_guessed(home, text, cause):
    assert cause in refused(saved(text))
    assert not list(home.cases.glob("*"))


def test_a_check_keeps_what_the_flags_of_the_command_mean():
    command = "migraphx-driver perf sum.onnx --fp16 --input-dim @x 4 3 @y 4 3 --fill1 y -n 5"
    form = added(saved(f"The outputs of `{command}` are wrong."), "--check", "numbers")["form"]
    assert (form["kind"], form["precision"], form["fill"]) == ("numbers", "fp16", {"y": 1})
    assert form["dims"] == {"x": [4, 3], "y": [4, 3]}
    assert "has --nhwc" in refused(saved(f"`{command} --nhwc`"), "--check", "numbers")


@pytest.mark.parametrize(
    ("text", "action", "args"),
    [
        (f"{COMMAND}It only fails when I add `--nhwc`.", "compile", ["--nhwc"]),
        (f"{COMMAND}It also fails with `--nhwc`.", "compile", None),
        (f"{COMMAND}With MIGRAPHX_DISABLE_MLIR=1 I get a different error.", "compile", None),
        ("```\nM=/a/sum.onnx\nmigraphx-driver perf ${M} --nhwc\n```", "perf", ["--nhwc"]),
        ("When I use migraphx-driver perf here, it fails for sum.onnx.", "perf", None),
        (
            "```\nmigraphx-driver compile sum.onnx --binary -o a.mxr --nhwc\n"
            f"migraphx-driver run a.mxr{THROWN[3:]}",
            "run",
            ["--nhwc"],
        ),
    ],
)
def test_the_command_is_the_one_that_the_report_means(text, action, args):
    case = added(saved(f"{text}\n{THROWN}"))
    assert case["files"] == ["sum.onnx"] and "env" not in case["form"]
    assert (case["form"]["action"], case["form"].get("args")) == (action, args)


@pytest.mark.parametrize("lead", ["This fails driver verify:", "Its accuracy is bad."])
def test_a_script_that_only_builds_a_program_is_verified_if_its_values_are_wrong(lead):
    assert added(saved(f"{lead}\n```\n{BUILDS}```"))["form"].get("action", "verify") == "verify"


def test_partly_compiled_ir_with_no_error_gets_the_passes_that_the_report_blames():
    text = f"There is a bug in the rewrite_reshapes pass.\n```\n{FUSED}```\n"
    assert added(saved(text))["form"]["passes"] == ["fuse_pointwise", "fuse_reduce"]
    assert added(saved(text + THROWN))["form"]["kind"] == "compile"


def test_a_crash_in_the_commands_own_log_is_not_given_the_error_of_another_run():
    crash = "```\n$ migraphx-driver run sum.onnx\nSegmentation fault\n```"
    assert "expect" not in added(saved(f"At first I had\n{THROWN}Now I have\n{crash}"))["form"]


def test_a_slowdown_is_measured():
    form = added(saved("`migraphx-driver perf sum.onnx` is slower now."))["form"]
    assert re.search(form["metric"], "Total time: 1.25ms")[1] == "1.25"


def test_a_script_gets_its_model_its_arguments_and_the_imports_that_it_lacks(home):
    script = 'p = migraphx.parse_onnx("/home/me/sum.onnx")\np.compile(migraphx.get_target("gpu"))\n'
    case = added(saved(f"```python\n{script}```\nRun `python repro.py 4`.\n{THROWN}"))
    assert list(case["forms"]) == ["gpu"] and case["form"]["args"] == ["4"]
    assert sorted(case["files"]) == ["repro.py", "sum.onnx"]
    stored = (home.cases / "new/repro.py").read_text()
    assert stored == "import migraphx\n" + script.replace("/home/me/", "")


@pytest.mark.parametrize("around", ["```\n$ cat a.py\n{}```\n", "Here it is:\n{}\n"])
def test_a_script_begins_before_its_first_import(home, around):
    script = (
        "NAME = 'sum.onnx'\ndef main():\n    import migraphx\n    migraphx.load(NAME)\nmain()\n"
    )
    form = added(saved(around.format(script) + THROWN))["form"]
    assert (home.cases / "new" / form["script"]).read_text() == script


def test_a_command_that_a_sentence_mentions_is_run_on_the_model():
    form = added(saved(f"sum.onnx fails with `driver compile --fp16`:\n{THROWN}"))["form"]
    assert (form["action"], form["precision"]) == ("compile", "fp16")


@pytest.mark.parametrize(
    ("said", "expect"),
    [
        ("It fails with `migraphx-driver run sum.onnx --gpu`.", None),
        ("sum.onnx fails. The error message is as follows: `No such input`", "No such input"),
    ],
)
def test_a_quotation_in_a_sentence_is_the_error_unless_it_is_a_command(said, expect):
    assert added(saved(said))["form"].get("expect") == expect


def test_a_script_that_saves_the_model_is_run_by_the_driver(home):
    text = f'```\n{BUILDS}migraphx.save(p, "/tmp/a.mxr")\n```\n`migraphx-driver run a.mxr` fails.'
    form = added(saved(text))["form"]
    assert (form["action"], form["args"], form["make_model"]) == ("run", ["a.mxr"], "make_model.py")
    assert "migraphx_py" in load_case("new").select().recipe.targets
    assert 'save(p, "a.mxr")' in (home.cases / "new/make_model.py").read_text()


def test_a_program_ends_where_its_output_begins(home):
    program = "#include <migraphx/program.hpp>\nint main()\n{\n    migraphx::program p;\n}\n"
    form = added(saved(f"This fails:\n\n{program}$ ./a.out\nwhat():  No main module\n"))["form"]
    assert (form["kind"], form["expect"]) == ("cpp", "No main module")
    assert (home.cases / "new/repro.cpp").read_text() == program


def test_a_diff_becomes_a_test(practice):
    text = f"With this I get `what():  Not the same` on develop:\n```diff\n{ADDED_TEST}```\n"
    form = added(saved(text), "--repo", practice.repo)["form"]
    assert (form["kind"], form["expect"], form["bad"]) == ("test", "Not the same", "develop")


@pytest.mark.parametrize("command", ["", COMMAND.replace("sum", "private")])
def test_printed_ir_stands_in_for_a_private_model(home, command):
    case = added(saved(f"I cannot share the model.\n{command}```\n{IR}```\n{THROWN}"))
    assert (case["form"]["kind"], case["form"]["expect"]) == ("compile", "Dangling reference")
    assert IR in (home.cases / "new/ir.txt").read_text()


def test_a_drivers_log_gives_its_command_if_the_model_is_here_and_else_its_ir():
    log = f"Running [ MIGraphX Version: 2.14.0. ]: migraphx-driver read sum.onnx\n{IR}"
    assert added(saved(log, "a.log"))["files"] == ["sum.onnx"]
    case = added(saved(log.replace("sum", "private"), "a.log"))
    assert case["files"] == ["a.log"] and "the printed IR stands in" in case["warnings"][0]
    assert added(saved(log, "a.log"), "--check", "interface")["form"]["kind"] == "interface"
    log = log.replace("read sum.onnx", "compile private.onnx --fp16")
    assert added(saved(log, "a.log"))["form"]["precision"] == "fp16"
    assert added(saved(IR, "ir.txt"), "--passes", "fuse_pointwise")["form"]["kind"] == "passes"


def test_a_report_chooses_neither_a_local_file_nor_what_is_run(tmp_path):
    private = negated_sum(tmp_path / "private").rename(tmp_path / "private/mine.onnx")
    for path in (private, "../private/mine.onnx"):
        assert "neither beside it nor linked" in refused(
            saved(REPORT.replace("sum.onnx", str(path)))
        )
    command = "LD_PRELOAD=./a.so MIGRAPHX_A=$(id) migraphx-driver run sum.onnx --gpu; touch made"
    case = added(saved(f"```\n{command}\n```\n{THROWN}"))
    assert not {"env", "args"} & case["form"].keys() and not Path("made").exists()
    assert sum(each["remark"].startswith("left out") for each in case["found"]) == 2


def test_an_apostrophe_before_a_command_does_not_hide_it():
    case = added(saved(f"It's failing with migraphx-driver perf sum.onnx --fp16\n{THROWN}"))
    assert (case["form"]["action"], case["form"]["precision"]) == ("perf", "fp16")


@pytest.mark.parametrize(
    "flags", [("--gpu", "gfx942"), ("--gpu", "virtual:gfx942"), ("--arch", "gfx942")]
)
def test_a_flag_settles_which_gpu_a_case_is_for(flags):
    path = saved(f"I have an MI300X and an RX 7900 XT.\n{REPORT}")
    assert added(path, *flags)["forms"]["gpu"]["arch"] == "gfx942"


def test_a_terminal_asks_for_what_is_missing(monkeypatch, capsys, home):
    path = saved(REPORT.replace("sum", "private") + "It works on an MI300X, but not here.")
    answers = iter(["posted/sum.onnx\n", "gfx942\n"])
    terminal = type("Terminal", (), {"isatty": lambda _: True, "readline": lambda _: next(answers)})
    monkeypatch.setattr(sys, "stdin", terminal())
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    app(["case", "add", "new", str(path), "--json"], standalone_mode=False)
    out, asked = capsys.readouterr()
    assert "--model PATH|URL: " in asked and "--gpu virtual:ARCH: " in asked
    assert json.loads(out)["forms"]["gpu"]["arch"] == "gfx942"


@pytest.mark.parametrize("source", ["posted/report.md", "-"])
def test_run_takes_a_report_and_asks_before_it_runs_it_outside_a_container(practice, home, source):
    saved(text := f"It works on ROCm 0.1.0, and fails on develop.\n{REPORT}")
    run = ["run", source, "--repo", practice.repo, "--builder", "local", "--target", "host"]
    run += ["--dry-run", "--model", "posted/sum.onnx"]
    assert "Give --trust" in invoke(*run, code=2, stdin=text).stderr
    plan = invoke(*run, "--trust", stdin=text)
    assert "good = 0.1.0" in plan.stderr and practice.commits[-1][:7] in plan.stdout
    assert not list(home.cases.glob("*"))


def test_python_takes_a_report_with_the_options_that_it_asks_for(practice, monkeypatch):
    monkeypatch.setattr("mgx_bisect.run.culprit_search.run", lambda settings, _: settings.case)
    monkeypatch.setattr(BadRevisions, "check", lambda _, candidates, __: candidates.unchecked())
    path = saved(REPORT.replace("sum", "private"))
    with pytest.raises(BadInputError, match="Give --model"):
        find_culprit(path, repo=practice.repo)
    with pytest.raises(BadInputError, match="env"):
        find_culprit(path, repo=practice.repo, env="A=1")
    given = {"model": Path("posted/sum.onnx"), "env": ["MIGRAPHX_A=1"], "precision": "fp16"}
    form = load_case(find_culprit(path, repo=practice.repo, **given)).forms["gpu"]
    assert (form.expect, form.precision) == ("Dangling reference", "fp16")
    assert form.env == {"MIGRAPHX_A": "1"}


PIECES = [
    *TEMPLATE.splitlines(),
    *IR.splitlines(),
    *BUILDS.splitlines(),
    "```",
    "int main() {",
    "}",
]


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(PIECES) | st.text("`'\"\\({[@=:.\0 a1", max_size=8), max_size=30))
def test_any_text_gives_an_untrusted_case_or_a_cause(home, lines):
    with suppress(BadInputError):
        assert drafting.draft(Report(str(saved("\n".join(lines)))), home).untrusted
