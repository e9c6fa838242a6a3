"""MIGraphX's build, on the practice compiler and on a tiny project, with real compilers."""

import os
import shutil
import subprocess

import pytest
from support import write_case

from mgx_bisect.builders.build import BuildError, BuildSpec
from mgx_bisect.builders.build_cache import BuildCache
from mgx_bisect.git import Repository
from mgx_bisect.lab.local import LocalLab
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.migraphx.build.cmake import Object
from mgx_bisect.migraphx.build.recipe import MigraphxRecipe
from mgx_bisect.migraphx.build.symbols import SourceIndex
from mgx_bisect.options import Settings
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.setup.arguments import open_experiment
from mgx_bisect.toolchains.toolchain import SandboxKind, Toolchain

LOCAL = Toolchain(SandboxKind.LOCAL)
CMAKE = """
cmake_minimum_required(VERSION 3.15)
project(migraphx CXX)
option(EXTRA "" {extra})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${{CMAKE_BINARY_DIR}}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${{CMAKE_BINARY_DIR}}/bin)
set(CMAKE_BUILD_RPATH ${{CMAKE_BINARY_DIR}}/lib)
execute_process(COMMAND git rev-parse HEAD WORKING_DIRECTORY ${{CMAKE_SOURCE_DIR}}
                OUTPUT_VARIABLE SHA OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
file(WRITE ${{CMAKE_BINARY_DIR}}/include/version.h "#define SHA \\"${{SHA}}\\"\\n")
{more}
file(GLOB sources src/*.cpp)
add_library(migraphx SHARED ${{sources}})
target_include_directories(migraphx PUBLIC src/include ${{CMAKE_BINARY_DIR}}/include)
target_compile_definitions(migraphx PUBLIC EXTRA=$<BOOL:${{EXTRA}}>)
add_executable(driver main.cpp)
set_target_properties(driver PROPERTIES OUTPUT_NAME migraphx-driver)
target_link_libraries(driver migraphx)
"""
LIBRARY = """
#include <version.h>
#include <base.h>
#if __has_include(<generated.h>)
#include <generated.h>
#else
#define GENERATED 0
#endif
int bonus = 0;
int answer() { return BASE + 10 * EXTRA + bonus + GENERATED; }
"""
OLD = {
    "CMakeLists.txt": CMAKE.format(extra="Off", more=""),
    "src/answer.cpp": LIBRARY,
    "src/include/base.h": "#define BASE 1\n",
    "main.cpp": "#include <cstdio>\nint answer();\n"
    'int main() { std::printf("%d\\n", answer()); }\n',
}
GENERATE = 'file(WRITE ${CMAKE_BINARY_DIR}/include/generated.h "#define GENERATED 1000\\n")'
NEW = {
    "CMakeLists.txt": CMAKE.format(extra="On", more=GENERATE),
    "src/include/base.h": "#define BASE 2\n",
    "src/bonus.cpp": "extern int bonus;\nstatic int set = bonus = 100;\n",
}


@pytest.fixture
def answer(home, repo):
    """Builds a commit, and returns what its driver prints."""

    def build(commit):
        lab = LocalLab(home, Repository.open(str(repo), home))
        with lab.build(BuildSpec(commit, MigraphxRecipe(("driver",)), LOCAL), Context()) as made:
            env = {"LD_LIBRARY_PATH": str(made.folder / "lib")}
            return int(subprocess.check_output([made.folder / "bin/migraphx-driver"], env=env))

    return build


def object_times(home):
    return {path: path.stat().st_mtime_ns for path in home.cache.glob("slots/*/build/**/*.o")}


def test_new_old_new_in_one_folder_is_never_stale(answer, repo, home):
    old, new = repo.commit(OLD), repo.commit(NEW)
    for commit, expected in [(new, 1112), (old, 1), (new, 1112)]:
        BuildCache(home).prune(0)
        assert answer(commit) == expected
    assert len(list(home.cache.glob("slots/*"))) == 1


@pytest.mark.parametrize("exact", [True, False])
def test_an_onnx_test_reads_the_models_of_its_own_commit(exact, repo, home, tmp_path):
    targets = """
        add_library(migraphx_ref SHARED ref.cpp)
        add_executable(test_onnx_test reads.cpp)
        target_link_libraries(test_onnx_test migraphx)
    """
    reads = '#include <cstdlib>\nint main() { return std::system("cat a.onnx"); }\n'
    files = {"CMakeLists.txt": OLD["CMakeLists.txt"] + targets, "reads.cpp": reads, "ref.cpp": ""}
    commit = repo.commit(OLD | files | {"test/onnx/a.onnx": "the commit's"})
    form = "[host]\nkind = 'test'\nbinary = 'test_onnx_test'"
    case = write_case(tmp_path / "case", form, a_onnx="the user's")
    settings = Settings(case=str(case), repo=str(repo), builder="local")
    seen = open_experiment(settings, Workspace(home)).observe(commit, Context(), exact)
    assert (seen.output, (case / "a.onnx").read_text()) == ("the commit's", "the user's")


def test_a_new_sha_alone_recompiles_nothing(answer, repo, home):
    subprocess.run(["git", "init", "-q", home.data], check=True)  # a home inside a repository
    answer(repo.commit(OLD))
    before = object_times(home)
    assert answer(repo.commit()) == 1
    assert object_times(home) == before != {}


def test_a_failed_build_shows_the_command_and_the_first_error(answer, repo):
    repo.commit(OLD)
    with pytest.raises(BuildError) as failure:
        answer(repo.commit({"src/include/base.h": "#define BASE oops\n"}))
    command, first = failure.value.log.splitlines()[:2]
    assert command.startswith("$ ninja")
    assert first.startswith("First error:") and "oops" in first


def test_kept_builds_stay_within_the_cap_and_cache_prunes_them(answer, repo, cli, monkeypatch):
    answer(repo.commit(OLD))
    [kept] = cli("cache", "--json").json["builds"]
    monkeypatch.setenv("MGX_BISECT_CACHE_GB", str(1.5 * kept["bytes"] / 1e9))
    new = repo.commit(NEW)
    answer(new)
    assert [build["commit"] for build in cli("cache", "--json").json["builds"]] == [new]
    pruned = cli("cache", "--prune", "--json").json
    assert (pruned["builds"], pruned["bytes"]["slots"]) == ([], 0)


def driver_case(folder, command):
    toml = f"[host]\nkind='command'\ncommand='{command}'\nsuccess='^1$'\ntargets=['driver']\n"
    return write_case(folder, toml)


def test_a_replay_loads_the_build_under_test_or_does_not_count(repo, cli, tmp_path):
    old, new = repo.commit(OLD), repo.commit(NEW)
    where = ("--repo", repo, "--builder", "local", "--json")

    def replay(command, commit, code):
        return cli(
            "replay", driver_case(tmp_path / "case", command), "--at", commit, *where, code=code
        )

    assert replay("migraphx-driver", new, 1).json["results"][0]["output"] == "1112\n"
    assert replay("migraphx-driver", old, 0).json["results"][0]["verdict"] == "good"
    assert "never loaded" in replay("echo 1", old, 1).json["results"][0]["reason"]
    other = tmp_path / "other"
    shutil.copytree(cli("build", old, "--case", tmp_path / "case", *where).json["prefix"], other)
    assert (
        f"loaded {other}/lib" in replay(f"LD_LIBRARY_PATH={other}/lib migraphx-driver", new, 3).err
    )


def test_a_case_that_holds_the_home_is_refused(repo, cli, tmp_path):
    case = driver_case(tmp_path, "migraphx-driver")
    where = ("--at", repo.commit(OLD), "--repo", repo, "--builder", "local")
    assert "folder of its own" in cli("replay", case, *where, code=2).err


def test_shell_has_the_build_on_its_paths(repo, cli, tmp_path):
    case = driver_case(tmp_path / "case", "migraphx-driver")
    where = ("--repo", repo, "--builder", "local", "--case", case)
    assert (
        cli("shell", repo.commit(OLD), *where, stdin="migraphx-driver; exit 7", code=7).out == "1\n"
    )


def test_definitions_are_found_in_sources_as_upstream_writes_them(tmp_path):
    sources = {
        "module.cpp": "shape module::get_shape() const\n{\n}\n"
        "std::ostream& operator<<(std::ostream& os,\n const module& m)\n{\n}",
        "shape.cpp": "std::ostream& operator<<(std::ostream& os, const shape& s) {}\n"
        "void migraphx_to_value(value& v, const shape& s) {}",
        "value.cpp": "GENERATE_ALL_METHODS(get_)\n",
        "json.cpp": "std::string\nto_json_string(const value& v)\n{\n    return m.get_shape();\n}",
        "argument.cpp": "void migraphx_to_value(value& v, const argument& a) {}",
    }
    for name, text in sources.items():
        (tmp_path / name).write_text(text)
    index = SourceIndex([Object(name, tmp_path / name) for name in sources], tmp_path)
    expected = {
        "NS::module::get_shape() const": "module.cpp",
        "NS::operator<<(std::ostream&, NS::shape const&)": "shape.cpp",
        "NS::operator<<(std::ostream&, NS::module const&)": "module.cpp",
        "NS::value::get_string[abi:cxx11]() const": "value.cpp",
        "NS::to_json_string[abi:cxx11](NS::value const&)": "json.cpp",
        "NS::migraphx_to_value(NS::value&, NS::argument const&)": "argument.cpp",
        "vtable for NS::value": "value.cpp",
    }
    for symbol, source in expected.items():
        assert index.definers(symbol.replace("NS", "migraphx::version_2_14_0"))[0].name == source


def test_the_practice_bisection_uses_slices_and_confirms_on_the_library(cli, warm_home, practice):
    where = (practice.cases / "practice-fusion", "--repo", practice.repo, "--builder", "local")
    quick = cli("run", *where, "--quick", "--json", code=0).json
    assert (quick["culprit"], quick["provisional"]) == (practice.planted["fusion"], True)
    assert quick["summary"].startswith("Provisional")
    assert len(object_times(warm_home)) < 15
    confirmed = cli("run", *where, "--json", code=0)
    assert f"Provisional culprit: {quick['culprit'][:10]}" in confirmed.err
    assert (confirmed.json["culprit"], confirmed.json["provisional"]) == (quick["culprit"], False)
    new = [probe for probe in confirmed.json["probes"] if not probe["reused"]]
    assert {probe["commit"] for probe in new} == {quick["culprit"], quick["parent"]}
    assert len(object_times(warm_home)) > 25


# The operator's name is not in the text, and the exception for its absence is swallowed.
SWALLOWS = """
#include <migraphx/make_op.hpp>
#include <cstdio>
int main()
{
    try { migraphx::make_op(std::string("trans") + "pose"); }
    catch(const std::exception&) { return 1; }
    std::puts("ok");
}
"""


@pytest.mark.parametrize(
    ("program", "verdict", "exact"),
    [
        (SWALLOWS, "good", False),
        (SWALLOWS.replace("pose", "cend"), "bad", True),
        ("#include <migraphx/nowhere.hpp>", "does-not-compile", True),
    ],
)
def test_a_slice_gives_the_librarys_verdict(warm_home, practice, tmp_path, program, verdict, exact):
    toml = "[host]\nkind = 'cpp'\nprogram = 'repro.cpp'\n"
    case = write_case(tmp_path / "unseen", toml, repro_cpp=program)
    settings = Settings(case=str(case), repo=str(practice.repo), builder="local")
    experiment = open_experiment(settings, Workspace(warm_home))
    seen = experiment.observe(practice.planted["fusion"], Context(), exact=False)
    assert (experiment.case.form.oracle().tally([seen]).verdict, seen.exact) == (verdict, exact)


def test_doctor_names_what_is_missing(cli, repo, tmp_path):
    repo.commit()
    assert cli("doctor", "--builder", "local", "--repo", repo, "--json", code=0).json["ok"]
    broken = {"DOCKER_HOST": f"unix://{tmp_path}/none.sock", "CXX": os.devnull}
    assert "No container engine" in cli("doctor", "--repo", repo, env=broken, code=3).out
    assert "C++17" in cli("doctor", "--builder", "local", "--repo", repo, env=broken, code=3).out
