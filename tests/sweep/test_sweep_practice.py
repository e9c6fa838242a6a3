"""Sweeps over real builds of the practice compiler."""

import subprocess

import pytest
from support.reported_files import negated_sum


@pytest.mark.slow
def test_outputs_are_compared_with_the_last_head_that_passed(cli, practice, warm_home, tmp_path):
    clone, at = tmp_path / "clone.git", practice.commits.index(practice.planted["number"])
    subprocess.run(["git", "clone", "-q", "--bare", practice.repo, clone], check=True)
    cli("case", "add", "sum", negated_sum(tmp_path), "--against", "good", code=0)

    def night(position, code):
        move = ["git", "-C", clone, "branch", "-f", "nightly", practice.commits[position]]
        subprocess.run(move, check=True)
        where = ["--repo", clone, "--branch", "nightly", "--builder", "local", "--target", "host"]
        summary = cli("sweep", *where, "--cases", "sum", "--json", code=code).json
        [case] = summary["branches"][0]["cases"]
        return case["state"], [change["culprit"] for change in summary["changes"]]

    assert night(at - 2, 0) == ("passing", [])
    assert night(at + 1, 1) == ("newly-failing", [practice.planted["number"]])
    assert night(at + 2, 0) == ("known-failing", [])
