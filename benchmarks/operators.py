"""Runs the operator tests of the `onnx` package on real MIGraphX, with the virtual GPU.

Each test is a case of the kind `numbers`, with the test's own inputs and outputs.
"""

import argparse
import json
import os
import re
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.test_case import TestCase
from resident import resident

from mgx_bisect.bisect.observations import Tally, Verdict
from mgx_bisect.bisect.sampling import Standard
from mgx_bisect.cases.case import load, parse_form
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.home import Home, write_atomically
from mgx_bisect.intake.draft import Report
from mgx_bisect.intake.inputs.models import from_model
from mgx_bisect.intake.writing import write
from mgx_bisect.lab.observer import Observer
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.replays.installed import Installed, InstalledCase
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.toolchains.toolchain import Target

REFERENCE = "ref"
NO_CASE, UNCOMPILED = "no-case", "gpu-does-not-compile"

Outcome = tuple[str, str]  # a verdict, and its reason


def operator_tests() -> dict[str, TestCase]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return {test.name.removeprefix("test_"): test for test in collect_testcases(None)}


def write_case(test: TestCase, folder: Path, home: Home) -> None:
    """As `case add MODEL --against DATA` does."""
    with home.scratch() as scratch:
        onnx.save(test.model, model := scratch / "model.onnx")
        for role, values in zip(("input", "output"), test.data_sets[0], strict=True):
            for i, value in enumerate(values):
                if isinstance(value, np.ndarray | np.generic):
                    value = onnx.numpy_helper.from_array(np.asarray(value))
                if not isinstance(value, onnx.TensorProto):
                    raise BadInputError(f"its {role} {i} is not a tensor")
                value.ClearField("name")
                onnx.save_tensor(value, scratch / f"{role}_{i}.pb")
        report = Report(against=str(scratch))
        write(from_model(str(model), report, home), report, folder, home, replace=False)


@dataclass(frozen=True)
class Bench:
    workspace: Workspace
    installed: Installed
    cases: Path

    def outcome(self, test: TestCase, target: str) -> Outcome:
        """`target` is `ref` or an architecture."""
        folder = self.cases / test.name.removeprefix("test_")
        try:
            if not folder.exists():
                write_case(test, folder, self.workspace.home)
        except BadInputError as error:
            return NO_CASE, str(error)
        if target == REFERENCE:
            tally = self._tally(load(folder).select(Target.HOST), Settings())
            return str(tally.verdict), tally.reason
        case, settings = load(folder).select(Target.GPU, True), Settings(gpu=f"virtual:{target}")
        tally = self._tally(case, settings)
        if tally.verdict is Verdict.BAD and not (tally.shown and tally.shown.attachment):
            keys = case.form.model_dump(include={"files", "inputs"})
            form = parse_form(
                {**keys, "kind": "compile", "action": "compile", "offload_copy": True}, case.name
            )
            compiling = SelectedCase(case.name, folder, Target.GPU, form, virtual=True)
            if (alone := self._tally(compiling, settings)).verdict is Verdict.BAD:
                return UNCOMPILED, alone.reason
        return str(tally.verdict), tally.reason

    def _tally(self, case: SelectedCase, settings: Settings) -> Tally:
        """A run that is stored is not repeated, until the virtual GPU changes."""
        observer = Observer(InstalledCase(self.workspace, self.installed, settings, case))
        return observer.sample(case.form.oracle(any_failure=True).tally, Standard())


@contextmanager
def bench(image: str, home: Home, cases: Path) -> Iterator[Bench]:
    cases.mkdir(parents=True, exist_ok=True)
    installed = Installed.in_image(image, home, Context())
    assert installed.image
    # The folder of builds may be a link to one that several homes share.
    (builds := home.cache / "builds").mkdir(exist_ok=True)
    with resident(installed.image, [home.cache, builds.resolve(), cases]) as container:
        installed.sandbox = container
        yield Bench(Workspace(home), installed, cases)


def run_all(
    outcome: Callable[[str], Outcome], names: Sequence[str], jobs: int, record: Path
) -> dict[str, Outcome]:
    """Adds them to those in `record`, even if it is interrupted."""
    outcomes, began, pool = recorded(record), time.monotonic(), ThreadPoolExecutor(jobs)
    try:
        for i, (name, found) in enumerate(zip(names, pool.map(outcome, names), strict=True), 1):
            outcomes[name] = found
            if i % 100 == 0 or i == len(names):
                seconds = time.monotonic() - began
                print(f"{record.stem}: {i} of {len(names)} in {seconds:.0f} s", flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
        write_atomically(record, json.dumps(outcomes, indent=1))
    return outcomes


def recorded(record: Path) -> dict[str, Outcome]:
    return json.loads(record.read_text()) if record.exists() else {}


def summarize(arch: str, outcomes: dict[str, Outcome]) -> None:
    verdicts = [verdict for verdict, _ in outcomes.values()]
    compiled, passed = len(verdicts) - verdicts.count(UNCOMPILED), verdicts.count(Verdict.GOOD)
    print(f"\n{arch}: {passed} of the {compiled} that compile pass, {passed / (compiled or 1):.1%}")
    for name, (verdict, reason) in sorted(outcomes.items(), key=lambda pair: pair[1][0]):
        if verdict != Verdict.GOOD:
            print(f"  {name}: {verdict}: {' '.join(reason.split())[:300]}")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the cases and results, to go on from")
    parser.add_argument("--image", default="mgx-bisect-test/migraphx:7.1.1")
    parser.add_argument("--arch", nargs="*", default=["gfx1100", "gfx942"], help="may be empty")
    parser.add_argument("--only", default="", metavar="REGEX", help="for the names of the tests")
    parser.add_argument("--failed", action="store_true", help="skip those that passed last time")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    return parser.parse_args()


def main() -> None:
    args = arguments()
    folder = args.folder.resolve()
    os.environ["MGX_BISECT_HOME"] = str(folder / "home")
    tests = {name: test for name, test in operator_tests().items() if re.search(args.only, name)}
    work = folder / f"onnx-{onnx.__version__}"
    with bench(args.image, Home.find(), work / "cases") as runner:
        results = work / runner.installed.identity

        def run(
            target: str, names: Sequence[str], skip_recorded: Callable[[str], bool]
        ) -> dict[str, Outcome]:
            record = results / f"{target}.json"
            done = {n for n, (verdict, _) in recorded(record).items() if skip_recorded(verdict)}
            left = [name for name in names if name not in done]
            found = run_all(lambda n: runner.outcome(tests[n], target), left, args.jobs, record)
            return {name: found[name] for name in names}

        reference = run(REFERENCE, list(tests), lambda _: True)
        passing = [name for name, (verdict, _) in reference.items() if verdict == Verdict.GOOD]
        print(f"The reference target passes {len(passing)} of {len(tests)} tests.")
        for arch in args.arch:
            summarize(arch, run(arch, passing, lambda v: args.failed and v == Verdict.GOOD))
    print(f"\nThe cases are in {work / 'cases'}, and the verdicts in {results}.")


if __name__ == "__main__":
    main()
