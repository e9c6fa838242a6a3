"""Runs a command, and logs each path that it or its children are about to write.

    python -I -S write_log.py FOLDER COMMAND...

The kernel reports the calls through seccomp and then carries them out, so this sees every program,
static ones too, and changes nothing. Where that cannot be set up, the command runs with no log.
A file that was there before is copied first.

This is a program of its own, which imports nothing of the tool, so that it starts quickly.
"""

import _thread
import ctypes
import os
import sys

PLAN, LOG = "plan", "log"  # the files in the folder
# An entry of either is a letter, a path and a zero byte. The plan lists what earlier logs did,
NEW, CHANGED, CACHE = "N", "C", "K"
APPENDED = ("n", "c")  # new or changed, but only appended to and never read, as a log is
# and also the folders to leave out, the one for the copies, and what is to be logged.
IGNORED, ORIGINALS, LOGGED = "I", "O", "L"
READS, WRITES = "reads", "writes"  # the first only of files that are appended to
# These check what they keep against its source, so another commit's entries do no harm.
_CACHES = ("ccache", ".ccache", "sccache")
_LARGEST_COPY = 16 * 2**20  # a larger file holds no settings, and counts as new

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
    "unlink": (None, 0, None),
    "unlinkat": (0, 1, None),
}
_RENAMED = {"rename": (None, 0, None), "renameat": (0, 1, None), "renameat2": (0, 1, None)}
_WRITING = (os.O_WRONLY, os.O_RDWR, os.O_CREAT)
# From seccomp.h
_ALLOW, _NOTIFY = ctypes.c_uint32(0x7FFF0000), ctypes.c_uint32(0x7FC00000)
_OTHER_ARCHITECTURES, _NO_NEW_PRIVILEGES, _MASKED_EQUAL, _CONTINUE = 2, 3, 7, 1
_SIGPIPE, _SIGXFSZ = 13, 25  # which Python ignores
_U32, _U64 = ctypes.c_uint32, ctypes.c_uint64


class _Condition(ctypes.Structure):
    _fields_ = (("argument", _U32), ("comparison", _U32), ("mask", _U64), ("value", _U64))


class _SystemCall(ctypes.Structure):
    _fields_ = (
        *(("id", _U64), ("pid", _U32), ("flags", _U32), ("number", _U32), ("architecture", _U32)),
        *(("address", _U64), ("arguments", _U64 * 6)),
    )


class _Reply(ctypes.Structure):
    _fields_ = (("id", _U64), ("value", _U64), ("error", _U32), ("flags", _U32))


def _watch(folder: str) -> None:
    """Applies to the calling thread and to what it starts."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    # Before level 6, which is Linux 5.7, the kernel may be unable to carry out a reported call.
    if library.seccomp_api_get() < 6:
        return
    rules = ctypes.c_void_p(library.seccomp_init(_ALLOW))
    library.seccomp_attr_set(rules, _OTHER_ARCHITECTURES, _ALLOW)
    library.seccomp_attr_set(rules, _NO_NEW_PRIVILEGES, os.geteuid() != 0)
    log, loaded = _Log(folder), _thread.allocate()
    names = {library.seccomp_syscall_resolve_name(name.encode()): name for name in _CALLS}
    for number, name in names.items():
        if (flags := _CALLS[name][2]) is None or name == "openat2" or READS in log.wanted:
            library.seccomp_rule_add_array(rules, _NOTIFY, number, 0, None)
            continue
        for bit in _WRITING:
            condition = ctypes.byref(_Condition(flags, _MASKED_EQUAL, bit, bit))
            library.seccomp_rule_add_array(rules, _NOTIFY, number, 1, condition)

    def answer() -> None:
        loaded.acquire()
        _log_calls(library, library.seccomp_notify_fd(rules), names, log)

    loaded.acquire()
    _thread.start_new_thread(answer, ())
    if not library.seccomp_load(rules):
        loaded.release()


def _log_calls(library: ctypes.CDLL, listener: int, names: dict[int, str], log: "_Log") -> None:
    while True:
        call = _SystemCall()
        if library.seccomp_notify_receive(listener, ctypes.byref(call)):
            continue  # the caller was interrupted
        try:
            if (name := names[call.number]) in _RENAMED:
                log.add("unlink", *_arguments(call, _RENAMED[name], False))
            log.add(name, *_arguments(call, _CALLS[name], name == "openat2"))
        except (OSError, OverflowError):
            continue  # the caller has ended, or its call will fail
        finally:
            reply = _Reply(call.id, flags=_CONTINUE)
            library.seccomp_notify_respond(listener, ctypes.byref(reply))


def _arguments(
    call: _SystemCall, places: tuple[int | None, ...], flags_apart: bool
) -> tuple[str, int | None]:
    """The whole path, and the flags if the call opens it."""
    folder, where, how = (None if i is None else call.arguments[i] for i in places)
    with open(f"/proc/{call.pid}/mem", "rb", buffering=0) as memory:
        path = os.fsdecode(os.pread(memory.fileno(), 4096, where or 0).partition(b"\0")[0])
        if flags_apart:
            how = int.from_bytes(os.pread(memory.fileno(), 8, how or 0), sys.byteorder)
    descriptor = ctypes.c_int(-1 if folder is None else folder).value
    start = f"/proc/{call.pid}/{'cwd' if descriptor < 0 else f'fd/{descriptor}'}"
    path = os.path.join(start, path.rstrip("/"))
    if how is not None:  # opening follows a link
        return os.path.realpath(path), how
    above, last = os.path.split(path)
    return os.path.normpath(os.path.join(os.path.realpath(above), last)), None


class _Log:
    def __init__(self, folder: str) -> None:
        with open(f"{folder}/{PLAN}", "rb") as file:
            plan = [(entry[0], entry[1:]) for entry in os.fsdecode(file.read()).split("\0")[:-1]]
        self._known = {path: kind for kind, path in plan if kind in (NEW, CHANGED, *APPENDED)}
        self.wanted = {what for kind, what in plan if kind == LOGGED}
        self._ignored = tuple(f"{path}/" for kind, path in plan if kind == IGNORED)
        self._caches = [path for kind, path in plan if kind == CACHE]
        [self._originals] = (path for kind, path in plan if kind == ORIGINALS)
        self._logged: set[str] = set()
        self._file = os.open(f"{folder}/{LOG}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)

    def add(self, call: str, path: str, flags: int | None) -> None:
        if flags is not None and not flags & sum(_WRITING):
            if READS in self.wanted and self._known.get(path) in APPENDED:
                self._write(self._known[path].upper(), path)
            return
        ignored = f"{path}/".startswith(self._ignored) or "/__pycache__" in path
        if ignored or WRITES not in self.wanted:
            return
        parts = path.split("/")
        caches = [each for each in self._caches if f"{path}/".startswith(f"{each}/")]
        caches += ["/".join(parts[: i + 1]) for i, part in enumerate(parts[:-1]) if part in _CACHES]
        if caches:
            self._write(CACHE, caches[0])
        elif kind := self._kind(call, path, flags):
            appends = flags and flags & (os.O_APPEND | os.O_TRUNC | os.O_RDWR) == os.O_APPEND
            is_log = appends and self._known.get(path, APPENDED[0]) in APPENDED
            self._write(kind.lower() if is_log else kind, path)

    def _write(self, kind: str, path: str) -> None:
        self._known[path] = kind
        if (entry := f"{kind}{path}\0") not in self._logged:
            self._logged.add(entry)
            os.write(self._file, os.fsencode(entry))

    def _kind(self, call: str, path: str, flags: int | None) -> str:
        if call.startswith("mkdir"):
            return "" if os.path.lexists(path) else NEW
        if path in self._known:
            return self._known[path].upper()
        if os.path.isfile(path) or os.path.islink(path):
            return CHANGED if self._copy(path) else NEW
        creates = flags & os.O_CREAT if flags else not call.startswith("unlink")
        return NEW if creates and not os.path.lexists(path) else ""

    def _copy(self, path: str) -> bool:
        """Of two builds that run at once, the first has the original."""
        import shutil

        if os.lstat(path).st_size > _LARGEST_COPY:
            return False
        os.makedirs(self._originals, exist_ok=True)
        draft = f"{self._originals}/{os.getpid()}"
        shutil.copy2(path, draft, follow_symlinks=False)
        if os.path.lexists(copy := f"{self._originals}/{name_of_copy(path)}"):
            os.unlink(draft)
        else:
            os.rename(draft, copy)
        return True


def name_of_copy(path: str) -> str:
    import hashlib

    return hashlib.sha256(os.fsencode(path)).hexdigest()


def _main(folder: str, *command: str) -> None:
    with open("/proc/self/environ", "rb") as file:  # as it was before Python set a locale
        pairs = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    env = {name: value for name, _, value in pairs if name}
    try:  # noqa: SIM105
        _watch(folder)
    except (OSError, AttributeError):  # libseccomp is missing or too old
        pass
    # Through a shell, a program that is missing or not executable gives the usual 127 or 126.
    argv = ("/bin/sh", "-c", 'exec "$@"', "sh", *command)
    child = os.posix_spawn(argv[0], argv, env, setsigdef=(_SIGPIPE, _SIGXFSZ))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os._exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    _main(*sys.argv[1:])
