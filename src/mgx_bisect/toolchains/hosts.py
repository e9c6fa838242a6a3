"""Finds on this host what a toolchain needs. Nothing is installed: what is missing is an error."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.sandbox.host import ConfiguredHost, Host
from mgx_bisect.toolchains import onnx_runtime
from mgx_bisect.toolchains.rocm import AMD_ROOT, DEBIAN, DEBIAN_ROOT, release

_SYSTEM_PYBIND11 = ("/usr/include/pybind11", "/usr/local/include/pybind11")


def _joined(*paths: str | Path | None) -> str:
    return os.pathsep.join(str(path) for path in paths if path)


def _python_host() -> Host:
    """The running interpreter is `python3`. MIGraphX finds it by a script beside the real one."""
    own, real = Path(sys.executable).parent, sysconfig.get_config_var("BINDIR")
    path = _joined(own, Host().env["PATH"], real)
    host = ConfiguredHost(Host(), {"PATH": path}, sys.version)
    version = sysconfig.get_python_version()
    if not host.has(f"python{version}-config"):
        raise BrokenEnvironmentError(
            f"The Python module needs python{version}-config, which was not found. "
            f"Install Python's headers (python{version}-dev), or pass --builder docker."
        )
    return host


def plain_host(python: bool) -> Host:
    if not python:
        return Host()
    host = _python_host()
    try:
        pybind11 = metadata.distribution("pybind11")
    except metadata.PackageNotFoundError:
        if any(Path(folder).is_dir() for folder in _SYSTEM_PYBIND11):
            return host
        raise _missing(["pybind11"]) from None
    prefixes = _joined(str(pybind11.locate_file("pybind11")), host.env.get("CMAKE_PREFIX_PATH"))
    return ConfiguredHost(host, {"CMAKE_PREFIX_PATH": prefixes}, pybind11.version)


def installed_rocms() -> dict[str, Path]:
    """By version. The default one comes first, and then those installed beside it."""
    default = Path(os.environ.get("ROCM_PATH") or AMD_ROOT)
    found: dict[str, Path] = {}
    inside = sorted(default.glob("core-[0-9]*"))
    beside = sorted([*default.parent.glob("rocm-*"), *default.parent.glob("core-[0-9]*")])
    for root in [default, (default / "core").resolve(), *inside, *beside]:
        if (stamp := root / ".info/version").is_file():
            found.setdefault(release(stamp.read_text()), root)
    return found


def _debians_clang() -> Path:
    if not shutil.which("hipconfig", path=f"{DEBIAN_ROOT}/bin"):
        raise BrokenEnvironmentError(
            "This host lacks Debian's ROCm. Install hipcc and the -dev packages of MIOpen, "
            "rocBLAS, hipBLAS and hipBLASLt, or pass --builder docker."
        )
    return Path(subprocess.getoutput(f"{DEBIAN_ROOT}/bin/hipconfig --hipclangpath").strip())


def rocm_host(wanted: str | None, python: bool) -> Host:
    rocms = {DEBIAN: Path(DEBIAN_ROOT)} if wanted == DEBIAN else installed_rocms()
    version = wanted or next(iter(rocms), "")
    if version not in rocms:
        has = f"ROCm {', '.join(rocms)} but not" if rocms else "no ROCm"
        raise BrokenEnvironmentError(
            f"This host has {has} {wanted or 'under /opt/rocm'}. Install it, set ROCM_PATH, or "
            "pass --builder docker."
        )
    root = rocms[version]
    clang = next((p for p in (root / "llvm/bin", root / "lib/llvm/bin") if p.is_dir()), root)
    clang = _debians_clang() if version == DEBIAN else clang
    if not (clang / "clang++").is_file():
        raise BrokenEnvironmentError(
            f"The ROCm under {root} has no compiler. Install its development packages, "
            "or pass --builder docker."
        )
    host = _python_host() if python else Host()
    env = {
        "MGX_ROCM": version,
        "ROCM_PATH": str(root),
        "CC": str(clang / "clang"),
        "CXX": str(clang / "clang++"),
        "LD_LIBRARY_PATH": _joined(root / "lib", host.env.get("LD_LIBRARY_PATH")),
    }
    if version == DEBIAN:  # as in the image, for the reasons that the Dockerfile gives
        env |= {"ROCM_PATH": "", "HIPRTC_COMPILE_OPTIONS_APPEND": "-Wno-everything"}
    return ConfiguredHost(host, env, version, (clang / "clang++").stat().st_mtime)


def with_packages(host: Host, requirements: Sequence[str], rocm: bool) -> Host:
    """Checks that the running interpreter has these packages."""
    if not requirements:
        return host
    versions = {text: _version(text) for text in requirements}
    if lacking := [text for text, version in versions.items() if not version]:
        raise _missing(lacking)
    for text, version in versions.items():
        if rocm and Requirement(text).name.lower() == "torch" and "rocm" not in version:
            raise BrokenEnvironmentError(
                f"torch {version} is not a build for ROCm. Install AMD's, or pass --builder docker."
            )
    return ConfiguredHost(host, {}, versions)


def _version(text: str) -> str:
    """The installed version that meets a requirement, or nothing."""
    requirement = Requirement(text)
    if requirement.marker and not requirement.marker.evaluate():
        return "not needed"
    name = canonicalize_name(requirement.name)
    packagings = onnx_runtime.PACKAGINGS if name in onnx_runtime.WHOLE else [(name,)]
    for packages in packagings:
        with suppress(metadata.PackageNotFoundError):
            versions = list(map(metadata.version, packages))
            if requirement.specifier.contains(versions[0], prereleases=True):
                return " ".join(versions)
    return ""


def _missing(requirements: Sequence[str]) -> BrokenEnvironmentError:
    command = shlex.join([sys.executable, "-m", "pip", "install", *requirements])
    return BrokenEnvironmentError(
        f"This Python lacks {', '.join(requirements)}. Run `{command}`, or pass --builder docker."
    )
