"""Which lines a program runs, with real compilers, and which commits wrote those lines."""

import random

import pytest

from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.builders.build import Build
from mgx_bisect.builders.steps import Steps
from mgx_bisect.git import Repository
from mgx_bisect.git.blame import blame
from mgx_bisect.migraphx.build import coverage
from mgx_bisect.sandbox.commands import Command, Context, run
from mgx_bisect.search.line_authors import authors
from mgx_bisect.toolchains.toolchain import SandboxKind, Toolchain

HEADER = """\
inline int twice(int x)
{
    return 2 * x; // ran
}
inline int thrice(int x)
{
    return 3 * x; // never
}
"""
LIBRARY = """\
#include "shared.hpp"
extern "C" int plugin(int x)
{
    if(x > 9)
        return thrice(x); // never
    return twice(x); // ran
}
"""
PROGRAM = """\
#include "shared.hpp"
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
int other(int);
void* work(void*)
{
    auto plugin = (int (*)(int))dlsym(dlopen("./plugin.so", RTLD_NOW), "plugin"); // ran
    // ran
    return (void*)(long)plugin(twice(other(1))); // ran
}
int main(int, char** argv)
{
    pthread_t thread;
    void* result;
    pthread_create(&thread, nullptr, work, nullptr);
    pthread_join(thread, &result);
    if(int signal = atoi(argv[1]))
        raise(signal); // signalled
    return (long)result; // returned
}
"""
OTHER = '#include "shared.hpp"\nint other(int x) { return x ? twice(x) : thrice(x); }\n'
SOURCES = {"shared.hpp": HEADER, "plugin.cpp": LIBRARY, "main.cpp": PROGRAM, "other.cpp": OTHER}


def check_recording(home, folder, kind, compiler):
    folder.mkdir()
    home.cache.mkdir(parents=True, exist_ok=True)
    for name, text in SOURCES.items():
        (folder / name).write_text(text)
    sandbox = Toolchain(kind).open(home, Context())
    steps = Steps(home, sandbox, Context(), folder)
    steps.run(compiler, coverage.LINE_TABLES, "-shared", "-fPIC", "plugin.cpp", "-o", "plugin.so")
    steps.run(compiler, coverage.LINE_TABLES, "-pthread", "main.cpp", "other.cpp", "-o", "program")
    record = coverage.recording(lambda _, replay: replay(sandbox), home, sandbox, Context())
    for signal in (0, 5, 6, 11):

        def replay(inside, signal=signal):
            argv = ["./program", str(signal)]
            ended = run(inside, Command(argv, folder, readable=[folder]), Context())
            return Observation("", Stage.RUN, ended.exit_code, ended.output)

        seen = record(Build(folder), replay)
        assert seen.exit_code == (128 + signal if signal else 8), seen.output
        lines = coverage.LINES.validate_json(seen.attachment)
        for name, text in SOURCES.items():
            for number, line in enumerate(text.splitlines(), 1):
                mark = line.partition("// ")[2]
                ran = mark in ("ran", "signalled" if signal else "returned")
                assert not mark or (number in lines[name]) == ran, (signal, name, line)


def test_lines_are_recorded_however_the_program_ends(home, tmp_path):
    check_recording(home, tmp_path / "a build", SandboxKind.LOCAL, "c++")


@pytest.mark.slow
def test_lines_are_recorded_with_clang_in_a_container(home, tmp_path, base_image):
    check_recording(home, tmp_path / "build", SandboxKind.DOCKER, "clang++")


def test_lines_are_blamed_on_the_commits_that_changed_them(home, repo):
    versions = ["a b c d", "a B c d", "a B c D", "new a B c D", "new a B c D", "new _a B c D"]
    versions += ["new _a B D", "new _a BB D"]
    texts = (text.replace(" ", "\n").replace("_", "  ") + "\n" for text in versions)
    commits = [repo.commit({"src/x y.cpp": text}) for text in texts]
    repo.git("checkout", "-q", "-b", "release", commits[1])
    release = repo.commit({"src/x y.cpp": "rewritten\n"})
    repository = Repository.open(str(repo), home)
    graph = repository.graph(commits[-1], release)

    def blamed(good, bad, *lines):
        paths = ["src/x y.cpp", "gone/x y.cpp", "src/y.cpp"]
        found = authors(repository, graph.line(good, bad), paths, {"x y.cpp": lines})
        return {commits.index(commit): files["src/x y.cpp"] for commit, files in found.items()}

    assert blamed(commits[0], commits[5], 1, 2, 3, 4) == {3: 1, 1: 1}
    assert blamed(release, commits[5], 2, 3, 5) == {2: 1}
    assert blamed(commits[5], commits[0], 1, 3, 4) == {2: 1, 3: 1}  # a fix changes or adds lines
    assert blamed(commits[0], commits[7], 3) == {7: 1, 6: 0.3, 1: 0.3}  # rewritten, and deleted
    assert blamed(commits[0], commits[7]) == {}


def test_the_last_to_write_each_line_is_the_one_that_git_blames(home, repo):
    rng, lines, commits = random.Random(0), [f"first {i}\n" for i in range(40)], []
    for number in range(15):
        for place in range(3):
            at = rng.randrange(len(lines))
            new = [f"{number} {place} {i}\n" for i in range(rng.randint(0, 3))]
            lines[at : at + rng.randint(0, 3)] = new
        commits.append(repo.commit({"x.cpp": "".join(lines)}))
    repository = Repository.open(str(repo), home)
    for line, row in enumerate(repo.git("blame", "-ls", "x.cpp").splitlines(), 1):
        if row[0] != "^":
            assert blame(repository, commits[::-1], {"x.cpp": [line]})[row[:40]]["x.cpp"] >= 1
