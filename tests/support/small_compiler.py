"""A compiler whose libraries and registries are arranged as MIGraphX's are, and which builds fast.

Its driver takes words: an ONNX operator to parse, `lower`, `pack`, `ref`, `verify`, `list`,
`checked`, `try:NAME`, `has:NAME`, `asks:NAME` or `skip:TYPE`.
"""

from dataclasses import replace
from pathlib import Path

from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.setup.arguments import open_experiment
from support import write_case

# The words are in a file, so that only a replay can tell what the case needs.
CASE = """
[host]
kind = 'command'
command = 'driver $(cat words) > out 2>&1; cat out'
success = 'old|new'
targets = ['driver']
"""
CMAKE = """
cmake_minimum_required(VERSION 3.15)
project(migraphx CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE On)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
file(APPEND ${CMAKE_BINARY_DIR}/configured.count .)
include_directories(src/include ${CMAKE_BINARY_DIR}/include)
foreach(op add mul pad sqrt)
    list(APPEND ops ${CMAKE_BINARY_DIR}/ops/${op}.cpp)
    file(WRITE ${CMAKE_BINARY_DIR}/ops/${op}.cpp
        "#include <migraphx/op/${op}.hpp>\\nMIGRAPHX_REGISTER_OP(${op})\\n")
endforeach()
file(STRINGS src/kernels/word.hpp word)
file(WRITE ${CMAKE_BINARY_DIR}/include/word.h "#define WORD \\"${word}\\"\\n")
add_custom_command(OUTPUT proto.cc COMMAND cp ${CMAKE_SOURCE_DIR}/src/onnx/onnx.proto proto.cc)
add_library(onnx-proto STATIC proto.cc)
function(library name folder)
    file(GLOB sources ${folder}/*.cpp ${folder}/jit/*.cpp)
    add_library(${name} SHARED ${sources})
    set_target_properties(${name} PROPERTIES VERSION 2.0 SOVERSION 2)
    target_link_libraries(${name} ${ARGN})
endfunction()
library(migraphx src -ldl)
target_sources(migraphx PRIVATE ${ops})
library(migraphx_onnx src/onnx migraphx onnx-proto)
library(migraphx_ref src/targets/ref migraphx)
library(migraphx_gpu src/targets/gpu migraphx)
add_custom_command(OUTPUT embedded.o
    COMMAND ld -r -z noexecstack --format=binary -o embedded.o include/word.h)
target_sources(migraphx_gpu PRIVATE embedded.o)
add_executable(driver src/driver/main.cpp src/driver/verify.cpp)
set_target_properties(driver PROPERTIES OUTPUT_NAME migraphx-driver)
target_link_libraries(driver migraphx_onnx migraphx_gpu)
add_custom_command(TARGET driver POST_BUILD COMMAND cp bin/migraphx-driver bin/driver)
add_executable(migraphx-hiprtc-driver src/targets/gpu/hiprtc/main.cpp)
target_link_libraries(migraphx-hiprtc-driver migraphx_gpu)
add_dependencies(driver migraphx_ref migraphx-hiprtc-driver)
include(more.cmake)
"""
# Standard headers would take most of the time, so this has a string of its own.
COMMON = """#pragma once
#include <assert.h>
#include <exception>
#include <stdio.h>
#include <string.h>
namespace std {
[[noreturn]] void __throw_out_of_range(const char*);
struct text { const char* data; constexpr text(const char* s = nullptr) : data(s) {} };
}
namespace migraphx {
using string = const std::text&;
struct row { std::text name, value; };
struct table {
    row rows[9];
    int size;
    bool add(row r) { rows[size++] = r; return true; }
    const char* find(string name) const {
        for(int i = 0; i < size; i++)
            if(not strcmp(rows[i].name.data, name.data)) return rows[i].value.data;
        return nullptr;
    }
};
struct error : std::exception {
    char message[999];
    error(const char* a, string b) { sprintf(message, "src/a.cpp:1: f: %s%s", a, b.data); }
    const char* what() const noexcept override { return message; }
};
extern table parsers, compilers;
struct operation { ~operation() {} };
bool register_op(string name);
bool has_op(string name);
operation load_op(string name);
namespace op {
struct unknown { void compute_shape() const { printf("unknown "); } };
}
template <class T> struct op_parser {};
template <class T> struct compiler {};
void make_op(string name);
void make_target(string name);
void parse(string type, bool skip_unknown = false);
void verify();
int get_operators();
namespace gpu {
bool has_compiler_for(string name);
void compile(string name);
void lower();
void pack();
void compile_checked(string name);
}
}
#define MIGRAPHX_REGISTER_OP(op) static bool op##_added = migraphx::register_op(#op);
"""


def source(text):
    return f"#include <migraphx/common.hpp>\nnamespace migraphx {{\n{text}\n}}\n"


def parser(name, operator):
    return source(f"""struct parse_{name} : op_parser<parse_{name}>
{{ row operators() const {{ return {{"{name}", "{operator}"}}; }} }};
static bool {name} = parsers.add(parse_{name}{{}}.operators());""")


def kernel(name):
    return source(f"""struct {name}_compiler : compiler<{name}_compiler>
{{ row names() const {{ return {{"{name}", "{name}"}}; }} }};
static bool {name} = compilers.add({name}_compiler{{}}.names());""")


FILES = {
    "CMakeLists.txt": CMAKE,
    "src/include/migraphx/common.hpp": COMMON,
    **{
        f"src/include/migraphx/op/{name}.hpp": "#include <migraphx/common.hpp>\n"
        for name in ("add", "mul", "pad", "sqrt")
    },
    "src/kernels/word.hpp": "old\n",
    "more.cmake": "",
    "src/register_op.cpp": source("""static table operators = {};
bool register_op(string name) { return operators.add({name, name}); }
int get_operators() { return operators.size; }
bool has_op(const std::text& name) { return operators.find(name); }
operation load_op(const std::text& name) {
    if(not has_op(name)) throw error("Operator not found: ", name);
    return {};
}"""),
    "src/make_op.cpp": source("""void make_op(string name) {
    load_op(name);
    printf("%s ", name.data);
}"""),
    "src/make_target.cpp": source("""extern "C" void* dlopen(const char*, int);
void make_target(string name) {
    dlopen("libmigraphx_ref.so.2", 2);
    if(not has_op("ref::op")) throw error("This target is not loaded: ", name);
    make_op("ref::op");
}"""),
    "src/unused.cpp": source("void unused() {}"),
    "src/onnx/onnx.proto": "int protocol() { return 0; }\n",
    "src/onnx/onnx.cpp": "int protocol();\n"
    + source("""table parsers = {};
void parse(string type, bool skip_unknown) {
    if(skip_unknown and not parsers.find(type)) return op::unknown{}.compute_shape();
    if(protocol() or not parsers.find(type)) throw error(__FILE__ " Unknown operator: ", type);
    make_op(parsers.find(type));
}"""),
    **{f"src/onnx/parse_{n.lower()}.cpp": parser(n, n.lower()) for n in ("Add", "Mul", "Pad")},
    "src/targets/ref/target.cpp": source('static bool on = register_op("ref::op");'),
    "src/targets/gpu/hiprtc/main.cpp": "int main() {}\n",
    "src/targets/gpu/compiler.cpp": "#undef NDEBUG\n"
    + source("""table compilers = {};
namespace gpu {
void compile_checked(string name) {
    assert(compilers.find(name));
    compile(name);
}
bool has_compiler_for(string name) { return compilers.find(name); }
void compile(string name) {
    if(not compilers.find(name)) std::__throw_out_of_range("unordered_map::at");
    printf("kernel:%s ", name.data);
}
}"""),
    "src/targets/gpu/lowering.cpp": source("""namespace gpu {
void lower() { has_compiler_for("fused") ? compile("fused") : void(printf("unlowered ")); }
void pack() { compile("packed"); }
}"""),
    **{f"src/targets/gpu/jit/{name}.cpp": kernel(name) for name in ("fused", "packed")},
    "src/driver/verify.cpp": source('void verify() { printf("verified "); }'),
    "src/driver/main.cpp": """#include <migraphx/common.hpp>
#include <word.h>
using namespace migraphx;
int main(int, char** argv) {
    while(const char* word = *++argv)
        if(not strcmp(word, "lower")) gpu::lower();
        else if(not strcmp(word, "pack")) gpu::pack();
        else if(not strcmp(word, "ref")) make_target(word);
        else if(not strcmp(word, "verify")) verify();
        else if(not strcmp(word, "list")) printf("%d ", get_operators());
        else if(not strcmp(word, "checked")) gpu::compile_checked("packed");
        else if(not strncmp(word, "has:", 4)) printf("%d ", has_op(word + 4));
        else if(not strncmp(word, "asks:", 5)) printf("%d ", gpu::has_compiler_for(word + 5));
        else if(not strncmp(word, "skip:", 5)) parse(word + 5, true);
        else if(strncmp(word, "try:", 4)) parse(word);
        else try { make_op(word + 4); } catch(...) { printf("swallowed "); }
    puts(WORD);
}
""",
}


class Replayer:
    def __init__(self, home, repo, case):
        self._home, self._repo, self._case = home, repo, case

    def __call__(self, commit, words, builder="local", **changes):
        """Returns the observation, and the stems of the slice's sources."""
        write_case(self._case, CASE)
        (self._case / "words").write_text(words)
        settings = Settings(case=str(self._case), repo=str(self._repo), builder=builder)
        experiment = open_experiment(settings, Workspace(self._home))
        probe = replace(experiment.probe(commit, exact=False), **changes)
        self.steps, self.said = [], []
        seen = experiment.lab.observe(
            probe, Context(progress=self.steps.append, say=self.said.append)
        )
        self.profile = experiment.lab.profile(probe)
        return seen, {Path(name).name.partition(".")[0] for name in self.profile.slice}

    @property
    def rounds(self):
        """What the last probe's build grew by."""
        return [step for step in self.steps if step.startswith("adding ")]
