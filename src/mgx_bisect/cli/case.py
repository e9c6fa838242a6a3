"""`case add`, `case export`, `case show`, `case check` and `cases`."""

import re
import shlex
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import typer
from rich.console import Console
from typer import Argument, Option
from typer.core import TyperCommand

from mgx_bisect.cli import options, sources
from mgx_bisect.cli.asking import asking
from mgx_bisect.cli.output import print_json, reporting_errors, say
from mgx_bisect.errors import BadInputError
from mgx_bisect.home import Home
from mgx_bisect.text import plain

if TYPE_CHECKING:
    from mgx_bisect.cases.case import Case
    from mgx_bisect.intake.draft import Report
    from mgx_bisect.intake.sources.posts import Finding

app = typer.Typer(
    help="Add, show, check or export a case.", no_args_is_help=True, rich_markup_mode=None
)

_Case = Annotated[str, Argument(help="A stored case's name, or a case's folder.")]
_Check = Literal["numbers", "interface", "run-time", "compile-time", "memory"]
_OF_REPORT = (
    "test",
    "model",
    "check",
    "against",
    "inputs",
    "repro",
    "build",
    "description",
    "link",
)


def _text(metavar: str, help: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help)


class _AddCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[at + 1 :]
        options.refuse_repeats(args[:at], "--good", "--bad")
        return super().parse_args(ctx, args)


@app.command(cls=_AddCommand)
@reporting_errors
def add(
    name: Annotated[str, Argument(help="The new case's name.")],
    source: Annotated[
        list[str] | None,
        Argument(
            help="A bug report, model, script, diff, C++ file, printed IR or exported case, by "
            "path or URL; a migraphx-driver command in quotes; any command after --; or - to read "
            "stdin."
        ),
    ] = None,
    test: Annotated[str | None, _text("[BINARY:]NAME", "Use a test of MIGraphX's own.")] = None,
    model: options.Model = None,
    passes: options.Passes = None,
    check: Annotated[_Check | None, Option(help="What to compare or measure.")] = None,
    against: Annotated[
        str | None,
        _text("ref|good|PATH", "What to compare with. PATH has stored outputs or an interface."),
    ] = None,
    inputs: Annotated[str | None, _text("PATH", "Read inputs from this .npz or folder.")] = None,
    input_dim: options.InputDim = None,
    batch: Annotated[
        int | None, Option(help="The batch size, if the model leaves it open.")
    ] = None,
    precision: options.Precision = None,
    fill: options.Fill = None,
    seed: Annotated[int | None, Option(help="Seed the random inputs. [default: 0]")] = None,
    rtol: Annotated[float | None, Option(help="Relative tolerance. [default: by type]")] = None,
    atol: Annotated[float | None, Option(help="Absolute tolerance. [default: by scale]")] = None,
    strides: Annotated[
        bool | None, Option("--strides", help="Passes must keep the outputs' strides too.")
    ] = None,
    shapes_only: Annotated[
        bool, Option("--shapes-only", help="Do not evaluate the model around the passes.")
    ] = False,
    metric: Annotated[str | None, _text("REGEX", "Judge by the number this captures.")] = None,
    limit: Annotated[float | None, Option(help="A measurement past this fails.")] = None,
    higher_is_better: Annotated[
        bool | None, Option("--higher-is-better", help="The metric is a rate or a score.")
    ] = None,
    attach: Annotated[list[str] | None, _text("PATH", "Add a file it needs.", "--with")] = None,
    env: options.Env = None,
    require: Annotated[list[str] | None, _text("PACKAGE", "A script's pip requirement.")] = None,
    arg: Annotated[list[str] | None, _text("WORD", "An argument for the program.")] = None,
    target: Annotated[
        Literal["host", "gpu"] | None,
        Option(help="Make the case for the CPU (host) or the GPU only. [default: by the source]"),
    ] = None,
    good: Annotated[str | None, _text("REV", "A revision where the case passes.")] = None,
    bad: Annotated[str | None, _text("REV", "A revision where the case fails.")] = None,
    repo: options.Repo = None,
    expect: Annotated[
        str | None, _text("REGEX", "The text by which to recognise the failure. [default: learned]")
    ] = None,
    timeout: Annotated[float | None, _text("SECONDS", "Limit one run. [default: 600]")] = None,
    description: Annotated[str, Option(help="One line for `mgx-bisect cases`.")] = "",
    link: Annotated[str, _text("URL", "Where the bug was reported.")] = "",
    force: Annotated[bool, Option("--force", help="Replace a case of this name.")] = False,
    as_json: options.Json = False,
    arch: options.Arch = None,
    assertions: Annotated[
        bool | None, Option("--assertions", help="Build MIGraphX with assertions.")
    ] = None,
    from_log: options.FromLog = None,
    repro: options.Repro = None,
    build: options.Build = None,
    context: typer.Context = None,  # type: ignore[assignment]
) -> None:
    """Store a bug report, or a failing model, script, test or command, as a case with a name."""
    # After a question the command starts again, and need not repeat itself.
    asking(_add, {**locals(), "say": cache(say)})


def _add(arguments: dict[str, Any]) -> None:
    from mgx_bisect.cases.case import load
    from mgx_bisect.intake import drafting
    from mgx_bisect.intake.draft import fetch
    from mgx_bisect.intake.writing import unpack, write

    given, home, name = options.given(arguments), Home.find(), arguments["name"]
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise BadInputError(f"'{name}' cannot name a case. Use letters, digits, '-', '_' and '.'.")
    if (folder := home.cases / name).exists() and not given["force"]:
        raise BadInputError(f"There is already a case named {name}. --force replaces it.")
    report, found = _report(given), list["Finding"]()
    if report.source and drafting.is_archive(report.source):
        warnings = unpack(fetch(report.source, home), report, folder, home, given["force"])
    else:
        draft = drafting.draft(report, home, say=arguments["say"])
        found, warnings = draft.found, write(draft, report, folder, home, given["force"])
    _print_case(case := load(folder), warnings, given["as_json"], found)
    if not given["as_json"]:
        form = case.select().form
        words = ["--repo", shlex.quote(report.repo)] if report.repo else []
        words += ["--builder local"] * (form.kind == "shell")
        words += [f"--{end} REV" for end in ("good", "bad") if not (getattr(form, end) or found)]
        print("\nNext:", "mgx-bisect run", name, *words)


def _report(given: dict[str, Any]) -> "Report":
    from mgx_bisect.intake.draft import Report
    from mgx_bisect.setup.sources import expected, values
    from mgx_bisect.toolchains.toolchain import Target

    if given.get("check", "numbers") not in get_args(_Check):  # as the answer to a question
        raise BadInputError(f"--check takes one of {', '.join(get_args(_Check))}.")
    words = list(given.get("source", ()))
    as_command = "context" in given and bool(words) and words == given["context"].meta["command"]
    is_built = as_command and "build" in given
    source = {"command": words} if is_built else sources.source_of(words, as_command)
    expect = expected(given.get("expect"), given.get("from_log"), given["say"])
    return Report(
        **source,
        **{key: given[key] for key in _OF_REPORT if key in given},
        # A command is tested in the repository that the user is in, as it is by `run`.
        repo=given.get("repo", "." if "command" in source else None),
        attached=given.get("attach", ()),
        target=Target(given["target"]) if "target" in given else None,
        values=values(given | options.given({"expect": expect})),
    )


@app.command()
@reporting_errors
def export(
    case: _Case,
    output: Annotated[
        str | None, _text("FILE", "Write it here. [default: NAME.tar.gz]", "--output", "-o")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace a file of that name.")] = False,
    as_json: options.Json = False,
) -> None:
    """Pack a case and its files into one archive, which `case add` reads on another machine."""
    from rich.filesize import decimal

    from mgx_bisect.cases import archive, library
    from mgx_bisect.forms.files import typed_path

    home = Home.find()
    found = library.find(case, home)
    path = typed_path(output or f"{found.name}.tar.gz")
    if not path.name.lower().endswith(archive.SUFFIXES):
        raise BadInputError(f"{path} must end in {' or '.join(archive.SUFFIXES)}.")
    if path.exists() and not force:
        raise BadInputError(f"{path} exists. --force replaces it.")
    warnings = archive.export(found, path, home)
    if as_json:
        print_json(archive=str(path.resolve()), bytes=path.stat().st_size, warnings=warnings)
        return
    print(plain(f"Wrote {path} ({decimal(path.stat().st_size)}). On another machine:"))
    print(plain(shlex.join(["mgx-bisect", "case", "add", found.name, path.name])))
    for warning in warnings:
        say(f"Warning: {warning}")


def _print_case(
    case: "Case", warnings: Sequence[str], as_json: bool, found: Sequence["Finding"] = ()
) -> None:
    from mgx_bisect.forms.selected import FILE_NAME
    from mgx_bisect.toolchains.toolchain import Target

    files = [str(path.relative_to(case.folder)) for path in case.select().own_paths()]
    if as_json:
        forms = {t: f.model_dump(mode="json", exclude_defaults=True) for t, f in case.forms.items()}
        if case.virtual:
            virtual = case.virtual.model_dump(mode="json", exclude_defaults=True)
            forms[Target.GPU]["virtual"] = virtual
        about = {"name": case.name, "folder": str(case.folder), "description": case.description}
        taken = [
            {"key": f.key, "value": f.value, "place": f.line and f.line.place, "remark": f.remark}
            | {"line": f.line and f.line.text}
            for f in found
        ]
        origin = {"source": case.source, "untrusted": case.untrusted, "found": taken}
        print_json(**about, **origin, forms=forms, files=files, warnings=warnings)
        return
    path = case.folder / FILE_NAME
    print(plain(f"# {path}\n{path.read_text(encoding='utf-8-sig').strip()}"))
    if files:
        print(plain(f"\n# Files: {', '.join(files)}"))
    for warning in warnings:
        say(f"Warning: {warning}")


@app.command()
@reporting_errors
def show(case: _Case, as_json: options.Json = False) -> None:
    """Print a case."""
    from mgx_bisect.cases import library

    _print_case(library.find(case, Home.find()), [], as_json)


@app.command()
@reporting_errors
def check(case: _Case, as_json: options.Json = False) -> None:
    """Check a case, its files and their hashes, without building anything."""
    from mgx_bisect.cases import library

    home = Home.find()
    found = library.find(case, home)
    warnings = library.review(found, home)
    if as_json:
        _print_case(found, warnings, as_json)
        return
    forms = ", ".join(f"{target} ({form.kind})" for target, form in found.forms.items())
    print(plain(f"{found.name} is valid: {forms}"))
    for warning in warnings:
        say(f"Warning: {warning}")


def cases(as_json: options.Json = False) -> None:
    """List the stored cases."""
    from mgx_bisect.cases import case, library
    from mgx_bisect.reports.terminal import table, text

    rows, shown = [], table("Case", "Forms", "Description")
    for name, folder in library.stored(Home.find()).items():
        row: dict[str, object] = {"name": name, "folder": str(folder)}
        try:
            found = case.load(folder)
        except BadInputError as error:
            rows.append(row | {"error": str(error)})
            shown.add_row(text(name), "", text(error, "red"))
            continue
        forms = {t: f.model_dump(include={"kind", "good", "bad"}) for t, f in found.forms.items()}
        rows.append(
            row | {"description": found.description, "source": found.source, "forms": forms}
        )
        ranges = (
            f"{t}: {(f.good or '?')[:10]}..{(f.bad or 'head')[:10]}" for t, f in found.forms.items()
        )
        shown.add_row(text(name), text("\n".join(ranges)), text(found.description))
    if as_json:
        print_json(cases=rows)
    else:
        shown.columns[0].no_wrap = shown.columns[1].no_wrap = True
        Console(highlight=False).print(shown)
