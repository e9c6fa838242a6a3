"""Real builds of the practice compiler: `mgx-bisect run` beside `git bisect run`, caches cold.

The compiler is padded until the case's slice is about a fifth of its core library, as in MIGraphX.
Usage: python benchmarks/real_builds.py [PADDING]
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mgx_bisect import practice
from mgx_bisect.builders.local import Host
from mgx_bisect.home import Home
from mgx_bisect.result import Settings
from mgx_bisect.runs.run import run
from mgx_bisect.runs.watcher import Watcher

# What a competent user writes: Ninja, ccache, the tool's own flags, and only the core library.
# The other failure in this history is skipped, as the tool skips it.
TEST = """
cmake -G Ninja -S . -B ../build -DCMAKE_BUILD_TYPE=Release '-DCMAKE_CXX_FLAGS_RELEASE=-O0 -DNDEBUG -w' \
    -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DMIGRAPHX_ENABLE_PYTHON=Off -DBUILD_TESTING=Off || exit 125
ninja -C ../build -j "$(nproc)" migraphx || exit 125
ccache c++ -std=c++17 -DNDEBUG -DMIGRAPHX_HAS_EXECUTORS=0 -Isrc/include -I../build/src/include \
    -c "$0" -o ../repro.o && c++ ../repro.o -L../build/lib -lmigraphx -o ../repro || exit 125
LD_LIBRARY_PATH=../build/lib ../repro > ../output 2>&1 && exit 0
grep -q 'pointwise: Dimensions do not match' ../output && exit 1
exit 125
"""


def git_bisect(made, folder):
    env = {**Host().env, "CCACHE_DIR": str(folder / "ccache"), "HOME": str(folder)}
    subprocess.run(["git", "clone", "-q", made.repo, folder / "source"], check=True)

    def call(*command):
        return subprocess.run(command, cwd=folder / "source", env=env, capture_output=True)

    test = ("sh", "-c", TEST, made.cases / "practice-fusion" / "repro.cpp")
    began = time.perf_counter()
    for end, code in (("develop", 1), ("rocm-0.1.0", 0)):
        call("git", "checkout", "-q", end)
        assert call(*test).returncode == code
    call("git", "bisect", "start", "develop", "rocm-0.1.0")
    output = call("git", "bisect", "run", *test).stdout.decode()
    assert f"{made.planted['fusion']} is the first" in output, output[-2000:]
    return time.perf_counter() - began


class Stopwatch(Watcher):
    provisional = None

    def say(self, text):
        if text.startswith("Provisional"):
            self.provisional = time.perf_counter()


def mgx_bisect(made, folder):
    case = made.cases / "practice-fusion"
    settings = Settings(case=str(case), repo=str(made.repo), builder="local")
    stopwatch, began = Stopwatch(), time.perf_counter()
    result = run(settings, Home.at(folder), stopwatch)
    assert result.culprit == made.planted["fusion"] and not result.provisional
    return stopwatch.provisional - began, time.perf_counter() - began


def main(folder, padding):
    if not shutil.which("ccache"):
        sys.exit("The baseline needs ccache.")
    made = practice.create(folder / "practice", bulk=padding)
    baseline = git_bisect(made, folder / "git")
    provisional, confirmed = mgx_bisect(made, folder / "home")
    print(f"{len(os.sched_getaffinity(0))} cores; git bisect run: {baseline:.0f} s")
    print(f"provisional answer: {provisional:.0f} s, {baseline / provisional:.1f}x")
    print(f"confirmed answer:   {confirmed:.0f} s, {baseline / confirmed:.1f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 18)
