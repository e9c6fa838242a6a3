"""`report --output` replaces only a report of its own."""

import shutil

import pytest
from support import report_samples as samples
from support.bug_reports import invoke

from mgx_bisect.home import replacing
from mgx_bisect.reports.formats import FORMATS
from mgx_bisect.store.database import Store


@pytest.fixture
def path(home, tmp_path):
    samples.found(Store(home))
    return tmp_path / "report.md"


@pytest.mark.parametrize("form", FORMATS)
def test_a_report_replaces_one_of_its_format_and_nothing_else(home, path, form):
    def write(*flags, code=0):
        return invoke("report", *flags, "-f", form, "-o", path, code=code).stderr

    path.write_text(mine := "## My bug report\nmgx-bisect found nothing.\n")
    assert "--force" in write(code=2) and path.read_text() == mine
    write("--force")
    assert [each.read_text() for each in home.data.glob("replaced/*/report.md")] == [mine]

    first = path.read_text()
    samples.hostile(Store(home))
    assert "is kept in" not in write() and path.read_text() != first
    shutil.rmtree(home.data / "written")  # as if another home had written it
    assert "is kept in" in write(1) and path.read_text() == first

    invoke("report", "-f", "html" if form == "json" else "json", "-o", path, code=2)
    path.write_text(edited := first.replace("\n", "\nMy remark.\n", 1))
    write(code=2)
    assert path.read_text() == edited


def test_an_empty_file_is_filled_through_its_link_and_stays_private(path, tmp_path):
    (real := tmp_path / "real.md").touch(0o600)
    path.symlink_to(real)
    invoke("report", "-o", path)
    assert path.is_symlink() and real.read_text().startswith("## ")
    assert real.stat().st_mode & 0o777 == 0o600


def test_a_stream_is_written_as_it_is(cli, path):
    assert cli("report", "-f", "json", "-o", "/dev/stdout", code=0).json["run"] == 1


def test_a_write_that_is_cut_short_leaves_the_old_file_alone(tmp_path):
    (path := tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
