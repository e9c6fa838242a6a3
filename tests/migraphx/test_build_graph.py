"""A slice compiles nothing else, whatever the project's targets wait for."""

import os
from pathlib import Path

import pytest
from support import small_compiler
from support.small_compiler import source

# Each makes the driver's sources wait for whole libraries in another way.
WAITS = {
    "a program that links them": "",
    "a target that groups them": """
add_custom_target(everything)
add_dependencies(everything migraphx_gpu migraphx_ref)
add_dependencies(driver everything)
""",
    "a command that copies one": """
add_custom_target(copy COMMAND cp $<TARGET_FILE:migraphx-hiprtc-driver> copied)
add_custom_target(sum COMMAND cksum $<TARGET_FILE:migraphx_gpu> DEPENDS migraphx_gpu)
add_dependencies(driver copy sum)
""",
    "a header that follows them": """
add_custom_command(OUTPUT include/late.h COMMAND touch include/late.h)
add_custom_target(late DEPENDS include/late.h)
add_dependencies(late migraphx-hiprtc-driver)
add_dependencies(driver late)
target_compile_options(driver PRIVATE --include=late.h)
""",
}


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """The names of the sources that the compiler has been asked to compile since the last look."""
    log, compiler = tmp_path / "asked", tmp_path / "bin/counting++"
    compiler.parent.mkdir()
    compiler.write_text(f'#!/bin/sh\necho "$PWD $*" >> {log}\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("PATH", f"{compiler.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("MGX_BISECT_WITHOUT", "precompiled-headers,bundles")

    def names():
        commands = [line.split() for line in log.read_text().splitlines()]
        log.unlink()
        own = (words for words in commands if "-c" in words and words[0].endswith("/build"))
        return sorted(Path(w).name for words in own for w in words if w.endswith((".cpp", ".cc")))

    return names


@pytest.mark.parametrize("waits", WAITS)
def test_only_the_slice_is_compiled(small_replay, asked, repo, waits):
    commit = repo.commit(small_compiler.FILES | {"more.cmake": WAITS[waits]})
    seen, _ = small_replay(commit, "Add")
    assert (seen.output, seen.build, seen.fallback) == ("add old\n", "slice", "")
    of_the_slice = ["add", "main", "main", "make_op", "onnx", "parse_add", "register_op"]
    assert asked() == sorted(["proto.cc", *(f"{name}.cpp" for name in of_the_slice)])
    assert seen.compiled == 8
    assert small_replay(commit, "Add")[0].compiled == 0


def test_a_header_that_only_the_whole_library_can_make_gives_a_full_build(small_replay, repo):
    more = """
add_executable(generator src/generator/main.cpp)
target_link_libraries(generator migraphx)
add_custom_command(OUTPUT include/count.h DEPENDS generator
    COMMAND env LD_LIBRARY_PATH=lib $<TARGET_FILE:generator> > include/count.h)
target_sources(driver PRIVATE include/count.h)
"""
    generator = 'int main() { printf("#define COUNT %d\\n", migraphx::get_operators()); }\n'
    files = {
        "more.cmake": more,
        "src/generator/main.cpp": f"#include <migraphx/common.hpp>\n{generator}",
        "src/driver/verify.cpp": "#include <count.h>\n"
        + source('void verify() { printf("%d ", COUNT); }'),
    }
    seen, _ = small_replay(repo.commit(small_compiler.FILES | files), "verify")
    assert (seen.output, seen.build) == ("4 old\n", "full")
    assert "count.h, which waits for a whole library" in seen.fallback
