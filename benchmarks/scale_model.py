"""A C++ project that really compiles, with MIGraphX's proportions and none of its code.

It has an object for each of the core library's, with the same headers, the same links between
objects and a fixed fraction of the compile time. Its commits change what the real ones do.
"""

import re
from pathlib import Path

from compile_work import OBJECTS

from mgx_bisect.git import import_history

FAILURE = "the planted bug"
# Turns of the loop below that g++ 12 evaluates in a second, roughly. Only proportions matter.
_TURNS_PER_SECOND = 1_600_000
_CMAKE = """
cmake_minimum_required(VERSION 3.15)
project(migraphx CXX)
execute_process(COMMAND git rev-parse HEAD WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
                OUTPUT_VARIABLE SHA OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
configure_file(version.h.in include/version.h)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
file(GLOB_RECURSE sources src/*.cpp)
add_library(migraphx SHARED ${sources})
target_include_directories(migraphx PUBLIC src/include ${CMAKE_BINARY_DIR}/include)
"""
_API = """
#pragma once
#include <version.h>
extern "C" int puts(const char*);
extern "C" int strcmp(const char*, const char*);
namespace migraphx {
inline bool broken = false;
inline const char* operators[256];
inline int registered = 0;
inline bool has_operator(const char* name)
{
    for(int i = 0; i < registered; i++)
        if(strcmp(operators[i], name) == 0)
            return true;
    return false;
}
constexpr bool work(int thousands)
{
    for(int i = 0; i < thousands; i++)
        for(int j = 0; j < 1000; j++) {}
    return true;
}
"""


def _identifier(name):
    return re.sub(r"\W", "_", name)


def _operator(name):
    return re.sub(r"ops/migraphx_(op_)?|_hpp\.cpp\.o", "", name)


def _work(seconds, scale):
    return f"static_assert(migraphx::work({round(seconds * scale * _TURNS_PER_SECOND / 1000)}));\n"


def _calls(names):
    return "".join(f"    use_{_identifier(name)}();\n" for name in names)


def _source(name, scale):
    facts = OBJECTS[name]
    headers = (
        p.removeprefix("src/include/") for p in facts["inputs"] if p.startswith("src/include/")
    )
    # Only an operator's own header is included as upstream's generated sources include theirs.
    own = f"migraphx/op/{_operator(name)}.hpp"
    text = "".join(f"#include <{h}>\n" if h == own else f'#include "{h}"\n' for h in headers)
    text += f"#include <api.hpp>\n{_work(facts['seconds'], scale)}namespace migraphx {{\n"
    if name.startswith("ops/"):
        text += f'static auto entry = operators[registered++] = "{_operator(name)}";\n'
    return f"{text}void use_{_identifier(name)}()\n{{\n{_calls(facts['links'])}}}\n}}\n"


def write_case(folder, repro, scale):
    found = " and ".join(f'has_operator("{_operator(name)}")' for name in repro["looks_up"])
    folder.mkdir()
    (folder / "case.toml").write_text(
        f'[host]\nkind = "cpp"\nprogram = "repro.cpp"\nexpect = "{FAILURE}"\nsuccess = "^ok$"\n'
    )
    (folder / "repro.cpp").write_text(
        f"#include <api.hpp>\n{_work(5, scale)}using namespace migraphx;\n"
        f"void never_called()\n{{\n{_calls(repro['links'])}}}\n"
        f"int main()\n{{\n    if(not({found}))\n        return 2;\n"
        f'    puts(broken ? "{FAILURE}" : "ok");\n    return broken;\n}}\n'
    )
    return folder


def write_history(path: Path, changed, culprit, bug_file, scale):
    """One commit for each set of changed paths. Returns their shas."""
    declarations = "".join(f"void use_{_identifier(name)}();\n" for name in OBJECTS)
    files = {p: "#include <api.hpp>\n" for facts in OBJECTS.values() for p in facts["inputs"]}
    files |= {f"src/{name.removesuffix('.o')}": _source(name, scale) for name in OBJECTS}
    fixed = {
        "version.h.in": '#define SHA "@SHA@"\n',
        "src/include/api.hpp": _API + declarations + "}\n",
    }
    stream = []
    for i, paths in enumerate(changed):
        if i == culprit:
            files[bug_file] += "static bool bug = migraphx::broken = true;\n"
        edits = {
            p: f"{files[p]}enum {{ {_identifier(p)} = {i} }};\n" if p in files else f"# {i}\n"
            for p in (paths if i else files)
            if p in files or not p.endswith(".cpp")
        }
        if i == 0 or "CMakeLists.txt" in edits:
            edits |= {"CMakeLists.txt": f"{_CMAKE}# {i}\n", **fixed}
        stream += [f"commit refs/heads/develop\nmark :{i + 1}\n"]
        stream += [f"committer Model <model@example.invalid> {i + 1} +0000\ndata 0\n"]
        stream += [f"M 100644 inline {p}\ndata {len(text)}\n{text}\n" for p, text in edits.items()]
    marks = import_history(path, "".join(stream).encode(), "develop")
    return [marks[i + 1] for i in range(len(changed))]
