"""Runs commands on the host."""

import os
import re
import select
import shutil
import subprocess
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from mgx_bisect.sandbox.commands import Command, GpuAccess, Process, Sandbox
from mgx_bisect.sandbox.mounts import in_namespace
from mgx_bisect.text import digest
from mgx_bisect.watchdog import Watchdog

_TOOLCHAIN_VARIABLES = (
    *("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CPATH", "CPLUS_INCLUDE_PATH"),
    *("CMAKE_PREFIX_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH", "ROCM_PATH", "HIP_PATH"),
)
_NETWORK = re.compile(r"(?i)(https?|no)_proxy|SSL_CERT_(FILE|DIR)")
# A command starts only once its watchdog knows it, or a kill in between would leave it running.
_START = 'read -r _ || exit; ulimit -c 0; exec "$@" < /dev/null'
# Where Linux shares the cores out by session, a niceness counts only within one.
_IN_BACKGROUND = '{ echo 19 > /proc/self/autogroup; } 2> /dev/null; exec nice -n 19 "$@"'


class Host(Sandbox):
    @cached_property
    def env(self) -> Mapping[str, str]:
        kept = {name: os.environ[name] for name in _TOOLCHAIN_VARIABLES if name in os.environ}
        # CMake and Ninja are installed with this tool. The user's own may be missing or too new.
        tools = [Path(sysconfig.get_path("scripts")), *map(Path, os.get_exec_path())]
        return {
            **kept,
            "PATH": os.pathsep.join(map(str, dict.fromkeys(tools))),
            "LC_ALL": "C.UTF-8",
        }

    @cached_property
    def identity(self) -> str:
        programs = [self.env.get("CXX", "c++"), self.env.get("CC", "cc"), "cmake", "ld"]
        found = [Path(path).resolve() for path in map(self._which, programs) if path]
        stamps = [(path, path.stat().st_size, path.stat().st_mtime) for path in found]
        return digest(stamps, {name: self.env.get(name) for name in _TOOLCHAIN_VARIABLES})

    def _which(self, program: str) -> str | None:
        return shutil.which(program, path=self.env["PATH"])

    def has(self, program: str) -> bool:
        return self._which(program) is not None

    def with_gpu(self, access: GpuAccess) -> Sandbox:
        return ConfiguredHost(self, {**access.env, **access.hiding})

    def interact(self, command: Command) -> int:
        env = {**os.environ, **command.env}
        return subprocess.call(command.argv, cwd=command.cwd, env=env)

    def start(self, command: Command, output: Callable[[bytes], None]) -> Process:
        proxies = {n: v for n, v in os.environ.items() if command.network and _NETWORK.fullmatch(n)}
        env = {**(os.environ if command.inherit else self.env), **proxies, **command.env}
        return _Child(command, env, output)


class _Child:
    def __init__(self, command: Command, env: Mapping[str, str], output: Callable[[bytes], None]):
        argv, cwd = command.argv, command.cwd
        if command.mounts:
            argv, cwd = [*in_namespace(command.mounts, cwd), *argv], Path("/")
        if command.background:
            argv = ["/bin/sh", "-c", _IN_BACKGROUND, "sh", *argv]
        self._output = output
        self._watchdog = Watchdog()
        # Through a shell, a program that is missing or not executable gives the usual 127 or 126.
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _START, "sh", *argv],
            cwd=cwd,
            env={**env, **self._watchdog.env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._watchdog.adopt(self._process.pid)
        with self._process.stdin as start:
            start.write(b"\n")
        self._pipe = self._process.stdout
        self._ready = select.poll()
        self._ready.register(self._pipe, select.POLLIN)

    def _read(self, seconds: float) -> bool:
        if not self._pipe.closed and self._ready.poll(seconds * 1000):
            if chunk := os.read(self._pipe.fileno(), 2**20):
                self._output(chunk)
                return True
            self._pipe.close()
        return False

    def wait(self, seconds: float) -> int | None:
        self._read(seconds)
        try:
            code = self._process.wait(seconds if self._pipe.closed else 0)
        except subprocess.TimeoutExpired:
            return None
        return code if code >= 0 else 128 - code

    def stop(self) -> None:
        self._watchdog.end_all()
        self._process.wait()
        while self._read(0):
            pass
        self._pipe.close()


_BINDING = ("ROCM_PATH", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "AMD_LOG_LEVEL")


class ConfiguredHost(Host):
    """The host, with more in its environment and in what tells it from another."""

    def __init__(self, base: Host, env: Mapping[str, str], *traits: object) -> None:
        self._base = base
        self._env = env
        self._traits = traits

    @cached_property
    def env(self) -> Mapping[str, str]:
        return {**self._base.env, **self._env}

    @cached_property
    def identity(self) -> str:
        return digest(self._base.identity, self._env.get("CXX"), self._traits)

    def start(self, command: Command, output: Callable[[bytes], None]) -> Process:
        return super().start(self._bound(command), output)

    def interact(self, command: Command) -> int:
        return super().interact(self._bound(command))

    def _bound(self, command: Command) -> Command:
        """Even a command that inherits the user's environment gets this ROCm and this GPU."""
        chosen = {name: self.env[name] for name in _BINDING if name in self.env}
        return replace(command, env={**chosen, **command.env})
