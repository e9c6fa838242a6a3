"""Traces in MIGraphX's format, and reverts on generated repositories."""

import gzip

import pytest

from mgx_bisect import explain_culprit, find_culprit
from mgx_bisect.explain.traces import divergence, trace
from mgx_bisect.explain.traces.listing import TracedProgram

X = "x = @param:x -> float_type, {2}, {1}\n"


def program(*operators, start=1):
    """Each operator takes the one before it."""
    names = ["x", *(f"@{start + i}" for i in range(len(operators)))]
    lines = (f"{names[i + 1]} = {op}({names[i]}) -> float_type\n" for i, op in enumerate(operators))
    return X + "".join(lines)


def step(name, text, inner=""):
    return f'Pass: {name}\n{inner}{text}\nValidate ...\n\nPass: {name}\nmodule: "main"\n{text}\n\n'


def find(parent, culprit):
    return divergence.find(*(trace.read(gzip.compress(t.encode())) for t in (parent, culprit)))


def test_renumbering_is_no_difference():
    old = program("neg", "pointwise") + 'module: "main:pointwise0"\nmain:pointwise0:@1 = abs(x0)\n'
    new = program("neg", "pointwise", start=7).replace("_type\n", "_type, target_id=0\n")
    new += 'module: "main:pointwise12"\nmain:pointwise12:@4 = abs(x0) # /node\n'
    assert find(step("a", old), step("a", new)) == []


def test_the_diff_shows_the_change_and_not_the_renumbering_after_it():
    chain = ["abs", "exp", "log", "sin", "cos", "tan"]
    diff = TracedProgram.parse(program(*chain)).diff(
        TracedProgram.parse(program("abs", "abs", *chain[1:]))
    )
    assert [line for line in diff.splitlines() if line[0] in "+-"] == [
        "+ @2 = abs(@1) -> float_type"
    ]


def test_swapped_operands_of_one_kind_are_a_difference():
    old = TracedProgram.parse(X + "@1 = neg(x)\n@2 = neg(y)\n@3 = sub(@1,@2)\n")
    new = TracedProgram.parse(X + "@1 = neg(x)\n@2 = neg(y)\n@3 = sub(@2,@1)\n")
    assert old.key != new.key and "+ @3 = sub(@2,@1)" in old.diff(new)


def test_the_pass_inside_a_pass_is_named():
    def traced(result):
        inner = f"Pass: same\n{program('neg')}\nPass: algebra\n{result}\n"
        return "Reading: m\n" + step("first", program("neg")) + step("optimize", result, inner)

    (found,) = find(traced(program("neg")), traced(program("abs")))
    assert (found.path, found.first) == (("optimize", "algebra"), False)


def test_a_new_pass_is_named_only_if_it_changes_something():
    same, changed = program("neg"), program("abs")
    parent = step("a", same) + step("b", same)
    (found,) = find(parent, step("a", same) + step("new", changed) + step("b", changed))
    assert (found.path, found.only) == (("new",), "culprit")
    (found,) = find(parent, step("a", same) + step("new", same) + step("b", changed))
    assert found.path == ("b",)


def test_a_pass_that_throws_is_not_blamed_on_what_the_parent_does_later():
    start = step("dce", program("neg"))
    parent = start + step("fuse", program("abs")) + step("dce", program("exp"))
    (found,) = find(parent, start + "Pass: fuse\nPass: inner\nterminate called\n")
    assert (found.path, found.throws) == (("fuse", "inner"), "culprit")


def test_passes_that_a_failed_run_never_reached_are_no_difference():
    start = step("a", program("neg"))
    parent = trace.read(gzip.compress((start + step("b", program("abs"))).encode()))
    assert divergence.find(parent, trace.read(gzip.compress(start.encode()), failed=True)) == []


@pytest.mark.parametrize(
    ("later", "outcome"),
    [
        ({"other": "1"}, "cures"),
        ({"second": "broken"}, "does-not-cure"),
        ({"first": "broken again"}, "does-not-apply"),
    ],
)
def test_revert(home, repo, later, outcome):
    good = repo.commit({"first": "fine", "second": "fine"})
    culprit = repo.commit({"first": "broken"})
    command = ["sh", "-c", "! grep -q broken first second"]
    find_culprit(repo=repo, good=good, bad=repo.commit(later), command=command, confidence=0.5)
    found = explain_culprit(revert=True)
    assert (found.culprit, found.revert) == (culprit, outcome)


def test_a_run_without_a_culprit_has_nothing_to_explain(cli, repo):
    good, bad = repo.states("ab")
    find_culprit(repo=repo, good=good, bad=bad, command=["true"], confidence=0.5)
    assert "has no culprit" in cli("explain", code=2).err
