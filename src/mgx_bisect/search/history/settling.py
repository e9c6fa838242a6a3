"""Decides which commit to name, where the case has failed in several ways since it last passed.

The first change may be the one bug, which later commits only reword, or today's failure may be a
second bug. The same test or the same error makes it one bug, unless runs show that the first one is
gone. Otherwise the changes are undone, or carried to other commits, until one of them alone makes
the difference.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from mgx_bisect.bisect.answers import Ambiguous, Conclusion, Direction, Found, OutcomeChange
from mgx_bisect.bisect.observations import Tally, Verdict
from mgx_bisect.bisect.reasons import Reason
from mgx_bisect.git.carrying import Carrier
from mgx_bisect.oracles.failure import Likeness
from mgx_bisect.search.history.trials import Changes, Trials
from mgx_bisect.search.outcome import SearchOutcome
from mgx_bisect.text import short


def settle(outcome: SearchOutcome, exact: bool) -> SearchOutcome:
    """With `exact`, the runs that decide are confirmed without short cuts."""
    changes = outcome.changes
    if len(changes) < 2 or outcome.tallies[changes[0].before].verdict is not Verdict.GOOD:
        return outcome
    # Another failure that comes and goes in between says nothing of the first one.
    first = (outcome.tallies[side] for side in (changes[0].after, changes[1].before))
    rules = [tally.one_bug if tally.wording else Likeness.SAME_OUTPUT.value for tally in first]
    # The commits of a pinned dependency are built as they are.
    if not outcome.experiment.outer:
        outcome.experiment.workspace.say(
            "The failure changes on the way. Trying which of those commits causes today's."
        )
        with outcome.experiment.home.scratch() as scratch:
            trials = Trials(outcome, Carrier(outcome.experiment.repository, scratch), exact)
            decide = _if_replaced if all(rules) else _by_running
            if settled := _if_older_is_gone(outcome, trials) or decide(outcome, trials):
                return settled
    if all(rules):
        since = ", or ".join(dict.fromkeys(rules))
        alike = [commit for commit, tally in _older_failures(outcome).items() if tally.one_bug]
        outcome = replace(_counting(outcome, alike), one_bug=True)
        return outcome.noting(Reason.ONE_BUG_BY_TEXT(rules=since))
    return _left_open(outcome)


def _if_older_is_gone(outcome: SearchOutcome, trials: Trials) -> SearchOutcome | None:
    """A bad end that passes without the newer changes no longer has the first one's bug."""
    changes, bad = outcome.changes, outcome.question.bad
    for at in reversed(range(1, len(changes))):
        if changes[at].commits and trials.undoing_cures(changes[at:], bad):
            why = Reason.OLDER_IS_GONE(at=bad, undone=_undone(changes[at:]))
            return _blaming(changes[at], outcome).noting(why)
    return None


def _if_replaced(outcome: SearchOutcome, trials: Trials) -> SearchOutcome | None:
    """One test may fail for one bug, and then for another."""
    changes = outcome.changes
    for at, change in enumerate(changes):
        if at and change.commits and trials.undoes(change, changes[:at]):
            return _second_bug(trials, change, changes[:at])
    return None


def _by_running(outcome: SearchOutcome, trials: Trials) -> SearchOutcome | None:
    changes = outcome.changes
    first, *newer = changes
    pinned = all(change.commits for change in changes)
    # To undo a commit that added the code or its test cures any bug in them.
    if not (pinned and _may_be_mended(outcome, trials)):
        for commit in dict.fromkeys([outcome.question.bad, newer[-1].after]):
            if trials.undoing_cures([first], commit):
                return _one_bug(outcome, Reason.UNDOING_CURES(at=commit, undone=_undone([first])))
    for change in _likeliest_first(outcome) if pinned else ():
        older = changes[: changes.index(change)]
        if not older and trials.is_only_reworded(first, newer):
            return _one_bug(outcome, Reason.LATER_ONLY_REWORD(commit=first.commit))
        if older and (settled := _second_bug(trials, change, older)):
            return settled
    return None


def _may_be_mended(outcome: SearchOutcome, trials: Trials) -> bool:
    """Whether there is a sign that the first change's bug is gone."""
    first, *newer = outcome.changes
    cures = (trials.undoing_cures([each], outcome.question.bad) for each in newer)
    return trials.is_mended_by(first, newer) or any(cures)


def _second_bug(trials: Trials, change: OutcomeChange, older: Changes) -> SearchOutcome | None:
    if not (found := trials.second_bug(change, older)):
        return None
    pair = {"before": found[0].before, "after": found[0].after}
    return _blaming(*found).noting(Reason.OLDER_UNDONE(undone=_undone(older), **pair))


def _undone(changes: Changes) -> str:
    """On the way back to a fix, to undo a change is to apply its commit."""
    verbs = {Direction.BREAK: "undone", Direction.FIX: "applied"}
    return " and ".join(f"{short(each.commit)} {verbs[each.direction]}" for each in changes)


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


def _blaming(change: OutcomeChange, outcome: SearchOutcome) -> SearchOutcome:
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
    return _counting(replace(outcome, conclusion=conclusion), [change.after])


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
