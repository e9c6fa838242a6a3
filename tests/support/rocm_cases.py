"""Cases whose builds are shell commands that read the ROCm's version, and so are quick."""

import json
from dataclasses import replace

from mgx_bisect.lab.local import LocalLab
from mgx_bisect.toolchains.toolchain import SandboxKind

# A commit's files say with which ROCms it builds, and with which it fails.
ROCM = '"$(cut -c1-3 "$ROCM_PATH/.info/version")"'
GPU_FORM = f"""
[gpu]
kind = "shell"
build = {json.dumps(f"grep -q {ROCM} builds")}
command = {json.dumps(f"! grep -q {ROCM} fails || {{ echo wrong; exit 1; }}")}
expect = "wrong"
"""
HOST_FORM = '[host]\nkind = "shell"\ncommand = "! grep wrong host"\nexpect = "wrong"\n'
OLD, NEW, BOTH = "6.3", "6.4", "6.3 6.4"


class RocmsOnTheHost(LocalLab):
    """Takes each ROCm from this host, where the product would make an image."""

    def sandbox(self, toolchain, context):
        return super().sandbox(replace(toolchain, builder=SandboxKind.LOCAL), context)
