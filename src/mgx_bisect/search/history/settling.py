"""Decides which commit to name, where the case has failed in several ways since it last passed.

The first change may be the one bug, which later commits only reword, or today's failure may be a
second bug. Runs decide where they can: the changes are undone or carried to other commits, until
one of them alone makes the difference. Only then does the text of the failures count.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from mgx_bisect.bisect.answers import Ambiguous, Conclusion, Direction, Found, OutcomeChange
from mgx_bisect.bisect.observations import Tally, Verdict
from mgx_bisect.bisect.reasons import Reason
from mgx_bisect.git.carrying import Carrier
from mgx_bisect.search.history.trials import Trials
from mgx_bisect.search.outcome import SearchOutcome
from mgx_bisect.text import short


def settle(outcome: SearchOutcome, exact: bool) -> SearchOutcome:
    """With `exact`, the runs that decide are confirmed without short cuts."""
    changes = outcome.changes
    if len(changes) < 2 or outcome.tallies[changes[0].before].verdict is not Verdict.GOOD:
        return outcome
    # The commits of a pinned dependency are built as they are.
    if not outcome.experiment.outer:
        outcome.experiment.workspace.say(
            "The failure changes on the way. Trying which of those commits causes today's."
        )
        with outcome.experiment.home.scratch() as scratch:
            carrier = Carrier(outcome.experiment.repository, scratch)
            if settled := _by_running(outcome, Trials(outcome, carrier, exact)):
                return settled
    failures = _older_failures(outcome).values()
    if all(tally.one_bug for tally in failures):
        rules = ", or ".join(dict.fromkeys(tally.one_bug for tally in failures))
        return _one_bug(outcome, Reason.ONE_BUG_BY_TEXT(commit=changes[0].commit, rules=rules))
    return _left_open(outcome)


def _by_running(outcome: SearchOutcome, trials: Trials) -> SearchOutcome | None:
    changes = outcome.changes
    first, last = changes[0], changes[-1]
    for commit in dict.fromkeys([outcome.question.bad, last.after]):
        if trials.undoing_cures([first], commit):
            return _one_bug(outcome, Reason.UNDOING_CURES(commit=first.commit, at=commit))
    if not all(change.commits for change in changes):
        return None
    for change in _likeliest_first(outcome):
        older = changes[: changes.index(change)]
        if not older and trials.is_only_reworded(first, changes[1:]):
            return _one_bug(outcome, Reason.LATER_ONLY_REWORD(commit=first.commit))
        if older and (found := trials.second_bug(change, older)):
            return _blaming(*found, older)
    return None


def is_open(outcome: SearchOutcome) -> bool:
    return Reason.MAY_BE_ANOTHER_BUG() in outcome.conclusion.notes


def _older_failures(outcome: SearchOutcome) -> dict[str, Tally]:
    """Those between the last pass and the bad end that are not quite today's."""
    graph, changes = outcome.question.graph, outcome.changes
    between = {*graph.differing(changes[0].before, changes[-1].after)} - {changes[0].before}
    between |= {side for change in changes[1:] for side in (change.before, change.after)}
    return {c: tally for c, tally in outcome.tallies.items() if c in between and tally.wording}


def _one_bug(outcome: SearchOutcome, why: str) -> SearchOutcome:
    """The first change stands."""
    return replace(_counting(outcome, _older_failures(outcome)), one_bug=True).noting(why)


def _counting(outcome: SearchOutcome, commits: Iterable[str]) -> SearchOutcome:
    """With the failures of these commits taken for the bug, whatever their words."""
    tallies = dict(outcome.tallies)
    for commit in commits:
        fails = len(outcome.seen[commit]) - tallies[commit].passes
        tallies[commit] = replace(tallies[commit], verdict=Verdict.BAD, fails=fails)
    return replace(outcome, tallies=tallies)


def _likeliest_first(outcome: SearchOutcome) -> list[OutcomeChange]:
    """The change at which a failure like today's begins, the later ones, and then the rest."""
    changes = outcome.changes
    first = len(changes) - 1
    while first and outcome.tallies[changes[first].before].verdict is Verdict.BAD:
        first -= 1
    return [*changes[first:], *reversed(changes[:first])]


def _left_open(outcome: SearchOutcome) -> SearchOutcome:
    ranked, old = _likeliest_first(outcome), outcome.conclusion
    candidates = tuple(dict.fromkeys(commit for change in ranked for commit in change.commits))
    doubt = Ambiguous(
        rests_on=old.rests_on,
        direction=outcome.changes[-1].direction,
        candidates=candidates,
        notes=(*old.notes, Reason.MAY_BE_ANOTHER_BUG()),
    )
    return replace(outcome, conclusion=doubt)


def _blaming(
    change: OutcomeChange, outcome: SearchOutcome, older: Sequence[OutcomeChange]
) -> SearchOutcome:
    undone = ", ".join(short(each.commit) for each in older)
    why = Reason.OLDER_UNDONE(undone=undone, before=change.before, after=change.after)
    pair, old = (change.before, change.after), outcome.conclusion
    conclusion: Conclusion = Found(
        rests_on=pair,
        direction=change.direction,
        candidates=change.commits,
        confidence=old.confidence,
        notes=old.notes,
        culprit=change.commit,
        parent=change.before if change.direction is Direction.BREAK else change.after,
    )
    if len(change.commits) > 1:
        conclusion = Ambiguous(
            rests_on=pair, direction=change.direction, candidates=change.commits, notes=old.notes
        )
    return _counting(replace(outcome, conclusion=conclusion), [change.after]).noting(why)


def what_changes(outcome: SearchOutcome, change: OutcomeChange) -> str:
    before, after = (outcome.tallies[side] for side in (change.before, change.after))
    if before.verdict is Verdict.GOOD:
        like = (
            "much as it does today" if after.verdict is Verdict.BAD else "but not as it does today"
        )
        begins = "first fails" if change.direction is Direction.BREAK else "stops failing"
        return f"it {begins} here, {like}"
    return "the failure changes here" if after.wording else "today's failure begins here"


def files_with_other_lines(outcome: SearchOutcome) -> Iterator[str]:
    """Line numbers drift from commit to commit, but not in a file that has not changed."""
    repository, conclusion = outcome.experiment.repository, outcome.conclusion
    commits = (*conclusion.rests_on[1:2], outcome.question.bad)
    tallies = [outcome.tallies.get(commit) for commit in commits]
    failures = [t.shown for t in tallies if t and t.shown and t.fails and not t.wording]
    if len(failures) < 2:
        return
    theirs, ours = map(outcome.oracle.locations, failures)
    for file in [file for file, line in ours.items() if theirs.get(file, line) != line][:10]:
        paths = [path for path in repository.files(commits[1]) if f"/{file}".endswith(f"/{path}")]
        if paths and len({repository.read(c, max(paths, key=len)) for c in commits}) == 1:
            yield file
