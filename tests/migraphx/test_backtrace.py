"""Where a program throws or crashes, with real compilers and with real MIGraphX."""

import pytest
from support.reported_files import llama

from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.builders.build import Build
from mgx_bisect.builders.steps import Steps
from mgx_bisect.explain import frames
from mgx_bisect.migraphx.build import backtrace, coverage
from mgx_bisect.replays.installed import Installed
from mgx_bisect.sandbox.commands import Command, Context, run
from mgx_bisect.toolchains.toolchain import SandboxKind, Toolchain

PROGRAM = """\
#include <assert.h>
#include <exception>
#include <stdio.h>
#include <string.h>
struct error : std::exception {
    const char* text;
    error(const char* text) : text(text) {}
    const char* what() const noexcept override { return text; }
};
extern "C" void library(void (*)());
void harmless() { for(int i = 0; i < 50; i++) try { throw error("tried"); } catch(...) {} }
void throws() { throw error("no such shape"); }
void catches() { try { throws(); } catch(error& e) { puts(e.what()); } }
void rewords() { try { throws(); } catch(error&) { throw error("in a pass: no such shape"); } }
void asserts() { assert(false); }
void crashes() { *(volatile int*)0 = 1; }
void recurses() { recurses(); }
int main(int, char** argv) {
    harmless();
#define ON(word) if(not strcmp(argv[1], #word)) library(word);
    ON(throws) ON(catches) ON(rewords) ON(asserts) ON(crashes) ON(recurses)
}
"""
LIBRARY = """\
extern "C" void before() {}
static void hidden(void (*call)()) { call(); }
extern "C" void library(void (*call)()) { hidden(call); }
"""


def recorded(home, sandbox, folder, *argv, **env):
    def replay(inside):
        command = Command(argv, folder, env, readable=[folder])
        ended = run(inside, command, Context())
        return Observation("", Stage.RUN, ended.exit_code, ended.output)

    record = backtrace.recording(lambda _, replay: replay(sandbox), home, sandbox, Context())
    found = backtrace.RecordedRun.model_validate_json(record(Build(folder), replay).attachment)
    return found, frames.marked(found.backtrace, [], "+") if found.backtrace else []


def check_backtraces(home, kind, compiler):
    (folder := home.cache / "builds" / "a build").mkdir(parents=True)
    (folder / "main.cpp").write_text(PROGRAM)
    (folder / "library.cpp").write_text(LIBRARY)
    sandbox = Toolchain(kind).open(home, Context())
    steps, library = Steps(home, sandbox, Context(), folder), folder / "libmigraphx.so"
    steps.run(compiler, "-s", "-shared", "-fPIC", "library.cpp", "-o", library)
    steps.run(compiler, "-w", coverage.LINE_TABLES, "main.cpp", library, "-o", "program")
    # The library is stripped, so its own function has no name, and not that of the one before it.
    outer = [("[libmigraphx.so]", None), ("library", None), ("main", 21)]
    for word, ending, event, inner in [
        ("throws", "SIGABRT", "throw", [("throws", 12)]),
        ("catches", "exit 0", "throw", [("throws", 12), ("catches", 13)]),
        ("rewords", "SIGABRT", "throw", [("throws", 12), ("rewords", 14)]),
        ("asserts", "SIGABRT", "SIGABRT", [("asserts", 15)]),
        ("crashes", "SIGSEGV", "SIGSEGV", [("crashes", 16)]),
    ]:
        found, stack = recorded(home, sandbox, folder, "sh", "-c", f"./program {word}; exit $?")
        assert (found.ending, found.backtrace.event) == (ending, event)
        assert [(each.function, each.line) for each in stack] == inner + outer
    found, stack = recorded(home, sandbox, folder, "./program", "recurses")
    assert len(frames.described("SIGSEGV", stack)[1].splitlines()) == 1
    assert (found.ending, stack[0].function) == ("SIGSEGV", "recurses")
    found, _ = recorded(home, sandbox, folder, "./program", "nothing")
    assert (found.ending, found.backtrace) == ("exit 0", None)


def test_the_failure_is_told_from_harmless_throws_however_it_ends(home, tmp_path, monkeypatch):
    monkeypatch.setenv("MGX_BISECT_HOME", str(tmp_path / "a home"))
    check_backtraces(home.find(), SandboxKind.LOCAL, "c++")


@pytest.mark.slow
def test_so_it_is_with_clang_in_a_container(home, base_image):
    check_backtraces(home, SandboxKind.DOCKER, "clang++")


@pytest.mark.slow
def test_a_throw_in_real_migraphx_is_traced_to_its_pass(home, migraphx_image):
    installed = Installed.in_image(migraphx_image, home, Context())
    (folder := home.cache / "builds" / "copy").mkdir(parents=True)
    copy = 'cp -L "$(command -v migraphx-driver)" "$0"/libmigraphx.so.*[0-9][0-9][0-9] .'
    steps = Steps(home, installed.sandbox, Context(), folder)
    steps.run("sh", "-c", copy, installed.install.libraries[0])
    words = ["read", str(llama(folder)), "-p", "fuse_pointwise", "-p", "fuse_reduce"]
    path = ":".join(map(str, [folder, *installed.install.libraries]))
    found, stack = recorded(
        home, installed.sandbox, folder, "./migraphx-driver", *words, LD_LIBRARY_PATH=path
    )
    print(*frames.described(found.backtrace.event, stack), sep="\n")
    names = [each.function for each in stack]
    assert (found.ending, found.backtrace.event) == ("SIGABRT", "throw")
    assert names.index("module::insert_instruction") < names.index("fuse_reduce::apply")
