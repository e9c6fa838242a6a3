"""Whether two workers have the same toolchain.

An image's id and a compiler's time stamp differ from host to host even when nothing else does, so
toolchains are compared by what they say of themselves.
"""

from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.home import Home, packaged
from mgx_bisect.sandbox.commands import Command, Context, Sandbox, run
from mgx_bisect.text import digest
from mgx_bisect.toolchains.toolchain import SandboxKind, Toolchain

_TOOLS = """
echo "machine $(uname -m)"
for tool in "${CXX:-c++}" "${CC:-cc}" cmake ld ldd python3; do
    echo "$tool: $($tool --version 2>/dev/null | head -n 1)"
done
rocm=${ROCM_PATH:-/opt/rocm}/.info/version
[ ! -f "$rocm" ] || echo "ROCm $(cat "$rocm")"
"""
# A host has much that no build touches. All that is in an image was put there for builds.
_PACKAGES = "dpkg-query --show 2>/dev/null || rpm -qa 2>/dev/null\n"
_PYTHON = """
python3 -c 'import importlib.metadata as m
for each in m.distributions(): print("python", each.name, each.version)' 2>/dev/null
"""


@dataclass(frozen=True)
class ToolVersions:
    lines: frozenset[str]

    @classmethod
    def of(cls, toolchain: Toolchain, sandbox: Sandbox, home: Home) -> "ToolVersions":
        in_image = toolchain.builder is SandboxKind.DOCKER
        script = _TOOLS
        if in_image:
            script += _PACKAGES
        if in_image or toolchain.requirements:
            script += _PYTHON
        with home.scratch() as folder:
            command = Command(["sh", "-c", f"{script}exit 0"], folder, readable=[folder])
            done = run(sandbox, command, Context())
        if done.exit_code:
            raise BrokenEnvironmentError(f"The toolchain cannot list its tools: {done.output}")
        lines = {" ".join(line.split()) for line in done.output.splitlines()}
        lines |= {f"{name}={value}" for name, value in sandbox.env.items() if name != "PATH"}
        if in_image:
            lines.add(f"Dockerfile {digest(packaged('Dockerfile').read_text())}")
        else:
            wanted = {canonicalize_name(Requirement(text).name) for text in toolchain.requirements}
            python = {line for line in lines if line.startswith("python ")}
            lines -= {line for line in python if canonicalize_name(line.split()[1]) not in wanted}
        return cls(frozenset(lines))

    @property
    def identity(self) -> str:
        return digest(sorted(self.lines))

    def difference(self, usual: "ToolVersions") -> str:
        has, lacks = sorted(self.lines - usual.lines), sorted(usual.lines - self.lines)
        parts = [f"{verb} '{each[0]}'" for verb, each in (("has", has), ("lacks", lacks)) if each]
        return f"its toolchain differs: it {' and '.join(parts)}"
