"""Drafts the case for one repro of a bug report, and tells where each of its values came from."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from mgx_bisect.cases.kinds.models import EIGHT_BITS, PRECISIONS
from mgx_bisect.errors import MissingFlagError
from mgx_bisect.home import Home
from mgx_bisect.intake.bug_reports import gpus
from mgx_bisect.intake.bug_reports.chosen_repro import Drafter
from mgx_bisect.intake.bug_reports.claims import Claim
from mgx_bisect.intake.bug_reports.ends import RevisionCheck, choose_ends
from mgx_bisect.intake.bug_reports.failures import WRONG_VALUES, FailureKind, ReportedFailure
from mgx_bisect.intake.bug_reports.input_shapes import shapes_in
from mgx_bisect.intake.bug_reports.precisions import precisions
from mgx_bisect.intake.bug_reports.repros import Reading, Repro, ReproKind
from mgx_bisect.intake.bug_reports.symptoms import MEASURES, Symptom, as_finding, symptom_of
from mgx_bisect.intake.bug_reports.variables import cure_without_mlir, variables
from mgx_bisect.intake.draft import Alternative, Draft, Report
from mgx_bisect.intake.sources.attachments import Attachments
from mgx_bisect.intake.sources.posts import Finding, PostLine
from mgx_bisect.migraphx.prerequisites import prerequisite_of
from mgx_bisect.toolchains.toolchain import Target

_TOTAL_TIME = r"Total time: ([\d.]+)"
_WITH_MODEL = ("driver", "compile", "numbers", "interface", "speed")
_ONLY_FOR_PERF = re.compile(r" (?:(?:-n|--iterations) \d+|--detailed|-d)(?!\S)")
_SHAPE_FLAGS = {"--input-dim", "--dyn-input-dim", "--default-dyn-dim", "--dim-param", "--batch"}


@dataclass
class ReportCase:
    reading: Reading
    attachments: Attachments
    flags: Report
    home: Home
    say: Callable[[str], None]
    found: list[Finding] = field(default_factory=list)
    _given_by: str = "from a flag"

    def draft(self, repro: Repro, choice: Alternative | None, revisions: RevisionCheck) -> Draft:
        given = self.flags.values
        if choice:
            self._given_by = "as chosen"
            merged = {
                key: {**given.get(key, {}), **value} if isinstance(value, dict) else value
                for key, value in choice.values.items()
            }
            self.flags = replace(self.flags, values={**given, **merged})
        claims = self.reading.claims_about(repro)
        ends = choose_ends(claims, self.flags.values, revisions)
        failures = self.reading.failures_of(repro)
        symptom, line = symptom_of(repro, failures, claims)
        made = self._of_repro(repro, ends.values, claims)
        may_be_of_gpu = Target.GPU in made.targets
        if self._is_told("expect") or self._is_told("metric") or self._compares:
            self._as_told(made)
        elif check := self._check_for(symptom, made, repro):
            self.flags = replace(self.flags, check=check[0], against=check[1])
            targets, made = made.targets, self._of_repro(repro, ends.values, claims)
            made.targets = min(made.targets, targets, key=len)  # the command may have named one
            self.found += [as_finding(symptom, line), Finding("check", check[0])]
            self._as_told(made)
        else:
            self.found.append(as_finding(symptom, line))
            self._look_for(symptom, line, failures, made, repro)
        self._variables(made, repro, claims)
        self._input_shapes(made, claims)
        made.table |= ends.values
        self.found += ends.found
        self._architecture(made, claims)
        needs_gpu = Target.HOST not in made.targets or symptom is Symptom.WRONG_VALUES
        if self.flags.target is Target.HOST and may_be_of_gpu and needs_gpu:
            made.notes.append(
                f"The report is of {symptom}, which the host may not show. With --target host the "
                "case runs none of the GPU's code. Leave that flag out to test what was reported."
            )
        report = self.reading.report
        if choice:
            made.table |= {key: self.flags.values[key] for key in choice.values.keys() - made.taken}
            made.taken |= choice.values.keys()
        return replace(
            made,
            name=report.name[:100],
            description=report.subject or made.description,
            source=report.url,
            untrusted=True,
            found=self.found,
        )

    def _of_repro(self, repro: Repro, ends: dict[str, str], claims: Sequence[Claim]) -> Draft:
        flags = self.flags
        self.found = [Finding("repro", str(repro), repro.line)]
        if flags.model:
            self.found.append(Finding("model", flags.model, remark="from a flag"))
        # A test is looked for at the report's revisions.
        own = replace(flags, source=None, untrusted=True, values={**flags.values, **ends})
        with self.home.scratch() as folder:
            drafter = Drafter(
                self.reading, self.attachments, own, folder, self.home, self.say, self.found
            )
            made = drafter.draft(repro)
        self._precision(made, repro, claims)
        return made

    def _take(self, draft: Draft, finding: Finding) -> None:
        self.found.append(finding)
        key, _, name = finding.key.partition(".")
        if finding.value and name:
            draft.table.setdefault(key, {})[name] = finding.value
        elif finding.value:
            draft.table[key] = finding.value

    def _is_told(self, key: str) -> bool:
        if given := key in self.flags.values:
            self.found.append(Finding(key, str(self.flags.values[key]), remark=self._given_by))
        return given

    @property
    def _compares(self) -> bool:
        return bool(self.flags.check or self.flags.against)

    def _as_told(self, draft: Draft) -> None:
        """The reference target's speed says nothing of a report about a GPU."""
        if draft.table["kind"] == "speed" or "metric" in self.flags.values:
            draft.keep_to_gpu()

    def _check_for(
        self, symptom: Symptom, draft: Draft, repro: Repro
    ) -> tuple[str, str | None] | None:
        """The --check and the --against that show it, where the driver itself will not do."""
        table = draft.table
        if table["kind"] not in ("driver", "compile") or draft.inputs is None:
            return None
        if symptom is Symptom.WRONG_VALUES:
            if draft.targets == (Target.HOST,) or self.flags.target is Target.HOST:
                return "numbers", "good"
            precision = self.flags.values.get("precision", table.get("precision"))
            return ("numbers", None) if precision in EIGHT_BITS else None
        is_typed = repro.kind is ReproKind.COMMAND and not draft.is_printed
        if symptom not in MEASURES or (symptom is Symptom.SLOWDOWN and is_typed):
            return None
        return MEASURES[symptom], None

    def _look_for(
        self,
        symptom: Symptom,
        line: PostLine | None,
        failures: Sequence[ReportedFailure],
        draft: Draft,
        repro: Repro,
    ) -> None:
        if symptom in MEASURES:
            self._measure(symptom, line, draft, repro)
        elif symptom is Symptom.WRONG_VALUES:
            self._compare_values(line, failures, draft, repro)
        elif failures:
            self._expect(failures, draft)
        else:
            self.found.append(Finding("expect", None, remark="it is learned from the bad revision"))
        if symptom in (Symptom.ERROR, Symptom.CRASH) and draft.verifies:
            draft.virtual = {"values": False}

    def _expect(self, failures: Sequence[ReportedFailure], draft: Draft) -> None:
        failure, *others = failures
        self._take(draft, failure.finding)
        if failure.is_assertion and not failure.expect:
            draft.table["assertions"] = True
        draft.choices += [
            Alternative(f"--expect {shlex.quote(each.expect)}", {"expect": each.expect})
            for each in others
            if each.expect
        ]
        needs = prerequisite_of(failure.line.text)
        if (needs or failure.on_gpu) and Target.GPU in draft.targets:
            draft.keep_to_gpu()
            if needs != prerequisite_of(failure.expect or ""):
                draft.table["needs"] = needs

    def _measure(self, symptom: Symptom, line: PostLine | None, draft: Draft, repro: Repro) -> None:
        """A repro that ends well at every commit would test nothing."""
        table = draft.table
        if table["kind"] == "driver" and symptom is Symptom.SLOWDOWN:
            if table["action"] not in ("perf", "time"):
                self._take(draft, Finding("action", "perf"))
            self._take(draft, Finding("metric", _TOTAL_TIME))
            draft.keep_to_gpu()
        elif table["kind"] == "driver" or not repro.checks:
            problem = f"The report is of {symptom}, and has no error.\n  {line}"
            raise MissingFlagError(problem, "--metric", "REGEX", "for the number to measure")

    def _compare_values(
        self,
        line: PostLine | None,
        failures: Sequence[ReportedFailure],
        draft: Draft,
        repro: Repro,
    ) -> None:
        table = draft.table
        own = [each for each in failures if each.kind is FailureKind.THROWN]
        if table["kind"] == "driver":
            if table["action"] != "verify":
                self._take(draft, Finding("action", "verify"))
                args = _ONLY_FOR_PERF.sub("", f" {shlex.join(table.get('args', ()))}")
                table["args"] = shlex.split(args)
            if not draft.is_printed:  # which the runner compares, in its own words
                self._take(draft, Finding("expect", WRONG_VALUES))
        elif own:
            self._take(draft, own[0].finding)
        elif table["kind"] in ("script", "cpp") and not repro.checks:
            problem = f"The report is of wrong values, which its repro does not check.\n  {line}"
            raise MissingFlagError(problem, "--expect", "REGEX", "for what it prints when wrong")
        if Target.GPU in draft.targets:
            draft.keep_to_gpu()
            if table.get("expect") != WRONG_VALUES:
                table["needs"] = "values"

    def _precision(self, draft: Draft, repro: Repro, claims: Sequence[Claim]) -> None:
        table = draft.table
        if table["kind"] not in _WITH_MODEL:
            return
        flagged = [name for name in PRECISIONS if f"--{name}" in table.get("args", ())]
        # With several, or with 8 bits under `verify`, the key would not do what the flags do.
        movable = len(flagged) == 1 and not (table["action"] == "verify" and "8" in flagged[0])
        if (given := self._is_told("precision")) or movable:
            if "args" in table:
                table["args"] = [word for word in table["args"] if word[2:] not in flagged]
            if not given:
                self._take(draft, Finding("precision", flagged[0], repro.line))
        elif not (flagged or repro.kind in (ReproKind.COMMAND, ReproKind.IR)):
            likeliest, others = precisions(claims)
            if likeliest:
                self._take(draft, likeliest)
            draft.choices += [
                Alternative(f"--precision {each}", {"precision": each}) for each in others
            ]

    def _variables(self, draft: Draft, repro: Repro, claims: Sequence[Claim]) -> None:
        env = self.flags.values.get("env", {})
        # An empty value is how the user leaves out one of the report's.
        draft.table["env"] = {name: value for name, value in env.items() if value}
        draft.taken.add("env")
        others = self.reading.lines_of_others(repro)
        found, doubtful = variables(claims, set(repro.lines), others, env)
        for finding in found:
            self._take(draft, finding)
        cure = None if draft.table.get("needs") else cure_without_mlir(claims)
        if cure and Target.GPU in draft.targets and self.flags.target is not Target.HOST:
            draft.keep_to_gpu()
            self._take(draft, Finding("needs", "mlir", cure))
        alone = [{name: value} for name, value in doubtful.items()]
        for each in [*alone, doubtful] if len(alone) > 1 else alone:
            flags = " ".join(f"--env {name}={value}" for name, value in each.items())
            draft.choices.append(Alternative(flags, {"env": each}))

    def _input_shapes(self, draft: Draft, claims: Sequence[Claim]) -> None:
        table = draft.table
        is_set = {"dims", "batch"} & {*table, *self.flags.values}
        if is_set or _SHAPE_FLAGS & set(table.get("args", ())) or table["kind"] == "script":
            return
        shown = shapes_in(self.reading.report.lines, claims, draft.inputs or {})
        for name, shapes in shown.items():
            shape, line = next(iter(shapes.items()))
            table.setdefault("dims", {})[name] = list(shape)
            self.found.append(Finding(f"dims.{name}", ",".join(map(str, shape)), line))
        for at in range(1, max(map(len, shown.values()), default=0)):
            dims = {name: list([*each][min(at, len(each) - 1)]) for name, each in shown.items()}
            words = (shlex.quote(f"{name}={','.join(map(str, dims[name]))}") for name in dims)
            draft.choices.append(
                Alternative(" ".join(f"--input-dim {w}" for w in words), {"dims": dims})
            )

    def _architecture(self, draft: Draft, claims: Sequence[Claim]) -> None:
        target = self.flags.target
        on_gpu = target is Target.GPU if target else Target.GPU in draft.targets
        if on_gpu and not self._is_told("arch"):
            finding, others = gpus.architecture(claims)
            self._take(draft, finding)
            draft.choices += [
                Alternative(f"--gpu virtual:{each}", {"arch": each}) for each in others
            ]
