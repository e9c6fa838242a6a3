"""What --jobs gains, here and through Dask. Usage: python benchmarks/parallel.py [SECONDS]

Each build only sleeps, for SECONDS. A search is timed whole, from the command's start to its end.
The searches for different culprits run side by side, each with its own home, scheduler and workers,
which can only add to the overhead of each.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from overhead import TOOL

from mgx_bisect.git import import_history

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.hosts import Hosts

COMMITS = 1000
CULPRITS = (137, 562, 911)
TARGETS = {1: 1.0, 3: 1.7, 7: 2.2}


def numbered_history(path):
    """One small file, so that a checkout costs nothing beside the build."""
    commit = "commit refs/heads/develop\nmark :{0}\ncommitter T <t@example.invalid> {0} +0000\n"
    commit += "data 0\nM 100644 inline number\ndata 4\n{0:4}\n"
    stream = "".join(map(commit.format, range(1, COMMITS + 1)))
    return import_history(path, stream.encode(), "develop")


def search(home, repo, shas, culprit, seconds, flags):
    test = f"[ $(cat number) -lt {culprit} ]"
    ends = ("--repo", repo, "--good", shas[1], "--bad", shas[COMMITS])
    command = [
        "run",
        *ends,
        "--build",
        f"sleep {seconds}",
        "--json",
        *flags,
        "--",
        "sh",
        "-c",
        test,
    ]
    env = os.environ | {"MGX_BISECT_HOME": str(home)}
    began = time.perf_counter()
    done = subprocess.run([*TOOL, *map(str, command)], env=env, capture_output=True, text=True)
    took = time.perf_counter() - began
    if json.loads(done.stdout).get("culprit") != shas[culprit]:
        sys.exit(f"Wrong answer with {flags}:\n{done.stderr}")
    return took


def searches(folder, repo, shas, seconds, jobs, dask):
    with ExitStack() as held, ThreadPoolExecutor() as pool:
        arguments = []
        for culprit in CULPRITS:
            flags = ["--jobs", jobs]
            if dask:
                hosts = held.enter_context(Hosts(folder / f"hosts-{culprit}"))
                flags += ["--scheduler", hosts.scheduler().workers("one", "two").address]
            arguments.append((folder / f"home-{culprit}", repo, shas, culprit, seconds, flags))
        return list(pool.map(lambda each: search(*each), arguments))


def main(folder, seconds):
    shas = numbered_history(folder / "repo.git")
    print(f"{COMMITS:,} commits, builds of {seconds:g} s, culprits at {CULPRITS}")
    for where in ("local", "Dask"):
        totals = {}
        for jobs, target in TARGETS.items():
            place = folder / f"{where}-{jobs}"
            times = searches(place, folder / "repo.git", shas, seconds, jobs, where == "Dask")
            totals[jobs] = sum(times)
            each = ", ".join(f"{took:.1f}" for took in times)
            gain = f"{totals[1] / totals[jobs]:.2f}x (target {target}x)"
            print(f"{where:5}  --jobs {jobs}: {each} s, {gain}", flush=True)
    print("Every search named the planted commit.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), float(sys.argv[1]) if sys.argv[1:] else 7.0)
