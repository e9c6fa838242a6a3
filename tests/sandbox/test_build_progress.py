"""A real engine cuts a build's output where it likes, so these tests make the cuts themselves."""

import pytest

from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.sandbox.container import _read_progress


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
@pytest.mark.parametrize("ending", ["\n", ""])
def test_a_failed_build_shows_whole_lines_however_its_output_was_cut(size, ending):
    output = f"Reading lists...\rE: Unable to locate package rocm{ending}"
    pieces = [output[start : start + size] for start in range(0, len(output), size)]
    events = [
        {"stream": "Step 2/2 : RUN apt-get install rocm"},
        {"stream": "\n"},
        *({"stream": f"\x1b[91m{piece}\x1b[0m"} for piece in pieces),
        {"error": "The command returned a non-zero code: 100"},
    ]
    with pytest.raises(BrokenEnvironmentError) as raised:
        _read_progress(iter(events), Context(), "Building")
    assert str(raised.value).splitlines()[:-1] == [
        "Building failed:",
        "Step 2/2 : RUN apt-get install rocm",
        "Reading lists...",
        "E: Unable to locate package rocm",
        "The command returned a non-zero code: 100",
        "First error: E: Unable to locate package rocm",
    ]
