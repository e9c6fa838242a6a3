"""The HTML pages, in a real browser."""

import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright
from support import need
from support import report_samples as samples
from support.report_samples import FAILURE, HOSTILE, RESULTS, WEB, sha

from mgx_bisect.reports import formats
from mgx_bisect.reports.dashboard import write_dashboard
from mgx_bisect.store.database import Store

pytestmark = pytest.mark.slow

SUBJECT = "Change the layout of operator 566 (#566)"

# The lowest contrast, as WCAG defines it, of any text against the nearest opaque background.
LOWEST_CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const paint = (color) => {
    canvas.clearRect(0, 0, 1, 1); canvas.fillStyle = color; canvas.fillRect(0, 0, 1, 1);
    return canvas.getImageData(0, 0, 1, 1).data;
  };
  const linear = (c) => c <= 10 ? c / 3294 : ((c / 255 + 0.055) / 1.055) ** 2.4;
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const behind = (element) => {
    const color = paint(getComputedStyle(element).backgroundColor);
    return color[3] === 255 ? color : behind(element.parentElement);
  };
  return Math.min(...[...document.querySelectorAll("main :not(svg, svg *)")].map((element) => {
    const ratio = light(paint(getComputedStyle(element).color)) / light(behind(element));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("google-chrome")
    need(executable, "needs chromium or google-chrome on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def visit(browser):
    """Opens a file. No page may ask for another resource, raise a dialog or log an error."""
    faults = []

    def open_file(path, **options):
        page = stack.enter_context(browser.new_context(offline=True, **options)).new_page()
        for event in ("pageerror", "console"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.on("request", lambda asked: asked.is_navigation_request() or faults.append(asked))
        page.goto(path.as_uri())
        return page

    with ExitStack() as stack:
        yield open_file
    assert not faults


@pytest.fixture
def written(home, tmp_path):
    def write(name):
        store = Store(home)
        if name.endswith("dashboard"):
            samples.swept(store, HOSTILE if "hostile" in name else None)
            return shutil.move(write_dashboard(store).parent, tmp_path / "moved") / "index.html"
        path = tmp_path / "report.html"
        path.write_text(formats.render(RESULTS[name](store), store, "html"), encoding="utf-8")
        return path

    return write


@pytest.mark.parametrize("name", [*RESULTS, "dashboard", "hostile-dashboard"])
def test_every_page_fits_a_phone_and_reads_in_light_and_dark(visit, written, name):
    page = visit(written(name), viewport={"width": 340, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5
    assert len(backgrounds) == 2


@pytest.mark.parametrize("name", ["hostile", "hostile-ambiguous", "hostile-dashboard"])
def test_hostile_text_stays_text_even_without_the_security_policy(visit, written, name):
    page = visit(written(name), bypass_csp=True)
    assert page.locator("img, [onclick], [onerror], a[href*=evil]").count() == 0
    assert page.locator("script").count() == 1
    shown = page.inner_text("main")
    assert "<script>alert(2)</script>" in shown and "&amp; {{ 7*7 }}" in shown


def test_a_runs_page_gives_the_answer_first_and_needs_no_script(visit, written):
    page = visit(written("unsure"), java_script_enabled=False)
    expect(page.locator("h1")).to_have_text(SUBJECT)
    expect(page.locator(".lead")).to_contain_text(f"{sha(566)[:10]} broke reshape")
    expect(page.locator(".badges .badge")).to_have_text(["Culprit found", "Provisional", "Flaky"])
    assert page.get_by_role("link", name="#566").get_attribute("href") == f"{WEB}/pull/566"
    failing, passing = (each.bounding_box() for each in page.locator("#evidence figure").all())
    assert failing["y"] == passing["y"] and failing["x"] < passing["x"]
    expect(page.locator("#evidence mark")).to_have_text(FAILURE)
    expect(page.locator("#untestable .badge")).to_have_text(["does not build", "fails differently"])


def test_the_first_screen_has_the_subject_the_error_and_the_guilty_lines(visit, written):
    page = visit(written("whole"), viewport={"width": 1280, "height": 720})
    assert page.title().startswith(SUBJECT)
    expect(page.locator("#error")).to_have_text(FAILURE)
    for part in ("h1", "#error", "#hunks .hunk"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)


def test_only_a_note_that_casts_doubt_gets_the_banner(visit, written):
    page = visit(written("unsure"))
    expect(page.locator(".note")).to_have_text(["Warning: This rests on partial builds."])
    expect(page.locator("#search .aside")).to_contain_text("was not tested")


def test_the_dashboard_has_one_legend_and_gives_the_releases_in_words(visit, written):
    page = visit(written("dashboard"))
    expect(page.locator(".legend, section:not(#answer) .badges")).to_have_count(1)
    ranges = page.locator("#releases .ranges").first.locator("> span")
    expect(ranges).to_have_text(["passes in rocm-7.0.0", "fails in rocm-7.1.0"])


def test_the_picture_puts_each_probe_at_its_place_in_the_range(visit, written):
    page = visit(written("break"))
    step = page.locator(f"a.step[href$='{sha(750)}']")
    track, mark, doubt = (step.locator(part).bounding_box() for part in ("line", "use", ".doubt"))
    assert (mark["x"] + mark["width"] / 2 - track["x"]) / track["width"] == pytest.approx(
        0.75, 0.01
    )
    assert doubt["width"] / track["width"] == pytest.approx(0.24, 0.01)
    expect(page.locator(f"a.step[href$='{sha(-1)}']")).to_contain_text("off this line")


def test_a_speed_case_has_its_plot_and_what_explain_found(visit, written):
    page = visit(written("speed"))
    heights = [each.bounding_box()["y"] for each in page.locator(".plot > svg use").all()]
    assert min(heights[:4]) > max(heights[4:])
    expect(page.locator(".finding .added")).to_have_text("+fuse_reduce")


def test_the_reduced_model_is_drawn_with_its_inputs_above_and_its_labels_inside(visit, written):
    page = visit(written("whole"))
    expect(page.locator("#reduced .operator")).to_have_text(["x", "b", "Add"])
    x, b, add = boxes = [each.bounding_box() for each in page.locator(".node rect").all()]
    assert x["x"] + x["width"] < b["x"] and x["y"] == b["y"] < add["y"] - x["height"]
    for box, node in zip(boxes, page.locator(".node").all(), strict=True):
        assert node.bounding_box()["width"] == pytest.approx(box["width"], abs=1)
    assert page.locator("#reduced .edge").count() == 2
    expect(page.locator("#hunks .added")).to_have_text("+ndim()")


def test_the_keyboard_reaches_a_log_and_copies_the_command(visit, written):
    page = visit(written("break"), permissions=["clipboard-read", "clipboard-write"])
    log = page.locator(f"#log-{sha(1000)} pre")
    expect(log).to_be_hidden()
    for _ in range(page.locator("#answer a, #culprit a").count() + 1):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(log).to_be_in_viewport()
    page.get_by_role("button", name="Copy").press("Enter")
    expect(page.get_by_role("button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "mgx-bisect run reshape"


def test_a_moved_dashboard_leads_to_a_run_and_back_with_no_script(visit, written):
    page = visit(written("dashboard"), java_script_enabled=False)
    expect(page.locator("h1")).to_have_text("1 new regression")
    expect(page.locator("#changes")).to_contain_text(f"{sha(566)[:10]} Change the layout")
    expect(page.locator(".branch").first.locator(".tag:visible")).to_have_count(2)
    page.locator(".case summary").first.press("Enter")
    expect(page.locator(".about").first).to_contain_text("fails in rocm-7.1.0")
    page.locator("#changes").get_by_role("link", name="run 1").press("Enter")
    expect(page.locator(".lead")).to_contain_text("broke reshape")
    page.get_by_role("link", name="Dashboard").click()
    page.locator(".bars a").first.click()
    expect(page.locator(".lead")).to_contain_text("broke reshape")


def test_the_dashboards_filters(visit, written):
    page = visit(written("dashboard"))
    names = page.locator(".name:visible")
    expect(names).to_have_count(6)
    page.get_by_label("Search").fill("RESHAPE 566")
    expect(names).to_have_text(["reshape"])
    page.get_by_label("Search").fill("")
    page.get_by_label("Branch").select_option("release")
    page.get_by_label("State").select_option("flaky")
    expect(names).to_have_text(["stride (gfx942)"])
    page.get_by_label("Target").select_option("host")
    expect(page.locator("output")).to_have_text("0 of 6 shown")


@pytest.mark.parametrize("window", [30, 40])
def test_a_stretch_takes_its_share_of_the_commits_shown(visit, written, window):
    page = visit(written("dashboard"))
    page.get_by_label("Commits").select_option(str(window))
    axis = page.locator(".axis:visible").first.bounding_box()
    flaky = page.locator(".bars .is-flaky").first.bounding_box()
    assert flaky["width"] == pytest.approx(axis["width"] * 10 / window, abs=1)
    assert flaky["x"] + flaky["width"] == pytest.approx(axis["x"] + axis["width"], abs=1)
