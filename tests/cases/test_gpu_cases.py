"""The stored cases' GPU forms. `test_virtual_gpu_real.py` runs them."""

import importlib.util
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import onnx
import onnx.parser
import pytest
from support import write_case

from mgx_bisect.builders.build import Install
from mgx_bisect.doctor.tiny_model import TINY_MODEL
from mgx_bisect.home import packaged
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.migraphx.replay import replay
from mgx_bisect.options import Settings
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.sandbox.host import Host
from mgx_bisect.setup.arguments import resolve
from mgx_bisect.setup.case_selection import select_case

CASES = ["llama-reshape", "concat-nhwc", "stride-error"]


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
    for case in CASES:
        text = (packaged("cases") / case / "model.onnxtxt").read_text()
        onnx.save(onnx.parser.parse_model(text), folder / case)
    onnx.save(onnx.parser.parse_model(TINY_MODEL), folder / "tiny")
    return folder


def test_the_models_are_valid_and_the_decoder_has_the_reported_sizes(models):
    for path in models.iterdir():
        onnx.checker.check_model(path, full_check=True)
    graph = onnx.load(models / "stride-error").graph
    lens = {
        each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim]
        for each in (*graph.input, *graph.output)
    }
    assert (lens["past_key"], lens["next_value"]) == ([4, 384, 12, 64], [4, 12, 64])
    rows = map(str.split, (packaged("cases") / "stride-error/dims.txt").read_text().splitlines())
    reported = {name: list(map(int, lens)) for name, *lens in rows}
    assert (len(reported), reported["inputs_embeds"]) == (27, lens["inputs_embeds"])
    assert reported["decoder.5.key"] == [4, 384, 12, 64]
    assert reported["encoder.0.value"] == [4, 591, 12, 64]


def test_an_output_that_is_a_tuple_gets_a_buffer_from_migraphx():
    both = SimpleNamespace(type_string=lambda: "tuple_type")
    program = SimpleNamespace(get_parameter_shapes=lambda: {"main:#output_0": both})
    migraphx = SimpleNamespace(allocate_gpu=lambda shape: ("buffer", shape))
    bound = load("stride-error", "gpu").bind(migraphx, None, program)[1]
    assert bound == {"main:#output_0": ("buffer", both)}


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
        repro = resolve(settings, Workspace(home), default_gpu=False).case
        fingerprints.add(repro.fingerprint(home))
    assert (repro.target, repro.form.good[:10], len(fingerprints)) == ("gpu", "5c50d0cb1d", 2)


def test_a_script_that_saves_its_model_leaves_the_case_as_it_was(home, tmp_path):
    script = "cat model.onnx data/x; echo new | tee model.onnx > data/x"
    toml = f'[host]\nkind = "command"\ncommand = "{script}"\nsuccess = "old"\n'
    case = write_case(tmp_path / "case", toml, model_onnx="old\n")
    (case / "data").mkdir()
    (case / "data/x").write_text("old\n")
    repro = select_case(Settings(case=str(case)), home)
    for _ in range(2):
        seen = replay(home, Host(), repro, Install(tmp_path, (), ()), None, "", Context())
        assert (seen.exit_code, seen.output) == (0, "old\nold\n")
