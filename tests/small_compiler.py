"""A compiler whose libraries and registries are arranged as MIGraphX's are, and which builds fast.

Its driver takes words: an ONNX operator to parse, `lower`, `pack`, `ref`, `verify`, `list` or
`try:NAME`.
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
add_dependencies(driver migraphx_ref)
"""
# Standard headers would take most of the time, so this has a string of its own.
COMMON = """#pragma once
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
extern table operators, parsers, compilers;
template <class T> struct op_parser {};
template <class T> struct compiler {};
void make_op(string name);
void make_target(string name);
void parse(string type);
void verify();
int get_operators();
namespace gpu {
bool has_compiler_for(string name);
void compile(string name);
void lower();
void pack();
}
}
#define MIGRAPHX_REGISTER_OP(op) static bool op##_added = migraphx::operators.add({#op, #op});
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
    "src/make_op.cpp": source("""table operators = {};
int get_operators() { return operators.size; }
void make_op(string name) {
    if(not operators.find(name)) throw error("Operator not found: ", name);
    printf("%s ", name.data);
}"""),
    "src/make_target.cpp": source("""extern "C" void* dlopen(const char*, int);
void make_target(string name) {
    dlopen("libmigraphx_ref.so.2", 2);
    if(not operators.find("ref::op")) throw error("This target is not loaded: ", name);
    make_op("ref::op");
}"""),
    "src/unused.cpp": source("void unused() {}"),
    "src/onnx/onnx.proto": "int protocol() { return 0; }\n",
    "src/onnx/onnx.cpp": "int protocol();\n"
    + source("""table parsers = {};
void parse(string type) {
    if(protocol() or not parsers.find(type)) throw error(__FILE__ " Unknown operator: ", type);
    make_op(parsers.find(type));
}"""),
    **{f"src/onnx/parse_{n.lower()}.cpp": parser(n, n.lower()) for n in ("Add", "Mul", "Pad")},
    "src/targets/ref/target.cpp": source('static bool on = operators.add({"ref::op", ""});'),
    "src/targets/gpu/compiler.cpp": source("""table compilers = {};
namespace gpu {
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
        else if(strncmp(word, "try:", 4)) parse(word);
        else try { make_op(word + 4); } catch(...) { printf("swallowed "); }
    puts(WORD);
}
""",
}
