"""Printed IR as a model, on the practice compiler and on real MIGraphX 7.1.1."""

import subprocess
from pathlib import Path

import pytest
from support import write_case
from support.reported_files import embedding

from mgx_bisect.migraphx import ir
from mgx_bisect.reduce import cpp_program

pytestmark = pytest.mark.slow

FUSED = (Path(__file__).parents[1] / "support/printed_ir/fused.ir").read_text()
LOOP = (Path(__file__).parents[1] / "support/printed_ir/loop.ir").read_text()
# As newer commits print it, with a fixed dimension bare.
BROADCAST = """\
module: "main"
y = @param:y -> float_type, {3}, {1}
x = @param:x -> dynamic, float_type, {[1..4], 3}
@2 = multibroadcast[out_lens={},out_dyn_dims={[1..4], 3}](y,x) -> dynamic, float_type, {[1..4], 3}
"""
BROADCAST_ON_7_1 = BROADCAST.replace("[1..4], 3", "[ 1, 4, {} ], [ 3, 3, {} ]")
BIAS = """\
y = @param:y -> float_type, {2, 1}, {1, 1}
@2 = multibroadcast[out_lens={2, 3},out_dyn_dims={}](y) -> float_type, {2, 3}, {1, 0}
@3 = add(x,@2) -> float_type, {2, 3}, {3, 1}
"""
# Part of a module after fusion, in which a sum is added to a reshaped form of its input.
SUM = """\
@7 = reshape[dims={2, 1, 4, 1, 8}](@6) -> float_type, {2, 1, 4, 1, 8}, {32, 32, 8, 8, 1}
@6 = pointwise(@4), [main:pointwise0] -> float_type, {2, 1, 32}, {32, 32, 1}
@8 = fused_reduce[axes={2}](@6), [main:reduce_sum0] -> float_type, {2, 1, 1}, {1, 1, 1}
@9 = unsqueeze[axes={2, 4},steps={}](@8) -> float_type, {2, 1, 1, 1, 1}, {1, 1, 1, 1, 1}
@10 = multibroadcast[out_lens={2, 1, 4, 1, 8}](@9) -> float_type, {2, 1, 4, 1, 8}, {1, 1, 0, 1, 0}
@11 = pointwise(@7,@10), [main:pointwise1] -> float_type, {2, 1, 4, 1, 8}, {32, 32, 8, 8, 1}
"""


@pytest.mark.usefixtures("warm_home")
def test_a_fragment_leads_to_the_planted_commit(cli, practice, tmp_path):
    (tmp_path / "ir.txt").write_text(BIAS)
    cli("case", "add", "bias", tmp_path / "ir.txt", "--passes", "fuse_pointwise", code=0)
    culprit = practice.planted["fusion"]
    where = ("--repo", practice.repo, "--builder", "local", "--json", "--skip-newest")
    result = cli("run", "bias", "--good", f"{culprit}~1", "--bad", culprit, *where, code=0).json
    assert result["culprit"] == culprit
    assert any("became parameters: x (float_type, [2, 3])" in note for note in result["notes"])


def instructions(text):
    return [line for line in text.splitlines() if " = " in line or line.startswith("module:")]


@pytest.mark.usefixtures("shared_builds")
def test_real_migraphx_reads_compiles_and_refuses_ir(cli, migraphx_image, tmp_path):
    """These cases share one build of the runner."""
    model = embedding(tmp_path)
    driver = ["docker", "run", "--rm", "-i", migraphx_image, "sh", "-c"]
    read = "cat > m.onnx; migraphx-driver read m.onnx"
    printed = subprocess.check_output([*driver, read], input=model.read_bytes()).decode()
    dynamic = "dynamic, half_type, {[ 1, 4, {2} ], [ 8, 8, {} ]}"
    again = {
        "driver": printed,
        "fused": FUSED,
        "broadcast": BROADCAST,
        "dynamic": f'module: "main"\nx = @param:x -> {dynamic}\n@1 = neg(x) -> {dynamic}\n',
    }
    compiled = {
        "healthy": BIAS.replace("add(x,@2)", "pointwise(x,@2), [main:pointwise0]"),
        "broken": SUM,
        "operator": BIAS.replace("add(x", "new_add(y"),
        "attribute": BIAS.replace("out_dyn_dims={}", "new_key=1"),
        "type": BIAS.replace("float", "new"),
    }
    cases = [
        write_case(
            tmp_path / name,
            "[gpu]\nkind = 'compile'\nfiles.model.path = 'ir.txt'\n"
            + "action = 'read'" * (name in again),
            ir_txt=text,
        )
        for name, text in (again | compiled).items()
    ]
    done = cli("replay", *cases, "--image", migraphx_image, "--gpu", "virtual", "--json")
    rows = {row["case"]: row for row in done.json["results"]}
    for name, text in (again | {"broadcast": BROADCAST_ON_7_1}).items():
        assert instructions(rows[name]["output"]) == instructions(text)
    seen = {name: f"{row['verdict']}: {row['reason']}" for name, row in rows.items()}
    assert seen["healthy"] == "good: "
    assert seen["broken"].startswith("bad") and "Dimensions do not match" in seen["broken"]
    lacks = {"operator": "new_add", "attribute": "new_key of multibroadcast", "type": "new_type"}
    for name, what in lacks.items():
        assert seen[name].startswith("untestable") and what in seen[name]


WRITTEN = """\
#include <migraphx/literal.hpp>
#include <migraphx/make_op.hpp>
#include <migraphx/program.hpp>
#include <migraphx/register_target.hpp>
#include <migraphx/serialize.hpp>
#include <iostream>
void broadcast() {{ migraphx::program p; {broadcast} std::cout << p; }}
int main() {{
    broadcast();
    migraphx::program p;
    {loop}
    std::cout << p;
    p.compile(migraphx::make_target("ref"));
    float a = 7, b = 2;
    const auto one = p.get_parameter_shape("a");
    for(const auto& result : p.eval({{{{"a", {{one, &a}}}}, {{"b", {{one, &b}}}}}}))
        std::cout << "value " << result << std::endl;
}}
"""


def test_the_cpp_that_is_written_builds_the_program_that_was_printed(cli, migraphx_image, tmp_path):
    broadcast, loop = ("\n".join(cpp_program.statements(ir.parse(x))) for x in (BROADCAST, LOOP))
    source = WRITTEN.format(broadcast=broadcast, loop=loop)
    case = write_case(tmp_path / "c", "[host]\nkind = 'cpp'\nprogram = 'a.cpp'", a_cpp=source)
    [row] = cli("replay", case, "--image", migraphx_image, "--json", code=0).json["results"]
    assert instructions(row["output"]) == instructions(BROADCAST_ON_7_1 + LOOP)
    assert row["output"].endswith("value 5\nvalue -2\n")  # a - b and -b
