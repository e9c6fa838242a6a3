"""What ONNX Runtime's CPU provider makes of a model. It is computed once, in a process of its own.

That package is no dependency of this tool, since installing it would overwrite AMD's build of it.
"""

import json
import os
import shutil
import signal
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.forms.files import sha256
from mgx_bisect.home import Home, lock, replacing
from mgx_bisect.migraphx.models.feeds import Feeds
from mgx_bisect.sandbox.commands import Command, Context, Execution, run
from mgx_bisect.sandbox.host import Host
from mgx_bisect.text import clip, digest, plain

MODEL, REQUEST, OUTPUTS = "model.onnx", "request.json", "outputs"  # in the process's folder
REFUSED = 10  # its exit code, after a line that says why
LONGEST = 600  # seconds
_FORMAT = 1  # of what is kept
_PROGRAM = "mgx_bisect.migraphx.models.onnxruntime_main"
_REQUIREMENT = "onnxruntime>=1.20,<2"


class NotEvaluatedError(BadInputError):
    """ONNX Runtime gives no outputs for this model and these inputs."""


def outputs_of(
    model: Path, external: Mapping[str, Path], feeds: Feeds, timeout: float, home: Home
) -> bytes:
    """As the runner would write them. `external` has the files of weights by their location."""
    inputs = replace(feeds, stored=feeds.stored and sha256(Path(feeds.stored)))
    weights = {name: sha256(path) for name, path in external.items()}
    key = digest(_FORMAT, sha256(model), weights, json.dumps(asdict(inputs), sort_keys=True))
    kept = home.cache / "onnxruntime" / f"{key}.tensors"
    if not kept.exists():
        with lock(home.lock_file(f"onnxruntime-{key[:2]}")), home.scratch() as folder:
            if not kept.exists():
                for name, path in external.items():
                    _place(path, folder / "model" / name)
                request = {"model": str(model), "feeds": asdict(feeds)}
                (folder / REQUEST).write_text(json.dumps(request))
                _evaluate(folder, min(timeout, LONGEST), home)
                with replacing(kept) as file, (folder / OUTPUTS).open("rb") as made:
                    shutil.copyfileobj(made, file)
    return kept.read_bytes()


def _place(source: Path, place: Path) -> None:
    """ONNX Runtime follows no symbolic link out of the model's folder."""
    place.parent.mkdir(parents=True, exist_ok=True)
    try:
        place.hardlink_to(source.resolve())
    except OSError:
        shutil.copyfile(source, place)


def _evaluate(folder: Path, timeout: float, home: Home) -> None:
    paths = [*filter(os.path.isabs, sys.path), *_own_copy(home)]
    env = {"PYTHONPATH": os.pathsep.join(paths), "HOME": str(folder), "ORT_DISABLE_TELEMETRY": "1"}
    command = Command([sys.executable, "-P", "-m", _PROGRAM], folder, env, timeout=timeout)
    ended = run(Host(), command, Context())
    if not ended.exit_code:
        return
    home.require_space()
    if not (problem := _problem(ended, timeout)):
        raise BrokenEnvironmentError(f"ONNX Runtime does not run here: {_last_line(ended)}")
    raise NotEvaluatedError(
        f"ONNX Runtime {problem}\nSo it cannot judge this case. If the inputs are at fault, give "
        "--input-dim, --fill or --inputs. Otherwise compare --against ref, good or stored outputs."
    )


def _problem(ended: Execution, timeout: float) -> str:
    if ended.timed_out:
        return f"did not finish the model in {timeout:g} seconds."
    if ended.exit_code == REFUSED:
        return f"refuses the model: {_last_line(ended)}"
    if ended.exit_code - 128 in signal.valid_signals():
        return f"crashed on the model: {signal.strsignal(ended.exit_code - 128)}."
    return ""


def _last_line(ended: Execution) -> str:
    return clip(plain(ended.output).strip().rpartition("\n")[2], 600)


def _own_copy(home: Home) -> list[str]:
    """The folder of one that is installed for this tool alone, unless Python already has one."""
    if find_spec("onnxruntime"):
        return []
    folder = home.cache / "onnxruntime" / sysconfig.get_config_var("SOABI")
    with lock(home.lock_file("onnxruntime")), home.scratch() as scratch:
        if not folder.exists():
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
            flags = ["--no-deps", "--no-user", "--only-binary", ":all:", "--target", "new"]
            words = [*pip, *flags, _REQUIREMENT]
            command = Command(words, scratch, timeout=LONGEST, network=True, inherit=True)
            if (ended := run(Host(), command, Context())).exit_code:
                raise BrokenEnvironmentError(
                    f"--against onnxruntime needs ONNX Runtime, which pip could not fetch: "
                    f"{_last_line(ended)}\nInstall onnxruntime for {sys.executable}."
                )
            folder.parent.mkdir(parents=True, exist_ok=True)
            (scratch / "new").rename(folder)
    return [str(folder)]
