"""A program that makes mounts in a namespace of its own, and then becomes a command.

Its arguments are the working folder, one mount each as JSON, `--` and the command. It imports
nothing of this package, whose Python environment may be in a folder that a mount covers.
"""

import ctypes
import errno
import json
import os
import resource
import signal
import sys
from contextlib import suppress

FAILED = "mgx-bisect cannot mount "
_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 0x1000, 0x4000, 0x80000
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _mount(source: str, target: str, flags: int, options: str = "") -> None:
    names = os.fsencode(source), os.fsencode(target), b"overlay"
    _check(_libc.mount(*names, ctypes.c_ulong(flags), options.encode()))


def _enter_namespace() -> None:
    if _libc.unshare(_NEW_MOUNTS):
        user, group = os.geteuid(), os.getegid()
        _check(_libc.unshare(_NEW_MOUNTS | _NEW_USERS))
        same = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in same.items():
            os.write(os.open(f"/proc/self/{name}", os.O_WRONLY), text.encode())
    _mount("none", "/", _RECURSIVE | _SLAVE)


def _held(path: str) -> str:
    """A name that no later mount covers, and that has no comma or colon to be misread."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def _place(target: str, source: str, layers: list[list[str]], writable: bool) -> None:
    if not os.path.lexists(target) and os.stat(source).st_nlink:
        is_folder = os.path.isdir(source)
        os.makedirs(target if is_folder else os.path.dirname(target), exist_ok=True)
        if not is_folder:
            os.mknod(target)
    for upper, work in layers:
        options = f"lowerdir={source},upperdir={upper},workdir={work},userxattr,index=off"
        _mount("overlay", target, 0, options)
        if os.statvfs(target).f_flag & os.ST_RDONLY:  # as when its work folder is of no use
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        source = _held(target)
    if not layers:
        _mount(source, target, _BIND | _RECURSIVE)
    if not writable:
        locked = os.statvfs(target).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
        _mount("none", target, _REMOUNT | _BIND | _READ_ONLY | locked)


def _mount_all(mounts: list[str]) -> bool:
    """Each that fails is named, so that one trial shows which folders can be covered."""
    held, failed = [], False
    for target, source, layers, writable in map(json.loads, mounts):
        # What is only let through may have gone since, as sockets and temporary folders do.
        harmless = () if layers or source != target else (FileNotFoundError, PermissionError)
        with suppress(*harmless):
            places = _held(source), [[*map(_held, pair)] for pair in layers]
            held.append((harmless, target, *places, writable))
    for harmless, target, source, layers, writable in held:
        try:
            with suppress(*harmless):
                _place(target, source, layers, writable)
        except OSError as error:
            print(f"{FAILED}{target}: {error.strerror}", flush=True)
            failed = True
    return not failed


def main() -> None:
    end, files = sys.argv.index("--"), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files[1], files[1]))
    try:
        _enter_namespace()
        if not _mount_all(sys.argv[2:end]):
            sys.exit(125)
        os.chdir(sys.argv[1])
    except OSError as error:
        print(f"{FAILED}anything: {error}")
        sys.exit(125)
    # The command must not inherit what Python has changed: limits, signals and the locale.
    resource.setrlimit(resource.RLIMIT_NOFILE, files)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as file:
        env = dict(each.split(b"=", 1) for each in file.read().split(b"\0") if b"=" in each[1:])
    os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *sys.argv[end + 1 :]], env)


if __name__ == "__main__":
    main()
