"""A modelled clock for real processes, so that a timing does not depend on this machine's load.

Each program that costs time is replaced by `charged.c`, which asks the clock and waits. Time passes
only while every process waits. The waiting commands then share the cores, as a scheduler would have
them, until one has had its seconds. That one then really runs, in no modelled time.
"""

import os
import select
import socket
import struct
import subprocess
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

NICE_SHARE = 15 / 1024  # Linux's weight for nice 19, against that for nice 0
BACKGROUND = "MODELLED_NICE"  # a variable, since a process that is really nice would hardly run
POLLING_SECONDS = 0.12  # in which the tool notices a free lock or a cancelled probe
HERE = Path(__file__).parent


@dataclass
class Job:
    what: str
    left: float
    argv: list[str]
    share: float
    since: float


def now(folder):
    return struct.unpack("d", (folder / "now").read_bytes())[0]


def _speeds(jobs, cores):
    """Cores for each job, by its share, and never more than one."""
    speeds, shares = {}, sum(job.share for job in jobs.values())
    for key, job in sorted(jobs.items(), key=lambda item: -item[1].share):
        speeds[key] = min(1.0, cores * job.share / shares)
        cores, shares = cores - speeds[key], shares - job.share
    return speeds


def _read(path):
    file = os.open(path, os.O_RDONLY)
    try:
        return os.read(file, 4096)
    finally:
        os.close(file)


def _is_busy(task):
    return _read(f"{task}/stat").rpartition(b") ")[2][:1] != b"S"


class Clock:
    """`price(argv, cwd, env)` gives a command's kind, its seconds, and what to run in its place."""

    def __init__(self, folder, programs, price, cores=2):
        self.folder = folder
        self.price = price
        self.cores = cores
        self.jobs = {}
        self.now = 0.0
        self.spent = []
        self._cpu = 0.0
        self._busy = None
        (folder / "bin").mkdir(parents=True)
        names = (f'-DSOCKET="{folder}/socket"', f'-DNOW="{folder}/now"', "-w")
        for source, *how in (("charged", "-static"), ("ninja_time", "-shared", "-fPIC")):
            command = ["cc", *names, *how, HERE / f"{source}.c", "-o", folder / source]
            subprocess.run(command, check=True)
        for name in programs:
            os.link(folder / "charged", folder / "bin" / name)
        self._file = os.open(folder / "now", os.O_WRONLY | os.O_CREAT)
        self._pass(0.0, {})
        self._listener = socket.create_server(
            str(folder / "socket"), family=socket.AF_UNIX, backlog=1024
        )

    def run(self, argv, env):
        """Run a command to its end. Its own process is charged its real CPU time."""
        with subprocess.Popen(argv, env=env) as process, self._listener:
            root, steps, changed = psutil.Process(process.pid), None, 0.0
            while process.poll() is None:
                self._serve(0.002 * max(1, os.getloadavg()[0]) if self.jobs else 0.05)
                if not self.jobs or not (first := self._asleep(root.pid)):
                    continue
                if first[1] != steps:
                    steps, changed = first[1], time.monotonic()
                    beside = any(job.since < self.now for job in self.jobs.values())
                if beside and time.monotonic() < changed + POLLING_SECONDS:
                    continue
                # A process that was seen asleep may since have been woken by one that now sleeps.
                if self._asleep(root.pid) == first and not self._serve(0):
                    self._advance(sum(root.cpu_times()[:2]))
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, argv)

    def profile(self, start, end):
        """Seconds of one core, by what they went to, between two times."""
        totals = Counter()
        for began, seconds, what, cores in self.spent:
            totals[what] += cores * max(0.0, min(end, began + seconds) - max(start, began))
        return +totals

    def _asleep(self, root):
        """The threads of a process and its descendants, and its children, if all of them sleep."""
        with suppress(OSError):  # a process that has just ended
            if self._busy and _is_busy(self._busy):
                return None
        self._busy = None
        tasks, children = [], []
        waiting = [root]
        with suppress(OSError):
            for pid in waiting:
                for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208, for speed
                    tasks.append(task := f"/proc/{pid}/task/{thread}")
                    if _is_busy(task):
                        self._busy = task
                        return None
                    waiting += map(int, _read(f"{task}/children").split())
                children = children or waiting[1:]
            return tasks, children
        return None

    def _serve(self, seconds):
        ready = select.select([self._listener, *self.jobs], [], [], seconds)[0]
        for each in ready:
            if each is not self._listener:  # it was killed
                del self.jobs[each]
                each.close()
                continue
            caller = self._listener.accept()[0]
            pid = struct.unpack("3i", caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            with suppress(psutil.NoSuchProcess, IndexError):
                process = psutil.Process(pid[0])
                env = process.environ()
                share = NICE_SHARE if BACKGROUND in env else 1.0
                priced = self.price(process.cmdline(), Path(process.cwd()), env)
                self.jobs[caller] = Job(*priced, share, self.now)
                self._release()
        return ready

    def _advance(self, cpu):
        own, self._cpu = cpu - self._cpu, cpu
        if len(self.jobs) == 1 and next(iter(self.jobs.values())).since == self.now:
            self._pass(own, {"the tool itself": 1.0})  # nothing ran beside it
        elif own:
            self.jobs[next(iter(self.jobs))].left += own
        speeds = _speeds(self.jobs, self.cores)
        seconds = min(job.left / speeds[key] for key, job in self.jobs.items())
        cores = Counter()
        for key, job in self.jobs.items():
            job.left -= seconds * speeds[key]
            what = f"{job.what} (in the background)" if job.share < 1 else job.what
            cores[what] += speeds[key]
        self._pass(seconds, cores)
        self._release()

    def _pass(self, seconds, cores):
        cores = {**cores, "idle": self.cores - sum(cores.values())}
        self.spent += [(self.now, seconds, what, used) for what, used in cores.items()]
        self.now += seconds
        os.pwrite(self._file, struct.pack("d", self.now), 0)

    def _release(self):
        for caller in [key for key, job in self.jobs.items() if job.left < 1e-9]:
            with caller, suppress(BrokenPipeError):
                caller.sendall("".join(f"{w}\0" for w in self.jobs.pop(caller).argv).encode())
