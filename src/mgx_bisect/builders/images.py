"""Puts the Dockerfile's stages together into the image that a toolchain needs."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from mgx_bisect.builders.container import Engine, Image
from mgx_bisect.builders.installed import installed_rocm
from mgx_bisect.builders.rocm import release, stream_of
from mgx_bisect.builders.sandbox import Task
from mgx_bisect.errors import BadInputError
from mgx_bisect.home import Home

DEFAULT_BASE_IMAGE = "debian:13"


def _engine(home: Home) -> Engine:
    engine = Engine(home)
    engine.tidy()
    return engine


def _trusting(image: Image, task: Task) -> Image:
    """With the certificate authorities that the user has named, if any."""
    bundle = Path(os.environ.get("SSL_CERT_FILE", ""))
    if not bundle.is_file() or "SSL_CERT_FILE" in image.env:
        return image
    return image.layer("trust", {}, task, {"authorities.crt": bundle.read_bytes()})


def host_image(home: Home, base: str | None, python: bool, task: Task) -> Image:
    base = base or os.environ.get("MGX_BISECT_BASE_IMAGE") or DEFAULT_BASE_IMAGE
    image = _engine(home).image(base, task).layer("host", {}, task)
    return _trusting(image, task).layer("python", {}, task) if python else image


def rocm_image(
    home: Home, base: str | None, wanted: str | None, arch: str | None, task: Task
) -> Image:
    image = _engine(home).image(base or stream_of(str(wanted)).base_image, task)
    present = installed_rocm(home, image) if base else None
    if present and wanted and present != wanted:
        raise BadInputError(f"The image {base} has ROCm {present}, so it cannot take {wanted}.")
    if not (version := present or wanted):
        raise BadInputError(f"The image {base} has no ROCm under /opt/rocm. Give --rocm as well.")
    image = _trusting(image, task).layer("tools", {}, task)
    arguments = {"ROCM_VERSION": version}
    if not present:
        stream = stream_of(version)
        if stream.therock:
            source = {"ROCM_SOURCE": stream.source, "ROCM_KEY": stream.key}
            source["GPU_ARCH"] = str(arch).partition(":")[0]
            image = image.layer("rocm-therock", arguments | source, task)
        else:
            image = image.layer("rocm-packages", arguments, task)
    return image.layer("rocm", arguments, task)


def with_packages(image: Image, requirements: Sequence[str], arch: str | None, task: Task) -> Image:
    """With these Python packages. Given a GPU's architecture, torch is the build for ROCm."""
    if not requirements:
        return image
    torch = next((text for text in requirements if re.match(r"(?i)torch(?![\w.-])", text)), None)
    arguments = _rocm_torch(image, torch, arch.partition(":")[0]) if torch and arch else {}
    listing = "".join(f"{text}\n" for text in requirements).encode()
    return _trusting(image, task).layer("packages", arguments, task, {"requirements.txt": listing})


def _rocm_torch(image: Image, torch: str, arch: str) -> dict[str, str]:
    found = image.env.get("MGX_ROCM") or installed_rocm(image.engine.home, image)
    if not found:
        raise BadInputError(
            f"The case needs torch for ROCm, and {image.name} has no ROCm under /opt/rocm to match."
        )
    version = release(found)
    stream = stream_of(version)
    if not stream.therock:
        return {"TORCH": torch, "TORCH_FILES": f"{stream.wheels}/rocm-rel-{version}/"}
    # One index has every version of ROCm, and torch depends on the one that it was built for.
    return {
        "TORCH": f"torch[device-{arch}]{torch[len('torch') :]}",
        "TORCH_INDEX": stream.wheels,
        "TORCH_ROCM": f"rocm[libraries,device-{arch}]=={version}.*",
    }
