"""Decides what it means that a failure's text changes between the culprit and the bad end."""

from dataclasses import replace
from itertools import product

from mgx_bisect.bisect.answers import Ambiguous, Conclusion, Found, WordingChange
from mgx_bisect.bisect.planner import Planner
from mgx_bisect.bisect.reasons import Reason
from mgx_bisect.git.repository import Repository
from mgx_bisect.oracles.rewording import is_reworded
from mgx_bisect.oracles.signature import readable


def weigh_changes(conclusion: Conclusion, planner: Planner, repository: Repository) -> Conclusion:
    """The culprit stands only if each change is shown to be a rewording."""
    tallies, changes, notes = planner.tallies(), [], list(conclusion.notes)
    for change in conclusion.changes:
        before, after = tallies[change.before].shown, tallies[change.after].shown
        assert before and after
        old, new = planner.oracle.failure_text(before), planner.oracle.failure_text(after)
        diff = repository.diff(change.before, change.after).decode(errors="replace")
        changes.append(replace(change, reworded=is_reworded(old, new, diff)))
        if changes[-1].reworded:
            notes.append(Reason.REWORDED(commit=change.after))
        else:
            notes.append(
                Reason.MAY_BE_ANOTHER_BUG(
                    commit=change.after,
                    old=readable(_only_in(old, new), before.output),
                    new=readable(_only_in(new, old), after.output),
                )
            )
    if isinstance(conclusion, Found) and (note := _another_line(conclusion, planner, repository)):
        changes.append(WordingChange(conclusion.rests_on[1], planner.question.bad, located=False))
        notes.append(note)
    conclusion = replace(conclusion, changes=tuple(changes), notes=tuple(notes))
    if all(change.reworded for change in changes):
        return conclusion
    graph, suspects = planner.question.graph, set(conclusion.candidates)
    # If an older bug hid this one, it can have come at any commit that the older bug failed.
    for change in (each for each in changes if not each.reworded):
        suspects.update(graph.differing(change.after, conclusion.rests_on[0]))
    return Ambiguous(
        rests_on=conclusion.rests_on,
        direction=conclusion.direction,
        candidates=tuple(commit for commit in reversed(list(graph.parents)) if commit in suspects),
        notes=conclusion.notes,
        changes=conclusion.changes,
    )


def _another_line(found: Found, planner: Planner, repository: Repository) -> str | None:
    """Line numbers drift from commit to commit, but not in a file that has not changed."""
    commits, tallies = (found.rests_on[1], planner.question.bad), planner.tallies()
    failures = [tallies[c].shown for c in commits if c in tallies and tallies[c].fails]
    if len(failures) < 2:
        return None
    theirs, ours = (planner.oracle.locations(each) if each else set() for each in failures)
    for (file, line), (same, other) in product(
        sorted(ours - theirs)[:10], sorted(theirs - ours)[:10]
    ):
        paths = (
            [p for p in repository.files(commits[1]) if f"/{file}".endswith(f"/{p}")]
            if file == same
            else []
        )
        if paths and len({repository.read(commit, max(paths, key=len)) for commit in commits}) == 1:
            return Reason.ANOTHER_LINE(commit=commits[0], file=file, theirs=other, ours=line)
    return None


def _only_in(failure: str, other: str) -> str:
    lines = (line for line in failure.splitlines() if line not in other.splitlines())
    return next(lines, "(no such line)")
