"""Commits that were written for older compilers, libraries and Pythons than those at hand."""

import sysconfig

import pytest
from support import write_case

from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.setup.arguments import open_experiment

CMAKE = """
cmake_minimum_required(VERSION 3.15)
project(migraphx CXX)
add_compile_options(-std=c++17)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
add_library(migraphx SHARED src/old.cpp)
target_include_directories(migraphx PUBLIC src/include)
"""
# Neither includes what it uses, and newer compilers refuse the narrowing.
HEADER = """#include <vector>
namespace migraphx { inline std::optional<int> none() { return {}; } int count(); }
"""
SOURCE = """#include <migraphx/old.hpp>
int migraphx::count() {
    std::vector<char> all{300};
    return std::count_if(all.begin(), all.end(), std::function<bool(char)>{[](char) { return 1; }});
}
"""
PROGRAM = "#include <migraphx/old.hpp>\nint main() { return migraphx::count() != 1; }\n"


@pytest.fixture
def old(repo, tmp_path):
    files = {"CMakeLists.txt": CMAKE, "src/old.cpp": SOURCE, "src/include/migraphx/old.hpp": HEADER}
    repo.commit(files)
    return write_case(tmp_path / "case", "[host]\nkind = 'cpp'\nprogram = 'a.cpp'", a_cpp=PROGRAM)


@pytest.mark.parametrize("builder", ["local", pytest.param("docker", marks=pytest.mark.slow)])
def test_they_build_and_a_real_error_is_still_the_first_one(request, cli, repo, old, builder):
    if builder == "docker":
        request.getfixturevalue("base_image")
    replay = ("replay", old, "--repo", repo, "--builder", builder, "--at", "HEAD", "--json")
    cli(*replay, code=0)
    repo.commit({"src/old.cpp": SOURCE + "int broken = nothing;\n"})
    [seen] = cli(*replay, code=1).json["results"]
    assert seen["verdict"] == "build-failed" and "nothing" in seen["reason"]


def test_a_build_that_failed_without_this_help_is_not_remembered(home, repo, old):
    settings = Settings(case=str(old), repo=str(repo), builder="local")
    experiment = open_experiment(settings, Workspace(home))
    experiment.store.add(experiment.subject, Observation("a", Stage.BUILD, 1, "error: count_if"))
    experiment.store.add(experiment.subject, Observation("b", Stage.RUN, 0, "ok"))
    assert [each.commit for each in experiment.stored(["a", "b"])] == ["b"]


def test_a_python_that_the_commit_does_not_list_is_found(cli, repo, old, tmp_path):
    finder = """set(PYTHON_SEARCH_VERSIONS 2.6 2.7)
find_program(PYTHON_CONFIG_2.7 no-such-python-config)
execute_process(COMMAND ${PYTHON_CONFIG_2.7} --extension-suffix
    OUTPUT_VARIABLE SUFFIX OUTPUT_STRIP_TRAILING_WHITESPACE)
add_library(migraphx_py MODULE src/old.cpp)
target_include_directories(migraphx_py PRIVATE src/include)
set_target_properties(migraphx_py PROPERTIES OUTPUT_NAME migraphx PREFIX "" SUFFIX "${SUFFIX}")
add_custom_target(migraphx_ref)
"""
    root = CMAKE + "include(cmake/PythonModules.cmake)"
    repo.commit({"CMakeLists.txt": root, "cmake/PythonModules.cmake": finder})
    case = write_case(tmp_path / "script", "[host]\nkind = 'script'\nscript = 'a.py'", a_py="")
    built = cli("build", "HEAD", "--case", case, "--repo", repo, "--builder", "local", code=0)
    module = tmp_path / built.out.strip() / f"lib/migraphx{sysconfig.get_config_var('EXT_SUFFIX')}"
    assert module.is_file()


def test_a_command_of_a_newer_rocm_cmake_does_nothing(cli, repo, old):
    replay = ("replay", old, "--repo", repo, "--builder", "local", "--at", "HEAD", "--json")
    repo.commit({"CMakeLists.txt": CMAKE + "rocm_add_resource(migraphx)\nrocm_sign()"})
    cli(*replay, code=0)
    repo.commit({"CMakeLists.txt": CMAKE + "rocm_sign()\nadd_libary(a)"})
    [seen] = cli(*replay, code=1).json["results"]
    assert seen["verdict"] == "build-failed" and "add_libary" in seen["reason"]
