"""What real runs store and send out."""

import json

import pytest
from support import report_samples as samples

from mgx_bisect import find_culprit, make_report
from mgx_bisect.options import Settings
from mgx_bisect.privacy.private_model import PrivateModel
from mgx_bisect.reports import dashboard, formats
from mgx_bisect.reports.privacy import Censor
from mgx_bisect.store.database import Store
from mgx_bisect.store.explanation import HunkInfo
from mgx_bisect.store.result import Withheld
from mgx_bisect.store.sweep_status import AffectedCase, Change
from mgx_bisect.sweep import notify


def stored_text(home):
    store = Store(home)
    outputs = [store.observation(n + 1).output for n in range(store.latest())]
    return "\n".join([*outputs, *(path.read_text() for path in home.data.rglob("*.log"))])


def search(repo, commits, case):
    ends = {"good": commits[0], "bad": commits[-1]}
    return find_culprit(case, repo=repo, builder="local", confidence=0.5, **ends)


def shell_case(folder, **keys):
    folder.mkdir(exist_ok=True)
    lines = (f"{key} = {json.dumps(value)}" for key, value in keys.items())
    (folder / "case.toml").write_text("version = 1\n[host]\nkind = 'shell'\n" + "\n".join(lines))
    return folder


def test_no_secret_variable_is_stored_from_a_run_or_a_build(home, repo, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "fromtheshell")
    commits = repo.states(["ok", "ok", "broken", "bug"])
    keys = {"env.API_KEY": "fromthecase", "build": "echo $MY_TOKEN; ! grep -q broken state"}
    command = "DB_PASSWORD=fromthecommand sh -c 'echo $MY_TOKEN $API_KEY $DB_PASSWORD'"
    result = search(
        repo, commits, shell_case(tmp_path / "c", command=f"{command}; grep ok state", **keys)
    )
    assert set(result.candidates) == set(commits[2:])
    stored = stored_text(home)
    assert "REDACTED REDACTED REDACTED" in stored and "build: exit 1" in stored
    assert "fromtheshell" not in stored and "fromthecase" not in stored


def test_a_secret_that_the_shell_put_in_a_command_stays_hidden_without_its_variable(
    cli, repo, monkeypatch
):
    commits = repo.states(["ok", "bug"])
    monkeypatch.setenv("MY_TOKEN", "it's-fromtheshell")
    command = ["sh", "-c", "grep ok state", "it's-fromtheshell"]
    cli("run", "--repo", repo, "--good", commits[0], "--bad", commits[1], "--", *command, code=0)
    monkeypatch.delenv("MY_TOKEN")
    assert "fromtheshell" not in cli("runs", "--json", code=0).out
    for form in formats.FORMATS:
        shown = cli("report", "--format", form, "--output", "-", code=0).out
        assert "REDACTED" in shown and "fromtheshell" not in shown, form


@pytest.mark.parametrize(
    ("expect", "stored"),
    [("bad .*", "bad REDACTED"), ("bad hf_", "bad hf_aREDACTED"), ("bad hf_.*mn", "bad hf_abc")],
)
def test_a_verdict_is_the_same_without_the_secret(home, repo, tmp_path, expect, stored):
    commits = repo.states(["ok", "ok", "bug"])
    command = "grep -q ok state || { echo bad $HF_TOKEN; exit 1; }"
    keys = {"command": command, "env.HF_TOKEN": "hf_abcdefghijklmn"}
    if expect == "bad hf_":  # what was stored under one pattern cannot answer for another
        search(repo, commits, shell_case(tmp_path / "c", expect="bad", **keys))
    result = search(repo, commits, shell_case(tmp_path / "c", expect=expect, **keys))
    assert result.culprit == commits[2] and stored in stored_text(home)


@pytest.mark.parametrize("form", formats.FORMATS)
def test_every_format_loses_secrets_paths_and_a_private_models_names(home, tmp_path, form):
    text = (
        f"kept password: opensesame {tmp_path}/acme/w.bin credit_score @literal{{0.5, 7}} given1234"
    )
    store, command = Store(home), ("notify", "--token", "given1234")
    more = samples.past_the_commit() | {"withheld": Withheld(names=["credit_score"], weights=True)}
    more |= {"notes": [text], "sections": samples.explained(text), "logs": str(home.data / "runs")}
    more |= {"settings": Settings(command=command), "repeat": " ".join(command), "summary": text}
    written = formats.render(samples.found(store, log=text, **more), store, form)
    assert "kept" in written and "w.bin" in written
    for private in ("opensesame", str(tmp_path), "acme", "credit_score", "0.5, 7", "given1234"):
        assert private not in written


def test_a_name_is_hidden_whatever_signs_are_put_between_its_words():
    model = PrivateModel(["/enc/Credit.score:0", "net pay"])
    text = r"neg(/enc/Credit_score:0) enc_Credit_score_0 net\ pay net_pay net payment"
    assert model.without(text) == "neg(/hidden1) hidden1 hidden2 hidden2 net payment"


@pytest.mark.parametrize(("path", "shown"), [("a.py", "given"), ("a.ini", "REDACTED")])
def test_a_word_in_a_hunk_is_a_secret_unless_the_file_is_code(path, shown):
    hunk = Censor().model(HunkInfo(path=path, diff="+password = given"))
    assert hunk.diff == f"+password = {shown}"


def test_json_for_a_program_here_has_its_paths_and_no_secret(cli, home):
    logs = str(home.data / "runs")
    samples.found(Store(home), log="password: opensesame", logs=logs)
    shown = cli("report", "--json", code=0)
    assert shown.json["logs"] == logs and "opensesame" not in shown.out
    assert logs not in cli("report", "-f", "json", code=0).out


def test_a_sweep_sends_out_no_local_path(home, tmp_path):
    reason, store = f"Error: in {tmp_path}/my repo/state", Store(home)
    case = AffectedCase(case="k", target="host", reason=reason)
    where = {"repository": f"{tmp_path}/my repo", "branch": "main", "head": ""}
    assert "in <local>/my repo/state" in notify.message(Change(kind="broke", cases=[case], **where))
    samples.swept(store, f"{home.cache}/state")
    pages = [page.read_text() for page in dashboard.write_dashboard(store).parent.rglob("*.html")]
    assert len(pages) > 1 and not any(str(tmp_path) in page for page in pages)


def test_a_promise_that_was_never_checked_is_not_passed_on(home):
    more = samples.past_the_commit()
    more["reduced"].summary = "It shrank. The small model has no weight of the original."
    samples.found(Store(home), **more)
    assert "It shrank." in make_report() and "no weight" not in make_report()
