"""A made-up GPU, a stand-in for ROCm, and a tiny project that builds as the GPU target does."""

import os
import stat
import subprocess

from support import Repo, write_case

# Device memory is host memory. A file named `wedged` under the ROCm makes every kernel fail, and
# one named `crowded` stands for another program that holds most of the memory.
HIP = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int hipMalloc(void** p, size_t n) { *p = malloc(n); return 0; }
int hipMemset(void* p, int value, size_t n) { memset(p, value, n); return 0; }
int hipMemcpy(void* to, void* from, size_t n, int kind) { memcpy(to, from, n); return kind != 2; }
const char* hipGetErrorString(int status) { return "unspecified launch failure"; }
static int is(const char* state) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("ROCM_PATH"), state);
    return access(path, F_OK) == 0;
}
int hipDeviceSynchronize(void) { return is("wedged"); }
int hipMemGetInfo(size_t* left, size_t* all) {
    *all = 1000, *left = is("crowded") ? 100 : 950;
    return 0;
}
"""


# ccache goes by a compiler's name, and adds a flag that only the real clang knows.
_WRAPPER = """#!/bin/sh
for word; do shift; [ "$word" = -fcolor-diagnostics ] || set -- "$@" "$word"; done"""


def make_gpus(root, architectures, groups=None):
    """A topology with a CPU and these GPUs. With `groups`, the device files are real devices."""
    nodes = root / "sys/class/kfd/kfd/topology/nodes"
    versions = [int(a[3:-2]) * 10000 + int(a[-2], 16) * 100 + int(a[-1], 16) for a in architectures]
    for number, version in enumerate([0, *versions]):
        (nodes / str(number)).mkdir(parents=True)
        values = f"gfx_target_version {version}\ndrm_render_minor {version and 127 + number}\n"
        (nodes / str(number) / "properties").write_text(f"cpu_cores_count 0\n{values}")
    (root / "sys/module/amdgpu").mkdir(parents=True)
    (root / "sys/module/amdgpu/version").write_text("6.14.14\n")
    (root / "dev/dri").mkdir(parents=True)
    names = ["kfd", *(f"dri/renderD{128 + index}" for index in range(len(versions)))]
    for number, name in enumerate(names):
        path = root / "dev" / name
        if groups:
            os.mknod(path, stat.S_IFCHR, os.makedev(1, (3, 5, 7)[number]))  # null, zero and full
            os.chown(path, 0, groups[number])
        else:
            path.touch()
        path.chmod(0o660)
    return root


def make_rocm(folder, version):
    for part in (".info", "llvm/bin", "lib"):
        (folder / part).mkdir(parents=True)
    (folder / ".info/version").write_text(f"{version}-43\n")
    for name, real in (("clang", "cc"), ("clang++", "c++")):
        (folder / "llvm/bin" / name).write_text(f'{_WRAPPER}\nexec {real} "$@"\n')
        (folder / "llvm/bin" / name).chmod(0o755)
    compile_it = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "lib/libamdhip64.so"]
    subprocess.run(compile_it, input=HIP, text=True, check=True)
    return folder


_LIBRARY = """
cmake_minimum_required(VERSION 3.15)
set(CMAKE_CXX_COMPILER_WORKS On)
project({name} CXX)
{needs}
add_library({name} STATIC value.cpp)
set_target_properties({name} PROPERTIES POSITION_INDEPENDENT_CODE On)
install(TARGETS {name} DESTINATION lib)
install(FILES {name}.h DESTINATION include)
file(WRITE ${{CMAKE_BINARY_DIR}}/{name}Config.cmake
    "set({name}_LIBRARY ${{CMAKE_INSTALL_PREFIX}}/lib/lib{name}.a)")
install(FILES ${{CMAKE_BINARY_DIR}}/{name}Config.cmake DESTINATION lib/cmake/{name})
"""


def library(name, value, interface=4, needs=""):
    """A dependency whose CMake package names its own prefix, as some real ones do."""
    return {
        "CMakeLists.txt": _LIBRARY.format(
            name=name, needs=needs and f"find_package({needs} REQUIRED)"
        ),
        "value.cpp": f'extern "C" int {name}_value() {{ return {value}; }}\n'
        + 'extern "C" void mlirContextCreate() {}\n' * (name == "rocMLIR"),
        f"{name}.h": f'#define {name}_INTERFACE {interface}\nextern "C" int {name}_value();\n',
    }


PROJECT = {
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.15)
project(migraphx CXX)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_library(migraphx SHARED src/core.cpp)
add_custom_target(migraphx_ref)
add_custom_target(migraphx_onnx)
add_executable(driver src/driver.cpp)
set_target_properties(driver PROPERTIES OUTPUT_NAME migraphx-driver)
target_link_libraries(driver migraphx migraphx_gpu)
add_subdirectory(src/targets/gpu)
include(src/py.cmake)
""",
    "src/py.cmake": """
execute_process(COMMAND python3 -c "import sysconfig; print(sysconfig.get_path('include'), end='')"
    OUTPUT_VARIABLE PYTHON_INCLUDE)
add_library(migraphx_py MODULE src/py.cpp)
target_include_directories(migraphx_py PRIVATE ${PYTHON_INCLUDE})
set_target_properties(migraphx_py PROPERTIES OUTPUT_NAME migraphx PREFIX "")
""",
    "src/py.cpp": """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "migraphx"};
PyMODINIT_FUNC PyInit_migraphx() { return PyModule_Create(&definition); }
""",
    "src/core.cpp": "int core_value() { return 0; }\n",
    "src/driver.cpp": """
#include <stdio.h>
int core_value(), gpu_value();
const char* gpu_built_for();
int main() {
    int value = core_value() + gpu_value();
    printf("built for %s, value %d\\n", gpu_built_for(), value);
    puts(value < 10 ? "MIGraphX verification passed successfully." : "FAILED: too large");
}
""",
    "src/targets/gpu/CMakeLists.txt": """
if(NOT MIGRAPHX_ENABLE_GPU OR NOT MIGRAPHX_USE_HIPRTC OR NOT CMAKE_CXX_FLAGS_RELEASE MATCHES -O3)
    message(FATAL_ERROR "Not built as a release is")
endif()
find_package(rocMLIR REQUIRED)
add_library(migraphx_gpu SHARED mlir.cpp)
target_compile_definitions(migraphx_gpu PRIVATE TARGETS="${GPU_TARGETS}")
target_link_libraries(migraphx_gpu PRIVATE ${rocMLIR_LIBRARY})
add_executable(migraphx-hiprtc-driver helper.cpp)
""",
    "src/targets/gpu/helper.cpp": "int main() {}\n",
    "src/targets/gpu/kernels/add.hpp": "// Compiled at run time.\n",
    "src/targets/gpu/mlir.cpp": """
#include <rocMLIR.h>
const char* gpu_built_for() { return TARGETS; }
#if rocMLIR_INTERFACE == 4
extern "C" void mlirContextCreate();
int gpu_value() { mlirContextCreate(); return rocMLIR_value(); }
#else
#warning "Another interface, so there is no MLIR"
int gpu_value() { return 0; }
#endif
""",
}


class Pinned:
    """The project and its dependency rocMLIR. The case fails once their values add up to 10."""

    def __init__(self, folder, first_lines=""):
        self.project, self.mlir = Repo(folder / "project"), Repo(folder / "rocMLIR")
        self.case = write_case(
            folder / "case",
            '[gpu]\nkind = "command"\ncommand = ["migraphx-driver"]\n'
            'success = "passed"\nexpect = "FAILED"\n',
        )
        self._first_lines = first_lines

    def commit(self, pin, files=None):
        requirements = f"{self._first_lines}{self.mlir}@{pin} -DFAT=On  # the slow one\n"
        first = {} if (self.project.path / "src").exists() else PROJECT
        return self.project.commit({**first, "requirements.txt": requirements, **(files or {})})
