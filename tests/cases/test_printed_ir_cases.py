"""Printed IR as a case's model, up to the command that would be run."""

import json

import pytest
from support import write_case
from typer.testing import CliRunner

from mgx_bisect.cases.case import load
from mgx_bisect.cli import app
from mgx_bisect.errors import BadInputError
from mgx_bisect.migraphx.models.passes import Pass

IR = """\
ids = @param:ids -> int64_type, {2}, {1}
@1 = @literal{ ... } -> float_type, {5, 4}, {4, 1}
@2 = gather[axis=0](@1,ids) -> float_type, {2, 4}, {4, 1}
@3 = pointwise(@2,@2), [main:pointwise0] -> float_type, {2, 4}, {4, 1}
"""


@pytest.fixture
def select(home, tmp_path):
    def run(keys):
        toml = f"[host]\nfiles.model.path = 'ir.txt'\n{keys}"
        return load(write_case(tmp_path / "case", toml, ir_txt=IR)).select()

    return run


@pytest.fixture
def add(home, tmp_path):
    def run(text, *flags, code=0):
        (tmp_path / "ir.txt").write_text(text, encoding="utf-16")  # as PowerShell saves it
        arguments = ["case", "add", "new", str(tmp_path / "ir.txt"), "--force", "--json", *flags]
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert done.exit_code == code, done.output
        return json.loads(done.stdout)

    return run


def test_adding_a_case_says_what_was_invented(add):
    said = str(add(IR, "--passes", "fuse_pointwise,fuse_reduce"))
    assert "values of 1 literal (20 numbers), so they are invented" in said
    assert "partly compiled" not in said and "partly compiled" in str(add(IR))


def test_lowered_ir_is_refused(add):
    error = add(IR.replace("gather", "gpu::gather"), code=2)["error"]
    assert "line 3: gpu::gather shows that the IR is already lowered" in error


def test_ir_that_computes_nothing_is_refused(add):
    assert "nothing to test" in add(IR.partition("@2 =")[0], code=2)["error"]


def test_only_what_is_compiled_is_taken_apart(select, home):
    def operators(keys):
        case = select(keys)
        return case.form.operators(case.files(home))

    assert operators("kind = 'passes'\npasses = ['fuse_reduce']") == ["add", "gather", "pointwise"]
    assert operators("kind = 'interface'") == ["add", "gather"]


def test_an_input_that_is_an_index_stays_in_range(select, home):
    case = select("kind = 'compile'")
    assert case.form.implied(case.files(home)) == ["below=5@ids"]


def test_a_driver_case_keeps_its_meaning(select):
    args = "['--fp16', '-p', 'fuse_reduce', '--fill1', 'ids', '--enable-offload-copy', '-n', '3']"
    form = select(f"kind = 'driver'\naction = 'perf'\nargs = {args}").form
    assert (form.kind, form.action, form.precision) == ("compile", "run", "fp16")
    assert (form.passes, form.fill, form.offload_copy) == (("fuse_reduce",), {"ids": 1}, True)
    with pytest.raises(BadInputError, match="--trim does not apply to printed IR"):
        select("kind = 'driver'\nargs = ['--trim', '2']")


def test_passes_of_a_lowered_program_are_known():
    names = "eliminate_concat adjust_allocation preallocate_param replace_allocate schedule"
    assert all(Pass.parse(name).of_target for name in names.split())
    assert "migraphx::autocast_fp8_pass p{}" in Pass.parse("autocast_fp8").expression
