"""A stranger's link reaches this machine or its network only with consent."""

import hashlib
import socket
from pathlib import Path

import pytest
from support import write_case
from support.bug_reports import REPORT, added, invoke, refused, serving
from support.reported_files import negated_sum

from mgx_bisect.forms.consent import is_public

PUBLIC = "93.184.216.34"  # only ever the answer of a look-up


@pytest.fixture
def server(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving() as server:
        server.model = negated_sum(tmp_path / "elsewhere").read_bytes()
        server.pages["/sum.onnx"] = 200, {}, server.model
        yield server


@pytest.fixture
def names(monkeypatch):
    """The addresses that each name gives in turn. No name server is asked."""
    answers, real = {}, socket.getaddrinfo

    def look_up(host, *args, **options):
        if host != "127.0.0.1" and not answers.get(host):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return real(answers[host].pop(0) if host in answers else host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return answers


def linking(url):
    Path("report.md").write_text(f"{url}\n{REPORT}")
    return "report.md"


def test_addresses_are_told_apart():
    private = (
        "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 :: ::1 "
        "fe80::1%eth0 fd00::1 fec0::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::"
    )
    assert not list(filter(is_public, private.split()))
    assert all(map(is_public, [PUBLIC, "2606:4700::1", f"::ffff:{PUBLIC}", f"64:ff9b::{PUBLIC}"]))


@pytest.mark.parametrize("link", ["sum.onnx", "models.zip", "get?file=sum.onnx"])
def test_a_link_to_this_machine_is_not_asked(server, link):
    assert "Give --trust" in refused(linking(f"{server.url}/{link}"))
    assert not server.requests


def test_consent_fetches_it_and_leaves_the_case_untrusted(server):
    case = added(linking(f"{server.url}/sum.onnx"), "--trust")
    assert case["untrusted"] and case["files"] == ["sum.onnx"]


def test_a_typed_address_is_consent_for_it_and_for_no_other(server):
    with serving() as typed:
        typed.pages["/sum.onnx"] = 302, {"Location": f"{server.url}/sum.onnx"}, b""
        typed.pages["/r.md"] = 200, {}, f"{typed.url}/sum.onnx\n{REPORT}".encode()
        assert f"leads to {server.url}" in refused(f"{typed.url}/r.md")
        assert f"leads to {server.url}" in refused(f"{typed.url}/sum.onnx")
    Path("command.txt").write_text(f"migraphx-driver compile {server.url}/sum.onnx\n")
    refused("command.txt")
    assert not server.requests
    assert added(linking(""), "--model", f"{server.url}/sum.onnx")["untrusted"]
    invoke("case", "check", "new")
    assert len(server.requests) == 1


def test_the_address_that_is_connected_to_decides(server, names):
    names["models.example"] = [PUBLIC, "127.0.0.1"]
    said = refused(linking(f"http://models.example:{server.server_port}/sum.onnx"))
    assert "127.0.0.1 is on this machine" in said and not server.requests


def test_a_proxy_on_this_machine_serves_public_names_only(server, names, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.url)
    good, moved = "http://models.example/sum.onnx", "http://moved.example/sum.onnx"
    server.pages[good] = server.pages["/sum.onnx"]
    server.pages[moved] = 302, {"Location": f"{server.url}/sum.onnx"}, b""
    assert added(linking(good))["files"] == ["sum.onnx"]
    for url in (moved, "http://nas/sum.onnx", "http://a.internal/sum.onnx"):
        assert "Give --trust" in refused(linking(url))
    assert [path for path, _ in server.requests] == [good, moved]


def test_the_url_of_an_imported_case_needs_consent(server, tmp_path, monkeypatch):
    checksum = hashlib.sha256(server.model).hexdigest()
    file = f"{{ url = '{server.url}/sum.onnx', sha256 = '{checksum}' }}"
    invoke(
        "case", "export", write_case(tmp_path / "k", f"[host]\nkind='driver'\nfiles.model={file}")
    )
    monkeypatch.setenv("MGX_BISECT_HOME", str(tmp_path / "other"))
    server.requests.clear()
    assert "Give --trust" in refused("k.tar.gz")
    assert not server.requests
    assert added("k.tar.gz", "--trust")["untrusted"]
