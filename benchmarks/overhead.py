"""The tool's own time and memory. Usage: python benchmarks/overhead.py"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import skeleton

from mgx_bisect.git import import_history

TOOL = [str(Path(sys.executable).with_name("mgx-bisect"))]


def measure(home, *arguments):
    """Wall seconds, the peak megabytes of the largest process, and stdout."""
    env = os.environ | {"MGX_BISECT_HOME": str(home)}
    began = time.perf_counter()
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*TOOL, *map(str, arguments)], env=env, **quiet) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return time.perf_counter() - began, usage.ru_maxrss / 1024, output


def straight_history(path, commits):
    stream = "".join(
        f"commit refs/heads/develop\nmark :{i}\ncommitter T <t@example.invalid> {i} +0000\n"
        f"data 0\nM 100644 inline src/{i % 500}.cpp\ndata {len(str(i))}\n{i}\n"
        for i in range(1, commits + 1)
    )
    return import_history(path, stream.encode(), "develop")


def main(folder):
    print(f"--help: {median(measure(folder, '--help')[0] for _ in range(11)):.2f} s")

    ends = ("--good", "rocm-6.3.0", "--bad", "develop", "--skip-newest")
    before = 'test "$(git log -1 --format=%ct)" -lt 1750000000'
    run = ("run", "--json", "--repo", skeleton.make(folder), *ends, "--", "sh", "-c", before)
    seconds, _, output = measure(folder / "a", *run)
    probes = json.loads(output)["probes"]
    runs = sum(probe["runs"] for probe in probes)
    print(f"skeleton: {seconds / len(probes):.2f} s a probe ({len(probes)} probes, {runs} runs)")

    marks = straight_history(folder / "long.git", 20_001)
    hints = ("--watch", "src/1*", "--suspect", "src/12.cpp")
    run = ("run", "--dry-run", "--json", "--repo", folder / "long.git", "--good", marks[1], *hints)
    seconds, megabytes, output = measure(folder / "b", *run, "--", "true")
    print(f"planning {json.loads(output)['span']:,} commits: {seconds:.1f} s, {megabytes:.0f} MB")

    noise = "yes 'all is well so far' | head -c 500000000"
    script = f"test -e src/2.cpp || exit 0; {noise}; echo; echo the bug; {noise}; exit 1"
    ends = ("--good", marks[1], "--bad", marks[2], "--expect", "^the bug", "--skip-newest")
    run = ("run", "--json", "--repo", folder / "long.git", *ends, "--", "sh", "-c", script)
    seconds, megabytes, output = measure(folder / "c", *run)
    result = json.loads(output)
    each = seconds / result["probes"][0]["runs"]
    print(f"1 GB of output: {result['status']}, {each:.0f} s a run, {megabytes:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
