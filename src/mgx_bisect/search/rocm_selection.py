"""Chooses the ROCm of a search, so that a change of toolchain is never blamed on a commit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from mgx_bisect.bisect.answers import Ambiguous, Found, NotReproduced, Question
from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.observer import Observer
from mgx_bisect.migraphx.releases import rocm_of
from mgx_bisect.oracles.judge import Judge
from mgx_bisect.search.outcome import SearchOutcome
from mgx_bisect.search.searcher import Searcher
from mgx_bisect.store.result import Section
from mgx_bisect.text import short

Verdicts = Mapping[str, Mapping[str, Verdict]]  # by ROCm, then by commit
TITLE = "ROCm"


def first_choice(experiment: Experiment, question: Question) -> Experiment:
    """On the bad end's ROCm, where the failure is known to show, unless one was given."""
    if not experiment.own_rocms:
        return experiment
    return experiment.with_rocm(rocm_of(experiment.repository, question.bad))


def search(searcher: Searcher, experiment: Experiment, question: Question) -> SearchOutcome:
    """On one ROCm if that can answer, and else on each commit's own."""
    if not experiment.own_rocms:
        return searcher.search(experiment, question)
    ends = [commit for commit in (question.bad, question.good) if commit]
    versions = list(dict.fromkeys(rocm_of(experiment.repository, commit) for commit in ends))
    if len(versions) > 1 and (
        inside := searcher.search_inside(experiment.with_rocm(versions[0]), question)
    ):
        return inside.noting(f"Every commit was built with ROCm {versions[0]}.")
    fruitless: list[SearchOutcome] = []
    for version in versions:
        held = experiment.with_rocm(version)
        trial = replace(held, covered=question.bad)
        if len(versions) > 1 and not _serves(searcher, trial, ends[::-1]):
            continue
        experiment.workspace.say(f"Holding ROCm {version}, so that only the source varies.")
        outcome = searcher.search(held, question)
        if _hindered(outcome):
            break
        if len(versions) == 1 or not isinstance(outcome.conclusion, NotReproduced):
            others = "".join(
                f" On ROCm {_rocm(each)} the ends do not differ." for each in fruitless
            )
            return outcome.noting(f"Every commit was built with ROCm {version}.{others}")
        fruitless.append(outcome)
    if len(fruitless) == len(versions):
        return _on_neither(fruitless, ends)
    return _follow(searcher, experiment, question)


def _rocm(outcome: SearchOutcome) -> str:
    return str(outcome.experiment.toolchain.rocm)


def _serves(searcher: Searcher, held: Experiment, ends: Sequence[str]) -> bool:
    """Whether it builds both ends, and can test one that names another ROCm."""
    rocm, judge = held.toolchain.rocm, Judge(held.case.form.rules(), searcher.settings.any_failure)
    searcher.prepare(held)
    for commit in ends:
        observer = Observer(held, commit, f"on ROCm {rocm}", exact=False, kernels=True)
        verdict = judge.tally(observer.runs()).verdict
        if verdict is Verdict.BUILD_FAILED or _may_need_its_own(held, commit, verdict):
            held.workspace.say(f"ROCm {rocm} cannot test {short(commit)}: {verdict}.")
            return False
    return True


def _may_need_its_own(held: Experiment, commit: str, verdict: Verdict) -> bool:
    """Kernels are compiled at run time, so the wrong ROCm may show only after the build."""
    untested = not verdict.testable and verdict not in (Verdict.UNSETTLED, Verdict.SKIPPED)
    return untested and rocm_of(held.repository, commit) != held.toolchain.rocm


def _hindered(outcome: SearchOutcome) -> bool:
    """Whether it ended with no culprit, and could not test commits that name another ROCm."""
    return not isinstance(outcome.conclusion, Found) and any(
        _may_need_its_own(outcome.experiment, commit, tally.verdict)
        for commit, tally in outcome.tallies.items()
        if tally.value is None  # a measurement that is too close to call did run
    )


def _on_neither(findings: Sequence[SearchOutcome], ends: Sequence[str]) -> SearchOutcome:
    verdicts = {_rocm(each): {c: each.verdict(c) for c in ends[::-1]} for each in findings}
    first = replace(findings[0], sections=(_section("The ends, on each ROCm.", verdicts),))
    return _blame_toolchain(first, verdicts) if _toolchain_decides(verdicts) else first


def _toolchain_decides(verdicts: Verdicts) -> bool:
    """Whether some commit passes on one ROCm and fails on another."""
    by_commit = zip(*(row.values() for row in verdicts.values()), strict=True)
    return any({Verdict.GOOD, Verdict.BAD} <= set(column) for column in by_commit)


def _blame_toolchain(outcome: SearchOutcome, verdicts: Verdicts) -> SearchOutcome:
    why = (
        f"The toolchain makes the difference (ROCm {' or '.join(verdicts)}), "
        "and no commit is to blame."
    )
    old = outcome.conclusion
    conclusion = NotReproduced(why=why, rests_on=old.rests_on, notes=old.notes)
    return replace(outcome, conclusion=conclusion)


def _section(text: str, verdicts: Verdicts) -> Section:
    rows = (
        f"ROCm {version:7}" + "".join(f"  {short(c)} {verdict:5}" for c, verdict in row.items())
        for version, row in verdicts.items()
    )
    return Section(title=TITLE, text=text, code="\n".join(row.rstrip() for row in rows))


def _follow(searcher: Searcher, experiment: Experiment, question: Question) -> SearchOutcome:
    note = "No one ROCm served the whole range, so each commit has the one its Dockerfile names."
    experiment.workspace.say(note)
    outcome = searcher.search(experiment, question).noting(note)
    found = outcome.conclusion
    if not isinstance(found, Found):
        if len({rocm_of(experiment.repository, commit) for commit in found.rests_on}) > 1:
            return outcome.noting("The ROCm changes among these commits too, and may be the cause.")
        return outcome
    new, old = (rocm_of(experiment.repository, commit) for commit in (found.culprit, found.parent))
    if new == old:
        return replace(outcome, of_pair=experiment.with_rocm(new))
    return _pair_on_one(searcher, outcome, found, (new, old))


def _pair_on_one(
    searcher: Searcher, outcome: SearchOutcome, found: Found, versions: Sequence[str]
) -> SearchOutcome:
    """The commit that the search stopped at also changes the ROCm. See which of the two matters."""
    expected = {commit: outcome.verdict(commit) for commit in (found.parent, found.culprit)}
    text = f"{short(found.culprit)} moves from ROCm {versions[1]} to {versions[0]}."
    verdicts: dict[str, dict[str, Verdict]] = {}
    for version in versions:
        held = outcome.of_pair.with_rocm(version)
        runs = {c: searcher.retest(outcome, held, c, f"on ROCm {version}") for c in expected}
        verdicts[version] = {commit: verdict for commit, (verdict, _) in runs.items()}
        if verdicts[version] == expected:
            # These runs are the evidence, in place of those on two ROCms.
            outcome = outcome.resting_on({commit: seen for commit, (_, seen) in runs.items()})
            section = _section(f"{text} It differs from its parent on {version} alone.", verdicts)
            return replace(outcome, of_pair=held, sections=(section,))
    outcome = replace(outcome, sections=(_section(text, verdicts),))
    if _toolchain_decides(verdicts):
        return _blame_toolchain(outcome, verdicts)
    doubt = Ambiguous(
        rests_on=found.rests_on,
        direction=found.direction,
        candidates=(found.culprit,),
        notes=(*found.notes, "No ROCm tests it beside its parent, so the ROCm may be the cause."),
    )
    return replace(outcome, conclusion=doubt)
