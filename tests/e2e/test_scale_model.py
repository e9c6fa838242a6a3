"""The clock and the prices on which benchmarks/real_builds.py rests."""

import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))

from scale_model import costs
from scale_model.clock import BACKGROUND, Clock


@pytest.mark.parametrize(
    ("script", "seconds"),
    [
        ("work 100; work 50", 150),
        ("work 100 & work 50; wait", 100),
        ("work 100 & work 100 & work 100; wait", 150),
        (f"{BACKGROUND}=1 work 30 & work 100 & work 100; wait", 129.3),
    ],
)
def test_commands_share_two_cores_and_background_work_waits(tmp_path, script, seconds):
    clock = Clock(tmp_path, ["work"], lambda argv, *_: ("work", float(argv[1]), ["true"]))
    clock.run(["sh", "-c", script], {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"})
    assert clock.now == pytest.approx(seconds, abs=0.5)


def test_a_machine_with_more_cores_runs_more_at_once(tmp_path):
    clock = Clock(tmp_path, ["work"], lambda argv, *_: ("work", float(argv[1]), ["true"]), cores=32)
    script = "for i in $(seq 48); do work 100 & done; wait"
    clock.run(["sh", "-c", script], {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"})
    assert clock.now == pytest.approx(150, abs=0.5)


@pytest.mark.parametrize(
    ("kind", "sources", "one_by_one", "precompiling_saves", "as_one_unit"),
    [
        ("core", 8, 27.0, 0, 13.3),
        ("core", 40, 150, 0, 43),
        ("operator", 12, 55.5, 0.93, 28.8),
        ("parser", 12, 45.0, 1.14, 6.5),
    ],
)
def test_a_bundle_costs_what_it_did_on_upstream(
    kind, sources, one_by_one, precompiling_saves, as_one_unit
):
    members = [(kind, one_by_one / sources)] * sources
    assert costs.unit_seconds(members, precompiling_saves) == pytest.approx(as_one_unit, rel=0.05)
