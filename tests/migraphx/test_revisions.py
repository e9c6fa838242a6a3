"""What people paste, against real repositories."""

import pytest
from support import write_case

from mgx_bisect.errors import BadInputError
from mgx_bisect.git import Repository
from mgx_bisect.migraphx.releases import find_releases, rocm_of, unsupported
from mgx_bisect.migraphx.revisions import Resolver
from mgx_bisect.toolchains.rocm import release

SITE = "https://github.com/ROCm/AMDMIGraphX"


@pytest.fixture
def commits(repo):
    def version(number):
        return {"CMakeLists.txt": f"rocm_setup_version(VERSION {number})\n"}

    made = {"base": repo.commit(version("2.14.0"), "Start (#448)")}
    repo.git("tag", "-am", "tag", "rocm-7.1.0")
    made["fix"] = repo.commit(None, "Fix the reshape (#4482)")
    made["revert"] = repo.commit(version("2.15.0"), 'Revert "Fix the reshape (#4482)" (#4490)')
    repo.git("tag", "-am", "tag", "rocm-7.2.0")
    repo.git("checkout", "-qb", "release/rocm-rel-7.1", made["base"])
    made["backport"] = repo.commit(None, "Fix the reshape (#4482)")
    repo.git("tag", "-am", "tag", "rocm-7.1.1")
    return made


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("{fix}", "fix"),
        (" `{fix:.8}`\r\n", "fix"),
        ("develop~1", "fix"),
        ("rocm-7.1.1", "backport"),
        ("7.1.1", "backport"),
        ("ROCm 7.1", "base"),
        ("#4482", "fix"),
        ("#448", "base"),
        ("ROCm/AMDMIGraphX#4490", "revert"),
        (SITE + "/pull/4482/files#diff-12ab", "fix"),
        (SITE + "/pull/4482#issuecomment-1", "fix"),
        (SITE + "/commit/{revert}#diff-ab12", "revert"),
        (SITE + "/releases/tag/rocm-7.1.1", "backport"),
        (SITE + "/tree/release/rocm-rel-7.1", "backport"),
        ("MIGraphX Version: 2.14.0.20250912-17-113-g{backport:.10}", "backport"),
        ("2026-04-09 1:00 [INFO] Running [ MIGraphX Version: 2.14.0.{fix:.9}-dirty ]: x", "fix"),
        ("MIGraphX Version: 2.15.0.", "revert"),
        ("2023-11-16", "fix"),
        ("2023-11-16T12:00", "base"),
    ],
)
def test_pasted_revisions(repo, commits, home, text, meant):
    resolver = Resolver(Repository.open(str(repo), home))
    assert resolver.resolve(text.format(**commits))[0] == commits[meant]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("7.1.2", "nearest valid choice is 'rocm-7."),
        ("devlop", "'develop'"),
        ("#9999", "pull request #9999"),
        ("4482", "write '#4482'"),
        ("2001-01-01", "no commit as old"),
        ("2025-13-01", "not a date"),
        ("MIGraphX Version: 2.14.0.", "rocm-7.1.0, rocm-7.1.1"),
        ("f" * 40, "fetch the commit"),
        ("--output=x", "not a revision"),
    ],
)
def test_unknown_revisions_name_the_cause(repo, commits, home, text, message):
    with pytest.raises(BadInputError, match=message):
        Resolver(Repository.open(str(repo), home)).resolve(text)


def test_a_mirror_refreshes_branches_and_fetches_a_sha_that_no_branch_has(repo, home):
    first = repo.commit()
    mirror = Repository.open(f"file://{repo}", home)
    second, hidden = repo.commit(), repo.commit()
    repo.git("update-ref", "refs/pull/1/head", hidden)
    repo.git("reset", "-q", "--hard", second)
    assert Resolver(mirror).resolve("develop")[0] == second
    assert Resolver(mirror).resolve(hidden) == (hidden, "commit, fetched directly")
    repo.path.rename(repo.path.with_name("gone"))
    assert Resolver(mirror).resolve(first)[0] == first


def test_a_version_of_migraphx_is_not_taken_for_a_rocm_release(repo, home, commits):
    resolver = Resolver(Repository.open(str(repo), home))
    assert resolver.resolve("2.15")[0] == commits["revert"]
    with pytest.raises(BadInputError, match=r"ROCm release instead: rocm-7\.1\.0, rocm-7\.1\.1"):
        resolver.resolve("2.14")


def refusal(resolver, text):
    try:
        return f"taken for {resolver.resolve(text)}"
    except BadInputError as error:
        return str(error)


def test_revisions_as_people_write_them(repo, commits, home):
    commits["square"] = repo.commit(None, "Compute x^2")
    meanings = {
        "backport": [
            "2.14.0.70101-38~24.04",
            "migraphx-2.14.0.70101-38.el9.x86_64.rpm",
            "ii  migraphx  2.14.0.70101-38~24.04  amd64  AMD's graph optimizer",
            "libmigraphx2_7.1.1+dfsg-1_amd64.deb",
            "migraphx-2.14.0+rocm7.1.1-cp312-cp312-linux_x86_64.whl",
            "rocm/dev-ubuntu-22.04:7.1.1-complete",
            "rocm-7.1.1-dirty",
            "* (HEAD detached at rocm-7.1.1)",
            repo.git("log", "-1", "--oneline") + "^",
        ],
        "base": [
            "rocm/pytorch:rocm7.1_ubuntu24.04_py3.12_pytorch_release_2.8.0",
            "#4482^",
            "2.14.0.70101-38~24.04~1",
            "7.2~2",
            repo.git("blame", "CMakeLists.txt") + " ^2",
        ],
        "fix": [
            "https://github.com/ROCmSoftwarePlatform/AMDMIGraphX/pull/4482",
            f"someone/AMDMIGraphX@{commits['fix']}",
            f"{SITE}/pull/4490/commits/{commits['fix']}",
        ],
        "revert": [
            repo.git("log", "-1", "--oneline", "--graph", "--decorate", "--color", "develop"),
            repo.git("log", "-1", "develop"),
            repo.git("branch", "-v", "--list", "develop"),
            "  remotes/origin/develop",
        ],
        "square": [repo.git("log", "-1", "--oneline"), repo.git("describe", "--long")],
    }
    resolver = Resolver(Repository.open(str(repo), home))
    wanted = {text: commits[name] for name, texts in meanings.items() for text in texts}
    assert {text: resolver.resolve(text)[0] for text in wanted} == wanted


def test_what_could_mean_another_commit_is_refused(repo, commits, home):
    fix, base = commits["fix"], commits["base"]
    causes = {
        "https://github.com/microsoft/onnxruntime/pull/4482": "another project",
        f"https://github.com/ROCm/torch_migraphx/commit/{fix}": "another project",
        "onnxruntime#4482^": "another project",
        "someone/AMDMIGraphX#4482": "its own pull requests",
        "https://github.com/someone/AMDMIGraphX/tree/develop": "not a remote",
        f"{SITE}/issues/4482": "not one commit",
        "rocm/pytorch:latest": "which ROCm release",
        "other/image:7.1.1": "which ROCm release",
        "onnxruntime_migraphx-7.1.1-cp312-cp312-linux_x86_64.whl": "which ROCm release",
        "rocm/vllm:rocm7.2_preview_ubuntu22.04": "before ROCm 7.2.0",
        "2.14.0.70101-38~24": "Ubuntu",
        "rocm-7.1.1-5-gfffffff": "not a revision",
        "#4482^2": "second parent",
        "^develop": "leaves commits out",
        f"{fix} or {base}": "has the subject",
        f"before {fix} was merged": "not a revision",
        repo.git("log", "-2", "--oneline"): "several commits",
        "* (HEAD detached from rocm-7.1.1)": "where HEAD is",
    }
    resolver = Resolver(Repository.open(str(repo), home))
    for text, cause in causes.items():
        assert cause in refusal(resolver, text), text


def test_a_number_is_not_taken_for_the_start_of_a_sha(repo, home):
    while not (number := repo.commit()[:4]).isdecimal():
        pass
    assert f"write '#{number}'" in refusal(Resolver(Repository.open(str(repo), home)), number)


def test_another_repository_goes_by_its_own_remote(repo, commits, home):
    repo.git("remote", "add", "origin", "git@github.com:ROCm/rocMLIR.git")
    resolver = Resolver(Repository.open(str(repo), home))
    assert resolver.resolve("https://github.com/rocm/rocmlir/pull/4482")[0] == commits["fix"]
    assert "another project" in refusal(resolver, f"{SITE}/pull/4482")


def test_the_releases_of_migraphx_and_its_supported_range(repo, home):
    old, branched = repo.commit(), repo.commit()
    repo.git("checkout", "-qb", "release")
    repo.commit(None, "Release")
    repo.git("tag", "rocm-6.1.0")
    repo.git("checkout", "-q", "develop")
    assert unsupported(Repository.open(str(repo), home), old) is None  # not MIGraphX so far
    for tag in ("rocm-7.1.1", "rocm-7.2.0", "rocm-7.2.1"):
        new = repo.commit({"src/include/migraphx/shape.hpp": tag})
        repo.git("tag", tag)
    repository = Repository.open(str(repo), home)
    assert "before rocm-6.1.0" in unsupported(repository, old)
    assert [unsupported(repository, commit) for commit in (branched, new)] == [None, None]
    assert refusal(Resolver(repository), "2.15.0").endswith(": rocm-7.2.0, rocm-7.2.1.")
    assert "with ROCm 6.4" in refusal(Resolver(repository), "2.12")


@pytest.fixture
def two_part_tags(repo):
    """Each release's branch has moved on from its tag, and that of 10.1 has no tag."""
    made = {}
    for series, version in (("7.14", "2.16.0"), ("10.0", "2.17.0"), ("10.1", "2.18.0")):
        files = {"CMakeLists.txt": f"rocm_setup_version(VERSION {version})\n"}
        repo.commit(files | {"Dockerfile": "ARG ROCM_VERSION=7.13\n"})
        repo.git("checkout", "-qb", f"release/rocm-rel-{series}")
        made[series] = repo.commit()
        if series != "10.1":
            repo.git("tag", "-am", "tag", f"rocm-{series}")
            repo.commit()
        repo.git("checkout", "-q", "develop")
    return made


def test_a_tag_of_two_parts_is_the_first_release_of_its_series(repo, home, two_part_tags):
    candidate = f"rocm10.0.0rc4.{two_part_tags['10.0']:.7}"
    meanings = {
        "10.0": [
            *("10.0.0", "10.0", "ROCm 10.0.0", "ROCm 10.0", "rocm-10.0.0", "therock-10.0", "2.17"),
            "/opt/rocm/core-10.0",
            "2.17.0+rocm10.0.0",
            "migraphx==2.17.0+rocm10.0.0",
            "MIGraphX Version: 2.17.0+rocm10.0.0",
            "MIGraphX Version: 2.17.0\n2.17.0+rocm10.0.0",
            "migraphx-2.17.0%2Brocm10.0.0.tar.gz",
            "amdrocm-migraphx-2.17.0.rocm10.0.0-1.el8.x86_64.rpm",
            f"amdrocm-migraphx_2.17.0%2B{candidate}_amd64.deb",
            f"amdrocm-migraphx-2.17.0.{candidate}-1.el8.x86_64.rpm",
            "amdrocm10-migraphx_2.17.0-1_amd64.deb",
            "amdrocm10-migraphx-2.17.0.tar.gz",
            "rocm/dev-ubuntu-24.04:10.0.0-full",
            "10.0.0-full",
        ],
        "7.14": [
            *("7.14.0", "7.14", "ROCm 7.14.0", "2.16.0+rocm7.14.0"),
            "amdrocm-migraphx_2.16.0-3.py312_amd64.deb",
        ],
        "10.1": ["10.1"],
    }
    resolver = Resolver(Repository.open(str(repo), home))
    wanted = {text: two_part_tags[name] for name, texts in meanings.items() for text in texts}
    assert {text: resolver.resolve(text)[0] for text in wanted} == wanted
    assert resolver.resolve("10.0.0")[1] == "tag rocm-10.0"


def test_a_release_with_no_tag_is_not_taken_for_its_neighbour(repo, home, two_part_tags):
    resolver = Resolver(Repository.open(str(repo), home))
    assert refusal(resolver, "7.14.1").endswith("another commit, is release/rocm-rel-7.14.")
    assert refusal(resolver, "2.18.0+rocm10.1.0").endswith("is release/rocm-rel-10.1.")
    assert "before ROCm 10.0.0" in refusal(resolver, "2.17.0+rocm10.0.0rc4")


def test_tags_of_two_parts_are_listed_and_name_their_rocm(repo, home, two_part_tags):
    repository = Repository.open(str(repo), home)
    listed = [(each.tag, rocm_of(repository, each.commit)) for each in find_releases(repository)]
    assert listed == [("rocm-7.14", "7.14"), ("rocm-10.0", "10.0")]
    typed = ["10.0.0", "ROCm 10.0.0", "rocm-10.0", "2.17.0+rocm10.0.0", "/opt/rocm/core-10.0"]
    assert set(map(release, typed)) == {"10.0"}


def test_a_search_and_a_sweep_take_releases_with_tags_of_two_parts(cli, repo, tmp_path):
    commits = repo.states(["good", "bad", "bad"])
    repo.git("tag", "rocm-7.14", commits[0])
    repo.git("tag", "rocm-10.0", commits[2])
    toml = '[host]\nkind = "shell"\ncommand = "! grep bad state"\nexpect = "bad"\n'
    case, where = write_case(tmp_path / "case", toml), ("--repo", repo, "--builder", "local")
    ends = ("--good", "7.14.0", "--bad", "2.17.0+rocm10.0.0", "--confidence", 0.5)
    result = cli("run", case, *ends, *where, "--json", code=0).json
    assert result["culprit"] == commits[1]
    assert [each["name"] for each in result["releases"] if each["affected"]] == ["rocm-10.0"]
    past = ("--since", "ROCm 7.14.0", "--releases")
    [branch] = cli("sweep", "--cases", case, *past, *where, "--json").json["branches"]
    assert branch["cases"][0]["releases"] == {"rocm-7.14": "passing", "rocm-10.0": "failing"}
