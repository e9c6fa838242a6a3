"""What a sweep shows of the past, when cases are added later and branches are rewritten."""

import pytest
from support.sweeping import Nights, states, told


@pytest.fixture
def nights(repo, home, tmp_path):
    return Nights(repo, home, tmp_path)


def test_a_new_case_turns_red_at_the_commit_that_broke_it(nights):
    commits, breaks = [], {"first": 5, "second": 4, "third": 8}
    for number in range(10):
        files = {name: "layout" if number >= at else "pass" for name, at in breaks.items()}
        commits.append(nights.repo.commit({"state": "pass", "n": str(number), **files}))
        if number % 3 == 0:
            nights.sweep()
    for name in breaks:
        nights.case(name, file=name)
    [branch] = nights.sweep(since=commits[0], releases=True).branches
    places = [commits.index(head.commit) for head in branch.heads]
    assert places == [0, 3, 4, 5, 6, 8, 9]
    for case in (case for case in branch.cases if case.case in breaks):
        began = [(each.outcome, places[each.first]) for each in case.history]
        assert began == [("passing", 0), ("failing", breaks[case.case])]


def rebase(nights, base, *later):
    """The same states again, on top of one more commit."""
    nights.repo.git("reset", "-q", "--hard", base)
    return nights.add("pass", *later)[1:]


def test_a_failure_that_outlives_its_culprit_gets_the_new_one(nights, cli):
    [base] = nights.add("pass")
    nights.sweep()
    culprit = nights.add("layout", "layout")[0]
    assert told(nights.sweep()) == [("broke", culprit)]
    for _ in range(2):
        dropped, culprit = culprit, rebase(nights, base, "layout", "layout")[0]
        summary = nights.sweep()
        assert (summary.exit_code, summary.changes) == (0, [])
        assert states(summary) == {"conv": "known-failing"}
        [case] = summary.branches[0].cases
        assert case.culprit == case.history[-1].culprit == culprit
        assert [(each.culprit, each.cases[0].run) for each in summary.unfixed] == [
            (culprit, case.run)
        ]
        assert dropped[:10] not in cli("status", code=0).out
    nights.add("layout")
    assert nights.sweep().branches[0].cases[0].culprit == culprit


def test_a_broken_build_that_outlives_its_culprit_gets_the_new_one(nights):
    [base] = nights.add("pass")
    nights.sweep()
    nights.break_build()
    nights.sweep()
    rebase(nights, base)
    again = nights.break_build()
    assert nights.sweep().branches[0].cases[0].culprit == again


def test_a_dropped_break_and_its_fix_are_no_longer_named(nights):
    [base] = nights.add("pass")
    for state in ("layout", "pass"):
        nights.sweep()
        [fix] = nights.add(state)
    assert nights.sweep().branches[0].cases[0].culprit == fix
    rebase(nights, base)
    [case] = nights.sweep().branches[0].cases
    assert (case.state, case.culprit) == ("passing", None)
    assert [each.culprit for each in case.history] == [None] * 3
