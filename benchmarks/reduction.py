"""`reduce` beside NVIDIA Polygraphy's `debug reduce`, where MIGraphX 7.1.1 is installed.

Usage: python benchmarks/reduction.py POLYGRAPHY MINILM.onnx [MODEL ...]

POLYGRAPHY is the program in a virtual environment that has polygraphy, onnx, onnx-graphsurgeon,
onnxruntime and sympy. MINILM.onnx is onnx/model.onnx of Xenova/all-MiniLM-L6-v2.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import onnx
from reduction_models import FUSION, fusion, transformer

TOOL = str(Path(sys.executable).with_name("mgx-bisect"))
PASSES = ["-p", "fuse_pointwise", "-p", "fuse_reduce"]


@dataclass
class Cost:
    """Of commands and all their children."""

    folder: Path
    wall: float = 0
    cpu: float = 0

    def run(self, *command):
        before, began = _cpu_seconds(), time.perf_counter()
        env = os.environ | {"MGX_BISECT_HOME": str(self.folder / "home")}
        output = subprocess.run(
            command, cwd=self.folder, env=env, capture_output=True, text=True, check=True
        ).stdout
        self.wall += time.perf_counter() - began
        self.cpu += _cpu_seconds() - before
        return output


def _cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def row(name, tool, model, tries, cost):
    print(
        f"| {name} | {tool} | {len(model.graph.node)} | {model.ByteSize():,} | {tries} "
        f"| {cost.cpu:.1f} | {cost.wall:.1f} |",
        flush=True,
    )


def ours(name, folder):
    command = " ".join(["migraphx-driver read model.onnx", *PASSES])
    Cost(folder).run(TOOL, "case", "add", "large", command, "--expect", FUSION)
    cost, prefix = Cost(folder), Path(shutil.which("migraphx-driver")).parent.parent
    found = json.loads(cost.run(TOOL, "reduce", "large", "--prefix", prefix, "--no-test", "--json"))
    # Polygraphy runs neither the original nor its result, and those three runs count here.
    runs = found["tries"] + 3
    row(name, "mgx-bisect", onnx.parser.parse_model(found["listing"]), runs, cost)


def theirs(name, folder, polygraphy):
    """Bisection, and then the linear mode on its result, as Polygraphy's help advises."""
    cost, tries, source = Cost(folder), 0, "model.onnx"
    check = ["--check", "migraphx-driver", "read", "polygraphy_debug.onnx", *PASSES]
    for mode, tool in (("bisect", "Polygraphy, bisect"), ("linear", "Polygraphy, then linear")):
        options = ["--mode", mode, "--output", f"{mode}.onnx", "--fail-regex", FUSION]
        output = cost.run(polygraphy, "debug", "reduce", source, *options, *check)
        tries, source = tries + output.count("Running check"), f"{mode}.onnx"
        row(name, tool, onnx.load(folder / source), tries, cost)


def main(polygraphy, minilm, *chosen):
    models = {
        "blocks": fusion,
        "spread": lambda: fusion(at=40, padding=24),
        "transformer": lambda: transformer(Path(minilm)),
    }
    print("| Model | Tool | Nodes left | Bytes | Runs | CPU seconds | Wall seconds |")
    for name in chosen or models:
        model = models[name]()
        title = f"{name}, {len(model.graph.node)} nodes"
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, Path(folder) / "model.onnx")
            ours(title, Path(folder))
            theirs(title, Path(folder), polygraphy)
    print(f"Load: {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main(*sys.argv[1:])
