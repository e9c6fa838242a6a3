"""A case that names no failing revision is tried on the releases, and gets its break and fix."""

import pytest
from support import write_case

from mgx_bisect import find_culprit, read_result
from mgx_bisect.run.failing_revision import TITLE

CHECK = """\
version = 1
[host]
kind = "shell"
command = "cat state; ! grep -q wrong state"
expect = "wrong"
"""


@pytest.fixture
def commits(repo):
    """The bug lives from 3 to 8. Each series is on a branch, and 3.0.2 has a copy of the fix."""
    commits = repo.states(["ok"] * 3 + ["wrong"] * 5 + ["ok"] * 3)
    for series, start in (("1.0", 1), ("2.0", 4), ("3.0", 6), ("4.0", 9)):
        repo.git("checkout", "-q", "-b", f"release/rocm-rel-{series}", commits[start])
        for patch in range(3):
            fix = {"state": "ok\n"} if (series, patch) == ("3.0", 2) else None
            repo.git("tag", f"rocm-{series}.{patch}", repo.commit(fix))
    repo.git("checkout", "-q", "develop")
    return commits


@pytest.fixture
def search(home, repo, tmp_path):
    def search(keys="", check=CHECK, **options):
        case = write_case(tmp_path / "case", check + keys)
        return find_culprit(case, repo=repo, builder="local", confidence=0.5, **options)

    return search


def tried(result):
    rows = (row for each in result.sections if each.title == TITLE for row in each.code.split("\n"))
    return [row.split()[0].removeprefix("rocm-") for row in rows]


def test_a_bug_that_came_and_went_gets_its_break_and_its_fix(cli, repo, commits, tmp_path):
    case = write_case(tmp_path / "case", f"{CHECK}bad = 'develop'")
    done = cli("run", case, "--repo", repo, "--builder", "local", "--confidence", 0.5, code=0)
    shown = " ".join(done.out.split())
    assert (
        f"{commits[3][:10]} is the commit that broke" in shown
        and f"{commits[8][:10]} fixed it" in shown
    )
    assert "The first release that has the fix is rocm-3.0.2" in shown
    assert "Reusing" not in done.err.partition("Looking for a fix")[0]
    report = cli("report", 1, "--format", "markdown", code=0).out
    assert f"{commits[8][:10]} fixed it" in report and "rocm-4.0.2" in report
    result = read_result(1)
    assert tried(result) == ["develop", "4.0.2", "4.0.0", "3.0.2", "3.0.0"]
    assert (result.culprit, result.fix.commit) == (commits[3], commits[8])
    assert result.revisions["bad"].given == "rocm-3.0.0" and "--find-fix" in result.repeat
    assert not any(probe.reused for probe in result.probes)


@pytest.mark.parametrize(("keys", "bad"), [("", "develop"), ("bad = '4.0.0'", None)])
def test_a_revision_that_was_pinned_is_never_replaced(search, commits, keys, bad):
    result = search(keys, bad=bad)
    assert result.status == "not-reproduced" and not tried(result)


def test_no_release_is_tried_that_is_skipped_or_older_than_the_good_end(search, commits):
    result = search(good=commits[8], skip=["rocm-4.0.2"])
    assert result.status == "not-reproduced" and tried(result) == ["develop", "4.0.0"]


def test_the_other_revisions_of_a_report_come_before_the_releases(search, commits):
    result = search("bad = '4.0.1'\nmaybe_bad = ['9.9', '2.0.1', 'develop']")
    assert tried(result) == ["4.0.1", "2.0.1"] and result.culprit == commits[3]
    assert not result.settings.find_fix


def test_a_slowdown_that_is_gone_is_measured_against_the_good_end(search, commits):
    command = "grep -q wrong state && echo took 9 || echo took 3"
    check = f"version = 1\n[host]\nkind = 'shell'\ncommand = '{command}'\nmetric = 'took (.)'\n"
    result = search(check=check, good="1.0.0", skip=["4.0.2", "4.0.0", "3.0.2"])
    assert (result.culprit, result.fix.commit) == (commits[3], commits[8])


def test_a_stored_case_fetches_its_commit(home, repo, tmp_path):
    good = repo.states(["ok"])[0]
    repo.git("clone", "-q", "--no-local", ".", clone := tmp_path / "clone")
    _, culprit, bad = repo.states(["ok", "wrong", "wrong"])
    case = write_case(tmp_path / "case", f"{CHECK}good = '{good}'\nbad = '{bad}'")
    assert find_culprit(case, repo=clone, builder="local").culprit == culprit
