"""The Dockerfile's ROCm stages, on a real engine, from a signed package source that the test makes.
Its packages are empty but for a stand-in ROCm, so this shows the commands and not AMD's names."""

import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from support import need
from support.fake_gpu import Pinned, library, make_gpus, make_rocm

from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.home import packaged
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.sandbox.container import Engine
from mgx_bisect.setup.arguments import open_experiment
from mgx_bisect.toolchains import images, rocm

pytestmark = pytest.mark.slow
THEROCK = [
    *(f"amdrocm-{part}7.14" for part in ("runtime-dev", "hipblas-common-dev")),
    *(f"amdrocm-{a}{b}" for a in ("blas", "dnn") for b in ("-dev7.14", "-host7.14", "7.14-gfx942")),
]
PUBLISH = """
mkdir -p "$1/dists/$2/main/binary-amd64" && dpkg-deb -Zgzip -b "$3" "$1/rocm.deb" && cd "$1"
sums() { echo "$(sha256sum < "$1" | cut -c-64) $(stat -c %s "$1")"; }
set -- "$2" $(sums rocm.deb) && list=main/binary-amd64/Packages
dpkg-deb -f rocm.deb > dists/$1/$list
printf 'Filename: rocm.deb\\nSHA256: %s\\nSize: %s\\n' $2 $3 >> dists/$1/$list
cd dists/$1 && day=$(date -Ru -d yesterday)
printf 'Codename: %s\\nDate: %s\\nSHA256:\\n %s %s\\n' $1 "$day" "$(sums $list)" $list |
    gpg --clearsign > InRelease
"""


def package(folder, names):
    (folder / "DEBIAN").mkdir()
    fields = "Package: stand-in\nVersion: 99\nArchitecture: amd64\nMaintainer: none\nDescription: x"
    (folder / "DEBIAN/control").write_text(f"{fields}\nProvides: {', '.join(names)}\n")
    return folder


@pytest.fixture
def source(tmp_path, tmp_path_factory, home, base_image, monkeypatch):
    """An image that holds both kinds of package source, as files."""
    need(shutil.which("gpg") and shutil.which("dpkg-deb"), "needs gpg and dpkg-deb")
    # The agent's socket lies there, and a socket's path must be short.
    env = os.environ | {"GNUPGHOME": str(tmp_path_factory.mktemp("k"))}
    context = tmp_path / "context"

    def shell(script, *arguments):
        subprocess.run(["sh", "-ec", script, "sh", *arguments], env=env, check=True)

    context.mkdir()
    shell("gpg -q --batch --passphrase '' --quick-gen-key test ed25519 sign")
    shell('gpg --armor --export > "$1/key"', context)
    older = make_rocm(tmp_path / "older/opt/rocm-6.4.2", "6.4.2")
    (older / "lib/cmake/miopen").mkdir(parents=True)
    (older / "lib/cmake/miopen/miopen-targets.cmake").touch()
    names = re.search(r"\n +(half .*?)\\\n +&&", packaged("Dockerfile").read_text(), re.S)[1]
    names = names.replace("\\", "").split()
    shell(PUBLISH, context / "6.4.2", "trixie", package(tmp_path / "older", names))
    make_rocm(tmp_path / "therock/opt/rocm/core-7.14", "7.14.0")
    shell(PUBLISH, context / "debian13", "stable", package(tmp_path / "therock", THEROCK))
    shell("gpgconf --kill gpg-agent")
    tools = images.with_tools(Engine(home).image(base_image, Context()), Context())
    # Debian's own packages of those names must stay out.
    lines = [f"FROM {tools.name}", "COPY . /source", "RUN : > /etc/apt/sources.list"]
    (context / "Dockerfile").write_text("\n".join(lines))
    image = subprocess.check_output(["docker", "build", "-q", context], text=True).strip()
    local = {"source": "file:///source", "key": "file:///source/key"}
    monkeypatch.setattr(rocm, "_STREAMS", [replace(each, **local) for each in rocm._STREAMS])
    yield image
    made = ["docker", "images", "-q", "--filter", f"since={image}", "mgx-bisect"]
    for each in subprocess.check_output(made, text=True).split():
        layers = subprocess.check_output(["docker", "history", "-q", "--no-trunc", each], text=True)
        if image in layers:
            subprocess.run(["docker", "rmi", each], capture_output=True)
    subprocess.run(["docker", "rmi", image], capture_output=True)


def test_both_kinds_of_package_make_an_image_that_builds_and_replays(
    source, home, tmp_path, monkeypatch
):
    need(os.getuid() == 0, "needs root, to make device files")
    machine = make_gpus(tmp_path / "machine", ["gfx942"], groups=[4001, 4002])
    monkeypatch.setenv("MGX_BISECT_GPU_ROOT", str(machine))
    pinned = Pinned(tmp_path)
    commit = pinned.commit(pinned.mlir.commit(library("rocMLIR", 3)))
    for version in ("6.4.2", "7.14"):
        given = {"case": str(pinned.case), "repo": str(pinned.project), "base_image": source}
        experiment = open_experiment(Settings(rocm=version, **given), Workspace(home))
        observation = experiment.observe(commit, Context())
        assert observation.output.startswith("built for gfx942, value 3"), observation.output
        assert observation.facts["rocm"] == version
    made = experiment.lab.sandbox(experiment.toolchain, Context()).name
    with pytest.raises(BadInputError, match=r"has ROCm 7\.14, so it cannot take 6\.4"):
        images.rocm_image(home, made, "6.4", "gfx942", Context())
    with pytest.raises(BadInputError, match="has no ROCm"):
        images.rocm_image(home, source, None, "gfx942", Context())
    with pytest.raises(BrokenEnvironmentError, match=r"(?s)apt-get install.*First error: E: "):
        images.rocm_image(home, source, "7.14", "gfx1201", Context())
