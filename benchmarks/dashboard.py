"""How long the dashboard of 200 cases over 1,000 sweeps takes to write, and to open in Chromium.

    python benchmarks/dashboard.py [--keep FOLDER]

The history is generated: most cases change about ten times, and one in twenty changes at every
sweep. Each bisected change has a run of 12 probes, with 20 kB of output each.
"""

import argparse
import hashlib
import random
import shutil
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from playwright.sync_api import sync_playwright

from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.home import Home
from mgx_bisect.reports.dashboard import write_dashboard
from mgx_bisect.store.database import Store
from mgx_bisect.store.result import CommitInfo, Probe, Result
from mgx_bisect.store.sweep_records import CaseRecord, StretchStart
from mgx_bisect.store.sweep_status import Head, Origin, Outcome, Release, Sweep

CASES, SWEEPS, CHANGES = 200, 1000, 10
START, DAY = 1_700_000_000, 86_400
PLACE = ("https://github.com/example/project", "develop")
NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def head(day):
    commit, moment = hashlib.sha1(str(day).encode()).hexdigest(), START + day * DAY
    date = datetime.fromtimestamp(moment, UTC).isoformat()
    return Head(commit=commit, time=moment, date=date, subject=f"Change (#{day})")


def add_run(store, name, at, log):
    probes = [
        Probe(commit=head(n).commit, verdict="good", position=n, observation=log) for n in range(12)
    ]
    with store.new_run(name) as number:
        details = {at.commit: CommitInfo(author="Generator", date=at.date, subject=at.subject)}
        answer = {"status": "found", "direction": "break", "culprit": at.commit, "summary": ""}
        about = {"case": name, "target": "host", "span": 12, "commits": details}
        store.save(Result(run=number, probes=probes, **answer, **about))
    return number


def generate(store):
    rng, heads = random.Random(0), [head(day) for day in range(SWEEPS)]
    output = "".join(f"pass {n}: 0.{n} ms\n" for n in range(1100))
    log = store.add("", Observation("", Stage.RUN, 0, output)).id
    store.save_sweep(Sweep(number=SWEEPS, started=heads[-1].time, ended=heads[-1].time))
    for each in heads:
        store.add_head(*PLACE, each)
    tagged = enumerate(heads[20::45])
    releases = [Release(tag=f"rocm-{n}.0.0", commit=h.commit, date=h.date) for n, h in tagged]
    store.save_releases(PLACE[0], releases)
    rarer = [Outcome.FAILING] * 4 + [Outcome.FLAKY, Outcome.UNBUILDABLE]
    for case in range(CASES):
        name, restless = f"case-{case:03}", case % 20 == 19
        days = range(SWEEPS) if restless else [0, *sorted(rng.sample(range(1, SWEEPS), CHANGES))]
        marks = []
        for n, day in enumerate(days):
            run = add_run(store, name, heads[day], log) if n and not restless else None
            outcome = rng.choice(rarer) if n % 2 else Outcome.PASSING
            culprit = heads[day].commit if run else None
            marks.append(
                StretchStart(time=heads[day].time, outcome=outcome, culprit=culprit, run=run)
            )
        where = {"repository": PLACE[0], "branch": PLACE[1], "case": name, "target": "host"}
        now = {"head": heads[-1].commit, "time": heads[-1].time, "outcome": outcome}
        origin = Origin(since=marks[-1].time, culprit=culprit, run=run)
        store.save_case_record(CaseRecord(**where, **now, folder="", origin=origin, marks=marks))


def measure(what, action):
    began, cpu = time.perf_counter(), time.process_time()
    value = action()
    print(f"{what}: {time.perf_counter() - began:.2f} s ({time.process_time() - cpu:.2f} s CPU)")
    return value


def browse(index):
    with sync_playwright() as playwright:
        executable = shutil.which("chromium") or shutil.which("google-chrome")
        page = playwright.chromium.launch(executable_path=executable).new_page()
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def busy():
            metrics = tools.send("Performance.getMetrics")["metrics"]
            return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

        for what, action in {
            "open": lambda: page.goto(index.as_uri()),
            "search": lambda: page.fill("[name=text]", "case-1"),
            "clear the search": lambda: page.fill("[name=text]", ""),
            "show the last 30": lambda: page.select_option("[name=window]", "30"),
            "scroll to the end": lambda: page.evaluate("scrollTo(0, 1e6)"),
        }.items():
            began, cpu = time.perf_counter(), busy()
            action()
            page.evaluate(NEXT_FRAME)
            took = f"{time.perf_counter() - began:.2f} s to the next frame"
            print(f"Chromium, {what}: {took} ({busy() - cpu:.2f} s CPU on the page's thread)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="an empty folder to leave the home in")
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(Home.at(parser.parse_args().keep or Path(scratch)))
        generate(store)
        print(f"{CASES} cases, {SWEEPS:,} sweeps, {len(store.runs()):,} runs")
        measure("dashboard and every run's page, from nothing", lambda: write_dashboard(store))
        index = measure("dashboard, as a sweep writes it", lambda: write_dashboard(store))
        print(f"index.html: {index.stat().st_size / 1e6:.1f} MB")
        browse(index)


if __name__ == "__main__":
    main()
