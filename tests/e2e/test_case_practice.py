"""From a report to its planted commit and pass, on the practice compiler."""

import numpy as np
import pytest
from support.reported_files import ADDED_TEST, negated_sum, save_model

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("warm_home")]


@pytest.fixture
def bisect(cli, practice):
    """Runs a case over a few commits around a planted one, which it must find.

    The ranges stop short of commits that change a common header, for each costs a whole build.
    """

    def run(case, planted, *more, before=1, after=0):
        at = practice.commits.index(practice.planted[planted])
        ends = ("--good", practice.commits[at - before], "--bad", practice.commits[at + after])
        where = ("--repo", practice.repo, "--builder", "local", "--skip-newest")
        result = cli("run", case, *where, *ends, *more, "--json", code=0).json
        assert result["culprit"] == practice.planted[planted]
        return result

    return run


def test_a_wrong_number(cli, bisect, tmp_path):
    cli("case", "add", "sum", negated_sum(tmp_path), "--against", "good", code=0)
    result = bisect("sum", "number", "--target", "host", before=2, after=1)
    assert "6 of 6 values are out of tolerance" in result["evidence"][0]["output"]

    found = cli("explain", "--revert", "--json", code=0).json
    assert (found["differs_after"], found["revert"]) == (["simplify_algebra"], "cures")
    changed = [line for line in found["diff"].splitlines() if line[0] in "+-"]
    assert changed[0].startswith("- @3 = add(@2,y)")
    assert any(line.startswith("+ @3 = sub(x,y)") for line in changed)
    wrong = found["instruction"]
    assert (wrong["parent"][:14], wrong["culprit"][:13]) == ("@3 = add(@2,y)", "@2 = sub(x,y)")
    assert "6 of 6 differ" in wrong["difference"] and not wrong["same_inputs"]
    cli("explain", code=0)
    assert len(cli("report", "--json").json["sections"]) == 5


def test_stored_outputs_the_driver_and_passes_see_it_too(cli, bisect, tmp_path):
    model, x = negated_sum(tmp_path), np.arange(6, dtype=np.float32).reshape(2, 3)
    np.savez(tmp_path / "data.npz", x=x, y=3 * x, z=2 * x)
    cli("case", "add", "stored", model, "--against", tmp_path / "data.npz", code=0)
    result = bisect("stored", "number", "--target", "host")
    assert "off by 20 at [1, 2] (-10, not 10)" in result["evidence"][0]["output"]

    assert "RMS Error" in bisect(model, "number")["signature"]

    cli("case", "add", "passes", model, "--passes", "simplify_algebra,eliminate_identity", code=0)
    result = bisect("passes", "number")
    assert "Warning: the pass eliminate_identity changed nothing." in result["notes"]


def test_a_renamed_output_and_input(cli, bisect, tmp_path):
    cli("case", "add", "names", negated_sum(tmp_path, "input.1"), "--check", "interface", code=0)
    assert "main:#output_0 is missing" in bisect("names", "output", after=1)["signature"]
    assert cli("explain", "--json", code=0).json["differs_after"] == ["replace_allocate"]

    assert "input.1 is missing" in bisect("names", "rename")["signature"]
    assert cli("explain", "--json", code=0).json["differs_after"] == ["parse_onnx"]


def test_a_pass_that_throws(cli, bisect, tmp_path):
    inputs = {"x": [2, 3], "y": [2, 1]}
    model = save_model(tmp_path / "bias.onnx", [("Add", ["x", "y"], "z")], inputs, {"z": [2, 3]})
    cli("case", "add", "bias", f"migraphx-driver read {model} -p fuse_pointwise", code=0)
    bisect("bias", "fusion")
    assert cli("explain", "--json", code=0).json["throws_in"] == ["fuse_pointwise"]


def test_an_added_test_is_carried_to_where_its_diff_does_not_apply(cli, bisect, practice, tmp_path):
    diff = tmp_path / "report.diff"
    diff.write_text(ADDED_TEST)
    bisect(diff, "test", before=24, after=22)
    found = cli("explain", "--json", code=0).json
    assert found["differs_after"] == ["eliminate_common_subexpression"]


def test_an_existing_test_is_untestable_before_it_was_written(cli, practice):
    cli("case", "add", "old", "--test", "relu_and_abs", "--repo", practice.repo, code=0)
    where = ("--repo", practice.repo, "--builder", "local", "--json")
    rows = [cli("replay", "old", "--at", practice.commits[i], *where).json for i in (80, 81)]
    assert [row["results"][0]["verdict"] for row in rows] == ["untestable", "good"]


def test_a_python_script(cli, bisect, tmp_path):
    (tmp_path / "lens.txt").write_text("2 3")
    (tmp_path / "report.py").write_text(
        "import os, migraphx\n"
        "lens = [int(word) for word in open('lens.txt').read().split()]\n"
        "s = migraphx.shape(lens=lens, strides=[0, 1])\n"
        "assert len(migraphx.generate_argument(s).tolist()) == int(os.environ['SIZE']), 'short'\n"
    )
    cli("case", "add", "script", tmp_path / "report.py", "--env", "SIZE=6", code=0)
    bisect("script", "script", after=1)
    assert "runs no MIGraphX pass" in cli("explain", code=0).out


def test_a_python_script_that_meets_a_wrong_pass(cli, bisect, tmp_path):
    negated_sum(tmp_path)
    (tmp_path / "report.py").write_text(
        "import migraphx\n"
        "p = migraphx.parse_onnx('sum.onnx')\n"
        "p.compile(migraphx.get_target('ref'))\n"
        "x, y = (migraphx.generate_argument(migraphx.shape(lens=[2, 3]), n) for n in (1, 2))\n"
        "(z,) = p.run({'x': x, 'y': y})\n"
        "assert z.tolist() == [b - a for a, b in zip(x.tolist(), y.tolist())], 'wrong sum'\n"
    )
    bisect(tmp_path / "report.py", "number")
    assert cli("explain", "--json", code=0).json["differs_after"] == ["simplify_algebra"]
