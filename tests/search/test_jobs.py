"""`--jobs`: the same answer, and no work that has stopped mattering."""

import subprocess

import pytest
from support.hosts import Hosts

from mgx_bisect.home import try_lock


@pytest.mark.parametrize("jobs", [1, 3, 7])
def test_any_number_of_jobs_gives_the_same_answer(cli, repo, jobs):
    commits = repo.states(["good"] * 8 + ["broken"] * 5 + ["good"] * 8 + ["bad"] * 19)
    ends = ("--repo", repo, "--good", commits[0], "--build", "! grep -q broken state")
    result = cli("run", *ends, "--jobs", jobs, "--json", "--", "grep", "good", "state", code=0).json
    assert (result["status"], result["culprit"]) == ("found", commits[21])


@pytest.mark.parametrize(
    ("builder", "dask"),
    [
        ("local", False),
        pytest.param("docker", False, marks=pytest.mark.slow),
        pytest.param("docker", True, marks=pytest.mark.slow),
    ],
)
def test_a_pointless_probe_is_ended_while_the_search_goes_on(
    request, home, repo, tmp_path, monkeypatch, builder, dask
):
    if builder == "docker":
        request.getfixturevalue("base_image")
    commits = repo.states(["good"] * 3 + ["bad"] * 38)
    gates = tmp_path / "gates"
    gates.mkdir()
    monkeypatch.setenv("MGX_BISECT_SHARED", str(gates))
    (gates / "lock").touch()
    build = f"""gates={gates}
    pass() {{ until [ -e "$gates/$1" ]; do sleep 0.05; done; }}
    case $(cat n) in
        0|40) ;;
        2[6-9]|3?) exec 9< "$gates/lock"; flock -s 9; pass never;;
        [1-3]) pass end;;
        *) pass middle;;
    esac"""

    def hanging():
        with try_lock(gates / "lock") as free:
            return not free

    def containers():
        label = f"label=mgx-bisect.home={hosts.home('ash') / 'cache' if dask else home.cache}"
        listing = ["docker", "ps", "-aq", "--filter", label]
        return set(subprocess.check_output(listing).split()) if builder == "docker" else set()

    with Hosts(tmp_path / "hosts") as hosts:
        if dask:
            hosts.scheduler().workers("ash")
        flags = ("--repo", repo, "--good", commits[0], "--builder", builder, "--build", build)
        hosts.client(*flags, "--jobs", 3, "--", "grep", "good", "state")
        hosts.until(hanging, "client")
        before = containers()
        assert before or builder == "local"
        (gates / "middle").touch()
        hosts.until(lambda: not hanging() and not before & containers(), "client")
        assert hosts.processes["client"].poll() is None
        (gates / "end").touch()
        result = hosts.outcome()
        assert not containers()
    assert result["culprit"] == commits[3]
    assert not {probe["commit"] for probe in result["probes"]} & set(commits[26:40])
