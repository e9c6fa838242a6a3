"""`case add`, `case show` and `case check`, with inputs as users have them."""

import functools
import http.server
import json
import subprocess
import sys
import threading

import numpy as np
import pytest
from support import write_case
from support.reported_files import ADDED_TEST, negated_sum, with_weights
from typer.testing import CliRunner

from mgx_bisect.cases import library
from mgx_bisect.cli import app
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.form import ReplayPaths
from mgx_bisect.intake.draft import LARGEST_COPY
from mgx_bisect.intake.inputs import commands, cpp_source
from mgx_bisect.migraphx.models.passes import Pass
from mgx_bisect.options import Settings
from mgx_bisect.setup.case_selection import select_case


@pytest.fixture
def case(home, tmp_path, monkeypatch):
    """Runs `mgx-bisect case` in this process, in a folder that holds sum.onnx."""
    monkeypatch.chdir(tmp_path)
    negated_sum(tmp_path)

    def run(*args, code=0, stdin=None):
        done = CliRunner().invoke(app, ["case", *map(str, args)], stdin, catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done

    return run


@pytest.fixture
def add(case):
    def run(*args, stdin=None):
        return json.loads(case("add", "new", "--force", "--json", *args, stdin=stdin).stdout)

    return run


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cut.onnx"], "cut.onnx is not a valid ONNX model"),
        (["empty.onnx"], "empty.onnx is not a valid ONNX model"),
        (["gone.onnx"], "gone.onnx is not a file"),
        (["sum.onnx", "--input-dim", "X=2,3"], "no input named 'X'"),
        (["sum.onnx", "--input-dim", "x=2,a"], "--input-dim takes NAME=1,3,224,224"),
        (["sum.onnx", "--input-dim", "x=0,3"], "greater than 0"),
        (["migraphx-driver run sum.onnx --input-dim @yy 2 3"], "nearest valid choice is 'y'"),
        (["migraphx-driver run sum.onnx --fill1 x w"], "no input named 'w'"),
        (["migraphx-driver read sum.onnx -p fuse_all"], "'fuse_all' is not a known pass"),
        (["migraphx-driver verfy sum.onnx"], "nearest valid choice is 'verify'"),
        (["migraphx-driver run /data/other.onnx"], "Give it with --model"),
        (["migraphx-driver run 'sum.onnx"], "no closing quotation"),
        (["sum.onnx", "--passes", "fuse_pointwse"], "nearest valid choice is 'fuse_pointwise'"),
        (["sum.onnx", "--passes", 'fuse_reduce(a="; exit(0); ")'], "is not a word"),
        (["sum.onnx", "--rtol", "0.1"], "--rtol does not apply to a driver case"),
        (["sum.onnx", "--check", "numbers", "--target", "host"], "reference target with itself"),
        (["sum.onnx", "--against", "outputs.npz"], "lacks the model's input 'x'"),
        (["sum.onnx", "--against", "cut.onnx"], "not an .npz file"),
        (["sum.onnx", "--expect", "("], "not a regular expression"),
        (["migraphx-driver run sum.onnx --batch $B"], "has $B"),
        (["migraphx-driver run sum.onnx --input-dim @x <batch size> 3"], "has <batch_size>"),
        (["sum.onnx", "--model", "cut.onnx"], "--model goes with a driver command"),
        (["sum.onnx", "--against", "good", "--fill", "x=inf"], "finite number"),
        (["sum.onnx", "--timeout", "inf"], "finite number"),
        (["sum.onnx", "--check", "memory", "--higher-is-better"], "always better"),
        (["sum.onnx", "--against", "x" * 300], "neither an .npz file nor"),
        (["~no-such-user/sum.onnx"], "is not a file"),
        (["x" * 300], "is not a file"),
        (["http://[/sum.onnx"], "Invalid IPv6 URL"),
        (["--test", " ", "--repo", "."], "--test takes"),
        (["for_pytest.py"], "defines tests but runs none"),
        (["fix.diff"], "adds no test"),
        (["broken.py"], "not valid Python"),
        (["notes.txt"], "neither a diff nor a migraphx-driver command"),
        ([], "Give one of"),
    ],
)
def test_bad_input_gets_its_cause_and_leaves_nothing(case, home, tmp_path, arguments, cause):
    (tmp_path / "cut.onnx").write_bytes((tmp_path / "sum.onnx").read_bytes()[:60])
    (tmp_path / "empty.onnx").touch()
    (tmp_path / "fix.diff").write_text("--- a/src/a.cpp\n+++ b/src/a.cpp\n@@ -1 +1 @@\n-a\n+b\n")
    (tmp_path / "broken.py").write_text("import migraphx\n  p = 1\n")
    (tmp_path / "for_pytest.py").write_text("import migraphx\ndef test_a():\n    assert False\n")
    (tmp_path / "notes.txt").write_text("It crashes.\n")
    np.savez(tmp_path / "outputs.npz", z=np.zeros((2, 3)))
    assert cause in case("add", "new", *arguments, code=2).stderr
    assert not list(home.cases.glob("*"))


def test_a_case_is_replaced_only_by_a_whole_one_and_on_request(case, home):
    case("add", "sum", "sum.onnx", "--description", 'A "sum" \\ é')
    assert "--force" in case("add", "sum", "sum.onnx", code=2).stderr
    case("add", "sum", "sum.onnx", "--force", "--input-dim", "q=1", code=2)
    assert "cannot name a case" in case("add", "../up", "sum.onnx", code=2).stderr
    assert library.find("sum", home).description == 'A "sum" \\ é'
    assert 'kind = "driver"' in case("show", "sum").stdout
    assert case("check", "sum").stdout == "sum is valid: host (driver), gpu (driver)\n"


@pytest.mark.parametrize(
    "text",
    [
        "MIGRAPHX_A=1 migraphx-driver verify sum.onnx --gpu --fp16 --input-dim @x 2 3",
        "$ MIGRAPHX_A=1 /opt/rocm/bin/migraphx-driver verify /m/sum.onnx \\\r\n --gpu \\ \r\n"
        " --fp16 --input-dim @x 2 3 2>&1 | tee log\r\n",
        "Run migraphx-driver so:\n```sh\nexport MIGRAPHX_A=\u201c1\u201d\n./bin/driver\u00a0verify "
        "\u2013gpu \u2014fp16 --input-dim @x 2 3 sum.onnx  # fails\n```\n",
        "set MIGRAPHX_A=1\r\nC:\\mgx\\migraphx-driver.exe verify C:\\m\\sum.onnx ^\r\n --gpu "
        '--fp16 --input-dim "@x" 2 3',
        '$env:MIGRAPHX_A = "1"\n.\\migraphx-driver.exe verify .\\sum.onnx `\n --gpu --fp16 '
        "--log-level error --input-dim @x 2 3",
        "Try `MIGRAPHX_A=1 migraphx-driver verify sum.onnx --gpu --fp16 --input-dim @x 2 3` first.",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_command_means_the_same_however_it_was_copied(add, tmp_path, text, encoding):
    (tmp_path / "pasted.txt").write_bytes(text.encode(encoding))
    wanted = {
        "kind": "driver",
        "env": {"MIGRAPHX_A": "1"},
        "files": {"model": {"path": "sum.onnx"}},
        "args": ["--fp16", "--input-dim", "@x", "2", "3"],
    }
    assert add("pasted.txt")["forms"] == add(text)["forms"] == {"gpu": wanted}


@pytest.mark.parametrize(
    "rest",
    [
        "<model.onnx> --gpu --fp16",
        "<your model> --gpu --fp16",
        "--gpu ${MODEL} --fp16",
        "%NET% --gpu --fp16",
        "/path/to/model --gpu --fp16",
        "a.onnx --fp16 --gpu; echo $?",
        "a.onnx --gpu --fp16|tee log",
        "a.onnx --gpu --fp16>log 2>&1",
        "a.onnx --gpu \\\n\n  --fp16",
        "a.onnx --gpu \\\n> --fp16",
        "a.onnx \\ --gpu \\ --fp16",
        "a.onnx --gpu\n--fp16",
    ],
)
def test_no_flag_is_lost_to_a_placeholder_an_operator_or_a_line_break(add, rest):
    text = f"MIGRAPHX_A=1\nMIGRAPHX_B=$HOME/b migraphx-driver verify {rest}"
    made = add(text, "--model", "sum.onnx")
    ((target, form),) = made["forms"].items()
    assert (target, form["args"], form["env"]) == ("gpu", ["--fp16"], {"MIGRAPHX_A": "1"})
    assert made["warnings"] == ["MIGRAPHX_B was left out."]


def test_a_saved_program_is_warned_of(add, tmp_path):
    (tmp_path / "a.mxr").write_bytes(b"compiled")
    (tmp_path / "a.py").write_text("import migraphx\nmigraphx.load('a.mxr')\n")
    for source in ("a.py", "migraphx-driver run a.mxr"):
        (warning,) = add(source)["warnings"]
        assert warning.startswith("a.mxr is a saved program")


def test_a_script_brings_its_package_and_takes_the_target_that_a_helper_names(add, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/__init__.py").touch()
    (tmp_path / "helper.py").write_text(f"TARGET = 'gpu'\nPROMPT = '{'é' * 150}.txt'\n")
    (tmp_path / "a.py").write_text("import migraphx, helper, parts\ndef test(): pass\ntest()\n")
    made = add("a.py")
    assert (list(made["forms"]), made["warnings"]) == (["gpu"], [])
    assert made["files"] == ["a.py", "helper.py", "parts/__init__.py"]


def test_a_log_gives_its_command_but_two_commands_are_refused():
    log = (
        "Running [ MIGraphX Version: 2.14.0. ]: migraphx-driver perf a.onnx -n 5\n"
        "[ MIGraphX Version: 2.14.0. ] Complete(0.1s): migraphx-driver perf a.onnx -n 5\n"
    )
    assert commands.parse(log) == ({}, ["perf", "a.onnx", "-n", "5"])
    with pytest.raises(BadInputError, match="2 different"):
        commands.parse(log + "migraphx-driver run a.onnx\n")


def test_the_form_decides_the_drivers_target(add, home):
    add("--input-dim", "x=2x3", "--precision", "fp16", "--", "migraphx-driver", "run", "sum.onnx")
    for target, flag in {"host": "--ref", "gpu": "--gpu"}.items():
        repro = select_case(Settings(case="new", target=target), home)
        model = repro.files(home)["model"]
        assert repro.form.argv(ReplayPaths(repro.base, None, {"model": model}))[4:] == [
            *("migraphx-driver", "run", str(model), flag, "--fp16", "--input-dim", "@x", "2", "3")
        ]


def test_a_large_model_stays_where_it_is_with_its_external_data(add, case, tmp_path):
    model = with_weights(tmp_path / "large", LARGEST_COPY // 4 + 1)
    made = add(model)
    assert made["files"] == []
    paths = [file["path"] for file in made["forms"]["host"]["files"].values()]
    assert paths == [str(model), str(model.with_name("weights.bin"))]
    model.with_name("weights.bin").write_bytes(b"other")
    assert "weights.bin has changed" in case("check", "new", code=2).stderr
    model.with_name("weights.bin").unlink()
    assert "weights.bin, which is missing" in case("add", "other", model, code=2).stderr


def test_another_model_brings_its_own_external_data(add, home, tmp_path):
    add("sum.onnx")
    model = with_weights(tmp_path / "other")
    repro = select_case(Settings(case="new", file=(f"model={model}",)), home)
    assert set(repro.files(home).values()) == {model, model.with_name("weights.bin")}


def test_check_finds_external_data_that_a_written_case_forgot(case, tmp_path):
    model = with_weights(tmp_path / "other")
    folder = write_case(tmp_path / "own", f"[host]\nkind = 'driver'\nfiles.model.path = '{model}'")
    assert "keeps weights in weights.bin" in case("check", folder, code=2).stderr


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("[host]\nkind =\u00a0'cpp'", "The line is \"kind =\\xa0'cpp'\""),
        ("[host]\nkind = 'NUMBERS'", "nearest valid choice is 'numbers'"),
        ("[host]\nkind = 'numbers'\nagainst = 'good'", "it needs a model"),
        ("[host]\nkind = 'test'\nbinary = 'test_a'\nlimit = 3", "'limit' needs a 'metric'"),
        ("[host]\nkind = 'test'\nbinary = 'test_a'\nfiles.a = {}\nlinks.'../a' = 'a'", "outside"),
    ],
)
def test_check_names_what_is_wrong(case, tmp_path, toml, cause):
    assert cause in case("check", write_case(tmp_path / "own", toml), code=2).stderr


def test_a_model_by_url_is_known_by_its_hash(add, case, home, tmp_path):
    with_weights(tmp_path / "site")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            site = f"http://127.0.0.1:{server.server_port}"
            files = add(f"{site}/weighted.onnx?download=1")["forms"]["host"]["files"]
            assert "404" in case("add", "other", f"{site}/gone.onnx", code=2).stderr
            for path in home.downloads.glob("*/weights.bin"):
                path.unlink()
            case("check", "new")
            next(home.downloads.glob("*/weights.bin")).unlink()
            (tmp_path / "site/weights.bin").write_bytes(b"other")
            assert "has the sha256" in case("check", "new", code=2).stderr
        finally:
            server.shutdown()
    assert files["data1"]["url"] == f"{site}/weights.bin"


def test_a_download_that_is_cut_short_is_not_used(case, home):
    class CutShort(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 100\r\n\r\nimport migraphx")

    with http.server.HTTPServer(("127.0.0.1", 0), CutShort) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/cut.py"
        assert "Cannot download" in case("add", "new", url, code=3).stderr
    assert not list(home.downloads.glob("*/*"))


@pytest.mark.parametrize(
    ("arguments", "check"),
    [
        ([], "migraphx-driver verify"),
        (["--against", "good"], "numbers against good"),
        (["--check", "numbers", "--passes", "fuse_reduce"], "fuse_reduce, numbers against ref"),
        (["--passes", "fuse_reduce"], "fuse_reduce"),
        (["--check", "interface"], "interface"),
        (["--check", "memory"], "memory"),
    ],
)
def test_the_description_names_the_check(add, arguments, check):
    assert add("sum.onnx", *arguments)["description"] == f"sum.onnx: {check}"


def test_the_case_file_is_written_as_the_manual_shows_it(add, home):
    controls = "a\x1b[0m\x7f\t\n\\e"
    add("sum.onnx", "--expect", r"Error \w+", "--env", f"A={controls}", "--env", "B=\x7f\x01")
    path = home.cases / "new/case.toml"
    text = path.read_text()
    assert 'files.model = { path = "sum.onnx" }\n' in text
    assert "expect = 'Error \\w+'\n" in text
    assert "[gpu.virtual]" not in text
    assert library.find("new", home).select().form.env == {"A": controls, "B": "\x7f\x01"}
    add("sum.onnx", "--passes", "fuse_reduce", "--env", "A=1")
    path.write_text(path.read_text() + "timeout = 5\n")
    assert library.find("new", home).select().form.timeout == 5


def test_a_case_without_a_model_does_not_load_numpy(home, tmp_path):
    (tmp_path / "a.py").write_text("import migraphx\n")
    command = [sys.executable, "-X", "importtime", "-m", "mgx_bisect", "case", "add", "a", "a.py"]
    imports = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "pydantic" in imports.stderr
    assert "numpy" not in imports.stderr


def test_a_script_brings_its_files_and_requirements(add, tmp_path):
    with_weights(tmp_path)
    (tmp_path / "helper.py").write_text("import torch, yaml\nMODEL = 'weighted.onnx'\n")
    script = "import migraphx, helper\r\nimport numpy as np\r\nmigraphx.get_target('gpu')\r\n"
    (tmp_path / "report.py").write_bytes(script.encode("utf-8-sig"))
    made = add("report.py", "--with", "sum.onnx", "--env", "A=b=c")
    assert made["files"] == ["helper.py", "report.py", "sum.onnx", "weighted.onnx", "weights.bin"]
    assert made["forms"]["gpu"]["requirements"] == ["numpy", "torch"]
    assert made["forms"]["gpu"]["env"] == {"A": "b=c"}
    assert made["warnings"] == ["Name the packages for yaml with --require."]
    assert add("report.py", "--require", "numpy<2")["forms"]["gpu"]["requirements"] == [
        *("torch", "numpy<2")
    ]


@pytest.mark.parametrize(
    ("text", "made"),
    [
        ("fuse_reduce", "migraphx::fuse_reduce p{};"),
        ("eliminate_contiguous=contiguous", 'migraphx::eliminate_contiguous p{"contiguous"};'),
        ('migraphx::eliminate_contiguous{"gpu::contiguous"}', 'p{"gpu::contiguous"};'),
        ("fuse_pointwise{.enable_multi_output = true}", "p{}; p.enable_multi_output = true;"),
        ("eliminate_data_type([half_type], float_type)", "p{{migraphx::shape::half_type}, mi"),
        ("fuse_horizontal", "migraphx::fuse_horizontal p{};"),
        ("migraphx::brand_new(3)", "migraphx::brand_new p{3};"),
    ],
)
def test_passes_take_arguments(text, made):
    assert made in Pass.parse(text).expression


def test_a_pass_that_needs_an_argument_is_warned_of(add):
    (warning,) = add("sum.onnx", "--passes", "eliminate_contiguous")["warnings"]
    assert "does nothing without an argument" in warning


SLID = ADDED_TEST.replace(" }\n \n+TEST", "+}\n+\n+TEST").replace("+}\n+\n int", " }\n \n int")
COPIES = {
    "as git wrote it": ADDED_TEST.encode(),
    "by PowerShell": ADDED_TEST.replace("\n", "\r\n").encode("utf-16"),
    "from a browser": ADDED_TEST.replace("\n \n", "\n\n").replace("    ", "\u00a0" * 4).encode(),
    "in an issue": f"It fails:\n```diff\n{ADDED_TEST}```\n- seen on 7.1\n".encode(),
    "quoted": "".join(f"> {line}\n" for line in ADDED_TEST.splitlines()).encode(),
    "miscounted": ADDED_TEST.replace("-43,4 +43,15", "-1,9 +1,2").rstrip().encode(),
    "starting with the last test's brace": SLID.encode(),
}


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize("bad", [100, 170], ids=["applies", "does not apply"])
def test_an_added_test_is_lifted_with_its_helpers(add, home, practice, tmp_path, copy, bad):
    (tmp_path / "test.diff").write_bytes(COPIES[copy])
    made = add("test.diff", "--repo", practice.repo, "--bad", practice.commits[bad])
    program = (home.cases / "new" / made["files"][0]).read_text()
    found = cpp_source.declarations(program)
    assert cpp_source.test_names(found) == ["sums_over_other_axes"]
    assert "    EXPECT(m.size() == 4);\n}\n" in program
    assert program.count("void run_pass(") == program.count("int main(") == 1


def test_only_the_helpers_that_a_test_reaches_are_carried():
    text = """\
#include <migraphx/new_header.hpp>
#define TWICE(x) \\
    (2 * (x))
// A brace in a comment: {
static int inner() { return '}'; }
template <class T, int N = sizeof(T)>
static std::vector<T> outer(T x = {})
{
    return {inner()};
}
struct unused : base { int outer; };
static int newer_api(int x) { return migraphx::newer(x); }
TEST_CASE(other) { newer_api(1); }
TEST_CASE(wanted)
{
    auto s = "newer_api }";
    outer<int>();
}
int main(int argc, const char* argv[]) { test::run(argc, argv); }
"""
    found = cpp_source.declarations(text)
    wanted = [each for each, name in cpp_source.tests_in(found).items() if name == "wanted"]
    program = "".join(map(cpp_source.guarded, cpp_source.reached(found, wanted)))
    for kept in ("int inner()", "outer(T x", "(2 * (x))", "__has_include(<migraphx/new_header"):
        assert kept in program
    for dropped in ("int newer_api", "unused", "TEST_CASE(other)"):
        assert dropped not in program


def test_an_existing_test_is_found_by_its_name(add, case, practice):
    binary = "test_eliminate_common_subexpression_test"
    wanted = {"host": {"kind": "test", "binary": binary, "names": ["repeated_neg"]}}
    assert add("--test", "repeated_neg", "--repo", practice.repo)["forms"] == wanted
    assert add("--test", f"{binary}:repeated_neg")["forms"] == wanted
    assert add("--test", "test/gpu/mlir.cpp")["forms"]["gpu"]["binary"] == "test_gpu_mlir"
    mistyped = case("add", "no", "--test", "repeat_neg", "--repo", practice.repo, code=2)
    assert "nearest valid choice is 'repeated_neg'" in mistyped.stderr
    on_host = case("add", "no", "--test", "test_verify:a", "--target", "host", code=2)
    assert "compares nothing without a GPU" in on_host.stderr


def test_run_takes_a_file_and_follows_its_edits(case, home, tmp_path):
    def chosen(name):
        return select_case(Settings(case=name), home)

    (tmp_path / "a.cpp").write_text("int main() {}\n")
    (tmp_path / "a.py").write_text("import migraphx\n")
    kinds = [chosen(name).form.kind for name in ("a.cpp", "a.py", "sum.onnx")]
    assert kinds == ["cpp", "script", "driver"]
    first = chosen("a.py").fingerprint(home)
    assert chosen("a.py").fingerprint(home) == first
    (tmp_path / "a.py").write_text("import migraphx\nprint()\n")
    assert chosen("a.py").fingerprint(home) != first
    assert not home.cases.exists()


def test_tolerances_cost_no_rerun_and_measurements_are_optimised(add, home):
    add("sum.onnx", "--against", "good")
    repro = library.find("new", home).select()
    assert repro.changed(rtol=0.5).fingerprint(home) == repro.fingerprint(home)
    assert repro.changed(seed=1).fingerprint(home) != repro.fingerprint(home)
    assert not repro.form.recipe(repro.base).optimize and not repro.form.exclusive
    timed = select_case(Settings(case="llama-reshape", metric=r"(\d+)"), home)
    assert timed.form.recipe(timed.base).optimize and timed.form.exclusive
