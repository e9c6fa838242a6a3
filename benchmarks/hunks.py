"""Times `explain --hunks` on a culprit of 32 hunks that need each other, with real builds.

    python benchmarks/hunks.py [CAUSE...]

To time another version of the tool, put its `src` on PYTHONPATH.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import Repo, tangled_commit

from mgx_bisect import explain_culprit, find_culprit
from mgx_bisect.lab.local import LocalLab


def measure(folder: Path, cause: str) -> str:
    os.environ["MGX_BISECT_HOME"] = str(folder / "home")
    result = find_culprit(**tangled_commit.create(Repo(folder / "repo"), folder / "case", cause))
    tries, observe = [], LocalLab.observe

    def counted(lab, probe, context):
        seen = observe(lab, probe, context)
        if probe.spec.patches and probe.spec.commit == result.parent:
            tries.append((probe.spec.patches, seen))
        return seen

    began, before = time.monotonic(), sum(os.times()[:4])
    with patch.object(LocalLab, "observe", counted):
        hunks = explain_culprit(hunks=True).hunks
    cells = [
        cause,
        f"{len(hunks.needed)} of {hunks.total}" + ("" if hunks.complete else ", incomplete"),
        len({patches for patches, _ in tries}),
        len({patches for patches, seen in tries if seen.stage != "run"}),
        sum(seen.build != "slice" for _, seen in tries),
        f"{time.monotonic() - began:.0f}",
        f"{sum(os.times()[:4]) - before:.0f}",
    ]
    return f"| {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    print("| Cause | Hunks left | Sets | Did not build | Whole builds | Seconds | CPU seconds |")
    for name in sys.argv[1:] or tangled_commit.CAUSES:
        with tempfile.TemporaryDirectory() as scratch:
            print(measure(Path(scratch), name), flush=True)
