from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def last_path(output):
    return Path(output.splitlines()[-1].partition(": ")[2])


def test_the_demo_takes_a_report_to_its_commit_hunk_and_model_and_can_be_run_again(
    cli, warm_home, practice
):
    culprit = practice.planted["fusion"]
    first = cli("demo", code=0)
    assert "practice repository" in first.err
    assert "src/fuse_pointwise.cpp:39" in first.out
    assert "24 nodes became 1" in cli("report", "--format", "markdown", code=0).out
    assert f"{culprit[:10]} broke" in last_path(first.out).read_text()
    second = cli("demo", "--json", code=0)
    assert second.json["culprit"] == culprit
    assert last_path(second.err).read_text() == cli("report", "--format", "html", code=0).out
    assert "is valid" in cli("case", "check", second.json["reduced"]["case"], code=0).out
    assert not list(warm_home.cases.glob("*"))


def test_the_demo_sweep_makes_a_dashboard_apart_from_the_users_sweeps(cli, warm_home, practice):
    done = cli("demo", "--sweep", "--json", code=0)
    changes = {change["kind"]: change["culprit"] for change in done.json["changes"]}
    assert changes == {"broke": practice.planted["fusion"], "fixed": practice.planted["layout-fix"]}
    index = last_path(done.err)
    assert "1 new regression" in index.read_text()
    assert len(list(index.parent.glob("runs/*.html"))) == 2
    assert cli("status", "--json", code=0).json["branches"] == []
