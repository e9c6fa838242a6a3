"""Gives a reduced case what was learned by running it: its failure, and a form for the host."""

import re
from dataclasses import replace

from mgx_bisect.bisect.observations import Observation, Verdict
from mgx_bisect.errors import Error
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.intake.draft import Draft
from mgx_bisect.oracles.signature import Signature
from mgx_bisect.reduce import host_form
from mgx_bisect.reduce.shrinking import Smallest
from mgx_bisect.reduce.sides import Sides
from mgx_bisect.text import short
from mgx_bisect.toolchains.toolchain import Target

# What comes before a message, and differs between builds: its source line and its function.
_BEFORE_MESSAGE = re.compile(r"^.*: (?=Assertion )|^.*?\.\w+(?::\d+)+: |^\s*what\(\): +")
_PATH_OR_ADDRESS = re.compile(r"\S*(?:/[\w.-]+/|\b0x[0-9a-f]{6})\S*")
_COMPARISON = re.compile(r"(?m)^Mismatch: .*|Shape mismatch|RMS Error")


def add_expectation(draft: Draft, sides: Sides, smallest: Smallest) -> None:
    """Unless it has one. A crash that prints no error gets none."""
    # As it was judged, which adds what a comparison found.
    judged = smallest.judge.failure.oracle.tally([smallest.shown]).shown or smallest.shown
    if draft.table.get("expect") or not (expect := _pattern(judged)):
        return
    with sides.changed(purpose="checking its error").with_draft(draft, draft.table) as small:
        plain, expecting = small.case, small.case.changed(expect=expect)
        runs = [run for side in small.by_name.values() for run in side.runs()]
        # The text may vary from run to run, or be printed by a run that passes.
        before, after = plain.form.oracle(), expecting.form.oracle()
        if any(before.tally([run]).verdict is not after.tally([run]).verdict for run in runs):
            return
    draft.table["expect"] = expect
    # A pattern that speaks of an assertion would otherwise change how commits are built.
    if sides.bad.commit and plain.recipe != expecting.recipe:
        draft.table["assertions"] = False


def _pattern(shown: Observation) -> str:
    failure = Signature(shown).failure
    if errors := [failure.lines[line] for line in failure.exceptions]:
        # A kernel that does not compile ends in an exception that says nothing of why.
        telling = next((line for line in errors if "error: " in line), errors[-1])
        message = _BEFORE_MESSAGE.sub("", telling, count=1)
    else:
        message = next(iter(_COMPARISON.findall(shown.output)), "")
    parts = _PATH_OR_ADDRESS.split(message.strip())
    return r"\S+".join(map(re.escape, parts)).replace("\\ ", " ") if any(parts) else ""


def add_host_form(draft: Draft, sides: Sides, shown: Observation) -> tuple[Draft, str]:
    """The draft with a host form too if one shows the failure, and a sentence on that."""
    if not (host_form.may_have_host_form(sides.case) and host_form.is_error(shown)):
        return draft, ""
    try:
        with sides.with_draft(draft, draft.table) as small:
            host = _host_form(small, shown)
    except (host_form.NoHostFormError, Error) as error:
        why = str(error).partition("\n")[0].rstrip(".")
        return draft, f"It has no host form: {why}."
    keys = host.form.model_dump(exclude_unset=True, exclude_none=True, exclude={"files"})
    table = {"kind": keys["kind"], **keys, "files": draft.table["files"]}
    both = replace(
        draft,
        targets=(Target.HOST, Target.GPU),
        table=table,
        gpu=dict.fromkeys(table) | draft.table,  # a key that has no value is not written
        meant_for_gpu=True,
    )
    passes = ", ".join(host_form.passes_of(host))
    return both, f"Its host form shows the same failure with no GPU target, by running {passes}."


def _host_form(small: Sides, shown: Observation) -> SelectedCase:
    host = host_form.derive(small.bad, shown)
    if small.good:
        passing = replace(small.good, purpose="trying a host form")
        verdict = host.form.oracle().tally(host_form.observing(passing, host).runs()).verdict
        if verdict is not Verdict.GOOD:
            at = short(passing.commit)
            raise host_form.NoHostFormError(f"the one that was derived is {verdict} at {at}")
    return host
