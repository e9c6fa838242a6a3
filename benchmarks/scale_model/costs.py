"""What each command costs on the modelled clock, in seconds of one core, and where that is from.

"Upstream" is MIGraphX's own sources, unoptimised, on 2 AMD EPYC cores. "Headers" is `real_costs.py`
on the headers of 7.1.1, scaled to that machine. "Fitted" is chosen so that `git bisect run` and
175c543 take as long as they did on upstream.
"""

import re
import shutil
import sysconfig
from collections import Counter
from pathlib import Path

from cmake import CMAKE_BIN_DIR

# The seconds in `data/core-objects.json.gz` are from a loaded machine, and from 2026.
RECORDED_SCALE = 0.313  # fitted
GROWTH = 1.12  # fitted: of those, from one release to the next. The scale is that of 7.1.
TYPICAL = {
    "core": 1.85,  # upstream
    "operator": 1.7,  # upstream, for those that had gone by 2026
    "parser": 1.5,  # fitted, within upstream's 0.9 to 1.1 times a source of the core
    "gpu": 3.2,  # fitted
    "device": 3.7,  # upstream: as long as 2 sources of the core
    "protocol": 1.2,  # assumed
}
LARGE = {
    "src/targets/ref/lowering.cpp": ("alone", 15.0),  # upstream: most of that library's time
    "src/driver/main.cpp": ("alone", 6.0),  # assumed
}
PROGRAM, RUNNER = 0.9, 1.4  # headers

# What each part of a precompiled header saves a unit, and what it takes to make. On upstream the
# last three together saved an operator 0.24 s and a source of the core 0.37 s. That is half of
# what they save on the headers, so all of their savings are halved.
STANDARD_SAVES, STANDARD_TAKES = 0.3, 1.15  # headers
INSTANTIATING_SAVES = 0.12
COMMON_SAVES = {"operator": 0.12, "core": 0.25, "parser": 0.46, "gpu": 1.4}
COMMON_TAKES = {"core": 0.42, "parser": 0.72, "gpu": 2.0}
_SIGNS = {"gpu": b"gpu/context.hpp", "parser": b"_parser.hpp", "core": b"/operation.hpp"}
# Upstream: n sources as one unit cost their sum over n to this power. For the core that gives both
# 0.49 for 8 sources, and 0.29 for 40. The GPU's is fitted.
SHARING = {"core": 0.34, "operator": 0.25, "parser": 0.71, "gpu": 0.5, "alone": 0, "device": 0}
CLASH = 1.8  # assumed: a unit whose names clash fails once it is parsed
LINE_TABLES, HUGE_PAGES = 1.11, 0.95  # headers
PREPROCESS, CCACHE = 0.09, 0.015  # headers
SMALL_SOURCE, HIP_SOURCE = 0.06, 0.5  # timed on the tool's own sources, and scaled likewise

CONFIGURE, CONFIGURE_AGAIN = 12.0, 1.2  # fitted
# Fitted, for each second that the objects took to compile one by one.
LINK, NM, READELF = 0.012, 0.005, 0.005
LLD = 0.2  # headers: of the time that GNU ld takes
CONTAINER = 0.1  # fitted: each command of the tool starts one
GIT = {"blame": 0.06, "read-tree": 0.1, "checkout": 0.1}  # assumed, and 0.01 s for the rest
# Headers' library: the model of `llama-reshape` on the virtual GPU, and a kernel's share of that.
MODEL_RUN, GPU_RUN, KERNEL = 0.3, 0.5, 1.5

COMPILERS = ("c++", "cc", "clang++", "clang")
_TOOLS = ("ccache", "cmake", "ninja", "nm", "readelf", "git", "ld.lld")
PROGRAMS = (*COMPILERS, *_TOOLS, "container", "work")  # the last two stand for a start and a replay
_LLVM_FLAGS = ("-fcolor-diagnostics", "-fuse-ld=lld")  # GCC and GNU ld do the real work
_MARK = re.compile(rb"costs (\w+) ([\d.]+) s")


def mark(kind, seconds):
    """Text by which a source, and whatever is made from it, tells its cost."""
    return f"costs {kind} {seconds:.2f} s"


def _marks(text):
    return [(kind.decode(), float(seconds)) for kind, seconds in _MARK.findall(text)]


def _with_included_sources(path):
    text = path.read_bytes()
    names = re.findall(rb'#include ["<](.+\.(?:cpp|cc))[">]', text)
    return text + b"".join(_with_included_sources(path.parent / name.decode()) for name in names)


def _version(words, cwd):
    headers = (cwd / word[2:] / "migraphx/version.h" for word in words if word.startswith("-I"))
    minors = (re.search(r"version_2_(\d+)", h.read_text())[1] for h in headers if h.exists())
    return int(next(minors, 14))


def grown(kind, seconds, version):
    return seconds * GROWTH ** (version - 14) if kind in ("core", "operator") else seconds


def unit_seconds(members, saved=0.0):
    counts = Counter(kind for kind, _ in members) | Counter(core=len(members))
    *rest, heaviest = sorted(seconds for _, seconds in members)
    shared = sum(seconds / counts[kind] ** SHARING[kind] for kind, seconds in members)
    total = max(shared, heaviest + 0.1 * sum(rest))
    return total - min(saved, 0.75 * total)


def _common_kind(header):
    """Which of MIGraphX's costly headers it has, if any."""
    return next((kind for kind, sign in _SIGNS.items() if sign in header.read_bytes()), None)


def _saved_by(header, members):
    if not header:
        return 0.0
    instantiated = Path(f"{header}.gch").read_bytes().startswith(b"instantiated")
    kind = _common_kind(header)
    if kind == "core" and all(each == "operator" for each, _ in members):
        kind = "operator"
    return STANDARD_SAVES + INSTANTIATING_SAVES * instantiated + COMMON_SAVES.get(kind, 0.0)


class Prices:
    """`stand_ins` has what is compiled in the place of sources that need the real MIGraphX."""

    def __init__(self, clock_folder, stand_ins):
        self._folder, self._stand_ins = clock_folder, stand_ins
        self.real = {name: shutil.which(name) for name in PROGRAMS}
        self.real |= {
            "cmake": f"{CMAKE_BIN_DIR}/cmake",
            "ninja": f"{sysconfig.get_path('scripts')}/ninja",
        }
        self.real |= {"clang++": self.real["c++"], "clang": self.real["cc"], "work": "true"}

    def __call__(self, argv, cwd, env):
        name, words = Path(argv[0]).name, argv[1:]
        real = [self.real[name], *words]
        if name in COMPILERS and words == ["--version"]:
            return name, 0.02, ["echo", "clang, as modelled"]
        if name in COMPILERS and "c++-header" in words:
            return self._precompiling(words, cwd)
        if name in COMPILERS:
            what, seconds, words = self._compiler(words, cwd)
            seconds *= HUGE_PAGES if "hugetlb=1" in env.get("GLIBC_TUNABLES", "") else 1
            return what, seconds, [self.real[name], *(w for w in words if w not in _LLVM_FLAGS)]
        if name == "container":
            return "starting containers", CONTAINER, words
        if name == "work":
            skipped = words[1:] == ["kernels"] and "skip_kernels" in env.get("LD_PRELOAD", "")
            return "running the case", 0.0 if skipped else float(words[0]), real
        if name == "ninja":
            return name, 0.05, ["env", f"LD_PRELOAD={self._folder}/ninja_time", *real]
        if name == "cmake" and "-B" in words:
            again = (cwd / words[words.index("-B") + 1] / "CMakeCache.txt").exists()
            return "configuring", CONFIGURE_AGAIN if again else CONFIGURE, real
        if name in ("nm", "readelf"):
            return name, (NM if name == "nm" else READELF) * self._size(words, cwd), real
        if name == "git":
            return name, max(GIT.get(word, 0.01) for word in words), real
        return name, CCACHE if name == "ccache" else 0.0, real

    def _size(self, words, cwd, pattern=r"[^-].*"):
        words = [
            w
            for word in words
            for w in ((cwd / word[1:]).read_text().split() if word[:1] == "@" else [word])
        ]
        files = (cwd / word for word in words if re.fullmatch(pattern, word))
        return sum(s for file in files if file.is_file() for _, s in _marks(file.read_bytes()))

    def _compiler(self, words, cwd):
        if re.search("CMakeScratch|CMakeTmp|CompilerId", str(cwd)):
            return "configuring", 0.0, words
        words, header = self._without_header(words, cwd)
        words = [self._stand_in(word, cwd) for word in words]
        if "-E" in words:
            return "ccache", PREPROCESS, words
        what, seconds = "linking", LINK * self._size(words, cwd, r"[^-].*\.(o|a)")
        seconds *= LLD if "-fuse-ld=lld" in words else 1
        for word in filter(re.compile(r"[^-].*\.(cpp|cc|cxx|c)").fullmatch, words):
            text = _with_included_sources(cwd / word)
            members, clashes = _marks(text), re.findall(rb"clash_\d", text)
            version = _version(words, cwd)
            members = [(kind, grown(kind, each, version)) for kind, each in members]
            took = unit_seconds(members, _saved_by(header, members)) if members else SMALL_SOURCE
            took *= LINE_TABLES if "-g1" in words else 1
            took = CLASH if len(set(clashes)) < len(clashes) else took
            what = "compiling bundles" if members[1:] else "compiling single sources"
            seconds += took
        return what, seconds, words

    def _precompiling(self, words, cwd):
        text, output = (cwd / words[words.index(flag) + 1] for flag in ("c++-header", "-o"))
        adds = "-include" in words
        seconds = COMMON_TAKES.get(_common_kind(text), 0.1) if adds else STANDARD_TAKES
        if "-MF" in words:
            (cwd / words[words.index("-MF") + 1]).write_text(f"header: {text}\n")
        content = "instantiated" if "-fpch-instantiate-templates" in words else "parsed"
        return "precompiling headers", seconds, ["sh", "-c", f'echo {content} > "$0"', str(output)]

    def _without_header(self, words, cwd):
        """The model's headers are read in no time, so a precompiled one is only charged."""
        for i, word in enumerate(words[:-1]):
            if word == "-include" and (cwd / f"{words[i + 1]}.gch").exists():
                return words[:i] + words[i + 2 :], cwd / words[i + 1]
        return words, None

    def _stand_in(self, word, cwd):
        if Path(word).name == "runner.cpp":
            return self._stand_ins["runner"]
        needs_hip = word in ("hip.cpp", "libraries.cpp", "skip_kernels.cpp", "traps.cpp")
        return word if not needs_hip or cwd.name != "sources" else self._emptied(cwd / word)

    @staticmethod
    def _emptied(path):
        path.write_text(f"// {mark('alone', HIP_SOURCE)}\n")
        return str(path)
