"""Results and boards of each shape that a report must handle."""

import hashlib

from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.bisect.reasons import Reason
from mgx_bisect.options import Settings
from mgx_bisect.store.affected import Fix, Ref
from mgx_bisect.store.explanation import HunkInfo, Hunks, Revert
from mgx_bisect.store.result import (
    CommitInfo,
    Evidence,
    Probe,
    Reduced,
    ReducedNode,
    Result,
    Revision,
    Section,
)
from mgx_bisect.store.sweep_records import CaseRecord, StretchStart
from mgx_bisect.store.sweep_status import (
    AffectedCase,
    Change,
    Head,
    Origin,
    Problem,
    Release,
    Sweep,
)

WEB = "https://github.com/example/project"
FAILURE = "what(): reshape: Shapes are not in standard layout"
HOSTILE = (
    "</title></pre></script><img src=x onerror=alert(1)><script>alert(2)</script> \" onclick='x' "
    "[bold red]rich[/nope] \x1b[31m\x1b]0;title\x07\x00\x08\x9b\ufffe\u202e ]]> &amp; {{ 7*7 }} "
    "@octocat #12 GH-13 ``` ~~~~ `tick **bold** [link](https://evil.example) www.evil.example "
    "</details> <!-- | :tada: \\ 終"
)


def sha(number):
    return hashlib.sha1(str(number).encode()).hexdigest()


def info(number, text=None):
    return CommitInfo(
        author=text or "Generator",
        date="2025-04-29T09:00:00Z",
        subject=text or f"Change the layout of operator {number} (#{number})",
        url=f"{WEB}/commit/{sha(number)}",
        pull_request=number,
        pull_request_url=f"{WEB}/pull/{number}",
    )


def save(store, verdicts, ends, text=None, log=None, values=None, **fields):
    """A stored run over positions 0 to 1,000. A negative position is a commit off the line."""
    probes, outputs, low, high = [], {}, 0, 1000
    for at, verdict in verdicts.items():
        good = verdict == "good"
        outputs[at] = f"{text}\n{text}" if text else "ok" if good else f"compiling\n{FAILURE}"
        seen = store.add(
            "", Observation(sha(at), Stage.RUN, 0 if good else 134, log or outputs[at])
        )
        if low < at < high:
            low, high = (at if good else low), (at if verdict == "bad" else high)
        probe = Probe(
            commit=sha(at),
            verdict=verdict,
            reason="" if good else text or FAILURE,
            purpose="bisect",
            value=values and values(at),
            build_seconds=95,
            run_seconds=4,
            position=at if at >= 0 else None,
            bracket=(low, high),
            observation=seen.id,
        )
        probes.append(probe)
    evidence = [
        Evidence(label="commit", commit=sha(n), verdict=verdicts[n], ending="exit 0", output=o)
        for n in ends
        for o in [log or outputs[n]]
    ]
    with store.new_run(text or "reshape") as run:
        common = {
            "run": run,
            "direction": "break",
            "case": text or "reshape",
            "target": "host",
            "signature": text or "output that matches /standard layout/",
            "probes": probes,
            "evidence": evidence,
            "span": 1000,
            "commits": {sha(at): info(at, text) for at in [*verdicts, *range(400, 600)]},
            "revisions": {
                "good": Revision(given=text or "rocm-6.3.0", commit=sha(0), how="tag"),
                "bad": Revision(given=sha(1000), commit=sha(1000), how="sha"),
            },
            "repository": text or WEB,
            "environment": {text or "builder": text or "docker"},
            "started": 1_750_000_000,
            "seconds": 100 * len(probes),
            "repeat": text or "mgx-bisect run reshape",
        }
        store.save(Result(**common | fields))
    return store.result(run)


def found(store, **more):
    verdicts = {1000: "bad", 0: "good", 500: "build-failed", 510: "good", 750: "bad", -1: "good"}
    verdicts |= {630: "different-failure", 620: "bad", 565: "good", 566: "bad"}
    answer = {
        "status": "found",
        "culprit": sha(566),
        "parent": sha(565),
        "candidates": [sha(566)],
        "confidence": 0.99999,
        "changed_files": [more.get("text") or "src/reshape.cpp"],
        "summary": f"{sha(566)[:10]} is the commit that broke it.",
    }
    return save(store, verdicts, (566, 565), **answer | more)


def ambiguous(store, text=None, **more):
    verdicts = {1000: "bad", 0: "good", **dict.fromkeys(range(410, 600, 10), "build-failed")}
    why = {sha(at): text or "not probed" for at in range(400, 600)}
    answer = {"status": "ambiguous", "candidates": list(why), "why_candidate": why}
    answer["summary"] = "One of 200 commits broke it. No probe could say which."
    return save(store, verdicts | {399: "good", 599: "bad"}, (599, 399), text, **answer | more)


def no_good(store):
    summary = f"No good commit was found. The oldest seen to fail is {sha(0)[:10]}."
    answer = {"status": "no-good", "oldest_failing": sha(0), "summary": summary, "revisions": {}}
    return save(store, dict.fromkeys((1000, 968, 872, 488, 0), "bad"), (0,), **answer)


def not_reproduced(store):
    summary = "Not reproduced. The bad end passes."
    return save(store, {1000: "good"}, (1000,), status="not-reproduced", summary=summary, span=0)


def explained(text):
    return [Section(title=text, text=f"{text}\n{text}", code=f"@@ pass @@\n-{text}\n+{text}\n````")]


def past_the_commit(text=None):
    """The fields that `--explain`, `--reduce` and `--find-fix` fill in."""
    diff = f"@@ -9 +9 @@\n-{text or 'lens()'}\n+{text or 'ndim()'}"
    hunk = HunkInfo(path=text or "src/fuse.cpp", line=9, diff=diff)
    model = text or "y = Add(x, b)\n"
    nodes = [ReducedNode(name=name, operator="input", shape=text or "float[2]") for name in "xb"]
    nodes += [ReducedNode(name="y", operator=text or "Add", inputs=["x", "b"])]
    files = {"model.onnxtxt": model}
    ref = {"commit": sha(1), "holds_culprit": True, "by": sha(2)}
    untested = ref | {"status": "contains-culprit", "affected": False, "tested": False}
    tested = ref | {"status": "affected", "affected": True, "tested": True}
    return {
        "hunks": Hunks(needed=[hunk], total=7, others=[[hunk]]),
        "revert": Revert(commit=sha(1000), patch=f"{diff}\n", file="/tmp/revert.patch"),
        "reduced": Reduced(
            case="small", summary=text or "", listing=model, test=model, nodes=nodes, files=files
        ),
        "releases": [Ref(name=text or "rocm-7.1.0", basis="backport", **untested)],
        "branches": [Ref(name=text or "develop", basis="culprit", **tested)],
        "fix": Fix(status="still-fails", branch="develop", head=sha(1), summary=text or "No."),
    }


def hostile(store):
    more = {"settings": Settings(case=HOSTILE), **past_the_commit(HOSTILE)}
    return found(store, text=HOSTILE, notes=[HOSTILE], sections=explained(HOSTILE), **more)


RESULTS = {
    "break": found,
    "fix": lambda store: found(store, direction="fix"),
    "unsure": lambda store: found(
        store,
        provisional=True,
        failure_rate=0.2,
        notes=["This rests on partial builds.", Reason.GOOD_END_NOT_NEEDED(end=sha(0))],
    ),
    "speed": lambda store: found(
        store,
        values=lambda at: 10 + at % 7 / 20 + 3 * (at > 565),
        sections=explained("fuse_reduce"),
    ),
    "whole": lambda store: found(store, **past_the_commit()),
    "ambiguous": ambiguous,
    "no-good": no_good,
    "not-reproduced": not_reproduced,
    "hostile": hostile,
    "hostile-ambiguous": lambda store: ambiguous(store, HOSTILE, summary=HOSTILE),
}


def swept(store, text=None):
    """Two branches swept 40 times. The last sweep found that `reshape` broke on the first."""
    run = found(store, text=text).run
    problems = [Problem(message=text, exit_code=3)] if text else []
    store.save_sweep(
        Sweep(number=40, started=1_750_000_000, ended=1_750_000_060, problems=problems)
    )
    dates = [f"2025-{1 + day // 28:02}-{1 + day % 28:02}T09:00:00Z" for day in range(40)]
    tags = {text or "rocm-7.0.0": 5, "rocm-7.1.0": 25}
    store.save_releases(
        WEB, [Release(tag=t, commit=sha(t), date=dates[n]) for t, n in tags.items()]
    )
    stories = {
        (text or "reshape", ""): {0: "passing", 39: "failing"},
        ("concat", ""): {0: "failing", 12: "failing", 20: "passing"},
        ("stride", text or "gfx942"): {0: "passing", 8: "unbuildable", 11: "passing", 30: "flaky"},
    }
    for branch in (text or "develop", "release"):
        for day, date in enumerate(dates):
            store.add_head(
                WEB, branch, Head(commit=sha(day), time=day, date=date, subject=text or "")
            )
        for (case, arch), story in stories.items():
            subject = {"case": case, "arch": arch, "target": "gpu" if arch else "host"}
            place, outcome = {"repository": WEB, "branch": branch}, story[max(story)]
            broke = outcome == "failing" and branch != "release"
            cause = {"culprit": sha(566), "commit": info(566, text)}
            reason = "" if outcome == "passing" else text or FAILURE
            record = CaseRecord(
                **subject | place,
                folder="",
                time=39,
                outcome=outcome,
                reason=reason,
                origin=Origin(since=1_750_000_000, **(cause | {"run": run} if broke else {})),
                marks=[
                    StretchStart(time=n, outcome=o, run=run if n == 39 else None)
                    for n, o in story.items()
                ],
                releases=dict(zip(tags, ("passing", "failing"), strict=True)),
                news="newly-failing" if broke else None,
                news_of=40,
            )
            cases = [AffectedCase(**subject, run=run, reason=reason)]
            change = Change(
                **place | cause, head=sha(39), kind="broke", regression=True, cases=cases
            )
            store.save_case_record(record, [change] if broke else [])
