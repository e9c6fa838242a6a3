"""What users stored with each released format must open whole. The files are never regenerated."""

import sqlite3
from pathlib import Path

import pytest

from mgx_bisect.store import Store

VERSIONS = sorted(Path(__file__).with_name("formats").iterdir())


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_run_and_sweep_open(folder, home, cli):
    home.data.mkdir()
    with sqlite3.connect(home.data / "store.sqlite") as database:
        database.executescript((folder / "store.sql").read_text())
    result = cli("report", "--json", code=0).json
    [case] = cli("status", "--json", code=0).json["branches"][0]["cases"]
    assert (case["case"], case["state"]) == ("state", "newly-failing")
    assert case["culprit"] == result["culprit"] is not None
    [probe] = [probe for probe in result["probes"] if probe["commit"] == result["culprit"]]
    assert Store(home).observation(probe["observation"]).output == "error: the state is wrong\n"


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_case_and_settings_still_work(folder, repo, cli):
    repo.states(["bad"])
    swept = cli("sweep", "--config", folder / "sweep.toml", "--repo", repo, "--json", code=0).json
    assert [case["state"] for case in swept["branches"][0]["cases"]] == ["known-failing"]
