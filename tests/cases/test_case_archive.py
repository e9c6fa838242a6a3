"""A case goes to another machine as one archive."""

import io
import shutil
import tarfile

import pytest
from support import write_case
from support.reported_files import with_weights

from mgx_bisect.cases import archive, library
from mgx_bisect.cases.case import load
from mgx_bisect.errors import BadInputError

TOML = b'[host]\nkind = "shell"\ncommand = "true"\n'


def contents(case, home):
    return {name: path.read_bytes() for name, path in case.select().files(home).items()}


def test_files_from_outside_the_folder_travel_too(home, tmp_path):
    model = with_weights(tmp_path / "private")
    form = f"""kind = "driver"
        files = {{ model = {{ path = "{model}" }}, data = {{ path = "../private/weights.bin" }} }}
        links = {{ "model.onnx" = "model", "weights.bin" = "data" }}"""
    sent = load(write_case(tmp_path / "sent", f"[host]\n{form}\n[gpu]\n{form}"))
    before, toml = contents(sent, home), (sent.folder / "case.toml").read_text()
    assert len(before) == 2 and str(tmp_path) in toml
    assert archive.export(sent, tmp_path / "a.tar.gz", home) == []
    assert (sent.folder / "case.toml").read_text() == toml
    shutil.rmtree(tmp_path / "private")
    received = archive.unpack(tmp_path / "a.tar.gz", tmp_path / "received")
    library.review(received, home)
    assert contents(received, home) == before
    assert str(tmp_path) not in (received.folder / "case.toml").read_text()


def test_a_script_stays_executable_and_a_local_path_is_pointed_out(home, tmp_path):
    (tmp_path / "data").touch()
    toml = f'[host]\nkind = "shell"\ncommand = "$MGX_CASE/go.sh {tmp_path}/data"\n'
    folder = write_case(tmp_path / "sent", toml, go_sh="true")
    (folder / "go.sh").chmod(0o700)
    [warning] = archive.export(load(folder), tmp_path / "a.tgz", home)
    assert f"{tmp_path}/data, which is not in the archive" in warning
    received = archive.unpack(tmp_path / "a.tgz", tmp_path / "received")
    assert (received.folder / "go.sh").stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"c/case.toml": TOML, "c/../../escaped": b""}, "not a plain file inside"),
        ({"c/case.toml": TOML, "c/link": None}, "not a plain file inside"),
        ({"c/case.toml": TOML + b'files.x.path = "../x"'}, "outside its own folder"),
        ({"c/case.toml": b"version = 99"}, "format version 99"),
        ({"model.onnx": b""}, "has 0 files named case.toml"),
        ({"a/case.toml": TOML, "b/case.toml": TOML}, "has 2 files named case.toml"),
        (dict.fromkeys(map(str, range(10_001)), b""), "more than 10,000 files"),
    ],
)
def test_a_wrong_archive_is_refused(members, cause, tmp_path):
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if content is None:
                member.type, member.linkname = tarfile.SYMTYPE, "../elsewhere"
            member.size = len(content or b"")
            tar.addfile(member, io.BytesIO(content or b""))
    with pytest.raises(BadInputError, match=cause):
        archive.unpack(tmp_path / "a.tgz", tmp_path / "new/case")
    assert not list(tmp_path.rglob("escaped"))


def test_an_archive_that_is_cut_short_is_refused(home, tmp_path):
    archive.export(library.find("stride-error", home), path := tmp_path / "a.tgz", home)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(BadInputError, match="Cannot unpack"):
        archive.unpack(path, tmp_path / "new")
