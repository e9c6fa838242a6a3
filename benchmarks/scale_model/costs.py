"""What each command costs on the modelled clock, in seconds of one core, and where that is from.

"Upstream" is MIGraphX's own sources, with clang 19, unoptimised. "Headers" is `real_costs.py` on
the headers of 7.1.1. "Fitted" is chosen so that b9d44aa takes as long as it did on upstream.
"""

import re
import shutil
import sysconfig
from collections import Counter
from pathlib import Path

from cmake import CMAKE_BIN_DIR

# The seconds in `data/core-objects.json.gz` are from a loaded machine, and from 2026.
RECORDED_SCALE = {"core": 0.46, "operator": 0.8}  # fitted
GROWTH = 1.12  # fitted: of both, from one release to the next. The scale is that of 7.1.
HEAVIEST_OPERATOR = 5.0  # headers: sqrt costs two adds, where the record has four
TYPICAL = {
    "core": 27.0 / 8,  # upstream
    "parser": 45.0 / 12,  # upstream
    "operator": 2.5,  # assumed, for those that had gone by 2026
    "gpu": 7.0,  # upstream: 292 s for about 82 sources, in bundles that are assumed to halve it
    "device": 9.0,  # upstream: 97 s for about 11 sources
    "protocol": 3.0,  # assumed
}
LARGE = {
    "src/targets/ref/lowering.cpp": ("alone", 35.0),  # upstream: most of that library's 44 s
    "src/driver/main.cpp": ("alone", 12.0),  # assumed
}
PROGRAM, RUNNER = 2.5, 3.1  # headers, scaled as the precompiled header is

# What the precompiled header saves on one source: upstream's share, of the model's mean source.
SAVED = {"core": 0.45 * 2.1, "operator": 0.2 * 3.1, "parser": 0.3 * 3.75}
SAVED |= {"gpu": 1.0, "alone": 1.0, "device": 0.0}  # assumed
HEADER = 2.2
# Upstream: n sources as one unit cost their sum over n to this power. For the core that gives both
# 13.3 s for 8 sources of 27 s, and 43 s for 40 of 150 s. The GPU's is assumed to be the operators'.
SHARING = {"core": 0.34, "operator": 0.25, "parser": 0.71, "gpu": 0.25, "alone": 0, "device": 0}
CLASH = 3.0  # assumed: a unit whose names clash fails once it is parsed
LINE_TABLES = 1.15  # headers: -g1 added 5% to one unit and 38% to another
PREPROCESS, CCACHE = 0.15, 0.03  # headers
SMALL_SOURCE, HIP_SOURCE = 0.1, 2.0  # assumed, for the tool's own sources

CONFIGURE, CONFIGURE_AGAIN = 12.0, 2.5  # fitted, within upstream's 17 s and 1 to 4 s
# Fitted, for each second that the objects took to compile one by one.
LINK, NM, READELF = 0.012, 0.005, 0.005
LLD = 0.3  # headers: of the time that GNU ld takes
CONTAINER = 0.1  # fitted: each command of the tool starts one
GIT = {"blame": 0.1, "read-tree": 0.2, "checkout": 0.2}  # assumed, and 0.01 s for the rest
MODEL_RUN, GPU_RUN = 0.5, 3.0  # small models took 0.1 to 15 s on the virtual GPU

COMPILERS = ("c++", "cc", "clang++", "clang")
_TOOLS = ("ccache", "cmake", "ninja", "nm", "readelf", "git", "ld.lld")
PROGRAMS = (*COMPILERS, *_TOOLS, "container", "work")  # the last two stand for a start and a replay
_LLVM_FLAGS = ("-fcolor-diagnostics", "-fuse-ld=lld")  # GCC and GNU ld do the real work
_MARK = re.compile(rb"costs (\w+) ([\d.]+) s")


def recorded(kind, seconds):
    return RECORDED_SCALE[kind] * (
        min(seconds, HEAVIEST_OPERATOR) if kind == "operator" else seconds
    )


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
    return seconds * GROWTH ** ((version - 14) * (kind in RECORDED_SCALE))


def unit_seconds(members, precompiled):
    counts = Counter(kind for kind, _ in members) | Counter(core=len(members))
    *rest, heaviest = sorted(seconds for _, seconds in members)
    shared = sum(seconds / counts[kind] ** SHARING[kind] for kind, seconds in members)
    total = max(shared, heaviest + 0.1 * sum(rest))
    return total - precompiled * min(max(SAVED[kind] for kind, _ in members), 0.6 * total)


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

    def __call__(self, argv, cwd):
        name, words = Path(argv[0]).name, argv[1:]
        real = [self.real[name], *words]
        if name in COMPILERS:
            what, seconds, words = self._compiler(words, cwd)
            return what, seconds, [self.real[name], *(w for w in words if w not in _LLVM_FLAGS)]
        if name == "container":
            return "starting containers", CONTAINER, words
        if name == "work":
            return "running the case", float(words[0]), real
        if name == "ninja":
            return name, 0.05, ["env", f"LD_PRELOAD={self._folder}/ninja_time", *real]
        if name == "cmake" and "-B" in words:
            again = (cwd / words[words.index("-B") + 1] / "CMakeCache.txt").exists()
            return "configuring", CONFIGURE_AGAIN if again else CONFIGURE, real
        if name in ("nm", "readelf"):
            return name, (NM if name == "nm" else READELF) * self._size(words, cwd), real
        if name == "git":
            return name, max(GIT.get(word, 0.01) for word in words), real
        return name, CCACHE * (name == "ccache"), real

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
        words, precompiled = self._without_header(words, cwd)
        if "c++-header" in words:
            empty = [self._stand_ins["empty"] if w.endswith((".h", ".hpp")) else w for w in words]
            return "the precompiled header", PREPROCESS if "-E" in words else HEADER, empty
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
            took = unit_seconds(members, precompiled) if members else SMALL_SOURCE
            took *= LINE_TABLES if "-g1" in words else 1
            took = CLASH if len(set(clashes)) < len(clashes) else took
            what = "compiling bundles" if members[1:] else "compiling single sources"
            seconds += took
        return what, seconds, words

    def _without_header(self, words, cwd):
        """The model's sources use no standard header, so the precompiled one is only charged."""
        for i, word in enumerate(words[:-1]):
            if word == "-include" and (cwd / f"{words[i + 1]}.gch").exists():
                return words[:i] + words[i + 2 :], True
        return words, False

    def _stand_in(self, word, cwd):
        if Path(word).name == "runner.cpp":
            return self._stand_ins["runner"]
        needs_hip = word in ("hip.cpp", "libraries.cpp", "skip_kernels.cpp", "traps.cpp")
        return word if not needs_hip or cwd.name != "sources" else self._emptied(cwd / word)

    @staticmethod
    def _emptied(path):
        path.write_text(f"// {mark('alone', HIP_SOURCE)}\n")
        return str(path)
