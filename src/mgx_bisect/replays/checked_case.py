"""`case add` with --at, --image or --prefix: a case is stored only if it fails there."""

from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.errors import BadInputError
from mgx_bisect.intake import drafting
from mgx_bisect.intake.bug_reports.candidates import Candidates
from mgx_bisect.intake.draft import Draft, Report
from mgx_bisect.intake.writing import write
from mgx_bisect.replays.replaying import Replays
from mgx_bisect.setup.trial import Trial, awaits_good_revision


def checked_draft(report: Report, replays: Replays) -> Draft:
    def choose(candidates: Candidates) -> Draft:
        return Trial(replays, candidates, lambda _: report).run().to_store()

    home, say = replays.workspace.home, replays.workspace.say_once
    draft = drafting.draft(report, home, say=say, choose=choose)
    if draft.checked:
        return draft
    # It is not of a bug report, so there is nothing to choose and no error to compare with.
    with home.scratch() as scratch:
        write(draft, report, folder := scratch / "case", home, replace=False)
        setup = replays.setup(folder)
        [venue], oracle = replays.venues(setup), setup.case.form.oracle()
        tally = oracle.tally([venue.observer().observe()])
    seen = f"{tally.verdict} {venue.name}{f': {tally.reason}' if tally.reason else ''}"
    if tally.verdict is not Verdict.BAD and not awaits_good_revision(oracle, tally):
        raise BadInputError(f"The case is not stored, since it is {seen}")
    say(f"The case is {seen}")
    draft.checked = True
    return draft
