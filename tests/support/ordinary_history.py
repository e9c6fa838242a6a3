"""Draws the history of a small Python project: one planted bug, amid everyday changes."""

import random
import sys
from dataclasses import dataclass, replace

STYLES = ("unittest", "traceback", "message")


@dataclass(frozen=True)
class Project:
    style: str
    broken: bool = False
    misconfigured: bool = False  # another bug, which strikes first
    module: str = "calc"
    function: str = "total"
    parameters: tuple[str, str] = ("a", "b")
    spelled_out: bool = False
    extracted: bool = False
    test: str = "test_total"
    suite: str = "test_calc"
    more_tests: int = 0
    comments: int = 0
    logs: int = 0
    message: str = "the sum is off"
    version: int = 1

    def source(self):
        a, b = self.parameters
        sum_ = f"{a} {'-' if self.broken else '+'} {b}"
        if self.spelled_out:
            sum_ = f"operator.{'sub' if self.broken else 'add'}({a}, {b})"
        body = f"    return {sum_}\n"
        if self.extracted:
            body = f"    return _combine({a}, {b})\n\n\ndef _combine({a}, {b}):\n{body}"
        return f"import operator\n\n\ndef {self.function}({a}, {b}):\n{body}"

    def checks(self):
        call = f"{self.module}.{self.function}(2, wanted.SECOND)"
        head = f"import {self.module}, settings, wanted\n" + "# A remark.\n" * self.comments
        head += f"print('Version 0.{self.version}', flush=True)\n"
        head += "".join(f"print('Loading part {'x' * i}', flush=True)\n" for i in range(self.logs))
        head += "settings.load()\n"
        if self.style == "traceback":
            return f"{head}def {self.test}():\n    return {{5: 1}}[{call}]\n{self.test}()\n"
        if self.style == "message":
            return f"{head}if {call} != 5:\n    raise SystemExit('{self.message}')\n"
        names = [self.test, *(f"test_more_{i}" for i in range(self.more_tests))]
        check = f"self.assertEqual({call}, 5, '{self.message}')"
        tests = "".join(f"    def {name}(self):\n        {check}\n" for name in names)
        return f"{head}import unittest\nclass T(unittest.TestCase):\n{tests}unittest.main()\n"

    def files(self):
        files = {"calc.py": '"""Arithmetic."""\n', f"{self.module}.py": self.source()}
        key = "prot" if self.misconfigured else "port"
        return files | {
            f"{self.suite}.py": self.checks(),
            "settings.py": f"def load():\n    return {{'port': 80}}['{key}']\n",
            "wanted.py": "SECOND = 3\n",
            "check": f"exec {sys.executable} -BS {self.suite}.py\n",
        }


EVERYDAY_CHANGES = [
    lambda p: replace(p, module=f"{p.module}_moved"),
    lambda p: replace(p, function=f"{p.function}_of"),
    lambda p: replace(p, parameters=tuple(f"{name}x" for name in p.parameters)),
    lambda p: replace(p, spelled_out=True),
    lambda p: replace(p, extracted=True),
    lambda p: replace(p, test=f"{p.test}_again"),
    lambda p: replace(p, suite=f"{p.suite}_moved"),
    lambda p: replace(p, more_tests=p.more_tests + 1),
    lambda p: replace(p, comments=p.comments + 1),
    lambda p: replace(p, logs=p.logs + 1),
    lambda p: replace(p, message=f"{p.message} indeed"),
    lambda p: replace(p, version=p.version + 1),
]


def draw(seed, repo, length=14):
    """Commits the history. Returns its commits and the culprit."""
    rng = random.Random(seed)
    project, culprit = Project(rng.choice(STYLES)), rng.randrange(1, length)
    changes = dict(
        zip(rng.sample(range(1, length), 4), rng.choices(EVERYDAY_CHANGES, k=4), strict=True)
    )
    start = rng.randrange(1, length - 1)
    other_bug = range(start, rng.randrange(start + 1, length)) if rng.random() < 0.4 else ()
    commits, files = [], {}
    for i in range(length):
        project = changes.get(i, replace)(project)
        project = replace(project, broken=i >= culprit, misconfigured=i in other_bug)
        gone, files = files.keys() - project.files().keys(), project.files()
        commits.append(repo.commit(dict.fromkeys(gone) | files | {"counter": f"{i}\n"}))
    return commits, commits[culprit]


def leave_work_undone(seed, repo):
    """Returns the command, which now needs something that is not committed."""
    rng = random.Random(seed)
    kind = rng.choice(["clean", "edited", "staged", "untracked"])
    if kind == "clean":
        return "sh check"
    if kind == "edited":
        (repo.path / "wanted.py").write_text("SECOND = 3\n# Checked.\n")
        return "grep -q Checked wanted.py || exit 0; sh check"
    (repo.path / "repro").write_text("sh check\n")
    if kind == "staged":
        repo.git("add", "repro")
    return "sh repro"
