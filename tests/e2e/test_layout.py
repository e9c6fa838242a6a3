"""The rules of the source tree that neither ruff nor the import contracts can check."""

import ast
from collections import Counter
from pathlib import Path

import mgx_bisect

SOURCE = Path(mgx_bisect.__file__).parent
TESTS = Path(__file__).parents[1]


def nodes(folder, kind):
    for path in folder.rglob("*.py"):
        yield from (
            each for each in ast.walk(ast.parse(path.read_text())) if isinstance(each, kind)
        )


def test_no_package_has_more_than_twenty_modules():
    sizes = Counter(path.parent for path in SOURCE.rglob("*.py") if path.name != "__init__.py")
    assert {package: size for package, size in sizes.items() if size > 20} == {}


def test_each_class_has_a_name_of_its_own():
    names = Counter(each.name.lstrip("_") for each in nodes(SOURCE, ast.ClassDef))
    assert [name for name, uses in names.items() if uses > 1] == []


def test_no_module_hides_a_public_function():
    """Importing `mgx_bisect.x` replaces the package's attribute `x`."""
    assert {path.stem for path in SOURCE.iterdir()} & set(mgx_bisect.__all__) == set()


def test_the_tests_mirror_the_packages():
    folders = {path.parent.name for path in TESTS.rglob("test_*.py")}
    assert folders - {path.name for path in SOURCE.iterdir()} == {"e2e"}


def test_no_test_imports_another():
    modules = [each.module or "" for each in nodes(TESTS, ast.ImportFrom)]
    modules += [name.name for each in nodes(TESTS, ast.Import) for name in each.names]
    assert [name for name in modules if name.startswith(("test_", "tests."))] == []
