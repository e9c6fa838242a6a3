"""A home that the release b9d44aa wrote opens whole, and what it observed is not observed again.

That release's own code made formats/1/home, which is never regenerated. Its `case add` wrote one
case of each kind, but for `command` and `shell`, which it cannot write. It swept `shell` at the
first of three commits, swept all the cases at the last, and ran the other nine at a confidence of
0.5, which keeps the store small. Its lab was `NoProbes`, except that it made up observations.

To keep the sample to text, the store is a dump, with @ROOT@ for the folder that held the home and
the repository, and each model is in hexadecimal. The cache, the runs' logs and the dashboard are
left out.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mgx_bisect.builders.profile import Profile
from mgx_bisect.cli import app
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.run.culprit_search import run
from mgx_bisect.run.dry_run import plan_search
from mgx_bisect.setup.arguments import open_experiment
from mgx_bisect.setup.questions import resolve_revisions
from mgx_bisect.sweep.run import sweep
from mgx_bisect.sweep.settings import SweepSettings

SAMPLE = Path(__file__).with_name("formats") / "1" / "home"
GOOD = "56f0f883161c77bd3249592fc11d22cddb856fed"
CULPRIT = "ca37e263bed13bdf743cda6d273bcf26288efc79"
BAD = "5444de71bbd214d156382c6ed126ee1068a37231"
# Each case is named for its kind. In the order of the runs, with why the culprit failed.
REASONS = {
    "shell": "error: the sum is wrong",
    "command": "exit 1: error: the sum is wrong",
    "cpp": "exit 1: error: the sum is wrong",
    "driver": "FAILED: sum.onnx",
    "interface": "parameter x is missing: it should be float_type, {2, 3}, {3, 1}",
    "numbers": "wrong values: output 0 is off by 1 at [0, 0] (2, not 1); "
    "6 of 6 values are out of tolerance",
    "passes": "wrong output shapes: output 0 is float_type, {3, 2}, not float_type, {2, 3}",
    "script": "exit 1: error: the sum is wrong",
    "speed": "run time is 20.01 ms",
    "test": "[  FAILED  ] sum",
}
# The program that runs these has been corrected since, so what it saw then no longer counts.
NOT_REUSED = {"passes", "numbers", "interface", "speed"}
REUSED = [kind for kind in REASONS if kind not in NOT_REUSED]
WITH_GPU_FORM = {"driver", "numbers", "interface", "speed"}


class NoProbes:
    """A lab with no GPU, and a toolchain that is the same on every machine."""

    def __init__(self, home, repository):
        pass

    def identity(self, toolchain, context):
        return "image"

    def clone_state(self, recipe):
        return None

    def observe(self, probe, context):
        pytest.fail(f"{probe.case.name} was probed at {probe.spec.commit}")

    def profile(self, probe):
        return Profile()

    def architectures(self):
        return []

    def measuring_host(self, toolchain):
        return ""


@pytest.fixture(autouse=True)
def released_home(home, repo, tmp_path):
    assert repo.states(["good", "bad", "bad"]) == [GOOD, CULPRIT, BAD]
    shutil.copytree(SAMPLE / "cases", home.cases)
    for path in list(home.cases.glob("*/*.hex")):
        path.with_suffix("").write_bytes(bytes.fromhex(path.read_text()))
        path.unlink()
    with closing(sqlite3.connect(home.data / "store.sqlite")) as database:
        database.executescript((SAMPLE / "store.sql").read_text().replace("@ROOT@", str(tmp_path)))


def shown(*args):
    """What a command prints. It runs in this process, since there are many."""
    done = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def as_json(*args):
    return json.loads(shown(*args, "--json"))


def test_every_case_opens():
    listed = {case["name"]: case["forms"] for case in as_json("cases")["cases"]}
    for kind in REASONS:
        targets = ["host", "gpu"] if kind in WITH_GPU_FORM else ["host"]
        kinds = {target: form["kind"] for target, form in listed[kind].items()}
        assert kinds == dict.fromkeys(targets, kind)
        assert as_json("case", "check", kind)["warnings"] == []


def test_every_run_is_listed():
    rows = [(r["id"], r["name"], r["status"], r["culprit"]) for r in as_json("runs")["runs"]]
    assert rows == [(number, kind, "found", CULPRIT) for number, kind in enumerate(REASONS, 1)]


def test_every_run_is_reported_in_every_format():
    for number, (kind, reason) in enumerate(REASONS.items(), 1):
        result = as_json("report", number)
        assert (result["case"], result["culprit"], result["parent"]) == (kind, CULPRIT, GOOD)
        probes = {probe["commit"]: probe for probe in result["probes"]}
        verdicts = {commit: probe["verdict"] for commit, probe in probes.items()}
        assert verdicts == {GOOD: "good", CULPRIT: "bad", BAD: "bad"}
        assert probes[CULPRIT]["reason"] == reason
        assert [each["commit"] for each in result["evidence"]] == [CULPRIT, GOOD]
        for form in ("terminal", "markdown", "html", "junit"):
            report = shown("report", number, "--format", form)
            assert CULPRIT[:10] in report and kind in report, form


def test_the_status_is_that_of_the_last_sweep():
    status = as_json("status")
    assert (status["sweep"]["number"], status["sweep"]["problems"]) == (2, [])
    [change], [branch] = status["changes"], status["branches"]
    assert (change["kind"], change["culprit"]) == ("broke", CULPRIT)
    assert [(case["case"], case["run"]) for case in change["cases"]] == [("shell", 1)]
    assert [head["commit"] for head in branch["heads"]] == [GOOD, BAD]
    states = {case["case"]: (case["state"], case["culprit"]) for case in branch["cases"]}
    assert states == {
        **dict.fromkeys(REASONS, ("known-failing", None)),
        # These compare with a good revision, and their first sweep had only the head.
        **dict.fromkeys(["numbers", "interface"], ("passing", None)),
        "shell": ("newly-failing", CULPRIT),
    }
    assert CULPRIT[:10] in shown("status")


def test_a_new_sweep_finds_no_change_and_makes_no_probe(home, repo):
    cases = [str(home.cases / kind) for kind in REUSED]
    settings = SweepSettings(repo=str(repo), cases=cases, builder="docker")
    summary = sweep(settings, Workspace(home, make_lab=NoProbes))
    assert (summary.sweep.number, summary.sweep.problems, summary.changes) == (3, [], [])
    [branch] = summary.branches
    assert {case.case: case.head for case in branch.cases} == dict.fromkeys(REASONS, BAD)


@pytest.mark.parametrize("kind", REUSED)
def test_a_search_needs_no_new_probe_but_of_its_pair(kind, home, repo):
    # With the local builder, a shell case would have the user's environment in its key.
    where = {"repo": str(repo), "builder": "docker"}
    settings = Settings(case=kind, good=GOOD, bad=BAD, confidence=0.5, **where)
    experiment = open_experiment(settings, Workspace(home, make_lab=NoProbes))
    plan = plan_search(experiment, *resolve_revisions(experiment, settings), settings)
    assert (plan.first_probes, plan.candidates) == ([], [CULPRIT])
    last = {each.commit: each for each in experiment.stored([GOOD, CULPRIT, BAD])}

    class PairOnly(NoProbes):
        """Every search runs its final pair again."""

        def observe(self, probe, context):
            return replace(last[probe.spec.commit], id=0)

    result = run(settings, Workspace(home, make_lab=PairOnly))
    assert (result.run, result.culprit) == (len(REASONS) + 1, CULPRIT)
    assert {p.commit for p in result.probes if not p.reused} == {result.parent, CULPRIT}
