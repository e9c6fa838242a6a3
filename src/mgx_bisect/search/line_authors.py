"""The commits that changed the lines which the bad end runs as it fails."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from pydantic import ValidationError

from mgx_bisect.bisect.graph import Line
from mgx_bisect.git import Repository
from mgx_bisect.git.blame import blame
from mgx_bisect.git.command import GitError
from mgx_bisect.home import write_atomically
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.migraphx.build.coverage import LINES
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.text import digest

Lines = Mapping[str, Sequence[int]]  # by the file's base name


def _path(experiment: Experiment, commit: str) -> Path:
    return experiment.home.cache / "coverage" / f"{digest(experiment.subject, commit)}.json"


def stored_lines(experiment: Experiment, commit: str) -> Lines:
    try:
        return LINES.validate_json(_path(experiment, commit).read_bytes())
    except (FileNotFoundError, ValidationError):
        return {}


def record_lines(experiment: Experiment, commit: str, kernels: bool, context: Context) -> Lines:
    """The run is not stored as an observation, so it has no part in any verdict."""
    probe = experiment.probe(commit, exact=False)
    probe = replace(probe, coverage=True, line_tables=True, kernels=kernels)
    recorded = experiment.lab.observe(probe, context).attachment.decode() or "{}"
    write_atomically(_path(experiment, commit), recorded)
    return stored_lines(experiment, commit)


def authors(
    repository: Repository, line: Line, paths: Iterable[str], ran: Lines
) -> dict[str, dict[str, float]]:
    """For each commit of the line, how many of the lines that ran it changed, by file."""
    good, bad = line.commits[0], line.commits[-1]
    base = line.graph.merge_base(good, bad) or good
    # What a good end's own branch changes matters only if the merge base fails, which is rare.
    commits = line.commits[0 if base == bad else line.index[base] :][::-1]
    lines = {path: ran[name] for path in paths if (name := PurePosixPath(path).name) in ran}
    try:
        counts = blame(repository, commits, lines)
    except GitError:  # a partial clone lacks the files
        return {}
    return {line.child(line.index[commit]): files for commit, files in counts.items()}
