"""Slices, bundles, the precompiled header and the kept configuration, with real compilers."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from support import small_compiler, write_case
from support.reported_files import save_model
from support.small_compiler import source

from mgx_bisect.bisect.observations import Stage
from mgx_bisect.builders import launcher
from mgx_bisect.builders.profile import Profile
from mgx_bisect.builders.steps import Steps
from mgx_bisect.cases.case import load
from mgx_bisect.home import write_atomically
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.migraphx.build import binaries, cmake
from mgx_bisect.migraphx.build.slices import bundles, slice_build
from mgx_bisect.migraphx.build.slices.hints import hints_of
from mgx_bisect.migraphx.build.symbols import SourceIndex
from mgx_bisect.options import Settings
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.setup.arguments import open_experiment
from mgx_bisect.toolchains.toolchain import SandboxKind, Toolchain


@pytest.fixture
def replay(small_replay):
    return small_replay


def check_growth(replay, repo, builder):
    commit = repo.commit(small_compiler.FILES)
    seen, sources = replay(commit, "Add", builder)
    assert (seen.output, seen.exact) == ("add old\n", False)
    assert sources == {"main", "onnx", "parse_add", "make_op", "register_op", "add"}
    seen, sources = replay(commit, "try:sqrt lower pack ref verify", builder)
    assert (seen.output, seen.exact) == (
        "sqrt kernel:fused kernel:packed ref::op verified old\n",
        False,
    )
    assert not sources & {"unused", "mul", "pad", "parse_mul", "parse_pad"}
    seen, _ = replay(commit, "Nothing", builder)
    assert " ../source/src/onnx/onnx.cpp Unknown operator: Nothing" in seen.output
    assert not seen.exact
    return commit


def test_a_slice_grows_by_whatever_a_replay_misses(replay, repo, home):
    commit = check_growth(replay, repo, "local")
    assert not list(home.cache.glob("slots/*/build/**/unused.cpp.o"))
    seen, _ = replay(commit, "try:nothing")
    assert (seen.output, seen.exact) == ("swallowed old\n", True)
    assert (seen.build, seen.fallback) == ("full", "no source registers the operator nothing")


def test_lookups_that_throw_nothing_are_seen_too(replay, repo):
    commit = repo.commit(small_compiler.FILES)
    seen, sources = replay(commit, "Add lower asks:pad")
    assert (seen.output, seen.build) == ("add kernel:fused 0 old\n", "slice")
    assert "pad" not in sources  # that it has no kernel's compiler is no miss
    seen, _ = replay(commit, "checked")
    assert (seen.output, replay.rounds) == (
        "kernel:packed old\n",
        ["adding any-compiler to the slice"],
    )
    seen, _ = replay(commit, "skip:Mul skip:Nothing")
    assert (seen.output, seen.build) == ("mul unknown old\n", "slice")


def test_a_slice_sheds_what_the_bad_end_does_not_run_until_a_replay_needs_it(replay, repo):
    files = {"src/driver/verify.cpp": source("void check(); void verify() { check(); }")}
    files["src/unused.cpp"] = source('void unused()\n{\n    printf("used ");\n}')
    files["src/check.cpp"] = source(
        'void unused();\nvoid check()\n{\n    if(fopen("further", "r"))\n        unused();\n}'
    )
    first = repo.commit(small_compiler.FILES | files)
    replay(first, "Add verify", coverage=True, line_tables=True)
    assert [Path(name).name for name in replay.profile.unrun if "unused" in name] == [
        "unused.cpp.o"
    ]
    broken = repo.commit({"src/unused.cpp": source("void unused() { oops }")})
    assert replay(broken, "Add verify")[0].output == "add old\n"
    further = files["src/check.cpp"].replace('fopen("further", "r")', "true")
    commit = repo.commit({"src/unused.cpp": files["src/unused.cpp"], "src/check.cpp": further})
    seen, _ = replay(commit, "Add verify")
    assert (seen.output, replay.rounds) == ("add used old\n", ["adding unused to the slice"])
    assert not replay.profile.unrun


@pytest.mark.parametrize("own_builder", ["", "struct lstm : op_builder<lstm>\n{};\n"])
def test_a_kit_finds_the_builders_that_it_renames_as_the_library_starts(replay, repo, own_builder):
    def of_core(text):
        known = "template <class> struct op_builder {};\ntemplate <class> struct kit {};\n"
        header = f"{known}bool add_builder(string);\nbool get_builder(string);"
        return {"src/include/migraphx/kits.hpp": f"#pragma once\n{source(header)}"} | {
            f"src/{name}.cpp": f"#include <migraphx/kits.hpp>\n{source(body)}"
            for name, body in text.items()
        }

    builders = {
        name: f'struct {name} : op_builder<{name}>\n{{}};\nbool {name}_on = add_builder("{name}");'
        for name in ("clip", "glu", "selu")
    }
    registry = """static table builders = {};
bool add_builder(string name) { return builders.add({name, name}); }
bool get_builder(string name) { return builders.find(name) or puts("no such builder"); }"""
    kit = "struct torch_kit : kit<torch_kit>\n{};\n"
    kit += 'bool on = get_builder("clip") and get_builder("selu") and printf("kit ");'
    files = of_core(builders | {"builders": registry, "torch_kit": own_builder + kit})
    seen, sources = replay(repo.commit(small_compiler.FILES | files), "Add")
    assert (seen.output, seen.build) == ("kit add old\n", "slice")
    assert "glu" not in sources


def test_a_case_that_lists_all_operators_gets_a_whole_build(replay, repo):
    seen, _ = replay(repo.commit(small_compiler.FILES), "Add list")
    assert (seen.output, seen.exact) == ("add 4 old\n", True)
    assert seen.fallback == "the case lists all operators"
    assert replay.said == [f"{seen.commit[:10]} gets a full build, since {seen.fallback}"]


def test_a_fault_of_the_slice_alone_does_not_make_a_commit_unbuildable(replay, repo, monkeypatch):
    def fail(*_):
        raise KeyError("unforeseen")

    for fault in ((slice_build, "_LIST_SYMBOLS", "false"), (binaries, "read", fail)):
        with monkeypatch.context() as patched:
            patched.setattr(*fault)
            seen, _ = replay(repo.commit(small_compiler.FILES | {"fault": fault[1]}), "Add")
        assert (seen.output, seen.exact) == ("add old\n", True) and seen.fallback


def test_objects_for_link_time_optimisation_are_compiled_as_plain_ones(replay, repo, home):
    flags = (
        "target_compile_options(driver PRIVATE -flto)\ntarget_link_options(driver PRIVATE -flto)"
    )
    seen, _ = replay(repo.commit(small_compiler.FILES | {"more.cmake": flags}), "Add")
    assert (seen.output, seen.build) == ("add old\n", "slice")
    objects = list(home.cache.glob("slots/*/build/slice/unit-main-*.o"))
    assert objects and not any(b".gnu.lto" in each.read_bytes() for each in objects)


def test_registrations_are_found_as_upstream_writes_them(tmp_path):
    def generated(header, *operators):
        lines = [f"#include <migraphx/{h}.hpp>" for h in ("gpu/context", "register_op", header)]
        return "\n".join([*lines, *(f"MIGRAPHX_REGISTER_OP(gpu::{each})" for each in operators)])

    base = "template <class T>\nstruct base : op_builder<T>\n{};\n"
    headers = {
        "product": 'name() const { if(q) { return "gpu::quant_product"; } return "gpu::product"; }',
        "window": 'name() const { return "gpu::" + op.name(); }',
    }
    texts = {
        "ops/product.cpp": generated("gpu/product", "product<op::dot>"),
        "ops/window.cpp": generated("gpu/window", "hip_shift", "window<op::quant_pool>"),
        "op/builder/fold.cpp": base + "struct fold : base<fold>\n{};",
        "op/builder/macro.cpp": base + "#define ONE(x) \\\nstruct x : base<x> \\\n{};\nONE(add)",
        **{f"targets/gpu/include/migraphx/gpu/{n}.hpp": text for n, text in headers.items()},
    }
    for name, text in texts.items():
        write_atomically(tmp_path / "src" / name, text)
    objects = [cmake.Object(n, tmp_path / "src" / n) for n in texts if n.endswith(".cpp")]
    index = SourceIndex(objects, tmp_path / "src/include")
    names = ("gpu::product", "gpu::quant_product", "dot", "gpu::quant_pool", "gpu::shift", "fold")
    found = [index.registrar(name).source.stem for name in names]
    assert found == ["product", "product", "product", "window", "window", "fold"]
    assert [each.source.stem for each in objects if index.is_essential(each)] == ["macro"]


@pytest.mark.slow
def test_a_slice_grows_with_clang_and_lld_in_a_container(replay, repo, base_image):
    check_growth(replay, repo, "docker")


def test_a_slice_follows_the_commits_and_configures_only_when_it_must(replay, repo, home):
    def step(files, expected):
        seen, _ = replay(repo.commit(files), "Add Mul")
        assert (seen.output, seen.exact) == (expected, False)
        return len(next(home.cache.glob("slots/*/build/configured.count")).read_text())

    def parser(name, operator):
        # A name that no text shows, so that only the compiler can find the clash.
        return small_compiler.parser(name, operator) + "#define SAME static int same;\nSAME\n"

    first = step(small_compiler.FILES, "add mul old\n")
    clashing = {f"src/onnx/parse_{n.lower()}.cpp": parser(n, "pad") for n in ("Add", "Mul")}
    assert step(clashing, "pad pad old\n") == first
    [unbundled] = replay.profile.unbundled
    assert re.search("parse_(add|mul)", unbundled)
    assert step({"src/kernels/word.hpp": "new\n"}, "pad pad new\n") == first + 1
    moved = {"src/make_op.cpp": None, "src/moved.cpp": small_compiler.FILES["src/make_op.cpp"]}
    assert step(moved, "pad pad new\n") == first + 2
    broken, _ = replay(repo.commit({"src/onnx/onnx.cpp": source("oops")}), "Add")
    assert broken.stage is Stage.BUILD and re.search("First error: .*oops", broken.output)
    assert replay.profile.unbundled == [unbundled]


def test_a_program_sees_a_header_that_a_commit_adds(warm_home, repo, tmp_path):
    program = "#if __has_include(<migraphx/new.hpp>)\n#define N 1\n#else\n#define N 0\n#endif\n"
    toml = "[host]\nkind = 'cpp'\nprogram = 'repro.cpp'\n"
    case = write_case(tmp_path / "case", toml, repro_cpp=program + "int main() { return N; }")
    commits = [repo.commit(small_compiler.FILES), repo.commit({"src/include/migraphx/new.hpp": ""})]
    settings = Settings(case=str(case), repo=str(repo), builder="local")
    experiment = open_experiment(settings, Workspace(warm_home))
    seen = [experiment.observe(commit, Context(), exact=False) for commit in commits]
    assert [(each.exit_code, each.exact) for each in seen] == [(0, False), (1, False)]


def test_a_fast_linker_that_fails_gives_way(replay, repo, tmp_path, monkeypatch):
    (linker := tmp_path / "bin/ld.lld").parent.mkdir()
    linker.write_text(f"#!/bin/sh\necho >> {tmp_path}/tries\necho 'ld.lld: error: no' >&2\nexit 1")
    linker.chmod(0o755)
    monkeypatch.setenv("PATH", str(linker.parent), prepend=":")
    commit = repo.commit(small_compiler.FILES)
    for exact in (False, True):
        seen, _ = replay(commit, "Add", exact=exact)
        assert (seen.output, seen.exact) == ("add old\n", exact)
        (tmp_path / "tries").unlink()


def test_a_model_names_its_parsers(home, tmp_path):
    nodes = [("Sqrt", ["x"], "t"), ("ReduceSum", ["t"], "y")]
    case = write_case(tmp_path / "case", "[host]\nkind = 'driver'\nfiles.model.path = 'm.onnx'")
    save_model(case / "m.onnx", nodes, {"x": [4]}, {"y": [1]})
    assert hints_of(load(case).select(), home) >= {"Sqrt", "ReduceSum", "verify"}


def sources(names, changed="", changing="", texts=None):
    return [
        bundles.BundleSource(
            n,
            Path(n),
            "migraphx",
            (),
            (texts or {}).get(n, "x"),
            n + "*" * (n in changed),
            n in changing,
        )
        for n in names
    ]


def planned(each, profile, jobs):
    plan = bundles.plan(each, profile, jobs)
    bundles.remember(plan, profile)
    return sorted("".join(source.name for source in bundle) for bundle in plan)


def test_bundles_stay_while_they_are_cached_and_part_from_what_will_change():
    profile = Profile()
    assert planned(sources("abcdefgh"), profile, 2) == ["abcd", "efgh"]
    assert planned(sources("abcdefgh", "a", "ab"), profile, 1) == ["ab", "cd", "efgh"]
    assert planned(sources("abcdefghi", "", "a"), profile, 1) == ["abcd", "efgh", "i"]


def test_bundles_are_as_large_as_keeps_every_core_busy():
    names = [f"{n:02}" for n in range(64)]
    sizes = {
        jobs: sorted(map(len, bundles.plan(sources(names), Profile(), jobs))) for jobs in (2, 32)
    }
    assert len(sizes[2]) == 2 and sizes[2][0] >= 30 and sizes[32] == [2] * 32
    # No plan ends before its slowest source, so the others share their headers meanwhile.
    slow = replace(sources("z")[0], seconds=5, alone=True)
    assert max(map(len, bundles.plan([slow, *sources(names)], Profile(), 32))) >= 8


def test_a_bundle_with_line_tables_also_serves_without():
    profile, plain = Profile(), sources("abcd")
    lined = [replace(each, line_tables=True) for each in plain]
    bundles.remember([tuple(lined[:2]), tuple(plain[2:])], profile)
    assert [bundle[0].line_tables for bundle in bundles.plan(plain, profile, 1)] == [True, False]
    assert [bundle[0].line_tables for bundle in bundles.plan(lined, profile, 1)] == [True, True]


def test_bundles_avoid_clashes_and_shrink_when_memory_runs_out():
    same = {"a": "static int helper(int x) {}", "b": "namespace {\nstruct helper\n{};\n}"}
    assert planned(sources("abc", texts=same), Profile(), 1) == ["ac", "b"]
    profile = Profile()
    parts = bundles.split(tuple(sources("abcdef")), "virtual memory exhausted", profile)
    assert [len(part) for part in parts] == [3, 3]
    assert planned(sources("uvwxyz"), profile, 1) == ["uvw", "xyz"]


def check_precompiling(home, folder, kind, compiler):
    folder.mkdir()
    home.cache.mkdir(parents=True, exist_ok=True)
    env = launcher.variables(folder, precompiling=True)
    # The real list takes seconds to compile.
    (folder / env["CCACHE_EXTRAFILES"]).write_text("#include <cstdio>\n")
    steps = Steps(home, Toolchain(kind).open(home, Context()), Context(), folder, env=env)
    texts = {
        "uses": "#ifdef EOF\nint with_header;\n#endif\n",
        "clashes": "int EOF;\n",
    }
    for name, text in texts.items():
        (folder / f"{name}.cpp").write_text(text)
        files = ("-MD", "-MF", f"{name}.d", "-c", f"{name}.cpp", "-o", f"{name}.o")
        steps.run(*steps.retrying, *steps.launcher, compiler, "-std=c++17", *files)
        assert "precompiled" not in (folder / f"{name}.d").read_text()
    assert re.findall(r"B (\w+)", steps.read("nm", "uses.o", "clashes.o")) == ["with_header", "EOF"]
    assert len(list(folder.glob("*/*.gch"))) == 1


def test_a_source_that_the_precompiled_header_breaks_does_without(home, tmp_path):
    check_precompiling(home, tmp_path / "a build", SandboxKind.LOCAL, "c++")


@pytest.mark.slow
def test_clang_takes_the_precompiled_header(home, tmp_path, base_image):
    check_precompiling(home, tmp_path / "build", SandboxKind.DOCKER, "clang++")
