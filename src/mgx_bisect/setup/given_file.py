"""Makes a case of a bug report or a file, with the options that go with it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mgx_bisect.cases.kinds.models import parse_fill
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.pasted import as_typed, read_text
from mgx_bisect.home import Home
from mgx_bisect.intake.bug_reports.failures import in_log
from mgx_bisect.intake.draft import Report, fetch
from mgx_bisect.migraphx.models.dimensions import parse_dims
from mgx_bisect.migraphx.models.passes import split_list
from mgx_bisect.options import FLAGS, Settings, SourceOptions, names_of
from mgx_bisect.setup.case_selection import drafted_case, is_source

if TYPE_CHECKING:
    from mgx_bisect.setup.case_selection import Check


def with_case(
    settings: Settings,
    given: dict[str, Any],
    say: Callable[[str], None],
    pasted: str | None = None,
    check: "Check | None" = None,
) -> Settings:
    """With the folder of the case that a bug report, or a file and these flags, describe."""
    settings = settings.changed(expect=expected(settings.expect, given.get("from_log"), say))
    home = Home.find()
    flags = {name: given[name] for name in names_of(SourceOptions) if name in given}
    flags.pop("from_log", None)  # which goes with any case
    is_pasted = pasted is not None
    if settings.case and not settings.command and (is_pasted or is_source(settings.case, home)):
        source = None if is_pasted else settings.case
        named = {name: flags[name] for name in names_of(Report) if name in flags}
        report = Report(source, pasted, attached=flags.get("attach", ()), **named)
        case = drafted_case(replace(report, values=values(flags)), settings, home, say, check)
        # A plain file keeps its name in the result, so that the same search can be typed again.
        is_plain = not (flags or is_pasted or case.untrusted)
        return settings if is_plain else settings.changed(case=str(case.folder))
    if flags:
        own = "" if settings.command else " A case has its own keys."
        first = next(iter(flags))
        flag = next(iter(FLAGS[first].names), f"--{first}")
        raise BadInputError(f"{flag} goes with a bug report or a file.{own}")
    return settings


def expected(expect: str | None, log: str | None, say: Callable[[str], None]) -> str | None:
    """What --expect or --from-log gives."""
    if not log:
        return expect
    if expect is not None:
        raise BadInputError("Give either --expect or --from-log.")
    failure = in_log(read_text(fetch(log, Home.find())), log)
    say(f"From {log}:\n  {failure.finding}")
    return failure.expect


def _environment(assignments: Sequence[str]) -> dict[str, str]:
    if wrong := [each for each in assignments if "=" not in each]:
        raise BadInputError(f"--env takes NAME=VALUE, not '{wrong[0]}'.")
    return dict(each.split("=", 1) for each in assignments)


def values(given: dict[str, Any]) -> dict[str, Any]:
    """The options that are keys of the form."""
    parsed = {
        "passes": split_list(as_typed(given.get("passes", ""))),
        "dims": dict(map(parse_dims, given.get("input_dim", ()))),
        "fill": dict(map(parse_fill, given.get("fill", ()))),
        "env": _environment(given.get("env", ())),
        "requirements": given.get("require"),
        "args": given.get("arg"),
    }
    if "passes" in given and not parsed["passes"]:
        raise BadInputError("--passes names no pass.")
    keys = {key: value for key, value in parsed.items() if value}
    if given.get("shapes_only"):
        keys["values"] = False
    return keys | {name: given[name] for name in FLAGS if name in given and FLAGS[name].is_key}
