"""ROCm's releases: how they are named, where each is published, and which a sandbox has."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mgx_bisect.errors import BadInputError
from mgx_bisect.home import Home
from mgx_bisect.sandbox.commands import Command, Context, Sandbox, run

DEBIAN = "debian"  # in the place of a version: whichever Debian unstable has
DEBIAN_ROOT = "/usr"
AMD_ROOT = Path("/opt/rocm")
_FIRST_THEROCK = (7, 9)
# What may stand before the number of a release: a tag's or a folder's name, or the product's.
RELEASE_PREFIX = r"(?:(?:/opt/)?rocm|therock)[ -]?|(?:/opt/rocm/)?core-"
# Packages and wheels end their own version with the release that they were built for.
RELEASE_LABEL = r"(?<=\d)[+.]rocm"
# TheRock has each ROCm in a core-X.Y folder, and `core` is a link to the default one.
LIST_ROCMS = r"""
list_rocms() {
    for root in "$1" "$1"/core "$1"/core-[0-9]*; do
        [ -f "$root/.info/version" ] && echo "rocm $(head -n 1 "$root/.info/version") $root"
    done
}
"""


@dataclass(frozen=True)
class Rocm:
    """One that is installed."""

    version: str
    root: Path


@dataclass(frozen=True)
class Stream:
    """Releases that are packaged alike, from `first` to `last` by major and minor number."""

    first: tuple[int, int]
    last: tuple[int, int]
    base_image: str
    wheels: str
    source: str  # for apt
    key: str
    provider_wheels: str = ""  # the index of ONNX Runtime's provider, if it is not among `wheels`


_STREAMS = (
    Stream(
        (5, 3),
        (7, 2),
        "ubuntu:22.04",
        "https://repo.radeon.com/rocm/manylinux",
        "https://repo.radeon.com/rocm/apt",
        "https://repo.radeon.com/rocm/rocm.gpg.key",
    ),
    # 7.13 is a preview, but upstream's first Dockerfile for TheRock names it.
    Stream(
        (7, 13),
        (7, 99),
        "ubuntu:24.04",
        "https://repo.amd.com/rocm/whl-multi-arch/",
        "https://repo.amd.com/rocm/packages-multi-arch",
        "https://repo.amd.com/rocm/packages/gpg/rocm.gpg",
        "https://rocm.frameworks.amd.com/whl-multi-arch/",
    ),
    Stream(
        (10, 0),
        (99, 99),
        "ubuntu:24.04",
        "https://stable.repo.amd.com/rocm/whl-next/",
        "https://stable.repo.amd.com/rocm/core/packages",
        "https://stable.repo.amd.com/rocm/gpg/packages.gpg",
        "https://stable.repo.amd.com/rocm/onnxruntime/whl-next/",
    ),
)


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def is_therock(version: str) -> bool:
    return numbers(version) >= _FIRST_THEROCK


def in_full(version: str) -> str:
    return version if version.count(".") == 2 else f"{version}.0"


def stream_of(version: str) -> Stream:
    for stream in _STREAMS:
        if stream.first <= numbers(version)[:2] <= stream.last:
            return stream
    raise BadInputError(
        f"There are no packages of ROCm {version} to install. They exist for 5.3 to 7.2, 7.13 and "
        "later 7.x, and from 10.0. For another, give an image that has it as --base-image. "
        "--rocm debian uses Debian's packages."
    )


def release(text: str) -> str:
    """A version as AMD's package sources spell it: 6.4 for 6.4.0, and no third part for TheRock."""
    if text.strip().lower() == DEBIAN:
        return DEBIAN
    before = rf"(?:{RELEASE_PREFIX}|[\d.]+{RELEASE_LABEL})?v?"
    found = re.fullmatch(rf"{before}(\d+\.\d+)(\.\d+)?(?:-\w+)?", text.strip(), re.I)
    if not found:
        raise BadInputError(f"'{text}' is not a ROCm version such as 6.4.2 or 7.14, nor 'debian'.")
    short_form = found[2] in (None, ".0") or is_therock(found[1])
    return found[1] if short_form else found[1] + found[2]


def root_in(env: Mapping[str, str]) -> str:
    """The folder of the ROCm that a sandbox with this environment has."""
    return DEBIAN_ROOT if env.get("MGX_ROCM") == DEBIAN else env.get("ROCM_PATH") or "/opt/rocm"


def compile_flags(root: str) -> list[str]:
    """What a host compiler needs to include HIP's headers from the ROCm under this folder."""
    # The compiler searches /usr/include by itself, and naming it would upset its own order.
    include = [] if root == DEBIAN_ROOT else ["-isystem", f"{root}/include"]
    return ["-D__HIP_PLATFORM_AMD__=1", *include]


def ask(home: Home, sandbox: Sandbox, script: str, *arguments: Path) -> str:
    with home.scratch() as folder:
        command = Command(["sh", "-c", script, "sh", *map(str, arguments)], folder, {}, [folder])
        return run(sandbox, command, Context()).output


def read_rocms(report: str) -> list[Rocm]:
    """What `list_rocms` printed. Of a version's folders the last is kept, which is not a link."""
    lines = re.findall(r"(?m)^rocm (\d+\.\d+(?:\.\d+)?)\S* (.+)$", report)
    roots = {release(version): Path(root) for version, root in lines}
    return [Rocm(version, root) for version, root in roots.items()]


def rocm_in_use(
    rocms: Sequence[Rocm], env: Mapping[str, str], likely: str | None = None
) -> Rocm | None:
    """The one that the environment names, or else the likely version, or else the default."""
    named = [each for each in rocms if each.root == Path(root_in(env))]
    return next(iter([*named, *(each for each in rocms if each.version == likely), *rocms]), None)


def rocms_in(home: Home, sandbox: Sandbox) -> list[Rocm]:
    return read_rocms(ask(home, sandbox, f'{LIST_ROCMS}list_rocms "$1"', AMD_ROOT))


def installed_rocm(home: Home, sandbox: Sandbox) -> str | None:
    """The version of the one that the sandbox uses."""
    rocm = rocm_in_use(rocms_in(home, sandbox), sandbox.env)
    return rocm.version if rocm else None
