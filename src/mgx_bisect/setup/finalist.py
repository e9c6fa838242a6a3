"""What a trial of a report ends in: a draft to go on with, or the reason that there is none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mgx_bisect.errors import BadInputError, Error, MissingFlagError
from mgx_bisect.intake.bug_reports.candidates import Candidates, ReportCandidate, listed, with_more
from mgx_bisect.intake.bug_reports.fit import Fit
from mgx_bisect.intake.bug_reports.symptoms import UNSTATED_ADVICE, Symptom
from mgx_bisect.intake.draft import Draft
from mgx_bisect.intake.sources.posts import Finding
from mgx_bisect.setup.candidate_try import CandidateTry


@dataclass(frozen=True)
class Finalist:
    """The candidate that fails as reported, or else the likeliest."""

    candidates: Candidates
    tried: CandidateTry
    left_out: Sequence[ReportCandidate]

    def to_replay(self) -> Draft:
        """Whatever it did, since a replay is to show that."""
        tried = self.tried
        if tried.obstacle or not tried.draft:
            raise self._with_the_rest(tried.obstacle or self._refusal())
        draft = tried.draft
        if tried.fit <= Fit.POSSIBLE:
            draft = _as_seen(draft, tried)
        elif advice := self._advice():
            draft = replace(draft, notes=[*draft.notes, advice])
        return self.candidates.taken(tried.candidate, draft)

    def to_search(self) -> Draft:
        """Where it passed or nothing was built, a search takes more pains before it gives up."""
        is_open = self.tried.fit is Fit.PASSES or self.tried.is_broken
        if self.tried.fit is Fit.PASSES:
            self.candidates.require_blamed(self.tried.candidate)
        return self.to_replay() if is_open else self.to_store()

    def to_store(self) -> Draft:
        if self.tried.fit > Fit.POSSIBLE and not self.tried.obstacle:
            self.candidates.require_blamed(self.tried.candidate)
            raise self._with_the_rest(self._refusal())
        return self.to_replay()

    def _refusal(self) -> Error:
        tried = self.tried
        problem = (
            "No candidate was seen to fail as the report says. The likeliest is "
            f"{tried.candidate}, and {tried.where} {tried.what}"
        )
        if tried.fit is not Fit.OTHER_FAILURE:
            return BadInputError(f"{problem} {self._advice()}".strip())
        if not tried.expect:
            return BadInputError(f"{problem} To take that failure, run it with --any-failure.")
        such_as = f"REGEX, such as '{tried.expect}',"
        return MissingFlagError(problem, "--expect", such_as, "to take that failure")

    def _advice(self) -> str:
        flags, symptom = self.candidates.flags, self.candidates.complaint.symptom
        is_told = flags.check or flags.against or {"expect", "metric"} & flags.values.keys()
        is_blind = self.tried.fit is Fit.PASSES and symptom is Symptom.UNSTATED and not is_told
        return UNSTATED_ADVICE if is_blind else ""

    def _with_the_rest(self, error: Error) -> Error:
        rest = listed(self.left_out)
        return with_more(error, f"\nThese were not tried:{rest}") if rest else error


def _as_seen(draft: Draft, tried: CandidateTry) -> Draft:
    found, table, notes = list(draft.found), dict(draft.table), list(draft.notes)
    if tried.expect and tried.expect != table.get("expect"):
        table["expect"] = tried.expect
        line = next((each.line for each in found if each.key == "expect"), None)
        found = [each for each in found if each.key != "expect"]
        found.append(Finding("expect", tried.expect, line, "as the run printed it"))
    failed_otherwise = any(fit is Fit.OTHER_FAILURE for fit, _ in tried.seen)
    if failed_otherwise and tried.revision and not table.get("expect"):
        table["bad"] = tried.revision  # or the search would learn that other failure
    if tried.fit is Fit.AS_REPORTED_OF_IT:
        notes.append(
            f"The report has several repros, each with its own error. No likelier one than "
            f"{tried.candidate} fails as reported {tried.where}. --repro takes another."
        )
    if tried.fit is Fit.POSSIBLE and tried.setup and not tried.setup.case.form.measured():
        notes.append(
            f"The report quotes no error that shows this to be the reporter's failure: "
            f"{tried.where} {tried.what}"
        )
    return replace(draft, table=table, found=found, notes=notes, checked=True)
