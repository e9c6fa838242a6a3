"""The traces of values that real MIGraphX 7.1.1 prints, on the virtual GPU."""

import onnx
import onnx.parser
import pytest
from support import write_case

from mgx_bisect.cases import library
from mgx_bisect.explain.traces import evaluation
from mgx_bisect.explain.traces.first_difference import paired
from mgx_bisect.explain.wrong_values import partings
from mgx_bisect.lab.observer import Observer
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.replays.installed import Installed, InstalledCase
from mgx_bisect.sandbox.commands import Context

pytestmark = pytest.mark.slow
# propagate_precision makes the division one of doubles, so that its result is not rounded.
MODEL = """<ir_version: 8, opset_import: ["" : 13]>
m (int32[32] x) => (double[32] y) <int32 d = {200000}, float one = {1.0}> {
    size = Abs(x)
    q = Div(size, d)
    f = Cast<to = 1>(q)
    g = Add(f, one)
    y = Cast<to = 11>(g)
}"""
CASE = "[gpu]\nkind = 'driver'\nfiles.model.path = 'm.onnx'"
CURED = {"MIGRAPHX_DISABLE_PASSES": "propagate_precision"}


def test_the_kernel_of_a_real_bug_is_named(home, migraphx_image, shared_builds, tmp_path):
    folder = write_case(tmp_path / "case", CASE)
    onnx.save(onnx.parser.parse_model(MODEL), folder / "m.onnx")
    case = library.find(str(folder), home).select(virtual=True)
    installed = Installed.in_image(migraphx_image, home, Context())
    testbed = InstalledCase(Workspace(home), installed, Settings(gpu="virtual"), case)

    def traced(level, env):
        observer = Observer(testbed).with_case(case.changed(trace_values=level, env=env))
        return evaluation.read(observer.observe().attachment, level)

    good, bad = traced(3, CURED), traced(3, {})
    assert [each.on_gpu for each in bad.evaluations] == [False, True] and not bad.unfinished
    [(on_gpu, found)] = partings(paired(good, bad)).items()
    assert (on_gpu, found.bad.name) == (True, "convert_abs_mul_add_kernel")
    assert "div" in found.good.name and "of 32 differ" in found.how
    # A summary has the same numbers, so it shows this too and differs from nothing else.
    summary = traced(2, {})
    assert partings(paired(good, summary))[True].bad.text == found.bad.text
    assert not partings(paired(bad, summary))
