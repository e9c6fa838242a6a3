"""Nothing that a stored run needs is in the cache, and a killed command loses nothing."""

import shutil
import subprocess
import sys

import pytest
from support import write_case
from support.bug_reports import added, invoke, refused, serving
from support.reported_files import negated_sum

from mgx_bisect import find_culprit, load_case
from mgx_bisect.forms.consent import consenting
from mgx_bisect.forms.files import sha256
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.search.reopening import Rerun
from mgx_bisect.setup.case_selection import find_case
from mgx_bisect.setup.given_file import with_case

KILLED = """
import os, sys
from mgx_bisect.cli import app
sys.addaudithook(lambda event, args: event == "os.rename" and str(args[0]).endswith("/new")
                 and os.kill(os.getpid(), 9))
app(["case", "add", "new", "--force", "--", "./second"])
"""


def test_a_drafted_case_and_its_download_outlive_the_cache_and_the_server(home, tmp_path):
    model = negated_sum(tmp_path).read_bytes()
    with serving() as server:
        server.pages["/sum.onnx"] = 200, {}, model
        settings = Settings(case=f"{server.url}/sum.onnx")
        with consenting({"case": settings.case}):
            stored = with_case(settings, {"env": ["A=1"]}, print)
    shutil.rmtree(home.cache)
    assert find_case(stored.case, stored, home).select().files(home)["model"].read_bytes() == model


def test_what_an_earlier_release_put_in_the_cache_is_moved_out(home, tmp_path):
    model = negated_sum(tmp_path)
    (download := home.cache / "downloads" / sha256(model)).mkdir(parents=True)
    toml = f"[host]\nkind = 'driver'\nfiles.model.path = '{shutil.copy(model, download)}'"
    (home.cache / "cases/0a1b").mkdir(parents=True)
    folder = write_case(home.cache / "cases/0a1b/sum.onnx", toml)
    invoke("cache", "--prune")
    assert (folder / "case.toml").read_text().endswith(toml)
    shutil.rmtree(home.cache)
    case = find_case(str(folder), Settings(), home)
    assert case.select().files(home)["model"].read_bytes() == model.read_bytes()


def test_a_new_mirror_gets_the_commits_that_no_branch_has(home, repo):
    commits = repo.states(["ok", "ok", "bug"])
    git = ["git", "-C", repo.path]
    subprocess.run([*git, "update-ref", "refs/pull/1/head", commits[2]], check=True)
    subprocess.run([*git, "reset", "-q", "--hard", commits[0]], check=True)
    ends = {"repo": repo.path.as_uri(), "good": commits[0], "bad": commits[2]}
    result = find_culprit(command=["grep", "-q", "ok", "state"], builder="local", **ends)
    shutil.rmtree(home.cache)
    assert Rerun.open(result, Workspace(home)).experiment.repository.find(result.culprit)


@pytest.mark.parametrize("then", [("cache", "--prune"), ("case", "add", "other", "--", "./third")])
def test_a_case_add_that_is_killed_loses_no_case_and_leaves_no_copy(home, repo, monkeypatch, then):
    monkeypatch.chdir(repo.path)
    invoke("case", "add", "new", "--", "./first")
    assert subprocess.run([sys.executable, "-c", KILLED]).returncode == -9
    invoke(*then)
    assert load_case("new").description == "./first"
    assert not list(home.cases.glob(".*"))


def test_a_case_is_not_replaced_by_one_that_needs_its_file(home, tmp_path, monkeypatch):
    added(negated_sum(tmp_path))
    monkeypatch.setattr("mgx_bisect.intake.inputs.models.LARGEST_COPY", 0)
    assert "Move that file" in refused(model := home.cases / "new/sum.onnx")
    assert model.exists()


def test_a_log_may_have_a_byte_that_is_not_utf8(home, repo, tmp_path):
    (log := tmp_path / "a.log").write_bytes(b"loading caf\xe9\nRuntimeError: the sum is off\n")
    invoke("case", "add", "new", "--repo", repo.path, "--from-log", log, "--", "./check")
    assert "the sum is off" in load_case("new").select().form.expect.replace("\\", "")
