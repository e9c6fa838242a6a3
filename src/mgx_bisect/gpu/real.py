"""A real GPU. It serves one replay at a time, and tells its own faults from the commit's."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar

from mgx_bisect.bisect.observations import Observation
from mgx_bisect.builders.builder import Replay
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.gpu.device import Device, Session, Site
from mgx_bisect.gpu.topology import (
    OVERRIDE,
    Gpu,
    NoGpuError,
    find_gpus,
    host_variables,
    reserve,
    suitable,
)
from mgx_bisect.home import Home, write_atomically
from mgx_bisect.sandbox.commands import Command, Context, GpuAccess, Sandbox, run

NO_DEVICE = (
    r": No device\b|Failed to get device properties|Error setting device|No devices found|"
    r"no ROCm-capable device|No (?:HIP|CUDA) GPUs are available|Unable to open /dev/kfd|"
    r"ROCk module is NOT loaded"
)
# rocBLAS has no kernels for this GPU, or its files are missing.
_NO_LIBRARY = r"(?:Cannot read|Could not load|Illegal seek).*TensileLibrary"
# A library that tries several kernels may print these and go on, so they count only in a failure.
_NO_KERNEL = (
    r"hipErrorNoBinaryForGpu|no kernel image is available|invalid device function|"
    r"failed to launch.*but MIGraphX was built for targets"
)
# MIGraphX's own check of the free memory, which depends on the GPU and on who else uses it.
_TOO_SMALL = r"Memory not available to allocate buffer"
NO_MEMORY = rf"Gpu allocation failed|hipErrorOutOfMemory|HIP out of memory|{_TOO_SMALL}"
# HIP logs this at its level for errors. MIGraphX then takes host memory without a word.
_SPILLED = "Allocation failed : Device memory"
_MOST_TAKEN_PERCENT = 25  # a desktop, and the check itself, take less
_FAULT = r"Memory access fault by GPU|HW Exception by GPU|HSA_STATUS_ERROR|GPU core dump"
_CHECK_SECONDS = 60
_CANNOT_CHECK = 127
# Fills device memory, which runs a kernel, and reads it back. It needs no MIGraphX and no compiler.
_CHECK = f"""
import ctypes as c, ctypes.util, os, sys
own = os.environ.get("ROCM_PATH", "/opt/rocm") + "/lib/libamdhip64.so"
name = own if os.path.exists(own) else ctypes.util.find_library("amdhip64")
if not name:
    print("libamdhip64.so was not found")
    sys.exit({_CANNOT_CHECK})
hip = c.CDLL(name)
hip.hipGetErrorString.restype = c.c_char_p
def call(function, *arguments):
    status = getattr(hip, function)(*arguments)
    if status:
        sys.exit(function + ": " + hip.hipGetErrorString(status).decode())
size, memory, copy = c.c_size_t(2**20), c.c_void_p(), c.create_string_buffer(2**20)
call("hipMalloc", c.byref(memory), size)
call("hipMemset", memory, 90, size)
call("hipDeviceSynchronize")
call("hipMemcpy", copy, memory, size, 2)
if set(copy.raw) != {{90}}:
    sys.exit("its memory did not keep what was written")
free, total = c.c_size_t(), c.c_size_t()
call("hipMemGetInfo", c.byref(free), c.byref(total))
print(100 - 100 * free.value // total.value, "percent taken")
"""


def attach(sandbox: Sandbox, gpu: Gpu, log_errors: bool = False) -> Sandbox:
    """The sandbox, with this GPU and no other."""
    env = {OVERRIDE: os.environ[OVERRIDE]} if OVERRIDE in os.environ else {}
    if log_errors:
        env["AMD_LOG_LEVEL"] = "1"
    return sandbox.with_gpu(GpuAccess(gpu.files, gpu.groups, env, host_variables(gpu)))


@dataclass(frozen=True)
class RealGpu(Device):
    needs_gpu: ClassVar[bool] = True

    def version(self, driver: Callable[[], str]) -> list[str]:
        return [driver()]

    def find(self, granted_groups: bool) -> str:
        driver = suitable(self.arch, self.index, granted_groups)[0].driver
        return f"{', '.join(map(str, find_gpus()))}; driver {driver}"

    def facts(self) -> dict[str, str]:
        return {"driver": gpus[0].driver} if (gpus := find_gpus()) else {}

    def open(self, site: Site) -> Session:
        gpus = suitable(self.arch, self.index, site.sandbox.grants_groups)
        # Two GPUs of one architecture differ in speed, so measurements keep to one.
        gpus = gpus[:1] if site.measuring else gpus
        return GpuSession(site.home, site.sandbox, gpus, site.measuring)


@dataclass(frozen=True)
class GpuSession:
    """A sandbox, and the GPUs that it may use."""

    home: Home
    sandbox: Sandbox
    gpus: Sequence[Gpu]
    measuring: bool = False

    @contextmanager
    def attached(self, context: Context) -> Iterator[Sandbox]:
        with reserve(self.gpus, context) as gpu:
            yield attach(self.sandbox, gpu)

    def require_health(self, context: Context) -> None:
        with reserve(self.gpus, context) as gpu:
            self._require_check(gpu, "before the first build", context)

    def observe(self, replay: Replay, case: SelectedCase, context: Context) -> Observation:
        """Raises `BrokenEnvironmentError` if the run says more of the GPU than of the commit."""
        expect = case.form.expect
        with reserve(self.gpus, context) as gpu:
            # The mark outlives a run that is killed, and a device that has failed its check.
            unchecked = self.home.cache / "gpus" / f"renderD{gpu.minor}.unchecked"
            if unchecked.exists():
                self.sandbox.tidy()
                self._require_check(gpu, "after an earlier run", context, strict=False)
            write_atomically(unchecked, "")
            observation = replay(attach(self.sandbox, gpu, self.measuring))
            # Whatever the exit code: the driver, for one, reports wrong numbers with exit 0.
            output = observation.output
            faulted = observation.timed_out or bool(re.search(_FAULT, output))
            _require_usable(gpu, output, expect, failed=faulted or bool(observation.exit_code))
            when = f"after a run ended ({observation.ending})"
            state = self._require_check(gpu, when, context, strict=faulted)
            if re.search(NO_MEMORY, output):
                _require_unshared(gpu, state)
            _require_room(gpu, output, expect, self.measuring)
            unchecked.unlink(missing_ok=True)
        facts = {"architecture": gpu.arch, "driver": gpu.driver, "gpu": str(gpu.index)}
        return replace(observation, facts={**observation.facts, **facts})

    def _require_check(self, gpu: Gpu, when: str, context: Context, strict: bool = True) -> str:
        """What the check printed. Unless `strict`, an image that cannot run it passes."""
        context.progress("checking the GPU")
        with self.home.scratch() as folder:
            env = {"HOME": str(folder)}
            command = Command(["python3", "-c", _CHECK], folder, env, (), [folder], _CHECK_SECONDS)
            check = run(attach(self.sandbox, gpu), command, context)
        if check.exit_code and (strict or check.exit_code != _CANNOT_CHECK):
            last = check.output.strip().rpartition("\n")[2]
            cause = f"no answer in {_CHECK_SECONDS} s" if check.timed_out else last
            raise NoGpuError(
                f"{gpu} failed its health check {when}: {cause}\nNo commit was marked. "
                "See `dmesg`, and reset the GPU or reboot. If it has never passed, this ROCm "
                f"may not support the GPU or its driver ({gpu.driver}): choose another with --rocm."
                + self.sandbox.gpu_advice
            )
        return check.output


def unexpected_line(pattern: str, output: str, expect: str | None) -> str | None:
    """The first line with the pattern, unless it is the failure that the case expects."""
    found = re.search(f"(?m)^.*(?:{pattern}).*$", output)
    return found[0] if found and not (expect and re.search(expect, found[0])) else None


def _require_room(gpu: Gpu, output: str, expect: str | None, measuring: bool) -> None:
    remedy = "No commit was marked. Free its memory, or choose a larger GPU with --gpu."
    if line := unexpected_line(_TOO_SMALL, output, expect):
        raise NoGpuError(f"{gpu} has too little free memory: {line.strip()[:300]}\n{remedy}")
    if measuring and _SPILLED in output:
        raise NoGpuError(
            f"{gpu} ran out of memory, so MIGraphX used the host's, which spoils a measurement.\n"
            + remedy
        )


def _require_unshared(gpu: Gpu, state: str) -> None:
    taken = re.search(r"(\d+) percent taken", state)
    if taken and int(taken[1]) > _MOST_TAKEN_PERCENT:
        raise NoGpuError(
            f"The run ran out of memory on {gpu}, of which other programs hold {taken[1]}%.\n"
            "No commit was marked. End those programs, or choose another GPU with --gpu."
        )


def _require_usable(gpu: Gpu, output: str, expect: str | None, failed: bool) -> None:
    signs = f"{NO_DEVICE}|{_NO_KERNEL}|{_NO_LIBRARY}" if failed else NO_DEVICE
    if line := unexpected_line(signs, output, expect):
        raise NoGpuError(
            f"{gpu} could not be used: {line.strip()[:300]}\nNo commit was marked. Check that "
            f"this ROCm supports the GPU and its driver ({gpu.driver}), or choose another with "
            "--rocm. `mgx-bisect doctor --gpu` tests the whole path."
        )
