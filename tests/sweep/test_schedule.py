import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support import need

from mgx_bisect.sweep import schedule

AWKWARD = ["--branch", "a b'c\"d%e\\%f\\\\$HOME`id`;#${{ x }}", "--budget", "6h"]


@pytest.fixture
def plan(tmp_path):
    """In place of the sweep, it prints what it was given."""
    (folder := tmp_path / "50% of 'it'").mkdir()
    code = "import json, os, sys; print(json.dumps([os.getcwd(), os.environ['V'], *sys.argv[2:]]))"
    program, log = [sys.executable, "-c", code], tmp_path / "100%.log"
    return schedule.Schedule("nightly", 2, 30, program, AWKWARD, folder, {"V": "%h $x"}, log)


@pytest.fixture
def stand_ins(tmp_path):
    """A crontab and a systemctl that touch nothing outside the test's folder."""
    scripts = {
        "crontab": f'cd {tmp_path}; [ "$1" = - ] && exec cat > table\n'
        "[ -e locked ] && echo 'not allowed' >&2 && exit 1\n"
        "cat table 2>/dev/null || { echo 'no crontab for you' >&2; exit 1; }",
        "systemctl": f'echo "$@" >> {tmp_path}/calls',
    }
    (folder := tmp_path / "bin").mkdir()
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{os.defpath}", "XDG_CONFIG_HOME": str(tmp_path / "config")}


def test_a_cron_line_passes_its_words_on_unchanged(plan):
    *when, command = schedule.cron_line(plan).split(" ", 5)
    assert when == ["30", "2", "*", "*", "*"]
    assert not re.search(r"(?<!\\)%", command)
    subprocess.run(["sh", "-c", re.sub(r"\\([%\\])", r"\1", command)], check=True)  # as cron does
    assert json.loads(plan.log.read_text()) == [str(plan.folder), "%h $x", *AWKWARD]


def test_systemd_accepts_the_units_and_reads_their_words_as_meant(plan, tmp_path):
    need(shutil.which("systemd-analyze"), "needs systemd-analyze")
    for name, text in schedule.units(replace(plan, program=["sweeper"])).items():
        (tmp_path / name).write_text(text)
    verify = ["systemd-analyze", "verify", "--man=no", "nightly.service", "nightly.timer"]
    done = subprocess.run(verify, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    env = os.environ | {"SYSTEMD_LOG_LEVEL": "debug"}
    dump = subprocess.run(verify, cwd=tmp_path, capture_output=True, text=True, env=env).stdout
    assert "Environment: V=%h $x" in dump and "02:30:00" in dump
    words = re.search(r"Command Line: (.*)", dump)[1]
    split = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {words}"], text=True)
    # $$ becomes $ only when the command is started.
    assert split.replace("$$", "$").splitlines()[2:] == [
        str(plan.folder),
        "sweeper",
        "sweep",
        *AWKWARD,
    ]


def test_actionlint_accepts_the_workflow(cli):
    need(shutil.which("actionlint"), "needs actionlint")
    env = {"CXXFLAGS": "-DA='\"${{ x }}\"' #: \\"}
    workflow = cli("schedule", "github", "--at", "23:05", "--", *AWKWARD, env=env, code=0).out
    lint = ["actionlint", "-shellcheck=", "-"]
    done = subprocess.run(lint, input=workflow, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
    assert '"5 23 * * *"' in workflow
    words = re.search(r"mgx-bisect sweep (.*)", workflow)[1]
    split = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {words}"], text=True)
    assert split.splitlines() == AWKWARD


def test_a_workflow_has_the_runners_folders_in_place_of_yours(cli, tmp_path, monkeypatch):
    (clone := tmp_path / "someone/clone/.git").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "someone"))
    monkeypatch.setenv("CMAKE_PREFIX_PATH", f"{tmp_path}/someone/my deps")
    flags = ["--cases", clone.with_name("cases"), "--repo", tmp_path / "someone/other"]
    workflow = cli("schedule", "github", "--", *flags, cwd=clone.parent, code=0).out
    assert str(tmp_path) not in workflow
    line = re.search(r".*mgx-bisect sweep .*", workflow)[0]
    script = f'mgx-bisect() {{ echo "$CMAKE_PREFIX_PATH $*"; }}\n{line}'
    env = {"HOME": "/h", "GITHUB_WORKSPACE": "/w", "PATH": os.defpath}
    said = subprocess.check_output(["bash", "-c", script], env=env, text=True)
    assert said == "/h/my deps sweep --cases /w/cases --repo /h/other\n"


def test_installing_a_cron_line_replaces_only_its_own(cli, stand_ins, tmp_path):
    table = tmp_path / "table"
    cli("schedule", "cron", "--install", env=stand_ins, code=0)
    table.write_bytes(b"0 1 * * * backup caf\xe9\n" + table.read_bytes())
    cli("schedule", "cron", "--install", "--at", "3:15", env=stand_ins, code=0)
    other, own = (before := table.read_bytes()).splitlines()
    assert other == b"0 1 * * * backup caf\xe9" and own.startswith(b"15 3 * * * cd ")

    (tmp_path / "locked").touch()
    assert "not allowed" in cli("schedule", "cron", "--install", env=stand_ins, code=3).err
    assert table.read_bytes() == before


@pytest.mark.parametrize("kind", ["systemd", "cron"])
def test_only_the_schedule_of_the_same_sweep_is_replaced(
    cli, home, stand_ins, tmp_path, monkeypatch, kind
):
    for name, value in stand_ins.items():
        monkeypatch.setenv(name, value)
    unit = "config/systemd/user/mgx-bisect-sweep.service"
    installed = tmp_path / ("table" if kind == "cron" else unit)

    def install(repo, *flags, sweep=(), code=0):
        (tmp_path / repo).mkdir(exist_ok=True)
        words = ["schedule", kind, "--install", *flags, "--", "--repo", ".", *sweep]
        return cli(*words, cwd=tmp_path / repo, code=code).err

    install("first")
    shutil.rmtree(home.data / "written")  # as an earlier release left it
    assert "another --name" in install("second", code=2)
    install("first", "--at", "3:00")
    install("first", sweep=["--budget", "6h"])
    before = installed.read_text()
    assert "6h" in before
    assert "another --name" in install("second", code=2)
    assert "another --name" in install("first", sweep=["--branch", "other"], code=2)
    assert installed.read_text() == before

    installed.write_text(edited := before.replace("6h", "7h"))
    install("first", code=2)
    kept = install("second", "--force").split()[-1]
    assert "second" in installed.read_text() and Path(kept).read_text() == edited


def test_a_schedule_keeps_the_choice_of_gpus_and_says_that_it_drops_a_webhook(cli):
    env = {"ROCR_VISIBLE_DEVICES": "1", "MGX_BISECT_WEBHOOK": "https://example.invalid/s3cr3t"}
    done = cli("schedule", env=env, code=0)
    assert "ROCR_VISIBLE_DEVICES=1" in done.out and "will post nothing" in done.err
    assert "s3cr3t" not in done.out + done.err


@pytest.mark.parametrize("kind", ["systemd", "cron", "github"])
def test_a_schedule_keeps_the_toolchain_and_no_secret(cli, monkeypatch, kind):
    kept = {"CXX": "clang++-19", "CMAKE_PREFIX_PATH": "/opt/deps", "CMAKE_GENERATOR": "Ninja"}
    kept |= {"MGX_BISECT_WITHOUT": "slices", "ROCR_VISIBLE_DEVICES": "", "MODELS": "/data"}
    secrets = {"MIGRAPHX_TOKEN": "s3cr3t", "CCACHE_REMOTE_STORAGE": "redis://me:s3cr3t@cache"}
    secrets |= {"CXXFLAGS": "-DAPI_KEY=s3cr3t"}
    for name, value in (kept | secrets | {"UNRELATED": "s3cr3t", "PATH": os.defpath}).items():
        monkeypatch.setenv(name, value)
    done = cli("schedule", kind, "--keep", "MODELS", code=0)
    for name, value in kept.items():
        assert (f'{name}: "{value}"' if kind == "github" else f"{name}={value}") in done.out
    assert (os.defpath in done.out) is (kind != "github")
    assert all(name in done.err for name in secrets) and "s3cr3t" not in done.out + done.err
    assert "may hold a secret" in cli("schedule", kind, "--keep", "MIGRAPHX_TOKEN", code=2).err


def test_installing_a_timer(cli, stand_ins, tmp_path):
    (tmp_path / "sweep.toml").write_text("budget = '6h'")
    cli("schedule", "--install", "--config", "sweep.toml", env=stand_ins, cwd=tmp_path, code=0)
    service = (tmp_path / "config/systemd/user/mgx-bisect-sweep.service").read_text()
    assert f'"-C" "{tmp_path}"' in service and '"sweep" "--config" "sweep.toml"' in service
    assert (tmp_path / "calls").read_text().splitlines() == [
        "--user daemon-reload",
        "--user enable --now mgx-bisect-sweep.timer",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--at", "25:00"], "24-hour clock"),
        (["--keep", "NEVER_SET"], "a variable that is set"),
        (["cron", "--", "--on-change", "post --token 0123456789"], "not a safe place"),
        (["github", "--", "--on-change", "post --token abcdef123456"], "not a safe place"),
        (["--name", "../x"], "--name takes"),
        (["--config", "missing.toml"], "missing.toml is not there"),
        (["cron", "--", "--cases", "nowhere"], "neither a folder nor a stored case"),
        (["cron", "--", "--brnch", "x"], "--brnch"),
        (["cron", "--", "--budget", "soon"], "with its unit"),
        (["cron", "--", "--branch", "a\n* * * * * b"], "control character"),
        (["cron", "--", "--webhook", "https://example.invalid/x"], "not a safe place"),
        (["cron", "--", "--repo", "https://me:pw@example.invalid/x"], "not a safe place"),
    ],
)
def test_a_mistake_is_refused_now_and_not_at_night(cli, arguments, message):
    assert message in cli("schedule", *arguments, code=2).err
