"""Derives verdicts from stored output."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from mgx_bisect.bisect.answers import Concluded, Conclusion, NotReproduced, Question
from mgx_bisect.bisect.ends import Ends
from mgx_bisect.bisect.observations import (
    CANNOT_TEST,
    Observation,
    Observations,
    Stage,
    Tallies,
    Tally,
    Verdict,
)
from mgx_bisect.bisect.planner import Oracle
from mgx_bisect.bisect.reasons import Purpose, Reason
from mgx_bisect.bisect.sampling import FAILURES_TO_BE_SURE, FAILURES_TO_LEARN, Standard, needs_run
from mgx_bisect.oracles.failure import Likeness, last_exception
from mgx_bisect.oracles.failure_text import masked, normal
from mgx_bisect.oracles.signature import Signature, learn, locations
from mgx_bisect.sandbox.capture import LINES_LOST
from mgx_bisect.text import first_error, plain

# What MIGraphX prints when a program's results are not the reference's.
_VERIFY_FAILED = re.compile(r"\bFAILED:")
_WRONG_RESULTS = {"wrong output shapes": r"Shape mismatch.*", "wrong values": r"RMS Error.*"}
_FAILING = (Verdict.BAD, Verdict.DIFFERENT_FAILURE)
_CANNOT_RUN = (126, 127)  # a shell's exit codes for what is not executable, and not found


@dataclass(frozen=True)
class Rules:
    expect: str | None = None  # the failure that is looked for
    success: str | None = None  # must be printed for a pass
    failure: str | None = None  # any failure, from a tool that exits 0 all the same
    untestable: str | None = None
    trust_exit: bool = False  # exit 0 passes, unless the bad end shows that it means nothing
    ignored: str | None = None  # lines that are no part of any failure

    @property
    def patterns(self) -> tuple[str, ...]:
        patterns = (self.expect, self.success, self.failure, self.untestable)
        return tuple(pattern for pattern in patterns if pattern)


def _line_with(pattern: str | None, output: str) -> str | None:
    found = re.search(pattern, output, re.M) if pattern else None
    if not found:
        return None
    before = output[max(found.start() - 200, 0) : found.start()].rpartition("\n")[2]
    return (before + output[found.start() : found.start() + 500].partition("\n")[0]).strip() or " "


def _complaint(output: str) -> str:
    """A kernel that does not compile ends in an exception that says nothing of why."""
    if thrown := _line_with(r"what\(\):|Assertion .* failed", output):
        diagnostic = re.search(r":\d+: (?:fatal )?(error: .*)", output)
        return (diagnostic[1] if diagnostic else thrown)[:300]
    return (last_exception(output) or first_error(output))[:300]


def _wrong_results(line: str, output: str) -> str | None:
    """What a failed verification found, if the line is of one. Its first line names only a file."""
    text = output if _VERIFY_FAILED.search(line) else line
    for what, pattern in _WRONG_RESULTS.items():
        if found := re.search(pattern, text):
            return f"{what}: {found[0].strip()[:300]}"
    return None


class Judge(Oracle):
    def __init__(self, rules: Rules, any_failure: bool = False) -> None:
        self.rules = rules
        self._any_failure = any_failure
        self._trust_exit = rules.trust_exit
        self._cannot_run: Observation | None = None  # the bad end's run, if that is the failure
        self._exact_files: frozenset[str] = frozenset()
        self._learned: Signature | None = None  # from the bad end alone
        self._signature: Signature | None = None
        self._noise: set[str] | None = None  # other failures at the bad end, if its own is flaky
        self._evidence: tuple[object, ...] = ()  # what the two were learned from
        self._by_rules_of: dict[int, tuple[Observation, Verdict, str]] = {}
        self._likeness_of: dict[int, tuple[Observation, Likeness]] = {}

    def _ends(self, question: Question, seen: Observations) -> Ends:
        """As they are before anything is learned."""
        return Ends(question, {c: _add_up(runs, self._by_rules) for c, runs in seen.items()})

    def _bad_end(self, question: Question, seen: Observations) -> str:
        runs = seen.get(question.bad, ())
        quiet = (run.output for run in runs if run.exit_code == 0)
        if self._trust_exit and any(_line_with(self.rules.expect, each) for each in quiet):
            self._trust_exit, self._by_rules_of = False, {}
        try:
            return self._ends(question, seen).bad()
        except Concluded as early:
            # As under git, a command that a commit has deleted or made unusable is a failure.
            hidden = early.conclusion.candidates and self.rules.trust_exit
            if self._cannot_run or not (hidden and runs and runs[0].exit_code in _CANNOT_RUN):
                raise
            self._cannot_run, self._by_rules_of = runs[0], {}
            return self._ends(question, seen).bad()

    def calibrate(self, question: Question, seen: Observations) -> None:
        bad = self._bad_end(question, seen)
        ends = self._ends(question, seen)
        failures = [each for each in seen[bad] if self._by_rules(each)[0] is Verdict.BAD]
        runs = Tally(Verdict.BAD, len(seen[bad]) - len(failures), len(failures))
        if needs_run(runs, Standard(failures=FAILURES_TO_LEARN)):
            raise ends.need(bad, Purpose.BAD_END_AGAIN)
        if len(failures) < FAILURES_TO_LEARN:
            why = Reason.BAD_END_TOO_RARE(fails=len(failures), runs=len(seen[bad]))
            raise Concluded(NotReproduced(why=why, rests_on=(bad,)))
        if self._any_failure:
            return
        signature = self._learn(failures[:FAILURES_TO_BE_SURE], ends.tallies)
        if self.rules.expect:
            return
        flaky = any(
            _add_up(each, self.judge).fails and ends.tallies[c].passes for c, each in seen.items()
        )
        self._noise = set(self._other_failures(seen[bad])) if flaky else None
        # If some runs are alike and some are not, it may be another failure and not a varying part.
        unlearned = replace(signature, varying={}, steady=None)
        kinds = len({frozenset(unlearned.read(each).lines) for each in failures})
        others = [*failures, *_shown(ends.tallies, Verdict.BAD)]
        differing = 1 < kinds < len(failures) or not all(self._likeness(o).is_same for o in others)
        mixed = any(tally.passes and tally.fails for tally in ends.tallies.values()) and not flaky
        if (mixed or (differing and signature.failure.lines)) and needs_run(
            runs, Standard(failures=FAILURES_TO_BE_SURE)
        ):
            raise ends.need(bad, Purpose.WHAT_VARIES)

    def _learn(self, failures: Sequence[Observation], tallies: Tallies) -> Signature:
        passes = _shown(tallies, Verdict.GOOD)[:FAILURES_TO_BE_SURE]
        others = _shown(tallies, Verdict.BAD)
        if not self._learned or self._evidence[:2] != (failures, passes):
            self._learned = learn(failures, passes, self.rules.ignored)
        evidence = (failures, passes, others, self._exact_files)
        if not self._signature or evidence != self._evidence:
            signature = self._learned.across_commits(others)
            self._signature = replace(signature, exact_files=self._exact_files)
            self._evidence, self._likeness_of = evidence, {}
        return self._signature

    def _likeness(self, failure: Observation) -> Likeness:
        if not self._signature:
            return Likeness.SAME_OUTPUT
        if id(failure) not in self._likeness_of:
            self._likeness_of[id(failure)] = failure, self._signature.likeness(failure)
        return self._likeness_of[id(failure)][1]

    def locations(self, failure: Observation) -> Mapping[str, str]:
        return locations(failure) if self._signature and not self.rules.expect else {}

    def mind_lines_of(self, files: Collection[str]) -> None:
        self._exact_files = self._exact_files.union(files)

    def describe(self) -> str:
        if self.rules.expect and not self._any_failure:
            return f"output that matches /{self.rules.expect}/"
        return f"{self._signature} (learned from the bad end)" if self._signature else "any failure"

    def remarks(self, conclusion: Conclusion, tallies: Tallies) -> Sequence[str]:
        if self._cannot_run:
            return [Reason.EXIT_CODE_COUNTS(ending=self._cannot_run.ending)]
        if not (self._signature and self._learned):
            return []
        if not self.rules.expect and LINES_LOST in self._learned.example.output:
            return [Reason.LINES_LOST()]
        if not self.rules.expect:
            drifts = self._signature.varying != self._learned.varying
            return [Reason.NUMBER_VARIES()] if drifts else []
        matched = _shown(tallies, Verdict.BAD)
        for failure in sorted(matched, key=lambda each: each.commit not in conclusion.rests_on):
            if not self._likeness(failure).is_same:
                one, other = self._signature.failure, self._signature.read(failure)
                ours, theirs = one.unlike(other), other.unlike(one)
                return [Reason.MATCHES_DIFFER(commit=failure.commit, theirs=theirs, ours=ours)]
        return []

    def tally(self, observations: Sequence[Observation]) -> Tally:
        # Of several failures, one that is just the bad end's is shown.
        tally = _add_up(observations, self.judge, lambda run: not self._likeness(run).is_same)
        if tally.verdict is Verdict.GOOD and self._recurs_amid_passes(observations):
            tally = _add_up(observations, self._by_rules)
        failure, signature = tally.shown, self._signature
        if not (signature and failure and tally.verdict in _FAILING):
            return tally
        if masked(normal(tally.reason.partition(": ")[2])) in signature.usual:
            own = [line.strip() for line in signature.read(failure).lines.values()]
            tally = replace(tally, reason=": ".join([failure.ending, *own[-1:]])[:300])
        if tally.verdict is Verdict.BAD and (self.rules.expect or self._likeness(failure).is_same):
            return tally
        rule = self._likeness(failure)
        # A pattern has said which failures count, whatever else their text shares.
        one_bug = rule.value if rule.is_one_bug and not self.rules.expect else ""
        return replace(tally, wording=signature.read(failure).gist, one_bug=one_bug)

    def _recurs_amid_passes(self, runs: Sequence[Observation]) -> bool:
        """Where today's failure is flaky, another flaky one may be the same bug in other words.
        One that the bad end has too is only the noise of the machine."""
        if self._noise is None:
            return False
        return any(
            n > 1 and gist not in self._noise for gist, n in self._other_failures(runs).items()
        )

    def _other_failures(self, runs: Sequence[Observation]) -> Counter[str]:
        signature = self._signature
        others = (run for run in runs if self.judge(run)[0] is Verdict.DIFFERENT_FAILURE)
        return Counter(signature.read(run).gist for run in others) if signature else Counter()

    def judge(self, observation: Observation) -> tuple[Verdict, str]:
        """The verdict of one run, and the reason for it."""
        verdict, reason = self._by_rules(observation)
        learned = verdict is Verdict.BAD and not self.rules.expect
        if learned and self._likeness(observation) is Likeness.NONE:
            return Verdict.DIFFERENT_FAILURE, reason
        return verdict, reason

    def _by_rules(self, run: Observation) -> tuple[Verdict, str]:
        if id(run) not in self._by_rules_of:
            self._by_rules_of[id(run)] = run, *self._by_output(run)
        return self._by_rules_of[id(run)][1:]

    def _by_output(self, observation: Observation) -> tuple[Verdict, str]:
        output = plain(observation.output)
        if observation.stage is not Stage.RUN:
            build = observation.stage is Stage.BUILD
            reason = first_error(output).removeprefix("First error: ")[:300]
            return Verdict.BUILD_FAILED if build else Verdict.DOES_NOT_COMPILE, reason
        if excuse := observation.void or _line_with(self.rules.untestable, output):
            return Verdict.UNTESTABLE, excuse
        counts = self._cannot_run and self._cannot_run.exit_code == observation.exit_code
        if observation.exit_code in CANNOT_TEST and not counts:
            return Verdict.UNTESTABLE, f"{observation.ending}: {_complaint(output)}".rstrip(": ")
        failed = observation.exit_code != 0 or _line_with(self.rules.failure, output)
        if (failed or not self._trust_exit) and (expected := _line_with(self.rules.expect, output)):
            return Verdict.BAD, _wrong_results(expected, output) or expected
        if not failed:
            if self.rules.success and not _line_with(self.rules.success, output):
                return Verdict.UNTESTABLE, f"exit 0, but nothing matches /{self.rules.success}/"
            return Verdict.GOOD, ""
        other = self.rules.expect and not self._any_failure
        verdict = Verdict.DIFFERENT_FAILURE if other else Verdict.BAD
        complaint = _line_with(self.rules.failure, output) or _complaint(output)
        reason = f"{observation.ending}: {complaint}".rstrip(": ")
        return verdict, _wrong_results(complaint, output) or reason


def _add_up(
    runs: Sequence[Observation],
    judge: Callable[[Observation], tuple[Verdict, str]],
    order: Callable[[Observation], bool] = lambda _: False,
) -> Tally:
    # One time-out may be the machine's doing. It counts once there is a second.
    if sum(run.timed_out for run in runs) == 1:
        if len(runs) == 1:
            return Tally(Verdict.UNSETTLED, reason="timed out once", shown=runs[0])
        runs = [run for run in runs if not run.timed_out]
    failed = sorted((run for run in runs if judge(run)[0] is Verdict.BAD), key=order)
    passed = [run for run in runs if judge(run)[0] is Verdict.GOOD]
    shown = (failed or passed or runs)[0]
    # A commit may pass so seldom, amid other failures, that rerunning it would never end.
    if not failed and len(runs) - len(passed) > 5 + len(passed):
        shown = next(run for run in runs if judge(run)[0] is not Verdict.GOOD)
    verdict, reason = judge(shown)
    return Tally(verdict, len(passed), len(failed), reason, shown)


def _shown(tallies: Tallies, verdict: Verdict) -> list[Observation]:
    return [tally.shown for tally in tallies.values() if tally.verdict is verdict and tally.shown]
