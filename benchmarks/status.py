"""How long `mgx-bisect status` takes, start-up included, on 200 cases over 1,000 sweeps.

    python benchmarks/status.py

The history is the generated one of dashboard.py. Each figure is the median of five runs.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from dashboard import generate

from mgx_bisect.home import Home
from mgx_bisect.store.database import Store


def timed(home, *flags):
    command = [sys.executable, "-m", "mgx_bisect", "status", *flags]
    env = os.environ | {"MGX_BISECT_HOME": home, "COLUMNS": "120"}
    began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return time.perf_counter() - began, cpu


def main():
    with tempfile.TemporaryDirectory() as home:
        generate(Store(Home.at(Path(home))))
        for flags in ([], ["--json"]):
            wall, cpu = map(median, zip(*(timed(home, *flags) for _ in range(5)), strict=True))
            print(f"{' '.join(['status', *flags])}: {wall:.2f} s ({cpu:.2f} s CPU)")


if __name__ == "__main__":
    main()
