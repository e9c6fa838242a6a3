"""Runs a report's candidates where it is said to fail, and takes the one that fails as reported."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from mgx_bisect.bisect.observations import Observation, Tally, Verdict
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.errors import BadInputError, Error, MissingFlagError
from mgx_bisect.forms.execution import require_judgeable
from mgx_bisect.intake.bug_reports.candidates import Candidate, Candidates, listed, with_more
from mgx_bisect.intake.bug_reports.fit import Fit
from mgx_bisect.intake.bug_reports.symptoms import UNSTATED_ADVICE, Symptom
from mgx_bisect.intake.draft import Draft, Report
from mgx_bisect.intake.sources.posts import Finding
from mgx_bisect.intake.writing import write
from mgx_bisect.lab.observer import Observer
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.oracles.checks import CheckJudge
from mgx_bisect.setup.arguments import Setup, gpus_on_offer
from mgx_bisect.text import clip, short_paths
from mgx_bisect.toolchains.toolchain import Target

_MOST_REPROS = 6
_MOST_CHOICES = 4  # of each
_MOST_ALIKE = 3


@dataclass(frozen=True)
class Venue:
    """One MIGraphX that a candidate can be tried on."""

    name: str  # with its preposition, such as "at develop"
    observer: Callable[[], Observer]
    revision: str | None = None  # if a search may start from it


class Venues(Protocol):
    @property
    def settings(self) -> Settings: ...

    @property
    def workspace(self) -> Workspace: ...

    def setup(self, folder: Path) -> Setup: ...

    def venues(self, setup: Setup) -> Sequence[Venue]:
        """In the order in which to try them."""


@dataclass(eq=False)
class _Try:
    """One form of one candidate, and the best that it has done."""

    candidate: Candidate
    draft: Draft | None = None
    setup: Setup | None = None
    venues: Sequence[Venue] = ()
    obstacle: Error | None = None
    fit: Fit = Fit.UNTESTED
    where: str = ""
    what: str = ""
    expect: str | None = None
    is_broken: bool = False  # whether MIGraphX itself did not build
    revision: str | None = None
    venue: int = 0  # the number of that at which it did its best
    seen: list[tuple[Fit, str]] = field(default_factory=list)  # at each venue so far

    @property
    def is_hopeless(self) -> bool:
        """What goes wrong alike on several versions is a fault of the candidate itself."""
        latest = self.seen[-_MOST_ALIKE:]
        is_stuck = len(latest) == _MOST_ALIKE and len(set(latest)) == 1
        return bool(self.obstacle) or (is_stuck and latest[0][0] is not Fit.PASSES)

    @property
    def cost(self) -> tuple[bool, bool]:
        toolchain = self.setup.toolchain if self.setup else None
        return (toolchain.target is Target.GPU, toolchain.python) if toolchain else (False, False)


@dataclass(frozen=True)
class Finalist:
    """The candidate that fails as reported, or else the likeliest."""

    candidates: Candidates
    tried: _Try
    left_out: Sequence[Candidate]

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
            f"No candidate fails as the report says. The likeliest is {tried.candidate}, and "
            f"{tried.where} {tried.what}"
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


def awaits_good_revision(oracle: Oracle, tally: Tally) -> bool:
    """Whether it ran, and only a run of another revision can say how well."""
    ran = bool(tally.shown and not tally.shown.exit_code)
    compares = isinstance(oracle, CheckJudge) and oracle.needs_good and ran
    return compares or (tally.value is not None and tally.verdict is not Verdict.BAD)


def _as_seen(draft: Draft, tried: _Try) -> Draft:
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


@dataclass
class Trial:
    """A failure that the report quotes settles it. Any other counts only once every likelier
    candidate has been tried everywhere, since a wrong candidate may well fail too."""

    place: Venues
    candidates: Candidates
    to_write: Callable[[Draft], Report]
    _tries: list[_Try] = field(default_factory=list)  # the likeliest first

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

    def _is_settled_by(self, first: _Try) -> bool:
        """To draft the others may take a clone, and to try them a build."""
        if first.obstacle:  # if it is of the device or of consent, the user can clear it at once
            return first.draft is not None
        is_quoted = self.candidates.complaint.is_quoted
        if is_quoted and any(first.cost):
            return False
        self._run(first, first.venues[0])
        return first.fit <= (Fit.AS_REPORTED if is_quoted else Fit.POSSIBLE)

    def _add_others(self, others: Sequence[Candidate], folder: Path) -> None:
        """Only the likeliest candidate may start a download."""
        wanted = self.candidates.downloads(self._tries[0].candidate)
        for each in others[: _MOST_REPROS - 1]:
            if self.candidates.downloads(each) <= wanted:
                self._add_with_choices(each, folder)

    def _add_with_choices(self, candidate: Candidate, folder: Path) -> None:
        draft = self._add(candidate, folder)
        # What a run prints is compared with all of the errors anyway.
        choices = [each for each in (draft.choices if draft else ()) if "expect" not in each.values]
        for choice in choices[:_MOST_CHOICES]:
            self._add(replace(candidate, choice=choice), folder)

    def _add(self, candidate: Candidate, folder: Path) -> Draft | None:
        try:
            draft = self.candidates.draft(candidate)
        except Error as error:
            self._tries.append(_Try(candidate, obstacle=error))
            return None
        setup = self._add_form(candidate, draft, folder)
        if setup and setup.case.target is Target.HOST and self._has_gpu_too(setup):
            self._add_form(candidate, replace(draft, targets=(Target.GPU,)), folder)
        return draft

    def _has_gpu_too(self, setup: Setup) -> bool:
        has_form = setup.loaded and Target.GPU in setup.loaded.forms and not setup.settings.target
        return bool(has_form and gpus_on_offer(setup.settings, self.place.workspace))

    def _add_form(self, candidate: Candidate, draft: Draft, folder: Path) -> Setup | None:
        self._tries.append(each := _Try(candidate, draft))
        folder = folder / str(len(self._tries)) / draft.name
        try:
            write(draft, self.to_write(draft), folder, self.place.workspace.home, replace=False)
            each.setup = self.place.setup(folder)
            each.venues = self.place.venues(each.setup)
        except Error as error:
            each.obstacle = error
        return each.setup

    def _best(self) -> _Try | None:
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

    def _require_no_rival(self, best: _Try) -> None:
        """A report may have the repro of an old bug beside that of its own."""
        for each in self._tries:
            differs = each.venue < best.venue and (each.expect != best.expect or not each.expect)
            is_peer = self.candidates.are_peers(each.candidate, best.candidate)
            if each.fit is Fit.POSSIBLE and differs and is_peer:
                problem = "Two repros fail, and the report does not show which one it is about."
                for one in (best, each):
                    problem += f"{listed([one.candidate])}, and {one.where} {one.what}"
                raise MissingFlagError(problem, "--repro", "NUMBER")

    def _say_obstacle(self, each: _Try) -> None:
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

    def _likeliest(self) -> _Try:
        """Or what hid a candidate that was likelier than one that failed."""
        failed = next((i for i, each in enumerate(self._tries) if each.fit <= Fit.POSSIBLE), 0)
        forms = [each for each in self._tries if each.candidate == self._tries[0].candidate]
        hiding = (each for each in self._tries[:failed] if each.obstacle)
        return next(hiding, min(forms, key=lambda each: each.fit))

    def _run(self, each: _Try, venue: Venue) -> None:
        assert each.setup
        case, say = each.setup.case, self.place.workspace.say
        try:
            observer = venue.observer()
            runs = [observer.observe()] if self.place.settings.fresh else observer.runs()
            oracle = case.form.oracle(any_failure=True)
            tally = oracle.tally(runs)
            require_judgeable(case, tally)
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

    def _judged(self, each: _Try, tally: Tally) -> tuple[Fit, str, str | None]:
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

    def _fit(self, candidate: Candidate, run: Observation) -> tuple[Fit, str | None]:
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
