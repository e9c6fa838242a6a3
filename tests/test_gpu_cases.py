"""The stored cases' GPU forms, as far as they go without a GPU."""

import importlib.util
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import onnx
import onnx.parser
import pytest
from support import write_case

from mgx_bisect.builders.build import Install
from mgx_bisect.builders.local import Host
from mgx_bisect.builders.sandbox import Task
from mgx_bisect.cases.replay import replay
from mgx_bisect.home import packaged
from mgx_bisect.result import Settings
from mgx_bisect.runs.gpu_checkup import TINY_MODEL
from mgx_bisect.runs.repros import choose_repro
from mgx_bisect.runs.setup import with_implied_target

GENERATORS = {"llama-reshape": "gpu", "concat-nhwc": "gpu", "stride-error": "decoder"}


def load(case, name):
    folder = packaged("cases") / case
    spec = importlib.util.spec_from_file_location(name, folder / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(sys, "dont_write_bytecode", True)
        spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for case, name in GENERATORS.items():
        onnx.save(load(case, name).model(), folder / case)
    onnx.save(onnx.parser.parse_model(TINY_MODEL), folder / "tiny")
    return folder


def driver(image, models, command, model, *flags):
    docker = [
        "docker",
        "run",
        "--rm",
        "--init",
        "--network=none",
        f"--volume={models}:/m:ro",
        image,
    ]
    words = [*docker, "migraphx-driver", command, "--onnx", f"/m/{model}", *flags]
    return subprocess.run(words, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def test_the_models_are_valid_and_the_decoder_has_the_reported_interface(models):
    for path in models.iterdir():
        onnx.checker.check_model(path, full_check=True)
    graph = onnx.load(models / "stride-error").graph
    lens = {
        each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim]
        for each in (*graph.input, *graph.output)
    }
    assert (len(graph.input), len(graph.output)) == (27, 13)
    assert (lens["decoder.5.key"], lens["encoder.0.value"]) == ([4, 384, 12, 64], [4, 591, 12, 64])
    assert (lens["logits"], lens["next.decoder.5.value"]) == ([4, 1, 51289], [4, 12, 64])


@pytest.mark.parametrize("name", ["output", "main:#output_2", "main:#output_:00010", "result"])
def test_packed_outputs_are_bound_under_every_name_that_they_have_had(name):
    strided = SimpleNamespace(type_string=lambda: "half_type", lens=lambda: [4, 12, 64])
    program = SimpleNamespace(get_parameter_shapes=lambda: {name: strided})
    migraphx, torch = Mock(), Mock()
    torch.empty.return_value = torch.ones.return_value = Mock(
        shape=(4, 12, 64), stride=lambda: (768, 64, 1)
    )
    bind = load("stride-error", "gpu").bind
    if name == "result":
        with pytest.raises(SystemExit, match="125"):
            bind(migraphx, torch, program)
        return
    assert list(bind(migraphx, torch, program)[1]) == [name]
    torch.empty.assert_called_once_with([4, 12, 64], dtype=torch.float16, device="cuda")
    migraphx.shape.assert_called_once_with(type="half_type", lens=[4, 12, 64], strides=[768, 64, 1])


def test_the_reporters_model_chooses_the_gpu_form_and_is_known_by_its_hash(home, tmp_path):
    model, fingerprints = tmp_path / "shape_issue.onnx", set()
    for content in ("one", "another"):
        model.write_text(content)
        settings = Settings(case="stride-error", file=(f"model={model}",))
        repro = choose_repro(with_implied_target(settings, home), home)
        fingerprints.add(repro.fingerprint(home))
    assert (repro.target, repro.form.good[:10], len(fingerprints)) == ("gpu", "5c50d0cb1d", 2)


def test_a_script_that_saves_its_model_leaves_the_case_as_it_was(home, tmp_path):
    script = "cat model.onnx data/x; echo new | tee model.onnx > data/x"
    toml = f'[host]\nkind = "command"\ncommand = "{script}"\nsuccess = "old"\n'
    case = write_case(tmp_path / "case", toml, model_onnx="old\n")
    (case / "data").mkdir()
    (case / "data/x").write_text("old\n")
    repro = choose_repro(Settings(case=str(case)), home)
    for _ in range(2):
        seen = replay(home, Host(), repro, Install(tmp_path, (), ()), None, "", Task())
        assert (seen.exit_code, seen.output) == (0, "old\nold\n")


@pytest.mark.slow
@pytest.mark.parametrize("model", [*GENERATORS, "tiny"])
def test_the_models_run_on_real_migraphx(migraphx_image, models, model):
    # `perf` runs a model three times, which is too slow for the decoder on the reference target.
    command, sign = ("run", "Allocating params") if model == "stride-error" else ("perf", "/sec")
    done = driver(
        migraphx_image, models, command, model, "--ref", *["-n", "1"] * (command == "perf")
    )
    assert done.returncode == 0 and sign in done.stdout, done.stdout[-2000:]


@pytest.mark.slow
@pytest.mark.parametrize("before", [(), ("normalize_ops", "simplify_reshapes", "optimize_module")])
def test_the_llama_model_fails_as_reported_under_the_two_fusions(migraphx_image, models, before):
    """Also after the passes with which the GPU target simplifies it first."""
    passes = [word for name in (*before, "fuse_pointwise", "fuse_reduce") for word in ("-p", name)]
    done = driver(migraphx_image, models, "read", "llama-reshape", *passes)
    assert done.returncode == 134 and "pointwise: Dimensions do not match" in done.stdout
