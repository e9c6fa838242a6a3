"""The project's own headers in the precompiled one, which must change nothing but the time."""

import re

import pytest

from mgx_bisect.builders import launcher
from mgx_bisect.builders.build import BuildError
from mgx_bisect.builders.steps import Steps
from mgx_bisect.home import write_atomically
from mgx_bisect.migraphx.build import cmake, common_headers
from mgx_bisect.migraphx.build.includes import Header, Includes
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.toolchains.toolchain import SandboxKind, Toolchain

USERS = [f"user{n}" for n in range(7)]
LISTS = """
cmake_minimum_required(VERSION 3.15)
project(migraphx CXX)
file(GLOB sources *.cpp)
add_executable(migraphx ${sources})
target_include_directories(migraphx PRIVATE include)
target_compile_definitions(migraphx PRIVATE "WORDS=\\"two words\\"")
"""
MAIN = f"""
#include <cstdio>
#ifdef NUMBER
#error "it never included that header"
#endif
int {", ".join(f"{name}()" for name in USERS)};
int main() {{ printf("%d", {" + ".join(f"{name}()" for name in USERS)}); }}
"""


def test_an_object_gets_the_most_headers_that_enough_others_include_too():
    small, large, rare = Header("small", 10), Header("large", 100), Header("rare", 1000)
    included = {f"a{n}": [small] for n in range(4)} | {f"b{n}": [large, small] for n in range(4)}
    included |= {"one": [rare, large, small], "none": []}
    assert common_headers.choose(included) == {
        ("small",): ["a0", "a1", "a2", "a3"],
        ("large", "small"): ["b0", "b1", "b2", "b3", "one"],
    }
    assert common_headers.choose({"a": [large], "b": [large]}) == {}


def test_a_header_whose_meaning_may_depend_on_its_place_is_not_certain(tmp_path):
    once = "#pragma once\n"
    files = {
        "a.cpp": "#include <outer.hpp>\n#ifdef X\n#include <maybe.hpp>\n#endif\n"
        "#include <rows.hpp>\n#define FAST\n#include <late.hpp>\n",
        "outer.hpp": "#ifndef OUTER\n#define OUTER\n#include <inner.hpp>\n#endif\n",
        "rows.hpp": "ROW(1)\n",
        **dict.fromkeys(("inner.hpp", "maybe.hpp", "late.hpp"), once),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    includes, where = Includes(tmp_path), (tmp_path / "a.cpp", [f"-I{tmp_path}"])
    assert [each.name for each in includes.certain_headers(*where)] == ["outer.hpp", "inner.hpp"]
    assert len(includes.inputs(*where)) == len(files)
    (tmp_path / "maybe.hpp").write_text(f"{once}#define FAST_MATH\n")
    (tmp_path / "inner.hpp").write_text(f"{once}#if defined(OTHER) or \\\n FAST_MATH\n#endif\n")
    assert Includes(tmp_path).certain_headers(*where) == []


def check_two_commits(home, folder, kind, monkeypatch):
    monkeypatch.setattr(cmake, "MANY_SOURCES", 0)
    monkeypatch.setenv("MGX_BISECT_COMPILE_JOBS", "1")
    # The real list of standard headers takes seconds to compile.
    files = launcher._files() | {"standard_headers.hpp": "#pragma once\n#include <cstddef>\n"}
    monkeypatch.setattr(launcher, "_files", lambda: files)
    home.cache.mkdir(parents=True)
    steps = Steps(home, Toolchain(kind).open(home, Context()), Context(), folder)

    def build(texts):
        for name, text in texts.items():
            write_atomically(folder / "source" / name, text)
        options = {"CMAKE_EXPORT_COMPILE_COMMANDS": "On", "MIGRAPHX_ENABLE_PYTHON": "Off"}
        project = cmake.Project(steps, options)
        project.configure()
        launcher.begin(project.build)
        project.make_in_full(("migraphx",))
        return steps.read(project.build / "migraphx"), len(launcher.compiled(project.build))

    def number(value):
        return {"include/number.hpp": f"#pragma once\n#define NUMBER {value} + sizeof WORDS\n"}

    users = {f"{n}.cpp": f"#include <all.hpp>\nint {n}() {{ return NUMBER; }}\n" for n in USERS}
    first = {"CMakeLists.txt": LISTS, "main.cpp": MAIN, **users, **number(1)}
    assert build(first | {"include/all.hpp": "#pragma once\n#include <number.hpp>\n"}) == ("77", 8)
    assert len(list(folder.glob("build/precompiled-*/project/*.gch"))) == 1
    # Neither Ninja nor ccache may take an object of the old header for one of the new.
    assert build(number(2)) == ("84", 7)
    assert build(number(1)) == ("77", 0)
    with pytest.raises(BuildError) as error:
        build(number(3) | {"user6.cpp": "int user6() { return NUMBER; }\n"})
    assert re.search("First error: .*user6.*NUMBER", error.value.log)


def test_objects_follow_a_precompiled_header_from_commit_to_commit(home, tmp_path, monkeypatch):
    check_two_commits(home, tmp_path / "a folder", SandboxKind.LOCAL, monkeypatch)


@pytest.mark.slow
def test_with_clang_in_a_container(home, tmp_path, monkeypatch, base_image):
    check_two_commits(home, tmp_path / "a folder", SandboxKind.DOCKER, monkeypatch)
