"""Diffs shaped like MIGraphX's fixes, and tests that it already has."""

import json
import subprocess
from pathlib import Path

import pytest
from support.reported_files import negated_sum, with_weights
from typer.testing import CliRunner

from mgx_bisect import practice
from mgx_bisect.bisect.answers import Question
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.bisect.observations import Observation, Stage, Verdict
from mgx_bisect.bisect.planner import Planner
from mgx_bisect.cases.kinds.programs import UnitTestForm
from mgx_bisect.cli import app
from mgx_bisect.intake.inputs import cpp_source
from mgx_bisect.migraphx import test_binaries

MAIN = cpp_source.MAIN
PRACTICE_HARNESS = Path(practice.__file__).parent / "tree/test/include"
UNIT = """\
#include <migraphx/simplify_reshapes.hpp>
#include <migraphx/make_op.hpp>
#include <migraphx/instruction.hpp>
#include <migraphx/module.hpp>
#include <migraphx/pass_manager.hpp>
#include <flip.hpp>
#include <test.hpp>

static void run_pass(migraphx::module& m)
{
    migraphx::run_passes(m,
                         {migraphx::simplify_reshapes{.depth = 3, // a comment, with a comma
                                                      .not_invented_yet = true}});
}

TEST_CASE_REGISTER(newer_template<int,
                                  float>)

TEST_CASE(old_one)
{
    EXPECT(newer_function() == 1);
}

TEST_CASE_SKIP(slow_one, "takes long") { newer_function(); }
"""
FLIP = """\
#ifndef GUARD_FLIP_HPP
#define GUARD_FLIP_HPP
#include <migraphx/make_op.hpp>
inline auto flip() { return migraphx::make_op("transpose", {{"permutation", {1, 0}}}); }
inline auto unreached() { return newer_function(); }
#endif
"""
TWO_FLIPS = """
TEST_CASE(two_flips)
{
    migraphx::module m;
    auto x = m.add_parameter("x", {migraphx::shape::float_type, {2, 3}});
    auto r = m.add_return({m.add_instruction(flip(), m.add_instruction(flip(), x))});
    run_pass(m);
    EXPECT(r->inputs().front() == x);
}
"""
VERIFY = """\
#include "verify_program.hpp"
#include <migraphx/make_op.hpp>

template <migraphx::shape::type_t Type>
struct test_neg : verify_program<test_neg<Type>>
{
    migraphx::program create_program() const
    {
        migraphx::program p;
        auto* m = p.get_main_module();
        m->add_instruction(migraphx::make_op("neg"), m->add_parameter("x", {Type, {8}}));
        return p;
    }
};

template struct test_neg<migraphx::shape::float_type>;
"""
HALF = "template struct test_neg<migraphx::shape::half_type>;\n"
FILES = {
    "test/reshapes_test.cpp": f"{UNIT}\n{MAIN}\n",
    "test/include/flip.hpp": FLIP,
    "test/verify/test_neg.cpp": VERIFY,
}
FIX = {
    "src/simplify_reshapes.cpp": "fixed\n",
    "test/reshapes_test.cpp": f"{UNIT.replace('== 1', '== 2')}{TWO_FLIPS}\n{MAIN}\n",
    "test/verify/test_neg.cpp": VERIFY + HALF,
}


@pytest.fixture
def add(home, repo):
    def run(*args, stdin=None, code=0):
        words = ["case", "add", "new", "--force", "--json", "--repo", repo, *args]
        done = CliRunner().invoke(app, list(map(str, words)), stdin, catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done.stderr if code else json.loads(done.stdout)

    return run


@pytest.fixture
def add_fix(add, repo):
    """Commits some files and then a fix, and makes a case of the fix's diff."""

    def run(files, fix, *args, code=0):
        repo.commit(files)
        repo.commit(fix)
        return add("-", *args, stdin=repo.git("show") + "\n", code=code)

    return run


def carried(home, form):
    text = (home.cases / "new" / form["program"]).read_text()
    return cpp_source.test_names(cpp_source.declarations(text)), text


def search_ten_commits(observe, judge=None):
    judge = judge or UnitTestForm(kind="test", binary="test_a").oracle()
    graph = Graph({str(n): (str(n - 1),) * (n > 0) for n in range(9, -1, -1)})
    planner = Planner(Question(graph, "9", "0"), judge)
    while (step := planner.step()).need:
        planner.record(observe(step.need.commits[0]))
    return step.conclusion.culprit, judge.remarks(step.conclusion, planner.tallies())


def test_a_fix_with_a_unit_test_and_a_verify_test_gets_both_forms(add_fix, home):
    made = add_fix(FILES, FIX | {"test/multi_target/a.cpp": "TEST_CASE(needs_fpga) {}\n"})
    assert "No test is carried from test/multi_target/a.cpp." in made["warnings"]
    names, text = carried(home, made["forms"]["host"])
    assert names == ["two_flips"]
    assert "inline auto flip()" in text and "newer_function" not in text
    assert carried(home, made["forms"]["gpu"])[0] == ["test_neg<migraphx::shape::half_type>"]
    assert any("also changes old_one" in each for each in made["warnings"])


@pytest.mark.parametrize("merged", [True, False])
def test_a_test_of_what_the_fix_adds_is_left_out(add, repo, home, merged):
    shape = "struct shape\n{\n    int ndim() const;\n%s};\n"
    files = {"src/shape.hpp": shape % "", "src/other.hpp": "int lens(), size();\n"}
    new = "TEST_CASE(of_the_fix) { EXPECT(migraphx::shape{}.is_flat()); }\n"
    new += "TEST_CASE(of_the_bug) { EXPECT(s.lens().size() == s.ndim()); }\n"
    repo.commit(files)
    fixed = shape % "    bool is_flat() const { return lens().size() == ndim(); }\n"
    repo.commit({"src/shape.hpp": fixed, "test/a.cpp": new})
    diff = repo.git("show")
    repo.git("reset", "-q", "--hard", "HEAD" if merged else "HEAD~")
    made = add("-", stdin=diff)
    assert carried(home, made["forms"]["host"])[0] == ["of_the_bug"]
    assert "of_the_fix is left out, since it needs the fix's own is_flat." in made["warnings"]


def test_helpers_come_from_any_folder_above_and_from_an_unnamed_namespace(add_fix, home):
    helpers = "namespace {\nint used() { return 1; }\nint unused() { return newer(); }\n} // end\n"
    file = f"#include <utils.hpp>\n{helpers}TEST_CASE(builds) {{ EXPECT(built(used())); }}\n"
    files = {"test/op/include/utils.hpp": "inline bool built(int) { return true; }\n"}
    made = add_fix(files, {"test/op/builder/torch/glu_test.cpp": file})
    names, text = carried(home, made["forms"]["host"])
    assert names == ["builds"] and "bool built" in text and "int used" in text
    assert "newer" not in text and text.count("{") == text.count("}")


@pytest.mark.parametrize("copy", ["whole", "without its index lines", "a series of commits"])
def test_a_merged_fix_that_only_changes_a_test_is_read(add, repo, home, copy):
    first = repo.commit(FILES)
    for number in "23":
        repo.commit({"test/reshapes_test.cpp": f"{UNIT.replace('== 1', f'== {number}')}\n{MAIN}\n"})
    command = ["format-patch", "--stdout"] if "series" in copy else ["diff"]
    lines = repo.git(*command, first).split("\n")
    kept = [each for each in lines if "index" not in copy or not each.startswith("index ")]
    if copy == "whole":  # only the blob that the diff names is left to apply it to
        repo.commit({"test/reshapes_test.cpp": MAIN})
    names, text = carried(home, add("-", stdin="\n".join(kept))["forms"]["host"])
    assert names == ["old_one"] and "== 3" in text


def test_a_changed_header_brings_the_tests_that_use_it(add_fix, home):
    files = FILES | {"test/reshapes_test.cpp": FIX["test/reshapes_test.cpp"]}
    fix = {"test/include/flip.hpp": FLIP.replace("{1, 0}", "{0, 1}")}
    fix["test/reshapes_test.cpp"] = "// 2026\n" + files["test/reshapes_test.cpp"]
    names, text = carried(home, add_fix(files, fix)["forms"]["host"])
    assert names == ["two_flips"]
    assert "{0, 1}" in text and "#include <flip.hpp>" not in text


def test_a_helper_sets_a_member_only_where_the_pass_has_it(add_fix, home, tmp_path):
    def test_file(name, helper):
        opening = (
            f"#include <migraphx/fuse.hpp>\n#include <test.hpp>\nstatic int run()\n{{{helper}}}\n"
        )
        return f"{opening}TEST_CASE({name})\n{{\n    EXPECT(run() == 3);\n}}\n"

    fix = {
        "test/a.cpp": test_file("a", "return migraphx::fuse{.old = 3, .added = pick<1, 2>}.sum();"),
        "test/b.cpp": test_file("b", "migraphx::fuse f; f.added = 1; f.old = 3; return f.sum();"),
        "test/c.cpp": test_file("c", "const migraphx::fuse f{.old{3}}; return f.sum();"),
    }
    program = home.cases / "new" / add_fix({"a": ""}, fix)["forms"]["host"]["program"]
    (tmp_path / "migraphx").mkdir()

    def output(members):
        header = f"#pragma once\nnamespace migraphx {{ struct fuse {{ {members} }}; }}\n"
        (tmp_path / "migraphx/fuse.hpp").write_text(f"{header}template <int A, int> int pick = A;")
        subprocess.run(["c++", "-std=c++17", "-I.", program], cwd=tmp_path, check=True)
        return subprocess.run(["./a.out"], cwd=tmp_path, capture_output=True, text=True).stdout

    before = output("int old = 0; int sum() const { return old; }")
    assert before.count("[ COMPLETE ]") == 3
    assert "fuse::added does not exist at this commit" in before
    culprit = output("int old = 0, added = 0; int sum() const { return old + added; }")
    assert "[  FAILED  ] a\n" in culprit and "[  FAILED  ] b\n" in culprit
    assert "[ COMPLETE ] c\n" in culprit and "does not exist" not in culprit


def test_a_test_that_throws_hides_no_later_one(add_fix, home, tmp_path):
    tests = 'TEST_CASE(feature) { throw std::runtime_error("no such operator"); }\n'
    tests += 'TEST_CASE(bug) { EXPECT(std::atoi(std::getenv("COMMIT")) < 5); }\n'
    made = add_fix({"a": ""}, {"test/a.cpp": f"#include <stdexcept>\n{tests}"})
    program = home.cases / "new" / made["forms"]["host"]["program"]
    compiler = ["c++", "-std=c++17", "-I", PRACTICE_HARNESS]
    subprocess.run([*compiler, program, "-o", tmp_path / "a b"], check=True)

    def observe(commit):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run([tmp_path / "a b"], cwd=tmp_path, env={"COMMIT": commit}, **pipes)
        return Observation(
            commit=commit, stage=Stage.RUN, exit_code=done.returncode, output=done.stdout
        )

    assert observe("0").ending == "SIGABRT"
    culprit, notes = search_ten_commits(observe)
    assert culprit == "5" and "Not counted, for failing at the good end: feature." in notes


ONNX = {
    "test/onnx/include/onnx_test.hpp": """\
#pragma once
#include <migraphx/onnx.hpp>
#include <migraphx/program.hpp>
#include <onnx_files.hpp>
#include <test.hpp>
inline auto read_onnx(const char* name)
{
    return migraphx::parse_onnx_buffer(std::string(::onnx_files().at(name)), {});
}
"""
}
PARSE = """\
#include <onnx_test.hpp>
TEST_CASE(parses)
{
    EXPECT(read_onnx("%s").get_parameter_names().size() == 2);
}
"""


def test_a_parser_test_brings_its_model(add_fix, add, repo, tmp_path):
    with_weights(repo.path / "test/onnx")
    made = add_fix(ONNX, {"test/onnx/parse/a.cpp": PARSE % "weighted.onnx"})
    assert {"weighted.onnx", "weights.bin"} <= set(made["files"])
    fix = {"test/onnx/parse/b.cpp": PARSE % "sum.onnx"}
    assert "Give it with --with sum.onnx" in add_fix({"a": ""}, fix, code=2)
    assert "sum.onnx" in add("-", "--with", negated_sum(tmp_path), stdin=repo.git("show"))["files"]


def test_an_existing_test_is_selected_as_its_binary_names_it(add, repo):
    builder = "TEST_CASE(builds_gelu) {}\nTEST_CASE_REGISTER(builds<float>);\n"
    repo.commit(FILES | {"test/op/builder/gelu_test.cpp": builder})
    half = "test_neg<migraphx::shape::half_type>"
    for given, target, binary, names in [
        ("test_neg", "gpu", "test_verify", ["test_neg<*"]),
        (half, "gpu", "test_verify", [half]),
        (f"test_verify:{half}", "gpu", "test_verify", [half]),
        ("test/verify/test_neg.cpp", "gpu", "test_verify", ["test_neg<*"]),
        ("builds_gelu", "host", "test_op_builder_test", ["builds_gelu"]),
        ("builds", "host", "test_op_builder_test", ["builds<*"]),
        ("test/api/test_cpu.cpp load", "host", "test_api_ref", ["load"]),
    ]:
        form = {"kind": "test", "binary": binary, "names": names}
        assert add("--test", given)["forms"] == {target: form}


@pytest.mark.parametrize(
    ("names", "output"),
    [
        (["a"], "a<int, 2>|a<b::c>|"),
        (["a<*"], "a<int, 2>|a<b::c>|"),
        (["ab<*", "a<b::c>"], "ab|a<b::c>|"),
        (["a?"], "ab|"),
        (["$(gone)"], "$(gone)|"),
        (["gone", "ab", "conv"], "[ SKIPPED  ] gone: this commit has no such test\nab|conv|"),
    ],
)
def test_names_are_matched_for_a_binary_that_takes_no_patterns(tmp_path, names, output):
    binary = tmp_path / "old"
    listing = r"printf 'a<int, 2>\nab\na<b::c>\n'"
    binary.write_text(f'#!/bin/sh\n[ "$1" = --list ] && {listing} || printf "%s|" "$@"')
    binary.chmod(0o755)
    argv = test_binaries.command_line(str(binary), names)
    assert subprocess.check_output(argv, text=True) == output


@pytest.mark.parametrize(
    ("binary", "folder"),
    [("test_onnx_test", "test/onnx"), ("test_tf", "test/tf"), ("test_tf", "test/tf/models")],
)
def test_an_older_binary_finds_its_models_in_the_working_folder(tmp_path, binary, folder):
    for each in (f"source/{folder}", "build/bin", "work"):
        (tmp_path / each).mkdir(parents=True)
    (tmp_path / "source" / folder / "model").write_text("the commit's own")
    (tmp_path / "build/bin" / binary).write_text("#!/bin/sh\ncat model")
    (tmp_path / "build/bin" / binary).chmod(0o755)
    test_binaries.keep_models(tmp_path / "source", ["migraphx", binary], tmp_path / "build")
    env = {"MGX_PREFIX": str(tmp_path / "build"), "PATH": f"{tmp_path}/build/bin:/usr/bin:/bin"}
    argv = test_binaries.command_line(binary, [])
    assert subprocess.check_output(argv, cwd=tmp_path / "work", env=env) == b"the commit's own"


def ran(commit, *lines, code=0):
    output = "".join(f"{line}\n" for line in [*lines, "[==========] 2 tests ran"])
    return Observation(commit=commit, stage=Stage.RUN, exit_code=code, output=output)


A, B, OTHER = "t<m::half, 2>", "t<m::float, 2>", "[ COMPLETE ] other (3.5ms)"


@pytest.mark.parametrize(
    "bad_end", [f"[  FAILED  ] {A} (1.5ms): Test failure", f"[   RUN    ] {A}"]
)
@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        ([f"[ COMPLETE ] {A} (2ms)", "[ SKIPPED  ] other (0ms): no device"], Verdict.GOOD),
        (["[ COMPLETE ] t"], Verdict.GOOD),
        ([f"[ SKIPPED  ] {A}: no device", f"[ COMPLETE ] {B}"], Verdict.UNTESTABLE),
        ([f"[ COMPLETE ] {B}"], Verdict.UNTESTABLE),
        ([OTHER], Verdict.UNTESTABLE),
    ],
)
def test_a_commit_passes_only_if_it_ran_what_fails_at_the_bad_end(bad_end, lines, verdict):
    judge = UnitTestForm(kind="test", binary="test_a").oracle()
    seen = {"bad": [ran("bad", OTHER, bad_end, code=1) for _ in range(5)]}
    judge.calibrate(Question(Graph({"bad": ()}), "bad", None), seen)
    assert judge.tally([ran("c", *lines)]).verdict is verdict


def test_skips_and_other_instances_are_not_the_failure():
    judge = UnitTestForm(kind="test", binary="test_a").oracle()
    assert judge.tally([ran("c", "[ SKIPPED  ] a")]).verdict is Verdict.UNTESTABLE
    assert judge.tally([ran("c", "[ SKIPPED  ] a", OTHER)]).reason == "skipped a"

    def failing(name, time):
        return ran("c", "[ SKIPPED  ] a", f"[  FAILED  ] {name} ({time}ms): Test failure", code=1)

    judge.calibrate(Question(Graph({"c": ()}), "c", None), {"c": [failing(A, 1) for _ in range(5)]})
    assert judge.tally([failing(A, 2.5)]).verdict is Verdict.BAD
    assert judge.tally([failing(B, 1)]).verdict is Verdict.DIFFERENT_FAILURE


def harness(commit, **words):
    """As MIGraphX's prints it. The word RUN is for a test that throws, which ends the run."""
    lines = []
    for name, word in words.items():
        lines += [f"[   RUN    ] {name}"]
        if word == "RUN":
            output = "\n".join([*lines, "  what():  no such operator"])
            return Observation(commit=commit, stage=Stage.RUN, exit_code=134, output=output)
        lines += ["    FAILED: m1 == m2"] * (word == "FAILED") + [f"[{word:^10}] {name} (1ms)"]
    failed = [f"[  FAILED  ] {name}" for name in words if words[name] == "FAILED"]
    lines += ["[==========] 2 tests ran", *["[  FAILED  ] 1 tests failed"] * bool(failed), *failed]
    output = "\n".join(lines)
    return Observation(commit=commit, stage=Stage.RUN, exit_code=bool(failed), output=output)


@pytest.mark.parametrize("feature", ["FAILED", "RUN"])
def test_a_test_that_fails_at_both_ends_is_not_the_regression(feature):
    def observe(commit):
        return harness(commit, bug="FAILED" if int(commit) >= 5 else "COMPLETE", feature=feature)

    judge = UnitTestForm(kind="test", binary="test_a").oracle()
    culprit, notes = search_ten_commits(observe, judge)
    assert culprit == "5"
    assert "Not counted, for failing at the good end: feature." in notes
    assert judge.tally([harness("c", feature="RUN")]).verdict is Verdict.UNTESTABLE


# An operator that is right only the first time, and one that forgets its attribute when saved.
TRAPS = """\
#define MGX_TARGET "ref"
#include "verify_program.hpp"
#include <migraphx/make_op.hpp>
#include <migraphx/register_op.hpp>

struct stale : migraphx::auto_register_op<stale>
{
    int lost = 0;
    template <class Self, class F>
    static auto reflect(Self& self, F f) { return migraphx::pack(f(self.lost, "lost")); }
    void from_value(const migraphx::value&) {}
    std::string name() const { return "stale"; }
    migraphx::shape compute_shape(std::vector<migraphx::shape> s) const { return s[0]; }
    migraphx::argument compute(migraphx::shape s, std::vector<migraphx::argument>) const
    {
        static int calls = 0;
        return migraphx::fill_argument(s, ++calls < 3 ? 1 : 9);
    }
};

static migraphx::program apply(migraphx::operation op, migraphx::shape s)
{
    migraphx::program p;
    auto* m = p.get_main_module();
    m->add_return({m->add_instruction(op, m->add_parameter("x", s))});
    return p;
}

template <int Lost>
struct test_stale : verify_program<test_stale<Lost>>
{
    auto create_program() const { return apply(stale{{}, Lost}, {migraphx::shape::half_type}); }
};
template struct test_stale<0>;
template struct test_stale<1>;

struct test_dynamic : verify_program<test_dynamic>
{
    auto create_program() const
    {
        return apply(migraphx::make_op("neg"), {migraphx::shape::float_type, {{1, 4}, {3, 3}}});
    }
};
"""


@pytest.mark.slow
def test_carried_tests_run_on_real_migraphx(add_fix, repo, cli, home, migraphx_image):
    negated_sum(repo.path / "test/onnx")
    repo.commit(FILES | ONNX)
    fix = {"test/traps.cpp": TRAPS, "test/onnx/parse/a.cpp": PARSE % "sum.onnx"}
    add_fix({"a": ""}, fix | FIX)
    [row] = cli("replay", "new", "--image", migraphx_image, "--json", code=1).json["results"]
    for line in [
        "simplify_reshapes::not_invented_yet does not exist at this commit",
        "[ COMPLETE ] two_flips",
        "[ COMPLETE ] parses",
        "[ COMPLETE ] test_dynamic",
        "FAILED: agrees_with_reference\n[  FAILED  ] test_stale<0>",
        "FAILED: survives_saving(program)\n[  FAILED  ] test_stale<1>",
    ]:
        assert line in row["output"]
