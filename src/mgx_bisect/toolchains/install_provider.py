"""Installs ONNX Runtime's MIGraphX provider for one ROCm. This runs alone, inside an image.

AMD's index has a wheel for each ROCm, and they differ only after the + of their version, which pip
cannot match in part. The wheel may also require AMD's own MIGraphX, which is left out: it would
be loaded in the place of the one under test.
"""

import importlib
import json
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

_PIP = (sys.executable, "-m", "pip")
_PROVIDERS = {"onnxruntime-migraphx", "onnxruntime-ep-migraphx"}


def _has_provider() -> bool:
    names = (each.metadata["Name"] or "" for each in metadata.distributions())
    return any(name.lower().replace("_", "-") in _PROVIDERS for name in names)


def _newest(name: str, index: str, rocm: str) -> str:
    listing = _output(*_PIP, "index", "versions", "--index-url", index, name)
    offered = listing.partition("Available versions:")[2].partition("\n")[0].strip()
    for version in offered.split(", "):
        if re.search(rf"\+rocm{re.escape(rocm)}(\.\d+)?$", version):
            return version
    sys.exit(f"ERROR: {index} has no {name} for ROCm {rocm} and this Python. It has: {offered}")


def _output(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout


def _install(*arguments: str) -> None:
    if status := subprocess.call([*_PIP, "install", *arguments]):
        sys.exit(status)
    importlib.invalidate_caches()


def _publish_library() -> None:
    """The plugin needs ONNX Runtime's library by a name that its wheel lacks. ldconfig links it."""
    folder = metadata.distribution("onnxruntime").locate_file("onnxruntime/capi")
    Path("/etc/ld.so.conf.d/onnxruntime.conf").write_text(f"{folder}\n")
    subprocess.check_call(["/sbin/ldconfig"])


def main(name: str, index: str, rocm: str, wanted: list[str]) -> None:
    """`wanted` holds the case's requirements of ONNX Runtime and of the provider."""
    if _has_provider():
        return
    of_provider = [text for text in wanted if text.startswith(name)]
    of_runtime = [text for text in wanted if text not in of_provider]
    _install(
        "--no-deps", "--index-url", index, f"{name}=={_newest(name, index, rocm)}", *of_provider
    )
    needed = [text for text in metadata.requires(name) or () if not text.startswith("migraphx")]
    if needed or of_runtime:
        _install(*needed, *of_runtime)
    if of_runtime:
        _publish_library()


if __name__ == "__main__":
    main(**json.load(sys.stdin))
