"""What a report is of decides its check. What it leaves open becomes another candidate."""

import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from support.bug_reports import COMMAND, REPORT, THROWN, added, invoke
from support.reported_files import negated_sum, save_model

from mgx_bisect import load_case
from mgx_bisect.home import Home
from mgx_bisect.intake.bug_reports.script_analysis import Script
from mgx_bisect.options import Settings
from mgx_bisect.setup.case_selection import select_case

IR = """\
x = @param:x -> float_type, {2, 3}, {3, 1}
@1 = pointwise(x), [main:pointwise0] -> float_type, {2, 3}, {3, 1}
"""
PROGRAM = """\
```
p = migraphx.program()
m = p.get_main_module()
m.add_return([m.add_instruction(migraphx.op("neg"), [m.add_parameter("x", migraphx.shape())])])
```
"""


@pytest.fixture(autouse=True)
def folder(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mgx_bisect.setup.arguments.local_architectures", list)
    negated_sum(tmp_path)


def case_of(text, *flags):
    Path("report.md").write_text(text)
    return added("report.md", *flags)


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (f"The outputs are wrong.\n{COMMAND}", {"kind": "driver", "action": None}),
        ("`migraphx-driver perf sum.onnx -n 5 --nhwc` gives NaNs.", {"args": ["--nhwc"]}),
        ("It does not crash, but the results of sum.onnx are incorrect.", {"kind": "driver"}),
        ("This fails: `migraphx-driver verify sum.onnx`", {"expect": "Max diff|RMS Error"}),
        (f"Verification fails for this:\n{PROGRAM}", {"expect": "Max diff|RMS Error"}),
        ("The accuracy of sum.onnx is bad in int8.", {"kind": "numbers", "precision": "int8"}),
        (
            "Its outputs are wrong:\n```\nimport migraphx\nassert migraphx.get_target('gpu')\n```",
            {"kind": "script", "needs": "values"},
        ),
        ("The outputs of sum.onnx are not the same as before.", {"kind": "driver"}),
        ("With sum.onnx, the output is all zeros.", {"kind": "driver"}),
        ("sum.onnx has wrong results. Output:\n```\nall of them are zero\n```", {"kind": "driver"}),
        ("With sum.onnx, memory has tripled.", {"measure": "memory"}),
        ("With sum.onnx, inference is slowing down.", {"kind": "speed"}),
        (f"No crash, just NaNs in the output.\n{COMMAND}", {"action": None}),
        ("With sum.onnx, our FPS halved.", {"kind": "speed"}),
        ("The results are right, but sum.onnx is much slower now.", {"kind": "speed"}),
        (f"It is slower now.\n{COMMAND}", {"action": "perf", "metric": r"Total time: ([\d.]+)"}),
        ("sum.onnx ends in `HIP error: an illegal memory access was encountered`.", {}),
        (f"{COMMAND}```\nMIOpen Error: /a/b.cpp:3: No solver found\n```", {"needs": "libraries"}),
    ],
)
def test_a_symptom_gets_its_check_and_only_some_need_a_real_gpu(text, keys, practice):
    case = case_of(text)
    assert list(case["forms"]) == ["gpu"]
    assert {key: case["form"].get(key) for key in keys} == keys
    if case["form"]["kind"] != "speed" and "metric" not in keys and "MIOpen" not in text:
        assert select_case(Settings(case="new", gpu="virtual"), Home.find()).form.checks_values
        return
    for name in ("new", "report.md"):
        said = invoke("run", name, "--repo", practice.repo, code=2).stderr
        assert "needs a real GPU" in " ".join(said.split())


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("The compile time of sum.onnx is slower.", {"kind": "speed", "measure": "compile-time"}),
        ("`migraphx-driver run sum.onnx --ref` gives wrong results.", {"against": "good"}),
        ("Compilation takes forever for sum.onnx.", {"measure": "compile-time"}),
        (f"It fails, with much more memory than it needs.\n{COMMAND}", {"action": "compile"}),
        (f"{REPORT}The MIGRAPHX_DISABLE_MLIR=1 workaround doesn't help.", {"needs": None}),
        (f"SlowFast crashes.\n{COMMAND}", {"action": "compile"}),
        (f"It has a NaN constant, and it crashes.\n{COMMAND}", {"action": "compile"}),
        (f"The wrong shape makes the output crash.\n{COMMAND}", {"action": "compile"}),
        (f"The outputs were wrong once, and now I get this.\n{REPORT}", {"action": "compile"}),
    ],
)
def test_other_symptoms_need_no_gpu(text, keys):
    form = case_of(text)["form"]
    assert {key: form.get(key) for key in keys} == keys
    assert not any(each.beyond_virtual_gpu() for each in load_case("new").forms.values()) or (
        list(load_case("new").forms) == ["host"]
    )


@pytest.mark.parametrize(
    "text",
    [
        "```\nwhat():  /src/targets/compile_ops.cpp:2: No gpu::mlir_op fits\n```",
        "```\nwhat():  /src/targets/gpu/mlir.cpp:2: No op fits\n```",
        f"{THROWN}It goes away with MIGRAPHX_DISABLE_MLIR=1.",
    ],
)
def test_a_failure_in_mlir_is_not_looked_for_in_a_light_build(text, practice):
    case_of(COMMAND + text)
    run = ["run", "new", "--repo", practice.repo, "--dry-run", "--rocm", "debian"]
    assert "Give --full-build" in " ".join(invoke(*run, code=2).stderr.split())
    assert "Range:" in invoke(*run, "--full-build").stdout


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (f"{REPORT}\nor\n{THROWN.replace('Dangling', 'Other')}", "--expect 'Other reference'"),
        (f"I have an MI300X and an RX 7900 XT.\n{REPORT}", "--gpu virtual:gfx1100"),
        (f"I was told of MIGRAPHX_ENABLE_CK=1.\n{REPORT}", "--env MIGRAPHX_ENABLE_CK=1"),
        (f"{REPORT}| a | b |\n|-|-|\n| MIGRAPHX_A=1 | crash |", "--env MIGRAPHX_A=1"),
        (f"I use fp16. sum.onnx throws:\n{THROWN}", "--precision fp16"),
        (f"sum.onnx throws. It appears that I use fp16.\n{THROWN}", "--precision fp16"),
        (f"sum.onnx fails in fp16.\n{THROWN}", "--precision fp32"),
        (f"fuse_reduce has a bug:\n```\n{IR}```\n{THROWN}", "--passes fuse_reduce"),
    ],
)
def test_an_unchecked_case_says_so_and_lists_the_other_readings(text, flags):
    case = case_of(text)
    [warning] = [each for each in case["warnings"] if "unchecked" in each]
    assert not case["checked"] and f"\n  {flags}" in warning
    words = re.findall(r"'(.*)'|(\S+)", flags)
    assert case_of(text, *map("".join, words))["form"] != case["form"]


@pytest.mark.parametrize(
    ("text", "expect"),
    [
        ("I got what(): Not a standard shape (at develop)", "Not a standard shape"),
        ("It says RuntimeError: No such input, and I gave up.", "No such input"),
        ("```\nwhat():  No kernel (none at all)\n```", r"No kernel \(none at all\)"),
        ("It fails with this message:\n\n```\nparse_if: one arm is empty\n```", "one arm is empty"),
        ("It fails with this:\n\n```\nhalf of the inputs given\n```", "half of the inputs given"),
        ("## Log\n```\nparse_if: one arm is empty\n```", "one arm is empty"),
        ("# blas_shape: GPU_GEMM: {2, 3} is too low", r"GPU_GEMM: \{.*\} is too low"),
        ("I see compute_shape: DOT: ranks differ when I batch.", "DOT: ranks differ"),
        ("# fuse_reduce: crash on a slice", None),
        ("# bug: ONNX: the parser dies", None),
        ("It crashes. Output:\n```\nMIGraphX Version: 2.14 of this year\n```", None),
        ("Unlike 6.4.1 it aborts with what(): No such input", "No such input"),
        ("It is not the same as before: it aborts with `what(): No input`", "No input"),
        ("`sum.onnx` segfaults. This is not the known error `No such input here`.", None),
        (f"This is not the known bug, which is:\n{THROWN}", None),
        ("It fails with this:\n\n```\n./run.sh --all of them\n```", None),
    ],
)
def test_the_expected_error_is_the_message_alone(text, expect):
    assert case_of(f"sum.onnx fails.\n\n{text}")["form"].get("expect") == expect


@pytest.mark.parametrize(
    ("text", "dims"),
    [
        ("```\nfeeding image: shape=[2, 3, 96, 40]\n```", [2, 3, 96, 40]),
        ("My input is 1x3x64x32.", [1, 3, 64, 32]),
        ("Input 1x3x9x9 crashes. On 6.4 1x3x9x9 works. Its input was 1x3x8x8.", [1, 3, 9, 9]),
        ("It works with the input 1x3x8x8, but fails with 1x3x64x32.", [1, 3, 64, 32]),
        ("The weights are (8, 3, 5, 5), and image is {1, 4, 9, 9}.", None),
    ],
)
def test_an_open_input_gets_the_shape_that_the_report_shows(text, dims):
    shape = ["n", 3, "h", "w"]
    save_model(Path("open.onnx"), [("Neg", ["image"], "z")], {"image": shape}, {"z": shape})
    form = case_of(f"open.onnx fails.\n\n{text}\n{THROWN}")["form"]
    assert form.get("dims", {}).get("image") == dims


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("The outputs of sum.onnx are wrong.", True),
        ("sum.onnx fails with\n```\nMemory access fault by GPU node-1\n```", True),
        ("The outputs of `migraphx-driver run sum.onnx --ref` are wrong.", False),
        (f"sum.onnx fails with\n{THROWN}", False),
    ],
)
def test_a_case_that_is_kept_to_the_host_says_what_it_may_not_show(text, warns):
    warnings = " ".join(case_of(text, "--target", "host")["warnings"])
    assert ("the host may not show" in warnings) == warns


def test_the_pattern_of_a_device_fault_matches_the_reports_own_line():
    line = "HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION: The agent went too far"
    expect = case_of(f"{COMMAND}```\n{line}\n```")["form"]["expect"]
    assert re.search(expect, line) and re.search(expect, "an illegal memory access")


def test_a_test_below_the_printed_program_is_not_joined_to_the_next_or_preferred(practice):
    test = '"test/{0}.cpp"\nTEST_CASE({0})\n{{\n    EXPECT(true);\n}}\n\n'
    tests = test.format("one") + test.format("two")
    case = case_of(f"fuse_reduce has a bug.\n\n{IR}\nWhen done, we have:\n\n{tests}")
    assert case["form"]["passes"] == ["fuse_reduce"]
    assert len(re.findall(r"--repro \d: the program of 4 lines", case["warnings"][0])) == 2


def test_a_script_reads_the_file_that_it_would_download(home):
    Path("net.onnxtxt").write_text(onnx.printer.to_text(onnx.load("sum.onnx")))
    script = "import migraphx\nfrom huggingface_hub import hf_hub_download\n"
    script += 'migraphx.parse_onnx(hf_hub_download("a/b", "c/net.onnx", revision="v2"))\n'
    assert Script(script).hub_files == {
        "net.onnx": "https://huggingface.co/a/b/resolve/v2/c/net.onnx"
    }
    case_of(f"```\n{script}```\n{THROWN}", "--model", "net.onnxtxt")
    stored = (home.cases / "new/repro.py").read_text()
    assert stored == "import migraphx\npass\nmigraphx.parse_onnx('net.onnx')\n"
    assert onnx.load(home.cases / "new/net.onnx").graph.name == "sum"


def test_torchs_exporter_gets_what_it_imports_and_no_python_module_is_built_for_it():
    script = 'import torch\ntorch.onnx.export(torch.nn.ReLU(), (torch.ones(2),), "r.onnx")\n'
    form = case_of(f"```\n{script}```\n`migraphx-driver compile r.onnx` crashes.")["form"]
    assert form["requirements"] == ["onnx", "onnxscript", "torch"]
    assert "migraphx_py" not in load_case("new").select().recipe.targets


def test_an_error_that_only_onnx_runtime_can_cause_is_replayed_through_it(home, tmp_path):
    error = THROWN.replace("Dangling reference", "Unknown operator: MGXKernel_graph_1")
    assert case_of(f"Our service opens sum.onnx with onnxruntime.\n{THROWN}")["form"]["kind"] == (
        "driver"
    )
    form = case_of(f"Our service opens sum.onnx.\n{error}")["form"]
    assert "onnxruntime-migraphx" in form["requirements"]
    (tmp_path / "onnxruntime.py").write_text("get_available_providers = lambda: ['CPU']")
    script, env = home.cases / "new" / form["script"], {"PYTHONPATH": ".", "MGX_FILE_MODEL": "a"}
    assert subprocess.run([sys.executable, script], env=env).returncode == 125
