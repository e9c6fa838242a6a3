"""`compare`, whose trials run in threads."""

import os
import signal
import threading

import pytest
from support import write_case

from mgx_bisect.errors import CancelledError
from mgx_bisect.lab.local import LocalLab
from mgx_bisect.lab.watcher import Watcher
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.replays.comparison import Matrix


@pytest.fixture
def compare(repo, home):
    repo.commit()
    for name in ("one", "two"):
        write_case(home.cases / name, f"[host]\nkind = 'shell'\ncommand = 'echo {name}'")
    settings = Settings(repo=str(repo), builder="local", jobs=2)
    return lambda workspace: Matrix(settings, ["HEAD"], (), (), workspace).compare(["one", "two"])


def test_an_interrupt_stops_the_making_of_a_toolchain(compare, home):
    cancelled, both = [], threading.Barrier(2)

    class Slow(LocalLab):
        def identity(self, toolchain, context):
            if both.wait(20) == 0:
                os.kill(os.getpid(), signal.SIGINT)
            cancelled.append(context.cancel.wait(20))
            raise CancelledError

    with pytest.raises(KeyboardInterrupt):
        compare(Workspace(home, make_lab=Slow))
    assert cancelled and all(cancelled)


def test_trials_at_one_commit_have_a_line_of_progress_each(compare, home):
    class Lines(Watcher):
        def working(self, commit, doing):
            if doing and doing.endswith("running"):
                lines.add(commit)

    lines = set()
    compare(Workspace(home, Lines()))
    assert len(lines) == 2
