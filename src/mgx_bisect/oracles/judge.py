"""Derives verdicts from stored output."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from mgx_bisect.bisect.answers import Concluded, Conclusion, NotReproduced, Question
from mgx_bisect.bisect.ends import Ends
from mgx_bisect.bisect.observations import (
    CANNOT_TEST,
    RESULTS,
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
from mgx_bisect.oracles.failure_text import locations
from mgx_bisect.oracles.signature import Signature, learn, readable
from mgx_bisect.text import first_error, plain

# What MIGraphX prints when a program's results are not the reference's.
_VERIFY_FAILED = re.compile(r"\bFAILED:")
_WRONG_RESULTS = {"wrong output shapes": r"Shape mismatch.*", "wrong values": r"RMS Error.*"}


@dataclass(frozen=True)
class Rules:
    expect: str | None = None  # the failure that is looked for
    success: str | None = None  # must be printed for a pass
    failure: str | None = None  # any failure, from a tool that exits 0 all the same
    untestable: str | None = None
    trust_exit: bool = False  # exit 0 passes, unless the bad end shows that it means nothing
    internal: str | None = None  # a failure inside the library, and not in a check of its values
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
    return (_line_with(r"what\(\):|Assertion .* failed", output) or first_error(output))[:300]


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
        self._signature: Signature | None = None
        self._learned: Signature | None = None  # from the bad end alone
        self._wordings: dict[tuple[int, Signature], tuple[Observation, str]] = {}
        self._learned_from: tuple[Observation, ...] = ()
        self._judged: dict[
            tuple[int, Signature | None, bool], tuple[Observation, Verdict, str]
        ] = {}

    def calibrate(self, question: Question, seen: Observations) -> None:
        if self._trust_exit and self.rules.expect:
            quiet = [each for each in seen.get(question.bad, ()) if each.exit_code == 0]
            self._trust_exit = not any(_line_with(self.rules.expect, o.output) for o in quiet)
        self._signature = None
        ends = Ends(question, {commit: self.tally(each) for commit, each in seen.items()})
        bad = ends.bad()
        failures = [each for each in seen[bad] if self.judge(each)[0] is Verdict.BAD]
        runs = Tally(Verdict.BAD, len(seen[bad]) - len(failures), len(failures))
        if needs_run(runs, Standard(failures=FAILURES_TO_LEARN)):
            raise ends.need(bad, Purpose.BAD_END_AGAIN)
        if len(failures) < FAILURES_TO_LEARN:
            why = Reason.BAD_END_TOO_RARE(fails=len(failures), runs=len(seen[bad]))
            raise Concluded(NotReproduced(why=why, rests_on=(bad,)))
        if self._any_failure:
            return
        passes = [t.shown for t in ends.tallies.values() if t.verdict is Verdict.GOOD and t.shown]
        first_failures, first_passes = failures[:FAILURES_TO_BE_SURE], passes[:FAILURES_TO_BE_SURE]
        evidence = (*first_failures, *first_passes)
        if self._learned is None or evidence != self._learned_from:
            self._learned = learn(first_failures, first_passes, self.rules.ignored)
            self._learned_from = evidence
        if self.rules.expect:
            return
        others = [t.shown for t in ends.tallies.values() if t.verdict is Verdict.BAD and t.shown]
        self._signature = self._learned.across_commits(others)
        # If some runs are alike and some are not, it may be another failure and not a varying part.
        kinds = len({tuple(self._learned.lines(failure)) for failure in failures})
        differing = 1 < kinds < len(failures) or any(map(self._wording, [*failures, *others]))
        if (
            differing
            and self._learned.templates
            and needs_run(runs, Standard(failures=FAILURES_TO_BE_SURE))
        ):
            raise ends.need(bad, Purpose.WHAT_VARIES)

    def _wording(self, failure: Observation) -> str:
        if not self._signature:
            return ""
        key = (id(failure), self._signature)
        if key not in self._wordings:
            self._wordings[key] = failure, self._signature.wording(failure)
        return self._wordings[key][1]

    def locations(self, failure: Observation) -> set[tuple[str, int]]:
        return locations(failure.output) if self._signature else set()

    def failure_text(self, failure: Observation) -> str:
        """With its varying parts as the bad end's signature has them."""
        if not self._signature:
            return failure.output
        lacks, _ = self._signature.difference(failure)
        shared = [line for line in self._signature.templates if line not in lacks]
        return "\n".join([*shared, *self._signature.own_lines(failure), failure.ending])

    def describe(self) -> str:
        if self._any_failure:
            return "any failure"
        if self.rules.expect:
            return f"output that matches /{self.rules.expect}/"
        return f"{self._signature} (learned from the bad end)" if self._signature else "any failure"

    def remarks(self, conclusion: Conclusion, tallies: Tallies) -> Sequence[str]:
        inside = (tallies[commit].verdict for commit in conclusion.candidates if commit in tallies)
        if Verdict.DIFFERENT_FAILURE in inside:
            return ["Some candidates fail differently. If it is one bug, match both with --expect."]
        if self._signature and self._signature != self._learned:
            return [Reason.NUMBER_VARIES()]
        if not (self.rules.expect and self._learned):
            return []
        failures = [t.shown for t in tallies.values() if t.verdict is Verdict.BAD and t.shown]
        signature = self._learned.across_commits(failures)
        for failure in sorted(failures, key=lambda each: each.commit not in conclusion.rests_on):
            if not signature.matches(failure):
                lacks, extra = signature.difference(failure)
                ours = readable(lacks[0], signature.output) if lacks else "nothing"
                theirs = readable(extra[0], failure.output) if extra else "nothing"
                return [Reason.MATCHES_DIFFER(commit=failure.commit, theirs=theirs, ours=ours)]
        return []

    def tally(self, observations: Sequence[Observation]) -> Tally:
        # One time-out may be the machine's doing. It counts once there is a second.
        if sum(each.timed_out for each in observations) == 1:
            if len(observations) == 1:
                return Tally(Verdict.UNSETTLED, reason="timed out once", shown=observations[0])
            observations = [each for each in observations if not each.timed_out]
        judged = [(each, *self.judge(each)) for each in observations]
        failed = [entry for entry in judged if entry[1] is Verdict.BAD]
        passed = [entry for entry in judged if entry[1] is Verdict.GOOD]
        failed.sort(key=lambda entry: bool(self._wording(entry[0])))
        shown, verdict, reason = (failed or passed or judged)[0]
        if verdict is Verdict.GOOD and _crowded_out(len(passed), len(judged)):
            shown, verdict, reason = next(e for e in judged if e[1] is not Verdict.GOOD)
        wording = self._wording(shown) if failed else ""
        return Tally(verdict, len(passed), len(failed), reason, shown, wording=wording)

    def judge(self, observation: Observation) -> tuple[Verdict, str]:
        """The verdict of one run, and the reason for it."""
        key = (id(observation), self._signature, self._trust_exit)
        if key not in self._judged:
            self._judged[key] = (observation, *self._judge(observation))
        return self._judged[key][1:]

    def _judge(self, observation: Observation) -> tuple[Verdict, str]:
        verdict, reason = self._by_rules(observation)
        silent = verdict is Verdict.UNTESTABLE and not (observation.exit_code or observation.void)
        failed = silent or verdict in (Verdict.BAD, Verdict.DIFFERENT_FAILURE)
        if failed and RESULTS in observation.facts.items() and not self._failed_inside(observation):
            return Verdict.UNTESTABLE, Reason.UNCOMPUTED(how=reason)
        return verdict, reason

    def _failed_inside(self, observation: Observation) -> bool:
        """A time-out does not count: a decoder's loop may wait for a token that never comes."""
        crashed = observation.ending == "SIGSEGV"
        return crashed or bool(_line_with(self.rules.internal, plain(observation.output)))

    def _by_rules(self, observation: Observation) -> tuple[Verdict, str]:
        output = plain(observation.output)
        if observation.stage is not Stage.RUN:
            build = observation.stage is Stage.BUILD
            reason = first_error(output).removeprefix("First error: ")[:300]
            return Verdict.BUILD_FAILED if build else Verdict.DOES_NOT_COMPILE, reason
        if excuse := observation.void or _line_with(self.rules.untestable, output):
            return Verdict.UNTESTABLE, excuse
        if observation.exit_code in CANNOT_TEST:
            return Verdict.UNTESTABLE, f"{observation.ending}: {_complaint(output)}".rstrip(": ")
        failed = observation.exit_code != 0 or _line_with(self.rules.failure, output)
        if (failed or not self._trust_exit) and (expected := _line_with(self.rules.expect, output)):
            return Verdict.BAD, _wrong_results(expected, output) or expected
        if not failed:
            if self.rules.success and not _line_with(self.rules.success, output):
                return Verdict.UNTESTABLE, f"exit 0, but nothing matches /{self.rules.success}/"
            return Verdict.GOOD, ""
        same = not self.rules.expect and (
            not self._signature
            or not self._wording(observation)
            or self._signature.is_near(observation)
        )
        verdict = Verdict.BAD if same or self._any_failure else Verdict.DIFFERENT_FAILURE
        complaint = _line_with(self.rules.failure, output) or _complaint(output)
        reason = f"{observation.ending}: {complaint}".rstrip(": ")
        return verdict, _wrong_results(complaint, output) or reason


def _crowded_out(passes: int, runs: int) -> bool:
    """Whether a commit passes so seldom, amid other failures, that rerunning it would never end."""
    return runs - passes > 5 + passes
