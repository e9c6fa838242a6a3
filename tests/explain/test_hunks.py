"""`explain --hunks`, on real repositories whose command is a Python program."""

import subprocess
import sys
from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import spaced

from mgx_bisect import explain_culprit, find_culprit, make_report, read_result
from mgx_bisect.explain.subsets import Shrinker
from mgx_bisect.git import Checkout, Patch, Repository
from mgx_bisect.git.hunks import as_patch, hunks_between
from mgx_bisect.lab.local import LocalLab

PYTHON = [sys.executable, "-SB", "main.py"]
SHELL = ["sh", "main.sh"]


def places(hunks):
    return [(hunk.path, hunk.line) for hunk in hunks]


def explained(repo, good, command=SHELL, **options):
    """With the least confidence, which takes the fewest runs."""
    options |= {"explain": True, "confidence": 0.5}
    return find_culprit(repo=repo, good=good, command=command, **options)


def test_one_hunk_of_a_large_commit_is_shown_with_its_file_and_line(cli, repo):
    def version(new):
        values = [f"v{i}={i + new}" for i in range(12)]
        return {"main.sh": spaced(*values, "test $v7 = 7"), "docs/a.md": f"{new}\n"}

    good, _ = repo.commit(version(0)), repo.commit(version(1))
    repo.commit({"later": "1"})
    find_culprit(repo=repo, good=good, command=SHELL, confidence=0.5)
    found = cli("explain", "--hunks", "--json", code=0).json
    assert found["revert"] == "cures" and found["hunks"]["tries"] <= 10
    out = make_report(format="terminal")
    assert "main.sh:64\n" in out and "  -v7=7\n  +v7=8\n" in out and "+v6" not in out
    assert "only 1 of the culprit's 13 hunks" in out
    assert f"Patch: {found['patch']}\n" in cli("report", code=0).out
    repo.git("apply", found["patch"])
    assert subprocess.run(SHELL, cwd=repo.path).returncode == 0


def test_hunks_that_need_each_other_stay_together_and_a_crash_is_no_evidence(home, repo):
    old = ["def size(): return 2", "def log(): pass", "log()", "n = size()", "assert n == 2"]
    new = ["def area(): return 3", "def note(): pass", "note()", "n = area()", "assert n == 2"]
    good, _ = (repo.commit({"main.py": spaced(*lines)}) for lines in (old, new))
    result = explained(repo, good, PYTHON, any_failure=True)
    assert places(result.hunks.needed) == [("main.py", 1), ("main.py", 28)]


def test_a_set_that_does_not_compile_is_no_evidence(home, repo):
    old = ["int f(int a);", "int f(int a) { return a; }", "int x = 0;", "int y = 0;"]
    old += ["int g(void) { return f(1); }", "int main(void) { return x && y; }"]
    new = [line.replace("int a", "int a, int b").replace("f(1)", "f(1, 2)") for line in old]
    new[2:4] = ["int x = 1;", "int y = 1;"]
    good, _ = (repo.commit({"a.c": spaced(*lines).replace("#", "")}) for lines in (old, new))
    result = explained(repo, good, ["./a.out"], build="cc a.c")
    assert places(result.hunks.needed) == [("a.c", 19), ("a.c", 28)]


def test_only_the_hunks_are_reverted_where_the_whole_revert_does_not_apply(home, repo):
    check = "test $b = 1"
    good = repo.commit({"main.sh": spaced("a=1", "b=1", check)})
    repo.commit({"main.sh": spaced("a=2", "b=2", check)})
    repo.git("mv", "main.sh", "moved.sh")
    repo.commit({"moved.sh": spaced("a=3", "b=2", check)})
    find_culprit(repo=repo, good=good, command=["sh", "-c", "sh *.sh"], confidence=0.5)
    assert "--hunks" in explain_culprit(revert=True).sections[-1].text
    found = explain_culprit(hunks=True)
    assert (found.revert, found.revert_of_hunks) == ("does-not-apply", "cures")
    assert read_result().revert.only_hunks
    repo.git("apply", found.patch)
    assert (repo.path / "moved.sh").read_text() == spaced("a=3", "b=1", check)


def test_a_hunk_is_reverted_beside_a_changed_line_and_without_one_that_is_still_needed(home, repo):
    def version(function, call, beside="b=1"):
        return {"main.sh": spaced(function, f"{beside}\n{call}", "test $a = 1")}

    good = repo.commit(version("", "a=1"))
    repo.commit(version("two() { echo 2; }", "a=$(two)"))
    repo.commit(version("two() { echo 2; }", "a=$(two)", "b=$(two)"))
    result = explained(repo, good, ["sh", "-c", "sh -e main.sh"])
    assert places(result.hunks.needed) == [("main.sh", 1), ("main.sh", 11)]
    assert result.sections[-1].text.endswith("It undoes only main.sh:11.")
    repo.git("apply", result.revert.file)
    cured = version("two() { echo 2; }", "a=1", "b=$(two)")
    assert (repo.path / "main.sh").read_text() == cured["main.sh"]


def test_two_causes_are_both_named_and_the_smaller_comes_first(home, repo):
    check = "test $a$b != 22 -a $c != 2"
    good, _ = (repo.commit({"main.sh": spaced(*(f"{v}={n}" for v in "abdc"), check)}) for n in "12")
    hunks = explained(repo, good).hunks
    assert places(hunks.needed) == [("main.sh", 28)]
    assert list(map(places, hunks.others)) == [[("main.sh", 1), ("main.sh", 10)]]


def test_the_hunk_of_a_fix_is_found(home, repo):
    bad, good = (repo.commit({"main.sh": spaced(f"a={n}", f"b={n}", "test $b = 2")}) for n in "12")
    result = explained(repo, good, bad=bad)
    assert places(result.hunks.needed) == [("main.sh", 10)] and not result.revert


def test_a_case_that_depends_on_the_sha_gets_no_hunk(home, repo):
    good, _ = (repo.commit({"a": n, "b": n}) for n in "12")
    result = explained(repo, good, ["sh", "-c", f"test $MGX_COMMIT = {good}"])
    assert result.culprit and not result.hunks
    assert any("depend on the commit itself" in each.text for each in result.sections)


def test_a_search_that_spends_its_budget_says_so_and_goes_on_later(cli, repo):
    lines = [[*(f"v{i}={n}" for i in range(8)), "test $v7 = 1"] for n in "12"]
    good, _ = (repo.commit({"main.sh": spaced(*each)}) for each in lines)
    find_culprit(repo=repo, good=good, command=SHELL, confidence=0.5)
    explain_culprit()
    # With no time at all, each command makes one try.
    found = [explain_culprit(hunks=True, budget=0) for _ in range(3)]
    assert [each.hunks.tries for each in found] == [1, 2, 3]
    assert not any(each.finished or each.hunks.complete or each.revert for each in found)
    out = cli("explain", "--hunks", "--budget", "0s", code=0).out
    assert "Fewer may do" in out and "`mgx-bisect explain 1 --hunks` goes on from here" in out
    last = explain_culprit(hunks=True)
    assert (places(last.hunks.needed), last.finished) == ([("main.sh", 64)], True)
    assert "budget" not in make_report()
    assert "--budget: 'soon' is not" in cli("explain", "--budget", "soon", code=2).err


def test_where_partial_builds_mislead_whole_ones_decide_and_the_result_says_so(
    home, repo, monkeypatch
):
    observe = LocalLab.observe

    def misled_by_the_first_hunk(lab, probe, context):
        seen = observe(lab, probe, context)
        if probe.exact or not probe.spec.patches:
            return seen
        return replace(seen, exact=False, exit_code=int(b"+a=2" in probe.spec.patches[0].diff))

    monkeypatch.setattr(LocalLab, "observe", misled_by_the_first_hunk)
    good, _ = (repo.commit({"main.sh": spaced(f"a={n}", f"b={n}", "test $b = 1")}) for n in "12")
    hunks = explained(repo, good).hunks
    assert (places(hunks.needed), hunks.provisional) == ([("main.sh", 10)], False)
    assert "so the sets were tried on whole ones" in make_report()


def test_any_set_of_hunks_applies_whatever_its_files_are(home, repo, tmp_path):
    text, odd = spaced(*(f"line {i}" for i in range(9))), 'é "q"/a b'
    old = repo.commit(
        {odd: text, "same": "x\n" * 30, "gone": "g\n", "crlf": "a\r\nb", "run": "1\n"}
    )
    (repo.path / "run").chmod(0o755)
    (repo.path / "data").write_bytes(b"\0\1\2")
    same = "new\n" * 9 + "x\n" * 30 + "end"
    files = {odd: None, "moved here": text.replace("line 4", "four"), "same": same, "gone": None}
    new = repo.commit(files | {"crlf": "a\r\nc", "run": "2\n", "empty": ""})
    repository = Repository.open(str(repo), home)
    hunks, checkout = hunks_between(repository, old, new), Checkout(repository, tmp_path / "c")
    assert [(h.old_path, h.line) for h in hunks if h.path == "moved here"] == [
        (odd, None),
        (odd, 37),
    ]
    shown = {hunk.path: hunk.text for hunk in hunks}
    assert shown["gone"] == "deleted file mode 100644\n@@ -1 +0,0 @@\n-g"
    assert shown["data"] == "new file mode 100644\nThe binary content differs."

    def tree(some):
        made, applied = checkout.patched(old, [Patch("some", as_patch(some))])
        assert applied
        return made

    assert tree(hunks) == repository.tree(new)
    assert len({tree([hunk]) for hunk in hunks}) == len(hunks) == 10


@settings(max_examples=100)
@given(st.data())
def test_the_smallest_set_is_found_among_parts_that_need_each_other(data):
    parts = range(data.draw(st.integers(1, 7)))
    some = st.sampled_from(parts)
    cause = data.draw(st.frozensets(some, min_size=1, max_size=3))
    needs = data.draw(st.lists(st.tuples(some, some), max_size=4))

    def test(kept):
        return None if any(a in kept and b not in kept for a, b in needs) else cause <= kept

    shrinker = Shrinker(test, frozenset(parts))
    shrinker.shrink()
    sets = (frozenset(each) for size in parts for each in combinations(parts, size + 1))
    assert shrinker.parts == next(filter(test, sets))


@settings(max_examples=100)
@given(st.data())
def test_wrong_guesses_and_lessons_cost_tries_and_never_the_answer(data):
    parts = range(data.draw(st.integers(2, 9)))
    some = st.sampled_from(parts)
    cause = data.draw(st.frozensets(some, min_size=1, max_size=3))
    needs, guessed, taught = (data.draw(st.sets(st.tuples(some, some), max_size=5)) for _ in "abc")

    def test(kept):
        return None if any(a in kept and b not in kept for a, b in needs) else cause <= kept

    def learn(kept, missing):
        return [(a, b) for a, b in sorted(taught | needs) if a in kept and b in missing][:1]

    shrinker = Shrinker(test, frozenset(parts), guessed, learn=learn)
    shrinker.shrink()
    assert test(shrinker.parts)
    assert len(shrinker.parts) == len(cause) or needs


@pytest.mark.parametrize("cause", [0, 100, 255])
def test_one_part_of_many_takes_few_tries(cause):
    tried = []
    shrinker = Shrinker(lambda kept: tried.append(kept) or cause in kept, frozenset(range(256)))
    shrinker.shrink()
    assert shrinker.parts == {cause} and len(tried) <= 16
