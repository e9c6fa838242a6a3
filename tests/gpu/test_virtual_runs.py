"""Which runs an observation on the virtual GPU takes. The GPU is scripted here."""

from dataclasses import replace

import pytest
from support import write_case
from support.reported_files import negated_sum

from mgx_bisect.bisect.observations import COMPUTED, UNCOMPUTED, Observation, Stage
from mgx_bisect.cases.case import load
from mgx_bisect.gpu.device import Site
from mgx_bisect.gpu.virtual_runs import VirtualRun, VirtualRuns, run_notes
from mgx_bisect.lab.experiment import would_end_alike

COMMAND = "[gpu]\nkind = 'command'\ncommand = 'true'\nsuccess = 'ok'\n"
PASSES, FAILS = Observation("0", Stage.RUN, 0, "ok"), Observation("0", Stage.RUN, 1, "wrong")
READS, COOPERATES = {"results-read"}, {"waves-cooperate"}


@pytest.fixture
def observe(home, tmp_path):
    """Gives the observation, and the modes that were run for it."""

    def run(toml=COMMAND, exact=True, **outcomes):
        case, asked = load(write_case(tmp_path / "case", toml)).select(virtual=True), []

        def scripted(mode):
            asked.append(name := str(mode.waves if mode.computes else mode.values))
            given = outcomes[name]
            seen, events = given.pop(0) if isinstance(given, list) else given
            return VirtualRun(seen, mode, frozenset(events))

        seen = VirtualRuns(Site(home, None, None, exact=exact), case, scripted).observe()
        return seen, asked

    return run


def test_a_case_that_reads_nothing_is_not_computed(observe):
    assert observe(needed=(FAILS, ())) == (FAILS, ["needed"])


def test_a_case_that_has_read_a_result_is_computed_from_then_on(observe):
    outcomes = {"needed": (FAILS, READS), "forward": (PASSES, ())}
    assert observe(**outcomes) == (PASSES, ["needed", "forward"])
    assert observe(**outcomes) == (PASSES, ["forward"])


def test_values_that_are_not_checked_are_computed_only_after_a_failure(observe):
    toml = f"{COMMAND}values = false"
    seen, asked = observe(toml, unneeded=(PASSES, READS))
    assert (seen.facts, asked) == (dict([UNCOMPUTED]), ["unneeded"])
    outcomes = {"unneeded": (FAILS, READS), "forward": (PASSES, ())}
    assert observe(toml, **outcomes) == (PASSES, ["unneeded", "forward"])


@pytest.mark.parametrize("failing", ["forward", "backward"])
def test_a_failure_in_either_order_counts_and_later_probes_keep_to_it(observe, failing):
    toml = f"{COMMAND}needs = 'values'"
    fixed = dict.fromkeys(("forward", "backward"), (PASSES, COOPERATES))
    assert observe(toml, exact=False, **fixed) == (PASSES, ["forward", "backward"])
    seen, asked = observe(toml, **fixed | {failing: (FAILS, COOPERATES)})
    assert (seen.output, asked) == ("wrong", ["forward", "backward", failing])
    assert "lacks a barrier" in next(run_notes([seen]))
    assert observe(toml, exact=False, **fixed) == (replace(PASSES, exact=False), [failing])
    assert len(observe(toml, **fixed)[1]) == 2


def test_a_failure_that_does_not_recur_is_no_race(observe):
    by_chance = [(FAILS, COOPERATES), (PASSES, COOPERATES)]
    toml = f"{COMMAND}needs = 'values'"
    assert observe(toml, forward=(PASSES, COOPERATES), backward=by_chance)[0] == FAILS


def test_another_case_of_the_same_name_is_not_computed(observe):
    observe(needed=(FAILS, READS), forward=(PASSES, ()))
    assert observe(f"{COMMAND}env.A = '1'", needed=(FAILS, ()))[1] == ["needed"]


@pytest.mark.parametrize(
    ("keys", "facts", "serves"),
    [
        ("action = 'perf'", [UNCOMPUTED], True),
        ("action = 'perf'\nexpect = 'nan'", [UNCOMPUTED], False),
        ("action = 'perf'\nexpect = 'nan'", [], True),
        ("action = 'perf'\nexpect = 'illegal memory access'", [], False),
        ("action = 'perf'\nexpect = 'illegal memory access'", [COMPUTED], True),
        ("action = 'run'", [], False),
    ],
)
def test_a_stored_run_serves_only_if_it_computed_what_is_needed(tmp_path, keys, facts, serves):
    toml = f"[gpu]\nkind = 'driver'\nargs = ['--test']\n{keys}"
    case = load(write_case(tmp_path / "case", toml)).select(virtual=True)
    assert would_end_alike(replace(PASSES, facts=dict(facts)), case) == serves


def test_a_failure_in_both_orders_is_no_race(observe):
    broken = dict.fromkeys(("forward", "backward"), (FAILS, COOPERATES))
    seen, _ = observe(f"{COMMAND}needs = 'values'", **broken)
    assert seen == FAILS and not list(run_notes([seen]))


def test_a_pass_does_not_count_if_the_other_order_cannot_be_tested(observe):
    void = replace(PASSES, void="it is not covered")
    outcomes = {"forward": (PASSES, COOPERATES), "backward": (void, COOPERATES)}
    assert observe(f"{COMMAND}needs = 'values'", **outcomes)[0] == void


def test_orders_that_disagree_fail_where_only_a_good_revision_knows_the_values(observe, tmp_path):
    def giving(number):
        values = b"d 1 1 1 output double_type\n" + number
        return Observation("0", Stage.RUN, 0, "mgx-bisect: done", attachment=values), COOPERATES

    negated_sum(tmp_path)
    toml = f"[gpu]\nkind = 'numbers'\nagainst = 'good'\nfiles.model.path = '{tmp_path}/sum.onnx'"
    zero, two = giving(bytes(8)), giving(bytes(7) + b"\x40")
    assert observe(toml, forward=two, backward=two)[0].exit_code == 0
    seen, _ = observe(toml, forward=two, backward=zero)
    assert seen.exit_code == 1 and list(run_notes([seen]))
