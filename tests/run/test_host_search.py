"""A GPU form's failure is searched on the host. The lab builds nothing, and acts out a compiler.

Real passes and traces are in tests/reduce/test_reduce_builds.py.
"""

import gzip
from collections import Counter

import pytest
from support import Repo, write_case
from support.reported_files import save_model

from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.lab.local import LocalLab
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.run.culprit_search import run
from mgx_bisect.run.host_search import TITLE
from mgx_bisect.search.reopening import Rerun

CULPRIT, SWITCH_ADDED = 21, 6
ERROR = "  what():  src/shape.cpp:12: {}: Dimensions do not match\n"
NEEDED = ["rewrite_reduce", "fuse_reduce(eager=true)"]
# Each pass that the target runs, and how many instructions it leaves.
TRACED = [("normalize_ops", 1), ("rewrite_gelu", 1), ("gpu::prefuse_ops", 2), ("rewrite_reduce", 3)]


def header(name, members=""):
    text = f"struct MIGRAPHX_EXPORT {name}\n{{\n{members}}};\n"
    return {f"src/include/migraphx/{name}.hpp": text}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("host") / "repo")
    names = ("normalize_ops", "rewrite_gelu", "rewrite_reduce", "fuse_reduce")
    edits = {
        0: {path: text for name in names for path, text in header(name).items()},
        SWITCH_ADDED: header("fuse_reduce", "    bool eager = false;\n"),
    }
    return repo, [repo.commit(edits.get(i)) for i in range(34)]


@pytest.fixture
def search(history, home, tmp_path, monkeypatch):
    """The result, and the positions at which each target was run."""
    monkeypatch.setenv("MGX_BISECT_WITHOUT", "coverage,early-build")
    repo, commits = history
    save_model(tmp_path / "c/m.onnx", [("Relu", ["x"], "y")], {"x": [2]}, {"y": [2]})
    case = write_case(tmp_path / "c", "[gpu]\nkind = 'driver'\nfiles.model.path = 'm.onnx'")

    def search(host_fails_from=CULPRIT, on_host="fuse", last=("fuse_reduce",), **settings):
        ran = {"host": Counter(), "gpu": Counter()}

        def gpu(form, at):
            if at < CULPRIT:
                return 0, "[ MIGraphX ] Complete\n", b""
            steps = [*TRACED, *((name, 4) for name in last[:-1])]
            trace = "".join(f"Pass: {name}\n" + "@0 = relu\n" * n + "\n" for name, n in steps)
            packed = gzip.compress(f"{trace}Pass: {last[-1]}\n".encode())
            return 134, "Compiling ...\n" + ERROR.format("fuse"), packed if form.trace else b""

        def host(form, at):
            assert at >= SWITCH_ADDED, "the form does not compile there"
            skipped = form.env.get("MGX_SKIP_PASSES", "")
            passes = {name for i, name in enumerate(form.passes) if f",{i}," not in skipped}
            fails = at >= host_fails_from and passes >= set(NEEDED)
            return (134, ERROR.format(on_host), b"") if fails else (0, "mgx-bisect: done\n", b"")

        class ActingLab(LocalLab):
            def identity(self, toolchain, context):
                return "acted"

            def observe(self, probe, context):
                commit, target = probe.spec.commit, probe.spec.toolchain.target
                ran[target][at := commits.index(commit)] += 1
                code, output, result = {"gpu": gpu, "host": host}[target](probe.case.form, at)
                return Observation(
                    commit, Stage.RUN, code, output, exact=probe.exact, attachment=result
                )

        ends = {"good": commits[0], "bad": commits[-1], "skip_newest": True, "confidence": 0.5}
        asked = Settings(
            case=str(case), repo=str(repo), gpu="virtual", rocm="debian", **ends | settings
        )
        workspace = Workspace(home, make_lab=ActingLab)
        result = run(asked, workspace)
        assert (result.culprit, result.target) == (commits[CULPRIT], "gpu")
        assert Rerun.open(result, workspace).experiment.case.form.kind == "driver"
        return result, ran

    return search


def told(result):
    return " ".join(each.text for each in result.sections if each.title == TITLE)


@pytest.mark.parametrize("fresh", [False, True])
def test_the_gpu_form_is_run_only_at_the_bad_end_and_the_pair(search, fresh):
    result, ran = search(fresh=fresh)
    assert ran["gpu"].keys() == {CULPRIT - 1, CULPRIT, 33} and len(ran["host"]) > 3
    assert f"with {', '.join(NEEDED)}." in told(result) and "agrees" in told(result)
    assert not result.provisional and not any(probe.reused for probe in result.probes)


@pytest.mark.parametrize(
    ("behaviour", "words"),
    [
        ({"host_fails_from": 12}, "is good. So the GPU form was searched"),
        ({"host_fails_from": 28}, "its parent is bad. So the GPU form was searched"),
        ({"host_fails_from": 0}, "ended no-good"),
        ({"host_fails_from": 99}, "not in the same way"),
        ({"on_host": "concat"}, "not in the same way"),
    ],
)
def test_a_host_that_misleads_changes_no_answer(search, behaviour, words):
    assert words in told(search(**behaviour)[0])


@pytest.mark.parametrize(
    ("last", "words"),
    [(["gpu::fuse_mlir"], "needs the GPU target"), (["gpu::lowering", "fuse_reduce"], "lowered")],
)
def test_nothing_is_built_for_the_host_where_it_cannot_help(search, last, words):
    result, ran = search(last=last)
    assert words in told(result) and not ran["host"]


def test_a_short_range_is_searched_as_it_is(search, history):
    result, ran = search(good=history[1][18])
    assert not (told(result) or ran["host"])
