"""The libraries that the virtual GPU is compiled with, in order to compute."""

import re

from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.home import Home
from mgx_bisect.sandbox.commands import Context, Sandbox
from mgx_bisect.toolchains.rocm import ask, installed_rocm, is_therock, root_in

NEEDS = (
    "the development files of Boost.Context, BLIS, and the LLVM of ROCm 6.2 or later, in order to "
    "compute values. --shapes-only does without them"
)
_PACKAGES = "ccache libboost-context-dev libblis-serial-dev"
# What AMD's static LLVM is linked with.
_BESIDE_LLVM = "libtinfo-dev libzstd-dev zlib1g-dev"
_COMGR_LIBRARIES = "ldd /usr/lib/*-linux-gnu/libamd_comgr.so* /usr/lib64/libamd_comgr.so*"


def _distributions_llvm(home: Home, sandbox: Sandbox) -> str:
    """The major version of the LLVM that hipRTC uses, which alone is sure to read its bitcode."""
    found = re.search(r"libLLVM(?:-|\.so\.)(\d+)", ask(home, sandbox, _COMGR_LIBRARIES))
    if not found:
        raise BrokenEnvironmentError(
            "To compute values, the virtual GPU needs the LLVM that hipRTC uses. There is no ROCm "
            f"under {root_in(sandbox.env)}, and the system has no libamd_comgr that names one."
        )
    return found[1]


def llvm_config(home: Home, sandbox: Sandbox) -> str:
    """The program that describes that LLVM, once its development files are there."""
    if not installed_rocm(home, sandbox):
        return f"llvm-config-{_distributions_llvm(home, sandbox)}"
    root = root_in(sandbox.env)
    own = f"{root}/lib/llvm/bin"
    return f"{own if sandbox.has(f'{own}/clang') else f'{root}/llvm/bin'}/llvm-config"


def with_libraries(home: Home, sandbox: Sandbox, context: Context) -> Sandbox:
    """An image gets them in a layer, in which no case runs. A host must have them."""
    from mgx_bisect.sandbox.container import Image
    from mgx_bisect.toolchains import images

    if not isinstance(sandbox, Image):
        return sandbox
    if not (rocm := installed_rocm(home, sandbox)):
        llvm = f"llvm-{_distributions_llvm(home, sandbox)}-dev"
    else:
        llvm = f"amdrocm-llvm-dev{rocm}" if is_therock(rocm) else "rocm-llvm-dev"
        llvm += f" {_BESIDE_LLVM}"
    return images.with_compiler(sandbox, f"{_PACKAGES} {llvm}", context)
