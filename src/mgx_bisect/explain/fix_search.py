"""Tests the head of the development branch and, if the bug is gone there, finds the fix."""

from mgx_bisect.bisect.answers import Direction, Found
from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.errors import BadInputError
from mgx_bisect.git import Repository
from mgx_bisect.migraphx.revisions import Resolver
from mgx_bisect.search import rocm_selection
from mgx_bisect.search.affected import list_affected
from mgx_bisect.search.reopening import Rerun, end_of
from mgx_bisect.search.results import commit_details
from mgx_bisect.search.searcher import Searcher
from mgx_bisect.setup.questions import make_question
from mgx_bisect.store.affected import Basis, Fix, FixStatus, Ref, RefStatus
from mgx_bisect.text import count, short

_MOST_CANDIDATES = 50


def find_fix(rerun: Rerun) -> None:
    """Adds to the result what became of the bug, and lists the releases again."""
    result = rerun.result
    if not end_of(result, Verdict.BAD):
        raise BadInputError("No commit was seen to fail, so there is no fix to look for.")
    rerun, on_any_rocm = rerun.beyond_the_pair(), rerun.on_any_rocm()
    repository, oracle = rerun.experiment.repository, rerun.oracle_of_ends()
    branch = repository.development_branch
    head, _ = Resolver(repository).resolve(branch)
    purpose, exact = f"head of {branch}", not result.settings.quick
    tally = rerun.tally(oracle, head, purpose, exact=exact)
    if not tally.verdict.testable and on_any_rocm.experiment.own_rocms:
        # The head may need a newer ROCm than the run's.
        tally = on_any_rocm.tally(oracle, head, purpose, exact=exact)
    rerun.workspace.say(f"The head of {branch}, {short(head)}: {tally.verdict}")
    of_release = result.fix.summary if result.fix else ""
    result.fix = fix = Fix(status=FixStatus.UNKNOWN, branch=branch, head=head, summary="")
    at_head = f"the head of {branch}, {short(head)}"
    if tally.verdict.testable:
        fix.tested[head] = tally.verdict is Verdict.BAD
    if tally.verdict is Verdict.BAD:
        how = ", though not in quite the same way" if tally.wording else ""
        fix.status, fix.summary = FixStatus.STILL_FAILS, f"It still fails at {at_head}{how}."
    else:
        list_affected(result, rerun.experiment, oracle)
        _search(on_any_rocm, fix)
        if tally.verdict is Verdict.GOOD:
            there = f"It passes at {at_head}"
        elif tally.verdict is Verdict.DIFFERENT_FAILURE:
            there = f"Another failure hides it at {at_head} ({tally.reason})"
        else:
            there = f"The case cannot be tested at {at_head} ({tally.verdict})"
        fix.summary = f"{there}. {fix.summary}"
    result.commits |= commit_details(repository, [head, *fix.candidates])
    list_affected(result, rerun.experiment, oracle)
    if fix.status is FixStatus.FIXED:
        names = (ref.name for ref in result.releases if _has_fix(ref, fix, repository))
        fix.first_release = next(names, None)
        first = f"The first release that has the fix is {fix.first_release}."
        fix.summary += f" {first if fix.first_release else 'No release has the fix yet.'}"
    fix.summary = f"{fix.summary} {of_release}".rstrip()
    rerun.save()


def _has_fix(ref: Ref, fix: Fix, repository: Repository) -> bool:
    if ref.basis in (Basis.FIX, Basis.FIX_BACKPORT, Basis.REVERT):
        return True
    if ref.status not in (RefStatus.LIKELY_FIXED, RefStatus.NOT_AFFECTED):
        return False
    if ref.holds_culprit:  # and yet passes, as with a backport that was rewritten
        return True
    return any(repository.holds(ref.commit, c) for c, fails in fix.tested.items() if not fails)


def _start(rerun: Rerun, head: str) -> str:
    """The newest commit of the head's own history that has the bug, or else the bad end."""
    result, repository = rerun.result, rerun.experiment.repository
    failing = {probe.commit for probe in result.probes if probe.verdict is Verdict.BAD}
    # Where the culprit is a backport, its original.
    failing |= {ref.by for ref in result.branches if ref.basis is Basis.SAME_CHANGE}
    own = (commit for commit in repository.graph(head).parents if commit in failing)
    return next(own, None) or str(end_of(result, Verdict.BAD))


def _search(rerun: Rerun, fix: Fix) -> None:
    experiment, start = rerun.experiment, _start(rerun, fix.head)
    rerun.workspace.say(f"Looking for the fix, from {short(start)}.")
    # What the run observed must stay, even if the run itself began afresh.
    settings = rerun.result.settings.changed(
        good=fix.head, bad=start, since=None, also_good=(), fresh=False
    )
    question, _ = make_question(settings, experiment.case, experiment.repository)
    outcome = rocm_selection.search(Searcher(settings), experiment, question)
    found = outcome.conclusion
    verdicts = {commit: outcome.verdict(commit) for commit in found.rests_on}
    if found.candidates and Verdict.GOOD not in verdicts.values():
        fix.summary = "No fix was found before it."
    elif found.candidates and found.direction is Direction.BREAK:
        fix.status = FixStatus.OTHER_BRANCH
        fix.summary = f"The bug came in on another branch, and was not seen on {fix.branch}."
    elif isinstance(found, Found):
        fix.status, fix.commit, fix.candidates = FixStatus.FIXED, found.culprit, [found.culprit]
        fix.tested |= {found.parent: True, found.culprit: False}
        subject = experiment.repository.commits([found.culprit])[found.culprit].subject
        unsure = "" if outcome.is_exact(found.rests_on) else ", on partial builds"
        fix.summary = f"{short(found.culprit)} fixed it{unsure}: {subject.rstrip('.')}."
    elif found.candidates:
        fix.status, fix.candidates = FixStatus.FIXED, list(found.candidates[:_MOST_CANDIDATES])
        fix.tested |= {c: seen is Verdict.BAD for c, seen in verdicts.items() if seen.testable}
        some = ", ".join(map(short, found.candidates[:5]))
        if len(found.candidates) > 5:
            some += ", ..."
        fix.summary = f"One of {count(len(found.candidates), 'commit')} fixed it: {some}."
    else:
        fix.summary = f"No fix was found. {getattr(found, 'why', '')}".strip()
