"""A failure that changes over time: its history, and which commit is named."""

import random
import re
import subprocess

import pytest
from support import Repo, spaced
from support.made_up_search import straight
from support.ordinary_history import draw, leave_work_undone

from mgx_bisect import find_culprit
from mgx_bisect.bisect.answers import Question
from mgx_bisect.bisect.choice import Guide
from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.bisect.planner import Planner
from mgx_bisect.bisect.search import MOST_CHANGES
from mgx_bisect.git import Repository
from mgx_bisect.git.carrying import Carrier
from mgx_bisect.oracles.judge import Judge, Rules

SPARE = Guide(rerun_share=0.02, spare_reruns=99)


@pytest.fixture
def bisect(repo, home):
    def run(script, good, **options):
        return find_culprit(command=["sh", "-c", script], repo=repo.path, good=good, **options)

    return run


def git_bisect_run(repo, good, script):
    repo.git("bisect", "start", "HEAD", good)
    command = ["git", "-C", repo.path, "bisect", "run", "sh", "-c", script]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    repo.git("bisect", "reset")
    return re.search(r"(\w{40}) is the first .?bad.? commit", said)[1]


@pytest.mark.parametrize("seed", range(16))
def test_it_is_right_wherever_git_is_and_never_wrong(seed, repo, bisect):
    commits, culprit = draw(seed, repo)
    script = leave_work_undone(seed, repo)
    result = bisect(script, commits[0])
    if git_bisect_run(repo, commits[0], script) == culprit:
        assert result.culprit == culprit
    else:
        assert result.culprit in (culprit, None)


THREE_WAYS = """case $(cat state) in
squeeze) echo 'what():  op/squeeze.hpp:103: SQUEEZE: axis should be 1'; exit 134;;
values) echo 'wrong values: output 0 is off by 1.4'; exit 1;;
dims) echo 'what():  shapes.hpp:220: add: Dimensions do not match'; exit 134;;
esac"""


@pytest.mark.parametrize("expect", [(), ("--expect", "Dimensions")])
def test_an_open_history_names_only_the_commits_that_change_the_outcome(
    expect, repo, cli, tmp_path
):
    commits = repo.states(["ok"] * 4 + ["squeeze"] * 7 + ["values"] * 5 + ["dims"] * 5)
    first, second, third = (commits[i] for i in (4, 11, 16))
    run = ("run", "--repo", repo, "--good", commits[0], *expect)
    screen = cli(*run, "--", "sh", "-c", THREE_WAYS, code=1).out
    result = cli("report", "--format", "json").json
    assert result["candidates"] == [third, second, first]
    assert result["why_candidate"][third] == "today's failure begins here"
    assert [(p["since"], p["passes"]) for p in result["history"]] == [
        (None, True),
        (first, False),
        (second, False),
        (third, False),
    ]
    cli("report", "--output", page := tmp_path / "answer.html")
    markdown = cli("report", "--format", "markdown").out
    for text in (screen, cli("report").out, markdown, page.read_text()):
        for commit, words in ((first, "SQUEEZE"), (second, "off by"), (third, "add: Dim")):
            assert re.search(rf"(?s)from {commit[:10]}.{{0,100}}{words}", text)


def test_only_so_many_changes_are_pinned(repo, bisect):
    words = ["ok", "red", "green", "blue", "pink", "grey", "gold", "teal"]
    commits = repo.states([word for word in words for _ in range(3)])
    result = bisect("grep -q ok state || { cat state; exit 1; }", commits[0])
    assert result.candidates == [*commits[: -3 * MOST_CHANGES - 1 : -1][2::3], commits[3]]
    assert [period.pinned for period in result.history].count(False) == 1


PARTS = 'for p in a b; do grep -q ok $p || { echo "error: $p $(cat $p)"; exit 1; }; done'


def test_a_second_bug_is_named_if_it_needs_nothing_of_the_first(repo, bisect):
    good = repo.commit({"a": "ok", "b": "ok"})
    older, _, culprit = repo.commit({"b": "is empty"}), repo.commit(), repo.commit({"a": "leaks"})
    repo.commit()
    result = bisect(PARTS, good)
    assert (result.culprit, [p.since for p in result.history]) == (culprit, [None, older, culprit])
    assert any(f"With {older[:10]} undone" in note for note in result.notes)


def test_a_bug_that_an_older_one_hid_is_found_behind_it(repo, bisect, cli):
    good = repo.commit({"a": "ok", "b": "ok"})
    repo.commit({"a": "is empty"}), repo.commit(), repo.commit()
    culprit = repo.commit({"b": "leaks", "c": "harmless"})
    repo.commit(), repo.commit({"a": "ok"}), repo.commit()
    result = bisect(PARTS, good)
    assert result.culprit == culprit
    assert [each.verdict for each in result.evidence] == ["bad", "good"]
    hunks = cli("explain", "--hunks", "--json", code=0).json["hunks"]
    assert [hunk["path"] for hunk in hunks["needed"]] == ["b"]


def test_a_commit_that_swaps_the_bug_and_its_message_is_not_taken_for_a_rewording(repo, bisect):
    def check(word):
        return {"check": f"grep -q ok state || {{ echo 'error: {word} is wrong'; exit 1; }}\n"}

    good = repo.commit(check("add") | {"state": "ok"})
    older, _ = repo.commit({"state": "add"}), repo.commit()
    newer, _ = repo.commit(check("mul") | {"state": "mul"}), repo.commit()
    result = bisect("sh check", good)
    assert (result.culprit, {*result.candidates}) == (None, {older, newer})


def test_where_nothing_can_be_undone_the_same_test_is_one_bug(repo, bisect):
    commits = repo.states(["ok", "ok", "3", "3", "4", "4"])
    script = 'grep -q ok state || { echo "FAILED t.py::sum - got $(cat state)"; exit 1; }'
    result = bisect(script, commits[0])
    assert result.culprit == commits[2]
    assert any("since the same tests fail" in note for note in result.notes)


def test_another_failure_in_between_does_not_take_the_blame(repo, bisect):
    commits = repo.states(["ok", "dims", "dims", "values", "values", "values", "values", "dims"])
    result = bisect(THREE_WAYS, commits[0])
    assert (result.culprit, len(result.history)) == (commits[1], 4)


def test_a_check_that_came_with_the_bug_may_be_reworded(repo, bisect):
    def check(message):
        return {"check": f'echo start\necho "{message}"; exit 1\necho end\n'}

    good = repo.commit({"check": "echo start\necho end\n"})
    culprit, _, _ = repo.commit(check("no good")), repo.commit(), repo.commit(check("it is off"))
    assert bisect("sh check", good).culprit == culprit


@pytest.mark.parametrize(
    ("error", "named"),
    [("FAILED t.py::sum - in $(cat uses)", True), ("error: no sum in $(cat uses)", False)],
)
def test_a_commit_that_copies_the_bug_is_not_blamed(error, named, repo, bisect):
    good = repo.commit({"old": "ok", "uses": "old"})
    culprit, _ = repo.commit({"old": "bug"}), repo.commit()
    repo.commit({"new": "bug", "uses": "new"})
    result = bisect(f'grep -q ok $(cat uses) || {{ echo "{error}"; exit 1; }}', good)
    assert (result.culprit, result.candidates[0]) == (culprit if named else None, culprit)


def test_a_test_that_still_fails_keeps_the_blame_when_another_joins_it(repo, bisect):
    good = repo.commit({"a": "ok", "b": "ok"})
    culprit, _, _ = repo.commit({"a": "bug"}), repo.commit(), repo.commit({"b": "bug"})
    script = "! grep -L ok a b | sed 's/^/FAILED t.py::/' | grep ."
    assert bisect(script, good).culprit == culprit


def test_a_commit_that_only_added_the_code_is_not_blamed_for_a_later_bug(repo, bisect):
    good, _ = repo.commit(), repo.commit({"a": "ok", "b": "has a typo"})
    repo.commit()
    culprit, _ = repo.commit({"a": "leaks"}), repo.commit({"b": "ok"})
    assert bisect(f"test -e a || exit 0; {PARTS}", good).culprit == culprit


def test_a_flaky_failure_in_other_words_is_no_pass():
    rng = random.Random(0)
    for _ in range(10):
        planner = Planner(Question(straight(17), "16", "0"), Judge(Rules()), guide=lambda *_: SPARE)
        while (step := planner.step()).need:
            at = int(commit := step.need.commits[0])
            fails = at >= 3 and rng.random() < 0.6
            output = ("boom" if at < 8 else "it went badly") * fails
            planner.record(Observation(commit, Stage.RUN, int(fails), output))
        changes = [change.commit for change in step.conclusion.changes]
        assert (step.conclusion.culprit, changes) == ("3", ["8"])


def test_a_hidden_bug_is_looked_for_inside_a_merged_branch(repo, bisect):
    good, _ = repo.commit({"a": "ok", "b": "ok"}), repo.commit({"a": "is empty"})
    repo.git("checkout", "-qb", "side")
    _, culprit, _ = (repo.commit(files) for files in ({"c": "1"}, {"b": "leaks"}, {"c": "2"}))
    repo.git("checkout", "-q", "develop")
    repo.commit()
    repo.git("merge", "-q", "--no-ff", "-m", "Merge", "side")
    repo.commit({"a": "ok"})
    assert bisect(PARTS, good).culprit == culprit


def test_a_change_that_a_merge_brings_is_pinned_in_its_branch(repo, bisect):
    good = repo.commit({"a": "ok", "b": "ok"})
    repo.git("checkout", "-qb", "side")
    _, culprit, _ = (repo.commit(files) for files in ({"c": "1"}, {"a": "leaks"}, {"c": "2"}))
    repo.git("checkout", "-q", "develop")
    repo.commit({"b": "is empty"}), repo.commit()
    repo.git("merge", "-q", "--no-ff", "-m", "Merge", "side")
    assert bisect(PARTS, good).culprit == culprit


def test_the_fix_of_a_failure_that_changed_is_found(repo, bisect):
    def check(message):
        return {"check": f"grep -q ok state || {{ echo {message}; exit 1; }}\n"}

    bad = repo.commit(check("boom") | {"state": "bug"})
    repo.commit(), (reworded := repo.commit(check("it went badly"))), repo.commit()
    fix, head = repo.commit({"state": "ok"}), repo.commit()
    result = bisect("sh check", head, bad=bad)
    assert (result.direction, result.culprit) == ("fix", fix)
    assert [(p.since, p.passes) for p in result.history] == [
        (None, False),
        (reworded, False),
        (fix, True),
    ]


def test_with_no_pass_the_start_of_todays_failure_is_still_pinned(repo, bisect):
    commits = repo.states(["values"] * 6 + ["dims"] * 5)
    result = bisect(THREE_WAYS, commits[0])
    assert (result.culprit, result.candidates) == (None, [commits[6]])
    assert [period.since for period in result.history] == [None, commits[6]]


def test_a_command_that_a_commit_makes_unusable_is_a_failure_as_under_git(repo, bisect):
    repo.commit({"tool": "#!/bin/sh\n"})
    (repo.path / "tool").chmod(0o755)
    good, _ = repo.commit(), repo.commit()
    (repo.path / "tool").chmod(0o644)
    culprit, _ = repo.commit(), repo.commit()
    assert bisect("./tool", good).culprit == culprit
    assert bisect("./no-such-tool", good).status == "not-reproduced"


FUNCTION = "def total(a, b):\n    checked(a)\n    return a - b\n"


@pytest.mark.parametrize(
    ("later", "undone"),
    [
        ({"f": "def add(x, y):\n    checked(x)\n    return x - y\n"}, {"f": "return x + y"}),
        ({"f": None, "g": FUNCTION}, {"g": "return a + b"}),
        ({"f": "import g\n", "g": spaced("one", "two", "three") + FUNCTION}, {"g": "return a + b"}),
        ({"f": FUNCTION.replace("-", "*")}, {"f": "return a * b"}),
    ],
    ids=["renamed", "file moved", "function moved", "replaced"],
)
def test_a_change_is_undone_where_its_code_has_gone(later, undone, tmp_path):
    repo = Repo(tmp_path / "repo")
    parent = repo.commit(
        {"f": FUNCTION.replace("-", "+"), "g": spaced("one", "two", "three"), "n": "1"}
    )
    culprit, head = repo.commit({"f": FUNCTION, "n": "2"}), repo.commit(later | {"n": "3"})
    carrier = Carrier(Repository(repo.path / ".git", "test"), tmp_path / "scratch")
    carrier.switch(carrier.carry_what_fits(culprit, parent, carrier.tree_of(head)))
    for name, line in (undone | {"n": "3"}).items():
        assert line in (carrier.tree / name).read_text()
