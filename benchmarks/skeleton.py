"""A repository with the shape of MIGraphX's history: its graph, dates, tags and changed paths.

Each file holds a token that changes when the real file does. The Dockerfile also names the ROCm
version, requirements.txt the rocMLIR pin, and each message the real commit, as `Upstream: <sha>`.
"""

import gzip
import json
from pathlib import Path

from mgx_bisect.git import import_history

DATA = Path(__file__).with_name("data")


def history():
    with gzip.open(DATA / "history.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


def _data(text):
    return f"data {len(text.encode())}\n{text}\n"


def _file(commit, path, token):
    if token is None:
        return f"D {path}\n"
    content = f"# {token}\n"
    if path == "Dockerfile" and commit.get("rocm"):
        content += f"# rocm/apt/{commit['rocm']}/\n"
    if path == "requirements.txt" and commit.get("rocmlir"):
        content += f"ROCm/rocMLIR@{commit['rocmlir']}\n"
    return f"M 100644 inline {path}\n{_data(content)}"


def make(folder: Path) -> Path:
    commits = history()
    mark = {commit["id"]: f":{number}" for number, commit in enumerate(commits, 1)}
    stream = []
    for commit in commits:
        sha, who = commit["id"], f"Skeleton <skeleton@example.invalid> {commit['time']} +0000"
        subject = f"Change {sha[:10]}" + (f" (#{commit['pr']})" if commit["pr"] else "")
        stream += ["reset refs/skeleton\n", f"commit refs/skeleton\nmark {mark[sha]}\n"]
        stream += [f"committer {who}\n", _data(f"{subject}\n\nUpstream: {sha}\n")]
        stream += [f"from {mark[parent]}\n" for parent in commit["parents"][:1]]
        stream += [f"merge {mark[parent]}\n" for parent in commit["parents"][1:]]
        stream += [_file(commit, *change) for change in commit["changes"].items()]
        for tag in commit.get("tags", ()):
            stream += [f"tag {tag}\nfrom {mark[sha]}\ntagger {who}\n", _data(tag)]
        if "branch" in commit:
            stream += [f"reset refs/heads/{commit['branch']}\nfrom {mark[sha]}\n"]
    import_history(folder / "skeleton.git", "".join(stream).encode(), "develop")
    return folder / "skeleton.git"
