"""Writes down what a search found, with the evidence."""

import os
import shlex
import time
from dataclasses import asdict, replace
from pathlib import Path

from mgx_bisect.bisect import belief
from mgx_bisect.bisect.answers import Found, NoGood
from mgx_bisect.bisect.reasons import Reason, reason_of
from mgx_bisect.cases import library
from mgx_bisect.git import Repository
from mgx_bisect.git.revisions import pull_request_of
from mgx_bisect.gpu.choice import device_for
from mgx_bisect.home import write_atomically
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.options import FIELDS, FLAGS, Settings
from mgx_bisect.privacy import secret_values
from mgx_bisect.search.affected import list_affected
from mgx_bisect.search.evidence import evidence_of, write_logs
from mgx_bisect.search.history.settling import is_open, what_changes
from mgx_bisect.search.journal import CommitLog
from mgx_bisect.search.notes import notes_of, summary_of
from mgx_bisect.search.outcome import SearchOutcome
from mgx_bisect.store.result import (
    PROVISIONAL,
    CommitInfo,
    Probe,
    Result,
    Revision,
    WordingChangeInfo,
)

_MOST_DESCRIBED = 1000


def make_result(
    outcome: SearchOutcome,
    run: int,
    settings: Settings,
    revisions: dict[str, Revision],
    started: float,
) -> Result:
    experiment, conclusion, tallies = outcome.experiment, outcome.conclusion, outcome.tallies
    repository = experiment.repository
    settings = _from_anywhere(settings, experiment)
    probes = _probes(outcome)
    found = conclusion if isinstance(conclusion, Found) else None
    provisional = not outcome.is_exact(conclusion.rests_on)
    fails, passes = belief.runs_at_failing_commits({p.commit: tallies[p.commit] for p in probes})
    named = [probe.commit for probe in probes] + list(conclusion.candidates[:_MOST_DESCRIBED])
    shown = [tallies[commit].shown for commit in conclusion.rests_on if commit in tallies]
    passed = len(outcome.changes) > len(conclusion.changes)
    between_failures = outcome.changes[1:] if passed else outcome.changes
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
            WordingChangeInfo(commit=each.after, parent=each.before, reworded=outcome.one_bug)
            for each in between_failures
        ],
        history=list(outcome.periods),
        confidence=conclusion.confidence,
        failure_rate=fails / (fails + passes) if fails else None,
        provisional=provisional,
        summary=(PROVISIONAL if provisional else "") + summary_of(outcome),
        case=experiment.case.name,
        target=experiment.case.target,
        virtual_gpu=device_for(experiment.toolchain).virtual_arch,
        sought=outcome.oracle.sought,
        signature=outcome.oracle.describe(),
        sections=list(outcome.sections),
        notes=notes_of(outcome, probes, settings.first_parent),
        revisions=revisions,
        span=len(outcome.line.commits) - 1,
        commits=commit_details(repository, named),
        why_candidate={} if found else _why_candidates(outcome),
        changed_files=_changed_files(repository, found.culprit) if found else [],
        evidence=evidence_of(conclusion, tallies),
        repository=repository.location,
        remote=repository.remote,
        untracked=_untracked(settings, repository, revisions),
        environment={name: fact for each in shown if each for name, fact in each.facts.items()},
        started=started,
        seconds=time.time() - started,
        logs=str(experiment.home.data / "runs" / str(run)),
        repeat=repeat_command(settings, revisions),
        settings=settings,
    )
    typed = " ".join([result.repeat, *settings.command, settings.build or ""])
    result.secrets = [value for value in secret_values(os.environ) if value in typed]
    write_logs(Path(result.logs), probes, outcome)
    if outcome.undoing:
        write_atomically(file := Path(result.logs, outcome.undoing.name), outcome.undoing.diff)
        result.undoing = str(file)
    try:
        list_affected(result, experiment, outcome.oracle)
    except Exception as error:  # the answer stands without this
        result.notes.append(f"The releases could not be listed: {error}")
    return result


def _from_anywhere(settings: Settings, experiment: Experiment) -> Settings:
    """The same settings with absolute paths, and with no credentials."""

    def absolute(path: str) -> str:
        return str(Path(path).expanduser().resolve())

    case, files = settings.case, (each.partition("=") for each in settings.file)
    device = device_for(experiment.toolchain)
    by_path = case and case not in library.stored(experiment.home) and Path(case).exists()
    values = {
        "case": absolute(case) if case and by_path else case,
        "repo": experiment.repository.location if settings.repo or settings.command else None,
        "patch": tuple(map(absolute, settings.patch)),
        "file": tuple(f"{name}={absolute(path)}" for name, _, path in files),
        "gpu": device.name if device.is_virtual else settings.gpu,
    }
    return settings.changed(**values)


def _untracked(settings: Settings, repository: Repository, ends: dict[str, Revision]) -> list[str]:
    """`os.path` takes a word that is too long for a file's name, where `Path` raises."""
    clone, words = repository.location, [*settings.command, settings.build or ""]
    named = (Path(clone, name) for name in dict.fromkeys([*words, *" ".join(words).split()]))
    own = (path for path in named if path.is_relative_to(clone) and os.path.isfile(path))  # noqa: PTH113
    files = [os.path.relpath(path, clone) for path in own]
    tracked = {path for end in ends.values() if files for path in repository.files(end.commit)}
    return [path for path in dict.fromkeys(files) if path not in tracked]


def _probes(outcome: SearchOutcome) -> list[Probe]:
    """Those of earlier runs that bear on this one, and then this run's own in their order."""
    graph, conclusion, tallies = outcome.question.graph, outcome.conclusion, outcome.tallies
    between = graph.differing(outcome.question.bad, outcome.question.far_end)
    in_range = {*between, *outcome.line.commits, *conclusion.rests_on}
    earlier = [c for c in tallies if c in in_range and c not in outcome.logs]
    probes = []
    for commit in [*earlier, *(commit for commit in outcome.logs if commit in tallies)]:
        tally, log = tallies[commit], outcome.logs.get(commit, CommitLog("earlier run"))
        if outcome.undoing and commit in conclusion.rests_on:
            log = replace(
                log, purpose="with the other failure undone", observations=[*outcome.seen[commit]]
            )
        assert tally.shown
        counts = [each.compiled for each in log.observations if each.compiled is not None]
        probe = Probe(
            commit=commit,
            verdict=tally.verdict,
            reason=tally.reason,
            purpose=log.purpose,
            runs=len(outcome.seen[commit]),
            fails=tally.fails,
            value=tally.value,
            exact=tally.shown.exact,
            reused=not log.observations,
            build_seconds=sum(each.build_seconds for each in log.observations),
            run_seconds=sum(each.run_seconds for each in log.observations),
            build=tally.shown.build,
            compiled=sum(counts) if counts else None,
            fallback=next((o.fallback for o in log.observations if o.fallback), ""),
            position=outcome.line.index.get(commit),
            bracket=log.bracket,
            observation=tally.shown.id,
            facts=dict(tally.shown.facts),
            another_failure=reason_of(tally.reason) is Reason.ANOTHER_FAILURE,
        )
        probes.append(probe)
    return probes


def _why_candidates(outcome: SearchOutcome) -> dict[str, str]:
    conclusion, tallies = outcome.conclusion, outcome.tallies

    shown = outcome.changes if is_open(outcome) else conclusion.changes
    changes = {change.commit: change for change in shown}

    def why(commit: str) -> str:
        if commit in outcome.question.skipped:
            return "skipped by hand"
        if commit not in tallies:
            return "not probed"
        tally = tallies[commit]
        if change := changes.get(commit):
            return what_changes(outcome, change)
        if tally.verdict.testable:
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


def repeat_command(settings: Settings, revisions: dict[str, Revision]) -> str:
    """With shas for the revisions, so that it means the same when branches have moved on."""
    values = {
        name: value
        for name, value in asdict(settings).items()
        if name in FLAGS and name not in ("fresh", "trust") and value != FIELDS[name].default
    }
    ends = {name: revision.commit for name, revision in revisions.items()}
    goods = tuple(ends.pop(name) for name in list(ends) if name.startswith("good"))
    values |= {"good": goods} | ends
    words = ["mgx-bisect", "run", *filter(None, [settings.case])]
    for name, value in values.items():
        flag = f"--{name.replace('_', '-')}"
        for each in value if isinstance(value, tuple) else [value]:
            words += [flag] if each is True else [flag, str(each)]
    return shlex.join([*words, *(["--", *settings.command] if settings.command else [])])
