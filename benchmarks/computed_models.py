"""Replays real models on the virtual GPU against ONNX Runtime, and measures what that costs."""

import argparse
import os
import re
import shutil
import time
from pathlib import Path

from mgx_bisect.bisect.observations import Observation
from mgx_bisect.cases.kinds.comparing import NumbersForm
from mgx_bisect.cases.kinds.programs import CppForm
from mgx_bisect.cases.library import review_files
from mgx_bisect.forms.form import Form
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.home import Home
from mgx_bisect.lab.observer import Observer
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.replays.installed import Installed, InstalledCase
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.toolchains.toolchain import Target

# With the precisions, and the dimensions that the file leaves open. DistilGPT2 overflows fp16.
MODELS = {
    "minilm": (("fp32", "fp16"), {"batch_size": [1], "sequence_length": [128]}),
    "resnet50": (("fp32", "fp16"), {}),
    "distilgpt2": (("fp32",), {}),
}
PROGRAM = Path(__file__).with_name("evaluation.cpp")
TIMEOUT = 3600


class EvaluationForm(CppForm):
    @property
    def checks_values(self) -> bool:
        return True  # which spares a first run that only finds that out


class Bench:
    def __init__(self, image: str, arch: str, home: Home) -> None:
        self.workspace, self.arch = Workspace(home), arch
        self.installed = Installed.in_image(image, home, Context())
        self.folder = home.data / "evaluation"
        self.folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(PROGRAM, self.folder)

    def observer(
        self, form_type: type[Form], target: Target, model: Path, **keys: object
    ) -> Observer:
        table = {"files": {"model": {"path": str(model)}}, "timeout": TIMEOUT, **keys}
        on_gpu, form = target is Target.GPU, form_type.parse(table, model.stem)
        case = SelectedCase(model.stem, self.folder, target, form, virtual=on_gpu)
        review_files(case, self.workspace.home)
        settings = Settings(gpu=f"virtual:{self.arch}" if on_gpu else None)
        return Observer(InstalledCase(self.workspace, self.installed, settings, case))

    def evaluation(self, numbers: SelectedCase, target: Target) -> Observer:
        form, files = numbers.form, numbers.files(self.workspace.home)
        assert isinstance(form, NumbersForm)
        device, shapes = "gpu" if target is Target.GPU else "ref", form.dimensions(files).shapes
        sizes = [str(word) for name, shape in shapes.items() for word in (name, *shape)]
        args = [str(files["model"]), device, form.precision, *sizes]
        keys = {"program": PROGRAM.name, "args": args, "targets": [f"migraphx_{device}"]}
        return self.observer(EvaluationForm, target, files["model"], kind="cpp", **keys)

    def report(self, model: Path, precision: str, dims: dict[str, list[int]]) -> None:
        keys = {"against": "onnxruntime", "precision": precision, "dims": dims}
        numbers = self.observer(NumbersForm, Target.GPU, model, kind="numbers", **keys)
        began, case = time.monotonic(), numbers.testbed.case
        tally = numbers.replay()
        seconds = time.monotonic() - began
        assert tally.shown
        print(f"{model.stem}, {precision}: {tally.verdict} {tally.reason}".strip())
        shown = tally.shown.run_seconds
        print(f"  the whole replay: {seconds:.1f} s, and {shown:.1f} s for one run", flush=True)
        if gpu := figures(self.evaluation(case, Target.GPU).observe()):
            bound = 2 * gpu["buffers"] + 1000
            print(
                f"  one evaluation on the virtual GPU: {gpu['first']:.2f} s, "
                f"and {gpu['second']:.2f} s the second time\n"
                f"  peak memory: {gpu['running']:,.0f} MB running, and {gpu['peak']:,.0f} MB with "
                f"compiling, against {bound:,.0f} MB for {gpu['buffers']:,.0f} MB of buffers",
                flush=True,
            )
        # This takes minutes and does not depend on the virtual GPU, so a stored run serves.
        if reference := figures(self.evaluation(case, Target.HOST).runs()[0]):
            print(f"  one evaluation on the reference target: {reference['first']:.2f} s")


def figures(run: Observation) -> dict[str, float]:
    if run.exit_code or run.void:
        print(f"  a measurement failed: {run.void or run.output[-600:]}")
        return {}
    return {name: float(n) for name, n in re.findall(r"(?m)^(\w+) = (\S+)$", run.output)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as export_models.py filled it")
    parser.add_argument("--image", default="mgx-bisect-test/migraphx:7.1.1")
    parser.add_argument("--arch", default="gfx1100")
    parser.add_argument("--only", default="", metavar="REGEX", help="such as minilm-fp16")
    args = parser.parse_args()
    folder = args.folder.resolve()
    os.environ["MGX_BISECT_HOME"] = str(folder / "home")
    bench = Bench(args.image, args.arch, Home.find())
    for name, (precisions, dims) in MODELS.items():
        for precision in precisions:
            if re.search(args.only, f"{name}-{precision}"):
                bench.report(folder / f"{name}.onnx", precision, dims)


if __name__ == "__main__":
    main()
