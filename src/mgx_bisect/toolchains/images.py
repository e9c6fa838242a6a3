"""Puts the Dockerfile's stages together into the image that a toolchain needs."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mgx_bisect.errors import BadInputError
from mgx_bisect.home import Home
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.sandbox.container import Engine, Image
from mgx_bisect.toolchains import onnx_runtime
from mgx_bisect.toolchains.rocm import (
    AMD_ROOT,
    DEBIAN,
    Rocm,
    ask,
    installed_rocm,
    is_therock,
    rocm_in_use,
    rocms_in,
    stream_of,
)

DEFAULT_BASE_IMAGE = "debian:13"
_TOOLS = "/opt/tools/path"
_AMD_BUILDS = ("torch", "torchaudio", "torchvision", *onnx_runtime.NAMES)
_AMD_HEADERS = "hip-dev hipblas-dev hipblaslt-dev miopen-hip-dev rocblas-dev"
_DEBIAN_HEADERS = "libamdhip64-dev libhipblas-dev libhipblaslt-dev libmiopen-dev librocblas-dev"
# Whether there is a compiler, and the headers of each ROCm library that is installed.
_HEADERS = r"""
root=${ROCM_PATH:-/opt/rocm}
command -v nm && cxx=$(command -v "${CXX:-c++}" || command -v "$root/llvm/bin/clang++") || exit
for part in hip/hip_runtime_api.h:amdhip64 rocblas/rocblas.h:rocblas miopen/miopen.h:MIOpen \
    hipblaslt/hipblaslt.h:hipblaslt
do
    echo "#include <${part%:*}>" |
        "$cxx" -D__HIP_PLATFORM_AMD__ -I "$root/include" -E -x c++ - > /dev/null && continue
    for library in "$root"/lib/lib${part#*:}.so* /usr/lib/*-linux-gnu/lib${part#*:}.so*; do
        [ -e "$library" ] && exit
    done
done
echo complete
"""


def _base_image(home: Home, name: str, context: Context) -> Image:
    engine = Engine(home)
    engine.tidy()
    return engine.image(name, context)


def _with_certificates(image: Image, context: Context) -> Image:
    """With the certificate authorities that the user has named, if any."""
    bundle = Path(os.environ.get("SSL_CERT_FILE", ""))
    if not bundle.is_file() or "SSL_CERT_FILE" in image.env:
        return image
    return image.layer("trust", {}, context, {"authorities.crt": bundle.read_bytes()})


def _with_python(image: Image, context: Context) -> Image:
    return _with_certificates(image, context).layer("python", {}, context)


def host_image(home: Home, base: str | None, python: bool, context: Context) -> Image:
    base = base or os.environ.get("MGX_BISECT_BASE_IMAGE") or DEFAULT_BASE_IMAGE
    image = _base_image(home, base, context).layer("host", {}, context)
    return _with_python(image, context) if python else image


def debian_rocm_image(
    home: Home, base: str | None, pins: bool, python: bool, context: Context
) -> Image:
    image = host_image(home, base, False, context).layer("rocm-debian", {}, context)
    image = with_tools(image, context) if pins else image
    return _with_python(image, context) if python else image


def _rocm_of(image: Image, wanted: str | None) -> Rocm | None:
    rocms = rocms_in(image.engine.home, image)
    return rocm_in_use([each for each in rocms if each.version == wanted] or rocms, image.env)


def _header_packages(rocm: str | None) -> str:
    if not rocm:
        return _DEBIAN_HEADERS
    if not is_therock(rocm):
        return _AMD_HEADERS
    # Without the version in its name, a package belongs to the newest ROCm.
    parts = ("runtime", "hipblas-common", "blas", "dnn")
    return " ".join(f"amdrocm-{part}-dev{rocm}" for part in parts)


def naming_rocm(image: Image, root: Path, context: Context) -> Image:
    """With the same files, and a ROCM_PATH."""
    return image.layer("rocm-path", {"ROCM_ROOT": str(root)}, context)


def with_compiler(image: Image, packages: str, context: Context) -> Image:
    """With a compiler, and these development packages."""
    return image.layer("headers", {"PACKAGES": packages}, context)


def with_headers(image: Image, context: Context) -> Image:
    """With a compiler and ROCm's headers, which an image that only runs MIGraphX may lack."""
    if ask(image.engine.home, image, _HEADERS).endswith("complete\n"):
        return image
    return with_compiler(image, _header_packages(installed_rocm(image.engine.home, image)), context)


def with_tools(image: Image, context: Context) -> Image:
    """With what a GPU build needs besides ROCm. A base image may have been made from ours."""
    if _TOOLS in image.env.get("PATH", "").split(":"):
        return image
    return _with_certificates(image, context).layer("tools", {}, context)


def rocm_image(
    home: Home, base: str | None, wanted: str | None, arch: str | None, context: Context
) -> Image:
    image = _base_image(home, base or stream_of(str(wanted)).base_image, context)
    rocm = _rocm_of(image, wanted) if base else None
    if rocm and wanted and rocm.version != wanted:
        raise BadInputError(
            f"The image {base} has ROCm {rocm.version}, so it cannot take {wanted}."
        )
    if not (rocm or wanted):
        raise BadInputError(
            f"The image {base} has no ROCm under /opt/rocm. Give --rocm, such as --rocm debian."
        )
    image = with_tools(image, context)
    if not rocm:
        rocm = Rocm(str(wanted), AMD_ROOT)
        image = _with_rocm_packages(image, rocm.version, str(arch).partition(":")[0], context)
    return image.layer("rocm", {"ROCM_VERSION": rocm.version, "ROCM_ROOT": str(rocm.root)}, context)


def _with_rocm_packages(image: Image, version: str, arch: str, context: Context) -> Image:
    stream = stream_of(version)
    arguments = {"ROCM_VERSION": version, "ROCM_SOURCE": stream.source, "ROCM_KEY": stream.key}
    if not is_therock(version):
        return image.layer("rocm-packages", arguments, context)
    arguments |= {"GPU_ARCH": arch, "HEADERS": _header_packages(version)}
    return image.layer("rocm-therock", arguments, context)


def with_packages(
    image: Image, requirements: Sequence[str], arch: str | None, context: Context
) -> Image:
    """With these Python packages. Given a GPU's architecture, those that use it are AMD's."""
    if not requirements:
        return image
    image = _with_certificates(image, context)
    amd = [text for text in requirements if arch and _name(text) in _AMD_BUILDS]
    others = [text for text in requirements if text not in amd]
    if not amd:
        return _packages_layer(image, {}, [], others, context)
    version = _version_to_match(image, amd[0])
    torch = [text for text in amd if _name(text) not in onnx_runtime.NAMES]
    onnx = [new for text in amd if text not in torch for new in onnx_runtime.renamed(text, version)]
    # Up to 7.2, ONNX Runtime lies among torch's wheels.
    together, apart = (torch, onnx) if is_therock(version) else ([*torch, *onnx], [])
    source, named = amd_wheels(together, version, str(arch).partition(":")[0])
    image = _packages_layer(image, source, named, [*others, *together], context)
    return _with_provider(image, apart, version, context) if apart else image


def _name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def _version_to_match(image: Image, requirement: str) -> str:
    version = image.env.get("MGX_ROCM") or installed_rocm(image.engine.home, image)
    if not version or version == DEBIAN:
        raise BadInputError(
            f"The case needs AMD's {requirement}, and the image has no /opt/rocm to match it to."
        )
    return version


def _lines(texts: Sequence[str]) -> bytes:
    return "".join(f"{text}\n" for text in texts).encode()


def _packages_layer(
    image: Image, source: Mapping[str, str], amd: list[str], every: list[str], context: Context
) -> Image:
    files = {"amd.txt": _lines(amd), "requirements.txt": _lines(every)}
    return image.layer("packages", source, context, files)


def _with_provider(image: Image, wanted: list[str], version: str, context: Context) -> Image:
    installer = Path(__file__).with_name("install_provider.py")
    order = onnx_runtime.provider_order(wanted, version).encode()
    files = {installer.name: installer.read_bytes(), "provider.json": order}
    return image.layer("provider", {}, context, files)


def amd_wheels(wanted: list[str], version: str, arch: str) -> tuple[dict[str, str], list[str]]:
    """Where AMD's Python packages for a ROCm are, and how to ask for these."""
    if not wanted:
        return {}, []
    stream = stream_of(version)
    if not is_therock(version):
        return {"AMD_FILES": f"{stream.wheels}/rocm-rel-{version}/"}, wanted
    # One index has every version of ROCm, and torch depends on the one that it was built for.
    named = [re.sub(r"(?i)^torch(vision)?(?![\w[-])", rf"\g<0>[device-{arch}]", t) for t in wanted]
    return {"AMD_INDEX": stream.wheels}, [*named, f"rocm[libraries,device-{arch}]=={version}.*"]
