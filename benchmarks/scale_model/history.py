"""MIGraphX's history, on the model's files, with a planted bug.

A commit rewrites a few lines of each file that the real one changes.
"""

import random

import skeleton

from mgx_bisect.git import import_history
from scale_model import sources as facts
from scale_model.sources import source
from scale_model.tree import FIXED, LINES, LISTS, ROOTS, Tree, lines_that_run

MEAN_REWRITE = 2
# Where release branches leave develop. The version, which names a namespace, changes after each.
_RELEASES = ("f4133647", "206e0fd9", "0fb79b4f", "fe57aff7", "f0a8cf76", "699076e9", "26f7e37f")


def _rewritten(sha, path):
    chance = random.Random(sha + path)
    count = 1 + int(chance.expovariate(1 / MEAN_REWRITE))
    start = chance.randrange(1 - count, LINES)
    return range(max(start, 0), min(start + count, LINES))


class History:
    """The commits between two of MIGraphX's, with both ends' branches."""

    def __init__(self, good, bad):
        everything = skeleton.history()
        by_id = {commit["id"]: commit for commit in everything}

        def ancestors(name):
            found = set()
            waiting = [
                c["id"]
                for c in everything
                if name in (c["id"], c.get("branch"), *c.get("tags", ()))
            ]
            while waiting:
                if (sha := waiting.pop()) not in found:
                    found.add(sha)
                    waiting += by_id[sha]["parents"]
            return [commit for commit in everything if commit["id"] in found]

        of_good, of_bad = ({c["id"]: c for c in ancestors(name)} for name in (good, bad))
        *older, base = (commit for sha, commit in of_good.items() if sha in of_bad)
        self.good, self.bad = list(of_good)[-1], list(of_bad)[-1]
        self.commits = [
            base,
            *(c for c in everything if (c["id"] in of_good) != (c["id"] in of_bad)),
        ]
        self.develop = {commit["id"] for commit in ancestors("develop")}
        tokens = {path: token for c in [*older, base] for path, token in c["changes"].items()}
        self._version = 9 + sum(commit["id"].startswith(_RELEASES) for commit in older)
        self.first = {path for path, token in tokens.items() if token}
        # Every header that a source ever includes is there from the start.
        self.first |= {h for path in facts.EVER if source(path) for h in source(path).headers}
        self._linked = {
            p
            for path in facts.EVER
            if source(path)
            for p in (*source(path).calls, *source(path).links, *source(path).headers)
        }

    def running(self, case):
        """The files whose code a case runs at every commit."""
        sources = facts.reached(ROOTS[case], self.first)
        return sources | {
            h for path in sources for h in facts.headers_run_by(path) if not source(h)
        }

    def candidates(self, case):
        """The commits that could be the culprit, each with a line that it wrote and that runs."""
        running = self.running(case)
        return {
            commit["id"]: (path, lines[0])
            for commit in self.commits[1:]
            for path in sorted(running & commit["changes"].keys())
            if commit["id"] in self.develop
            and (lines := _rewritten(commit["id"], path))[0] < lines_that_run(path)
        }

    def trees(self, culprit, bug, whole=()):
        """Each commit with its tree and changed paths. The culprit rewrites all of `whole`."""
        trees, release = {}, False
        for number, commit in enumerate(self.commits):
            sha = commit["id"]
            parent = trees[commit["parents"][0]] if number else Tree({}, self._version)
            tree = trees[sha] = Tree(
                dict(parent.files), parent.version, bug if sha == culprit else parent.bug
            )
            changes = (
                commit["changes"]
                if number
                else dict.fromkeys(
                    sorted(
                        p for p in self.first if p.startswith(("src/", "cmake/")) or "/" not in p
                    ),
                    True,
                )
            )
            changes = {path: bool(token) or path in self._linked for path, token in changes.items()}
            for path, exists in changes.items():
                if not exists:
                    tree.files.pop(path, None)
                    continue
                lines = list(tree.files.get(path, [number] * LINES))
                for i in (
                    range(LINES) if sha == culprit and path in whole else _rewritten(sha, path)
                ):
                    lines[i] = number
                tree.files[path] = tuple(lines)
            if any(
                source(path) and (path in tree.files) != (path in parent.files) for path in changes
            ):
                changes |= {path: True for path in LISTS if tree.cmake(path) != parent.cmake(path)}
            if release and sha in self.develop and "CMakeLists.txt" in changes:
                tree.version, release = tree.version + 1, False
            release |= sha.startswith(_RELEASES)
            yield commit, tree, changes

    def write(self, path, *planted):
        """Make the repository. Returns each commit's sha there, by its sha in MIGraphX."""
        stream, marks = [], {}

        def add(name, text):
            stream.append(f"M 100644 inline {name}\ndata {len(text)}\n{text}\n")

        for number, (commit, tree, changes) in enumerate(self.trees(*planted)):
            marks[commit["id"]] = number + 1
            branch = {self.good: "good", self.bad: "develop"}.get(commit["id"], "other")
            stream.append(f"commit refs/heads/{branch}\nmark :{number + 1}\n")
            stream.append(
                f"committer Model <model@example.invalid> {commit['time']} +0000\ndata 0\n"
            )
            parents = [marks[sha] for sha in commit["parents"] if number]
            stream += [f"{'merge' if i else 'from'} :{mark}\n" for i, mark in enumerate(parents)]
            for name, exists in changes.items():
                add(name, tree.text(name, number)) if exists else stream.append(f"D {name}\n")
            if not number:
                add("src/include/model.hpp", (FIXED / "model.hpp").read_text())
        shas = import_history(path, "".join(stream).encode(), "develop")
        return {sha: shas[mark] for sha, mark in marks.items()}
