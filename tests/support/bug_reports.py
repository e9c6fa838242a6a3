"""`case add` on a bug report, and a web server for what it links to."""

import http.server
import json
import threading
from contextlib import contextmanager

from typer.testing import CliRunner

from mgx_bisect.cli import app

COMMAND = "```\nmigraphx-driver compile sum.onnx\n```\n"
THROWN = "```\n  what():  /src/AMDMIGraphX/src/module.cpp:31: insert: Dangling reference\n```\n"
REPORT = COMMAND + THROWN


def invoke(*args, code=0, stdin=None):
    done = CliRunner().invoke(app, list(map(str, args)), stdin, catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


def added(source, *flags):
    """The case as JSON, with its last form as `form`."""
    case = json.loads(invoke("case", "add", "new", source, "--force", "--json", *flags).stdout)
    return case | {"form": list(case["forms"].values())[-1]}


def refused(source, *flags, code=2):
    return invoke("case", "add", "new", source, "--force", *flags, code=code).stderr


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        answer = self.server.pages.get(self.path, (404, {}, {"message": "Not Found"}))
        status, headers, body = answer.pop(0) if isinstance(answer, list) else answer
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """`pages` maps a path to (status, headers, body), or to a list of those to give in turn."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.pages, server.requests = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
