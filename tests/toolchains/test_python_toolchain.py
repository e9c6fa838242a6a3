"""The Python module without the GPU target, and the packages that a case asks for."""

import sys

import pytest
from support import write_case

SCRIPT = """
import sys, migraphx, packaging
print(migraphx.shape(lens=[2, 3]).elements(), "on", *sys.version_info[:2])
"""


def script_case(folder, requirement):
    toml = f'[host]\nkind = "script"\nscript = "repro.py"\nrequirements = ["{requirement}"]\n'
    return write_case(folder, toml, repro_py=SCRIPT)


@pytest.mark.parametrize(
    ("requirement", "code", "words"),
    [
        ("no-such-package", 3, "-m pip install no-such-package"),
        ("packaging<1", 3, "-m pip install 'packaging<1'"),
        ("--index-url=x", 2, "is not a Python requirement"),
    ],
)
def test_a_requirement_that_the_host_lacks_stops_before_any_build(
    cli, home, repo, tmp_path, requirement, code, words
):
    repo.commit()
    case = script_case(tmp_path / "case", requirement)
    done = cli("replay", case, "--at", "HEAD", "--repo", repo, "--builder", "local", code=code)
    assert words in done.err
    assert not (home.cache / "slots").exists()


@pytest.mark.slow
@pytest.mark.parametrize("builder", ["local", "docker"])
def test_a_script_imports_the_module_under_test(
    cli, warm_home, practice, tmp_path, builder, request
):
    if builder == "docker":
        request.getfixturevalue("base_image")
    case = script_case(tmp_path / "case", "packaging")
    where = ("--at", "develop", "--repo", practice.repo, "--builder", builder)
    [result] = cli("replay", case, *where, "--json", code=0).json["results"]
    major, minor = (3, 10) if builder == "docker" else sys.version_info[:2]
    assert result["output"] == f"6 on {major} {minor}\n"
