"""On a real engine, and on real MIGraphX."""

import json
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from support import wait_for, write_case

pytestmark = pytest.mark.slow
PROJECT = Path(__file__).parents[2]


def containers(home):
    label = f"label=mgx-bisect.home={home.cache}"
    return subprocess.check_output(["docker", "ps", "-aq", "--filter", label], text=True).split()


def test_the_stored_cases_on_real_migraphx(cli, migraphx_image):
    results = cli("replay", "--image", migraphx_image, "--json", code=1).json["results"]
    assert {row["case"]: (row["verdict"], row["ending"]) for row in results} == {
        "llama-reshape": ("bad", "SIGABRT"),
        "concat-nhwc": ("bad", "SIGABRT"),
        "stride-error": ("good", "exit 0"),
    }
    assert {row["facts"]["migraphx"] for row in results} == {"2.14.0"}


def test_the_image_has_what_migraphx_asks_for_in_every_period(cli, repo, base_image, tmp_path):
    packages = ["ROCM", "ROCmCMakeBuildTools", "nlohmann_json 3.8.0", "SQLite3", "Protobuf"]
    packages += ["msgpackc-cxx", "msgpack-cxx"]
    project = [
        "cmake_minimum_required(VERSION 3.15)\nproject(migraphx C CXX)",
        *(f"find_package({name} REQUIRED)" for name in packages),
        "include(ROCMSetupVersion)\nrocm_setup_version(VERSION 2.9.0)",
        "set(CMAKE_LIBRARY_OUTPUT_DIRECTORY lib)\nadd_library(migraphx SHARED a.cpp)",
        "target_compile_definitions(migraphx PUBLIC TWEAK=[${PROJECT_VERSION_TWEAK}])",
        "target_link_libraries(migraphx PRIVATE msgpackc-cxx SQLite::SQLite3)\n",
    ]
    headers = ["half/half.hpp", "half.hpp", "msgpack.hpp", "sqlite3.h"]
    source = "".join(f"#include <{name}>\n" for name in headers) + "extern int no_sha TWEAK;\n"
    commit = repo.commit({"CMakeLists.txt": "\n".join(project), "a.cpp": source})
    case = write_case(tmp_path / "c", "[host]\nkind='cpp'\nprogram='a.cpp'", a_cpp="int main() {}")
    cli("replay", case, "--at", commit, "--repo", repo, code=0)


def test_an_image_without_migraphx_is_bad_input(cli, base_image):
    assert "No MIGraphX" in cli("replay", "--image", base_image, code=2).err


def test_a_replay_is_confined(cli, migraphx_image, tmp_path):
    toml = (
        "[host]\nkind = 'command'\nsuccess = '^confined$'\ncommand = '''set -e\n"
        "migraphx-driver --version\n"
        'test "$(ls /sys/class/net | grep -c eth)" = 0\n'
        'test -z "$(ls -A "$HOME")"\n'
        'touch "$MGX_CASE/x" && exit 1\n'
        f"test $(id -u) = {os.getuid()}\necho confined'''\n"
    )
    cli("replay", write_case(tmp_path / "case", toml), "--image", migraphx_image, code=0)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_container_is_left_behind(cli, home, repo, base_image, stop):
    commits = repo.states(["good", "hang"])
    run = ["run", "--repo", str(repo), "--good", commits[0], "--builder", "docker"]
    command = ["--", "sh", "-c", "git rev-parse HEAD && grep -q good state || sleep 600"]
    tool = subprocess.Popen([sys.executable, "-m", "mgx_bisect", *run, *command])
    wait_for(lambda: containers(home), 900)
    tool.send_signal(stop)
    tool.wait(60)
    assert bool(containers(home)) == (stop == signal.SIGKILL)
    result = cli(*run, "--timeout", 3, "--json", *command, code=0).json
    assert "timed out" in result["signature"]
    assert not containers(home)
    assert not list(home.cache.glob("scratch/*"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(source, tmp_path, warm_home, base_image, practice):
    if source == "wheel":
        build = [sys.executable, "-m", "build", "--outdir", tmp_path, PROJECT]
        subprocess.run(build, check=True, capture_output=True)
    requirement = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+file://{PROJECT}"
    venv.create(tmp_path / "env")
    install = [sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python", "install"]
    subprocess.run([*install, "--quiet", "--no-compile", requirement], check=True)

    def tool(*arguments):
        command = [tmp_path / "env/bin/mgx-bisect", *arguments, "--json"]
        return json.loads(subprocess.check_output(command, cwd=tmp_path))

    cases = tool("cases")["cases"]
    assert [case["name"] for case in cases] == ["concat-nhwc", "llama-reshape", "stride-error"]
    assert all(case["folder"].startswith(str(tmp_path)) and case["forms"] for case in cases)
    # pip builds the same wheel from git, so only one of the two bisects and uses a container.
    if source == "wheel":
        assert tool("demo")["culprit"] == practice.planted["fusion"]
    case = practice.cases / "practice-fusion"
    where = ("--repo", practice.repo, "--case", case)
    builder = "docker" if source == "wheel" else "local"
    built = tool("build", "rocm-0.1.0", *where, "--builder", builder)
    assert (Path(built["prefix"]) / "lib/libmigraphx.so").stat().st_uid == os.getuid()
