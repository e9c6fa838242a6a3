"""`run` on a report whose words mislead, with real builds of the practice compiler."""

import pytest

HARMLESS = "#include <migraphx/program.hpp>\nint main()\n{\n    migraphx::program p;\n}\n"


@pytest.mark.slow
def test_the_repro_and_the_release_that_fail_give_the_break_and_the_fix(
    cli, warm_home, practice, tmp_path
):
    failing = (practice.cases / "practice-layout/repro.cpp").read_text()
    (report := tmp_path / "report.md").write_text(
        "I see reshape: Shapes are not in standard layout and cannot go on.\n\n"
        f"```cpp\n{HARMLESS}```\n\n```cpp\n{failing}```\n"
    )
    where = ["--repo", practice.repo, "--builder", "local", "--trust"]
    done = cli("run", report, *where, "--quick", "--json", code=0)
    assert done.json["culprit"] == practice.planted["layout"]
    assert done.json["fix"]["commit"] == practice.planted["layout-fix"]
    said = " ".join(done.err.split())
    assert "(line 4) at develop, in its host form: it passes, and asserts nothing" in said
    assert "at rocm-0.2.0, in its host form: it fails as reported" in said
