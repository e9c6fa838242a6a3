"""Helpers that tests share."""

import os
import subprocess
import time

import pytest

BASE_IMAGE = "mgx-bisect-test/debian:13"
MIGRAPHX_IMAGE = "mgx-bisect-test/migraphx:7.1.1"
GAP = "#\n" * 8


def need(condition, reason):
    """Skip for want of something outside the project. In CI that is a failure."""
    if not condition:
        (pytest.fail if os.environ.get("MGX_BISECT_NO_SKIPS") else pytest.skip)(reason)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "what the test waits for never happened"
        time.sleep(0.02)


def write_case(folder, toml, **files):
    """A case folder. `repro_cpp=...` writes repro.cpp."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "case.toml").write_text(toml)
    for name, content in files.items():
        (folder / ".".join(name.rsplit("_", 1))).write_text(content)
    return folder


def spaced(*lines):
    """Each line is a hunk of its own when it changes, at line 1, 10, 19 and so on."""
    return GAP.join(f"{line}\n" for line in lines)


class Repo:
    """A real git repository with a work tree, on the branch `develop`."""

    def __init__(self, path):
        self.path = path
        self._made = 0
        path.mkdir(parents=True)
        self.git("init", "-q", "-b", "develop")

    def __str__(self):
        return str(self.path)

    def git(self, *args):
        moment = f"{1700000000 + self._made * 86400} +0000"
        env = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            env |= {f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@example.invalid"}
            env |= {f"GIT_{role}_DATE": moment}
        command = ["git", "-C", str(self.path), *args]
        return subprocess.check_output(command, env=os.environ | env, text=True).strip()

    def commit(self, files=None, subject=None):
        """Writes the files, or deletes those given as None. Commits are a day apart."""
        self._made += 1
        for name, content in (files or {"docs/log": f"{self._made}\n"}).items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if content is None else path.write_text(content)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject or f"Change (#{self._made})")
        return self.git("rev-parse", "HEAD")

    def states(self, states):
        """One commit for each state, which it holds in the file `state`."""
        return [self.commit({"state": f"{s}\n", "n": f"{self._made}\n"}) for s in states]
