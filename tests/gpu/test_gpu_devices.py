"""Finding GPUs, lending them, and telling a fault of the device from a fault of the commit."""

import json
import os
import subprocess
import sys

import pytest
from support import need, write_case
from support.fake_gpu import make_gpus, make_rocm

from mgx_bisect.gpu import topology
from mgx_bisect.gpu.real import attach
from mgx_bisect.sandbox.commands import Command, Context, run
from mgx_bisect.sandbox.container import Engine
from mgx_bisect.store.database import Store


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    monkeypatch.delenv(topology.OVERRIDE, raising=False)
    monkeypatch.setenv("MGX_BISECT_GPU_ROOT", str(tmp_path / "machine"))
    return lambda *architectures, **more: make_gpus(tmp_path / "machine", architectures, **more)


@pytest.fixture
def rocm(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "opt/rocm"))
    return make_rocm(tmp_path / "opt/rocm", "6.4.2")


@pytest.fixture
def replay(cli, repo, tmp_path):
    repo.commit()

    def run_script(script, *flags, code, timeout=60):
        toml = f'[gpu]\nkind = "shell"\ncommand = {json.dumps(script)}\ntimeout = {timeout}\n'
        case = write_case(tmp_path / "case", toml)
        where = ("--at", "HEAD", "--repo", repo, "--builder", "local")
        return cli("replay", case, *where, "--json", *flags, code=code)

    return run_script


def nothing_marked(home):
    return not Store(home)._observations("1")


def test_architectures_are_named_as_the_runtime_names_them(tmp_path, gpus, monkeypatch):
    names = {90008: "gfx908", 90010: "gfx90a", 90402: "gfx942", 110501: "gfx1151"}
    nodes = gpus(*["gfx900"] * 11) / "sys/class/kfd/kfd/topology/nodes"
    for node, version in zip((1, 2, 10, 11), names, strict=True):
        text = f"gfx_target_version {version}\ndrm_render_minor {150 - node}\n"
        (nodes / f"{node}/properties").write_text(text)
    found = [(gpu.index, gpu.arch, gpu.minor) for gpu in topology.find_gpus()]
    expected = zip((0, 1, 9, 10), names.values(), (149, 148, 140, 139), strict=True)
    assert [row for row in found if row[1] != "gfx900"] == list(expected)
    monkeypatch.setenv(topology.OVERRIDE, "10.3.0")
    assert topology.find_gpus()[0].arch == "gfx1030"


@pytest.mark.parametrize(
    ("present", "flags", "code", "words"),
    [
        ((), (), 3, "No AMD GPU was found"),
        (("gfx942",), ("--gpu", "1"), 3, "There is no GPU 1"),
        (("gfx942",), ("--gpu", "gfx1201"), 3, "gfx1201 cannot run on GPU 0 (gfx942)"),
        (("gfx942", "gfx90a"), ("--gpu", "1", "--gpu-arch", "gfx942"), 3, "on GPU 1 (gfx90a)"),
        (("gfx942",), ("--gpu", "mi300"), 2, "such as gfx942, not 'mi300'"),
        (("gfx942",), ("--rocm", "7.5"), 2, "no packages of ROCm 7.5"),
    ],
)
def test_the_wrong_gpu_stops_a_run_before_any_work(cli, home, gpus, present, flags, code, words):
    gpus(*present)
    done = cli("run", "llama-reshape", "--target", "gpu", *flags, code=code)
    assert words in done.err
    assert ("--target host" in done.err) == (code == 3)
    assert not (home.cache / "repos").exists()


@pytest.mark.parametrize("flags", [("mi300",), ("--rocm", "latest")])
def test_doctor_tells_a_bad_flag_from_a_bad_machine(cli, flags):
    assert cli("doctor", "--gpu", *flags, code=2).out == ""


def test_a_forbidden_gpu_is_usable_only_through_its_group(gpus, monkeypatch):
    node = gpus("gfx942") / "dev/dri/renderD128"
    monkeypatch.setattr(topology, "_may_open", lambda path: path != node)
    assert topology.suitable(None, None, granted_groups=True)
    with pytest.raises(topology.NoGpuError, match=r"may not open .*renderD128.*usermod"):
        topology.suitable(None, None, granted_groups=False)
    node.unlink()
    with pytest.raises(topology.NoGpuError, match="renderD128 is missing"):
        topology.suitable(None, None, granted_groups=True)


def test_a_replay_gets_one_gpu_and_fresh_caches_and_records_them(gpus, rocm, replay):
    gpus("gfx90a", "gfx942")
    script = 'echo "$ROCR_VISIBLE_DEVICES"; mkdir "$MIOPEN_USER_DB_PATH" "$AMD_COMGR_CACHE_DIR"'
    for choice in ("1", "GFX942"):
        [result] = replay(script, "--gpu", choice, code=0).json["results"]
        assert result["output"] == "1\n"
        expected = {"architecture": "gfx942", "driver": "6.14.14", "rocm": "6.4.2", "gpu": "1"}
        assert result["facts"].items() >= expected.items()


def test_another_process_takes_the_free_gpu_and_else_waits(gpus):
    gpus("gfx942", "gfx942")
    script = """
import sys
from mgx_bisect.gpu.topology import Context, find_gpus, reserve
with reserve(find_gpus(), Context(progress=lambda text: print(text, flush=True))) as gpu:
    print(gpu.index, flush=True)
    sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        topology.reserve(topology.find_gpus(), Context()),
        subprocess.Popen([sys.executable, "-c", script], **pipes) as second,
    ):
        assert second.stdout.readline() == "1\n"
        with subprocess.Popen([sys.executable, "-c", script], **pipes) as third:
            assert third.stdout.readline() == "waiting for the GPU\n"
            second.kill()
            assert next(line for line in third.stdout if "waiting" not in line) == "1\n"


FAULT = "echo Memory access fault by GPU node-1; kill -ABRT $$"


@pytest.mark.parametrize(("script", "timeout"), [(FAULT, 60), ("sleep 60", 1), ("exit 1", 60)])
def test_a_failure_is_a_verdict_only_on_a_healthy_gpu(home, gpus, rocm, replay, script, timeout):
    gpus("gfx942")
    (rocm / "wedge").touch()
    script = f"test ! -e {rocm}/wedge || ln {rocm}/wedge {rocm}/wedged; {script}"
    wedged = replay(script, code=3, timeout=timeout)
    assert "failed its health check after a run ended" in wedged.err
    assert "unspecified launch failure" in wedged.err
    assert "failed its health check" in replay("true", code=3).err
    assert nothing_marked(home)
    for name in ("wedge", "wedged"):
        (rocm / name).unlink()
    assert replay(script, code=1, timeout=timeout).json["results"][0]["verdict"] == "bad"


def test_exit_0_is_no_proof_of_a_sound_device(home, gpus, rocm, replay):
    gpus("gfx942")
    assert "could not be used" in replay("echo 'FAILED: get_device_id: No device'", code=3).err
    assert "health check after a run ended" in replay(f"touch {rocm}/wedged", code=3).err
    assert nothing_marked(home)
    (rocm / "wedged").unlink()
    replay("echo Warning: invalid device function, so trying another", code=0)


def test_memory_that_other_programs_hold_is_not_the_commits_fault(home, gpus, rocm, replay):
    gpus("gfx942")
    script = "echo 'what(): allocate_gpu: Gpu allocation failed: out of memory'; exit 1"
    (rocm / "crowded").touch()
    assert "other programs hold 90%" in replay(script, code=3).err
    assert nothing_marked(home)
    (rocm / "crowded").unlink()
    assert replay(script, code=1).json["results"][0]["verdict"] == "bad"


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("rocBLAS error: Cannot read /opt/rocm/lib/TensileLibrary.dat: No such file", "be used"),
        ("what(): allocate_gpu: Memory not available to allocate buffer: 9", "too little free"),
        ("kernel failed to launch with error: but MIGraphX was built for targets", "be used"),
    ],
)
def test_faults_of_the_machine_mark_no_commit(home, gpus, rocm, replay, output, words):
    gpus("gfx942")
    assert words in replay(f"echo '{output}'; exit 1", code=3).err
    assert nothing_marked(home)


def test_a_warning_about_targets_is_no_missing_device(gpus, rocm, replay):
    gpus("gfx942")
    warn = "echo 'Warning: Running on gfx942 but MIGraphX was built for targets gfx90a'"
    assert replay(warn, code=0).json["results"][0]["verdict"] == "good"
    assert replay(f"{warn}; exit 1", code=1).json["results"][0]["verdict"] == "bad"


def test_a_spill_to_host_memory_spoils_only_a_measurement(gpus, rocm, replay):
    gpus("gfx942")
    logged = ":1:hip_memory.cpp:362: Allocation failed : Device memory : required :9"
    script = f'[ "$AMD_LOG_LEVEL" != 1 ] || echo "{logged}"; echo took 3'
    replay(script, code=0)
    assert "spoils a measurement" in replay(script, "--metric", "took (.)", code=3).err


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"ROCR_VISIBLE_DEVICES": "2,1"}, [("gfx1100", "2"), ("gfx942", "1")]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-00000000000000ff"}, [("gfx942", "1")]),
        ({"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}, [("gfx1100", "2")]),
        ({"CUDA_VISIBLE_DEVICES": "1, 7, 0"}, [("gfx942", "1")]),
        ({"ROCR_VISIBLE_DEVICES": ""}, []),
    ],
)
def test_only_the_users_own_gpus_are_used(gpus, monkeypatch, env, expected):
    nodes = gpus("gfx90a", "gfx942", "gfx1100") / "sys/class/kfd/kfd/topology/nodes"
    with (nodes / "2/properties").open("a") as properties:
        properties.write("unique_id 255\n")
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    found = topology.find_gpus()
    assert [(g.arch, topology.host_variables(g)["ROCR_VISIBLE_DEVICES"]) for g in found] == expected
    assert [gpu.index for gpu in found] == list(range(len(expected)))


@pytest.mark.slow
def test_a_rootless_or_selinux_engine_gets_its_own_settings(home, gpus, base_image, tmp_path):
    gpus("gfx942")
    image = attach(Engine(home).image(base_image, Context()), topology.find_gpus()[0])
    image.engine.rootless = image.engine.selinux = True
    api, asked = image.engine.api, {}
    create = api.create_container
    api.create_container = lambda *a, **k: asked.update(k["host_config"]) or create(*a, **k)
    image.engine.remove(image.create(Command(["true"], tmp_path), "nobody"))
    assert asked["SecurityOpt"] == ["label=disable"] and not asked.get("GroupAdd")
    assert asked["Annotations"] == {"run.oci.keep_original_groups": "1"}


@pytest.mark.slow
def test_a_container_gets_exactly_one_gpu_and_its_groups(home, gpus, base_image, tmp_path):
    need(os.getuid() == 0, "needs root, to make device files")
    gpus("gfx90a", "gfx942", groups=[4001, 4002, 4003])
    image = Engine(home).image(base_image, Context())
    image.engine.user = "1234:1234"  # root would open the devices whatever their groups
    script = (
        "stat -c '%n %t:%T %g' /dev/kfd /dev/dri/*; id -G; : <> /dev/kfd <> /dev/dri/renderD129; "
        "grep -E '^(CapEff|Seccomp):' /proc/self/status"
    )
    command = Command(["sh", "-ec", script], tmp_path.parents[-1])
    execution = run(attach(image, topology.find_gpus()[1]), command, Context())
    assert execution.output.splitlines() == [
        "/dev/kfd 1:3 4001",
        "/dev/dri/renderD129 1:7 4003",
        "1234 4001 4003",
        "CapEff:\t0000000000000000",
        "Seccomp:\t2",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("command", [("replay", "llama-reshape", "--target"), ("doctor",)])
def test_real_migraphx_with_no_device_is_a_broken_environment(
    cli, home, gpus, migraphx_image, command
):
    need(os.getuid() == 0, "needs root, to make device files")
    gpus("gfx942", groups=[4001, 4002])
    choice = "--gpu" if command == ("doctor",) else "gpu"
    done = cli(*command, choice, "--image", migraphx_image, code=3)
    assert "get_device_id: No device" in done.out + done.err
    assert nothing_marked(home)
