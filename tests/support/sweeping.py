"""A repository that gains commits between sweeps, for the tests of sweeps to share."""

import json

from mgx_bisect import find_culprit
from mgx_bisect.lab.local import LocalLab
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.sweep.run import sweep
from mgx_bisect.sweep.settings import SweepSettings
from support import write_case

# A commit's file `state` says what it does. "flaky-N" fails once in N runs.
_CHECK = """
state=$(cat {file})
echo "$MGX_COMMIT" >> "$COUNTERS/runs"
case $state in
pass) echo fine ;;
skip) exit 125 ;;
flaky-*)
    [ $(($(wc -l < "$COUNTERS/runs") % ${{state#flaky-}})) != 0 ] && exit 0
    echo "error: the race was lost again"; exit 1 ;;
*) echo "error: the $state goes wrong, by 0.$(cat n) in process $$"; exit 1 ;;
esac
"""
_BUILD = """
echo "$MGX_COMMIT" >> "$COUNTERS/builds"
if [ -e broken ]; then echo "main.cpp:1: error: expected a semicolon"; exit 1; fi
cp state built
"""


def table(**values):
    return "".join(f"{name} = {json.dumps(value)}\n" for name, value in values.items() if value)


class Nights:
    def __init__(self, repo, home, folder):
        self.repo, self.home, self.folder = repo, home, folder
        self.cases = folder / "cases"
        # Without its work tree, whose untracked files and submodules every probe would look at.
        self.location = str(repo.path / ".git")
        self.case("conv")

    def case(self, name, file="built", before="", **more):
        """It expects the failure "layout", since learning a signature takes twice the runs."""
        more = {"expect": "layout goes wrong"} | more
        form = table(kind="shell", build=_BUILD, command=before + _CHECK.format(file=file), **more)
        env = table(COUNTERS=str(self.folder))
        write_case(self.cases / name, f"[host]\n{form}[host.env]\n{env}")

    def add(self, *states):
        return self.repo.states(states)

    def break_build(self):
        return self.repo.commit({"broken": ""})

    def mend_build(self):
        return self.repo.commit({"broken": None})

    def count(self, what):
        path = self.folder / what
        return path.read_text().split() if path.exists() else []

    @property
    def flags(self):
        return ["--repo", self.location, "--cases", self.cases, "--builder", "local"]

    def find_culprit(self, **ends):
        return find_culprit(self.cases / "conv", repo=self.location, builder="local", **ends)

    def sweep(self, lab=LocalLab, **settings):
        usual = {"repo": self.location, "cases": str(self.cases), "builder": "local"}
        return sweep(
            SweepSettings(**usual | {"branches": "develop"} | settings),
            Workspace(self.home, make_lab=lab),
        )


def told(summary):
    return [(change.kind, change.culprit) for change in summary.changes]


def states(summary):
    return {case.label: case.state for case in summary.branches[0].cases}
