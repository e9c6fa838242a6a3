"""The public functions."""

import re
from pathlib import Path

import pytest
from support import write_case

import mgx_bisect


def test_the_manuals_program_bisects_replays_and_reads(repo, home, tmp_path, monkeypatch):
    commits = repo.states(["ok"] * 5 + ["bug"] * 3)
    repo.git("tag", "v1.0", commits[0])
    monkeypatch.chdir(repo.path)
    write_case(home.cases / "state", "[host]\nkind = 'shell'\ncommand = 'grep ok state'")
    page = Path(__file__).parents[2].joinpath("docs/reference.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], found := {})
    assert found["result"].culprit == commits[5] == mgx_bisect.read_result().culprit
    assert list(mgx_bisect.load_case("state").forms) == ["host"]
    where = {"repo": repo.path, "builder": "local"}
    verdicts = [mgx_bisect.replay("state", at=c, **where).verdict for c in commits[4:6]]
    assert verdicts == ["good", "bad"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"god": "v1"}, "'god' is not a known key.*'good'"), ({"builder": "x"}, "docker, local")],
)
def test_a_wrong_option_is_named(options, message, home):
    with pytest.raises(mgx_bisect.BadInputError, match=message):
        mgx_bisect.find_culprit("llama-reshape", **options)
