"""What users stored with each released format must open whole. The files are never regenerated."""

import sqlite3
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import write_case

from mgx_bisect.cases.case import load
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.store.database import Store
from mgx_bisect.sweep.case_sweep import CaseSweep
from mgx_bisect.toolchains.toolchain import Toolchain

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


# What b9d44aa stores a case's observations under, and what its sweep stores of the case.
KEYS = {
    "cpp": ("4b12d89b3abb837143bd3745", "800ba58c8ccbdf2a57d68a75"),
    "command": ("a50da3e6357f7f149143a948", "74e40ea0e55f525ce254f3ac"),
    "script": ("161c364f2154cd5cbe92d5b1", "2a961a776be71f4076ede50b"),
    "shell": ("0ec18c47bf710f3ce42d78d2", "c859d1bc55eb2066b0b1ff7f"),
    "test": ("e461c23ef709d07fc4a5c16a", "4ebd42b404a9f20f85b857b3"),
    "driver": ("0582e8360d1e1165a34bacef", "1985ed808ce2929a81e860d7"),
}
FORMS = {
    "cpp": "program = 'file'\nassertions = true\ncmake.A = 'On'",
    "command": "command = 'true'\nsuccess = 'ok'",
    "script": "script = 'file'\nrequirements = ['numpy']",
    "shell": "build = 'make'\ncommand = 'true'",
    "test": "binary = 'test_a'\nnames = ['b']",
    "driver": "files.model.path = 'file'\ndims.x = [1, 2]",
}


@pytest.mark.parametrize("kind", KEYS)
def test_a_case_keeps_its_keys_in_the_store(kind, home, tmp_path):
    folder = write_case(tmp_path / "case", f"[host]\nkind = '{kind}'\n{FORMS[kind]}")
    (folder / "file").write_text("content")
    lab = SimpleNamespace(identity=lambda *_: "image")
    experiment = Experiment(
        Workspace(home, make_lab=lambda *_: lab),
        SimpleNamespace(location=""),
        load(folder).select(),
        Toolchain(),
    )
    line = CaseSweep(None, None, experiment, False, None, 0, ())
    assert (experiment.subject, line._conditions) == KEYS[kind]
