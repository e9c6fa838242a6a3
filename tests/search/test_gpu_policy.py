"""Which ROCm and which form a search uses. The builds here are shell commands that read the ROCm's
version, so that the searches are quick."""

import json
import sys
from functools import partial
from pathlib import Path

import pytest
from support import write_case
from support.fake_gpu import make_gpus, make_rocm
from support.rocm_cases import BOTH, GPU_FORM, HOST_FORM, NEW, OLD, ROCM, RocmsOnTheHost

from mgx_bisect.git import Repository
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.migraphx.build.pins import read_pins
from mgx_bisect.migraphx.releases import rocm_of
from mgx_bisect.options import Settings
from mgx_bisect.run.culprit_search import run
from mgx_bisect.store.database import Store
from mgx_bisect.toolchains.images import amd_wheels
from mgx_bisect.toolchains.onnx_runtime import renamed
from mgx_bisect.toolchains.rocm import release

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
import skeleton


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    root = make_gpus(tmp_path_factory.mktemp("machine"), ["gfx942"])
    for version in (OLD, NEW):
        make_rocm(root / f"opt/rocm-{version}.0", f"{version}.0")
    return root


@pytest.fixture(autouse=True)
def with_gpu(machine, monkeypatch):
    monkeypatch.setenv("MGX_BISECT_GPU_ROOT", str(machine))
    monkeypatch.setenv("ROCM_PATH", str(machine / "opt/rocm"))


@pytest.fixture
def history(repo):
    def commit(named, builds, fails, host=""):
        files = {"builds": builds, "fails": fails, "host": host, "n": str(repo._made)}
        return repo.commit({"Dockerfile": f"deb http://amd/rocm/apt/{named}/ jammy\n", **files})

    return lambda *rows: [commit(*row) for row in rows]


@pytest.fixture
def bisect(home, repo, tmp_path):
    def search(commits, forms=GPU_FORM, **more):
        case = write_case(tmp_path / "case", forms)
        ends = {"good": commits[0], "bad": commits[-1], "confidence": 0.5, **more}
        result = run(
            Settings(case=str(case), repo=str(repo), **ends),
            Workspace(home, make_lab=RocmsOnTheHost),
        )
        assert Store(home).result(result.run) == result
        return result

    return search


def rocms(result, *commits):
    return {p.facts["rocm"] for p in result.probes if p.commit in commits or not commits}


@pytest.mark.parametrize(("old_builds", "held"), [(BOTH, NEW), (OLD, OLD)])
def test_one_rocm_is_held_when_it_builds_both_ends(history, bisect, old_builds, held):
    commits = history(*[(OLD, old_builds, "")] * 2, (NEW, BOTH, ""), *[(NEW, BOTH, BOTH)] * 2)
    result = bisect(commits)
    assert (result.culprit, rocms(result)) == (commits[3], {held})
    assert f"Every commit was built with ROCm {held}." in result.notes


def test_otherwise_each_commit_gets_its_own_and_the_run_resumes(history, bisect):
    commits = history(*[(OLD, OLD, "")] * 2, (OLD, OLD, BOTH), *[(NEW, NEW, BOTH)] * 2)
    result = bisect(commits)
    assert (result.culprit, rocms(result)) == (commits[2], {OLD, NEW})
    assert any("its Dockerfile names" in note for note in result.notes)
    assert {p.commit for p in bisect(commits).probes if not p.reused} == set(commits[1:3])


def test_the_steps_past_the_commit_give_each_commit_a_rocm_that_builds_it(history, bisect):
    commits = history((OLD, OLD, ""), (OLD, OLD, BOTH), (NEW, NEW, BOTH), (NEW, NEW, ""))
    across = bisect(commits[:3], explain=True)
    assert [hunk.path for hunk in across.hunks.needed] == ["fails"]
    assert across.revert.commit == commits[2]
    assert bisect(commits[:2], find_fix=True).fix.summary.startswith("It passes at the head")


@pytest.mark.parametrize(("new_runs", "used"), [(BOTH, {OLD}), (NEW, {OLD, NEW})])
def test_a_rocm_that_builds_an_end_but_not_its_kernels_is_not_held(history, bisect, new_runs, used):
    kernels = f"grep -q {ROCM} builds || {{ echo hiprtc failed; exit 1; }}"
    command = json.dumps(f"{kernels}; ! grep -q {ROCM} fails || {{ echo wrong; exit 1; }}")
    commits = history(*[(OLD, OLD, "")] * 2, (OLD, OLD, BOTH), *[(NEW, new_runs, BOTH)] * 2)
    result = bisect(commits, f'[gpu]\nkind = "shell"\ncommand = {command}\nexpect = "wrong"\n')
    assert (result.culprit, rocms(result)) == (commits[2], used)


def test_a_culprit_that_moves_the_rocm_is_tested_beside_its_parent(history, bisect):
    commits = history((OLD, OLD, ""), (OLD, BOTH, ""), (NEW, BOTH, BOTH), (NEW, NEW, BOTH))
    result = bisect(commits)
    assert (result.culprit, rocms(result, *commits[1:3])) == (commits[2], {NEW})


@pytest.mark.parametrize("outer", [(BOTH, BOTH), (OLD, NEW), (BOTH, NEW)])
def test_a_failure_of_the_toolchain_alone_blames_no_commit(history, bisect, outer):
    commits = history(
        (OLD, outer[0], NEW), (OLD, BOTH, NEW), (NEW, BOTH, NEW), (NEW, outer[1], NEW)
    )
    result = bisect(commits)
    assert (result.status, result.culprit, result.candidates) == ("not-reproduced", None, [])
    assert "The toolchain makes the difference" in result.summary
    rows = {row.split()[1]: row.split()[3::2] for row in result.sections[0].code.splitlines()}
    assert rows == {OLD: ["good", "good"], NEW: ["bad", "bad"]}


def test_a_pair_that_no_rocm_builds_is_not_blamed(history, bisect):
    commits = history(*[(OLD, OLD, "")] * 2, *[(NEW, NEW, NEW)] * 2)
    result = bisect(commits)
    assert (result.status, result.culprit, result.candidates) == ("ambiguous", None, [commits[2]])


def test_a_search_for_a_good_commit_goes_back_past_the_held_rocm(history, bisect):
    commits = history((OLD, OLD, ""), (OLD, OLD, BOTH), *[(NEW, NEW, BOTH)] * 2)
    assert bisect(commits, good=None).culprit == commits[1]


def test_a_patch_gets_across_commits_that_do_not_build(history, bisect, tmp_path):
    sound, broken = f"{NEW}\n", "typo\n"
    commits = history((NEW, sound, ""), (NEW, broken, ""), (NEW, broken, NEW), (NEW, sound, NEW))
    assert bisect(commits).status == "ambiguous"
    patch = tmp_path / "typo.patch"
    patch.write_text(f"--- a/builds\n+++ b/builds\n@@ -1 +1 @@\n-{broken}+{sound}")
    result = bisect(commits, patch=(str(patch),))
    assert result.culprit == commits[2]
    assert {p.commit for p in result.probes if p.facts.get("patches")} == set(commits[1:3])


def test_a_named_rocm_is_the_only_one(history, bisect):
    commits = history((NEW, BOTH, ""), (NEW, BOTH, NEW), (NEW, BOTH, BOTH))
    result = bisect(commits, rocm="6.3.0")
    assert (result.culprit, rocms(result)) == (commits[2], {OLD})


@pytest.mark.parametrize(
    ("on_gpu", "form", "words"), [(2, "host", "agrees"), (1, "gpu", "disagrees")]
)
def test_the_gpu_checks_what_the_host_form_found(history, bisect, on_gpu, form, words):
    commits = history(*[(NEW, NEW, NEW * (i >= on_gpu), "wrong" * (i >= 2)) for i in range(4)])
    result = bisect(commits, HOST_FORM + GPU_FORM)
    assert (result.culprit, result.target) == (commits[on_gpu], form)
    assert f"GPU form {words}: on gfx942" in result.sections[-1].text


def test_a_failure_that_only_the_gpu_form_shows_is_searched_there(history, bisect):
    commits = history((NEW, NEW, ""), (NEW, NEW, NEW), (NEW, NEW, NEW))
    result = bisect(commits, HOST_FORM + GPU_FORM)
    assert (result.culprit, result.target) == (commits[1], "gpu")


@pytest.mark.parametrize(("gpu", "words"), [(False, "no GPU was found"), (True, "build-failed")])
def test_a_result_says_when_it_rests_on_the_host_alone(history, bisect, monkeypatch, gpu, words):
    if not gpu:
        monkeypatch.setenv("MGX_BISECT_GPU_ROOT", "/nonexistent")
    commits = history((NEW, "", "", ""), (NEW, "", "", "wrong"))
    result = bisect(commits, HOST_FORM + GPU_FORM)
    assert (result.culprit, result.target) == (commits[1], "host")
    assert "host form alone" in result.sections[0].text and words in result.sections[0].text


@pytest.mark.parametrize(
    ("fails", "cause"),
    [(("", BOTH), "source"), ((NEW, NEW), "toolchain"), (("", NEW), "both"), (("", ""), "none")],
)
def test_compare_says_what_makes_the_difference(cli, history, repo, tmp_path, fails, cause):
    commits = history(*[(NEW, BOTH, each) for each in fails])
    case = write_case(tmp_path / "case", GPU_FORM)
    flags = ("--repo", repo, "--builder", "local", "--jobs", 2, "--json")
    [seen] = cli("compare", case, "--at", *commits, "--rocm", OLD, NEW, *flags, code=0).json[
        "cases"
    ]
    assert seen["cause"] == cause
    assert {(c["commit"], c["facts"]["rocm"]): c["verdict"] for c in seen["cells"]} == {
        (commit, version): "bad" if version in failing else "good"
        for commit, failing in zip(commits, fails, strict=True)
        for version in (OLD, NEW)
    }


def test_compare_says_nothing_of_a_source_that_did_not_vary(cli, history, repo, tmp_path):
    [commit], case = history((NEW, BOTH, NEW)), write_case(tmp_path / "case", GPU_FORM)
    flags = ("--rocm", OLD, NEW, "--repo", repo, "--builder", "local")
    assert (
        "The toolchain makes the difference.\n" in cli("compare", case, "--at", commit, *flags).out
    )


def test_compare_shows_what_was_measured(cli, repo, tmp_path):
    commits = [repo.commit({"log": f"took {number}\n"}) for number in (17, 25)]
    case = write_case(tmp_path / "case", '[host]\nkind = "shell"\ncommand = "cat log"\n')
    flags = ("--repo", repo, "--builder", "local", "--metric", r"took (\d+)")
    rows = cli("compare", case, "--at", *commits, *flags, code=0).out.splitlines()
    assert [row.split() for row in rows[1:3]] == [[commits[0], "17"], [commits[1], "25"]]


def test_a_dry_run_needs_no_gpu_and_no_image(cli, history, repo, tmp_path):
    commits = history(*[(OLD, OLD, "")] * 3, *[(NEW, NEW, NEW)] * 3)
    ends = ("--repo", repo, "--good", commits[0], "--bad", commits[-1], "--gpu-arch", "gfx1201")
    case = write_case(tmp_path / "case", GPU_FORM)
    env = {"MGX_BISECT_GPU_ROOT": "/nonexistent"}
    plan = cli("run", case, *ends, "--dry-run", "--json", env=env, code=0).json
    assert plan["candidates"] == commits[1:]


@pytest.mark.parametrize(
    ("dockerfile", "version"),
    [
        ("RUN echo deb https://repo.radeon.com/rocm/apt/7.1.1/ jammy main\r\n", "7.1.1"),
        ("RUN echo deb http://repo.radeon.com/rocm/apt/6.2 jammy main\n", "6.2"),
        ('# ROCM_VERSION (e.g. 7.13)\nARG ROCM_VERSION="7.14"\n', "7.14"),
        ("ARG ROCM_VERSION=10.0.0\n", "10.0"),
    ],
)
def test_both_kinds_of_dockerfile_name_their_rocm(home, repo, dockerfile, version):
    commit = repo.commit({"Dockerfile": dockerfile})
    assert rocm_of(Repository.open(str(repo), home), commit) == version


def test_a_release_has_its_own_rocm_whatever_its_dockerfile_says(repo, home):
    released = repo.commit({"Dockerfile": "deb http://example.invalid/rocm/apt/7.1/ jammy main"})
    for tag in ("rocm-7.2.1", "rocm-7.2.0", "rocm-test-1", "rocm-0.1.0"):
        repo.git("tag", "-am", "tag", tag)
    later, repository = repo.commit(), Repository.open(str(repo), home)
    assert [rocm_of(repository, commit) for commit in (released, later)] == ["7.2", "7.1"]


@pytest.mark.parametrize(
    ("version", "ending"),
    [("7.0.2", "-rocm"), ("7.1", "-migraphx"), ("7.14", "-migraphx"), ("10.0", "")],
)
def test_onnx_runtime_has_the_name_of_its_release(version, ending):
    assert renamed("onnxruntime-migraphx>=1", version) == [f"onnxruntime{ending}>=1"]
    assert renamed("onnxruntime_rocm", version) == [f"onnxruntime{ending}"]


def test_versions_and_wheels_are_spelled_as_amd_publishes_them():
    typed = ["6.4.0", "rocm-6.4.2", "ROCm 7.2", "7.14.1", "6.4.2-120\n"]
    assert list(map(release, typed)) == ["6.4", "6.4.2", "7.2", "7.14", "6.4.2"]
    source, wanted = amd_wheels(["torch"], "7.2.3", "gfx942")
    assert source["AMD_FILES"].endswith("/rocm-rel-7.2.3/") and wanted == ["torch"]
    source, wanted = amd_wheels(["torch>=2.9", "torchaudio"], "10.0", "gfx1201")
    assert wanted[:2] == ["torch[device-gfx1201]>=2.9", "torchaudio"]
    assert wanted[2] == "rocm[libraries,device-gfx1201]==10.0.*"


@pytest.mark.slow
def test_every_supported_commit_of_the_real_history_has_its_rocm_and_pin(home, tmp_path):
    repository = Repository.open(str(skeleton.make(tmp_path)), home)
    facts = {}
    for commit in skeleton.history():
        inherited = facts[commit["parents"][0]] if commit["parents"] else {}
        facts[commit["id"]] = inherited | {k: commit[k] for k in ("rocm", "rocmlir") if k in commit}
    real = {sha[:10]: known for sha, known in facts.items()}
    graph = repository.graph(*repository.refs().values())
    base = graph.merge_base(repository.find("rocm-6.1.0"), repository.find("develop"))
    supported = {base}
    for commit in reversed(list(graph.parents)):
        if supported.intersection(graph.parents[commit]):
            supported.add(commit)
    assert supported >= set(map(repository.find, ("rocm-6.1.0", "rocm-7.2.4", "develop")))
    found, released = set(), {}
    for ref, sha in repository.refs().items():
        if ref.startswith("refs/tags/rocm-"):
            released.setdefault(sha, []).append(ref.partition("-")[2].removesuffix(".0"))
    for sha, commit in repository.commits(supported).items():
        known = real[commit.subject.split()[1]]
        read = partial(repository.read, sha)
        pins = {pin.name: pin.revision for pin in read_pins(read)}
        found.add(version := rocm_of(repository, sha))
        expected = released.get(sha, [known["rocm"]])
        assert version in expected and pins == {"rocMLIR": known["rocmlir"]}, commit.subject
    assert found >= {"6.0.2", "6.1.3", "6.2", "6.3", "6.4", "6.4.2", "7.0", "7.1", "7.1.1", "7.2.3"}
