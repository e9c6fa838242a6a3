"""The search over made-up histories, with outputs looked up instead of builds run."""

import itertools
import math
import random
import threading
from statistics import mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.made_up_search import OUTCOMES, along, search, straight

from mgx_bisect.bisect import hints
from mgx_bisect.bisect.answers import Ambiguous, Found, NoGood, NotReproduced, Question
from mgx_bisect.bisect.choice import Guide
from mgx_bisect.bisect.graph import FileChange, Graph
from mgx_bisect.bisect.loop import drive
from mgx_bisect.bisect.observations import Observation
from mgx_bisect.bisect.planner import Planner
from mgx_bisect.errors import CancelledError
from mgx_bisect.oracles.judge import Judge, Rules


@pytest.mark.parametrize("late", [False, True])
def test_every_small_history_gets_the_narrowest_true_answer(late):
    for inner in itertools.product("GBDU", repeat=4 if late else 5):
        states = "G" + "".join(inner) + "B"
        conclusion = along(states, late=late).conclusion
        first, last = (int(conclusion.candidates[i]) for i in (0, -1))
        assert states[first - 1] + states[last] in ("GB", "GD")
        assert set(states[first:last]) <= {"U"} and (first == last) == isinstance(conclusion, Found)
        for change in conclusion.changes:
            low, high = int(change.before), int(change.after)
            assert {states[low], states[high]} == {"B", "D"} and set(states[low + 1 : high]) <= {
                "U"
            }
        assert states[int(conclusion.changes[-1].after) if conclusion.changes else last] == "B"


@st.composite
def histories(draw):
    """Branches and merges, a culprit, and stretches that do not build or fail in another way."""
    rng = random.Random(draw(st.integers(0, 2**32)))
    parents, tips = {"0": ()}, ["0"]
    for name in map(str, range(1, draw(st.integers(2, 70)))):
        at, roll = rng.randrange(len(tips)), rng.random()
        if roll < 0.15:
            parents[name] = (rng.choice(list(parents)),)
            tips.append(name)
            continue
        merged = rng.sample(tips, min(len(tips), rng.choice([1, 1, 2]))) if roll < 0.4 else []
        parents[name] = tuple(dict.fromkeys([tips[at], *merged]))
        tips[at] = name
    graph = Graph(dict(reversed(parents.items())))
    bad = rng.choice(tips[:1] + tips)
    culprit = rng.choice(sorted(graph.ancestors(bad)))
    changed = {commit for commit in parents if culprit in graph.ancestors(commit)}
    spoiled = {}
    for _ in range(draw(st.integers(0, 4))):
        stretch = graph.first_parents(rng.choice(list(parents)))[: rng.randint(1, 8)]
        spoiled |= dict.fromkeys(stretch, rng.choice("DU"))
    unchanged = sorted(set(parents) - changed)
    return graph, changed, spoiled, culprit, rng.choice(unchanged) if unchanged else None, bad


@settings(max_examples=600)
@given(histories(), st.booleans(), st.sampled_from([(1, False), (1, True), (3, False)]))
def test_the_answer_is_never_wrong(history, fix, how):
    jobs, late = how
    graph, changed, spoiled, culprit, before, after = history
    if before is None:
        return
    good, bad = (after, before) if fix else (before, after)

    def state(commit):
        return spoiled.get(commit) or "GB"[(commit in changed) != fix]

    conclusion = search(graph, state, good, bad, jobs=jobs, late=late).conclusion
    if conclusion.changes:  # runs with these undone decide, and another failure may hide the bug
        for change in conclusion.changes:
            assert {state(change.before), state(change.after)} <= {"B", "D"}
    elif isinstance(conclusion, Found):
        assert conclusion.culprit == culprit
        assert conclusion.parent in graph.parents[culprit]
        assert {state(conclusion.parent), state(culprit)} == {"G", "B"}
        assert conclusion.direction == ("fix" if fix else "break")
    else:
        assert spoiled
        assert culprit in conclusion.candidates or {good, bad} & set(spoiled)
        assert isinstance(conclusion, Ambiguous) or {good, bad} & set(spoiled)
        assert culprit in conclusion.candidates or not isinstance(conclusion, Ambiguous)


def test_a_steady_failure_costs_no_more_builds_than_halving():
    for culprit in range(1, 257, 5):
        found = along("G" * culprit + "B" * (257 - culprit))
        assert (found.conclusion.culprit, len(found.probed)) == (str(culprit), 2 + 8)
        assert found.conclusion.confidence >= 0.99


@pytest.mark.parametrize("start", range(1, 800, 57))
def test_200_unbuildable_commits_cost_at_most_40_probes(start):
    found = along("G" * start + "U" * 200 + "B" * (801 - start))
    assert found.conclusion.candidates == tuple(map(str, range(start, start + 201)))
    assert len(found.probed) <= 40


def test_exhaustive_finds_an_island_in_a_stretch():
    states = "G" * 5 + "U" * 77 + "GB" + "U" * 122 + "B" * 5
    assert isinstance(along(states).conclusion, Ambiguous)
    assert along(states, exhaustive=True).conclusion.culprit == "83"


def test_skipped_commits_are_never_probed_and_stay_candidates():
    found = along("GGGGBBBB", skipped=frozenset("34"))
    assert found.conclusion.candidates == ("3", "4", "5")
    assert not set("34") & set(found.probed)


@pytest.mark.parametrize(
    ("states", "good", "bad", "culprit"),
    [("UUGGGBB", 0, -1, "5"), ("GGBBBDUU", 0, -1, "2"), ("GGUUBBB", 2, -1, None)],
)
def test_a_neighbour_stands_in_for_an_untestable_end(states, good, bad, culprit):
    found = along(states, good, bad)
    assert getattr(found.conclusion, "culprit", None) == culprit
    assert "stands in" in found.notes


@pytest.mark.parametrize("states", ["GGGG", "BBBB", "GGUU", "DDDD"])
def test_ends_that_do_not_differ_are_not_reproduced(states):
    assert isinstance(along(states).conclusion, NotReproduced)


def test_a_pass_inside_the_range_spares_the_good_end():
    found = along("G" * 40 + "B" * 25, late=True)
    assert (found.conclusion.culprit, len(found.probed)) == ("40", 1 + 6)
    assert "The good end, 0, was not tested" in found.notes
    assert "not tested" not in along("G" + "B" * 64, late=True).notes


@pytest.mark.parametrize(
    "states", ["B" * 65, "U" * 9 + "B" * 56, "D" * 50 + "B" * 15, "BB", "G" * 9]
)
def test_a_late_good_end_gets_the_same_diagnosis_three_probes_later_at_most(states):
    early, late = along(states), along(states, late=True)
    assert late.conclusion == early.conclusion
    assert not isinstance(late.conclusion, Found)
    assert len(late.probed) <= len(early.probed) + 3


@pytest.mark.parametrize(
    ("failing", "answer", "spared"),
    [({"b8", "b9"}, "b8", True), ({"base", "g1", *(f"b{i}" for i in range(10))}, "g2", False)],
)
def test_a_late_merge_base_still_decides_which_side_is_searched(failing, answer, spared):
    parents = {f"b{i}": (f"b{i - 1}" if i else "base",) for i in reversed(range(10))}
    graph = Graph({"g2": ("g1",), "g1": ("base",), **parents, "base": ()})
    found = search(graph, lambda commit: "GB"[commit in failing], "g2", "b9", late=True)
    assert found.conclusion.culprit == answer
    assert {"g2", "base"}.isdisjoint(found.probed) == spared


def test_lucky_passes_do_not_stand_in_for_a_good_end_that_fails():
    rng = random.Random(0)
    for _ in range(20):
        found = search(straight(33), lambda _: rng.choice("GB"), "0", "32", late=True)
        assert isinstance(found.conclusion, NotReproduced)


def test_one_commit_that_does_not_build_does_not_call_for_the_good_end():
    assert "0" not in along("G" * 32 + "U" + "G" * 7 + "B" * 25, late=True).probed
    assert along("U" * 33 + "G" * 7 + "B" * 25, late=True).conclusion.culprit == "40"


def test_a_failure_that_never_comes_again_is_not_waited_for():
    once = iter("B")
    found = search(straight(9), lambda _: next(once, "G"), "0", "8")
    assert "1 of 100 runs" in found.conclusion.why


def test_spare_jobs_start_on_the_range_while_the_ends_are_tested():
    found = along("G" * 40 + "B" * 20, jobs=4)
    assert found.probed[:4] == ["59", "0", "20", "40"]


def test_an_older_bad_end_finds_the_fix():
    conclusion = along("BBBGG", good=-1, bad=0).conclusion
    assert (conclusion.direction, conclusion.culprit, conclusion.parent) == ("fix", "3", "2")


@pytest.mark.parametrize(
    ("states", "answer"),
    [
        ("GG GB GG", ("break", "b2")),
        ("GB BB BG", ("fix", "g2")),
        ("GU GB GG", ("break", "b2")),
        ("GU BB BG", ("fix", "g2")),
    ],
)
def test_the_merge_base_decides_which_side_is_searched(states, answer):
    parents = {"g2": "g1", "g1": "base", "b2": "b1", "b1": "base", "base": "root", "root": ""}
    graph = Graph({commit: (parent,) if parent else () for commit, parent in parents.items()})
    state = dict(
        zip(["root", "base", "b1", "b2", "g1", "g2"], states.replace(" ", ""), strict=True)
    )
    found = search(graph, state.get, "g2", "b2")
    assert (found.conclusion.direction, found.conclusion.culprit) == answer
    assert found.probed[:3] == ["b2", "g2", "base"]
    assert ("merge base" in found.notes) == (state["base"] == "U")


def test_with_no_good_end_it_steps_back():
    found = along("G" * 300 + "B" * 700, good=None)
    assert found.conclusion.culprit == "300"
    assert len(found.probed) <= 20
    assert along("UUGBBBBBBBBBBBB", good=None).conclusion.culprit == "3"


@pytest.mark.parametrize(
    ("states", "floor", "oldest"),
    [("B" * 100, None, "0"), ("G" * 10 + "B" * 90, "20", "20"), ("U" * 30 + "B" * 70, None, "30")],
)
def test_no_good_names_the_oldest_failure(states, floor, oldest):
    conclusion = along(states, good=None, floor=floor).conclusion
    assert isinstance(conclusion, NoGood)
    assert conclusion.oldest_failing == oldest


def test_a_bug_that_came_back_is_blamed_on_its_return_and_the_rest_is_mentioned():
    found = along("GBBGGGGGBB", earlier=["2", "5"])
    assert found.conclusion.culprit == "8"
    assert "also changes between 2 (bad) and 5 (good)" in found.notes


@pytest.mark.parametrize("rate", [0.2, 0.5, 0.9])
def test_flaky_failures_are_found(rate):
    rng, wrong, builds = random.Random(rate), 0, []
    for _ in range(40):
        culprit = rng.randint(1, 256)

        def state(commit, culprit=culprit):
            return "GB"[int(commit) >= culprit and rng.random() < rate]

        found = search(straight(257), state, "0", "256")
        wrong += found.conclusion.culprit != str(culprit)
        builds.append(len(found.probed))
        assert found.conclusion.confidence >= 0.99
    assert wrong <= 1
    assert mean(builds) < 11.5


@pytest.mark.parametrize(
    ("spare", "asked", "reached"), [(0, 0.99, False), (99, 0.99, True), (99, 0.9, False)]
)
def test_reruns_that_add_little_time_go_on_to_more_confidence(spare, asked, reached):
    rng = random.Random(1)

    def state(commit):
        return "GB"[int(commit) >= 40 and rng.random() < 0.5]

    guide = Guide(rerun_share=0.02, spare_reruns=spare)
    found = search(straight(65), state, "0", "64", guide=guide, confidence=asked).conclusion
    assert (found.culprit, found.confidence >= 0.9999) == ("40", reached)


def test_a_short_cut_is_confirmed_at_the_final_pair_only():
    states = "G" * 40 + "B" * 25
    found = along(states, rough=lambda commit: states[int(commit)])
    assert {commit for commit, exact in found.runs if exact} == {"39", "40"}
    assert found.runs.count(("39", False)) == 1 < found.runs.count(("39", True))
    quick = along(states, rough=lambda commit: states[int(commit)], confirm=False)
    assert min(found.conclusion.confidence, quick.conclusion.confidence) >= 0.99
    assert quick.conclusion.culprit == "40"
    assert not quick.planner.is_exact(quick.conclusion.rests_on)


@pytest.mark.parametrize("misleading", ["G" * 10 + "B" * 55, "G" * 65, "B" * 65, "D" * 65])
def test_a_misleading_short_cut_never_changes_the_answer(misleading):
    found = along("G" * 40 + "B" * 25, rough=lambda commit: misleading[int(commit)])
    assert found.conclusion.culprit == "40"
    assert found.planner.is_exact(["39", "40"])


def probes_with(clues, culprits, changed):
    changes = {str(i): [FileChange(changed(i))] for i in range(1, 513)}
    guide = Guide(hints.weigh(changes, clues), rerun_share=0.02)
    searches = [along("G" * c + "B" * (513 - c), guide=guide) for c in culprits]
    assert [each.conclusion.culprit for each in searches] == list(map(str, culprits))
    assert all(
        {str(c - 1), str(c)} <= set(s.probed) for c, s in zip(culprits, searches, strict=True)
    )
    return mean(len(each.probed) for each in searches) - 2


def test_commits_that_cannot_matter_are_passed_over_but_can_still_be_blamed():
    clues = hints.Clues(watched=["src/"])

    def changed(i):
        return "docs/a.md" if i % 32 else "src/a.cpp"

    assert probes_with(clues, range(32, 513, 32), changed) <= math.log2(16) + 2
    assert probes_with(clues, range(5, 513, 32), changed) <= 9 + 3


def test_right_suspects_save_probes_and_wrong_ones_cost_at_most_two():
    clues = hints.Clues(suspects={"fuse_*.cpp": 1.0})

    def changed(i):
        return "src/other.cpp" if i % 200 else "src/fuse_reduce.cpp"

    assert probes_with(clues, [200, 400], changed) <= 4
    assert probes_with(clues, range(3, 513, 7), changed) <= 9 + 2


def test_the_authors_of_lines_that_ran_save_probes_and_wrong_ones_cost_at_most_two():
    rng = random.Random(0)

    def changed(i):
        return "src/other.cpp" if i % 100 else "src/fuse.cpp"

    for number in (1, 2, 5, 22):
        extra = []
        for _ in range(4):
            authors = rng.sample(range(1, 513), number)
            lines = {str(c): {"src/a.cpp": 600 // rank} for rank, c in enumerate(authors, 1)}
            clues = hints.Clues(suspects={"fuse.cpp": 1.0}, authors=lines)
            assert probes_with(clues, authors[:1], changed) <= 5
            others = [c for c in range(rng.randint(1, 40), 513, 40) if c not in authors]
            extra.append(probes_with(clues, others, changed) - 9)
        assert mean(extra) <= 2


def test_a_cheap_probe_beats_a_cold_one_beside_it():
    # Commits 30 and 36 each change a header that everything includes.
    guide = Guide(dirties={"30": 1, "36": 1}, seconds=[600], overhead=5, rerun_share=0.01)
    assert along("G" * 50 + "B" * 15, guide=guide).probed[2] == "29"


def test_new_files_and_build_files_count_as_inputs():
    clues = hints.Clues(units=[hints.Unit(1, {"src/a.cpp"})])
    changes = {
        "input": [FileChange("src/a.cpp")],
        "new": [FileChange("src/b.cpp", True)],
        "cmake": [FileChange("src/CMakeLists.txt")],
        "pin": [FileChange("requirements.txt")],
        "other": [FileChange("src/c.cpp")],
        "docs": [FileChange("docs/new.md", True)],
    }
    weights = hints.weigh(changes, clues)
    assert [name for name in changes if weights[name] > 0.1] == ["input", "new", "cmake", "pin"]


def test_a_result_cancels_the_probes_that_it_makes_pointless():
    cancelled, others_started = [], threading.Barrier(3)

    def probe(request):
        if request.commit in ("16", "32", "48"):
            others_started.wait(30)
        if request.commit in ("32", "48"):
            assert request.cancel.wait(30)
            cancelled.append(request.commit)
            raise CancelledError
        return Observation(request.commit, *OUTCOMES["GB"[int(request.commit) >= 5]])

    ends = [Observation("0", *OUTCOMES["G"]), *[Observation("64", *OUTCOMES["B"])] * 3]
    planner = Planner(Question(straight(65), "64", "0"), Judge(Rules(expect="boom")), ends)
    assert drive(planner, probe, jobs=3).culprit == "5"
    assert sorted(cancelled) == ["32", "48"]
