"""A sweep builds with the head's ROCm, and `run` with those of the commits that it searches."""

import pytest
from support import write_case
from support.fake_gpu import make_gpus, make_rocm
from support.rocm_cases import BOTH, GPU_FORM, NEW, OLD, RocmsOnTheHost

from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.run.culprit_search import run
from mgx_bisect.sweep.run import sweep
from mgx_bisect.sweep.settings import SweepSettings


@pytest.mark.parametrize("bad", [1, 2], ids=["on the older ROCm", "on each commit's own"])
def test_a_sweep_takes_the_culprit_of_a_run_on_another_rocm(home, repo, tmp_path, monkeypatch, bad):
    root = make_gpus(tmp_path / "machine", ["gfx942"])
    for version in (OLD, NEW):
        make_rocm(root / f"opt/rocm-{version}.0", f"{version}.0")
    monkeypatch.setenv("MGX_BISECT_GPU_ROOT", str(root))
    monkeypatch.setenv("ROCM_PATH", str(root / "opt/rocm"))
    commits = [
        repo.commit(
            {"Dockerfile": f"deb http://amd/rocm/apt/{on}/ x", "builds": on, "fails": fails}
        )
        for on, fails in [(OLD, ""), (OLD, BOTH), (NEW, BOTH)]
    ]
    case = str(write_case(tmp_path / "case", GPU_FORM))
    ends = {"good": commits[0], "bad": commits[bad], "confidence": 0.5}
    found = run(
        Settings(case=case, repo=str(repo), **ends), Workspace(home, make_lab=RocmsOnTheHost)
    )
    settings = SweepSettings(repo=str(repo), cases=case, branches="develop")
    [swept] = sweep(settings, Workspace(home, make_lab=RocmsOnTheHost)).branches[0].cases
    assert (swept.culprit, swept.run) == (commits[1], found.run)
