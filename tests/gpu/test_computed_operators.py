"""A sample of benchmarks/operators.py: ONNX's operator tests, on real MIGraphX's GPU kernels."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))

SAMPLE = [
    ("erf", "gfx1100"),
    ("mod_int64_fmod", "gfx942"),
    ("softmax_axis_1", "gfx1100"),
    ("globalaveragepool", "gfx942"),
    ("layer_normalization_2d_axis1", "gfx942"),
    ("gather_0", "gfx1100"),
    ("scatternd", "gfx1100"),
    ("gemm_all_attributes", "gfx942"),
    ("conv_with_strides_padding", "gfx1100"),
    ("maxpool_2d_pads", "gfx942"),
]


@pytest.mark.slow
def test_operators_give_their_stored_outputs(home, migraphx_image, shared_builds, tmp_path):
    from operators import bench, operator_tests

    tests = operator_tests()
    inputs, (output,) = tests["erf"].data_sets[0]
    tests["wrong"] = replace(tests["erf"], name="wrong", data_sets=[(inputs, [output + 0.01])])
    with bench(migraphx_image, home, tmp_path / "cases") as runner, ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda each: runner.outcome(tests[each[0]], each[1]), SAMPLE)
        assert dict(zip(SAMPLE, found, strict=True)) == dict.fromkeys(SAMPLE, ("good", ""))
        verdict, reason = runner.outcome(tests["wrong"], "gfx1100")
    assert verdict == "bad" and reason.startswith("wrong values")
