"""What a newcomer sees first: `--help`, and the advice after a wrong name."""

import subprocess
import sys

import pytest

from mgx_bisect.errors import suggest


@pytest.mark.parametrize("command", ["run", "report"])
def test_help_imports_nothing_slow(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "mgx_bisect", command, "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    # Typer imports pydantic by itself, so the check is for the models that are built with it.
    assert not imported & {"mgx_bisect.store.result", "git", "numpy", "docker", "jinja2"}


@pytest.mark.parametrize(
    ("word", "choices", "advice"),
    [
        ("concat", ["concat-nhwc", "llama"], " The nearest valid choice is 'concat-nhwc'."),
        ("model.onnxtxt", ["llama", "concat-nhwc"], " The valid choices are: concat-nhwc, llama."),
        ("xxxx17", [f"v{n}" for n in range(30)], " The nearest valid choice is 'v17'."),
        ("anything", [], ""),
    ],
)
def test_a_few_choices_are_listed_if_none_is_near(word, choices, advice):
    assert suggest(word, choices) == advice
