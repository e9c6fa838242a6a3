"""Runs a report's candidates where it is said to fail, and takes the one that fails as reported."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from mgx_bisect.bisect.observations import Observation, Tally, Verdict
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.errors import Error, MissingFlagError
from mgx_bisect.intake.bug_reports.candidates import Candidates, ReportCandidate, listed
from mgx_bisect.intake.bug_reports.fit import Fit
from mgx_bisect.intake.draft import Draft, Report
from mgx_bisect.intake.writing import write
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.oracles.checks import CheckJudge
from mgx_bisect.setup.arguments import Setup, gpus_on_offer
from mgx_bisect.setup.candidate_try import CandidateTry, Venue
from mgx_bisect.setup.finalist import Finalist
from mgx_bisect.text import clip, short_paths
from mgx_bisect.toolchains.toolchain import Target

_MOST_REPROS = 6
_MOST_CHOICES = 4  # of each


class Venues(Protocol):
    @property
    def settings(self) -> Settings: ...

    @property
    def workspace(self) -> Workspace: ...

    def setup(self, folder: Path) -> Setup: ...

    def venues(self, setup: Setup) -> Sequence[Venue]:
        """In the order in which to try them."""


def awaits_good_revision(oracle: Oracle, tally: Tally) -> bool:
    """Whether it ran, and only a run of another revision can say how well."""
    ran = bool(tally.shown and not tally.shown.exit_code)
    compares = isinstance(oracle, CheckJudge) and oracle.needs_good and ran
    return compares or (tally.value is not None and tally.verdict is not Verdict.BAD)


@dataclass
class Trial:
    """A failure that the report quotes settles it. Any other counts only once every likelier
    candidate has been tried everywhere, since a wrong candidate may well fail too."""

    place: Venues
    candidates: Candidates
    to_write: Callable[[Draft], Report]
    _tries: list[CandidateTry] = field(default_factory=list)  # the likeliest first

    def run(self) -> Finalist:
        first, *others = self.candidates.ranked
        with self.place.workspace.home.scratch() as folder:
            self._add_with_choices(first, folder)
            if not self._is_settled_by(self._tries[0]):
                self._add_others(others, folder)
            best = self._best()
        tried = {each.candidate for each in self._tries}
        left_out = [each for each in others if each not in tried]
        return Finalist(self.candidates, best or self._likeliest(), left_out)

    def _is_settled_by(self, first: CandidateTry) -> bool:
        """To draft the others may take a clone, and to try them a build."""
        if first.obstacle:  # if it is of the device or of consent, the user can clear it at once
            return first.draft is not None
        is_quoted = self.candidates.complaint.is_quoted
        if is_quoted and any(first.cost):
            return False
        self._run(first, first.venues[0])
        return first.fit <= (Fit.AS_REPORTED if is_quoted else Fit.POSSIBLE)

    def _add_others(self, others: Sequence[ReportCandidate], folder: Path) -> None:
        """Only the likeliest candidate may start a download."""
        wanted = self.candidates.downloads(self._tries[0].candidate)
        for each in others[: _MOST_REPROS - 1]:
            if self.candidates.downloads(each) <= wanted:
                self._add_with_choices(each, folder)

    def _add_with_choices(self, candidate: ReportCandidate, folder: Path) -> None:
        draft = self._add(candidate, folder)
        # What a run prints is compared with all of the errors anyway.
        choices = [each for each in (draft.choices if draft else ()) if "expect" not in each.values]
        for choice in choices[:_MOST_CHOICES]:
            self._add(replace(candidate, choice=choice), folder)

    def _add(self, candidate: ReportCandidate, folder: Path) -> Draft | None:
        try:
            draft = self.candidates.draft(candidate)
        except Error as error:
            self._tries.append(CandidateTry(candidate, obstacle=error))
            return None
        setup = self._add_form(candidate, draft, folder)
        if setup and setup.case.target is Target.HOST and self._has_gpu_too(setup):
            self._add_form(candidate, replace(draft, targets=(Target.GPU,)), folder)
        return draft

    def _has_gpu_too(self, setup: Setup) -> bool:
        has_form = setup.loaded and Target.GPU in setup.loaded.forms and not setup.settings.target
        return bool(has_form and gpus_on_offer(setup.settings, self.place.workspace))

    def _add_form(self, candidate: ReportCandidate, draft: Draft, folder: Path) -> Setup | None:
        self._tries.append(each := CandidateTry(candidate, draft))
        folder = folder / str(len(self._tries)) / draft.name
        try:
            write(draft, self.to_write(draft), folder, self.place.workspace.home, replace=False)
            each.setup = self.place.setup(folder)
            each.venues = self.place.venues(each.setup)
        except Error as error:
            each.obstacle = error
        return each.setup

    def _best(self) -> CandidateTry | None:
        tries, is_quoted = self._tries, self.candidates.complaint.is_quoted
        for each in tries:
            if each.obstacle and not each.venues:
                self._say_obstacle(each)
        for rank, at in self._order():
            each, leader = tries[rank], min(tries, key=lambda each: each.fit)
            is_next_venue = leader.fit is Fit.AS_REPORTED_OF_IT and at > leader.venue
            if leader.fit is Fit.AS_REPORTED or is_next_venue:
                break
            is_beaten = not is_quoted and any(t.fit is Fit.POSSIBLE for t in tries[: rank + 1])
            if not (is_beaten or each.is_hopeless or at < len(each.seen)):
                self._run(each, each.venues[at])
        best = min(tries, key=lambda each: each.fit)
        is_hidden = any(each.obstacle for each in tries[: tries.index(best)])
        is_taken = best.fit is Fit.AS_REPORTED or (best.fit <= Fit.POSSIBLE and not is_hidden)
        if is_taken and best.fit is Fit.POSSIBLE:
            self._require_no_rival(best)
        return best if is_taken else None

    def _require_no_rival(self, best: CandidateTry) -> None:
        """A report may have the repro of an old bug beside that of its own."""
        for each in self._tries:
            differs = each.venue < best.venue and (each.expect != best.expect or not each.expect)
            is_peer = self.candidates.are_peers(each.candidate, best.candidate)
            if each.fit is Fit.POSSIBLE and differs and is_peer:
                problem = "Two repros fail, and the report does not show which one it is about."
                for one in (best, each):
                    problem += f"{listed([one.candidate])}, and {one.where} {one.what}"
                raise MissingFlagError(problem, "--repro", "NUMBER")

    def _say_obstacle(self, each: CandidateTry) -> None:
        if len(self._tries) > 1:  # or else it ends the command
            why = str(each.obstacle).partition("\n")[0]
            self.place.workspace.say(f"Cannot try {each.candidate}. {why}")

    def _order(self) -> Iterator[tuple[int, int]]:
        """Each try's rank with the number of one of its venues, venue by venue. Where the report's
        words can pick the winner, the cheapest goes first."""
        ranks = list(range(len(self._tries)))
        if self.candidates.complaint.is_quoted:
            ranks.sort(key=lambda rank: self._tries[rank].cost)
        for at in range(max(len(each.venues) for each in self._tries)):
            yield from ((rank, at) for rank in ranks if at < len(self._tries[rank].venues))

    def _likeliest(self) -> CandidateTry:
        """Or what hid a candidate that was likelier than one that failed."""
        failed = next((i for i, each in enumerate(self._tries) if each.fit <= Fit.POSSIBLE), 0)
        forms = [each for each in self._tries if each.candidate == self._tries[0].candidate]
        hiding = (each for each in self._tries[:failed] if each.obstacle)
        return next(hiding, min(forms, key=lambda each: each.fit))

    def _run(self, each: CandidateTry, venue: Venue) -> None:
        assert each.setup
        case, say = each.setup.case, self.place.workspace.say
        try:
            observer = venue.observer()
            runs = [observer.observe()] if self.place.settings.fresh else observer.runs()
            oracle = case.form.oracle(any_failure=True)
            tally = oracle.tally(runs)
        except Error as error:
            each.obstacle = error
            self._say_obstacle(each)
            return
        fit, what, expect = (
            (Fit.POSSIBLE, "it runs, to be compared with the good revision", None)
            if awaits_good_revision(oracle, tally)
            else self._judged(each, tally)
        )
        what = short_paths(what.replace(f"{case.folder}/", ""))
        what = f"{clip(what, 400).rstrip('.')}."
        say(f"Tried {each.candidate} {venue.name}, in its {case.where}: {what}")
        each.seen.append((fit, what))
        if fit < each.fit or not each.where:
            each.revision, each.venue = venue.revision, len(each.seen) - 1
            each.fit, each.where, each.what, each.expect = fit, venue.name, what, expect
            each.is_broken = tally.verdict is Verdict.BUILD_FAILED

    def _judged(self, each: CandidateTry, tally: Tally) -> tuple[Fit, str, str | None]:
        assert each.setup and tally.shown
        if tally.verdict is Verdict.GOOD:
            checks = each.candidate.repro.checks
            return Fit.PASSES, "it passes" if checks else "it passes, and asserts nothing", None
        if tally.verdict not in (Verdict.BAD, Verdict.DIFFERENT_FAILURE, Verdict.UNSETTLED):
            return Fit.UNTESTED, f"{_UNTESTED[tally.verdict]}: {tally.reason}", None
        fit, expect = self._fit(each.candidate, tally.shown)
        flags, form = self.candidates.flags, each.setup.case.form
        if self.place.settings.any_failure or "expect" in flags.values:
            verdict = form.oracle(self.place.settings.any_failure).tally([tally.shown]).verdict
            is_meant = verdict in (Verdict.BAD, Verdict.UNSETTLED)
            fit, expect = (Fit.AS_REPORTED, None) if is_meant else (Fit.OTHER_FAILURE, expect)
        elif form.measured():
            fit = Fit.AS_REPORTED if tally.verdict is Verdict.BAD else Fit.OTHER_FAILURE
            expect = None
        elif flags.check or flags.against:
            fit, expect = Fit.POSSIBLE, None
        # A case that expects an error excuses less, such as a part that the build lacks.
        excused = form.model_copy(update={"expect": None}).oracle(any_failure=True)
        if fit is Fit.OTHER_FAILURE and excused.tally([tally.shown]).verdict is Verdict.UNTESTABLE:
            return Fit.UNTESTED, f"{_UNTESTED[Verdict.UNTESTABLE]}: {tally.reason}", None
        return fit, f"{_FAILED[fit]}: {tally.reason}", expect

    def _fit(self, candidate: ReportCandidate, run: Observation) -> tuple[Fit, str | None]:
        fit, expect = self.candidates.complaint.fit(run)
        if fit is not Fit.AS_REPORTED and (own := self.candidates.own_complaint(candidate)):
            own_fit, own_expect = own.fit(run)
            if own_fit is Fit.AS_REPORTED:
                return Fit.AS_REPORTED_OF_IT, own_expect
        return fit, expect


_FAILED = {
    Fit.AS_REPORTED: "it fails as reported",
    Fit.AS_REPORTED_OF_IT: "it fails with the error that the report gives for it",
    Fit.POSSIBLE: "it fails",
    Fit.OTHER_FAILURE: "it fails in another way than reported",
}
_UNTESTED = {
    Verdict.BUILD_FAILED: "MIGraphX does not build",
    Verdict.DOES_NOT_COMPILE: "it does not compile",
    Verdict.UNTESTABLE: "it cannot be tested",
}
