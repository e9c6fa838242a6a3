"""The revisions of a report's case: those that are taken, tried, and fetched."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from support.bug_reports import REPORT, THROWN, added, refused
from support.reported_files import negated_sum

COMMITS = "https://github.com/ROCm/AMDMIGraphX/commit"
TEST = "#include <test.hpp>\n\nTEST_CASE(sums)\n{\n    EXPECT(1 + 1 == 2);\n}\n"


@pytest.fixture(autouse=True)
def folder(home, tmp_path, monkeypatch):
    negated_sum(tmp_path)
    monkeypatch.chdir(tmp_path)


def saved(text, name="report.md"):
    Path(name).write_text(text)
    return name


@pytest.mark.parametrize(
    ("text", "good", "bad"),
    [
        ("It works on ROCm 6.4 but fails on 7.0.", "6.4", "7.0"),
        ("It fails with ROCm 7.1.1, but not with 6.4.3.", "6.4.3", "7.1.1"),
        ("The error does not occur in ROCm 6.3.0. I am using ROCm 7.0.2.", "6.3.0", "7.0.2"),
        ("It breaks on develop. It works though with the released rocm-6.2.", "6.2", "develop"),
        ("It fails at commit a500620f. An earlier one, d895104a, is fine.", "d895104a", "a500620f"),
        ("It fails on ROCm 7.1.0, while on ROCm 6.4.0 it prints the logits.", None, "7.1.0"),
        ("It would'nt work with the ROCm 6.3 that I have.", None, "6.3"),
        ("It fails on ROCm 7.0.0. Could you try ROCm 7.2.0?", None, "7.0.0"),
        ("It fails on ROCm 6.4.0, and works on ROCm 7.1.0.", None, "6.4.0"),
        ("It fails with Python 3.10.12.", None, None),
        ("It broke somewhere in abc1234f..def5678a.", "abc1234f", "def5678a"),
        ("I tried ROCm 6.3.3, 6.4.2 and 7.0.2.", None, "7.0.2"),
        ("ROCm 6.4.0 -> OK\nHIP SDK 7.0.0 -> error", "6.4.0", "7.0.0"),
        ("- 6.4.0: pass\n- rocm/dev-ubuntu-24.04:7.0.0-complete :x:", "6.4.0", "7.0.0"),
        ("It has been working since ROCm 6.2. I have ROCm 7.0.0.", None, "7.0.0"),
        ("On ROCm 6.2 I got something else, so I moved to ROCm 7.0.0.", None, "7.0.0"),
        ("It fails on 7.0.0. https://github.com/a/b at commit abc1234f is fine.", None, "7.0.0"),
        ("Running [ MIGraphX Version: 2.11.0.4b20cbc9 ]: x", None, "4b20cbc9"),
        ("- MIGraphX: `2.15.0.dev+20250912-17-221-gdd11a7555` (ROCm 7.2.4)", None, "dd11a7555"),
        ("- **MIGraphX Version**: 2.15.0.20250912-17-195-g1afd1b89c", None, "1afd1b89c"),
        ("A regression between abc1234f and def5678a.", "abc1234f", "def5678a"),
        ("### ROCm Version\n\n7.1.1 (works on 6.4.3)", "6.4.3", "7.1.1"),
        ("- 6.4.0 \u2705\n- 7.0.0 \u274c", "6.4.0", "7.0.0"),
        ("Rolling back to 6.3.1 makes the problem go away.", "6.3.1", None),
        ("It was working fine until I updated to ROCm 7.0.1.", None, "7.0.1"),
        ("Broken in ROCm 7.1.0, which I upgraded to from ROCm 6.4.3.", "6.4.3", "7.1.0"),
        ("I had to downgrade from ROCm 7.1.0 to 6.4.3 because of this crash.", "6.4.3", "7.1.0"),
        ("This is a regression from ROCm 6.4.3. I am on ROCm 7.1.0.", "6.4.3", "7.1.0"),
        ("Using ROCm 7.1.0 instead of ROCm 6.4.3 gives an error.", "6.4.3", "7.1.0"),
        ("It used to compile under ROCm 6.3.0. Now I have ROCm 7.1.0.", "6.3.0", "7.1.0"),
        ("I upgraded from ROCm 6.4.3 to ROCm 7.1.0, but the error is still there.", None, "7.1.0"),
        ("It fails on ROCm 6.4.3, so I upgraded to ROCm 7.1.0.", None, "7.1.0"),
        ("It was said to be fixed in ROCm 7.0.0, but I still get it on 7.1.0.", None, "7.1.0"),
        ("It works on 7.0.2, not on develop.", "7.0.2", "develop"),
        ("It worked on ~~ROCm 7.0.0~~ ROCm 6.4.3.", "6.4.3", None),
        ("Reverting commit abc1234f makes it work.", None, "abc1234f"),
        ("The issue waits for the cherry pick to 6.1.", None, None),
        ("| | ROCm 6.4 | ROCm 7.0 | ROCm 7.1 |\n|-|-|-|-|\n| a | ok | ok | crash |", "7.0", "7.1"),
        ("Good | Bad\n-|-\nabc1234f | def5678a", "abc1234f", "def5678a"),
        (
            "| Commit | Passes? |\n|-|-|\n| abc1234f | no |\n| def5678a | yes |",
            "def5678a",
            "abc1234f",
        ),
        (
            "```\n[ MIGraphX Version: 2.12.0.abc1234f ]\n"
            f"[ MIGraphX Version: 2.14.0.def5678a ]{THROWN[3:]}",
            None,
            "def5678a",
        ),
        ("```\nOS: Debian GNU/Linux 13\nROCm version: 10.0.0\n```", None, "10.0.0"),
        ("It works on ROCm\u20096.4.1 and fails on ROCm\u200a7.1.1.", "6.4.1", "7.1.1"),
        ("Good: ROCm&nbsp;6.4.1\nBad: ROCm\u3000\u20607.1.1", "6.4.1", "7.1.1"),
        ("On an MI250 it is fine with ROCm 6.2 and broken with ROCm 7.0.", "6.2", "7.0"),
        ("It works on an MI250 with ROCm 6.2, but fails on an MI210 with ROCm 7.0.", None, "7.0"),
        ("It works with ROCm 6.2 on the cpu, but fails with ROCm 7.0.", None, "7.0"),
        (f"{COMMITS}/abc1234f works.\n{COMMITS}/def5678a does not work.", "abc1234f", "def5678a"),
        ("It throws on develop.\n\nROCm Version\n\nROCm 6.0.0", None, "develop"),
        ("ROCm 7.1.1 is slow. 6.4.3 is fast.", "6.4.3", "7.1.1"),
        ("It has become slow, but 6.4.3 is fast.", "6.4.3", None),
        ("It needs 4 ms with 6.3.1, and is much slower with 7.1.0.", "6.3.1", "7.1.0"),
        ("It takes longer on ROCm 7.1.0. On ROCm 7.0.2 it took a second.", "7.0.2", "7.1.0"),
        ("It is slow on ROCm 7.1.0, and on ROCm 6.4.3 too.", None, "7.1.0"),
        ("It works on 7.14 but fails on 10.0.", "7.14", "10.0"),
        (
            "It broke when I upgraded from 2.16.0+rocm7.14.0 to 2.17.0+rocm10.0.0.",
            "7.14.0",
            "10.0.0",
        ),
        ("It works with 2.16.0+rocm7.14.1, and fails on ROCm 10.0.", "7.14.1", "10.0"),
        ("It broke when I upgraded from ROCm 7.14 to ROCm 10.0 (ROCm 10.0.0).", "7.14", "10.0"),
        ("It fails on ROCm 7.14 and 7.14.1.", None, "7.14.1"),
        ("It works on therock-7.14, but fails with /opt/rocm/core-10.1.", "7.14", "10.1"),
        ("Good: MIGraphX 2.16.1\nBad: MIGraphX 2.18.0", "7.14.1", "10.1"),
        ("Good: MIGraphX 2.12\nBad: MIGraphX 2.14.0", "6.4", "7.1"),
        ("| ROCm | Result |\n|--|--|\n| 6.4.0 | works |\n| 7.0.0 | crash |", "6.4.0", "7.0.0"),
        (
            "I have run this model for a long time, and it still worked with\nROCm 6.4.2.",
            "6.4.2",
            None,
        ),
    ],
)
def test_versions(text, good, bad):
    form = added(saved(f"{text}\n\n{REPORT}"))["form"]
    assert (form.get("good"), form.get("bad")) == (good, bad)


@pytest.mark.parametrize(
    "text",
    [
        "It fails on ROCm 7.0.0. PyTorch works on ROCm 6.4.1.",
        "It fails with ROCm 7.0.0 and did not with ROCm 6.4.1.",
        "It fails on ROCm 6.3.0. It works on ROCm 6.4.1.",
    ],
)
def test_a_version_that_is_not_taken_as_good_is_shown(text):
    good = next(f for f in added(saved(f"{text}\n\n{REPORT}"))["found"] if f["key"] == "good")
    assert not good["value"] and "not clear that it broke after 6.4.1" in good["remark"]


@pytest.mark.parametrize(
    ("text", "tried"),
    [
        ("It fails on ROCm 7.0.", "7.0"),
        ("It fails at commit abc1234f. My export has the id 9f8e7d6c.", "abc1234f"),
        ("I have ROCm 7.0.", "7.0 develop"),
        ("No luck with ROCm 6.3.2: I never did manage to get it working.", "6.3.2 develop"),
        ("It works on ROCm 7.0 with the cpu target.", "7.0 develop"),
        ("I successfully installed ROCm 6.4.1.", ""),
        ("Why does ROCm 7.0 not run it?", "7.0 develop"),
        ("It stopped with 6.2.0.", "6.2.0 develop"),
        ("What ran under ROCm 6.4.2 now always fails with ROCm 7.0.0.", "7.0.0 6.4.2 develop"),
        ("ROCm 7.0.0 works.\nROCm 7.0 fails.", "7.0"),
        ("It never ends on ROCm 7.1.0. ROCm 6.4.3 takes a second.", "7.1.0 6.4.3 develop"),
        ("Commit: abc1234f\nCommit: def5678a", "abc1234f def5678a"),
    ],
)
def test_what_is_unclear_is_left_to_a_run(text, tried):
    form = added(saved(f"{text}\n\n{REPORT}"))["form"]
    assert " ".join([form.get("bad", ""), *form.get("maybe_bad", [])]) == tried
    assert "good" not in form


def test_a_model_that_works_on_one_release_and_not_on_another_is_the_repro():
    form = added(saved(f"sum.onnx is fine on ROCm 6.2 but crashes on ROCm 7.0.\n{THROWN}"))["form"]
    assert (form["files"]["model"]["path"], form["good"], form["bad"]) == ("sum.onnx", "6.2", "7.0")


def test_a_flag_settles_the_bad_revision():
    form = added(saved(f"It works on ROCm 6.4.1.\n{REPORT}"), "--bad", "7.1.1")["form"]
    assert (form["good"], form["bad"]) == ("6.4.1", "7.1.1") and "maybe_bad" not in form


def test_each_release_of_a_log_is_tried():
    run = "$ /opt/rocm-{}/bin/migraphx-driver compile sum.onnx\n"
    log = f"{run.format('6.3.0')}[ MIGraphX Version: 2.11.0. ] Complete\n{run.format('6.4.0')}"
    form = added(saved(f"```\n{log}{THROWN[4:]}"))["form"]
    assert (form["bad"], form["maybe_bad"]) == ("6.4.0", ["6.3.0", "develop"])


@pytest.fixture
def clone(repo, tmp_path):
    repo.git("tag", "rocm-7.0.0", repo.commit())
    repo.git("clone", "-q", "--no-local", ".", tmp_path / "clone")
    return tmp_path / "clone"


def all_but_objects(clone):
    paths = (path for path in clone.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths if clone / ".git/objects" not in path.parents}


@pytest.mark.parametrize("length", [9, 40])
def test_a_commit_that_the_clone_lacks_is_fetched(repo, clone, length):
    repo.git("tag", "newer", sha := repo.commit())
    repo.git("-C", clone, "remote", "add", "upstream", "../gone")
    before = all_but_objects(clone)
    case = added(saved(f"It fails at commit {sha[:length]}.\n{REPORT}"), "--repo", clone)
    assert case["form"]["bad"] == sha[:length]
    assert repo.git("-C", clone, "cat-file", "-t", sha) == "commit"
    assert all_but_objects(clone) == before


@pytest.mark.parametrize("says", ["It fails at commit {}.", "It works at {}.", "Why not {}?"])
def test_a_commit_that_no_remote_has_is_never_replaced(clone, says):
    also = "" if "?" in says else "It fails on develop and on ROCm 7.0.0."
    said = refused(saved(f"{says.format('abc1234d')}\n{also}\n{REPORT}"), "--repo", clone)
    assert "The remote origin does not have it" in said and "To fetch the commit" in said


def test_the_command_that_the_error_gives_fetches_a_missing_release(repo, clone):
    repo.git("tag", "rocm-7.1.0", repo.commit())
    report = saved(f"It fails on ROCm 7.1.0 and on ROCm 7.0.0.\n{REPORT}")
    command = re.search("`(git .*)`", refused(report, "--repo", clone))[1]
    subprocess.run(shlex.split(command), check=True)
    assert added(report, "--repo", clone)["form"]["bad"] == "7.1.0"


@pytest.mark.parametrize("command", ["show {1}", "format-patch --stdout {0}..{2}", "log -p -2 {2}"])
def test_the_parent_of_a_merged_fix_is_bad(repo, command):
    commits = [repo.commit(), repo.commit({"test/sum_test.cpp": TEST}), repo.commit()]
    repo.commit()
    patch = saved(repo.git(*command.format(*commits).split()) + "\n", "fix.patch")
    assert added(patch, "--repo", repo)["form"]["bad"] == commits[0]
    assert added(patch, "--repo", repo, "--bad", "develop")["form"]["bad"] == "develop"


def test_a_fix_in_a_report_is_not_taken_for_the_bad_revision(repo):
    repo.commit()
    repo.commit({"test/sum_test.cpp": TEST})
    repo.git("commit", "--amend", "-m", "Fix a crash in ROCm 6.4.1")
    fix = repo.git("rev-parse", "HEAD")
    text = f"The test of this fix fails without it:\n```\n{repo.git('show')}\n```\n{THROWN}"
    assert added(saved(text), "--repo", repo)["form"]["bad"] == f"{fix}^"


def test_the_commit_of_a_log_above_a_diff_is_the_reporters_own(repo):
    own = repo.commit()
    log = repo.git("log", "-1")
    repo.commit({"test/sum_test.cpp": TEST})
    text = f"It fails:\n```\n{log}\n$ git diff\n{repo.git('diff', own)}\n```\n{THROWN}"
    assert added(saved(text), "--repo", repo)["form"]["bad"] == own


def test_a_patch_that_is_not_merged_names_no_revision(repo, clone):
    repo.commit({"test/sum_test.cpp": TEST})
    patch = saved(repo.git("format-patch", "--stdout", "-1") + "\n", "fix.patch")
    assert "bad" not in added(patch, "--repo", clone)["form"]


@pytest.mark.parametrize("arrow", ["-&gt;", "-&amp;gt;", "&rarr;", "\u2192", "\u2013>", "\u2009->"])
@pytest.mark.parametrize("page", ["{}", f"It does not compile:\n\n{{}}\n{THROWN}"])
def test_printed_ir_is_read_whatever_became_of_its_arrows(arrow, page):
    shape = f"{arrow} float_type, {{2, 3}}, {{3, 1}}"
    listing = f"x = @param:x {shape}\n@1 = neg(x) {shape}\n@2 = @return(@1)\n"
    assert added(saved(page.format(listing), "ir.txt"))["form"]["kind"] == "compile"
