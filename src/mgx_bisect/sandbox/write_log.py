"""Runs a command, and logs each path that it or its children are about to write.

    python -I -S write_log.py LOG COMMAND...

The kernel reports the calls through seccomp and then carries them out, so this sees every program,
static ones too, and changes nothing. Where that cannot be set up, the command runs with no log.

This is a program of its own, which imports nothing of the tool, so that it starts quickly.
"""

import _thread
import ctypes
import os
import sys

# An entry of the log is one of these, a path and a zero byte.
NEW, CHANGED, APPENDED = "N", "C", "A"

# Which argument holds the folder, the path and the flags. `openat2` points to its flags.
_CALLS = {
    "open": (None, 0, 1),
    "openat": (0, 1, 2),
    "openat2": (0, 1, 2),
    "creat": (None, 0, None),
    "mkdir": (None, 0, None),
    "mkdirat": (0, 1, None),
    "rename": (None, 1, None),
    "renameat": (2, 3, None),
    "renameat2": (2, 3, None),
    "link": (None, 1, None),
    "linkat": (2, 3, None),
    "symlink": (None, 1, None),
    "symlinkat": (1, 2, None),
}
_WRITING = (os.O_WRONLY, os.O_RDWR, os.O_CREAT)
# From seccomp.h
_ALLOW, _NOTIFY = ctypes.c_uint32(0x7FFF0000), ctypes.c_uint32(0x7FC00000)
_OTHER_ARCHITECTURES, _NO_NEW_PRIVILEGES, _MASKED_EQUAL, _CONTINUE = 2, 3, 7, 1
_SIGPIPE, _SIGXFSZ = 13, 25  # which Python ignores
_U32, _U64 = ctypes.c_uint32, ctypes.c_uint64


class _Condition(ctypes.Structure):
    _fields_ = (("argument", _U32), ("comparison", _U32), ("mask", _U64), ("value", _U64))


class _Call(ctypes.Structure):
    _fields_ = (
        *(("id", _U64), ("pid", _U32), ("flags", _U32), ("number", _U32), ("architecture", _U32)),
        *(("address", _U64), ("arguments", _U64 * 6)),
    )


class _Reply(ctypes.Structure):
    _fields_ = (("id", _U64), ("value", _U64), ("error", _U32), ("flags", _U32))


def _watch(log: str) -> None:
    """Applies to the calling thread and to what it starts."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    # Before level 6, which is Linux 5.7, the kernel may be unable to carry out a reported call.
    if library.seccomp_api_get() < 6:
        return
    rules = ctypes.c_void_p(library.seccomp_init(_ALLOW))
    library.seccomp_attr_set(rules, _OTHER_ARCHITECTURES, _ALLOW)
    library.seccomp_attr_set(rules, _NO_NEW_PRIVILEGES, os.geteuid() != 0)
    names = {library.seccomp_syscall_resolve_name(name.encode()): name for name in _CALLS}
    for number, name in names.items():
        if (flags := _CALLS[name][2]) is None or name == "openat2":
            library.seccomp_rule_add_array(rules, _NOTIFY, number, 0, None)
            continue
        for bit in _WRITING:
            condition = ctypes.byref(_Condition(flags, _MASKED_EQUAL, bit, bit))
            library.seccomp_rule_add_array(rules, _NOTIFY, number, 1, condition)
    file, loaded = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666), _thread.allocate()

    def answer() -> None:
        loaded.acquire()
        listener = library.seccomp_notify_fd(rules)
        while True:
            if library.seccomp_notify_receive(listener, ctypes.byref(call := _Call())):
                continue  # the caller was interrupted
            try:
                os.write(file, os.fsencode(_entry(names[call.number], call)))
            except (OSError, OverflowError):
                continue  # the caller has ended, or its call will fail
            finally:
                reply = _Reply(call.id, flags=_CONTINUE)
                library.seccomp_notify_respond(listener, ctypes.byref(reply))

    loaded.acquire()
    _thread.start_new_thread(answer, ())
    if not library.seccomp_load(rules):
        loaded.release()


def _entry(name: str, call: _Call) -> str:
    folder, where, how = (None if i is None else call.arguments[i] for i in _CALLS[name])
    with open(f"/proc/{call.pid}/mem", "rb", buffering=0) as memory:
        path = os.fsdecode(os.pread(memory.fileno(), 4096, where or 0).partition(b"\0")[0])
        if name == "openat2":
            how = int.from_bytes(os.pread(memory.fileno(), 8, how or 0), sys.byteorder)
    if how is not None and not how & sum(_WRITING):
        return ""
    descriptor = ctypes.c_int(-1 if folder is None else folder).value
    start = f"/proc/{call.pid}/{'cwd' if descriptor < 0 else f'fd/{descriptor}'}"
    above, last = os.path.split(os.path.join(start, path.rstrip("/")))
    path = os.path.normpath(os.path.join(os.path.realpath(above), last))
    if how is not None:  # opening follows a link
        path = os.path.realpath(path)
    if not os.path.lexists(path):
        kind = NEW if how is None or how & os.O_CREAT else ""
    else:
        is_file = os.path.isfile(path) or os.path.islink(path)
        kind = CHANGED if is_file and not name.startswith("mkdir") else ""
    if kind and how and how & os.O_APPEND and not how & os.O_TRUNC:
        kind = APPENDED
    return kind and f"{kind}{path}\0"


def _main(log: str, *command: str) -> None:
    with open("/proc/self/environ", "rb") as file:  # as it was before Python set a locale
        pairs = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    env = {name: value for name, _, value in pairs if name}
    try:  # noqa: SIM105
        _watch(log)
    except (OSError, AttributeError):  # libseccomp is missing or too old
        pass
    child = os.posix_spawnp(command[0], command, env, setsigdef=(_SIGPIPE, _SIGXFSZ))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os._exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    _main(*sys.argv[1:])
