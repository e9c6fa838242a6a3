"""The form of a case that the user's arguments mean."""

import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mgx_bisect.cases import archive, library
from mgx_bisect.cases.case import Case, load, parse_form
from mgx_bisect.cases.kinds.models import MODEL, ModelForm
from mgx_bisect.cases.library import review_files
from mgx_bisect.errors import BadInputError, suggest
from mgx_bisect.forms import share_pages
from mgx_bisect.forms.files import is_file, sha256, typed_path
from mgx_bisect.forms.form import Form
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.gpu.choice import GpuChoice
from mgx_bisect.home import Home
from mgx_bisect.intake.draft import Draft, Report, fetch
from mgx_bisect.intake.writing import to_toml, unpack, write
from mgx_bisect.options import Settings
from mgx_bisect.text import digest
from mgx_bisect.toolchains.toolchain import Target

if TYPE_CHECKING:
    from mgx_bisect.intake.bug_reports.candidates import Candidates

    # Chooses among a report's candidates by running them. Its second argument gives the flags
    # with which a draft is written.
    Check = Callable[[Candidates, Callable[[Draft], Report]], Draft]


def select_case(settings: Settings, home: Home, loaded: Case | None = None) -> SelectedCase:
    """The case's form, or the command, with the flags that override it."""
    if bool(settings.case) == bool(settings.command):
        stored = ", ".join(library.stored(home))
        raise BadInputError(f"Give either a case ({stored}) or a command after --.")
    if settings.case:
        if settings.build:
            raise BadInputError(
                "--build goes with a command after --. A case says how it is built."
            )
        target = Target(settings.target) if settings.target else None
        case = (loaded or find_case(settings.case, settings, home)).select(
            target, is_virtual(settings)
        )
    else:
        values = {"kind": "shell", "command": settings.command, "build": settings.build}
        form = parse_form(values, "The command")
        case = _without_case(shlex.join(settings.command), form, settings)
    case = with_overrides(case, settings, home)
    if case.virtual and (checked := case.form.beyond_virtual_gpu()):
        raise BadInputError(
            f"{case.name} needs a real GPU: it checks {checked}, which a virtual GPU cannot show. "
            "Run it on a machine with an AMD GPU."
        )
    return case


def is_virtual(settings: Settings) -> bool:
    return GpuChoice.parse(settings.gpu).is_virtual


def has_gpu_options(settings: Settings) -> bool:
    return any((settings.rocm, settings.gpu, settings.gpu_arch))


def named_architectures(settings: Settings) -> str:
    return ",".join(re.findall(r"gfx\w+", f"{settings.gpu} {settings.gpu_arch}".lower()))


def _without_case(name: str, form: Form, settings: Settings) -> SelectedCase:
    return SelectedCase(name, None, Target(settings.target or "host"), form, is_virtual(settings))


def find_case(
    name: str,
    settings: Settings,
    home: Home,
    say: Callable[[str], None] = lambda _: None,
    check: "Check | None" = None,
) -> Case:
    """A case by its name or folder, or the one that `case add` would write for a file."""
    if is_source(name, home):
        return drafted_case(Report(name), settings, home, say, check)
    if name.lower().endswith(archive.SUFFIXES):
        path = fetch(name, home)
        folder = home.drafted_cases / sha256(path)[:24] / path.name.partition(".")[0][:100]
        if not folder.exists():
            for warning in unpack(path, Report(), folder, home, False):
                say(f"Warning: {warning}")
        return load(folder)
    return library.find(name, home)


def is_source(name: str, home: Home) -> bool:
    """Whether it is something that a case is made from, such as a model or a bug report."""
    from mgx_bisect.intake import drafting
    from mgx_bisect.intake.sources.registry import reader_of

    if "migraphx-driver " in name and not is_file(Path(name)):
        raise BadInputError(f"Make a case of that command first: mgx-bisect case add NAME {name!r}")
    if name in library.stored(home) or home.kept(Path(name)).is_dir():
        return False
    suffix = drafting.suffix_of(name)
    is_text = not suffix and (is_file(Path(name)) or share_pages.has_file(name))
    return is_text or suffix in drafting.SUFFIXES or bool(reader_of(name))


def drafted_case(
    flags: Report,
    settings: Settings,
    home: Home,
    say: Callable[[str], None],
    check: "Check | None" = None,
) -> Case:
    """It is kept in a folder that is named for its content, and is not among the stored cases."""
    from mgx_bisect.intake import drafting

    # These override the case later. Here they only spare the user questions.
    given = {key: getattr(settings, key) for key in ("good", "bad", "expect", "metric")}
    values = {
        key: value
        for key, value in (given | {"arch": named_architectures(settings)}).items()
        if value
    }
    target = Target(settings.target) if settings.target else None
    asked = replace(flags, repo=settings.repo, target=target, values={**values, **flags.values})

    def to_write(draft: Draft) -> Report:
        is_moved = not target and has_gpu_options(settings) and len(draft.targets) == 1
        values = {**flags.values, "note": " ".join(draft.notes)}
        return replace(flags, target=Target.GPU if is_moved else target, values=values)

    choose = (lambda candidates: check(candidates, to_write)) if check else None
    draft = drafting.draft(asked, home, check_revisions=False, say=say, choose=choose)
    report = to_write(draft)
    own = {n: sha256(each) if isinstance(each, Path) else each for n, each in draft.own.items()}
    name = draft.name or Path(flags.source or "pasted").name[:100]
    folder = home.drafted_cases / digest(to_toml(draft, report), own) / name
    if not folder.exists():
        write(draft, report, folder, home, replace=False)
    return load(folder)


def driver_case(settings: Settings) -> SelectedCase:
    """Stands in for a case where a build is wanted for its own sake."""
    values = {"kind": "command", "command": ["migraphx-driver", "--version"], "success": "Version"}
    return _without_case("driver", parse_form(values, "driver"), settings)


def with_overrides(case: SelectedCase, settings: Settings, home: Home) -> SelectedCase:
    form = case.form
    files = {name: file.model_dump() for name, file in form.files.items()}
    links = dict(form.links)
    for assignment in settings.file:
        name, equals, path = assignment.partition("=")
        if not (equals and path):
            raise BadInputError(f"--file takes NAME=PATH, not '{assignment}'.")
        if name not in files:
            raise BadInputError(f"{case.name} takes no file named '{name}'.{suggest(name, files)}")
        files[name] = {"path": str(typed_path(path).resolve())}
        if name == MODEL and isinstance(form, ModelForm):
            from mgx_bisect.intake.inputs.models import with_model

            files, links = with_model(path, files, links, home)
    # A measurement takes the place of the failure that the case expects.
    expect = None if settings.metric else form.expect
    case = case.changed(
        expect=expect if settings.expect is None else settings.expect or None,
        metric=form.metric if settings.metric is None else settings.metric,
        links=links,
        timeout=form.timeout if settings.timeout is None else settings.timeout,
        watch=(*form.watch, *settings.watch),
        suspects=(*form.suspects, *settings.suspect),
        files=files,
        **({"assertions": True} if settings.assertions else {}),
        **({"values": False} if settings.shapes_only else {}),
    )
    if settings.input_dim or settings.fill:
        case = case.changed(**form.input_keys(settings.input_dim, settings.fill, case.files(home)))
    review_files(case, home)
    return case
