"""Cases for a Python script or a C++ program."""

import ast
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mgx_bisect.cases.kinds.models import MODEL
from mgx_bisect.cases.kinds.programs import VERIFY_TEST
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.files import is_file, typed_path
from mgx_bisect.forms.pasted import read_text
from mgx_bisect.intake.draft import Draft, Report
from mgx_bisect.intake.inputs import cpp_source
from mgx_bisect.intake.inputs.joined_tests import DiffedTest, assemble, support_files
from mgx_bisect.toolchains.toolchain import Target

# Only these are installed unasked: an import's name need not be its package's.
PACKAGES = {
    "numpy": "numpy",
    "onnx": "onnx",
    "onnxscript": "onnxscript",
    "torch": "torch",
    "onnxruntime": "onnxruntime-migraphx",
    "onnxruntime_ep_migraphx": "onnxruntime-ep-migraphx",
}
_USE_MIGRAPHX = {"migraphx", "onnxruntime", "torch_migraphx"}
_ON_GPU = r"""["']gpu["']|MIGraphXExecutionProvider|torch_migraphx|migraphx/gpu/"""
_ASSERTION = re.compile(r"Assertion\s+\S[^\n]{0,2000}\sfailed|Assertion failed: ")


def attach(draft: Draft, path: Path, name: str) -> None:
    """A file, with a model's external data, or all the files of a folder."""
    if path.is_dir():
        for each in sorted(path.rglob("*")):
            if each.is_file() and each.suffix != ".pyc":
                draft.attach(each, f"{name}/{each.relative_to(path)}")
        return
    if not path.is_file():
        raise BadInputError(f"{path} is not a file or a folder.")
    draft.attach(path, name)
    if path.suffix == ".onnx":
        from mgx_bisect.migraphx.models.onnx_model import Model

        for data in Model.read(path).external:
            attach(draft, path.parent / data, str(Path(name).parent / data))


def _attach_given(draft: Draft, report: Report) -> None:
    for given in report.attached:
        path = Path(os.path.abspath(typed_path(given)))  # noqa: PTH100 (keeps a link's name)
        attach(draft, path, path.name)


def _attach_named(draft: Draft, folder: Path, words: list[str]) -> None:
    """The files that a program names and that exist, so that it finds them where it expects."""
    for word in dict.fromkeys(words):
        path = folder / word
        if not re.fullmatch(r"[^\0\n]{1,200}\.\w+", word) or not is_file(path):
            continue
        if word.startswith("/"):
            if not re.match(r"/(usr|opt/rocm|etc|proc|sys|dev)\b", word):
                draft.refer(path, path.name)
        elif ".." in Path(word).parts:
            draft.notes.append(f"The case cannot reach {word}. Name it without '..'.")
        else:
            attach(draft, path, str(Path(word)))


def _parse(path: Path) -> tuple[bytes, ast.Module]:
    """A script that Python accepts stays as it is. Only one that it refuses is tidied."""
    tidied = read_text(path).encode()
    with suppress(SyntaxError, ValueError):
        return path.read_bytes(), ast.parse(path.read_bytes())
    try:
        return tidied, ast.parse(tidied)
    except (SyntaxError, ValueError) as error:
        raise BadInputError(f"{path} is not valid Python: {error}.") from error


def called(call: ast.Call) -> str:
    """The name of the function or method."""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def imports_of(nodes: Sequence[ast.AST]) -> set[str]:
    names = {a.name for node in nodes if isinstance(node, ast.Import) for a in node.names}
    names |= {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)}
    return {name.partition(".")[0] for name in names}


def _imported_by_torch(text: str) -> set[str]:
    """Its exporter needs these, and it does not install them."""
    return {"onnx", "onnxscript"} if "torch.onnx.export(" in text else set()


def packages_for(imports: set[str], text: str) -> list[str]:
    return [PACKAGES[n] for n in sorted((imports | _imported_by_torch(text)) & PACKAGES.keys())]


def _only_defines_tests(tree: ast.Module) -> bool:
    """As a file for pytest or unittest does. Run as a script, it would pass whatever they say."""
    defined = [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    rest = (node for each in tree.body if each not in defined for node in ast.walk(each))
    calls = any(isinstance(node, ast.Call) for node in rest)
    return not calls and any(each.name.lower().startswith("test") for each in defined)


def _only_builds_a_program(tree: ast.Module) -> bool:
    """As a model for the driver does. Run as a script, it would never reach the compiler."""
    calls = {called(node) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    uses = {"compile", "run", "run_async", "system", "check_call", "check_output", "Popen"}
    checks = any(isinstance(node, ast.Assert | ast.Raise) for node in ast.walk(tree))
    return {"program", "add_instruction"} <= calls and not (calls & uses or checks)


def _as_model(path: Path, report: Report) -> Draft:
    table = {"kind": "driver", "action": "compile", "files": {MODEL: {"path": path.name}}}
    draft = Draft(path.name, (Target.HOST, Target.GPU), table, meant_for_gpu=True)
    if others := sorted(_read_python(path, draft, report) & PACKAGES.keys()):
        table["requirements"] = [PACKAGES[name] for name in others]
    _attach_given(draft, report)
    draft.notes.append(
        f"{path.name} builds a program and never compiles it, so migraphx-driver is "
        "given it as a model. The program must be in a variable at the top level."
    )
    return draft


def _read_python(path: Path, draft: Draft, report: Report) -> set[str]:
    """Add a script, the modules beside it and the files that they name. Returns other imports."""
    draft.own[path.name], tree = _parse(path)
    if re.search(_ON_GPU, ast.unparse(tree)):
        draft.targets = (Target.GPU,)
    nodes = list(ast.walk(tree))
    others = _imported_by_torch(ast.unparse(tree))
    for name in sorted(imports_of(nodes)):
        if name and name not in _USE_MIGRAPHX and (path.parent / name / "__init__.py").is_file():
            attach(draft, path.parent / name, name)
        elif not (module := path.with_name(f"{name}.py")).is_file():
            others.add(name)
        elif module.name not in draft.own:
            others |= _read_python(module, draft, report)
    constants = (node.value for node in nodes if isinstance(node, ast.Constant))
    if not report.untrusted:
        _attach_named(draft, path.parent, [each for each in constants if isinstance(each, str)])
    return others


def from_python(path: Path, report: Report) -> Draft:
    report.refuse("script", "check", "against", "inputs", "model")
    _, tree = _parse(path)
    if _only_defines_tests(tree):
        raise BadInputError(f"{path} defines tests but runs none, so it cannot fail. Call them.")
    if _only_builds_a_program(tree):
        return _as_model(path, report)
    draft = Draft(path.name, (Target.HOST,), {"kind": "script", "script": path.name})
    imports = _read_python(path, draft, report)
    _attach_named(draft, Path.cwd(), list(report.values.get("args", ())))
    _attach_given(draft, report)
    given = " ".join(report.values.get("requirements", ()))
    needed = (name for name in PACKAGES if name in imports)
    draft.table["requirements"] = [
        PACKAGES[name] for name in needed if not re.search(rf"(?<![\w-]){name}(?!\w)", given)
    ]
    if "onnxruntime" in imports:
        draft.table["targets"] = ["migraphx_c"]
    if not imports & _USE_MIGRAPHX:
        draft.notes.append(
            f"{path.name} does not import migraphx. Unless it loads it, it cannot pass."
        )
    others = imports - {"", "migraphx", *PACKAGES, *sys.stdlib_module_names}
    if others and not given:
        draft.notes.append(f"Name the packages for {', '.join(sorted(others))} with --require.")
    return draft


def from_cpp(path: Path, report: Report) -> Draft:
    report.refuse("C++", "check", "against", "inputs", "model")
    text = read_text(path)
    table: dict[str, object] = {"kind": "cpp", "program": path.name}
    declarations = cpp_source.declarations(text)
    if tests := list(cpp_source.tests_in(declarations)):
        table["kind"] = "test"
        if VERIFY_TEST in text:  # whose harness is no part of a build
            text = assemble([DiffedTest(path.name, declarations, tests)])
        elif not re.search(r"\bint\s+main\s*\(", text):
            text += f"\n{cpp_source.MAIN}\n"
    elif not re.search(r"\bmain\s*\(", text):
        raise BadInputError(f"{path} has neither a main function nor a TEST_CASE.")
    target = Target.GPU if re.search(_ON_GPU, text) or VERIFY_TEST in text else Target.HOST
    draft = Draft(path.name, (target,), table, {path.name: text.encode(), **support_files(text)})
    if not report.untrusted:
        _attach_named(draft, path.parent, re.findall(r'"([^"\n]+)"', text))
    _attach_given(draft, report)
    return draft


def with_assertions(draft: Draft, text: str) -> Draft:
    """A report that quotes a failed assertion is of a build that has them."""
    if _ASSERTION.search(text):
        draft.table["assertions"] = True
        draft.notes.append("It quotes a failed assertion, so MIGraphX is built with assertions.")
    return draft
