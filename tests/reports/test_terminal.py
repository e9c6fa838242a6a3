"""The answer, the details and the progress, as a terminal of a given width shows them."""

import ast
import math
from io import StringIO
from pathlib import Path

import pytest
from rich.cells import cell_len
from rich.console import Console
from support import report_samples as samples
from support.report_samples import FAILURE, HOSTILE, RESULTS, WEB, sha

import mgx_bisect
from mgx_bisect.bisect.observations import Observation, Stage, Tally, Verdict
from mgx_bisect.bisect.reasons import Reason
from mgx_bisect.cli.view import ProgressView
from mgx_bisect.lab.watcher import Progress
from mgx_bisect.reports import doubts, formats, terminal
from mgx_bisect.store.database import Store
from mgx_bisect.store.result import (
    EXPLAINING_STOPPED,
    FIX_SEARCH_STOPPED,
    REDUCING_STOPPED,
    Section,
)
from mgx_bisect.text import short_paths

HASH = "0123456789abcdef" * 2
LONG = "a sentence that goes on 終 " * 40
DOUBT = Reason.ALSO_GOOD_FAILS(commit=sha(566))
STOPPED = (EXPLAINING_STOPPED, FIX_SEARCH_STOPPED, REDUCING_STOPPED)


def crowded(store):
    return samples.found(
        store,
        text=LONG,
        summary=LONG,
        provisional=True,
        virtual_gpu="gfx942",
        failure_rate=0.2,
        notes=[LONG] * 30 + [DOUBT] * 30,
        sections=[Section(title=title, text=LONG) for title in (*STOPPED, "Passes")],
        **samples.past_the_commit(LONG) | {"reduced": None},
    )


SHAPES = RESULTS | {
    "crowded": crowded,
    "many-notes": lambda store: samples.ambiguous(store, notes=[LONG] * 50),
    "whole-and-noted": lambda store: samples.found(
        store, notes=[LONG, DOUBT], sections=samples.explained(LONG), **samples.past_the_commit()
    ),
}


@pytest.fixture
def store(home):
    return Store(home)


def screen(width):
    return Console(file=StringIO(), width=width, height=24, force_terminal=True, color_system=None)


def printed(show, result, width=80):
    console = screen(width)
    show(result, console)
    return console.file.getvalue()


@pytest.mark.parametrize("width", [80, 100])
@pytest.mark.parametrize("name", SHAPES)
def test_an_answer_fits_one_screen_and_names_the_command_for_the_details(store, name, width):
    result = SHAPES[name](store)
    lines = printed(terminal.show_answer, result, width).splitlines()
    assert sum(math.ceil(cell_len(line) / width) or 1 for line in lines) <= 22
    assert all(cell_len(line) <= width for line in lines if not line.startswith("Link"))
    assert any(f"mgx-bisect report {result.run}" in line for line in lines)


@pytest.mark.parametrize("show", [terminal.show_answer, terminal.show])
@pytest.mark.parametrize("name", ["break", "fix", "whole-and-noted"])
def test_the_culprit_comes_last(store, name, show):
    assert printed(show, SHAPES[name](store)).splitlines()[-4:] == [
        f"Commit      {sha(566)}",
        "Subject     Change the layout of operator 566 (#566)",
        "Author      Generator, 2025-04-29",
        f"Link        {WEB}/pull/566",
    ]


def test_an_ambiguous_answer_ends_with_its_first_candidates(store):
    *_, summary, first, _, _, _, _, rest = printed(
        terminal.show_answer, samples.ambiguous(store)
    ).splitlines()
    assert summary.startswith("One of 200 commits") and sha(400)[:10] in first
    assert rest == "  and 195 more"


def test_what_changes_an_answers_meaning_stays_on_a_crowded_screen(store):
    answer = printed(terminal.show_answer, crowded(store))
    wanted = ["Provisional:", "virtual gfx942", "fails in 20%", "99.99%", *STOPPED]
    wanted += ["was given as good", "more warnings"]
    assert [each for each in wanted if each not in answer] == []


def test_an_answer_gives_the_error_and_what_was_found_past_the_commit(store):
    answer = printed(terminal.show_answer, RESULTS["whole"](store))
    wanted = [FAILURE, "src/fuse.cpp:9", "rocm-7.1.0", "Fixed?"]
    assert [each for each in wanted if each not in answer] == []


def test_users_text_is_no_markup_in_an_answer(store):
    answer = printed(terminal.show_answer, samples.hostile(store), len(HOSTILE) + 20)
    assert "[bold red]rich[/nope]" in answer and "\x1b" not in answer


def test_each_phrase_that_marks_a_doubt_is_one_that_the_tool_writes():
    sources = [p for p in Path(mgx_bisect.__file__).parent.rglob("*.py") if p.stem != "doubts"]
    nodes = (node for path in sources for node in ast.walk(ast.parse(path.read_text())))
    written = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    assert [phrase for phrase in doubts.PHRASES if phrase not in written] == []


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        (f"/home/me/.cache/mgx/slots/{HASH[:24]}-0/source/src/a.cpp:3", "src/a.cpp:3"),
        (f"c++ -I/cache/builds/{HASH[:24]}/include", "c++ -Iinclude"),
        (f"'<cache>/scratch/{HASH}/repro.py'", "'repro.py'"),
        (f"Reading: /cache/models/{HASH * 2}/model.onnx", "Reading: model.onnx"),
        ("what():  ../source/src/a.cpp", "what():  src/a.cpp"),
        ("/data/models/resnet/model.onnx", "/data/models/resnet/model.onnx"),
        (f"{WEB}/commit/{sha(1)}/x", f"{WEB}/commit/{sha(1)}/x"),
    ],
)
def test_only_the_tools_own_folders_are_left_out_of_a_path(path, shown):
    assert short_paths(path) == shown


@pytest.mark.parametrize("form", ["terminal", "markdown", "junit", "html"])
def test_evidence_has_no_hashed_paths_and_logs_stay_whole(home, store, form):
    log = f"Reading: {home.cache}/scratch/{HASH}/repro.py"
    result = samples.found(store, log=log)
    shown, _, logs = formats.render(result, store, form).partition('id="logs"')
    assert "Reading: repro.py" in shown and HASH not in shown
    assert (HASH in logs) == (form == "html")
    assert f"<cache>/scratch/{HASH}/repro.py" in formats.render(result, store, "json")


@pytest.mark.parametrize("width", [80, 100])
def test_progress_breaks_between_words_and_keeps_the_reason_for_a_fall_back(width):
    why = "the slice did not link: " + " ".join(f"undefined_symbol_{n}" for n in range(20))
    view = ProgressView(console := screen(width))
    view.say(why)
    seen = Observation(sha(1), Stage.RUN, 0, "", build="full", fallback=why)
    view.observed(seen, Tally(Verdict.GOOD), "bisect")
    view.working(sha(2), f"bisect: building in full, since {why}")
    view.narrowed(Progress(bracket=(0, 12_000), span=12_000, seconds_left=4000))
    console.print(view)
    lines = console.file.getvalue().splitlines()
    assert max(map(cell_len, lines)) <= width
    assert " ".join(" ".join(lines).replace(",", "").split()).count(why) == 3
    assert lines[-1].endswith("█  12,000 of 12,000 commits left, about 67 min to go")
