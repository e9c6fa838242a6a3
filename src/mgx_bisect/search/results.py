"""Writes down what a search found, with the evidence."""

import os
import re
import shlex
import time
from collections import defaultdict
from pathlib import Path

from mgx_bisect.bisect import belief
from mgx_bisect.bisect.answers import Conclusion, Direction, Found, NoGood, NotReproduced, Status
from mgx_bisect.bisect.observations import (
    ISOLATED,
    LEFT_IN,
    STALE_FILES,
    Observation,
    Tallies,
    Tally,
    Verdict,
)
from mgx_bisect.bisect.reasons import Reason, reason_of
from mgx_bisect.cases import library
from mgx_bisect.git import Repository
from mgx_bisect.git.revisions import pull_request_of
from mgx_bisect.gpu.choice import device_for
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.migraphx.build import light
from mgx_bisect.search import history_notes
from mgx_bisect.search.affected import list_affected
from mgx_bisect.search.bisection import Bisection, CommitLog
from mgx_bisect.search.build_words import build_words
from mgx_bisect.store.result import (
    CommitInfo,
    Evidence,
    Probe,
    Result,
    Revision,
    Settings,
    WordingChangeInfo,
)
from mgx_bisect.text import count, plain, short

_EXCERPT_LINES = 30
_MOST_DESCRIBED = 1000
_RAN_WITHOUT_THE_BUG = (Verdict.GOOD, Verdict.DIFFERENT_FAILURE)
# Ten or more instructions in a row, which would leave no room for the error.
_PRINTED_PROGRAM = re.compile(r"(?m)^(?:(?:\S*@\d+ = |\S+ = @param:|module: \").*\n+){10,}")


def make_result(
    bisection: Bisection,
    conclusion: Conclusion,
    run: int,
    settings: Settings,
    revisions: dict[str, Revision],
    started: float,
) -> Result:
    experiment, planner = bisection.experiment, bisection.planner
    repository, tallies = experiment.repository, planner.tallies()
    settings = _from_anywhere(settings, experiment)
    probes = _probes(bisection, conclusion, tallies)
    found = conclusion if isinstance(conclusion, Found) else None
    provisional = not planner.is_exact(conclusion.rests_on)
    fails, passes = belief.runs_at_failing_commits({p.commit: tallies[p.commit] for p in probes})
    named = [probe.commit for probe in probes] + list(conclusion.candidates[:_MOST_DESCRIBED])
    shown = [tallies[commit].shown for commit in conclusion.rests_on if commit in tallies]
    result = Result(
        run=run,
        status=conclusion.status,
        direction=conclusion.direction,
        culprit=found.culprit if found else None,
        parent=found.parent if found else None,
        oldest_failing=conclusion.oldest_failing if isinstance(conclusion, NoGood) else None,
        candidates=list(conclusion.candidates),
        probes=probes,
        wording_changes=[
            WordingChangeInfo(commit=c.after, parent=c.before, reworded=c.reworded)
            for c in conclusion.changes
        ],
        confidence=conclusion.confidence,
        failure_rate=fails / (fails + passes) if fails else None,
        provisional=provisional,
        summary=("Provisional: " if provisional else "") + _summary(conclusion),
        case=experiment.case.name,
        target=experiment.case.target,
        virtual_gpu=device_for(experiment.toolchain).virtual_arch,
        sought=planner.oracle.sought,
        signature=planner.oracle.describe(),
        notes=[
            *conclusion.notes,
            *history_notes.of_conclusion(conclusion, repository, settings.first_parent),
            *_notes(bisection, conclusion, tallies, provisional),
            *_fallback_notes(probes),
        ],
        revisions=revisions,
        span=len(bisection.line.commits) - 1,
        commits=commit_details(repository, named),
        why_candidate={} if found else _why_candidates(bisection, conclusion, tallies),
        changed_files=_changed_files(repository, found.culprit) if found else [],
        evidence=_evidence(conclusion, tallies),
        repository=repository.location,
        remote=repository.remote,
        untracked=_untracked(settings, repository, revisions),
        environment={name: fact for each in shown if each for name, fact in each.facts.items()},
        started=started,
        seconds=time.time() - started,
        logs=str(experiment.store.home.data / "runs" / str(run)),
        repeat=repeat_command(settings, revisions),
        settings=settings,
    )
    _write_logs(Path(result.logs), probes, tallies)
    _write_run_log(Path(result.logs), bisection)
    try:
        list_affected(result, experiment, planner.oracle)
    except Exception as error:  # the answer stands without this
        result.notes.append(f"The releases could not be listed: {error}")
    return result


def _from_anywhere(settings: Settings, experiment: Experiment) -> Settings:
    """The same settings with absolute paths, and with no credentials."""

    def absolute(path: str) -> str:
        return str(Path(path).expanduser().resolve())

    case, files = settings.case, (each.partition("=") for each in settings.file)
    device = device_for(experiment.toolchain)
    by_path = case and case not in library.stored(experiment.store.home) and Path(case).exists()
    values = {
        "case": absolute(case) if case and by_path else case,
        "repo": experiment.repository.location if settings.repo or settings.command else None,
        "patch": tuple(map(absolute, settings.patch)),
        "file": tuple(f"{name}={absolute(path)}" for name, _, path in files),
        "gpu": settings.gpu if device.computes else device.name,
    }
    return settings.model_copy(update=values)


def _untracked(settings: Settings, repository: Repository, ends: dict[str, Revision]) -> list[str]:
    """`os.path` takes a word that is too long for a file's name, where `Path` raises."""
    clone, words = repository.location, [*settings.command, settings.build or ""]
    named = (Path(clone, name) for name in dict.fromkeys([*words, *" ".join(words).split()]))
    own = (path for path in named if path.is_relative_to(clone) and os.path.isfile(path))  # noqa: PTH113
    files = [os.path.relpath(path, clone) for path in own]
    tracked = {path for end in ends.values() if files for path in repository.files(end.commit)}
    return [path for path in dict.fromkeys(files) if path not in tracked]


def _summary(conclusion: Conclusion) -> str:
    change = "fixed" if conclusion.direction is Direction.FIX else "broke"
    if isinstance(conclusion, Found):
        since = [
            c.after for c in conclusion.changes[-1:] if conclusion.direction is Direction.BREAK
        ]
        words = "".join(
            f" It has failed since then, and in today's words since {short(c)}." for c in since
        )
        return f"{short(conclusion.culprit)} is the commit that {change} it.{words}"
    if isinstance(conclusion, NoGood):
        oldest = short(conclusion.oldest_failing)
        return f"No good commit was found. The oldest seen to fail is {oldest}."
    if isinstance(conclusion, NotReproduced):
        return f"Not reproduced. {conclusion.why}"
    candidates = count(len(conclusion.candidates), "commit")
    if unsure := [short(each.after) for each in conclusion.changes if not each.reworded]:
        first = conclusion.rests_on[conclusion.direction is Direction.BREAK]
        return (
            f"One of {candidates} {change} it. The verdict changes at {short(first)}, "
            f"and the failure by {', '.join(unsure[-3:])}, which may be a rewording or another bug."
        )
    return f"One of {candidates} {change} it. No probe could say which."


def _notes(
    bisection: Bisection, conclusion: Conclusion, tallies: Tallies, provisional: bool
) -> list[str]:
    experiment = bisection.experiment
    notes = [
        *device_for(experiment.toolchain).caveats(),
        *experiment.case.notes(experiment.store.home),
    ]
    bad = tallies.get(bisection.question.bad)
    if isinstance(conclusion, NotReproduced) and bad and bad.verdict in _RAN_WITHOUT_THE_BUG:
        notes += _may_be_needed(experiment)
    if bisection.skips_kernels and isinstance(conclusion, Found):
        notes.append("The search skipped kernels, and then compiled them to check its answer.")
    if provisional:
        notes.append("This rests on partial builds. Run it again without --quick to confirm it.")
    untried = set(conclusion.candidates) - set(tallies) - bisection.question.skipped
    if (
        conclusion.status is Status.AMBIGUOUS
        and not conclusion.changes
        and untried
        and not bisection.question.exhaustive
    ):
        notes.append(f"--exhaustive would try the {count(len(untried), 'candidate')} not probed.")
    shown = [tallies[commit].shown for commit in conclusion.rests_on[:2] if commit in tallies]
    if len({each.facts.get("patches") for each in shown if each}) > 1:
        notes.append("A patch applies on only one side of the change, and may be what differs.")
    notes += [
        Reason.STALE_FILES(commit=each.commit, paths=each.facts[STALE_FILES])
        for each in shown
        if each and STALE_FILES in each.facts
    ]
    latest = bisection.planner.observations()[-1:]
    notes += [Reason.LEFT_IN(paths=o.facts[LEFT_IN]) for o in latest if LEFT_IN in o.facts]
    if not isinstance(conclusion, Found):
        folders = (each.facts[ISOLATED] for each in shown if each and ISOLATED in each.facts)
        notes += [Reason.ISOLATED(paths=paths) for paths in list(folders)[:1]]
    unused = history_notes.unapplied_patches(experiment, tallies)
    notes += [
        f"The patch {name} applies to none of the commits that were tested." for name in unused
    ]
    return list(filter(None, notes))


def _fallback_notes(probes: list[Probe]) -> list[str]:
    commits = defaultdict(list)
    for probe in probes:
        if probe.fallback:
            commits[probe.fallback].append(short(probe.commit))
    return [
        f"{', '.join(shas)} got a full build, which is slower, since {why.rstrip('.')}."
        for why, shas in commits.items()
    ]


def _may_be_needed(experiment: Experiment) -> list[str]:
    """What the build or the device lacks, for when the bad end does not fail."""
    toolchain, case = experiment.toolchain, experiment.case
    named = f", such as the case's {case.form.arch}" if case.form.arch else ""
    other = f"The failure may need another architecture{named}. --gpu virtual:ARCH names one."
    lacking = [other] * (case.virtual and case.form.arch != toolchain.arch) + light.caveats(
        toolchain
    )
    return lacking + case.recipe.caveats() * (not case.form.exclusive)


def _probes(bisection: Bisection, conclusion: Conclusion, tallies: Tallies) -> list[Probe]:
    """Those of earlier runs that bear on this one, and then this run's own in their order."""
    graph = bisection.question.graph
    in_range = graph.ancestors(bisection.question.bad) ^ graph.ancestors(bisection.question.far_end)
    in_range |= {*bisection.line.commits, *conclusion.rests_on}
    earlier = [c for c in tallies if c in in_range and c not in bisection.logs]
    probes = []
    for commit in [*earlier, *(commit for commit in bisection.logs if commit in tallies)]:
        tally, log = tallies[commit], bisection.logs.get(commit, CommitLog("earlier run"))
        assert tally.shown
        counts = [each.compiled for each in log.observations if each.compiled is not None]
        probe = Probe(
            commit=commit,
            verdict=tally.verdict,
            reason=tally.reason,
            purpose=log.purpose,
            runs=len(bisection.planner.seen[commit]),
            fails=tally.fails,
            value=tally.value,
            exact=tally.shown.exact,
            reused=not log.observations,
            build_seconds=sum(each.build_seconds for each in log.observations),
            run_seconds=sum(each.run_seconds for each in log.observations),
            build=tally.shown.build,
            compiled=sum(counts) if counts else None,
            fallback=next((o.fallback for o in log.observations if o.fallback), ""),
            position=bisection.line.index.get(commit),
            bracket=log.bracket,
            observation=tally.shown.id,
            facts=dict(tally.shown.facts),
            another_failure=reason_of(tally.reason) is Reason.ANOTHER_FAILURE,
        )
        probes.append(probe)
    return probes


def _why_candidates(
    bisection: Bisection, conclusion: Conclusion, tallies: Tallies
) -> dict[str, str]:
    def why(commit: str) -> str:
        if commit in bisection.question.skipped:
            return "skipped by hand"
        if commit not in tallies:
            return "not probed"
        tally = tallies[commit]
        if any(commit == each.after for each in conclusion.changes):
            return "the failure changes here"
        if conclusion.changes and commit in conclusion.rests_on[:2]:
            return "the verdict changes here"
        if tally.verdict.testable:
            if conclusion.changes:
                return "it fails, perhaps with another bug"
            return f"{tally.verdict}, but no parent was seen to differ"
        return f"{tally.verdict}: {tally.reason}"

    return {commit: why(commit) for commit in conclusion.candidates}


def commit_details(repository: Repository, shas: list[str]) -> dict[str, CommitInfo]:
    web = repository.web_url
    details = {}
    for sha, commit in repository.commits(dict.fromkeys(shas)).items():
        number = pull_request_of(commit.subject)
        details[sha] = CommitInfo(
            author=commit.author,
            date=commit.date,
            subject=commit.subject,
            url=web and f"{web}/commit/{sha}",
            pull_request=number,
            pull_request_url=f"{web}/pull/{number}" if web and number else None,
        )
    return details


def _changed_files(repository: Repository, commit: str) -> list[str]:
    return [change.path for change in repository.changes([commit])[commit]]


def _abridged(program: re.Match[str]) -> str:
    return f"[{count(program[0].count(chr(10)), 'line')} of printed program]\n"


def excerpt(tally: Tally) -> str:
    """The end of the output, or the part around the line that decided the verdict."""
    assert tally.shown
    output = _PRINTED_PROGRAM.sub(_abridged, plain(tally.shown.output).strip("\n") + "\n")
    lines = [line[:1000] for line in output.splitlines()]
    telling = tally.reason.partition(": ")[2][:60] or tally.reason[:60]
    at = next((i for i, line in enumerate(lines) if telling and telling in line), len(lines))
    start = max(0, min(at - _EXCERPT_LINES // 2, len(lines) - _EXCERPT_LINES))
    before, after = ["..."] * (start > 0), ["..."] * (start + _EXCERPT_LINES < len(lines))
    return "\n".join([*before, *lines[start : start + _EXCERPT_LINES], *after])


def _evidence(conclusion: Conclusion, tallies: Tallies) -> list[Evidence]:
    """The failing side first."""
    labels = {}
    if isinstance(conclusion, Found):
        labels = {conclusion.culprit: "culprit", conclusion.parent: "parent"}
    evidence = [
        Evidence(
            label=labels.get(commit, "commit"),
            commit=commit,
            verdict=tally.verdict,
            ending=tally.shown.ending,
            output=excerpt(tally),
        )
        for commit in conclusion.rests_on[:2]
        if (tally := tallies.get(commit)) and tally.shown
    ]
    return sorted(evidence, key=lambda each: each.verdict is Verdict.GOOD)


def log_text(observation: Observation) -> str:
    facts = "".join(f"{name}: {fact}\n" for name, fact in observation.facts.items())
    header = f"commit: {observation.commit}\n{facts}{observation.stage}: {observation.ending}\n"
    return f"{header}\n{plain(observation.output)}"


def _write_logs(folder: Path, probes: list[Probe], tallies: Tallies) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for probe in probes:
        if shown := tallies[probe.commit].shown:
            path = folder / f"{short(probe.commit)}-{probe.verdict}.log"
            path.write_text(log_text(shown), encoding="utf-8")


def _write_run_log(folder: Path, bisection: Bisection) -> None:
    """A line for each replay of this run, in their order."""
    replays = [each for log in bisection.logs.values() for each in log.observations]
    lines = []
    for each in sorted(replays, key=lambda each: each.id):
        spent = f"built in {each.build_seconds:.1f} s, ran for {each.run_seconds:.1f} s"
        words = [f"{short(each.commit)} {each.stage}: {each.ending}", spent, *build_words(each)]
        lines.append(", ".join(words) + "\n")
    (folder / "probes.log").write_text("".join(lines), encoding="utf-8")


def repeat_command(settings: Settings, revisions: dict[str, Revision]) -> str:
    """With shas for the revisions, so that it means the same when branches have moved on."""
    values = settings.model_dump(
        exclude_defaults=True, exclude={"case", "command", "fresh", "also_good", "trust"}
    )
    ends = {name: revision.commit for name, revision in revisions.items()}
    goods = tuple(ends.pop(name) for name in list(ends) if name.startswith("good"))
    values |= {"good": goods} | ends
    words = ["mgx-bisect", "run", *filter(None, [settings.case])]
    for name, value in values.items():
        flag = f"--{name.replace('_', '-')}"
        for each in value if isinstance(value, tuple) else [value]:
            words += [flag] if each is True else [flag, str(each)]
    return shlex.join([*words, *(["--", *settings.command] if settings.command else [])])
