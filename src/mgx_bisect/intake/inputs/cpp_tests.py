"""Cases for a diff that adds a C++ test, and for a test that MIGraphX already has."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from mgx_bisect.errors import BadInputError, suggest
from mgx_bisect.git.command import as_text
from mgx_bisect.home import Home
from mgx_bisect.intake.draft import Draft, Report, fetch
from mgx_bisect.intake.inputs.cpp_source import declarations, test_names, tests_in
from mgx_bisect.intake.inputs.diffs import FileDiff
from mgx_bisect.intake.inputs.fix_diffs import FixDiff, NearbyFiles, before_fix
from mgx_bisect.intake.inputs.joined_tests import DiffedTest, assemble, support_files
from mgx_bisect.migraphx.releases import DEVELOP
from mgx_bisect.migraphx.test_binaries import binary_of, has_one_file, model_folders, needs_gpu
from mgx_bisect.text import clip, short
from mgx_bisect.toolchains.toolchain import Target

_UNUSED = ("check", "against", "inputs", "model")
# Device code, and tests of targets that no build has.
_NEVER_BUILT = ("test/gpu/kernels/", "test/fpga/", "test/multi_target/")
_MODEL = re.compile(r'"((?:[\w-]+/)*[\w.-]+\.(?:onnx|pb))"')
_WEIGHTS = re.compile(rb"\x08location\x12(.)([\w.-]+)", re.S)  # ONNX's external_data, by length
_STARTS_A_TEST = r"^(TEST_CASE(_REGISTER)?\(|template struct |struct \w+ *(:|$))"


def _target(binary: str | None) -> Target:
    return Target.GPU if needs_gpu(binary or "") else Target.HOST


def from_diff(changes: Sequence[FileDiff], name: str, report: Report, home: Home) -> Draft:
    """The tests that need no GPU make the host form, and the others the GPU form."""
    report.refuse("test", *_UNUSED)
    before = None if "bad" in report.values else before_fix(changes, NearbyFiles(report, home))
    ends = {"bad": before} if before else {}
    fix = FixDiff(changes, NearbyFiles(replace(report, values={**report.values, **ends}), home))
    paths = list(dict.fromkeys(each.path for each in changes))
    files = [path for path in paths if re.fullmatch(r"test/.+\.cpp", path)]
    usable = [path for path in files if not path.startswith(_NEVER_BUILT)]
    found = {t: fix.sources([f for f in usable if _target(binary_of(f)) is t]) for t in Target}
    forms = {target: sources for target, (sources, _) in found.items() if sources}
    if not forms:
        raise BadInputError(
            f"{name} adds no test: it has no new or changed TEST_CASE or verify test in a .cpp "
            f"file under test/. It changes {', '.join(paths[:5])}."
        )
    if report.target in forms:
        forms = {report.target: forms[report.target]}
    too_new = _drop_tests_of_new_names(forms, fix)
    every = [source for sources in forms.values() for source in sources]
    about = "; ".join(f"{', '.join(each.names)}, from {each.path}" for each in every)
    draft = Draft(clip(about), tuple(forms), {"kind": "test"})
    if before:
        # A commit may also bring a test that passes until later.
        draft.table |= {"bad": before, "maybe_bad": [DEVELOP]}
        draft.notes.append(
            f"The diff is a commit, so its parent, {short(before)}, is the bad revision."
        )
    for given in (fetch(each, home) for each in report.attached):
        draft.attach(given, given.name)
    programs = [_add_program(draft, sources, fix.tree) for sources in forms.values()]
    draft.table["program"] = programs[0]
    draft.gpu = {"program": programs[1]} if programs[1:] else {}
    left = [name for target in forms for name in found[target][1]]
    others = [path for path in files if path not in (each.path for each in every)]
    draft.notes += _left_out(left, too_new, others)
    return draft


def _left_out(changed: list[str], too_new: dict[str, list[str]], files: list[str]) -> Iterator[str]:
    if changed:
        yield (
            f"The diff also changes {clip(', '.join(changed))}. Only its new tests are carried, "
            "since a changed test may expect what no commit before the fix does."
        )
    for test, names in too_new.items():
        yield f"{test} is left out, since it needs the fix's own {', '.join(names)}."
    if files:
        yield f"No test is carried from {clip(', '.join(files))}."


def _drop_tests_of_new_names(
    forms: dict[Target, list[DiffedTest]], fix: FixDiff
) -> dict[str, list[str]]:
    """No commit before the fix compiles such a test. They stay only if there is no other."""
    every = [source for sources in forms.values() for source in sources]
    tests = [test for source in every for test in source.tests]
    needs = {test: fix.only_in_fix(test) for test in tests} if len(tests) > 1 else {}
    if all(needs.values()):
        return {}
    dropped: dict[str, list[str]] = {}
    for source in every:
        names = tests_in(source.declarations)
        dropped |= {names[test]: needs[test] for test in source.tests if needs[test]}
        source.tests = [test for test in source.tests if not needs[test]]
    for target in list(forms):
        forms[target] = [source for source in forms[target] if source.tests]
        if not forms[target]:
            del forms[target]
    return dropped


def _add_program(draft: Draft, sources: Sequence[DiffedTest], tree: NearbyFiles) -> str:
    models = [name for source in sources for name in _add_models(draft, source, tree)]
    text, name = assemble(sources, list(dict.fromkeys(models))), Path(sources[0].path).name
    while name in draft.own:
        name = f"other_{name}"
    draft.own |= {name: text.encode(), **support_files(text)}
    return name


def _add_models(draft: Draft, source: DiffedTest, tree: NearbyFiles) -> list[str]:
    """A diff leaves out binary files, so a test's models come from the repository or the user."""
    folders = model_folders(binary_of(source.path) or "")
    names = _MODEL.findall("\n".join(source.needed)) if folders else []
    for name in names:
        if draft.has(name):
            continue
        if not (content := next((c for f in folders for c in tree.versions(f"{f}/{name}")), None)):
            raise BadInputError(
                f"The test in {source.path} reads {name}, which is not in the repository. "
                f"Give it with --with {name}."
            )
        draft.own[name] = content
        beside = PurePosixPath(name).parent
        names += [
            str(beside / each[: ord(size)].decode()) for size, each in _WEIGHTS.findall(content)
        ]
    return [*names, *(Path(each).name for each in tree.report.attached)] if names else []


def from_name(given: str, report: Report, home: Home) -> Draft:
    """From `NAME`, `BINARY`, `test/FILE.cpp`, `BINARY:NAME` or `test/FILE.cpp:NAME`."""
    report.refuse("test", *_UNUSED, "attached")
    if not (parts := re.fullmatch(r"(?:([^\s:<]+)(?::| +)\s*)?([^\s:].*)", given.strip(": "))):
        raise BadInputError(f"--test takes [BINARY:]NAME, not '{given}'.")
    where, name = parts.groups()
    tree = NearbyFiles(report, home)
    if where:
        binary, names = binary_of(where) or PurePosixPath(where).name, [name]
    elif binary := binary_of(name) or "":
        names = [] if has_one_file(name) else _tests_of(name, tree)
    else:
        binary, names = _search(name, tree)
    table = {"kind": "test", "binary": binary, "names": names}
    return Draft(clip(" ".join([binary, *names])), (_target(binary),), table)


def _selector(name: str) -> str:
    """A compiler spells a template's arguments in its own way, so all its instances are run."""
    return re.sub(r"\s*<.*", "<*", name)


def _tests_of(path: str, tree: NearbyFiles) -> list[str]:
    names = test_names(declarations(as_text(next(tree.versions(path), b""))))
    if not names:
        raise BadInputError(f"The repository has no test in {path}.")
    return list(dict.fromkeys(map(_selector, names)))


def _search(name: str, tree: NearbyFiles) -> tuple[str, list[str]]:
    if name in map(binary_of, tree.repository.files(tree.likeliest)):
        return name, []
    lines = tree.grep("--no-line-number", "--no-column", "-E", _STARTS_A_TEST, within="test/*.cpp")
    known: dict[str, set[str]] = {}
    templates = set()
    for path, start, each, template in re.findall(
        r"(?m)^\w+:([^:]+):(TEST_CASE\w*\(|template struct |struct )(\w+)(<)?", lines
    ):
        if (binary := binary_of(path)) and (start.endswith("(") or binary == "test_verify"):
            known.setdefault(each, set()).add(binary)
            if template:
                templates.add(each)
    stem = name.partition("<")[0]
    owners = sorted({b for each in known if fnmatchcase(each, stem) for b in known[each]})
    if not owners:
        raise BadInputError(f"There is no test named '{stem}'.{suggest(stem, known)}")
    if len(owners) > 1:
        choices = " or ".join(f"{binary}:{name}" for binary in owners[:5])
        raise BadInputError(f"Several binaries have such a test. Write {choices}.")
    return owners[0], [f"{name}<*" if name in templates else name]
