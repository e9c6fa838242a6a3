"""GPU builds of a generated project, with the real CMake, compiler and cget."""

import tarfile

import pytest
from support import Repo, need
from support.fake_gpu import Pinned, library, make_gpus, make_rocm

from mgx_bisect.builders.build import BuildError
from mgx_bisect.builders.build_cache import BuildCache
from mgx_bisect.builders.steps import check
from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.migraphx.build.pins import read_pins
from mgx_bisect.options import Settings
from mgx_bisect.run.culprit_search import run
from mgx_bisect.sandbox.commands import Command, Context, Execution
from mgx_bisect.sandbox.host import Host
from mgx_bisect.setup.arguments import open_experiment, read_patches


@pytest.fixture
def machine(tmp_path, monkeypatch, warm_home):
    need(Host().has("cget"), "needs cget, which the dev extra installs")
    monkeypatch.setenv("MGX_BISECT_GPU_ROOT", str(make_gpus(tmp_path / "machine", ["gfx942"])))
    monkeypatch.setenv("ROCM_PATH", str(make_rocm(tmp_path / "opt/rocm", "6.4.2")))


def settings(pinned, **more):
    return Settings(case=str(pinned.case), repo=str(pinned.project), builder="local", **more)


def dependencies(home):
    return sorted(e.manifest["name"] for e in BuildCache(home).entries() if "name" in e.manifest)


def test_pins_are_read_as_rbuild_reads_them():
    files = {
        "rbuild.ini": "[main]\ncxx = ${rocm_path}/clang++\nignore = danmar/\ndeps =\n"
        "    ROCm/rocm-recipes\n    -f requirements.txt\n[develop]\ndeps = -f dev.txt\n",
        "requirements.txt": "\ufeff# Licence's text\r\nsqlite3@3.50.4 -DA='b c'\r\n\r\n"
        "danmar/cppcheck@2.9\r\neigen,https://example.invalid/e.tar.gz\r\n-f more/list.txt\r\n",
        "more/list.txt": "ROCmSoftwarePlatform/rocMLIR@abc -DFAT=On # slow\n",
    }
    pins = read_pins(files.get, ["ROCm/rocMLIR@def -DFAT=On"])
    assert [(pin.name, pin.revision, pin.is_recipes, pin.repository) for pin in pins] == [
        ("rocm-recipes", "", True, None),
        ("sqlite3", "3.50.4", False, None),
        ("eigen", "", False, None),
        ("rocMLIR", "def", False, "https://github.com/ROCm/rocMLIR"),
    ]
    assert pins[1].words == ("sqlite3@3.50.4", "-DA=b c")
    sectionless = {"rbuild.ini": "words", "requirements.txt": "a/b@1"}
    assert list(map(str, read_pins(sectionless.get))) == ["a/b@1"]
    for text in ("-f requirements.txt", "a@1 -DB='"):
        with pytest.raises(BuildError, match="cannot read the dependencies"):
            read_pins({"requirements.txt": text}.get)


@pytest.mark.parametrize(("more", "revision"), [("", "old"), ("ROCm/rocm-cmake@new", "new")])
def test_the_cmake_modules_are_the_commits_own(more, revision):
    files = {
        "dev-requirements.txt": "ccache@v4.1\nROCm/rocm-cmake@old --build\n-f requirements.txt",
        "requirements.txt": f"{more}\nROCm/half@1",
    }
    found = [(pin.name, pin.revision) for pin in read_pins(files.get)]
    assert found == [("rocm-cmake", revision), ("half", "1")]


def test_a_download_that_breaks_off_is_not_the_commits_fault(home, tmp_path):
    output = "Unexpected error: <class 'http.client.IncompleteRead'>\nFailed to build package x\n"
    with pytest.raises(BrokenEnvironmentError, match="A download failed"):
        check(home, Command(["cget"], tmp_path), Execution(1, output, 1.0))


def test_a_patch_is_read_as_it_was_saved_or_refused(tmp_path):
    path, head = tmp_path / "fix.patch", b"--- a/x\n+++ b/x\n@@ -1,2 +1,2 @@\n-a\n+b\n"
    trimmed = head + b"\n"  # an editor took the space from the last line, a blank one of context
    path.write_bytes(b"\xef\xbb\xbf" + trimmed.replace(b"\n", b"\r\n"))
    assert read_patches(Settings(patch=(str(path),)))[0].diff == trimmed
    for damaged in (head, b"diff --git nonsense\n", b""):
        path.write_bytes(damaged)
        with pytest.raises(BadInputError, match="not a patch that git can read"):
            read_patches(Settings(patch=(str(path),)))


@pytest.mark.slow
def test_a_pin_is_built_once_and_a_new_one_only_relinks(machine, home, tmp_path):
    """`half` comes through a recipe, as sqlite3 does upstream, and rocMLIR needs it."""
    half = Repo(tmp_path / "half")
    half.commit(library("half", 0))
    with tarfile.open(tmp_path / "half.tar.gz", "w:gz") as archive:
        archive.add(half.path, "half")
    recipes = Repo(tmp_path / "recipes")
    install = "project(recipes NONE)\ninstall(DIRECTORY half DESTINATION etc/cget/recipes)\n"
    recipe = {"half/5.6/package.txt": f"{tmp_path}/half.tar.gz\n"}
    version = recipes.commit({"CMakeLists.txt": install, **recipe})
    pinned = Pinned(tmp_path, "half@5.6 -DA=1\n")
    pins = [pinned.mlir.commit(library("rocMLIR", value, needs="half")) for value in (1, 2)]
    ini = {"rbuild.ini": f"[main]\ndeps =\n    {recipes}\n    -f requirements.txt\n"}
    commits = [pinned.commit(pin, {**ini, "n": str(n)}) for n, pin in enumerate([*pins, pins[0]])]
    experiment = open_experiment(settings(pinned), Workspace(home))
    doings = []
    for commit, value in zip(commits, (1, 2, 1), strict=True):
        doings.append([])
        observation = experiment.observe(commit, Context(progress=doings[-1].append))
        assert observation.output.startswith(f"built for gfx942, value {value}\n"), observation
    fetched = [[text.split()[0] for text in each if text.endswith("fetching")] for each in doings]
    assert fetched == [["half", "rocMLIR"], ["rocMLIR"], []]
    [log] = home.cache.glob("slots/*/build/.ninja_log")
    assert log.read_text().count("mlir.cpp.o") == 1
    profile = experiment.lab.profile(experiment.probe(commits[0]))
    assert sum(u.seconds > 0 for u in profile.units() if "requirements.txt" in u.inputs) == 2
    assert "src/targets/gpu/kernels/add.hpp" in profile.inputs["kernels"]

    make_rocm(tmp_path / "opt/rocm-7.0.0", "7.0.0")
    # Later commits pin the recipes too.
    ini = {"rbuild.ini": f"[main]\ndeps =\n    {recipes}@{version}\n    -f requirements.txt\n"}
    later = pinned.commit(pins[0], ini)
    seen = open_experiment(settings(pinned, rocm="7.0"), Workspace(home)).observe(later, Context())
    assert seen.output.startswith("built for gfx942, value 1\n"), seen
    assert dependencies(home) == ["half"] * 2 + ["recipes"] + ["rocMLIR"] * 3


@pytest.mark.slow
def test_a_build_that_lacks_a_part_has_failed(machine, home, tmp_path):
    pinned = Pinned(tmp_path)
    sound = pinned.mlir.commit(library("rocMLIR", 1))
    newer = pinned.mlir.commit(library("rocMLIR", 1, interface=5))
    broken = pinned.mlir.commit({"value.cpp": "int value = nothing;\n"})
    expected = {
        pinned.commit(newer): "built without MLIR",
        pinned.commit(broken): "value.cpp:1:13: error",
        pinned.commit(broken, {"n": "1"}): "$ cget install ",
        pinned.commit(
            sound, {"src/py.cmake": "add_custom_target(migraphx_py)"}
        ): "lib/migraphx.*so",
    }
    experiment, doings = open_experiment(settings(pinned), Workspace(home)), []
    for commit, words in expected.items():
        observation = experiment.observe(commit, Context(progress=doings.append))
        assert observation.stage == "build"
        assert words in "\n".join(observation.output.splitlines()[:2])
    assert sum(text.endswith("fetching") for text in doings) == 3


@pytest.mark.slow
def test_descend_finds_the_culprit_inside_the_dependency(machine, home, tmp_path):
    pinned = Pinned(tmp_path)
    pins = [pinned.mlir.commit(library("rocMLIR", value)) for value in (1, 2, 10, 11)]
    commits = [pinned.commit(pins[0]), pinned.commit(pins[-1], {"README": "and more"})]
    ends = {"good": commits[0], "bad": commits[1], "confidence": 0.5}
    result = run(settings(pinned, descend=True, **ends), Workspace(home))
    assert result.culprit == commits[1]
    blame, inside = result.sections
    assert f"from {pins[0]} to {pins[-1]}" in blame.text and "pin alone is to blame" in blame.text
    assert [line.split()[0] for line in blame.code.splitlines()] == [p[:10] for p in pins[:0:-1]]
    assert f"held at {commits[0][:10]}: {pins[2]} is the commit" in inside.text
    assert dependencies(home) == ["rocMLIR"] * 4


@pytest.mark.slow
@pytest.mark.parametrize(("core", "words"), [(10, "pin is not to blame"), (5, "but not alone")])
def test_the_source_may_share_the_blame(machine, home, tmp_path, core, words):
    pinned = Pinned(tmp_path)
    pins = [pinned.mlir.commit(library("rocMLIR", value)) for value in (1, 5)]
    good = pinned.commit(pins[0])
    bad = pinned.commit(pins[1], {"src/core.cpp": f"int core_value() {{ return {core}; }}\n"})
    [section] = run(settings(pinned, good=good, bad=bad, confidence=0.5), Workspace(home)).sections
    assert words in section.text


@pytest.mark.slow
def test_build_needs_no_gpu_and_shell_and_doctor_use_one(machine, cli, tmp_path):
    pinned = Pinned(tmp_path)
    pinned.commit(pinned.mlir.commit(library("rocMLIR", 1)))
    where, none = ("--repo", pinned.project, "--builder", "local"), {"MGX_BISECT_GPU_ROOT": "/none"}
    build = ("build", "HEAD", *where, "--target", "gpu")
    assert "--gpu gfx942" in cli(*build, env=none, code=3).err
    prefix = cli(*build, "--gpu", "gfx942", env=none, code=0).out.strip()
    assert cli(*build, "--gpu-arch", "gfx942", env=none, code=0).out.strip() == prefix
    script = 'echo "GPU $ROCR_VISIBLE_DEVICES"; migraphx-driver'
    shell = cli("shell", "HEAD", *where, "--target", "gpu", "--gpu", "0", stdin=script, code=0)
    assert shell.out.startswith("GPU 0\nbuilt for gfx942")
    assert "output on gfx942 matches" in cli("doctor", "--gpu", *where, code=0).out
    [result] = cli("replay", pinned.case, "--prefix", prefix, "--json", code=0).json["results"]
    assert result["facts"]["driver"] == "6.14.14"
    pinned.commit(pinned.mlir.commit(library("rocMLIR", 10)))
    assert "FAILED" in cli("doctor", "--gpu", *where, code=3).out
