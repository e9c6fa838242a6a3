"""One search, carried out: the planner's probes go to the lab and the store, and to a watcher."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from mgx_bisect.bisect.answers import Conclusion, Found, NotReproduced, Question
from mgx_bisect.bisect.estimate import Forecast
from mgx_bisect.bisect.graph import Line
from mgx_bisect.bisect.loop import ProbeRequest, drive
from mgx_bisect.bisect.observations import CANNOT_TEST, KERNELS, Observation, Stage, Verdict
from mgx_bisect.bisect.planner import NextStep, Oracle, Planner
from mgx_bisect.bisect.reasons import Purpose, Reason
from mgx_bisect.builders import speedups
from mgx_bisect.errors import CancelledError
from mgx_bisect.forms.execution import require_judgeable
from mgx_bisect.gpu.choice import device_for
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.watcher import Estimate, Progress, Watcher
from mgx_bisect.migraphx.build.light import MLIR_MAY_BE_NEEDED
from mgx_bisect.oracles.signature import learn
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.search import line_authors
from mgx_bisect.search.early_build import EarlyBuild
from mgx_bisect.search.estimator import Estimator, Standing
from mgx_bisect.search.guide_source import GuideSource
from mgx_bisect.search.wording_changes import weigh_changes
from mgx_bisect.store.result import Settings
from mgx_bisect.text import clip, count, first_error, short
from mgx_bisect.toolchains.toolchain import SandboxKind

# With fewer halvings left, knowing which lines run saves less than it costs.
_BITS_WORTH_COVERAGE = 2.5
_END_IN_DOUBT = {Purpose.GOOD_END, Purpose.NEAR_GOOD_END, Purpose.NEAR_BAD_END}


@dataclass
class CommitLog:
    """What this run did at one commit."""

    purpose: str
    observations: list[Observation] = field(default_factory=list)
    bracket: tuple[int, int] | None = None


class _Kernels(Enum):
    """What the virtual GPU does about kernels in probes that need not be exact."""

    NONE = auto()
    UNDECIDED = auto()
    COMPILED = auto()
    SKIPPED = auto()


class _EndInDoubtError(Exception):
    pass


def _skipped_kernels(observation: Observation) -> bool:
    return KERNELS in observation.facts.items()


class Bisection:
    def __init__(
        self,
        experiment: Experiment,
        question: Question,
        settings: Settings,
        watcher: Watcher,
        oracle: Oracle | None = None,
    ) -> None:
        self.experiment = experiment
        self.question = question
        self.line: Line = question.graph.line(question.far_end, question.bad)
        self.logs: dict[str, CommitLog] = {}
        self.guide_source = GuideSource(experiment, question)
        self._has_kernels = (
            device_for(experiment.toolchain).has_short_cut and experiment.case.recipe.relocatable
        )
        stored = experiment.stored(list(question.graph.parents))
        # Runs without kernels wait until the bad end has shown that they can be trusted.
        self._kernels = _Kernels.UNDECIDED if self._has_kernels else _Kernels.NONE
        self._without_kernels = [each for each in stored if _skipped_kernels(each)]
        probe = experiment.probe(question.bad, exact=False)
        # What is known of MIGraphX's files says nothing of a dependency's commits.
        self._slices = probe.sliceable and not (probe.exact or experiment.outer_probe)
        self._wants_lines = self._slices and speedups.enabled("coverage")
        if self._slices:
            covered = question.bad if self._wants_lines else None
            self.experiment = replace(
                experiment, changing=self._changing, covered=covered, trimmed=True
            )
        self._confirms = not settings.quick
        # Spare jobs test the good end for nothing, and a user's command is run as git would run it.
        late = settings.jobs == 1 and experiment.case.recipe.relocatable
        self.planner = Planner(
            question,
            oracle or experiment.case.form.oracle(settings.any_failure),
            [each for each in stored if not _skipped_kernels(each)],
            guide=self.guide_source.guide,
            confirm=self._confirms,
            earlier=experiment.began,
            late_good_end=late and speedups.enabled("late-good-end"),
        )
        self._estimator = Estimator(experiment, self.line, settings.jobs)
        self._early_build = EarlyBuild(self.experiment, self.line)
        self._jobs = settings.jobs
        self._watcher = watcher
        self._unshown: list[tuple[Observation, str]] = []
        self._bracket = (0, len(self.line.commits) - 1)
        self._announced: str | None = None
        self._warned = self._set_aside = self._stops_at_ends = False

    @property
    def skips_kernels(self) -> bool:
        return self._kernels is _Kernels.SKIPPED

    def _changing(self, commit: str) -> frozenset[str]:
        (low, high), at = self._bracket, self.line.index.get(commit, -1)
        gaps = self._forecast().gaps_to_near_probes(at, low, high) if low < at < high else []
        return self.guide_source.changed_files(map(self.line.child, gaps))

    def _decide_on_kernels(self, step: NextStep) -> None:
        """Once there is a range to halve, see whether the bad end fails alike without them."""
        if self._kernels is not _Kernels.UNDECIDED or not (step.need and step.need.bracket):
            return
        self._kernels, bad, oracle = _Kernels.COMPILED, self.question.bad, self.planner.oracle
        tally = self.planner.tallies().get(bad)
        if self.experiment.case.form.exclusive or not (tally and tally.verdict is Verdict.BAD):
            return
        known = [each for each in self._without_kernels if each.commit == bad]
        trial = (
            known[0] if known else self._observe(ProbeRequest(bad, False, "without kernels"), False)
        )
        assert tally.shown
        alike = learn([tally.shown], []).matches(trial) or not tally.shown.exit_code
        if alike and oracle.tally([trial]).verdict is Verdict.BAD:
            self._kernels = _Kernels.SKIPPED
            for observation in self._without_kernels:
                self.planner.record(observation)
            self._watcher.say(
                "The bad end fails in the same way without compiling kernels, so only the culprit "
                "and its parent will compile them."
            )

    def run(self) -> Conclusion:
        if earlier := sum(commit in self.line.index for commit in self.planner.seen):
            self._watcher.say(
                f"Reusing what earlier runs saw at {count(earlier, 'commit')} (--fresh ignores it)."
            )
        for advice in self.experiment.case.recipe.parallel_advice() if self._jobs > 1 else ():
            self._watcher.say(advice)
        if self._without_kernels:
            self._decide_on_kernels(self.planner.step(self._jobs))
        conclusion = self._drive()
        if isinstance(conclusion, Found) or not self._host_was_repaired():
            return conclusion
        self._watcher.say("What failed to build or start before does so now. Trying those again.")
        self.planner.forget(self._earlier_failures())
        return self._drive()

    def run_inside(self) -> Conclusion | None:
        """As `run`, but gives up on coming to need the good end, or a stand-in for the bad one."""
        self._stops_at_ends = True
        try:
            return self.run()
        except _EndInDoubtError:
            return None

    def _drive(self) -> Conclusion:
        try:
            conclusion = drive(
                self.planner, self._probe, self._jobs, self._on_step, self._before_step
            )
        finally:
            self._early_build.stop()
        if self.skips_kernels and not self._holds_with_kernels(conclusion):
            return self._drive()
        return weigh_changes(conclusion, self.planner, self.experiment.repository)

    def _holds_with_kernels(self, conclusion: Conclusion) -> bool:
        """Even --quick compiles them for the answer. If that matters, so do all later probes."""
        tally, seen = self.planner.oracle.tally, self.planner.seen
        for commit in conclusion.rests_on:
            if commit not in seen or not all(map(_skipped_kernels, seen[commit])):
                continue
            before = tally(seen[commit]).verdict
            now = self._observe(ProbeRequest(commit, False, Purpose.CONFIRM), kernels=True)
            self._unshown.append((now, Purpose.CONFIRM))
            self.planner.record(now)
            if tally([now]).verdict is not before:
                self._kernels = _Kernels.COMPILED
                self._forget_runs_without_kernels()
                return False
        self._show_observations()
        return True

    def _forget_runs_without_kernels(self) -> None:
        observations = self.planner.observations()
        self.planner.forget({each.commit for each in observations})
        for observation in observations:
            if not _skipped_kernels(observation):
                self.planner.record(observation)

    def refresh_priors(self) -> None:
        if self._wants_lines and (
            ran := line_authors.stored_lines(self.experiment, self.question.bad)
        ):
            self._wants_lines = False
            self.guide_source.blame(ran)
        if not self.experiment.outer_probe:
            self.guide_source.refresh(self.planner.tallies())

    def _before_step(self) -> None:
        self.refresh_priors()
        if not (self._wants_lines and self.question.bad in self.planner.seen):
            return
        step = self.planner.step(self._jobs)
        if step.need and step.need.bits >= _BITS_WORTH_COVERAGE:
            self._decide_on_kernels(step)
            self._record_lines()
            self.refresh_priors()
            self._wants_lines = False
            if authors := self.guide_source.authors:
                self._watcher.say(
                    f"The failure runs lines from {count(len(authors), 'commit')} in the range, "
                    "which the search suspects first."
                )

    def _record_lines(self) -> None:
        bad = self.question.bad
        try:
            with self._working(ProbeRequest(bad, False, Purpose.COVERAGE)) as (experiment, context):
                line_authors.record_lines(experiment, bad, not self.skips_kernels, context)
        except CancelledError:
            raise
        except Exception as error:  # the search needs no guess, whatever kept it from one
            why = clip(first_error(str(error)), 200)
            self._watcher.say(f"Going on without knowing which lines the failure runs: {why}")

    def _earlier_failures(self) -> list[str]:
        """The commits in range at which nothing would build or start in an earlier run."""
        return [
            commit
            for commit, seen in self.planner.seen.items()
            if commit in self.line.index and commit not in self.logs
            if all(each.stage is not Stage.RUN or each.exit_code in CANNOT_TEST for each in seen)
        ]

    def _host_was_repaired(self) -> bool:
        """Installing a missing tool on the host changes no key, so one old failure is retried."""
        if self.experiment.toolchain.builder is not SandboxKind.LOCAL:
            return False
        for commit in self._earlier_failures()[:1]:
            before = self.planner.seen[commit][-1]
            now = self._probe(ProbeRequest(commit, before.exact, "retry"))
            return (now.stage, now.exit_code) != (before.stage, before.exit_code)
        return False

    def _probe(self, request: ProbeRequest) -> Observation:
        observation = self._observe(request, kernels=not self.skips_kernels)
        self._unshown.append((observation, request.purpose))
        return observation

    def _observe(self, request: ProbeRequest, kernels: bool) -> Observation:
        with self._working(request) as (experiment, context):
            return experiment.observe(request.commit, context, request.exact, kernels)

    @contextmanager
    def _working(self, request: ProbeRequest) -> Iterator[tuple[Experiment, Context]]:
        def progress(doing: str) -> None:
            self._watcher.working(request.commit, f"{request.purpose}: {doing}")

        progress("starting")
        experiment, limit = self.experiment, self.planner.oracle.patience(request.commit)
        if limit and limit < experiment.case.form.timeout:
            experiment = replace(experiment, case=experiment.case.changed(timeout=limit))
        try:
            yield experiment, Context(request.cancel, progress, self._jobs, say=self._watcher.say)
        finally:
            self._watcher.working(request.commit, None)

    def _on_step(self, step: NextStep) -> None:
        if self.planner.contradicted and not self._set_aside:
            self._set_aside, self._without_kernels = True, []
            self.experiment.store.start_afresh(self.experiment.subject)
            self._watcher.say(Reason.EARLIER_CONTRADICTED(commit=self.planner.contradicted))
        self._bracket = self.positions(step) or self._bracket
        self._show_observations()
        if isinstance(step.conclusion, NotReproduced) or not self.planner.takes_short_cuts:
            # What a trimmed build leaves out may be why, so only a full one can settle it.
            self.experiment = replace(self.experiment, trimmed=False)
        if self.experiment.case.virtual and (bad := self.planner.seen.get(self.question.bad)):
            require_judgeable(self.experiment.case, self.planner.oracle.tally(bad))
        if self._stops_at_ends and step.need and step.need.purpose in _END_IN_DOUBT:
            raise _EndInDoubtError
        self._decide_on_kernels(step)
        estimate = self.estimate(step)
        self._watcher.estimated(estimate)
        self._watcher.narrowed(
            Progress(len(self.line.commits) - 1, self._bracket, estimate.seconds)
        )
        if step.need and step.conclusion and not self.planner.is_exact(step.need.commits):
            self._announce(step.conclusion)
        self._build_early(step)

    def _show_observations(self) -> None:
        for observation, purpose in list(self._unshown):
            seen = self.planner.seen.get(observation.commit, [])
            if not self.planner.knows(observation):
                continue
            self._unshown.remove((observation, purpose))
            log = self.logs.setdefault(
                observation.commit, CommitLog(purpose, bracket=self._bracket)
            )
            log.observations.append(observation)
            tally = self.planner.oracle.tally(seen or [observation])
            self._watcher.observed(observation, tally, purpose)
            passed = observation.commit == self.question.bad and tally.verdict is Verdict.GOOD
            if passed and self.experiment.toolchain.light and not self._warned:
                self._warned = True
                self._watcher.say(f"The bad end passed. {MLIR_MAY_BE_NEEDED}")

    def _announce(self, conclusion: Conclusion) -> None:
        answer = f"result: {conclusion.status}"
        if isinstance(conclusion, Found):
            commit = self.experiment.repository.commits([conclusion.culprit])[conclusion.culprit]
            answer = f"culprit: {short(commit.sha)} {commit.subject}"
        if answer != self._announced and self._confirms:
            self._announced = answer
            how = "with kernels compiled"
            if self._slices or not self._has_kernels:
                how = "on trimmed builds" if self.experiment.trimmed else "on full builds"
            self._watcher.say(f"Provisional {answer}. Confirming it {how}.")

    def positions(self, step: NextStep) -> tuple[int, int] | None:
        """Where on the line the answer lies, if this step says."""
        pair = step.conclusion.rests_on[:2] if step.conclusion else step.need and step.need.bracket
        positions = sorted(self.line.index[c] for c in pair or () if c in self.line.index)
        return (positions[0], positions[1]) if len(positions) == 2 else None

    def _forecast(self) -> Forecast:
        return Forecast(self.line, self.guide_source.priors.guide(self.planner.seen))

    def estimate(self, step: NextStep) -> Estimate:
        if not step.need:
            return Estimate(0, 0.0)
        bracket, last = self.positions(step) or self._bracket, self._last_commits(step)
        unconfirmed = sum(not self.planner.is_exact([commit]) for commit in last) if last else 2
        standing = Standing(
            self._forecast(),
            None if last or bracket[0] == bracket[1] else bracket,
            self.planner.observations(),
            unconfirmed * self._confirms,
            self._wants_lines,
        )
        return self._estimator.estimate(standing)

    def _last_commits(self, step: NextStep) -> Sequence[str]:
        """Those that the answer rests on, once only reruns and confirming builds are left."""
        if step.conclusion:
            return step.conclusion.rests_on
        pair = self.positions(step)
        rerun = step.need and step.need.purpose == Purpose.RERUN
        settled = pair and rerun and pair[1] - pair[0] == 1
        return [self.line.commits[at] for at in pair or () if settled]

    def _build_early(self, step: NextStep) -> None:
        if not (self._slices and self._confirms):
            return
        bracket, exact = self.positions(step), any(step.exact.values())
        waiting = [c for c in self._last_commits(step) if not self.planner.is_exact([c])]
        half_done = len(waiting) == 1 or (exact and waiting)
        if half_done and not step.conclusion:  # the other of the pair is being rerun
            self._early_build.start(self.line.index[waiting[0]])
        elif exact:
            self._early_build.hand_over()
        elif not step.need or step.conclusion:
            self._early_build.stop()
        elif bracket and not self.planner.is_exact(self.logs):
            self._early_build.follow(self._forecast(), *bracket)
        elif self.question.good and not (self.planner.seen or self.experiment.toolchain.has_pins):
            # Configuring a new folder takes one core, so this does it while the first slice does.
            # With pins, the slice could come to wait for a dependency that this had begun.
            self._early_build.start(self._forecast().likeliest_parent(*self._bracket))
