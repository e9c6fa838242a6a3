"""A case that runs a report's model through ONNX Runtime, as the reporter's own program did."""

from pathlib import Path

from mgx_bisect.cases.kinds.models import MODEL
from mgx_bisect.home import Home
from mgx_bisect.intake.draft import Draft
from mgx_bisect.intake.inputs.models import add_model
from mgx_bisect.intake.inputs.scripts import PACKAGES
from mgx_bisect.migraphx.models.dimensions import Dimensions, Size
from mgx_bisect.toolchains.toolchain import Target

_SCRIPT = """\
import os
import sys

import numpy
import onnxruntime

MODEL = {model}
SHAPES = {shapes!r}
PROVIDER = "MIGraphXExecutionProvider"
TYPES = {{"float": "float32", "double": "float64"}}

if PROVIDER not in onnxruntime.get_available_providers():
    print("error: this onnxruntime has no", PROVIDER)
    sys.exit(125)
session = onnxruntime.InferenceSession(MODEL, providers=[PROVIDER], enable_fallback=False)
if PROVIDER not in session.get_providers():
    print("error: onnxruntime could not load", PROVIDER)
    sys.exit(125)
session.disable_fallback()
inputs = {{}}
for each in session.get_inputs():
    shape = SHAPES.get(each.name) or [n if isinstance(n, int) else 1 for n in each.shape]
    name = each.type[len("tensor(") : -1]
    inputs[each.name] = numpy.ones(shape, TYPES.get(name, name))
session.run(None, inputs)
"""


def through_provider(source: str, dims: dict[str, list[Size]], home: Home) -> Draft:
    table = {
        "kind": "script",
        "script": "repro.py",
        "requirements": [PACKAGES["numpy"], PACKAGES["onnxruntime"]],
        "targets": ["migraphx_c"],
    }
    draft = Draft(f"{Path(source).name} through ONNX Runtime", (Target.GPU,), table, taken={"dims"})
    model = add_model(draft, source, home)
    found = Dimensions.of(model.shapes, dims, None, model.fitting) if model else Dimensions({}, {})
    # A link is where a model's external data lies beside it.
    links = (name for name, key in draft.table.get("links", {}).items() if key == MODEL)
    path = next(map(repr, links), 'os.environ["MGX_FILE_MODEL"]')
    draft.own["repro.py"] = _SCRIPT.format(model=path, shapes=dict(found.shapes)).encode()
    draft.notes += found.notes
    return draft
