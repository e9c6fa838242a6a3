"""The kinds of form, by the name that `case.toml` gives them."""

from mgx_bisect.cases.driver import DriverForm
from mgx_bisect.cases.form import Form
from mgx_bisect.cases.models import InterfaceForm, NumbersForm, PassesForm, SpeedForm
from mgx_bisect.cases.programs import CommandForm, CppForm, ScriptForm, ShellForm
from mgx_bisect.cases.unit_tests import UnitTestForm

KINDS: dict[str, type[Form]] = {
    "cpp": CppForm,
    "command": CommandForm,
    "script": ScriptForm,
    "shell": ShellForm,
    "driver": DriverForm,
    "passes": PassesForm,
    "numbers": NumbersForm,
    "interface": InterfaceForm,
    "speed": SpeedForm,
    "test": UnitTestForm,
}
