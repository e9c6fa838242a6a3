"""Which releases and branches have the bug: by a test where there is one, and else by history."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from mgx_bisect.bisect.answers import Direction
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.bisect.observations import Observation, Tally, Verdict
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.bisect.sampling import needs_run
from mgx_bisect.git import Repository
from mgx_bisect.git.copies import copies_of
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.migraphx.releases import find_releases
from mgx_bisect.search.reopening import standard_of
from mgx_bisect.store.affected import Basis, Ref
from mgx_bisect.store.result import Result

_FEW_BRANCHES = 30
# Such as release/rocm-rel-7.1, gpuep-releases/gpuep-rel-2608 and 2.x, but not release_notes.
_LONG_LIVED = re.compile(
    r"(?:^|[/-])(?:releases?|rel|stable|maint|maintenance)(?:/|[-_]v?\d)"
    r"|(?:^|/)(?:develop|main|master|release|stable|maint|v?\d+\.[\d.x]+(?:-stable)?)$"
)
_ASIDE = re.compile(r"(?:^|/)(?:docs?|tests?|examples|\.github)/|\.(?:md|rst)$")


def is_aside(path: str) -> bool:
    """Whether a file is, by its name, a document or a test, and so seldom the cause of a bug."""
    return bool(_ASIDE.search(path))


@dataclass(frozen=True)
class _BugState:
    """What is known of a commit, and of its descendants until something else is."""

    affected: bool
    basis: Basis
    by: str
    holds_culprit: bool = False
    changes: int = 1  # how many states came before it, so that a merge takes the later


def list_affected(result: Result, experiment: Experiment, oracle: Oracle) -> None:
    """Fills in the result's releases and branches. It builds and runs nothing."""
    repository = experiment.repository
    releases = {release.tag: release.commit for release in find_releases(repository)}
    branches = _branches(repository, result)
    tips = {*releases.values(), *branches.values()}
    tested = _tested(result, experiment, oracle, tips)
    graph = repository.graph(*{*tips, *tested})
    states = _states(graph, _events(result, repository, graph, tips), tested)

    def refs(commits: Mapping[str, str]) -> Iterator[Ref]:
        for name, commit in commits.items():
            state = states.get(commit)
            if commit in tested and not (state and state.basis is not Basis.EARLIER_TEST):
                state = _BugState(
                    tested[commit], Basis.TESTED, commit, bool(state and state.holds_culprit)
                )
            if state:
                yield Ref(
                    name=name,
                    commit=commit,
                    affected=state.affected,
                    tested=commit in tested,
                    basis=state.basis,
                    by=state.by,
                    holds_culprit=state.holds_culprit,
                )

    result.releases, result.branches = list(refs(releases)), list(refs(branches))


def _branches(repository: Repository, result: Result) -> dict[str, str]:
    """Of many, only those that live long. A remote's branch is left out where yours is the same."""
    refs, found = repository.refs(), {}
    for ref, commit in refs.items():
        kind, _, name = ref.removeprefix("refs/").partition("/")
        local = refs.get(f"refs/heads/{name.partition('/')[2]}")
        if kind == "heads" or (kind == "remotes" and local != commit and name[-5:] != "/HEAD"):
            found[name] = commit
    if len(found) <= _FEW_BRANCHES:
        return found
    named = {repository.development_branch, *(end.given for end in result.revisions.values())}
    return {name: c for name, c in found.items() if name in named or _LONG_LIVED.search(name)}


def _tested(
    result: Result, experiment: Experiment, oracle: Oracle, tips: set[str]
) -> dict[str, bool]:
    """Whether each commit fails, for those of this run and for the tips that any run has seen."""
    seen: dict[str, list[Observation]] = {}
    for observation in experiment.stored(list(tips)):
        seen.setdefault(observation.commit, []).append(observation)
    tallies = {
        commit: oracle.tally([each for each in runs if each.exact] or runs)
        for commit, runs in seen.items()
    }
    tallies |= {p.commit: Tally(p.verdict, p.runs - p.fails, p.fails) for p in result.probes}
    standard = standard_of(result)
    flaky = standard.rate[1] > 0
    tested = {
        commit: tally.verdict is Verdict.BAD
        for commit, tally in tallies.items()
        if tally.verdict.testable and not (flaky and needs_run(tally, standard))
    }
    return tested | (result.fix.tested if result.fix else {})


def _events(
    result: Result, repository: Repository, graph: Graph, tips: set[str]
) -> dict[str, _BugState]:
    """The commits that bring the bug or take it away."""
    hunks = [result.hunks.needed, *result.hunks.others] if result.hunks else []
    places = {(hunk.path, hunk.line) for each in hunks for hunk in each}

    def in_code(path: str, line: int | None) -> bool:
        return not is_aside(path)

    def in_culprit(path: str, line: int | None) -> bool:
        return (path, line) in places if places else in_code(path, line)

    def related(commit: str, matters: Callable[[str, int | None], bool]) -> dict[str, bool]:
        parent = result.parent if commit == result.culprit else graph.parents[commit][0]
        return copies_of(repository, commit, str(parent), tips, matters)

    events: dict[str, _BugState] = {}
    fixes = {result.fix.commit: in_code} if result.fix and result.fix.commit else {}
    if result.culprit and result.direction is Direction.FIX:
        fixes[result.culprit] = in_culprit
    elif culprit := result.culprit:
        main = repository.find(repository.development_branch)
        on_main = graph.ancestors(main) if main and main in graph.parents else set()
        for commit, same in related(culprit, in_culprit).items():
            copy = Basis.SAME_CHANGE if commit in on_main else Basis.BACKPORT
            events[commit] = _BugState(same, copy if same else Basis.REVERT, commit, same)
        events[culprit] = _BugState(True, Basis.CULPRIT, culprit, True)
    for fix, matters in fixes.items():
        found = {
            commit: _BugState(not same, Basis.FIX_BACKPORT if same else Basis.FIX_REVERT, commit)
            for commit, same in related(fix, matters).items()
        }
        # A fix that is a revert has the culprit and its backports for its own reverts.
        events = found | events | {fix: events.get(fix) or _BugState(False, Basis.FIX, fix)}
    return events


def _states(
    graph: Graph, events: Mapping[str, _BugState], tested: Mapping[str, bool]
) -> dict[str, _BugState]:
    """A test that contradicts the history overrules it, there and in the commits that follow."""
    states: dict[str, _BugState] = {}
    for commit in reversed(list(graph.parents)):
        inherited = (states[parent] for parent in graph.parents[commit] if parent in states)
        before = max(inherited, key=_lateness, default=None)
        changes, held = (before.changes + 1, before.holds_culprit) if before else (1, False)
        state = before
        if (event := events.get(commit)) and _has_effect(event, before):
            holds = event.holds_culprit or (held and event.basis is not Basis.REVERT)
            state = replace(event, changes=changes, holds_culprit=holds)
        if commit in tested and tested[commit] != bool(state and state.affected):
            holds = bool(state and state.holds_culprit)
            state = _BugState(tested[commit], Basis.EARLIER_TEST, commit, holds, changes)
        if state:
            states[commit] = state
    return states


def _has_effect(event: _BugState, before: _BugState | None) -> bool:
    """Lines may match by chance. A copy adds nothing to the culprit, and a revert needs it."""
    if event.basis in (Basis.BACKPORT, Basis.SAME_CHANGE):
        return not (before and before.affected and before.holds_culprit)
    return event.basis is not Basis.REVERT or bool(before and before.affected)


def _lateness(state: _BugState) -> tuple[int, bool]:
    return state.changes, state.basis is not Basis.EARLIER_TEST
