"""Runs a form's command once."""

import errno
import os
import re
import tempfile
from dataclasses import replace
from pathlib import Path

from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.forms.files import sha256
from mgx_bisect.forms.form import ReplayPaths
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.home import Home
from mgx_bisect.sandbox.commands import Command, Context, Execution, Sandbox, run
from mgx_bisect.text import digest
from mgx_bisect.toolchains.toolchain import Target

NO_SPACE = r"No space left on device|Disk quota exceeded"

# A command that runs out of space often deletes what it wrote, so this is more than nothing.
_LEAST_BYTES, _LEAST_FILES = 2**30, 1000
_LARGEST_ATTACHMENT = 256 * 2**20
# These are in the home folder by default, which is not fresh for a command on the user's own host.
_GPU_CACHES = ("MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR", "AMD_COMGR_CACHE_DIR")


def patterns_key(case: SelectedCase) -> str:
    return digest(case.form.rules().patterns)


def execute(
    home: Home,
    sandbox: Sandbox,
    case: SelectedCase,
    base: Command,
    program: Path | None,
    scratch: Path,
    context: Context,
) -> Observation:
    """Run the form's command, with what the case brings added to `base`."""
    form, files = case.form, case.files(home)
    env = {f"MGX_FILE_{name.upper()}": str(path) for name, path in files.items()}
    env |= {"MGX_CASE": str(case.base), "MGX_RESULT": str(scratch / "result")}
    if case.target is Target.GPU:
        env |= {name: str(scratch / name.lower()) for name in _GPU_CACHES}
    folders = [case.folder] if case.folder else []
    command = replace(
        base,
        argv=form.argv(ReplayPaths(case.base, program, files)),
        env={**base.env, **env, **form.env},
        readable=[*base.readable, *folders, *files.values()],
        writable=[*base.writable, scratch],
        timeout=form.timeout,
        keep=[*form.rules().patterns, *base.keep],
    )
    context.progress("running")
    execution = run(sandbox, command, context)
    require_space(home, command, execution)
    result = scratch / "result"
    size = result.stat().st_size if result.is_file() else 0
    return Observation(
        commit=base.env["MGX_COMMIT"],
        stage=Stage.RUN,
        exit_code=execution.exit_code,
        output=execution.output,
        timed_out=execution.timed_out,
        run_seconds=execution.seconds,
        attachment=result.read_bytes() if 0 < size <= _LARGEST_ATTACHMENT else b"",
        void="its result is larger than 256 MB" if size > _LARGEST_ATTACHMENT else "",
        sieve=patterns_key(case) if execution.cut else "",
        facts={f"file {name}": f"sha256:{sha256(path)}" for name, path in files.items()},
    )


def require_space(home: Home, command: Command, execution: Execution) -> None:
    """Raise if a command failed and a disk is full. Its words only say which disks to look at."""
    if not execution.exit_code:
        return
    home.require_space()
    complaints = [line for line in execution.output.splitlines() if re.search(NO_SPACE, line)]
    if not complaints:
        return
    named = re.findall(r"(?<![\w.])/[\w.+@/-]{1,1000}", "\n".join(complaints))[:100]
    env = {**(os.environ if command.inherit else {}), **command.env}
    usual = (env.get("TMPDIR") or "/tmp", env.get("HOME") or command.cwd, home.data, home.cache)
    folders = map(_folder_of, (command.cwd, *command.writable, *usual, *named))
    for folder in dict.fromkeys(filter(None, folders)):
        if lack := _lack(folder):
            raise BrokenEnvironmentError(
                f"A command ran out of space, and the disk is full: {folder} has {lack}. "
                "Free some space, for instance with `mgx-bisect cache --prune`."
            )


def _folder_of(name: str | Path) -> Path | None:
    """The folder that a write to this path would go to, if there is such a one."""
    path = next(filter(os.path.exists, (Path(name), *Path(name).parents)), Path())
    folder = path.parent if path.is_file() else path
    return folder if folder.is_dir() and os.access(folder, os.W_OK) else None


def _lack(folder: Path) -> str | None:
    disk = os.statvfs(folder)
    if not disk.f_blocks:
        return None  # such as /proc
    if (free := disk.f_bavail * disk.f_frsize) < _LEAST_BYTES:
        return f"{free // 2**20} MB free"
    if disk.f_files and disk.f_favail < _LEAST_FILES:
        return f"room for {disk.f_favail} more files"
    try:
        # A quota shows only to a write.
        with tempfile.TemporaryFile(dir=folder) as trial:
            os.posix_fallocate(trial.fileno(), 0, 16 * 2**20)
    except OSError as error:
        return "no room within its quota" if error.errno in (errno.EDQUOT, errno.ENOSPC) else None
    return None
