"""`reduce`, with a real repository whose command looks at the model, and the search on its own."""

import json
import random
import re
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import write_case
from support.reported_files import save_model
from typer.testing import CliRunner

from mgx_bisect import find_culprit, make_report, read_result, reduce_case, reduce_run
from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.cases.case import load
from mgx_bisect.cli import app
from mgx_bisect.migraphx import ir
from mgx_bisect.reduce import cpp_program
from mgx_bisect.reduce.flags import read_flags
from mgx_bisect.reduce.formats.ir_format import IrFormat
from mgx_bisect.reduce.formats.onnx_format import OnnxFormat
from mgx_bisect.reduce.original import Original
from mgx_bisect.reduce.search import Candidate, ReductionSearch
from mgx_bisect.reports.formats import FORMATS
from mgx_bisect.toolchains.toolchain import Target

HEADER = '<ir_version: 8, opset_import: ["" : 13]>\n'


def searched(format, fails, options=()):
    """The smallest candidate, and how many were tried."""
    tried = []

    def verdict(candidate, _change):
        tried.append(candidate)
        return Verdict.BAD if fails(candidate) else Verdict.GOOD

    search = ReductionSearch(format, options, verdict)
    assert search.start()
    search.shrink()
    return search.best, len(tried)


def reduced(path, fails):
    """The smallest model, of which every try was valid ONNX."""
    format = OnnxFormat(path, {}, {})

    def model_of(candidate):
        names = candidate.graph.neutral_names() if candidate.renamed else {}
        model = onnx.load_from_string(format.write(candidate.graph, names).content)
        onnx.checker.check_model(model, full_check=True)
        return model

    best, tries = searched(format, lambda candidate: fails(model_of(candidate)))
    return model_of(best), tries


def parsed(folder, text):
    onnx.save(onnx.parser.parse_model(HEADER + text), folder / "model.onnx")
    return folder / "model.onnx"


def operators(model):
    return [node.op_type for node in model.graph.node]


def shapes(values):
    return [[d.dim_value or d.dim_param for d in v.type.tensor_type.shape.dim] for v in values]


def feeds(model, first, last):
    """Whether there is a path from one operator to the other."""
    reached = set()
    for node in model.graph.node:
        if node.op_type == first or reached.intersection(node.input):
            reached.update(node.output)
    return any(n.op_type == last and reached.intersection(n.input) for n in model.graph.node)


def branching(path, size, first, last, seed=0):
    """Each node reads the one before it. `first` is the place of an Exp, and `last` of an Erf."""
    chosen, nodes, names = random.Random(seed), [], ["x"]
    for i in range(size):
        operator = {first: "Exp", last: "Erf"}.get(i) or chosen.choice(["Relu", "Add", "Mul"])
        other = [chosen.choice(names[-8:])] * (operator in ("Add", "Mul"))
        nodes.append((operator, [names[-1], *other], f"n{i}"))
        names.append(f"n{i}")
    return save_model(path, nodes, {"x": [6, 10]}, {names[-1]: [6, 10]})


@settings(max_examples=12)
@given(st.lists(st.integers(0, 59), min_size=2, max_size=2, unique=True), st.integers(0, 99))
def test_only_the_two_nodes_remain_however_far_apart_they_are(tmp_path_factory, places, seed):
    path = branching(tmp_path_factory.mktemp("m") / "m.onnx", 60, *sorted(places), seed)
    model, _ = reduced(path, lambda model: feeds(model, "Exp", "Erf"))
    assert operators(model) == ["Exp", "Erf"] and shapes(model.graph.input) == [[2, 2]]


def test_neighbours_among_300_nodes_take_few_tries(tmp_path):
    path = branching(tmp_path / "m.onnx", 300, 201, 202)
    model, tries = reduced(path, lambda model: feeds(model, "Exp", "Erf"))
    assert operators(model) == ["Exp", "Erf"] and tries <= 16


def test_nodes_that_are_not_joined_both_stay(tmp_path):
    path = branching(tmp_path / "m.onnx", 80, 3, 77)
    model, _ = reduced(path, lambda model: {"Exp", "Erf"} <= set(operators(model)))
    assert operators(model) == ["Exp", "Erf"]


def test_sizes_shrink_together_through_a_reshape_and_stop_at_a_limit(tmp_path):
    text = """g (float[6,96] x) => (float[6,3,32] y) <int64[3] to = {6, 3, 32}> {
        a = Relu(x)
        y = Reshape(a, to)
    }"""

    def fails(model):
        return "Reshape" in operators(model) and shapes(model.graph.output)[0][-1] % 8 == 0

    model, _ = reduced(parsed(tmp_path, text), fails)
    assert (shapes(model.graph.input), shapes(model.graph.output)) == ([[2, 16]], [[2, 2, 8]])


def test_spare_outputs_and_operands_go(tmp_path):
    text = """g (float[1] a, float[1] b, float[1] c, float[1] d) => (float[4] j, float[4] y) {
        j = Concat<axis = 0>(a, b, c, d)
        y = Erf(j)
    }"""
    model, _ = reduced(parsed(tmp_path, text), lambda model: feeds(model, "Concat", "Erf"))
    assert (shapes(model.graph.input), shapes(model.graph.output)) == ([[1], [1]], [[2]])


def test_a_value_that_a_branch_reads_stays_and_loses_its_name(tmp_path):
    text = """g (bool secret_flag, float[3] secret_x) => (float[3] y) {
        secret_a = Relu(secret_x)
        y = If(secret_flag) <
            then_branch = secret_then () => (float[3] secret_t) { secret_t = Erf(secret_a) },
            else_branch = secret_else () => (float[3] secret_e) { secret_e = Neg(secret_a) }>
    }"""
    format = OnnxFormat(parsed(tmp_path, text), {}, {})
    best, _ = searched(format, lambda c: any(node.operator == "If" for node in c.graph.nodes))
    written = format.write(best.graph, best.graph.neutral_names(), final=True)
    onnx.checker.check_model(model := onnx.load_from_string(written.content))
    assert operators(model) == ["If"] and b"secret" not in written.content
    assert format.remains(best.graph) == ["the graphs inside nodes, with their weights"]


@pytest.mark.parametrize("needs", ["nothing", "a constant", "its value"])
def test_a_weight_stays_only_if_the_failure_needs_its_value(tmp_path, needs):
    weight = np.full(20, 1234.5, np.float32)
    nodes, shape = [("Mul", ["x", "w"], "y")], [20]
    path = save_model(tmp_path / "m.onnx", nodes, {"x": shape}, {"y": shape}, {"w": weight})

    def weights(model):
        return [onnx.numpy_helper.to_array(each).max() for each in model.graph.initializer]

    fails = {
        "nothing": lambda model: True,
        "a constant": weights,
        "its value": lambda model: 1234.5 in weights(model),
    }
    model, _ = reduced(path, fails[needs])
    assert len(weights(model)) == (needs != "nothing")
    assert (1234.5 in weights(model)) == (needs == "its value")


PRINTED = """\
secret = @param:secret -> float_type, {8, 12}, {12, 1}
bias = @param:bias -> float_type, {8, 1}, {1, 1}
@2 = relu(secret) -> float_type, {8, 12}, {12, 1}
@3 = transpose[permutation={1, 0}](@2) -> float_type, {12, 8}, {1, 12}
@4 = exp(@3) -> float_type, {12, 8}, {1, 12}
@5 = multibroadcast[out_lens={8, 12},out_dyn_dims={}](bias) -> float_type, {8, 12}, {1, 0}
@6 = add(@2,@5) -> float_type, {8, 12}, {12, 1}
@7 = @return(@4,@6)
"""


def smallest_ir(folder, *wanted, text=PRINTED):
    (folder / "m.ir").write_text(text)
    format = IrFormat(folder / "m.ir")
    best, _ = searched(format, lambda c: {*wanted} <= {node.operator for node in c.graph.nodes})
    return ir.parse(format.write(best.graph, best.graph.neutral_names(), final=True).listing)


def test_a_cut_in_printed_ir_keeps_the_layout(tmp_path):
    assert smallest_ir(tmp_path, "exp").parameters == {"x0": ir.Shape("float_type", (2, 2), (1, 2))}


def test_printed_ir_may_have_huge_literals(tmp_path):
    shape = "float_type, {30000, 4000}, {4000, 1}"
    lines = ("@0 = @literal{ ... }", "x = @param:x", "@2 = add(x,@0)", "@3 = exp(@2)")
    small = smallest_ir(tmp_path, "add", text="".join(f"{x} -> {shape}\n" for x in lines))
    assert {each.shape.lens for each in small.instructions if each.shape} == {(2, 2)}


def test_printed_ir_becomes_the_statements_that_build_it(tmp_path):
    text = "\n".join(cpp_program.statements(smallest_ir(tmp_path, "multibroadcast", "add")))
    assert 'make_op("multibroadcast", {{"out_lens", {2, 2}}}), x0)' in text
    assert 'make_op("add"), x1, multibroadcast0)' in text and "secret" not in text


def test_a_loop_is_written_with_its_parameters_in_the_order_that_binds_them():
    format = IrFormat(Path(__file__).parents[1] / "support/printed_ir/loop.ir")
    written = ir.parse(format.write(format.graph, {}).listing)
    made = re.findall(r'add_parameter\("(\w+)"', "\n".join(cpp_program.statements(written)))
    assert made == ["a", "b", "i", "c", "u", "v"]


def test_flags_follow_the_inputs_that_they_name():
    words = ["--fill1", "gone", "mask", "--load-arg", "@gone", "a.bin", "-p", "fuse_reduce"]
    kept = [flag.for_inputs({"mask": "x0"}) for flag in read_flags(words)]
    assert kept == [["--fill1", "x0"], [], ["-p", "fuse_reduce"]]


def test_a_try_skips_a_pass_in_the_same_runner_and_the_result_drops_it(tmp_path, home):
    toml = "[host]\nkind = 'passes'\npasses = ['fuse_topk', 'insert_pad']\nseed = 7\n"
    toml += "files.model.path = 'm.ir'"
    case = load(write_case(tmp_path / "c", toml, m_ir=PRINTED)).select(Target.HOST)
    original = Original(case, home)
    assert original.options == ["pass 0", "pass 1", "seed"]
    small = Candidate(original.format.graph, frozenset({"pass 0", "seed"}), renamed=True)
    table = original.draft(small, original.written(small)).table
    assert table["passes"] == ["insert_pad"] and "seed" not in table and not table["env"]
    tried = original.as_tried(table, small)
    assert (tried["passes"], tried["env"]) == (case.form.passes, {"MGX_SKIP_PASSES": ",0,"})


# The first commit fails on an Erf with no Exp, and the second on any Erf. Each run is logged.
CHECK = """
echo >> "$RUNS"
has() { grep -qa "$1" model.onnx; }
if has Erf && { [ "$(cat state)" = bad ] || ! has Exp; }; then echo "error: no kernel"; exit 1; fi
if has Relu && ! has Erf; then echo "error: the parser met an unknown token"; exit 1; fi
"""


@pytest.fixture
def commits(repo):
    return repo.states(["good", "bad"])


@pytest.fixture
def case(tmp_path):
    return command_case(branching(tmp_path / "case/m.onnx", 20, 4, 15))


def command_case(model, check=CHECK, more=""):
    toml = f"""version = 1
[host]
kind = "shell"
command = '''{check}'''
files.model.path = "{model.name}"
links."model.onnx" = "model"
{more}"""
    return write_case(model.parent, toml)


@pytest.fixture
def reduce(home, repo, commits, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNS", str(tmp_path / "runs"))

    def run(source, *flags, code=0):
        where = () if isinstance(source, int) else ("--repo", repo, "--builder", "local")
        at = ("--at", "develop") if where and "--at" not in flags else ()
        done = CliRunner().invoke(app, list(map(str, ["reduce", source, *where, *at, *flags])))
        assert done.exit_code == code, done.output or done.exception
        return json.loads(done.stdout) if "--json" in flags else done.output

    return run


def test_the_failure_stays_the_same_and_the_original_is_not_touched(reduce, case, home):
    before = {path: path.read_bytes() for path in case.iterdir()}
    found = reduce(case, "--name", "small", "--json")
    assert (found["nodes_before"], found["nodes_after"], found["finished"]) == (20, 1, True)
    assert operators(onnx.load(home.cases / "small/model.onnx")) == ["Erf"]
    assert [node["operator"] for node in found["nodes"]] == ["input", "Erf"]
    assert before == {path: path.read_bytes() for path in case.iterdir()}


def test_a_run_also_keeps_the_parent_passing(reduce, case, repo, commits):
    options = {"repo": repo, "builder": "local", "confidence": 0.5}
    result = find_culprit(case=case, good=commits[0], bad=commits[1], **options)
    assert f"and passes at {commits[0][:10]}" in reduce(result.run)
    small = read_result().reduced
    assert [n.operator for n in small.nodes if n.operator != "input"] == ["Exp", "Erf"]
    assert reduce_run(result.run) == small
    assert find_culprit(case=small.case, **options).culprit == commits[1]
    assert reduce(case, "--budget", "0s", "--json")["case"] == f"{small.case}2"
    assert "takes only --name" in reduce(result.run, "--at", "develop", code=2)


def test_it_stops_at_the_budget_and_later_repeats_no_run(reduce, case, tmp_path):
    first = reduce(case, "--budget", "0s", "--json")
    assert (first["nodes_after"], first["finished"]) == (20, False)
    assert "The budget ran out" in first["summary"]
    second = reduce(case, "--json")
    assert (second["case"], second["nodes_after"]) == (first["case"], 1)
    assert second["reused_tries"] == first["tries"] > 0
    runs = (tmp_path / "runs").read_text()
    assert reduce(case, "--json")["tries"] == 0 and (tmp_path / "runs").read_text() == runs


def test_every_try_reads_external_data_where_it_is(reduce, tmp_path, home):
    nodes = [("Relu", ["x"], "a"), ("Mul", ["a", "w"], "b"), ("Erf", ["b"], "y")]
    size, data = 2**29, tmp_path / "case/w.bin"
    path = save_model(tmp_path / "case/m.onnx", nodes, {"x": [1]}, {"y": [size]})
    model = onnx.load(path)
    weight = model.graph.initializer.add(name="w", data_type=1, dims=[size], data_location=1)
    weight.external_data.add(key="location", value="w.bin")
    path.write_bytes(model.SerializeToString())
    data.write_bytes(b"stands for the 2 GB, which nothing here may read")
    check = 'ls -iL w.bin >> "$RUNS" || exit 0; echo "error: no kernel"; exit 1'
    links = 'files.data.path = "w.bin"\nlinks."w.bin" = "data"'
    found = reduce(command_case(path, check, links), "--json")
    assert found["nodes_after"] == 1 and "the path of w.bin" in found["remains"]
    assert set((tmp_path / "runs").read_text().split()) == {str(data.stat().st_ino), "w.bin"}
    assert all(path.is_symlink() for path in home.data.rglob("w.bin"))


def test_a_case_that_was_changed_is_not_replaced(reduce, case, home, repo):
    reduce_case(case, at="develop", repo=repo, builder="local", name="small", budget=0)
    (home.cases / "small/notes.txt").write_text("mine")
    assert "already a case named small" in reduce(case, "--name", "small", code=2)
    assert (home.cases / "small/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--at", "develop~1"), "so there is no failure to keep"),
        (("--name", "../up"), "cannot name a case"),
        (("--budget", "soon"), "not a length of time"),
        (("--image", "any"), "exactly one of"),
    ],
)
def test_what_cannot_be_reduced_is_refused(reduce, case, home, flags, message):
    assert message in reduce(case, *flags, code=2)
    assert not list(home.cases.glob("*"))


def test_a_case_needs_a_model(reduce, tmp_path):
    case = write_case(tmp_path / "c", "version = 1\n[host]\nkind = 'shell'\ncommand = 'false'")
    assert "has no ONNX model or printed IR" in reduce(case, code=2)


def test_a_message_may_name_other_sizes_and_values_but_not_another_cause(reduce, tmp_path):
    check = """
grep -qa Erf model.onnx || exit 0
if grep -qa n15 model.onnx; then of="n15 has {6, 10}"; else of="v0 has {2, 2}"; fi
if grep -qa Exp model.onnx; then echo "error: $of, no kernel"; else echo "error: $of, no room"; fi
exit 1"""
    found = reduce(command_case(branching(tmp_path / "c/m.onnx", 20, 4, 15), check), "--json")
    assert [n["operator"] for n in found["nodes"] if n["operator"] != "input"] == ["Exp", "Erf"]
    assert "has no weight and no name of the original" in found["summary"]


def test_a_run_that_found_a_fix_keeps_the_fix_passing(reduce, case, repo, commits):
    (fix,) = repo.states(["fixed"])
    options = {"repo": repo, "builder": "local", "confidence": 0.5}
    small = reduce(find_culprit(case=case, bad=commits[1], good=fix, **options).run, "--json")
    assert f"does at {commits[1][:10]}, and passes at {fix[:10]}" in small["summary"]
    assert [n["operator"] for n in small["nodes"] if n["operator"] != "input"] == ["Exp", "Erf"]
    assert find_culprit(case=small["case"], **options).culprit == fix


@pytest.mark.parametrize("first", [0, 1], ids=["fails at first", "passes at first"])
def test_a_flaky_failure_comes_down_as_far_as_any(reduce, tmp_path, first):
    check = f"""
grep -qa Erf model.onnx || exit 0
echo >> "$RUNS"
[ $(($(wc -l < "$RUNS") % 2)) = {first} ] || {{ echo "error: no kernel"; exit 1; }}"""
    found = reduce(command_case(branching(tmp_path / "c/m.onnx", 4, 0, 2), check), "--json")
    assert [node["operator"] for node in found["nodes"]] == ["input", "Erf"]
    assert "The failure is flaky" in found["summary"]


def test_what_comes_of_a_strangers_case_is_a_strangers(reduce, case, home):
    toml = case / "case.toml"
    toml.write_text("untrusted = true\n" + toml.read_text())
    assert "came from a stranger's report" in reduce(case, code=2)
    small = reduce(case, "--trust", "--budget", "0s", "--json")
    assert "untrusted = true" in small["files"]["case.toml"]
    assert "came from a stranger's report" in reduce(small["case"], code=2)


def annotate(message):
    """Puts a secret wherever ONNX has room for a note."""
    if hasattr(message, "doc_string"):
        message.doc_string = "secret"
    if hasattr(message, "metadata_props"):
        message.metadata_props.add(key="secret", value="secret")
    if isinstance(message, onnx.NodeProto | onnx.TensorProto) and not message.name:
        message.name = "secret"
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                annotate(each)


def test_no_note_and_no_unused_function_stays_at_any_depth(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 13, "own" : 1]>
    g (bool b, float[1] x) => (float[1] y) {
        y = If(b) <
            then_branch = t () => (float[1] t) <float[1] w = {2}> { t = own.Outer(w) },
            else_branch = e () => (float[1] e) { e = Constant<value = float[1] {3}>() }>
    }"""
    for name, body in {"Outer": "own.Inner", "Inner": "Erf", "secret": "Neg"}.items():
        text += f'<domain: "own", opset_import: ["" : 13, "own" : 1]> {name} (p) => (q)'
        text += f"{{ q = {body}(p) }}"
    annotate(model := onnx.parser.parse_model(text))
    onnx.save(model, tmp_path / "m.onnx")
    format = OnnxFormat(tmp_path / "m.onnx", {}, {})
    onnx.checker.check_model(content := format.write(format.graph, {}, final=True).content)
    assert b"secret" not in content
    assert [f.name for f in onnx.load_from_string(content).functions] == ["Outer", "Inner"]


def test_the_summary_lists_whatever_may_be_private_and_promises_nothing_false(reduce, tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 13, "ai.onnx.ml" : 1]>
    g (float[patients,2] x) => (float[patients,1] y) {
        y = ai.onnx.ml.LinearRegressor<coefficients = [0.25, 0.5]>(x)
    }"""
    (tmp_path / "c").mkdir()
    onnx.save(onnx.parser.parse_model(text), model := tmp_path / "c/m.onnx")
    (table := tmp_path / "table.csv").write_text("1")
    case = command_case(model, "echo 'error: no kernel'; exit 1", f"files.table.path = '{table}'")
    found = reduce(case, "--json")
    assert found["remains"][-4:] == [
        "tensors and lists that are attributes",
        "the names of dimensions (patients)",
        "the path of table.csv",
        "the keys command, links in case.toml",
    ]
    assert "no weight" not in found["summary"]
    assert str(tmp_path) not in json.dumps([found["summary"], found["files"]])


BIASED = """g (uint8[1,1,4,4] credit_score) => (uint8[4,16] z)
<float s = {0.5}, uint8 p = {3}, uint8[4,1,1,1] w = {1,2,3,4}, int32[4] b = {731901,2,3,4},
 int64[2] to = {4,16}> { y = QLinearConv(credit_score, s, p, w, s, p, s, p, b) z = Reshape(y, to) }
"""


def test_a_promise_holds_for_the_whole_report(reduce, tmp_path, repo, commits):
    (tmp_path / "c").mkdir()
    model = parsed(tmp_path / "c", BIASED).rename(tmp_path / "c/falcon.onnx")
    repo.commit({"show": "grep -aq credit_ $1 && echo 'falcon reads credit_score and 731901'"})
    ends = dict(zip(("good", "bad"), repo.states(["good", "bad"]), strict=True))
    check = "sh show $MGX_FILE_MODEL; grep -qa QLinearConv $MGX_FILE_MODEL && grep -q bad state"
    table = f"""version = 1\n[host]\nkind = "shell"\nfiles.model.path = "{model.name}"
expect = "no kernel"\ncommand = "{check} && echo no kernel && exit 1; true"\n"""
    case = write_case(tmp_path / "c", table)
    run = find_culprit(case=case, repo=repo, builder="local", confidence=0.5, **ends).run
    assert "falcon reads credit_score" in make_report(run)
    assert "has no weight and no name of the original" in reduce_run(run).summary
    for form in FORMATS:
        assert not re.search("falcon|credit_score|731901", make_report(run, form))
    assert re.search(r"hidden\d+ reads hidden\d+ and hidden\d+", make_report(run))


@pytest.mark.parametrize(
    ("needed", "remains", "promise"),
    [
        (
            r"od -An -tx1 -v model.onnx | tr -d ' \n' | grep -q fdd52c",
            "1 weight with 4 values",
            "has no name of",
        ),
        ("grep -qa Conv model.onnx # credit_score", "the name credit_score", "has no weight of"),
    ],
)
def test_what_stays_is_not_said_to_be_gone(reduce, tmp_path, needed, remains, promise):
    (tmp_path / "c").mkdir()
    check = f"{needed}\n[ $? = 0 ] || exit 0; echo 'error: no kernel'; exit 1"
    found = reduce(command_case(parsed(tmp_path / "c", BIASED), check), "--json")
    assert remains in found["remains"] and promise in found["summary"]


def test_a_list_is_a_weight_unless_it_only_gives_sizes(tmp_path):
    assert OnnxFormat(parsed(tmp_path, BIASED), {}, {}).graph.weights == ["s", "p", "w", "b"]
