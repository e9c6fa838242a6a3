"""A case from any command, from a saved log, and from an exported case."""

import json
import shutil
from pathlib import Path

import pytest
from support.bug_reports import added, invoke, refused
from support.reported_files import negated_sum, with_weights

from mgx_bisect.cases import library


@pytest.fixture(autouse=True)
def folder(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    negated_sum(tmp_path)


def test_a_stored_command_finds_the_failure_of_a_log(repo):
    commits = repo.states(["ok", "ok", "error: lost 12 rows", "error: lost 7 rows", "ok too"])
    Path("saved.log").write_text("12:01 warning: error: harmless here\n12:02 error: lost 3 rows\n")
    flags = ["--repo", repo, "--from-log", "saved.log", "--good", commits[0], "--bad", commits[3]]
    command = ["sh", "-c", "! grep error state", "--good", "a b"]
    done = invoke("case", "add", "rows", *flags, "--json", "--", *command)
    form = json.loads(done.stdout)["forms"]["host"]
    assert (form["command"], form["expect"]) == (command, r"lost \d+ rows")
    assert "line 2: 12:02 error: lost 3 rows" in done.stderr
    result = json.loads(
        invoke("run", "rows", "--repo", repo, "--builder", "local", "--json").stdout
    )
    assert result["culprit"] == commits[2]


def test_a_driver_command_or_a_model_after_the_dashes_is_no_shell_command():
    for words in (["migraphx-driver", "run", "sum.onnx"], ["sum.onnx"]):
        done = invoke("case", "add", "new", "--force", "--json", "--", *words)
        assert json.loads(done.stdout)["forms"]["host"]["kind"] == "driver"


def test_a_log_must_show_a_failure_and_excludes_expect():
    Path("quiet.log").write_text("All is well.\n")
    assert "no line that reads as an error" in refused("sum.onnx", "--from-log", "quiet.log")
    assert "either --expect or" in refused("sum.onnx", "--from-log", "quiet.log", "--expect", "a")


def test_an_exported_case_arrives_whole_and_untrusted(home, tmp_path, monkeypatch, practice):
    model = with_weights(tmp_path / "private")
    sent = added(model, "--expect", "lost", "--good", "0.1.0", "--bad", "develop")
    assert "case add new new.tar.gz" in invoke("case", "export", "new").stdout
    assert "--force replaces it" in invoke("case", "export", "new", code=2).stderr
    assert "must end in" in invoke("case", "export", "new", "-o", "a.zip", code=2).stderr
    written = json.loads(invoke("case", "export", "new", "--force", "--json").stdout)
    assert written["bytes"] == Path(written["archive"]).stat().st_size
    weights = (model.parent / "weights.bin").read_bytes()
    shutil.rmtree(model.parent)
    monkeypatch.setenv("MGX_BISECT_HOME", str(tmp_path / "other"))
    received = added("new.tar.gz")
    assert received["forms"] == sent["forms"] and received["untrusted"] and not sent["untrusted"]
    assert Path(received["folder"], "weights.bin").read_bytes() == weights
    assert added("new.tar.gz", "--good", "0.2.0")["form"]["good"] == "0.2.0"
    assert "--precision does not apply" in refused("new.tar.gz", "--precision", "fp16")
    run = ["run", "new.tar.gz", "--repo", practice.repo, "--builder", "local", "--target", "host"]
    assert "Give --trust" in invoke(*run, "--dry-run", code=2).stderr
    assert practice.commits[-1][:7] in invoke(*run, "--dry-run", "--trust").stdout


def test_an_exported_command_asks_even_for_a_container_and_a_broken_archive_replaces_nothing(
    home, repo
):
    repo.states(["a", "b"])
    invoke("case", "add", "sent", "--build", "make", "--", "./check.sh")
    invoke("case", "export", "sent")
    added("sent.tar.gz")
    assert "Give --trust" in invoke("run", "new", "--repo", repo, "--dry-run", code=2).stderr
    Path("cut.tar.gz").write_bytes(Path("sent.tar.gz").read_bytes()[:60])
    assert "Cannot unpack" in refused("cut.tar.gz")
    assert library.find("new", home).select().form.build == "make"


def test_an_exported_script_asks_before_an_unusual_package_is_installed(practice):
    Path("a.py").write_text("import migraphx, numpy\n")
    added("a.py", "--require", "unusual")
    invoke("case", "export", "new")
    said = invoke("run", "new.tar.gz", "--repo", practice.repo, "--dry-run", code=2).stderr
    assert "has pip install unusual, with the network" in said and "Give --trust" in said
