"""MIGraphX, ROCm and ONNX Runtime as AMD lays them out from 7.14, in folders, packages and indexes
that the tests make. The names are from AMD's documents, and the contents are stand-ins."""

import os
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from support import write_case
from support.fake_gpu import make_rocm

from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.migraphx.installed import find_install
from mgx_bisect.replays.installed import Installed
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.sandbox.container import Engine
from mgx_bisect.sandbox.host import Host
from mgx_bisect.toolchains import hosts, images, install_provider, onnx_runtime, rocm
from mgx_bisect.toolchains.rocm import Rocm, ask

# It links to HIP, and has no path to it of its own.
DRIVER = """
#include <stdio.h>
#include <stdlib.h>
int answer(void), hipDeviceSynchronize(void);
int main(void) {
    printf("%d on %s\\n", answer(), getenv("ROCM_PATH"));
    return hipDeviceSynchronize();
}
"""
PROGRAM = """
#include <cstdio>
#include <migraphx/answer.h>
int main() { std::printf("compiled %d\\n", answer()); }
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def compile_c(source, output, *flags):
    output.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-xc", "-", "-xnone", "-o", output, *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return output


def shared(source, path, soname):
    return compile_c(source, path, "-shared", "-fPIC", f"-Wl,-soname,{soname}")


def runtime_files(prefix, number, core):
    folder = prefix / "lib/migraphx/lib"
    for name in ("migraphx_gpu", "migraphx_ref", "migraphx"):
        soname = f"lib{name}.so.{number}"
        library = shared("int answer(void) { return 42; }", folder / f"{soname}.0", soname)
        (folder / soname).symlink_to(library.name)
    compile_c(DRIVER, prefix / "bin/migraphx-driver", library, f"-L{core}/lib", "-lamdhip64")


def development_files(prefix, number):
    write(prefix / "lib/migraphx/include/migraphx/answer.h", 'extern "C" int answer();\n')
    (prefix / "lib/migraphx/lib").mkdir(exist_ok=True)
    for name in ("migraphx", "migraphx_ref"):
        (prefix / f"lib/migraphx/lib/lib{name}.so").symlink_to(f"lib{name}.so.{number}")


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Two ROCms side by side, of which the newer is the default."""
    monkeypatch.delenv("ROCM_PATH", raising=False)
    root = tmp_path / "tree/opt/rocm"
    for version in ("10.0", "10.1"):
        make_rocm(root / f"core-{version}", f"{version}.0")
    for link in ("core", "core-10"):
        (root / link).symlink_to("core-10.1")
    return root


@pytest.fixture
def driver_case(tmp_path):
    toml = '[host]\nkind = "command"\ncommand = "migraphx-driver"\nsuccess = " on "'
    return write_case(tmp_path / "driver", toml)


@pytest.fixture
def cpp_case(tmp_path):
    return write_case(tmp_path / "cpp", '[host]\nkind = "cpp"\nprogram = "a.cpp"', a_cpp=PROGRAM)


def replayed(cli, *arguments):
    [result] = cli("replay", *arguments, "--json", code=0).json["results"]
    return result


@pytest.mark.parametrize(
    ("folder", "given", "number", "version", "core"),
    [
        ("", "", 2017000, "2.17.0", "core-10.0"),
        ("extras-10", "", 2018000, "2.18.0", "core-10.1"),
        ("extras-10", "extras-10", 2018001, "2.18.1", "core-10.1"),
    ],
)
def test_a_runtime_package_runs_on_the_rocm_that_it_came_with(
    cli, home, root, driver_case, folder, given, number, version, core
):
    runtime_files(root / folder, number, root / core)
    result = replayed(cli, driver_case, "--prefix", root / given)
    assert result["output"] == f"42 on {root / core}\n"
    assert (result["facts"]["migraphx"], result["facts"]["prefix"]) == (version, str(root / folder))
    install = Installed.under(root / given, home).install
    assert install.gpu and install.compiler[0] == str(root / core / "llvm/bin/clang++")


def test_rocm_path_chooses_among_several(home, root, monkeypatch):
    runtime_files(root / "extras-10", 2018000, root / "core")
    monkeypatch.setenv("ROCM_PATH", str(root))
    assert next(iter(hosts.installed_rocms().items())) == ("10.1", root / "core-10.1")
    monkeypatch.setenv("ROCM_PATH", str(root / "core-10.0"))
    assert Installed.under(root, home).install.rocm == Rocm("10.0", root / "core-10.0")
    assert list(hosts.installed_rocms()) == ["10.0", "10.1"]


def test_a_prefix_with_only_lib64(home, tmp_path):
    library = shared("", tmp_path / "lib64/libmigraphx.so.2015000", "libmigraphx.so.2015000")
    install, facts = find_install(home, Host(), [tmp_path], "here")
    assert (install.libraries, install.gpu) == ((library.parent,), False)
    assert facts["migraphx"] == "2.15.0"


def test_a_program_needs_the_development_files(cli, root, cpp_case):
    runtime_files(root / "extras-10", 2018000, root / "core")
    assert "migraphx-dev" in cli("replay", cpp_case, "--prefix", root, code=3).err
    development_files(root / "extras-10", 2018000)
    assert replayed(cli, cpp_case, "--prefix", root)["output"] == "compiled 42\n"


def test_the_host_may_have_the_provider_as_a_plugin(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for name, version in (("onnxruntime", "9.1"), ("onnxruntime_ep_migraphx", "1.0+rocm10.0.0")):
        with pytest.raises(BrokenEnvironmentError, match="lacks onnxruntime-migraphx"):
            hosts.with_packages(Host(), ["onnxruntime-migraphx>=9"], True)
        folder = tmp_path / name
        write(
            folder / f"{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n"
        )
        monkeypatch.syspath_prepend(folder)
    hosts.with_packages(Host(), ["onnxruntime-migraphx>=9"], True)


@pytest.fixture
def image_of(home, base_image):
    """Makes an image on the build tools, and at the end removes it and the layers on it."""

    @contextmanager
    def made(folder, *lines):
        tools = images.with_tools(Engine(home).image(base_image, Context()), Context())
        write(folder / "Dockerfile", "\n".join([f"FROM {tools.name}", *lines]))
        image = docker("build", "-q", folder).strip()
        try:
            yield image
        finally:
            for each in docker("images", "-q", "--filter", f"since={image}", "mgx-bisect").split():
                layers = ["docker", "history", "-q", "--no-trunc", each]
                if image in subprocess.run(layers, capture_output=True, text=True).stdout:
                    subprocess.run(["docker", "rmi", each], capture_output=True)
            subprocess.run(["docker", "rmi", image], capture_output=True)

    return made


def docker(*arguments):
    return subprocess.check_output(["docker", *arguments], text=True)


def publish(source, files, name, version):
    """Adds a package to a flat apt source."""
    fields = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: none\n"
    write(files / "DEBIAN/control", f"{fields}Description: none\n")
    source.mkdir(exist_ok=True)
    build = ["dpkg-deb", "-Zgzip", "-b", files, source / f"{name}_{version}.deb"]
    subprocess.run(build, check=True, capture_output=True)


@pytest.mark.slow
def test_an_image_of_runtime_packages_gets_the_headers_of_its_own_versions(
    cli, home, root, tmp_path, image_of, driver_case, cpp_case
):
    source, extras = tmp_path / "tree/source", Path("opt/rocm/extras-10")
    runtime_files(tmp_path / "migraphx" / extras, 2018000, root / "core")
    publish(source, tmp_path / "migraphx", "amdrocm10-migraphx", "2.18.0-1")
    for version, number in (("2.18.0-1", 2018000), ("2.19.0-1", 2019000)):
        development_files(tmp_path / version / extras, number)
        publish(source, tmp_path / version, "amdrocm10-migraphx-dev", version)
    headers = {
        "runtime": "hip/hip_runtime_api.h",
        "blas": "rocblas/rocblas.h",
        "hipblas-common": "hipblas-common/hipblas-common.h",
        "dnn": "miopen/miopen.h",
    }
    for part, header in headers.items():
        write(tmp_path / part / "opt/rocm/core-10.1/include" / header, "")
        publish(source, tmp_path / part, f"amdrocm-{part}-dev10.1", "10.1.0-3")
    write(tmp_path / "tree/etc/apt/sources.list", "deb [trusted=yes] file:/source ./\n")
    install = "RUN cd /source && dpkg-scanpackages -m . > Packages && dpkg -i *-migraphx_*.deb"
    with image_of(tmp_path / "tree", "COPY . /", install) as name:
        assert (
            replayed(cli, driver_case, "--image", name)["output"] == "42 on /opt/rocm/core-10.1\n"
        )
        assert replayed(cli, cpp_case, "--image", name)["output"] == "compiled 42\n"
        compiler = images.with_headers(Installed.in_image(name, home, Context()).image, Context())
        assert images.with_headers(compiler, Context()) is compiler
        listed = ask(home, compiler, 'cd "$ROCM_PATH/include" && ls */*.h')
        assert set(listed.split()) == set(headers.values())
        builder = images.rocm_image(home, name, "10.0", "gfx942", Context())
        assert builder.env["CXX"] == "/opt/rocm/core-10.0/llvm/bin/clang++"


def add_wheel(index, name, version, requires=(), files=None):
    module, folder = name.replace("-", "_"), index / name
    folder.mkdir(parents=True, exist_ok=True)
    fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    about = {
        "METADATA": "\n".join(["Metadata-Version: 2.1", *fields]),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{module}-{version}-py3-none-any.whl", "w") as wheel:
        for file, text in about.items():
            wheel.writestr(f"{module}-{version}.dist-info/{file}", text)
        for file, path in (files or {}).items():
            wheel.write(path, file)
    links = (f'<a href="{each.name}">{each.name}</a>' for each in folder.glob("*.whl"))
    write(folder / "index.html", "\n".join(links))


@pytest.fixture
def indexes(tmp_path, monkeypatch):
    """A folder with pip's default index and AMD's two, which takes the place of https://."""
    top = tmp_path / "indexes"
    older = top / "rocm.frameworks.amd.com/whl-multi-arch"
    newer = top / "stable.repo.amd.com/rocm/onnxruntime/whl-next"
    library = shared("", tmp_path / "library", "libonnxruntime.so.1")
    for version in ("1.29.0", "1.31.0"):
        files = {f"onnxruntime/capi/libonnxruntime.so.{version}": library}
        add_wheel(top / "default", "onnxruntime", version, files=files)
    add_wheel(top / "default", "onnxruntime-migraphx", "1.25.0")
    add_wheel(top / "default", "stand-in-numpy", "2.0")
    for label in ("7.14.0", "7.14.1", "7.15.0"):
        add_wheel(older, "onnxruntime-migraphx", f"1.23.2+rocm{label}", ["stand-in-numpy"])
    for label in ("10.0.0", "10.1.0", "10.10.0"):
        needs = ["onnxruntime", "migraphx-libs"]
        add_wheel(newer, "onnxruntime-ep-migraphx", f"1.0.0+rocm{label}", needs)
    streams = [
        replace(each, provider_wheels=each.provider_wheels.replace("https:/", top.as_uri()))
        for each in rocm._STREAMS
    ]
    monkeypatch.setattr(rocm, "_STREAMS", streams)
    return top


def test_the_provider_is_the_newest_wheel_for_its_rocm(indexes, tmp_path):
    target = tmp_path / "installed"
    target.mkdir()
    env = {"PIP_INDEX_URL": f"{indexes.as_uri()}/default", "PIP_CONFIG_FILE": os.devnull}
    env |= {"PIP_TARGET": str(target), "PYTHONPATH": str(target)}

    def install(version):
        wanted = onnx_runtime.renamed("onnxruntime-migraphx", version)
        order = onnx_runtime.provider_order(wanted, version)
        command = [sys.executable, install_provider.__file__]
        return subprocess.run(command, input=order, env=env, capture_output=True, text=True)

    assert "no onnxruntime-ep-migraphx for ROCm 10.2" in install("10.2").stderr
    assert install("7.14").returncode == 0
    assert install("10.2").returncode == 0  # the provider that is there stays
    assert {each.stem for each in target.glob("*.dist-info")} == {
        "onnxruntime_migraphx-1.23.2+rocm7.14.1",
        "stand_in_numpy-2.0",
    }
    with pytest.raises(BadInputError, match=r"ROCm 7\.14 does not have"):
        onnx_runtime.renamed("onnxruntime-ep-migraphx", "7.14")


@pytest.mark.slow
def test_the_plugin_comes_with_plain_onnx_runtime_and_no_migraphx(home, indexes, image_of):
    settings = f"ENV MGX_ROCM=10.1 PIP_INDEX_URL={indexes.as_uri()}/default"
    with image_of(indexes, f"COPY . {indexes}", settings) as name:
        base = Engine(home).image(name, Context())
        image = images.with_packages(base, ["onnxruntime-migraphx<1.30"], "gfx942", Context())
        loading = "python3 -c \"import ctypes; ctypes.CDLL('libonnxruntime.so.1')\""
        listing = "python3 -m pip freeze | grep -E 'onnx|migraphx' | tr _ -"
        assert ask(home, image, f"{loading} && {listing}").split() == [
            "onnxruntime==1.29.0",
            "onnxruntime-ep-migraphx==1.0.0+rocm10.1.0",
        ]
