"""A real scheduler and real workers on loopback, each worker with a home of its own."""

import json
import os
import subprocess
import sys

from support import wait_for

# Dask measures itself many times a second, even while it is idle.
_LESS_MONITORING = {
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "60s",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}


class Hosts:
    def __init__(self, folder):
        self.folder = folder
        self.address = None
        self.processes = {}
        folder.mkdir(parents=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            process.kill()
            process.wait()

    def start(self, name, *argv, env=None):
        return self.spawn(name, [sys.executable, *map(str, argv)], env)

    def spawn(self, name, argv, env):
        with (self.folder / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                argv,
                env=os.environ | _LESS_MONITORING | (env or {}),
                stdout=log if name != "client" else subprocess.PIPE,
                stderr=log,
                cwd=self.folder,
            )
        return self.processes[name]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def home(self, name):
        return self.folder / name

    def until(self, condition, name):
        """Wait for something that only a living process can bring about."""

        def happened():
            alive = self.processes[name].poll() is None
            met = condition()
            assert met or alive, self.log(name)
            return met

        wait_for(happened)

    def scheduler(self):
        """It has no mgx-bisect. Started again, it has the address that it had."""
        (bare := self.folder / "bare").mkdir(exist_ok=True)
        (bare / "mgx_bisect.py").write_text("raise ImportError")
        env = {"PYTHONPATH": str(bare)}
        note = self.folder / "scheduler.json"
        note.unlink(missing_ok=True)
        port = self.address.rpartition(":")[2] if self.address else 0
        where = ("--host", "127.0.0.1", "--port", port, "--scheduler-file", note)
        quiet = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        self.start("scheduler", "-m", "dask", "scheduler", *where, *quiet, env=env)
        self.until(lambda: note.exists() and note.read_text().endswith("}"), "scheduler")
        self.address = json.loads(note.read_text())["address"]
        return self

    def worker(self, name, *flags, env=None):
        env = {"MGX_BISECT_HOME": str(self.home(name)), "WORKER": name, **(env or {})}
        env["WORKER_TOKEN"] = f"known-to-{name}"
        self.start(
            name, "-m", "mgx_bisect", "worker", self.address, "--name", name, *flags, env=env
        )

    def joined(self, *names, times=1):
        for name in names:
            self.until(lambda name=name: self.log(name).count("Joined") >= times, name)
        return self

    def workers(self, *names):
        for name in names:
            self.worker(name)
        return self.joined(*names)

    def client(self, *args, env=None):
        """A `run` in the background, in the test's own home."""
        flags = ("--json", *(("--scheduler", self.address) if self.address else ()))
        return self.start("client", "-m", "mgx_bisect", "run", *flags, *args, env=env)

    def outcome(self, code=0):
        client = self.processes["client"]
        out = client.communicate(timeout=600)[0]
        assert client.returncode == code and "Traceback" not in self.log("client"), self.log(
            "client"
        )
        return json.loads(out)
