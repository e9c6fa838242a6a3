"""`explain` on a culprit whose hunks need each other, with real slices and whole builds."""

import pytest
from support import small_compiler, spaced, tangled_commit

from mgx_bisect import explain_culprit, find_culprit, make_report, read_result
from mgx_bisect.explain import links
from mgx_bisect.explain.build_errors import BuildErrors
from mgx_bisect.git import Repository
from mgx_bisect.git.hunks import hunks_between
from mgx_bisect.lab.local import LocalLab


@pytest.fixture
def probes(monkeypatch):
    """Each probe, with what was seen and the titles that were stored before it."""
    made, observe = [], LocalLab.observe

    def watched(lab, probe, context):
        titles = [each.title for each in read_result().sections]
        made.append((probe, seen := observe(lab, probe, context), titles))
        return seen

    return lambda: monkeypatch.setattr(LocalLab, "observe", watched) or made


def test_the_backtrace_and_the_lines_come_first_and_the_hunks_take_few_builds(
    small_replay, repo, tmp_path, probes
):
    find_culprit(**tangled_commit.create(repo, tmp_path / "case", "parameter"))
    made = probes()
    found = explain_culprit(hunks=True)

    (_, as_it_was, _), (_, _, after_first), (_, _, after_second), *_ = made
    assert as_it_was.compiled == 0
    assert after_first == ["The backtrace"]
    assert after_second == ["The backtrace", "The changed lines that ran"]
    assert [
        (each.function, each.file, each.line, each.changed) for each in found.backtrace[:2]
    ] == [
        ("check", "src/descriptor.cpp", 5, None),
        ("fuse", "src/fuse.cpp", 25, "line"),
    ]
    # The failure ends the run before the rest of this function. A test has the file's name too.
    assert found.lines_run["src/fuse.cpp"] == [25] and "test/fuse.cpp" not in found.lines_run
    for form in ("terminal", "markdown", "html", "json"):
        assert "src/fuse.cpp:25  " in make_report(format=form)

    header = "src/include/migraphx/descriptor.hpp"
    needed, also = (
        [h.place for h in each] for each in (found.hunks.needed, found.hunks.built_with)
    )
    assert needed == ["src/descriptor.cpp:58", "src/fuse.cpp:25", f"{header}:27"]
    assert also == ["src/layout.cpp:4", "src/simplify.cpp:3"]
    assert (found.hunks.total, found.hunks.provisional, found.revert) == (32, False, "cures")
    tries = [seen for probe, seen, _ in made if probe.spec.patches][:-1]
    assert found.hunks.tries <= 10 and sum(each.stage != "run" for each in tries) <= 3
    assert sum(each.build != "slice" for each in tries) == 1

    before = len(made)
    assert explain_culprit(hunks=True).hunks == found.hunks and len(made) == before


def test_a_set_that_lacks_a_definition_gets_no_whole_build(small_replay, repo, tmp_path, probes):
    find_culprit(**tangled_commit.create(repo, tmp_path / "case", "member"), quick=True)
    made = probes()
    hunks = explain_culprit(hunks=True, budget=600).hunks
    assert len(hunks.needed) == 3 and hunks.provisional
    assert "No whole build has confirmed that." in make_report()
    assert any("no source seems to define" in seen.output for _, seen, _ in made)
    *sets, _revert = (seen for _, seen, _ in made)
    assert {each.build for each in sets} == {"slice"}


def test_a_fix_is_recorded_where_it_still_fails_and_on_a_full_build_if_there_is_no_slice(
    small_replay, repo, tmp_path, monkeypatch
):
    def make_op(body):
        text = f'void make_op(string name) {{\n{body}\nprintf("%s ", name.data);\n}}'
        return {"src/make_op.cpp": small_compiler.source(text)}

    bad = repo.commit(small_compiler.FILES | make_op("*(volatile int*)0 = 0;"))
    good = repo.commit(make_op("load_op(name);"))
    small_replay(good, "Add")
    (tmp_path / "case" / "case.toml").write_text(tangled_commit.CASE)
    options = {"repo": repo, "good": good, "bad": bad, "builder": "local", "confidence": 0.5}
    find_culprit(tmp_path / "case", **options)
    found = explain_culprit()
    assert (found.backtrace[0].changed, found.lines_run) == ("line", {"src/make_op.cpp": [4]})
    assert "The process got SIGSEGV in make_op." in found.sections[0].text

    monkeypatch.setenv("MGX_BISECT_WITHOUT", "slices")
    find_culprit(tmp_path / "case", fresh=True, **options)
    found = explain_culprit()
    assert (found.backtrace[0].function, found.backtrace[0].line) == ("make_op", None)
    assert "only a slice has line tables" in found.sections[1].text


def hunks_of(home, repo, old, new):
    commits = [repo.commit({"a.cpp": spaced(*lines).replace("#\n", "\n")}) for lines in (old, new)]
    repository = Repository.open(str(repo), home)

    def names_in(side, path):
        return frozenset(links.NAME.findall(repository.read(commits[side == "+"], path)))

    return hunks_between(repository, *commits), names_in


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (["", "f();"], ["static std::vector<int>\ng(int x) { return {}; }", "g(1);"], {(1, 0)}),
        (["int f(int a,\n int b);", "f(1, 2);"], ["int f(int a,\n long c);", "f(1, 3);"], {0, 1}),
        (["struct MIGRAPHX_EXPORT s : b {};", "s x;"], ["", "int x;"], {(0, 1)}),
        (["", ""], ["auto [a] = b; auto dims = c;", "use(dims);"], {(1, 0)}),
        (["", ""], ["auto dims = a;", "auto dims = b;"], set()),
        (["", ""], ["if(a) { // }", "}"], {0, 1}),
        (["", ""], ["#include <migraphx/ranges.hpp>", "ranges(1);"], {(1, 0)}),
        (["int f() {\nreturn 1; }", "f();"], ["int f() {\nreturn 2; }", "f() + 1;"], set()),
        (["", ""], ["return a > g(1) and h(2);", "g(h(3));"], set()),
    ],
)
def test_what_a_hunk_needs_is_guessed_from_its_names(home, repo, old, new, expected):
    both_ways = {(0, 1), (1, 0)}
    assert links.guess(*hunks_of(home, repo, old, new)) == (
        both_ways if expected == {0, 1} else expected
    )


@pytest.mark.parametrize(
    ("log", "kept", "expected"),
    [
        ("../source/a.cpp:19:3: error: use of undeclared identifier 'dims'", {2, 3}, (2, 1)),
        ("a.cpp:19:3: error: \u2018dims\u2019 was not declared; did you mean 'n'?", {2}, (2, 1)),
        ("a.cpp:19:8: error: no member named 'iota' in namespace 'std'", {1, 2}, (2, 0)),
        ("a.cpp:28:1: error: no matching function for call to 'size'", {0, 1}, (1, 3)),
        ("ld.lld: error: undefined symbol: migraphx::version_1::dims(int)", {2}, (2, 1)),
        ("a.cpp:(.text+0x9): undefined reference to `migraphx::dims(int)'", {2}, (2, 1)),
        ("b.cpp:1:1: error: expected ';'", {2}, None),
    ],
)
def test_an_error_names_the_hunk_that_was_missing(home, repo, log, kept, expected):
    old = ["", "int size();", "", "size();"]
    new = ["#include <numeric>", "int size(int); int dims(int);", "std::iota(dims(1));", "size(n);"]
    hunks, _ = hunks_of(home, repo, old, new)
    found = BuildErrors(hunks).links(
        f"$ ninja\n{log}\n", frozenset(kept), frozenset(range(4)) - kept
    )
    assert found == ({expected} if expected else set())
