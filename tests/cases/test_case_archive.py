"""A case goes to another machine as one archive."""

import io
import shutil
import tarfile
import time

import pytest
from support import write_case
from support.reported_files import with_weights

from mgx_bisect.cases import archive, library
from mgx_bisect.cases.case import load
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.files import sha256
from mgx_bisect.home import packaged
from mgx_bisect.intake import writing
from mgx_bisect.intake.draft import Report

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


def texts(path):
    with tarfile.open(path) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def test_no_secret_and_no_home_folder_is_sent_unless_asked_for(home, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "someone"))
    (login := tmp_path / "login.json").write_bytes(b'{"password": "hush-one"}\r\n')
    toml = f"""# password: hush-two
        description = "Seen in {tmp_path}/work/run.log"
        [host]  # on any machine
        kind = "shell"
        command = ["./go.sh", "--token", "hush-3333", "{tmp_path}/someone/data"]
        env = {{ MY_TOKEN = "hush-four", PLAIN = "1" }}
        files.login = {{ path = "{login}", sha256 = "{sha256(login)}" }}"""
    case = load(write_case(tmp_path / "sent", toml, go_sh="echo hush-four", plain_txt="as it is"))
    [warning] = archive.export(case, path := tmp_path / "a.tgz", home)
    assert "'env.MY_TOKEN' in case.toml" in warning and "go.sh" in warning
    sent = b"".join(texts(path).values()).decode()
    assert "hush" not in sent and str(tmp_path) not in sent and "# on any machine" in sent
    received = archive.unpack(path, tmp_path / "received")
    assert contents(received, home) == {"login": b'{"password": "REDACTED"}\r\n'}
    assert received.select().form.env == {"MY_TOKEN": "REDACTED", "PLAIN": "1"}

    (case.folder / "data.bin").write_bytes(b"\0hush-four")
    with pytest.raises(BadInputError, match="holds the value of a secret variable"):
        archive.export(case, path, home)
    archive.export(case, path, home, verbatim=True)
    assert texts(path)["sent/go.sh"] == b"echo hush-four"


@pytest.mark.parametrize("name", library.folders_in(packaged("cases")))
def test_a_shipped_case_is_sent_as_it_is(home, tmp_path, name):
    case = library.find(name, home)
    assert archive.export(case, tmp_path / "a.tgz", home) == []
    for member, content in texts(tmp_path / "a.tgz").items():
        assert content == (case.folder.parent / member).read_bytes()


def test_what_could_not_be_imported_is_not_exported(home, tmp_path, monkeypatch):
    hidden = write_case(tmp_path / "hidden", '[host]\nkind = "script"\nscript = ".a.py"')
    (hidden / ".a.py").write_text("import migraphx")
    many = write_case(tmp_path / "many", TOML.decode(), a_txt="", b_txt="", c_txt="")
    monkeypatch.setattr(archive, "_MOST_FILES", 3)
    for folder, cause in {hidden: "names .a.py, which is missing", many: "than 3 files"}.items():
        with pytest.raises(BadInputError, match=f"could not be imported.*{cause}"):
            archive.export(load(folder), tmp_path / "a.tgz", home)
    assert not (tmp_path / "a.tgz").exists()


def test_a_case_of_many_keys_is_exported_and_imported_in_moments(home, tmp_path):
    other = write_case(tmp_path / "other", "")
    keys = "".join(f'env.A{n} = "1"\n' for n in range(10_000))
    toml = f"{TOML.decode()}{keys}files.a.path = '{other}/case.toml'"
    case, began = load(write_case(tmp_path / "sent", toml)), time.process_time()
    archive.export(case, tmp_path / "a.tgz", home)
    writing.unpack(tmp_path / "a.tgz", Report(), tmp_path / "received", home, False)
    assert time.process_time() - began < 10  # it took minutes
    received = load(tmp_path / "received")
    assert received.untrusted and received.select().form.env == case.select().form.env


def test_a_script_keeps_its_code_and_loses_its_secrets(home, tmp_path):
    code = "def f(password: Login, secret=False):\n    g(token=tokens, api_key=given)\n"
    script = code + "h(password='{0}')\nos.system('HF_TOKEN={0} fetch --token {0}')\n"
    folder = write_case(tmp_path / "sent", TOML.decode(), go_py=script.format("hushhush"))
    (folder / "login.json").write_text('{"password": "hush-one"}', encoding="utf-16")
    archive.export(load(folder), tmp_path / "a.tgz", home)
    sent = texts(tmp_path / "a.tgz")
    assert sent["sent/go.py"].decode() == script.format("REDACTED")
    assert sent["sent/login.json"].decode("utf-16") == '{"password": "REDACTED"}'


def test_the_archive_of_a_reduced_case_does_not_name_the_original(home, tmp_path):
    (write_case(folder := tmp_path / "falcon-small", TOML.decode()) / library.STAMP).touch()
    archive.export(load(folder), tmp_path / "a.tgz", home)
    assert list(texts(tmp_path / "a.tgz")) == ["reduced/case.toml"]
