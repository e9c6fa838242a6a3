"""The releases and branches that have a bug, and `--find-fix`."""

from dataclasses import replace

import pytest
from support import spaced

from mgx_bisect import find_culprit, make_report
from mgx_bisect.git import Repository
from mgx_bisect.git.copies import copies_of
from mgx_bisect.reports import affected
from mgx_bisect.run import after_culprit

FINE, BROKEN, FIXED = (spaced(f"a={n}", "test $a != 2") for n in (1, 2, 3))
ANOTHER_BUG = "echo another bug; exit 3"


def search(repo, good, bad, **options):
    options |= {"command": ["sh", "main.sh"], "confidence": 0.5}
    return find_culprit(repo=repo, good=good, bad=bad, **options)


def release(repo, name, base, *changes):
    """A branch from `base` with these commits, and a tag at its end."""
    repo.git("checkout", "-qb", f"release/{name}", base)
    made = [repo.commit(*change) for change in changes or [({"notes": name},)]]
    repo.git("tag", name)
    repo.git("checkout", "-q", "develop")
    return made[-1]


def known(refs):
    return {ref.name: (ref.affected, ref.tested, ref.basis) for ref in refs}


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
    result = search(repo, good, bad)
    assert result.culprit == culprit
    assert known(result.releases) == {
        "2.0": (True, True, "culprit"),
        "1.1": (True, False, "backport"),
        "1.2": (False, False, "revert"),
        "2.1": (True, False, "culprit"),
        "2.2": (True, False, "backport"),
    }
    rows = {(row.status, row.why): row.names for row in affected.rows(result)}
    assert rows["affected", f"inferred: holds its backport {bundle[:10]}"] == ["1.1", "release/1.1"]
    assert rows["not affected", f"inferred: reverted by {revert[:10]}"] == ["develop"]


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
    assert known(search(repo, good, bad).branches) == {"develop": (True, False, "culprit")}


def test_a_test_overrules_the_history_for_the_commits_after_it(home, repo):
    good, bad = (repo.commit({"main.sh": each}) for each in (FINE, BROKEN))
    repo.commit({"main.sh": FIXED})
    repo.git("tag", "3.0")
    search(repo, "3.0", bad)
    repo.commit()
    result = search(repo, good, bad)
    assert known(result.releases) == {"3.0": (False, True, "tested")}
    assert known(result.branches) == {"develop": (False, False, "earlier-test")}
    assert result.releases[0].holds_culprit


def test_a_result_with_no_culprit_lists_them_too(home, repo):
    repo.commit({"main.sh": BROKEN})
    repo.git("tag", "1.0", repo.commit())
    result = search(repo, None, repo.commit())
    assert result.status == "no-good"
    assert known(result.releases) == {"1.0": (True, False, "earlier-test")}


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


def test_of_many_branches_only_those_of_releases_are_listed(home, repo):
    good, bad = (repo.commit({"main.sh": each}) for each in (FINE, BROKEN))
    kept = ["master", "release/rocm-rel-7.1", "gpuep-releases/gpuep-rel-2608", "2.x"]
    others = ["release_notes", "stable_diffusion", "1234", *(f"topic{n}" for n in range(30))]
    for name in kept + others:
        (path := repo.path / ".git/refs/heads" / name).parent.mkdir(exist_ok=True)
        path.write_text(f"{bad}\n")
    assert set(known(search(repo, good, bad).branches)) == {"develop", *kept}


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
