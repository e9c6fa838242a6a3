"""The virtual GPU runs kernels from the real hipRTC, and says so when it cannot."""

from pathlib import Path

import pytest
from support import write_case

pytestmark = pytest.mark.slow
PROGRAM = Path(__file__).with_name("computed_kernels.cpp")
FORM = "[gpu]\nkind = 'cpp'\nprogram = 'a.cpp'\ntargets = ['migraphx_gpu']"
ALL_RIGHT = ["123 -123 tex 123.00 100%", "0 wrong"]
OUTSIDE = "an illegal memory access was encountered in the kernel"


@pytest.fixture
def replay(cli, migraphx_image, shared_builds, tmp_path):
    """Each case is the program's arguments. One that says it needs values takes a run fewer."""

    def run(*cases, arch="gfx1100", needs="needs = 'values'"):
        folders = [
            write_case(
                tmp_path / "-".join(["case", *case.split()]),
                f"{FORM}\nargs = {case.split()}\n{needs}",
                a_cpp=PROGRAM.read_text(),
            )
            for case in cases
        ]
        where = ("--image", migraphx_image, "--gpu", f"virtual:{arch}")
        return cli("replay", *folders, *where, "--json").json["results"]

    return run


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_each_construct_gives_the_result_of_a_device(replay, arch):
    [seen] = replay("", arch=arch)
    assert seen["output"].splitlines() == ALL_RIGHT
    assert seen["verdict"] == "good"


def test_what_is_not_covered_is_untestable_and_named(replay):
    intrinsic, instruction, machine = seen = replay("uncovered 1", "uncovered 2", "machine_code 0")
    assert {each["verdict"] for each in seen} == {"untestable"}
    assert intrinsic["reason"] == "the virtual GPU does not cover llvm.amdgcn.s.getreg"
    assert instruction["reason"] == "the virtual GPU does not cover the instruction s_sleep 1"
    assert "the kernel places is only machine code" in machine["reason"]


def test_a_fault_is_bad_and_names_the_kernel(replay):
    outside = ("reading 2", "reading 9000000", "writing 3", "writing -9000000")
    *accesses, check = seen = replay(*outside, "asserting 1")
    assert {each["verdict"] for each in seen} == {"bad"}
    for case, each in zip(outside, accesses, strict=True):
        assert f"{OUTSIDE} {case.split()[0]}" in each["output"]
    assert "the check failed" in check["output"]
    assert "a trap was reached in the kernel asserting" in check["output"]


def test_a_missing_barrier_that_shows_in_one_order_is_bad(replay):
    [seen] = replay("racing")
    assert seen["verdict"] == "bad"
    assert any("most likely lacks a barrier" in note for note in seen["notes"])


def test_a_case_that_reads_no_result_computes_nothing(replay):
    [seen] = replay("unread", needs="")
    assert seen["verdict"] == "good" and "gpu values" not in seen["facts"]


def test_damaged_files_in_the_cache_are_made_again(replay, kept_builds):
    def kept():
        return {path: path.read_bytes() for path in kept_builds.glob("**/kernels/*")}

    assert replay("reading 1")[0]["verdict"] == "good"
    intact = kept()
    for index, (path, content) in enumerate(intact.items()):
        path.write_bytes(content[:-100] + b"?" * 100 * (index % 2))
    damaged = kept()
    assert replay("reading 1")[0]["verdict"] == "good"
    assert kept() != damaged
    # Other tests would have to compile their kernels again.
    for path, content in intact.items():
        path.write_bytes(content)
