"""A home that the release 175c543 wrote opens whole, and what it observed is not observed again.

That release's own code made samples/175c543, which is never regenerated. It holds six runs:

1. The practice repository's bug report, with --explain and --reduce.
2. The regression that the second of two sweeps found, explained and reduced, by sweep.toml.
3. The case `shell` on five commits, with --explain and --find-fix.
4. A command that measures, 5. a model on a virtual GPU, and 6. a command with --any-failure.

The first three were really built and run, on a machine that was disguised as in `same_machine`.
The others have the remaining settings away from their defaults, and a lab that made up
observations. `case add` wrote the cases, but for the two reduced ones.

To keep the sample to text, the store is a dump, with @ROOT@ for the folder that held the home and
the repositories, and each binary model is in hexadecimal. Inside compressed outputs that folder is
/sample. To keep it small, the first two runs have only the observations that their reports
show. The cache, the runs' logs and the dashboard are left out too.
"""

import json
import os
import re
import shutil
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

import mgx_bisect

SAMPLE = Path(__file__).with_name("samples") / "175c543"
RUNS = range(1, 7)
FUSION = "9248adfc2a06a2500f0d2df619b412ee0489b444"  # in the practice repository
CULPRIT = "0e8d2dd54795e738a00a380ff2df62a341cf8293"


@pytest.fixture(autouse=True)
def later_home(home, tmp_path):
    shutil.copytree(SAMPLE / "files", home.data)
    for path in list(home.cases.glob("*/*.hex")):
        path.with_suffix("").write_bytes(bytes.fromhex(path.read_text()))
        path.unlink()
    with closing(sqlite3.connect(home.data / "store.sqlite")) as database:
        database.executescript((SAMPLE / "store.sql").read_text().replace("@ROOT@", str(tmp_path)))


@pytest.fixture
def query(home):
    def rows(sql):
        with closing(sqlite3.connect(home.data / "store.sqlite")) as database:
            return database.execute(sql).fetchall()

    return rows


@pytest.fixture
def stored(query):
    """Each run's result as that release wrote it."""
    return {run: json.loads(text) for run, text in query("SELECT id, result FROM runs")}


@pytest.fixture
def repositories(repo, tmp_path):
    """The five commits. They stand in for the practice repository too, whose shas have changed."""
    good, _, culprit, bad, _ = repo.states(["good", "good", "bad", "bad", "good"])
    assert culprit == CULPRIT
    repo.git("tag", "rocm-1.0.0", good)
    repo.git("tag", "rocm-1.1.0", bad)
    repo.git("branch", "release/rocm-rel-1.1", bad)
    stand_in = tmp_path / "practice" / "repo.git"
    repo.git("clone", "-q", "--bare", ".", stand_in)
    repo.git("push", "-q", stand_in, "develop:nightly")


@pytest.fixture
def same_machine(repositories, monkeypatch):
    """A local build's key holds the compilers' time stamps, and a command's the environment."""
    monkeypatch.setattr("mgx_bisect.sandbox.host.Host.identity", "host")
    for name in list(os.environ):
        if not name.startswith("MGX_BISECT_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", "/usr/local/bin:/usr/bin:/bin")


def known_part(now, then):
    """Without the fields that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: known_part(now[key], then[key]) for key in now if key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(known_part, now, then))
    return now


def without_paths_of_models(result):
    """As in that release, a report has a model's hash instead. A made-up lab records none."""
    text = re.sub(r"\S+/model\.onnx\b", "sha256:983939d29b52", json.dumps(result))
    return json.loads(re.sub(r"model=\S+\.onnxtxt", "model=sha256:unknown", text))


def test_what_was_affected_by_inference_only_contains_the_culprit(cli, stored):
    [then] = stored[1]["releases"]
    assert then["affected"] and not then["tested"]
    [now] = cli("report", 1, "--json", code=0).json["releases"]
    assert (now["affected"], now["status"]) == (False, "contains-culprit")
    assert "contains the culprit  rocm-0.2.0" in cli("report", 1, code=0).out


def test_every_result_keeps_every_field(cli, stored):
    assert list(stored) == list(RUNS)
    for run, then in stored.items():
        for ref in [*then["releases"], *then["branches"]]:
            ref["affected"] &= ref["tested"]
        assert known_part(mgx_bisect.read_result(run).model_dump(mode="json"), then) == then
        shown = cli("report", run, "--json", code=0).json
        assert known_part(shown, then) == without_paths_of_models(then)


def test_the_sample_has_more_than_one_value_of_every_setting(stored):
    settings = [result["settings"] for result in stored.values()]
    assert [
        name for name in settings[0] if all(s[name] == settings[0][name] for s in settings)
    ] == []


@pytest.mark.parametrize("form", ["terminal", "markdown", "html", "junit"])
def test_every_run_is_reported_in_every_format(form, stored):
    for run, result in stored.items():
        assert result["culprit"][:10] in mgx_bisect.make_report(run, form)


def test_a_report_shows_what_followed_the_search():
    reduced, fixed = mgx_bisect.make_report(1), mgx_bisect.make_report(3)
    for text in ("src/fuse_pointwise.cpp:39", "v0 = Add (x0, x1)", "rocm-0.2.0"):
        assert text in reduced
    for text in ("06629c802c", "rocm-1.1.0", "release/rocm-rel-1.1"):
        assert text in fixed


def test_every_run_is_listed(cli):
    rows = [(r["id"], r["name"], r["culprit"]) for r in cli("runs", "--json", code=0).json["runs"]]
    assert rows == [
        (1, "report.md", FUSION),
        (2, "sums", FUSION),
        (3, "shell", CULPRIT),
        (4, "./measure", CULPRIT),
        (5, "compile", CULPRIT),
        (6, "./check", CULPRIT),
    ]


def test_every_case_keeps_every_key(cli, home):
    names = {"compile", "report-small", "reported", "shell", "sums", "sums-small"}
    assert names <= {case["name"] for case in cli("cases", "--json", code=0).json["cases"]}
    for folder in [*(home.cases / name for name in names), *home.data.glob("report-cases/*/*")]:
        text = (folder / "case.toml").read_text()
        then = tomllib.loads(text.replace('action = "verify"', ""))  # a default is not shown
        shown = cli("case", "show", folder, "--json", code=0).json
        assert known_part(shown | shown["forms"], then) == then


def test_the_status_has_what_followed_the_sweep(cli, query):
    [(text,)] = query("SELECT change FROM changes")
    then = json.loads(text) | {"id": 1, "sweep": 2}
    status = cli("status", "--json", code=0).json
    assert known_part(status["changes"], [then]) == [then]
    assert (status["sweep"]["number"], status["sweep"]["undelivered"]) == (2, 1)
    [case] = status["branches"][0]["cases"]
    assert (case["case"], case["state"], case["culprit"]) == ("sums", "newly-failing", FUSION)
    shown = cli("status", "sums", code=0).out
    assert "src/fuse_pointwise.cpp:39" in shown and "sums-small" in shown


def test_the_sweep_settings_are_read(cli, repositories, tmp_path):
    config = shutil.copy(SAMPLE / "sweep.toml", tmp_path)
    plan = cli("sweep", "--config", config, "--dry-run", code=0).out
    assert "nightly" in plan and "sums" in plan


def test_a_reduced_case_is_known_by_its_stamp(cli, home, repositories):
    """Only then may the same reduction replace it. Lacking its commits, that gets no further."""
    refusal = "There is already a case named report-small"
    assert refusal not in cli("reduce", 1, "--name", "report-small").err
    (home.cases / "report-small" / "test.cpp").write_text("// edited\n")
    assert refusal in cli("reduce", 1, "--name", "report-small", code=2).err


def test_explaining_again_needs_no_probe(same_machine, stored, query):
    before = query("SELECT id FROM observations")
    explanation = mgx_bisect.explain_culprit(3, hunks=True, revert=True)
    assert query("SELECT id FROM observations") == before
    assert [(hunk.path, hunk.line) for hunk in explanation.hunks.needed] == [("state", 1)]
    assert Path(explanation.patch).read_text() == stored[3]["revert"]["patch"]


def test_the_same_search_runs_only_its_pair_again(same_machine, stored):
    result = mgx_bisect.find_culprit(
        **stored[3]["settings"] | {"explain": False, "find_fix": False}
    )
    assert (result.run, result.culprit) == (7, CULPRIT)
    assert {probe.commit for probe in result.probes} > {result.parent, CULPRIT}
    assert {probe.commit for probe in result.probes if not probe.reused} == {result.parent, CULPRIT}
