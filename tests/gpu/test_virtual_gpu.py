"""When the virtual GPU is chosen, and what is believed of it. Nothing is compiled here."""

import os
from types import SimpleNamespace

import pytest
from support import write_case
from support.fake_gpu import make_gpus
from support.reported_files import negated_sum
from typer.testing import CliRunner

from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.builders.build import BuildSpec
from mgx_bisect.cases.case import load
from mgx_bisect.cli import app
from mgx_bisect.errors import BadInputError
from mgx_bisect.gpu.kernel_cache import trim
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.migraphx.build.cmake import cmake_options
from mgx_bisect.migraphx.build.light import builds_pin
from mgx_bisect.options import Settings
from mgx_bisect.setup import arguments
from mgx_bisect.setup.arguments import open_experiment
from mgx_bisect.setup.case_selection import select_case

COMMAND = "kind = 'command'\ncommand = 'true'\nsuccess = 'ok'\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.setenv("MGX_BISECT_GPU_ROOT", str(tmp_path / "machine"))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "no-rocm"))
    monkeypatch.chdir(tmp_path)
    negated_sum(tmp_path)


def invoke(*arguments, code):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.output


def chosen(home, case, **flags):
    said = []
    watcher = SimpleNamespace(say=said.append)
    setup = arguments.resolve(
        Settings(case=str(case), **flags), Workspace(home, watcher), searching=True
    )
    return setup.device.name or str(setup.toolchain.target), bool(said)


@pytest.mark.parametrize(
    ("case", "flags", "expected"),
    [
        ("sum.onnx", {}, ("virtual:gfx1100", True)),
        ("sum.onnx", {"gpu_arch": "gfx950"}, ("virtual:gfx950", True)),
        ("sum.onnx", {"target": "host"}, ("host", False)),
        ("sum.onnx", {"target": "gpu"}, ("gpu", False)),
        ("sum.onnx", {"builder": "local"}, ("host", False)),  # this host has no ROCm
        ("sum.onnx", {"base_image": "debian:13"}, ("host", False)),
        ("sum.onnx", {"base_image": "debian:13", "rocm": "debian"}, ("virtual:gfx1100", True)),
        ("llama-reshape", {}, ("host", False)),
        ("llama-reshape", {"gpu": " Virtual:GFX90A"}, ("virtual:gfx90a", False)),
        ("stride-error", {"gpu": "virtual"}, ("virtual:gfx1201", False)),
        ("stride-error", {"file": ("model=sum.onnx",)}, ("virtual:gfx1201", True)),
    ],
)
def test_the_choice_on_a_machine_with_no_gpu(home, case, flags, expected):
    assert chosen(home, case, **flags) == expected


def test_a_real_gpu_is_never_replaced_unasked(home, tmp_path):
    case = write_case(tmp_path / "case", f"[gpu]\n{COMMAND}")
    assert chosen(home, case) == ("virtual:gfx1100", True)
    make_gpus(tmp_path / "machine", ["gfx942"])
    assert chosen(home, case) == ("gpu", False)
    assert chosen(home, "sum.onnx") == ("host", False)
    assert chosen(home, case, gpu="virtual") == ("virtual:gfx1100", False)


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (("--target", "gpu"), 3, "pass --gpu virtual"),
        (("--gpu", "virtual:gfx1101"), 2, "nearest valid choice is 'gfx1100'"),
        (("--gpu", "virtual:MI300"), 2, "nearest valid choice is 'gfx942'"),
        (("--gpu", "virtual:"), 2, "no virtual ''. The virtual GPUs are gfx90a"),
        (("--gpu", "virtual:gfx942", "--gpu-arch", "gfx1100"), 2, "Leave out --gpu-arch"),
        (("--target", "gpu", "--gpu", "gfx942"), 3, "pass --gpu virtual:gfx942"),
        (("--gpu", "virtual", "--target", "host"), 2, "do not go with --target host"),
        (("--gpu", "virtual", "--rocm", "fedora"), 2, "nor 'debian'"),
    ],
)
def test_a_wrong_choice_is_refused_before_any_work(home, flags, code, words):
    assert words in invoke("run", "llama-reshape", *flags, code=code)
    assert not (home.cache / "repos").exists()


@pytest.mark.parametrize(
    "source",
    [
        ("sum.onnx", "--check", "run-time"),
        ("sum.onnx", "--check", "memory"),
        ("migraphx-driver perf sum.onnx", "--metric", r"Rate: (\S+)"),
        ("migraphx-driver run sum.onnx", "--expect", "MIOpen Error: no solver"),
    ],
)
def test_a_case_of_times_or_libraries_needs_a_real_gpu(home, source):
    invoke("case", "add", "mine", *source, code=0)
    for command in (("run",), ("replay", "--at", "HEAD"), ("compare", "--at", "HEAD")):
        output = invoke(command[0], "mine", *command[1:], "--gpu", "virtual", code=2)
        assert "mine needs a real GPU" in output


@pytest.mark.parametrize(
    ("source", "known"),
    [
        (("sum.onnx",), True),
        (("sum.onnx", "--check", "numbers"), True),
        (("sum.onnx", "--shapes-only"), False),
        (("migraphx-driver verify sum.onnx --bisect",), True),
        (("migraphx-driver compile sum.onnx",), False),
        (("sum.onnx", "--expect", "Dimensions do not match"), False),
        (("migraphx-driver perf sum.onnx",), False),
        (("migraphx-driver run sum.onnx", "--expect", "an illegal memory access"), True),
        (("--test", "test_verify:test_add"), True),
    ],
)
def test_which_cases_are_computed_from_the_start(home, source, known):
    invoke("case", "add", "mine", *source, code=0)
    case = select_case(Settings(case="mine", target="gpu", gpu="virtual"), home)
    assert case.form.checks_values == known


def test_a_case_of_numbers_cannot_do_without_them():
    flags = ("sum.onnx", "--check", "numbers", "--shapes-only")
    assert "takes no --shapes-only" in invoke("case", "add", "mine", *flags, code=2)


def test_verify_can_compare_shapes_alone(home):
    invoke("case", "add", "mine", "sum.onnx", "--shapes-only", "--expect", "Shape mismatch", code=0)
    form = select_case(Settings(case="mine", target="gpu", gpu="virtual"), home).form
    failures = ("RMS Error: 1", "Shape mismatch {2} != {3}")
    seen = [Observation("0", Stage.RUN, 0, f"FAILED: m\n{each}\n] Complete") for each in failures]
    assert [form.oracle().tally([each]).verdict for each in seen] == ["good", "bad"]
    assert not form.may_check_values and "run" not in form.implied({})


def test_a_reported_fault_is_known_in_the_virtual_gpus_words(tmp_path):
    toml = f"[gpu]\n{COMMAND}expect = 'Memory access fault by GPU node-1'"
    case = load(write_case(tmp_path / "case", toml))
    said = "Fault on the virtual GPU: an illegal memory access was encountered in the kernel k"
    seen = [Observation("0", Stage.RUN, 134, said)]
    verdicts = [case.select(virtual=v).form.oracle().tally(seen).verdict for v in (True, False)]
    assert verdicts == ["bad", "different-failure"]


def test_the_kernels_used_longest_ago_leave_the_cache(tmp_path):
    (folder := tmp_path / "kernels").mkdir()
    for age, name in enumerate("cab"):
        (folder / name).write_bytes(b"1234")
        os.utime(folder / name, (1000 - age, 1000 - age))
    trim(folder, 9)
    assert sorted(path.name for path in folder.iterdir()) == ["a", "c"]


def test_a_failure_to_compile_may_name_rms(home):
    invoke("case", "add", "mine", "sum.onnx", "--expect", "operator: RMSNormalization", code=0)
    assert select_case(Settings(case="mine", target="gpu", gpu="virtual"), home).virtual


def test_verify_shows_wrong_values_and_shapes(home):
    invoke("case", "add", "mine", "migraphx-driver verify sum.onnx", code=0)
    form = select_case(Settings(case="mine", target="gpu", gpu="virtual"), home).form

    def verdict(output):
        seen = Observation("0", Stage.RUN, 0, f"{output}\n] Complete")
        return form.oracle().tally([seen]).verdict

    assert verdict("FAILED: sum.onnx\nRMS Error: 1") == "bad"
    assert verdict("FAILED: sum.onnx\nShape mismatch {2} != {3}") == "bad"


def test_the_virtual_table_changes_the_gpu_form(tmp_path):
    gpu = f"[gpu]\n{COMMAND}expect = 'x'\n[gpu.virtual]\n"
    same = load(write_case(tmp_path / "same", gpu + "command = 'false'")).virtual
    assert (same.command, same.success, same.expect) == ("false", "ok", "x")
    other = write_case(tmp_path / "other", gpu + "kind = 'cpp'\nprogram = 'a.cpp'", a_cpp="")
    assert (load(other).virtual.expect, load(other).select().form.kind) == ("x", "command")
    for toml, words in (
        (gpu + "comand = 'x'", r"\[gpu.virtual\]: 'comand' is not a known key"),
        (gpu + "kind = 'cpp'\nprogram = 'gone.cpp'", "gone.cpp, which is missing"),
        (f"[gpu]\n{COMMAND}virtual = true", "is a table"),
        (f"[gpu]\n{COMMAND}[gpu.virtaul]", "nearest valid choice is 'virtual'"),
        (f"[gpu.virtual]\n{COMMAND}", r"need a \[gpu\] form"),
        (f"arch = 'gfx942'\n[gpu]\n{COMMAND}", r"goes under \[host\] or \[gpu\]"),
        (f"[gpu]\n{COMMAND}arch = 'gfx803'", "there is no virtual 'gfx803'"),
    ):
        with pytest.raises(BadInputError, match=words):
            load(write_case(tmp_path / "wrong", toml))


def test_observations_of_one_gpu_or_build_never_serve_another(home, repo, tmp_path):
    make_gpus(tmp_path / "machine", ["gfx942"])
    repo.commit()
    case = write_case(tmp_path / "case", f"[gpu]\n{COMMAND}")

    def experiment(**flags):
        settings = Settings(case=str(case), repo=str(repo), **flags)
        return open_experiment(settings, Workspace(home))

    each = [
        experiment(gpu="gfx942"),
        experiment(gpu="virtual:gfx942", full_build=True),
        experiment(gpu="virtual:gfx942"),
        experiment(gpu="virtual:gfx950"),
    ]
    assert len({one.subject for one in each}) == len(each)
    real, full, light = (
        cmake_options(BuildSpec("", one.case.recipe, one.toolchain), one.case.recipe)
        for one in each[:3]
    )
    assert full == real | {"MGX_EMBED_BITCODE": "On"} and real["MIGRAPHX_ENABLE_MLIR"] == "On"
    assert (light["MIGRAPHX_ENABLE_MLIR"], light["MIGRAPHX_USE_COMPOSABLEKERNEL"]) == ("Off", "Off")
    assert light["CMAKE_CXX_FLAGS_RELEASE"].startswith("-O0")
    pins = ("rocMLIR", "composable_kernel", "protobuf")
    assert [pin for pin in pins if builds_pin(each[2].toolchain, pin)] == ["protobuf"]
