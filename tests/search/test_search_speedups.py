"""What a search does to save time, and its estimate. Git is real, and builds are only charged."""

import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support import Repo, write_case

from mgx_bisect.bisect.observations import KERNELS, Observation, Stage
from mgx_bisect.builders.profile import Profile
from mgx_bisect.cli.plan import show_plan
from mgx_bisect.errors import BrokenEnvironmentError, CancelledError, MissingImageError
from mgx_bisect.lab.local import LocalLab
from mgx_bisect.lab.watcher import Watcher
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.migraphx.build.coverage import LINES
from mgx_bisect.options import Settings
from mgx_bisect.reports.formats import render
from mgx_bisect.run.culprit_search import run
from mgx_bisect.run.dry_run import dry_run
from mgx_bisect.store.database import Store

LAST, CULPRIT = 40, 27
COLD, WHOLE, FIXED = 100, 400, 2  # seconds


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Commit n rewrites line n of one file."""
    repo = Repo(tmp_path_factory.mktemp("history") / "repo")
    commits = []
    for n in range(LAST + 1):
        lines = (f"{i} {'new' if i < n else 'old'}\n" for i in range(LAST))
        rocm = f"deb http://amd/rocm/apt/{'6.4' if n > 10 else '6.3'}/ jammy\n"
        commits.append(repo.commit({"src/a.cpp": "".join(lines), "Dockerfile": rocm}))
    return repo, commits


@dataclass
class Record(Watcher):
    ran: list | Exception = field(default_factory=lambda: [CULPRIT])
    probes: list = field(default_factory=list)  # each one's position, and whether it was exact
    early: list = field(default_factory=list)  # each early build's position and context
    interrupted: list = field(default_factory=list)  # those that were stopped as they configured
    recordings: int = 0
    said: list = field(default_factory=list)
    estimates: list = field(default_factory=list)  # each with the seconds spent before it
    seconds: float = 0
    new_rocm_from: int = 0  # the first commit that ROCm 6.4 builds
    unready: Exception | None = None
    culprit: int = CULPRIT
    needs_kernels: int | None = None  # a commit that fails only if its kernels are compiled
    falls_back: int | None = None  # a commit that no slice serves
    good_runs: int = 1000  # at the bad end, after which the case cannot be tested there
    kinds: list = field(default_factory=list)  # each probe's position and kind of build

    def say(self, message):
        self.said.append(message)

    def estimated(self, estimate):
        self.estimates.append((self.seconds, estimate))

    @property
    def built(self):
        return list(dict.fromkeys(at for at, _ in self.probes))


class Charged(LocalLab):
    """Builds nothing, and charges the record what each build would cost."""

    def __init__(self, record, commits, without, home, repository):
        super().__init__(home, repository)
        self.record, self.commits, self.without = record, commits, without

    def identity(self, toolchain, context):
        if self.record.unready:
            raise self.record.unready
        return f"compiler {toolchain.rocm}"

    def profile(self, probe):
        known = {"inputs": {"a": ["src/a.cpp"]}, "seconds": {"a": 1, "b": 99}}
        known["inputs"]["b"] = ["src/b.cpp"]
        return Profile(**known) if self.record.probes else Profile()

    def observe(self, probe, context):
        record = self.record
        at, attachment = self.commits.index(probe.spec.commit), b""
        assert probe.line_tables == (at == LAST and "coverage" not in self.without)
        if probe.coverage:
            record.recordings += 1
            if isinstance(record.ran, Exception):
                raise record.ran
            attachment = LINES.dump_json({"a.cpp": record.ran})
        warm = any(exact == probe.exact for _, exact in record.probes)
        seconds = (FIXED + 1) * ((at, probe.exact) not in record.probes)
        seconds += (WHOLE if probe.exact else COLD) * (not warm)
        record.probes.append((at, probe.exact))
        record.seconds += seconds
        skips = probe.case.virtual and not (probe.exact or probe.kernels)
        fails = at >= record.culprit or (at == record.needs_kernels and not skips)
        outcome = (1, "boom") if fails else (0, "ok")
        if at == LAST and record.probes.count((at, False)) > record.good_runs:
            outcome = (125, "cannot")
        kind = ("trimmed" if probe.trimmed else "full") if probe.exact else "slice"
        made = {"build": kind, "compiled": 7 if seconds else 0}
        if at == record.falls_back:
            made |= {"build": "full", "fallback": "the moon is full"}
        made["facts"] = dict([KERNELS]) if skips else {}
        record.kinds.append((at, made["build"]))
        stage = Stage.RUN
        if at < record.new_rocm_from and probe.spec.toolchain.rocm == "6.4":
            stage, outcome = Stage.BUILD, (1, "error: too old")
        costs = {"build_seconds": seconds, "attachment": attachment, "exact": probe.exact}
        return Observation(probe.spec.commit, stage, *outcome, **costs, **made)

    def builder(self, spec, context):
        return self

    @contextmanager
    def ahead_of(self, probe, context):
        spec = probe.spec
        assert probe.trimmed
        self.record.early.append((self.commits.index(spec.commit), context))
        with context.finishing:
            if context.cancel.wait(0.05):
                self.record.interrupted.append(self.commits.index(spec.commit))
        context.progress("compiling 1/9")
        context.cancel.wait(60)
        raise CancelledError
        yield


@pytest.fixture
def search(home, history, tmp_path, monkeypatch):
    repo, commits = history
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2**50))
    monkeypatch.delenv("MGX_BISECT_COMPILE_JOBS", raising=False)
    form = 'kind = "cpp"\nprogram = "repro.cpp"\nexpect = "boom"\n'
    ends = {"good": commits[0], "bad": commits[-1], "builder": "local", "confidence": 0.5}

    def search(record, without="", how=run, **more):
        monkeypatch.setenv("MGX_BISECT_WITHOUT", without)
        toml = f"[{'gpu' if 'gpu' in more else 'host'}]\n{form}"
        case = write_case(tmp_path / "case", toml, repro_cpp="int main() {}\n")
        settings = Settings(case=str(case), repo=str(repo), **ends | more)
        result = how(settings, Workspace(home, record, partial(Charged, record, commits, without)))
        first = record.needs_kernels or record.culprit
        assert how is dry_run or first > LAST or result.culprit == commits[first], record.said
        return result

    return search


def test_the_lines_that_ran_lead_to_the_culprit_and_are_recorded_once(search):
    search(guessed := Record())
    search(plain := Record(), without="coverage", fresh=True)
    assert (guessed.recordings, plain.recordings) == (1, 0)
    assert len(guessed.built) <= 4 < len(plain.built)
    assert any("lines from 1 commit " in each for each in guessed.said)
    search(again := Record(), fresh=True)
    assert (again.recordings, again.built) == (0, guessed.built)


@pytest.mark.parametrize("ran", [[3], [], BrokenEnvironmentError("readelf was not found.")])
def test_a_wrong_or_failed_guess_leaves_the_answer_alone(search, ran):
    search(record := Record(ran))
    assert record.recordings == 1
    assert any("readelf" in each for each in record.said) == isinstance(ran, Exception)


def test_each_speedup_can_be_turned_off(search):
    result = search(fast := Record())
    search(plain := Record(), without="late-good-end, early-build", fresh=True)
    assert 0 not in fast.built and any("was not tested" in note for note in result.notes)
    assert plain.built[:2] == [LAST, 0]
    assert fast.early and not plain.early
    with pytest.raises(BrokenEnvironmentError, match="names 'late', which is none of"):
        search(Record(), without="late")


@pytest.mark.parametrize(("new_rocm_from", "held"), [(0, "6.4"), (CULPRIT, "6.3")])
def test_a_rocm_is_tried_on_the_good_end_only_if_the_range_gives_cause(search, new_rocm_from, held):
    result = search(record := Record(new_rocm_from=new_rocm_from), gpu="virtual", builder="docker")
    assert f"Every commit was built with ROCm {held}." in result.notes
    assert (0 in record.built) == (held == "6.3")


def test_the_early_build_is_in_the_background_and_ends_with_the_search(search):
    threads = threading.active_count()
    search(record := Record())
    assert [at for at, _ in record.early] == [LAST // 2 - 1, CULPRIT]
    assert all(context.background and context.cancel.is_set() for _, context in record.early)
    assert CULPRIT not in record.interrupted
    assert threading.active_count() <= threads
    search(quick := Record(), quick=True, fresh=True)
    assert not quick.early


def test_a_fall_back_shows_in_the_result_the_json_and_the_log(search, history, home):
    result = search(Record(falls_back=LAST))
    bad = json.loads(result.model_dump_json())["probes"][0]
    assert (bad["build"], bad["compiled"], bad["fallback"]) == ("full", 7, "the moon is full")
    shown = render(result, Store(home), "terminal")
    assert f"{history[1][LAST][:10]} got a full build, which is slower, since the moon is" in shown
    assert re.search(rf"Compiled +{sum(p.compiled for p in result.probes)} sources", shown)
    log = (Path(result.logs) / "probes.log").read_text()
    assert "full build since the moon is full, 7 sources compiled" in log.splitlines()[0]


def test_only_a_failure_is_confirmed_on_trimmed_builds(search):
    search(found := Record())
    assert {kind for _, kind in found.kinds} == {"slice", "trimmed"}
    result = search(passing := Record(culprit=LAST + 1), fresh=True)
    assert result.status == "not-reproduced" and passing.kinds[-1] == (LAST, "full")


@pytest.mark.parametrize("needs_kernels", [None, CULPRIT - 1])
def test_quick_stays_on_slices_and_still_compiles_the_kernels_of_its_answer(search, needs_kernels):
    record = Record(needs_kernels=needs_kernels)
    result = search(record, gpu="virtual", builder="docker", rocm="6.4", quick=True)
    assert result.provisional and {kind for _, kind in record.kinds} == {"slice"}


def test_failures_on_a_slice_spare_the_confirming_build_some_reruns(search):
    result = search(record := Record(), confidence=0.999)
    assert result.confidence > 0.999
    after = record.kinds[record.kinds.index((CULPRIT - 1, "trimmed")) :]
    passes, failures = after.count((CULPRIT - 1, "trimmed")), after.count((LAST, "slice"))
    # With no more failures than the search had seen, it takes over 20 passes to be as sure.
    assert failures and passes + failures < 18
    search(record := Record(good_runs=5), confidence=0.999, fresh=True)
    assert record.kinds.count((LAST, "slice")) == 6


def test_the_estimate_comes_before_any_build_and_is_corrected(search):
    search(record := Record())
    spent, first = record.estimates[0]
    assert spent == 0 and 0 < first.provisional_seconds < first.seconds and first.disk_bytes
    # The history has one source, so only a timed probe can show what a build takes.
    assert first.seconds < COLD
    spent, later = next(each for each in record.estimates if each[0])
    assert 0.5 < (spent + later.provisional_seconds) / (record.seconds - WHOLE) < 2
    assert record.estimates[-1][1].seconds == 0


def test_a_dry_run_says_what_a_search_would_take_or_why_it_cannot_run(search, history, capsys):
    def printed(record):
        show_plan(search(record, how=dry_run), as_json=False)
        assert not record.probes
        return capsys.readouterr().out

    assert " to a provisional answer), " in (cold := printed(Record())) and "answer," not in cold
    assert "That leaves out the image." in printed(Record(unready=MissingImageError()))
    stopped = printed(Record(unready=BrokenEnvironmentError("No AMD GPU was found.")))
    assert "cannot run here. No AMD GPU" in stopped and "Estimate" not in stopped
    search(Record(), quick=True)
    known = printed(Record())
    assert f"which a search checks again: {history[1][CULPRIT][:10]}" in known
    assert "Estimate: about 2 probes" in known
