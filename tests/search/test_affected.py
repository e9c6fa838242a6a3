"""The releases and branches that have a bug, and `--find-fix`."""

from dataclasses import replace

import pytest
from support import spaced

from mgx_bisect import find_culprit, make_report, read_result
from mgx_bisect.git import Repository
from mgx_bisect.git.copies import copies_of
from mgx_bisect.reports import affected
from mgx_bisect.run import after_culprit, newest_code

FINE, BROKEN, FIXED = (spaced(f"a={n}", "test $a != 2") for n in (1, 2, 3))
ANOTHER_BUG = "echo another bug; exit 3"


def search(repo, good, bad, **options):
    options |= {"command": ["sh", "main.sh"], "confidence": 0.5}
    return find_culprit(repo=repo, good=good, bad=bad, **options)


def by_history(repo, good, bad):
    return search(repo, good, bad, skip_newest=True)


def release(repo, name, base, *changes):
    """A branch from `base` with these commits, and a tag at its end."""
    repo.git("checkout", "-qb", f"release/{name}", base)
    made = [repo.commit(*change) for change in changes or [({"notes": name},)]]
    repo.git("tag", name)
    repo.git("checkout", "-q", "develop")
    return made[-1]


def known(refs):
    return {ref.name: (ref.status, ref.basis) for ref in refs}


def test_backports_and_reverts_are_known_by_their_lines(home, repo):
    good = repo.commit({"main.sh": FINE})
    culprit = repo.commit({"main.sh": BROKEN, "CHANGELOG.md": "faster\n"}, "Speed up (#7)")
    bad = repo.commit()
    repo.git("tag", "2.0")
    release(repo, "1.0", good)
    bundle = release(repo, "1.1", good, ({"main.sh": f"  {BROKEN}other=1\n", "b": "2"}, "Pick all"))
    release(repo, "1.2", "1.1", ({"main.sh": FINE}, "Undo"))
    release(repo, "1.3", good, ({"main.sh": FIXED}, "Do what #7 did not"))
    release(repo, "2.1", bad)
    release(repo, "2.2", bad, ({"main.sh": FINE}, "Back out"), ({"main.sh": BROKEN}, "Again"))
    revert = repo.commit({"main.sh": FINE}, 'Revert "Speed up (#7)"')
    result = by_history(repo, good, bad)
    assert result.culprit == culprit
    assert known(result.releases) == {
        "2.0": ("affected", "culprit"),
        "1.1": ("contains-culprit", "backport"),
        "1.2": ("likely-fixed", "revert"),
        "2.1": ("contains-culprit", "culprit"),
        "2.2": ("contains-culprit", "backport"),
    }
    rows = {(row.status, row.why): row.names for row in affected.rows(result)}
    backported = rows["contains the culprit", f"not tested: holds its backport {bundle[:10]}"]
    assert backported == ["1.1", "release/1.1"]
    assert rows["likely fixed", f"not tested: reverted by {revert[:10]}"] == ["develop"]


def copies(home, repo, commit):
    repository = Repository.open(str(repo), home)
    tips = set(repository.refs().values())
    return copies_of(repository, commit, repo.git("rev-parse", f"{commit}^"), tips, lambda *_: True)


def test_the_same_line_in_another_place_is_no_backport(home, repo):
    def version(f="", g=""):
        return {"a.sh": spaced(f"f() {{\n{f}x=1\n}}", f"g() {{\n{g}y=1\n}}")}

    old, adds = repo.commit(version()), repo.commit(version(f="return\n"))
    release(repo, "1.0", old, (version(g="return\n"),))
    removes = repo.commit({"a.sh": version(f="return\n")["a.sh"].replace("y=1\n", "")})
    release(repo, "1.1", old, ({"a.sh": None, "b.sh": version()["a.sh"]},))
    assert copies(home, repo, adds) == copies(home, repo, removes) == {}


def test_a_change_of_order_has_backports_and_reverts(home, repo):
    before, after = ({"passes": "\n".join(order) + "\n"} for order in ("abcde", "acbde"))
    old, culprit = repo.commit(before), repo.commit(after)
    backport = release(repo, "1.0", old, (after | {"more": "1"},))
    revert = repo.commit(before)
    assert copies(home, repo, culprit) == {backport: True, revert: False}


def test_a_backport_and_a_revert_are_found_where_the_file_has_another_name(home, repo):
    old = repo.commit({"a.sh": FINE})
    repo.commit({"a.sh": None, "b.sh": FINE})
    culprit = repo.commit({"b.sh": BROKEN}, "Speed up (#9)")
    backport = release(repo, "1.0", old, ({"a.sh": BROKEN}, "Speed up (#9) (#11)"))
    repo.commit({"b.sh": None, "c.sh": BROKEN})
    repo.commit({"notes": "slow\n"}, "Describe Speed up (#9)")
    revert = repo.commit({"c.sh": FINE}, f"Undo it\n\nThis reverts commit {culprit}.")
    assert copies(home, repo, culprit) == {backport: True, revert: False}


def test_code_that_moves_to_another_file_is_no_revert(home, repo):
    good = repo.commit({"main.sh": "true\n"})
    bad = repo.commit({"main.sh": "true\nexit 1\n"})
    repo.commit({"main.sh": "true\n. ./lib.sh\n", "lib.sh": "exit 1\n"})
    assert known(by_history(repo, good, bad).branches) == {
        "develop": ("contains-culprit", "culprit")
    }


def test_a_test_overrules_the_history_for_the_commits_after_it(home, repo):
    good, bad = (repo.commit({"main.sh": each}) for each in (FINE, BROKEN))
    repo.commit({"main.sh": FIXED})
    repo.git("tag", "3.0")
    search(repo, "3.0", bad)
    repo.commit()
    result = by_history(repo, good, bad)
    assert known(result.releases) == {"3.0": ("not-affected", "tested")}
    assert known(result.branches) == {"develop": ("likely-fixed", "earlier-test")}
    assert result.releases[0].holds_culprit


def test_a_result_with_no_culprit_lists_them_too(home, repo):
    repo.commit({"main.sh": BROKEN})
    repo.git("tag", "1.0", repo.commit())
    result = by_history(repo, None, repo.commit())
    assert result.status == "no-good"
    assert known(result.releases) == {"1.0": ("affected", "earlier-test")}


def test_the_fix_is_found_with_the_first_release_that_has_it(home, repo):
    good, culprit = (repo.commit({"main.sh": each}) for each in (FINE, BROKEN))
    bad = release(repo, "1.0", culprit)
    repo.commit()
    fix = repo.commit({"main.sh": FIXED})
    release(repo, "1.1", bad, ({"main.sh": FIXED}, "Pick the fix"))
    release(repo, "2.0", repo.commit())
    found = search(repo, good, "1.0", find_fix=True)
    assert (found.culprit, found.fix.commit) == (culprit, fix)
    assert [(ref.name, ref.basis) for ref in found.releases] == [
        ("1.0", "culprit"),
        ("1.1", "fix-backport"),
        ("2.0", "fix"),
    ]
    assert "The first release that has the fix is 1.1." in make_report(format="terminal")


def test_a_fix_among_untestable_commits_still_has_a_first_release(home, repo):
    good, bad, *hidden = (repo.commit({"main.sh": s}) for s in (FINE, BROKEN, "exit 125", FIXED))
    repo.git("tag", "1.10", repo.commit())
    repo.git("tag", "1.9")
    repo.commit()
    fix = search(repo, good, bad, find_fix=True).fix
    assert (fix.commit, set(fix.candidates), fix.first_release) == (None, set(hidden), "1.9")


def test_only_branches_of_releases_are_listed(home, repo):
    good, bad = (repo.commit({"main.sh": each}) for each in (FINE, BROKEN))
    kept = ["master", "release/rocm-rel-7.1", "gpuep-releases/gpuep-rel-2608", "2.x", "release-1.2"]
    others = ["release_notes", "stable_diffusion", "1234", "topic", "docs/7.1.0", "bump-release-7"]
    others += ["docs/develop", "release/rocm-rel-7.1-fix", "pick/release/7.1", "docs/rocm-rel-7.1"]
    for name in kept + others:
        repo.git("update-ref", f"refs/remotes/origin/{name}", bad)
    repo.git("branch", "mine")
    listed = set(known(search(repo, good, "mine").branches))
    assert listed == {"develop", "mine", *(f"origin/{name}" for name in kept)}


def tagged(repo, *scripts):
    """A commit for each, with the tags v0, v1 and so on."""
    commits = []
    for number, script in enumerate(scripts):
        commits.append(repo.commit({"main.sh": script, "n": str(number)}))
        repo.git("tag", f"v{number}")
    return commits


def statuses(result):
    assert all(ref.affected == (ref.status == "affected") for ref in result.releases)
    return [ref.status for ref in result.releases]


def test_a_release_is_affected_only_between_commits_that_fail(home, repo):
    tagged(repo, FINE, *[BROKEN] * 20, *[FIXED] * 3)
    release(repo, "v5.1", "v5")
    result = search(repo, "v0", "v18")
    assert not all(ref.tested for ref in result.releases if ref.affected)
    assert affected.short_list(result) == (
        "affected: v1 to v5, v6 to v18; contains the culprit: v5.1, v19 to v22"
    )
    assert known(result.releases)["v23"] == ("not-affected", "tested")


def test_a_failure_at_the_head_makes_the_releases_before_it_affected(home, repo):
    tagged(repo, FINE, *[BROKEN] * 4)
    repo.commit()
    result = search(repo, "v0", "v1")
    assert statuses(result) == ["not-affected", *["affected"] * 4]
    assert len(result.probes) == 2 and result.fix.status == "still-fails"
    assert result.fix.summary.startswith("It still fails at the head of develop (")
    assert result.fix.summary.endswith(" and in the newest release (v4).")


def test_a_pass_between_two_failures_parts_them(home, repo):
    tagged(repo, FINE, BROKEN, FIXED, FIXED)
    repo.commit({"main.sh": BROKEN + "# again\n"})
    result = search(repo, "v0", "v1")
    assert statuses(result) == ["not-affected", "affected", "contains-culprit", "not-affected"]
    assert result.fix.summary.startswith("Already fixed in the newest release (v3). It still fails")


@pytest.mark.parametrize("later", ["the product of two rows overflows", "no such file"])
def test_another_failure_at_the_head_is_no_evidence(home, repo, later):
    def failing(words):
        return f"echo 'error: {words}'; exit 1\n"

    first = failing("the sum of two rows overflows")
    tagged(repo, "true\n", first, first, failing(later))
    result = search(repo, "v0", "v1")
    assert statuses(result) == ["not-affected", "affected", "contains-culprit", "other-failure"]
    assert result.fix.summary.startswith("It fails differently at the head")


def test_the_answer_says_at_once_that_the_bug_is_fixed(cli, repo):
    commits = tagged(repo, FINE, BROKEN, FIXED, FIXED)
    release(repo, "v1.1", "v1")  # the most recent, but of an older series
    done = cli("run", "--repo", repo, "--good", "v0", "--bad", "v1", "--", "sh", "main.sh", code=0)
    both = f"at the head of develop ({commits[3][:10]}) and in the newest release (v3)."
    assert f"Fixed? Already fixed {both}" in " ".join(done.out.split())
    assert done.err.index("This answer is stored") < done.err.index("Tried it at the head")
    fix = cli("report", "--json", code=0).json["fix"]
    assert (fix["status"], fix["commit"]) == ("gone", None)


def test_a_pass_where_the_bug_never_was_is_no_fix(home, repo):
    [good] = tagged(repo, FINE)
    repo.git("checkout", "-qb", "topic")
    bad = repo.commit({"main.sh": BROKEN})
    repo.git("checkout", "-q", "develop")
    repo.commit()
    fix = search(repo, good, bad).fix
    assert fix.status == "other-branch" and "where the bug was never seen." in fix.summary
    assert fix.summary.endswith("The culprit is not yet in the newest release (v0).")


def test_a_lucky_pass_at_the_head_is_no_fix(home, repo, tmp_path):
    runs = tmp_path / "runs-$(cat n)"
    flaky = f'echo >> "{runs}"; test $(($(wc -l < "{runs}") % 3)) != 0\n'
    tagged(repo, "true\n", flaky, flaky)
    command = ["sh", "main.sh"]
    assert find_culprit(repo=repo, good="v0", bad="v1", command=command).fix.status == "still-fails"


@pytest.mark.parametrize(
    ("options", "why"),
    [({"quick": True}, "--quick stops"), ({"skip": ["v2"]}, "--skip"), ({}, "a probe takes up to")],
)
def test_what_was_not_tried_is_said(home, repo, monkeypatch, options, why):
    monkeypatch.setattr(newest_code, "_MOST_SECONDS", 0)
    tagged(repo, FINE, BROKEN, FIXED)
    result = search(repo, "v0", "v1", **options)
    assert result.fix.summary.startswith("It was not tried at") and why in result.fix.summary
    assert statuses(result)[-1] == "contains-culprit"


def test_a_try_that_is_interrupted_leaves_the_answer(home, repo, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(newest_code._NewestCode, "_before_run", interrupt)
    _, culprit, _ = tagged(repo, FINE, BROKEN, FIXED)
    with pytest.raises(KeyboardInterrupt):
        search(repo, "v0", "v1")
    assert read_result().culprit == culprit


def test_a_range_leaves_out_no_release_that_is_not_listed(home, repo):
    good, bad = (repo.commit({"main.sh": each}) for each in (FINE, BROKEN))
    repo.git("tag", "1.4", repo.git("commit-tree", "-p", good, "-m", "Old", f"{good}^{{tree}}"))
    for name in ("1.1", "1.2", "1.3", "1.5", "1.9", "1.10", "1.10-rc1"):
        repo.git("tag", name)
    names = affected.short_list(by_history(repo, good, bad))
    assert names == "affected: 1.1 to 1.3, 1.5 to 1.10, 1.10-rc1"


@pytest.mark.parametrize(
    ("head", "status", "words"),
    [
        (BROKEN, "still-fails", "It still fails at the head of develop"),
        (FINE, "fixed", "No release has the fix yet."),
        (ANOTHER_BUG, "unknown", "Another failure hides it"),
        ("exit 125", "unknown", "No fix was found before it."),
    ],
)
def test_what_became_of_the_bug(home, repo, head, status, words):
    good, bad, _ = (repo.commit({"main.sh": each}) for each in (FINE, BROKEN, head))
    fix = search(repo, good, bad, find_fix=True).fix
    assert fix.status == status and words in fix.summary


def test_a_fix_is_found_before_another_bug_at_the_head(home, repo):
    good, bad, fix, _ = (repo.commit({"main.sh": s}) for s in (FINE, BROKEN, FIXED, ANOTHER_BUG))
    assert search(repo, good, bad, find_fix=True).fix.commit == fix


def test_a_bug_that_only_a_release_had_is_not_called_fixed(home, repo):
    good = repo.commit({"main.sh": FINE})
    release(repo, "1.0", good, ({"main.sh": BROKEN},))
    repo.commit()
    fix = search(repo, good, "1.0", find_fix=True).fix
    assert (fix.status, fix.commit) == ("other-branch", None)


def test_a_step_that_fails_loses_neither_the_answer_nor_the_next_step(home, repo, monkeypatch):
    monkeypatch.delenv("MGX_BISECT_DEBUG")
    broken = replace(after_culprit.STEPS[0], take=lambda _: 1 / 0)
    monkeypatch.setattr(after_culprit, "STEPS", [broken, *after_culprit.STEPS[1:]])
    good, bad = (repo.commit({"main.sh": each}) for each in (FINE, BROKEN))
    result = search(repo, good, bad, find_fix=True, explain=True, reduce=True)
    assert result.culprit == bad and result.hunks and result.revert
    stopped = [each.title for each in result.sections if "stopped" in each.title]
    assert stopped == ["Looking for a fix stopped", "Reducing the case stopped"]
