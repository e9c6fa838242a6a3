"""Which stored runs count for a MIGraphX that is installed under a prefix."""

import subprocess

import pytest
from support import write_case
from support.fake_gpu import make_gpus, make_rocm

from mgx_bisect.lab.observer import Observer
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.replays.installed import Installed, InstalledCase
from mgx_bisect.setup.arguments import resolve

PARTS = [
    "lib/migraphx/lib/libmigraphx_gpu.so.2",
    "lib/migraphx/lib/libmigraphx_onnx.so.2",
    "lib/migraphx/include/migraphx/program.hpp",
    "lib/python3.11/site-packages/migraphx.cpython-311.so",
    "lib/librocblas.so.4",
    "bin/migraphx-driver",
]


@pytest.fixture
def prefix(tmp_path, monkeypatch):
    root = make_rocm(tmp_path / "opt/rocm", "7.1.1")
    monkeypatch.setenv("ROCM_PATH", str(root))
    for part in PARTS:
        (root / part).parent.mkdir(parents=True, exist_ok=True)
        (root / part).write_text("one")
    library = root / "lib/migraphx/lib/libmigraphx.so"
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", library], check=True)
    return root


@pytest.fixture
def run_on(prefix, home, tmp_path):
    """The number of the observation that a reduction would use."""

    def run(target, gpu=None):
        toml = f'[{target}]\nkind = "command"\ncommand = "echo fine"\nsuccess = "fine"'
        case, workspace = write_case(tmp_path / target, toml), Workspace(home)
        setup = resolve(Settings(case=str(case), gpu=gpu, builder="local"), workspace)
        installed = Installed.under(prefix, home)
        [seen] = Observer(InstalledCase(workspace, installed, setup.settings, setup.case)).runs()
        return seen.id

    return run


def test_no_run_is_reused_after_any_part_is_reinstalled(prefix, run_on):
    runs = [run_on("host")]
    assert run_on("host") == runs[0]
    for part in PARTS:
        (prefix / part).write_text("two")
        runs.append(run_on("host"))
    assert len(set(runs)) == len(runs)


def test_no_run_is_reused_on_another_architecture_or_driver(run_on, tmp_path, monkeypatch):
    machine = make_gpus(tmp_path / "machine", ["gfx942", "gfx1100"])
    monkeypatch.setenv("MGX_BISECT_GPU_ROOT", str(machine))
    first, second = run_on("gpu", "0"), run_on("gpu", "1")
    assert first != second
    assert [run_on("gpu", gpu) for gpu in (None, "gfx942", "gfx1100")] == [first, first, second]
    (machine / "sys/module/amdgpu/version").write_text("6.16.6\n")
    assert run_on("gpu", "0") not in (first, second)


@pytest.mark.parametrize(
    ("minor", "tweak", "revision"),
    [
        (14, "20250912-17-113-g89196378a4", "2.14.0.20250912-17-113-g89196378a4"),
        (14, "", "rocm-7.1.1"),
        (12, "", "2.12.0"),  # which did not come with the ROCm that it lies in
    ],
)
def test_an_installation_names_what_it_was_built_from(prefix, home, minor, tweak, revision):
    parts = {"MAJOR": 2, "MINOR": minor, "PATCH": 0, "TWEAK": f'"{tweak}"'}
    (prefix / "include/migraphx").mkdir(parents=True, exist_ok=True)
    lines = (f"#define MIGRAPHX_VERSION_{name} {value}\n" for name, value in parts.items())
    (prefix / "include/migraphx/version.h").write_text("".join(lines))
    assert Installed.under(prefix, home).install.revision == revision
