"""A bug report on GitHub, and the files that a report links to. The servers are local."""

import gzip
import io
import tarfile
import time
import zipfile
from pathlib import Path

import pytest
from support.bug_reports import REPORT, THROWN, added, invoke, refused, serving
from support.reported_files import negated_sum, with_weights

URL = "https://github.com/ROCm/AMDMIGraphX/issues/7"
ISSUE = "/repos/ROCm/AMDMIGraphX/issues/7"
COMMENTS = f"{ISSUE}/comments?per_page=100"
PRINTED = """```
x = @param:x -> float_type, {4}, {1}
@1 = neg(x) -> float_type, {4}, {1}
```
"""


@pytest.fixture
def server(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("GITHUB_TOKEN", "GH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    with serving() as server:
        monkeypatch.setenv("GITHUB_API_URL", server.url)
        server.model = negated_sum(tmp_path / "elsewhere").read_bytes()
        body = f"[The model]({server.url}/sum.onnx) fails:\n{REPORT}".replace("\n", "\r\n")
        server.pages |= {
            ISSUE: (200, {}, {"title": "A sum fails", "body": body}),
            COMMENTS: (200, {}, []),
            "/sum.onnx": (200, {}, server.model),
        }
        yield server


def test_every_page_of_comments_is_read_and_only_the_api_gets_the_token(server, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "made-up")
    robot = {"body": "It works on ROCm 7.0.0.", "user": {"type": "Bot"}}
    following = {"Link": f'<{server.url}/second>; rel="next", <{server.url}/second>; rel="last"'}
    server.pages[COMMENTS] = 200, following, [robot, {"body": None, "user": None}]
    server.pages["/second"] = 200, {}, [{"body": "Hello.\nIt works on ROCm 6.4.1."}]
    case = added(f"{URL}#issuecomment-1")
    assert (case["description"], case["form"]["good"]) == ("A sum fails", "6.4.1")
    assert case["source"].startswith(URL) and case["untrusted"]
    assert [f["place"] for f in case["found"] if f["key"] == "good"] == ["comment 3, line 2"]
    tokens = {path: headers["Authorization"] for path, headers in server.requests}
    assert tokens == dict.fromkeys([ISSUE, COMMENTS, "/second"], "Bearer made-up") | {
        "/sum.onnx": None
    }


def test_a_comment_about_another_error_gives_neither_version_nor_gpu(server):
    said = "It fails on my MI300X with ROCm 6.2.0:\n```\nwhat():  {}\n```"
    for error, taken in {"Out of memory": set(), "Dangling reference": {"bad", "arch"}}.items():
        server.pages[COMMENTS] = 200, {}, [{"body": said.format(error)}]
        assert added(URL)["form"].keys() & {"bad", "arch"} == taken


def test_the_token_follows_neither_a_redirect_nor_a_next_page_elsewhere(server, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "made-up")
    with serving() as other:
        other.pages["/moved"] = server.pages[ISSUE]
        server.pages[ISSUE] = 301, {"Location": f"{other.url}/moved"}, b""
        server.pages[COMMENTS] = 200, {"Link": f'<{other.url}/next>; rel="next"'}, []
        assert "next page outside" in refused(URL, code=3)
    assert [(path, h["Authorization"]) for path, h in other.requests] == [("/moved", None)]


def test_a_short_rate_limit_is_waited_out(server, monkeypatch):
    monkeypatch.setattr(time, "sleep", (waits := []).append)
    server.pages[ISSUE] = [(429, {"Retry-After": "7"}, {}), server.pages[ISSUE]]
    assert added(URL)["form"]["expect"] == "Dangling reference"
    assert waits == [7]


@pytest.mark.parametrize(
    ("answer", "code", "cause"),
    [
        ((403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "9" * 10}, {}), 3, "Set GITHUB"),
        ((404, {}, {"message": "Not Found"}), 2, "If the repository is private"),
        ((401, {}, {}), 2, "refuses the token"),
        ((502, {}, b""), 3, "answers 502"),
        ((200, {}, b"<html>Sign in to the network</html>"), 3, "not GitHub's JSON"),
        ((200, {}, {"body": "a" * 2**20 + "a"}), 2, "larger than 1 MB"),
    ],
)
def test_a_refusal_of_the_api_gets_its_cause(server, home, answer, code, cause):
    server.pages[ISSUE] = answer
    assert cause in refused(URL, code=code)
    assert not list(home.cases.glob("*"))


def test_only_the_link_that_is_needed_is_named_and_then_downloaded(server, tmp_path):
    links = f"{server.url}/log.txt, {server.url}/other.onnx and {server.url}/sum.onnx.\n"
    (tmp_path / "report.md").write_text(links + REPORT)
    said = invoke("case", "add", "new", "report.md", "--trust").stderr
    assert said.startswith(f"Downloading {server.url}/sum.onnx (linked in line 1)")
    assert [path for path, _ in server.requests] == ["/sum.onnx"]


def test_a_linked_model_brings_its_weights(server, tmp_path):
    for path in with_weights(tmp_path / "posted").parent.iterdir():
        server.pages[f"/m/{path.name}"] = 200, {}, path.read_bytes()
    (tmp_path / "report.md").write_text(f"{server.url}/m/weighted.onnx crashes.\n")
    assert sorted(added("report.md", "--trust")["files"]) == ["weighted.onnx", "weights.bin"]


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return 200, {}, content.getvalue()


def tarred(files, *others):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for member in others:
            archive.addfile(member)
        for name, data in files.items():
            archive.addfile(entry(name, size=len(data)), io.BytesIO(data))
    return 200, {}, content.getvalue()


def entry(name, **fields):
    member = tarfile.TarInfo(name)
    for key, value in fields.items():
        setattr(member, key, value)
    return member


def gzipped(data):
    return 200, {}, gzip.compress(data)


def linking(server, pages, text=REPORT):
    server.pages |= {f"/{name}": page for name, page in pages.items()}
    links = "".join(f"[{name}]({server.url}/{name})\n" for name in pages)
    Path("report.md").write_text(links + text)
    return "report.md", "--trust"


@pytest.mark.parametrize(
    ("archive", "pack", "name"),
    [
        ("a.zip", zipped, "models/sum.onnx"),
        ("a.zip", zipped, "models\\sum.onnx"),
        ("a.tgz", tarred, "./models/sum.onnx"),
        ("a.TAR.GZ", tarred, "sum.onnx"),
        ("a.gz", tarred, "sum.onnx"),
    ],
)
def test_a_model_is_found_in_an_archive_which_cannot_write_outside_its_folder(
    server, tmp_path, archive, pack, name
):
    outside = ["../../../escaped", "a/../../escaped", "a\\..\\..\\escaped", f"{tmp_path}/escaped"]
    page = pack({name: server.model} | dict.fromkeys(outside, b""))
    assert added(*linking(server, {archive: page}))["files"] == ["sum.onnx"]
    assert not list(tmp_path.rglob("escaped"))


def test_only_the_plain_files_of_a_tar_are_unpacked(server, tmp_path, home):
    others = (
        entry("out", type=tarfile.SYMTYPE, linkname=str(tmp_path / "elsewhere")),
        entry("hard", type=tarfile.LNKTYPE, linkname=str(tmp_path / "elsewhere/sum.onnx")),
        entry("pipe", type=tarfile.FIFOTYPE),
    )
    added(*linking(server, {"a.tgz": tarred({"sum.onnx": server.model, "out/new": b""}, *others)}))
    names = {path.name for path in (home.data / "attachments").glob("*/**/*")}
    assert names == {"a.tgz", "sum.onnx", "out", "new"}
    assert not (tmp_path / "elsewhere/new").exists()


@pytest.mark.parametrize("text", [REPORT, THROWN, f"sum.onnx fails:\n{PRINTED}{THROWN}"])
def test_a_gzipped_model_is_taken_and_no_gzipped_log_is_downloaded(server, home, text):
    logs = {f"trace{n}.log.gz": gzipped(b"") for n in range(4)}
    case = added(*linking(server, logs | {"sum.onnx.gz": gzipped(server.model)}, text))
    assert case["files"] == ["sum.onnx"]
    assert [path.read_bytes() for path in home.data.glob("attachments/*/sum.onnx")] == [
        server.model
    ]
    assert [path for path, _ in server.requests] == ["/sum.onnx.gz"]


def test_an_archive_of_something_else_does_not_hide_the_model(server):
    sources = tarred({f"{n}.c": b"" for n in range(201)})
    report = linking(server, {"library.tgz": sources, "a.tgz": tarred({"sum.onnx": server.model})})
    said = invoke("case", "add", "new", *report).stderr
    assert "library.tgz is left out. library.tgz has more than 200 files." in said


@pytest.mark.parametrize(
    ("name", "page", "cause"),
    [
        ("a.zip", zipped({"a": b"", "a/sum.onnx": b""}), "File exists"),
        ("a.tgz", (200, {}, b"Gone"), "Not a gzipped file"),
        ("sum.onnx.gz", (200, {}, gzip.compress(bytes(99))[:-9]), "ended before"),
        ("a.tgz", tarred({"a" * 20_000: b""}), "its list of files is too long"),
        ("a.tgz", tarred({}, *[entry("a", type=tarfile.DIRTYPE)] * 2100), "too long"),
    ],
    ids=["clash", "page", "cut off", "long header", "many headers"],
)
def test_an_archive_that_cannot_be_unpacked_gets_its_cause(server, home, name, page, cause):
    said = refused(*linking(server, {name: page}))
    assert f"Cannot unpack {name}" in said and cause in said
    assert [path.name for path in home.data.glob("attachments/*/*")] == [name]


@pytest.mark.parametrize("name", ["sum.onnx", "a.zip", "a.tgz", "sparse.tgz", "sum.onnx.gz"])
def test_a_file_past_the_limit_is_refused_whatever_its_header_says(server, monkeypatch, name):
    monkeypatch.setenv("MGX_BISECT_DOWNLOAD_GB", "0.0001")
    large = bytes(200_000)
    hole = {"GNU.sparse.map": "0,0", "GNU.sparse.size": str(len(large))}
    pages = {
        "sum.onnx": (200, {}, large),
        "a.zip": zipped({"sum.onnx": large}),
        "a.tgz": tarred({"sum.onnx": large}),
        "sparse.tgz": tarred({}, entry("sum.onnx", pax_headers=hole)),
        "sum.onnx.gz": gzipped(large),
    }
    assert "larger than 0.0001 GB" in refused(*linking(server, {name: pages[name]}))
