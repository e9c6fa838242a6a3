"""Wrong arguments, on the command line and in Python, and how `--help` shows the right ones."""

import re

import pytest
import typer

import mgx_bisect
from mgx_bisect.builders.build_cache import BuildCache
from mgx_bisect.cli import app
from mgx_bisect.options import Group
from mgx_bisect.sandbox.commands import Context


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run --json --jobs 0", "--jobs"),
        ("run --jbos 2 --json", "--jbos"),
        ("run --json --bad a --bad b", "one revision"),
        ("report x --json", "run"),
        ("case add --json", "name"),
        ("rnu --json", "rnu"),
        ("--json runs", "--json"),
        ("cache --keep 5 --json", "--prune"),
        ("case add a b.onnx --gpu 0 --json", "an architecture"),
    ],
)
def test_a_usage_error_is_json_too(arguments, cause, cli):
    done = cli(*arguments.split(), code=2)
    assert done.json["exit_code"] == 2 and cause in done.json["error"].lower()


def test_a_commands_own_json_flag_is_not_the_tools(cli):
    assert cli("run", "--jobs", "0", "--", "test", "--json", code=2).out == ""


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: mgx_bisect.find_culprit("llama-reshape", jobs=0), "'jobs' is from 1 to 64"),
        (lambda: mgx_bisect.find_culprit("llama-reshape", timeout="long"), "'timeout'"),
        (lambda: mgx_bisect.find_culprit("a.onnx", precision="fp4"), "'precision' is one of"),
        (lambda: mgx_bisect.find_culprit(3), "'case'"),
        (lambda: mgx_bisect.replay("llama-reshape", at=7), "'at'"),
        (lambda: mgx_bisect.replay("llama-reshape", at="a", model="b"), "'model' is not a known"),
        (lambda: mgx_bisect.read_result("x"), "'run'"),
        (lambda: mgx_bisect.make_report([1]), "'run'"),
        (lambda: mgx_bisect.explain_culprit(hunks="all"), "'hunks'"),
        (lambda: mgx_bisect.reduce_run(budget="10m"), "'budget'"),
        (lambda: mgx_bisect.explain_culprit(1, hunk=True), "'hunk'"),
        (lambda: mgx_bisect.load_case(None), "'case'"),
    ],
)
def test_a_wrong_value_in_python_is_bad_input(call, cause, home):
    with pytest.raises(mgx_bisect.BadInputError, match=cause):
        call()


def test_the_help_of_run_has_short_groups(cli):
    _, *groups = re.split(r"(?m)^(\w[\w ]+):$", cli("run", "--help", code=0).out)
    options = dict(zip(groups[::2], groups[1::2], strict=True))
    assert list(options) == ["Arguments", "Options", *Group]
    assert max(len(re.findall(r"(?m)^  -", text)) for text in options.values()) <= 8


def test_the_help_shows_one_way_to_name_an_architecture():
    root = typer.main.get_command(app)
    for command in [*root.commands.values(), *root.commands["case"].commands.values()]:
        shown = {name for each in command.params if not each.hidden for name in each.opts}
        assert not {name for name in shown if "arch" in name}, command.name


def test_the_cache_is_summed_up_by_kind(cli, home):
    kept = [{"what": "runner.cpp"}] * 30 + [{"what": "migraphx", "commit": "a" * 40}]
    kept += [{"what": f"slice of {n} objects", "commit": "b" * 40} for n in range(40)]
    for number, manifest in enumerate(kept):
        with BuildCache(home).use(str(number), lambda _, made=manifest: made, Context()):
            pass
    shown = cli("cache", code=0).out
    rows = dict(re.findall(r"(?m)^([a-z ]+?) +(\d+) +\d+ bytes", shown))
    assert rows == {"full builds": "1", "programs of cases": "30", "slices": "40"}
    assert len(shown.splitlines()) < 10
    assert cli("cache", "--all", code=0).out.count("runner.cpp") == 30
