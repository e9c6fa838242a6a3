import json
import re
import shlex
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support import report_samples as samples
from support.report_samples import FAILURE, HOSTILE, RESULTS, WEB, sha

from mgx_bisect import find_culprit, make_report
from mgx_bisect.options import Settings
from mgx_bisect.reports import dashboard, formats, pictures, timeline, wording
from mgx_bisect.store.database import Store
from mgx_bisect.store.result import Result, Section
from mgx_bisect.store.sweep_status import Branch, Head, Release, Stretch, SweepStatus

FORMATS = list(formats.FORMATS)
GITHUB_LIMIT = 65_536


@pytest.fixture
def store(home):
    return Store(home)


def test_a_real_run_is_reported_in_every_format_with_its_repository_gone(cli, repo, tmp_path):
    subject = "[/bold] <script>alert(1)</script> @octocat \x1b[31m (#7)"
    good = repo.states(["ok", "ok"])[0]
    culprit = repo.commit({"state": "broken\n"}, subject)
    repo.states(["broken"])
    command = ["sh", "-c", r"grep -qx ok state || { printf 'it \033[1mbroke\001\377\n'; exit 1; }"]
    ran = find_culprit(repo=repo, good=good, command=command, confidence=0.5)
    repo.path.rename(tmp_path / "gone")
    for form in FORMATS:
        out = make_report(format=form)
        assert culprit in out and "it broke" in out and "@octocat" in out
        assert "\x1b" not in out and "\x01" not in out
    assert cli("report", ran.run, "--json", code=0).json["candidates"] == [culprit]


@pytest.mark.parametrize(
    ("name", "start"),
    [("a.md", "## "), ("a.HTML", "<!doctype"), ("a.xml", "<?xml"), ("new/a.json", "{")],
)
def test_the_outputs_suffix_chooses_the_format(cli, store, tmp_path, name, start):
    samples.found(store)
    assert cli("report", "--output", tmp_path / name, code=0).out == ""
    assert (tmp_path / name).read_text().startswith(start)


def test_a_page_is_utf8_whatever_the_locale_and_json_can_go_with_a_file(cli, store, tmp_path):
    samples.hostile(store)
    assert "終" in cli("report", "-f", "html", "-o", "-", env={"PYTHONIOENCODING": "ascii"}).out
    done = cli("report", "-f", "markdown", "-o", tmp_path / "a.html", "--json", code=0)
    assert done.json["culprit"] == sha(566)
    assert (tmp_path / "a.html").read_text().startswith("## ")


def test_bad_input_is_named_and_leaves_the_output_as_it_was(cli, store, tmp_path):
    kept = tmp_path / "kept.md"
    kept.write_text("mine")
    assert "No run has finished" in cli("report", "-o", kept, code=2).err
    samples.found(store)
    assert "no run 9" in cli("report", 9, "-o", kept, code=2).err
    assert "markdown" in cli("report", "-f", "pdf", "-o", kept, code=2).err
    assert "both need stdout" in cli("report", "-f", "html", "--json", code=2).err
    for path in (tmp_path, kept / "inside.md", tmp_path / ("x" * 300)):
        assert f"Cannot write {path}" in cli("report", "-o", path, code=2).err
    assert kept.read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "headline", "junit"),
    [
        ("break", f"{sha(566)[:10]} broke", "failure"),
        ("fix", f"{sha(566)[:10]} fixed", None),
        ("unsure", f"Provisional: {sha(566)[:10]} broke", "failure"),
        ("ambiguous", "One of 200 commits broke", "failure"),
        ("no-good", "No good commit was found for", "failure"),
        ("not-reproduced", "Could not reproduce", "skipped"),
    ],
)
def test_each_kind_of_answer(store, name, headline, junit):
    result = RESULTS[name](store)
    written = {form: formats.render(result, store, form) for form in FORMATS}
    assert written["markdown"].startswith(f"## {headline} `reshape`\n")
    assert written["terminal"].removeprefix("Provisional: ").startswith(result.summary)
    assert Result.model_validate_json(written["json"]) == result
    suite = ElementTree.fromstring(written["junit"])[0]
    assert [each.tag for each in suite.find("testcase")] == [*filter(None, [junit]), "system-out"]
    assert suite.get("failures") == str(int(junit == "failure"))
    for form in ("terminal", "markdown", "html"):
        assert all(commit[:10] in written[form] for commit in result.candidates)
        assert result.repeat in written[form]


def test_markdown_holds_what_a_maintainer_needs(store):
    text = formats.render(RESULTS["unsure"](store), store, "markdown")
    for wanted in (f"({WEB}/pull/566)", "src/reshape.cpp", FAILURE, "rocm-6.3.0", "20%", "99.99%"):
        assert wanted in text


@pytest.mark.parametrize("text", [HOSTILE, f"\n\n# {HOSTILE}\n```\n@octocat", "`" * 300 + "@a`"])
def test_hostile_text_stays_inside_markdowns_code(store, text):
    sections, more = samples.explained(text), samples.past_the_commit(text)
    for result in (
        samples.found(store, text=text, notes=[text], sections=sections, **more),
        samples.ambiguous(store, text, summary=text),
    ):
        written = formats.render(result, store, "markdown")
        blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(written)
        tokens = [token for block in blocks for token in block.children or [block]]
        outside = "".join(t.content for t in tokens if t.type not in ("code_inline", "fence"))
        outside = re.sub(r"<details><summary>[\w (),]+</summary>|</details>", "", outside)
        assert not re.search(r"[@#<>`*\[|\\]|GH-|evil|:tada:", outside), outside
        assert all(t.attrs["href"].startswith(WEB) for t in tokens if t.type == "link_open")
        assert "To repeat it" in outside and "`" * 80 not in written


@pytest.mark.parametrize("form", FORMATS)
def test_no_control_character_reaches_any_format(store, form):
    written = formats.render(samples.hostile(store), store, form)
    if form == "json":
        written = json.loads(written)["case"]
    elif form == "junit":
        written = ElementTree.fromstring(written).find(".//testcase").get("name")
    assert "[bold red]rich[/nope]" in written
    assert not re.search("[\x00-\x08\x1b\x9b\ufffe\u202e]", written)


def test_huge_results_fit_an_issue_and_keep_the_failure(store):
    noise = "終 line of noise\n" * 10_000
    sections = [Section(title=noise, text=noise, code=noise)] * 5
    log = f"{noise}{FAILURE}\n{noise}"
    result = samples.ambiguous(store, log=log, sections=sections, notes=[noise[:9000]] * 50)
    text = formats.render(result, store, "markdown")
    assert len(text.encode()) < GITHUB_LIMIT
    assert f"\n{FAILURE}\n" in text and result.repeat in text
    page = formats.render(samples.ambiguous(store, log=log), store, "html")
    assert len(page) < 2_500_000
    assert page.count(f"<mark>{FAILURE}</mark>") == 22  # each probe that did not pass, and the end


@pytest.mark.parametrize(
    "line",
    [
        "https://user:{}@github.com/a/b",
        "HF_TOKEN={} python x.py",
        "export db_password='{}'",
        "--api-key {}",
        "Authorization: Bearer {}",
        "https://host/model?X-Amz-Signature={}&x=1",
        "https://hooks.slack.com/services/{}",
        "ghp_{}",
    ],
)
def test_credentials_reach_no_report(store, line):
    secret = "A1b2" * 9
    result = samples.found(store, text=line.format(secret))
    samples.swept(store, line.format(secret))
    for written in [dashboard.render(store.sweep_status())] + [
        formats.render(result, store, form) for form in FORMATS
    ]:
        assert secret[:8] not in written


@pytest.mark.parametrize("given", ["/models/my acme/next-gen.onnx", "next-gen.onnx"])
@pytest.mark.parametrize("form", FORMATS)
def test_a_model_is_named_only_by_its_hash(store, form, given):
    result = samples.found(
        store,
        log="Reading: /mnt/acme/next-gen.onnx",
        settings=Settings(file=(f"model={given}",)),
        repeat=shlex.join(["mgx-bisect", "run", "--file", f"model={given}"]),
        environment={"file model": "sha256:" + "ab" * 32},
    )
    written = formats.render(result, store, form)
    assert "model=sha256:abababababab" in written
    assert "acme" not in written and "next-gen" not in written


def test_a_cases_own_model_is_named_by_its_hash_too(store):
    path = "/models/my acme/next-gen.onnx"
    result = samples.found(
        store,
        log="Reading: /mnt/acme/next-gen.onnx\n",
        settings=Settings(case=path),
        repeat=shlex.join(["mgx-bisect", "run", path]),
        environment={"file model": "sha256:" + "ab" * 32},
    )
    page = formats.render(result, store, "html")
    assert "Reading: sha256:abababababab" in page and "acme" not in page


def test_an_abridged_log_says_how_much_is_missing():
    text = "a" * 500 + "needle" + "z" * 500
    short = wording.abridge(text, 90, "needle")
    missing = sum(map(int, re.findall(r"(\d+) characters left out", short)))
    assert "needle" in short
    assert len(re.sub(r"\n\[.*\]\n", "", short)) + missing == len(text)


@pytest.mark.parametrize("scale", [0, 1e-9, 1, -3, 4e12])
def test_a_plot_holds_numbers_of_any_size(store, scale):
    plot = pictures.plot(samples.found(store, values=lambda at: scale * (1 + (at > 565))))
    assert len(plot.points) == 9 and len(plot.ticks) <= 8
    assert all(0 <= point.y <= 1 for point in plot.points)
    assert (plot.points[-1].y < plot.points[0].y) == (scale > 0)


def test_the_range_narrows_with_each_probe_of_a_real_speed_case(cli, repo, store):
    good = repo.states([100] * 3 + [130] * 2)[0]
    command = ["--metric", r"(\d+)", "--", "cat", "state"]
    cli("run", "--repo", repo, "--good", good, *command, code=0)
    result = store.result()
    assert [step.doubt.commits for step in pictures.narrowing(result)][-1] == 1
    assert {point.probe.value for point in pictures.plot(result).points} == {100, 130}


def test_a_release_that_is_the_first_head_is_marked():
    head = Head(commit="b", time=0, date="2025-01-02", subject="")
    releases = [Release(tag=f"v-{commit}", commit=commit, date="") for commit in "ab"]
    branch = Branch(repository="", name="", heads=[head], releases=releases)
    assert timeline.axis(branch, 1).tags == [(0, "v-b")]


def test_a_restless_case_is_drawn_in_part_but_keeps_every_run():
    stretches = [Stretch(first=n, last=n, outcome="failing", run=n + 1) for n in range(300)]
    history = timeline.history(stretches)
    assert history.undrawn == (0, 199)
    assert [bar.look for bar in history.bars[:2]] == ["failing", "different"]
    assert [bar.stretch.run for bar in history.listed] == list(range(300, 0, -1))


def test_a_runs_page_is_written_again_only_when_it_has_changed(store):
    samples.swept(store)
    page = dashboard.write_dashboard(store).parent / "runs" / "1.html"
    first = page.stat().st_ino
    dashboard.write_dashboard(store)
    assert page.stat().st_ino == first
    store.save(store.result(1).model_copy(update={"sections": samples.explained("fuse_reduce")}))
    dashboard.write_dashboard(store)
    assert "fuse_reduce" in page.read_text()
    page.unlink()
    dashboard.write_dashboard(store)
    assert page.exists()


def test_a_dashboard_claims_no_all_clear_that_it_did_not_see(store):
    assert "<h1>No sweep yet</h1>" in dashboard.render(SweepStatus())
    stopped = SweepStatus(sweep={"number": 1, "started": 0, "ended": 1, "out_of_time": True})
    assert "<h1>No new regression so far</h1>" in dashboard.render(stopped)
