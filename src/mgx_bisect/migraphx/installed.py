"""Finds a MIGraphX that is already installed, in an image or under a prefix."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG

from mgx_bisect.builders.build import Install
from mgx_bisect.errors import BadInputError
from mgx_bisect.home import Home
from mgx_bisect.migraphx.releases import series_of
from mgx_bisect.sandbox.commands import Sandbox
from mgx_bisect.text import digest
from mgx_bisect.toolchains.rocm import LIST_ROCMS, Rocm, ask, read_rocms, release, rocm_in_use

IMAGE_PREFIXES = (Path("/opt/rocm"), Path("/usr/local"), Path("/usr"))
# AMD's packages keep the C++ library under lib/migraphx, and Debian's under lib/<triplet>/migraphx.
# From ROCm 10.1 the prefix is extras-N, inside the folder that holds ROCm. A runtime package has
# each library only under its versioned name.
_DESCRIBE_INSTALL = r"""
library() {
    for file in "$lib/$1.so" "$lib/$1".so.[0-9]*; do
        [ -e "$file" ] && echo "$file" && return
    done
}
describe() {
    echo "prefix $prefix"
    for folder in "$lib" "$lib/../.." "$prefix/lib"; do
        (cd "$folder" && echo "lib $(pwd -P)")
    done
    echo "stamp $(stat -Lc '%s %y' "$core")"
    echo "file $(readlink -f "$core")"
    grep -qa __assert_fail "$core" && echo "has assertions"
    gpu=$(library libmigraphx_gpu) && echo "has gpu" && grep -qaE 'MLIRContext|rocMLIR' "$gpu" &&
        echo "has mlir"
    echo "namespace $(grep -aom 1 '_ZN8migraphx[0-9]*version_[0-9_]*3gpu' "$gpu" | head -n 1)"
    [ -e "$lib/libmigraphx.so" ] && echo "has development files"
    if owner=$(dpkg-query --search "$(readlink -f "$core")"); then
        dpkg-query --show --showformat 'package ${Package}=${Version}\n' "${owner%%: *}"
    fi
    for include in "$lib/../include" "$prefix/include"; do
        echo "include $include"
        sed -n 's/^#define MIGRAPHX_VERSION_[A-Z]* /version /p' "$include/migraphx/version.h"
    done
    cat "$prefix"/lib*/cmake/migraphx/*.cmake "$prefix"/lib/*/cmake/migraphx/*.cmake |
        grep INTERFACE_COMPILE_DEFINITIONS
    case ${prefix##*/} in extras-*) around=${prefix%/*} ;; *) around=$prefix ;; esac
    list_rocms "$around"
    for root in "$around" "$around"/core*; do
        for cxx in "$root/llvm/bin/clang++" "$root/lib/llvm/bin/clang++"; do
            [ -x "$cxx" ] && echo "clang $cxx"
        done
    done
    for cxx in "${CXX:-c++}" g++ clang++; do
        command -v "$cxx" > /dev/null && echo "compiler $cxx"
    done
}
for top; do
    for prefix in "$top" "$top"/extras-[0-9]* "$top"/core-[0-9]*; do
        for lib in "$prefix"/lib/migraphx/lib "$prefix"/lib/*/migraphx/lib "$prefix"/lib64 \
            "$prefix"/lib
        do
            core=$(library libmigraphx) || continue
            describe 2> /dev/null
            exit 0
        done
    done
done
"""
# The number after .so has three digits each for the minor and the patch: 2017000 is 2.17.0.
_FILE_VERSION = re.compile(r"libmigraphx\.so\.(\d+)(\d{3})(\d{3})\b")


@dataclass(frozen=True, kw_only=True)
class FoundInstall(Install):
    rocm: Rocm | None  # the one that it came with
    mlir: bool
    namespace: str  # as it starts the symbols of its GPU target
    linkable: bool  # whether it has the files that a program is compiled with
    development_package: str | None  # the one with those files, as apt takes it
    revision: str  # what it was built from, as --bad takes it


@dataclass(frozen=True)
class _Survey:
    text: str

    def values(self, name: str) -> list[str]:
        return re.findall(rf"(?m)^{name} (.+)$", self.text)


def find_install(
    home: Home, sandbox: Sandbox, prefixes: Sequence[Path], where: str
) -> tuple[FoundInstall, dict[str, str]]:
    """The first MIGraphX under these prefixes, and facts that tell it from any other."""
    report = _Survey(ask(home, sandbox, LIST_ROCMS + _DESCRIBE_INSTALL, *prefixes))
    if not report.values("prefix"):
        searched = ", ".join(map(str, prefixes))
        raise BadInputError(f"No MIGraphX in {where}: there is no libmigraphx.so under {searched}.")
    prefix = Path(report.values("prefix")[0])
    has = report.values("has")
    version = _version(report)
    series = series_of(version)
    rocm = rocm_in_use(read_rocms(report.text), sandbox.env, series and release(series))
    linkable = "development files" in has
    package = next(iter(report.values("package")), "")
    install = FoundInstall(
        prefix,
        _libraries(report),
        _compiler(report, rocm.root if rocm else prefix),
        runtime=(rocm.root / "lib",) if rocm and rocm.root != prefix else (),
        gpu="gpu" in has,
        assertions="assertions" in has,
        rocm=rocm,
        mlir="mlir" in has,
        namespace="".join(report.values("namespace")).removesuffix("3gpu"),
        linkable=linkable,
        development_package=_development_package(package) if package and not linkable else None,
        revision=_revision(report, package, rocm),
    )
    return install, {"migraphx": version, "library": report.values("stamp")[0]}


def read_headers(home: Home, sandbox: Sandbox, install: Install, names: Sequence[str]) -> str:
    """The text of those that it has."""
    named = [Path(flag[2:]) for flag in install.compiler if flag.startswith("-I")]
    paths = [folder / name for folder in (*named, install.prefix / "include") for name in names]
    return ask(home, sandbox, 'cat "$@" < /dev/null 2> /dev/null; true', *paths)


def stamp_of_files(install: FoundInstall) -> str:
    """For one on this host. It changes with any of MIGraphX's libraries, programs, headers and
    Python modules, and with the libraries beside them and in its ROCm."""
    prefix, libraries = install.prefix, (*install.libraries, *install.runtime)
    paths = {path for folder in libraries for path in folder.glob("*.so*")}
    folders = [*libraries, *(prefix / name for name in ("bin", "libexec", "include"))]
    folders += prefix.glob("lib*/python*/*-packages")
    for own in (path for folder in folders for path in folder.glob("*migraphx*")):
        paths.update([own, *own.rglob("*")])
    stamps = []
    for path in sorted(paths):
        with suppress(OSError):  # a link may lead nowhere
            if S_ISREG((found := path.stat()).st_mode) and path.suffix != ".pyc":
                stamps.append((str(path), found.st_size, found.st_mtime_ns, found.st_ctime_ns))
    return digest(stamps)


def _version(report: _Survey) -> str:
    in_header = report.values("version")[:3]
    if not in_header and (in_name := _FILE_VERSION.search(report.values("file")[0])):
        return ".".join(str(int(part)) for part in in_name.groups())
    return ".".join(in_header)


def _revision(report: _Survey, package: str, rocm: Rocm | None) -> str:
    """Its commit if it names one, or else its release. Several releases share a version."""
    version = _version(report)
    tweak = "".join(report.values("version")[3:4]).strip('"')
    if re.search(r"(?:^|-g)[0-9a-f]{7,40}(?:-dirty)?$", tweak):
        return f"{version}.{tweak}"
    series = series_of(version)
    # A distribution gives its package the number of the release.
    named = [*re.findall(r"=(\d+\.\d+\.\d+)", package), *([rocm.version] if rocm else [])]
    releases = (each for each in named if series and f"{each}.".startswith(f"{series}."))
    return next((f"rocm-{each}" for each in releases), version)


def _libraries(report: _Survey) -> tuple[Path, ...]:
    core, above, *top = map(Path, report.values("lib"))
    nested = core.parent.name == "migraphx" and above.name.startswith(("lib", "x86", "aarch"))
    return tuple(dict.fromkeys([core, above, *top] if nested else [core, *top]))


def _compiler(report: _Survey, rocm: Path) -> tuple[str, ...]:
    own = [f"{rocm}/llvm/bin/clang++", f"{rocm}/lib/llvm/bin/clang++"]
    clangs = [path for path in own if path in report.values("clang")]
    compiler = [*clangs, *report.values("compiler"), "c++"][0]
    # The compiler searches /usr/include by itself, and naming it would upset its own order.
    includes = [f"-I{path}" for path in report.values("include") if path != "/usr/include"]
    defines = dict.fromkeys(re.findall(r'[";]((?:MIGRAPHX|HAS)_\w+(?:=\w+)?)(?=[";])', report.text))
    return compiler, "-std=c++17", "-DNDEBUG", *(f"-D{name}" for name in defines), *includes


def _development_package(runtime: str) -> str:
    """Of the same version. Debian has the libraries in migraphx-tools."""
    return re.sub(r"migraphx(?:-tools)?", "migraphx-dev", runtime, count=1)
