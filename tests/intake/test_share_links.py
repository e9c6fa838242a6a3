"""A file behind a share page. A local server answers as Google Drive does."""

from pathlib import Path

import pytest
from support.bug_reports import REPORT, THROWN, added, invoke, refused, serving
from support.reported_files import negated_sum, with_weights

from mgx_bisect.forms import share_pages

LINK = "https://drive.google.com/file/d/{}/view?usp=drive_link"
HTML = {"Content-Type": "text/html; charset=utf-8"}
WARNING = """<!DOCTYPE html><html><p>Google Drive can't scan this file for viruses.</p>
<form id="download-form" action="/download" method="get"><input type="submit" value="Download">
<input type="hidden" name="id" value="{}"><input type="hidden" name="uuid" value="u-1"></form>"""


@pytest.fixture
def drive(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving() as server:
        monkeypatch.setattr(share_pages, "DRIVE_DOWNLOAD", f"{server.url}/download")
        server.model = negated_sum(tmp_path / "elsewhere").read_bytes()
        yield server


def share(drive, key, name, content):
    file = 200, {"Content-Disposition": f'attachment; filename="{name}"'}, content
    drive.pages[f"/download?id={key}&export=download&confirm=t"] = (
        (200, HTML, WARNING.format(key).encode()) if name else (200, HTML, content)
    )
    drive.pages[f"/download?id={key}&uuid=u-1"] = file
    return LINK.format(key)


def report(*links, text=REPORT):
    Path("report.md").write_text("\n".join([text, "Model", *links]))
    return "report.md"


@pytest.mark.parametrize("text", [REPORT, THROWN])
def test_the_model_is_fetched_past_the_warning_and_only_once(drive, text):
    source = report(share(drive, "A-1", "sum.onnx", drive.model), text=text)
    for _ in range(2):
        folder = Path(added(source, "--trust")["folder"])
        assert (folder / "sum.onnx").read_bytes() == drive.model
    assert len(drive.requests) == 2


def test_weights_come_from_a_link_of_their_own(drive, tmp_path):
    files = with_weights(tmp_path / "posted").parent.iterdir()
    links = [share(drive, path.stem, path.name, path.read_bytes()) for path in files]
    source = report(*links, text=REPORT.replace("sum.onnx", "weighted.onnx"))
    assert sorted(added(source, "--trust")["files"]) == ["weighted.onnx", "weights.bin"]


def test_the_link_can_be_typed(drive):
    link = share(drive, "A", "sum.onnx", drive.model)
    assert added(report(), "--model", link, "--trust")["form"]["files"]["model"]["url"] == link
    invoke("case", "check", "new")
    assert len(drive.requests) == 2


def test_the_link_of_a_model_can_be_the_source(drive):
    case = added(share(drive, "A", "sum.onnx", drive.model), "--trust")
    assert Path(case["folder"], "sum.onnx").read_bytes() == drive.model


def test_each_link_that_gives_no_such_file_is_named_with_the_reason(drive):
    login = share(drive, "A", "", b"<!doctype html><title>Sign in</title>")
    other = share(drive, "B", "../other.onnx", drive.model)
    folder = "https://drive.google.com/drive/folders/C"
    said = " ".join(refused(report(login, other, folder), "--trust").split("Error:")[1].split())
    assert f"{login} It gives a web page" in said and f"{folder} It was not followed" in said
    assert f"{other} It gave a file of another name" in said and "Give --model" in said


@pytest.mark.parametrize("headers", [HTML, {}])
def test_a_web_page_is_taken_for_no_file(drive, home, headers):
    drive.pages["/a.mxr"] = 200, headers, b"\n<!-- hello -->\n<!DOCTYPE html>\n<html>"
    source = report(f"{drive.url}/a.mxr", text=f"```\nmigraphx-driver run a.mxr\n```\n{THROWN}")
    assert "gives a web page" in refused(source, "--trust")
    assert "gives a web page" in refused(report(), "--model", f"{drive.url}/a.mxr")
    assert not list(home.data.rglob("a.mxr"))


def test_the_address_of_a_page_becomes_that_of_its_file():
    drive = "https://drive.usercontent.google.com/download?id=A_1&export=download&confirm=t"
    files = {
        "drive.google.com/open?id=A_1": drive,
        "drive.google.com/uc?export=download&id=A_1": drive,
        "drive.google.com/file/d/A_1/edit?resourcekey=k": f"{drive}&resourcekey=k",
        "github.com/a/b/blob/main/m.onnx#L1": "https://github.com/a/b/raw/main/m.onnx",
        "github.com/a/b/tree/main/m.onnx": "https://github.com/a/b/raw/main/m.onnx",
        "huggingface.co/gpt2/blob/main/m.onnx": "https://huggingface.co/gpt2/resolve/main/m.onnx",
        "hf.co/spaces/a/b/blob/v/m.onnx": "https://hf.co/spaces/a/b/resolve/v/m.onnx",
        "dropbox.com/scl/fi/x/m.zip?rlkey=k&dl=0": "https://dropbox.com/scl/fi/x/m.zip?rlkey=k&dl=1",
        "a.sharepoint.com/:u:/g/X?e=1": "https://a.sharepoint.com/:u:/g/X?e=1&download=1",
        "example.org/a/b/blob/m.onnx?a=%2f": "https://example.org/a/b/blob/m.onnx?a=%2f",
    }
    assert {page: share_pages.direct(f"https://{page}") for page in files} == files
