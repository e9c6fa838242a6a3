"""A build host and two GPU hosts. Only the devices and ROCm are made up."""

import pytest
from support import need, write_case
from support.fake_gpu import Pinned, library, make_gpus, make_rocm
from support.hosts import Hosts

from mgx_bisect.sandbox.host import Host

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    rocm = {"ROCM_PATH": str(make_rocm(folder / "rocm", "6.4.2"))}
    with Hosts(folder / "hosts") as hosts:
        hosts.scheduler().worker("forge", env=rocm)
        for name, arch in (("instinct", "gfx942"), ("radeon", "gfx1100")):
            gpus = {"MGX_BISECT_GPU_ROOT": str(make_gpus(folder / name, [arch]))}
            hosts.worker(name, "--cores", 0, env=rocm | gpus)
        yield hosts.joined("forge", "instinct", "radeon")


@pytest.fixture
def search(lab, cli, repo, tmp_path):
    """A bug that reaches one architecture a commit before the other."""
    commits = repo.states(["none", "none", "instinct", "instinct radeon", "instinct radeon"])
    toml = """[gpu]\nkind = "shell"\ncommand = '! grep -q "$WORKER" state'\n"""
    case = write_case(tmp_path / "case", toml)
    flags = ("--repo", repo, "--good", commits[0], "--builder", "local", "--json")

    def run(*more, code):
        return cli("run", case, "--scheduler", lab.address, *flags, *more, code=code).json

    return run, commits


def test_each_architecture_has_a_result_of_its_own(search):
    run, commits = search
    results = run("--gpu-arch", "gfx942, gfx1100", code=0)["architectures"]
    culprits = {arch: result["culprit"] for arch, result in results.items()}
    assert culprits == {"gfx942": commits[2], "gfx1100": commits[3]}


def test_sweep_and_compare_use_the_workers(lab, cli, search, repo, tmp_path):
    commits, case = search[1], tmp_path / "case"
    repo.git("branch", "between", commits[2])
    flags = ("--repo", repo, "--builder", "local", "--scheduler", lab.address)
    gpus = ("--gpu", "gfx942", "--gpu", "gfx1100")
    swept = cli("sweep", "--cases", case, "--branch", "between", *gpus, *flags, "--json", code=0)
    states = {each["arch"]: each["state"] for each in swept.json["branches"][0]["cases"]}
    assert states == {"gfx942": "known-failing", "gfx1100": "passing"}
    compared = cli("compare", case, "--at", *commits[2:4], "--gpu", "gfx1100", *flags).out
    assert "good" in compared and "bad" in compared


@pytest.mark.parametrize("named", ["gfx90a", "gfx942,gfx90a"])
def test_an_architecture_that_nobody_has_is_an_error_before_any_probe(lab, search, named):
    before = lab.log("instinct")
    error = search[0]("--gpu-arch", named, code=3)["error"]
    assert "No worker has a gfx90a GPU" in error and "radeon has 0 cores, gfx1100" in error
    assert lab.log("instinct") == before


def test_a_build_host_builds_and_the_matching_gpu_replays(lab, cli, tmp_path):
    need(Host().has("cget"), "needs cget, which the dev extra installs")
    pinned = Pinned(tmp_path)
    pin = pinned.mlir.commit(library("rocMLIR", 1))
    cores = [f"int core_value() {{ return {value}; }}\n" for value in (0, "oops", 1, 9)]
    commits = [pinned.commit(pin, {"src/core.cpp": core}) for core in cores]
    ends = ("--repo", pinned.project, "--good", commits[1], "--bad", commits[3])
    flags = ("--builder", "local", "--gpu-arch", "gfx1100", "--scheduler", lab.address, "--json")
    eager = {"MGX_BISECT_WITHOUT": "late-good-end"}  # so that a build fails on the build host
    result = cli("run", pinned.case, *ends, *flags, code=0, env=eager).json
    assert result["culprit"] == commits[3]
    probes = {probe["commit"]: probe for probe in result["probes"]}
    assert probes[commits[1]]["verdict"] == "build-failed"
    facts = probes[commits[3]]["facts"]
    assert (facts["built on"], facts["worker"], facts["rocm"]) == ("forge", "radeon", "6.4.2")
    assert "built for gfx1100, value 10" in str(result["evidence"])
    assert not list((lab.home("radeon") / "cache/slots").glob("*/build"))


def test_a_worker_with_no_gpu_replays_on_the_virtual_one(cli, base_image, repo, tmp_path):
    commits = repo.states(["none", "none", "gfx950", "gfx950"])
    command = '! echo "$MGX_VIRTUAL_ARCH" | grep -q -f state'
    toml = f"[gpu]\nkind = 'shell'\narch = 'gfx950'\ncommand = '''{command}'''"
    case = write_case(tmp_path / "case", toml)
    with Hosts(tmp_path / "hosts") as hosts:
        hosts.scheduler().workers("laptop")
        flags = ("--repo", repo, "--good", commits[0], "--rocm", "debian", "--confidence", 0.5)
        result = cli("run", case, "--scheduler", hosts.address, *flags, "--json", code=0).json
    assert (result["culprit"], result["virtual_gpu"]) == (commits[2], "gfx950")
    assert result["environment"]["worker"] == "laptop"
