import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import wait_for
from support.sweeping import Nights, told

from mgx_bisect.errors import BadInputError
from mgx_bisect.sweep.settings import load

SECRET = "T000/B000/s3cr3tpath"


@pytest.fixture
def nights(repo, home, tmp_path):
    return Nights(repo, home, tmp_path)


@pytest.fixture
def hook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.received += [body["text"]] * (server.answer == 200)
            self.send_response(server.answer)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.received, server.answer = [], 200
    server.url = f"http://127.0.0.1:{server.server_port}/{SECRET}"
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()
    server.server_close()


def test_each_channel_hears_of_each_change_once_and_in_order(nights, hook, tmp_path):
    heard = tmp_path / "heard"
    settings = {"webhook": hook.url, "on_change": f"cat >> {heard}"}
    nights.case("gemm", before="true;")
    nights.add("pass")
    nights.sweep(**settings)
    broke = nights.repo.commit({"state": "layout"}, "<!channel> $(touch pwned) & more")
    hook.answer = 500
    assert nights.sweep(**settings).sweep.undelivered == 1
    [fixed] = nights.add("pass")
    hook.answer = 302
    assert nights.sweep(**settings).sweep.undelivered == 2
    hook.answer = 200
    for _ in range(2):
        assert nights.sweep(**settings).sweep.undelivered == 0

    first, second = hook.received
    assert first.startswith("Regression. Failing on develop: conv, gemm.") and broke in first
    assert "&lt;!channel&gt; $(touch pwned) &amp; more" in first
    assert second.startswith("Fixed") and fixed in second
    changes = map(json.loads, heard.read_text().splitlines())
    assert [(each["culprit"], len(each["cases"])) for each in changes] == [(broke, 2), (fixed, 2)]


def test_changes_that_waited_are_not_merged_across_sweeps(nights, hook, tmp_path):
    nights.add("pass")
    nights.sweep()
    for code, hook.answer in [(1, 500), (0, 500), (1, 200)]:
        nights.case("conv", before=f"exit {code};")
        nights.sweep(webhook=hook.url)
    assert [text.split()[0] for text in hook.received] == ["Failing", "Fixed", "Failing"]


def test_a_cases_last_change_is_told_last(nights, cli):
    nights.case("add", file="other")
    nights.repo.commit({"state": "layout", "other": "pass", "n": "0"})
    nights.sweep()
    fixed = nights.repo.commit({"state": "pass"})
    broke = nights.repo.commit({"state": "stride", "other": "stride"})
    summary = nights.sweep()
    assert told(summary) == [("fixed", fixed), ("broke", broke)]
    assert f"mgx-bisect report {summary.changes[1].cases[0].run}\n" in cli("status").out


def test_a_printed_token_stays_out_of_the_progress_lines_and_the_pages(nights, cli, monkeypatch):
    nights.case("conv", before="grep -q pass built || { echo error: $MY_TOKEN is bad; exit 1; };")
    monkeypatch.setenv("MY_TOKEN", "hunter-hunter")
    for state in ("pass", "layout"):
        nights.add(state)
        done = cli("sweep", *nights.flags)
    assert "REDACTED is bad" in done.err and "hunter" not in done.out + done.err
    pages = "".join(path.read_text() for path in nights.home.data.glob("dashboard/**/*.html"))
    assert "error: REDACTED is bad" in pages and "hunter" not in pages


def test_secrets_reach_no_log_or_report(nights, hook, cli, monkeypatch):
    monkeypatch.setenv("MGX_BISECT_WEBHOOK", hook.url)
    nights.case("conv", before="env;")
    hook.answer, shown = 403, ""
    for state in ("pass", "layout"):
        nights.add(state)
        notify = ["--on-change", f"echo {SECRET} >&2; false"]
        done = cli("sweep", *nights.flags, *notify)
        shown += done.out + done.err
    assert "The webhook failed: it answered HTTP 403" in shown
    assert "The command failed: it ended with exit 1" in shown
    assert SECRET not in shown
    files = [path for path in nights.home.data.rglob("*") if path.is_file()]
    assert any(b"MGX_COMMIT=" in path.read_bytes() for path in files)
    assert not any(SECRET.encode() in path.read_bytes() for path in files)


def test_a_second_sweep_leaves_and_a_killed_one_loses_nothing(nights, cli, tmp_path):
    nights.add("pass")
    cli("sweep", *nights.flags, "--branch", "develop", code=0)
    broke = nights.add("pass", "layout")[1]
    waiting, heard = tmp_path / "waiting", tmp_path / "heard"
    stall = f"touch {waiting}; while kill -0 $PPID; do sleep 0.1; done"
    command = [sys.executable, "-m", "mgx_bisect", "sweep", *map(str, nights.flags)]
    with subprocess.Popen([*command, "--on-change", stall], stderr=subprocess.DEVNULL) as first:
        try:
            wait_for(waiting.exists)
            second = cli("sweep", *nights.flags, code=3)
            assert f"Another sweep is already running in {nights.home.data}" in second.err
            assert f"process {first.pid}" in second.err
        finally:
            first.kill()
    summary = nights.sweep(on_change=f"cat >> {heard}")
    assert (told(summary), summary.exit_code) == ([("broke", broke)], 1)
    assert told(nights.sweep(on_change=f"cat >> {heard}")) == []
    assert json.loads(heard.read_text())["culprit"] == broke


def test_status_shows_the_same_state_and_text_stays_text(nights, cli):
    assert "No sweep has run yet" in cli("status", code=0).out
    nights.case("[bold]gemm", before="true;")
    nights.add("pass")
    nights.sweep()
    broke = nights.repo.commit({"state": "layout"}, "[red]Fuse\x1b]0;title\x07 more[/red]")
    summary = nights.sweep()
    shown = cli("status", code=0).out
    assert "[red]Fuse more[/red]" in shown and "\x1b" not in shown
    row = next(line.split() for line in shown.splitlines() if line.startswith("[bold]gemm"))
    assert row[:5] == ["[bold]gemm", "newly", "failing", row[3], broke[:10]]
    assert cli("status", "--json").json["branches"] == summary.model_dump(mode="json")["branches"]


def test_settings_come_from_the_file_then_the_environment_then_flags(tmp_path, monkeypatch):
    (tmp_path / "cases").mkdir()
    file = tmp_path / "sweep.toml"
    lines = ["branches = 'develop'", "cases = ['cases', 'llama-reshape']", "budget = '1h 30min'"]
    lines += ["since = 2025-06-30", "jobs = 2", "webhook = 'https://example.invalid/file'"]
    file.write_bytes(b"\xef\xbb\xbf" + "\r\n".join(lines).encode())
    monkeypatch.setenv("MGX_BISECT_WEBHOOK", "https://example.invalid/env")
    settings = load(file, {"jobs": 4})
    assert settings.cases == (str(tmp_path / "cases"), "llama-reshape")
    assert (settings.branches, settings.since) == (("develop",), "2025-06-30")
    assert (settings.budget, settings.jobs) == (5400, 4)
    assert settings.webhook.get_secret_value() == "https://example.invalid/env"


def test_a_gpus_index_needs_no_quotes(tmp_path):
    (tmp_path / "sweep.toml").write_text("gpus = [0, 'gfx942']")
    assert load(tmp_path / "sweep.toml", {}).gpus == ("0", "gfx942")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("branch = 'develop'", "nearest valid choice is 'branches'"),
        ("budget = 6", "with its unit"),
        ("budget = '0h'", "greater than 0"),
        ("version = 2", "'version'"),
        ("targets = 'cpu'", "'host' or 'gpu'"),
        (f"webhook = 'ftp://example.invalid/{SECRET}'", "http or https URL"),
        (f"webhook = 'https://example.invalid/{SECRET}\nrepo = 'x'", "not valid TOML.*line 1"),
        ("", "no settings in it"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, message):
    (tmp_path / "sweep.toml").write_text(text)
    with pytest.raises(BadInputError, match=message) as raised:
        load(tmp_path / "sweep.toml", {})
    assert SECRET not in str(raised.value)
